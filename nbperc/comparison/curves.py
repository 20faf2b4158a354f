"""Convergence curves: a run's lowest loss so far against its cost, for fixed-budget and fixed-target analysis.

A curve is an array of shape (points, 3) with the columns passes, seconds and loss. It keeps the first point under each
grid loss (see `round_up_loss`) and the last point within each number of passes that has one significant digit. A few
hundred points therefore give exact results for goals and budgets on those grids.
"""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from nbperc.jit.compiler import njit
from nbperc.kernels.arrays import Array

COSTS = "passes", "seconds"
CURVE_COLUMNS = *COSTS, "loss"
SERIES_COLUMNS = "passes", "value"
EMPTY_CURVE = np.empty((0, 3))

# Thresholds relative to the MSE of a constant predictor.
SOLVED_RELATIVE_LOSS = 1e-4  # Under this, the problem counts as solved.
NEGLIGIBLE_RELATIVE_LOSS = 1e-16  # Under this, a loss is rounding error.

_PASSES, _SECONDS, _LOSS = 1, 2, 3  # The columns of a history.
_PASSES_DIGITS, _SECONDS_DIGITS, _LOSS_DIGITS = 9, 4, 6  # The significant digits that are stored.
_GRID_TOLERANCE = 1e-9  # A value that exceeds a grid value by this fraction of the grid's step is rounded down to it.
_MAX_EXPONENT = 290
_POWERS_OF_TEN = np.array([float(f"1e{exponent}") for exponent in range(-300, 301)])
# The distance between the points of a series, as a fraction of the passes so far and of all passes.
_SERIES_RELATIVE_STEP, _SERIES_MAX_STEP = 0.2, 0.02


def get_loss_scale(constant_scores: Mapping[str, float]) -> float:
    """Return the MSE of a constant predictor, or 1 if that is 0."""
    return constant_scores["mse"] or 1.0


def _round_up_to_digits(values: ArrayLike, significant_digits: ArrayLike) -> Array:
    unit = 10.0 ** (np.floor(np.log10(values)) + 1 - np.asarray(significant_digits))
    return np.ceil(np.asarray(values) / unit - _GRID_TOLERANCE) * unit


def round_up_loss(losses: ArrayLike, loss_scale: float) -> Array:
    """Round up to the loss grid: two significant digits, or one where the problem counts as solved."""
    losses = np.maximum(losses, NEGLIGIBLE_RELATIVE_LOSS * loss_scale)
    return _round_up_to_digits(losses, np.where(losses > SOLVED_RELATIVE_LOSS * loss_scale, 2, 1))


@njit
def _get_exponent(value: float) -> int:
    """Return ⌊log₁₀|value|⌋, limited to the range in which `_POWERS_OF_TEN` has every digit's unit."""
    return int(min(max(np.floor(np.log10(abs(value))), -_MAX_EXPONENT), _MAX_EXPONENT))


@njit
def _get_power_of_ten(exponent: int) -> float:
    return _POWERS_OF_TEN[len(_POWERS_OF_TEN) // 2 + exponent]


@njit
def _round_to_digits(value: float, significant_digits: int) -> float:
    """Round to the nearest decimal number, whose text in log.jsonl is short."""
    if not 10.0**-_MAX_EXPONENT < abs(value) < 10.0**_MAX_EXPONENT:
        return value
    decimals = significant_digits - 1 - _get_exponent(value)
    factor = _get_power_of_ten(abs(decimals))  # A negative power of ten would not be exact.
    return np.rint(value * factor) / factor if decimals >= 0 else np.rint(value / factor) * factor


@njit
def _find_grid_interval(value: float, significant_digits: int) -> tuple[float, float]:
    """Return (low, high]: the numbers that round up to the same `significant_digits` digits as `value`."""
    exponent = _get_exponent(value * (1 - _GRID_TOLERANCE))
    unit = _get_power_of_ten(exponent + 1 - significant_digits)
    high = (np.ceil(value / unit - _GRID_TOLERANCE) + _GRID_TOLERANCE) * unit
    return high - unit, high


@njit
def _write_point(curve: Array, index: int, history_row: Array, loss: float, cost_factor: float) -> None:
    curve[index, 0] = _round_to_digits(cost_factor * history_row[_PASSES], _PASSES_DIGITS)
    curve[index, 1] = _round_to_digits(cost_factor * history_row[_SECONDS], _SECONDS_DIGITS)
    curve[index, 2] = _round_to_digits(loss, _LOSS_DIGITS)


@njit
def _write_curve(history: Array, loss_scale: float, cost_factor: float, curve: Array) -> int:
    """Write the points of the curve, and return their number."""
    point_count, pending_row = 0, -1  # `pending_row` is the latest improvement, unless it has been written.
    min_loss, next_grid_loss, budget = np.inf, np.inf, 0.0
    for row in range(len(history)):
        loss, passes = history[row, _LOSS], cost_factor * history[row, _PASSES]
        if not loss < min_loss:
            continue
        if passes > budget:
            budget = _find_grid_interval(max(passes, 1.0), 1)[1]
            if pending_row >= 0:
                _write_point(curve, point_count, history[pending_row], min_loss, cost_factor)
                point_count += 1
        min_loss, pending_row = loss, row
        grid_loss = max(loss, NEGLIGIBLE_RELATIVE_LOSS * loss_scale)
        if grid_loss <= next_grid_loss:
            digits = 2 if grid_loss > SOLVED_RELATIVE_LOSS * loss_scale else 1
            next_grid_loss = _find_grid_interval(grid_loss, digits)[0]
        elif row < len(history) - 1:
            continue
        _write_point(curve, point_count, history[row], min_loss, cost_factor)
        point_count, pending_row = point_count + 1, -1
        if row == len(history) - 1:
            return point_count
    if pending_row >= 0:
        _write_point(curve, point_count, history[pending_row], min_loss, cost_factor)
        point_count += 1
    _write_point(curve, point_count, history[len(history) - 1], min_loss, cost_factor)
    return point_count + 1


def downsample_history(history: Array, loss_scale: float, cost_factor: float = 1.0) -> Array:
    """Return the curve of a training history. It always includes the last point.

    `history` has at least one row, and its first columns are iteration, passes, seconds and loss. The costs are
    multiplied by `cost_factor`.
    """
    curve = np.empty((len(history), 3))
    return curve[: _write_curve(history, loss_scale, cost_factor, curve)].copy()


@njit
def _write_series(points: Array, cost_factor: float, series: Array) -> int:
    """Write the selected points, and return their number."""
    last_row = len(points) - 1
    while last_row >= 0 and not np.isfinite(points[last_row, 1]):
        last_row -= 1
    point_count, next_passes = 0, 0.0
    for row in range(last_row + 1):
        passes, value = points[row, 0], points[row, 1]
        if np.isfinite(value) and (point_count == 0 or passes > next_passes or row == last_row):
            series[point_count, 0] = _round_to_digits(cost_factor * passes, _PASSES_DIGITS)
            series[point_count, 1] = _round_to_digits(value, _LOSS_DIGITS)
            next_passes = passes + min(_SERIES_RELATIVE_STEP * passes, _SERIES_MAX_STEP * points[last_row, 0])
            point_count += 1
    return point_count


def downsample_series(points: Array, cost_factor: float = 1.0) -> Array:
    """Return the first, the last and about 70 other finite (passes, value) points, for a linear or a log axis."""
    series = np.empty((len(points), 2))
    return series[: _write_series(np.ascontiguousarray(points), cost_factor, series)].copy()


def round_to_stored_precision(loss: float) -> float:
    return float(f"{loss:.{_LOSS_DIGITS}g}")
