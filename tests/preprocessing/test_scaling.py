import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from nbperc.preprocessing.scaling import Scaling, summarise_columns


@given(rows=st.integers(1, 70), columns=st.integers(1, 20), dtype=st.sampled_from([np.float64, np.float32]))
def test_summary_matches_numpy(rows, columns, dtype):
    random = np.random.default_rng([rows, columns])
    table = random.normal(7, 3, (rows, columns)).astype(dtype)
    table[1:][random.random((rows - 1, columns)) < 0.2] = np.nan
    exact = table.astype(float)
    filled = np.where(np.isnan(exact), np.nanmean(exact, axis=0), exact)
    expected = [reduce(filled, axis=0) for reduce in (np.min, np.max, np.mean, np.std)]
    assert_allclose(summarise_columns(table), expected, atol=1e-12)


def test_all_missing_column_summarises_to_zero():
    assert_array_equal(summarise_columns(np.array([[np.nan, 1], [np.nan, 3]])), [[0, 1], [0, 3], [0, 2], [0, 1]])


@pytest.mark.parametrize("column", [[1e308, -1e308], [1e308, 1e308], [np.inf, np.inf], [0, np.inf], [0, -np.inf]])
def test_overflowing_values_raise(column):
    with pytest.raises(ValueError, match="too large"):
        Scaling.from_data(np.array(column)[:, None], True)


@pytest.mark.parametrize(
    "column",
    [
        np.diff(np.arange(201) * 0.1),
        np.diff(np.linspace(1000, 1010, 5001)),
        np.sin(np.arange(200.0)) ** 2 + np.cos(np.arange(200.0)) ** 2,
        np.r_[np.nan, 1e20 * (np.arange(1, 200) * 0.1) / np.arange(1, 200)],
    ],
    ids=["grid steps", "offset grid steps", "identity", "large with missing value"],
)
def test_rounding_error_is_not_scaled_up(column):
    assert np.nanmax(column) > np.nanmin(column)
    assert not Scaling.from_data(column[:, None], True).apply(column[:, None]).any()


@pytest.mark.parametrize(
    "column",
    [
        1.7e18 + 50.0 * np.arange(200),
        1e15 + np.arange(200) % 2,
        1.7e9 + 1e-3 * np.arange(200),
        np.tile([10_000_000.001, 10_000_000.002], 100),
        1e-300 * np.arange(200),
    ],
    ids=["nanoseconds", "large integers", "epoch seconds", "two written values", "tiny units"],
)
def test_small_relative_variation_is_kept(column):
    assert Scaling.from_data(column[:, None], True).apply(column[:, None]).std() == pytest.approx(1, rel=0.01)
