"""`PythonSolver`: its objective, its budget, and libraries that run on it unmodified."""

import contextlib
import copy
import itertools
import pickle
import random
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize

import nbperc
from nbperc import MLPRegressor
from nbperc.errors import UnfitLearnerError
from nbperc.solvers import Needs, PythonSolver, RandomSearch, Stalled
from nbperc.solvers.custom import CustomSolverError
from nbperc.training.python_run import StopOptimisation

X = np.random.default_rng(0).normal(size=(40, 3))
y = np.sin(X[:, 0]) + X[:, 1] * X[:, 2]
SETTINGS = {"alpha": 0.0, "scale": False, "tol": None, "early_stopping": False, "random_state": 0, "n_jobs": 1}

LIBRARY_SOURCE = """
import cma
import numpy as np
from scipy import optimize

from nbperc.solvers import PythonSolver


class CMA(PythonSolver):
    def minimize(self, objective):
        cma.fmin2(objective, objective.weights, 0.5, {"seed": objective.seed, "verbose": -9})


class SciPyDE(PythonSolver):
    popsize: int = 2

    def minimize(self, objective):
        bounds = [(-3, 3)] * objective.size
        optimize.differential_evolution(objective.loss, bounds, popsize=self.popsize, x0=objective.weights)


class VectorisedDE(PythonSolver):
    def minimize(self, objective):
        optimize.differential_evolution(
            lambda columns: objective.fitness(columns.T),
            [(-3, 3)] * objective.size,
            init=objective.first_population(30),
            vectorized=True,
            updating="deferred",
        )
"""


def create_solver(function, **attributes):
    return type("Example", (PythonSolver,), {"minimize": lambda _, objective: function(objective), **attributes})()


def fit_model(solver, **parameters):
    solver = create_solver(solver) if callable(solver) else solver
    return MLPRegressor(**{"hidden_layer_sizes": (3,), "solver": solver} | SETTINGS | parameters).fit(X, y)


def compute_value(weights):
    hidden = np.tanh(np.c_[X, np.ones(len(X))] @ weights[:12].reshape(3, 4).T)
    return np.mean((hidden @ weights[12:15] + weights[15] - y) ** 2) / 2


def search_randomly(objective):
    while True:
        objective(objective.draw())


def run_lbfgs(objective):
    optimize.minimize(objective.loss_and_gradient, objective.weights, jac=True, method="L-BFGS-B")


@pytest.fixture(scope="module")
def library_path(tmp_path_factory):
    pytest.importorskip("cma")
    (path := tmp_path_factory.mktemp("solvers") / "libraries.py").write_text(LIBRARY_SOURCE)
    return path


def test_evaluations_equal_numpy_for_any_array_like():
    def check_objective(objective):
        point, out = np.arange(16) % 3 - 1, np.zeros(32)[::2]
        value, gradient = compute_value(point), optimize.approx_fprime(point, compute_value)
        for array_like in point, list(point), tuple(point), point.astype("f4"), np.repeat(point * 1.0, 2)[::2]:
            assert objective(array_like) == objective.loss(array_like) == pytest.approx(value)
            assert objective.gradient(array_like) == pytest.approx(gradient, abs=1e-6)
        assert (objective.gradient(point, out), *out) == pytest.approx((value, *gradient), abs=1e-6)
        assert objective.batch_gradient(point, range(40)) == pytest.approx(gradient, abs=1e-6)
        members = np.asfortranarray(objective.first_population(5))
        assert objective.fitness(members) == pytest.approx([compute_value(member) for member in members])
        assert objective.fitness([point, point * np.nan], [0, 0]) == [pytest.approx(value), np.inf]
        assert objective.fitness(np.empty((0, 16))).size == 0
        assert objective.curvature(point)[12:, -1] == pytest.approx(objective.curvature(point)[-1, 12:])
        assert objective.curvature(point)[-1, -1] == pytest.approx(1)
        np.testing.assert_array_equal(objective.layer(point, 1), [point[12:]])
        objective.hold(np.arange(16) < 12)
        assert not objective.gradient(point)[12:].any()
        assert copy.deepcopy(objective.loss).__self__ is objective

    needs = PythonSolver.needs | Needs.BATCHES | Needs.CURVATURE
    assert fit_model(create_solver(check_objective, needs=needs)).stop_reason_ == "converged"


@given(st.lists(st.sampled_from([1, 3, 2, 7]), min_size=1, max_size=30), st.integers(7, 60))
def test_calls_are_charged_until_the_budget_and_the_best_point_is_kept(costs, budget):
    values = []

    def evaluate_points(objective):
        values.append(compute_value(objective.weights))
        for cost in costs:
            points = np.array([objective.draw() for _ in range(1 if cost == 3 else cost)])
            if cost in (1, 3):
                (objective.loss if cost == 1 else objective.gradient)(points[0])
            else:
                objective.fitness(points)
            values.append(min(map(compute_value, points)))
            points.fill(np.nan)

    model = fit_model(evaluate_points, max_passes=budget)
    expected_passes = [0, *(total for total in itertools.accumulate(costs) if total <= budget)]
    assert model.history_["passes"].tolist() == expected_passes
    assert model.history_["loss"].to_numpy() == pytest.approx(2 * np.minimum.accumulate(values))
    assert model.loss_ == pytest.approx(2 * min(values)) == np.mean((model.predict(X) - y) ** 2)
    assert model.stop_reason_ == ("max_passes" if sum(costs) > budget else "converged")


def test_initial_population_is_that_of_a_compiled_solver():
    model = fit_model(lambda objective: objective.fitness(objective.first_population(20)))
    np.testing.assert_array_equal(model.coefs_[0], fit_model(RandomSearch(population=20), max_iter=1).coefs_[0])


@pytest.mark.parametrize(
    ("parameters", "stop_reason"),
    [
        ({"max_iter": 7}, "max_iter"),
        ({"max_time": 0.01}, "max_time"),
        ({"target_loss": 0.5}, "target"),
        ({"tol": 0.5, "n_iter_no_change": 3}, "converged"),
        ({"early_stopping": True, "n_iter_no_change": 3}, "validation"),
    ],
)
def test_stop_conditions(parameters, stop_reason):
    def descend_gradient(objective):
        while True:
            objective.weights -= 0.1 * objective.gradient(objective.weights)

    model = fit_model(descend_gradient, **parameters)
    assert model.stop_reason_ == stop_reason
    assert model.n_passes_ == pytest.approx(3 * parameters.get("max_iter", model.n_iter_))


def test_stalled_and_free_repetitions_end_the_run():
    def raise_stalled(objective):
        raise Stalled

    def repeat_evaluation(objective):
        while True:
            objective.loss(objective.weights)

    assert fit_model(raise_stalled).stop_reason_ == "stalled"
    model = fit_model(repeat_evaluation, max_passes=10)
    assert (model.stop_reason_, model.n_passes_) == ("stalled", 1)


def ignore_every_exception(objective):
    while True:
        try:
            while True:
                with contextlib.suppress(BaseException):
                    search_randomly(objective)
        except BaseException:
            pass


def replace_exception(objective):
    try:
        search_randomly(objective)
    except BaseException as error:
        raise RuntimeError("The function failed") from error


def return_after_exception(objective):
    with contextlib.suppress(BaseException):
        search_randomly(objective)


@pytest.mark.parametrize("function", [ignore_every_exception, replace_exception, return_after_exception] * 2)
def test_budget_holds_if_the_library_catches_exceptions(function):
    model = fit_model(function, max_passes=50)
    assert (model.n_passes_, model.stop_reason_, sys.exception()) == (50, "max_passes", None)
    assert model.loss_ == fit_model(search_randomly, max_passes=50).loss_


def test_objective_refuses_calls_after_its_run():
    objectives = []
    fit_model(lambda objective: objectives.append(objective) or objective(objective.weights))
    with pytest.raises(StopOptimisation):
        objectives[0].loss(np.zeros(16))


def test_time_between_and_after_calls_is_charged():
    def sleep_around_call(objective):
        time.sleep(0.02)
        objective.loss(objective.weights)
        time.sleep(0.03)

    model = fit_model(sleep_around_call)
    assert model.history_["seconds"].iloc[1] >= 0.02
    assert model.seconds_ >= 0.05


def test_long_history_progress_and_series():
    def record_progress(objective):
        while True:
            objective(objective.draw())
            objective.record("progress", objective.progress)

    history = fit_model(record_progress, max_passes=5000).history_
    assert history["passes"].tolist() == list(range(5001))
    assert history["progress"].to_numpy()[1:] == pytest.approx(np.arange(1, 5001) / 5000)
    assert history["seconds"].is_monotonic_increasing


def test_global_generators_are_seeded_and_restored_even_in_threads():
    def use_global_generators(objective):
        while True:
            objective(np.random.normal(size=16) * random.random())  # noqa: NPY002
            time.sleep(0)

    def fit_loss(seed):
        return fit_model(use_global_generators, max_passes=300, random_state=seed).loss_

    states = pickle.dumps((np.random.get_state(), random.getstate()))  # noqa: NPY002
    losses = list(map(fit_loss, range(3)))
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(fit_loss, range(3))) == losses
    assert len(set(losses)) == 3
    assert pickle.dumps((np.random.get_state(), random.getstate())) == states  # noqa: NPY002


def test_calls_from_the_librarys_threads_are_all_charged():
    def map_in_threads(objective):
        with ThreadPoolExecutor(3) as pool:
            members = objective.first_population(200)
            assert list(pool.map(objective, members)) == pytest.approx(list(map(compute_value, members)))

    assert fit_model(map_in_threads).n_passes_ == 200


@pytest.mark.parametrize("suppressed", [(), (KeyboardInterrupt,)])
@pytest.mark.parametrize("repeat_count", [1, 2])
def test_ctrl_c_keeps_the_progress_even_if_the_library_catches_it(suppressed, repeat_count):
    def interrupt_search(objective):
        for _ in range(repeat_count):
            objective.fitness(objective.first_population(50))
            with contextlib.suppress(*suppressed):
                signal.raise_signal(signal.SIGINT)

    model = MLPRegressor((3,), solver=create_solver(interrupt_search), **SETTINGS)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, y)
    assert (model.stop_reason_, model.n_passes_) == ("interrupted", 50)
    assert model.loss_ == fit_model(RandomSearch(population=50), max_iter=1).loss_
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_restarts_warm_starts_and_refinement():
    thread_ids = []
    solver = create_solver(lambda objective: thread_ids.append(threading.get_ident()) or run_lbfgs(objective))
    assert fit_model(solver, n_init=3, n_jobs=2, max_passes=90).n_passes_ == 90
    assert thread_ids == [threading.get_ident()] * 3

    model = fit_model(solver, max_passes=30, warm_start=True)
    first_loss = model.loss_
    assert model.fit(X, y).loss_ < first_loss
    assert model.history_["passes"].unique().tolist() == list(range(0, 61, 3))

    refined = fit_model(RandomSearch(population=10, generations=2, refine=solver), max_passes=200)
    assert refined.n_passes_ <= 200
    assert refined.loss_ < 0.1 * fit_model("random-search", max_passes=200).loss_


def test_bound_of_a_population_does_not_clip_its_refiner():
    def evaluate_members(objective):
        assert objective.fitness(members := np.ones((1, 16))) == pytest.approx([compute_value(np.ones(16))])
        assert (members == 1).all()

    solver = RandomSearch(population=10, generations=1, bound=0.1, refine=create_solver(evaluate_members))
    assert fit_model(solver).n_passes_ == 11


def test_scipy_takes_the_same_steps_as_on_a_numpy_function():
    expected = []

    def run_both(objective):
        expected.append(optimize.minimize(compute_value, objective.weights, method="BFGS", options={"maxiter": 8}).fun)
        optimize.minimize(objective, objective.weights, jac=objective.gradient, method="BFGS", options={"maxiter": 8})

    assert fit_model(run_both).loss_ == pytest.approx(2 * expected[0], rel=1e-4)


def test_pyswarms_is_reproducible(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # pyswarms writes a log file.
    pyswarms = pytest.importorskip("pyswarms")

    def run_swarm(objective):
        options = {"c1": 1.5, "c2": 1.5, "w": 0.7}
        swarm = pyswarms.single.GlobalBestPSO(20, objective.size, options, init_pos=objective.first_population(20))
        swarm.optimize(objective.fitness, 10**6, verbose=False)

    first, second = (fit_model(run_swarm, max_passes=1010, n_jobs=count) for count in (1, 2))
    assert (first.n_passes_, first.loss_) == (1000, second.loss_)
    assert first.loss_ < 0.5 * first.history_["loss"].iloc[0]


def test_libraries_keep_the_budget_locally_and_on_dask(library_path):
    distributed = pytest.importorskip("distributed")
    learners = [f"{library_path}:{name}" for name in ("CMA", "SciPyDE:popsize=3", "VectorisedDE")]
    arguments = {"learners": [*learners, "rprop"], "data": "iris", "seeds": 2, "max_passes": 505}
    result = nbperc.compare(**arguments, n_jobs=2)
    assert result.runs["passes"].tolist() == [505, 505, 505, 505, 480, 480, 504, 504]
    initial_losses = result.curves.groupby(["seed", "learner"])["loss"].first()
    assert (initial_losses.groupby("seed").nunique() == 1).all()
    assert (result.runs["train_loss"] < 0.8 * initial_losses.min()).all()
    with distributed.Client(n_workers=1, threads_per_worker=2, processes=False, dashboard_address=None) as client:
        remote_runs = nbperc.compare(**arguments, scheduler=client).runs
    assert remote_runs.drop(columns="seconds").equals(result.runs.drop(columns="seconds"))


def test_model_is_pickled_and_saved(library_path, tmp_path):
    model = fit_model(f"{library_path}:SciPyDE", max_passes=100)
    nbperc.save(model, tmp_path / "model.npz")
    for restored in pickle.loads(pickle.dumps(model)), nbperc.load(tmp_path / "model.npz"):
        np.testing.assert_array_equal(restored.predict(X), model.predict(X))


def test_breakpoint_in_the_fit_command(tmp_path):
    source = "from nbperc.solvers import PythonSolver\nclass Debugged(PythonSolver):\n"
    source += "    def minimize(self, objective):\n        breakpoint()\n        objective.loss(objective.weights)\n"
    (tmp_path / "solver.py").write_text(source)
    command = [sys.executable, "-m", "nbperc", "fit", "solver.py:Debugged", "--data", "iris"]
    process = subprocess.run(
        command, cwd=tmp_path, input="p 'size', objective.size\nc\n", capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    assert process.stdout.count("('size', 35)") == 1


def test_step_units_are_refused_only_if_the_gradient_is_used():
    assert fit_model(search_randomly, activation="step", max_passes=20).n_passes_ == 20
    with pytest.raises(UnfitLearnerError, match="step units"):
        fit_model(run_lbfgs, activation="step")


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda objective: 1 / 0, "ZeroDivisionError"),
        (lambda objective: objective(np.zeros((2, 16))), r"shape \(16,\); got \(2, 16\). Pass a population"),
        (lambda objective: objective.fitness(np.zeros((16, 2))), "16 columns"),
        (lambda objective: objective.curvature(objective.weights), "Needs.CURVATURE"),
        (lambda objective: pickle.dumps(objective.loss), "another process"),
        (lambda objective: np.zeros(16), "evaluated no point"),
    ],
)
def test_errors_name_the_source_line(function, message):
    with pytest.raises(CustomSolverError, match=rf"test_python_solver.py, line \d+: .*{message}"):
        fit_model(function)


def test_minimize_is_required():
    with pytest.raises(CustomSolverError, match="must define minimize"):
        fit_model(type("Empty", (PythonSolver,), {})())
