"""Linear scores, weights @ Xᵀ + biases, in one pass over a row-major, column-major or sparse X without copying it.

BLAS is not used: it needs a float64 copy of a float32 X, is slow on short rows, and its rounding depends on the number
of threads.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.lib.stride_tricks import as_strided

from nbperc.jit.compiler import njit
from nbperc.jit.control_flow import Variable, emit_block_loop, emit_if, emit_loop
from nbperc.jit.processor import CACHE_LINE
from nbperc.jit.simd import Index, Memory, constant, sum_registers, vectorised
from nbperc.kernels.arrays import Array
from nbperc.perceptrons.dense_row_kernels import LANE_COUNT
from nbperc.perceptrons.rows import Matrix, has_out_of_range_indices

_PREFETCH_DISTANCE = 256  # In elements.

# Row-major X: the SIMD lanes hold consecutive columns. A block stays in the CPU cache while all units read it.
_UNROLLED_ROWS = 4
_ROW_MAJOR_BLOCK_COLUMNS = 256

# Column-major X: the SIMD lanes hold a strip of consecutive rows. The hardware prefetcher tracks only a few streams,
# which limits the columns per block.
_STRIP_REGISTERS = 2
_STRIP_ROWS = _STRIP_REGISTERS * LANE_COUNT
_COLUMN_MAJOR_BLOCK_COLUMNS = 8
_COLUMN_MAJOR_BLOCK_ROWS = 2048


@vectorised
def _accumulate_row_major_block(
    scores: Memory,
    weights: Memory,
    data: Memory,
    row_count: Index,
    stride: Index,
    row_start: Index,
    block_rows: Index,
    column_start: Index,
) -> None:
    unit_count, column_count = weights.shape
    score_stride = scores.shape[1]
    column_stop = column_count.min(column_start + _ROW_MAJOR_BLOCK_COLUMNS)
    tail_start = column_stop // LANE_COUNT * LANE_COUNT

    def add_products(sums: list[list[Variable]], first_unit: Index, row: Index, column: Index, load: Callable) -> None:
        for offset in range(0, _UNROLLED_ROWS * LANE_COUNT, CACHE_LINE // 8):
            data.prefetch((row + _UNROLLED_ROWS) * stride + column * _UNROLLED_ROWS + (_PREFETCH_DISTANCE + offset))
        unit_weights = [load(weights, (first_unit + j) * column_count + column) for j in range(len(sums))]
        for i in range(_UNROLLED_ROWS):
            x = load(data, (row + i).min(row_count - 1) * stride + column)
            for unit_sums, w in zip(sums, unit_weights, strict=True):
                unit_sums[i].value += x * w

    for first_unit, block_units in emit_block_loop(0, unit_count, 3):
        for row in emit_loop(row_start, row_count.min(row_start + block_rows), _UNROLLED_ROWS):
            sums = [[Variable(constant(0)) for _ in range(_UNROLLED_ROWS)] for _ in range(block_units)]
            for column in emit_loop(column_start, tail_start, LANE_COUNT):
                add_products(sums, first_unit, row, column, Memory.load)
            with emit_if(tail_start < column_stop):
                load_tail = partial(Memory.load_first, count=column_stop - tail_start)
                add_products(sums, first_unit, row, tail_start, load_tail)
            for j, unit_sums in enumerate(sums):
                score_offset = (first_unit + j) * score_stride + row
                scores.add(score_offset, sum_registers([row_sum.value for row_sum in unit_sums]), _UNROLLED_ROWS)


@njit
def _accumulate_row_major(scores: Array, weights: Array, data: Array, row_count: int, stride: int) -> None:
    block_rows = _UNROLLED_ROWS * max(1, _ROW_MAJOR_BLOCK_COLUMNS // weights.shape[1])
    for row in range(0, row_count, block_rows):
        for column in range(0, weights.shape[1], _ROW_MAJOR_BLOCK_COLUMNS):
            _accumulate_row_major_block(scores, weights, data, row_count, stride, row, block_rows, column)


@vectorised
def _accumulate_column_major_block(
    scores: Memory,
    weights: Memory,
    data: Memory,
    row_count: Index,
    stride: Index,
    row_start: Index,
    column_start: Index,
) -> None:
    unit_count, column_count = weights.shape
    score_stride = scores.shape[1]
    for row in emit_loop(row_start, row_count.min(row_start + _COLUMN_MAJOR_BLOCK_ROWS), _STRIP_ROWS):
        for first_unit, block_units in emit_block_loop(0, unit_count, 4):
            sums = [
                Variable(scores.load((first_unit + j) * score_stride + row, _STRIP_REGISTERS))
                for j in range(block_units)
            ]
            for column in emit_loop(column_start, column_count.min(column_start + _COLUMN_MAJOR_BLOCK_COLUMNS)):
                data.prefetch(column * stride + row + _PREFETCH_DISTANCE // 4)
                x = data.load_first(column * stride + row, row_count - row, _STRIP_REGISTERS)
                for j, unit_sum in enumerate(sums):
                    unit_sum.value += x * weights.load_broadcast((first_unit + j) * column_count + column)
            for j, unit_sum in enumerate(sums):
                scores.store((first_unit + j) * score_stride + row, unit_sum.value)


@njit
def _accumulate_column_major(scores: Array, weights: Array, data: Array, row_count: int, stride: int) -> None:
    for row in range(0, row_count, _COLUMN_MAJOR_BLOCK_ROWS):
        for column in range(0, weights.shape[1], _COLUMN_MAJOR_BLOCK_COLUMNS):
            _accumulate_column_major_block(scores, weights, data, row_count, stride, row, column)


def _get_flat_view(matrix: Array) -> tuple[Array, int] | None:
    """Return a 1-D view that spans `matrix` and the row stride in elements, or None if the rows are not contiguous."""
    if matrix.flags.c_contiguous:
        return matrix.reshape(-1), matrix.shape[1]
    stride, remainder = divmod(matrix.strides[0], matrix.itemsize)
    if remainder or stride < 0 or matrix.strides[1] != matrix.itemsize:
        return None
    return as_strided(matrix, ((len(matrix) - 1) * stride + matrix.shape[1],), (matrix.itemsize,)), stride


def _accumulate_dense(scores: Array, weights: Array, X: Array) -> None:
    for matrix, accumulate in (X, _accumulate_row_major), (X.T, _accumulate_column_major):
        if flat_view := _get_flat_view(matrix):
            data, stride = flat_view
            return accumulate(scores, weights, data, len(X), stride)
    _accumulate_dense(scores, weights, np.ascontiguousarray(X))


def compute_affine(X: Matrix, weights: Array, biases: Array) -> Array | None:
    """Return scores of shape (units, rows), or None if one is not finite or a sparse index is out of range.

    NaN and infinity in `X` propagate to the scores, so `X` needs no separate check.
    """
    if weights.shape != (len(biases), X.shape[1]):
        raise ValueError(f"coef_ must have shape {len(biases), X.shape[1]}; got shape {weights.shape}.")
    if isinstance(X, np.ndarray):
        scores = np.empty((len(biases), -(-len(X) // _STRIP_ROWS) * _STRIP_ROWS))
        scores[:] = biases[:, None]
        _accumulate_dense(scores, np.ascontiguousarray(weights, np.float64), X)
        scores = scores[:, : len(X)]
    elif has_out_of_range_indices(X):
        return None
    else:
        scores = (X @ weights.T + biases).T
    return scores if np.isfinite(scores).all() else None
