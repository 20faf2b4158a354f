"""A common interface to the rows of dense and sparse matrices, so that each update rule is written once.

Every row x ends with an implicit input of 1, whose weight is the bias. Neither class copies its matrix.
"""

import math
from typing import Any

import numpy as np
from scipy import sparse

from nbperc.jit.compiler import njit
from nbperc.jit.inlining import njit_inline
from nbperc.jit.processor import allocate_aligned
from nbperc.jit.struct import Struct
from nbperc.jit.views import make_view
from nbperc.kernels.arrays import Array, prefetch_range, prefetch_row
from nbperc.perceptrons.dense_row_kernels import (
    add_scaled_row,
    get_width_tag,
    sum_row_products,
    sum_row_squares,
    sum_weighted_row_squares,
)

# An array or a CSR matrix, of float64 or float32. For training it must be C-contiguous, or in canonical CSR format.
type Matrix = Any
type Rows = DenseRows | SparseRows


def allocate_padded(*shape: int) -> Array:
    """Return zeros whose last axis is padded to a multiple of the SIMD width, as the row kernels require of weights."""
    return allocate_aligned(math.prod(shape[:-1]), shape[-1], np.float64).reshape(*shape[:-1], -1)


def copy_padded(weights: Array) -> Array:
    padded_weights = allocate_padded(*weights.shape)
    padded_weights[..., : weights.shape[-1]] = weights
    return padded_weights


@njit
def get_row_view(matrix: Array, index: int) -> Array:
    """Return `matrix[index]` without the overhead of slicing."""
    return make_view(matrix, index * matrix.shape[1], (matrix.shape[1],))


class DenseRows(Struct):
    """The rows of a C-contiguous array. `entries_per_row` includes the bias input."""

    def __init__(self, matrix: Array) -> None:
        row_count, column_count = matrix.shape
        super().__init__(
            matrix=matrix,
            width_tag=get_width_tag(column_count),
            row_count=row_count,
            column_count=column_count,
            entries_per_row=column_count + 1.0,
        )

    @njit_inline
    def dot(self, row: int, weights: Array) -> float:
        """Return weights·x."""
        return sum_row_products(self.width_tag, self.matrix, row, weights)

    @njit_inline
    def add_row(self, row: int, factor: float, weights: Array) -> None:
        """Add factor·x to `weights`."""
        add_scaled_row(self.width_tag, self.matrix, row, factor, weights)

    @njit_inline
    def compute_squared_norm(self, row: int) -> float:
        """Return ‖x‖²."""
        return sum_row_squares(self.width_tag, self.matrix, row)

    @njit_inline
    def compute_weighted_squares(self, row: int, factors: Array) -> float:
        """Return Σⱼ factors[j]·x[j]²."""
        return sum_weighted_row_squares(self.width_tag, self.matrix, row, factors)

    @njit_inline
    def get_entry_range(self, row: int) -> range:
        """Return the indices of a row's stored entries, for `get_entry`. They exclude the bias input."""
        return range(self.matrix.shape[1])

    @njit_inline
    def get_entry(self, row: int, index: int) -> tuple[Any, float]:
        """Return the column and the value of a stored entry."""
        return np.uint64(index), np.float64(self.matrix[np.uint64(row), np.uint64(index)])

    @njit_inline
    def prefetch_entries(self, row: int) -> None:
        prefetch_row(self.matrix, row)


class SparseRows(Struct):
    """The rows of a CSR matrix, with the methods of `DenseRows`. `entries_per_row` is a mean over the rows."""

    def __init__(self, matrix: Matrix) -> None:
        row_count, column_count = map(int, matrix.shape)
        super().__init__(
            data=np.ascontiguousarray(matrix.data),
            indices=np.ascontiguousarray(matrix.indices),
            indptr=np.ascontiguousarray(matrix.indptr),
            row_count=row_count,
            column_count=column_count,
            entries_per_row=matrix.nnz / row_count + 1,
        )

    @njit_inline
    def dot(self, row: int, weights: Array) -> float:
        def multiply_entry(index: int) -> float:
            column, value = self.get_entry(row, index)
            return value * weights[column]

        entries, total = self.get_entry_range(row), weights[self.column_count]
        tail_start = entries.stop - len(entries) % 4
        for i in range(entries.start, tail_start, 4):  # Unrolled to shorten the dependency chain through `total`.
            total += (multiply_entry(i) + multiply_entry(i + 1)) + (multiply_entry(i + 2) + multiply_entry(i + 3))
        for i in range(tail_start, entries.stop):
            total += multiply_entry(i)
        return total

    @njit_inline
    def add_row(self, row: int, factor: float, weights: Array) -> None:
        for index in self.get_entry_range(row):
            column, value = self.get_entry(row, index)
            weights[column] += factor * value
        weights[self.column_count] += factor

    @njit_inline
    def compute_squared_norm(self, row: int) -> float:
        total = 1.0
        for index in self.get_entry_range(row):
            total += self.get_entry(row, index)[1] ** 2
        return total

    @njit_inline
    def compute_weighted_squares(self, row: int, factors: Array) -> float:
        total = factors[self.column_count]
        for index in self.get_entry_range(row):
            column, value = self.get_entry(row, index)
            total += value * value * factors[column]
        return total

    @njit_inline
    def get_entry_range(self, row: int) -> range:
        return range(np.int64(self.indptr[np.uint64(row)]), np.int64(self.indptr[np.uint64(row + 1)]))

    @njit_inline
    def get_entry(self, row: int, index: int) -> tuple[Any, float]:
        return np.uint64(self.indices[np.uint64(index)]), np.float64(self.data[np.uint64(index)])

    @njit_inline
    def prefetch_entries(self, row: int) -> None:
        start, stop = self.indptr[np.uint64(row)], self.indptr[np.uint64(row + 1)]
        prefetch_range(self.data, start, stop)
        prefetch_range(self.indices, start, stop)


def has_out_of_range_indices(matrix: Matrix) -> bool:
    """Return whether a CSR matrix has a negative or too large column index. SciPy's constructor does not check this."""
    return bool(matrix.nnz and matrix.indices.view(f"u{matrix.indices.itemsize}").max() >= matrix.shape[1])


def wrap_rows(matrix: Matrix) -> Rows:
    return SparseRows(matrix) if sparse.issparse(matrix) else DenseRows(matrix)
