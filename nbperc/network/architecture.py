"""A network's layer sizes, activations and loss, and the layout of its flat weight vector."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nbperc.kernels.arrays import Array
from nbperc.network.losses import LOSSES, SQUARED_ERROR, Loss

HIDDEN_ACTIVATIONS = "logistic", "tanh", "relu", "softsign", "identity", "step"
OUTPUT_ACTIVATIONS = *HIDDEN_ACTIVATIONS, "softmax"
ACTIVATION_RANGES = {
    "logistic": (0.0, 1.0),
    "tanh": (-1.0, 1.0),
    "relu": (0.0, np.inf),
    "softsign": (-1.0, 1.0),
    "identity": (-np.inf, np.inf),
    "step": (0.0, 1.0),
    "softmax": (0.0, 1.0),
}


@dataclass(frozen=True)
class Architecture:
    """The structure of a network. `sizes` holds the number of inputs, and then the number of units in each layer.

    The flat weight vector is ordered by layer and then by unit. Each unit's input weights are followed by its bias.
    """

    sizes: tuple[int, ...]
    activation: str = "logistic"
    output_activation: str = "logistic"
    loss: str = SQUARED_ERROR.name

    def __str__(self) -> str:
        return "-".join(map(str, self.sizes))

    @property
    def loss_function(self) -> Loss:
        return LOSSES[self.loss]

    @property
    def has_step_units(self) -> bool:
        return self.output_activation == "step" or (self.activation == "step" and len(self.sizes) > 2)

    @cached_property
    def weight_offsets(self) -> list[int]:
        """The offset of each layer in the flat weight vector, followed by the length of that vector."""
        weight_counts = ((input_count + 1) * unit_count for input_count, unit_count in itertools.pairwise(self.sizes))
        return [0, *itertools.accumulate(weight_counts)]

    @property
    def size(self) -> int:
        """The number of weights, including biases."""
        return self.weight_offsets[-1]

    @cached_property
    def array_shapes(self) -> list[tuple[int, ...]]:
        """The shapes of the coefficients and then of the intercepts, in scikit-learn's layout."""
        return [*itertools.pairwise(self.sizes), *((unit_count,) for unit_count in self.sizes[1:])]

    @cached_property
    def _layer_slices(self) -> list[tuple[slice, int]]:
        slices = itertools.starmap(slice, itertools.pairwise(self.weight_offsets))
        return list(zip(slices, self.sizes[1:], strict=True))

    def get_layers(self, weights: Array) -> list[Array]:
        """Return a view of each layer of `weights`, with shape (units, inputs + 1)."""
        return [weights[indices].reshape(unit_count, -1) for indices, unit_count in self._layer_slices]

    def split_weights(self, weights: Array) -> tuple[list[Array], list[Array]]:
        """Return views of the coefficients and the intercepts, in scikit-learn's layout."""
        layers = self.get_layers(weights)
        return [layer[:, :-1].T for layer in layers], [layer[:, -1] for layer in layers]

    def join_weights(self, coefs: Sequence[Array], intercepts: Sequence[Array]) -> Array:
        """Return a new flat weight vector. This is the inverse of `split_weights`."""
        weights = np.empty(self.size)
        for layer, matrix, biases in zip(self.get_layers(weights), coefs, intercepts, strict=True):
            layer[:, :-1], layer[:, -1] = matrix.T, biases
        return weights
