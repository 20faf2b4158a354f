"""Under the null hypothesis each test rejects at most 5% of the time, within sampling error."""

import itertools

import numpy as np
import pytest
from scipy import stats

from benchmarks.null_levels import NULL_TESTS, count_rejections_with_groups, count_rejections_with_ties
from nbperc.comparison.analysis import split_design, statistics
from nbperc.preprocessing.splitting import Splitter


@pytest.mark.parametrize("test_name", NULL_TESTS)
def test_level_holds_with_tied_errors(test_name):
    repeat_count = 100 if test_name == "Friedman, 5 learners" else 600
    rejection_count = count_rejections_with_ties(test_name, 8, repeat_count, "counts")
    assert rejection_count <= stats.binom.ppf(0.99, repeat_count, 0.05)


@pytest.mark.parametrize("magnitudes", [[1] * 8, [1] * 7 + [0], [1] * 9 + [2], [1, 1, 1, 1, 2, 2, 2, 2]])
def test_exact_level_holds_over_all_signs(magnitudes):
    samples = np.array(list(itertools.product((1, -1), repeat=len(magnitudes)))) * magnitudes / 99
    for run_test in statistics.run_signed_rank_test, lambda sample: statistics.run_corrected_t_test(sample, 0.01):
        assert 0 < np.mean([run_test(sample).p_value <= 0.05 for sample in samples]) <= 0.05


@pytest.mark.parametrize(
    ("group_sizes", "fold_count"),
    [
        ([20] * 4, 1),
        ([20] * 5, 5),
        ([3, 5, 8, 13, 20, 30, 60, 90], 3),
        ([12, 29, 17, 25, 21], 1),
        ([3, 5, 8, 13, 20, 30, 60, 90], 1),
    ],
)
def test_level_holds_with_few_groups(group_sizes, fold_count):
    assert count_rejections_with_groups(np.array(group_sizes), 600, fold_count) <= stats.binom.ppf(0.99, 600, 0.05)


def test_equal_groups_give_nadeau_and_bengio_ratio():
    sampling = split_design.measure_group_sampling(Splitter(100, groups=np.arange(100) // 10), 20)
    assert sampling == pytest.approx((10, 20 / 80), rel=0.1)


@pytest.mark.parametrize("groups", [np.arange(2400) // 2, None], ids=["explicit", "duplicates"])
def test_group_count_is_read_from_split_description(groups):
    splitter = Splitter.from_data((np.arange(2400.0) // 2)[:, None], groups=groups)
    rows = {"split": "folds", "split_method": splitter.method, "split_description": splitter.describe_method()}
    assert split_design.get_group_sampling({"rows": rows}).effective_group_count == 1200
