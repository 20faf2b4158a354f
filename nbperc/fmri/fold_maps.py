"""The t-maps of all folds and the standardised sphere means, computed in two passes over the images.

Standardising a run is an affine map of each voxel, so it can be applied to the run's moments instead of its frames.
Each segment's moments are stored in a temporary file, so that memory use is independent of the number of runs.
"""

import functools
import itertools
import operator
import tempfile
from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np

from nbperc.fmri.conditions import MINUS, PLUS
from nbperc.fmri.images import FrameBlock, ImageSeries
from nbperc.fmri.peaks import iter_voxel_chunks
from nbperc.fmri.spheres import SphereAverager
from nbperc.fmri.splits import Segment
from nbperc.fmri.ttest import MomentAccumulator, TTestVariant, VoxelMoments, compute_t_values
from nbperc.kernels.arrays import Array
from nbperc.parallel.thread_pool import check_interrupt

_GROUP_COUNT = 3  # PLUS, MINUS and EXCLUDED. Excluded frames still count towards a run's mean and variance.
_MAX_SPOOL_BYTES = 2**26
_EMPTY_MOMENTS = VoxelMoments(0, np.empty(0), np.empty(0))

type GroupMoments = list[VoxelMoments]  # One segment's moments, indexed by group.


class FoldMaps:
    """A context manager that makes the first pass on entry. `compute_sphere_means` makes the second.

    `segments` partition the series in order. Each is a run, or if `is_single_run` is set they together form one run.
    """

    def __init__(
        self, series: ImageSeries, groups: Array, segments: Sequence[Segment], *, is_single_run: bool, standardise: bool
    ) -> None:
        self.series = series
        self._groups, self._segments, self._standardise = groups, segments, standardise
        indices = list(range(len(segments)))
        self._segment_indices_by_run = [indices] if is_single_run else [[index] for index in indices]
        self._frame_counts = [
            np.bincount(groups[segment.frames], minlength=_GROUP_COUNT).tolist() for segment in segments
        ]

    def __enter__(self) -> Self:
        self._file = tempfile.SpooledTemporaryFile(_MAX_SPOOL_BYTES)
        try:
            for _, blocks in self._group_blocks_by_segment():
                self._store_moments(blocks)
        except BaseException:
            self._file.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def iter_t_maps(self, variant: TTestVariant, test_indices: Sequence[int]) -> Iterator[tuple[Array, slice]]:
        """Yield (t_maps, chunk) for each chunk of voxels.

        Row i of `t_maps` omits the segment `test_indices[i]`. An extra last row uses all segments.
        """
        for chunk in iter_voxel_chunks(self.series.grid.voxel_count):
            check_interrupt()
            with np.errstate(invalid="ignore", over="ignore"):
                segment_moments = [
                    moments
                    for segment_indices in self._segment_indices_by_run
                    for moments in self._load_scaled_moments(segment_indices, chunk)
                ]
                plus = _sum_leave_one_out([moments[PLUS] for moments in segment_moments], test_indices)
                minus = _sum_leave_one_out([moments[MINUS] for moments in segment_moments], test_indices)
            yield np.array([compute_t_values(*pair, variant) for pair in zip(plus, minus, strict=True)]), chunk

    def compute_sphere_means(self, averager: SphereAverager) -> Array:
        """Return `means[frame, sphere]` for all frames."""
        block_means: list[Array] = []
        for segment_index, blocks in self._group_blocks_by_segment():
            # Segment i starts run i. The later segments of a single run reuse its scaling.
            if self._standardise and segment_index < len(self._segment_indices_by_run):
                self._set_run_scaling(averager, self._segment_indices_by_run[segment_index])
            block_means += map(averager.compute_means, blocks)
        return np.concatenate(block_means)

    def _group_blocks_by_segment(self) -> Iterator[tuple[int, Iterator[FrameBlock]]]:
        for segment_index, indexed_blocks in itertools.groupby(self._split_blocks(), operator.itemgetter(0)):
            yield segment_index, (block for _, block in indexed_blocks)

    def _split_blocks(self) -> Iterator[tuple[int, FrameBlock]]:
        """Yield (segment index, block), with the series' blocks split at segment boundaries."""
        for block in self.series.iter_blocks():
            for segment_index, segment in enumerate(self._segments):
                start = max(segment.frames.start, block.first_frame)
                stop = min(segment.frames.stop, block.frames.stop)
                if start < stop:
                    raw_values = block.raw_values[start - block.first_frame : stop - block.first_frame]
                    yield segment_index, block._replace(first_frame=start, raw_values=raw_values)

    def _store_moments(self, blocks: Iterator[FrameBlock]) -> None:
        """Append one segment's moments to the file, with each chunk of voxels contiguous."""
        accumulator = MomentAccumulator(_GROUP_COUNT, self.series.grid.voxel_count)
        for block in blocks:
            accumulator.add_block(block, self._groups[block.frames])
        for chunk in iter_voxel_chunks(self.series.grid.voxel_count):
            self._file.write(accumulator.moments[..., chunk].tobytes())

    def _load_moments(self, segment_index: int, chunk: slice) -> GroupMoments:
        buffer = np.empty((_GROUP_COUNT, 2, chunk.stop - chunk.start))
        bytes_per_voxel = buffer[..., 0].nbytes
        self._file.seek((segment_index * self.series.grid.voxel_count + chunk.start) * bytes_per_voxel)
        self._file.readinto(buffer.data)
        return [
            VoxelMoments(frame_count, mean, m2)
            for frame_count, (mean, m2) in zip(self._frame_counts[segment_index], buffer, strict=True)
        ]

    def _load_scaled_moments(self, segment_indices: list[int], chunk: slice) -> list[GroupMoments]:
        """Return the moments of one run's segments, standardised if that is enabled."""
        run_moments = [self._load_moments(index, chunk) for index in segment_indices]
        if not self._standardise:
            return run_moments
        offset, scale = _compute_run_scaling(run_moments)
        return [[moments[group].apply_scaling(offset, scale) for group in (PLUS, MINUS)] for moments in run_moments]

    def _set_run_scaling(self, averager: SphereAverager, segment_indices: list[int]) -> None:
        """Set the averager's offsets and scales to standardise its voxels within one run."""
        for chunk in iter_voxel_chunks(self.series.grid.voxel_count):
            in_chunk = np.flatnonzero((averager.voxels >= chunk.start) & (averager.voxels < chunk.stop))
            if len(in_chunk):
                chunk_indices = averager.voxels[in_chunk] - chunk.start
                run_moments = [
                    [moments.select_voxels(chunk_indices) for moments in self._load_moments(index, chunk)]
                    for index in segment_indices
                ]
                with np.errstate(invalid="ignore", over="ignore"):
                    averager.offsets[in_chunk], averager.scales[in_chunk] = _compute_run_scaling(run_moments)


def _compute_run_scaling(run_moments: list[GroupMoments]) -> tuple[Array, Array]:
    """Return the offset and scale that give each voxel mean 0 and variance 1 in a run. A constant voxel becomes 0."""
    total = functools.reduce(operator.add, itertools.chain(*run_moments))
    std = np.sqrt(total.m2 / total.frame_count)
    return total.mean, np.divide(1, std, out=np.zeros_like(std), where=std != 0)


def _sum_leave_one_out(segment_moments: list[VoxelMoments], test_indices: Sequence[int]) -> list[VoxelMoments]:
    """Return the sum without each segment in `test_indices`, followed by the sum of all segments.

    Uses prefix and suffix sums. Subtracting a segment from the total would leak it through the rounding error.
    """
    prefix_sums = list(itertools.accumulate(segment_moments, initial=_EMPTY_MOMENTS))
    suffix_sums = list(itertools.accumulate(reversed(segment_moments), initial=_EMPTY_MOMENTS))[::-1]
    return [*(prefix_sums[index] + suffix_sums[index + 1] for index in test_indices), prefix_sums[-1]]
