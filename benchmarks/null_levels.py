"""Simulated rejection rates of the tests under the null hypothesis, with tied errors and with few groups."""

import functools
from collections.abc import Callable

import numpy as np

from nbperc.comparison.analysis import statistics
from nbperc.comparison.analysis.split_design import measure_group_sampling
from nbperc.preprocessing.splitting import Splitter

type NullTest = Callable[[np.ndarray], float]  # From errors of shape (samples, learners) to a p-value.


def compute_min_holm_p_value(errors: np.ndarray) -> float:
    """Return the smallest corrected p-value of the sign tests between all pairs of columns."""
    first, second = np.triu_indices(errors.shape[1], 1)
    p_values = [statistics.run_sign_test(column).p_value for column in (errors[:, first] - errors[:, second]).T]
    return float(statistics.apply_holm_correction(np.array(p_values)).min())


def _create_t_test(test_train_ratio: float) -> NullTest:
    return lambda errors: statistics.run_corrected_t_test(errors[:, 0] - errors[:, 1], test_train_ratio).p_value


NULL_TESTS: dict[str, tuple[NullTest, int]] = {  # Each test and its number of learners.
    "signed-rank": (lambda errors: statistics.run_signed_rank_test(errors[:, 0] - errors[:, 1]).p_value, 2),
    "corrected t, ratio 0.25": (_create_t_test(0.25), 2),
    "corrected t, ratio 0.01": (_create_t_test(0.01), 2),
    "sign": (compute_min_holm_p_value, 2),
    "sign with Holm, 4 learners": (compute_min_holm_p_value, 4),
    "Friedman, 3 learners": (statistics.run_friedman_test, 3),
    "Friedman, 5 learners": (statistics.run_friedman_test, 5),
}


def count_rejections_with_ties(test_name: str, sample_size: int, repeat_count: int, error_model: str) -> int:
    """Test equally good learners whose errors are small counts, and return the number of rejections.

    `error_model` "counts" draws independent binomial counts. "ranks" permutes 0, 1, ... in each sample, so that two
    learners always differ by exactly one error.
    """
    run_test, learner_count = NULL_TESTS[test_name]
    rng, shape = np.random.default_rng([sample_size, learner_count]), (repeat_count, sample_size, learner_count)
    errors = rng.binomial(3, 0.3, shape) if error_model == "counts" else rng.random(shape).argsort(axis=2)
    return sum(run_test(sample / 99) <= statistics.SIGNIFICANCE_LEVEL for sample in errors)


def count_rejections_with_groups(group_sizes: np.ndarray, repeat_count: int, fold_count: int = 1) -> int:
    """Return the number of rejections for two learners that differ on each group but not on average, over 30 seeds."""
    groups = np.repeat(np.arange(len(group_sizes)), group_sizes)
    splitter, test_row_count = Splitter(len(groups), groups=groups), round(0.2 * len(groups))
    group_count, variance_ratio = measure_group_sampling(splitter, test_row_count, fold_count) or (None, 0.0)
    splits = [
        splitter.split_rows(test_row_count, seed) if fold_count == 1 else splitter.split_fold(fold, fold_count, seed)
        for seed in range(30)
        for fold in range(fold_count)
    ]
    counts = np.array([np.bincount(groups[test_rows], minlength=len(group_sizes)) for _, test_rows in splits])
    ratio = max(variance_ratio, counts.sum() / (len(splits) * len(groups) - counts.sum()))
    rng = np.random.default_rng(group_sizes)
    differences = rng.normal(size=(repeat_count, len(group_sizes))) @ (counts.T / counts.sum(axis=1))
    differences += rng.normal(0, 0.1, differences.shape)
    run_test = functools.partial(statistics.run_corrected_t_test, test_train_ratio=ratio, group_count=group_count)
    return sum(run_test(sample).p_value <= statistics.SIGNIFICANCE_LEVEL for sample in differences)
