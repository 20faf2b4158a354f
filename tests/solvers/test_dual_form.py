"""LM in the dual form, compared with the primal form: the steps, the cost, and the memory."""

import math
import pickle
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nbperc import MLPRegressor
from nbperc.catalog import create_solver
from nbperc.network import needs as needs_module
from nbperc.network.architecture import Architecture
from nbperc.network.dual import is_dual_cheaper
from nbperc.solvers import LM
from nbperc.training.footprint import estimate_memory
from tests.network.cases import (
    OUTPUT_LOSS_PAIRS,
    assert_close,
    generate_cases,
    get_architecture,
    get_charged_passes,
    make_random_case,
)
from tests.solvers.cases import assert_same_run, fit_regressor, get_model_weights, make_nonlinear_problem
from tests.solvers.stepper import SolverStepper

# Sizes on both sides of a Cholesky strip and of a tile.
CASE_OPTIONS = {"row_counts": st.integers(1, 26) | st.sampled_from([97, 193]), "layer_sizes": st.integers(1, 5)}
WIDE_NETWORK = make_nonlinear_problem(20, (6, 12, 2), alpha=0.01)[0]


def create_steppers(spec, network, weights, dtype="float64", frozen_fraction=0.0):
    """Return a stepper for the primal form and one for the dual form, whichever is cheaper, with one random mask."""
    free_mask = (np.random.default_rng(0).uniform(size=network.size) >= frozen_fraction).astype(float)
    free_mask[-1] = 1
    steppers = []
    for is_dual in False, True:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(needs_module, "is_dual_cheaper", lambda *_, is_dual=is_dual: is_dual)
            stepper = SolverStepper(spec, network, weights, dtype=dtype)
        assert bool(stepper.objective.dual.residual_count) == is_dual
        stepper.objective.hold(free_mask)
        steppers.append(stepper)
    return steppers


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-10), ("float32", 1e-3)])
@pytest.mark.parametrize(("output", "loss"), OUTPUT_LOSS_PAIRS)
@settings(max_examples=15)
@given(data=st.data(), frozen_fraction=st.sampled_from([0.0, 0.3]))
def test_lm_steps_agree(data, frozen_fraction, output, loss, dtype, tolerance):
    network, weights = data.draw(generate_cases(output, loss, ["tanh", "logistic"], **CASE_OPTIONS))
    network.Y = network.Y.round() if output == "logistic" else network.Y
    primal, dual = create_steppers("lm:damping=10,decrease=0.3", network, weights, dtype, frozen_fraction)
    assert_close(dual.run_steps(2), primal.run_steps(2), tolerance)
    assert dual.state.damping == primal.state.damping
    is_frozen = dual.objective.free_mask == 0
    np.testing.assert_array_equal(dual.objective.weights[is_frozen], weights[is_frozen])


@pytest.mark.parametrize("output", ["identity", "tanh"])
@pytest.mark.parametrize("alpha", [0.0, 0.3])
@pytest.mark.parametrize("frozen_fraction", [0.0, 0.3])
def test_bayesian_lm_steps_and_hyperparameters_agree(output, alpha, frozen_fraction):
    network, weights = make_nonlinear_problem(13, (3, 17, 4, 2), output=output, alpha=alpha)
    primal, dual = create_steppers("bayesian-lm:warm_up=2", network, weights, frozen_fraction=frozen_fraction)
    for _ in range(5):
        assert_close(dual.step(), primal.step(), 1e-7)
        for name in "gamma", "alpha", "beta", "damping":
            assert getattr(dual.state, name) == pytest.approx(getattr(primal.state, name))
    assert dual.state.gamma > 0.1  # Near 0, γ would be a difference of nearly equal numbers.


@pytest.mark.parametrize(("output", "output_count"), [("logistic", 2), ("softmax", 4)])
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_steps_agree_where_probabilities_round_to_zero_or_one(output, output_count, dtype):
    network, weights = make_random_case(9, (4, 9, output_count), output=output, loss="log_loss")
    network.get_layers(weights)[-1][:] *= 3000
    primal, dual = create_steppers("lm:damping=1", network, weights, dtype)
    assert_close(dual.step() - weights, primal.step() - weights, 1e-7 if dtype == "float64" else 1e-2)


def test_dual_form_reaches_zero_loss_with_minimal_damping():
    network, weights = make_nonlinear_problem(15, (5, 10, 1))
    model = fit_regressor("lm:damping=1e-20", network, init=network.split_weights(weights), max_iter=100)
    assert model.loss_ < 1e-28


def test_repeated_rows_with_conflicting_targets_are_fitted_by_their_mean():
    """JJᵀ is singular here, and the residuals have a component in its null space."""
    network, weights = make_nonlinear_problem(16, (5, 10, 1))
    network.X[8:] = network.X[:8]
    model = fit_regressor("lm", network, init=network.split_weights(weights), max_iter=100)
    assert_close(network.outputs(get_model_weights(model))[:8], (network.Y[:8] + network.Y[8:]) / 2, 1e-6)


@pytest.mark.parametrize(
    ("architecture", "row_count", "expected"),
    [
        (Architecture((60, 10, 1)), 208, True),
        (Architecture((9, 8, 1)), 699, False),
        (Architecture((9, 8, 1)), 89, False),
        (Architecture((20, 10, 3)), 100, False),  # 300 residuals and 243 weights.
        (Architecture((20, 10, 3), output_activation="softmax", loss="log_loss"), 100, True),  # 200 residuals.
        (Architecture((100, 1)), 100, False),  # For a linear model, JJᵀ costs more than JᵀJ.
    ],
)
def test_form_is_chosen_by_cost(architecture, row_count, expected):
    assert is_dual_cheaper(architecture, row_count) == expected


@pytest.mark.parametrize(("spec", "alpha", "product_count"), [("lm", 0, 1), ("lm", 0.1, 2), ("bayesian-lm", 0, 2)])
def test_passes_match_operation_count(spec, alpha, product_count):
    network, weights = make_nonlinear_problem(20, (6, 12, 2), alpha=alpha)
    stepper = SolverStepper(f"{spec}:damping=1e4", network, weights)  # Every first trial is accepted.
    stepper.run_steps(3)
    gram_passes = math.ceil(40 * 41 / 2 * (7 + 12 + 13 + 2) / (20 * network.size))
    assert get_charged_passes(stepper.objective) == 1 + 3 * ((1 + 2 + gram_passes) + (2 * product_count + 1))


@pytest.mark.parametrize("spec", ["lm", "bayesian-lm"])
def test_warm_start_after_interrupted_step_equals_uninterrupted_run(spec):
    uninterrupted = fit_regressor(spec, WIDE_NETWORK, max_iter=10)
    for budget in np.linspace(uninterrupted.history_.passes[1], uninterrupted.n_passes_ - 0.5, 9):
        model = fit_regressor(spec, WIDE_NETWORK, max_passes=budget, warm_start=True)
        assert model.n_passes_ <= budget
        model = pickle.loads(pickle.dumps(model)).set_params(max_passes=None, max_iter=10 - model.n_iter_)
        model.fit(WIDE_NETWORK.X, WIDE_NETWORK.Y)
        np.testing.assert_array_equal(get_model_weights(model), get_model_weights(uninterrupted))


@pytest.mark.parametrize("spec", ["lm", "bayesian-lm"])
def test_result_does_not_depend_on_earlier_fit_of_same_shape(spec):
    expected = fit_regressor(spec, WIDE_NETWORK, max_iter=6)
    other_network = make_nonlinear_problem(20, (6, 12, 2), seed=1)[0]
    other_model = fit_regressor(spec, other_network, max_iter=3)
    assert other_model.loss_ == pytest.approx(other_network.compute_reported_loss(get_model_weights(other_model)))
    assert_same_run(fit_regressor(spec, WIDE_NETWORK, max_iter=6), expected)


@pytest.mark.parametrize("spec", ["lm", "bayesian-lm"])
def test_memory_is_estimated_and_far_below_that_of_the_primal_matrix(spec):
    fit_regressor(spec, WIDE_NETWORK, max_iter=1)  # Compiles.
    network, _ = make_nonlinear_problem(401 + len(spec), (100, 50, 1), alpha=0.1)
    tracemalloc.start()
    try:
        fit_regressor(spec, network, max_iter=1, n_jobs=1)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    estimate = estimate_memory(create_solver(spec), get_architecture(network), len(network.X), "float64", 1, 1)
    assert 0.9 * peak_bytes < estimate < 2 * peak_bytes < 0.1 * 8 * network.size**2


def test_refiner_keeps_removed_units_and_inputs_at_zero():
    network, validation_set = (make_nonlinear_problem(10, (8, 12, 1), seed=seed)[0] for seed in range(2))
    search = fit_regressor("pso-topology", network, validation_set, max_iter=3)
    refined = fit_regressor("pso-topology:refine=lm,generations=3", network, validation_set, max_iter=10)
    is_removed = get_model_weights(search) == 0
    assert is_removed.any() and not get_model_weights(refined)[is_removed].any()
    assert refined.loss_ < search.loss_


def test_subclass_with_its_own_step_gets_primal_matrices():
    class DiagonalNewton(LM):
        def step(self, objective):
            objective.gradient(objective.weights, self.gradient)
            objective.curvature(objective.weights, self.curvature)
            for i in range(objective.size):
                objective.weights[i] -= 0.05 * self.gradient[i] / (self.curvature[i, i] + 1)

    X = np.random.default_rng(0).normal(size=(4, 10))
    losses = MLPRegressor((5,), solver=DiagonalNewton(), max_iter=3, random_state=0).fit(X, X[:, 0]).history_["loss"]
    assert losses.iloc[-1] < losses[0]
