"""Full and diagonal representations of the weight covariance Σ, for confidence-weighted learning.

Both compute a row's margin variance v = xᵀΣx, and apply the update μ ← μ + step_size·Σx, Σ ← Σ − β·Σx(Σx)ᵀ. Costs are
in dot products with a row.
"""

import numpy as np

from nbperc.jit.compiler import njit
from nbperc.jit.control_flow import emit_block_loop, emit_loop
from nbperc.jit.inlining import njit_inline
from nbperc.jit.simd import Memory, Vector, target, vectorised
from nbperc.jit.struct import Struct
from nbperc.kernels.arrays import Array
from nbperc.perceptrons.rows import Rows, allocate_padded, copy_padded, get_row_view


@vectorised
def _apply_rank_one_update(mean: Memory, sigma: Memory, sigma_x: Memory, step_size: Vector, beta: Vector) -> None:
    weight_count, stride = sigma.shape
    for register, register_count in emit_block_loop(0, (weight_count + (target.lanes - 1)) // target.lanes, 4):
        column = register * target.lanes
        block = sigma_x.load(column, register_count)
        mean.store(column, mean.load(column, register_count) + step_size * block)
        for j in emit_loop(0, weight_count):  # Multiplying by β last keeps Σ exactly symmetric under rounding.
            offset = j * stride + column
            sigma.store(offset, sigma.load(offset, register_count) - beta * (sigma_x.load_broadcast(j) * block))


class FullCovariance(Struct):
    """Σ as an array `sigma` of shape (units, weights, weights), with the last axis padded."""

    def __init__(self, sigma: Array) -> None:
        weight_count = sigma.shape[1]
        super().__init__(sigma=sigma, sigma_x=allocate_padded(1, weight_count)[0], variance_cost=weight_count + 1.0)

    @staticmethod
    def create_initial_sigma(unit_count: int, weight_count: int, variance: float) -> Array:
        sigma = allocate_padded(unit_count, weight_count, weight_count)
        sigma[:, np.arange(weight_count), np.arange(weight_count)] = variance
        return sigma

    def get_update_cost(self, rows: Rows) -> float:
        return (rows.column_count + 1) * (rows.column_count + 2) / rows.entries_per_row

    @njit_inline
    def compute_variance(self, rows: Rows, unit: int, row: int) -> float:
        sigma, sigma_x = self.sigma[unit], self.sigma_x
        for j in range(len(sigma)):
            sigma_x[j] = rows.dot(row, get_row_view(sigma, j))
        return rows.dot(row, sigma_x)

    @njit_inline
    def apply_update(self, rows: Rows, unit: int, row: int, mean: Array, step_size: float, beta: float) -> None:
        """Update `mean` and Σ. Call `compute_variance` for the same row first: it stores Σx in `sigma_x`."""
        _apply_rank_one_update(mean, self.sigma[unit], self.sigma_x, step_size, beta)


@njit
def _update_coordinate(mean: Array, variances: Array, column: int, x: float, step_size: float, beta: float) -> None:
    sigma_x = variances[column] * x
    mean[column] += step_size * sigma_x
    variances[column] = max(variances[column] - beta * sigma_x * sigma_x, 0.0)


class DiagonalCovariance(Struct):
    """The diagonal of Σ, of shape (units, padded weights). It takes the diagonal of the update to Σ, not to Σ⁻¹."""

    def __init__(self, sigma: Array) -> None:
        super().__init__(sigma=sigma, variance_cost=1.0)

    @staticmethod
    def create_initial_sigma(unit_count: int, weight_count: int, variance: float) -> Array:
        return copy_padded(np.full((unit_count, weight_count), variance))

    def get_update_cost(self, rows: Rows) -> float:
        return 2.0

    @njit_inline
    def compute_variance(self, rows: Rows, unit: int, row: int) -> float:
        return rows.compute_weighted_squares(row, get_row_view(self.sigma, unit))

    @njit_inline
    def apply_update(self, rows: Rows, unit: int, row: int, mean: Array, step_size: float, beta: float) -> None:
        variances = get_row_view(self.sigma, unit)
        for index in rows.get_entry_range(row):
            column, x = rows.get_entry(row, index)
            _update_coordinate(mean, variances, column, x, step_size, beta)
        _update_coordinate(mean, variances, rows.column_count, 1.0, step_size, beta)
