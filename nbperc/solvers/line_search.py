"""The line search of the conjugate gradient and quasi-Newton solvers.

It finds a step length that satisfies the strong Wolfe conditions, by bracketing and cubic interpolation (Nocedal and
Wright, "Numerical Optimization", 2006, section 3.5).
"""

import math
from typing import Any, NamedTuple

import numpy as np

from nbperc.jit.compiler import njit
from nbperc.kernels.arrays import copy_array, dot
from nbperc.network.objective import Objective
from nbperc.solvers.base import Solver, Stalled
from nbperc.utils.options import option

_MAX_TRIALS = 40


class LinePoint(NamedTuple):
    """A sample of φ(α) = objective(θ + α·d): the step length α, φ(α) and φ′(α)."""

    step_length: float
    value: float
    slope: float


class LineSearchSolver(Solver):
    """Base class of the solvers that choose a direction and run a line search along it.

    `step` calls `run_line_search`, and then either sets `direction` for the next iteration or sets `should_restart` to
    request steepest descent. After `run_line_search`, `gradient` is the new gradient, `weight_delta` is the change in
    the weights (s), and `gradient_delta` is the change in the gradient (y).
    """

    family = "second-order"
    patience = 10
    vectors = 8

    sufficient_decrease: float = option(
        1e-4, "Wolfe constant c₁ of the sufficient decrease condition", above=0, below=1
    )
    curvature: float = option(
        0.9, "Wolfe constant c₂; a smaller value gives a more exact line search", above=0, below=1
    )

    def start(self, objective: Objective) -> None:
        self.direction, self.gradient, self.weight_delta, self.gradient_delta = np.zeros((4, objective.size))
        self.trial, self.trial_gradient = np.zeros((2, objective.size))
        self.should_restart = True
        self.previous_decrease = 0.0


@njit
def run_line_search(state: LineSearchSolver, objective: Objective, is_newton_direction: bool) -> bool:
    """Move the weights along `direction`, and return whether the search restarted from steepest descent.

    It restarts if `should_restart` is set or `direction` gives no decrease, and raises Stalled if steepest descent
    gives none either. For a Newton direction the initial step length is 1.
    """
    weights, direction, gradient = objective.weights, state.direction, state.gradient
    value = objective.gradient(weights, gradient)
    while True:
        if state.should_restart:
            for i in range(objective.size):
                direction[i] = -gradient[i]
        slope = dot(direction, gradient)
        if slope < 0:
            if not state.previous_decrease:
                initial_step_length = min(1.0, 1 / math.sqrt(-slope))
            elif is_newton_direction:
                initial_step_length = 1.0
            else:  # The minimiser of a quadratic that decreases by as much as the previous iteration did.
                initial_step_length = 2 * state.previous_decrease / -slope
            new_value = _find_wolfe_step(state, objective, LinePoint(0.0, value, slope), initial_step_length)
            if new_value < value:
                break
        if state.should_restart:
            raise Stalled
        state.should_restart = True
    for i in range(objective.size):
        s, y = state.trial[i] - weights[i], state.trial_gradient[i] - gradient[i]
        state.weight_delta[i], state.gradient_delta[i] = s, y
    copy_array(weights, state.trial)
    copy_array(gradient, state.trial_gradient)
    state.previous_decrease = value - new_value
    has_restarted = state.should_restart
    state.should_restart = False
    return has_restarted


@njit
def _find_wolfe_step(state: LineSearchSolver, objective: Objective, origin: LinePoint, step_length: float) -> float:
    """Store the accepted point in `trial` and return its value, or return the origin's value if none is accepted.

    `low` is the best point so far with sufficient decrease. `high` is the other end of the bracket, and is infinite
    until a minimum has been bracketed.
    """
    low, high = origin, LinePoint(np.inf, np.inf, np.inf)
    for _ in range(_MAX_TRIALS):
        previous_low = low
        point = _evaluate_point(state, objective, step_length)
        armijo_bound = origin.value + state.sufficient_decrease * step_length * origin.slope
        if not (point.value <= armijo_bound and point.value < low.value):
            high = point
        elif abs(point.slope) <= -state.curvature * origin.slope:
            return point.value
        else:
            if point.slope * (high.step_length - step_length) >= 0:
                high = low
            low = point
        if high.step_length == np.inf:  # Extrapolate.
            minimiser = _find_cubic_minimiser(previous_low, low)
            step_length = _clamp_or_default(minimiser, 1.1 * step_length, 10 * step_length, 4 * step_length)
            continue
        width = high.step_length - low.step_length
        if abs(width * origin.slope) <= objective.epsilon * origin.value:  # Any decrease is below the rounding error.
            break
        fraction = (_find_cubic_minimiser(low, high) - low.step_length) / width
        step_length = low.step_length + width * _clamp_or_default(fraction, 0.01, 0.9, 0.1)
    return _evaluate_point(state, objective, low.step_length).value if low.step_length else origin.value


@njit
def _evaluate_point(state: LineSearchSolver, objective: Objective, step_length: float) -> LinePoint:
    value = evaluate_trial(state, objective, step_length)
    return LinePoint(step_length, value, dot(state.direction, state.trial_gradient))


@njit
def evaluate_trial(state: Any, objective: Objective, step_length: float) -> float:
    """Set `trial` to θ + step_length·direction and `trial_gradient` to the gradient there, and return the value."""
    for i in range(objective.size):
        state.trial[i] = objective.weights[i] + step_length * state.direction[i]
    return objective.gradient(state.trial, state.trial_gradient)


@njit
def _find_cubic_minimiser(a: LinePoint, b: LinePoint) -> float:
    """Return the minimiser of the cubic that interpolates `a` and `b`, or NaN if it has none on b's side of `a`."""
    width = b.step_length - a.step_length
    d1 = a.slope + b.slope - 3 * (a.value - b.value) / (a.step_length - b.step_length)
    d2 = math.copysign(np.sqrt(d1 * d1 - a.slope * b.slope), width)
    minimiser = b.step_length - width * (b.slope + d2 - d1) / (b.slope - a.slope + 2 * d2)
    return minimiser if (minimiser - a.step_length) * width > 0 else np.nan


@njit
def _clamp_or_default(value: float, lower: float, upper: float, default: float) -> float:
    """Return `value` clamped to [lower, upper], or `default` if `value` is not finite."""
    return min(max(value, lower), upper) if np.isfinite(value) else default
