"""The contract that every solver in the catalogue must satisfy."""

import pickle
import pydoc
import re

import numpy as np
import pytest

from nbperc.catalog import SOLVERS, create_solver
from nbperc.kernels.random import Random
from nbperc.solvers import PSOLM
from tests.network.cases import assert_close, create_objective
from tests.solvers.cases import (
    SOLVER_SPECS,
    assert_same_run,
    build_regressor,
    fit_regressor,
    get_model_weights,
    make_nonlinear_problem,
)
from tests.solvers.pass_counting import PassCountingObjective, disable_solver_jit
from tests.solvers.stepper import draw_uniform

NETWORK = make_nonlinear_problem(50, (3, 5, 2), alpha=0.01)[0]
VALIDATION_SET = make_nonlinear_problem(21, (3, 5, 2), seed=1)[0]
# Options with which a short run also covers resizing, several mini-batches, bounds, or the switch to a refiner.
EXTRA_SPECS = [
    "adaptive-size:window=3,plateau=0.5,max_correlation=0.3,max_rise=1.5",
    "adam:batch_size=16",
    "pso:topology=ring,bound=1,boundary=redraw",
    "abc:population=6,limit=3",
    "pso-lm:generations=4",
    "pso-topology:refine=lbfgs,generations=3",
    "ga:refine=bp,generations=7",
]
parametrize_solvers = pytest.mark.parametrize("spec", [*SOLVER_SPECS, *EXTRA_SPECS])


def fit_with_validation(spec, **parameters):
    return fit_regressor(spec, NETWORK, VALIDATION_SET, **parameters)


@parametrize_solvers
@pytest.mark.parametrize("limits", [{"max_iter": 12}, {"max_passes": 1001}, {"max_iter": 30, "early_stopping": True}])
def test_reported_losses_match_returned_weights(spec, limits):
    model = fit_with_validation(spec, **limits)
    assert model.loss_ == pytest.approx(NETWORK.compute_reported_loss(get_model_weights(model)), rel=1e-10)
    assert model.validation_loss_ == pytest.approx(
        VALIDATION_SET.compute_reported_loss(get_model_weights(model)), rel=1e-10
    )
    if "early_stopping" in limits:
        assert model.validation_loss_ == pytest.approx(model.history_.validation_loss.min(), rel=1e-10)
    elif len(model.solver_.get_phases()) == 1:
        assert model.loss_ == pytest.approx(model.history_.loss.iloc[-1], rel=1e-10)


@parametrize_solvers
@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-9), ("float32", 1e-4)])
def test_loss_decreases_and_is_reported_in_target_units(spec, dtype, tolerance):
    X, Y = NETWORK.X * [1, 50, 0.01] + 7, NETWORK.Y * [1000, 30] - 5
    model = build_regressor(spec, NETWORK, scale=True, dtype=dtype, max_iter=40).fit(X, Y, X_val=X, y_val=Y)
    assert model.loss_ == pytest.approx(np.mean((model.predict(X) - Y) ** 2), rel=tolerance)
    assert model.loss_ < model.history_.loss[0]


@parametrize_solvers
def test_warm_start_after_pickling_equals_uninterrupted_run(spec):
    model = fit_with_validation(spec, max_iter=5, warm_start=True)
    for iteration_count in 1, 14:
        model = pickle.loads(pickle.dumps(model)).set_params(max_iter=iteration_count)
        model.fit(NETWORK.X, NETWORK.Y, X_val=VALIDATION_SET.X, y_val=VALIDATION_SET.Y)
    assert_same_run(model, fit_with_validation(spec, max_iter=20))


@parametrize_solvers
def test_refit_resets_state_and_result_depends_on_seed(spec):
    solver = create_solver(spec)
    model = fit_with_validation(solver, max_iter=8)
    model.fit(NETWORK.X, NETWORK.Y, X_val=VALIDATION_SET.X, y_val=VALIDATION_SET.Y)
    assert_same_run(model, fit_with_validation(spec, max_iter=8))
    assert repr(solver) == repr(create_solver(spec))
    assert fit_with_validation(spec, max_iter=8, random_state=1).loss_ != model.loss_


@parametrize_solvers
@pytest.mark.filterwarnings("ignore:max_passes does not cover")
def test_max_passes_is_not_exceeded_and_less_than_one_iteration_is_unused(spec):
    history = fit_with_validation(spec, max_iter=16).history_
    for budget in np.linspace(0.5, history.passes.iloc[-1] - 0.5, 9):
        model = fit_with_validation(spec, max_passes=budget)
        assert budget - history.passes.diff().max() < history.passes[model.n_iter_] <= model.n_passes_ <= budget
        assert (model.stop_reason_, model.history_.loss.iloc[-1]) == ("max_passes", history.loss[model.n_iter_])


@pytest.mark.parametrize("spec", [*SOLVER_SPECS, *EXTRA_SPECS[:-1]])
def test_warm_start_after_interrupted_step_equals_uninterrupted_run(spec):
    """`max_passes` interrupts a step. A phase's first step is excluded: it may already have drawn random numbers."""
    uninterrupted = fit_with_validation(spec, max_iter=16)
    for budget in np.linspace(uninterrupted.history_.passes[1], uninterrupted.n_passes_ - 0.5, 14):
        model = fit_with_validation(spec, max_passes=budget, warm_start=True)
        model.set_params(max_passes=None, max_iter=16 - model.n_iter_)
        model.fit(NETWORK.X, NETWORK.Y, X_val=VALIDATION_SET.X, y_val=VALIDATION_SET.Y)
        np.testing.assert_array_equal(get_model_weights(model), get_model_weights(uninterrupted))


@pytest.mark.parametrize(
    "spec", [*SOLVER_SPECS, *EXTRA_SPECS[:3], "adaptive-rate:learning_rate=9", "ga:elites=7", "abc:limit=1"]
)
def test_reported_passes_match_independent_count(spec, monkeypatch):
    step_count = 3 if create_solver(spec).family == "population" else 20
    model = fit_with_validation(spec, max_iter=step_count)
    solver = create_solver(spec)
    objective = create_objective(NETWORK, np.empty(NETWORK.size), solver.needs, held_out=VALIDATION_SET)
    objective.draw(objective.weights)
    state, counter = solver.create_state(objective), PassCountingObjective(objective)
    disable_solver_jit(monkeypatch)
    for row in model.history_[1:].itertuples():
        with np.errstate(invalid="ignore"):
            type(solver).step.__wrapped__(state, counter)
        assert row.passes == pytest.approx(counter.pass_count)
    assert (model.n_iter_, model.n_passes_) == pytest.approx((step_count, counter.pass_count))
    assert_close(get_model_weights(model), objective.weights, 1e-9)


@pytest.mark.parametrize("spec", [spec for spec in SOLVER_SPECS if spec != "adaptive-size"])
def test_all_solvers_start_from_the_same_weights(spec):
    initial_weights = 2 * draw_uniform(Random(0), NETWORK.size) - 1
    model = fit_with_validation(spec, max_iter=1)
    assert model.history_.loss[0] == pytest.approx(NETWORK.compute_reported_loss(initial_weights))


@pytest.mark.parametrize("name", SOLVERS)
def test_search_space_contains_only_valid_values(name):
    assert SOLVERS[name].tuning or name == "random-search"
    for option, space in SOLVERS[name].tuning.items():
        assert isinstance(space, list) or 0 < space[0] < space[1]
        for value in space:
            assert getattr(SOLVERS[name](**{option: value}).validate(), option) == value


def test_help_lists_options_with_defaults_and_descriptions():
    text = pydoc.render_doc(PSOLM, renderer=pydoc.plaintext)
    unwrapped_text = re.sub(r"\n \| *", " ", text)  # pydoc prints a long signature with one parameter per line.
    assert "PSOLM( *, population=40, bound=None, refine='lm'," in unwrapped_text
    assert "max_velocity : default 1.0\n |      maximum magnitude of each component of v" in text
    assert PSOLM.__doc__.count("Parameters") == 1
