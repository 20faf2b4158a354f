"""Adam (Kingma and Ba, 2015), and AdamW (Loshchilov and Hutter, 2019)."""

import math
from typing import Any, ClassVar

import numpy as np

from nbperc.jit.compiler import njit
from nbperc.kernels.arrays import Array, flush_to_zero
from nbperc.network.needs import Needs
from nbperc.network.objective import Objective
from nbperc.solvers.base import MAX_COUNT, Solver
from nbperc.utils.options import option


class Adam(Solver):
    """Mini-batch gradient descent with per-weight step sizes from moving averages of the gradient and its square.

    One iteration is an epoch. For mini-batch t, with gradient g::

        m ← β₁·m + (1 − β₁)·g
        v ← β₂·v + (1 − β₂)·g²
        θ ← (1 − η·λ)·θ − η·m̂/(√v̂ + ε),  where m̂ = m/(1 − β₁ᵗ) and v̂ = v/(1 − β₂ᵗ)

    With λ > 0 this is AdamW. Unlike `alpha`, λ bypasses the moments, and also applies to the biases.
    """

    name = "adam"
    needs = Needs.BATCHES
    patience = 20

    learning_rate: float = option(0.001, "learning rate η", above=0)
    batch_size: int = option(200, "number of rows per mini-batch", least=1, most=MAX_COUNT)
    beta_1: float = option(0.9, "decay rate β₁ of the first moment", least=0, below=1)
    beta_2: float = option(0.999, "decay rate β₂ of the second moment", least=0, below=1)
    epsilon: float = option(1e-8, "constant ε added to the denominator", above=0)
    weight_decay: float = option(0.0, "decoupled weight decay λ; a positive value gives AdamW", least=0)
    shuffle: bool = option(True, "shuffle the rows before each epoch")

    tuning: ClassVar[dict] = {"learning_rate": (1e-4, 0.1), "batch_size": (16, 256)}

    def start(self, objective: Objective) -> None:
        self.row_order = np.arange(objective.rows)
        self.gradient, self.first_moment, self.second_moment = np.zeros((3, objective.size))
        self.update_count = 0

    @njit
    def step(self, objective: Objective) -> None:
        if self.shuffle:
            objective.random.shuffle(self.row_order)
        for batch_start in range(0, objective.rows, self.batch_size):
            batch = self.row_order[batch_start : batch_start + self.batch_size]
            objective.batch_gradient(objective.weights, batch, self.gradient)
            apply_adam_update(self, objective.weights, objective.free_mask, self.learning_rate)


@njit
def apply_adam_update(state: Any, weights: Array, mask: Array, rate: float) -> None:
    """Update the moments from `state.gradient`, and then the weights whose `mask` is 1."""
    g, m, v = state.gradient, state.first_moment, state.second_moment
    beta_1, beta_2, epsilon, decay_rate = state.beta_1, state.beta_2, state.epsilon, rate * state.weight_decay
    state.update_count += 1
    corrected_rate = rate / (1 - beta_1**state.update_count)
    v_correction = 1 / (1 - beta_2**state.update_count)
    for i in range(len(weights)):
        m[i] = flush_to_zero(beta_1 * m[i]) + (1 - beta_1) * g[i]
        v[i] = flush_to_zero(beta_2 * v[i]) + (1 - beta_2) * g[i] * g[i]
    for i in range(len(weights)):
        update = corrected_rate * m[i] / (math.sqrt(v[i] * v_correction) + epsilon)
        weights[i] -= mask[i] * (update + decay_rate * weights[i])
