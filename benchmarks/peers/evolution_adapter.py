"""evosax, with an entire run compiled as one loop, and Hansen's `cma`. Both use the fastest JAX fitness function."""

from collections.abc import Callable
from functools import partial

import numpy as np
lazy import cma
lazy import jax
lazy from evosax import algorithms

from . import jax_adapter
from .cases import Shape
from .problem import Array, Problem, TrainingResult, Variants, select_fastest
from .workloads import CMAES_INITIAL_SIGMA, POPULATION_SIZE, Workload

EVOSAX_CLASS_NAMES = {
    Workload.PSO: "PSO",
    Workload.GA: "SimpleGA",
    Workload.DE: "DifferentialEvolution",
    Workload.CMAES: "CMA_ES",
    Workload.SEP_CMAES: "Sep_CMA_ES",
    Workload.CRFMNES: "CR_FM_NES",
}

_selected_functions: dict[tuple[Shape, str], tuple] = {}


def _call_and_wait(compute_fitness: Callable[..., Array], data: tuple[Array, Array], population: Array) -> None:
    compute_fitness(population, *data).block_until_ready()


def select_fitness_function(problem: Problem) -> tuple[Callable[..., Array], tuple[Array, Array]]:
    """Return the fastest compiled `compute_fitness(population, inputs, targets)`, and the data in its layout."""
    jax_adapter.configure_jax(problem)
    key = problem.case.shape, problem.case.dtype
    if key in _selected_functions:
        return _selected_functions[key]
    candidates = []
    for method, layout in jax_adapter.get_fitness_methods(problem):
        rows_last = jax_adapter.LAYOUTS[layout]
        compute_fitness = jax.jit(partial(jax_adapter.compute_fitness, problem, method, rows_last))
        candidates.append(partial(_call_and_wait, compute_fitness, jax_adapter.convert_data(problem, rows_last)))
    return _selected_functions.setdefault(key, select_fastest(candidates, problem.make_initial_population()).args)


def create_fitness_variants(problem: Problem) -> Variants:
    """Return a compiled loop that evaluates a population and does no search, as a bound on any JAX implementation."""
    compute_fitness, data = select_fitness_function(problem)

    @jax.jit
    def run_loop(generations: int, population: Array, *data: Array) -> tuple[Array, Array]:
        def run_generation(_: int, state: tuple[Array, Array]) -> tuple[Array, Array]:
            # The dependence on the last fitness values keeps XLA from skipping generations.
            members = state[0].at[:, 0].add(1e-12 * state[1])
            return members, compute_fitness(members, *data)

        return jax.lax.fori_loop(0, generations, run_generation, (population, 0 * population[:, 0]))

    population = jax.numpy.asarray(problem.make_initial_population())

    def run_generations(generations: int) -> TrainingResult:
        members, sse = map(np.asarray, run_loop(generations, population, *data))
        return TrainingResult(generations, members[0], float(sse[0]) / problem.targets.size)

    return {"fori_loop": run_generations}


def create_evosax_variants(problem: Problem) -> Variants:
    if problem.case.workload is Workload.FITNESS:
        return create_fitness_variants(problem)
    compute_fitness, data = select_fitness_function(problem)
    # This imports evosax. It must follow `configure_jax`, so that evosax's constants have the configured dtype.
    algorithm_class = getattr(algorithms, EVOSAX_CLASS_NAMES[problem.case.workload])
    algorithm = algorithm_class(POPULATION_SIZE, problem.weights)
    samples_distribution = problem.case.workload in (Workload.CMAES, Workload.SEP_CMAES, Workload.CRFMNES)
    params = algorithm.default_params
    if samples_distribution:
        params = params.replace(std_init=CMAES_INITIAL_SIGMA)

    @jax.jit
    def run_loop(generations: int, key: Array, initial_population: Array, *data: Array) -> tuple[Array, Array]:
        def run_generation(index: int, state: object) -> object:
            ask_key, tell_key = jax.random.split(jax.random.fold_in(key, index))
            population, state = algorithm.ask(ask_key, state, params)
            return algorithm.tell(tell_key, population, compute_fitness(population, *data), state, params)[0]

        if samples_distribution:
            state = algorithm.init(key, initial_population[0], params)
        else:
            state = algorithm.init(key, initial_population, compute_fitness(initial_population, *data), params)
        state = jax.lax.fori_loop(0, generations, run_generation, state)
        return state.best_solution, state.best_fitness

    arguments = jax.random.key(0, impl="rbg"), jax.numpy.asarray(problem.make_initial_population()), *data

    def run_generations(generations: int) -> TrainingResult:
        weights, sse = run_loop(generations, *arguments)
        evaluation_count = generations + (not samples_distribution)  # The others evaluate the initial population.
        mse = float(sse) / problem.targets.size
        return TrainingResult(generations, np.asarray(weights), mse, work_units=evaluation_count)

    return {"fori_loop": run_generations}


def create_cma_variants(problem: Problem) -> Variants:
    strategy_class = cma.CMAEvolutionStrategy  # Raises ImportError here, before any timing, if cma is missing.
    compute_fitness, data = select_fitness_function(problem)
    # nbperc's CMA-ES has no active covariance update.
    options = {"popsize": POPULATION_SIZE, "CMA_active": False, "seed": 1, "verbose": -9}

    def run_generations(generations: int) -> TrainingResult:
        strategy = strategy_class(problem.weights, CMAES_INITIAL_SIGMA, options)
        for _ in range(generations):
            population = strategy.ask()
            strategy.tell(population, compute_fitness(np.array(population, problem.case.dtype), *data).tolist())
        return TrainingResult(generations, strategy.best.x, strategy.best.f / problem.targets.size)

    return {"ask and tell": run_generations}
