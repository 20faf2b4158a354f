"""CW, SCW and AROW: each closed-form update is compared with a numerical solution of its optimisation problem."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, sparse, stats

from tests.perceptrons.helpers import (
    append_bias_column,
    get_weights,
    make_model,
    make_noisy_data,
    make_raw_model,
    to_signs,
)

PHI, C, R = stats.norm.ppf(0.8), 0.3, 2.0
# Spec: (penalty added to the KL divergence, constraint ≥ 0), as functions of margin m, its variance v and slack s.
OPTIMISATION_PROBLEMS = {
    "cw:variant=variance,confidence=0.8": (lambda m, v, s: 0, lambda m, v, s: m - PHI * v),
    "cw:variant=exact,confidence=0.8": (lambda m, v, s: 0, lambda m, v, s: m - PHI * np.sqrt(v)),
    f"scw:variant=scw1,confidence=0.8,C={C}": (lambda m, v, s: C * s, lambda m, v, s: m + s - PHI * np.sqrt(v)),
    f"scw:variant=scw2,confidence=0.8,C={C}": (lambda m, v, s: C * s * s, lambda m, v, s: m + s - PHI * np.sqrt(v)),
    f"arow:regularization={R}": (lambda m, v, s: (s * s + v) / (2 * R), lambda m, v, s: m + s - 1),
}


def solve_update_numerically(spec, mean, covariance, x):
    """Return the optimal (μ, Σ) after the row `x`, which is already multiplied by its label.

    With L the Cholesky factor of `covariance`, the variables are u and a lower triangular A: the new mean is μ + L·u,
    and the new covariance is (L·A)(L·A)ᵀ.
    """
    penalty, constraint = OPTIMISATION_PROBLEMS[spec]
    weight_count, L = len(x), np.linalg.cholesky(covariance)
    lower_indices = np.tril_indices(weight_count)

    def unpack_variables(variables):
        A = np.zeros((weight_count, weight_count))
        A[lower_indices] = variables[weight_count:-1]
        return variables[:weight_count], A

    def compute_margin_terms(variables):
        u, A = unpack_variables(variables)
        return (mean + L @ u) @ x, np.sum((x @ L @ A) ** 2), variables[-1]

    def evaluate_objective(variables):
        u, A = unpack_variables(variables)
        return (u @ u + np.sum(A**2) - np.log(np.diag(A) ** 2).sum()) / 2 + penalty(*compute_margin_terms(variables))

    initial_variables = np.r_[np.zeros(weight_count), np.eye(weight_count)[lower_indices], 0]
    constraints = {
        "type": "ineq",
        "fun": lambda variables: [constraint(*compute_margin_terms(variables)), variables[-1]],
    }
    u, A = unpack_variables(
        optimize.minimize(evaluate_objective, initial_variables, method="SLSQP", constraints=constraints, tol=1e-14).x
    )
    return mean + L @ u, L @ A @ A.T @ L.T


@pytest.mark.parametrize("spec", OPTIMISATION_PROBLEMS)
def test_update_matches_numerical_optimum(spec):
    X, y = make_noisy_data(row_count=12, column_count=2, label_noise=0.3, seed=3)
    model, mean, covariance, update_count = make_raw_model(spec, initial_variance=1.5), np.zeros(3), 1.5 * np.eye(3), 0
    for x, label in zip(X, y, strict=True):
        signed_x = to_signs(label) * np.r_[x, 1]
        is_passive = spec.startswith("arow") and mean @ signed_x >= 1  # AROW does not update at zero loss.
        expected = (mean, covariance) if is_passive else solve_update_numerically(spec, mean, covariance, signed_x)
        model.partial_fit([x], [label], [0, 1])
        update_count += not np.array_equal(mean, get_weights(model)[0])
        mean, covariance = get_weights(model)[0], model.covariance_[0]
        assert_allclose(mean, expected[0], atol=2e-6)
        assert_allclose(covariance, expected[1], atol=2e-6)
    assert 4 <= update_count == model.n_updates_


def test_arow_equals_ridge_regression_on_updated_rows():
    X, y = make_noisy_data()
    rows, updated_indices, mean = append_bias_column(X), [], np.zeros(20)
    for i in range(len(X)):
        if to_signs(y[i]) * (rows[i] @ mean) < 1:
            updated_indices.append(i)
            precision = 3 / 0.5 * np.eye(20) + rows[updated_indices].T @ rows[updated_indices]
            mean = np.linalg.solve(precision, rows[updated_indices].T @ to_signs(y[updated_indices]))
    model = make_raw_model("arow", regularization=3, initial_variance=0.5, max_iter=1).fit(X, y)
    assert_allclose(get_weights(model)[0], mean, atol=1e-12)
    assert_allclose(model.covariance_[0], 3 * np.linalg.inv(precision), atol=1e-12)


@pytest.mark.parametrize("spec", OPTIMISATION_PROBLEMS)
def test_diagonal_update_equals_diagonal_of_full_update(spec):
    X, y = make_noisy_data(row_count=15)
    model, mean, variances = make_raw_model(spec, covariance="diagonal"), np.zeros(20), np.ones(20)
    for x, label in zip(X, y, strict=True):
        # Rescale the inputs so that Σ = a·I. A new full-covariance model then makes the same update.
        input_scale = np.sqrt(variances / variances[-1])
        init = (mean / input_scale)[:-1], mean[-1]
        full_model = make_raw_model(spec, covariance="full", initial_variance=variances[-1], init=init)
        full_model.partial_fit([x * input_scale[:-1]], [label], [0, 1])
        mean, variances = get_weights(full_model)[0] * input_scale, np.diag(full_model.covariance_[0]) * input_scale**2
        model.partial_fit([x], [label], [0, 1])
    assert_allclose(get_weights(model)[0], mean, atol=1e-10)
    assert_allclose(model.covariance_[0], variances, atol=1e-10)


@pytest.mark.parametrize("covariance", ["full", "diagonal"])
def test_covariance_attribute_applies_to_unscaled_inputs(covariance):
    X, y = make_noisy_data()
    X_standardised = (X - X.mean(axis=0)) / X.std(axis=0)
    scaled_covariance = make_raw_model("arow", covariance=covariance).fit(X_standardised, y).covariance_[0]
    unscaled_covariance = (
        make_raw_model("arow", covariance=covariance, scale=True).fit(X_standardised * 10 + 3, y).covariance_[0]
    )
    transform = np.block([[np.eye(19) / 10, np.zeros((19, 1))], [np.full(19, -0.3), 1]])
    expected = (
        transform @ scaled_covariance @ transform.T
        if covariance == "full"
        else np.diag(transform @ np.diag(scaled_covariance) @ transform.T)
    )
    assert_allclose(unscaled_covariance, expected, atol=1e-12)


@pytest.mark.parametrize("covariance", ["full", "diagonal"])
@pytest.mark.parametrize("spec", ["cw", "cw:variant=exact", "scw", "scw:variant=scw2", "arow"])
def test_weights_stay_bounded_under_label_noise(spec, covariance):
    for seed, column_count in enumerate([1, 2, 3, 19]):
        X, y = make_noisy_data(row_count=200, column_count=column_count, seed=seed, label_noise=0.5)
        model = make_model(spec, covariance=covariance, max_iter=300).fit(X, y)
        assert np.abs(get_weights(model)).max() < 1e6
        assert model.stop_reason_ in ("max_iter", "stalled")


def test_wide_input_defaults_to_diagonal_covariance_and_rejects_full():
    X, y = sparse.eye_array(4, 2_000_000, format="csr"), [0, 1, 0, 1]
    assert make_model("arow").fit(X, y).covariance_.shape == (1, 2_000_001)
    with pytest.raises(MemoryError, match=r"32,000\.\d GB.*covariance='diagonal'"):
        make_model("arow", covariance="full").fit(X, y)
