"""The estimators are compatible with scikit-learn's tools."""

import copy
import pickle

import joblib
import numpy as np
import pytest
from sklearn import neural_network
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.model_selection import GridSearchCV, KFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, parametrize_with_checks

from nbperc import MLPClassifier, MLPRegressor
from nbperc.solvers import PSO, RProp
from tests.estimators.cases import (
    assert_same_fit,
    get_weights,
    make_classification_data,
    make_classifier,
    make_regression_data,
    make_regressor,
)


@parametrize_with_checks(
    [
        MLPClassifier(),
        MLPRegressor(),
        make_classifier(solver=RProp(), scale=False),
        make_regressor(solver=RProp(), scale=False),
    ]
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("model", [make_classifier(), make_regressor()])
def test_column_names_are_checked(model):
    check_dataframe_column_names_consistency(type(model).__name__, model)


def test_grid_search_sets_solver_options():
    X, y = make_classification_data()
    model = make_classifier(solver=PSO(), max_iter=5)
    search = GridSearchCV(model, {"solver__population": [4, 12]}, cv=2, refit=lambda _: 1).fit(X, y)
    assert search.best_estimator_.n_passes_ == 12 * 5
    assert model.solver.population == PSO().population


def test_grid_search_accepts_solver_names():
    search = GridSearchCV(make_regressor(), {"solver": ["gd:learning_rate=1e-9", "lm"]}, cv=2).fit(
        *make_regression_data(200)
    )
    assert search.best_params_ == {"solver": "lm"}


def test_solver_spec_equals_cloned_solver_object():
    X, y = make_regression_data()
    named = make_regressor(solver="pso:population=7,topology=ring").fit(X, y)
    assert_same_fit(named, clone(make_regressor(solver=PSO(population=7, topology="ring"))).fit(X, y))


def test_fit_does_not_modify_solver_object():
    solver = PSO(population=5, refine="rprop", generations=3)
    original = copy.deepcopy(vars(solver))
    make_regressor(solver=solver).fit(*make_regression_data())
    assert vars(solver) == original


def test_pipeline_scaling_equals_builtin_scaling():
    X, y = make_regression_data()
    pipeline = TransformedTargetRegressor(
        make_pipeline(StandardScaler(), make_regressor(solver="gd", scale=False)), transformer=StandardScaler()
    )
    np.testing.assert_allclose(
        pipeline.fit(X, y).predict(X), make_regressor(solver="gd").fit(X, y).predict(X), rtol=1e-10
    )


def test_cross_val_predict_equals_manual_fits():
    X, y = make_regression_data()
    expected = [make_regressor().fit(X[train], y[train]).predict(X[test]) for train, test in KFold(2).split(X)]
    np.testing.assert_array_equal(cross_val_predict(make_regressor(), X, y, cv=2), np.concatenate(expected))


def test_probabilities_can_be_calibrated():
    X, y = make_classification_data(300, classes=2)
    assert CalibratedClassifierCV(make_classifier(), cv=2).fit(X, y).score(X, y) > 0.85


@pytest.mark.parametrize("solver", ["rprop", "bp", "lm", "pso:refine=rprop,generations=12"])
def test_unpickled_model_predicts_and_resumes(solver):
    X, y = make_regression_data()
    model = make_regressor(solver=solver, max_iter=10, warm_start=True).fit(X, y)
    unpickled = pickle.loads(pickle.dumps(model))
    np.testing.assert_array_equal(unpickled.predict(X), model.predict(X))
    assert_same_fit(unpickled.fit(X, y), model.fit(X, y))


def test_read_only_memory_mapped_model_resumes(tmp_path):
    X, y = make_regression_data()
    model = make_regressor(warm_start=True).fit(X, y)
    joblib.dump(model, tmp_path / "model")
    assert_same_fit(joblib.load(tmp_path / "model", mmap_mode="r").fit(X, y), model.fit(X, y))


def test_pickle_size_is_independent_of_row_count():
    small_size, large_size = (
        len(pickle.dumps(make_regressor().fit(*make_regression_data(rows)))) for rows in (50, 5000)
    )
    assert large_size < small_size + 100


def test_shallow_copy_resumes_independently():
    X, y = make_regression_data()
    model = make_regressor(warm_start=True).fit(X, y)
    original = get_weights(model)
    copied = copy.copy(model).fit(X, y)
    np.testing.assert_array_equal(get_weights(model), original)
    assert_same_fit(model.fit(X, y), copied)


def test_set_params_sets_options_of_named_solver():
    X, y = make_regression_data()
    model = make_regressor(solver="pso:topology=ring").set_params(solver__population=5)
    assert_same_fit(clone(model).fit(X, y), make_regressor(solver=PSO(topology="ring", population=5)).fit(X, y))


def test_sklearn_compatible_attributes():
    X, y = make_classification_data()
    model = make_classifier(hidden_layer_sizes=(4, 2)).fit(X, y)
    assert (model.n_layers_, model.n_outputs_, model.n_features_in_) == (4, 3, 3)
    assert list(model.loss_curve_) == model.history_["loss"].tolist()[1:]
    np.testing.assert_allclose(np.exp(model.predict_log_proba(X)), model.predict_proba(X))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("target_count", [1, 3])
def test_regressor_loss_curve_matches_sklearn(target_count):
    X, y = make_regression_data(targets=target_count)
    model = make_regressor().fit(X, y)
    # With a negligible learning rate, scikit-learn's first epoch reports the loss of the weights that it is given.
    reference = neural_network.MLPRegressor(
        hidden_layer_sizes=(5,), activation="tanh", alpha=0, learning_rate_init=1e-300, max_iter=1, warm_start=True
    ).fit(X, y)
    reference.coefs_, reference.intercepts_ = copy.deepcopy((model.coefs_, model.intercepts_))
    assert model.loss_curve_[-1] == pytest.approx(reference.fit(X, y).loss_curve_[-1])
