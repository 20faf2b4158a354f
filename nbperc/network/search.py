"""The state of an objective that persists between calls to `fit`: the weights, the cost, and the last evaluation."""

import numpy as np

from nbperc.jit.compiler import njit
from nbperc.jit.struct import Struct
from nbperc.jit.views import make_view
from nbperc.kernels.arrays import Array
from nbperc.kernels.random import Random
from nbperc.network.series import SeriesLog

# Costs in passes. A gradient takes three multiplications per weight: forward, backward, and for the weight's own entry.
LOSS_PASSES, GRADIENT_PASSES = 1, 3
_MAX_WEIGHT = 1e154  # The square of a larger weight may overflow.


class SearchState(Struct):
    """The current weights, the cost charged so far, and a cache of the last evaluation.

    `points` holds two weight vectors: `cached_index` selects the one that was evaluated last, and `observed_index` the
    one that the training loop observed last. The indices are often equal, which saves a copy of the weights.
    """

    def __init__(self, weights: Array, random: Random) -> None:
        points = np.empty((2, len(weights)))
        points.fill(np.nan)
        super().__init__(
            weights=weights,
            free_mask=np.ones(len(weights)),
            points=points,
            gradient_sum=np.zeros(len(weights)),  # Summed over the rows, and without the weight decay.
            random=random,
            series=SeriesLog(),
            iteration=0,
            rows_charged=0,
            seconds=0.0,
            uses_progress=False,  # Whether the solver has read `Objective.progress` or `pass_budget`.
            best_fitness=np.inf,
            weight_bound=np.inf,  # A population solver's `bound`.
            cached_index=0,
            observed_index=0,
            value=np.nan,
            loss=np.nan,
            cached_passes=0,  # GRADIENT_PASSES if the cache includes the gradient, LOSS_PASSES if only the value.
            charged_passes=0,  # The part of `cached_passes` that has been charged to the solver.
            last_request_passes=LOSS_PASSES,
            uncharged_seconds=0.0,  # The duration of the cached evaluation, if the training loop made it.
            seconds_correction=0.0,  # Added to the elapsed time: such evaluations once used, less the loop's own work.
        )

    @njit
    def get_point(self, index: int) -> Array:
        return make_view(self.points, index * len(self.weights), (len(self.weights),))

    @njit
    def cache_evaluation(self, weights: Array, value: float, loss: float, passes: int) -> None:
        """Cache an evaluation. The value becomes NaN if any weight is NaN, or at least `_MAX_WEIGHT` in magnitude."""
        self.cached_index = 1 - self.observed_index
        point = self.get_point(self.cached_index)
        invalid_count = 0
        for i in range(len(point)):
            point[i] = weights[i]
            invalid_count += not abs(weights[i]) < _MAX_WEIGHT
        self.value = np.nan if invalid_count else value
        self.loss, self.cached_passes = loss, passes
