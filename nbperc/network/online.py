"""One epoch of online backpropagation with momentum, which updates the weights after every row."""

import itertools

import numpy as np
from numba import types

from nbperc.jit.compiler import njit
from nbperc.jit.control_flow import emit_branch, emit_loop, emit_outer_loop, emit_switch
from nbperc.jit.index import get_constant
from nbperc.jit.processor import allocate_aligned, get_lane_count
from nbperc.jit.simd import Index, Memory, Record, Vector, constant, target, vectorised, where
from nbperc.jit.struct import Struct
from nbperc.kernels import single_row
from nbperc.kernels.activations import IDENTITY, SOFTMAX
from nbperc.kernels.arrays import FLUSH_THRESHOLD, VECTOR_TYPE, Array, prefetch_range
from nbperc.network.architecture import Architecture
from nbperc.network.losses import compute_output_deltas
from nbperc.network.tile import ARCHITECTURE_FIELDS, get_architecture_fields

RUN_EPOCH_SIGNATURE = types.none(VECTOR_TYPE, VECTOR_TYPE, types.int64[::1], types.float64, types.float64)

_PREFETCH_DISTANCE_ROWS = 4
# If a layer's inputs fill this many registers, the horizontal sums are cheap enough that it is never transposed.
_TRANSPOSE_LIMIT_REGISTERS = 6
# A narrow network has one hidden layer and one block of outputs, and its first weight matrix is small. Latency limits
# its speed, so its values stay in registers and its first layer looks ahead by one row.
_MAX_NARROW_WIDTH_BLOCKS, _MAX_NARROW_WEIGHT_REGISTERS = 4, 128
# Compiling for the shape saves 10 to 20% within these limits, and next to nothing beyond them.
_MAX_SPECIALISED_WEIGHTS, _MAX_SPECIALISED_NARROW_ROWS = 150, 16
_SHAPE_FIELDS = *ARCHITECTURE_FIELDS, "input_width", "value_width", "narrow_width", "layouts"
_SLOT_COUNT = 5  # The per-unit arrays of `single_row.Layer`.
# Columns of `OnlineNetwork.layouts`.
_LAYOUT_LENGTH = 7
_IS_TRANSPOSED, _WEIGHT_OFFSET, _LINE_COUNT, _LINE_WIDTH, _BIAS_OFFSET, _VALUE_OFFSET, _VALUE_WIDTH = range(7)


def get_padded_size(size: int, dtype: np.dtype) -> int:
    multiple = max(get_lane_count(dtype), single_row.LINES_PER_BLOCK)
    return -(-size // multiple) * multiple


class OnlineNetwork(Struct):
    """A network and its training rows, in the padded layout of `kernels/single_row.py`.

    Each row of `table` holds the inputs and then the targets. `layouts` holds the offsets and shapes of each layer,
    precomputed so that the compiled loop does not derive them for every row.
    """

    def __init__(
        self, architecture: Architecture, inputs: Array, targets: Array, decay: float, dead_zone: float
    ) -> None:
        dtype, sizes = inputs.dtype, architecture.sizes
        input_width = get_padded_size(sizes[0], dtype)
        table = allocate_aligned(len(inputs), input_width + get_padded_size(sizes[-1], dtype), dtype)
        hidden_width, lanes = get_padded_size(sizes[1], dtype), get_lane_count(dtype)
        is_narrow = (
            len(sizes) == 3
            and hidden_width <= _MAX_NARROW_WIDTH_BLOCKS * get_padded_size(1, dtype)
            and hidden_width * sizes[0] <= _MAX_NARROW_WEIGHT_REGISTERS * lanes
            and sizes[2] <= single_row.LINES_PER_BLOCK
        )
        layouts: list[tuple[int, ...]] = []
        weight_offset = value_offset = 0
        for input_count, unit_count in itertools.pairwise(sizes):
            is_transposed = input_count < min(unit_count, _TRANSPOSE_LIMIT_REGISTERS * lanes)
            if is_narrow:
                is_transposed = not layouts
            width = get_padded_size(unit_count, dtype)
            if is_transposed:
                line_count, line_width = input_count, width
            else:
                line_count, line_width = unit_count, get_padded_size(input_count, dtype)
            bias_offset = weight_offset + 2 * line_count * line_width
            layouts.append((is_transposed, weight_offset, line_count, line_width, bias_offset, value_offset, width))
            weight_offset = bias_offset + 2 * width
            value_offset += width
        super().__init__(
            **get_architecture_fields(architecture),
            input_width=input_width,
            value_width=value_offset,
            narrow_width=hidden_width if is_narrow else 0,
            decay=0.0,
            dead_zone=dead_zone,
            table=table,
            layouts=np.array(layouts).ravel(),
            parameters=allocate_aligned(1, weight_offset, dtype),
            values=allocate_aligned(1, _SLOT_COUNT * value_offset, dtype),
        )
        self.load_rows(inputs, targets, decay)
        if architecture.size <= _MAX_SPECIALISED_WEIGHTS and (
            not is_narrow or len(inputs) <= _MAX_SPECIALISED_NARROW_ROWS
        ):
            vars(self)["shape_fields"] = _SHAPE_FIELDS

    def load_rows(self, inputs: Array, targets: Array, decay: float) -> None:
        """Replace the training rows with others of the same shape."""
        self.table[:, : inputs.shape[1]] = inputs
        self.table[:, self.input_width : self.input_width + targets.shape[1]] = targets
        self.replace("decay", decay)


class _Epoch:
    """Emits an epoch. `narrow_width` is the padded size of a narrow network's hidden layer, or else 0."""

    def __init__(self, network: Record, narrow_width: int = 0) -> None:
        self.network, self.narrow_width, self.is_narrow = network, narrow_width, narrow_width > 0
        self.layouts, self.depth, self.value_width = network.layouts, network.depth, network.value_width
        self.sizes, self.values = network.sizes, network.values
        if narrow_width and not self.layouts.known_values:
            self._declare_narrow_layout(narrow_width)

    def _declare_narrow_layout(self, hidden_width: int) -> None:
        """Declare the constants that all narrow networks with this `hidden_width` share."""
        output_width = max(target.lanes, single_row.LINES_PER_BLOCK)
        self.depth, self.value_width = Index(2), Index(hidden_width + output_width)
        for layer, (offset, width) in enumerate([(0, hidden_width), (hidden_width, output_width)]):
            layout = {_IS_TRANSPOSED: 1 - layer, _LINE_WIDTH: hidden_width, _VALUE_OFFSET: offset, _VALUE_WIDTH: width}
            self.layouts.known_values |= {_LAYOUT_LENGTH * layer + key: Index(value) for key, value in layout.items()}
        output_count = Index(self.sizes.load_index(2).value, max_value=single_row.LINES_PER_BLOCK)
        self.sizes.known_values[2] = self.layouts.known_values[_LAYOUT_LENGTH + _LINE_COUNT] = output_count

    def get_layer(self, index: Index) -> single_row.Layer:
        layout = [self.layouts.load_index(index * _LAYOUT_LENGTH + column) for column in range(_LAYOUT_LENGTH)]
        parameters, offset, width = self.network.parameters, layout[_VALUE_OFFSET], layout[_VALUE_WIDTH]
        return single_row.Layer(
            layout[_IS_TRANSPOSED],
            self.sizes.load_index(index),
            self.sizes.load_index(index + 1),
            parameters.view(layout[_WEIGHT_OFFSET], layout[_LINE_COUNT], 2, layout[_LINE_WIDTH]),
            parameters.view(layout[_BIAS_OFFSET], 2, width),
            *(self.values.view(self.value_width * slot + offset, width) for slot in range(_SLOT_COUNT)),
        )

    def emit_reset(self) -> None:
        """Zero the parameters. An epoch that diverged leaves NaN in their padding, which must not reach a later run."""
        for index in emit_outer_loop(0, self.depth):
            layer = self.get_layer(index)
            for array in layer.weights, layer.biases:
                for offset in emit_loop(0, array.count_elements(), target.lanes):
                    array.store(offset, constant(0))

    def emit_copy(self, weights: Memory, changes: Memory, to_padded: bool) -> None:
        """Copy the flat `weights` and `changes` to the padded layout if `to_padded`, or else back from it."""

        def copy_weights(index: Index, padded: Memory, offset: Index, is_register: bool = False) -> None:
            load, store = (
                (Memory.load, Memory.store) if is_register else (Memory.load_broadcast, Memory.store_first_lane)
            )
            change_offset = offset + padded.shape[-1]
            if to_padded:
                store(padded, offset, load(weights, index))
                store(padded, change_offset, load(changes, index))
            else:
                change = load(padded, change_offset)
                store(weights, index, load(padded, offset))
                store(changes, index, where(abs(change) < FLUSH_THRESHOLD, 0, change))

        for index in emit_outer_loop(0, self.depth):
            layer, layer_offset = self.get_layer(index), self.network.weight_offsets.load_index(index)
            is_transposed, line_stride = layer.is_transposed > 0, layer.weights.shape[2] * 2
            unit_stride, input_stride = is_transposed.select(1, line_stride), is_transposed.select(line_stride, 1)
            tail_start = is_transposed.select(0, layer.input_count // target.lanes * target.lanes)
            for unit in emit_loop(0, layer.unit_count):
                offset = layer_offset + unit * (layer.input_count + 1)
                for i in emit_loop(0, tail_start, target.lanes):
                    copy_weights(offset + i, layer.weights, unit * unit_stride + i, is_register=True)
                for i in emit_loop(tail_start, layer.input_count):
                    copy_weights(offset + i, layer.weights, unit * unit_stride + i * input_stride)
                copy_weights(offset + layer.input_count, layer.biases, unit)

    def emit_training(self, order: Memory, rate: Vector, momentum: Vector) -> None:
        """A row's update is applied during the forward pass of the next row, so the last row needs one extra step."""
        network, table, row_count = self.network, self.network.table, order.shape[0]
        if (value_width := get_constant(self.value_width)) is not None:
            self.values = Memory.allocate_local(_SLOT_COUNT * value_width)
            for offset in range(0, _SLOT_COUNT * value_width, target.lanes):
                self.values.store(offset, constant(0))
        first_layer, last_layer = self.get_layer(Index(0)), self.get_layer(self.depth - 1)
        decay, has_softmax = rate * network.decay, network.output_activation.equals(SOFTMAX)
        output_activation = has_softmax.select(IDENTITY, network.output_activation)

        def get_row_offset(step: Index) -> Index:
            return order.load_index(step.min(row_count - 1)) * table.shape[1]

        def get_inputs(step: Index) -> Memory:
            return table.view(get_row_offset(step), network.input_width)

        # Half of the look-ahead follows each activation, so that the processor runs it while it awaits that result.
        registers = range(self.narrow_width // target.lanes)
        early_registers, late_registers = registers[: (len(registers) + 1) // 2], registers[(len(registers) + 1) // 2 :]
        if self.is_narrow:
            single_row.multiply_inputs(first_layer, get_inputs(Index(0)), None)
            single_row.add_biases(first_layer)
        for step in emit_loop(0, row_count + 1):
            prefetch_offset = get_row_offset(step + _PREFETCH_DISTANCE_ROWS)
            prefetch_range(table, prefetch_offset, prefetch_offset + table.shape[1])
            previous_row, row, next_row = get_inputs((step - 1).max(0)), get_inputs(step), get_inputs(step + 1)
            has_row = step < row_count
            # After the last row, momentum 1 and decay 0 make the stored carries equal to the changes.
            is_regular = has_row | Index(not self.is_narrow)
            coefficients = where(is_regular, momentum, 1), where(is_regular, decay, 0)
            first_update = single_row.WeightUpdate(
                step > 0, first_layer.deltas, previous_row, *coefficients, stores_carries=self.is_narrow
            )
            for index in emit_outer_loop(0, self.depth):
                layer, lower_layer = self.get_layer(index), self.get_layer((index - 1).max(0))
                previous_inputs = lower_layer.previous_outputs.select_if(index > 0, previous_row)
                update = first_update._replace(deltas=layer.deltas, inputs=previous_inputs)
                has_sums = self.is_narrow and get_constant(index) == 0
                single_row.update_biases(layer, update)
                if not has_sums:
                    single_row.multiply_inputs(layer, lower_layer.outputs.select_if(index > 0, row), update)
                    if self.is_narrow:
                        single_row.look_ahead(first_layer, next_row, first_update, early_registers)
                for _ in emit_branch(has_row):
                    activation = (index < self.depth - 1).select(network.hidden_activation, output_activation)
                    single_row.apply_activation(layer, activation, sums_include_biases=has_sums)
            if self.is_narrow:
                single_row.look_ahead(first_layer, next_row, first_update, late_registers)
            for _ in emit_branch(has_row):
                targets = table.view(get_row_offset(step) + network.input_width, last_layer.outputs.shape[0])
                self._emit_backward(last_layer, targets, rate, has_softmax)
                if self.is_narrow:
                    single_row.complete_look_ahead(first_layer, row, next_row)

    def _emit_backward(self, layer: single_row.Layer, targets: Memory, rate: Vector, has_softmax: Index) -> None:
        """Compute all deltas, from the output `layer` down, and keep the hidden outputs for the next update."""
        network = self.network
        for _ in emit_branch(has_softmax):
            single_row.apply_softmax(layer)
        compute_output_deltas(
            layer.deltas, layer.outputs, targets, layer.derivatives, network.loss_code, rate, network.dead_zone
        )
        for _ in emit_branch(has_softmax & ~network.loss_includes_activation):
            single_row.backpropagate_softmax(layer)
        for distance in emit_outer_loop(1, self.depth):
            lower_layer = self.get_layer(self.depth - distance - 1)
            single_row.backpropagate_deltas(self.get_layer(self.depth - distance), lower_layer)
            for unit in emit_loop(0, lower_layer.outputs.shape[0], target.lanes):
                lower_layer.previous_outputs.store(unit, lower_layer.outputs.load(unit))


@vectorised
def _emit_epoch(
    table: Memory, network: Record, weights: Memory, changes: Memory, order: Memory, rate: Vector, momentum: Vector
) -> None:
    """`table` sets the precision."""
    _Epoch(network).emit_reset()
    _Epoch(network).emit_copy(weights, changes, to_padded=True)
    block_width = max(target.lanes, single_row.LINES_PER_BLOCK)
    widths = range(0, (_MAX_NARROW_WIDTH_BLOCKS + 1) * block_width, block_width)
    for narrow_width in emit_switch(network.narrow_width, {width: width for width in widths}):
        _Epoch(network, narrow_width).emit_training(order, rate, momentum)
    _Epoch(network).emit_copy(weights, changes, to_padded=False)


@njit
def run_epoch(
    network: OnlineNetwork, weights: Array, changes: Array, order: Array, rate: float, momentum: float
) -> None:
    """Train on the rows in `order`, updating `weights` and their previous `changes` in place."""
    _emit_epoch(network.table, network, weights, changes, order, rate, momentum)
