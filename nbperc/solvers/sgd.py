"""Stochastic gradient descent with mini-batches and Nesterov momentum (Sutskever, Martens, Dahl and Hinton, 2013)."""

from typing import ClassVar

import numpy as np

from nbperc.jit.compiler import njit
from nbperc.kernels.arrays import flush_to_zero
from nbperc.network.needs import Needs
from nbperc.network.objective import Objective
from nbperc.solvers.base import MAX_COUNT, Solver
from nbperc.utils.options import option


class SGD(Solver):
    """Mini-batch gradient descent with momentum, in PyTorch's formulation.

    One iteration is an epoch. For each mini-batch, with gradient g::

        v ← m·v + g
        θ ← θ − η·(g + m·v)  with Nesterov momentum, and otherwise θ ← θ − η·v
    """

    name = "sgd"
    needs = Needs.BATCHES
    patience = 20

    learning_rate: float = option(0.03, "learning rate η", above=0)
    batch_size: int = option(32, "number of rows per mini-batch", least=1, most=MAX_COUNT)
    momentum: float = option(0.9, "momentum coefficient m", least=0, below=1)
    nesterov: bool = option(True, "use Nesterov momentum instead of classical momentum")
    shuffle: bool = option(True, "shuffle the rows before each epoch")

    tuning: ClassVar[dict] = {"learning_rate": (1e-3, 1.0), "batch_size": (16, 256), "momentum": [0.5, 0.9, 0.95]}

    def start(self, objective: Objective) -> None:
        self.row_order = np.arange(objective.rows)
        self.gradient, self.velocity = np.zeros((2, objective.size))

    @njit
    def step(self, objective: Objective) -> None:
        weights, g, v = objective.weights, self.gradient, self.velocity
        rate, m, nesterov = self.learning_rate, self.momentum, self.nesterov
        if self.shuffle:
            objective.random.shuffle(self.row_order)
        for batch_start in range(0, objective.rows, self.batch_size):
            objective.batch_gradient(weights, self.row_order[batch_start : batch_start + self.batch_size], g)
            for i in range(objective.size):
                v[i] = flush_to_zero(m * v[i]) + g[i]
                weights[i] -= rate * (g[i] + m * v[i] if nesterov else v[i])
