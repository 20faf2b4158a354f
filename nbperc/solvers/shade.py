"""Adaptive differential evolution with an archive.

The variants are JADE (Zhang and Sanderson, 2009), SHADE (Tanabe and Fukunaga, 2013), L-SHADE (Tanabe and Fukunaga,
2014) and jSO (Brest, Maučec and Bošković, 2017).
"""

import math
from typing import ClassVar, Literal, NamedTuple

import numpy as np

from nbperc.jit.compiler import njit
from nbperc.kernels.arrays import copy_array
from nbperc.kernels.random import Random, draw_index_excluding
from nbperc.network.objective import Objective
from nbperc.solvers.base import MAX_COUNT
from nbperc.solvers.population import rank_best_members
from nbperc.solvers.schedule import ScheduledSolver, advance_schedule
from nbperc.utils.options import option


class _Preset(NamedTuple):
    population: int  # For _NOMINAL_PASSES. The other fields are the papers' settings.
    memory: int
    best_fraction: float
    archive: float
    mean_f: float
    mean_cr: float
    learning_rate: float  # The weight of a generation's successes in the updated memory entry.


_PRESETS = {
    "jade": _Preset(25, 1, 0.05, 1.0, 0.5, 0.5, 0.1),
    "shade": _Preset(25, 100, 0.2, 1.0, 0.5, 0.5, 1.0),
    "lshade": _Preset(50, 6, 0.11, 2.6, 0.5, 0.5, 1.0),
    "jso": _Preset(50, 5, 0.25, 1.0, 0.3, 0.8, 0.5),
}
_JADE, _SHADE, _LSHADE, _JSO = range(4)
_NOMINAL_PASSES = 10_000
_MAX_POPULATION_FACTOR = 8
_MIN_POPULATION = 4
_TERMINAL_CR = -1.0  # The papers' ⊥: a memory entry that yields CR = 0 for the rest of the run.


class SHADE(ScheduledSolver):
    """Differential evolution that adapts F and CR from their successful values: JADE, SHADE, L-SHADE or jSO.

    Each member x draws F and CR around a random entry of the memory. With x_best among the best p·P members, another
    member x_r₁, and x_r₂ from the population or the archive of replaced parents, the mutant is::

        x + F_w·(x_best − x) + F·(x_r₁ − x_r₂)

    F_w equals F except in jSO. Crossover and selection are those of `DE`. L-SHADE and jSO also shrink the population
    linearly to 4, by deleting the worst members.
    """

    name = "shade"

    variant: Literal["jade", "shade", "lshade", "jso"] = option("shade", "adaptation rules and default settings")
    population: int | None = option(  # type: ignore[assignment]
        None,
        "initial population size P; by default 25 (jade, shade) or 50, times √(max_passes/10,000) if that is set",
        least=_MIN_POPULATION,
        most=MAX_COUNT,
    )
    memory: int | None = option(
        None,
        "memory size H; by default 1 (jade), 100 (shade), 6 (lshade), 5 (jso)",
        least=1,
        most=10_000,
    )
    best_fraction: float | None = option(
        None, "p, or its maximum; by default 0.05 (jade), 0.2 (shade), 0.11 (lshade), 0.25 (jso)", above=0, most=1
    )
    archive: float | None = option(
        None, "archive capacity as a multiple of P; by default 2.6 (lshade) or 1", least=0, most=100
    )

    tuning: ClassVar[dict] = {"population": (10, 150), "memory": (2, 100), "best_fraction": (0.05, 0.5)}

    def estimate_state_size(self, weight_count: int) -> int:
        preset = _PRESETS[self.variant]
        population = self.population or _MAX_POPULATION_FACTOR * preset.population
        archive = preset.archive if self.archive is None else self.archive
        return math.ceil(3 + archive) * population * weight_count

    def start(self, objective: Objective) -> None:
        preset = _PRESETS[self.variant]
        self.variant_index = list(_PRESETS).index(self.variant)
        budget_ratio = objective.pass_budget / _NOMINAL_PASSES if objective.pass_budget < np.inf else 1
        default_population = round(preset.population * min(math.sqrt(budget_ratio), _MAX_POPULATION_FACTOR))
        self.population = self.population or max(_MIN_POPULATION, default_population)
        self.initial_count = self.member_count = self.population
        self.memory_size = self.memory or preset.memory
        self.max_p = self.best_fraction or preset.best_fraction
        self.archive_rate = preset.archive if self.archive is None else self.archive
        self.learning_rate = preset.learning_rate

        self.members = self.trials = self.first_population(objective)
        self.fitness, self.trial_fitness, self.f, self.cr = np.full((4, self.population), np.inf)
        self.ranking = np.arange(self.population)
        self.archived = np.empty((round(self.archive_rate * self.population) + self.population, objective.size))
        self.mean_f, self.mean_cr = np.full(self.memory_size, preset.mean_f), np.full(self.memory_size, preset.mean_cr)
        self.crossover_draws = np.empty(objective.size)
        self.archive_count = self.memory_index = 0

    @njit
    def step(self, objective: Objective) -> None:
        x, trials, crossover_draws, random = self.members, self.trials, self.crossover_draws, objective.random
        P, bound = self.member_count, self.bound
        objective.fitness_below(trials[:P], self.fitness[:P], self.trial_fitness[:P])
        tau = advance_schedule(self, objective)
        _select_trials(self)
        if self.variant_index >= _LSHADE:
            _remove_worst_members(self, round(self.initial_count + (_MIN_POPULATION - self.initial_count) * tau))
        _trim_archive(self, random)

        P = self.member_count
        rank_best_members(self.fitness[:P], self.ranking[:P], max(2, round(self.max_p * P)))
        for i in range(P):
            F, F_w, CR, p = _draw_parameters(self, random, tau)
            self.f[i], self.cr[i] = F, CR
            x_best = x[self.ranking[random.integer(max(2, round(p * P)))]]
            r1 = draw_index_excluding(random, P, i, i, i)
            r2 = draw_index_excluding(random, P + self.archive_count, i, r1, r1)
            x_r2 = x[r2] if r2 < P else self.archived[r2 - P]
            random.fill_uniform(crossover_draws)
            crossover_draws[random.integer(objective.size)] = -1.0  # At least one coordinate comes from the mutant.
            for j in range(objective.size):
                parent = x[i, j]
                mutant = parent + F_w * (x_best[j] - parent) + F * (x[r1, j] - x_r2[j])
                mutant = mutant if abs(mutant) <= bound else (math.copysign(bound, mutant) + parent) / 2
                trials[i, j] = mutant if crossover_draws[j] < CR else parent


@njit
def _draw_parameters(state: SHADE, random: Random, tau: float) -> tuple[float, float, float, float]:
    """Return F, F_w, CR and p for one trial."""
    h, p = random.integer(state.memory_size), state.max_p
    is_fixed_entry = state.variant_index == _JSO and h == state.memory_size - 1
    mean_f, mean_cr = (0.9, 0.9) if is_fixed_entry else (state.mean_f[h], state.mean_cr[h])
    CR = 0.0 if mean_cr == _TERMINAL_CR else min(max(mean_cr + 0.1 * random.normal(), 0.0), 1.0)
    F = 0.0
    while F <= 0:
        F = min(mean_f + 0.1 * math.tan(math.pi * (random.uniform() - 0.5)), 1.0)  # Cauchy distribution.
    if state.variant_index == _SHADE:
        p += (min(p, 2 / state.member_count) - p) * random.uniform()
    if state.variant_index != _JSO:
        return F, F, CR, p
    CR = max(CR, 0.7 if tau < 0.25 else 0.6 if tau < 0.5 else 0.0)
    F = min(F, 0.7 if tau < 0.6 else 1.0)
    return F, F * (0.7 if tau < 0.2 else 0.8 if tau < 0.4 else 1.2), CR, p * (1 - tau / 2)


@njit
def _select_trials(state: SHADE) -> None:
    """Replace parents with trials that are no worse. Archive the improved parents, and update one memory entry."""
    weight_sum = f_sum = f_square_sum = cr_sum = cr_square_sum = 0.0
    for i in range(state.member_count):
        improvement = state.fitness[i] - state.trial_fitness[i]
        if 0 < improvement < np.inf:  # It is infinite for the initial population.
            copy_array(state.archived[state.archive_count], state.members[i])
            state.archive_count += 1
            weight, F, CR = 1.0 if state.variant_index == _JADE else improvement, state.f[i], state.cr[i]
            weight_sum += weight
            f_sum, f_square_sum = f_sum + weight * F, f_square_sum + weight * F * F
            cr_sum, cr_square_sum = cr_sum + weight * CR, cr_square_sum + weight * CR * CR
        if improvement >= 0:
            copy_array(state.members[i], state.trials[i])
            state.fitness[i] = state.trial_fitness[i]
    if f_sum == 0:
        return

    h, c, mean_f, mean_cr = state.memory_index, state.learning_rate, state.mean_f, state.mean_cr
    mean_f[h] += c * (f_square_sum / f_sum - mean_f[h])  # The quotient is the Lehmer mean.
    if state.variant_index < _LSHADE:
        mean_cr[h] += c * (cr_sum / weight_sum - mean_cr[h])
    elif cr_sum == 0 or mean_cr[h] == _TERMINAL_CR:
        mean_cr[h] = _TERMINAL_CR
    else:
        mean_cr[h] += c * (cr_square_sum / cr_sum - mean_cr[h])
    state.memory_index = (h + 1) % state.memory_size


@njit
def _remove_worst_members(state: SHADE, remaining_count: int) -> None:
    fitness = state.fitness
    while state.member_count > remaining_count:
        state.member_count -= 1
        worst = last = state.member_count
        for i in range(last):
            if fitness[i] > fitness[worst]:
                worst = i
        copy_array(state.members[worst], state.members[last])
        fitness[worst] = fitness[last]


@njit
def _trim_archive(state: SHADE, random: Random) -> None:
    """Delete random entries until the archive is within its capacity."""
    while state.archive_count > round(state.archive_rate * state.member_count):
        index = random.integer(state.archive_count)
        state.archive_count -= 1
        copy_array(state.archived[index], state.archived[state.archive_count])
