"""The range of each input in the training rows, and the warning about rows far outside it."""

import warnings
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from nbperc.errors import ExtrapolationWarning
from nbperc.jit.compiler import njit
from nbperc.kernels.arrays import Array
from nbperc.utils.formatting import format_count, format_list, quote_text

_MARGIN = 0.5  # A value is far outside if it exceeds the range by more than this fraction of the range's width.
_MAX_DISTANCE = 1e154  # The largest magnitude whose square is finite.


@dataclass(eq=False)
class InputRange:
    """Each input's minimum and maximum. A constant input has no limits, because the model ignores it."""

    low: Array
    high: Array

    @cached_property
    def limits(self) -> Array:
        """Two rows: each input's midpoint, and the distance from it at which a value is far outside."""
        widths = self.high - self.low
        distances = np.where(widths > 0, np.minimum((0.5 + _MARGIN) * widths, _MAX_DISTANCE), _MAX_DISTANCE)
        return np.array([self.low + widths / 2, distances])

    def extend_to(self, X: Array) -> InputRange:
        """Return the range that also covers the rows of X, for training that continues on other rows."""
        return InputRange(np.fmin(self.low, np.fmin.reduce(X)), np.fmax(self.high, np.fmax.reduce(X)))

    def find_outliers(self, X: Array) -> Array:
        """Return a mask of the values that are far outside the range. NaN is not."""
        midpoints, distances = self.limits
        return (midpoints + distances < X) | (midpoints - distances > X)

    def warn_if_outside(self, X: Array, estimator: Any, candidate_rows: Array | None = None) -> None:
        """Issue one ExtrapolationWarning that counts the rows far outside the range, and names their inputs.

        `candidate_rows` is the result of `find_rows_beyond_limits`, if the caller has it.
        """
        rows = find_rows_beyond_limits(X, self.limits) if candidate_rows is None else candidate_rows
        is_outlier = self.find_outliers(X[rows])
        has_outlier = is_outlier.any(axis=1)
        if not has_outlier.any():
            return
        rows, columns = rows[has_outlier], np.flatnonzero(is_outlier.any(axis=0))
        row, column = rows[0], is_outlier[has_outlier.argmax()].argmax()
        names = _get_input_names(estimator)
        warnings.warn(
            f"Predictions are unreliable for {len(rows):,} of {format_count(len(X), 'row')}, with values far outside "
            f"the training range in {format_list(names[columns], format_item=str)}. In the first, at index {row}, "
            f"{names[column]} is {X[row, column]:g}; its range is {self.low[column]:g} to {self.high[column]:g}. "
            "Check the units.",
            ExtrapolationWarning,
            stacklevel=4,
        )


def find_rows_beyond_limits(X: Array, limits: Array) -> Array:
    """Return the indices of the rows with a NaN, or with a value that is not strictly within `limits`."""
    is_beyond = np.zeros(len(X), bool)
    if np.isfortran(X):
        _flag_columns(X.T, limits, is_beyond)
    else:
        _flag_rows(np.ascontiguousarray(X), limits, is_beyond)
    return is_beyond.nonzero()[0]


@njit
def _flag_rows(X: Array, limits: Array, is_beyond: Array) -> None:
    for i in range(len(X)):
        count = 0
        for j in range(X.shape[1]):
            count += not abs(X[i, j] - limits[0, j]) < limits[1, j]
        is_beyond[i] = count > 0


@njit
def _flag_columns(columns: Array, limits: Array, is_beyond: Array) -> None:
    for j in range(len(columns)):
        midpoint, distance = limits[0, j], limits[1, j]
        for i in range(len(is_beyond)):
            is_beyond[i] |= not abs(columns[j, i] - midpoint) < distance


@lru_cache(16)
def create_unbounded_limits(input_count: int) -> Array:
    """Return `InputRange.limits` that exclude only NaN, infinity and values whose square overflows."""
    return np.array([np.zeros(input_count), np.full(input_count, _MAX_DISTANCE)])


def _get_input_names(estimator: Any) -> Array:
    names = estimator.schema_.features if hasattr(estimator, "schema_") else getattr(estimator, "feature_names_in_", [])
    if len(names) == estimator.n_features_in_:
        return np.array(list(map(quote_text, names)))
    return np.array([f"column {index}" for index in range(estimator.n_features_in_)])
