"""Cholesky factorisation A = UᵀU, and the operations that use it. At 100 rows, LAPACK takes twice as long.

U is stored in a flat `workspace` with the layout [strip][row][column in strip], followed by two scratch strips. Each
strip is computed from the preceding strips, a few rows at a time in registers. The contents of rows and columns beyond
the size of A are undefined.
"""

import numpy as np
from numba import types

from nbperc.jit.compiler import njit
from nbperc.jit.control_flow import Variable, emit_if, emit_loop
from nbperc.jit.processor import allocate_aligned, get_lane_count
from nbperc.jit.simd import Index, Memory, Vector, constant, mask_first_lanes, sqrt, vectorised, where
from nbperc.jit.views import make_view
from nbperc.kernels.arrays import Array, copy_array, dot, fill_array

STRIP_REGISTERS = 3
STRIP_WIDTH = STRIP_REGISTERS * get_lane_count(np.float64)
BLOCK_HEIGHT = 3 if STRIP_WIDTH % 4 else 4
_BAND_HEIGHT = 96  # Rows factorised at a time. Their diagonal strips stay in cache while later strips are processed.
_MAX_STRIP_WIDTH = 24  # A workspace must suit every vector width, because it is pickled with the model.


def get_padded_size(size: int) -> int:
    """Return `size`, rounded up to whole strips."""
    return -(-size // _MAX_STRIP_WIDTH) * _MAX_STRIP_WIDTH


def get_workspace_size(size: int) -> int:
    """Return the number of float64 elements in the workspace for a size × size matrix."""
    padded_size = get_padded_size(size)
    return (padded_size + 2 * _MAX_STRIP_WIDTH) * padded_size


def allocate_workspace(size: int) -> Array:
    return allocate_aligned(1, get_workspace_size(size), np.float64)[0]


@njit
def get_strips(workspace: Array, size: int) -> Array:
    strip_count = (size + STRIP_WIDTH - 1) // STRIP_WIDTH
    return make_view(workspace, 0, (strip_count + 2, strip_count * STRIP_WIDTH, STRIP_WIDTH))


def _compute_offset(U: Memory, strip: Index, row: Index) -> Index:
    return (strip * U.shape[1] + row) * STRIP_WIDTH


@vectorised
def _substitute_forward(U: Memory, strip: Index, first_nonzero_row: Index, start: Index, stop: Index) -> None:
    """Solve UᵀY = B in place for rows start:stop, where B is `U[strip]`. If B is a strip of A, Y is that strip of U."""
    for first_row in emit_loop(start, stop, BLOCK_HEIGHT):
        diagonal_strip = first_row // STRIP_WIDTH
        column = first_row - diagonal_strip * STRIP_WIDTH
        rows = [
            Variable(U.load(_compute_offset(U, strip, first_row + i), STRIP_REGISTERS)) for i in range(BLOCK_HEIGHT)
        ]
        for k in emit_loop(first_nonzero_row, first_row):
            solved_row = U.load(_compute_offset(U, strip, k), STRIP_REGISTERS)
            for i, row in enumerate(rows):
                row.value -= U.load_broadcast(_compute_offset(U, diagonal_strip, k) + column + i) * solved_row
        for i, row in enumerate(rows):
            row_offset = _compute_offset(U, strip, first_row + i)
            pivot_offset = _compute_offset(U, diagonal_strip, first_row + i) + column
            # If this row contains the pivot, store the pivot's square root at the offset that is read next.
            with emit_if(diagonal_strip.equals(strip)):
                U.store(row_offset, row.value)
                U.store(row_offset, Vector(sqrt(U.load_broadcast(pivot_offset + i)).registers * STRIP_REGISTERS))
                row.value = where(mask_first_lanes(column + i, STRIP_REGISTERS), 0, row.value)
            row.value *= 1 / U.load_broadcast(pivot_offset + i)
            U.store(row_offset, row.value)
            for j in range(i + 1, BLOCK_HEIGHT):
                rows[j].value -= U.load_broadcast(pivot_offset + j) * row.value


@vectorised
def _subtract_row(U: Memory, row: Index, factor: Vector, x: Memory) -> None:
    """Subtract `factor` times one row of U from `x`."""
    for strip in emit_loop(row // STRIP_WIDTH, U.shape[0] - 2):
        row_values = U.load(_compute_offset(U, strip, row), STRIP_REGISTERS)
        x.store(strip * STRIP_WIDTH, x.load(strip * STRIP_WIDTH, STRIP_REGISTERS) - factor * row_values)


@vectorised
def _multiply_row(U: Memory, row: Index, x: Memory) -> Vector:
    """Return the dot product of `x` and one row of U."""
    total = Variable(constant(0, STRIP_REGISTERS))
    for strip in emit_loop(row // STRIP_WIDTH, U.shape[0] - 2):
        row_values = U.load(_compute_offset(U, strip, row), STRIP_REGISTERS)
        total.value += row_values * x.load(strip * STRIP_WIDTH, STRIP_REGISTERS)
    return total.value


@njit
def factorise_matrix(matrix: Array, scale: float, shift: float, workspace: Array) -> bool:
    """Factorise A = scale·matrix + shift·I into `workspace`, and return whether A is positive definite.

    The result depends only on the lower triangle of `matrix`.
    """
    size = len(matrix)
    U = get_strips(workspace, size)
    for strip, first_column in enumerate(range(0, size, STRIP_WIDTH)):
        for row in range(min(first_column + STRIP_WIDTH, size)):
            for column in range(STRIP_WIDTH):
                U[strip, row, column] = scale * matrix[np.uint64(min(first_column + column, size - 1)), row]
    return factorise_in_place(workspace, size, shift)


@njit
def factorise_in_place(workspace: Array, size: int, shift: float) -> bool:
    """Factorise A = B + shift·I, where `workspace` holds B in the layout of U. Return whether A is positive definite.

    The padding columns of B must be finite.
    """
    U = get_strips(workspace, size)
    for row in range(size):
        U[row // STRIP_WIDTH, row, row % STRIP_WIDTH] += shift
    for start in range(0, size, _BAND_HEIGHT):
        for strip in range(start // STRIP_WIDTH, len(U) - 2):
            first_column = strip * STRIP_WIDTH
            stop = min(first_column + STRIP_WIDTH, start + _BAND_HEIGHT, size)
            _substitute_forward(U, strip, 0, start, stop)
            for row in range(first_column, stop):
                if not U[strip, row, row - first_column] > 0:
                    return False
    return True


@njit
def unpack_factor(workspace: Array, upper: Array) -> None:
    """Write U to the square matrix `upper`, which must be zero below its diagonal."""
    U = get_strips(workspace, len(upper))
    for strip, first_column in enumerate(range(0, len(upper), STRIP_WIDTH)):
        stop = min(first_column + STRIP_WIDTH, len(upper))
        for row in range(stop):
            copy_array(upper[row, first_column:stop], U[strip, row])


@njit
def solve_system(workspace: Array, vector: Array) -> None:
    """Solve A·x = `vector`, and overwrite `vector` with x."""
    size = len(vector)
    U = get_strips(workspace, size)
    x, reciprocals = make_view(U[-1], 0, (U.shape[1],)), make_view(U[-2], 0, (size,))
    fill_array(x, 0.0)
    for row in range(size):
        x[row], reciprocals[row] = vector[row], 1 / U[row // STRIP_WIDTH, row, row % STRIP_WIDTH]
    for row in range(size):  # Uᵀy = vector
        y = vector[row] = x[row] * reciprocals[row]
        _subtract_row(U, row, y, x)
    fill_array(x, 0.0)
    for row in range(size - 1, -1, -1):  # Ux = y
        x[row] = (vector[row] - _multiply_row(U, row, x)) * reciprocals[row]
    copy_array(vector, x)


@njit
def _sum_solution_squares(U: Array, first_nonzero_row: int, size: int) -> float:
    """Solve UᵀY = B in place, where B is the last scratch strip, and return the squared Frobenius norm of Y."""
    _substitute_forward(U, len(U) - 1, first_nonzero_row, first_nonzero_row, size)
    solution = make_view(U[-1], first_nonzero_row * STRIP_WIDTH, ((size - first_nonzero_row) * STRIP_WIDTH,))
    return dot(solution, solution)


@njit
def compute_inverse_trace(workspace: Array, size: int) -> float:
    """Return the trace of A⁻¹, which equals the squared Frobenius norm of U⁻¹."""
    U, trace = get_strips(workspace, size), 0.0
    for first_column in range(0, size, STRIP_WIDTH):
        columns = make_view(U[-1], first_column * STRIP_WIDTH, ((size - first_column) * STRIP_WIDTH,))
        fill_array(columns, 0.0)
        fill_array(columns[: STRIP_WIDTH * STRIP_WIDTH : STRIP_WIDTH + 1], 1.0)
        trace += _sum_solution_squares(U, first_column, size)
    return trace


@njit
def sum_quadratic_forms(workspace: Array, size: int, vectors: Array, indices: Array) -> float:
    """Return Σ xᵀA⁻¹x over the rows x of `vectors` that `indices` selects."""
    U, total = get_strips(workspace, size), 0.0
    for start in range(0, len(indices), STRIP_WIDTH):
        for column, position in enumerate(range(start, start + STRIP_WIDTH)):
            for row in range(size):
                U[-1, row, column] = vectors[indices[position], row] if position < len(indices) else 0.0
        total += _sum_solution_squares(U, types.int64(0), size)
    return total
