"""The leaderboard's tables, as formatted text."""

import math
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import pandas as pd

from nbperc.comparison.leaderboard.scores import REFERENCE_LEARNERS, Leaderboard
from nbperc.comparison.report.formatting import format_number
from nbperc.utils.escaping import escape_terminal
from nbperc.utils.text_table import format_table

SCORE_TITLES = {
    "passes_score": "Score by passes",
    "seconds_score": "Score by seconds",
    "test_score": "Test score",
    "classification_score": "Test score on classification",
}
LOSS_TITLES = {f"loss_vs_{learner}": f"Loss ÷ {learner}" for learner in REFERENCE_LEARNERS}
PROGRESS_MARK = "†"


class TextTable(NamedTuple):
    """Formatted cells. The columns in `text_columns` are aligned left, and the others right."""

    title: str
    header: list[str]
    rows: list[list[str]]
    text_columns: tuple[int, ...]

    def to_text(self) -> str:
        return format_table(self.rows, self.header, set(range(len(self.header))) - set(self.text_columns))

    def to_markdown(self) -> str:
        rule = ["---" if index in self.text_columns else "---:" for index in range(len(self.header))]
        header, *rows = ([escape_markdown(cell) for cell in row] for row in (self.header, *self.rows))
        return "".join(f"| {' | '.join(row)} |\n" for row in (header, rule, *rows))


def format_learner(row: Mapping[str, Any]) -> str:
    return row["learner"] + (f" {PROGRESS_MARK}" if row["uses_progress"] else "")


def build_summary_table(scores: pd.DataFrame) -> TextTable:
    """Return the network learners' scores and loss ratios without intervals, in the order of the score by passes."""
    titles = {"passes_score": "Passes", "seconds_score": "Seconds", "test_score": "Test"}
    titles |= {column: title for column, title in LOSS_TITLES.items() if column in scores}
    rows = [
        [rank, format_learner(row), *(_format_value(row[column], column) for column in titles)]
        for rank, row in _rank_rows(scores, "passes_score")
    ]
    return TextTable("Summary", ["Rank", "Learner", *titles.values()], rows, (1,))


def build_ranking_table(scores: pd.DataFrame, column: str) -> TextTable:
    """Return the learners that have the score `column`, from the best, with confidence intervals."""
    rows = [
        [rank, format_learner(row), row["family"], *_format_interval(row, column)]
        for rank, row in _rank_rows(scores, column)
    ]
    return TextTable(SCORE_TITLES[column], ["Rank", "Learner", "Family", "Score", "95% interval"], rows, (1, 2))


def build_loss_table(scores: pd.DataFrame) -> TextTable:
    """Return the final training losses relative to those of the reference learners, from the lowest."""
    columns = [column for column in LOSS_TITLES if column in scores]
    header = [title for column in columns for title in (LOSS_TITLES[column], "95% interval")]
    rows = [
        [
            rank,
            format_learner(row),
            *(cell for column in columns for cell in _format_interval(row, column)),
            f"{row['targets_reached']:.0f}%",
            str(row["failed_runs"] + row["skipped_runs"]),
        ]
        for rank, row in _rank_rows(scores, columns[0], ascending=True)
    ]
    header = ["Rank", "Learner", *header, "Targets reached", "Failed or skipped runs"]
    return TextTable("Final training loss", header, rows, (1,))


def build_problem_table(leaderboard: Leaderboard) -> TextTable:
    rows = []
    for problem in leaderboard.problems:
        description = leaderboard.study.datasets[problem.name]
        shape, network = description["rows"], description["network"]
        losses = {learner: leaderboard.compute_median_loss(learner, problem) for learner in leaderboard.networks}
        best_loss = min(losses.values())
        best_learners = [learner for learner, loss in losses.items() if loss == best_loss]
        rows.append(
            [
                problem.name,
                problem.task,
                f"{'-'.join(map(str, network['hidden_layer_sizes']))} {network['activation']}",
                *(f"{shape[key]:,}" for key in ("inputs", "train_rows", "test_rows")),
                *map(format_number, leaderboard.targets[problem.name][[0, -1]]),
                best_learners[0] if len(best_learners) == 1 else f"{len(best_learners)} learners tie",
            ]
        )
    header = ["Problem", "Task", "Hidden units", "Inputs", "Training rows", "Test rows", "First target", "Last target"]
    return TextTable("Problems", [*header, "Lowest median loss"], rows, (0, 1, 2, 8))


def _rank_rows(scores: pd.DataFrame, column: str, ascending: bool = False) -> list[tuple[str, dict[str, Any]]]:
    """Return (rank, row) for the rows that have a value in `column`, from the best. Equal values share a rank."""
    ranked = scores.dropna(subset=column).sort_values(column, ascending=ascending, kind="stable")
    ranks = ranked[column].rank(method="min", ascending=ascending).astype(int).astype(str)
    return list(zip(ranks, ranked.to_dict("records"), strict=True))


def _format_value(value: float, column: str) -> str:
    return f"{value:.1f}" if column in SCORE_TITLES else format_number(value)


def _format_interval(row: Mapping[str, Any], column: str) -> tuple[str, str]:
    value, low, high = (_format_value(row[column + suffix], column) for suffix in ("", "_low", "_high"))
    return value, "" if math.isnan(row[f"{column}_low"]) else f"{low}–{high}"


def escape_markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&$~!]", r"\\\g<0>", escape_terminal(text))
