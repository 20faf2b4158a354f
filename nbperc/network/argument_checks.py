"""Validation of the arrays that a solver passes to `Objective`. The kernels themselves do not check bounds.

The checks run on every call, so they must be small enough for LLVM to inline. Parameter names are therefore passed as
enum members instead of strings. Messages are formatted in Python, since Numba compiles number formatting slowly.
"""

import enum

from nbperc.jit.compiler import njit
from nbperc.jit.views import make_view
from nbperc.kernels.arrays import Array

Parameter = enum.IntEnum("Parameter", "WEIGHTS GRADIENT MEMBERS FITNESS BARS ORDER CHANGES MATRIX MOMENTS FREE")


class ArrayShapeError(ValueError):
    """Raised as `ArrayShapeError(parameter, expected, actual)`, with two lengths or two shapes."""

    def __str__(self) -> str:
        parameter, expected, actual = self.args
        name = Parameter(parameter).name.lower()
        quantity = "shape" if isinstance(expected, tuple) else "length"
        if actual == expected:
            return f"{name} must be a C-contiguous array of {quantity} {expected}; got a non-contiguous array"
        return f"{name} has the wrong {quantity}: expected {expected}, got {actual}"


@njit
def validate_vector(parameter: Parameter, array: Array, length: int) -> Array:
    """Return `array` with a contiguous Numba type, or raise `ArrayShapeError`."""
    # Reading `array` only before the branch lets Numba remove its reference counting.
    actual_length, vector = len(array), make_view(array, 0, (len(array),))
    is_strided = array.strides[0] != array.itemsize
    if actual_length != length or (length > 1 and is_strided):
        raise ArrayShapeError(parameter.value, length, actual_length)
    return vector


@njit
def validate_matrix(parameter: Parameter, array: Array, row_count: int, column_count: int) -> Array:
    """Return `array` with a contiguous Numba type, or raise `ArrayShapeError`."""
    shape = row_count, column_count
    if array.shape != shape or not array.flags.c_contiguous:
        raise ArrayShapeError(parameter.value, shape, array.shape)
    return make_view(array, 0, shape)


@njit
def validate_row_indices(indices: Array, row_count: int) -> None:
    invalid_count = 0
    for index in indices:
        invalid_count += index < 0 or index >= row_count
    if invalid_count or not 0 < len(indices) <= row_count:
        raise IndexError(
            "expected between 1 and objective.rows row indices, each in range(objective.rows); "
            "batch_gradient also requires Needs.BATCHES in the solver's `needs`"
        )
