"""The voxelwise two-sample t-test, computed from running means and sums of squared deviations."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from nbperc.fmri.images import FrameBlock
from nbperc.jit.compiler import njit
from nbperc.kernels.arrays import Array

TTestVariant = Literal["student", "welch"]  # Not a `type` statement, because Option inspects it at run time.

# Voxels per tile, so that a tile's accumulators stay in the L1 cache across frames. In voxel-major layout each voxel
# also occupies its own cache line of input, so fewer fit.
_FRAME_MAJOR_TILE_SIZE, _VOXEL_MAJOR_TILE_SIZE = 512, 8


@dataclass(frozen=True)
class VoxelMoments:
    """Each voxel's mean over a set of frames, and `m2`, its sum of squared deviations from that mean."""

    frame_count: int
    mean: Array
    m2: Array

    def __add__(self, other: VoxelMoments) -> VoxelMoments:
        """Return the moments of the union of both sets of frames (Chan, Golub and LeVeque's formula)."""
        if not (self.frame_count and other.frame_count):
            return self if self.frame_count else other
        frame_count = self.frame_count + other.frame_count
        delta = other.mean - self.mean
        mean = self.mean + delta * (other.frame_count / frame_count)
        between_set_m2 = delta * delta * (self.frame_count * other.frame_count / frame_count)
        return VoxelMoments(frame_count, mean, self.m2 + other.m2 + between_set_m2)

    def apply_scaling(self, offset: Array, scale: Array) -> VoxelMoments:
        """Return the moments of `(signal - offset) * scale`."""
        return VoxelMoments(self.frame_count, (self.mean - offset) * scale, self.m2 * scale * scale)

    def select_voxels(self, indices: Array) -> VoxelMoments:
        return VoxelMoments(self.frame_count, self.mean[indices], self.m2[indices])


class MomentAccumulator:
    """Running moments for several groups of frames. `moments[group]` has two rows: the mean and m2 of each voxel."""

    def __init__(self, group_count: int, voxel_count: int) -> None:
        self.frame_counts = np.zeros(group_count, np.int64)
        self.moments = np.zeros((group_count, 2, voxel_count))

    def add_block(self, block: FrameBlock, groups: Array) -> None:
        """Add each frame to its group in `groups`. Skip frames whose group is outside range(group_count)."""
        frames = np.flatnonzero((groups >= 0) & (groups < len(self.frame_counts)))
        groups = groups[frames].astype(np.int64)
        weights = np.empty(len(frames))  # 1/n for the nth frame of a group.
        for group in range(len(self.frame_counts)):
            is_in_group = groups == group
            weights[is_in_group] = 1 / (self.frame_counts[group] + 1 + np.arange(is_in_group.sum()))
            self.frame_counts[group] += is_in_group.sum()
        tile_size = _FRAME_MAJOR_TILE_SIZE if block.raw_values.flags.c_contiguous else _VOXEL_MAJOR_TILE_SIZE
        _update_moments(
            block.raw_values, block.slope, block.intercept, frames, groups, weights, self.moments, tile_size
        )

    def get_moments(self, group: int) -> VoxelMoments:
        return VoxelMoments(int(self.frame_counts[group]), *self.moments[group])


@njit
def _update_moments(
    raw_values: Array,
    slope: float,
    intercept: float,
    frames: Array,
    groups: Array,
    weights: Array,
    moments: Array,
    tile_size: int,
) -> None:
    """Apply Welford's update, which avoids cancellation at a large baseline and gives m2 = 0 for a constant voxel."""
    voxel_count = raw_values.shape[1]
    for start in range(0, voxel_count, tile_size):
        for index in range(len(frames)):
            frame, group, weight = frames[index], groups[index], weights[index]
            # Unsigned indices, because the check for a negative index would prevent vectorisation.
            for voxel in range(np.uint64(start), np.uint64(min(start + tile_size, voxel_count))):
                value = raw_values[frame, voxel] * slope + intercept
                deviation = value - moments[group, 0, voxel]
                mean = moments[group, 0, voxel] + deviation * weight
                moments[group, 0, voxel] = mean
                moments[group, 1, voxel] += deviation * (value - mean)


def compute_t_values(plus: VoxelMoments, minus: VoxelMoments, variant: TTestVariant) -> Array:
    """Return t for each voxel, or NaN where it is constant within both conditions or has a non-finite value."""
    n_plus, n_minus = plus.frame_count, minus.frame_count
    if variant == "welch":
        plus_weight = 1 / (n_plus * (n_plus - 1))
        minus_weight = 1 / (n_minus * (n_minus - 1))
    else:
        plus_weight = minus_weight = (1 / n_plus + 1 / n_minus) / (n_plus + n_minus - 2)
    t = np.empty(len(plus.mean))
    _fill_t_values(plus.mean, plus.m2, plus_weight, minus.mean, minus.m2, minus_weight, t)
    return t


@njit
def _fill_t_values(
    mean_a: Array, m2_a: Array, weight_a: float, mean_b: Array, m2_b: Array, weight_b: float, t: Array
) -> None:
    for voxel in range(len(t)):
        variance = weight_a * m2_a[voxel] + weight_b * m2_b[voxel]
        t[voxel] = (mean_a[voxel] - mean_b[voxel]) / np.sqrt(variance) if 0 < variance < np.inf else np.nan
