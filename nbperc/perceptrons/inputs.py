"""Validation, imputation and scaling of a perceptron's dense or sparse inputs."""

from typing import Any

import numpy as np
from scipy import sparse

from nbperc.jit.compiler import njit
from nbperc.kernels.arrays import Array
from nbperc.perceptrons.rows import Matrix, has_out_of_range_indices
from nbperc.preprocessing.input_range import InputRange
from nbperc.preprocessing.labels import encode_labels
from nbperc.preprocessing.scaling import Scaling
from nbperc.preprocessing.validation import has_finite_norm, to_float_array, validate_finite_values
from nbperc.utils import memory

_MAX_RANGE_CHECK_VALUES = 50_000
OVERFLOW_MESSAGE = "X contains values so large that their products overflow float64."


def to_row_major(X: Matrix) -> Matrix:
    """Return `X` as a C-contiguous array, or as a CSR matrix without duplicate entries."""
    if not sparse.issparse(X):
        return np.ascontiguousarray(X)
    if not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    return X


def encode_class_indices(y: Array, classes: Array) -> Array:
    """Return the unit for which each row is positive. A binary problem gives −1 for `classes[0]`, 0 for the other."""
    class_indices = encode_labels(y, classes, np.int32)
    if len(classes) == 2:
        class_indices -= 1
    return class_indices


def validate_values(X: Matrix, is_scaled: bool) -> None:
    """Raise ValueError for infinity or an invalid sparse index, and unless `is_scaled` for NaN or overflow."""
    if sparse.issparse(X):
        if has_out_of_range_indices(X):
            raise ValueError(f"The sparse matrix X has a column index out of range for its {X.shape[1]} columns.")
        if has_finite_norm(X.data):
            return
        if np.isinf(X.data).any():
            raise ValueError("X contains infinity. Use NaN for a missing value.")
        if not is_scaled and np.isnan(X.data).any():
            raise ValueError("X contains NaN. Missing values are imputed only with scale=True or scale='minmax'.")
    elif validate_finite_values(X, is_scaled):
        return
    if not is_scaled and X.dtype == np.float64:  # Products are computed in float64, so float32 inputs cannot overflow.
        raise ValueError(f"{OVERFLOW_MESSAGE} Use scale=True.")


@njit
def _summarise_columns(data: Array, indices: Array, summary: Array, missing_counts: Array) -> None:
    """Accumulate (sum, maximum magnitude) in `summary[column]`. The pair is adjacent to share one cache line."""
    for i in range(len(data)):
        column, value = np.uint64(indices[i]), data[i]
        if np.isnan(value):
            missing_counts[column] += 1
        else:
            summary[column, 0] += value
            summary[column, 1] = max(summary[column, 1], abs(value))


@njit
def _rescale_entries(data: Array, indices: Array, fill_values: Array, factors: Array, out: Array) -> None:
    for i in range(len(data)):
        column = np.uint64(indices[i])
        out[i] = (fill_values[column] if np.isnan(data[i]) else data[i]) * factors[column]


def fit_scaling(X: Matrix, method: bool | str) -> Scaling:
    """Return the scaling of `X`. Sparse columns get max-abs scaling, because centring would make them dense."""
    if not sparse.issparse(X):
        return Scaling.from_data(X, method)
    summary, missing_counts = np.zeros((X.shape[1], 2)), np.zeros(X.shape[1])
    _summarise_columns(X.data, X.indices, summary, missing_counts)
    means = summary[:, 0] / (X.shape[0] - missing_counts).clip(min=1)
    return Scaling(means, np.zeros(X.shape[1]), summary[:, 1].copy())


def apply_scaling(X: Matrix, scaling: Scaling) -> Matrix:
    """Return an imputed and scaled float64 copy of `X`."""
    if not memory.has_memory_for(byte_count := 8 * X.size):
        raise memory.make_memory_error("A scaled copy of X", byte_count, "Use scale=False, or partial_fit on batches.")
    if not sparse.issparse(X):
        return scaling.apply(X)
    if scaling.centre.any():
        raise ValueError(
            "X is sparse and cannot be centred, but this model centres its inputs because its first batch was dense. "
            "Pass a dense X, or refit the model on sparse input."
        )
    return _rescale_sparse(X, scaling.fill, scaling.gain)


def warn_if_outside_range(X: Any, input_range: InputRange, estimator: Any) -> None:
    """Check an evenly spaced sample of a large X, and all its rows only if the sample has an outlier.

    A perceptron's prediction is bound by memory traffic, so a second pass over X would double its time.
    """
    if sparse.issparse(X):
        return
    step = 1 + X.shape[0] * X.shape[1] // _MAX_RANGE_CHECK_VALUES
    if input_range.find_outliers(to_float_array(X[::step] if step > 1 else X)).any():
        input_range.warn_if_outside(to_float_array(X), estimator)


def impute_missing(X: Matrix, scaling: Scaling) -> Matrix:
    """Return `X` with each NaN replaced by its column's training mean."""
    return _rescale_sparse(X, scaling.fill, np.ones(X.shape[1])) if sparse.issparse(X) else scaling.fill_missing(X)


def _rescale_sparse(X: Matrix, fill_values: Array, factors: Array) -> Matrix:
    data = np.empty(len(X.data))
    _rescale_entries(X.data, X.indices, fill_values, factors, data)
    return sparse.csr_array((data, X.indices, X.indptr), shape=X.shape)
