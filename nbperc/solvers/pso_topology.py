"""Selection of inputs and hidden units by binary PSO (Kennedy and Eberhart, 1997), after Cui and Han (2009)."""

import math
from typing import ClassVar

import numpy as np
from numba import prange, types

from nbperc.jit.compiler import njit, njit_parallel
from nbperc.kernels.arrays import Array, copy_array, fill_array
from nbperc.network.needs import Needs
from nbperc.network.objective import Objective
from nbperc.network.search import GRADIENT_PASSES
from nbperc.solvers.adaptive_size import AdaptiveSize
from nbperc.solvers.base import MAX_COUNT, Solver
from nbperc.solvers.masks import fill_weight_mask
from nbperc.solvers.population import PopulationSolver, clip_to_bound
from nbperc.solvers.pso import find_best_index, update_personal_bests
from nbperc.solvers.rprop import RProp, adapt_step_sizes, sign
from nbperc.utils.options import option

_INITIAL_STEP_SIZE = RProp.learning_rate
_STEP_SIZE_PARAMETERS = RProp.increase, RProp.decrease, RProp.min_step, RProp.max_step
_WEIGHTS, _WEIGHT_MASK, _GRADIENT, _STEP_SIZE, _PREVIOUS_SIGN = range(5)  # The rows of a particle's workspace.
_MIN_PARTICLES_PER_CHUNK = 16

type _Chunk = tuple[int, int, int, int]  # (first particle, particle count, first epoch, epoch count)


class PSOTopology(PopulationSolver):
    """Binary particle swarm optimisation that selects inputs and hidden units by validation loss.

    A particle has one bit for each input and hidden unit. Its fitness is the validation loss of that subnetwork after
    `epochs` epochs of iRPROP−, plus a size penalty. For each bit x, with personal best p and global best g::

        v ← v + c₁·r₁·(p − x) + c₂·r₂·(g − x)
        x ← 1 with probability 1/(1 + exp(−v)), else 0
    """

    name = "pso-topology"
    needs = Needs.GRADIENT | Needs.VALIDATION
    patience = 20
    has_adaptive_objective = True

    population: int = option(10, "population size", least=2, most=MAX_COUNT)
    generations: int = option(10, "number of generations before switching to `refine`", least=0, most=MAX_COUNT)
    epochs: int = option(
        25, "number of iRPROP− epochs that train each subnetwork from the initial weights", least=1, most=MAX_COUNT
    )
    size_penalty: float = option(0.005, "penalty coefficient on the fraction of active inputs and units", least=0)
    cognitive: float = option(2.0, "coefficient c₁", least=0)
    social: float = option(2.0, "coefficient c₂", least=0)
    max_velocity: float = option(4.0, "maximum magnitude of each bit's velocity", above=0)

    tuning: ClassVar[dict] = {"population": (4, 20), "epochs": (10, 100), "size_penalty": (1e-4, 0.05)}

    def set_refiner(self, solver: Solver) -> None:
        if Needs.ONLINE in solver.needs or isinstance(solver, AdaptiveSize):
            raise ValueError(f"{solver.name} cannot refine {self.name}: it would reactivate pruned units. Try adam.")
        super().set_refiner(solver)

    def start(self, objective: Objective) -> None:
        self.bit_count = objective.sizes[:-1].sum()
        # A position is a unit mask whose last entries, the output units, stay 1. Particle 0 is the full network.
        self.position = np.ones((self.population, objective.sizes.sum()))
        uniform_draws = np.empty((self.population - 1, self.bit_count))
        objective.random.fill_uniform(uniform_draws)
        self.position[1:, : self.bit_count] = uniform_draws < 0.5
        self.velocity = np.zeros_like(self.position)
        self.best_position = self.position
        self.fitness, self.best_fitness = np.full((2, self.population), np.inf)
        self.global_best_fitness = np.inf
        self.particle_indices = np.arange(self.population)
        self.initial_weights = objective.weights
        self.workspaces = np.zeros((self.population, 5, objective.size))

    @njit
    def step(self, objective: Objective) -> None:
        x, v, p, random = self.position, self.velocity, self.best_position, objective.random
        _evaluate_swarm(self, objective)
        update_personal_bests(x, self.fitness, p, self.best_fitness)
        best_index = find_best_index(self.fitness, self.particle_indices)
        if self.fitness[best_index] < self.global_best_fitness:
            self.global_best_fitness = self.fitness[best_index]
            copy_array(objective.weights, self.workspaces[best_index, _WEIGHTS])
            objective.hold(self.workspaces[best_index, _WEIGHT_MASK])

        g = p[find_best_index(self.best_fitness, self.particle_indices)]
        for i in range(len(x)):
            for j in range(self.bit_count):
                v[i, j] += self.cognitive * random.uniform() * (p[i, j] - x[i, j])
                v[i, j] += self.social * random.uniform() * (g[j] - x[i, j])
                v[i, j] = min(max(v[i, j], -self.max_velocity), self.max_velocity)
                x[i, j] = random.uniform() < 1 / (1 + math.exp(-v[i, j]))


@njit
def _evaluate_swarm(state: PSOTopology, objective: Objective) -> None:
    """Train each particle's subnetwork and set `fitness`.

    Worker threads cannot abort a step, so the work is done in chunks of particles and epochs, each charged beforehand.
    """
    epoch_rows, validation_rows = GRADIENT_PASSES * objective.rows, objective.validation_row_count
    objective.require_budget(state.population * (float(state.epochs) * epoch_rows + validation_rows))
    chunk_epochs = max(1, objective.poller.passes_per_chunk // GRADIENT_PASSES)
    chunk_particles = max(_MIN_PARTICLES_PER_CHUNK, objective.scheduler.size, chunk_epochs // state.epochs)
    chunk_epochs = max(1, chunk_epochs // min(chunk_particles, state.population))
    for first_particle in range(0, state.population, chunk_particles):
        particle_count = min(chunk_particles, state.population - first_particle)
        for first_epoch in range(0, state.epochs, chunk_epochs):
            epoch_count = min(chunk_epochs, state.epochs - first_epoch)
            is_last_chunk = first_epoch + epoch_count == state.epochs
            objective.charge_rows(particle_count * (epoch_count * epoch_rows + is_last_chunk * validation_rows))
            chunk = first_particle, particle_count, first_epoch, epoch_count
            worker_count = objective.scheduler.begin_region(particle_count)
            if worker_count > 1:
                _evaluate_in_parallel(state, objective, chunk, worker_count)
                objective.scheduler.end_region()
            else:
                _evaluate_particles(state, objective, chunk, types.int64(0))
            if first_particle == 0 and state.global_best_fitness == np.inf:
                # The full network is the result if `max_time` expires in the first generation.
                copy_array(objective.weights, state.workspaces[0, _WEIGHTS])


@njit_parallel
def _evaluate_in_parallel(state: PSOTopology, objective: Objective, chunk: _Chunk, worker_count: int) -> None:
    for worker_index in prange(worker_count):
        _evaluate_particles(state, objective, chunk, types.int64(worker_index))


@njit
def _evaluate_particles(state: PSOTopology, objective: Objective, chunk: _Chunk, worker_index: int) -> None:
    """Process the chunk's particle `worker_index`, and then each particle that the scheduler assigns to this worker."""
    first_particle, particle_count, first_epoch, epoch_count = chunk
    objective.scheduler.mark_worker_started(worker_index)
    task_index = worker_index
    evaluated_count = 0
    while task_index < particle_count:
        particle_index = first_particle + task_index
        unit_mask, workspace = state.position[particle_index], state.workspaces[particle_index]
        if first_epoch == 0:
            _reset_subnetwork(state, objective, unit_mask, workspace)
        _train_subnetwork(objective, worker_index, workspace, epoch_count, state.bound)
        if first_epoch + epoch_count == state.epochs:
            fitness = objective.compute_worker_validation_value(worker_index, workspace[_WEIGHTS])
            for j in range(state.bit_count):
                fitness += state.size_penalty * unit_mask[j] / state.bit_count
            state.fitness[particle_index] = fitness if fitness < np.inf else np.inf  # NaN becomes infinity.
        evaluated_count += 1
        task_index = objective.scheduler.claim_next_task()
    objective.scheduler.mark_worker_finished(worker_index, evaluated_count / particle_count)


@njit
def _reset_subnetwork(state: PSOTopology, objective: Objective, unit_mask: Array, workspace: Array) -> None:
    """Prepare `workspace` to train the units in `unit_mask` from the initial weights.

    If every unit of a layer is inactive, only the later biases affect the output, so the subnetwork is a constant.
    """
    fill_weight_mask(objective.sizes, unit_mask, workspace[_WEIGHT_MASK])
    fill_array(workspace[_STEP_SIZE], _INITIAL_STEP_SIZE)
    fill_array(workspace[_PREVIOUS_SIGN], 0.0)
    for i in range(objective.size):
        workspace[_WEIGHTS, i] = state.initial_weights[i] * workspace[_WEIGHT_MASK, i]


@njit
def _train_subnetwork(
    objective: Objective, worker_index: int, workspace: Array, epoch_count: int, bound: float
) -> None:
    """Continue the training in `workspace` for `epoch_count` epochs of iRPROP−, clipping weights to ±`bound`."""
    weights, weight_mask, gradient = workspace[_WEIGHTS], workspace[_WEIGHT_MASK], workspace[_GRADIENT]
    step_size, previous_sign = workspace[_STEP_SIZE], workspace[_PREVIOUS_SIGN]
    for _ in range(epoch_count):
        objective.compute_worker_gradient(worker_index, weights, weight_mask, gradient)
        adapt_step_sizes(step_size, gradient, previous_sign, *_STEP_SIZE_PARAMETERS)
        for i in range(objective.size):
            previous_sign[i] = 0.0 if gradient[i] * previous_sign[i] < 0 else sign(gradient[i])
            weights[i] -= previous_sign[i] * step_size[i]
        clip_to_bound(weights, bound)
