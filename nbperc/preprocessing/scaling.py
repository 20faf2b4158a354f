"""Mean imputation and scaling of columns, fitted to the training rows only."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import DTypeLike

from nbperc.jit.compiler import njit
from nbperc.jit.control_flow import Variable, emit_loop
from nbperc.jit.processor import get_lane_count
from nbperc.jit.simd import Index, Memory, Vector, target, vectorised, where
from nbperc.kernels.arrays import Array, fill_array
from nbperc.preprocessing.input_range import InputRange

# Rounding error makes a constant column vary by a tiny fraction of its magnitude. After cancellation, as in the
# differences of a regular grid, the fraction is larger, but the column has few distinct values.
_ROUNDING_TOLERANCE, _CANCELLATION_TOLERANCE = 1e-13, 1e-8
_MAX_ROUNDED_VALUES = 40
_MAX_WRITTEN_DIGITS = 12  # Values with no more significant digits were written on purpose.
_MIN, _MAX, _MEAN, _DEVIATION, _COUNT, _INVERSE_RANGE = range(6)  # The rows of the statistics array.
_LANE_COUNT = get_lane_count(np.float64)
_BLOCK_ROWS, _PREFETCH_OFFSET = 16, 128


def _emit_table_scan(
    table: Memory, statistics: Memory, updated_rows: tuple[int, ...]
) -> Iterator[tuple[Index, Vector, list[Variable]]]:
    """Emit a loop over the table. Yield the first column, a register of values and the columns' accumulators."""
    (row_count, column_count), width = table.shape, statistics.shape[1]
    for first_row in emit_loop(0, row_count, _BLOCK_ROWS):
        for column in emit_loop(0, column_count, target.lanes):
            accumulators = [Variable(statistics.load(statistic * width + column)) for statistic in updated_rows]
            for row in emit_loop(first_row, row_count.min(first_row + _BLOCK_ROWS)):
                table.prefetch((row + _BLOCK_ROWS) * column_count + column + _PREFETCH_OFFSET)
                yield column, table.load_first(row * column_count + column, column_count - column), accumulators
            for statistic, accumulator in zip(updated_rows, accumulators, strict=True):
                statistics.store(statistic * width + column, accumulator.value)


@vectorised
def _accumulate_values(statistics: Memory, table: Memory) -> None:
    for _, x, (low, high, total, count) in _emit_table_scan(table, statistics, (_MIN, _MAX, _MEAN, _COUNT)):
        low.value, high.value = where(x < low.value, x, low.value), where(x > high.value, x, high.value)
        total.value += where(x < np.inf, x, 0)
        count.value += where(x < np.inf, 1, 0)


@vectorised
def _accumulate_squares(statistics: Memory, table: Memory) -> None:
    """Sum the squared deviations, divided by the column's range so that they cannot overflow."""
    width = statistics.shape[1]
    for column, x, (total,) in _emit_table_scan(table, statistics, (_DEVIATION,)):
        deviation = (x - statistics.load(_MEAN * width + column)) * statistics.load(_INVERSE_RANGE * width + column)
        total.value += where(x < np.inf, deviation * deviation, 0)


@njit
def _compute_statistics(table: Array, statistics: Array) -> bool:
    """Fill the zeroed `statistics`. Return whether every column has finite moments and a wide relative range."""
    low, high, mean, deviation = statistics[_MIN], statistics[_MAX], statistics[_MEAN], statistics[_DEVIATION]
    fill_array(low, np.inf)
    fill_array(high, -np.inf)
    _accumulate_values(statistics, table)
    for j in range(table.shape[1]):
        if low[j] > high[j]:  # Every value is missing.
            low[j] = high[j] = 0.0
        mean[j] /= max(statistics[_COUNT, j], 1.0)
        statistics[_INVERSE_RANGE, j] = 1 / (high[j] - low[j]) if high[j] > low[j] else 0.0
    _accumulate_squares(statistics, table)
    is_regular = True
    for j in range(table.shape[1]):
        deviation[j] = np.sqrt(deviation[j] / len(table)) * (high[j] - low[j])
        is_wide = high[j] - low[j] > _CANCELLATION_TOLERANCE * max(-low[j], high[j])
        is_regular &= is_wide and abs(mean[j] + deviation[j]) < np.inf
    return is_regular


def _summarise_and_check(table: Array) -> tuple[Array, bool]:
    column_count = table.shape[1]
    statistics = np.zeros((6, column_count + -column_count % _LANE_COUNT))
    is_regular = _compute_statistics(np.ascontiguousarray(table), statistics)
    return statistics[:4, :column_count], is_regular


def summarise_columns(table: Array) -> Array:
    """Return each column's minimum, maximum, mean and standard deviation after mean imputation, as four rows."""
    return _summarise_and_check(table)[0]


@njit
def _scale_table(table: Array, fill: Array, centre: Array, gain: Array, result: Array) -> None:
    for i in range(table.shape[0]):
        for j in range(table.shape[1]):
            value = table[i, j]
            result[i, j] = ((value if value == value else fill[j]) - centre[j]) * gain[j]


@njit
def _invert_positive(values: Array, reciprocals: Array) -> None:
    for j in range(len(values)):
        reciprocals[j] = 1 / values[j] if values[j] > 0 else 0.0


@njit
def _fold_into_outputs(layer: Array, centre: Array, spread: Array) -> None:
    for unit in range(len(layer)):
        for j in range(layer.shape[1]):
            layer[unit, j] *= spread[unit]
        layer[unit, layer.shape[1] - 1] += centre[unit]


@njit
def _fold_into_layer(layer: Array, centre: Array, gain: Array) -> None:
    for unit in range(len(layer)):
        offset = 0.0
        for j in range(len(gain)):
            layer[unit, j] *= gain[j]
            offset += centre[j] * layer[unit, j]
        layer[unit, len(gain)] -= offset


def _varies_only_by_rounding(column: Array) -> bool:
    """Return whether a column with a tiny relative range is a constant with rounding error."""
    values = np.unique(column[column == column])
    width, magnitude = values[-1] - values[0], np.abs(values).max()
    if (values == np.rint(values)).all():  # Counts and timestamps are exact, up to the spacing of floats.
        return bool(magnitude > 2**53 and width <= 2 * np.spacing(magnitude))
    if width < _ROUNDING_TOLERANCE * magnitude:
        return True
    if len(values) > min(_MAX_ROUNDED_VALUES, len(column) // 2):
        return False
    return any(value != float(f"{value:.{_MAX_WRITTEN_DIGITS}g}") for value in values.tolist())


@dataclass
class Scaling:
    """scaled = (value − centre) / spread, with `fill` replacing a missing value. A constant column scales to 0."""

    fill: Array
    centre: Array
    spread: Array
    input_range: InputRange | None = None  # None if unknown: for sparse or unscaled data, or a model saved without it.

    @classmethod
    def from_data(cls, table: Array, method: bool | str) -> Scaling:
        """Fit the scaling. `method` True standardises, "minmax" maps to [−1, 1], and False is the identity."""
        if not method:
            return get_identity_scaling(table.shape[1])
        statistics, is_regular = _summarise_and_check(table)
        low, high, mean, deviation = statistics[_MIN], statistics[_MAX], statistics[_MEAN], statistics[_DEVIATION]
        if is_regular and method != "minmax":
            return cls(mean, mean, deviation, InputRange(low, high))
        if not np.isfinite(mean + deviation).all():
            raise ValueError("The data hold values too large to scale (near 1e308). Divide them by a constant first.")
        is_varying = high > low
        for column in np.flatnonzero(is_varying & (high - low < _CANCELLATION_TOLERANCE * np.maximum(-low, high))):
            values = table[:, column].astype(np.float64)
            is_varying[column] = not _varies_only_by_rounding(values)
            # The rounding error of a sum of these values can exceed their range, so sum their offsets from the minimum.
            _, _, mean_offset, deviation[column] = summarise_columns(values[:, None] - low[column])[:, 0]
            mean[column] = low[column] + mean_offset
        centre, spread = ((low + high) / 2, (high - low) / 2) if method == "minmax" else (mean, deviation)
        return cls(
            mean,
            np.where(is_varying, centre, low),
            spread * is_varying,
            InputRange(low, np.where(is_varying, high, low)),
        )

    def extend_range(self, table: Array) -> Scaling:
        """Return the same scaling, with a range that also covers `table`."""
        return self if self.input_range is None else replace(self, input_range=self.input_range.extend_to(table))

    @cached_property
    def gain(self) -> Array:
        """1 / spread, or 0 for a constant column."""
        gain = np.empty(len(self.spread))
        _invert_positive(self.spread, gain)
        return gain

    @cached_property
    def is_far_from_zero(self) -> bool:
        """Whether a weighted sum of raw values would lose precision in some column, such as 2000 ± 1."""
        return bool((np.abs(self.centre) * self.gain > 100).any())

    def apply(self, table: Array, dtype: DTypeLike = np.float64) -> Array:
        result = np.empty(table.shape, dtype)
        _scale_table(np.ascontiguousarray(table), self.fill, self.centre, self.gain, result)
        return result

    def fill_missing(self, table: Array) -> Array:
        is_missing = np.isnan(table)
        return np.where(is_missing, self.fill, table) if is_missing.any() else table

    def fold_into_layer(self, layer: Array) -> None:
        """Convert a layer, with a row per unit and the bias last, from scaled to raw inputs in place."""
        _fold_into_layer(layer, self.centre, self.gain)

    def fold_into_outputs(self, layer: Array) -> None:
        """Convert a linear output layer from scaled to raw targets in place."""
        _fold_into_outputs(layer, self.centre, self.spread)

    def unfold_from_layer(self, coefs: Array, intercepts: Array) -> tuple[Array, Array]:
        """Invert `fold_into_layer`, for `coefs` of shape (inputs, units)."""
        return coefs * self.spread[:, None], intercepts + np.einsum("i,iu->u", self.centre, coefs)


@lru_cache(64)
def get_identity_scaling(column_count: int) -> Scaling:
    return Scaling(np.zeros(column_count), np.zeros(column_count), np.ones(column_count))


@dataclass(frozen=True, eq=False)
class ScaledView:
    """A table that is scaled on access, so that a large one needs no scaled copy beside its packed copy."""

    table: Array
    scaling: Scaling
    dtype: np.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return self.table.shape

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, rows: slice | Array) -> Array:
        return self.scaling.apply(self.table[rows], self.dtype)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.asarray(self[:], dtype)
