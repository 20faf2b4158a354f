"""Weight initialisation: uniform, Glorot and Bengio (2010), or Nguyen and Widrow (1990) as implemented in MATLAB."""

import functools
import itertools
import math

import numpy as np
from numba import types

from nbperc.jit.compiler import njit
from nbperc.jit.struct import Struct
from nbperc.jit.views import make_view
from nbperc.kernels.arrays import VECTOR_TYPE, Array
from nbperc.kernels.random import Random
from nbperc.network.architecture import ACTIVATION_RANGES, Architecture
from nbperc.preprocessing.scaling import summarise_columns

INIT_METHODS = "uniform", "glorot", "nguyen-widrow"
DRAW_WEIGHTS_SIGNATURE = types.none(Random(0)._numba_type_, VECTOR_TYPE)
_ACTIVE_HALF_WIDTHS = {"logistic": 4.0, "tanh": 2.0, "softsign": 2.0, "step": 1.0}


class Initialiser(Struct):
    """The per-layer parameters of `draw_weights`.

    A layer's weights are uniform within ±`init_ranges[layer]`. If `uses_nguyen_widrow[layer]`, that number is instead
    the norm of each unit's weights for the normalised inputs (input − centre)·gain, which lie in [−1, 1].
    """

    def __init__(self, architecture: Architecture, method: str, scale: float, inputs: Array) -> None:
        sizes = np.array(architecture.sizes)
        layer_shapes = itertools.pairwise(architecture.sizes)
        init_ranges = np.array([math.sqrt(6 / sum(shape)) if method == "glorot" else 1.0 for shape in layer_shapes])
        layer_count = len(init_ranges)
        uses_nguyen_widrow = np.zeros(layer_count, bool)
        shape = layer_count, max(architecture.sizes)
        centres, gains = np.zeros(shape), np.zeros(shape)
        if method == "nguyen-widrow":
            low, high = summarise_columns(np.asarray(inputs, np.float64))[:2]
            activations = [architecture.activation] * (layer_count - 1) + [architecture.output_activation]
            # The method needs a bounded active range. Other layers are initialised uniformly, as in MATLAB.
            for layer, activation in enumerate(activations):
                input_count, unit_count = sizes[layer], sizes[layer + 1]
                if activation in _ACTIVE_HALF_WIDTHS and (is_varying := high > low).any():
                    uses_nguyen_widrow[layer] = True
                    init_ranges[layer] = _ACTIVE_HALF_WIDTHS[activation] * 0.7 * unit_count ** (1 / is_varying.sum())
                    centres[layer, :input_count] = (low + high) / 2
                    np.divide(2, high - low, out=gains[layer, :input_count], where=is_varying)
                low, high = (np.full(unit_count, bound) for bound in np.clip(ACTIVATION_RANGES[activation], -1, 1))
        super().__init__(
            sizes=sizes,
            weight_offsets=np.array(architecture.weight_offsets),
            init_ranges=init_ranges * scale,
            uses_nguyen_widrow=uses_nguyen_widrow,
            centres=centres,
            gains=gains,
        )


def create_initialiser(architecture: Architecture, method: str, scale: float, inputs: Array) -> Initialiser:
    """Return an `Initialiser`, which is shared between calls if it does not depend on the inputs."""
    if method == "nguyen-widrow":
        return Initialiser(architecture, method, scale, inputs)
    return _get_shared_initialiser(architecture, method, scale)


@functools.lru_cache(64)
def _get_shared_initialiser(architecture: Architecture, method: str, scale: float) -> Initialiser:
    return Initialiser(architecture, method, scale, np.empty((0, architecture.sizes[0])))


@njit
def _apply_nguyen_widrow(matrix: Array, norm: float, centres: Array, gains: Array) -> None:
    """Rescale each unit's weights to `norm`, and space the biases evenly in ±`norm`, both for normalised inputs."""
    unit_count, input_count = matrix.shape[0], matrix.shape[1] - 1
    for unit in range(unit_count):
        squared_norm = first_weight = 0.0
        for i in range(input_count):
            if gains[i] > 0:
                squared_norm += matrix[unit, i] * matrix[unit, i]
                first_weight = first_weight or matrix[unit, i]
        bias = math.copysign(norm, first_weight) * (2 * unit / (unit_count - 1) - 1) if unit_count > 1 else 0.0
        for i in range(input_count):
            matrix[unit, i] *= norm / math.sqrt(squared_norm) * gains[i]
            bias -= matrix[unit, i] * centres[i]
        matrix[unit, input_count] = bias


@njit
def draw_weights(initialiser: Initialiser, random: Random, weights: Array) -> None:
    """Fill `weights` with initial weights drawn from `random`."""
    random.fill_uniform(weights)
    sizes, offsets = initialiser.sizes, initialiser.weight_offsets
    for layer in range(len(sizes) - 1):
        init_range = initialiser.init_ranges[layer]
        layer_weights = make_view(weights, offsets[layer], (offsets[layer + 1] - offsets[layer],))
        for i in range(len(layer_weights)):
            layer_weights[i] = (2 * layer_weights[i] - 1) * init_range
        if initialiser.uses_nguyen_widrow[layer]:
            matrix = make_view(layer_weights, 0, (sizes[layer + 1], sizes[layer] + 1))
            _apply_nguyen_widrow(matrix, init_range, initialiser.centres[layer], initialiser.gains[layer])
