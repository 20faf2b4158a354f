"""The kernel perceptron and the kernel pocket algorithm."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import linear_model, svm
from sklearn.metrics.pairwise import pairwise_kernels
from sklearn.preprocessing import StandardScaler

from nbperc import DivergenceError
from tests.perceptrons.helpers import XOR, append_bias_column, make_model, make_noisy_data, make_raw_model, to_signs

CACHE_SIZES = [200, 0.01, 1e-9]  # In megabytes: enough for all, some and none of the Gram matrix rows.


@pytest.mark.parametrize("cache_size", CACHE_SIZES)
@pytest.mark.parametrize(
    ("dual_spec", "primal_spec"),
    [
        ("kernel-perceptron", "pla"),
        *[
            (f"kernel-pocket:variant={variant}", f"pocket:variant={variant}")
            for variant in ("ratchet", "run-length", "textbook")
        ],
    ],
)
def test_linear_kernel_matches_primal_form(dual_spec, primal_spec, cache_size):
    (X, y), (X_new, _) = make_noisy_data(row_count=131, class_count=3), make_noisy_data(seed=1)
    reference = make_model(primal_spec, max_iter=6).fit(X, y)
    model = make_model(dual_spec, max_iter=6, kernel="linear", cache_size=cache_size).fit(X, y)
    assert_allclose(model.decision_function(X_new), reference.decision_function(X_new), atol=1e-9)
    assert_array_equal(model.history_["mistakes"], reference.history_["mistakes"])


def test_polynomial_kernel_matches_perceptron_on_explicit_features():
    X, y = make_noisy_data(column_count=3)
    X_augmented = append_bias_column(X) * np.sqrt([0.5, 0.5, 0.5, 2])
    features = np.einsum("ni,nj,nk->nijk", X_augmented, X_augmented, X_augmented).reshape(len(X), -1)
    reference = linear_model.Perceptron(shuffle=False, tol=None, max_iter=5).fit(features, y)
    model = make_raw_model("kernel-perceptron", kernel="poly", degree=3, gamma=0.5, coef0=2, max_iter=5).fit(X, y)
    assert_allclose(model.decision_function(X), reference.decision_function(features), atol=1e-9)


@pytest.mark.parametrize("cache_size", CACHE_SIZES)
def test_gaussian_kernel_matches_reference_with_full_gram_matrix(cache_size):
    X, y = make_noisy_data(row_count=150, column_count=2)
    gram, dual_coef, bias = pairwise_kernels(X, metric="rbf", gamma=0.7), np.zeros(len(X)), 0
    for i in np.tile(np.arange(len(X)), 6):
        if to_signs(y[i]) * (dual_coef @ gram[i] + bias) <= 0:
            dual_coef[i], bias = dual_coef[i] + to_signs(y[i]), bias + to_signs(y[i])
    model = make_raw_model("kernel-perceptron", gamma=0.7, max_iter=6, cache_size=cache_size).fit(X, y)
    assert_array_equal(model.support_, np.flatnonzero(dual_coef))
    assert_array_equal(model.dual_coef_[0], dual_coef[dual_coef != 0])
    assert_allclose(model.decision_function(X), gram @ dual_coef + bias, atol=1e-12)


@pytest.mark.parametrize(("kernel", "metric"), [("gaussian", "rbf"), ("polynomial", "poly"), ("linear", "linear")])
def test_scores_follow_from_fitted_attributes(kernel, metric):
    X, y = make_noisy_data(class_count=3)
    X, X_new = X * 100 + 5, make_noisy_data(row_count=5000, seed=1)[0] * 100
    model, scaler = make_model("kernel-perceptron", kernel=kernel).fit(X, y), StandardScaler().fit(X)
    assert_allclose(model.support_vectors_, X[model.support_])
    scaled_inputs = scaler.transform(X_new), scaler.transform(model.support_vectors_)
    kernel_values = pairwise_kernels(
        *scaled_inputs, metric=metric, filter_params=True, gamma=model.gamma_, degree=3, coef0=1
    )
    assert_allclose(model.decision_function(X_new), kernel_values @ model.dual_coef_.T + model.intercept_, atol=1e-9)


@pytest.mark.parametrize("gamma", ["scale", "auto"])
def test_gamma_matches_svc(gamma):
    X, y = make_noisy_data()
    model = make_raw_model("kernel-perceptron", gamma=gamma).fit(7 * X, y)
    assert model.gamma_ == pytest.approx(svm.SVC(gamma=gamma).fit(7 * X, y)._gamma)


@pytest.mark.parametrize("name", ["kernel-perceptron", "kernel-pocket", "kernel-perceptron:kernel=poly,degree=2"])
def test_nonlinear_kernels_separate_xor(name):
    for seed in range(10):
        model = make_model(name, random_state=seed).fit(*XOR)
        assert (model.stop_reason_, model.score(*XOR)) == ("separated", 1)


def test_gaussian_kernel_separates_random_labels_within_novikoff_bound():
    X, y = make_noisy_data(row_count=60, label_noise=1)
    model = make_raw_model("kernel-perceptron", gamma=0.2, max_iter=10**5).fit(X, y)
    # The interpolant of the labels has margin 1 and this squared norm. R² = K(x, x) + 1 = 2, with the bias input.
    squared_norm = to_signs(y) @ np.linalg.solve(pairwise_kernels(X, metric="rbf", gamma=0.2) + 1, to_signs(y))
    assert model.stop_reason_ == "separated"
    assert model.n_updates_ <= 2 * squared_norm


def test_only_uncached_kernel_rows_cost_a_pass():
    X, y = make_noisy_data(row_count=100, column_count=3)
    cached_model, uncached_model = (
        make_raw_model("kernel-perceptron", max_iter=5, cache_size=size).fit(X, y) for size in (200, 1e-9)
    )
    lookup_passes = (5 + cached_model.n_updates_) / 4
    assert cached_model.n_passes_ == pytest.approx(lookup_passes + len(cached_model.support_))
    assert uncached_model.n_passes_ == pytest.approx(lookup_passes + cached_model.n_updates_)


@pytest.mark.parametrize("name", ["kernel-perceptron", "kernel-pocket"])
def test_peak_memory_is_bounded_by_cache_size(name):
    X, y = make_noisy_data(row_count=100_000, column_count=2, label_noise=0)
    model = make_model(name, max_iter=1, cache_size=8).fit(X[:50], y[:50])
    tracemalloc.start()
    try:
        assert model.fit(X, y).score(X, y) > 0.97
        assert tracemalloc.get_traced_memory()[1] < 30e6
    finally:
        tracemalloc.stop()


def test_kernel_overflow_and_sparse_input_raise():
    X, y = make_noisy_data()
    with pytest.raises(DivergenceError, match="degree or gamma"):
        make_raw_model("kernel-perceptron", kernel="poly", degree=100, gamma=1e6).fit(X, y)
    with pytest.raises(TypeError, match="Sparse data"):
        make_model("kernel-pocket").fit(sparse.csr_array(X), y)
