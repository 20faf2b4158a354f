"""Muon (Jordan, Jin, Boza, You, Cesista, Newhouse and Bernstein, 2024)."""

import math
from typing import ClassVar

import numpy as np

from nbperc.jit.compiler import njit
from nbperc.kernels import newton_schulz
from nbperc.kernels.arrays import copy_array, fill_array, flush_to_zero
from nbperc.network.needs import Needs
from nbperc.network.objective import Objective
from nbperc.solvers.adam import apply_adam_update
from nbperc.solvers.base import MAX_COUNT, Solver
from nbperc.utils.options import option


class Muon(Solver):
    """Mini-batch gradient descent that orthogonalises the momentum of each hidden layer's weight matrix.

    One iteration is an epoch. For each mini-batch, and each hidden weight matrix W with gradient G::

        M ← m·M + (1 − m)·G
        X = m·M + (1 − m)·G  with Nesterov momentum, and otherwise X = M
        W ← (1 − η·λ)·W − η·√max(1, units/inputs)·orthogonalise(X)

    Five Newton-Schulz iterations bring the singular values of X near 1. The biases and the output layer use AdamW.
    """

    name = "muon"
    needs = Needs.BATCHES
    patience = 20
    vectors = 10

    learning_rate: float = option(0.02, "learning rate η of the hidden weight matrices", above=0)
    adam_rate: float = option(0.03, "learning rate of the biases and the output layer", above=0)
    batch_size: int = option(200, "number of rows per mini-batch", least=1, most=MAX_COUNT)
    momentum: float = option(0.95, "momentum coefficient m", least=0, below=1)
    nesterov: bool = option(True, "use Nesterov momentum instead of classical momentum")
    weight_decay: float = option(0.0, "decoupled weight decay λ", least=0)
    beta_1: float = option(0.9, "AdamW's decay rate β₁ of the first moment", least=0, below=1)
    beta_2: float = option(0.999, "AdamW's decay rate β₂ of the second moment", least=0, below=1)
    epsilon: float = option(1e-8, "constant ε added to AdamW's denominator", above=0)
    shuffle: bool = option(True, "shuffle the rows before each epoch")

    tuning: ClassVar[dict] = {"learning_rate": (2e-3, 0.3), "adam_rate": (1e-3, 0.1), "batch_size": (16, 256)}

    def start(self, objective: Objective) -> None:
        self.row_order = np.arange(objective.rows)
        self.gradient, self.velocity, self.first_moment, self.second_moment = np.zeros((4, objective.size))
        self.adam_mask, self.update = np.zeros((2, objective.size))
        self.workspace = np.zeros(3 * objective.size)
        self.update_count = 0

    @njit
    def step(self, objective: Objective) -> None:
        hidden_count = len(objective.sizes) - 2
        copy_array(self.adam_mask, objective.free_mask)
        for layer in range(hidden_count):
            mask = objective.layer(self.adam_mask, layer)
            for unit in range(len(mask)):
                fill_array(mask[unit][:-1], 0.0)
        if self.shuffle:
            objective.random.shuffle(self.row_order)
        for batch_start in range(0, objective.rows, self.batch_size):
            batch = self.row_order[batch_start : batch_start + self.batch_size]
            objective.batch_gradient(objective.weights, batch, self.gradient)
            apply_adam_update(self, objective.weights, self.adam_mask, self.adam_rate)
            for layer in range(hidden_count):
                _update_matrix(self, objective, layer, self.learning_rate)


@njit
def _update_matrix(state: Muon, objective: Objective, layer: int, rate: float) -> None:
    W, free_mask = objective.layer(objective.weights, layer), objective.layer(objective.free_mask, layer)
    G, M, m = objective.layer(state.gradient, layer), objective.layer(state.velocity, layer), state.momentum
    unit_count, input_count = len(W), W.shape[1] - 1
    # X is transposed if that gives it fewer rows, which makes X·Xᵀ smaller.
    unit_stride, input_stride = (1, unit_count) if unit_count > input_count else (input_count, 1)
    X = state.update[: unit_count * input_count]
    for u in range(unit_count):
        for i in range(input_count):
            M[u, i] = flush_to_zero(m * M[u, i]) + (1 - m) * G[u, i]
            X[u * unit_stride + i * input_stride] = m * M[u, i] + (1 - m) * G[u, i] if state.nesterov else M[u, i]
    row_count = min(unit_count, input_count)
    # The orthogonalisation is not charged, but it must obey `max_time`.
    objective.poller.count_rows(3 * newton_schulz.ITERATION_COUNT * row_count)
    newton_schulz.orthogonalise(X, row_count, max(unit_count, input_count), state.workspace)
    scale = math.sqrt(max(1.0, unit_count / max(1, input_count)))
    for u in range(unit_count):
        for i in range(input_count):
            direction = scale * X[u * unit_stride + i * input_stride] + state.weight_decay * W[u, i]
            W[u, i] -= rate * direction * free_mask[u, i]
