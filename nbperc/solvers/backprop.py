"""Online backpropagation (Rumelhart, Hinton and Williams, 1986)."""

from typing import ClassVar

import numpy as np

from nbperc.jit.compiler import njit
from nbperc.network.needs import Needs
from nbperc.network.objective import Objective
from nbperc.network.tile import ErrorSignal
from nbperc.solvers.base import Solver
from nbperc.utils.options import option


class Backprop(Solver):
    """Online backpropagation: stochastic gradient descent with momentum, with one update per row.

    One iteration is an epoch. For each row, with gradient g::

        Δ ← m·Δ − η·g
        θ ← θ + Δ
    """

    name = "bp"
    needs = Needs.ONLINE

    learning_rate: float = option(0.1, "learning rate η", above=0)
    momentum: float = option(0.1, "momentum coefficient m", least=0, below=1)
    shuffle: bool = option(True, "shuffle the rows before each epoch")
    dead_zone: float = option(0.0, "magnitude below which an output error is treated as zero", least=0)

    tuning: ClassVar[dict] = {"learning_rate": (1e-3, 1.0), "momentum": [0.0, 0.1, 0.5, 0.9]}

    def get_error_signal(self) -> ErrorSignal:
        return ErrorSignal(dead_zone=self.dead_zone)

    def start(self, objective: Objective) -> None:
        self.row_order = np.arange(objective.rows)
        self.update = np.zeros(objective.size)

    @njit
    def step(self, objective: Objective) -> None:
        if self.shuffle:
            objective.random.shuffle(self.row_order)
        objective.online_epoch(self.row_order, self.learning_rate, self.momentum, self.update)
