"""Synthetic data with linear class boundaries. With two classes, label noise keeps every learner from converging."""

import numpy as np
from scipy import sparse

FLIP_PROBABILITY = 0.1


def _make_labels(X: np.ndarray | sparse.csr_array, rng: np.random.Generator, class_count: int = 2) -> np.ndarray:
    if class_count > 2:
        return (X @ rng.normal(size=(X.shape[1], class_count))).argmax(axis=1)
    return ((X @ rng.normal(size=X.shape[1]) > 0) ^ (rng.random(X.shape[0]) < FLIP_PROBABILITY)).astype(int)


def make_dense_data(row_count: int, column_count: int, class_count: int = 2) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    X = rng.normal(size=(row_count, column_count))
    return X, _make_labels(X, rng, class_count)


def make_sparse_data(row_count: int, column_count: int, nonzeros_per_row: int) -> tuple[sparse.csr_array, np.ndarray]:
    rng = np.random.default_rng(0)
    indices = rng.integers(column_count, size=row_count * nonzeros_per_row, dtype=np.int32)
    indptr = np.arange(0, len(indices) + 1, nonzeros_per_row, dtype=np.int32)
    X = sparse.csr_array((rng.random(len(indices)), indices, indptr), shape=(row_count, column_count))
    X.sum_duplicates()
    return X, _make_labels(X, rng)
