"""`start` and long iterations are timed, and obey the limits and Ctrl-C."""

import contextlib
import signal
import threading
import time
import warnings

import numba
import numpy as np
import pytest

from nbperc.network import polling
from nbperc.parallel.thread_pool import map_in_threads
from nbperc.solvers import PopulationSolver, Solver
from tests.estimators.cases import assert_same_fit, compute_mse, make_regression_data, make_regressor

X, y = make_regression_data()
ENDLESS_TOPOLOGY_SEARCH = "pso-topology:epochs=1000000000"


class EndlessStep(Solver):
    def step(self, objective):
        while objective.loss(objective.weights) >= 0:
            pass


class SearchInStart(PopulationSolver):
    rounds: int = 10
    sleep_seconds: float = 0.0

    def start(self, objective):
        time.sleep(self.sleep_seconds)
        for _ in range(self.rounds):
            objective.fitness(self.first_population(objective), np.zeros(self.population))

    def step(self, objective):
        pass


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_inner_training_stops_at_max_time_with_trained_weights(n_jobs):
    model = make_regressor(solver=ENDLESS_TOPOLOGY_SEARCH, max_time=0.2, n_jobs=n_jobs).fit(X, y, X, y)
    assert (model.stop_reason_, model.n_iter_) == ("max_time", 1)
    assert model.seconds_ >= 0.2 and 0 < model.n_passes_ < 1e9
    assert model.loss_ == pytest.approx(compute_mse(model, X, y)) and model.loss_ < 0.2 * y.var()


def test_endless_custom_step_stops_at_max_time_with_warning():
    with pytest.warns(UserWarning, match="max_time does not cover one iteration"):
        model = make_regressor(solver=EndlessStep(), max_time=0.2).fit(X, y)
    assert (model.stop_reason_, model.n_iter_) == ("max_time", 0)


@pytest.mark.parametrize("solver", [ENDLESS_TOPOLOGY_SEARCH, EndlessStep()], ids=str)
def test_ctrl_c_stops_long_iteration(solver):
    with warnings.catch_warnings(action="ignore"):
        make_regressor(solver=solver, max_time=0.1).fit(X, y)  # Compile first.
    timer = threading.Timer(0.5, signal.raise_signal, [signal.SIGINT])
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        make_regressor(solver=solver).fit(X, y)
    timer.join()


def test_closing_thread_pool_stops_long_iteration():
    def fit_or_wait(should_fit):
        if not should_fit:
            return time.sleep(0.5)
        with pytest.raises(KeyboardInterrupt):
            make_regressor(solver=ENDLESS_TOPOLOGY_SEARCH).fit(X, y)
        interrupted.set()

    interrupted = threading.Event()
    with contextlib.closing(map_in_threads(fit_or_wait, [False, True], 2)) as results:
        next(results)
    assert interrupted.is_set()


@pytest.mark.parametrize("n_jobs", [1, 2])
@pytest.mark.parametrize("spec", ["pso-topology:population=20", "pso:population=200", "de:population=200"])
def test_chunk_size_does_not_change_fit(spec, n_jobs, monkeypatch):
    expected = make_regressor(solver=spec, max_iter=5, n_jobs=1).fit(X, y)
    monkeypatch.setattr(polling, "_MULTIPLICATIONS_PER_CHUNK", 1)
    actual = make_regressor(solver=spec, max_iter=5, n_jobs=n_jobs).fit(X, y)
    assert_same_fit(actual, expected)
    assert actual.n_passes_ == expected.n_passes_


def test_work_in_start_is_timed():
    model = make_regressor(solver=SearchInStart(sleep_seconds=0.2), max_iter=1).fit(X, y)
    assert model.n_passes_ == 400
    assert model.seconds_ >= model.history_["seconds"][0] >= 0.2


def test_compilation_in_start_is_not_timed():
    durations = []

    class CompileInStart(SearchInStart):
        def start(self, objective):
            super().start(objective)
            start_time = time.perf_counter()
            numba.njit(lambda values: np.sort(values).sum())(objective.weights)
            durations.append(time.perf_counter() - start_time)

    assert make_regressor(solver=CompileInStart(), max_iter=1).fit(X, y).seconds_ < durations[0] / 2


@pytest.mark.parametrize(("limit", "value"), [("max_passes", 400), ("max_time", 0.2)])
def test_limit_ends_start_and_keeps_best_member(limit, value):
    initial_loss = make_regressor(max_iter=1).fit(X, y).history_["loss"][0]
    with pytest.warns(UserWarning, match=f"{limit} does not cover"):
        model = make_regressor(solver=SearchInStart(rounds=10**12), **{limit: value}).fit(X, y)
    assert model.stop_reason_ == limit and model.seconds_ > 0
    assert model.loss_ == pytest.approx(compute_mse(model, X, y)) and model.loss_ < initial_loss
