"""Array operations for compiled code. None allocates memory, and the summation order depends only on the length."""

import operator
from collections.abc import Callable
from typing import Any

from numba import types
from numpy.typing import NDArray

from nbperc.jit.compiler import njit
from nbperc.jit.control_flow import Variable, emit_if, emit_loop
from nbperc.jit.processor import CACHE_LINE
from nbperc.jit.simd import Index, Memory, Vector, constant, target, vectorised

Array = NDArray[Any]
VECTOR_TYPE = types.float64[::1]
MATRIX_TYPE = types.float64[:, ::1]
FLUSH_THRESHOLD = 1e-30
_SUM_REGISTERS = 2


@vectorised
def prefetch_range(values: Memory, start: Index, stop: Index) -> None:
    """Prefetch the flat indices start:stop. The hardware prefetcher cannot predict a shuffled access order."""
    line_length = CACHE_LINE // values.itemsize
    for index in emit_loop(start, stop + (line_length - 1), line_length):  # `start` need not be cache-aligned.
        values.prefetch(index)


@njit
def prefetch_row(matrix: Array, row: int) -> None:
    prefetch_range(matrix, row * matrix.shape[1], (row + 1) * matrix.shape[1])


def _emit_sum(compute_term: Callable[..., Vector], *arrays: Memory) -> Vector:
    """Emit the sum of `compute_term` over corresponding elements of `arrays`. The tail is padded with zeros."""
    length, step = arrays[0].shape[0], _SUM_REGISTERS * target.lanes
    tail_start = length // step * step
    total = Variable(constant(0, _SUM_REGISTERS))
    for i in emit_loop(0, tail_start, step):
        total.value += compute_term(*(array.load(i, _SUM_REGISTERS) for array in arrays))
    with emit_if(tail_start < length):
        tail_length = length - tail_start
        total.value += compute_term(*(array.load_first(tail_start, tail_length, _SUM_REGISTERS) for array in arrays))
    return total.value


@vectorised
def _sum_products(a: Memory, b: Memory) -> Vector:
    return _emit_sum(operator.mul, a, b)


@njit
def dot(a: Array, b: Array) -> float:
    return _sum_products(a, b)


@vectorised
def _sum_weighted_squares(factors: Memory, values: Memory) -> Vector:
    return _emit_sum(lambda factor, value: factor * (value * value), factors, values)


@njit
def sum_weighted_squares(factors: Array, values: Array) -> float:
    """Return Σ factors[i]·values[i]²."""
    return _sum_weighted_squares(factors, values)


@njit
def copy_array(destination: Array, source: Array) -> None:
    """Copy `source[: len(destination)]` to `destination`. Numba takes seconds to compile a slice assignment."""
    for i in range(len(destination)):
        destination[i] = source[i]


@njit
def fill_array(array: Array, value: float) -> None:
    for i in range(len(array)):
        array[i] = value


@njit
def add_scaled(destination: Array, factor: float, source: Array) -> None:
    """Add factor·source to `destination` in place."""
    for i in range(len(destination)):
        destination[i] += factor * source[i]


@njit
def flush_to_zero(value: float) -> float:
    """Return 0 if |value| < `FLUSH_THRESHOLD`. A momentum term otherwise decays to a slow subnormal number."""
    return 0.0 if abs(value) < FLUSH_THRESHOLD else value


@njit
def is_equal(a: Array, b: Array) -> bool:
    if a[-1] != b[-1]:  # Fast path: unequal weight vectors almost always differ in the last element.
        return False
    difference_count = 0
    for i in range(len(a)):
        difference_count += a[i] != b[i]
    return difference_count == 0
