"""The pocket algorithm and its variants."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from tests.perceptrons.helpers import (
    XOR,
    append_bias_column,
    get_weights,
    make_model,
    make_noisy_data,
    make_raw_model,
    make_separable_data,
    rebuild_row_order,
    to_signs,
)

VARIANTS = "ratchet", "run-length", "textbook"


def run_reference_pocket(X, y, order, variant):
    """Return the pocket weights, the number of updates and the number of error counts, by Gallant's algorithm."""
    signed_rows = append_bias_column(X) * to_signs(y)[:, None]
    weights = pocket_weights = np.zeros(signed_rows.shape[1])
    run_length = pocket_run_length = pocket_correct_count = update_count = 0
    evaluated_updates = set()
    for row in signed_rows[order]:
        if row @ weights > 0:
            run_length += 1
        else:
            weights, run_length, update_count = weights + row, 0, update_count + 1
        if variant == "run-length":
            if run_length > pocket_run_length:
                pocket_weights, pocket_run_length = weights, run_length
        elif run_length > pocket_run_length or variant == "textbook":
            evaluated_updates.add(update_count)
            if (correct_count := np.sum(signed_rows @ weights > 0)) > pocket_correct_count:
                pocket_weights, pocket_run_length, pocket_correct_count = weights, run_length, correct_count
    return pocket_weights, update_count, len(evaluated_updates)


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("variant", VARIANTS)
def test_weights_and_passes_match_reference(variant, shuffle):
    X, y = make_noisy_data(row_count=120, label_noise=0.5)
    model = make_raw_model("pocket", variant=variant, shuffle=shuffle, max_iter=25).fit(X, y)
    pocket_weights, update_count, evaluation_count = run_reference_pocket(
        X, y, rebuild_row_order(model, len(X)), variant
    )
    assert_allclose(get_weights(model)[0], pocket_weights, atol=1e-12)
    assert model.n_updates_ == update_count
    assert model.n_passes_ == pytest.approx(25 + update_count / len(X) + evaluation_count)


def test_each_class_has_independent_pocket():
    X, y = make_noisy_data(row_count=120, class_count=3, label_noise=0.5)
    model = make_raw_model("pocket", shuffle=True, max_iter=10).fit(X, y)
    order = rebuild_row_order(model, len(X))
    assert_allclose(
        get_weights(model), [run_reference_pocket(X, y == label, order, "ratchet")[0] for label in range(3)], atol=1e-12
    )


def test_rows_are_sampled_with_replacement():
    X, y = make_noisy_data(row_count=2000)
    order = rebuild_row_order(make_model("pocket", max_iter=1).fit(X, y), len(X))
    assert len(np.unique(order)) / len(X) == pytest.approx(1 - 1 / np.e, abs=0.03)


@given(seed=st.integers(0, 10**6), name=st.sampled_from(["pocket", "pocket:variant=textbook", "kernel-pocket"]))
def test_training_accuracy_is_monotonic_in_max_iter(seed, name):
    X, y = make_noisy_data(row_count=40, seed=seed, label_noise=0.6)
    models = (
        make_raw_model(name, shuffle=True, random_state=seed, max_iter=epochs).fit(X, y) for epochs in range(1, 9)
    )
    correct_counts = [np.sum(to_signs(y) * model.decision_function(X) > 0) for model in models]
    assert correct_counts == sorted(correct_counts)


@pytest.mark.parametrize("variant", VARIANTS)
def test_reaches_minimum_error_on_xor(variant):
    model = make_model("pocket", variant=variant, max_iter=2000).fit(*XOR)
    assert (model.score(*XOR), model.stop_reason_) == (0.75, "max_iter")


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("name", ["pocket", "kernel-pocket"])
def test_epoch_that_omits_rows_does_not_stop_training(name, variant):
    for seed in range(10):
        X, y, _ = make_separable_data(row_count=12, seed=seed)
        model = make_model(name, variant=variant, random_state=seed, max_iter=500).fit(X, y)
        assert (model.stop_reason_, model.score(X, y)) == ("separated", 1)
        assert model.n_iter_ < 500


def test_result_is_no_worse_than_initial_weights():
    X, y = make_noisy_data(row_count=300)
    trained_model = make_model("pocket", max_iter=300).fit(X, y)
    restarted_model = make_model("pocket", max_iter=1, init=(trained_model.coef_, trained_model.intercept_)).fit(X, y)
    assert restarted_model.score(X, y) >= trained_model.score(X, y)


def test_pocket_has_lower_test_error_than_pla_on_lin_data(reference_data):
    train, test = (
        np.loadtxt(reference_data / "pla" / f"hw1_18_{subset}.dat", skiprows=1) for subset in ("train", "test")
    )

    def compute_test_error(name):
        models = (make_raw_model(name, shuffle=True, random_state=seed, max_iter=5) for seed in range(30))
        accuracies = [model.fit(train[:, :-1], train[:, -1]).score(test[:, :-1], test[:, -1]) for model in models]
        return 1 - np.mean(accuracies)

    assert compute_test_error("pocket") < 0.14 < 0.2 < compute_test_error("pla")
