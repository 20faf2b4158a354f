"""The estimators' guarantees hold for every configuration that "auto" can select."""

import numpy as np
import pytest
from sklearn.base import clone

from nbperc import MLPClassifier, MLPRegressor
from tests.estimators.cases import (
    assert_same_fit,
    compute_mse,
    compute_reference_outputs,
    make_classification_data,
    make_regression_data,
)

TASKS = {
    "classes": (MLPClassifier, make_classification_data()),
    "noisy": (MLPRegressor, make_regression_data(noise=0.5)),
    "exact": (MLPRegressor, make_regression_data(noise=0, targets=2)),
}


@pytest.fixture(params=TASKS)
def task(request):
    estimator_class, (X, y) = TASKS[request.param]
    return estimator_class(random_state=0, max_iter=20), X, y


def test_chosen_config_is_independent_of_thread_count(task):
    model, X, y = task
    assert_same_fit(*(clone(model).set_params(n_jobs=threads).fit(X, y) for threads in (1, 2)))


def test_chosen_parameters_reproduce_fit(task):
    model, X, y = task
    assert "auto" not in map(str, model.fit(X, y).chosen_.values())
    assert_same_fit(clone(model).set_params(**model.chosen_).fit(X, y), model)


def test_weights_and_loss_match_chosen_network(task):
    model, X, y = task
    np.testing.assert_allclose(model.fit(X, y).outputs(X), compute_reference_outputs(model, X), rtol=1e-9)
    if isinstance(model, MLPRegressor):
        assert model.loss_ == pytest.approx(compute_mse(model, X, y))


@pytest.mark.filterwarnings("ignore:max_passes does not cover")
@pytest.mark.parametrize("restart_count", [1, 3])
@pytest.mark.parametrize("budget", [10, 301, 5000])
def test_max_passes_includes_search(task, budget, restart_count):
    model, X, y = task
    assert model.set_params(max_iter=None, max_passes=budget, n_init=restart_count).fit(X, y).n_passes_ <= budget


def test_warm_start_keeps_chosen_config(task):
    model, X, y = task
    assert_same_fit(clone(model).set_params(warm_start=True, max_iter=10).fit(X, y).fit(X, y), model.fit(X, y))


@pytest.mark.parametrize("sizes", [(), (4, 3)])
def test_initial_weights_determine_layer_sizes(task, sizes):
    model, X, y = task
    source_model = clone(model).set_params(hidden_layer_sizes=sizes).fit(X, y)
    model.set_params(init=(source_model.coefs_, source_model.intercepts_)).fit(X, y)
    assert model.history_["loss"][0] == pytest.approx(source_model.loss_)


@pytest.mark.parametrize("rows", [2, 19, 20, 21])
def test_small_data_with_single_row_class(rows):
    X, _ = make_regression_data(rows)
    model = MLPClassifier(random_state=0).fit(X, np.arange(rows) == 1)
    assert np.isfinite(model.predict_proba(X)).all() and model.score(X, np.arange(rows) == 1) >= 1 - 1 / rows
