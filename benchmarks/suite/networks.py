"""The problems on which network learners are tracked, and each learner's target losses and pass budget."""

import functools
from typing import Any, NamedTuple

lazy import numpy as np

lazy import nbperc
lazy from nbperc.errors import UnfitLearnerError

from .clock import fit_with_adjusted_history
from .models import create_network

MAX_PASSES = 30_000  # Also the value reported for a seed that misses its target.
MIN_LOSS = 1e-4  # Lower losses are clamped to this, because rounding errors dominate their differences.


class NetworkProblem(NamedTuple):
    row_stride: int  # Use every nth row; a subsample is enough to measure convergence.
    hidden_sizes: tuple[int, ...]
    activation: str
    output_activation: str


PROBLEMS = {
    "cancer": NetworkProblem(3, (8,), "logistic", "logistic"),
    "iris": NetworkProblem(1, (4,), "tanh", "softmax"),
    "concrete": NetworkProblem(5, (4, 4), "tanh", "identity"),
}


class Goal(NamedTuple):
    target_losses: tuple[float, float, float]  # One per problem. Most seeds should reach it, but not immediately.
    pass_budget: int  # The loss should still be decreasing after this many passes.


_HIGH_TARGETS = 0.09, 0.2, 0.25
_LOW_TARGETS = 0.02, 0.06, 0.13
# Looked up by variant, then by learner, then by family. Check an entry with `python -m benchmarks.mutations.margin`.
GOALS = {
    "backpropagation": Goal(_HIGH_TARGETS, 1000),
    "adaptive-rate": Goal(_LOW_TARGETS, 400),
    "adaptive-size": Goal(_LOW_TARGETS, 400),
    "momentum-adaptive": Goal(_LOW_TARGETS, 400),
    "bp": Goal(_LOW_TARGETS, 150),
    "sgd": Goal(_LOW_TARGETS, 150),
    "muon": Goal(_LOW_TARGETS, 400),
    "quickprop": Goal(_LOW_TARGETS, 150),
    "rprop": Goal(_LOW_TARGETS, 100),
    "second-order": Goal((0.03, 0.06, 0.13), 100),
    "lm": Goal(_LOW_TARGETS, 300),
    "bayesian-lm": Goal(_LOW_TARGETS, 500),
    "population": Goal((0.03, 0.15, 0.55), 1500),
    "annealing": Goal((0.015, 0.1, 0.25), 1500),
    "crfmnes": Goal((0.015, 0.1, 0.25), 1000),
    "cmaes:variant=separable": Goal((0.015, 0.1, 0.4), 1000),
    "gwo": Goal((0.03, 0.15, 0.4), 1500),
    "pso": Goal((0.01, 0.15, 0.55), 1500),
    "pso-lm": Goal((0.01, 0.06, 0.13), 2500),
    "pso-topology": Goal((0.03, 0.1, 0.22), 5000),
    "random-search": Goal((0.13, 0.65, 0.7), 1500),
}
_DEFAULT_GOAL = Goal(_HIGH_TARGETS, 1000)


def get_goal(learner: str, family: str) -> Goal:
    return next((GOALS[key] for key in (learner, learner.partition(":")[0], family) if key in GOALS), _DEFAULT_GOAL)


@functools.cache
def _load_data(problem: str) -> tuple[Any, Any]:
    X, y = (array[:: PROBLEMS[problem].row_stride] for array in nbperc.load_dataset(problem))
    if PROBLEMS[problem].output_activation == "identity":
        y = (y - y.mean()) / y.std()
    return X, y


def _fit_model(learner: str, problem: str, seed: int, **limits: float) -> tuple[Any, float]:
    """Return the fitted model and its training time, which excludes compilation, input validation and scoring."""
    _, hidden_sizes, activation, output_activation = PROBLEMS[problem]
    model = create_network(learner, hidden_sizes, activation, output_activation, random_state=seed, **limits)
    try:
        seconds = fit_with_adjusted_history(model, *_load_data(problem))["seconds"].iloc[-1]
    except UnfitLearnerError as error:
        raise NotImplementedError(error) from error
    if not all(np.isfinite(values).all() for values in [model.loss_, *model.coefs_, *model.intercepts_]):
        raise FloatingPointError("the weights or the loss are not finite")
    return model, seconds


def measure_to_target(learner: str, family: str, problem: str, seed: int) -> tuple[float, float]:
    """Return the passes and seconds to reach the target loss. A run that misses it is extrapolated to MAX_PASSES."""
    target_loss = get_goal(learner, family).target_losses[list(PROBLEMS).index(problem)]
    model, seconds = _fit_model(learner, problem, seed, target_loss=target_loss, max_passes=MAX_PASSES)
    pass_count = max(model.n_passes_, 1)  # The initial weights may meet the target, and ratios need a nonzero value.
    if model.loss_ <= target_loss:
        return pass_count, seconds
    return MAX_PASSES, seconds * MAX_PASSES / pass_count


def measure_at_budget(learner: str, family: str, problem: str, seed: int) -> tuple[float, float]:
    """Return the training loss after the pass budget, and the seconds per iteration."""
    model, seconds = _fit_model(learner, problem, seed, max_passes=get_goal(learner, family).pass_budget)
    return max(model.loss_, MIN_LOSS), seconds / max(model.n_iter_, 1)


def measure_validation_loss(learner: str, family: str, problem: str, seed: int) -> float:
    """Return the validation loss after the pass budget."""
    model, _ = _fit_model(learner, problem, seed, max_passes=get_goal(learner, family).pass_budget)
    return max(model.validation_loss_, MIN_LOSS)
