"""The leaderboard's figure: each network learner's three scores, with their confidence intervals."""

import itertools

import numpy as np
import pandas as pd

from nbperc.comparison.leaderboard.tables import SCORE_TITLES, format_learner
from nbperc.utils import plotting

_MARKERS = "osD^v"
_MAX_LABEL_LENGTH = 40


def plot_scores(scores: pd.DataFrame) -> plotting.Figure:
    """Plot one row per network learner, in the order of the score by passes, with a marker style per family."""
    scores = scores.dropna(subset="passes_score").sort_values("passes_score", ascending=False, kind="stable")
    scores = scores.reset_index(drop=True)
    figure, panels = plotting.create_figure(1, 3, 10, 1.3 + 0.19 * len(scores), sharey=True)
    for axes, column in zip(panels.flat, ["passes_score", "seconds_score", "test_score"], strict=True):
        styles = zip(itertools.cycle(plotting.COLOURS), itertools.cycle(_MARKERS))
        for (family, rows), (colour, marker) in zip(scores.groupby("family"), styles, strict=False):
            errors = np.abs([rows[f"{column}_{limit}"] - rows[column] for limit in ("low", "high")])
            label = plotting.truncate_label(family, _MAX_LABEL_LENGTH)
            axes.errorbar(rows[column], rows.index, xerr=errors, fmt=marker, color=colour, markersize=4, label=label)
        axes.set_xlabel(SCORE_TITLES[column])
        axes.set_xlim(left=0)
        axes.grid(color="0.92")
        axes.tick_params(axis="y", length=0)
    labels = [plotting.truncate_label(format_learner(row), _MAX_LABEL_LENGTH) for row in scores.to_dict("records")]
    panels[0, 0].set_yticks(scores.index, labels, fontsize=9)
    panels[0, 0].set_ylim(len(scores) - 0.4, -0.6)
    figure.legend(*panels[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=4, frameon=False)
    return figure
