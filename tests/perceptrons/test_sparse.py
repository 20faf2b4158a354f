"""Training and prediction on SciPy sparse matrices."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.preprocessing import MaxAbsScaler

from tests.perceptrons.helpers import (
    LINEAR_SPECS,
    get_weights,
    make_model,
    make_noisy_data,
    make_raw_model,
    make_sparse_data,
)

SEEDS = st.integers(0, 10**6)
CLASS_COUNTS = st.integers(2, 4)


@pytest.mark.parametrize("spec", LINEAR_SPECS)
@settings(max_examples=8)
@given(seed=SEEDS, class_count=CLASS_COUNTS)
def test_dense_and_sparse_inputs_give_same_model(spec, seed, class_count):
    (X, y), (X_new, _) = make_sparse_data(seed, class_count), make_noisy_data(seed=seed + 1)
    dense_model, sparse_model = (
        make_raw_model(spec, shuffle=True, max_iter=2).fit(inputs, y) for inputs in (X, sparse.csr_array(X))
    )
    assert_array_equal(sparse_model.history_["mistakes"], dense_model.history_["mistakes"])
    for model, inputs in (
        (sparse_model, X_new),
        (sparse_model, sparse.csr_array(X_new)),
        (dense_model, sparse.csr_array(X_new)),
    ):
        assert_allclose(model.decision_function(inputs), dense_model.decision_function(X_new), atol=1e-8)


@pytest.mark.parametrize("name", ["pla", "voted"])
def test_sparse_columns_are_imputed_and_scaled_but_not_centred(name):
    X, y = make_sparse_data()
    X *= np.geomspace(1e-3, 1e3, 19)
    X[2, 5] = np.nan
    X_imputed = np.where(np.isnan(X), np.nanmean(X, axis=0), X)
    X_scaled = MaxAbsScaler().fit_transform(X_imputed)
    model = make_model(name, max_iter=3).fit(sparse.csr_array(X), y)
    expected = make_model(name, max_iter=3, scale=False).fit(X_scaled, y).decision_function(X_scaled)
    for inputs in X, sparse.csr_array(X):
        assert_allclose(model.decision_function(inputs), expected, atol=1e-10)


def test_duplicate_entries_are_summed_without_modifying_input():
    X, y = make_sparse_data()
    canonical = sparse.csr_array(X)
    duplicated = sparse.csr_array(
        (np.repeat(canonical.data / 2, 2), np.repeat(canonical.indices, 2), 2 * canonical.indptr), X.shape
    )
    for inputs in duplicated, duplicated.tocoo(), sparse.csc_matrix(X), sparse.lil_array(X):
        assert_allclose(
            get_weights(make_raw_model("pa").fit(inputs, y)), get_weights(make_raw_model("pa").fit(canonical, y))
        )
    assert duplicated.nnz == 2 * canonical.nnz


def test_out_of_range_column_index_is_rejected():
    with pytest.raises(ValueError, match="column index out of range"):
        make_model("pla").fit(sparse.csr_array(([1.0, 1.0], [0, 9], [0, 1, 2]), shape=(2, 3)), [0, 1])


@pytest.mark.parametrize("name", ["pla", "pocket", "averaged", "voted", "pa", "cw", "arow", "scw"])
def test_sparse_input_is_not_densified(name):
    row_count, column_count = 20_000, 1_000_000  # 160 GB as a dense array.
    y = np.arange(row_count) % 2
    indices = np.c_[y, np.random.default_rng(0).integers(2, column_count, row_count)].astype(np.int32).ravel()
    X = sparse.csr_array(
        (np.ones(2 * row_count), indices, np.arange(0, 2 * row_count + 1, 2, np.int32)), (row_count, column_count)
    )
    assert make_model(name, max_iter=1).fit(X, y).score(X[:500], y[:500]) == 1
