"""Prediction in chunks of rows, which run on parallel threads and keep the temporary arrays small."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from nbperc.jit.compiler import njit
from nbperc.kernels.arrays import Array
from nbperc.parallel.prange_scheduler import get_thread_count
from nbperc.parallel.thread_pool import check_interrupt, run_in_threads
from nbperc.preprocessing.validation import to_float_array

# The unit of cost is one multiplication of an input value with a weight.
_LOAD_COST = 8  # Per input value.
_ROW_OVERHEAD_VALUES = 4  # The fixed cost of a row, as an equivalent number of input values.
_TARGET_CHUNK_COST = 2 * 10**7  # About one millisecond.
_MAX_CHUNK_COST = 2 * 10**9  # Bounds the latency of a KeyboardInterrupt.
# Slicing a DataFrame has a cost per column, so chunks are this short only to reach `_MIN_CHUNK_COUNT`.
_MIN_CHUNK_ROWS = 2**13
_MIN_CHUNK_COUNT = 4
_CHUNK_ROW_MULTIPLE = 16  # A multiple of the SIMD width.


@njit
def _compute_argmax(scores: Array, out: Array) -> None:
    """Write `scores.argmax(axis=0)` to the zeroed array `out`. `scores[0]` is overwritten with the maxima."""
    max_scores = scores[0]
    for unit in range(1, len(scores)):
        unit_scores = scores[unit]
        for row in range(len(max_scores)):
            out[row] = max(out[row], unit * (unit_scores[row] > max_scores[row]))
            max_scores[row] = max(max_scores[row], unit_scores[row])


def _select_classes(scores: Array) -> Array:
    """Return the index of each row's predicted class."""
    if len(scores) == 1:
        return scores[0] > 0
    class_indices = np.zeros(scores.shape[1], np.intp)
    _compute_argmax(np.ascontiguousarray(scores), class_indices)
    return class_indices


def _slice_rows(X: Any, rows: slice) -> Any:
    if isinstance(X, np.ndarray):
        return X[rows]
    if not sparse.issparse(X):
        return X.iloc[rows]
    # SciPy's slicing copies the data, so assign views to an empty matrix instead.
    chunk = sparse.csr_array((rows.stop - rows.start, X.shape[1]))
    indptr = X.indptr[rows.start : rows.stop + 1]
    entries = slice(indptr[0], indptr[-1])
    chunk.data, chunk.indices, chunk.indptr = X.data[entries], X.indices[entries], indptr - indptr[0]
    return chunk


def _split_into_chunks(row_count: int, cost: int) -> list[slice]:
    """Return the row slices. They do not depend on the number of threads, so neither do the predictions."""
    max_chunk_count = max(_MIN_CHUNK_COUNT, row_count // _MIN_CHUNK_ROWS, cost // _MAX_CHUNK_COST)
    chunk_count = min(2 * -(-cost // (2 * _TARGET_CHUNK_COST)), max_chunk_count)
    chunk_rows = -(-row_count // (chunk_count * _CHUNK_ROW_MULTIPLE)) * _CHUNK_ROW_MULTIPLE
    return [slice(start, min(start + chunk_rows, row_count)) for start in range(0, row_count, chunk_rows)]


def predict_in_chunks(
    X: Any, compute_scores: Callable, unit_count: int, vector_count: int, classes: Array | None
) -> Array | None:
    """Return scores of shape (rows, units), or labels if `classes` is given.

    Return None if `compute_scores` returns None for any chunk. `vector_count` is the number of vectors that it
    multiplies each row with, and determines the chunk size.
    """
    row_count = X.shape[0]
    predictions = np.empty((row_count, unit_count)) if classes is None else np.empty(row_count, classes.dtype)

    def predict_chunk(rows: slice) -> bool:
        check_interrupt()
        scores = compute_scores(to_float_array(X if rows.stop - rows.start == row_count else _slice_rows(X, rows)))
        if scores is None:
            return False
        if classes is None:
            predictions[rows] = scores.T
        else:
            classes.take(_select_classes(scores), out=predictions[rows], mode="clip")  # mode="raise" buffers `out`.
        return True

    cost = (int(X.size) + _ROW_OVERHEAD_VALUES * row_count) * (_LOAD_COST + vector_count)
    if cost < _TARGET_CHUNK_COST:
        succeeded = predict_chunk(slice(0, row_count))
    else:
        succeeded = all(run_in_threads(predict_chunk, _split_into_chunks(row_count, cost), get_thread_count(None)))
    return predictions if succeeded else None
