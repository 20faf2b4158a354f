"""Damped Gauss–Newton steps in the dual form, which factorises a matrix of residuals by residuals.

For a diagonal penalty P, D = P + μI and q = D⁻¹Pθ, the solution of (β·JᵀJ + D)·δ = −(β·Jᵀr + Pθ) is::

    δ = −q − β·D⁻¹Jᵀ·S⁻¹·(r − Jq),  where S = β·JD⁻¹Jᵀ + I

J is never stored. Its entry for a weight is the weight's input times its unit's delta, so a layer with inputs A and
deltas Δ adds (AAᵀ)⊙(ΔΔᵀ) to JJᵀ. P is α for a bias, and α plus β times the weight decay for any other weight. With
weight decay the biases therefore have a Gram matrix of their own.
"""

import itertools

import numpy as np
from numba import types

from nbperc.jit.compiler import njit
from nbperc.jit.processor import allocate_aligned
from nbperc.jit.struct import BoundFunction, Struct
from nbperc.jit.views import make_view
from nbperc.kernels import cholesky, gram
from nbperc.kernels.arrays import VECTOR_TYPE, Array, add_scaled, copy_array, dot, fill_array, is_equal
from nbperc.network.architecture import Architecture
from nbperc.network.curvature import compute_residual, count_distinct_sums, count_row_residuals, fill_output_deltas
from nbperc.network.loss_scaling import LossScaling
from nbperc.network.rows import PackedRows, get_tile
from nbperc.network.tile import FIRST_DELTA_SLOT, OUTPUT_SLOT, TILE_STRIPS

_LINEARISE_SIGNATURE = types.none(VECTOR_TYPE, VECTOR_TYPE)
_SOLVE_SIGNATURE = types.boolean(VECTOR_TYPE, VECTOR_TYPE, types.float64, types.float64, types.float64, VECTOR_TYPE)
_INVERSE_TRACE_SIGNATURE = types.float64(VECTOR_TYPE, types.float64, types.float64)


def _compute_factor_offsets(architecture: Architecture) -> list[int]:
    """Return the first row of each layer in `DualSystem.factors`, followed by the number of rows."""
    return [0, *itertools.accumulate(inputs + 1 + units for inputs, units in itertools.pairwise(architecture.sizes))]


def _count_gram_products(architecture: Architecture, residual_count: int) -> int:
    return residual_count * (residual_count + 1) // 2 * _compute_factor_offsets(architecture)[-1]


def is_dual_cheaper(architecture: Architecture, row_count: int) -> bool:
    """Return whether there are fewer residuals than weights, and an iteration of two trials takes fewer products."""
    size, residual_count = architecture.size, row_count * count_row_residuals(architecture)
    if residual_count >= size:
        return False
    dual_cost = _count_gram_products(architecture, residual_count) + 2 * residual_count * size + residual_count**3 // 3
    return dual_cost < row_count * count_distinct_sums(architecture) + size**3 // 3


def estimate_dual_size(architecture: Architecture, row_count: int) -> int:
    """Return the number of float64 elements in a `DualSystem`."""
    residual_count = row_count * count_row_residuals(architecture)
    factor_size = _compute_factor_offsets(architecture)[-1] * cholesky.get_padded_size(residual_count)
    return factor_size + 3 * (cholesky.get_workspace_size(residual_count) + residual_count + sum(architecture.sizes))


class DualSystem(Struct):
    """The network's linearisation at one point. Every iteration overwrites it, so it needs no reset between runs.

    `factors` has a column for each residual. For each layer, its rows are the inputs, 1 for the bias, and the deltas.
    """

    def __init__(self, architecture: Architecture, data: PackedRows, row_count: int, scaling: LossScaling) -> None:
        residual_count = row_count * count_row_residuals(architecture)
        factor_offsets = _compute_factor_offsets(architecture)
        weight_gram, bias_gram, workspace = allocate_aligned(3, cholesky.get_workspace_size(residual_count), np.float64)
        residuals, solution, buffer = allocate_aligned(3, residual_count, np.float64)[:, :residual_count]
        input_indices, unit_indices, is_grouped = np.zeros((3, sum(architecture.sizes)), np.int64)
        gram_passes = -(-_count_gram_products(architecture, residual_count) // (row_count * architecture.size))
        super().__init__(
            data=data,
            scaling=scaling,
            row_count=row_count,
            residual_count=residual_count,
            linearisation_passes=1 + count_row_residuals(architecture) + gram_passes,
            factor_offsets=np.array(factor_offsets),
            factors=allocate_aligned(factor_offsets[-1], cholesky.get_padded_size(residual_count), np.float64),
            residuals=residuals,
            weight_gram=weight_gram,
            bias_gram=bias_gram,
            cholesky_workspace=workspace,
            solution=solution,
            buffer=buffer,
            input_indices=input_indices,
            unit_indices=unit_indices,
            is_grouped=is_grouped,
        )

    @njit
    def get_layer(self, flat: Array, layer: int) -> Array:
        """Return a view of `layer` (from 0) in a weight-shaped vector."""
        workspace = self.data.network.workspace
        shape = workspace.sizes[layer + 1], workspace.sizes[layer] + 1
        return make_view(flat, workspace.weight_offsets[layer], shape)

    @njit
    def get_factor(self, layer: int, index: int) -> Array:
        """Return row `index` of the factors of `layer`, without padding."""
        offset = (self.factor_offsets[layer] + index) * self.factors.shape[1]
        return make_view(self.factors, offset, (self.residual_count,))

    @njit
    def get_decay(self) -> float:
        """Return the weight decay, on the scale of sums over rows."""
        decay = self.scaling.decay
        return self.row_count * decay[max(0, len(decay) - 2)]  # The last weight is a bias, which has no decay.


@njit
def _unpack_units(tile: Array, unit_count: int, row_count: int, factors: Array, offset: int) -> None:
    """Copy the first `unit_count` units of a tile to consecutive rows of `factors`, from the flat index `offset`."""
    strip_rows = tile.shape[2]
    for strip in range(len(tile)):
        length = min(strip_rows, row_count - strip * strip_rows)
        for unit in range(unit_count):
            destination = make_view(factors, offset + unit * factors.shape[1] + strip * strip_rows, (length,))
            copy_array(destination, make_view(tile, (strip * tile.shape[1] + unit) * strip_rows, (length,)))


@njit
def _compute_factors(system: DualSystem, weights: Array) -> None:
    """Fill `factors` and `residuals`. Residual k of a row has the index k·row_count + row."""
    network, workspace, factors = system.data.network, system.data.network.workspace, system.factors
    worker, slot, strip_rows = types.int64(0), types.int64(FIRST_DELTA_SLOT), workspace.strip_rows
    network.load_weights(worker, weights)
    for first_row in range(0, system.row_count, TILE_STRIPS * strip_rows):
        row_count = min(TILE_STRIPS * strip_rows, system.row_count - first_row)
        inputs = get_tile(system.data.inputs, first_row // strip_rows, row_count)
        targets = get_tile(system.data.targets, first_row // strip_rows, row_count)
        network.run_forward(worker, inputs, row_count, True)
        outputs = workspace.get_values(worker, OUTPUT_SLOT, workspace.depth, len(inputs))
        for k, start in enumerate(range(first_row, system.residual_count, system.row_count)):
            for row in range(row_count):
                strip, lane = divmod(row, strip_rows)
                system.residuals[start + row] = compute_residual(workspace, outputs, targets, strip, lane, k)
            fill_output_deltas(workspace, worker, slot, len(inputs), row_count, k)
            network.run_backward(worker, inputs, row_count, slot, make_view(weights, 0, (0,)))
            for layer in range(workspace.depth):
                values = workspace.get_values(worker, OUTPUT_SLOT, layer, len(inputs)) if layer else inputs
                deltas = workspace.get_values(worker, slot, layer + 1, len(inputs))
                fan_in, offset = values.shape[1], system.factor_offsets[layer] * factors.shape[1] + start
                _unpack_units(values, fan_in, row_count, factors, offset)
                _unpack_units(deltas, deltas.shape[1] - 1, row_count, factors, offset + fan_in * factors.shape[1])


@njit
def _linearise_network(system: DualSystem, weights: Array, free_mask: Array) -> None:
    """Compute the factors of J, and JJᵀ over the free weights.

    A product of Gram matrices covers units whose masks are equal. Without frozen weights, that is a whole layer.
    """
    _compute_factors(system, weights)
    size, has_decay = system.residual_count, system.get_decay() > 0
    gram.clear_matrix(system.weight_gram, size)
    if has_decay:
        gram.clear_matrix(system.bias_gram, size)
    for layer in range(len(system.factor_offsets) - 1):
        mask, offset = system.get_layer(free_mask, layer), system.factor_offsets[layer]
        fan_in = mask.shape[1]
        fill_array(system.is_grouped, 0)
        for first_unit in range(len(mask)):
            if system.is_grouped[first_unit]:
                continue
            unit_count = input_count = 0
            for unit in range(first_unit, len(mask)):
                if is_equal(mask[unit], mask[first_unit]):
                    system.unit_indices[unit_count], system.is_grouped[unit] = offset + fan_in + unit, 1
                    unit_count += 1
            for i in range(fan_in - has_decay):
                if mask[first_unit, i]:
                    system.input_indices[input_count] = offset + i
                    input_count += 1
            inputs, units = system.input_indices[:input_count], system.unit_indices[:unit_count]
            add_biases = has_decay and mask[first_unit, -1] != 0
            gram.add_product(system.weight_gram, system.bias_gram, size, system.factors, inputs, units, add_biases)


@njit
def _factorise_system(system: DualSystem, weight_factor: float, bias_factor: float) -> bool:
    """Factorise S, given the entries of β·D⁻¹ for a weight and for a bias. Return whether S is positive definite."""
    size, workspace = system.residual_count, system.cholesky_workspace
    bias_factor = bias_factor if system.get_decay() else 0.0
    gram.combine_matrices(workspace, size, weight_factor, system.weight_gram, bias_factor, system.bias_gram)
    return cholesky.factorise_in_place(workspace, size, 1.0)


@njit
def _solve_step(
    system: DualSystem, weights: Array, free_mask: Array, beta: float, alpha: float, damping: float, step: Array
) -> bool:
    """Store δ in `step`, and return whether S is positive definite."""
    weight_penalty, layer_count = alpha + beta * system.get_decay(), len(system.factor_offsets) - 1
    weight_factor, bias_factor = beta / (weight_penalty + damping), beta / (alpha + damping)
    if not _factorise_system(system, weight_factor, bias_factor):
        return False
    solution, buffer = system.solution, system.buffer
    copy_array(solution, system.residuals)
    fill_array(step, 0.0)
    if weight_penalty:  # step ← −q; solution ← r − Jq
        weight_fraction, bias_fraction = weight_penalty / (weight_penalty + damping), alpha / (alpha + damping)
        for layer in range(layer_count):
            W, mask = system.get_layer(weights, layer), system.get_layer(free_mask, layer)
            changes, fan_in = system.get_layer(step, layer), W.shape[1]
            for unit in range(len(W)):
                fill_array(buffer, 0.0)
                for i in range(fan_in):
                    fraction = weight_fraction if i < fan_in - 1 else bias_fraction
                    changes[unit, i] = -fraction * W[unit, i] * mask[unit, i]
                    add_scaled(buffer, changes[unit, i], system.get_factor(layer, i))
                deltas = system.get_factor(layer, fan_in + unit)
                for row in range(len(solution)):
                    solution[row] += deltas[row] * buffer[row]
    cholesky.solve_system(system.cholesky_workspace, solution)
    for layer in range(layer_count):  # step ← step − β·D⁻¹Jᵀ·solution
        changes, mask = system.get_layer(step, layer), system.get_layer(free_mask, layer)
        fan_in = mask.shape[1]
        for unit in range(len(mask)):
            deltas = system.get_factor(layer, fan_in + unit)
            for row in range(len(solution)):
                buffer[row] = deltas[row] * solution[row]
            for i in range(fan_in):
                factor = weight_factor if i < fan_in - 1 else bias_factor
                changes[unit, i] -= factor * mask[unit, i] * dot(buffer, system.get_factor(layer, i))
    return True


@njit
def _compute_inverse_trace(system: DualSystem, free_mask: Array, beta: float, alpha: float) -> float:
    """Return tr((β·JᵀJ + P)⁻¹), or NaN if S is not positive definite.

    With μ = 0, the trace is tr(P⁻¹) − tr(S⁻¹·β·JP⁻²Jᵀ). For the penalty p of a weight, and the biases' columns B of J,
    β·JP⁻²Jᵀ = (S − I)/p + (β/α)·(1/α − 1/p)·BBᵀ.
    """
    size, workspace, weight_penalty = (
        system.residual_count,
        system.cholesky_workspace,
        alpha + beta * system.get_decay(),
    )
    if not _factorise_system(system, beta / weight_penalty, beta / alpha):
        return np.nan
    trace = (len(free_mask) - size + cholesky.compute_inverse_trace(workspace, size)) / weight_penalty
    if weight_penalty > alpha:
        for layer in range(len(system.factor_offsets) - 1):
            mask, free_count = system.get_layer(free_mask, layer), 0
            for unit in range(len(mask)):
                if mask[unit, -1]:
                    system.unit_indices[free_count] = system.factor_offsets[layer] + mask.shape[1] + unit
                    free_count += 1
            total = cholesky.sum_quadratic_forms(workspace, size, system.factors, system.unit_indices[:free_count])
            trace += (1 / alpha - 1 / weight_penalty) * (len(mask) - beta / alpha * total)
    return trace


class DualForm(Struct):
    """The operations on a `DualSystem`, which are compiled only if there is one. They do not charge the solver.

    Attributes
    ----------
    residual_count : int
        The size of S, or 0 without a system.
    linearisation_passes : int
        The cost of `linearise_network`: a forward pass, a backward pass per residual of a row, and JJᵀ's products.
    """

    def __init__(self, system: DualSystem | None) -> None:
        super().__init__(
            residual_count=system.residual_count if system else 0,
            linearisation_passes=system.linearisation_passes if system else 0,
            linearise_network=BoundFunction(_LINEARISE_SIGNATURE, _linearise_network, system),
            solve_step=BoundFunction(_SOLVE_SIGNATURE, _solve_step, system),
            compute_inverse_trace=BoundFunction(_INVERSE_TRACE_SIGNATURE, _compute_inverse_trace, system),
        )


NO_DUAL_FORM = DualForm(None)
