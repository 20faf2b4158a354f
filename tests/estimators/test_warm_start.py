"""A warm start learns the columns that were constant in the first fit."""

import numpy as np
import pytest

import nbperc
from nbperc import MLPClassifier, MLPRegressor
from tests.estimators.cases import compute_mse, make_regressor

pytestmark = pytest.mark.filterwarnings("ignore:No trial network")

X = np.random.default_rng(0).normal(size=(200, 3)) * [1, 1, 50] + [0, 0, 2000]
NOISE = np.random.default_rng(1).normal(size=200)
y = X[:, 0] + (X[:, 2] - 2000) / 25


@pytest.fixture(params=["auto", "lbfgs", "lm"])
def model(request):
    return MLPRegressor(solver=request.param, warm_start=True, max_iter=60, random_state=0)


def replace_last_input(value):
    return np.c_[X[:, :2], np.full(len(X), value)]


@pytest.mark.parametrize(
    "first_data",
    [
        (replace_last_input(2000), X[:, 0]),
        (replace_last_input(np.nan), X[:, 0]),
        (replace_last_input(0), NOISE),
        (X, np.full(200, 3.0)),
    ],
    ids=["constant input", "missing input", "constant input and noise", "constant target"],
)
def test_constant_column_is_learnt(model, first_data):
    model.fit(*first_data).fit(X, y)
    assert model.score(X, y) > 0.98
    assert model.loss_ == pytest.approx(compute_mse(model, X, y), rel=1e-4)


def test_one_constant_target_among_several_is_learnt(model):
    targets = np.c_[X[:, 0], 100 * y]
    model.fit(X, targets * [1, 0]).fit(X, targets)
    assert model.score(X, targets) > 0.95
    assert model.loss_ == pytest.approx(compute_mse(model, X, targets), rel=1e-4)


def test_target_constant_at_new_value_is_learnt(model):
    model.fit(X, np.zeros(200)).fit(X, np.full(200, 5.0))
    assert model.predict(X) == pytest.approx(5, abs=0.05)


def test_classifier_learns_constant_input():
    model = MLPClassifier(warm_start=True, random_state=0).fit(replace_last_input(0), X[:, 0] > 0)
    assert model.fit(X, y > 0).score(X, y > 0) > 0.95


def test_loaded_model_resumes_from_its_predictions(tmp_path):
    nbperc.save(make_regressor(warm_start=True).fit(replace_last_input(2000), X[:, 0]), tmp_path / "model.npz")
    model = nbperc.load(tmp_path / "model.npz")
    initial_mse = compute_mse(model, X, y)
    assert model.fit(X, y).history_["loss"][0] == pytest.approx(initial_mse)
    assert model.loss_ < 0.1 * initial_mse


def test_column_that_stays_constant_keeps_solver_state():
    inputs = replace_last_input(0.1)
    resumed = make_regressor(warm_start=True).fit(inputs, y).fit(inputs, y)
    np.testing.assert_array_equal(resumed.predict(X), make_regressor(max_iter=60).fit(inputs, y).predict(X))
