"""The expected running time to reach a target training loss, on each bundled data set."""

import math
import statistics
import time
from dataclasses import replace

import numpy as np

from nbperc.data.datasets import DATASETS, get_dataset
from nbperc.data.standard import GENERATED_PROBLEMS
lazy from nbperc.estimators.preparation import encode_targets

from . import scipy_adapter
from .cases import Case, Shape
from .libraries import LIBRARIES, NBPERC
from .problem import Problem
from .reference import Reference
from .table import EMPTY_CELL, SpeedupTable, format_seconds
from .timing import COOLDOWN_SECONDS, QUICK, RUNNER_UP_RATIO, BenchmarkRunner, Candidate, log_progress
from .worker import CaseExecutor
from .workloads import Workload

TARGET_ITERATIONS = 200  # scikit-learn's default `max_iter`.
MIN_TARGET_VARIANCE_FRACTION = 0.01
TUNING_SEEDS = range(5)
EVALUATION_SEEDS = range(100, 115)

# The algorithms that both nbperc and a peer implement, and the iteration count at which a run counts as failed.
MAX_ITERATIONS = {Workload.LBFGS: 600, Workload.LM: 200, Workload.RPROP: 3000, Workload.BFGS: 600}
MAX_RUN_SECONDS = 0.5
MAX_CURVATURE_COST = 2e9  # Above this, MAX_RUN_SECONDS would allow only a few LM iterations.
SHORT_RUN_SECONDS = 0.01
MAX_EVALUATED_RATIO = 3.0

METHOD_DESCRIPTION = f"""
The network has the data set's default layer sizes and logistic units, with a linear output for regression. It minimises
the squared error on all rows, standardised, from the same initial weights in every library. The target is the median
loss of SciPy's L-BFGS after {TARGET_ITERATIONS} iterations, but at least {MIN_TARGET_VARIANCE_FRACTION:.0%} of the
variance of the targets. Each library selects among L-BFGS, BFGS, iRPROP− and LM, with the same options and limits, on
{len(TUNING_SEEDS)} seeds, and is evaluated on {len(EVALUATION_SEEDS)} others: the total time of all runs divided by the
number that reach the target. A peer that is over {MAX_EVALUATED_RATIO:g} times slower than the fastest is listed with
its tuning time, and one that never reaches the target is omitted. nbperc's time covers the entire `fit`. The peers'
times exclude data preparation, and JAX's excludes compilation."""


def standardise_columns(values: np.ndarray) -> np.ndarray:
    """Scale to zero mean and unit variance, and replace missing values with zero."""
    std = np.nanstd(values, axis=0)
    return np.nan_to_num((values - np.nanmean(values, axis=0)) / np.where(std > 0, std, 1))


def draw_initial_weights(shape: Shape, seed: int) -> np.ndarray:
    return np.random.default_rng(seed).uniform(-1, 1, shape.weight_count)


def load_problem(dataset_name: str, dtype: str) -> Problem:
    dataset = get_dataset(dataset_name)
    is_regression = dataset.task == "regression"
    if is_regression:
        targets = standardise_columns(dataset.y.reshape(len(dataset.y), -1))
    else:
        classes, class_indices = np.unique(dataset.y, return_inverse=True)
        targets = encode_targets(class_indices, 1 if len(classes) == 2 else len(classes))
    shape = Shape((dataset.X.shape[1], *dataset.network["hidden_layer_sizes"], targets.shape[1]), len(targets))
    inputs, weights = standardise_columns(dataset.X), draw_initial_weights(shape, 0)
    arrays = (np.ascontiguousarray(array, dtype) for array in (inputs, targets, weights))
    return Problem(Case(Workload.LBFGS, shape, dtype), *arrays, linear_output=is_regression)


def compute_target_mse(problem: Problem) -> float:
    """Derive the target from SciPy's L-BFGS alone, so that it does not depend on nbperc's results."""
    min_mse = MIN_TARGET_VARIANCE_FRACTION * float(problem.targets.var(axis=0).mean())
    objective = scipy_adapter.make_numpy_objectives(problem)[0]
    losses = []
    for seed in TUNING_SEEDS:
        seeded_problem = replace(problem, weights=draw_initial_weights(problem.case.shape, seed), target_mse=min_mse)
        losses.append(scipy_adapter.minimise_objective(seeded_problem, objective, TARGET_ITERATIONS).reported_mse)
    return max(min_mse, statistics.median(losses))


def measure_expected_seconds(
    candidate: Candidate,
    reference: Reference,
    target_mse: float,
    seeds: range,
    max_seconds: float = math.inf,
    include_setup: bool = True,
) -> float:
    """Return the total time of all runs divided by the number that reach `target_mse`.

    Return infinity if no run succeeds, or as soon as the result can no longer be below `max_seconds`.
    """
    case, worker = candidate.case, candidate.worker
    total_seconds = 0.0
    success_count = 0
    time.sleep(COOLDOWN_SECONDS)
    for index, seed in enumerate(seeds):
        max_success_count = success_count + len(seeds) - index
        remaining_seconds = max_seconds * max_success_count - total_seconds
        if remaining_seconds <= 0:
            return math.inf
        run_seconds = min(MAX_RUN_SECONDS, 2 * remaining_seconds)
        iterations = min(MAX_ITERATIONS[case.workload], candidate.estimate_iterations(run_seconds))
        weights = draw_initial_weights(case.shape, seed)
        # Lower the target slightly, so that rounding errors cannot make a library stop just above it.
        worker.call_method(CaseExecutor.set_weights_and_target, case, weights, target_mse * (1 - 1e-5))
        seconds, result = worker.call_method(CaseExecutor.time_variant, case, candidate.variant, iterations)
        if seconds < SHORT_RUN_SECONDS:  # The wake-up latency of the process may dominate, so repeat the run.
            repeat_seconds, _ = worker.call_method(CaseExecutor.time_variant, case, candidate.variant, iterations)
            seconds = min(seconds, repeat_seconds)
        total_seconds += seconds if include_setup else result.training_seconds
        success_count += reference.compute_mse(result.weights) <= target_mse
    return total_seconds / success_count if success_count else math.inf


def sort_finite_times(times: dict[Candidate, float]) -> dict[Candidate, float]:
    """Return the finite entries of `times` in ascending order."""
    return {
        candidate: times[candidate] for candidate in sorted(times, key=times.get) if math.isfinite(times[candidate])
    }


def tune_libraries(
    runner: BenchmarkRunner, problem: Problem, reference: Reference, target_mse: float
) -> dict[Candidate, float]:
    """Return the expected seconds on TUNING_SEEDS of each candidate that reaches the target, fastest first."""
    times: dict[Candidate, float] = {}
    # scikit-learn cannot train this network, and its L-BFGS is SciPy's with a slower gradient.
    excluded_libraries = (LIBRARIES["sklearn"],)
    for workload in MAX_ITERATIONS:
        if workload is Workload.LM and problem.case.shape.curvature_cost > MAX_CURVATURE_COST:
            continue
        case = replace(problem.case, workload=workload)
        for candidate in runner.select_candidates(replace(problem, case=case), QUICK, excluded_libraries):
            library_times = [seconds for other, seconds in times.items() if other.library is candidate.library]
            max_seconds = RUNNER_UP_RATIO * min(library_times, default=math.inf)
            with runner.record_failure(case, candidate.library, candidate.label):
                times[candidate] = measure_expected_seconds(candidate, reference, target_mse, TUNING_SEEDS, max_seconds)
                log_progress(f"  {workload} with {candidate.label}: {times[candidate] * 1e3:.3g} ms in tuning")
    return sort_finite_times(times)


def evaluate_peers(
    tuning_times: dict[Candidate, float], reference: Reference, target_mse: float
) -> list[tuple[str, float]]:
    """Return a label and the expected seconds for the best candidate of each peer, fastest first.

    nbperc is evaluated with one learner only. The peers are evaluated with every candidate within MAX_EVALUATED_RATIO
    of the fastest, so that noise in tuning does not penalise them.
    """
    times = {candidate: seconds for candidate, seconds in tuning_times.items() if candidate.library is not NBPERC}
    max_seconds = MAX_EVALUATED_RATIO * min(times.values(), default=0)
    for candidate, seconds in times.items():
        if seconds <= max_seconds:
            times[candidate] = measure_expected_seconds(candidate, reference, target_mse, EVALUATION_SEEDS)
    best_by_library: dict[str, tuple[str, float]] = {}
    for candidate, seconds in sort_finite_times(times).items():
        title = candidate.library.title
        best_by_library.setdefault(title, (f"{title} `{candidate.case.workload}`", seconds))
    return list(best_by_library.values())


def print_times_to_target(runner: BenchmarkRunner, dataset_names: list[str], dtype: str) -> None:
    table = SpeedupTable("Problem", "Network, rows", "Target MSE", "nbperc learner", "Training only")
    training_only_ratios = []
    for name in dataset_names or [name for name in DATASETS if name not in GENERATED_PROBLEMS]:
        log_progress(name)
        problem = load_problem(name, dtype)
        reference = Reference(problem, problem.linear_output)
        target_mse = compute_target_mse(problem)
        tuning_times = tune_libraries(runner, problem, reference, target_mse)
        peer_times = evaluate_peers(tuning_times, reference, target_mse)
        learner = next((candidate for candidate in tuning_times if candidate.library is NBPERC), None)
        fit_seconds = (
            measure_expected_seconds(learner, reference, target_mse, EVALUATION_SEEDS) if learner else math.inf
        )
        cells = name, problem.case.shape_title, f"{target_mse:.3g}", f"`{learner.variant}`" if learner else EMPTY_CELL
        if math.isinf(fit_seconds):
            runner.failures.append(f"nbperc did not reach the target on {name}.")
            table.add_row((*cells, EMPTY_CELL), None, peer_times)
            continue
        training_seconds = measure_expected_seconds(
            learner, reference, target_mse, EVALUATION_SEEDS, include_setup=False
        )
        if peer_times:
            training_only_ratios.append(min(seconds for _, seconds in peer_times) / training_seconds)
        table.add_row((*cells, format_seconds(training_seconds)), fit_seconds, peer_times)
    table.print_summary()
    if training_only_ratios:
        mean = statistics.geometric_mean(training_only_ratios)
        print(f"\nExcluding the set-up time of `fit`, the geometric mean is {mean:.2f}×.")
    print(METHOD_DESCRIPTION)
