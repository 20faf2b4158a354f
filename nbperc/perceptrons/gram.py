"""Rows of a Gram matrix: K(point, x) for one point and many rows x, with one row per SIMD lane."""

from dataclasses import dataclass

import numpy as np

from nbperc.jit.compiler import njit
from nbperc.jit.control_flow import Variable, emit_loop
from nbperc.jit.inlining import njit_inline
from nbperc.jit.processor import VECTOR_BYTES, allocate_aligned
from nbperc.jit.simd import Index, Memory, Vector, constant, vectorised
from nbperc.jit.struct import Struct
from nbperc.jit.views import make_view
from nbperc.kernels.activations import exp
from nbperc.kernels.arrays import Array, add_scaled, dot
from nbperc.parallel.thread_pool import check_interrupt
from nbperc.perceptrons.rows import get_row_view

_TILE_REGISTERS = 4
TILE_ROWS = _TILE_REGISTERS * VECTOR_BYTES // 8
_BLOCK_ENTRIES = 2**11  # Half of an L1 cache.
_MAX_CHUNK_OPERATIONS = 2**28  # Between checks for a KeyboardInterrupt.
_MAX_CHUNK_TILES = 256


@dataclass(frozen=True)
class Kernel:
    """K(x, z) = exp(−γ‖x − z‖²) if `is_gaussian`, otherwise (γ·x·z + coef0)^degree. The default is linear."""

    is_gaussian: bool = False
    gamma: float = 1.0
    coef0: float = 0.0
    degree: int = 1


@vectorised
def _evaluate_gaussian(tiles: Memory, point: Memory, gamma: Vector, out: Memory) -> None:
    tile_count, column_count, _ = tiles.shape
    for tile in emit_loop(0, tile_count):
        squared_distance = Variable(constant(0, _TILE_REGISTERS))
        for column in emit_loop(0, column_count):
            x = tiles.load((tile * column_count + column) * TILE_ROWS, _TILE_REGISTERS)
            difference = x - point.load_broadcast(column)
            squared_distance.value += difference * difference
        out.store(tile * TILE_ROWS, exp(-gamma * squared_distance.value))


@vectorised
def _evaluate_polynomial(
    tiles: Memory, point: Memory, gamma: Vector, coef0: Vector, degree: Index, out: Memory
) -> None:
    tile_count, column_count, _ = tiles.shape
    for tile in emit_loop(0, tile_count):
        dot_product = Variable(constant(0, _TILE_REGISTERS))
        for column in emit_loop(0, column_count):
            x = tiles.load((tile * column_count + column) * TILE_ROWS, _TILE_REGISTERS)
            dot_product.value += x * point.load_broadcast(column)
        base = gamma * dot_product.value + coef0
        power = Variable(base)
        for _ in emit_loop(1, degree):
            power.value *= base
        out.store(tile * TILE_ROWS, power.value)


class KernelRows(Struct):
    """A matrix, a copy of it in `tiles` of shape (tiles, columns, TILE_ROWS), and the parameters of a kernel."""

    def __init__(self, matrix: Array, kernel: Kernel) -> None:
        row_count, column_count = matrix.shape
        full_count, tile_count = row_count // TILE_ROWS, -(-row_count // TILE_ROWS)
        tail_start = full_count * TILE_ROWS
        tiles = allocate_aligned(1, tile_count * column_count * TILE_ROWS, np.float64)
        tiles = tiles.reshape(tile_count, column_count, TILE_ROWS)
        tiles[:full_count] = matrix[:tail_start].reshape(full_count, TILE_ROWS, column_count).transpose(0, 2, 1)
        tiles[full_count:, :, : row_count % TILE_ROWS] = matrix[tail_start:].T
        super().__init__(
            matrix=matrix,
            tiles=tiles,
            block_buffer=np.empty(TILE_ROWS * max(1, _BLOCK_ENTRIES // (TILE_ROWS * column_count))),
            row_count=row_count,
            padded_row_count=tile_count * TILE_ROWS,
            entries_per_row=column_count + 1.0,
            **vars(kernel),
        )

    @njit
    def set_row(self, row: int, values: Array) -> None:
        for column in range(len(values)):
            self.matrix[row, column] = self.tiles[row // TILE_ROWS, column, row % TILE_ROWS] = values[column]

    @njit
    def evaluate_kernel(self, point: Array, row_start: int, out: Array) -> None:
        """Set out[i] = K(point, matrix[row_start + i]). `row_start` and `len(out)` must be multiples of `TILE_ROWS`."""
        column_count = len(point)
        tiles = make_view(self.tiles, row_start * column_count, (len(out) // TILE_ROWS, column_count, TILE_ROWS))
        if self.is_gaussian:
            _evaluate_gaussian(tiles, point, self.gamma, out)
        else:
            _evaluate_polynomial(tiles, point, self.gamma, self.coef0, self.degree, out)

    @njit
    def accumulate_expansion(self, points: Array, coefficients: Array, sums: Array) -> None:
        """Add Σᵢ coefficients[unit, i]·K(points[i], matrix[row]) to sums[unit, row].

        The outer loop is over blocks of rows, so that a block stays in the L1 cache for all points.
        """
        for row_start in range(0, self.padded_row_count, len(self.block_buffer)):
            block_rows = min(len(self.block_buffer), self.padded_row_count - row_start)
            kernel_values = make_view(self.block_buffer, 0, (block_rows,))
            for i in range(len(points)):
                self.evaluate_kernel(get_row_view(points, i), row_start, kernel_values)
                for unit in range(len(sums)):
                    if coefficients[unit, i] != 0:
                        block_sums = make_view(sums, unit * self.padded_row_count + row_start, kernel_values.shape)
                        add_scaled(block_sums, coefficients[unit, i], kernel_values)

    @njit_inline
    def prefetch_entries(self, row: int) -> None:
        """Do nothing: `KernelRule` reads a row's cached score, not its entries."""


@njit
def _accumulate_single_row(
    points: Array,
    coefficients: Array,
    x: Array,
    difference: Array,
    sums: Array,
    is_gaussian: bool,
    gamma: float,
    coef0: float,
    degree: int,
) -> None:
    """Accumulate the expansion for one row `x`. It vectorises over columns, since a tile would use only one lane."""
    for i in range(len(points)):
        if is_gaussian:
            for column in range(len(x)):
                difference[column] = points[i, column] - x[column]
            kernel_value = np.exp(-gamma * dot(difference, difference))
        else:
            kernel_value = (gamma * dot(get_row_view(points, i), x) + coef0) ** degree
        for unit in range(len(sums)):
            sums[unit, 0] += coefficients[unit, i] * kernel_value


def evaluate_expansion(kernel: Kernel, points: Array, coefficients: Array, X: Array) -> Array:
    """Return Σᵢ coefficients[unit, i]·K(points[i], X[row]), of shape (units, rows)."""
    sums, coefficients = np.zeros((len(coefficients), len(X))), np.ascontiguousarray(coefficients)
    if len(X) == 1:
        _accumulate_single_row(points, coefficients, X[0], np.empty(X.shape[1]), sums, *vars(kernel).values())
        return sums
    chunk_tiles = max(1, _MAX_CHUNK_OPERATIONS // (TILE_ROWS * (points.size + 1)))
    chunk_rows = TILE_ROWS * min(chunk_tiles, _MAX_CHUNK_TILES)
    for start in range(0, len(X), chunk_rows):
        check_interrupt()
        rows = KernelRows(X[start : start + chunk_rows], kernel)
        chunk_sums = np.zeros((len(coefficients), rows.padded_row_count))
        rows.accumulate_expansion(points, coefficients, chunk_sums)
        sums[:, start : start + chunk_rows] = chunk_sums[:, : rows.row_count]
    return sums
