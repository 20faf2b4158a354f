"""LM and Bayesian LM, compared with an explicit Jacobian, scikit-learn's ridge regressions and MINPACK."""

import numpy as np
import pytest
from scipy.optimize import least_squares
from sklearn.linear_model import BayesianRidge, LogisticRegression, Ridge

from nbperc import MLPClassifier
from tests.network.cases import assert_close, get_charged_passes, make_random_case
from tests.solvers.cases import fit_regressor, get_model_weights, make_nonlinear_problem, make_quadratic_problem
from tests.solvers.stepper import SolverStepper

SHAPES = [(40, (3, 4, 2)), (25, (2, 3, 3, 3)), (6, (3, 5, 1))]  # The last is solved in the dual form.


def compute_lm_step(network, w, mu, beta=1.0, alpha=0.0):
    """Return the next weights, the next μ and the number of trials."""

    def compute_cost(w):
        return beta * np.sum(network.errors(w) ** 2) + np.sum(alpha * w**2)

    J, e = network.jacobian(w), network.errors(w).ravel()
    for trial_count in range(1, 40):
        trial = w - np.linalg.solve(beta * J.T @ J + (alpha + mu) * np.eye(len(w)), beta * J.T @ e + alpha * w)
        if compute_cost(trial) < compute_cost(w):
            return trial, 0.1 * mu, trial_count
        mu *= 10
    raise AssertionError("No damping decreases the cost")


@pytest.mark.parametrize(("row_count", "sizes"), SHAPES)
@pytest.mark.parametrize(("output", "decay"), [("identity", 0.0), ("logistic", 0.0), ("identity", 0.05)])
def test_lm_matches_reference_implementation_and_counts_every_trial(row_count, sizes, output, decay):
    network, w = make_nonlinear_problem(row_count, sizes, output=output, alpha=decay)
    stepper = SolverStepper("lm", network, w)
    mu, expected_passes = 1e-3, 0
    for _ in range(8 if row_count > 6 else 3):
        w, mu, trial_count = compute_lm_step(network, w, mu, alpha=row_count * network.decay)
        assert_close(stepper.step(), w, 1e-7)
        expected_passes += 3 + (1 + sizes[-1] + np.ceil(len(w) / 2)) + trial_count
        assert stepper.state.damping == pytest.approx(mu)
        assert row_count == 6 or get_charged_passes(stepper.objective) == expected_passes


def test_first_step_on_linear_model_equals_ridge_regression():
    network, weights, *_ = make_quadratic_problem()
    ridge = Ridge(alpha=2.5, fit_intercept=False).fit(np.c_[network.X, np.ones(30)], network.Y[:, 0])
    assert_close(SolverStepper("lm:damping=2.5", network, 0 * weights).step(), ridge.coef_)


def test_lm_optimum_matches_minpack():
    network, weights = make_nonlinear_problem(60, (2, 2, 2))
    network.Y = network.outputs(3 * weights) + 0.01 * network.Y
    optimum = least_squares(lambda w: network.errors(w).ravel(), 3 * weights, method="lm", xtol=1e-15, ftol=1e-15).x
    model = fit_regressor("lm", network, init=network.split_weights(3.1 * weights), max_iter=100)
    assert_close(get_model_weights(model), optimum, 1e-6)
    assert model.stop_reason_ == "stalled"


@pytest.mark.parametrize(("row_count", "sizes"), SHAPES)
@pytest.mark.parametrize("warm_up", [0, 2])
def test_bayesian_lm_matches_reference_implementation(row_count, sizes, warm_up):
    network, w = make_nonlinear_problem(row_count, sizes)
    stepper = SolverStepper(f"bayesian-lm:warm_up={warm_up}", network, w)
    mu = 0.005
    N, M = len(w), network.Y.size

    def estimate_hyperparameters(gamma):
        return gamma / (2 * w @ w), (M - gamma) / (2 * np.sum(network.errors(w) ** 2)) if gamma < M else 1.0

    alpha, beta = (0.01, estimate_hyperparameters(0)[1]) if warm_up else estimate_hyperparameters(N)
    for step in range(1, 9 if row_count > 6 else 4):
        J = network.jacobian(w)
        w, mu, _ = compute_lm_step(network, w, mu, beta, alpha)
        assert_close(stepper.step(), w, 1e-7)
        if step < warm_up:
            continue
        mu = min(mu, 0.005) if step == warm_up else mu
        gamma = N - alpha * np.trace(np.linalg.inv(beta * J.T @ J + alpha * np.eye(N)))
        alpha, beta = estimate_hyperparameters(gamma)
        assert (stepper.state.gamma, stepper.state.alpha, stepper.state.beta) == pytest.approx((gamma, alpha, beta))
        assert 0 <= gamma <= min(N, M)


@pytest.mark.parametrize("warm_up", [0, 4, 50])
def test_bayesian_lm_on_linear_model_converges_to_bayesian_ridge(warm_up):
    network, weights, *_ = make_quadratic_problem()
    network.Y += network.outputs(weights[::-1])
    flat_priors = dict.fromkeys(["alpha_1", "alpha_2", "lambda_1", "lambda_2"], 0)
    reference = BayesianRidge(**flat_priors, fit_intercept=False, tol=1e-14)
    reference.fit(np.c_[network.X, np.ones(30)], network.Y[:, 0])
    model = fit_regressor(f"bayesian-lm:warm_up={warm_up}", network, max_iter=100)
    assert_close(get_model_weights(model), reference.coef_, 1e-7)


@pytest.mark.parametrize("seed", range(5))
def test_bayesian_lm_fits_target_without_linear_trend(seed):
    network, _ = make_nonlinear_problem(100, (2, 10, 1), seed=seed)
    network.Y = np.cos(3 * network.X[:, :1]) + 0.1 * network.Y
    assert fit_regressor("bayesian-lm", network, init="glorot", scale=True, max_iter=60, random_state=seed).loss_ < 0.01


def test_bayesian_lm_handles_zero_residuals():
    network, weights, *_ = make_quadratic_problem()
    network.Y = network.outputs(weights)
    assert_close(get_model_weights(fit_regressor("bayesian-lm", network, max_iter=200)), weights, 1e-9)


def test_bayesian_lm_overfits_noise_less_than_lm():
    network, _ = make_nonlinear_problem(60, (1, 15, 1))
    true_outputs = np.sin(2 * network.X)
    network.Y = true_outputs + np.random.default_rng(1).normal(0, 0.3, true_outputs.shape)
    lm_outputs, bayesian_outputs = (
        fit_regressor(name, network, max_iter=200).outputs(network.X) for name in ("lm", "bayesian-lm")
    )
    assert np.mean((bayesian_outputs - true_outputs) ** 2) < 0.5 * np.mean((lm_outputs - true_outputs) ** 2)


def compute_log_loss_curvature(network, w):
    """Return Σ ZᵀHZ over the rows, for the Jacobian Z of a row's logits and the Hessian H of its loss in them."""
    Z = network.jacobian(w).reshape(len(network.X), -1, len(w))
    hessians = [
        np.diag(p) - np.outer(p, p) if network.output == "softmax" else np.diag(p * (1 - p)) for p in network.outputs(w)
    ]
    return np.einsum("rki,rkl,rlj->ij", Z, hessians, Z)


LOG_LOSS_OUTPUTS = [("logistic", 1), ("logistic", 3), ("softmax", 2), ("softmax", 5)]


@pytest.mark.parametrize(("output", "output_count"), LOG_LOSS_OUTPUTS)
@pytest.mark.parametrize(("row_count", "is_dual"), [(210, False), (7, True)])
@pytest.mark.parametrize("decay", [0.0, 0.05])
def test_lm_on_log_loss_matches_reference_implementation(output, output_count, row_count, is_dual, decay):
    network, w = make_random_case(row_count, (4, 7, output_count), output=output, loss="log_loss", alpha=decay)
    stepper, mu = SolverStepper("lm:damping=1", network, w), 1.0
    assert bool(stepper.objective.dual.residual_count) == is_dual
    for _ in range(4):
        G, g = compute_log_loss_curvature(network, w) + np.diag(row_count * network.decay), network.gradient(w)
        while network.value(trial := w - np.linalg.solve(G + mu * np.eye(len(w)), row_count * g)) >= network.value(w):
            mu *= 10
        w, mu = trial, 0.1 * mu
        assert_close(stepper.step(), w, 1e-8)


@pytest.mark.parametrize(("row_count", "input_count"), [(80, 4), (12, 40)])
@pytest.mark.parametrize("class_count", [2, 3])
def test_lm_without_hidden_layer_converges_to_logistic_regression(row_count, input_count, class_count):
    X, y = np.random.default_rng(0).normal(size=(row_count, input_count)), np.arange(row_count) % class_count
    reference = LogisticRegression(alpha=0.5, solver="newton-cg", tol=1e-12).fit(X, y)
    model = MLPClassifier((), solver="lm", loss="log_loss", alpha=0.5, scale=False, max_iter=15, random_state=0)
    assert_close(model.fit(X, y).predict_proba(X), reference.predict_proba(X), 1e-6)
