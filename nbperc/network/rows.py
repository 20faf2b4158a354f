"""Rows of data in the strip layout of `kernels/strips.py`, and their loss and gradient sums."""

import numpy as np

from nbperc.jit.compiler import njit
from nbperc.jit.processor import allocate_aligned, get_strip_rows
from nbperc.jit.struct import Struct
from nbperc.jit.views import count_strip_rows, make_view
from nbperc.kernels import packing
from nbperc.kernels.arrays import Array
from nbperc.network.tile import TILE_STRIPS, Network
from nbperc.preprocessing.scaling import ScaledView

_PACK_BLOCK_BYTES = 2**20
SEQUENTIAL_ORDER = np.empty(0, np.int64)
# Padding between the workers' tile buffers keeps one core's prefetcher from loading another core's cache lines.
WORKER_STRIDE_STRIPS = 2 * TILE_STRIPS


def allocate_strips(strip_count: int, column_count: int, dtype: np.dtype) -> Array:
    """Return a buffer of shape (strip_count, column_count + 1, strip rows), whose last column is the bias unit, 1."""
    shape = strip_count, column_count + 1, get_strip_rows(dtype)
    size = shape[0] * shape[1] * shape[2]
    strips = allocate_aligned(1, size, dtype)[0, :size].reshape(shape)
    strips[:, -1] = 1
    return strips


@njit
def gather_rows(table: Array, order: Array, start: int, stop: int, strips: Array) -> None:
    """Pack `table[order[start:stop]]` into `strips`, or `table[start:stop]` if `order` is `SEQUENTIAL_ORDER`."""
    packing.pack_row_major(strips, table, order, start, stop)


def pack_table(table: Array | ScaledView) -> Array:
    """Return the table in the strip layout. A view is scaled one block at a time."""
    strip_count = -(-len(table) // get_strip_rows(table.dtype))
    strips = allocate_strips(strip_count, table.shape[1], table.dtype)
    if isinstance(table, np.ndarray):
        gather_rows(table, SEQUENTIAL_ORDER, 0, len(table), strips)
        return strips
    strip_rows, block_strips = strips.shape[2], 1 + _PACK_BLOCK_BYTES // strips[0].nbytes
    for first in range(0, strip_count, block_strips):
        block = table[first * strip_rows : (first + block_strips) * strip_rows]
        gather_rows(block, SEQUENTIAL_ORDER, 0, len(block), strips[first : first + block_strips])
    return strips


@njit
def get_tile(strips: Array, first_strip: int, row_count: int) -> Array:
    """Return a view of the strips from `first_strip` that hold `row_count` rows, limited to `TILE_STRIPS` strips."""
    column_count, strip_rows = strips.shape[1], count_strip_rows(strips)
    strip_count = TILE_STRIPS if row_count > TILE_STRIPS * strip_rows else (row_count + strip_rows - 1) // strip_rows
    return make_view(strips, first_strip * column_count * strip_rows, (strip_count, column_count, strip_rows))


class PackedRows(Struct):
    """A network, and its inputs and targets in the strip layout."""

    def __init__(self, network: Network, inputs: Array, targets: Array) -> None:
        super().__init__(network=network, inputs=inputs, targets=targets)


@njit
def sum_losses(
    data: PackedRows, worker: int, start: int, stop: int, gradient: Array, limit: float
) -> tuple[float, float]:
    """Sum the value, the reported loss and the gradient over rows start:stop. This is a range function for `RowSum`.

    The value sum never decreases, so infinities are returned as soon as it exceeds `limit`.
    """
    value_sum = loss_sum = 0.0
    strip_rows = count_strip_rows(data.inputs)
    strip = start // strip_rows
    while strip * strip_rows < stop:
        row_count = stop - strip * strip_rows
        inputs, targets = get_tile(data.inputs, strip, row_count), get_tile(data.targets, strip, row_count)
        tile_value_sum, tile_loss_sum = data.network.evaluate_tile(worker, inputs, targets, row_count, gradient)
        value_sum += tile_value_sum
        loss_sum += tile_loss_sum
        if value_sum > limit:
            return np.inf, np.inf
        strip += TILE_STRIPS
    return value_sum, loss_sum
