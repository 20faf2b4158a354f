"""Gradient descent with an adaptive learning rate (Vogl et al., 1988): MATLAB's traingda and traingdx."""

from typing import ClassVar

import numpy as np

from nbperc.jit.compiler import njit
from nbperc.kernels.arrays import copy_array, flush_to_zero
from nbperc.network.objective import Objective
from nbperc.solvers.base import Solver
from nbperc.utils.options import option


class AdaptiveRate(Solver):
    """Batch gradient descent whose learning rate increases while the loss improves and decreases after a rejected step.

    Each iteration evaluates the trial point θ − η·g. If the loss there exceeds `max_rise` times the current loss, the
    step is rejected and η ← decrease·η. Otherwise it is accepted, and η ← increase·η if the loss decreased.
    """

    name = "adaptive-rate"
    patience = 100

    learning_rate: float = option(0.01, "initial learning rate η", above=0)
    increase: float = option(1.05, "multiplier of η after a step that decreases the loss", least=1)
    decrease: float = option(0.7, "multiplier of η after a rejected step", above=0, most=1)
    max_rise: float = option(1.04, "maximum ratio of the new loss to the current loss in an accepted step", least=1)

    tuning: ClassVar[dict] = {"learning_rate": (1e-3, 1.0), "increase": (1.01, 1.2), "decrease": (0.4, 0.9)}

    def start(self, objective: Objective) -> None:
        self.momentum = getattr(self, "momentum", 0.0)  # An option in subclasses only.
        self.gradient, self.update, self.trial, self.trial_gradient, self.trial_update = np.zeros((5, objective.size))
        self.value = np.inf
        self.is_gradient_stale = True

    @njit
    def step(self, objective: Objective) -> None:
        run_adaptive_step(self, objective)


class MomentumAdaptive(AdaptiveRate):
    """Batch gradient descent with an adaptive learning rate and momentum: Δ ← m·Δ − (1 − m)·η·g.

    The learning rate adapts as in `AdaptiveRate`. A rejected step also resets Δ to −η·g.
    """

    name = "momentum-adaptive"

    momentum: float = option(0.9, "momentum coefficient m", least=0, below=1)

    tuning: ClassVar[dict] = AdaptiveRate.tuning | {"momentum": [0.5, 0.8, 0.9, 0.95]}


@njit
def run_adaptive_step(state: AdaptiveRate, objective: Objective) -> None:
    """Evaluate one trial step, accept or reject it, and adapt the learning rate."""
    weights, gradient, m = objective.weights, state.gradient, state.momentum
    if state.is_gradient_stale:
        state.value = objective.gradient(weights, gradient)
        state.is_gradient_stale = False
        _reset_momentum(state)
    for i in range(objective.size):
        state.trial_update[i] = flush_to_zero(m * state.update[i]) - (1 - m) * state.learning_rate * gradient[i]
        state.trial[i] = weights[i] + state.trial_update[i]
    trial_value = objective.gradient(state.trial, state.trial_gradient)
    if trial_value <= state.max_rise * state.value:
        if trial_value < state.value:
            state.learning_rate *= state.increase
        copy_array(weights, state.trial)
        copy_array(gradient, state.trial_gradient)
        copy_array(state.update, state.trial_update)
        state.value = trial_value
    else:
        state.learning_rate *= state.decrease
        _reset_momentum(state)


@njit
def _reset_momentum(state: AdaptiveRate) -> None:
    for i in range(len(state.update)):
        state.update[i] = -state.learning_rate * state.gradient[i]
