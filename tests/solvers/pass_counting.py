"""A pass counter that is independent of the objective's own accounting."""

import math
import sys

import numpy as np

from nbperc.network.objective import Objective

_UNCOUNTED_METHODS = Objective.draw, Objective.layer, Objective.hold, Objective.charge_rows, Objective.require_budget


def disable_solver_jit(monkeypatch):
    """Replace the solvers' compiled functions with the Python originals, which accept a `PassCountingObjective`."""
    for module in [module for name, module in sys.modules.items() if name.startswith("nbperc.solvers.")]:
        for name, function in vars(module).items():
            if hasattr(function, "get_compiled") and function.__module__.startswith("nbperc.solvers."):
                monkeypatch.setattr(module, name, function.__wrapped__)


class PassCountingObjective:
    """A proxy for an objective that adds the documented cost of each call to `pass_count`."""

    def __init__(self, objective):
        self.pass_count = 0.0
        self._objective = objective
        self._cached_weights = None
        self._cached_cost = 0

    def __getattr__(self, name):
        attribute = getattr(self._objective, name)
        if not callable(attribute) or attribute.__func__ in _UNCOUNTED_METHODS:
            return attribute

        def count_and_call(*arguments):
            self.pass_count += self._compute_cost(attribute.__func__, arguments)
            return attribute(*arguments)

        return count_and_call

    def _compute_cost(self, method, arguments):
        row_count, weight_count, layer_sizes = self._objective.rows, self._objective.size, self._objective.sizes
        match method:
            case Objective.loss | Objective.gradient:
                cost = 1 if method is Objective.loss else 3
                if cost <= self._cached_cost and np.array_equal(arguments[0], self._cached_weights):
                    return 0  # The objective caches its last result.
                self._cached_weights, self._cached_cost = arguments[0].copy(), cost
                return cost
            case Objective.fitness | Objective.fitness_below:
                return len(arguments[0])
            case Objective.online_epoch:
                return 3 * len(arguments[0]) / row_count
            case Objective.batch_gradient:
                return 3 * len(arguments[1]) / row_count
            case Objective.compute_worker_gradient:
                return 3
            case Objective.compute_worker_validation_value:
                return self._objective.validation_row_count / row_count
            case Objective.curvature:
                return 1 + layer_sizes[-1] + math.ceil(weight_count / 2)
            case Objective.compute_hidden_moments:
                return 1 + math.ceil((layer_sizes[-2] + 1) ** 2 / weight_count)
        raise AssertionError(f"No cost is defined for Objective.{method.__name__}")
