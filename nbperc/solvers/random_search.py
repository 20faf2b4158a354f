"""Random search: the baseline for the other population solvers."""

import numpy as np

from nbperc.jit.compiler import njit
from nbperc.kernels.arrays import fill_array
from nbperc.network.objective import Objective
from nbperc.solvers.population import PopulationSolver, clip_to_bound, draw_members


class RandomSearch(PopulationSolver):
    """Random search, which draws every generation independently from the network's initialisation."""

    name = "random-search"
    vectors = 1

    def start(self, objective: Objective) -> None:
        self.members = self.first_population(objective)
        self.fitness, self.thresholds = np.full((2, self.population), np.inf)

    @njit
    def step(self, objective: Objective) -> None:
        objective.fitness_below(self.members, self.thresholds, self.fitness)
        fill_array(self.thresholds, objective.search.best_fitness)
        draw_members(objective, self.members)
        clip_to_bound(self.members, self.bound)
