"""Descriptive statistics of one metric on one data set: each learner's mean, deviation, and best and worst run."""

from typing import Any

import numpy as np
import pandas as pd

from nbperc.comparison.analysis import pairwise, statistics
from nbperc.comparison.analysis.dataset_runs import DatasetRuns, compute_metric_mean, get_score_sign
from nbperc.comparison.study import SplitType
from nbperc.kernels.arrays import Array

_RUN_COLUMNS = "best", "best_seed", "best_fold", "worst", "worst_seed", "worst_fold"
_COLUMNS = "dataset", "learner", "measure", "runs", "failed", "missing", "mean", "sd", "median", *_RUN_COLUMNS


def summarise_tested_metrics(dataset: DatasetRuns) -> dict[str, pd.DataFrame]:
    """Return the summary of the metric that is tested on each subset of rows, by subset."""
    summaries = {}
    if dataset.description["rows"]["split"] != SplitType.NO_TEST_ROWS:
        summaries["test"] = summarise_metric(dataset, dataset.test_metric, list(dataset.runs_by_learner))
    if dataset.training_metric == "passes_to_target":
        summaries["training"] = _summarise_passes_to_target(dataset.with_target_as_goal())
    elif dataset.training_learners:
        summaries["training"] = summarise_metric(dataset, dataset.training_metric, dataset.training_learners)
    return summaries


def summarise_metric(dataset: DatasetRuns, metric: str, learners: list[str]) -> pd.DataFrame:
    """Return one row per learner. The statistics exclude the `failed` runs and those with a `missing` value.

    `is_best` marks the best mean as the tests define it, in which a failed run gets the worst score.
    """
    rows, sign = [], get_score_sign(metric)
    for learner in learners:
        runs = dataset.runs_by_learner[learner]
        is_failed, values = pairwise.find_failed_runs(runs, metric), runs[metric].to_numpy()
        row = _summarise_values(runs, np.where(is_failed, np.nan, values), sign)
        row |= {"failed": is_failed.sum(), "missing": (np.isnan(values) & ~is_failed).sum()}
        rows.append(row | {"learner": learner, "mean": compute_metric_mean(runs, metric)})
    means = np.array([row["mean"] for row in rows])
    if any(row["failed"] for row in rows):
        penalised_means = pairwise.collect_scores(dataset, metric, learners)[1].to_numpy()
        scores = np.where(np.isnan(means), np.nan, penalised_means)
    else:
        scores = np.where(abs(means) < pairwise.get_zero_threshold(dataset, metric), 0.0, sign * means)
    return _build_summary(dataset, metric, rows, scores)


def _summarise_passes_to_target(dataset: DatasetRuns) -> pd.DataFrame:
    """Return one row per network learner. The `mean` is the ERT, and a run that misses the target costs infinity."""
    rows = []
    for learner in dataset.network_learners:
        runs, costs = dataset.runs_by_learner[learner], dataset.compute_costs_to_goal(learner, "passes")
        ert = statistics.compute_ert(costs, runs["passes"].fillna(0).to_numpy())
        row = {"learner": learner, "failed": np.isinf(costs).sum(), "missing": 0, "mean": ert, "sd": np.nan}
        rows.append(_summarise_values(runs, costs, 1) | row)
    return _build_summary(dataset, "passes_to_target", rows, np.array([row["mean"] for row in rows]))


def _summarise_values(runs: pd.DataFrame, values: Array, sign: int) -> dict[str, Any]:
    row: dict[str, Any] = {"runs": len(runs)}
    if not len(present_values := values[~np.isnan(values)]):
        return row
    with np.errstate(invalid="ignore", over="ignore"):
        row["sd"] = present_values.std(ddof=1) if len(present_values) > 1 else np.nan
    row["median"] = np.median(present_values)
    seeds, folds = runs["seed"].to_numpy(), runs["fold"].to_numpy()
    for name, index in ("best", np.nanargmin(sign * values)), ("worst", np.nanargmax(sign * values)):
        row |= {name: values[index], f"{name}_seed": int(seeds[index]), f"{name}_fold": int(folds[index])}
    return row


def _build_summary(dataset: DatasetRuns, metric: str, rows: list[dict[str, Any]], scores: Array) -> pd.DataFrame:
    scores = statistics.round_scores(scores)
    is_best = np.isfinite(scores) & (scores == np.fmin.reduce(scores))
    rows = [row | {"dataset": dataset.name, "measure": metric} for row in rows]
    # Seeds and folds stay integers even if a learner has none.
    columns = {
        name: np.array([row.get(name, np.nan) for row in rows], object if name.endswith(("seed", "fold")) else None)
        for name in _COLUMNS
    }
    return pd.DataFrame(columns | {"is_best": is_best})
