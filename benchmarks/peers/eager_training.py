"""The training loops that the NumPy and PyTorch adapters share."""

from functools import partial

import numpy as np

from . import workloads
from .eager_network import (
    ArrayBackend,
    GradientEvaluator,
    compute_normal_equations,
    make_fitness_function,
    split_into_blocks,
)
from .problem import MAX_TEMPORARY_BYTES, Array, Problem, TrainFunction, TrainingResult, Variants, split_layers
from .workloads import POPULATION_SIZE, Workload

CACHE_BLOCK_SIZE = 1024  # Rows per block, chosen so that a block's buffers fit in the CPU cache.


def train_batch_descent(evaluator: GradientEvaluator, epochs: int) -> TrainingResult:
    weights = evaluator.reset_weights()
    learning_rate = workloads.LEARNING_RATE / len(evaluator.problem.inputs)
    for _ in range(epochs):
        _, gradient = evaluator.evaluate_all_blocks()
        gradient *= learning_rate
        weights -= gradient
    return TrainingResult(epochs, np.asarray(weights))


def train_rprop(evaluator: GradientEvaluator, epochs: int) -> TrainingResult:
    weights = evaluator.reset_weights()
    target_sse = evaluator.problem.target_sse
    apply_gradient = evaluator.backend.create_optimiser(Workload.RPROP, weights)
    for epoch in range(epochs):
        sse, gradient = evaluator.evaluate_all_blocks(compute_sse=target_sse >= 0)
        if sse <= target_sse:
            return TrainingResult(epoch, np.asarray(weights))
        apply_gradient(gradient)
    return TrainingResult(epochs, np.asarray(weights))


def train_adam(evaluator: GradientEvaluator, epochs: int) -> TrainingResult:
    apply_gradient = evaluator.backend.create_optimiser(Workload.ADAM, evaluator.reset_weights())
    for _ in range(epochs):
        for index, (block, gradient) in enumerate(zip(evaluator.blocks, evaluator.block_gradients, strict=True)):
            evaluator.evaluate_block(index)
            gradient /= block.row_count
            apply_gradient(gradient)
    return TrainingResult(epochs, np.asarray(evaluator.weights))


GRADIENT_METHODS = {Workload.BATCH: train_batch_descent, Workload.RPROP: train_rprop, Workload.ADAM: train_adam}


def make_pso_trainer(backend: ArrayBackend, problem: Problem, group_size: int) -> TrainFunction:
    xp = backend.module
    evaluate_population = make_fitness_function(backend, problem, group_size)
    initial_positions = problem.make_initial_population()

    def run_generations(generations: int) -> TrainingResult:
        positions, best_positions = (backend.from_numpy(initial_positions.copy()) for _ in range(2))
        velocities, acceleration, random_factors = (xp.zeros_like(positions) for _ in range(3))
        fitness, best_fitness = (
            backend.from_numpy(np.full(POPULATION_SIZE, np.inf, problem.case.dtype)) for _ in range(2)
        )
        for _ in range(generations):
            evaluate_population(positions, fitness)
            is_improved = fitness < best_fitness
            best_positions[is_improved] = positions[is_improved]
            xp.minimum(fitness, best_fitness, out=best_fitness)
            velocities *= workloads.PSO_INERTIA
            for attractor in (best_positions, best_positions[best_fitness.argmin()]):
                backend.fill_uniform(random_factors)
                xp.subtract(attractor, positions, out=acceleration)
                acceleration *= random_factors
                acceleration *= workloads.PSO_ACCELERATION
                velocities += acceleration
            xp.clip(velocities, -workloads.PSO_MAX_VELOCITY, workloads.PSO_MAX_VELOCITY, out=velocities)
            positions += velocities
        best_weights = np.asarray(best_positions[best_fitness.argmin()])
        return TrainingResult(generations, best_weights, float(best_fitness.min()) / problem.targets.size)

    return run_generations


def make_lm_trainer(backend: ArrayBackend, problem: Problem, block_size: int, solver_name: str) -> TrainFunction:
    blocks = split_into_blocks(backend, problem, block_size, "C")
    solve = backend.cholesky_solvers[solver_name]
    identity = backend.from_numpy(np.eye(len(problem.weights), dtype=problem.case.dtype))

    def compute_sse(weights: Array) -> float:
        layers = split_layers(weights, problem.layer_sizes)
        block_errors = ((block.compute_outputs(layers) - block.targets).reshape(-1) for block in blocks)
        return sum(float(errors @ errors) for errors in block_errors)

    def run_iterations(iterations: int) -> TrainingResult:
        weights = backend.from_numpy(problem.weights.copy())
        damping = workloads.INITIAL_DAMPING
        sse = compute_sse(weights)
        for iteration in range(iterations):
            if sse <= problem.target_sse:
                return TrainingResult(iteration, np.asarray(weights))
            layers = split_layers(weights, problem.layer_sizes)
            curvature, gradient = compute_normal_equations(
                backend.module, blocks, layers, reuse_activations=len(blocks) == 1
            )
            while True:
                step = solve(curvature + damping * identity, gradient)
                if step is not None:
                    trial_weights = weights - step
                    trial_sse = compute_sse(trial_weights)
                    if trial_sse < sse:
                        break
                damping *= workloads.DAMPING_FACTOR
                if damping > workloads.MAX_DAMPING:
                    return TrainingResult(iteration, np.asarray(weights))
            weights, sse = trial_weights, trial_sse
            damping = max(damping / workloads.DAMPING_FACTOR, workloads.MIN_DAMPING)
        return TrainingResult(iterations, np.asarray(weights))

    return run_iterations


def get_block_sizes(row_count: int) -> list[int]:
    return [CACHE_BLOCK_SIZE, row_count] if row_count > 2 * CACHE_BLOCK_SIZE else [row_count]


def create_gradient_evaluators(backend: ArrayBackend, problem: Problem) -> dict[str, GradientEvaluator]:
    """Return an evaluator for each candidate block size and memory order, keyed by variant name."""
    is_adam = problem.case.workload is Workload.ADAM
    block_sizes = [workloads.ADAM_BATCH_SIZE] if is_adam else get_block_sizes(len(problem.inputs))
    return {
        f"{block_size} rows, order {order}": GradientEvaluator(backend, problem, block_size, order)
        for block_size in block_sizes
        for order in "CF"
    }


def create_variants(backend: ArrayBackend, problem: Problem) -> Variants:
    workload, row_count = problem.case.workload, len(problem.inputs)
    if workload in GRADIENT_METHODS:
        evaluators = create_gradient_evaluators(backend, problem)
        return {name: partial(GRADIENT_METHODS[workload], evaluator) for name, evaluator in evaluators.items()}
    if workload is Workload.GENERATION:
        group_sizes = filter(problem.can_vectorise_members, (POPULATION_SIZE, POPULATION_SIZE // 8, 1))
        return {f"groups of {size}": make_pso_trainer(backend, problem, size) for size in group_sizes}
    jacobian_bytes = row_count * problem.weights.nbytes
    block_sizes = get_block_sizes(row_count) if jacobian_bytes <= MAX_TEMPORARY_BYTES else [CACHE_BLOCK_SIZE]
    return {
        f"{block_size} rows, {solver_name}": make_lm_trainer(backend, problem, block_size, solver_name)
        for block_size in block_sizes
        for solver_name in backend.cholesky_solvers
    }
