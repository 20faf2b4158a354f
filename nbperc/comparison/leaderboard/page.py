"""The leaderboard's files: a self-contained page, and its figure, summary table and scores."""

import base64
from collections.abc import Iterator

import jinja2
import pandas as pd

from nbperc.comparison.leaderboard import tables
from nbperc.comparison.leaderboard.figure import plot_scores
from nbperc.comparison.leaderboard.scores import COST_RANGES, TARGET_COUNT, Leaderboard
from nbperc.comparison.report.formatting import format_learners
from nbperc.comparison.report.method import describe_machines
from nbperc.data.standard import STANDARD_VERSION
from nbperc.utils.csv_writer import as_csv
from nbperc.utils.formatting import format_count
from nbperc.utils.plotting import encode_palette_png

_DPI = 130
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("nbperc.comparison.leaderboard", "."),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def render_leaderboard_files(leaderboard: Leaderboard, scores: pd.DataFrame) -> dict[str, bytes]:
    """Return the file contents by name."""
    png = encode_palette_png(plot_scores(scores), _DPI)
    notes = list(describe_conditions(leaderboard, scores))
    sections = [
        *((tables.build_ranking_table(scores, column), text) for column, text in _describe_scores().items()),
        (tables.build_loss_table(scores), _LOSS_DESCRIPTION),
        (tables.build_problem_table(leaderboard), _PROBLEM_DESCRIPTION),
    ]
    html = _TEMPLATES.get_template("leaderboard.html").render(
        notes=notes,
        figure=base64.b64encode(png).decode(),
        sections=[(table, text) for table, text in sections if table.rows],
        added_labels={
            tables.format_learner(row)
            for row in scores.to_dict("records")
            if row["learner"] not in leaderboard.baselines
        },
        machines=describe_machines(leaderboard.study),
    )
    markdown = "\n\n".join(
        [
            "# Leaderboard",
            *map(tables.escape_markdown, notes),
            tables.build_summary_table(scores).to_markdown(),
            "![The scores, with 95% confidence intervals](leaderboard.png)",
            tables.escape_markdown(describe_machines(leaderboard.study)),
        ]
    )
    return {
        "leaderboard.csv": as_csv(scores),
        "leaderboard.png": png,
        "leaderboard.md": markdown.encode() + b"\n",
        "leaderboard.html": html.encode(),
    }


def describe_conditions(leaderboard: Leaderboard, scores: pd.DataFrame) -> Iterator[str]:
    """Yield the paragraphs that every presentation of the scores needs."""
    study = leaderboard.study
    max_passes = next(iter(study.datasets.values()))["network"]["max_passes"]
    yield (
        f"{len(study.datasets)} standard problems (version {STANDARD_VERSION}), "
        f"{format_count(len(study.seeds), 'seed')} and {max_passes:,.0f} passes per run, without tuning. Scores are "
        "from 0 to 100, and higher is better. Loss ratios are geometric means of the final training loss."
    )
    if scores["uses_progress"].any():
        yield (
            f"{tables.PROGRESS_MARK} follows a schedule over the whole budget. Its scores by passes and by seconds "
            "describe these runs, and not its results with a smaller budget."
        )
    if leaderboard.incomplete_learners:
        yield (
            f"Not ranked, because runs are missing: {format_learners(leaderboard.incomplete_learners)}. Pass these "
            "learners to nbperc leaderboard again."
        )


def _describe_scores() -> dict[str, str]:
    (min_passes, max_passes), (min_seconds, max_seconds) = COST_RANGES["passes"], COST_RANGES["seconds"]
    return {
        "passes_score": f"Each problem has {TARGET_COUNT} target losses. A target scores 100 if it is reached within "
        f"{min_passes:,.0f} pass, falling with the logarithm of the cost to 0 at {max_passes:,.0f} passes or if it is "
        "never reached. The score is the mean over targets, problems and seeds, which is the area under the run-time "
        "distribution. Each interval is Student’s t interval over the seeds, for these fixed problems.",
        "seconds_score": f"The same score, from {min_seconds:.5f} to {max_seconds:g} seconds. Runs end at the budget "
        "of passes, so a fast learner is not given the time that a slow one takes.",
        "test_score": "The percentage of a constant predictor’s test error (error rate or MSE) that the final network "
        "removes, at least 0, averaged over the problems that have test rows. Nothing stops or regularises a run, so "
        "a better optimiser can overfit more.",
        "classification_score": "The test score on the classification problems alone, which perceptrons also run.",
    }


_LOSS_DESCRIPTION = (
    "The geometric mean, over problems and seeds, of the training MSE of the returned weights divided by that of the "
    "reference learner. A loss below the problem’s target loss, or below 0.0001 times a constant predictor’s, counts "
    "as that value. A failed or skipped run counts as a constant predictor."
)
_PROBLEM_DESCRIPTION = (
    "The targets are spaced geometrically from the MSE of a constant predictor to the lowest median loss of a built-in "
    "learner, so adding a solver changes no other learner’s score."
)
