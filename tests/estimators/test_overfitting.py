"""No single parameter removes all protection from overfitting."""

import numpy as np
import pytest
from sklearn.datasets import load_diabetes, make_classification
from sklearn.metrics import log_loss
from sklearn.model_selection import cross_val_score
from sklearn.preprocessing import scale

from nbperc import MLPClassifier, MLPRegressor, load_dataset

X, y = load_diabetes(return_X_y=True)
X = scale(X)


@pytest.mark.parametrize(
    "parameters",
    [
        {"alpha": 1e-4},
        {"alpha": 0},
        {"alpha": 1e-4, "max_iter": 500},
        {"solver": "lbfgs"},
        {"solver": "rprop"},
        {"solver": "lm"},
        {"target_loss": 1.0},
        {"max_passes": 1000},
        {"scale": False},
        {"hidden_layer_sizes": (40,)},
    ],
    ids=str,
)
def test_diabetes_is_not_overfitted(parameters):
    assert cross_val_score(MLPRegressor(random_state=0, **parameters), X, y).mean() > 0.35


def test_noisy_labels_are_not_overfitted():
    inputs, labels = make_classification(1300, 8, flip_y=0.3, random_state=0)
    model = MLPClassifier(alpha=1e-4, random_state=0).fit(inputs[:300], labels[:300])
    assert log_loss(labels[300:], model.predict_proba(inputs[300:])) < np.log(2)


@pytest.mark.parametrize("parameters", [{"alpha": 1e-4}, {"solver": "rprop"}, {"solver": "lm"}], ids=str)
def test_chosen_parameters_reproduce_fit_without_trials(parameters):
    model = MLPRegressor(random_state=0, **parameters).fit(X, y)
    repeated = MLPRegressor(random_state=0, **model.chosen_).fit(X, y)
    np.testing.assert_array_equal(repeated.predict(X), model.predict(X))
    assert repeated.history_["passes"][0] == 0 < model.history_["passes"][0]


@pytest.mark.parametrize("parameters", [{"alpha": 1e-4}, {"solver": "lm"}], ids=str)
def test_noise_free_fit_is_not_limited(parameters):
    inputs, targets = load_dataset("sine")
    model, unlimited = (
        MLPRegressor(early_stopping=value, random_state=0, **parameters).fit(inputs, targets)
        for value in ("auto", False)
    )
    np.testing.assert_array_equal(model.predict(inputs), unlimited.predict(inputs))


@pytest.mark.parametrize(
    "parameters", [{"alpha": 0, "early_stopping": False}, {"solver": "lbfgs", "max_iter": 400}], ids=str
)
def test_explicit_stopping_runs_no_trials(parameters):
    model = MLPRegressor(random_state=0, **parameters).fit(X, y)
    assert (model.history_["passes"][0], model.n_iter_) == (0, 400)


def test_iteration_trials_stay_within_half_of_budget():
    model = MLPRegressor(alpha=0, max_passes=400, random_state=0).fit(X, y)
    assert 0 < model.history_["passes"][0] <= 200 and model.n_passes_ <= 400
