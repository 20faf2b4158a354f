"""The units of cross-validation: runs, or the time segments of a single run.

Adjacent frames are correlated, so frames are only ever held out in contiguous segments.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from nbperc.fmri.conditions import EXCLUDED, MINUS, PLUS, to_frame_array
from nbperc.fmri.images import ImageSeries
from nbperc.kernels.arrays import Array


@dataclass(frozen=True)
class Segment:
    """A named, contiguous range of frames."""

    name: Any
    frames: slice


def find_constant_segments(values: Any) -> list[Segment]:
    """Return the maximal segments of consecutive equal values, each named by its value."""
    segments, start = [], 0
    for value, repeats in itertools.groupby(values):
        stop = start + len(list(repeats))
        segments.append(Segment(value, slice(start, stop)))
        start = stop
    return segments


def find_run_segments(series: ImageSeries, runs: Any) -> list[Segment]:
    """Return one segment per run, given each frame's run name.

    If `runs` is None, each 4-D image is a run, and a list of 3-D images is a single run.
    """
    if runs is None:
        run_lengths = series.image_lengths if max(series.image_lengths) > 1 else [series.frame_count]
        runs = np.repeat(np.arange(1, len(run_lengths) + 1), run_lengths)
    segments = find_constant_segments(to_frame_array(runs, series, "runs"))
    seen_names = set()
    for segment in segments:
        if segment.name is None:
            raise ValueError(f"Frame {segment.frames.start} has no run.")
        if segment.name in seen_names:
            raise ValueError(
                f"Run {segment.name} recurs at frame {segment.frames.start}. "
                "A run must be a contiguous range of frames with a unique name."
            )
        seen_names.add(segment.name)
    return segments


def split_single_run(groups: Array, max_segments: int, guard_frames: int) -> tuple[list[Segment], Array]:
    """Split a run into at most `max_segments` segments that each contain both conditions.

    No boundary falls inside a block of one condition. Return the segments and a copy of `groups` that excludes the
    frames within `guard_frames` after the previous segment's last included frame.
    """
    cycle_starts = list(_iter_cycle_starts(groups))
    if len(cycle_starts) < 2:
        raise ValueError(
            "The single run cannot be split into two time segments that each contain both conditions, "
            "so there is no independent test set. Provide more runs or a longer run."
        )
    starts_by_segment = np.array_split(cycle_starts, min(max_segments, len(cycle_starts)))
    boundaries = [0, *(int(starts[0]) for starts in starts_by_segment[1:]), len(groups)]
    segments = [Segment(number, slice(*bounds)) for number, bounds in enumerate(itertools.pairwise(boundaries), 1)]
    guarded_groups = groups.copy()
    for boundary in boundaries[1:-1]:
        last_included = np.flatnonzero(groups[:boundary] != EXCLUDED)[-1]
        guarded_groups[boundary : last_included + 1 + guard_frames] = EXCLUDED
    return segments, guarded_groups


def _iter_cycle_starts(groups: Array) -> Iterator[int]:
    """Yield the first frame of each cycle: a minimal sequence of blocks that contains both conditions."""
    start = 0
    seen_groups: set[int] = set()
    for block in find_constant_segments(groups):
        if block.name == EXCLUDED:
            continue
        if not seen_groups:
            start = block.frames.start
        seen_groups.add(block.name)
        if seen_groups == {PLUS, MINUS}:
            yield start
            seen_groups.clear()
