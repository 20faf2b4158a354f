"""The weight gradient of a layer, computed with one input in each SIMD lane.

With one row in each lane, as in `strips.py`, every weight needs a horizontal sum, which for a few rows costs as much as
the products. Transposing the inputs to the layout [panel][row][input in panel] first eliminates those sums.
"""

from collections.abc import Iterator

from nbperc.jit.control_flow import Variable, emit_block_loop, emit_loop
from nbperc.jit.processor import STRIP_VECTORS
from nbperc.jit.simd import (
    Index,
    Memory,
    Vector,
    constant,
    mask_first_lanes,
    target,
    transpose_registers,
    vectorised,
    where,
)
from nbperc.kernels.strips import compute_offset


def is_transposed_faster(unit_count: Index, input_count: Index, row_count: Index, lanes: int) -> Index:
    """Return whether this module's `add_outer_products` is faster than that of `strips.py`.

    `input_count` includes the bias unit. Costs are in register multiplications, and were measured with AVX2.
    """
    strip_rows = STRIP_VECTORS * lanes
    strip_cost = unit_count * input_count * ((row_count + strip_rows - 1) // strip_rows * STRIP_VECTORS + 4)
    transposed_cost = (input_count + lanes - 1) // lanes * (row_count * (unit_count + 3) + 4 * unit_count) + 100
    return (input_count > lanes - 1) & (transposed_cost < strip_cost)


def _get_first_input(register: Index, layer: Memory) -> Index:
    """Return the input in lane 0 of `register`. The last register may overlap the previous one, to stay in bounds."""
    return (register * target.lanes).min(layer.shape[1] - target.lanes)


def _count_registers(layer: Memory) -> Index:
    return (layer.shape[1] + (target.lanes - 1)) // target.lanes


def _compute_buffer_offset(layer: Memory, register: Index, row: Index | int) -> Index:
    panel = register // STRIP_VECTORS
    padded_row_count = layer.shape[0] * (STRIP_VECTORS * target.lanes)
    return ((panel * padded_row_count + row - panel) * STRIP_VECTORS + register) * target.lanes


def _emit_row_loop(layer: Memory, row_count: Index, step: int) -> Iterator[tuple[Index, Index]]:
    """Emit a loop over every `step`-th row, as (strip, lane in strip)."""
    strip_rows = STRIP_VECTORS * target.lanes
    for strip in emit_loop(0, layer.shape[0]):
        for lane in emit_loop(0, (row_count - strip * strip_rows).min(strip_rows), step):
            yield strip, lane


@vectorised
def add_outer_products(left: Memory, right: Memory, row_count: Index, buffer: Memory, sums: Memory) -> None:
    """Add Σ_rows left[u]·right[v] to sums[u, v]. `buffer` receives the transpose of `right`."""
    lanes, input_count = target.lanes, right.shape[1]
    strip_rows = STRIP_VECTORS * lanes
    for register in emit_loop(0, _count_registers(right)):
        first_input = _get_first_input(register, right)
        overlap_mask = mask_first_lanes(register * lanes - first_input)
        for strip, lane in _emit_row_loop(right, row_count, lanes):
            block = [right.load(compute_offset(right, strip, first_input + i) + lane) for i in range(lanes)]
            for i, values in enumerate(transpose_registers(block)):
                offset = _compute_buffer_offset(right, register, strip * strip_rows + lane + i)
                buffer.store(offset, where(overlap_mask, 0, values))

    for u, block_height in emit_block_loop(0, sums.shape[0], 4):
        for register, register_count in emit_block_loop(0, _count_registers(right), STRIP_VECTORS):
            totals = [Variable(constant(0, register_count)) for _ in range(block_height)]
            panel_offset = _compute_buffer_offset(right, register, 0)
            for strip, lane in _emit_row_loop(right, row_count, 1):
                values = buffer.load(panel_offset + (strip * strip_rows + lane) * strip_rows, register_count)
                for i, total in enumerate(totals):
                    total.value += left.load_broadcast(compute_offset(left, strip, u + i) + lane) * values
            for k in range(register_count):
                for i, total in enumerate(totals):
                    offset = (u + i) * input_count + _get_first_input(register + k, right)
                    sums.add(offset, Vector([total.value.registers[k]]), lanes)
