"""Layer kernels for one row of data at a time, for online learning.

Every vector is padded with zeros to a multiple of the register width. Weights have the layout
[line][weights, changes][lane]. A line is a unit and the lanes are its inputs; in a transposed layer, a line is
an input and the lanes are the units. Biases have the layout [biases, changes][unit].

`deltas` are scaled by the learning rate: they hold −rate·δ, so a delta times an input is that weight's descent step.
A weight w changes by Δ = carry + step. Its carry, momentum·Δ − decay·w, is known before the next row's deltas are. A
look-ahead needs it, and stores it instead of Δ during an epoch. Large layers are 5% faster if they store Δ.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from nbperc.jit.control_flow import Variable, emit_block_loop, emit_loop, emit_switch
from nbperc.jit.simd import Index, Memory, Vector, constant, mask_first_lanes, sum_registers, target, where
from nbperc.kernels.activations import ELEMENTWISE_ACTIVATIONS, IDENTITY, Activation, exp

LINES_PER_BLOCK = 4
_REGISTERS_PER_BLOCK = 3
_ACTIVATIONS = ELEMENTWISE_ACTIVATIONS | {IDENTITY: Activation(lambda z: z, lambda a: constant(1))}

type _StoreSums = Callable[[Index, Vector], None]


class Layer(NamedTuple):
    """One layer's parameters and per-unit values, during code generation."""

    is_transposed: Index
    input_count: Index
    unit_count: Index
    weights: Memory
    biases: Memory
    sums: Memory  # The net inputs without the biases.
    outputs: Memory
    previous_outputs: Memory
    derivatives: Memory
    deltas: Memory


class WeightUpdate(NamedTuple):
    """The update for the previous row, whose descent step is the outer product of `deltas` and `inputs`.

    Unless it `is_pending`, no row precedes. Then the changes are only converted to carries, if it `stores_carries`.
    """

    is_pending: Index
    deltas: Memory
    inputs: Memory
    momentum: Vector
    decay: Vector
    stores_carries: bool


def _apply_step(
    weights: Memory, offset: Index, register_count: int, step: Vector | None, update: WeightUpdate, has_decay: bool
) -> tuple[Vector, Vector]:
    """Update the weights at `offset` if there is a `step`, and return them with their changes or carries."""

    def compute_carry(weight: Vector, change: Vector) -> Vector:
        return change * update.momentum - update.decay * weight if has_decay else change * update.momentum

    change_offset = offset + weights.shape[-1]
    weight, change = weights.load(offset, register_count), weights.load(change_offset, register_count)
    if step:
        change = (change if update.stores_carries else compute_carry(weight, change)) + step
        weight = weight + change
    if update.stores_carries:
        change = compute_carry(weight, change)
    if step or update.stores_carries:
        weights.store(change_offset, change)
    if step:
        weights.store(offset, weight)
    return weight, change


class _WeightReader(NamedTuple):
    """Loads weights for a product. It applies `update` on the way, so that each weight is loaded once."""

    weights: Memory
    update: WeightUpdate | None = None
    has_step: bool = False
    adds_carry: bool = False

    def load(self, line: Index, lane: Index, register_count: int, step: Vector | None) -> Vector:
        offset, update = line * 2 * self.weights.shape[2] + lane, self.update
        if update is None:
            return self.weights.load(offset, register_count)
        weight, carry = _apply_step(self.weights, offset, register_count, step, update, has_decay=True)
        return weight + carry if self.adds_carry else weight


def _sum_over_lines(reader: _WeightReader, factors: Memory, store_sums: _StoreSums) -> None:
    """Store Σ_line weights[line][lane]·factors[line] for each lane. An update needs a transposed layer."""
    for block in emit_block_loop(0, reader.weights.shape[2] // target.lanes, _REGISTERS_PER_BLOCK):
        _sum_block_over_lines(reader, factors, store_sums, *block)


def _sum_block_over_lines(
    reader: _WeightReader, factors: Memory, store_sums: _StoreSums, first_register: Index, register_count: int
) -> None:
    lane, update = first_register * target.lanes, reader.update if reader.has_step else None
    total = Variable(constant(0, register_count))
    deltas = update and update.deltas.load(lane, register_count)
    for line in emit_loop(0, reader.weights.shape[0]):
        step = update.inputs.load_broadcast(line) * deltas if update and deltas else None
        total.value += reader.load(line, lane, register_count, step) * factors.load_broadcast(line)
    store_sums(lane, total.value)


def _sum_over_lanes(reader: _WeightReader, factors: Memory, store_sums: _StoreSums) -> None:
    """Store Σ_lane weights[line][lane]·factors[lane] for each line. An update needs an untransposed layer."""
    (line_count, _, width), update = reader.weights.shape, reader.update if reader.has_step else None
    for first_line, block_height in emit_block_loop(0, line_count, LINES_PER_BLOCK):
        totals = [Variable(constant(0)) for _ in range(block_height)]
        deltas = [update.deltas.load_broadcast(first_line + i) for i in range(block_height)] if update else []
        for lane in emit_loop(0, width, target.lanes):
            values, update_inputs = factors.load(lane), update and update.inputs.load(lane)
            for i, total in enumerate(totals):
                step = deltas[i] * update_inputs if update_inputs else None
                total.value += reader.load(first_line + i, lane, 1, step) * values
        store_sums(first_line, sum_registers([total.value for total in totals]))


def multiply_inputs(layer: Layer, inputs: Memory, update: WeightUpdate | None) -> None:
    """Apply `update` to the weights, and set sums = weights · inputs."""
    for sum_products in emit_switch(layer.is_transposed, {0: _sum_over_lanes, 1: _sum_over_lines}):
        for has_step in emit_switch(update.is_pending if update else Index(False), {1: True, 0: False}):
            sum_products(_WeightReader(layer.weights, update, has_step), inputs, layer.sums.store)


def look_ahead(layer: Layer, next_inputs: Memory, update: WeightUpdate, registers: range) -> None:
    """Apply `update` to these `registers` of a transposed layer, and set sums = (weights + carries) · next_inputs."""
    for has_step in emit_switch(update.is_pending, {1: True, 0: False} if registers else {}):
        reader = _WeightReader(layer.weights, update, has_step, adds_carry=True)
        _sum_block_over_lines(reader, next_inputs, layer.sums.store, Index(registers.start), len(registers))


def _emit_unit_loop(layer: Layer) -> Iterator[Index]:
    return emit_loop(0, layer.outputs.shape[0], target.lanes)


def complete_look_ahead(layer: Layer, inputs: Memory, next_inputs: Memory) -> None:
    """Add what `look_ahead` left out: the next biases, and deltas·(inputs · next_inputs) for this row's step."""
    products = Variable(constant(0))
    for lane in emit_loop(0, inputs.shape[0], target.lanes):
        products.value += inputs.load(lane) * next_inputs.load(lane)
    overlap = products.value.broadcast_sum() + 1  # The bias's input is 1.
    for unit in _emit_unit_loop(layer):
        bias = layer.biases.load(unit) + layer.biases.load(unit + layer.biases.shape[1])
        layer.sums.store(unit, (layer.sums.load(unit) + bias) + layer.deltas.load(unit) * overlap)


def add_biases(layer: Layer) -> None:
    for unit in _emit_unit_loop(layer):
        layer.sums.store(unit, layer.sums.load(unit) + layer.biases.load(unit))


def update_biases(layer: Layer, update: WeightUpdate) -> None:
    for has_step in emit_switch(update.is_pending, {1: True, 0: False}):
        for unit in _emit_unit_loop(layer):
            _apply_step(layer.biases, unit, 1, layer.deltas.load(unit) if has_step else None, update, has_decay=False)


def apply_activation(layer: Layer, activation_code: Index, sums_include_biases: bool) -> None:
    """Set outputs = f(sums + biases), with zeros in the padding lanes, and store f′ in `derivatives`."""
    block_size = _REGISTERS_PER_BLOCK * target.lanes
    width = layer.outputs.shape[0]
    tail_start = (width - 1) // block_size * block_size
    for activation in emit_switch(activation_code, _ACTIVATIONS):
        for start, stop, register_count in (0, tail_start, _REGISTERS_PER_BLOCK), (tail_start, width, 1):
            for unit in emit_loop(start, stop, register_count * target.lanes):
                sums = layer.sums.load(unit, register_count)
                output = activation.function(
                    sums if sums_include_biases else sums + layer.biases.load(unit, register_count)
                )
                layer.outputs.store(unit, where(mask_first_lanes(layer.unit_count - unit, register_count), output, 0))
                derivatives = activation.derivative(output).registers * register_count  # It may be one constant.
                layer.derivatives.store(unit, Vector(derivatives[:register_count]))


def apply_softmax(layer: Layer) -> None:
    """Replace the net inputs in `outputs` with their softmax."""
    outputs = layer.outputs
    maximum, total = Variable(outputs.load_broadcast(0)), Variable(constant(0))
    for unit in emit_loop(1, layer.unit_count):
        maximum.value = where(outputs.load_broadcast(unit) > maximum.value, outputs.load_broadcast(unit), maximum.value)
    for unit in _emit_unit_loop(layer):
        exponential = where(mask_first_lanes(layer.unit_count - unit), exp(outputs.load(unit) - maximum.value), 0)
        outputs.store(unit, exponential)
        total.value += exponential
    divisor = total.value.broadcast_sum()
    for unit in _emit_unit_loop(layer):
        outputs.store(unit, outputs.load(unit) / divisor)


def backpropagate_softmax(layer: Layer) -> None:
    """Convert the deltas from derivatives with respect to the outputs to those with respect to the net inputs."""
    products = Variable(constant(0))
    for unit in _emit_unit_loop(layer):
        products.value += layer.deltas.load(unit) * layer.outputs.load(unit)
    mean_delta = products.value.broadcast_sum()
    for unit in _emit_unit_loop(layer):
        layer.deltas.store(unit, (layer.deltas.load(unit) - mean_delta) * layer.outputs.load(unit))


def backpropagate_deltas(layer: Layer, lower_layer: Layer) -> None:
    """Set the lower layer's deltas = (weightsᵀ · deltas) ⊙ its derivatives."""

    def store_sums(unit: Index, sums: Vector) -> None:
        lower_layer.deltas.store(unit, sums * lower_layer.derivatives.load_like(unit, sums))

    for sum_products in emit_switch(layer.is_transposed, {0: _sum_over_lines, 1: _sum_over_lanes}):
        sum_products(_WeightReader(layer.weights), layer.deltas, store_sums)
