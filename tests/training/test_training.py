"""Stop conditions, validation, restarts, warm starts, divergence and the progress bar."""

import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nbperc import DivergenceError
from nbperc.training.stopping import StopReason
from tests.estimators.cases import (
    assert_same_fit,
    compute_mse,
    get_weights,
    make_classification_data,
    make_classifier,
    make_regression_data,
    make_regressor,
)

X, y = make_regression_data()
NOISY_X, NOISY_Y = make_regression_data(70, noise=1)
OVERFITTING_DATA = {"X": NOISY_X[:30], "y": NOISY_Y[:30], "X_val": NOISY_X[30:], "y_val": NOISY_Y[30:]}


def test_max_iter_stops_training_and_history_records_every_iteration():
    model = make_regressor(max_iter=17).fit(X, y)
    history = model.history_
    assert (model.stop_reason_, model.n_iter_, model.n_passes_) == ("max_iter", 17, 3 * 17)
    assert list(history) == ["iteration", "passes", "seconds", "loss"]
    assert history["iteration"].tolist() == list(range(18))
    assert history["passes"].tolist() == list(range(0, 3 * 18, 3))
    assert history["seconds"].is_monotonic_increasing and history["seconds"].iloc[-1] == model.seconds_ > 0
    assert history["loss"][9] == pytest.approx(compute_mse(make_regressor(max_iter=9).fit(X, y), X, y))


def test_stop_reason_strings_match_stored_format():
    assert {reason.to_string() for reason in StopReason} == {
        *("running", "handover", "diverged", "target", "validation", "converged", "stalled"),
        *("max_iter", "max_passes", "max_time", "interrupted"),
    }


@given(solver=st.sampled_from(["rprop", "lbfgs", "pso:population=7"]), budget=st.integers(10, 100))
def test_max_passes_is_reached_but_never_exceeded(solver, budget):
    model = make_regressor(solver=solver, max_iter=None, max_passes=budget).fit(X, y)
    assert model.stop_reason_ == "max_passes"
    assert budget - 7 < model.n_passes_ <= budget
    assert model.loss_ == pytest.approx(compute_mse(model, X, y))


def test_max_passes_below_one_iteration_warns():
    with pytest.warns(UserWarning, match="max_passes does not cover one iteration"):
        assert make_regressor(solver="pso", max_passes=5).fit(X, y).n_iter_ == 0


def test_max_time_stops_at_first_iteration_after_deadline():
    model = make_regressor(max_iter=None, max_time=0.01).fit(X, y)
    assert model.stop_reason_ == "max_time"
    assert model.history_["seconds"].iloc[-2] < 0.01 <= model.seconds_


def test_target_loss_is_in_original_target_units():
    target_loss = 0.2 * y.var()
    model = make_regressor(target_loss=target_loss, max_iter=1000).fit(X, y)
    assert model.stop_reason_ == "target"
    assert compute_mse(model, X, y) <= target_loss < model.history_["loss"].iloc[:-1].min()


@pytest.mark.parametrize("n_iter_no_change", [1, 8])
def test_tol_stops_after_n_iter_no_change_iterations_without_improvement(n_iter_no_change):
    parameters = {"solver": "gd:learning_rate=1e-12", "n_iter_no_change": n_iter_no_change}
    model = make_regressor(**parameters, tol=1e-4).fit(X, y)
    assert (model.stop_reason_, model.n_iter_) == ("converged", n_iter_no_change)
    assert make_regressor(**parameters, tol=None).fit(X, y).stop_reason_ == "max_iter"


def test_solver_without_descent_step_reports_stalled():
    model = make_regressor(hidden_layer_sizes=(), solver="lm", max_iter=1000).fit(X, y)
    assert model.stop_reason_ == "stalled"
    assert model.loss_ == pytest.approx(np.linalg.lstsq(np.c_[X, np.ones(len(X))], y)[1][0] / len(X))


def test_gradient_solver_returns_last_weights():
    model = make_regressor(solver="gd:learning_rate=1.2", max_iter=4).fit(X, y)
    assert compute_mse(model, X, y) == pytest.approx(model.history_["loss"].iloc[-1])
    assert model.loss_ > model.history_["loss"].min()


@pytest.mark.parametrize("solver", ["rprop", "lm", "pso"])
def test_early_stopping_returns_best_validation_weights(solver):
    model = make_regressor(solver=solver, early_stopping=True, n_iter_no_change=12, max_iter=1000).fit(
        **OVERFITTING_DATA
    )
    curve = model.history_["validation_loss"]
    assert model.stop_reason_ == "validation"
    assert model.n_iter_ == curve.idxmin() + 12
    assert model.validation_loss_ == pytest.approx(curve.min())
    assert model.validation_loss_ == pytest.approx(
        compute_mse(model, OVERFITTING_DATA["X_val"], OVERFITTING_DATA["y_val"])
    )
    assert model.loss_ == pytest.approx(compute_mse(model, OVERFITTING_DATA["X"], OVERFITTING_DATA["y"]))


def test_best_validation_weights_are_returned_when_max_iter_stops_training():
    model = make_regressor(early_stopping=True, n_iter_no_change=1000, max_iter=200).fit(**OVERFITTING_DATA)
    curve = model.history_["validation_loss"]
    assert model.stop_reason_ == "max_iter"
    assert compute_mse(model, OVERFITTING_DATA["X_val"], OVERFITTING_DATA["y_val"]) == pytest.approx(curve.min())
    assert curve.min() < curve.iloc[-1]


def test_validation_data_enables_auto_early_stopping():
    assert make_regressor(early_stopping="auto", max_iter=1000).fit(**OVERFITTING_DATA).stop_reason_ == "validation"


def test_validation_split_is_stratified():
    # With constant inputs, the network can learn only the class frequencies of the training rows.
    constant_inputs, labels = np.zeros((100, 1)), np.repeat([0, 1], [90, 10])
    for seed in range(5):
        settings = {"solver": "lbfgs", "loss": "log_loss", "validation_fraction": 0.3, "random_state": seed}
        model = make_classifier(hidden_layer_sizes=(), early_stopping=True, **settings).fit(constant_inputs, labels)
        assert model.loss_ == pytest.approx(-0.9 * np.log(0.9) - 0.1 * np.log(0.1))
        assert model.validation_loss_ == pytest.approx(model.loss_)


def test_restarts_return_lowest_loss_and_sum_all_passes():
    models = [make_regressor(n_init=n_init, random_state=1).fit(X, y) for n_init in range(1, 7)]
    losses = [model.loss_ for model in models]
    assert losses == sorted(losses, reverse=True) and losses[-1] < losses[0]
    assert [model.n_passes_ for model in models] == [3 * 30 * n_init for n_init in range(1, 7)]
    assert losses[-1] == pytest.approx(compute_mse(models[-1], X, y)) == models[-1].history_["loss"].iloc[-1]


def test_restarts_are_ranked_by_validation_loss_with_early_stopping():
    losses = [
        make_regressor(n_init=n_init, early_stopping=True).fit(**OVERFITTING_DATA).validation_loss_
        for n_init in range(1, 7)
    ]
    assert losses == sorted(losses, reverse=True) and losses[-1] < losses[0]


def test_max_passes_is_divided_among_restarts():
    assert make_regressor(n_init=4, max_iter=None, max_passes=120).fit(X, y).n_passes_ == 120


@pytest.mark.parametrize("parameters", [{}, {"n_init": 3}, {"early_stopping": True, "n_iter_no_change": 100}], ids=str)
@pytest.mark.parametrize("solver", ["rprop", "bp", "pso"])
def test_warm_start_equals_uninterrupted_fit(solver, parameters):
    resumed = make_regressor(solver=solver, warm_start=True, max_iter=15, **parameters).fit(X, y).fit(X, y)
    uninterrupted = make_regressor(solver=solver, max_iter=30, **parameters).fit(X, y)
    assert_same_fit(resumed, uninterrupted)
    pd.testing.assert_frame_equal(*(model.history_.drop(columns="seconds") for model in (resumed, uninterrupted)))


def test_limits_apply_per_fit_call():
    model = make_regressor(warm_start=True, max_iter=None, max_passes=30).fit(X, y).fit(X, y)
    assert (model.n_iter_, model.n_passes_) == (20, 60)


def test_refit_without_warm_start_resets_state():
    assert_same_fit(make_regressor().fit(*make_regression_data(30, targets=2)).fit(X, y), make_regressor().fit(X, y))


@pytest.mark.parametrize("parameters", [{}, {"solver": "lm"}, {"solver": "pso"}, {"alpha": 0.01}, {"dtype": "float32"}])
def test_warm_start_with_new_data_or_parameters_resumes_from_weights(parameters):
    model = make_regressor(warm_start=True).fit(X[:50], y[:50])
    initial_loss = compute_mse(model, X[30:], y[30:])
    model.set_params(**parameters).fit(X[30:], y[30:])
    assert model.history_["iteration"].tolist() == list(range(61))
    assert model.history_["loss"][30] == pytest.approx(initial_loss, rel=1e-5)
    assert initial_loss > model.loss_ == pytest.approx(compute_mse(model, X[30:], y[30:]), rel=1e-5)


def test_warm_start_keeps_classes_missing_from_new_data():
    inputs, labels = make_classification_data()
    model = make_classifier(warm_start=True).fit(inputs, labels).fit(inputs[labels == 2], labels[labels == 2])
    assert model.classes_.tolist() == [0, 1, 2]
    assert (model.predict(inputs[labels == 2]) == 2).all()


@pytest.mark.parametrize("parameters", [{}, {"n_init": 2}, {"early_stopping": True}, {"max_iter": 1}], ids=str)
def test_divergence_error_names_parameter_to_change(parameters):
    with pytest.raises(DivergenceError, match=r"gd diverged.*lower learning_rate \(now 1e\+06\)"):
        make_regressor(solver="gd:learning_rate=1e6", **parameters).fit(X, y)


def test_diverged_fit_leaves_model_unchanged():
    model = make_regressor(warm_start=True).fit(X, y)
    weights_before = get_weights(model)
    with pytest.raises(DivergenceError):
        model.set_params(solver="gd:learning_rate=1e6").fit(X, y)
    np.testing.assert_array_equal(get_weights(model), weights_before)
    assert_same_fit(model.set_params(solver="rprop").fit(X, y), make_regressor(max_iter=60).fit(X, y))


def test_large_unscaled_targets_do_not_trigger_divergence():
    assert make_regressor(scale=False).fit(X, y * 1e12).stop_reason_ == "max_iter"


@pytest.mark.parametrize("parameters", [{}, {"n_init": 2}, {"max_iter": None, "max_time": 0.01}], ids=str)
def test_verbose_writes_only_to_stderr(parameters, capsys):
    make_regressor(**parameters).fit(X, y)
    assert "iteration" not in "".join(capsys.readouterr())
    model = make_regressor(verbose=True, **parameters).fit(X, y)
    captured = capsys.readouterr()
    assert not captured.out
    assert f"loss {model.loss_:.4g}" in captured.err


def test_warm_start_resumes_from_edited_coefs():
    model = make_regressor(warm_start=True).fit(X, y)
    model.coefs_[0][1] = 0
    edited_loss = compute_mse(model, X, y)
    assert model.fit(X, y).history_["loss"][0] == pytest.approx(edited_loss)


def test_warm_start_with_fewer_restarts_keeps_best_restart():
    model = make_regressor(warm_start=True, n_init=5, random_state=3).fit(X, y)
    best_loss = model.loss_
    assert model.set_params(n_init=1).fit(X, y).history_["loss"][30] == pytest.approx(best_loss)


def test_warm_start_rejects_changed_scale():
    with pytest.raises(ValueError, match=r"warm_start.*scale"):
        make_regressor(warm_start=True, scale=False).fit(X, y).set_params(scale=True).fit(X, y)


@pytest.mark.parametrize("limit", [sys.maxsize, 10**30])
def test_very_large_limits_do_not_overflow(limit):
    assert make_regressor(max_iter=limit, n_iter_no_change=limit, tol=1e-4, max_passes=30).fit(X, y).n_iter_ == 10


def test_validation_loss_is_correct_for_constant_training_target():
    model = make_regressor().fit(X, np.full(len(X), 3.0), X, y)
    assert model.validation_loss_ == pytest.approx(compute_mse(model, X, y))


def test_zero_cost_steps_report_stalled_under_max_passes():
    model = make_regressor(solver="gd:learning_rate=1e-30", max_iter=None, max_passes=100).fit(X, y)
    assert (model.stop_reason_, model.n_passes_) == ("stalled", 3)
