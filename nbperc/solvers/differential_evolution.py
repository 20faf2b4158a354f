"""Differential evolution, rand/1/bin (Storn and Price, 1997)."""

from typing import ClassVar

import numpy as np

from nbperc.jit.compiler import njit
from nbperc.kernels.arrays import copy_array
from nbperc.kernels.random import draw_index_excluding
from nbperc.network.objective import Objective
from nbperc.solvers.base import MAX_COUNT
from nbperc.solvers.population import PopulationSolver, clip_to_bound
from nbperc.utils.options import option


class DE(PopulationSolver):
    """Differential evolution with rand/1 mutation, binomial crossover and greedy selection.

    For each member x_i, three other distinct members give the mutant x_a + F·(x_b − x_c). The trial vector takes each
    coordinate from the mutant with probability CR, and otherwise from x_i. It replaces x_i unless its loss is higher.

    The defaults suit a budget of about 10,000 passes. The classic settings are `population=50, mutation=0.8`.
    """

    name = "de"
    patience = 1000  # The best member can stay unchanged for hundreds of generations while the others improve.
    vectors = 2

    population: int = option(20, "population size", least=4, most=MAX_COUNT)
    mutation: float = option(0.6, "differential weight F", least=0)
    crossover: float = option(0.9, "crossover probability CR", least=0, most=1)

    tuning: ClassVar[dict] = {"population": (15, 100), "mutation": (0.2, 0.9), "crossover": (0.1, 1.0)}

    def start(self, objective: Objective) -> None:
        self.members = self.trials = self.first_population(objective)
        self.fitness, self.trial_fitness = np.full((2, self.population), np.inf)
        self.crossover_draws = np.empty(objective.size)

    @njit
    def step(self, objective: Objective) -> None:
        x, trials, crossover_draws, random = self.members, self.trials, self.crossover_draws, objective.random
        objective.fitness_below(trials, self.fitness, self.trial_fitness)
        for i in range(len(x)):
            if self.trial_fitness[i] <= self.fitness[i]:
                self.fitness[i] = self.trial_fitness[i]
                copy_array(x[i], trials[i])

        F, CR = self.mutation, self.crossover
        for i in range(len(x)):
            a = draw_index_excluding(random, len(x), i, i, i)
            b = draw_index_excluding(random, len(x), i, a, a)
            c = draw_index_excluding(random, len(x), i, a, b)
            random.fill_uniform(crossover_draws)
            crossover_draws[random.integer(objective.size)] = -1.0  # At least one coordinate comes from the mutant.
            for j in range(objective.size):
                mutant = x[a, j] + F * (x[b, j] - x[c, j])
                trials[i, j] = mutant if crossover_draws[j] < CR else x[i, j]
        clip_to_bound(trials, self.bound)
