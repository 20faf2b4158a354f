"""The problems on which perceptrons are tracked.

The target is an epoch with a low mistake rate, which measures how fast the update rule learns. The error is the test
error of the returned model, which also measures the effect of a pocket, averaging or voting.
"""

import functools
from typing import Any

lazy import numpy as np

lazy import nbperc

from .clock import fit_with_adjusted_history
from .models import create_perceptron

MAX_PASSES = 10_000  # Also the value reported for a seed that misses its target.
EPOCH_BUDGET = 4  # Not in passes: one epoch of a kernel perceptron costs more passes than a linear one's entire run.
MIN_ERROR = 1e-3

# The target number of mistakes per row in one epoch. With label noise no epoch has few mistakes, so there is no target.
PROBLEMS = {"separable": 0.005, "sonar": 0.01, "digits": 0.005, "noisy": None}
_TRAINING_ROW_COUNTS = {"separable": 400, "sonar": 160, "digits": 400, "noisy": 400}


@functools.cache
def _load_data(problem: str) -> tuple[tuple[Any, Any], tuple[Any, Any]]:
    """Return `(X_train, y_train), (X_test, y_test)`."""
    rng = np.random.RandomState(0)
    if problem in ("sonar", "digits"):
        X, y = nbperc.load_dataset(problem)
    else:
        flip_probability = 0.1 if problem == "noisy" else 0.0
        X = rng.standard_normal((1400, 20))
        y = (X @ rng.standard_normal(20) > 0.5) ^ (rng.random_sample(len(X)) < flip_probability)
    train, test = np.split(rng.permutation(len(X)), [_TRAINING_ROW_COUNTS[problem]])
    return (X[train], y[train]), (X[test], y[test])


def _fit_model(learner: str, problem: str, seed: int, **limits: int) -> tuple[Any, Any]:
    """Return the fitted model and its history."""
    model = create_perceptron(learner, random_state=seed, **limits)
    training_data, _ = _load_data(problem)
    return model, fit_with_adjusted_history(model, *training_data)


def measure_to_target(learner: str, family: str, problem: str, seed: int) -> tuple[float, float]:
    """Return the passes and seconds to reach the target. A run that misses it is extrapolated to MAX_PASSES."""
    if PROBLEMS[problem] is None:
        raise NotImplementedError(f"Problem {problem!r} has no target.")
    # Try increasing budgets: some learners always use the entire budget, and most reach the target in few passes.
    for max_passes in MAX_PASSES // 40, MAX_PASSES // 4, MAX_PASSES:
        model, history = _fit_model(learner, problem, seed, max_passes=max_passes)
        meets_target = history["mistakes"].to_numpy() <= PROBLEMS[problem] * _TRAINING_ROW_COUNTS[problem]
        meets_target[-1] = model.stop_reason_ == "separated"  # The last epoch may be incomplete.
        if meets_target.any():
            index = meets_target.argmax()
            return history["passes"].iloc[index], history["seconds"].iloc[index]
    return MAX_PASSES, history["seconds"].iloc[-1] * MAX_PASSES / history["passes"].iloc[-1]


def measure_at_budget(learner: str, family: str, problem: str, seed: int) -> tuple[float, float]:
    """Return the test error rate after EPOCH_BUDGET epochs, and the seconds per epoch."""
    model, history = _fit_model(learner, problem, seed, max_iter=EPOCH_BUDGET)
    _, (X_test, y_test) = _load_data(problem)
    if not np.isfinite(model.decision_function(X_test[:20])).all():
        raise FloatingPointError("decision_function returned non-finite scores")
    return max(np.mean(model.predict(X_test) != y_test), MIN_ERROR), history["seconds"].iloc[-1] / model.n_iter_
