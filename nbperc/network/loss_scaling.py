"""Conversion of sums over rows to the objective's value, its gradient, and the reported loss.

The *value* is what a solver minimises: half the squared error per row, or the log loss, on the scaled targets, plus the
weight decay penalty. The *loss* is what is reported: the mean squared error in the targets' units, or the log loss.
"""

import numpy as np

from nbperc.jit.compiler import njit
from nbperc.jit.struct import Struct
from nbperc.kernels.arrays import Array, dot, sum_weighted_squares
from nbperc.network.architecture import Architecture


class LossScaling(Struct):
    """The scale factors of the value and the loss, and each weight's `decay`: alpha / row_count, or 0 for a bias."""

    has_decay: bool

    def __init__(self, architecture: Architecture) -> None:
        value_factor = architecture.loss_function.value_factor
        super().__init__(decay=np.zeros(architecture.size), has_decay=False, value_factor=value_factor, loss_factor=1.0)

    def set_decay(self, architecture: Architecture, decay: float) -> None:
        if decay or self.has_decay:
            self.has_decay = decay > 0
            for layer in architecture.get_layers(self.decay):
                layer[:, :-1] = decay

    @njit
    def compute_penalty(self, weights: Array) -> float:
        """Return the weight decay penalty. Even without decay, it is NaN if any weight is not finite."""
        return 0.5 * sum_weighted_squares(self.decay, weights) if self.has_decay else 0.0 * dot(weights, weights)

    @njit
    def finalise_gradient(self, gradient: Array, sums: Array, row_count: int, weights: Array, free_mask: Array) -> None:
        """Set gradient = (sums / row_count + decay·weights)·free_mask, elementwise."""
        decay, reciprocal = self.decay, 1 / row_count
        if self.has_decay:
            for i in range(len(gradient)):
                gradient[i] = (sums[i] * reciprocal + decay[i] * weights[i]) * free_mask[i]
        else:
            for i in range(len(gradient)):
                gradient[i] = sums[i] * reciprocal * free_mask[i]
