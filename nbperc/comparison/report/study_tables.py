"""The tables that span the data sets: results, best and worst runs, outcomes against the control, and parameters."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from nbperc.comparison.analysis.control import OUTCOMES, select_control_pairs
from nbperc.comparison.analysis.study_analysis import StudyAnalysis
from nbperc.comparison.report.formatting import (
    describe_ranked_metrics,
    format_header,
    format_p_value,
    format_search_domain,
    format_setting,
    is_percentage,
)
from nbperc.comparison.report.table import (
    MISSING_TEXT,
    Cell,
    ReportTable,
    make_mean_sd_cells,
    make_number_cells,
    make_score_cells,
    make_text_cells,
    merge_columns,
)
from nbperc.comparison.report.tables import describe_omitted_runs
from nbperc.comparison.study import Study

_RUN_STATISTICS = "best", "median", "worst"
_ABSENT_CELL = Cell("", math.nan)


def _select_summaries(analysis: StudyAnalysis, subset: str) -> dict[str, pd.DataFrame]:
    return {name: summaries[subset] for name, summaries in analysis.score_summaries.items() if subset in summaries}


def _get_metric(summary: pd.DataFrame) -> str:
    return summary["measure"].iloc[0]


def _build_learner_columns(study: Study, rows: Sequence[Mapping[str, Cell]]) -> list[tuple[str, list[Cell]]]:
    """Return one column per learner that has a cell in any of `rows`."""
    learners = [learner for learner in study.learners if any(learner in row for row in rows)]
    return [(learner, [row.get(learner, _ABSENT_CELL) for row in rows]) for learner in learners]


def build_results_table(analysis: StudyAnalysis, subset: str) -> ReportTable | None:
    """Return the tested metric's mean and standard deviation, with a row per data set and a column per learner."""
    if not (summaries := _select_summaries(analysis, subset)):
        return None
    metrics, data = list(map(_get_metric, summaries.values())), pd.concat(summaries.values())
    rows = [
        dict(zip(summary["learner"], make_score_cells(summary, is_percentage(metric)), strict=True))
        for summary, metric in zip(summaries.values(), metrics, strict=True)
    ]
    keys = [("data set", make_text_cells(summaries)), ("metric", make_text_cells(map(format_header, metrics)))]
    columns = merge_columns(keys, _build_learner_columns(analysis.study, rows))
    notes = ["Mean ± standard deviation over the runs. The best mean is bold, whether or not its lead is significant."]
    notes += describe_omitted_runs(data[data["measure"] != "passes_to_target"])
    if "passes_to_target" in metrics:
        notes.append("Passes to the target are the ERT, which includes the cost of the runs that failed to reach it.")
    return ReportTable(f"results-{subset}", f"Results on the {subset} rows", columns, data, notes, len(keys))


def build_extremes_table(analysis: StudyAnalysis, subset: str) -> ReportTable | None:
    """Return the tested metric of each learner's best, median and worst run."""
    if not (summaries := _select_summaries(analysis, subset)):
        return None
    key_rows, rows = [], []
    for name, summary in summaries.items():
        metric, learners = _get_metric(summary), list(summary["learner"])
        values = [value for statistic in _RUN_STATISTICS for value in summary[statistic]]
        cells = iter(make_mean_sd_cells(values, [math.nan] * len(values), is_percentage(metric)))
        for statistic in _RUN_STATISTICS:
            key_rows.append((name, format_header(metric), statistic))
            row = zip(learners, cells, strict=False)
            rows.append({learner: cell._replace(text=cell.text or MISSING_TEXT) for learner, cell in row})
    keys = list(zip(("data set", "metric", "run"), map(make_text_cells, zip(*key_rows, strict=True)), strict=True))
    columns = merge_columns(keys, _build_learner_columns(analysis.study, rows))
    data = pd.concat(summaries.values()).drop(columns=["mean", "sd", "is_best"])
    notes = ["Runs without a value are excluded. The CSV file has the seed and fold of each best and worst run."]
    return ReportTable(
        f"extremes-{subset}", f"Best and worst runs on the {subset} rows", columns, data, notes, len(keys)
    )


def build_control_tables(analysis: StudyAnalysis, subset: str) -> list[ReportTable]:
    """Return the control's counts of wins, ties and losses against each learner, and the test on each data set."""
    pairs, control = analysis.control_pairs(), analysis.study.control
    if control is None or (pairs := pairs[pairs["rows"] == subset]).empty:
        return []
    metrics = describe_ranked_metrics(pairs["measure"])
    notes = [
        f"Outcomes are those of the control, {control}: a win if it is significantly better, a loss if it is "
        "significantly worse, and otherwise a tie. Holm’s correction covers only the control’s pairs on each data set."
    ]
    rows: dict[str, dict[str, Cell]] = {}
    for row in pairs.itertuples():
        text = f"{row.control_outcome} ({format_p_value(row.p_holm)})"
        rows.setdefault(row.dataset, {})[row.learner] = Cell(text, row.p_holm)
    columns = merge_columns(
        [("data set", make_text_cells(rows))], _build_learner_columns(analysis.study, list(rows.values()))
    )
    title = f"Tests of {control} against each learner, by {metrics}"
    tests_table = ReportTable(
        f"control-{subset}", title, columns, pairs, [*notes, "The corrected p is in parentheses."], 1
    )

    counts = count_control_outcomes(analysis.study, pairs)
    columns = {"against": make_text_cells(counts["learner"])}
    columns |= {
        name: make_number_cells(counts[f"control_{name}"], "{:,}".format) for name in ("wins", "ties", "losses")
    }
    for ranking in analysis.rankings:
        if ranking.subset == subset and control in ranking.mean_ranks:
            p_values = select_control_pairs(ranking.pairs, control).set_index("learner")["p_holm"]
            counts["sign_test_p_holm"] = counts["learner"].map(p_values)
            columns["sign test, p after Holm"] = make_number_cells(counts["sign_test_p_holm"], format_p_value)
            notes = [
                *notes,
                "The sign test compares the means over the data sets, whether or not they differ significantly.",
            ]
    title = f"Wins, ties and losses of {control}, by {metrics}"
    return [ReportTable(f"win-tie-loss-{subset}", title, columns, counts, notes), tests_table]


def count_control_outcomes(study: Study, pairs: pd.DataFrame) -> pd.DataFrame:
    """Return one row per learner of `pairs`, with the number of data sets on which the control wins, ties and loses."""
    outcomes = pairs.groupby("learner")["control_outcome"].agg(list)
    rows = [
        (study.control, label, *map(outcomes[label].count, OUTCOMES)) for label in study.learners if label in outcomes
    ]
    return pd.DataFrame(rows, columns=["control", "learner", "control_wins", "control_ties", "control_losses"])


def build_parameters_table(study: Study) -> ReportTable:
    """Return every option of every learner. A tuned option shows its search space."""
    rows: list[tuple[str | None, ...]] = []
    texts = []
    for label, learner in study.learners.items():
        search_space: Mapping[str, Any] = learner["tuning"] if study.trial_count > 1 else {}
        values = {
            name: format_setting(value) for name, value in (learner["options"] | study.get_swept_values(label)).items()
        }
        domains = {name: format_search_domain(domain) for name, domain in search_space.items()}
        rows += [(label, learner["spec"], name, value, domains.get(name)) for name, value in values.items()]
        rows += [(label, learner["spec"], None, None, None)] * (not values)
        shown_values = values | {name: f"tuned ({domain})" for name, domain in domains.items()}
        texts.append(", ".join(f"{name}={value}" for name, value in shown_values.items()))
    columns = {
        "learner": make_text_cells(study.learners),
        "algorithm": make_text_cells(_get_algorithm_name(entry["spec"]) for entry in study.learners.values()),
        "parameters": make_text_cells(texts),
    }
    data = pd.DataFrame(rows, columns=["learner", "spec", "parameter", "value", "search_space"])
    notes = ["An option that is none is unset: the learner derives it, or does without it."]
    return ReportTable("parameters", "Parameters", columns, data, notes, has_paragraph_column=True)


def _get_algorithm_name(spec: str) -> str:
    """Return `spec` without its options. A custom solver's file and class remain."""
    head, separator, _ = spec.partition("=")
    return (separator and head.rpartition(":")[0]) or spec
