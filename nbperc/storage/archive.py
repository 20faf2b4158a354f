"""The model file: an .npz of named arrays, a format version and one JSON string. Loading it executes no code."""

import json
import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nbperc.utils import atomic, memory

FORMAT_VERSION = 1
_HEADER_MEMBERS = frozenset({"format_version.npy", "nbperc.npy"})


class CorruptArchiveError(Exception):
    """A model file is unreadable, or its contents are inconsistent."""


@dataclass
class Archive:
    settings: dict[str, Any] = field(default_factory=dict)
    arrays: dict[str, NDArray] = field(default_factory=dict)

    def get_array(self, name: str, *shape: int | None, dtype_kinds: str = "f") -> NDArray:
        """Return a finite array with the expected `shape`, in which None matches any length.

        Every shape must be validated here, because compiled code has no bounds checks.
        """
        if name not in self.arrays:
            raise CorruptArchiveError(f"the array {name} is missing")
        array = self.arrays[name]
        has_expected_shape = array.ndim == len(shape) and all(
            expected in (None, actual) for expected, actual in zip(shape, array.shape, strict=True)
        )
        if not has_expected_shape or array.dtype.kind not in dtype_kinds:
            raise CorruptArchiveError(f"the array {name} has the wrong shape or type: {array.shape}, {array.dtype}")
        if not np.isfinite(array).all():
            raise CorruptArchiveError(f"the array {name} holds NaN or infinity")
        return array.astype(np.float64 if array.dtype.kind == "f" else array.dtype.newbyteorder("="), copy=False)

    def write_file(self, path: Path, overwrite: bool) -> None:
        header = {"format_version": np.array(FORMAT_VERSION), "nbperc": np.array(json.dumps(self.settings))}
        with atomic.open_atomic_writer(path, overwrite) as file:
            np.savez(file, allow_pickle=False, **header, **self.arrays)

    @classmethod
    def from_file(cls, path: Path) -> Archive:
        if not path.exists():
            raise FileNotFoundError(f"There is no file {path}.")
        with path.open("rb") as file:
            if (signature := file.read(2)) != b"PK":
                description = "not an nbperc model" if signature else "empty"
                raise ValueError(f"{path} is {description}. A model is an .npz file.")
            try:
                arrays = _read_arrays(zipfile.ZipFile(file))
            except Exception as error:  # zipfile, zlib and NumPy raise many exception types for corrupt data.
                raise CorruptArchiveError(f"it cannot be extracted ({error})") from error
        if not arrays:
            raise ValueError(f"{path} is not an nbperc model: it was not written by nbperc.save or `nbperc fit`.")
        version = int(cls(arrays=arrays).get_array("format_version", dtype_kinds="iu"))
        if version > FORMAT_VERSION:
            raise ValueError(
                f"{path} was written by a newer nbperc, in format version {version}. "
                f"This release reads up to version {FORMAT_VERSION}; upgrade nbperc."
            )
        if version < 1:
            raise CorruptArchiveError(f"format version {version} is invalid")
        try:
            return cls(json.loads(str(arrays.pop("nbperc"))), arrays)
        except (KeyError, ValueError, RecursionError) as error:
            raise CorruptArchiveError("its settings are missing, or are not JSON") from error


def is_model_file(path: Path) -> bool:
    """Return whether `path` is an archive with a model's header, in any format version."""
    try:
        with zipfile.ZipFile(path) as archive:
            return set(archive.namelist()) >= _HEADER_MEMBERS
    except zipfile.BadZipFile, NotImplementedError, ValueError:
        return False


def _read_arrays(archive: zipfile.ZipFile) -> dict[str, NDArray]:
    """Return the arrays by name, or an empty dictionary if the archive is not an nbperc model."""
    if not _HEADER_MEMBERS & set(archive.namelist()):
        return {}
    if not memory.has_memory_for(byte_count := sum(member.file_size for member in archive.infolist())):
        raise MemoryError(f"it would need {byte_count / 1e9:,.1f} GB")
    arrays = {}
    for name in archive.namelist():
        with archive.open(name) as member:
            arrays[name.removesuffix(".npy")] = np.lib.format.read_array(member, allow_pickle=False)
            if member.read(1):  # zipfile verifies the checksum only at the end of a member.
                raise ValueError(f"{name} has trailing data")
    return arrays
