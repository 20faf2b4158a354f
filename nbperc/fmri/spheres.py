"""The mean signal of each sphere in each frame."""

import warnings

import numpy as np
import pandas as pd

from nbperc.fmri.grid import Grid
from nbperc.fmri.images import FrameBlock
from nbperc.fmri.peaks import format_region_names
from nbperc.jit.compiler import njit
from nbperc.kernels.arrays import Array


class SphereAverager:
    """Averages the voxels of a sphere around each row of a peak table.

    `voxels` concatenates the flat indices of all spheres. The signal of `voxels[i]` enters its sphere's mean as
    `(signal - offsets[i]) * scales[i]`; callers set those two arrays to standardise a run.
    """

    def __init__(self, peaks: pd.DataFrame, radius: float, grid: Grid, brain_mask: Array | None) -> None:
        self._region_names = peaks["region"].to_numpy()
        spheres = [grid.find_sphere_voxels(centre, radius) for centre in peaks[["x", "y", "z"]].to_numpy()]
        if brain_mask is not None:
            spheres = [voxels[brain_mask[voxels]] for voxels in spheres]
        sizes = np.array([len(voxels) for voxels in spheres])
        if not sizes.all():
            empty_names = format_region_names(self._region_names[sizes == 0])
            raise ValueError(f"The image ({grid}) has no voxel in the sphere of {empty_names}.")
        self.voxels = np.concatenate(spheres)
        self.offsets = np.zeros(len(self.voxels))
        self.scales = np.ones(len(self.voxels))
        self._sphere_ends = np.cumsum(sizes)
        self._has_nonfinite = np.zeros(len(spheres), np.bool_)

    def compute_means(self, block: FrameBlock) -> Array:
        """Return `means[frame, sphere]` over the finite values, or NaN where a sphere has none."""
        means = np.empty((len(block.raw_values), len(self._sphere_ends)))
        slopes = block.slope * self.scales
        intercepts = (block.intercept - self.offsets) * self.scales
        _average_spheres(
            block.raw_values, self.voxels, self._sphere_ends, slopes, intercepts, means, self._has_nonfinite
        )
        return means

    def warn_if_nonfinite(self) -> None:
        if self._has_nonfinite.any():
            names = format_region_names(pd.unique(self._region_names[self._has_nonfinite]))
            warnings.warn(f"NaN or infinite voxels were excluded from the mean of {names}.", stacklevel=4)


@njit
def _average_spheres(
    raw_values: Array,
    voxels: Array,
    sphere_ends: Array,
    slopes: Array,
    intercepts: Array,
    means: Array,
    has_nonfinite: Array,
) -> None:
    for sphere in range(len(sphere_ends)):
        start = sphere_ends[sphere - 1] if sphere else 0
        for frame in range(len(raw_values)):
            total, finite_count = 0.0, 0
            for index in range(start, sphere_ends[sphere]):
                value = raw_values[frame, voxels[index]] * slopes[index] + intercepts[index]
                if np.isfinite(value):
                    total += value
                    finite_count += 1
            means[frame, sphere] = total / finite_count if finite_count else np.nan
            has_nonfinite[sphere] |= finite_count < sphere_ends[sphere] - start
