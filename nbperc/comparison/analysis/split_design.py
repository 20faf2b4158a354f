"""How the test rows of a data set vary between runs, which determines the test that suits them."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from nbperc.comparison.study import SplitType
from nbperc.preprocessing.splitting import Splitter

_PROBE_SPLIT_COUNT = 100
_MAX_PROBED_GROUP_COUNT = 1000
_MAX_VARIANCE_RATIO = 1e12  # Reached if every seed holds out the same groups. JSON has no infinity.
_GROUP_COUNT_PATTERN = re.compile(r"\(([\d,]+) (?:group|distinct row)s?\)")  # See `Splitter.describe_method`.


class GroupSampling(NamedTuple):
    """The parameters of the corrected t-test for splits by groups."""

    effective_group_count: float  # The number of equal, independently drawn groups that would be as informative.
    variance_ratio: float  # The variance that all splits share, over the variance between splits.


def is_split_by_time(rows: Mapping[str, Any]) -> bool:
    """Return whether the test rows follow the training rows. `rows` is the data set's "rows" entry in study.json."""
    return rows["split_method"] == "time" and rows["split"] in (SplitType.HOLD_OUT, SplitType.CROSS_VALIDATION)


def has_fixed_test_rows(rows: Mapping[str, Any]) -> bool:
    """Return whether every seed has the same test rows or folds."""
    return rows["split"] == SplitType.PREDEFINED or is_split_by_time(rows)


def measure_group_sampling(splitter: Splitter, test_row_count: int, fold_count: int = 1) -> GroupSampling | None:
    """Measure how hold-outs of `test_row_count` rows, or `fold_count` folds, weight the groups.

    Nadeau and Bengio's ratio of test to training rows assumes that all rows are held out equally often, in any
    combination. Groups of unequal size are not, because few combinations of them have the right size. If group g has
    the weight w[g] in a split's test score, then the mean score has a variance proportional to Σ E(w[g])², and the
    scores vary by Σ Var(w[g]). Return None if the split is not by groups, or if there are too many to matter.
    """
    if splitter.groups is None or splitter.times is not None or not (test_row_count or fold_count > 1):
        return None
    group_count = int(splitter.groups.max()) + 1
    if group_count > _MAX_PROBED_GROUP_COUNT:
        return None
    splits = (
        splitter.split_fold(fold, fold_count, seed) if fold_count > 1 else splitter.split_rows(test_row_count, seed)
        for seed in range(max(1, _PROBE_SPLIT_COUNT // fold_count))
        for fold in range(fold_count)
    )
    groups = splitter.groups
    weights = np.array([np.bincount(groups[rows], minlength=group_count) / max(len(rows), 1) for _, rows in splits])
    mean_weights = weights.mean(axis=0)
    # Independent hold-outs inflate both sums of squares by their sampling error. The folds of a seed are balanced.
    sampling_error = 0.0 if fold_count > 1 else 1 / len(weights)
    deviations = weights - mean_weights
    gram = np.einsum("sg,tg->st", deviations, deviations) / len(weights)  # Waking BLAS's threads can take 30 ms.
    split_variance = float(gram.trace())
    shared_variance = float(mean_weights @ mean_weights) - sampling_error * split_variance
    if split_variance * _MAX_VARIANCE_RATIO <= shared_variance:
        return GroupSampling(1.0, _MAX_VARIANCE_RATIO)
    if shared_variance <= 0:
        return None
    # Satterthwaite's degrees of freedom, which are few if the seeds repeat the same combinations of groups.
    degrees_of_freedom = 1 / max(float((gram**2).sum()) / split_variance**2 - sampling_error, 1 / group_count)
    return GroupSampling(min(1 / shared_variance, degrees_of_freedom + 1), shared_variance / split_variance)


def get_group_sampling(description: Mapping[str, Any]) -> GroupSampling | None:
    """Return the stored measurement of a data set split by groups or, without one, assume that all are tested."""
    rows = description["rows"]
    if rows["split_method"] != "groups" or has_fixed_test_rows(rows):
        return None
    if stored := description.get("group_sampling"):
        return GroupSampling(*stored)
    match = _GROUP_COUNT_PATTERN.search(rows["split_description"])
    return GroupSampling(int(match[1].replace(",", "")), 0.0) if match else None
