"""`predict` reads inputs in any memory layout, and the current `coefs_`, without copying either."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nbperc import MLPRegressor

LAYOUTS = {
    "rows": np.ascontiguousarray,
    "columns": np.asfortranarray,
    "float32 rows": lambda X: X.astype(np.float32),
    "float32 columns": lambda X: np.asfortranarray(X, np.float32),
    "strided": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "frame": pd.DataFrame,
}


def compute_reference_outputs(model, X):
    hidden = np.tanh(X @ model.coefs_[0] + model.intercepts_[0])
    return hidden @ model.coefs_[1] + model.intercepts_[1]


def fit_model(X):
    return MLPRegressor((5,), "tanh", solver="rprop", max_iter=3, random_state=0).fit(X, np.c_[X[:, 0], -X[:, -1]])


def make_inputs(rows, columns, offset=0.0):
    """Return values that float32 represents exactly."""
    return np.random.default_rng(rows).normal(offset, size=(rows, columns)).astype(np.float32).astype(np.float64)


@settings(max_examples=25)
@given(st.integers(1, 30) | st.sampled_from([95, 96, 97, 1000]), st.integers(1, 19), st.sampled_from([0.0, 2000.0]))
def test_every_layout_matches_reference(rows, columns, offset):
    model, X = fit_model(make_inputs(40, columns, offset)), make_inputs(rows, columns, offset)
    expected = model.predict(X)
    np.testing.assert_allclose(expected, compute_reference_outputs(model, X), rtol=0, atol=1e-10)
    for convert in LAYOUTS.values():
        np.testing.assert_array_equal(model.predict(convert(X)), expected)


@pytest.mark.parametrize("convert", LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.parametrize("offset", [0.0, 2000.0])
def test_every_layout_imputes_nan_and_rejects_infinity(convert, offset):
    X_train, X = make_inputs(40, 5, offset), make_inputs(101, 5, offset)
    model, filled = fit_model(X_train), X.copy()
    X[-1, -1], filled[-1, -1] = np.nan, X_train[:, -1].mean()
    np.testing.assert_allclose(model.predict(convert(X)), compute_reference_outputs(model, filled), rtol=0, atol=1e-10)
    X[-1, -1] = np.inf
    with pytest.raises(ValueError, match="infinity, first in row 100, column 4"):
        model.predict(convert(X))


@pytest.mark.parametrize(
    "copy_model", [lambda model: model, copy.copy, copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))]
)
def test_predict_reflects_every_weight_edit(copy_model):
    X = make_inputs(40, 3)
    model = copy_model(fit_model(X))
    for edit in [
        lambda: model.coefs_[0].__imul__(0.5),
        lambda: model.intercepts_[1].fill(7),
        lambda: model.coefs_.__setitem__(1, np.ones((5, 2))),
        lambda: setattr(model, "intercepts_", [np.ones(5), np.zeros(2)]),
    ]:
        previous = model.predict(X)
        edit()
        assert not np.allclose(model.predict(X), previous)
        np.testing.assert_allclose(model.predict(X), compute_reference_outputs(model, X), rtol=0, atol=1e-12)
        np.testing.assert_array_equal(copy_model(model).predict(X), model.predict(X))
