"""Estimator behaviour that all perceptrons share."""

import doctest
import importlib
import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_breast_cancer, load_wine
from sklearn.model_selection import cross_val_score
from sklearn.utils.estimator_checks import check_estimator

from nbperc import DivergenceError, catalog
from nbperc.perceptrons import loop
from nbperc.utils import memory
from tests.perceptrons.helpers import (
    ALL_SPECS,
    LEARNER_NAMES,
    XOR,
    get_weights,
    make_model,
    make_noisy_data,
    make_raw_model,
    make_separable_data,
)

parametrize_learners = pytest.mark.parametrize("name", LEARNER_NAMES)
LEARNERS_WITH_COEF = [name for name in LEARNER_NAMES if "kernel" not in name and name != "voted"]


@parametrize_learners
@pytest.mark.filterwarnings("ignore")
def test_passes_scikit_learn_estimator_checks(name):
    check_estimator(catalog.get_perceptron_classes()[name]())


@parametrize_learners
def test_docstring_example_passes(name):
    cls = catalog.get_perceptron_classes()[name]
    (example,) = doctest.DocTestFinder(recurse=False).find(cls, module=importlib.import_module(cls.__module__))
    assert example.examples
    assert doctest.DocTestRunner().run(example).failed == 0


@parametrize_learners
def test_default_accuracy_on_unscaled_data(name):
    for load_data in load_wine, load_breast_cancer:
        assert cross_val_score(make_model(name), *load_data(return_X_y=True), cv=4).mean() > 0.93


@parametrize_learners
def test_scores_are_invariant_to_input_scale_with_missing_values_and_constant_columns(name):
    X, y = make_noisy_data(class_count=3)
    X[:, 0], X[:, 1] = 5, 0.1
    X[4, 7] = np.nan
    column_scales = np.geomspace(1e-6, 1e6, 19)
    X_rescaled, labels = X * column_scales + 100 * column_scales, np.array(["a", "b", "c"])[y]
    expected = make_model(name, max_iter=3).fit(X, y).decision_function(X)
    model = make_model(name, max_iter=3).fit(
        pd.DataFrame(X_rescaled).add_prefix("x"), pd.Series(labels, dtype="category")
    )
    X_rescaled[:, :2] *= 1.2
    assert_allclose(model.decision_function(pd.DataFrame(X_rescaled).add_prefix("x")), expected, atol=1e-7)


@pytest.mark.parametrize("scale", [True, "minmax"])
@pytest.mark.parametrize("name", LEARNERS_WITH_COEF)
def test_coef_and_init_apply_to_unscaled_inputs(name, scale):
    X, y = make_noisy_data()
    centre, spread = (X.mean(0), X.std(0)) if scale is True else ((X.max(0) + X.min(0)) / 2, np.ptp(X, axis=0) / 2)
    X_scaled, initial_coef = (X - centre) / spread, np.linspace(-1, 1, 19)
    expected = make_raw_model(name, max_iter=2, init=(initial_coef, 0.5)).fit(X_scaled, y).decision_function(X_scaled)
    model = make_raw_model(
        name, max_iter=2, scale=scale, init=(initial_coef / spread, 0.5 - initial_coef / spread @ centre)
    ).fit(X, y)
    assert_allclose(X @ model.coef_[0] + model.intercept_, expected, atol=1e-9)


def test_zero_score_predicts_first_class():
    model = make_raw_model("pla").fit([[-1.0], [1.0]], ["no", "yes"])
    assert (model.decision_function([[0.0]])[0], model.predict([[0.0]])[0]) == (0, "no")


@pytest.mark.parametrize("spec", ALL_SPECS)
def test_stop_reason_is_separated_only_for_separable_data(spec):
    X, y, _ = make_separable_data(margin=1)
    model = make_model(spec, max_iter=100).fit(X, y)
    assert (model.stop_reason_, model.score(X, y)) == ("separated", 1)
    inseparable_data = np.r_[X, X[:1]], np.r_[y, 1 - y[0]]
    assert make_model(spec, max_iter=20).fit(*inseparable_data).stop_reason_ in ("max_iter", "stalled")


@pytest.mark.parametrize("spec", ["pla", "pocket", "kernel-perceptron:kernel=linear"])
def test_separated_implies_no_zero_score_on_integer_inputs(spec):
    for row_count in range(3, 12):
        for threshold in range(1, row_count):
            X, y = np.arange(row_count)[:, None], np.arange(row_count) >= threshold
            for seed in range(4):
                model = make_model(spec, random_state=seed, max_iter=1000).fit(X, y)
                assert model.stop_reason_ == "separated"
                assert np.where(y, 1, -1) @ np.sign(model.decision_function(X).round(12)) == row_count


@pytest.mark.parametrize("spec", ALL_SPECS)
@pytest.mark.parametrize("max_passes", [3.5, 60])
def test_max_passes_is_reached_but_not_exceeded(spec, max_passes):
    X, y = make_noisy_data(row_count=300, class_count=3, label_noise=1)
    model = make_model(spec, max_passes=max_passes).fit(X, y)
    history = model.history_
    assert model.stop_reason_ == "max_passes"
    assert max_passes - 1.2 < model.n_passes_ <= max_passes
    assert history.columns.tolist() == ["iteration", "passes", "seconds", "mistakes"]
    assert history["iteration"].tolist() == list(range(1, model.n_iter_ + 1))
    assert history.iloc[-1, 1:3].tolist() == [model.n_passes_, model.seconds_]
    assert history["passes"].is_monotonic_increasing


@pytest.mark.parametrize(
    ("spec", "row_cost", "update_cost"),
    [
        ("pla", 1, 1),
        ("averaged", 1, 2),
        ("voted", 1, 1),
        ("pa", 1, 2),
        ("scw", 22, 21),
        ("arow", 1, 42),
        ("scw:covariance=diagonal", 2, 2),
        ("arow:covariance=diagonal", 1, 3),
    ],
)
def test_n_passes_matches_documented_costs(spec, row_cost, update_cost):
    model = make_model(spec, max_iter=4).fit(*make_noisy_data(row_count=200, class_count=3, label_noise=1))
    assert model.n_passes_ == pytest.approx(4 * row_cost + update_cost * model.n_updates_ / (200 * 3))


def test_max_passes_below_cost_of_one_row_warns():
    with pytest.warns(UserWarning, match=r"max_passes=0\.5 does not cover"):
        assert make_model("pocket", max_passes=0.5).fit(*XOR).n_passes_ == 0


@pytest.mark.parametrize(
    ("name", "epoch_count"),
    [
        ("pla", 1000),
        ("pocket", 100),
        ("kernel-perceptron", 100),
        ("kernel-pocket", 100),
        ("averaged", 20),
        ("voted", 20),
        ("pa", 20),
    ],
)
def test_default_epoch_limit(name, epoch_count):
    assert make_model(name).fit([[0.0], [0.0]], [0, 1]).n_iter_ == epoch_count


def test_max_time_disables_default_epoch_limit():
    model = make_model("averaged", max_time=0.02).fit(*XOR)
    assert (model.stop_reason_, model.seconds_ >= 0.02) == ("max_time", True)


def test_long_history_is_downsampled():
    iterations = make_raw_model("pla", max_iter=10**6).fit(*XOR).history_["iteration"]
    assert iterations[:99_999].tolist() == list(range(1, 100_000))
    assert (len(iterations) < 300_000, iterations.iloc[-1], iterations.is_unique) == (True, 10**6, True)


@parametrize_learners
def test_model_depends_only_on_seed(name, monkeypatch):
    X, y = make_noisy_data(row_count=1000, class_count=3)

    def compute_scores(seed):
        return make_model(name, max_iter=3, random_state=seed).fit(X, y).decision_function(X)

    with ThreadPoolExecutor(3) as pool:
        scores, same_seed_scores, other_seed_scores = pool.map(compute_scores, [5, 5, 6])
    assert_array_equal(scores, same_seed_scores)
    assert not np.array_equal(scores, other_seed_scores)
    monkeypatch.setattr(loop, "_HISTORY_BUFFER_ROWS", 1)
    assert_array_equal(compute_scores(5), scores)


def fit_weights():
    return get_weights(make_model("averaged").fit(*make_noisy_data()))


@pytest.mark.skipif(
    "fork" not in multiprocessing.get_all_start_methods(), reason="the fork start method is unavailable"
)
@pytest.mark.filterwarnings("ignore:.*fork")
def test_fit_works_in_forked_child():
    expected = fit_weights()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_array_equal(pool.apply_async(fit_weights).get(timeout=300), expected)


@pytest.mark.parametrize("name", ["pla", "voted", "kernel-pocket"])
def test_keyboard_interrupt_keeps_partial_model(name, monkeypatch):
    X, y = np.tile(XOR[0], (2, 1)), np.r_[XOR[1], 1 - XOR[1]]
    model = make_model(name, max_iter=1).fit(X, y)
    monkeypatch.setattr(loop, "check_interrupt", Mock(side_effect=[None, KeyboardInterrupt]))  # After one time slice.
    with pytest.raises(KeyboardInterrupt):
        model.set_params(max_iter=10**12).fit(X, y)
    assert (model.stop_reason_, model.score(X, y)) == ("interrupted", 0.5)
    assert model.history_["iteration"].iloc[-1] == model.n_iter_ > 0


@parametrize_learners
def test_fitted_model_holds_no_compiled_state(name):
    type_names = {type(value).__name__ for value in vars(make_model(name).fit(*make_noisy_data())).values()}
    assert type_names <= {"int", "float", "bool", "str", "NoneType", "ndarray", "list", "Scaling", "Kernel"}


@pytest.mark.parametrize(
    ("parameters", "x_value", "message"),
    [
        ({"scale": False}, np.nan, "NaN, first in row 3, column 2"),
        ({"scale": False}, 1e200, "overflow"),
        ({}, np.inf, "infinity"),
        ({"max_iter": 0}, 0, "max_iter must be an integer that is at least 1"),
        ({"learning_rate": -1}, 0, "learning_rate must be"),
        ({"scale": "robust"}, 0, "scale must be"),
        ({"init": "zero"}, 0, "Did you mean 'zeros'"),
        ({"init": (np.ones(3), 0)}, 0, r"shapes \(1, 19\) and \(1,\)"),
        ({"init": (np.full(19, np.nan), 0)}, 0, "init contain NaN"),
    ],
)
def test_invalid_input_raises_and_leaves_model_unchanged(parameters, x_value, message):
    X, y = make_noisy_data()
    model = make_model("pla").fit(X, y).set_params(**parameters)
    original_pickle = pickle.dumps(model)
    X[3, 2] = x_value
    with pytest.raises(ValueError, match=message):
        model.fit(X, y)
    assert pickle.dumps(model) == original_pickle


def test_weight_overflow_raises_divergence_error():
    with pytest.raises(DivergenceError, match="learning_rate"):
        make_raw_model("pla", learning_rate=1e308).fit(*make_noisy_data())


def test_voted_memory_error_suggests_averaged(monkeypatch):
    model = make_model("voted", max_iter=10).fit(*make_noisy_data(label_noise=1))
    monkeypatch.setattr(memory, "has_memory_for", lambda size: size < 100_000)
    with pytest.raises(MemoryError, match=r"voted vectors.*averaged"):
        model.voters()
    with pytest.raises(MemoryError, match=r"voted vectors.*averaged"):
        model.set_params(max_iter=10**12).fit(*make_noisy_data(label_noise=1))
    assert model.n_iter_ == 10


def test_kernel_cache_memory_error_suggests_cache_size():
    with pytest.raises(MemoryError, match="smaller cache_size"):
        make_model("kernel-perceptron", cache_size=1e9).fit(*make_noisy_data(row_count=1_000_000, column_count=1))
