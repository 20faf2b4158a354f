"""Scaled conjugate gradient (Møller, 1993)."""

import math
from typing import ClassVar

import numpy as np

from nbperc.jit.compiler import njit
from nbperc.kernels.arrays import copy_array, dot, fill_array
from nbperc.network.objective import Objective
from nbperc.solvers.base import Solver, Stalled
from nbperc.solvers.conjugate_gradient import update_direction
from nbperc.solvers.line_search import evaluate_trial
from nbperc.utils.options import option

_MAX_REJECTED_STEPS = 100
_POOR_RATIO = 0.25


class SCG(Solver):
    """Conjugate gradients with the step length from a damped curvature estimate instead of a line search.

    Along the direction p, with μ = −pᵀg and h = σ/‖p‖::

        δ = pᵀ(g(θ + h·p) − g(θ))/h + λ·‖p‖²
        θ ← θ + (μ/δ)·p

    The ratio ρ of the actual to the predicted decrease adapts λ, and a step with ρ < 0 is rejected. Unlike Møller's
    algorithm, a step longer than ‖θ‖ needs ρ ≥ 0.25: where δ is near 0, it would saturate the units for good.
    """

    name = "scg"
    family = "second-order"
    patience = 20

    sigma: float = option(5e-5, "finite-difference step σ of the curvature estimate", above=0)
    damping: float = option(5e-7, "initial damping λ", above=0)

    tuning: ClassVar[dict] = {"sigma": (1e-6, 1e-3), "damping": (1e-8, 1.0)}

    def start(self, objective: Objective) -> None:
        # In float32, rounding error dominates a finite difference over a shorter step.
        self.sigma = max(self.sigma, 10 * math.sqrt(objective.epsilon))
        self.direction, self.gradient, self.trial, self.trial_gradient = np.zeros((4, objective.size))
        self.step_count = 0

    @njit
    def step(self, objective: Objective) -> None:
        weights, p, g, trial_g = objective.weights, self.direction, self.gradient, self.trial_gradient
        value = objective.gradient(weights, g)
        if self.step_count % objective.size == 0 or dot(p, g) == 0:  # Restart from steepest descent.
            fill_array(p, 0.0)
            update_direction(p, 0.0, g)
        p_dot_p, mu = dot(p, p), -dot(p, g)
        if not (mu * mu > 0 and p_dot_p > 0):
            raise Stalled
        h = self.sigma / math.sqrt(p_dot_p)
        evaluate_trial(self, objective, h)
        delta = (dot(p, trial_g) + mu) / h
        applied_damping = 0.0  # Møller's λ̄: the damping that δ already includes.

        for _ in range(_MAX_REJECTED_STEPS):
            delta += (self.damping - applied_damping) * p_dot_p
            if delta <= 0:  # Increase λ so that the damped curvature is positive.
                delta, self.damping = -delta + self.damping * p_dot_p, 2 * (self.damping - delta / p_dot_p)
            rho = 2 * delta * (value - evaluate_trial(self, objective, mu / delta)) / (mu * mu)
            if not np.isfinite(rho):
                rho = -3.0
            applied_damping = self.damping
            if rho >= 0.75:
                self.damping = max(self.damping / 4, 1e-100)
            elif rho < _POOR_RATIO:
                self.damping += delta * (1 - rho) / p_dot_p
            if rho >= _POOR_RATIO or (rho >= 0 and (mu / delta) ** 2 * p_dot_p <= dot(weights, weights)):
                copy_array(weights, self.trial)
                beta = (dot(trial_g, trial_g) - dot(trial_g, g)) / mu
                update_direction(p, beta, trial_g)
                self.step_count += 1
                return
        raise Stalled
