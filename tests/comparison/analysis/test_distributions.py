"""Ranks, tail probabilities and step functions, compared with SciPy, NumPy and published values."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy import stats

from nbperc.comparison.analysis import distributions, statistics
from nbperc.comparison.analysis.step_functions import StepFunctions


@given(arrays(float, array_shapes(max_dims=2, max_side=8), elements=st.sampled_from([-1, 0, 0.5, 2, 3, np.inf])))
def test_midranks_match_scipy(scores):
    assert distributions.compute_midranks(scores).tolist() == stats.rankdata(scores, axis=-1).tolist()


@given(st.floats(-60, 60).map(lambda t: round(t, 4)), st.floats(0, 6))
def test_t_p_value_matches_scipy(t, log_degrees):
    expected = 2 * stats.t.sf(abs(t), 10**log_degrees)
    assert distributions.compute_t_p_value(t, 10**log_degrees) == pytest.approx(expected, rel=1e-7, abs=1e-290)


@pytest.mark.parametrize("sample_size", [2, 3, 12, 60, 500])
def test_range_quantile_matches_scipy(sample_size):
    expected = stats.studentized_range.ppf(0.95, sample_size, np.inf)
    assert distributions.compute_range_quantile(0.95, sample_size) == pytest.approx(expected, rel=1e-8)


@given(st.floats(allow_nan=False, allow_subnormal=False))
def test_rounding_keeps_nine_digits(score):
    assert statistics.round_scores(np.array([score]))[0] == pytest.approx(score, rel=1e-8, abs=0)


def test_rounding_ties_scores_that_differ_by_rounding_error():
    rounded = statistics.round_scores(np.array([[0.1 + 0.2, 1 - 1e-15, -0.7 - 1e-14], [0.3, 1, -0.7]]))
    assert rounded[0].tolist() == rounded[1].tolist()


def test_ert_interval_of_many_runs_matches_bootstrap():
    rng = np.random.default_rng(0)
    is_success, costs = rng.random(3000) < 0.5, rng.exponential(50, 3000)
    expected = stats.bootstrap(
        (costs, is_success),
        lambda costs, successes, axis: costs.sum(axis) / successes.sum(axis),
        paired=True,
        n_resamples=1999,
        method="percentile",
        rng=rng,
    ).confidence_interval
    interval = statistics.compute_ert_interval(np.where(is_success, costs, np.inf), costs)
    assert interval == pytest.approx(tuple(expected), abs=0.06 * (expected.high - expected.low))


@given(st.integers(0, 999), st.integers(1, 7))
def test_step_functions_match_a_loop_over_runs(seed, run_count):
    rng = np.random.default_rng(seed)
    runs = [
        np.column_stack([np.sort(rng.integers(0, 9, size)), rng.normal(size=size)])
        for size in rng.integers(1, 6, run_count)
    ]
    functions, budgets = StepFunctions.from_points(runs), [0, 2.5, 4, 4, 20]
    quartiles = functions.compute_quantiles(budgets, [0.25, 0.5, 0.75], np.nan)
    for budget, actual in zip(budgets, quartiles.T, strict=True):
        values = [points[points[:, 0] <= budget, 1][-1] for points in runs if points[0, 0] <= budget]
        expected = np.quantile(values, [0.25, 0.5, 0.75]) if values else [np.nan] * 3
        assert actual == pytest.approx(expected, nan_ok=True)
    expected_costs = [points[points[:, 1] <= 0, 0].min(initial=np.inf) for points in runs]
    assert functions.compute_costs_to_reach(0).tolist() == expected_costs


def test_quantile_next_to_a_run_without_points_is_infinite():
    runs = [[[1, 1]], [[1, 3], [2, 2]], [[2, 3]], np.empty((0, 2))]
    functions = StepFunctions.from_points([np.array(points, float) for points in runs])
    assert functions.compute_quantiles([1, 2], [0.5, 1], np.inf).tolist() == [[np.inf, 2.5], [np.inf, np.inf]]
