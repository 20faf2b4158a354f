"""Particle swarm optimisation (Kennedy and Eberhart, 1995).

It uses linearly decreasing inertia (Shi and Eberhart, 1998) or constriction (Clerc and Kennedy, 2002), with the
neighbourhood topologies of Kennedy and Mendes (2002).
"""

import math
from typing import ClassVar, Literal

import numpy as np
from numba import prange, types

from nbperc.jit.compiler import njit, njit_parallel
from nbperc.kernels.arrays import Array, copy_array
from nbperc.network.objective import Objective
from nbperc.solvers.base import MAX_COUNT, Solver
from nbperc.solvers.population import PopulationSolver
from nbperc.utils.options import option

_CHI = 2 / abs(2 - 4.1 - math.sqrt(4.1**2 - 4 * 4.1))  # The constriction coefficient χ for φ = 2.05 + 2.05.
# (initial w, final w, c₁ = c₂) by variant. Constriction is the inertia form with w = χ and c = 2.05·χ.
_VARIANT_DEFAULTS = {"constriction": (_CHI, _CHI, _CHI * 2.05), "inertia": (0.9, 0.4, 2.0)}
_BOUNDARY_MODES = "clip", "reflect", "redraw", "wrap"
_CLIP, _REFLECT, _REDRAW, _WRAP = range(4)
_MIN_COMPONENTS_PER_WORKER = 1500  # Moving fewer takes less time than entering a `prange`.


class PSO(PopulationSolver):
    """Particle swarm optimisation: each particle accelerates towards its personal best and its neighbourhood's best.

    For a particle with position x, velocity v, personal best p and neighbourhood best g::

        v ← w·v + c₁·r₁·(p − x) + c₂·r₂·(g − x)
        x ← x + v

    The factors r₁ and r₂ are uniform in [0, 1), and are drawn independently for each component.
    """

    name = "pso"
    vectors = 5

    variant: Literal["constriction", "inertia"] = option("constriction", "preset for the defaults of w, c₁ and c₂")
    topology: Literal["global", "ring", "von-neumann"] = option("global", "neighbourhood topology")
    inertia: float | None = option(None, "initial inertia weight w; by default 0.7298 (constriction) or 0.9 (inertia)")
    final_inertia: float | None = option(
        None, "final w; by default the initial w, or 0.4 for variant=inertia when `inertia` is unset"
    )
    inertia_generations: int = option(
        250, "number of generations over which w changes linearly", least=1, most=MAX_COUNT
    )
    cognitive: float | None = option(None, "coefficient c₁; by default 1.4962 (constriction) or 2 (inertia)", least=0)
    social: float | None = option(None, "coefficient c₂; by default 1.4962 (constriction) or 2 (inertia)", least=0)
    max_velocity: float | None = option(1.0, "maximum magnitude of each component of v", above=0)
    boundary: Literal["clip", "reflect", "redraw", "wrap"] = option("clip", "handling of a weight that exceeds `bound`")

    tuning: ClassVar[dict] = {
        "population": (15, 100),
        "topology": ["global", "ring", "von-neumann"],
        "inertia": (0.5, 0.85),
        "max_velocity": (0.05, 2.0),
    }

    def start(self, objective: Objective) -> None:
        self.initial_w, self.final_w, default_c = _VARIANT_DEFAULTS[self.variant]
        if self.inertia is not None:
            self.initial_w = self.final_w = self.inertia
        if self.final_inertia is not None:
            self.final_w = self.final_inertia
        self.c1 = default_c if self.cognitive is None else self.cognitive
        self.c2 = default_c if self.social is None else self.social
        self.v_max = self.max_velocity or np.inf
        self.boundary_mode = _BOUNDARY_MODES.index(self.boundary)
        self.neighbourhoods = build_neighbourhoods(self.topology, self.population)

        self.position = self.first_population(objective)
        self.velocity = np.zeros(self.position.shape)
        self.best_position = self.position
        self.fitness, self.best_fitness = np.full((2, self.population), np.inf)
        self.r1, self.r2 = np.empty((2, *self.position.shape))
        self.max_move_workers = max(1, min(self.population, self.position.size // _MIN_COMPONENTS_PER_WORKER))
        self.generation = 0

    @njit
    def step(self, objective: Objective) -> None:
        objective.fitness_below(self.position, self.best_fitness, self.fitness)
        update_personal_bests(self.position, self.fitness, self.best_position, self.best_fitness)
        worker_count = objective.scheduler.begin_region(self.max_move_workers)
        if worker_count > 1:
            _move_in_parallel(self, objective, worker_count)
            objective.scheduler.end_region()
        else:
            _move_particles(self, objective, types.int64(0), worker_count)
        objective.random.position += 2 * self.position.size
        if self.bound < np.inf:
            _apply_bounds(self, objective)
        self.generation += 1


class PSOLM(PSO):
    """Particle swarm optimisation, followed by Levenberg-Marquardt from the best particle.

    This is `PSO` with `refine="lm"` as the default.
    """

    name = "pso-lm"

    refine: Solver | str | None = option("lm", "gradient solver that continues from the best member")

    tuning: ClassVar[dict] = PSO.tuning | {"generations": (5, 100)}


def build_neighbourhoods(topology: str, particle_count: int) -> Array:
    """Return a row for each particle with its index and its neighbours'. The global topology has one shared row."""
    indices = np.arange(particle_count)
    if topology == "global":
        return indices[None]
    if topology == "ring":
        return np.c_[indices, np.roll(indices, 1), np.roll(indices, -1)]
    side = math.isqrt(particle_count)
    grid_height = max(divisor for divisor in range(1, side + 1) if particle_count % divisor == 0)
    if grid_height == 1:  # A prime count forms no rectangular grid, so use a helical one with rows of length `side`.
        return np.stack([np.roll(indices, shift) for shift in (0, 1, -1, side, -side)], axis=1)
    grid = indices.reshape(grid_height, -1)
    neighbours = [np.roll(grid, shift, axis).ravel() for axis in (0, 1) for shift in (1, -1)]
    return np.stack([indices, *neighbours], axis=1)


@njit
def update_personal_bests(position: Array, fitness: Array, best_position: Array, best_fitness: Array) -> None:
    for i in range(len(position)):
        if fitness[i] < best_fitness[i]:
            best_fitness[i] = fitness[i]
            copy_array(best_position[i], position[i])


@njit
def find_best_index(fitness: Array, indices: Array) -> int:
    """Return the element of `indices` with the lowest fitness. Ties go to the lower index."""
    best_index = indices[0]
    for index in indices:
        if (fitness[index], index) < (fitness[best_index], best_index):
            best_index = index
    return best_index


@njit
def _move_particles(state: PSO, objective: Objective, worker: int, worker_count: int) -> None:
    """Update the velocities and positions of one worker's range of particles."""
    objective.scheduler.mark_worker_started(worker)
    x, v, p, r1, r2 = state.position, state.velocity, state.best_position, state.r1, state.r2
    c1, c2, v_max = state.c1, state.c2, state.v_max
    w = state.initial_w + (state.final_w - state.initial_w) * min(1.0, state.generation / state.inertia_generations)
    start, stop = worker * len(x) // worker_count, (worker + 1) * len(x) // worker_count
    # The stream holds the whole swarm's r₁ and then its r₂, whatever the number of workers.
    objective.random.peek_uniform(r1[start:stop], start * objective.size)
    objective.random.peek_uniform(r2[start:stop], start * objective.size + x.size)
    for i in range(start, stop):
        if i == start or len(state.neighbourhoods) > 1:  # The global topology has one neighbourhood.
            g = p[find_best_index(state.best_fitness, state.neighbourhoods[i % len(state.neighbourhoods)])]
        for j in range(objective.size):
            acceleration = c1 * r1[i, j] * (p[i, j] - x[i, j]) + c2 * r2[i, j] * (g[j] - x[i, j])
            v[i, j] = min(max(w * v[i, j] + acceleration, -v_max), v_max)
            x[i, j] += v[i, j]
    objective.scheduler.mark_worker_finished(worker, (stop - start) / len(x))


@njit_parallel
def _move_in_parallel(state: PSO, objective: Objective, worker_count: int) -> None:
    for worker in prange(worker_count):
        _move_particles(state, objective, types.int64(worker), worker_count)


@njit
def _apply_bounds(state: PSO, objective: Objective) -> None:
    """Map every component of the positions into [−bound, bound], as `boundary_mode` specifies."""
    x, v, x_max = state.position, state.velocity, state.bound
    for i in range(len(x)):
        for j in range(objective.size):
            if abs(x[i, j]) <= x_max:
                continue
            if state.boundary_mode == _CLIP:
                x[i, j] = math.copysign(x_max, x[i, j])
                v[i, j] = 0.0
            elif state.boundary_mode == _REFLECT:
                phase = (x[i, j] + x_max) % (4 * x_max)  # Repeated reflection is a triangle wave of period 4·x_max.
                if phase < 2 * x_max:
                    x[i, j] = phase - x_max
                else:
                    x[i, j] = 3 * x_max - phase
                    v[i, j] = -v[i, j]
            elif state.boundary_mode == _REDRAW:
                x[i, j] = x_max * (2 * objective.random.uniform() - 1)
            else:
                x[i, j] = (x[i, j] + x_max) % (2 * x_max) - x_max
