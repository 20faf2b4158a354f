"""Network parameters and fitted attributes, in the units of the raw data."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss

from tests.estimators.cases import (
    compute_mse,
    compute_reference_outputs,
    get_weights,
    make_classification_data,
    make_classifier,
    make_regression_data,
    make_regressor,
)

SCALES = [True, "minmax", False]
DIFFERENTIABLE = ["logistic", "tanh", "relu", "softsign", "identity"]


@given(
    hidden=st.lists(st.integers(1, 19), max_size=3),
    activation=st.sampled_from(DIFFERENTIABLE),
    scale=st.sampled_from(SCALES),
    rows=st.integers(2, 150),
    targets=st.integers(1, 4),
)
def test_regressor_weights_reproduce_predictions_and_loss(hidden, activation, scale, rows, targets):
    X, y = make_regression_data(rows, targets)
    model = make_regressor(hidden_layer_sizes=hidden, activation=activation, scale=scale, alpha=0.3, max_iter=5).fit(
        X, y
    )
    sizes = [3, *hidden, targets]
    assert [array.shape for array in model.coefs_] == list(itertools.pairwise(sizes))
    assert [array.shape for array in model.intercepts_] == [(size,) for size in sizes[1:]]
    assert model.predict(X).shape == y.shape
    np.testing.assert_allclose(
        model.predict(X), compute_reference_outputs(model, X).reshape(y.shape), rtol=1e-9, atol=1e-9
    )
    assert model.loss_ == pytest.approx(compute_mse(model, X, y), rel=1e-8)


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("output", [*DIFFERENTIABLE, "softmax", "step"])
def test_classifier_weights_reproduce_labels_and_squared_error(output, classes):
    X, y = make_classification_data(classes=classes)
    solver = "pso" if output == "step" else "rprop"
    model = make_classifier(output_activation=output, loss="squared_error", solver=solver).fit(X, y)
    outputs = compute_reference_outputs(model, X)
    single = outputs.shape[1] == 1
    np.testing.assert_array_equal(model.predict(X), outputs[:, 0] > 0.5 if single else outputs.argmax(axis=1))
    assert model.loss_ == pytest.approx(np.mean((outputs - (y[:, None] if single else np.eye(classes)[y])) ** 2))
    probabilities = model.predict_proba(X)
    assert probabilities.shape == (len(X), classes) and probabilities.min() >= 0
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    np.testing.assert_array_equal(probabilities.argmax(axis=1), model.predict(X))


@pytest.mark.parametrize(("classes", "output"), [(2, "logistic"), (2, "softmax"), (3, "softmax")])
def test_log_loss_matches_sklearn_and_excludes_decay(classes, output):
    X, y = make_classification_data(classes=classes)
    model = make_classifier(loss="log_loss", output_activation=output, alpha=2.0).fit(X, y)
    assert model.loss_ == pytest.approx(log_loss(y, model.predict_proba(X)))


def test_step_activation_trains_with_pso():
    X, y = make_classification_data(classes=2)
    model = make_classifier(activation="step", solver="pso", max_iter=100).fit(X, y)
    np.testing.assert_allclose(model.outputs(X), compute_reference_outputs(model, X))
    assert model.score(X, y) > 0.8


def test_single_layer_with_alpha_matches_ridge():
    X, y = np.split(np.random.default_rng(0).normal(2, size=(40, 5)), [3], axis=1)
    model, ridge = (
        make_regressor(hidden_layer_sizes=(), solver="lm", alpha=7, scale=False).fit(X, y),
        Ridge(7).fit(X, y),
    )
    np.testing.assert_allclose(model.coefs_[0], ridge.coef_.T, atol=1e-6)
    np.testing.assert_allclose(model.intercepts_[0], ridge.intercept_, atol=1e-6)


@pytest.mark.parametrize("classes", [2, 3])
def test_single_layer_with_alpha_matches_logistic_regression(classes):
    X, y = make_classification_data(classes=classes)
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    model = make_classifier(hidden_layer_sizes=(), solver="lbfgs", loss="log_loss", alpha=4, max_iter=200).fit(X, y)
    expected = LogisticRegression(alpha=4, tol=1e-10).fit(X, y).predict_proba(X)
    np.testing.assert_allclose(model.predict_proba(X), expected, atol=1e-5)


@pytest.mark.parametrize("scale", [True, "minmax"])
def test_scaling_matches_manual_imputation_and_scaling(scale):
    X, y = make_regression_data(targets=2)
    X[::7, 1] = np.nan
    filled = np.where(np.isnan(X), np.nanmean(X, axis=0), X)

    def compute_centre_and_spread(table):
        if scale == "minmax":
            return (table.max(axis=0) + table.min(axis=0)) / 2, np.ptp(table, axis=0) / 2
        return table.mean(axis=0), table.std(axis=0)

    (x_centre, x_spread), (y_centre, y_spread) = compute_centre_and_spread(filled), compute_centre_and_spread(y)
    scaled = (filled - x_centre) / x_spread
    reference = make_regressor(solver="gd", scale=False).fit(scaled, (y - y_centre) / y_spread)
    model = make_regressor(solver="gd", scale=scale).fit(X, y)
    np.testing.assert_allclose(model.predict(X), reference.predict(scaled) * y_spread + y_centre, rtol=1e-10)


@given(input_power=st.integers(-400, 400), target_power=st.integers(-400, 400))
def test_fit_is_invariant_to_units(input_power, target_power):
    X, y = make_regression_data()
    x_unit, y_unit = 2.0**input_power, 2.0**target_power  # Powers of two, which change no rounding.
    expected = make_regressor(tol=1e-2, n_iter_no_change=3).fit(X, y)
    rescaled = make_regressor(tol=1e-2, n_iter_no_change=3).fit(X * x_unit, y * y_unit)
    np.testing.assert_allclose(rescaled.predict(X * x_unit), expected.predict(X) * y_unit, rtol=1e-12)
    np.testing.assert_allclose(rescaled.history_["loss"], expected.history_["loss"] * y_unit**2, rtol=1e-12)


def fit_zero_iterations(X, y, **overrides):
    """Return a model that reaches `target_loss` with its initial weights."""
    model = make_regressor(target_loss=1e300, **overrides).fit(X, y)
    assert model.n_iter_ == 0
    return model


@pytest.mark.parametrize(("init", "init_range"), [("uniform", 1), ("glorot", np.sqrt(6 / (3 + 200)))])
def test_initial_weights_span_init_range(init, init_range):
    model = fit_zero_iterations(
        *make_regression_data(), hidden_layer_sizes=(200,), init=init, init_scale=0.25, scale=False
    )
    low, high = model.coefs_[0].min(), model.coefs_[0].max()
    assert -0.25 * init_range <= low < -0.24 * init_range and 0.24 * init_range < high <= 0.25 * init_range


def test_nguyen_widrow_gives_equal_norms_on_minmax_inputs():
    X, y = make_regression_data()
    model = fit_zero_iterations(X, y, init="nguyen-widrow", scale="minmax")
    lengths = np.linalg.norm(model.coefs_[0] * np.ptp(X, axis=0)[:, None] / 2, axis=0)
    np.testing.assert_allclose(lengths, 2 * 0.7 * 5 ** (1 / 3))


@pytest.mark.parametrize("scale", SCALES)
def test_init_arrays_use_raw_units_and_set_layer_sizes(scale):
    X, y = make_regression_data(targets=2)
    source_model = make_regressor(hidden_layer_sizes=(4, 3)).fit(X, y)
    original = get_weights(source_model)
    parameters = {"init": (source_model.coefs_, source_model.intercepts_), "hidden_layer_sizes": "auto", "scale": scale}
    np.testing.assert_allclose(get_weights(fit_zero_iterations(X, y, **parameters)), original, rtol=1e-9)
    assert make_regressor(**parameters).fit(X, y).history_["loss"][0] == pytest.approx(source_model.loss_)
    np.testing.assert_array_equal(get_weights(source_model), original)


def test_init_accepts_nested_lists():
    X, y = make_regression_data()
    model = fit_zero_iterations(X, y, hidden_layer_sizes=(), init=([[[1], [2], [3]]], [[4]]))
    np.testing.assert_allclose(model.predict(X), X @ [1, 2, 3] + 4)


@pytest.mark.parametrize("dtype", ["float32", np.float32, np.dtype("float32")])
def test_float32_matches_float64_within_precision(dtype):
    X, y = make_regression_data()
    X[:, 0] += 1e9  # Rounding loses the column unless it is centred before the conversion to float32.
    model32, model64 = make_regressor(solver="gd", dtype=dtype).fit(X, y), make_regressor(solver="gd").fit(X, y)
    assert 0 < np.abs(model32.predict(X) - model64.predict(X)).max() < 1e-4 * y.std()
    assert model32.loss_ == pytest.approx(compute_mse(model32, X, y), rel=1e-5)


def test_edited_intercepts_change_predictions():
    X, y = make_regression_data()
    model = make_regressor().fit(X, y)
    original = model.predict(X)
    model.intercepts_[-1] += 3
    np.testing.assert_allclose(model.predict(X), original + 3)
