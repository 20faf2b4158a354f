"""Distinguish integers that number the rows from measured or swept quantities.

Both can be distinct and ordered. The name decides where it is clear, and otherwise the relation to the target does.
"""

import enum

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from nbperc.tables import roles
from nbperc.tables.column import Column

_HEAD_SIZE = 24
_MIN_REPEATED_IDENTIFIERS = 20
_MIN_EXPECTED_TIES = 3  # A measurement with this many expected ties has none with a probability of 5%.
_MIN_RUN_LENGTH = 3
_MIN_Z_SCORE = 3


class IdentifierType(enum.Enum):
    PLAIN = enum.auto()
    SORTED_BY_TARGET = enum.auto()  # The numbers were assigned after sorting by the target, so they reveal it.


def classify_identifier(column: Column, target: Column) -> IdentifierType | None:
    """Return the type of identifier that the column holds, or None if it is not one."""
    if not column.is_numeric or len(column.cells) < roles.MIN_SAMPLE_SIZE:
        return None
    values = column.cells if column.is_finite else column.numbers
    if values[0] % 1 > 0 or column.unit:
        return None
    has_entity_name = roles.has_entity_name(column)
    head = [value for value in values[:_HEAD_SIZE].tolist() if value == value]
    # The first rows rule out most columns without a scan.
    is_candidate = len(set(head)) >= len(head) - 1 or (head == sorted(head) and head[0] != head[-1])
    if not has_entity_name and (not is_candidate or roles.has_measurement_name(column)):
        return None
    rows = np.flatnonzero(values == values)
    if len(rows) < max(roles.MIN_SAMPLE_SIZE, len(values) / 2) or (values[rows] % 1).any():
        return None
    values = values[rows].astype(float)
    if not has_entity_name and not _is_monotonic(values) and not _is_dense(values):
        return None
    order = np.argsort(values, kind="stable")
    values, targets = values[order], _encode_target(target)[rows[order]]
    distinct_values, counts = np.unique(values, return_counts=True)
    if len(distinct_values) < roles.MIN_SAMPLE_SIZE or values[0] < 0:
        return None
    steps = np.diff(distinct_values)
    if len(distinct_values) < 0.98 * len(values):  # Several rows per identifier, or the levels of a factor.
        is_regular = len(counts) >= _MIN_REPEATED_IDENTIFIERS and np.ptp(counts) == 0 and (steps == 1).all()
        if (has_entity_name or is_regular) and _has_class_blocks(targets):
            return IdentifierType.SORTED_BY_TARGET
        return IdentifierType.PLAIN if has_entity_name and len(counts) >= _MIN_REPEATED_IDENTIFIERS else None
    if _has_class_blocks(targets) or _is_sorted_sample(values, targets):
        return IdentifierType.SORTED_BY_TARGET
    is_grid = np.gcd.reduce(np.minimum(steps, 2**53).astype(np.int64)) > 1  # Such as 100, 150, 200.
    is_counter = not is_grid and _is_dense(values) and (len(counts) == len(values) or np.median(steps) == 1)
    return IdentifierType.PLAIN if has_entity_name or (is_counter and not _has_trend(targets)) else None


def _encode_target(target: Column) -> NDArray:
    """Return the target's numbers, or a code for each label."""
    try:
        return target.numbers if target.is_numeric else target.categorical[0].astype(float)
    except ValueError:  # Labels of which most are numbers.
        return target.categorical[0].astype(float)


def _is_monotonic(values: NDArray) -> bool:
    steps = np.diff(values)
    return bool((steps >= 0).all() or (steps <= 0).all())


def _is_dense(values: NDArray) -> bool:
    """Return whether as many independent integers in the same range would have ties. Outliers are ignored."""
    low, high = np.quantile(values, [0.25, 0.75])
    median_step = np.median(np.diff(np.sort(values))) if len(values) < 10_000 else np.inf
    return bool(len(values) / (2 * _MIN_EXPECTED_TIES) >= min(2 * (high - low) / len(values), 1.5 * median_step))


def _has_class_blocks(targets: NDArray) -> bool:
    """Return whether equal targets form blocks. A noisy threshold on a measurement gives short runs too."""
    starts = np.flatnonzero(np.diff(targets, prepend=np.nan) != 0)
    run_lengths = np.diff(starts, append=len(targets))
    if not 2 <= len(starts) <= len(targets) / _MIN_RUN_LENGTH:
        return False
    return len(starts) == len(pd.unique(targets)) or bool(run_lengths.min() >= 2 * _MIN_RUN_LENGTH)


def _is_sorted_sample(values: NDArray, targets: NDArray) -> bool:
    """Return whether the targets are monotonic with random increments, unlike a smooth function of `values`."""
    if not _is_monotonic(targets) or targets[0] == targets[-1]:
        return False
    slopes = np.diff(targets) / np.maximum(np.diff(values), 1)
    return bool(np.median(np.abs(np.diff(slopes))) >= 0.5 * np.median(np.abs(slopes)))


def _has_trend(targets: NDArray) -> bool:
    """Return whether the targets' ranks correlate significantly with their index, or with the preceding rank."""
    ranks = pd.Series(targets).rank().to_numpy()
    if np.ptp(ranks) == 0:
        return False
    with np.errstate(invalid="ignore", divide="ignore"):
        linear, serial = np.corrcoef(ranks, np.arange(len(ranks)))[0, 1], np.corrcoef(ranks[1:], ranks[:-1])[0, 1]
    return bool(max(abs(linear), serial) > min(0.7, _MIN_Z_SCORE / np.sqrt(len(ranks))))
