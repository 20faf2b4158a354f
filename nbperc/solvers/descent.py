"""Batch gradient descent, without and with momentum (Rumelhart, Hinton and Williams, 1986)."""

from typing import ClassVar, Literal

import numpy as np

from nbperc.jit.compiler import njit
from nbperc.kernels.arrays import add_scaled, flush_to_zero
from nbperc.network.objective import Objective
from nbperc.solvers.base import Solver
from nbperc.utils.options import option


class GradientDescent(Solver):
    """Batch gradient descent: θ ← θ − η·g."""

    name = "gd"

    learning_rate: float = option(0.1, "learning rate η", above=0)

    tuning: ClassVar[dict] = {"learning_rate": (0.01, 10.0)}

    def start(self, objective: Objective) -> None:
        self.gradient = np.zeros(objective.size)

    @njit
    def step(self, objective: Objective) -> None:
        objective.gradient(objective.weights, self.gradient)
        add_scaled(objective.weights, -self.learning_rate, self.gradient)


class Momentum(Solver):
    """Batch gradient descent with momentum: Δ ← m·Δ − η·g, then θ ← θ + Δ."""

    name = "momentum"
    patience = 100

    variant: Literal["textbook", "matlab"] = option("textbook", "textbook uses η; matlab uses (1 − m)·η, like traingdm")
    learning_rate: float = option(0.01, "learning rate η", above=0)
    momentum: float = option(0.9, "momentum coefficient m", least=0, below=1)

    tuning: ClassVar[dict] = {"learning_rate": (3e-3, 3.0), "momentum": [0.5, 0.8, 0.9, 0.95, 0.99]}

    def start(self, objective: Objective) -> None:
        self.effective_rate = self.learning_rate * (1 - self.momentum if self.variant == "matlab" else 1)
        self.gradient, self.update = np.zeros((2, objective.size))

    @njit
    def step(self, objective: Objective) -> None:
        weights, gradient, update = objective.weights, self.gradient, self.update
        objective.gradient(weights, gradient)
        for i in range(objective.size):
            update[i] = flush_to_zero(self.momentum * update[i]) - self.effective_rate * gradient[i]
            weights[i] += update[i]
