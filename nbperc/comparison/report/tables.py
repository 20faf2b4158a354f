"""The tables of one data set, and those of the ranks."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from nbperc.comparison import curves
from nbperc.comparison.analysis.dataset_runs import DatasetRuns
from nbperc.comparison.analysis.pairwise import PAIR_COLUMNS, PairwiseComparison
from nbperc.comparison.analysis.ranking import RANK_PAIR_COLUMNS, Ranking
from nbperc.comparison.analysis.score_summary import summarise_metric
from nbperc.comparison.metrics import METRICS_BY_COLUMN
from nbperc.comparison.records import EXTRA_METRICS, METRICS
from nbperc.comparison.report import conditions
from nbperc.comparison.report.formatting import (
    METRIC_NAMES,
    describe_ranked_metrics,
    format_header,
    format_number,
    format_p_value,
    format_score,
    format_search_domain,
    is_percentage,
)
from nbperc.comparison.report.table import (
    Cell,
    ReportTable,
    make_fraction_cells,
    make_mean_sd_cells,
    make_number_cells,
    make_score_cells,
    make_text_cells,
)
from nbperc.comparison.study import SplitType
from nbperc.utils.formatting import format_count

_GOAL_SOURCE_NOTES = {
    "user": "The goal was specified by the user.",
    "target": "The goal is the target loss at which the runs stop.",
    "automatic": "The goal was selected automatically: it is the lowest training loss that the median learner reached "
    "in half its runs when the study first finished, rounded up, but at least 0.0001 times the MSE of a constant "
    "predictor.",
}
_MAX_PAIRS_SHOWN = 21


def build_summary_table(dataset: DatasetRuns) -> ReportTable:
    summary = dataset.summary
    columns = {"learner": make_text_cells(summary["learner"])}
    if (metric := dataset.test_metric) in EXTRA_METRICS and dataset.description["rows"][
        "split"
    ] != SplitType.NO_TEST_ROWS:
        scores = summarise_metric(dataset, metric, list(dataset.runs_by_learner))
        columns[format_header(metric)] = make_score_cells(scores, is_percent=False)
    for metric in METRICS:
        if summary[metric].notna().any():
            cells = make_mean_sd_cells(summary[metric], summary[f"{metric}_sd"], is_percentage(metric))
            columns[format_header(metric)] = cells
    columns["passes"] = make_number_cells(summary["passes"], "{:,.0f}".format)
    decimals = 4 if summary["seconds"].min() >= 0.001 else 6
    columns["seconds"] = make_number_cells(summary["seconds"], lambda seconds: f"{seconds:.{decimals}f}")
    if summary["runs"].nunique() > 1:
        columns["runs"] = make_number_cells(summary["runs"], "{:,}".format)
    if summary["failed"].any():
        columns["failed"] = make_fraction_cells(summary["failed"], summary["runs"])
    return ReportTable("summary", "At the end of the budget", columns, summary, _build_summary_notes(dataset))


def _build_summary_notes(dataset: DatasetRuns) -> list[str]:
    notes = [_describe_sample(dataset), conditions.describe_split(dataset)]
    if dataset.summary["failed"].any():
        notes.append("Failed runs have no metrics, and are excluded from these means.")
    notes += conditions.describe_tuning([dataset])
    constant_scores = dataset.description["constant"]
    if "error" in constant_scores:
        notes.append(f"Always predicting the majority class gives an error of {constant_scores['error']:.1%}.")
    else:
        notes.append(f"Always predicting the mean gives an MSE of {format_number(constant_scores['mse'])}.")
    for label in dataset.runs_by_learner:
        spec = dataset.study.learners[label]["spec"]
        if spec != label and not label.startswith(spec.partition(":")[0] + ":"):
            notes.append(f"{label} is {spec}.")
    return notes


def _describe_sample(dataset: DatasetRuns) -> str:
    if dataset.summary["runs"].nunique() > 1:
        return "Mean ± standard deviation. Some learners have fewer runs; each test uses those that both learners have."
    run_count, fold_count = dataset.summary["runs"].max(), dataset.description["rows"]["folds"]
    if run_count == 1:
        return "One seed, so there is no standard deviation."
    if fold_count == 1:
        return f"Mean ± standard deviation over {format_count(run_count, 'seed')}."
    return f"Mean ± standard deviation over {format_count(run_count, 'run')}, {fold_count} for each seed."


def build_metrics_table(dataset: DatasetRuns) -> ReportTable | None:
    """Return every test metric of the data set's task, with one row per learner."""
    rows, learners = dataset.description["rows"], list(dataset.runs_by_learner)
    if rows["split"] == SplitType.NO_TEST_ROWS:
        return None
    task_metrics = [
        column for column, metric in METRICS_BY_COLUMN.items() if (metric.task or "regression") == rows["task"]
    ]
    summaries = {metric: summarise_metric(dataset, metric, learners) for metric in task_metrics}
    columns = {"learner": make_text_cells(learners)}
    for metric, summary in summaries.items():
        columns[format_header(metric).removeprefix("test ")] = make_score_cells(summary, is_percentage(metric))
    data = pd.concat(summaries.values())
    notes = [f"{_describe_sample(dataset)} The best mean is bold. Only {METRIC_NAMES[dataset.test_metric]} is tested."]
    if rows["task"] == "classification" and rows["outputs"] > 2:
        notes.append("F1, AUC, sensitivity and specificity are macro averages over the classes.")
    elif (positive_label := dataset.description.get("positive")) is not None:
        notes.append(f"The positive class is {positive_label}.")
    return ReportTable(
        "metrics", "Test metrics", columns, data, notes + describe_omitted_runs(data), key_column_count=1
    )


def describe_omitted_runs(summary: pd.DataFrame) -> list[str]:
    """Explain the failed and missing runs of a `score_summary` table, if it has any."""
    notes = {
        "failed": "A mean excludes failed runs, but they get the worst score when the best is selected.",
        "missing": "A value is missing if it is undefined on a run’s test rows, or if the run did not store it.",
    }
    return [note for column, note in notes.items() if summary[column].any()]


def build_fixed_target_table(dataset: DatasetRuns) -> ReportTable | None:
    if dataset.goal is None:
        return None
    data = dataset.fixed_target
    columns = {
        "learner": make_text_cells(data["learner"]),
        "reached": make_fraction_cells(data["reached"], data["runs"]),
    }
    for cost in curves.COSTS:
        intervals = zip(data[f"ert_{cost}_low"], data[f"ert_{cost}_high"], strict=True)
        columns[f"ERT, {cost}"] = make_number_cells(data[f"ert_{cost}"])
        columns[f"95% interval, {cost}"] = [
            Cell("" if math.isnan(low) else f"{format_number(low)} to {format_number(high)}", low)
            for low, high in intervals
        ]
    title = f"Cost to reach a training {dataset.loss_name} of {dataset.goal.loss:.3g}"
    notes = [
        "ERT is the expected running time, which includes the cost of unsuccessful runs.",
        _GOAL_SOURCE_NOTES[dataset.goal.source],
        *conditions.describe_scheduled_learners(dataset, "With another budget, the cost to the goal would differ."),
    ]
    return ReportTable("fixed-target", title, columns, data, notes)


def build_fixed_budget_table(dataset: DatasetRuns) -> ReportTable | None:
    data = pd.concat([dataset.compute_fixed_budget(cost, dataset.select_report_budgets(cost)) for cost in curves.COSTS])
    if data.empty:
        return None
    columns = {"learner": make_text_cells(dataset.network_learners)}
    for (cost, budget), budget_rows in data.groupby(["cost", "budget"], sort=False):
        unit = "s" if cost == "seconds" else "pass" if budget == 1 else cost
        columns[f"{budget:,.10g} {unit}"] = make_number_cells(budget_rows["loss"])
    notes = ["The median over the runs of the lowest loss so far. A finished run keeps its final value."]
    notes += conditions.describe_scheduled_learners(
        dataset, "A smaller budget needs its own study, so its cell is empty."
    )
    return ReportTable("fixed-budget", f"Training {dataset.loss_name} after a fixed budget", columns, data, notes)


def build_pairs_table(comparison: PairwiseComparison, dataset: DatasetRuns) -> ReportTable:
    pairs, selection_notes = _select_shown_pairs(comparison)
    notes = [f"The {comparison.test_name} over {format_count(comparison.sample_size, comparison.sampling_unit)}."]
    notes += conditions.describe_scope(comparison, dataset) + selection_notes
    if comparison.metric == "passes_to_target":
        notes.append("The difference is over the seeds on which both reach the target; the test includes failures.")

    def format_difference(difference: float) -> str:
        text = format_score(difference, comparison.metric)
        return text.replace("-", "−", 1) if difference < 0 else text

    columns = {
        "first": make_text_cells(pairs["first"]),
        "second": make_text_cells(pairs["second"]),
        "mean difference": make_number_cells(pairs["difference"], format_difference),
        "A₁₂": make_number_cells(pairs["a12"], "{:.2f}".format),
        **_make_test_columns(pairs),
    }
    title = f"Paired tests of {METRIC_NAMES[comparison.metric]}"
    data = comparison.pairs[list(PAIR_COLUMNS)].assign(measure=comparison.metric)
    return ReportTable(f"pairs-{comparison.subset}", title, columns, data, notes)


def _select_shown_pairs(source: PairwiseComparison | Ranking) -> tuple[pd.DataFrame, list[str]]:
    """Return the pairs to show, and a note if some are omitted."""
    pairs, best = source.pairs, source.best_learner
    if len(pairs) <= _MAX_PAIRS_SHOWN:
        return pairs, []
    note = f"Only pairs with the best learner are shown; the CSV file and Holm’s correction include all {len(pairs)}."
    return pairs[(pairs["first"] == best) | (pairs["second"] == best)], [note]


def _make_test_columns(pairs: pd.DataFrame) -> dict[str, list[Cell]]:
    return {
        "p": make_number_cells(pairs["p"], format_p_value),
        "p after Holm": make_number_cells(pairs["p_holm"], format_p_value),
        "better": make_text_cells(pairs["better"]),
    }


def build_tuning_table(trials: pd.DataFrame, learners: Mapping[str, Mapping[str, Any]]) -> ReportTable | None:
    if trials.empty:
        return None
    trial_groups = trials.groupby("learner", sort=False)
    labels = trial_groups.size().index
    chosen_groups = trials[trials["chosen"]].groupby("learner", sort=False)
    untuned_counts = chosen_groups["trial"].agg(lambda trial_indices: (trial_indices == 0).sum())
    columns = {
        "learner": make_text_cells(labels),
        "trials": make_number_cells(trial_groups.size(), "{:,}".format),
        "total seconds": make_number_cells(trial_groups["seconds"].sum()),
        "initial options chosen": make_fraction_cells(untuned_counts, chosen_groups.size()),
        "search space": make_text_cells(_format_search_space(learners[label]["tuning"]) for label in labels),
    }
    notes = ["The CSV file lists every trial, and runs.csv lists each run’s options."]
    return ReportTable("tuning", "Tuning", columns, trials, notes)


def _format_search_space(search_space: Mapping[str, Mapping[str, list]]) -> str:
    return "; ".join(f"{name} {format_search_domain(domain)}" for name, domain in search_space.items())


def build_ranks_table(rankings: Sequence[Ranking], data: pd.DataFrame) -> ReportTable:
    ranks = pd.DataFrame({ranking.subset: ranking.mean_ranks for ranking in rankings}).sort_values(rankings[0].subset)
    columns = {"learner": make_text_cells(ranks.index)}
    columns |= {f"{subset} rows": make_number_cells(ranks[subset], "{:.2f}".format) for subset in ranks}
    notes = [
        f"By {describe_ranked_metrics(ranking.metrics.values())} on {ranking.dataset_count} data sets, Friedman’s test "
        f"gives p = {format_p_value(ranking.p_value)}, and Nemenyi’s critical difference is "
        f"{ranking.critical_difference:.2f}."
        for ranking in rankings
    ]
    return ReportTable("mean-ranks", "Mean ranks over the data sets", columns, data, ["1 is best.", *notes])


def build_rank_pairs_table(ranking: Ranking) -> ReportTable:
    pairs, notes = _select_shown_pairs(ranking)
    columns = {name: make_text_cells(pairs[name]) for name in ("first", "second")}
    columns |= {name: make_number_cells(pairs[name], "{:,}".format) for name in ("wins", "losses")}
    notes.insert(0, f"Wins and losses of the first learner on {ranking.dataset_count} data sets. The others are ties.")
    title = f"Sign tests over the data sets, on the {ranking.subset} rows"
    return ReportTable(
        f"sign-tests-{ranking.subset}",
        title,
        columns | _make_test_columns(pairs),
        ranking.pairs[list(RANK_PAIR_COLUMNS)],
        notes,
    )
