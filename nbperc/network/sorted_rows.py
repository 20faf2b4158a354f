"""A private copy of the training rows in order of decreasing loss, so that a partial sum exceeds a limit early.

The order affects only the time. A row's loss does not depend on its index, a complete sum always adds the losses in the
table's order, and a partial sum aborts only a member whose complete sum would exceed the limit too.
"""

import sys

import numpy as np
from numba import types

from nbperc.jit.compiler import njit
from nbperc.jit.control_flow import emit_switch
from nbperc.jit.processor import STRIP_VECTORS, allocate_aligned, allocate_per_worker
from nbperc.jit.simd import Index, Memory, Vector, target, vectorised
from nbperc.jit.struct import Struct
from nbperc.jit.views import count_strip_rows, make_view
from nbperc.kernels.arrays import Array, dot, fill_array
from nbperc.kernels.strips import create_accumulator, emit_strip_loop
from nbperc.network.losses import LOSSES, OutputStrip
from nbperc.network.rows import PackedRows, get_tile
from nbperc.network.tile import OUTPUT_SLOT, TILE_STRIPS

# A table of a few strips gains nothing from sorting. The upper limits bound the memory of the copy and of the losses.
_MIN_STRIPS, _MAX_ROWS, _MAX_COPY_BYTES = 3, 2**18, 2**27
# In evaluated members. A sort costs about as much as three, and the order changes fastest at the start of a run.
_MIN_SORT_INTERVAL, _MAX_SORT_INTERVAL = 32, 512
MAX_SLOT_COUNT = 4
_FIRST_TILE_FRACTION = 0.5  # The first tile holds the rows with this fraction of the loss at the last sort.
_BUCKET_COUNT = 128  # Two for each power of two below the largest loss.


def _is_within_limits(row_count: int, packed_bytes: int) -> bool:
    return row_count <= _MAX_ROWS and packed_bytes <= _MAX_COPY_BYTES


def estimate_sorted_bytes(row_count: int, packed_bytes: int, worker_count: int) -> int:
    """Return an upper bound on the memory of `SortedRows` for a packed table of `packed_bytes`."""
    row_bytes = 12 + 8 * (MAX_SLOT_COUNT + 1) * worker_count  # `order`, `ones` and `losses`.
    return packed_bytes + row_count * row_bytes if _is_within_limits(row_count, packed_bytes) else 0


class _LossOnlyStrip(OutputStrip):
    def store_error(self, unit: Index, error: Vector) -> None:
        pass


@vectorised
def _store_row_losses(
    outputs: Memory, targets: Memory, row_count: Index, losses: Memory, loss_code: Index, activation_code: Index
) -> Vector:
    """Store the loss of each row of a tile in `losses`, with 0 for padding, and return their sum."""
    tile_total = create_accumulator()
    for loss in emit_switch(loss_code, {loss.code: loss for loss in LOSSES.values()}):
        for strip in emit_strip_loop(outputs):
            total = create_accumulator()
            loss.emit_strip_loss(_LossOnlyStrip(outputs, targets, outputs, strip, row_count), activation_code, total)
            losses.store(strip * (STRIP_VECTORS * target.lanes), total.value)
            tile_total.value += total.value
    return tile_total.value


class SortedRows(Struct):
    """The packed rows of `source`, their sorted copy, and buffers for each worker's row losses.

    Row i of the copy is row `order[i]` of `source`. Until `is_sorted`, `source` is read instead. A worker has one
    buffer for each of the `slot_count` members that it evaluates together, and one for losses in the table's order.
    """

    def __init__(self, source: PackedRows, row_count: int, worker_count: int, slot_count: int) -> None:
        inputs, targets = source.inputs, source.targets
        is_sortable = len(inputs) >= _MIN_STRIPS and _is_within_limits(row_count, inputs.nbytes + targets.nbytes)
        strip_count = len(inputs) if is_sortable else 0
        padded_row_count = strip_count * inputs.shape[2]

        def allocate_like(strips: Array) -> Array:
            size = strip_count * strips[0].size
            return allocate_aligned(1, size, strips.dtype)[0, :size].reshape(strip_count, *strips.shape[1:])

        super().__init__(
            source=source,
            inputs=allocate_like(inputs),
            targets=allocate_like(targets),
            row_count=row_count,
            order=np.arange(padded_row_count, dtype=np.uint32),
            losses=allocate_per_worker(worker_count, (slot_count + 1) * padded_row_count, inputs.dtype),
            slot_count=slot_count,
            ones=np.ones(padded_row_count),
            bucket_offsets=np.zeros(_BUCKET_COUNT + 1, np.int64),
            # Exceeds the relative rounding error between a partial sum and the complete sum.
            limit_factor=1 + max(1e-10, 100 * float(np.finfo(inputs.dtype).eps)),
            is_sorted=False,
            first_tile_strips=1,
            evaluated_count=0,
            next_sort_count=sys.maxsize,
        )

    def reset(self) -> None:
        """Discard the copy, and schedule the first sort. Call it whenever `source` has received new rows."""
        self.is_sorted, self.evaluated_count, self.next_sort_count = False, 0, _MIN_SORT_INTERVAL
        self.first_tile_strips = 1

    @njit
    def is_enabled(self) -> bool:
        """Return whether the table's size allows a copy, and the reported loss is proportional to the row losses."""
        return len(self.order) > 0 and not self.source.network.workspace.has_error_factors

    @njit
    def get_losses(self, worker: int, slot: int) -> Array:
        return make_view(self.losses, worker * self.losses.shape[1] + slot * len(self.order), (len(self.order),))

    @njit
    def sum_range(self, worker: int, slot: int, start: int, stop: int, total: float, limit: float) -> float:
        """Store the losses of rows start:stop under the worker's loaded weights, and return their sum plus `total`.

        The result is infinity if the complete sum must exceed `limit`. If `stop` is the row count, the result is the
        complete sum, which does not depend on the order.
        """
        source, losses = self.source, self.get_losses(worker, slot)
        network, strip_rows = source.network, count_strip_rows(source.inputs)
        workspace = network.workspace
        inputs, targets = (self.inputs, self.targets) if self.is_sorted else (source.inputs, source.targets)
        partial_limit = limit * self.limit_factor
        strip_count = self.first_tile_strips if start == 0 and limit < np.inf else TILE_STRIPS
        strip = start // strip_rows
        while start < stop:
            row_count = min(strip_count * strip_rows, stop - start)
            tile_targets = get_tile(targets, strip, row_count)
            network.run_forward(
                worker, get_tile(inputs, strip, row_count), row_count, not workspace.loss_includes_activation
            )
            outputs = workspace.get_values(worker, OUTPUT_SLOT, workspace.depth, len(tile_targets))
            tile_losses = make_view(losses, start, (len(losses) - start,))
            tile_sum = _store_row_losses(
                outputs, tile_targets, row_count, tile_losses, workspace.loss_code, workspace.output_activation
            )
            total += tile_sum
            if total > partial_limit:
                return np.inf
            start, strip = start + row_count, strip + strip_count
            # The losses decrease, so at least this many further strips are needed to exceed the limit.
            needed_strips = 1 + strip_count * (partial_limit - total) / tile_sum
            strip_count = int(needed_strips) if 1 <= needed_strips < TILE_STRIPS else TILE_STRIPS
        if stop < self.row_count:
            return total
        total = dot(self.ones, self._restore_table_order(worker, losses))  # Sums in float64.
        return np.inf if total > limit else total

    @njit
    def _restore_table_order(self, worker: int, losses: Array) -> Array:
        if not self.is_sorted:
            return losses
        table_losses, order = self.get_losses(worker, self.slot_count), self.order
        for i in range(len(order)):
            table_losses[order[i]] = losses[i]
        return table_losses

    @njit
    def sort_rows(self, weights: Array) -> None:
        """Sort the copy by decreasing loss under `weights`, to within a factor of 1.5, with a counting sort."""
        source, order, offsets = self.source, self.order, self.bucket_offsets
        worker = slot = start = types.int64(0)
        self.is_sorted = False
        source.network.load_weights(worker, weights)
        total = self.sum_range(worker, slot, start, self.row_count, 0.0, np.inf)
        losses = self.get_losses(worker, slot)

        fill_array(offsets, 0)
        for row in range(self.row_count):
            offsets[_get_bucket(losses[row], total) + 1] += 1
        for bucket in range(_BUCKET_COUNT):
            offsets[bucket + 1] += offsets[bucket]
        for row in range(self.row_count):
            bucket = _get_bucket(losses[row], total)
            order[offsets[bucket]] = row
            offsets[bucket] += 1

        _permute_rows(self.inputs, source.inputs, order)
        _permute_rows(self.targets, source.targets, order)

        first_row_count, partial_sum = 0, 0.0
        while partial_sum < total * _FIRST_TILE_FRACTION and first_row_count < self.row_count:
            partial_sum += losses[order[first_row_count]]
            first_row_count += 1
        self.first_tile_strips = min(1 + first_row_count // count_strip_rows(self.inputs), TILE_STRIPS)
        self.is_sorted = True
        self.next_sort_count = self.evaluated_count + min(self.evaluated_count, _MAX_SORT_INTERVAL)


@njit
def _get_bucket(loss: float, total: float) -> int:
    """Return about 2·log₂(total / loss), from the exponent and the first fraction bit, limited to the buckets."""
    difference = (np.float64(total).view(np.int64) >> 51) - (np.float64(loss).view(np.int64) >> 51)
    return min(max(int(difference), 0), _BUCKET_COUNT - 1)


@njit
def _permute_rows(destination: Array, source: Array, order: Array) -> None:
    """Copy row `order[i]` of `source` to row i of `destination`. Both are in the strip layout."""
    strip_count, column_count, strip_rows = len(destination), destination.shape[1], count_strip_rows(destination)
    for strip in range(strip_count):
        for lane in range(strip_rows):
            source_strip, source_lane = divmod(order[strip * strip_rows + lane], np.uint32(strip_rows))
            for column in range(column_count):
                destination[strip, column, lane] = source[source_strip, column, source_lane]
