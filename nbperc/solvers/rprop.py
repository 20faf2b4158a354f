"""RPROP (Riedmiller and Braun, 1993), in the four variants that Igel and Hüsken (2000) compare."""

from typing import ClassVar, Literal

import numpy as np

from nbperc.jit.compiler import njit
from nbperc.kernels.arrays import Array, add_scaled
from nbperc.network.objective import Objective
from nbperc.solvers.base import Solver
from nbperc.utils.options import option


class RProp(Solver):
    """Resilient backpropagation: each weight moves against the sign of its gradient, by an adaptive step size.

    A step size Δ is multiplied by η⁺ while the sign of the gradient stays the same, and by η⁻ when it changes. The
    update is −sign(g)·Δ, except after a sign change::

        rprop-   update as normal
        irprop-  skip the update
        rprop+   revert the previous update (weight backtracking)
        irprop+  revert the previous update if the loss increased, else skip the update
    """

    name = "rprop"

    variant: Literal["irprop+", "irprop-", "rprop+", "rprop-"] = option("irprop+", "handling of a gradient sign change")
    learning_rate: float = option(0.1, "initial step size Δ₀", above=0)
    increase: float = option(1.2, "step size multiplier η⁺ while the gradient keeps its sign", least=1)
    decrease: float = option(0.5, "step size multiplier η⁻ after a sign change", above=0, most=1)
    min_step: float = option(1e-6, "minimum step size", least=0)
    max_step: float = option(50.0, "maximum step size", above=0)

    tuning: ClassVar[dict] = {"learning_rate": (1e-3, 0.5), "increase": (1.05, 1.4), "max_step": (0.1, 50.0)}

    def start(self, objective: Objective) -> None:
        self.skips_on_sign_change = self.variant != "rprop-"
        self.always_backtracks = self.variant == "rprop+"
        self.backtracks_on_increase = self.variant == "irprop+"
        self.step_size = np.full(objective.size, self.learning_rate)
        self.gradient, self.previous_sign, self.update = np.zeros((3, objective.size))
        self.previous_value = np.inf

    @njit
    def step(self, objective: Objective) -> None:
        g, step_size, previous_sign, update = self.gradient, self.step_size, self.previous_sign, self.update
        value = objective.gradient(objective.weights, g)
        adapt_step_sizes(step_size, g, previous_sign, self.increase, self.decrease, self.min_step, self.max_step)
        skips_on_sign_change = self.skips_on_sign_change
        should_backtrack = self.always_backtracks or (self.backtracks_on_increase and value > self.previous_value)
        for i in range(objective.size):  # Both updates are computed before the selection, so the loop has no branch.
            is_skipped = skips_on_sign_change & (g[i] * previous_sign[i] < 0)
            backtrack_update = -update[i]
            descent_update = -sign(g[i]) * step_size[i]
            update[i] = (backtrack_update if should_backtrack else 0.0) if is_skipped else descent_update
            previous_sign[i] = 0.0 if is_skipped else sign(g[i])
        add_scaled(objective.weights, 1.0, update)
        self.previous_value = value


@njit
def adapt_step_sizes(
    step_size: Array,
    gradient: Array,
    previous_sign: Array,
    increase: float,
    decrease: float,
    min_step: float,
    max_step: float,
) -> None:
    """Multiply each step size by `increase` if its gradient kept its sign, and by `decrease` if the sign changed."""
    for i in range(len(step_size)):
        product = gradient[i] * previous_sign[i]
        increased, decreased = increase * step_size[i], decrease * step_size[i]
        step_size[i] = (
            min(increased, max_step) if product > 0 else max(decreased, min_step) if product < 0 else step_size[i]
        )


@njit
def sign(x: float) -> float:
    """Return `np.sign(x)`, in a form that LLVM can vectorise."""
    return 1.0 if x > 0 else -1.0 if x < 0 else x
