"""The scan for rows that need imputation, an error or a warning."""

import numpy as np
import pytest

from nbperc.preprocessing.input_range import InputRange, find_rows_beyond_limits


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("convert", [np.ascontiguousarray, np.asfortranarray, lambda X: X[::-1]])
def test_flagged_rows_match_numpy(convert, dtype):
    X = np.random.default_rng(0).normal(size=(500, 5)).astype(dtype)
    X[[3, 77, 499], [0, 4, 2]] = np.nan, np.inf, -np.inf
    X = convert(X)
    input_range = InputRange(np.array([-1.0, -2, 0, -1, 7]), np.array([1.0, 2, 2, 1, 7]))  # The last is constant.
    expected = np.flatnonzero((input_range.find_outliers(X) | ~np.isfinite(X)).any(axis=1))
    assert 3 < len(expected) < 250
    np.testing.assert_array_equal(find_rows_beyond_limits(X, input_range.limits), expected)
