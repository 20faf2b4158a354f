"""Quantum-behaved PSO (Sun, Feng and Xu, 2004), the new solver that study.toml evaluates."""

import numpy as np

from nbperc.solvers import PopulationSolver, option


class QPSO(PopulationSolver):
    """Sample each particle around a random point between its own best position and the swarm's."""

    final_beta: float = option(0.5, "spread at the end of the budget; it starts at 1", above=0)

    def start(self, objective):
        self.x = self.first_population(objective)
        self.best_x = self.x.copy()
        self.fitness = np.zeros(self.population)
        self.best_fitness = np.full(self.population, np.inf)

    def step(self, objective):
        x, best_x, random = self.x, self.best_x, objective.random
        objective.fitness(x, self.fitness)
        improved = self.fitness < self.best_fitness
        for i in np.flatnonzero(improved):
            self.best_fitness[i] = self.fitness[i]
            for j in range(objective.size):
                best_x[i, j] = x[i, j]
        objective.record("success_rate", improved.mean())

        beta = 1 + (self.final_beta - 1) * objective.progress
        for j in range(objective.size):
            mean_best = best_x[:, j].mean()
            for i in range(self.population):
                attractor = best_x[i, j] + random.uniform() * (objective.weights[j] - best_x[i, j])
                distance = -beta * abs(mean_best - x[i, j]) * np.log(1 - random.uniform())
                x[i, j] = attractor + (distance if random.uniform() < 0.5 else -distance)
