"""Signum (Bernstein and others, 2018): nbperc compare rprop signum.py:Signum:learning_rate=0.003"""

import numpy as np

from nbperc.solvers import Solver


class Signum(Solver):
    """Move each weight a fixed distance against its averaged gradient."""

    learning_rate: float = 0.01
    momentum: float = 0.9

    def start(self, objective):
        self.gradient = np.zeros(objective.size)
        self.mean_gradient = np.zeros(objective.size)

    def step(self, objective):
        objective.gradient(objective.weights, self.gradient)
        self.mean_gradient = self.momentum * self.mean_gradient + (1 - self.momentum) * self.gradient
        objective.weights -= self.learning_rate * np.sign(self.mean_gradient)
