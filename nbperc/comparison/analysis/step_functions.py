"""The curves or series of many runs, as step functions of a cost that are evaluated for all runs at once."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from nbperc.kernels.arrays import Array

_COST_TOLERANCE = 1e-9  # Relative.


class StepFunctions(NamedTuple):
    """The points of all runs, concatenated. Within a run, `costs` ascend."""

    costs: Array
    values: Array
    run_indices: Array
    run_count: int

    @classmethod
    def from_points(cls, points_by_run: Sequence[Array], cost_column: int = 0) -> Self:
        """Concatenate one 2-D array per run, whose last column has the values."""
        points = np.concatenate(points_by_run)
        run_indices = np.repeat(np.arange(len(points_by_run)), list(map(len, points_by_run)))
        return cls(points[:, cost_column], points[:, -1], run_indices, len(points_by_run))

    def compute_costs_to_reach(self, goal: float) -> Array:
        """Return each run's cost when its value was first at most `goal`, or infinity if it never was."""
        costs, is_reached = np.full(self.run_count, np.inf), self.values <= goal
        np.minimum.at(costs, self.run_indices[is_reached], self.costs[is_reached])
        return costs

    def compute_quantiles(self, budgets: ArrayLike, probabilities: Sequence[float], initial_value: float) -> Array:
        """Return quantiles over the runs of the last value within each budget, with shape (probabilities, budgets).

        `budgets` ascend. Before its first point a run has `initial_value`, or is omitted if that is NaN. Unlike in
        `np.quantile`, interpolating with infinity gives infinity.
        """
        budgets = np.asarray(budgets, float) * (1 + _COST_TOLERANCE)
        order = np.argsort(self.costs, kind="stable")
        ends = np.searchsorted(self.costs[order], budgets, "right")
        values, latest_indices = np.append(self.values, initial_value), np.full(self.run_count, -1)
        sorted_values = np.empty((len(budgets), self.run_count))
        for row, point_indices in zip(sorted_values, np.split(order, ends), strict=False):
            np.maximum.at(latest_indices, self.run_indices[point_indices], point_indices)
            row[:] = values[latest_indices]
        sorted_values.sort(axis=1)  # NaN sorts last.
        positions = np.outer(probabilities, np.maximum((~np.isnan(sorted_values)).sum(axis=1) - 1, 0))
        rows = np.arange(len(budgets))
        lower, upper = (sorted_values[rows, rounded(positions).astype(int)] for rounded in (np.floor, np.ceil))
        with np.errstate(invalid="ignore"):
            return np.where(lower == upper, lower, lower + (upper - lower) * (positions % 1))
