"""A shifted ellipsoid in the form of a linear network, on which solvers and their oracles can be compared."""

import numpy as np
from scipy import stats

from tests.network.reference import ReferenceNetwork
from tests.solvers.cases import fit_regressor, get_model_weights

SIGNIFICANCE_LEVEL = 0.01
SEED_COUNT = 15


class ShiftedEllipsoid:
    """f(w) = ½·Σ (scales·(w − optimum))², which equals the objective value of `network`. The last scale is 1."""

    def __init__(self, optimum):
        self.optimum, input_count = np.asarray(optimum), len(optimum) - 1
        self.scales = np.geomspace(3, 1, len(optimum))
        half = np.diag(self.scales[:-1]) * np.sqrt(input_count)
        X = np.r_[half, -half]  # The columns are orthogonal to each other and to the bias column.
        self.network = ReferenceNetwork(X, (X @ self.optimum[:-1] + self.optimum[-1])[:, None], (), "tanh")

    def __call__(self, weights):
        return float(np.sum((self.scales * (np.ravel(weights) - self.optimum)) ** 2) / 2)

    def measure_solver(self, spec, max_passes):
        """Return the final value for each seed. The initial weights are uniform within ±1."""
        models = (
            fit_regressor(spec, self.network, max_passes=max_passes, random_state=seed) for seed in range(SEED_COUNT)
        )
        return [self(get_model_weights(model)) for model in models]


def is_same_distribution(actual_values, expected_values):
    return stats.mannwhitneyu(actual_values, expected_values).pvalue > SIGNIFICANCE_LEVEL
