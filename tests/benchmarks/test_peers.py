"""The peer benchmark runs the same computation in every library, and detects a library that does not."""

import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from benchmarks.measurement import PROJECT_ROOT
from benchmarks.peers import time_to_target
from benchmarks.peers.cases import LEARNER_SHAPES, Case, Shape, draw_shapes, select_cases
from benchmarks.peers.libraries import LIBRARIES
from benchmarks.peers.problem import TrainingResult, make_problem
from benchmarks.peers.reference import Reference, WrongResultError
from benchmarks.peers.timing import Candidate
from benchmarks.peers.worker import CaseExecutor, Worker, WorkerError
from benchmarks.peers.workloads import (
    METAHEURISTIC_PASSES,
    METAHEURISTIC_WORKLOADS,
    POPULATION_SIZE,
    Workload,
    get_learner_name,
)
from nbperc import catalog

SHAPE = Shape((3, 4, 2), 230)
VERIFIED_WORKLOADS = (
    Workload.BATCH,
    Workload.ONLINE,
    Workload.LM,
    Workload.RPROP,
    Workload.ADAM,
    Workload.LBFGS,
    Workload.PREDICT,
    Workload.PREDICT_RELU,
    Workload.FIT,
)

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture(autouse=True)
def _restore_numpy_error_state():
    with np.errstate():
        yield


def test_learner_cases_cover_the_catalog():
    cases = select_cases(LEARNER_SHAPES, [], [], "float64", include_unmatched=True)
    cases += select_cases(LEARNER_SHAPES, list(METAHEURISTIC_WORKLOADS), [], "float64")
    assert {get_learner_name(learner) for case in cases for learner in case.learners} == set(catalog.expand("all"))


def test_random_shapes_are_reproducible_and_span_their_ranges():
    shapes = draw_shapes(2000, seed=1)
    assert shapes[:5] == draw_shapes(5, seed=1) != draw_shapes(5, seed=2)
    row_counts = [shape.row_count for shape in shapes]
    input_counts = [shape.layer_sizes[0] for shape in shapes]
    hidden_sizes = [size for shape in shapes for size in shape.layer_sizes[1:-1]]
    assert (min(row_counts), min(input_counts), min(hidden_sizes)) == (4, 1, 1)
    assert max(row_counts) > 300_000 and max(input_counts) > 900 and max(hidden_sizes) > 480
    assert {len(shape.layer_sizes) - 2 for shape in shapes} == {1, 2, 3, 4}


@pytest.mark.parametrize(
    ("library_name", "workload"),
    [
        (name, workload)
        for name in ("nbperc", "numpy", "scipy", "sklearn")
        for workload in VERIFIED_WORKLOADS
        if workload in LIBRARIES[name].workloads
    ],
)
def test_reference_accepts_correct_results_and_rejects_perturbed_weights(library_name, workload):
    library = LIBRARIES[library_name]
    problem = make_problem(Case(workload, SHAPE, "float64"))
    reference = Reference(problem, problem.linear_output or library.linear_output)
    for train in library.create_variants(problem).values():
        reference.check_result(train(1))
    for train in library.create_variants(replace(problem, weights=problem.weights + 3)).values():
        with pytest.raises(WrongResultError):
            reference.check_result(train(1))


@pytest.mark.parametrize("workload", METAHEURISTIC_WORKLOADS)
def test_metaheuristic_has_a_peer_and_is_timed_per_population_of_evaluations(workload):
    assert sum(workload in library.workloads for library in LIBRARIES.values()) > 1
    problem = make_problem(Case(workload, Shape((2, 2, 1), 20), "float64"))
    (train,) = LIBRARIES["nbperc"].create_variants(problem).values()
    result = train(2)
    Reference(problem, problem.linear_output).check_result(result)
    assert result.work_units == pytest.approx(2 * METAHEURISTIC_PASSES / POPULATION_SIZE, abs=2)


@pytest.mark.parametrize("workload", [Workload.LM, Workload.RPROP])
@pytest.mark.parametrize("library_name", ["nbperc", "numpy"])
def test_training_stops_at_the_first_iteration_below_the_target(library_name, workload):
    problem = time_to_target.load_problem("iris", "float64")
    problem = replace(problem, case=replace(problem.case, workload=workload), target_mse=0.05)
    reference = Reference(problem, linear_output=False)
    train = next(iter(LIBRARIES[library_name].create_variants(problem).values()))
    result = train(500)
    assert reference.compute_mse(result.weights) <= 0.05 < reference.compute_mse(train(result.iterations - 1).weights)


def test_expected_time_divides_total_time_by_success_count():
    def measure_runs(runs, **options):
        # The stub reference treats the "weights" of a result as its loss.
        responses = iter([(seconds, TrainingResult(1, weights=loss)) for seconds, loss in runs])
        reference = SimpleNamespace(compute_mse=float)
        worker = SimpleNamespace(
            call_method=lambda method, *_: next(responses) if method is CaseExecutor.time_variant else None
        )
        candidate = Candidate(worker, Case(Workload.LM, SHAPE, "float64"), "", seconds_per_iteration=1.0)
        return time_to_target.measure_expected_seconds(candidate, reference, 0.1, range(len(runs)), **options)

    runs = [(5.0, 0.2), (1.0, 0.1), (2.0, 0.0)]
    assert measure_runs(runs) == measure_runs(runs, max_seconds=4.1) == 4.0
    assert measure_runs(runs, max_seconds=1.5) == measure_runs(runs[:1]) == np.inf


def test_worker_process_returns_results_and_errors():
    problem = make_problem(Case(Workload.BATCH, SHAPE, "float64"))
    with closing(Worker("numpy", 1)) as worker:
        variants = worker.call_method(CaseExecutor.load_problem, problem)
        with pytest.raises(WorkerError, match="KeyError: 'unknown'"):
            worker.call_method(CaseExecutor.time_variant, problem.case, "unknown", 1)
        _, result = worker.call_method(CaseExecutor.time_variant, problem.case, variants[0], 1)
    Reference(problem, problem.linear_output).check_result(result)


def test_worker_module_imports_no_benchmarked_library():
    script = "import sys, benchmarks.peers.worker; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], cwd=PROJECT_ROOT, text=True).split()
    assert (LIBRARIES.keys() - {"numpy"}).isdisjoint(modules)
