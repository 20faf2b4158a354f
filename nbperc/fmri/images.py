"""Image loading. Frames are streamed in blocks, so that memory use is independent of the scan's length."""

import contextlib
import dataclasses
import os
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import nibabel
import numpy as np
from nibabel.arrayproxy import ArrayProxy
from nibabel.openers import ImageOpener
from nibabel.spatialimages import HeaderDataError, SpatialImage
from nibabel.volumeutils import array_from_file

from nbperc.fmri.grid import Grid
from nbperc.kernels.arrays import Array
from nbperc.parallel.thread_pool import check_interrupt, prefetch_in_thread

try:  # Decompression dominates the time for a gzipped image. ISA-L halves it, but is not built for every platform.
    from isal.igzip import open as open_gzip
    from isal.isal_zlib import error as decompression_error
except ImportError:
    open_gzip, decompression_error = ImageOpener, zlib.error

BLOCK_BYTES = 2**24
MAX_CACHE_BYTES = 550_000_000  # The largest decompressed series that is cached between passes.
_READ_CHUNK_BYTES = 2**18
_IMAGE_SUFFIXES = ".nii", ".gz", ".bz2", ".zst", ".img", ".hdr", ".mgh", ".mgz", ".mnc", ".head", ".brik"
_COMPRESSED_SUFFIXES = ".gz", ".bz2", ".zst", ".mgz"


class FrameBlock(NamedTuple):
    """Consecutive frames. The signal is `raw_values[frame, voxel] * slope + intercept`."""

    first_frame: int
    raw_values: Array
    slope: float
    intercept: float

    @property
    def frames(self) -> slice:
        return slice(self.first_frame, self.first_frame + len(self.raw_values))


def is_image(source: Any) -> bool:
    return isinstance(source, SpatialImage) or (
        isinstance(source, str | os.PathLike) and Path(source).suffix.lower() in _IMAGE_SUFFIXES
    )


def get_image_stem(filename: str) -> str:
    """Return the file name without its directory and image suffixes."""
    path = Path(filename)
    while path.suffix.lower() in _IMAGE_SUFFIXES:
        path = path.with_suffix("")
    return path.name


@contextlib.contextmanager
def _translate_read_errors(image_name: str) -> Iterator[None]:
    """Re-raise errors caused by a file's content as ValueError."""
    try:
        yield
    except FileNotFoundError, PermissionError:
        raise
    except (OSError, EOFError, zlib.error, decompression_error, HeaderDataError) as error:
        raise ValueError(f"{image_name} is corrupt or truncated: {' '.join(str(error).split())}") from error
    except nibabel.filebasedimages.ImageFileError as error:
        raise ValueError(f"{image_name} is not a NIfTI image: {error}") from error


def open_image(source: Any, default_name: str) -> tuple[Any, str]:
    """Return the image and its name for messages, which is `default_name` if it has no file. Read only the header."""
    if isinstance(source, str | os.PathLike):
        with _translate_read_errors(str(source)):
            source = nibabel.load(Path(source))
    if not isinstance(source, SpatialImage):
        raise ValueError(
            f"{default_name} must be a path or a nibabel volume image; got {type(source).__name__}. "
            "An array needs an affine: nibabel.Nifti1Image(array, affine)."
        )
    name = source.get_filename() or default_name
    if (dtype := source.get_data_dtype()).kind not in "iuf":
        raise ValueError(f"{name} must hold real numbers, not complex or RGB values; got dtype {dtype}.")
    if min(source.shape) < 1 or any(length > 1 for length in source.shape[4:]):
        raise ValueError(f"{name} has shape {source.shape}. Expected three spatial axes and one time axis.")
    return source, name


def read_volumes(image: Any, image_name: str) -> Array:
    """Return all volumes of an atlas or mask as a 4-D array, with non-finite values set to 0 (background)."""
    with _translate_read_errors(image_name):
        values = np.asarray(image.dataobj)
    values = np.nan_to_num(_to_numba_dtype(values), posinf=0, neginf=0)
    return values.reshape(*Grid.from_image(image, image_name).shape, -1)


def _to_numba_dtype(values: Array) -> Array:
    """Convert to native byte order, or to float64 if Numba does not support the dtype."""
    is_supported = values.dtype.kind in "iu" or values.dtype.char in "fd"
    return np.asarray(values, values.dtype.newbyteorder("=") if is_supported else np.float64)


def _decompress_array(shape: tuple[int, ...], dtype: np.dtype, file: Any, offset: int) -> Array:
    """Read an array from a gzip stream in small chunks.

    One large read makes temporary copies, whose page faults take nearly as long as the decompression.
    """
    values = np.empty(shape, dtype, order="F")
    buffer = values.ravel("F").view(np.uint8)
    file.seek(offset)
    for chunk in np.split(buffer, range(_READ_CHUNK_BYTES, len(buffer), _READ_CHUNK_BYTES)):
        if file.readinto(chunk) < len(chunk):
            raise EOFError("the file has fewer frames than its header declares.")
    return values


class ImageSeries:
    """The concatenated frames of one or more images on one grid.

    Set `multi_pass` if the frames will be read more than once. Compressed images are then cached after the first pass,
    up to `MAX_CACHE_BYTES`.
    """

    def __init__(self, sources: Any, multi_pass: bool = False) -> None:
        # scikit-learn's splitters may turn a list of images or paths into a 1-D array.
        is_sequence = isinstance(sources, list | tuple) or (
            getattr(sources, "ndim", 0) == 1 and sources.dtype.kind in "OU"
        )
        named_images = [
            open_image(source, f"image {number}" if is_sequence else "the image")
            for number, source in enumerate(sources if is_sequence else [sources], 1)
        ]
        if not named_images:
            raise ValueError("The list of images is empty.")
        self.images = [image for image, _ in named_images]
        self.image_names = [name for _, name in named_images]
        self.image_lengths = [int(image.shape[3]) if image.ndim > 3 else 1 for image in self.images]
        self.frame_count = sum(self.image_lengths)
        self.grid = Grid.from_image(*named_images[0])
        self._validate_images(is_sequence)

        data = self.images[0].dataobj
        if isinstance(data, np.ndarray) and data.ndim > 2 and abs(data.strides[0]) > abs(data.strides[2]):
            self.grid = dataclasses.replace(self.grid, order="C")

        max_itemsize = max(image.get_data_dtype().itemsize for image in self.images)
        byte_count = self.grid.voxel_count * self.frame_count * max_itemsize
        is_compressed = any(name.lower().endswith(_COMPRESSED_SUFFIXES) for name in self.image_names)
        self._is_cache_enabled = multi_pass and is_compressed and byte_count <= MAX_CACHE_BYTES
        self._cached_blocks: list[FrameBlock] = []

    def __str__(self) -> str:
        return self.image_names[0] if len(self.images) == 1 else f"the {len(self.images)} images"

    def iter_blocks(self) -> Iterator[FrameBlock]:
        """Yield all frames in order. No block spans two images."""
        blocks = []
        for block in self._cached_blocks or self._read_blocks():
            if self._is_cache_enabled:
                blocks.append(block)
            yield block
        self._cached_blocks = blocks

    def _validate_images(self, is_sequence: bool) -> None:
        for image, name in zip(self.images, self.image_names, strict=True):
            if image.ndim < 4 and (not is_sequence or max(self.image_lengths) > 1):
                raise ValueError(
                    f"{name} is a {image.ndim}-D image of shape {image.shape}. "
                    "Expected a 4-D image with time as its last axis, or one 3-D image per frame."
                )
            if not self.grid.is_close(grid := Grid.from_image(image, name)):
                raise ValueError(
                    f"{name} ({grid}) is not on the grid of {self.image_names[0]} ({self.grid}). "
                    "Register the images to one grid."
                )

    def _read_blocks(self) -> Iterator[FrameBlock]:
        first_frame = 0
        for image, name, length in zip(self.images, self.image_names, self.image_lengths, strict=True):
            with _translate_read_errors(name):
                for values, slope, intercept in self._read_arrays(image.dataobj, length):
                    check_interrupt()
                    raw_values = _to_numba_dtype(values).reshape(self.grid.voxel_count, -1, order=self.grid.order).T
                    yield FrameBlock(first_frame, raw_values, slope, intercept)
                    first_frame += len(raw_values)

    def _read_arrays(self, data: Any, frame_count: int) -> Iterator[tuple[Array, float, float]]:
        """Yield (values, slope, intercept) for each block of one image's `dataobj`."""
        if type(data) is not ArrayProxy or data.order != "F":  # In memory, or a format with its own scaling scheme.
            yield np.asarray(data), 1.0, 0.0
            return
        frame_bytes = self.grid.voxel_count * data.dtype.itemsize
        block_length = max(1, BLOCK_BYTES // frame_bytes)
        is_gzipped = isinstance(data.file_like, str) and data.file_like.lower().endswith(".gz")
        with (open_gzip if is_gzipped else ImageOpener)(data.file_like, "rb") as file:

            def read_array(first_frame: int) -> Array:
                shape = *self.grid.shape, min(block_length, frame_count - first_frame)
                offset = data.offset + first_frame * frame_bytes
                if is_gzipped:
                    return _decompress_array(shape, data.dtype, file, offset)
                return array_from_file(shape, data.dtype, file, offset, mmap="r")

            starts = range(0, frame_count, block_length)
            arrays = prefetch_in_thread(read_array, starts) if is_gzipped else (read_array(start) for start in starts)
            with contextlib.closing(arrays):  # Join the prefetch thread before the file is closed.
                for values in arrays:
                    yield values, float(data.slope), float(data.inter)
            file.read(1)  # A compressed file's checksum is verified only at end of file.
