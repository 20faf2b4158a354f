"""Paired tests between the learners on one data set.

The two subsets of rows are tested separately: "test" metrics evaluate the model, and "training" metrics the optimiser.
A score is a value of the metric, negated if higher values are better.
"""

import dataclasses
import itertools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from nbperc.comparison import curves
from nbperc.comparison.analysis import split_design, statistics
from nbperc.comparison.analysis.dataset_runs import DatasetRuns, compute_metric_mean, get_score_sign, pivot_by_learner
from nbperc.comparison.records import FAILURE_STOP_REASONS
from nbperc.comparison.study import SplitType
from nbperc.kernels.arrays import Array

SUBSETS = "test", "training"
_TEST_COLUMNS = "first", "second", "pairs", "difference", "a12", "p"
PAIR_COLUMNS = *_TEST_COLUMNS, "p_holm", "better"


def add_holm_columns(pairs: pd.DataFrame) -> pd.DataFrame:
    """Return `pairs` with the columns `p_holm` and `better`. Its `direction` is negative if `first` scores lower."""
    p_holm = statistics.apply_holm_correction(pairs["p"].to_numpy())
    is_significant = (pairs["pairs"] >= statistics.MIN_PAIR_COUNT) & (p_holm <= statistics.SIGNIFICANCE_LEVEL)
    better = pairs["first"].where(pairs["direction"] < 0, pairs["second"]).where(is_significant)
    return pairs.assign(p_holm=p_holm, better=better)


def find_worse_learners(pairs: pd.DataFrame, reference: str | None = None) -> set[str]:
    """Return the learners that are significantly worse than `reference` or, by default, than any learner."""
    significant = pairs[pairs["better"].notna() if reference is None else pairs["better"] == reference]
    return set(significant["second"].where(significant["better"] == significant["first"], significant["first"]))


def select_best_learner(pairs: pd.DataFrame, scores: pd.Series) -> str:
    """Return the learner with the lowest score among those that are not significantly worse than any other."""
    undominated = scores.drop(list(find_worse_learners(pairs)))
    return (undominated if len(undominated) else scores).idxmin()


@dataclass(frozen=True, eq=False)
class PairwiseComparison:
    """The paired tests of one metric between all learners on a data set."""

    subset: str  # One of `SUBSETS`.
    metric: str
    scores: pd.DataFrame  # One row per sampling unit, and one column per learner.
    mean_scores: pd.Series  # By learner; determines their order. For "passes_to_target" it is the ERT.
    sampling_unit: str  # "seed", "fold", "forward fold" or "split".
    test_train_ratio: float | None = None  # Test rows / training rows, if the units are overlapping splits.
    group_count: float | None = None  # The effective number of groups among the test rows, if the split is by groups.
    # The comparison of each pair that has a failed run, with a penalty that does not depend on the other learners.
    pairs_with_failures: Mapping[frozenset[str], PairwiseComparison] = field(default_factory=dict)

    def select_pair(self, first: str, second: str) -> PairwiseComparison:
        """Return a comparison in which the scores of `first` and `second` do not depend on any other learner."""
        return self.pairs_with_failures.get(frozenset((first, second)), self)

    @property
    def test_name(self) -> str:
        return "Wilcoxon signed-rank test" if self.test_train_ratio is None else "corrected resampled t-test"

    @property
    def mean_values(self) -> pd.Series:
        """`mean_scores` as values of the metric."""
        return self.mean_scores * get_score_sign(self.metric) + 0.0  # The addition turns −0 into 0.

    @cached_property
    def pairs(self) -> pd.DataFrame:
        """One row per pair of learners, tested on the units that both have. `better` is NaN unless significant."""
        rows = []
        for first, second in itertools.combinations(self.mean_scores.sort_values(kind="stable").index, 2):
            scores = self.select_pair(first, second).scores
            first_scores, second_scores = scores[first].to_numpy(), scores[second].to_numpy()
            is_paired = ~np.isnan(first_scores) & ~np.isnan(second_scores)
            first_scores, second_scores = first_scores[is_paired], second_scores[is_paired]
            if not is_paired.any():
                rows.append((first, second, 0, np.nan, np.nan, 1.0, 0))
                continue
            differences = statistics.compute_paired_differences(first_scores, second_scores)
            test_result = self._run_test(differences)
            finite_differences = differences[np.isfinite(first_scores) & np.isfinite(second_scores)]
            mean_difference = finite_differences.mean() if len(finite_differences) else np.nan
            mean_difference = get_score_sign(self.metric) * mean_difference + 0.0
            a12 = statistics.compute_a12(first_scores, second_scores)
            rows.append((first, second, len(differences), mean_difference, a12, *test_result))
        return add_holm_columns(pd.DataFrame(rows, columns=[*_TEST_COLUMNS, "direction"]))

    @property
    def sample_size(self) -> int:
        return int(self.pairs["pairs"].max())

    @property
    def min_sample_size(self) -> int:
        """The smallest sample size at which a difference can be significant."""
        return self.count_required_units(len(self.pairs))

    def count_required_units(self, test_count: int) -> int:
        """Return the smallest sample size at which one of `test_count` tests can be significant."""
        if self.test_train_ratio is None:
            return statistics.count_required_pairs(test_count)
        return statistics.MIN_PAIR_COUNT

    @cached_property
    def best_learner(self) -> str:
        return select_best_learner(self.pairs, self.mean_scores)

    def compute_mean_ranks(self) -> pd.Series:
        """Return each learner's mean rank over the units that all learners have."""
        complete_scores = self.scores.dropna()
        ranks = statistics.compute_mean_ranks(complete_scores.to_numpy()) if len(complete_scores) else np.nan
        return pd.Series(ranks, self.scores.columns)

    def _run_test(self, differences: Array) -> statistics.PairedTestResult:
        if self.test_train_ratio is None:
            return statistics.run_signed_rank_test(differences)
        return statistics.run_corrected_t_test(differences, self.test_train_ratio, self.group_count)


def build_comparisons(dataset: DatasetRuns) -> list[PairwiseComparison]:
    """Return the comparisons on the test rows and on the training rows, of those that two learners can join."""
    test_learners = []
    if dataset.description["rows"]["split"] != SplitType.NO_TEST_ROWS:
        missing_learners = find_learners_without_metric(dataset)
        test_learners = [learner for learner in dataset.runs_by_learner if learner not in missing_learners]
    candidates = (_compare_on_test_rows, test_learners), (_compare_on_training_rows, dataset.training_learners)
    return [_compare_learners(compare, dataset, learners) for compare, learners in candidates if len(learners) > 1]


def find_learners_without_metric(dataset: DatasetRuns) -> list[str]:
    """Return the learners that finished runs, none of which has a value of the tested metric."""
    return [
        learner
        for learner, runs in dataset.runs_by_learner.items()
        if runs[dataset.test_metric].isna().all() and not find_failed_runs(runs, dataset.test_metric).all()
    ]


def _compare_learners(
    compare: Callable[[DatasetRuns, list[str]], PairwiseComparison], dataset: DatasetRuns, learners: list[str]
) -> PairwiseComparison:
    comparison = compare(dataset, learners)
    if comparison.metric == "passes_to_target":  # A failed run costs infinity, whatever the other learners do.
        return comparison
    failed_learners = set(dataset.runs["learner"][find_failed_runs(dataset.runs, comparison.metric)])
    pairs = (pair for pair in itertools.combinations(learners, 2) if failed_learners.intersection(pair))
    pairs_with_failures = {frozenset(pair): compare(dataset, list(pair)) for pair in pairs}
    return dataclasses.replace(comparison, pairs_with_failures=pairs_with_failures)


def _compare_on_test_rows(dataset: DatasetRuns, learners: list[str]) -> PairwiseComparison:
    rows, metric = dataset.description["rows"], dataset.test_metric
    scores, mean_scores = collect_scores(dataset, metric, learners)
    test_train_ratio = rows["test_rows"] / rows["train_rows"]
    if rows["split_method"] == "groups":  # The sizes vary between the seeds, and `rows` describes only seed 0.
        split_sizes = dataset.runs.groupby(["seed", "fold"])[["test_rows", "train_rows"]].first().sum()
        test_train_ratio = split_sizes["test_rows"] / split_sizes["train_rows"]
    if not split_design.has_fixed_test_rows(rows):
        sampling_unit = "split" if rows["folds"] > 1 else "seed"
        group_count, variance_ratio = split_design.get_group_sampling(dataset.description) or (None, 0.0)
        test_train_ratio = max(test_train_ratio, variance_ratio)
        return PairwiseComparison("test", metric, scores, mean_scores, sampling_unit, test_train_ratio, group_count)
    if rows["folds"] > 1:  # Further seeds on the same folds add no test rows, so they are averaged.
        fold_means = scores.groupby(level="fold").mean()
        sampling_unit = "forward fold" if split_design.is_split_by_time(rows) else "fold"
        return PairwiseComparison("test", metric, fold_means, mean_scores, sampling_unit, test_train_ratio)
    return PairwiseComparison("test", metric, scores, mean_scores, "seed")


def _compare_on_training_rows(dataset: DatasetRuns, learners: list[str]) -> PairwiseComparison:
    if (metric := dataset.training_metric) != "passes_to_target":
        scores, mean_scores = collect_scores(dataset, metric, learners)
    else:
        dataset = dataset.with_target_as_goal()
        scores = dataset.build_cost_table("passes")
        mean_scores = dataset.fixed_target.set_index("learner")["ert_passes"]
    return PairwiseComparison("training", metric, _average_by_seed(scores), mean_scores, "seed")


def find_failed_runs(runs: pd.DataFrame, metric: str) -> Array:
    """Return whether each run failed. A run whose test metric is undefined, or was not stored, did not."""
    # A finished run has a test error or, in regression, an MSE unless that overflowed.
    columns = ("test_error", "test_mse") if metric.startswith("test") else (metric,)
    has_no_result = np.isnan([runs[column].to_numpy() for column in columns]).all(axis=0)
    return runs["stop_reason"].isin(FAILURE_STOP_REASONS).to_numpy() | has_no_result


def collect_scores(dataset: DatasetRuns, metric: str, learners: list[str]) -> tuple[pd.DataFrame, pd.Series]:
    """Return the scores by (seed, fold) and learner, and each learner's mean score. A missing value stays NaN.

    A failed run gets the worst score of any finished run of `learners`, or the constant predictor's if that is worse.
    """
    columns = "learner", "seed", "fold", "stop_reason", "train_rows", "test_rows", "test_error", "test_mse", metric
    runs, sign = dataset.select_runs(learners, list(dict.fromkeys(columns))), get_score_sign(metric)
    scores = sign * runs[metric]
    worst_score = np.nanmax([sign * _get_constant_value(dataset, metric), scores.max()])
    scores = scores.mask(find_failed_runs(runs, metric), worst_score)
    runs = runs.assign(**{metric: scores.mask(scores.abs() < get_zero_threshold(dataset, metric), 0.0)})
    groups = runs.groupby("learner", sort=False)
    mean_scores = pd.Series({learner: compute_metric_mean(learner_runs, metric) for learner, learner_runs in groups})
    return pivot_by_learner(runs, metric, learners), mean_scores


def _get_constant_value(dataset: DatasetRuns, metric: str) -> float:
    """Return a constant predictor's value of `metric`, or a bound that is worse if the value is not stored."""
    scores, class_count = dataset.description["constant"], dataset.description["rows"]["outputs"]
    rmse = math.sqrt(scores["mse"])
    values = {"rmse": rmse, "mae": rmse, "auc": 0.5, "balanced_accuracy": 1 / class_count, **scores}
    return values.get(metric.partition("_")[2], 0.0)


def get_zero_threshold(dataset: DatasetRuns, metric: str) -> float:
    """Return the value under which `metric` is rounding error, so that 1e-34 does not beat 1e-33."""
    threshold = curves.NEGLIGIBLE_RELATIVE_LOSS * dataset.loss_scale
    thresholds = {"mse": threshold, "loss": threshold, "rmse": math.sqrt(threshold), "mae": math.sqrt(threshold)}
    return thresholds.get(metric.partition("_")[2], 0.0)


def _average_by_seed(scores: pd.DataFrame) -> pd.DataFrame:
    """Average the folds of each seed, which are not independent. The mean is NaN if a fold is missing."""
    groups = scores.groupby(level="seed")
    return groups.mean().where(groups.count().eq(groups.size(), axis=0))
