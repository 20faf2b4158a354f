"""Groups of rows that are not independent: rows with identical inputs, and rows with the same user-supplied label."""

import numpy as np
from numpy.typing import ArrayLike
lazy import pandas as pd
lazy from scipy.sparse import coo_array
lazy from scipy.sparse.csgraph import connected_components

from nbperc.jit.compiler import njit
from nbperc.kernels.arrays import Array

_MULTIPLIER = np.uint64(0xBF58476D1CE4E5B9)
_NAN_BITS = np.uint64(0x7FF8000000000000)


@njit
def _hash_rows(X: Array, hashes: Array) -> None:
    """Hash each row to 64 bits. All NaNs are equal, and so are 0.0 and −0.0."""
    for i in range(X.shape[0]):
        state = np.uint64(0)
        for j in range(X.shape[1]):
            value = np.float64(X[i, j] + 0.0)
            state ^= value.view(np.uint64) if value == value else _NAN_BITS
            state = (state ^ (state >> np.uint64(31))) * _MULTIPLIER
            state = (state ^ (state >> np.uint64(29))) * _MULTIPLIER
        hashes[i] = state


def find_duplicate_groups(X: Array) -> Array:
    """Return a group code for each row, equal for identical rows, in linear time.

    Codes count from 0 in order of first appearance. A hash collision only keeps two distinct rows together.
    """
    hashes = np.empty(len(X), np.uint64)
    _hash_rows(np.ascontiguousarray(X, np.float64), hashes)
    return pd.factorize(hashes)[0]


def count_test_copies(X: Array, training: Array | slice, test: Array | slice) -> int:
    """Count the `test` rows of X that equal a `training` row."""
    groups = find_duplicate_groups(X)
    return int(np.isin(groups[test], groups[training]).sum())


def encode_groups(groups: ArrayLike, row_count: int) -> Array:
    """Return a code from 0 for each group label. Raise ValueError if a label is missing or the length is wrong."""
    labels = np.asarray(groups, object if isinstance(groups, list | tuple) else None)
    if labels.shape != (row_count,):
        raise ValueError(f"groups must have one label for each of the {row_count:,} rows; got shape {labels.shape}.")
    codes = pd.factorize(labels)[0]
    if (codes < 0).any():
        raise ValueError(f"groups has a missing label, first at index {np.argmax(codes < 0)}.")
    return codes


def merge_groups(first: Array, second: Array) -> Array:
    """Return the finest grouping that keeps together every group of both codings."""
    first_count, second_count = first.max() + 1, second.max() + 1
    if second_count == len(second):
        return first
    edges = coo_array((np.ones(len(first), bool), (first, first_count + second)), (first_count + second_count,) * 2)
    return pd.factorize(connected_components(edges, directed=False)[1][first])[0]
