"""The Gauss–Newton matrix JᵀJ, accumulated tile by tile without storing the Jacobian J.

For the weight from input i to unit u and the weight from input j to unit v, JᵀJ holds Σ_rows (Σ_k δ_ku·δ_kv)·(a_i·a_j),
where k ranges over the outputs. Each pair of layers therefore needs one matrix product, of unit pairs by input pairs,
whose cost does not depend on the number of outputs. Within one layer both types of pair are symmetric, so only the
distinct pairs are computed.

For the log loss, J and the residuals r are defined so that Jᵀr is the gradient and JᵀJ is the generalised Gauss–Newton
matrix (Schraudolph, 2002). A choice with probability p between two alternatives has the residual (p − y)/√(p·(1 − p)),
and its row of J is √(p·(1 − p)) times the gradient of the logit. A softmax over K classes is K − 1 such choices, each
between one class and all later classes.
"""

import itertools
import math

import numpy as np
from numba import types

from nbperc.jit.compiler import njit
from nbperc.jit.processor import allocate_per_worker
from nbperc.jit.struct import Struct
from nbperc.jit.views import make_view
from nbperc.kernels import strips
from nbperc.kernels.activations import SOFTMAX
from nbperc.kernels.arrays import Array
from nbperc.network.architecture import Architecture
from nbperc.network.rows import get_tile
from nbperc.network.tile import FIRST_DELTA_SLOT, OUTPUT_SLOT, TILE_STRIPS, Network, Workspace

_UNIT_PAIRS_PER_BLOCK = 96  # Chosen so that a block stays in the L2 cache.
_MIN_PROBABILITY = 1e-15  # Keeps the residual of a saturated output finite.


def count_row_residuals(architecture: Architecture) -> int:
    """Return the number of residuals of one row."""
    is_categorical = architecture.loss_function.is_probabilistic and architecture.output_activation == "softmax"
    return max(1, architecture.sizes[-1] - is_categorical)


@njit
def _get_probabilities(outputs: Array, strip: int, lane: int, k: int, is_softmax: bool) -> tuple[float, float]:
    """Return the probabilities of output `k` and of its alternative, each at least `_MIN_PROBABILITY`."""
    alternative = 0.0 if is_softmax else 1.0 - outputs[strip, k, lane]
    if is_softmax:
        for unit in range(k + 1, outputs.shape[1] - 1):
            alternative += max(outputs[strip, unit, lane], _MIN_PROBABILITY)
    return max(outputs[strip, k, lane], _MIN_PROBABILITY), max(alternative, _MIN_PROBABILITY)


@njit
def compute_residual(workspace: Workspace, outputs: Array, targets: Array, strip: int, lane: int, k: int) -> float:
    """Return residual `k` of one row of a tile, from the activated `outputs`."""
    target = targets[strip, k, lane]
    if not workspace.loss_includes_activation:
        return outputs[strip, k, lane] - target
    is_softmax = workspace.output_activation == SOFTMAX
    p, q = _get_probabilities(outputs, strip, lane, k, is_softmax)
    alternative_target = 0.0 if is_softmax else 1.0 - target
    if is_softmax:
        for unit in range(k + 1, outputs.shape[1] - 1):
            alternative_target += targets[strip, unit, lane]
    return (p * alternative_target - q * target) / math.sqrt(p * q * (p + q))


@njit
def fill_output_deltas(workspace: Workspace, worker: int, slot: int, strip_count: int, row_count: int, k: int) -> None:
    """After a tile's forward pass, store in `slot` the output deltas that backpropagate to J for residual `k`."""
    deltas = workspace.get_values(worker, slot, workspace.depth, strip_count)
    strips.fill_one_hot(deltas, k, row_count)
    if workspace.loss_includes_activation:
        outputs = workspace.get_values(worker, OUTPUT_SLOT, workspace.depth, strip_count)
        is_softmax = workspace.output_activation == SOFTMAX
        for strip in range(strip_count):
            for lane in range(min(workspace.strip_rows, row_count - strip * workspace.strip_rows)):
                p, q = _get_probabilities(outputs, strip, lane, k, is_softmax)
                factor = deltas[strip, k, lane] = math.sqrt(p * q / (p + q))
                if is_softmax:  # The logit is z_k − ln Σ exp(z_unit), over the later units.
                    for unit in range(k + 1, outputs.shape[1] - 1):
                        deltas[strip, unit, lane] = -factor * max(outputs[strip, unit, lane], _MIN_PROBABILITY) / q


@njit
def _count_pairs(left_count: int, right_count: int, is_symmetric: bool) -> int:
    return left_count * (left_count + 1) // 2 if is_symmetric else left_count * right_count


@njit
def _get_pair_index(a: int, b: int, right_count: int, is_symmetric: bool) -> int:
    return max(a, b) * (max(a, b) + 1) // 2 + min(a, b) if is_symmetric else a * right_count + b


def count_distinct_sums(architecture: Architecture) -> int:
    """Return the number of distinct entries of JᵀJ."""
    layers = list(itertools.pairwise(architecture.sizes))
    within_layers = sum(units * (units + 1) * (inputs + 1) * (inputs + 2) // 4 for inputs, units in layers)
    between_layers = sum(u * v * (i + 1) * (j + 1) for (i, u), (j, v) in itertools.combinations(layers, 2))
    return within_layers + between_layers


class CurvatureWorkspace(Struct):
    """The packed inputs, and per-worker buffers for the products of unit pairs and of input pairs."""

    def __init__(self, network: Network, inputs: Array) -> None:
        worker_count = len(network.workspace.values)
        tile_rows = TILE_STRIPS * network.workspace.strip_rows
        super().__init__(
            network=network,
            inputs=inputs,
            unit_products=allocate_per_worker(worker_count, _UNIT_PAIRS_PER_BLOCK * tile_rows, inputs.dtype),
            input_products=allocate_per_worker(worker_count, strips.PANEL_UNITS * tile_rows, inputs.dtype),
        )


@njit
def _multiply_pairs(
    products: Array, left: Array, right: Array, right_count: int, is_symmetric: bool, a: int, b: int, accumulate: bool
) -> tuple[int, int]:
    """Fill `products` with left[a]·right[b] and the products of the following pairs. Return the next pair (a, b)."""
    offset = 0
    while offset < products.shape[1]:
        stop = a + 1 if is_symmetric else right_count
        count = min(stop - b, products.shape[1] - offset)
        strips.multiply_units(products, offset, left, a, right, b, count, accumulate)
        offset += count
        a, b = (a + 1, 0) if b + count == stop else (a, b + count)
    return a, b


@njit
def _get_buffer(buffers: Array, worker: int, tile: Array, pair_count: int) -> Array:
    return make_view(buffers, worker * buffers.shape[1], (len(tile), pair_count, tile.shape[2]))


@njit
def _add_layer_pair(
    data: CurvatureWorkspace, worker: int, inputs: Array, upper: int, lower: int, sums: Array, offset: int
) -> int:
    """Add one tile to the block of layers `upper` and `lower` at `sums[offset]`, and return the block's end offset."""
    workspace, strip_count = data.network.workspace, len(inputs)
    is_symmetric = upper == lower
    upper_inputs = workspace.get_values(worker, OUTPUT_SLOT, upper - 1, strip_count) if upper > 1 else inputs
    lower_inputs = workspace.get_values(worker, OUTPUT_SLOT, lower - 1, strip_count) if lower > 1 else inputs
    height = _count_pairs(workspace.sizes[upper], workspace.sizes[lower], is_symmetric)
    width = _count_pairs(upper_inputs.shape[1], lower_inputs.shape[1], is_symmetric)
    # Numba would compile `_multiply_pairs` again for each literal argument, so these constants have run-time types.
    u = v = next_u = next_v = types.int64(0)
    accumulate_inputs = types.boolean(False)
    for row in range(0, height, _UNIT_PAIRS_PER_BLOCK):
        left = _get_buffer(data.unit_products, worker, inputs, min(_UNIT_PAIRS_PER_BLOCK, height - row))
        for k in range(workspace.sizes[workspace.depth]):
            upper_deltas = workspace.get_values(worker, FIRST_DELTA_SLOT + k, upper, strip_count)
            lower_deltas = workspace.get_values(worker, FIRST_DELTA_SLOT + k, lower, strip_count)
            next_u, next_v = _multiply_pairs(
                left, upper_deltas, lower_deltas, workspace.sizes[lower], is_symmetric, u, v, k > 0
            )
        u, v = next_u, next_v
        i = j = types.int64(0)
        for column in range(0, width, strips.PANEL_UNITS):
            right = _get_buffer(data.input_products, worker, inputs, min(strips.PANEL_UNITS, width - column))
            i, j = _multiply_pairs(
                right, upper_inputs, lower_inputs, lower_inputs.shape[1], is_symmetric, i, j, accumulate_inputs
            )
            start = offset + row * width + column
            strips.add_outer_products(left, left.shape[1], right, make_view(sums, start, (len(sums) - start,)), width)
    return offset + height * width


@njit
def sum_pair_products(
    data: CurvatureWorkspace, worker: int, start: int, stop: int, sums: Array, limit: float
) -> tuple[float, float]:
    """Add the distinct entries of JᵀJ for rows start:stop to `sums`. This is a range function for `RowSum`."""
    network, workspace = data.network, data.network.workspace
    for first_row in range(start, stop, TILE_STRIPS * workspace.strip_rows):
        row_count = stop - first_row
        inputs = get_tile(data.inputs, first_row // workspace.strip_rows, row_count)
        network.run_forward(worker, inputs, row_count, True)
        for k in range(workspace.sizes[workspace.depth]):
            slot = FIRST_DELTA_SLOT + k
            fill_output_deltas(workspace, worker, slot, len(inputs), row_count, k)
            network.run_backward(worker, inputs, row_count, slot, make_view(sums, 0, (0,)))
        offset = types.int64(0)
        for upper in range(1, workspace.depth + 1):
            for lower in range(1, upper + 1):
                offset = _add_layer_pair(data, worker, inputs, upper, lower, sums, offset)
    return 0.0, 0.0


@njit
def expand_sums(sums: Array, sizes: Array, weight_offsets: Array, factor: float, matrix: Array) -> None:
    """Write the distinct entries `sums`, multiplied by `factor`, to the lower triangle of `matrix`."""
    offset = 0
    for upper in range(len(sizes) - 1):
        for lower in range(upper + 1):
            is_symmetric = upper == lower
            upper_fan_in, lower_fan_in = sizes[upper] + 1, sizes[lower] + 1
            width = _count_pairs(upper_fan_in, lower_fan_in, is_symmetric)
            for u in range(sizes[upper + 1]):
                for i in range(upper_fan_in):
                    row = weight_offsets[upper] + u * upper_fan_in + i
                    for v in range(u + 1 if is_symmetric else sizes[lower + 1]):
                        unit_pair = _get_pair_index(u, v, sizes[lower + 1], is_symmetric)
                        column = weight_offsets[lower] + v * lower_fan_in
                        source = make_view(sums, offset + unit_pair * width, (width,))
                        destination = make_view(matrix, row * len(matrix) + column, (lower_fan_in,))
                        for j in range(lower_fan_in):
                            input_pair = _get_pair_index(i, j, lower_fan_in, is_symmetric)
                            destination[j] = factor * source[np.uint64(input_pair)]
            offset += _count_pairs(sizes[upper + 1], sizes[lower + 1], is_symmetric) * width
