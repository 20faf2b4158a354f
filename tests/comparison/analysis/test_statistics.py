"""Each statistic, compared with a worked example, another implementation or a brute-force computation."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from nbperc.comparison.analysis import statistics

INF = np.inf
SCORE_ARRAYS = st.lists(st.sampled_from([0.0, 1.0, 2.0, 2.5, 7.0, INF]), min_size=1, max_size=9).map(np.array)


def test_holm_correction_matches_worked_example():
    # In ascending order: 4 × 0.005, 3 × 0.01, 2 × 0.03, and 1 × 0.04 raised to the preceding value.
    adjusted = statistics.apply_holm_correction(np.array([0.01, 0.04, 0.03, 0.005]))
    assert adjusted == pytest.approx([0.03, 0.06, 0.06, 0.02])
    assert statistics.apply_holm_correction(np.array([0.7, 0.6])).tolist() == [1, 1]


@given(st.lists(st.floats(0, 0.2), min_size=1, max_size=8).map(np.array))
def test_holm_correction_matches_step_down_procedure(p_values):
    rejected = []
    for index, p_value in enumerate(sorted(p_values)):
        if p_value * (len(p_values) - index) > 0.05:
            break
        rejected.append(p_value)
    assert sorted(p_values[statistics.apply_holm_correction(p_values) <= 0.05]) == rejected


def test_signed_rank_matches_darwin_maize_example():
    height_differences = np.array([6, 8, 14, 16, 23, 24, 28, 29, 41, -48, 49, 56, 60, -67, 75.0])
    assert statistics.run_signed_rank_test(height_differences) == (pytest.approx(1352 / 2**15), 1)


@given(st.lists(st.booleans(), min_size=1, max_size=10))
def test_signed_rank_matches_enumeration_of_signs(is_positive):
    ranks, signs = np.arange(1, len(is_positive) + 1), np.where(is_positive, 1, -1)
    rank_sums = np.array(list(itertools.product((1, -1), repeat=len(ranks)))) @ ranks
    result = statistics.run_signed_rank_test(np.append(signs * 1.7**ranks, 0))
    assert result.p_value == pytest.approx(np.mean(abs(rank_sums) >= abs(signs @ ranks)))
    assert result.direction == np.sign(signs @ ranks)


def enumerate_signed_rank_p_value(differences):
    ranks = stats.rankdata(abs(differences))
    rank_sums = np.array(list(itertools.product((1, -1), repeat=len(ranks)))) @ ranks
    return np.mean(abs(rank_sums) >= abs(np.sign(differences) @ ranks))


def test_seven_wins_and_one_loss_of_equal_size_give_exact_p_value():
    error_counts = np.arange(3, 11)
    differences = error_counts / 99 - (error_counts + np.array([1] * 7 + [-1])) / 99
    assert statistics.run_signed_rank_test(differences) == statistics.run_sign_test(differences) == (18 / 256, -1)


@pytest.mark.parametrize(("win_count", "loss_count"), [(40, 25), (160, 130), (230, 190)])
def test_signed_rank_with_equal_magnitudes_matches_binomial_test(win_count, loss_count):
    p_value = statistics.run_signed_rank_test(np.repeat([0.5, -0.5], [win_count, loss_count])).p_value
    assert p_value == pytest.approx(stats.binomtest(win_count, win_count + loss_count).pvalue, rel=0.005)


def test_signed_rank_handles_ties_and_infinite_scores():
    first, second = np.array([1, 2, 3, INF, INF, 5, 9, 4.0] * 2), np.array([2, 4, INF, INF, 1, 8, 8, 6.0] * 2)
    expected = enumerate_signed_rank_p_value(np.array([-1, -2, -99, 99, -3, 1, -2] * 2))
    differences = statistics.compute_paired_differences(first, second)
    assert statistics.run_signed_rank_test(differences) == (pytest.approx(expected), -1)
    assert statistics.run_signed_rank_test(np.full(5, -INF)).p_value == 1 / 16


def test_paired_differences_ignore_rounding_error():
    assert not statistics.compute_paired_differences(np.array([0.1 + 0.2]), np.array([0.3])).any()


def test_corrected_t_test_matches_worked_example():
    # Mean 2 and variance 1, so t = 2 / √(1/3 + 2/3) = 2. With two degrees of freedom, p = 1 − t / √(2 + t²).
    assert statistics.run_corrected_t_test(np.array([1.0, 2, 3]), 2 / 3) == (pytest.approx(1 - 2 / 6**0.5), 1)


def test_corrected_t_test_without_overlap_equals_paired_t_test():
    first, second = np.random.default_rng(0).normal(size=(2, 12))
    expected = stats.ttest_rel(first, second).pvalue
    assert statistics.run_corrected_t_test(first - second, 0).p_value == pytest.approx(expected)


def test_corrected_t_test_with_zero_variance_returns_sign_test_p_value():
    assert statistics.run_corrected_t_test(np.full(3, 1 / 99), 0.2).p_value == 0.25


@given(SCORE_ARRAYS, SCORE_ARRAYS)
def test_a12_matches_definition(first, second):
    expected = np.mean([(a < b) + (a == b) / 2 for a in first for b in second])
    assert statistics.compute_a12(first, second) == pytest.approx(expected)


@pytest.mark.parametrize("test_count", [1, 10, 528])
def test_required_pair_count_is_minimum_for_significance(test_count):
    pair_count = statistics.count_required_pairs(test_count)
    min_p_values = [stats.wilcoxon(np.arange(1, count + 1)).pvalue for count in (pair_count, pair_count - 1)]
    assert test_count * min_p_values[0] <= 0.05 < test_count * min_p_values[1]


def test_ert_matches_simulated_restarts():
    costs_to_goal, total_costs = np.array([10, INF, 30, INF, INF]), np.array([100, 100, 100, 40, 100.0])
    run_indices = np.random.default_rng(0).integers(5, size=200_000)
    cumulative_costs = np.cumsum(np.minimum(costs_to_goal, total_costs)[run_indices])
    costs_at_successes = cumulative_costs[np.isfinite(costs_to_goal[run_indices])]
    assert statistics.compute_ert(costs_to_goal, total_costs) == 140
    assert np.diff(costs_at_successes).mean() == pytest.approx(140, rel=0.02)
    assert statistics.compute_ert(costs_to_goal[[1]], total_costs[[1]]) == INF


def test_ert_interval_matches_naive_bootstrap():
    rng = np.random.default_rng(1)
    uncensored_costs = rng.exponential(100, 40)
    costs_to_goal, total_costs = np.where(uncensored_costs < 150, uncensored_costs, INF), np.full(40, 150.0)
    run_indices = rng.integers(40, size=(20_000, 40))
    success_counts = np.isfinite(costs_to_goal[run_indices]).sum(axis=1)
    resampled_erts = np.minimum(costs_to_goal, total_costs)[run_indices].sum(axis=1) / success_counts
    expected = np.quantile(resampled_erts, [0.025, 0.975])
    assert statistics.compute_ert_interval(costs_to_goal, total_costs) == pytest.approx(expected, rel=0.03)


def test_ert_interval_edge_cases():
    assert statistics.compute_ert_interval(np.array([5, *[INF] * 9]), np.full(10, 9.0))[1] == INF
    assert statistics.compute_ert_interval(np.zeros(4), np.ones(4)) == (0, 0)
    assert np.isnan(statistics.compute_ert_interval(np.full(4, INF), np.ones(4))).all()


def test_friedman_matches_textbook_formula():
    scores = np.random.default_rng(2).normal(size=(8, 4)) + np.arange(4) / 2
    mean_ranks = (scores.argsort(axis=1).argsort(axis=1) + 1).mean(axis=0)
    chi_squared = 12 * 8 / (4 * 5) * ((mean_ranks**2).sum() - 4 * 5**2 / 4)
    assert statistics.compute_mean_ranks(scores) == pytest.approx(mean_ranks)
    assert statistics.run_friedman_test(scores) == pytest.approx(stats.chi2.sf(chi_squared, 3), abs=0.02)
    assert statistics.run_friedman_test(np.ones((5, 3))) == 1


@pytest.mark.parametrize("max_state_count", [300_000, 0], ids=["exact", "sampled"])
def test_friedman_with_ties_matches_enumeration(monkeypatch, max_state_count):
    monkeypatch.setattr(statistics, "_MAX_EXACT_FRIEDMAN_STATES", max_state_count)
    scores = np.array([[0, 1, 1], [0, 0, 2], [1, 2, 3], [0, 1, 0], [1, 3, 2.0]])
    tables = np.array(list(itertools.product(*map(itertools.permutations, scores))))
    null_statistics = stats.rankdata(tables, axis=2).mean(axis=1).var(axis=1)
    expected = np.mean(null_statistics >= null_statistics[0] - 1e-12)
    p_value = statistics.run_friedman_test(scores)
    assert p_value == pytest.approx(expected, abs=1e-12 if max_state_count else 0.004)
    assert statistics.run_friedman_test(scores[::-1, ::-1]) == p_value


def test_friedman_with_two_learners_is_sign_test():
    assert statistics.run_friedman_test(np.array([[1, 2]] * 6 + [[3, 3]])) == pytest.approx(2 / 2**6)


def test_critical_difference_matches_z_test_and_simulation():
    # For two learners it is a z-test. For four, simulate the range of four normal variates.
    assert statistics.compute_critical_difference(2, 9) == pytest.approx(1.959964 / 3)
    range_quantile = np.quantile(np.ptp(np.random.default_rng(0).normal(size=(200_000, 4)), axis=1), 0.95)
    expected = range_quantile * (4 * 5 / (12 * 14)) ** 0.5
    assert statistics.compute_critical_difference(4, 14) == pytest.approx(expected, rel=0.005)


def test_performance_ratios_handle_zero_and_infinite_costs():
    costs = np.array([[2, 4, INF], [INF, INF, INF], [0, 0, 3]])
    assert statistics.compute_performance_ratios(costs).tolist() == [[1, 2, INF], [INF, INF, INF], [1, 1, INF]]
