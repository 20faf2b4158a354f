"""The grey wolf optimiser (Mirjalili, Mirjalili and Lewis, 2014): nbperc compare pso lm grey_wolf.py:GreyWolf"""

import numpy as np

from nbperc.solvers import PopulationSolver, option


class GreyWolf(PopulationSolver):
    """Move each member to the mean of points sampled near the three best positions."""

    population: int = option(30, "number of members", least=3)
    hunt: int = option(330, "generations over which the coefficient `a` falls from 2 to 0", least=1)

    def start(self, objective):
        self.positions = self.first_population(objective)
        self.fitness = np.zeros(self.population)
        self.best_positions = self.positions[:3]
        self.best_fitness = np.full(3, np.inf)
        self.uniforms = np.zeros((2, 3, objective.size))
        self.generation = 0

    def step(self, objective):
        positions, best_positions, uniforms = self.positions, self.best_positions, self.uniforms
        objective.fitness(positions, self.fitness)
        for i in range(self.population):
            worst_index = np.argmax(self.best_fitness)
            if self.fitness[i] < self.best_fitness[worst_index]:
                self.best_fitness[worst_index] = self.fitness[i]
                for j in range(objective.size):
                    best_positions[worst_index, j] = positions[i, j]

        a = 2 * max(0.0, 1 - self.generation / self.hunt)
        for position in positions:
            objective.random.fill_uniform(uniforms)
            for j in range(objective.size):
                total = 0.0
                for k in range(3):
                    A, C = a * (2 * uniforms[0, k, j] - 1), 2 * uniforms[1, k, j]
                    total += best_positions[k, j] - A * abs(C * best_positions[k, j] - position[j])
                position[j] = total / 3
        self.generation += 1
