"""The default model finds structure that short trials miss, and stays nearly constant on noise."""

import itertools
import warnings

import numpy as np
import pytest

from nbperc import MLPClassifier, MLPRegressor, load_dataset
from nbperc.estimators.target_structure import compute_neighbour_correlation, is_truth_table
from nbperc.network.problem import Examples


def make_sine(row_count, period_count, noise=0.0, seed=0):
    random = np.random.default_rng(seed)
    x = random.uniform(size=row_count)
    return x[:, None], np.sin(2 * np.pi * period_count * x) + noise * random.normal(size=row_count)


def make_bit_patterns(bit_count):
    return np.array(list(itertools.product((0.0, 1.0), repeat=bit_count)))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["two-spirals", "parity-5", "parity-7"])
@pytest.mark.parametrize("parameters", [{}, {"hidden_layer_sizes": (50, 50)}, {"alpha": 1e-4}], ids=str)
def test_classic_problem_is_fitted(name, parameters):
    X, y = load_dataset(name)
    assert MLPClassifier(random_state=0, **parameters).fit(X, y).score(X, y) > 0.85


@pytest.mark.parametrize("estimator_class", [MLPClassifier, MLPRegressor])
@pytest.mark.parametrize("repeat_count", [1, 3])
def test_arbitrary_truth_table_is_fitted(estimator_class, repeat_count):
    X = np.tile(2 * make_bit_patterns(6) - 1, (repeat_count, 1))
    y = np.tile(np.random.default_rng(0).integers(2, size=64), repeat_count)
    assert estimator_class(random_state=0).fit(X, y).score(X, y) > 0.99


def test_truth_table_must_be_complete_consistent_and_two_valued():
    X = make_bit_patterns(4)
    y = X.sum(axis=1, keepdims=True) % 2
    assert is_truth_table(Examples(np.c_[X, np.ones(16)], y))
    assert not is_truth_table(Examples(np.r_[X[1:], X[1:]], np.r_[y[1:], y[1:]]))
    assert not is_truth_table(Examples(np.r_[X, X], np.r_[y, 1 - y]))
    assert not is_truth_table(Examples(X, y + X[:, :1]))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("row_count", "period_count", "noise"), [(200, 8, 0), (400, 16, 0), (300, 8, 0.3)])
def test_high_frequency_sine_is_predicted(row_count, period_count, noise):
    model = MLPRegressor(random_state=0).fit(*make_sine(row_count, period_count, noise))
    assert model.score(*make_sine(1000, period_count, seed=1)) > 0.9


def test_sparsely_sampled_sine_is_fitted():
    X = np.linspace(0, 1, 64)[:, None]
    y = np.sin(16 * np.pi * X[:, 0])
    assert MLPRegressor(random_state=1).fit(X, y).score(X, y) > 0.9


def test_validation_rows_select_flexible_network():
    model = MLPRegressor(random_state=0).fit(*make_sine(300, 8), *make_sine(60, 8, seed=2))
    assert model.score(*make_sine(1000, 8, seed=1)) > 0.9


def test_chosen_parameters_reproduce_flexible_network():
    X, y = make_sine(200, 8)
    model = MLPRegressor(random_state=0).fit(X, y)
    assert model.chosen_["init"] == "nguyen-widrow"
    np.testing.assert_array_equal(MLPRegressor(**model.chosen_, random_state=0).fit(X, y).predict(X), model.predict(X))


def test_flexible_trials_stay_within_half_of_budget():
    model = MLPRegressor(max_passes=10_000, random_state=0).fit(*make_sine(200, 8))
    assert model.chosen_["init"] == "nguyen-widrow"
    assert model.history_["passes"][0] <= 5000 and model.n_passes_ <= 10_000


@pytest.mark.parametrize("estimator_class", [MLPClassifier, MLPRegressor])
@pytest.mark.parametrize(("input_count", "repeat_count"), [(1, 1), (6, 1), (2, 3)])
def test_noise_gives_nearly_constant_model_and_warning(estimator_class, input_count, repeat_count):
    random = np.random.default_rng(0)
    X, y = random.normal(size=(200, input_count)), random.integers(2, size=200)
    with pytest.warns(UserWarning, match="better than a constant") as records:
        model = estimator_class(random_state=0).fit(X.repeat(repeat_count, axis=0), y.repeat(repeat_count))
    assert records[0].filename == __file__
    assert model.outputs(X).std() < 0.1


def test_weak_signal_and_constant_target_give_no_warning():
    random = np.random.default_rng(0)
    X = random.normal(size=(500, 3))
    with warnings.catch_warnings(action="error"):
        assert MLPRegressor(random_state=0).fit(X, X[:, 0] + 2 * random.normal(size=500)).score(X, X[:, 0]) > 0.8
        assert MLPRegressor(random_state=0).fit(X, np.full(500, 3.0)).predict(X) == pytest.approx(3)


def test_neighbour_z_score_is_standard_normal_on_noise():
    random = np.random.default_rng(0)
    z_scores = [
        compute_neighbour_correlation(random.normal(size=(150, 2)), random.normal(size=(150, 1))).z_score
        for _ in range(300)
    ]
    assert np.mean(z_scores) == pytest.approx(0, abs=0.25)
    assert np.std(z_scores) == pytest.approx(1, abs=0.15)
