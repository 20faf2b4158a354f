"""SIMD kernels for one row x of a dense matrix. The row is read in place, and the bias input 1 is appended to it."""

from collections.abc import Callable, Iterator

import numpy as np

from nbperc.jit.control_flow import Variable, emit_loop, emit_switch
from nbperc.jit.processor import get_lane_count
from nbperc.jit.simd import Index, Memory, Vector, constant, mask_first_lanes, vectorised, where
from nbperc.kernels.arrays import Array

LANE_COUNT = get_lane_count(np.float64)
_BLOCK_REGISTERS = 4
_BLOCK_COLUMNS = _BLOCK_REGISTERS * LANE_COUNT
_WIDTH_TAGS = [np.empty((0,) * (1 + register_count)) for register_count in range(_BLOCK_REGISTERS + 1)]

type _Block = tuple[Index | int, Vector, int]  # First column, values, register count.


def get_width_tag(column_count: int) -> Array:
    """Return an empty array whose type encodes the row width, so that the kernels specialise on it at compile time.

    Its dtype sets the precision, and `ndim - 1` is the number of registers that a row fills, at most 4. Each of the
    four classes of shorter row is compiled without loops, which took a third of the training time.
    """
    return _WIDTH_TAGS[min(column_count // LANE_COUNT, _BLOCK_REGISTERS)]


def _emit_block_loads(width_tag: Memory, matrix: Memory, row: Index) -> Iterator[_Block]:
    """Emit a loop that loads a row in blocks of registers. The last block ends with the bias input."""
    column_count, register_count = matrix.shape[1], len(width_tag.shape) - 1
    row_offset = row * column_count

    def load_last_block(column: Index | int, full_count: int) -> _Block:
        remainder = column_count - column - full_count * LANE_COUNT
        bias_input = where(mask_first_lanes(remainder), 0, where(mask_first_lanes(remainder + 1), 1, 0))
        tail = matrix.load_first(row_offset + column + full_count * LANE_COUNT, remainder) + bias_input
        return (
            column,
            Vector([*matrix.load(row_offset + column, full_count).registers, *tail.registers]),
            full_count + 1,
        )

    if register_count < _BLOCK_REGISTERS:
        yield load_last_block(0, register_count)
        return
    tail_start = column_count // _BLOCK_COLUMNS * _BLOCK_COLUMNS
    for column in emit_loop(0, tail_start, _BLOCK_COLUMNS):
        yield column, matrix.load(row_offset + column, _BLOCK_REGISTERS), _BLOCK_REGISTERS
    cases = {count: count for count in range(_BLOCK_REGISTERS)}
    for full_count in emit_switch((column_count - tail_start) // LANE_COUNT, cases):
        yield load_last_block(tail_start, full_count)


def _emit_row_sum(width_tag: Memory, matrix: Memory, row: Index, compute_term: Callable[..., Vector]) -> Vector:
    """Emit the lane-wise sum of `compute_term(column, x, register_count)` over the blocks of a row."""
    accumulators = [Variable(constant(-0.0)) for _ in range(_BLOCK_REGISTERS)]
    for block in _emit_block_loads(width_tag, matrix, row):
        for accumulator, register in zip(accumulators, compute_term(*block).registers, strict=False):
            accumulator.value += Vector([register])
    a, b, c, d = (accumulator.value for accumulator in accumulators)
    return (a + b) + (c + d)


@vectorised
def sum_row_products(width_tag: Memory, matrix: Memory, row: Index, weights: Memory) -> Vector:
    """Return weights·x."""
    return _emit_row_sum(width_tag, matrix, row, lambda column, x, count: x * weights.load(column, count))


@vectorised
def sum_row_squares(width_tag: Memory, matrix: Memory, row: Index) -> Vector:
    """Return ‖x‖²."""
    return _emit_row_sum(width_tag, matrix, row, lambda column, x, count: x * x)


@vectorised
def sum_weighted_row_squares(width_tag: Memory, matrix: Memory, row: Index, factors: Memory) -> Vector:
    """Return Σⱼ factors[j]·x[j]²."""
    return _emit_row_sum(width_tag, matrix, row, lambda column, x, count: x * x * factors.load(column, count))


@vectorised
def add_scaled_row(width_tag: Memory, matrix: Memory, row: Index, factor: Vector, weights: Memory) -> None:
    """Add factor·x to `weights`."""
    for column, x, register_count in _emit_block_loads(width_tag, matrix, row):
        weights.store(column, weights.load(column, register_count) + factor * x)
