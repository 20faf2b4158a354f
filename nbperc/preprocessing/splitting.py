"""Every division of rows: test and validation hold-outs, and cross-validation folds.

A stored study resumes by repeating these splits from its seeds, so their results must not change for a given seed.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, Self, get_args

import numpy as np
from numpy.typing import ArrayLike
lazy import pandas as pd

from nbperc.errors import format_unknown_name
from nbperc.jit.compiler import njit
from nbperc.kernels.arrays import Array
from nbperc.preprocessing.grouping import encode_groups, find_duplicate_groups, merge_groups
from nbperc.utils.formatting import format_count

SplitOption = Literal["auto", "random", "time"]
SPLIT_OPTIONS = get_args(SplitOption)

# With fewer distinct rows, such as a repeated truth table, each one is needed for training.
MIN_DISTINCT_ROWS = 20
# With fewer distinct times, a date column marks batches rather than a time series.
_MIN_DISTINCT_TIMES = 10
_MAX_REVERSED_STEPS = 0.1  # As a fraction of the steps in the main direction. Unordered times have about 1.
# A split by time drops the training rows whose group is held out. If holding out the latest fifth of the rows would
# leave less than a third of the training rows, the groups recur throughout the series and both cannot be respected.
_PROBE_FRACTION, _MIN_RETAINED_FRACTION = 0.2, 1 / 3


def count_held_out_rows(size: float, row_count: int) -> int:
    """Convert a hold-out size to a number of rows. A fraction in (0, 1) gives at least one row."""
    return max(1, round(size * row_count)) if 0 < size < 1 else int(size)


def is_time_ordered(times: Array) -> bool:
    """Return whether the times only rise or only fall, over enough distinct values. NaN is ignored."""
    steps = np.diff(times[times == times])
    return bool(np.count_nonzero(steps) + 1 >= _MIN_DISTINCT_TIMES and ((steps >= 0).all() or (steps <= 0).all()))


def is_time_series(times: Array) -> bool:
    """Like `is_time_ordered`, but allow a few steps backwards: late rows, a clock change, or one series per station."""
    steps = np.diff(times := times[times == times])
    minority, majority = sorted([np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)])
    return bool(minority <= _MAX_REVERSED_STEPS * majority) and len(pd.unique(times)) >= _MIN_DISTINCT_TIMES


def get_index_times(X: object) -> Array | None:
    """Return a DataFrame's time index as floats, or None if it has none."""
    index = None if type(X) is np.ndarray else getattr(X, "index", None)
    if index is None:
        return None
    if isinstance(index, pd.DatetimeIndex | pd.PeriodIndex | pd.TimedeltaIndex):
        return np.where(index.isna(), np.nan, index.astype(np.int64))
    return None


@dataclass(frozen=True, eq=False)
class Splitter:
    """Splits rows so that held-out rows are independent of the training rows. Create one with `from_data`.

    Attributes
    ----------
    row_count : int
    strata : ndarray or None
        Class labels, which random and grouped splits keep in proportion.
    groups : ndarray or None
        Codes from 0. The rows of one group are never on both sides of a split.
    times : ndarray or None
        If given, the held-out rows are later than the training rows.
    has_explicit_groups : bool
        Whether the user named the groups. Otherwise they are the rows with identical inputs.
    ungrouped_distinct_count : int
        The number of distinct rows, if they repeat too often to be kept on one side. Otherwise 0.
    """

    row_count: int
    strata: Array | None = None
    groups: Array | None = None
    times: Array | None = None
    has_explicit_groups: bool = False
    ungrouped_distinct_count: int = 0

    @classmethod
    def from_data(
        cls,
        X: Array,
        strata: Array | None = None,
        split: str = "auto",
        groups: ArrayLike | None = None,
        times: Array | None = None,
    ) -> Self:
        """Find the dependence between the rows of X.

        `split` "random" ignores all dependence. "time" orders the rows by `times`, or else by their index. "auto" does
        so if `times` is a time series. Except for "random", identical rows are grouped.
        """
        if split not in SPLIT_OPTIONS:
            raise ValueError(format_unknown_name("split", split, SPLIT_OPTIONS))
        if split == "random":
            if groups is not None:
                raise ValueError("split='random' ignores groups. Use split='auto', or give no groups.")
            return cls(len(X), strata)
        if split == "time":
            times = np.arange(len(X)) if times is None else times
        elif times is None or not is_time_series(times):
            times = None
        if times is not None:
            times = pd.Series(times).ffill().bfill().to_numpy()  # A row without a time takes its neighbour's.

        duplicates = find_duplicate_groups(X)
        distinct_count = int(duplicates.max()) + 1
        can_group = distinct_count >= MIN_DISTINCT_ROWS or distinct_count == len(X)
        if groups is None:
            splitter = cls(len(X), strata, duplicates if distinct_count < len(X) else None, times)
            if can_group and not splitter._has_recurring_groups():
                return splitter
            return replace(splitter, groups=None, ungrouped_distinct_count=distinct_count)

        codes = encode_groups(groups, len(X))
        if codes.max() == 0:
            raise ValueError("groups has only one distinct label, so no group can be held out.")
        if can_group:
            # A design that repeats the same inputs in every group would merge into one. The named groups then prevail.
            merged = merge_groups(codes, duplicates)
            codes = merged if 2 * np.bincount(merged).max() <= len(X) else codes
        splitter = cls(len(X), strata, codes, times, has_explicit_groups=True)
        if not splitter._has_recurring_groups():
            return splitter
        if split == "time":
            raise ValueError("The groups recur throughout the time series. Give either groups or split='time'.")
        return replace(splitter, times=None)

    def _has_recurring_groups(self) -> bool:
        if self.times is None or self.groups is None:
            return False
        earlier, later = np.split(
            np.argsort(self.times, kind="stable"), [-max(1, int(_PROBE_FRACTION * self.row_count))]
        )
        return len(self._drop_held_out_groups(earlier, later)) < _MIN_RETAINED_FRACTION * len(earlier)

    @property
    def method(self) -> str:
        """The name that studies store: "time", "groups" or "random"."""
        return "time" if self.times is not None else "random" if self.groups is None else "groups"

    def describe_method(self) -> str:
        """Return a phrase that completes "The split is ..."."""
        if self.groups is None:
            distinct_rows = format_count(self.ungrouped_distinct_count, "distinct row")
            grouping = f"with copies on both sides (only {distinct_rows})" if self.ungrouped_distinct_count else ""
        elif self.has_explicit_groups:
            grouping = f"with each group on one side ({format_count(int(self.groups.max()) + 1, 'group')})"
        else:
            grouping = f"with identical inputs on one side ({format_count(int(self.groups.max()) + 1, 'distinct row')})"
        if self.times is not None:
            return ", ".join(filter(None, ["by time, holding out the latest rows", grouping]))
        return f"random, {grouping}" if grouping else "random by row"

    def select_rows(self, indices: Array) -> Self:
        """Return the splitter of a subset, such as the training rows."""
        return replace(
            self,
            row_count=len(indices),
            strata=None if self.strata is None else self.strata[indices],
            groups=None if self.groups is None else pd.factorize(self.groups[indices])[0],
            times=None if self.times is None else self.times[indices],
        )

    def split_rows(self, held_out_count: int, seed: int) -> tuple[Array, Array]:
        """Return the indices of the training rows and of the held-out rows, in row order or else in time order.

        Groups and equal times are not divided, and every stratum keeps a training row unless the split is by time. So
        the number of held-out rows can differ from `held_out_count`.
        """
        if self.times is not None:
            return self._split_by_time(self.row_count - held_out_count, self.row_count)
        if not held_out_count:
            return np.arange(self.row_count), np.arange(0)
        random = np.random.default_rng(seed)
        sizes, strata, stratum_sizes = self._group_summary
        order = random.permutation(len(sizes))
        if strata is not None:
            keys, offsets = np.empty(len(order)), random.random(len(stratum_sizes))
            _interleave_strata(order, sizes, strata, stratum_sizes, offsets, np.zeros(len(offsets)), keys)
            candidates = keys.argsort()[: -len(stratum_sizes)]
        else:  # One group stays for training: a dominant one, or else the last.
            candidates = order[:-1] if 2 * sizes.max() <= self.row_count else order[order != sizes.argmax()]
        is_held_out = np.zeros(len(sizes), bool)
        _select_groups(candidates, sizes, int(held_out_count), self.row_count, is_held_out)
        if self.groups is not None:
            is_held_out = is_held_out[self.groups]
        return (~is_held_out).nonzero()[0], is_held_out.nonzero()[0]

    def split_validation_rows(self, fraction: float, seed: int) -> tuple[Array, Array]:
        """Hold out a `fraction` of the rows, keeping at least one training row."""
        return self.split_rows(min(count_held_out_rows(fraction, self.row_count), self.row_count - 1), seed)

    def get_max_fold_count(self) -> int:
        if self.times is not None:
            return len(np.unique(self.times)) - 1
        return self.row_count if self.groups is None else int(self.groups.max()) + 1

    def split_fold(self, fold: int, fold_count: int, seed: int, max_rows: int | None = None) -> tuple[Array, Array]:
        """Return the indices of one fold's training rows and held-out rows, in shuffled order or else in time order.

        The folds of one seed partition the rows, or a sample of `max_rows` of them, and each stratum evenly. By time,
        the rows form `fold_count` + 1 blocks; fold k holds out block k + 1 and trains on the blocks before it.
        """
        rows = sample_rows(self.row_count, seed, max_rows)
        if self.times is not None:
            sample = self.select_rows(rows := np.sort(rows))
            counts = np.unique(self.times[rows], return_counts=True)[1]
            start, stop = (
                int(counts[: len(counts) * block // (fold_count + 1)].sum()) for block in (fold + 1, fold + 2)
            )
            training, held_out = sample._split_by_time(start, stop)
            return rows[training], rows[held_out]
        if self.strata is not None:
            rows = rows[np.argsort(self.strata[rows], kind="stable")]
        if self.groups is None:
            is_held_out = np.arange(len(rows)) % fold_count == fold
        else:
            groups = pd.factorize(self.groups[rows])[0]
            is_held_out = _assign_folds(np.bincount(groups), int(fold_count))[groups] == fold
        return rows[~is_held_out], rows[is_held_out]

    @cached_property
    def _group_summary(self) -> tuple[Array, Array | None, Array]:
        """Each group's size and stratum, and each stratum's size. A group with several labels belongs to the rarest."""
        sizes = np.ones(self.row_count, np.intp) if self.groups is None else np.bincount(self.groups)
        if self.strata is None:
            return sizes, None, np.empty(0)
        strata = labels = pd.factorize(self.strata, sort=True)[0]
        if self.groups is not None:
            rarity_ranks = np.bincount(labels).argsort(kind="stable").argsort()
            strata = np.full(len(sizes), len(rarity_ranks))
            np.minimum.at(strata, self.groups, rarity_ranks[labels])
            strata = pd.factorize(strata, sort=True)[0]
        return sizes, strata, np.bincount(strata, sizes)

    def _split_by_time(self, start: int, stop: int) -> tuple[Array, Array]:
        """Hold out the rows with time ranks in [start, stop), after moving `start` off a run of equal times."""
        assert self.times is not None
        order = np.argsort(self.times, kind="stable")
        if 0 < start < self.row_count:
            times = self.times[order]
            start = int(np.searchsorted(times, times[start]) or np.searchsorted(times, times[start], "right"))
        earlier, held_out = order[:start], order[start:stop]
        training = self._drop_held_out_groups(earlier, held_out)
        if len(earlier) and not len(training):
            raise ValueError(
                "Every earlier row has a copy among the held-out rows. Use fewer folds, or split='random'."
            )
        return training, held_out

    def _drop_held_out_groups(self, training: Array, held_out: Array) -> Array:
        return training if self.groups is None else training[~np.isin(self.groups[training], self.groups[held_out])]


def sample_rows(row_count: int, seed: int, max_rows: int | None = None) -> Array:
    """Return up to `max_rows` distinct row indices in random order."""
    return np.random.default_rng(seed).permutation(row_count)[:max_rows]


@njit
def _interleave_strata(
    order: Array, sizes: Array, strata: Array, stratum_sizes: Array, offsets: Array, preceding_rows: Array, keys: Array
) -> None:
    """Write sort keys for the groups, such that every prefix of the sorted groups has the strata in proportion.

    A stratum's groups keep their `order`, and are spaced over [0, 1) by their rows, from a random offset. Its last
    group gets an infinite key. `preceding_rows` is a zeroed counter for each stratum.
    """
    for group in order:
        stratum = strata[group]
        key = (preceding_rows[stratum] + offsets[stratum] * sizes[group]) / stratum_sizes[stratum]
        preceding_rows[stratum] += sizes[group]
        keys[group] = key if preceding_rows[stratum] < stratum_sizes[stratum] else np.inf


@njit
def _assign_folds(sizes: Array, fold_count: int) -> Array:
    """Return a fold for each group in turn: the one with the fewest rows so far."""
    folds, fold_sizes = np.empty_like(sizes), np.zeros(fold_count, np.int64)
    for group in range(len(sizes)):
        folds[group] = fold_sizes.argmin()
        fold_sizes[folds[group]] += sizes[group]
    return folds


@njit
def _select_groups(candidates: Array, sizes: Array, held_out_count: int, row_count: int, is_selected: Array) -> None:
    """Select groups in order up to `held_out_count` rows, skipping those that would exceed it."""
    remaining = held_out_count
    for group in candidates:
        if sizes[group] <= remaining:
            is_selected[group] = True
            remaining -= sizes[group]
    if 2 * remaining > held_out_count:  # The groups are larger than the hold-out, so exceed it by one.
        for group in candidates:
            if not is_selected[group] and 2 * sizes[group] <= row_count:  # A dominant group stays for training.
                is_selected[group] = True
                return
