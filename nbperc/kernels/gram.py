"""Elementwise products of Gram matrices, stored in the strip layout of `cholesky.py` so that they need no repacking.

The operands are rows of a matrix `factors`, which is padded with zero columns to whole strips.
"""

from nbperc.jit.compiler import njit
from nbperc.jit.control_flow import Variable, emit_if, emit_loop
from nbperc.jit.simd import Index, Memory, Vector, constant, vectorised
from nbperc.jit.views import make_view
from nbperc.kernels.arrays import Array, fill_array
from nbperc.kernels.cholesky import BLOCK_HEIGHT, STRIP_REGISTERS, STRIP_WIDTH, get_strips


def _emit_gram_block(factors: Memory, indices: Memory, first_row: Index, strip: Index) -> list[Vector]:
    """Emit `BLOCK_HEIGHT` rows of one strip of Σ x·xᵀ, over the rows x of `factors` that `indices` selects."""
    totals = [Variable(constant(0, STRIP_REGISTERS)) for _ in range(BLOCK_HEIGHT)]
    for position in emit_loop(0, indices.shape[0]):
        offset = indices.load_index(position) * factors.shape[1]
        columns = factors.load(offset + strip * STRIP_WIDTH, STRIP_REGISTERS)
        for i, total in enumerate(totals):
            total.value += factors.load_broadcast(offset + first_row + i) * columns
    return [total.value for total in totals]


@vectorised
def _add_product(
    products: Memory, right_sums: Memory, size: Index, factors: Memory, left: Memory, right: Memory, add_right: Index
) -> None:
    strip_count = (size + (STRIP_WIDTH - 1)) // STRIP_WIDTH
    for strip in emit_loop(0, strip_count):
        for first_row in emit_loop(0, ((strip + 1) * STRIP_WIDTH).min(size), BLOCK_HEIGHT):
            start = (strip * strip_count * STRIP_WIDTH + first_row) * STRIP_WIDTH
            offsets = [start + i * STRIP_WIDTH for i in range(BLOCK_HEIGHT)]
            left_rows, right_rows = (_emit_gram_block(factors, indices, first_row, strip) for indices in (left, right))
            for offset, left_row, right_row in zip(offsets, left_rows, right_rows, strict=True):
                products.store(offset, products.load(offset, STRIP_REGISTERS) + left_row * right_row)
            with emit_if(add_right.equals(1)):
                for offset, right_row in zip(offsets, right_rows, strict=True):
                    right_sums.store(offset, right_sums.load(offset, STRIP_REGISTERS) + right_row)


@njit
def add_product(
    products: Array, right_sums: Array, size: int, factors: Array, left: Array, right: Array, add_right: bool
) -> None:
    """Add L⊙R to `products`, and R to `right_sums` if `add_right`.

    L and R are the size × size Gram matrices of the rows of `factors` with the indices `left` and `right`.
    """
    _add_product(products, right_sums, size, factors, left, right, add_right)


@njit
def _get_upper_rows(matrix: Array, size: int, strip: int) -> Array:
    """Return a flat view of one strip, down to the end of its diagonal block."""
    return make_view(get_strips(matrix, size)[strip], 0, ((strip + 1) * STRIP_WIDTH**2,))


@njit
def clear_matrix(matrix: Array, size: int) -> None:
    for strip in range(-(-size // STRIP_WIDTH)):
        fill_array(_get_upper_rows(matrix, size, strip), 0.0)


@njit
def combine_matrices(result: Array, size: int, a: float, A: Array, b: float, B: Array) -> None:
    """Set result = a·A + b·B. If `b` is 0, B is not read."""
    for strip in range(-(-size // STRIP_WIDTH)):
        rows = _get_upper_rows(result, size, strip)
        A_rows, B_rows = _get_upper_rows(A, size, strip), _get_upper_rows(B if b else A, size, strip)
        for i in range(len(rows)):
            rows[i] = a * A_rows[i] + b * B_rows[i]
