"""The artificial bee colony algorithm (Karaboga and Basturk, 2007)."""

from typing import ClassVar

import numpy as np

from nbperc.jit.compiler import njit
from nbperc.kernels.arrays import Array, copy_array, fill_array
from nbperc.kernels.random import Random, draw_index_excluding
from nbperc.network.objective import Objective
from nbperc.solvers.base import MAX_COUNT
from nbperc.solvers.population import PopulationSolver, clip_to_bound
from nbperc.utils.options import option

_NOT_PENDING = -1


class ABC(PopulationSolver):
    """Artificial bee colony: greedy changes to one weight at a time, scaled by the difference between two members.

    A trial for member x changes one random coordinate j, using another random member x_k and φ uniform in [−1, 1)::

        x_j + φ·(x_j − x_kj)

    It replaces x if its loss f is lower. An iteration makes one trial per member (employed bees), and as many on
    members drawn in proportion to 1/(1 + f) (onlookers). A member with `limit` consecutive failures is redrawn (scout).
    """

    name = "abc"
    patience = 1000  # An iteration of the default colony changes at most six weights.
    vectors = 2

    population: int = option(3, "number of food sources, which is half the colony size", least=2, most=MAX_COUNT)
    limit: int | None = option(
        None, "failed trials before a member is redrawn; by default population·N for N weights", least=1, most=MAX_COUNT
    )

    tuning: ClassVar[dict] = {"population": (2, 40), "limit": (20, 5000)}

    def start(self, objective: Objective) -> None:
        self.limit = self.limit or self.population * objective.size
        self.members = self.trials = self.first_population(objective)
        self.fitness, self.trial_fitness, self.thresholds = np.empty((3, self.population))
        self.failure_counts, self.pending_coordinates, self.onlooker_sources = np.zeros((3, self.population), np.int64)
        self.employed_sources = np.arange(self.population)
        self.is_first_step = True

    @njit
    def step(self, objective: Objective) -> None:
        x, failure_counts = self.members, self.failure_counts
        if self.is_first_step:
            objective.fitness(x, self.fitness)
            self.is_first_step = False
            return

        scout = 0  # The scout phase of the previous iteration runs here, so that this step's cost is known in advance.
        for i in range(len(x)):
            if failure_counts[i] > failure_counts[scout]:
                scout = i
        has_scout = failure_counts[scout] >= self.limit
        objective.require_budget((2 * len(x) + has_scout) * objective.rows)
        if has_scout:
            objective.draw(x[scout])
            clip_to_bound(x[scout], self.bound)
            objective.fitness(x[scout : scout + 1], self.fitness[scout : scout + 1])
            failure_counts[scout] = 0

        _run_trials(self, objective, self.employed_sources)
        _draw_onlooker_sources(self.fitness, objective.random, self.onlooker_sources)
        _run_trials(self, objective, self.onlooker_sources)


@njit
def _draw_onlooker_sources(fitness: Array, random: Random, sources: Array) -> None:
    """Fill `sources` with independent member indices, drawn with probabilities proportional to 1/(1 + fitness)."""
    total = 0.0
    for f in fitness:
        total += 1 / (1 + f)
    for t in range(len(sources)):
        i, remainder = 0, total * random.uniform() - 1 / (1 + fitness[0])
        while remainder >= 0 and i < len(fitness) - 1:
            i += 1
            remainder -= 1 / (1 + fitness[i])
        sources[t] = i


@njit
def _run_trials(state: ABC, objective: Objective, sources: Array) -> None:
    """Make one trial for each index in `sources`, with the same result as evaluating them one at a time.

    Trials are evaluated in parallel batches. A batch ends when a trial reads a weight that a pending trial may change.
    """
    x, trials, pending, random = state.members, state.trials, state.pending_coordinates, objective.random
    fill_array(pending, _NOT_PENDING)
    batch_start = 0
    for t, i in enumerate(sources):
        j, k = random.integer(objective.size), draw_index_excluding(random, len(x), i, i, i)
        if pending[i] != _NOT_PENDING or pending[k] == j:
            _select_trials(state, objective, sources, batch_start, t)
            batch_start = t
        copy_array(trials[t], x[i])
        trials[t, j] = min(max(x[i, j] + (2 * random.uniform() - 1) * (x[i, j] - x[k, j]), -state.bound), state.bound)
        state.thresholds[t], pending[i] = state.fitness[i], j
    _select_trials(state, objective, sources, batch_start, len(sources))


@njit
def _select_trials(state: ABC, objective: Objective, sources: Array, start: int, stop: int) -> None:
    """Evaluate the trials start:stop, and accept those that improve on their sources."""
    objective.fitness_below(state.trials[start:stop], state.thresholds[start:stop], state.trial_fitness[start:stop])
    for t in range(start, stop):
        i = sources[t]
        j = state.pending_coordinates[i]
        state.pending_coordinates[i] = _NOT_PENDING
        state.failure_counts[i] += 1
        if state.trial_fitness[t] < state.fitness[i]:
            state.members[i, j], state.fitness[i] = state.trials[t, j], state.trial_fitness[t]
            state.failure_counts[i] = 0
