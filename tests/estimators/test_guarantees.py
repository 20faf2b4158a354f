"""Reproducibility, isolation of held-out rows, threads, forks, Ctrl-C and memory checks."""

import itertools
import multiprocessing
import signal
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from nbperc.training import loop
from nbperc.utils import memory
from tests.estimators.cases import assert_same_fit, compute_mse, get_weights, make_regression_data, make_regressor

X, y = make_regression_data()
LARGE = make_regression_data(6000)  # Enough rows to use several threads.
SOLVERS = ["rprop", "lm", "pso"]


def fit_large_model(solver, **overrides):
    return make_regressor(solver=solver, hidden_layer_sizes=(24,), max_iter=4, **overrides).fit(*LARGE)


@pytest.mark.parametrize("restart_count", [1, 3])
@pytest.mark.parametrize("solver", SOLVERS)
def test_result_is_independent_of_thread_count(solver, restart_count):
    serial = fit_large_model(solver, n_init=restart_count, n_jobs=1)
    for threads in (2, 64, -1, None):
        parallel = fit_large_model(solver, n_init=restart_count, n_jobs=threads)
        assert_same_fit(serial, parallel)
        np.testing.assert_array_equal(serial.predict(LARGE[0]), parallel.predict(LARGE[0]))


@pytest.mark.parametrize("make_random_state", [int, np.int32, np.random.default_rng, np.random.RandomState])
def test_every_random_state_type_is_reproducible(make_random_state):
    first, again, other = (make_regressor(random_state=make_random_state(seed)).fit(X, y) for seed in (1, 1, 2))
    assert_same_fit(first, again)
    assert first.loss_ != other.loss_


def test_unseeded_fits_differ():
    assert make_regressor(random_state=None).fit(X, y).loss_ != make_regressor(random_state=None).fit(X, y).loss_


@pytest.mark.parametrize("scale", [True, "minmax"])
def test_explicit_validation_rows_do_not_affect_scaling_or_training(scale):
    X_missing = np.where(np.quantile(X, 0.9, axis=0) < X, np.nan, X)
    settings = {"scale": scale, "init": "nguyen-widrow"}
    expected, validated = (
        make_regressor(**settings).fit(X_missing, y),
        make_regressor(**settings).fit(X_missing, y, X_missing * 1e3, y * 1e3),
    )
    assert_same_fit(expected, validated)
    np.testing.assert_array_equal(expected.predict(X_missing), validated.predict(X_missing))


def test_held_out_rows_do_not_affect_scaling_or_training():
    def compute_loss_curve(outlier):
        inputs, targets = X[:20].copy(), y[:20].copy()
        inputs[outlier] *= 50
        targets[outlier] *= 50
        model = make_regressor(early_stopping=True, validation_fraction=0.25, n_iter_no_change=100, max_iter=5)
        return model.fit(inputs, targets).history_["loss"].tolist()

    held_out = [row for row in range(20) if compute_loss_curve([row]) == compute_loss_curve([])]
    assert len(held_out) == 5
    reference = make_regressor(max_iter=5).fit(np.delete(X[:20], held_out, axis=0), np.delete(y[:20], held_out))
    assert compute_loss_curve([]) == reference.history_["loss"].tolist()


def test_prediction_is_independent_of_other_rows():
    X_missing = np.where(np.quantile(X, 0.7, axis=0) < X, np.nan, X)
    model = make_regressor().fit(X, y)
    np.testing.assert_allclose([model.predict([row])[0] for row in X_missing], model.predict(X_missing), rtol=1e-13)


def test_concurrent_fits_equal_sequential_fits():
    sequential = [fit_large_model(solver) for solver in SOLVERS]
    with ThreadPoolExecutor(6) as pool:
        concurrent = list(pool.map(fit_large_model, SOLVERS * 4))
        predictions = list(pool.map(sequential[0].predict, [LARGE[0]] * 6))
    for expected, model in zip(itertools.cycle(sequential), concurrent):
        assert_same_fit(expected, model)
    np.testing.assert_array_equal(predictions, [sequential[0].predict(LARGE[0])] * 6)


def compute_weights_and_predictions():
    models = [*map(fit_large_model, SOLVERS), fit_large_model("rprop", n_init=2)]
    return np.concatenate([np.r_[get_weights(model), model.predict(LARGE[0])] for model in models])


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="this system cannot fork")
@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_fit_works_in_forked_child():
    expected = compute_weights_and_predictions()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        np.testing.assert_array_equal(pool.apply_async(compute_weights_and_predictions).get(timeout=600), expected)


@pytest.fixture
def schedule_sigint(monkeypatch):
    """Return a function that schedules a SIGINT during training, and returns the slices started after it."""
    run_iterations, calls, late_slices, sent = loop.run_iterations, itertools.count(1), [], threading.Event()

    def send_sigint():
        time.sleep(0.01)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        sent.set()

    def run_and_record(run, objective, seconds):
        if sent.is_set():
            late_slices.append(seconds)
        if next(calls) == 3:
            threading.Thread(target=send_sigint).start()
        return run_iterations(run, objective, seconds)

    def install_patch():
        monkeypatch.setattr(loop, "run_iterations", run_and_record)
        return late_slices

    return install_patch


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="needs POSIX signals")
@pytest.mark.parametrize("restart_count", [1, 5])
def test_sigint_stops_fit_and_keeps_weights(restart_count, schedule_sigint):
    model = make_regressor(n_init=restart_count, n_jobs=2, max_iter=1).fit(*LARGE)
    late_slices, threads = schedule_sigint(), threading.active_count()
    with pytest.raises(KeyboardInterrupt):
        model.set_params(max_iter=None, max_time=120, warm_start=True).fit(*LARGE)
    assert sum(late_slices) < 1
    assert threading.active_count() <= threads + 1  # The sender thread may still be running.
    assert model.stop_reason_ == "interrupted" and model.n_iter_ > 1
    assert model.loss_ == pytest.approx(compute_mse(model, *LARGE))
    if restart_count == 1:
        model.set_params(max_iter=5, max_time=None).fit(*LARGE)
        assert_same_fit(model, make_regressor(max_iter=model.n_iter_).fit(*LARGE))


@pytest.mark.parametrize(
    "patched_function",
    ["nbperc.training.loop.run_iterations", "nbperc.training.trainer.check_interrupt", "numba.get_num_threads"],
)
def test_interrupt_before_first_iteration_leaves_valid_model(patched_function, monkeypatch):
    """Simulate Ctrl-C while the loop compiles or while Numba starts its threads."""

    def raise_interrupt(*_):
        raise KeyboardInterrupt

    settings = {"hidden_layer_sizes": (60,), "max_iter": 3, "n_jobs": 2}
    model = make_regressor(warm_start=True, **settings)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("numba.config.NUMBA_NUM_THREADS", 2)
        patch.setattr(patched_function, raise_interrupt)
        model.fit(*LARGE)
    assert model.history_["iteration"].tolist() == [0]
    assert model.history_["loss"].tolist() == [pytest.approx(compute_mse(model, *LARGE))]
    assert_same_fit(model.fit(*LARGE), make_regressor(**settings).fit(*LARGE))


@pytest.mark.parametrize("solver", ["lm", "bfgs", "cmaes", "pso:population=100000", "pso-lm"])
def test_memory_error_precedes_allocation(solver, monkeypatch):
    monkeypatch.setattr(memory, "get_available_bytes", lambda: 10**9)
    data = make_regression_data(10_000)  # With few rows, lm's dual form would fit.
    tracemalloc.start()
    try:
        with pytest.raises(MemoryError, match=r"20,001 weights\) needs [\d,.]+ GB.*1.0 GB is free. lbfgs would fit"):
            make_regressor(hidden_layer_sizes=(4000,), solver=solver).fit(*data)
        assert tracemalloc.get_traced_memory()[1] < 10**7
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("settings", [{"hidden_layer_sizes": (10**7, 10**7)}, {"n_init": 10**12}], ids=str)
def test_memory_error_says_when_no_solver_fits(settings):
    with pytest.raises(MemoryError, match="No learner would fit"):
        make_regressor(**settings).fit(X, y)


@pytest.mark.parametrize("solver", ["rprop", "bp", "adam", "lbfgs", "bfgs", "lm", "bayesian-lm", "pso", "cmaes"])
def test_memory_estimate_covers_70_percent_of_peak_usage(solver, monkeypatch):
    model = make_regressor(solver=solver, hidden_layer_sizes=(20, 20), max_iter=2).fit(*make_regression_data(500))
    tracemalloc.start()
    try:
        model.fit(*make_regression_data(500))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    monkeypatch.setattr(memory, "has_memory_for", lambda size: size < 0.7 * peak)
    with pytest.raises(MemoryError):
        model.fit(*make_regression_data(500))


@pytest.mark.parametrize(
    "parameters",
    [{"solver": "auto"}, {"solver": "adam"}, {"solver": "bp"}, {"init": "nguyen-widrow", "dtype": "float32"}],
    ids=str,
)
def test_scaling_while_packing_gives_same_fit(parameters, monkeypatch):
    parameters = {"max_iter": 3, "alpha": "auto", "early_stopping": True} | parameters
    expected = make_regressor(**parameters).fit(*LARGE)
    monkeypatch.setattr("nbperc.estimators.network_scaler._MAX_COPIED_BYTES", 0)
    monkeypatch.setattr("nbperc.network.rows._PACK_BLOCK_BYTES", 5000)
    assert_same_fit(make_regressor(**parameters).fit(*LARGE), expected)


def test_fit_allocates_one_copy_of_large_inputs():
    inputs = np.random.default_rng(0).normal(size=(40_000, 250))
    model = make_regressor(max_iter=1).fit(inputs[:50], inputs[:50, 0])
    tracemalloc.start()
    try:
        model.fit(inputs, inputs[:, 0])
        assert tracemalloc.get_traced_memory()[1] < 1.2 * inputs.nbytes
    finally:
        tracemalloc.stop()
