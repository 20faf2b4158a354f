"""The competitive swarm optimiser (Cheng and Jin, 2015)."""

from typing import ClassVar

import numpy as np

from nbperc.jit.compiler import njit
from nbperc.kernels.arrays import add_scaled, fill_array
from nbperc.network.objective import Objective
from nbperc.solvers.base import MAX_COUNT
from nbperc.solvers.population import PopulationSolver
from nbperc.utils.options import option


class CSO(PopulationSolver):
    """Competitive swarm optimiser: particles compete in random pairs, and each loser learns from its winner.

    For a loser with position x and velocity v, its winner's position x_w and the swarm's mean position x̄::

        v ← r₁·v + r₂·(x_w − x) + φ·r₃·(x̄ − x)
        x ← x + v

    The factors r are uniform in [0, 1), and are drawn for each component. Only the losers are evaluated again.
    """

    name = "cso"
    vectors = 3

    population: int = option(40, "population size; 100 or more in the paper", least=2, most=MAX_COUNT)
    social: float = option(0.0, "coefficient φ of the attraction to the mean position", least=0)

    tuning: ClassVar[dict] = {"population": (20, 250), "social": [0.0, 0.05, 0.1, 0.2]}

    def start(self, objective: Objective) -> None:
        pair_count = self.population // 2
        self.members = self.first_population(objective)
        self.velocity = np.zeros(self.members.shape)
        self.mean = np.zeros(objective.size)
        self.fitness = np.empty(self.population)
        self.order = np.arange(self.population)  # Pair k is order[k] and order[pair_count + k].
        self.loser_indices = np.arange(pair_count)
        self.losers, self.loser_fitness = np.empty((pair_count, objective.size)), np.empty(pair_count)
        self.uniform_draws = np.zeros((3, objective.size))
        self.is_first_step = True

    @njit
    def step(self, objective: Objective) -> None:
        x, v, r, mean, fitness = self.members, self.velocity, self.uniform_draws, self.mean, self.fitness
        losers, phi, bound = self.losers, self.social, self.bound
        if self.is_first_step:
            objective.fitness(x, fitness)
            self.is_first_step = False
        else:
            objective.fitness(losers, self.loser_fitness)
            for k in range(len(losers)):
                fitness[self.loser_indices[k]] = self.loser_fitness[k]

        if phi > 0:
            fill_array(mean, 0.0)
            for i in range(len(x)):
                add_scaled(mean, 1 / len(x), x[i])
        objective.random.shuffle(self.order)
        for k in range(len(losers)):
            first, second = self.order[k], self.order[len(losers) + k]
            winner, i = (first, second) if fitness[first] < fitness[second] else (second, first)
            self.loser_indices[k] = i
            objective.random.fill_uniform(r[: 3 if phi > 0 else 2])
            for j in range(objective.size):
                attraction = r[1, j] * (x[winner, j] - x[i, j]) + phi * r[2, j] * (mean[j] - x[i, j])
                v[i, j] = r[0, j] * v[i, j] + attraction
            for j in range(objective.size):
                x[i, j] = losers[k, j] = min(max(x[i, j] + v[i, j], -bound), bound)
