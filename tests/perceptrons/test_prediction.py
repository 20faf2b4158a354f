"""Scores and labels for every input type, memory layout and thread count."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from nbperc.perceptrons import prediction
from nbperc.perceptrons.affine import compute_affine
from tests.perceptrons.helpers import make_model, make_noisy_data, make_raw_model

LAYOUTS = {
    "row-major": lambda X: X,
    "column-major": np.asfortranarray,
    "row-major slice": lambda X: np.c_[X, X * np.nan][:, : X.shape[1]],
    "column-major slice": lambda X: np.asfortranarray(np.r_[X, X * np.nan])[: len(X)],
    "negative stride": lambda X: X[::-1].copy()[::-1],
    "stride 2": lambda X: X.repeat(2, axis=0).repeat(2, axis=1)[::2, ::2],
    "sparse": sparse.csr_array,
}
INPUT_CONVERTERS = {
    "array": lambda X: X,
    "float32": lambda X: X.astype(np.float32),
    "DataFrame": pd.DataFrame,
    "fragmented DataFrame": lambda X: pd.DataFrame(dict(enumerate(X.T.copy())), copy=False),
    "sparse": sparse.csr_array,
}
REPRESENTATIVE_LEARNERS = ["pla", "voted", "kernel-perceptron"]


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(prediction, "_TARGET_CHUNK_COST", 2000)
    monkeypatch.setattr(prediction, "_MIN_CHUNK_ROWS", 16)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("layout", LAYOUTS)
@given(
    row_count=st.integers(1, 40) | st.just(2053),
    column_count=st.integers(1, 20) | st.sampled_from([256, 259]),
    unit_count=st.integers(1, 9),
    invalid_value=st.sampled_from([np.nan, np.inf, -np.inf]),
)
def test_compute_affine_matches_numpy_and_detects_non_finite_values(
    layout, dtype, row_count, column_count, unit_count, invalid_value
):
    rng = np.random.default_rng([row_count, column_count, unit_count])
    X = rng.normal(size=(row_count, column_count)).astype(dtype)
    weights, biases = rng.normal(size=(unit_count, column_count)), rng.normal(size=unit_count)
    assert_allclose(compute_affine(LAYOUTS[layout](X), weights, biases), weights @ X.T + biases[:, None], atol=1e-12)
    X[rng.integers(row_count), rng.integers(column_count)] = invalid_value
    assert compute_affine(LAYOUTS[layout](X), 0 * weights, biases) is None


@pytest.mark.parametrize("class_count", [2, 5])
@pytest.mark.parametrize(
    ("name", "input_type"),
    [
        (name, input_type)
        for name in REPRESENTATIVE_LEARNERS
        for input_type in INPUT_CONVERTERS
        if "kernel" not in name or input_type != "sparse"
    ],
)
def test_predictions_are_independent_of_chunking_and_thread_count(name, input_type, class_count, monkeypatch, request):
    X, y = make_noisy_data(row_count=321, class_count=class_count)
    X, labels = X.astype(np.float32).astype(float), np.array(list("abcde"), object)
    model = make_model(name, max_iter=2).fit(X, labels[y])
    X[300, 4] = np.nan
    expected = model.decision_function(np.where(np.isnan(X), model._scaling.fill, X))
    request.getfixturevalue("small_chunks")
    results = []
    for thread_count in 1, 3:
        monkeypatch.setattr(prediction, "get_thread_count", lambda _, thread_count=thread_count: thread_count)
        results.append(model.decision_function(INPUT_CONVERTERS[input_type](X)))
    assert_array_equal(*results)
    assert_allclose(results[0], expected, atol=1e-6 if input_type == "float32" else 1e-10)
    class_indices = (expected > 0).astype(int) if class_count == 2 else expected.argmax(axis=1)
    assert_array_equal(model.predict(INPUT_CONVERTERS[input_type](X)), labels[class_indices], strict=True)


@pytest.mark.usefixtures("small_chunks")
def test_keyboard_interrupt_cancels_remaining_chunks():
    started_chunk_sizes = []

    def raise_interrupt(chunk):
        started_chunk_sizes.append(len(chunk))
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        prediction.predict_in_chunks(np.zeros((100_000, 3)), raise_interrupt, 1, 1, None)
    assert 0 < len(started_chunk_sizes) <= prediction.get_thread_count(None)


def test_tie_predicts_first_class():
    model = make_raw_model("pla").fit(np.eye(4), list("abcd"))
    model.coef_, model.intercept_ = np.eye(4), np.zeros(4)
    assert model.predict([[0, 0, 0, 0], [0, 1, 1, 0], [-1, -2, 0, 0]]).tolist() == list("abc")


@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize("name", REPRESENTATIVE_LEARNERS)
@pytest.mark.parametrize(("scale", "invalid_value", "value_name"), [(True, np.inf, "infinity"), (False, np.nan, "NaN")])
def test_invalid_value_error_reports_row_index_in_full_input(name, scale, invalid_value, value_name):
    X, y = make_noisy_data(row_count=300)
    model = make_model(name, max_iter=1, scale=scale).fit(X, y)
    X[277, 3] = invalid_value
    for inputs in X, pd.DataFrame(X):
        with pytest.raises(ValueError, match=f"{value_name}, first in row 277, column 3"):
            model.predict(inputs)


@pytest.mark.parametrize("scale", [True, False])
@pytest.mark.parametrize("name", ["pla", "voted"])
def test_predict_rejects_overflow_and_out_of_range_indices(name, scale):
    model = make_model(name, max_iter=1, scale=scale).fit(*make_noisy_data())
    with pytest.raises(ValueError, match="overflow"):
        model.predict(np.full((1, 19), 1.7e308))
    with pytest.raises(ValueError, match="column index out of range"):
        model.predict(sparse.csr_array(([1.0], [19], [0, 1]), shape=(1, 19)))


def test_predict_rejects_polynomial_kernel_overflow():
    model = make_model("kernel-perceptron:kernel=poly", max_iter=1).fit(*make_noisy_data())
    for row_count in 1, 2:
        with pytest.raises(ValueError, match="overflow"):
            model.predict(np.full((row_count, 19), 1e150))


def test_predict_rejects_coef_of_wrong_shape():
    X, y = make_noisy_data()
    model = make_model("pla", max_iter=1).fit(X, y)
    model.coef_ = model.coef_[:, 1:]
    with pytest.raises(ValueError, match=r"coef_ must have shape \(1, 19\); got shape \(1, 18\)"):
        model.predict(X)


@pytest.mark.parametrize("scale", [True, False])
@pytest.mark.parametrize(
    ("name", "convert"),
    [("pla", sparse.csr_array), *((name, np.array) for name in [*REPRESENTATIVE_LEARNERS, "pa", "arow"])],
)
def test_float32_input_gives_same_model_as_float64_copy(name, convert, scale):
    X, y = make_noisy_data(class_count=3)
    X = (X * 1e20 if name == "pla" else X).astype(np.float32)  # The squares of these values overflow float32.
    model32 = make_model(name, max_iter=2, scale=scale).fit(convert(X), y)
    model64 = make_model(name, max_iter=2, scale=scale).fit(convert(X.astype(float)), y)
    assert_array_equal(model32.decision_function(X), model64.decision_function(X.astype(float)))


@pytest.mark.parametrize(
    "spec", [*REPRESENTATIVE_LEARNERS, "kernel-pocket:kernel=poly", "kernel-perceptron:kernel=linear"]
)
def test_single_row_score_equals_batch_score(spec):
    X, y = make_noisy_data(class_count=3)
    model = make_model(spec, max_iter=2).fit(X, y)
    assert_allclose([model.decision_function([row])[0] for row in X], model.decision_function(X), atol=1e-10)
