"""A seed gives the same bits for any number of threads.

The scheduler runs serially whenever that is faster, and a worker that starts late finds no task. So these checks reset
the back-off, and repeat until the work has run on several threads.
"""

import _thread
import contextlib
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from nbperc.errors import DivergenceError
from nbperc.network import objective as objective_module
from nbperc.network.needs import Needs
from nbperc.parallel.prange_scheduler import PrangeScheduler
from tests.network.cases import create_objective
from tests.solvers.cases import SOLVER_SPECS, assert_same_run, fit_regressor, make_nonlinear_problem
from tests.solvers.stepper import SolverStepper

NETWORK, WEIGHTS = make_nonlinear_problem(4001, (9, 8, 2))
THREAD_COUNTS = 2, 5


def retry_until_parallel(objective, function, *arguments):
    scheduler, deadline = objective.scheduler, time.monotonic() + 120
    scheduler.estimated_serial_seconds = 0.0
    while True:
        scheduler.serial_until, objective.search.cached_passes = 0.0, 0
        result = function(*arguments)
        if scheduler.size == 1 or scheduler.estimated_serial_seconds > 0:
            return result
        assert time.monotonic() < deadline, f"{function.__name__} ran on one thread"


def evaluate_objective(threads):
    for needs, method, *arguments in [
        (Needs.GRADIENT, "gradient", WEIGHTS, 0 * WEIGHTS),
        (Needs.BATCHES, "batch_gradient", WEIGHTS, np.arange(1, 4001, 2), 0 * WEIGHTS),
        (Needs.CURVATURE, "curvature", WEIGHTS, np.zeros((len(WEIGHTS), len(WEIGHTS)))),
        (Needs.MOMENTS, "compute_hidden_moments", WEIGHTS, np.zeros((9, 9))),
        (Needs.FITNESS, "fitness", np.outer(np.linspace(-1, 1, 11), WEIGHTS), np.zeros(11)),
    ]:
        objective = create_objective(NETWORK, WEIGHTS, needs, threads=threads)
        with objective.start_worker_threads():
            yield retry_until_parallel(objective, getattr(objective, method), *arguments), arguments[-1]
    stepper = SolverStepper("pso-topology:epochs=2", NETWORK, WEIGHTS, threads=threads, held_out=NETWORK)
    with stepper.objective.start_worker_threads():
        yield retry_until_parallel(stepper.objective, stepper.step), stepper.state.fitness


def check_sums():
    for count in THREAD_COUNTS:
        np.testing.assert_equal(list(evaluate_objective(count)), list(evaluate_objective(1)))


def check_learners():
    schedulers, acquire_threads = [], PrangeScheduler.acquire_threads

    def record_scheduler(scheduler):
        schedulers.append(scheduler)
        return acquire_threads(scheduler)

    PrangeScheduler.acquire_threads, objective_module._SMALL_PROBLEM_MULTIPLICATIONS = record_scheduler, 0
    large = "adam:batch_size=2000", "pso:population=131,topology=ring,bound=1,boundary=redraw"
    for spec in [*SOLVER_SPECS, *large, "pso-lm:generations=1", "adaptive-size:window=1,plateau=9"]:
        serial = fit_regressor(spec, NETWORK, max_iter=3, n_jobs=1)
        for count in THREAD_COUNTS:
            schedulers.clear()
            deadline = time.monotonic() + 120
            while not any(scheduler.size == count and scheduler.estimated_serial_seconds for scheduler in schedulers):
                assert time.monotonic() < deadline, f"{spec} ran on one thread"
                assert_same_run(fit_regressor(spec, NETWORK, max_iter=3, n_jobs=count), serial)


def test_worker_threads_exit_after_fit():
    initial_count = _thread._count()
    for spec in "rprop", "bp", "gd:learning_rate=1e300":
        with contextlib.suppress(DivergenceError):
            fit_regressor(spec, NETWORK, max_iter=20)
    deadline = time.monotonic() + 120
    while _thread._count() > initial_count:
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_results_are_independent_of_thread_count():
    """Run in a subprocess, which can have more threads than cores."""
    code = "from tests.parallel.test_determinism import *; check_sums(); check_learners()"
    environment = os.environ | {"NUMBA_NUM_THREADS": str(max(THREAD_COUNTS)), "OMP_WAIT_POLICY": "passive"}
    root = Path(__file__).parents[2]
    result = subprocess.run([sys.executable, "-c", code], env=environment, cwd=root, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
