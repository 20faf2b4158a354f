"""Time sphere features against SciPy with nilearn, and measure the peak memory for a 2 GB scan.

python -m benchmarks.fmri speed
python -m benchmarks.fmri memory    # writes 3 GB to the temporary directory; not supported on Windows
"""

import argparse
import math
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from isal import igzip
from nibabel.affines import apply_affine, from_matvec

# The lazy imports keep this process small for `memory`: on Linux a child's peak memory includes its parent's.
lazy from nilearn.maskers import NiftiSpheresMasker
lazy from scipy import ndimage, stats

from benchmarks.markdown import print_header, print_row
from benchmarks.measurement import measure_process
lazy from nbperc.fmri import SphereFeatures

GRID_SHAPES = {"3": (61, 73, 61), "2": (91, 109, 91), "1": (182, 218, 182)}  # MNI space, by voxel size in mm.
RADIUS_MM = 6.0
SPEED_FRAME_COUNT = 300
MEMORY_SCAN_BYTES = 2**31

FIT_TRANSFORM_SCRIPT = """
import sys, numpy, nbperc
scan, atlas, labels = sys.argv[1:]
nbperc.fmri.SphereFeatures(atlas).fit_transform(scan, numpy.loadtxt(labels, str)[:, 0])
"""


def make_atlas(voxel_size: str) -> Any:
    """Return an ellipsoidal brain, divided into 8 regions at 3 mm and into 117 on finer grids."""
    divisions = 2 if voxel_size == "3" else 5
    x, y, z = np.ogrid[tuple(slice(-1.2, 1.2, length * 1j) for length in GRID_SHAPES[voxel_size])]
    cell_indices = sum(
        divisions**power * ((axis + 1) * divisions / 2).astype(np.int16) for power, axis in enumerate((x, y, z))
    )
    regions = np.where(x * x + y * y + z * z < 1, 1 + cell_indices, 0).astype(np.int16)
    return nibabel.Nifti1Image(regions, from_matvec(float(voxel_size) * np.diag([-1, 1, 1]), [90, -126, -72]))


def make_labels(frame_count: int) -> np.ndarray:
    return np.resize(np.repeat(["face", "house"], 3), frame_count)


def write_scan(path: Path, atlas: Any, frame_count: int, dtype: type) -> Path:
    """Write a scan with noise inside the brain and zeros outside it, one frame at a time."""
    rng = np.random.default_rng(0)
    header = nibabel.Nifti1Image(np.zeros((1, 1, 1, 1), dtype), atlas.affine).header
    header.set_data_shape((*atlas.shape, frame_count))
    header.set_data_offset(352)
    brain_mask = np.asarray(atlas.dataobj).ravel("F") > 0
    frame = np.zeros(brain_mask.size, dtype)
    with (igzip.open if path.suffix == ".gz" else open)(path, "wb") as file:
        header.write_to(file)
        for _ in range(frame_count):
            frame[brain_mask] = 1000 + 20 * rng.standard_normal(brain_mask.sum(), np.float32)
            file.write(frame.tobytes())
    return path


def extract_in_one_call(source: Any, labels: np.ndarray, atlas: Any) -> np.ndarray:
    return SphereFeatures(atlas, RADIUS_MM).fit_transform(source, labels)


def extract_in_two_calls(source: Any, labels: np.ndarray, atlas: Any) -> np.ndarray:
    return SphereFeatures(atlas, RADIUS_MM).fit(source, labels).transform(source)


def extract_with_nilearn(source: Any, labels: np.ndarray, atlas: Any) -> np.ndarray:
    """Run an optimised baseline: it reads the file once, uses float32, and tests only the voxels in the atlas."""
    image = nibabel.load(source) if isinstance(source, Path) else source
    data, regions = np.asarray(image.dataobj, np.float32), np.asarray(atlas.dataobj)
    series, t_map = data[regions > 0], np.zeros(regions.shape)
    t_map[regions > 0] = stats.ttest_ind(series[:, labels == "house"], series[:, labels == "face"], axis=-1).statistic
    peaks = apply_affine(image.affine, ndimage.maximum_position(t_map, regions, np.unique(regions)[1:]))
    masker = NiftiSpheresMasker(list(map(tuple, peaks)), RADIUS_MM, allow_overlap=True, standardize=None)
    with warnings.catch_warnings(action="ignore"):
        return masker.fit_transform(nibabel.Nifti1Image(data, image.affine))


def time_extraction(extract: Callable, arguments: tuple, repeats: int) -> tuple[float, np.ndarray]:
    """Return the minimum duration in seconds, and the features."""
    durations = []
    for _ in range(repeats):
        start_time = time.perf_counter()
        features = extract(*arguments)
        durations.append(time.perf_counter() - start_time)
    return min(durations), features


def print_speed_table(directory: Path, voxel_sizes: list[str], repeats: int) -> None:
    print_header(["Voxels", "Source", "Regions", "SciPy and nilearn", "`fit_transform`", "`fit`, then `transform`"])
    labels = make_labels(SPEED_FRAME_COUNT)
    for voxel_size in voxel_sizes:
        atlas = make_atlas(voxel_size)
        region_count = len(np.unique(atlas.dataobj)) - 1
        uncompressed_path = write_scan(directory / "scan.nii", atlas, SPEED_FRAME_COUNT, np.float32)
        sources = {
            "float32 in memory": nibabel.Nifti1Image(
                np.ascontiguousarray(np.asarray(nibabel.load(uncompressed_path).dataobj)), atlas.affine
            ),
            "float32 .nii": uncompressed_path,
            "int16 .nii.gz": write_scan(directory / "scan.nii.gz", atlas, SPEED_FRAME_COUNT, np.int16),
            "float32 .nii.gz": write_scan(directory / "float.nii.gz", atlas, SPEED_FRAME_COUNT, np.float32),
        }
        for source_name, source in sources.items():
            peer_seconds, expected = time_extraction(extract_with_nilearn, (source, labels, atlas), repeats)
            cells = [f"{voxel_size} mm", source_name, region_count, f"{peer_seconds:.2f} s"]
            for extract in extract_in_one_call, extract_in_two_calls:
                seconds, features = time_extraction(extract, (source, labels, atlas), repeats + 1)
                np.testing.assert_allclose(features, expected, rtol=1e-5)
                cells.append(f"{seconds:.2f} s, {peer_seconds / seconds:.1f}×")
            print_row(cells)


def print_memory_table(directory: Path, voxel_sizes: list[str]) -> None:
    print_header(["Voxels", "Frames", "File", "`fit_transform`", "`nbperc fmri`, 12 runs"])
    atlas_path, labels_path = directory / "atlas.nii", directory / "labels.txt"
    flags = "--labels", labels_path, "--regions", atlas_path, "--learner", "lbfgs", "--seeds", 1, "--quiet"
    for voxel_size in voxel_sizes:
        atlas = make_atlas(voxel_size)
        frame_count = math.ceil(MEMORY_SCAN_BYTES / (4 * math.prod(atlas.shape)))
        atlas.to_filename(atlas_path)
        np.savetxt(labels_path, np.c_[make_labels(frame_count), np.arange(frame_count) * 12 // frame_count], "%s")
        for suffix in ".nii", ".nii.gz":
            scan_path = write_scan(directory / f"scan{suffix}", atlas, frame_count, np.float32)
            usages = (
                measure_process("-c", FIT_TRANSFORM_SCRIPT, scan_path, atlas_path, labels_path),
                measure_process("-m", "nbperc", "fmri", scan_path, *flags, "--out", directory / "out", "--force"),
            )
            print_row(
                [f"{voxel_size} mm", frame_count, suffix, *(f"{usage.peak_megabytes:.0f} MB" for usage in usages)]
            )
            scan_path.unlink()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measure", choices=["speed", "memory"])
    parser.add_argument(
        "--voxels", nargs="+", choices=GRID_SHAPES, help="voxel sizes in mm (default: 3 2 for speed, 2 1 for memory)"
    )
    parser.add_argument("--repeats", type=int, default=1, help="runs of the peers; nbperc has one more, as a warm-up")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        if arguments.measure == "speed":
            print_speed_table(Path(directory), arguments.voxels or ["3", "2"], arguments.repeats)
        else:
            print_memory_table(Path(directory), arguments.voxels or ["2", "1"])


if __name__ == "__main__":
    main()
