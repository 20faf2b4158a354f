"""Prediction: detection of non-finite inputs, thread safety, and the lifetime of the input array."""

import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from nbperc import MLPRegressor

X = np.random.default_rng(0).normal(size=(30_000, 20))


def fit_model(seed=0, **parameters):
    return MLPRegressor((41,), "tanh", solver="gd", max_iter=2, random_state=seed, **parameters).fit(X[:50], X[:50, 0])


def predict_with_numpy(model, inputs):
    hidden = np.tanh(inputs @ model.coefs_[0] + model.intercepts_[0])
    return (hidden @ model.coefs_[1] + model.intercepts_[1])[:, 0]


@pytest.mark.parametrize("row_count", [1, 97, len(X)])
def test_nan_or_infinity_in_last_element_is_detected(row_count):
    model, inputs = fit_model(), X[:row_count].copy()
    inputs[-1, -1] = np.nan
    imputed = np.nan_to_num(inputs, nan=X[:50, -1].mean())
    assert model.predict(inputs) == pytest.approx(predict_with_numpy(model, imputed))
    with pytest.raises(ValueError, match=f"NaN, first in row {row_count - 1}, column 19"):
        fit_model(scale=False).predict(inputs)
    inputs[-1, -1] = -np.inf
    with pytest.raises(ValueError, match=f"infinity, first in row {row_count - 1}, column 19"):
        model.predict(inputs)


def test_finite_inputs_whose_squares_overflow_are_accepted():
    model = fit_model()
    assert model.predict(1e200 * X[:5]) == pytest.approx(predict_with_numpy(model, 1e200 * X[:5]))


def test_models_with_same_architecture_predict_concurrently():
    models = [fit_model(seed) for seed in range(4)] * 25
    with ThreadPoolExecutor(4) as pool:
        for model, predicted in zip(models, pool.map(lambda model: model.predict(X[:3000]), models), strict=True):
            np.testing.assert_allclose(predicted, predict_with_numpy(model, X[:3000]), atol=1e-12)


def test_predict_keeps_no_reference_to_inputs():
    inputs = X[:10].copy()
    weak_reference = weakref.ref(inputs)
    fit_model().predict(inputs)
    del inputs
    assert weak_reference() is None
