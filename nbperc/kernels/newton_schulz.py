"""Approximate orthogonalisation of a matrix, with the Newton-Schulz coefficients of Jordan and others (2024)."""

import math

from nbperc.jit.compiler import njit
from nbperc.jit.views import make_view
from nbperc.kernels.arrays import Array, add_scaled, copy_array, dot, fill_array

ITERATION_COUNT = 5
_COEFFICIENTS = 3.4445, -4.7750, 2.0315
_NORM_EPSILON = 1e-7


@njit
def orthogonalise(flat: Array, row_count: int, column_count: int, workspace: Array) -> None:
    """Normalise the matrix X that `flat` holds, and repeat X ← (a·I + b·A + c·A²)·X, where A = X·Xᵀ.

    `workspace` needs three times the length of `flat`, and `row_count` must not exceed `column_count`.
    """
    a, b, c = _COEFFICIENTS
    size = len(flat)
    X, product = make_view(flat, 0, (row_count, column_count)), make_view(workspace, 0, (row_count, column_count))
    A, B = make_view(workspace, size, (row_count, row_count)), make_view(workspace, 2 * size, (row_count, row_count))
    reciprocal_norm = 1 / (math.sqrt(dot(flat, flat)) + _NORM_EPSILON)
    for i in range(size):
        flat[i] *= reciprocal_norm
    for _ in range(ITERATION_COUNT):
        for i in range(row_count):
            for j in range(i + 1):
                A[i, j] = A[j, i] = dot(X[i], X[j])
        for i in range(row_count):
            for j in range(i + 1):
                B[i, j] = B[j, i] = (a if i == j else 0.0) + b * A[i, j] + c * dot(A[i], A[j])
        fill_array(workspace[:size], 0.0)
        for i in range(row_count):
            for j in range(row_count):
                add_scaled(product[i], B[i, j], X[j])
        copy_array(flat, workspace)
