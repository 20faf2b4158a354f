"""Metaheuristic libraries that call a Python fitness function. Each gets the fastest of NumPy, PyTorch and JAX."""

import contextlib
import importlib
import io
from collections.abc import Callable

import numpy as np
lazy import cmaes
lazy import jax
lazy import torch
lazy from crfmnes.alg import CRFMNES
lazy from evox import algorithms as evox_algorithms
lazy from niapy.algorithms import basic, modified
lazy from niapy.problems import Problem as NiaProblem
lazy from niapy.task import Task

from . import evolution_adapter, jax_adapter, numpy_adapter, torch_adapter
from .cases import Shape
from .eager_network import ArrayBackend, make_fitness_function, split_into_blocks
from .problem import Problem, TrainingResult, Variants, select_fastest, split_layers
from .workloads import CMAES_INITIAL_SIGMA, METAHEURISTIC_BOUND, POPULATION_SIZE, Workload

_selected_functions: dict[tuple[Shape, str, bool], Callable] = {}


def create_backends(dtype: str) -> list[ArrayBackend]:
    return [numpy_adapter.create_backend(dtype), torch_adapter.create_backend()]


def make_member_function(backend: ArrayBackend, problem: Problem) -> Callable[[np.ndarray], float]:
    weights = backend.from_numpy(problem.weights.copy())
    weights_view, layers = np.asarray(weights), split_layers(weights, problem.layer_sizes)
    (block,) = split_into_blocks(backend, problem, len(problem.inputs), "C")
    flat_errors = block.activations[-1].reshape(-1)

    def compute_sse(member: np.ndarray) -> float:
        weights_view[:] = member
        errors = block.compute_outputs(layers)
        errors -= block.targets
        return float(flat_errors @ flat_errors)

    return compute_sse


def make_population_function(backend: ArrayBackend, problem: Problem, group_size: int) -> Callable:
    evaluate_population, xp = make_fitness_function(backend, problem, group_size), backend.module

    def compute_sse(population: np.ndarray) -> np.ndarray:
        evaluate_population(xp.asarray(population), xp.asarray(sse := np.empty(POPULATION_SIZE, problem.case.dtype)))
        return sse

    return compute_sse


def select_member_function(problem: Problem) -> Callable[[np.ndarray], float]:
    """Return the fastest function that computes the sum of squared errors (SSE) of one weight vector."""
    jax_adapter.configure_jax(problem)
    data, sizes = jax_adapter.convert_data(problem, rows_last=True), problem.layer_sizes
    compute_sse = jax.jit(lambda member: jax_adapter.compute_sse(split_layers(member, sizes), *data, rows_last=True))
    functions = [make_member_function(backend, problem) for backend in create_backends(problem.case.dtype)]
    return select_fastest([*functions, lambda member: float(compute_sse(member))], problem.weights)


def select_population_function(problem: Problem) -> Callable[[np.ndarray], np.ndarray]:
    """Return the fastest function that computes the SSE of each of POPULATION_SIZE weight vectors."""
    compute_sse, data = evolution_adapter.select_fitness_function(problem)
    functions = [
        make_population_function(backend, problem, group_size)
        for backend in create_backends(problem.case.dtype)
        for group_size in filter(problem.can_vectorise_members, (POPULATION_SIZE, POPULATION_SIZE // 8))
    ]
    functions.append(lambda population: np.array(compute_sse(population, *data)))
    return select_fastest(functions, problem.make_initial_population())


class FitnessRecorder:
    """Evaluates members for a library, counts the evaluations, and keeps the best member."""

    def __init__(self, compute_sse: Callable) -> None:
        self.compute_sse = compute_sse
        self.evaluation_count, self.best_sse, self.best_member = 0, np.inf, None

    def evaluate_member(self, member: np.ndarray) -> float:
        sse = self.compute_sse(member := member.ravel())
        self.evaluation_count += 1
        if sse < self.best_sse:
            self.best_sse, self.best_member = sse, member.copy()
        return sse

    def evaluate_population(self, population: np.ndarray) -> np.ndarray:
        sse = self.compute_sse(population)
        self.evaluation_count += len(population)
        if sse.min() < self.best_sse:
            self.best_sse, self.best_member = float(sse.min()), population[sse.argmin()].copy()
        return sse


def run_evolopy(problem: Problem, recorder: FitnessRecorder, generations: int) -> None:
    name = problem.case.workload.upper()
    minimise = getattr(importlib.import_module(f"EvoloPy.optimizers.{name}"), name)
    bounds = -METAHEURISTIC_BOUND, METAHEURISTIC_BOUND
    with contextlib.redirect_stdout(io.StringIO()):
        minimise(recorder.evaluate_member, *bounds, len(problem.weights), POPULATION_SIZE, generations)


def run_niapy(problem: Problem, recorder: FitnessRecorder, generations: int) -> None:
    class NetworkProblem(NiaProblem):
        _evaluate = staticmethod(recorder.evaluate_member)

    algorithm_class = {
        Workload.GWO: basic.GreyWolfOptimizer,
        Workload.ABC: basic.ArtificialBeeColonyAlgorithm,
        Workload.SHADE: modified.SuccessHistoryAdaptiveDifferentialEvolution,
        Workload.LSHADE: modified.LpsrSuccessHistoryAdaptiveDifferentialEvolution,
        Workload.JSO: modified.ImprovedLpsrSuccessHistoryAdaptiveDifferentialEvolution,
    }[problem.case.workload]
    network = NetworkProblem(len(problem.weights), -METAHEURISTIC_BOUND, METAHEURISTIC_BOUND)
    algorithm_class(POPULATION_SIZE, seed=0).run(Task(network, max_evals=generations * POPULATION_SIZE))


def run_pypop7(problem: Problem, recorder: FitnessRecorder, generations: int) -> None:
    package, name = {
        Workload.ANNEALING: ("sa", "csa"),
        Workload.JADE: ("de", "jade"),
        Workload.SHADE: ("de", "shade"),
        Workload.SEP_CMAES: ("es", "sepcmaes"),
    }[problem.case.workload]
    algorithm_class = getattr(importlib.import_module(f"pypop7.optimizers.{package}.{name}"), name.upper())
    bounds = np.full(len(problem.weights), METAHEURISTIC_BOUND)
    task = {"ndim_problem": len(bounds), "lower_boundary": -bounds, "upper_boundary": bounds}
    options = {"n_individuals": POPULATION_SIZE, "sigma": CMAES_INITIAL_SIGMA, "temperature": 0.01, "seed_rng": 0}
    options |= {"max_function_evaluations": generations * POPULATION_SIZE, "is_restart": False, "verbose": 0}
    algorithm_class(task | {"fitness_function": recorder.evaluate_member}, options).optimize()


def run_crfmnes(problem: Problem, recorder: FitnessRecorder, generations: int) -> None:
    mean, options = problem.weights[:, None].copy(), {"seed": 0, "use_constraint_violation": False}
    CRFMNES(len(mean), recorder.evaluate_member, mean, CMAES_INITIAL_SIGMA, POPULATION_SIZE, **options).optimize(
        generations
    )


def run_cmaes(problem: Problem, recorder: FitnessRecorder, generations: int) -> None:
    strategy = cmaes.SepCMA(problem.weights.copy(), CMAES_INITIAL_SIGMA, seed=0, population_size=POPULATION_SIZE)
    for _ in range(generations):
        population = np.array([strategy.ask() for _ in range(POPULATION_SIZE)], problem.case.dtype)
        strategy.tell(list(zip(population, recorder.evaluate_population(population), strict=True)))


def run_evox(problem: Problem, recorder: FitnessRecorder, generations: int) -> None:
    """Run EvoX without `torch.compile`. Its SHADE also stands in for L-SHADE and jSO, which do more per member."""
    torch.set_default_dtype(getattr(torch, problem.case.dtype))
    bounds, workload = torch.full([len(problem.weights)], METAHEURISTIC_BOUND), problem.case.workload
    algorithm_class = getattr(evox_algorithms, {Workload.CSO: "CSO", Workload.JADE: "JaDE"}.get(workload, "SHADE"))
    algorithm = algorithm_class(POPULATION_SIZE * (2 if workload is Workload.CSO else 1), -bounds, bounds)
    algorithm.evaluate = lambda members: torch.cat(
        [torch.from_numpy(recorder.evaluate_population(group.numpy())) for group in members.split(POPULATION_SIZE)]
    )
    with torch.inference_mode():
        algorithm.init_step()
        for _ in range(generations - 1):
            algorithm.step()


def create_variants(run_library: Callable[[Problem, FitnessRecorder, int], None], problem: Problem) -> Variants:
    is_batched = run_library in (run_cmaes, run_evox)
    key = problem.case.shape, problem.case.dtype, is_batched
    if key not in _selected_functions:
        _selected_functions[key] = (select_population_function if is_batched else select_member_function)(problem)

    def run_generations(generations: int) -> TrainingResult:
        recorder = FitnessRecorder(_selected_functions[key])
        run_library(problem, recorder, generations + 1)  # The first generation may only evaluate.
        mse, work_units = recorder.best_sse / problem.targets.size, recorder.evaluation_count / POPULATION_SIZE
        return TrainingResult(generations, recorder.best_member, mse, work_units)

    return {"batched" if is_batched else "per member": run_generations}
