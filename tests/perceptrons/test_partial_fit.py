"""Incremental training with `partial_fit`."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.preprocessing import StandardScaler

from nbperc import Perceptron
from nbperc.perceptrons import base
from tests.perceptrons.helpers import (
    ONLINE_SPECS,
    make_model,
    make_noisy_data,
    make_raw_model,
    make_sparse_data,
)

SEEDS = st.integers(0, 10**6)
CLASS_COUNTS = st.integers(2, 4)


@pytest.mark.parametrize("spec", ONLINE_SPECS)
@settings(max_examples=8)
@given(seed=SEEDS, class_count=CLASS_COUNTS, split_indices=st.sets(st.integers(1, 49), max_size=4))
def test_partial_fit_over_batches_equals_one_epoch(spec, seed, class_count, split_indices):
    (X, y), (X_new, _) = make_sparse_data(seed, class_count), make_noisy_data(seed=seed + 1)
    full_model, online_model = make_raw_model(spec, max_iter=1).fit(X, y), make_raw_model(spec)
    for batch in np.split(np.arange(50), sorted(split_indices)):
        online_model = pickle.loads(pickle.dumps(online_model.partial_fit(X[batch], y[batch], range(class_count))))
    assert_allclose(online_model.decision_function(X_new), full_model.decision_function(X_new), atol=1e-12)
    assert online_model.n_updates_ == full_model.n_updates_
    assert online_model.history_["mistakes"].sum() == full_model.history_["mistakes"][0]
    assert online_model.history_["iteration"].tolist() == list(range(1, len(split_indices) + 2))


@pytest.mark.parametrize("name", ["pla", "averaged", "voted", "pa", "arow", "kernel-perceptron"])
def test_partial_fit_continues_from_fit(name):
    X, y = make_noisy_data(label_noise=1)
    resumed_model = make_raw_model(name, scale=True, max_iter=2).fit(X, y).partial_fit(X, y)
    reference = make_raw_model(name, scale=True, max_iter=3).fit(X, y)
    assert_allclose(resumed_model.decision_function(X), reference.decision_function(X))


def test_first_batch_determines_scaling_and_its_constant_columns_stay_trainable():
    X, y = make_noisy_data()
    X = X * 50 + 9
    X[:20, :5] = 4
    X_scaled = StandardScaler().fit(X[:20]).transform(X)
    model, reference = make_raw_model("pla", scale=True), make_raw_model("pla", max_iter=1).fit(X_scaled, y)
    model.partial_fit(X[:20], y[:20], [0, 1]).partial_fit(X[20:], y[20:])
    assert_allclose(model.decision_function(X), reference.decision_function(X_scaled))


def test_batch_may_omit_classes_and_invalid_batch_leaves_model_unchanged():
    X, _ = make_noisy_data(row_count=5)
    with pytest.raises(ValueError, match="classes must be passed"):
        make_model("voted").partial_fit(X, list("ddddd"))
    model = make_model("voted").partial_fit(X, list("ddddd"), classes=list("dcba"))
    model.partial_fit(np.tile(X, (20, 1)), ["d"] * 100)
    assert (model.classes_.tolist(), model.predict(X).tolist()) == (list("abcd"), list("ddddd"))
    original_pickle = pickle.dumps(model)
    for batch, message in [
        ((X, list("dddde")), r"\['e'\] are not among"),
        ((X[:, 1:], list("ddddd")), "18 features"),
        ((X, list("ddddd"), list("cd")), "differs from the fitted classes_"),
        ((sparse.csr_array(X), list("ddddd")), "cannot be centred"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.partial_fit(*batch)
        assert pickle.dumps(model) == original_pickle


def test_history_length_is_bounded_and_keeps_first_and_last_records(monkeypatch):
    monkeypatch.setattr(base, "_MAX_HISTORY_LENGTH", 8)
    model = Perceptron()
    for _ in range(50):
        model.partial_fit(np.eye(2), [0, 1], classes=[0, 1])
    iterations = model.history_["iteration"].tolist()
    assert len(iterations) <= 8
    assert (iterations[0], iterations[-1], model.n_iter_) == (1, 50, 50)
