"""Solver specs, test problems and estimator helpers that the solver tests share."""

import numpy as np

from nbperc import MLPRegressor
from nbperc.catalog import SOLVERS, create_solver, variants
from tests.network.cases import make_random_case
from tests.network.reference import flatten_weights


def _make_independent_of_budget(spec):
    """Fix the options whose defaults follow the budget, so that a short run is a prefix of a longer one."""
    solver = create_solver(spec)
    if "schedule_generations" not in solver.options:
        return spec
    return solver.set_params(schedule_generations=18, population=solver.population or 12).format_spec()


SOLVER_SPECS = [_make_independent_of_budget(spec) for name in SOLVERS for spec in variants(name)]
POPULATION_SPECS = [spec for spec in SOLVER_SPECS if create_solver(spec).family == "population"]


def make_nonlinear_problem(row_count=40, sizes=(3, 4, 2), activation="tanh", output="identity", **case_options):
    """Return a reference network whose targets are a noisy sine of its inputs, and initial weights."""
    network, weights = make_random_case(row_count, sizes, activation, output, **case_options)
    network.Y = 0.1 * network.Y + 0.45 * (1 + np.sin(2 * network.X[:, :1] + network.X[:, -1:] + np.arange(sizes[-1])))
    return network, weights


def make_quadratic_problem(row_count=30, input_count=5):
    """Return a linear network, initial weights, and the A and b of its gradient A·θ − b."""
    network, weights = make_random_case(row_count, (input_count, 1))
    network.X *= np.linspace(0.5, 2, input_count)
    design = np.c_[network.X, np.ones(row_count)]
    return network, weights, design.T @ design / row_count, design.T @ network.Y[:, 0] / row_count


def compute_fitness(network, members):
    """Return the reference network's objective value for each row of `members`."""
    return np.array([network.value(member) for member in members])


def build_regressor(spec, network, **overrides):
    """Return an estimator that matches a reference network, with no "auto" parameter and no convergence test."""
    parameters = {
        "solver": spec,
        "output_activation": network.output,
        "loss": network.loss,
        "alpha": network.alpha,
        "init": "uniform",
        "scale": False,
        "tol": None,
        "early_stopping": False,
        "n_init": 1,
        "random_state": 0,
    }
    return MLPRegressor(network.hidden, network.activation, **parameters | overrides)


def fit_regressor(spec, network, validation_set=None, **overrides):
    fit_arguments = {} if validation_set is None else {"X_val": validation_set.X, "y_val": validation_set.Y}
    return build_regressor(spec, network, **overrides).fit(network.X, network.Y, **fit_arguments)


def get_model_weights(model):
    """Return a fitted model's weights as one vector, in the solvers' layout."""
    return flatten_weights(model.coefs_, model.intercepts_)


def assert_same_run(actual, expected):
    np.testing.assert_array_equal(get_model_weights(actual), get_model_weights(expected))
    np.testing.assert_array_equal(actual.history_.drop(columns="seconds"), expected.history_.drop(columns="seconds"))
