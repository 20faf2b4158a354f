"""Layer kernels for many rows of data at a time, with one row in each SIMD lane.

A strip is a group of rows that fills `STRIP_VECTORS` registers. A layer's values have the layout
[strip][unit][row in strip]. Each layer ends with a bias unit whose value is 1, so a weight matrix has the layout
[unit][inputs, then bias]. Matrix products accumulate blocks of twelve registers, which saturates the multiply-add units
on AVX2, AVX-512 and NEON. A kernel that is compiled for less than a strip skips the registers from
`target.strip_vectors` on.
"""

import functools
import math
from collections.abc import Callable, Iterator

from nbperc.jit.control_flow import Variable, emit_block_loop, emit_branch, emit_loop, emit_switch
from nbperc.jit.index import get_constant
from nbperc.jit.processor import STRIP_VECTORS
from nbperc.jit.simd import Index, Memory, Vector, constant, mask_first_lanes, sum_registers, target, vectorised, where
from nbperc.kernels.activations import ELEMENTWISE_ACTIVATIONS, SOFTMAX, exp, log

PANEL_UNITS = 24  # The number of units of one operand that stay in the L1 cache while the other operand is streamed.
_MAX_ARCTANH_ERROR = 17


def compute_offset(layer: Memory, strip: Index, unit: Index | int) -> Index:
    return (strip * layer.shape[1] + unit) * (STRIP_VECTORS * target.lanes)


def load_unit(layer: Memory, strip: Index, unit: Index | int) -> Vector:
    return layer.load(compute_offset(layer, strip, unit), target.strip_vectors)


def store_unit(layer: Memory, strip: Index, unit: Index | int, values: Vector) -> None:
    layer.store(compute_offset(layer, strip, unit), values)


def emit_strip_loop(layer: Memory) -> Iterator[Index]:
    return emit_loop(0, layer.shape[0])


def emit_unit_loop(layer: Memory) -> Iterator[Index]:
    """Emit a loop over the units of `layer`, excluding the bias unit."""
    return emit_loop(0, layer.shape[1] - 1)


def create_accumulator() -> Variable:
    return Variable(constant(0, target.strip_vectors))


def mask_valid_rows(strip: Index, row_count: Index) -> Vector:
    """Return a mask that is false in the padding lanes of the last strip."""
    return mask_first_lanes(row_count - strip * (STRIP_VECTORS * target.lanes), target.strip_vectors)


def _emit_matrix_product(weights: Memory, source: Memory, result: Memory, row_count: Index, transpose: bool) -> None:
    """Emit result = weights · source, or weightsᵀ · source without biases. Registers of padding are set to zero."""
    unit_count, width = weights.shape
    lanes = target.lanes
    term_count = unit_count if transpose else width - 1
    for first_unit, block_height in emit_block_loop(0, result.shape[1] - 1, 4):
        for strip in emit_strip_loop(source):
            used_registers = ((row_count + (lanes - 1)) // lanes - strip * STRIP_VECTORS).min(STRIP_VECTORS)
            if get_constant(source.shape[0]) == 1:
                used_registers = Index(target.strip_vectors)
            for register_count in emit_switch(used_registers, {count: count for count in range(STRIP_VECTORS, 0, -1)}):
                biases = [
                    constant(0) if transpose else weights.load_broadcast((first_unit + i) * width + term_count)
                    for i in range(block_height)
                ]
                totals = [Variable(Vector(bias.registers * register_count)) for bias in biases]
                for term in emit_loop(0, term_count):
                    values = source.load(compute_offset(source, strip, term), register_count)
                    for i, total in enumerate(totals):
                        offset = term * width + first_unit + i if transpose else (first_unit + i) * width + term
                        total.value += weights.load_broadcast(offset) * values
                padding = constant(0, target.strip_vectors - register_count)
                for i, total in enumerate(totals):
                    store_unit(result, strip, first_unit + i, Vector(total.value.registers + padding.registers))


@vectorised
def multiply_forward(weights: Memory, inputs: Memory, outputs: Memory, row_count: Index) -> None:
    """Set outputs = weights · inputs."""
    _emit_matrix_product(weights, inputs, outputs, row_count, transpose=False)


@vectorised
def multiply_backward(weights: Memory, deltas: Memory, lower_deltas: Memory, row_count: Index) -> None:
    """Set lower_deltas = weightsᵀ · deltas."""
    _emit_matrix_product(weights, deltas, lower_deltas, row_count, transpose=True)


@vectorised
def add_outer_products(left: Memory, left_unit_count: Index, right: Memory, sums: Memory, stride: Index) -> None:
    """Add Σ_rows left[u]·right[v] to sums[u·stride + v], for u < `left_unit_count` and all v."""
    for panel in emit_loop(0, right.shape[1], PANEL_UNITS):
        for u, block_height in emit_block_loop(0, left_unit_count, 3):
            for v, block_width in emit_block_loop(panel, (panel + PANEL_UNITS).min(right.shape[1]), 4):
                block = [[Variable(constant(0)) for _ in range(block_width)] for _ in range(block_height)]
                for strip in emit_strip_loop(left):
                    for lane in range(0, target.strip_vectors * target.lanes, target.lanes):
                        left_values = [
                            left.load(compute_offset(left, strip, u + i) + lane) for i in range(block_height)
                        ]
                        for j in range(block_width):
                            right_value = right.load(compute_offset(right, strip, v + j) + lane)
                            for i in range(block_height):
                                block[i][j].value += left_values[i] * right_value
                for i, totals in enumerate(block):
                    sums.add((u + i) * stride + v, sum_registers([total.value for total in totals]), block_width)


def emit_softmax(
    layer: Memory, strip: Index, store_probability: Callable[[Index, Vector], None]
) -> tuple[Vector, Vector]:
    """Emit the softmax of the net inputs z in one strip, and call `store_probability(unit, probability)` for each unit.

    Return max(z) and Σ exp(z − max(z)). The strip is overwritten with the terms of that sum.
    """
    maximum = Variable(load_unit(layer, strip, 0))
    total = create_accumulator()
    for unit in emit_unit_loop(layer):
        z = load_unit(layer, strip, unit)
        maximum.value = where(z > maximum.value, z, maximum.value)
    for unit in emit_unit_loop(layer):
        exponential = exp(load_unit(layer, strip, unit) - maximum.value)
        store_unit(layer, strip, unit, exponential)
        total.value += exponential
    reciprocal = 1 / total.value
    for unit in emit_unit_loop(layer):
        store_probability(unit, load_unit(layer, strip, unit) * reciprocal)
    return maximum.value, total.value


@vectorised
def apply_activation(layer: Memory, activation_code: Index) -> None:
    """Replace the net inputs in `layer` with the outputs."""
    for activation in emit_switch(activation_code, ELEMENTWISE_ACTIVATIONS):
        for strip in emit_strip_loop(layer):
            for unit in emit_unit_loop(layer):
                store_unit(layer, strip, unit, activation.function(load_unit(layer, strip, unit)))
    for _ in emit_branch(activation_code.equals(SOFTMAX)):
        for strip in emit_strip_loop(layer):
            emit_softmax(layer, strip, functools.partial(store_unit, layer, strip))


@vectorised
def backpropagate_activation(deltas: Memory, outputs: Memory, activation_code: Index, slope_offset: Vector) -> None:
    """Convert `deltas` from derivatives with respect to a layer's outputs to those with respect to its net inputs."""
    for activation in emit_switch(activation_code, ELEMENTWISE_ACTIVATIONS):
        for strip in emit_strip_loop(outputs):
            for unit in emit_unit_loop(outputs):
                derivative = activation.derivative(load_unit(outputs, strip, unit)) + slope_offset
                store_unit(deltas, strip, unit, load_unit(deltas, strip, unit) * derivative)
    for _ in emit_branch(activation_code.equals(SOFTMAX)):
        for strip in emit_strip_loop(outputs):
            mean_delta = create_accumulator()
            for unit in emit_unit_loop(outputs):
                mean_delta.value += load_unit(deltas, strip, unit) * load_unit(outputs, strip, unit)
            for unit in emit_unit_loop(outputs):
                centred_delta = load_unit(deltas, strip, unit) - mean_delta.value
                store_unit(deltas, strip, unit, centred_delta * load_unit(outputs, strip, unit))


@vectorised
def sum_weighted_errors(errors: Memory, factors: Memory) -> Vector:
    """Return Σ factors[unit]·errors[unit]² over all units and rows."""
    total = create_accumulator()
    for strip in emit_strip_loop(errors):
        for unit in emit_unit_loop(errors):
            error = load_unit(errors, strip, unit)
            total.value += error * error * factors.load_broadcast(unit)
    return total.value


@vectorised
def transform_errors(errors: Memory, dead_zone: Vector, use_arctanh: Index) -> None:
    """Zero each error e with |e| < `dead_zone`. If `use_arctanh`, replace e with 2·arctanh(e), clipped to ±17."""
    for is_arctanh_case in emit_switch(use_arctanh, {0: False, 1: True}):
        for strip in emit_strip_loop(errors):
            for unit in emit_unit_loop(errors):
                error = load_unit(errors, strip, unit)
                magnitude = where(abs(error) < dead_zone, 0, abs(error))
                if is_arctanh_case:
                    is_clipped = magnitude > math.tanh(_MAX_ARCTANH_ERROR / 2)
                    magnitude = where(is_clipped, _MAX_ARCTANH_ERROR, log((1 + magnitude) / (1 - magnitude)))
                store_unit(errors, strip, unit, where(error < 0, -magnitude, magnitude))


@vectorised
def fill_one_hot(deltas: Memory, selected_unit: Index, row_count: Index) -> None:
    """Set `deltas` to 1 for `selected_unit` in every valid row, and to 0 elsewhere."""
    for strip in emit_strip_loop(deltas):
        for unit in emit_unit_loop(deltas):
            store_unit(deltas, strip, unit, constant(0, STRIP_VECTORS))
        store_unit(deltas, strip, selected_unit, where(mask_valid_rows(strip, row_count), 1, 0))


@vectorised
def multiply_units(
    products: Memory,
    product_start: Index,
    left: Memory,
    left_unit: Index,
    right: Memory,
    right_start: Index,
    count: Index,
    accumulate: Index,
) -> None:
    """Store left[left_unit]·right[right_start + i] in products[product_start + i], for i < `count`.

    If `accumulate` is true, add to `products` instead of overwriting it.
    """
    for is_accumulate_case in emit_switch(accumulate, {0: False, 1: True}):
        for strip in emit_strip_loop(products):
            factor = load_unit(left, strip, left_unit)
            for i in emit_loop(0, count):
                product = factor * load_unit(right, strip, right_start + i)
                if is_accumulate_case:
                    product = load_unit(products, strip, product_start + i) + product
                store_unit(products, strip, product_start + i, product)
