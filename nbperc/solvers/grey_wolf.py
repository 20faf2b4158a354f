"""The grey wolf optimiser (Mirjalili, Mirjalili and Lewis, 2014)."""

from typing import Any, ClassVar

import numpy as np

from nbperc.jit.compiler import njit
from nbperc.kernels.arrays import copy_array, fill_array
from nbperc.network.objective import Objective
from nbperc.solvers.base import MAX_COUNT
from nbperc.solvers.population import clip_to_bound
from nbperc.solvers.schedule import ScheduledSolver, advance_schedule
from nbperc.utils.options import option


class GWO(ScheduledSolver):
    """Grey wolf optimiser: members move towards the three best points so far. It has centre bias.

    For each coordinate of a member x and each leader L, with A uniform in [−a, a) and C uniform in [0, 2)::

        y = L − A·|C·L − x|

    The coordinate becomes the mean of the three y, whether or not that lowers the loss. The coefficient a falls
    linearly to 0. The step |C·L − x| vanishes only at the origin, so the search favours weights near 0.
    """

    name = "gwo"
    vectors = 1

    population: int = option(30, "population size", least=3, most=MAX_COUNT)
    amplitude: float = option(2.0, "initial value of the coefficient a", above=0)

    tuning: ClassVar[dict] = {"population": (8, 100), "amplitude": (0.5, 3.0)}

    def start(self, objective: Objective) -> None:
        self.members = self.first_population(objective)
        self.leaders, self.leader_fitness = self.members[:3], np.full(3, np.inf)
        self.fitness, self.thresholds = np.full((2, self.population), np.inf)
        self.uniform_draws = np.empty((3, 2, objective.size))

    @njit
    def step(self, objective: Objective) -> None:
        x, L, r = self.members, self.leaders, self.uniform_draws
        update_leaders(self, objective)
        a = self.amplitude * (1 - advance_schedule(self, objective))
        for i in range(len(x)):
            objective.random.fill_uniform(r)
            for j in range(objective.size):
                total = 0.0
                for k in range(3):
                    A, C = a * (2 * r[k, 0, j] - 1), 2 * r[k, 1, j]
                    total += L[k, j] - A * abs(C * L[k, j] - x[i, j])
                x[i, j] = total / 3
        clip_to_bound(x, self.bound)


@njit
def update_leaders(state: Any, objective: Objective) -> None:
    """Evaluate `state.members`, and keep the best points so far in `state.leaders`, in order of fitness."""
    leaders, leader_fitness = state.leaders, state.leader_fitness
    fill_array(state.thresholds, leader_fitness[-1])
    objective.fitness_below(state.members, state.thresholds, state.fitness)
    for i, fitness in enumerate(state.fitness):
        rank = len(leaders) - 1
        if fitness < leader_fitness[rank]:
            while rank > 0 and fitness < leader_fitness[rank - 1]:
                copy_array(leaders[rank], leaders[rank - 1])
                leader_fitness[rank] = leader_fitness[rank - 1]
                rank -= 1
            copy_array(leaders[rank], state.members[i])
            leader_fitness[rank] = fitness
