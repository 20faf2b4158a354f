"""Ranking of the learners across data sets, with Friedman's test and a sign test for each pair.

A pair's test uses only its own scores, unlike Nemenyi's test of mean ranks (Benavoli, Corani and Mangili, 2016). It
uses only their signs, because the data sets differ in metric and unit.
"""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from nbperc.comparison.analysis import pairwise, statistics
from nbperc.comparison.analysis.pairwise import SUBSETS, PairwiseComparison

_TEST_COLUMNS = "first", "second", "pairs", "wins", "losses", "p"
RANK_PAIR_COLUMNS = *_TEST_COLUMNS, "p_holm", "better"


@dataclass(frozen=True, eq=False)
class Ranking:
    """The mean ranks of the learners that ran on every data set."""

    subset: str  # One of `SUBSETS`.
    mean_ranks: pd.Series  # By learner, in ascending order.
    metrics: Mapping[str, str]  # The ranked metric by data set name.
    p_value: float  # From Friedman's test.
    pairs: pd.DataFrame  # One row per pair of learners, with `RANK_PAIR_COLUMNS`.

    @property
    def dataset_count(self) -> int:
        return len(self.metrics)

    @property
    def best_learner(self) -> str:
        return pairwise.select_best_learner(self.pairs, self.mean_ranks)

    @property
    def critical_difference(self) -> float:
        return statistics.compute_critical_difference(len(self.mean_ranks), self.dataset_count)

    def find_indistinguishable_groups(self) -> list[range]:
        """Return the maximal index ranges of two or more `mean_ranks` that are within `critical_difference`."""
        ranks = self.mean_ranks.to_numpy()
        ends = np.searchsorted(ranks, ranks + self.critical_difference).tolist()
        return [range(start, end) for start, end in enumerate(ends) if end > start + 1 and end not in ends[:start]]


def rank_across_datasets(comparisons: Mapping[str, Sequence[PairwiseComparison]]) -> list[Ranking]:
    """Return a ranking for each subset of rows that has at least two data sets and two learners.

    `comparisons` is keyed by data set name.
    """
    rankings = []
    for subset in SUBSETS:
        selected = {name: entry for name, entries in comparisons.items() for entry in entries if entry.subset == subset}
        scores = pd.DataFrame([comparison.mean_scores for comparison in selected.values()]).dropna(axis=1)
        dataset_count, learner_count = scores.shape
        if dataset_count > 1 and learner_count > 1:
            rounded_scores = statistics.round_scores(scores.to_numpy())
            ranks = pd.Series(statistics.compute_mean_ranks(rounded_scores), scores.columns).sort_values(kind="stable")
            p_value = statistics.run_friedman_test(rounded_scores)
            pairs = _run_pair_tests(list(selected.values()), list(ranks.index))
            metrics = {name: comparison.metric for name, comparison in selected.items()}
            rankings.append(Ranking(subset, ranks, metrics, p_value, pairs))
    return rankings


def _run_pair_tests(comparisons: Sequence[PairwiseComparison], learners: Sequence[str]) -> pd.DataFrame:
    rows = []
    for first, second in itertools.combinations(learners, 2):
        mean_scores = (comparison.select_pair(first, second).mean_scores for comparison in comparisons)
        scores = statistics.round_scores(np.array([(means[first], means[second]) for means in mean_scores]))
        differences = statistics.compute_paired_differences(*scores.T)
        win_count, loss_count = (differences < 0).sum(), (differences > 0).sum()
        rows.append((first, second, len(differences), win_count, loss_count, *statistics.run_sign_test(differences)))
    return pairwise.add_holm_columns(pd.DataFrame(rows, columns=[*_TEST_COLUMNS, "direction"]))
