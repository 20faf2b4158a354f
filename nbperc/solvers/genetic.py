"""A real-coded genetic algorithm, with the blend crossover (BLX-α) of Eshelman and Schaffer (1993)."""

from typing import ClassVar, Self

import numpy as np

from nbperc.jit.compiler import njit
from nbperc.kernels.arrays import Array, copy_array
from nbperc.kernels.random import Random
from nbperc.network.objective import Objective
from nbperc.solvers.base import MAX_COUNT
from nbperc.solvers.population import PopulationSolver, clip_to_bound, rank_best_members
from nbperc.utils.options import option


class GA(PopulationSolver):
    """Genetic algorithm with elitism, tournament selection, blend crossover and Gaussian mutation.

    The elites are copied to the next generation. Every other child has two parents a and b, and each of its genes is
    a + u·(b − a), with u uniform in [−α, 1 + α]. Without crossover the child is a copy of a. Each gene then mutates
    independently.
    """

    name = "ga"
    vectors = 2

    population: int = option(50, "population size", least=2, most=MAX_COUNT)
    elites: int = option(1, "number of best members copied unchanged to the next generation", least=0, most=MAX_COUNT)
    tournament: int = option(2, "tournament size for selecting each parent", least=1, most=1000)
    crossover: float = option(0.9, "crossover probability per child", least=0, most=1)
    blend: float = option(
        0.5, "α: extension of a gene's range past each parent, as a fraction of their distance", least=0
    )
    mutation: float | None = option(
        None, "mutation probability per gene; by default 1/N for N weights", least=0, most=1
    )
    mutation_scale: float = option(
        0.1, "standard deviation of a mutation, as a fraction of the initial weights' range", least=0
    )

    tuning: ClassVar[dict] = {
        "population": (15, 100),
        "tournament": (2, 6),
        "mutation": (0.003, 0.3),
        "mutation_scale": (0.01, 0.5),
    }

    def validate(self) -> Self:
        validated = super().validate()
        if validated.elites >= validated.population:
            raise ValueError(
                f"ga's elites must be fewer than its population of {validated.population}; got {validated.elites}."
            )
        return validated

    def start(self, objective: Objective) -> None:
        self.mutation = 1 / objective.size if self.mutation is None else self.mutation
        self.members = self.first_population(objective)
        self.mutation_std = self.mutation_scale * np.ptp(self.members[1:])
        self.parents = np.empty_like(self.members)
        self.fitness, self.parent_fitness = np.empty((2, self.population))
        self.ranking = np.arange(self.population)
        self.uniform_draws = np.empty((2, objective.size))  # Row 0 is for crossover, and row 1 for mutation.
        self.evaluated_count = 0  # The number of leading members whose fitness is already known.

    @njit
    def step(self, objective: Objective) -> None:
        members, parents, uniform_draws, random = self.members, self.parents, self.uniform_draws, objective.random
        objective.fitness(members[self.evaluated_count :], self.fitness[self.evaluated_count :])
        for i in range(len(members)):
            copy_array(parents[i], members[i])
        copy_array(self.parent_fitness, self.fitness)

        rank_best_members(self.parent_fitness, self.ranking, self.elites)
        for i in range(self.elites):
            copy_array(members[i], parents[self.ranking[i]])
            self.fitness[i] = self.parent_fitness[self.ranking[i]]
        self.evaluated_count = self.elites

        alpha, mutation = self.blend, self.mutation
        for i in range(self.elites, len(members)):
            child = members[i]
            parent_a = parents[select_by_tournament(self.parent_fitness, self.tournament, random)]
            parent_b = parents[select_by_tournament(self.parent_fitness, self.tournament, random)]
            if random.uniform() >= self.crossover:
                parent_b = parent_a
            random.fill_uniform(uniform_draws)
            for j in range(objective.size):
                child[j] = parent_a[j] + (uniform_draws[0, j] * (1 + 2 * alpha) - alpha) * (parent_b[j] - parent_a[j])
            for j in range(objective.size):
                if uniform_draws[1, j] < mutation:
                    child[j] += self.mutation_std * random.normal()
        clip_to_bound(members, self.bound)


@njit
def select_by_tournament(fitness: Array, tournament_size: int, random: Random) -> int:
    """Return the index with the lowest fitness among `tournament_size` indices drawn with replacement."""
    best_index = random.integer(len(fitness))
    for _ in range(tournament_size - 1):
        index = random.integer(len(fitness))
        if fitness[index] < fitness[best_index]:
            best_index = index
    return best_index
