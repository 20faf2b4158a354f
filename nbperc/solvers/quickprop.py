"""Quickprop (Fahlman, 1988, "An empirical study of learning speed in back-propagation networks")."""

from typing import ClassVar

import numpy as np

from nbperc.jit.compiler import njit
from nbperc.network.objective import Objective
from nbperc.network.tile import ErrorSignal
from nbperc.solvers.base import Solver
from nbperc.utils.options import option


class Quickprop(Solver):
    """Per-weight secant method: each weight moves to the vertex of the parabola fitted to its last two slopes.

    With slope S = −(g + λ·θ), previous slope S₀ and previous update Δ₀::

        Δ = Δ₀·S/(S₀ − S),  limited to μ·Δ₀

    The gradient descent term ε·S is added while S has the sign of Δ₀. If |Δ₀| ≤ τ, the update is gradient descent with
    momentum instead.
    """

    name = "quickprop"

    learning_rate: float = option(0.55, "learning rate ε, applied to the slope averaged over the rows", above=0)
    max_growth: float = option(1.75, "maximum growth factor μ between consecutive updates", above=0)
    decay: float = option(1e-4, "weight decay λ, which adds −λ·θ to each slope", least=0)
    threshold: float = option(0.0, "update magnitude τ at or below which the next update is gradient descent", least=0)
    momentum: float = option(0.9, "momentum coefficient of the gradient descent updates", least=0, below=1)
    split_rate: bool = option(False, "divide ε by each unit's fan-in")
    slope_offset: float = option(0.0, "constant added to the activation's derivative; Fahlman uses 0.1", least=0)
    stretch_errors: bool = option(False, "replace each output error e with ln((1 + e)/(1 − e))")
    dead_zone: float = option(0.0, "magnitude below which an output error is treated as zero", least=0)

    tuning: ClassVar[dict] = {"learning_rate": (0.01, 10.0), "max_growth": (1.2, 2.5), "decay": (1e-6, 1e-3)}

    def get_error_signal(self) -> ErrorSignal:
        return ErrorSignal(self.slope_offset, self.dead_zone, self.stretch_errors)

    def start(self, objective: Objective) -> None:
        self.learning_rates = np.full(objective.size, self.learning_rate)
        if self.split_rate:
            fan_in = np.repeat(objective.sizes[:-1] + 1, np.diff(objective.weight_offsets))
            self.learning_rates = self.learning_rates / fan_in
        self.gradient, self.previous_slope, self.previous_update = np.zeros((3, objective.size))

    @njit
    def step(self, objective: Objective) -> None:
        weights, max_growth, decay = objective.weights, self.max_growth, self.decay
        threshold, momentum = self.threshold, self.momentum
        shrink_factor = max_growth / (1 + max_growth)
        objective.gradient(weights, self.gradient)
        for i in range(objective.size):
            slope = -(self.gradient[i] + decay * weights[i])
            descent_term = self.learning_rates[i] * slope
            previous_slope, previous_update = self.previous_slope[i], self.previous_update[i]
            if abs(previous_update) <= threshold:
                update = descent_term + momentum * previous_update
            else:
                sign = 1.0 if previous_update > 0 else -1.0
                if sign * slope > shrink_factor * sign * previous_slope:
                    update = max_growth * previous_update
                else:
                    update = previous_update * slope / (previous_slope - slope) if previous_slope != slope else 0.0
                if sign * slope > 0:
                    update += descent_term
            self.previous_slope[i], self.previous_update[i] = slope, update
        for i in range(
            objective.size
        ):  # A separate loop: writing one more array would keep the first from vectorising.
            weights[i] += self.previous_update[i]
