"""Simulated annealing for continuous variables (Corana, Marchesi, Martini and Ridella, 1987)."""

import math
from typing import ClassVar

import numpy as np

from nbperc.jit.compiler import njit
from nbperc.kernels.arrays import copy_array
from nbperc.network.objective import Objective
from nbperc.solvers.base import MAX_COUNT
from nbperc.solvers.schedule import ScheduledSolver, advance_schedule
from nbperc.utils.options import option


class Annealing(ScheduledSolver):
    """Simulated annealing that changes one weight at a time, with an adaptive step size for each weight.

    It cycles through the coordinates j, proposes a value uniform within x_j ± v_j, and accepts it with probability
    min(1, exp(−Δf/T)). Every `cycles` cycles, the acceptance ratio ρ_j adjusts the step size::

        v_j ← v_j·(1 + 5·(ρ_j − 0.6))   if ρ_j > 0.6
        v_j ← v_j/(1 + 5·(0.4 − ρ_j))   if ρ_j < 0.4

    The first iteration runs at T = 0 and measures the mean |Δf|, which is the unit of T. By default T then falls
    geometrically over the budget, because the paper's cooling needs at least 100·N² passes per temperature.
    """

    name = "annealing"
    vectors = 4

    population: int = option(1, "number of independent chains, evaluated in parallel", least=1, most=MAX_COUNT)
    moves: int = option(40, "number of proposals per chain and iteration", least=1, most=MAX_COUNT)
    step_size: float = option(1.0, "initial and maximum step size v", above=0)
    cycles: int = option(20, "number of cycles between adjustments of v", least=1, most=MAX_COUNT)
    temperature: float = option(0.03, "initial T, as a multiple of the mean |Δf| of the first iteration", least=0)
    final_ratio: float = option(0.001, "final T as a fraction of the initial T", above=0, most=1)
    cooling: float | None = option(
        None,
        "use the paper's schedule: every max(100, 5N) adjustments, multiply T by this (0.85) and return to the best",
        above=0,
        most=1,
    )

    tuning: ClassVar[dict] = {"step_size": (0.1, 5.0), "cycles": (4, 40), "temperature": (1e-4, 1.0)}

    def start(self, objective: Objective) -> None:
        self.members = self.trials = self.first_population(objective)
        self.fitness, self.trial_fitness, self.thresholds = np.empty((3, self.population))
        self.step_sizes = np.full(self.members.shape, self.step_size)
        self.acceptance_counts = np.zeros(self.members.shape)
        self.cooling = self.cooling or 0.0
        self.moves_per_temperature = float(max(100, 5 * objective.size) * self.cycles * objective.size)
        self.temperature_unit = np.nan
        self.move_count = 0

    @njit
    def step(self, objective: Objective) -> None:
        x, trials, v, fitness, random = self.members, self.trials, self.step_sizes, self.fitness, objective.random
        is_first_step = math.isnan(self.temperature_unit)
        objective.require_budget(len(x) * float(self.moves + is_first_step) * objective.rows)
        if is_first_step:
            objective.fitness(x, fitness)
        tau = advance_schedule(self, objective)
        change_sum = 0.0
        for _ in range(self.moves):
            j = self.move_count % objective.size
            T = 0.0 if is_first_step else _compute_temperature(self, tau)
            for i in range(len(x)):
                low, high = max(x[i, j] - v[i, j], -self.bound), min(x[i, j] + v[i, j], self.bound)
                trials[i, j] = low + (high - low) * random.uniform()
                # The Metropolis test u ≤ exp(−Δf/T), as a threshold on the proposal's loss.
                self.thresholds[i] = fitness[i] - T * math.log(1 - random.uniform())
            if is_first_step:
                objective.fitness(trials, self.trial_fitness)
            else:
                objective.fitness_below(trials, self.thresholds, self.trial_fitness)
            for i, trial_fitness in enumerate(self.trial_fitness):
                change = abs(trial_fitness - fitness[i])
                change_sum += change if change < np.inf else 0.0
                if trial_fitness <= self.thresholds[i]:
                    x[i, j], fitness[i] = trials[i, j], trial_fitness
                    self.acceptance_counts[i, j] += 1
                trials[i, j] = x[i, j]
            self.move_count += 1
            if self.move_count % (self.cycles * objective.size) == 0:
                _adjust_step_sizes(self)
                if self.cooling and self.move_count % self.moves_per_temperature == 0:
                    _return_to_best(self, objective)
        if is_first_step:
            self.temperature_unit = change_sum / (self.moves * len(x))


@njit
def _compute_temperature(state: Annealing, tau: float) -> float:
    if state.cooling:
        fraction = state.cooling ** (state.move_count // state.moves_per_temperature)
    else:
        fraction = state.final_ratio**tau
    return state.temperature * state.temperature_unit * fraction


@njit
def _adjust_step_sizes(state: Annealing) -> None:
    v, acceptance_counts = state.step_sizes, state.acceptance_counts
    for i in range(v.shape[0]):
        for j in range(v.shape[1]):
            rho = acceptance_counts[i, j] / state.cycles
            factor = (1 + 5 * max(0.0, rho - 0.6)) / (1 + 5 * max(0.0, 0.4 - rho))
            v[i, j], acceptance_counts[i, j] = min(v[i, j] * factor, state.step_size), 0.0


@njit
def _return_to_best(state: Annealing, objective: Objective) -> None:
    for i in range(len(state.members)):
        copy_array(state.members[i], objective.weights)
        copy_array(state.trials[i], objective.weights)
        state.fitness[i] = objective.search.best_fitness
