"""Conjugate gradients: Fletcher and Reeves (1964), Polak and Ribière (1969), and Powell (1977) after Beale (1972)."""

import math
from typing import ClassVar, Literal

import numpy as np

from nbperc.jit.compiler import njit
from nbperc.kernels.arrays import Array, copy_array, dot
from nbperc.network.objective import Objective
from nbperc.solvers.line_search import LineSearchSolver, run_line_search
from nbperc.utils.options import option


class CG(LineSearchSolver):
    """Nonlinear conjugate gradients: a line search along d ← −g + β·d.

    With g₀ the previous gradient and y = g − g₀::

        fletcher-reeves  β = ‖g‖²/‖g₀‖²
        polak-ribiere    β = max(0, gᵀy/‖g₀‖²)
        powell-beale     β = gᵀy/dᵀy, and d gains a third term along the restart direction

    The first two variants restart from steepest descent every N iterations, for N weights.
    """

    name = "cg"
    patience = 20
    vectors = 10

    variant: Literal["polak-ribiere", "fletcher-reeves", "powell-beale"] = option("polak-ribiere", "formula for β")
    curvature: float = option(
        0.4, "Wolfe constant c₂; a smaller value gives a more exact line search", above=0, below=1
    )

    tuning: ClassVar[dict] = {"curvature": (0.01, 0.45)}

    def start(self, objective: Objective) -> None:
        super().start(objective)
        self.is_fletcher_reeves = self.variant == "fletcher-reeves"
        self.is_powell_beale = self.variant == "powell-beale"
        self.restart_direction, self.restart_gradient_delta = np.zeros((2, objective.size))
        self.steps_since_restart = 0

    @njit
    def step(self, objective: Objective) -> None:
        has_restarted = run_line_search(self, objective, False)
        self.steps_since_restart = 1 if has_restarted else self.steps_since_restart + 1
        d, g, y = self.direction, self.gradient, self.gradient_delta
        g_dot_g, g_dot_y = dot(g, g), dot(g, y)
        if self.is_powell_beale:
            _update_powell_beale_direction(self, g_dot_g, g_dot_y)
            return
        previous_g_dot_g = g_dot_g - 2 * g_dot_y + dot(y, y)
        beta = g_dot_g / previous_g_dot_g if self.is_fletcher_reeves else max(0.0, g_dot_y / previous_g_dot_g)
        update_direction(d, beta, g)
        self.should_restart = self.steps_since_restart == objective.size


@njit
def update_direction(direction: Array, beta: float, gradient: Array) -> None:
    """Set d ← β·d − g."""
    for i in range(len(direction)):
        direction[i] = beta * direction[i] - gradient[i]


@njit
def _update_powell_beale_direction(state: CG, g_dot_g: float, g_dot_y: float) -> None:
    """Set d ← β·d + γ·(restart direction) − g, and request a restart unless d is a sufficient descent direction."""
    d, g, y = state.direction, state.gradient, state.gradient_delta
    beta = g_dot_y / dot(d, y)
    # Powell's test: gᵀg − gᵀy = gᵀg₀, which is near 0 while the directions are conjugate.
    if state.steps_since_restart == 1 or state.steps_since_restart > len(d) or abs(g_dot_g - g_dot_y) >= 0.2 * g_dot_g:
        copy_array(state.restart_direction, d)
        copy_array(state.restart_gradient_delta, y)
        state.steps_since_restart = 1
        gamma = 0.0
    else:
        gamma = dot(g, state.restart_gradient_delta) / dot(state.restart_direction, state.restart_gradient_delta)
    for i in range(len(d)):
        d[i] = beta * d[i] + gamma * state.restart_direction[i] - g[i]
    state.should_restart = not -dot(d, g) > 0.001 * math.sqrt(g_dot_g * dot(d, d))
