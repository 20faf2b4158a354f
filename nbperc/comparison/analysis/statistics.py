"""Statistical tests and estimators. Lower scores are better throughout, and a failed run may score infinity."""

import itertools
import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from nbperc.comparison.analysis import distributions
from nbperc.kernels.arrays import Array

SIGNIFICANCE_LEVEL = 0.05
MIN_PAIR_COUNT = 6  # With five pairs, the smallest two-sided p-value is 1/16.

_TAIL_PROBABILITY = SIGNIFICANCE_LEVEL / 2
_BOOTSTRAP_RESAMPLES = 1999
_MAX_BOOTSTRAP_SUCCESSES = 1000  # With more, the bootstrap distribution of the ERT is nearly normal.
_RELATIVE_TOLERANCE = 1e-9
_MAX_EXACT_PAIR_COUNT = 300  # The exact distribution takes cubic time: about 5 ms at this count.
_MAX_EXACT_FRIEDMAN_STATES = 300_000
_PERMUTATION_COUNT = 19_999
_MAX_BATCH_SIZE = 2**20  # Array elements per batch of resamples.


class PairedTestResult(NamedTuple):
    p_value: float
    direction: int  # −1 if the first sample is lower, 1 if it is higher, otherwise 0.


def compute_paired_differences(first: Array, second: Array) -> Array:
    """Return `first - second`, with 0 where the scores are equal up to rounding error or are both infinite."""
    with np.errstate(invalid="ignore"):
        return np.where(np.isclose(first, second, rtol=_RELATIVE_TOLERANCE, atol=0), 0.0, first - second)


def compute_min_p_value(pair_count: int) -> float:
    """Return the two-sided probability that all `pair_count` differences have the same sign."""
    return min(1.0, 2.0 ** (1 - pair_count))


def count_required_pairs(test_count: int) -> int:
    """Return the minimum number of pairs for a rank test to be significant after Holm's correction."""
    return math.ceil(1 + math.log2(test_count / SIGNIFICANCE_LEVEL))


def run_signed_rank_test(differences: Array) -> PairedTestResult:
    """Run Wilcoxon's signed-rank test, dropping zeros. The p-value is exact given the ties, for up to 300 pairs."""
    differences = differences[differences != 0]
    if not len(differences):
        return PairedTestResult(1.0, 0)
    ranks = _compute_doubled_ranks(round_scores(abs(differences)))
    positive_sum, negative_sum = int(ranks[differences > 0].sum()), int(ranks[differences < 0].sum())
    if len(ranks) <= _MAX_EXACT_PAIR_COUNT:
        # counts[s] is the number of sign assignments whose positive ranks sum to s. Only the lower tail is needed.
        counts = np.zeros(min(positive_sum, negative_sum) + 1)
        counts[0] = 1
        for rank in ranks.tolist():
            counts[rank:] += counts[:-rank]
        tail = float(counts.sum()) / 2.0 ** len(ranks)
    else:  # The largest tie sets the step of the distribution, and so the continuity correction.
        distance = abs(positive_sum - negative_sum) - np.bincount(ranks).argmax()
        tail = distributions.compute_normal_tail(distance / np.linalg.norm(ranks))
    return PairedTestResult(min(1.0, 2 * tail), int(np.sign(positive_sum - negative_sum)))


def run_sign_test(differences: Array) -> PairedTestResult:
    """Run the exact sign test, dropping zeros."""
    positive_count, negative_count = int((differences > 0).sum()), int((differences < 0).sum())
    count = positive_count + negative_count
    tail = sum(math.comb(count, index) for index in range(min(positive_count, negative_count) + 1)) / 2**count
    return PairedTestResult(min(1.0, 2 * tail), int(np.sign(positive_count - negative_count)))


def round_scores(scores: Array) -> Array:
    """Round to nine significant digits, so that scores that differ only by rounding error tie."""
    with np.errstate(all="ignore"):
        scale = 10.0 ** (8 - np.floor(np.log10(abs(scores))))
        rounded = np.round(scores * scale) / scale
    return np.where(np.isfinite(rounded), rounded, scores)


def _compute_doubled_ranks(scores: Array) -> Array:
    """Return twice the midranks along the last axis, which are integers."""
    return (2 * distributions.compute_midranks(scores)).astype(np.int64)


def run_corrected_t_test(
    differences: Array, test_train_ratio: float, group_count: float | None = None
) -> PairedTestResult:
    """Run Nadeau and Bengio's (2003) t-test for overlapping splits. `test_train_ratio` is test rows / training rows.

    If the rows form `group_count` independent groups, further splits only redraw the same groups. The variance
    estimate then has two sampling errors, of the splits and of the groups, so their inverse degrees of freedom add.

    If most differences tie, as small counts of errors do, the t distribution is a poor approximation, so the p-value is
    at least that of the exact signed-rank test.
    """
    pair_count, mean = len(differences), differences.mean()
    if pair_count < 2 or not differences.any():
        return PairedTestResult(1.0, 0)
    has_many_ties = 2 * len(np.unique(round_scores(abs(differences)))) <= pair_count
    p_value = run_signed_rank_test(differences).p_value if has_many_ties else 0.0
    degrees_of_freedom: float = pair_count - 1
    if group_count is not None:
        degrees_of_freedom = max(1, 1 / (1 / degrees_of_freedom + 1 / max(group_count - 1, 1)))
    if differences.std() <= _RELATIVE_TOLERANCE * abs(mean):
        # The variance is unknown, so only the signs count. Splits that repeat a group add no independent sign.
        p_value = compute_min_p_value(min(pair_count, round(group_count or pair_count)))
    else:
        t = mean / math.sqrt((1 / pair_count + test_train_ratio) * differences.var(ddof=1))
        p_value = max(p_value, distributions.compute_t_p_value(float(t), degrees_of_freedom))
    return PairedTestResult(p_value, int(np.sign(mean)))


def apply_holm_correction(p_values: Array) -> Array:
    order = np.argsort(p_values)
    adjusted = np.empty(len(p_values))
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(p_values), 0, -1)).clip(max=1)
    return adjusted


def compute_a12(first: Array, second: Array) -> float:
    """Return Vargha and Delaney's effect size, P(first < second) + P(first = second) / 2."""
    sorted_first = np.sort(first)
    lower_counts = np.searchsorted(sorted_first, second, "left")
    lower_or_equal_counts = np.searchsorted(sorted_first, second, "right")
    return float((lower_counts + lower_or_equal_counts).mean() / 2 / len(first))


def compute_ert(costs_to_goal: Array, total_costs: Array) -> float:
    """Return the expected running time: the sum of all runs' costs, divided by the number of successes.

    A successful run is charged its cost to the goal. For any other run that is infinite, and its total cost is charged.
    """
    is_success = np.isfinite(costs_to_goal)
    if not is_success.any():
        return math.inf
    return float(np.where(is_success, costs_to_goal, total_costs).sum() / is_success.sum())


def compute_ert_interval(costs_to_goal: Array, total_costs: Array) -> tuple[float, float]:
    """Return a percentile bootstrap interval for the ERT. It is unbounded if many resamples have no success."""
    is_success = np.isfinite(costs_to_goal)
    if len(costs_to_goal) < 2 or not is_success.any():
        return math.nan, math.nan
    costs, probabilities = np.where(is_success, costs_to_goal, total_costs), (_TAIL_PROBABILITY, 1 - _TAIL_PROBABILITY)
    if is_success.sum() > _MAX_BOOTSTRAP_SUCCESSES:
        ert = compute_ert(costs_to_goal, total_costs)
        standard_error = float(np.linalg.norm(costs - ert * is_success) / is_success.sum())  # The delta method.
        margin = NormalDist().inv_cdf(1 - _TAIL_PROBABILITY) * standard_error
        return max(ert - margin, 0.0), ert + margin
    rng, batch_size = np.random.default_rng(0), max(1, _MAX_BATCH_SIZE // len(costs))
    inverse_erts = []  # Always finite, unlike the ERT.
    for start in range(0, _BOOTSTRAP_RESAMPLES, batch_size):
        indices = rng.integers(len(costs), size=(min(batch_size, _BOOTSTRAP_RESAMPLES - start), len(costs)))
        inverse_erts.append(is_success[indices].sum(axis=1) / np.maximum(costs[indices].sum(axis=1), 1e-100))
    bounds = np.quantile(np.concatenate(inverse_erts), probabilities)
    high, low = (math.inf if bound <= 0 else round(float(1 / bound), 12) for bound in bounds)
    return low, high


def compute_mean_ranks(scores: Array) -> Array:
    """Rank the scores within each row, and return the mean rank of each column."""
    return distributions.compute_midranks(scores).mean(axis=0)


def run_friedman_test(scores: Array) -> float:
    """Return the permutation p-value for `scores` of shape (data sets, learners). For two learners it is the sign test.

    The null distribution permutes the ranks within each data set, so it is conditional on the ties. It is enumerated
    if that is cheap, and otherwise sampled with a fixed seed, which gives a p-value of at least 0.00005.
    """
    if scores.shape[1] == 2:
        return run_sign_test(compute_paired_differences(*scores.T)).p_value
    ranks = _compute_doubled_ranks(scores)
    ranks = ranks[np.ptp(ranks, axis=1) > 0]
    if not ranks.size:
        return 1.0
    statistic = (ranks.sum(axis=0) ** 2).sum()  # Given the ties, Friedman's χ² is an increasing function of this.
    ranks = np.array(sorted(np.sort(ranks).tolist()))  # The order of the learners and data sets must not affect p.
    if distribution := _enumerate_rank_sums(ranks):
        rank_sums, probabilities = distribution
        return min(1.0, float(probabilities[(rank_sums**2).sum(axis=1) >= statistic].sum()))
    rng = np.random.default_rng(0)
    rank_sums = np.zeros((_PERMUTATION_COUNT, ranks.shape[1]), np.int64)
    for row in ranks:
        rank_sums += rng.permuted(np.broadcast_to(row, rank_sums.shape), axis=1)
    return (1 + int(((rank_sums**2).sum(axis=1) >= statistic).sum())) / (1 + _PERMUTATION_COUNT)


def _enumerate_rank_sums(ranks: Array) -> tuple[Array, Array] | None:
    """Return each possible sorted vector of column sums and its probability, or None if there are too many."""
    learner_count = ranks.shape[1]
    permutation_count = math.factorial(learner_count)
    rank_sums, probabilities, state_count = ranks[:1], np.ones(1), 0
    for row in ranks[1:]:
        state_count += len(rank_sums) * permutation_count
        if state_count > _MAX_EXACT_FRIEDMAN_STATES:
            return None
        permutations = np.array(list(itertools.permutations(row.tolist())))
        states = np.sort((rank_sums[:, None] + permutations).reshape(-1, learner_count))
        keys = np.ravel_multi_index(tuple(states.T), states.max(axis=0) + 1)
        _, first_indices, inverse = np.unique(keys, return_index=True, return_inverse=True)
        rank_sums = states[first_indices]
        probabilities = np.bincount(inverse, probabilities.repeat(permutation_count)) / permutation_count
    return rank_sums, probabilities


def compute_critical_difference(learner_count: int, dataset_count: int) -> float:
    """Return Nemenyi's critical difference of mean ranks. No sentence of the verdict depends on it."""
    q = distributions.compute_range_quantile(1 - SIGNIFICANCE_LEVEL, learner_count) / math.sqrt(2)
    return float(q * math.sqrt(learner_count * (learner_count + 1) / (6 * dataset_count)))


def compute_performance_ratios(costs: Array) -> Array:
    """Return Dolan and Moré's ratios: `costs` (problems, learners) over each row's minimum. Infinity is preserved."""
    min_costs = costs.min(axis=1, keepdims=True)
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.where(np.isinf(costs), np.inf, np.where(costs == min_costs, 1.0, costs / min_costs))
