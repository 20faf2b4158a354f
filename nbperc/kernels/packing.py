"""Conversion of table rows to the strip layout of `strips.py`, in the dtype of the destination.

Padding lanes repeat the last row or are zero, so they cannot cause an overflow.
"""

from nbperc.jit.control_flow import Variable, emit_if, emit_loop, emit_switch
from nbperc.jit.processor import STRIP_VECTORS
from nbperc.jit.simd import Index, Memory, Vector, constant, target, transpose_registers, vectorised, where
from nbperc.kernels.strips import compute_offset, load_unit, mask_valid_rows, store_unit

_PREFETCH_DISTANCE_ROWS = 16


@vectorised
def pack_row_major(strips: Memory, table: Memory, order: Memory, start: Index, stop: Index) -> None:
    """Pack `table[order[start:stop]]` into `strips`, or `table[start:stop]` if `order` is empty."""
    lanes, column_count = target.lanes, table.shape[1]
    strip_rows = STRIP_VECTORS * lanes
    for get_row_index in emit_switch(order.shape[0].min(1), {0: lambda index: index, 1: order.load_index}):
        for strip in emit_loop(0, strips.shape[0]):
            for lane in emit_loop(0, strip_rows, lanes):
                first_row = start + strip * strip_rows + lane
                rows, prefetched_rows = (
                    [get_row_index((first_row + distance + i).min(stop - 1)) for i in range(lanes)]
                    for distance in (0, _PREFETCH_DISTANCE_ROWS)
                )
                for column in emit_loop(0, column_count, lanes):
                    for row in prefetched_rows:
                        table.prefetch(row * column_count + column)
                    block = [table.load_first(row * column_count + column, column_count - column) for row in rows]
                    for i, values in enumerate(transpose_registers(block)):
                        with emit_if(column + i < column_count):
                            strips.store(compute_offset(strips, strip, column + i) + lane, values)


@vectorised
def pack_column_major(strips: Memory, columns: Memory, start: Index, stop: Index) -> None:
    """Pack rows start:stop of a column-major table, such as a DataFrame's values. `columns` is its transpose."""
    strip_rows = STRIP_VECTORS * target.lanes
    for column in emit_loop(0, columns.shape[0]):
        for strip in emit_loop(0, strips.shape[0]):
            row = start + strip * strip_rows
            offset = column * columns.shape[1] + row
            store_unit(strips, strip, column, columns.load_first(offset, stop - row, STRIP_VECTORS))
            # Prefetch for the next tile: the hardware prefetcher cannot track one stream per column.
            for distance in range(0, strip_rows, 8):
                columns.prefetch(offset + strips.shape[0] * strip_rows + distance)


@vectorised
def centre_columns(strips: Memory, row_count: Index, centres: Memory, limits: Memory) -> Vector:
    """Subtract `centres[j]` from column j in place. Count the values not within `limits[1, j]` of `limits[0, j]`."""
    outlier_count, column_count = Variable(constant(0, STRIP_VECTORS)), centres.shape[0]
    for strip in emit_loop(0, strips.shape[0]):
        is_valid = where(mask_valid_rows(strip, row_count), 1, 0)
        for column in emit_loop(0, column_count):
            values = load_unit(strips, strip, column)
            store_unit(strips, strip, column, values - centres.load_broadcast(column))
            distance = abs(values - limits.load_broadcast(column))
            outlier_count.value += where(distance < limits.load_broadcast(column_count + column), 0, is_valid)
    return outlier_count.value
