"""PLA, the averaged and voted perceptrons and passive-aggressive learning, against independent references."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model

from tests.perceptrons.helpers import (
    append_bias_column,
    get_weights,
    make_noisy_data,
    make_raw_model,
    make_separable_data,
    rebuild_row_order,
    to_signs,
)

REFERENCE_PARAMETERS = {"penalty": None, "shuffle": False, "tol": None}


def compute_reference_trajectory(X, y):
    """Return the weights after each row, from a direct implementation of PLA."""
    weights, trajectory = np.zeros(X.shape[1] + 1), []
    for x, sign in zip(append_bias_column(X), to_signs(y), strict=True):
        weights = weights + sign * x if sign * (weights @ x) <= 0 else weights
        trajectory.append(weights)
    return np.array(trajectory)


@pytest.mark.parametrize("column_count", [1, 3, 4, 7, 9, 15, 16, 17, 24, 31, 32, 67])
def test_pla_matches_scikit_learn_for_each_column_count(column_count):
    X, y = make_noisy_data(column_count=column_count)
    reference = linear_model.Perceptron(max_iter=7, **REFERENCE_PARAMETERS).fit(X, y)
    assert_array_equal(get_weights(make_raw_model("pla", max_iter=7).fit(X, y)), get_weights(reference))
    coefs, intercepts, _ = make_raw_model("voted", max_iter=7).fit(X, y).voters()
    assert_array_equal(np.r_[coefs[-1], intercepts[-1]], get_weights(reference)[0])


def test_pla_matches_scikit_learn_with_multiclass_learning_rate_and_init():
    X, y = make_noisy_data(row_count=1500, class_count=4)
    coef, intercept = np.random.default_rng(1).normal(size=(4, 19)), np.arange(4.0)
    model = make_raw_model("pla", max_iter=3, learning_rate=0.3, init=(coef, intercept)).fit(X, y)
    reference = linear_model.Perceptron(max_iter=3, eta0=0.3, **REFERENCE_PARAMETERS).fit(
        X, y, coef.copy(), intercept.copy()
    )
    assert_allclose(get_weights(model), get_weights(reference), atol=1e-12)
    assert_array_equal(model.predict(X), reference.predict(X))


def test_pla_matches_known_weights_on_lin_data(reference_data):
    data = np.loadtxt(reference_data / "pla" / "hw1_15_train.dat", skiprows=1)
    model = make_raw_model("pla").fit(data[:, :-1], data[:, -1])
    assert_allclose(get_weights(model)[0], [3.0841436, -1.583081, 2.391305, 4.5287635, -3], atol=1e-7)
    assert (model.n_updates_, model.history_["mistakes"].sum(), model.stop_reason_) == (45, 45, "separated")


def test_each_epoch_uses_new_permutation():
    X, y = make_noisy_data(row_count=600)
    model = make_raw_model("pla", shuffle=True, max_iter=3).fit(X, y)
    order = rebuild_row_order(model, len(X))
    assert_array_equal(np.sort(order.reshape(3, -1)), np.tile(np.arange(600), (3, 1)))
    assert np.abs(np.corrcoef(np.vstack([np.arange(600), order.reshape(3, -1)])) - np.eye(4)).max() < 0.15
    assert_allclose(get_weights(model)[0], compute_reference_trajectory(X[order], y[order])[-1])


@given(seed=st.integers(0, 10**6), column_count=st.integers(1, 25), margin=st.floats(0.02, 1), shuffle=st.booleans())
def test_update_count_satisfies_novikoff_bound(seed, column_count, margin, shuffle):
    X, y, separating_weights = make_separable_data(60, column_count, seed, margin)
    rows = append_bias_column(X)
    mistake_bound = np.square(rows).sum(axis=1).max() / (to_signs(y) * (rows @ separating_weights)).min() ** 2
    model = make_raw_model("pla", max_iter=int(mistake_bound) + 2, shuffle=shuffle).fit(X, y)
    assert model.n_updates_ <= mistake_bound
    assert (model.stop_reason_, model.score(X, y), model.history_["mistakes"].iloc[-1]) == ("separated", 1, 0)


@pytest.mark.parametrize(
    "data",
    [make_noisy_data(), make_noisy_data(class_count=3), make_separable_data()[:2]],
    ids=["noisy", "multiclass", "separable"],
)
class TestAgainstSGDClassifier:
    def test_averaged_weights_match(self, data):
        reference = linear_model.SGDClassifier(
            "perceptron", learning_rate="constant", eta0=0.5, average=True, max_iter=30, **REFERENCE_PARAMETERS
        )
        model = make_raw_model("averaged", max_iter=30, learning_rate=0.5)
        assert_allclose(get_weights(model.fit(*data)), get_weights(reference.fit(*data)), atol=1e-11)

    @pytest.mark.parametrize(
        ("variant", "sgd_schedule", "C"),
        [("pa1", "pa1", 0.05), ("pa1", "pa1", 1), ("pa2", "pa2", 0.05), ("pa", "pa1", 1e300)],
    )
    def test_passive_aggressive_weights_match(self, data, variant, sgd_schedule, C):
        X, y = data
        reference = linear_model.SGDClassifier(
            learning_rate=sgd_schedule, eta0=C, fit_intercept=False, max_iter=9, **REFERENCE_PARAMETERS
        )
        model = make_raw_model("pa", variant=variant, C=0.01 if variant == "pa" else C, max_iter=9).fit(X, y)
        assert_allclose(get_weights(model), reference.fit(append_bias_column(X), y).coef_, atol=1e-12)


def test_hard_margin_passive_aggressive_update_gives_unit_margin():
    X, y = make_noisy_data(row_count=20)
    model, update_count = make_raw_model("pa:variant=pa"), 0
    for x, label in zip(X, y, strict=True):
        margin = to_signs(label) * model.partial_fit([x], [label], [0, 1]).decision_function([x])[0]
        assert margin == pytest.approx(1) if model.n_updates_ > update_count else margin >= 1
        update_count = model.n_updates_
    assert 0 < update_count < 20


@pytest.mark.parametrize("class_count", [2, 3])
def test_voted_score_is_mean_vote_over_all_steps(class_count):
    (X, y), (X_new, _) = make_noisy_data(class_count=class_count), make_noisy_data(row_count=300, seed=1)
    model = make_raw_model("voted", max_iter=4).fit(X, y)
    scores = model.decision_function(X_new).reshape(len(X_new), -1)
    for unit, label in enumerate([1] if class_count == 2 else range(class_count)):
        trajectory = compute_reference_trajectory(np.tile(X, (4, 1)), np.tile(y == label, 4))
        assert_allclose(scores[:, unit], np.sign(append_bias_column(X_new) @ trajectory.T).mean(axis=1), atol=1e-14)
        coefs, intercepts, counts = model.voters(unit)
        assert counts[0] == 0
        assert_allclose(np.repeat(np.c_[coefs, intercepts], counts, axis=0), trajectory, atol=1e-12)


def test_voted_keeps_mistakes_beyond_log_capacity():
    X, y = make_noisy_data(row_count=500, label_noise=1)
    voted, averaged = (
        make_raw_model(name, max_iter=400, scale=True).fit(X * 3 + 7, y) for name in ("voted", "averaged")
    )
    coefs, intercepts, counts = voted.voters()
    assert len(counts) > 2**16
    assert_allclose(counts @ np.c_[coefs, intercepts] / (400 * 500), get_weights(averaged)[0], atol=1e-8)
