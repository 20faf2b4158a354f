"""The line style of each learner, and the labels, scales and titles that the report's figures share."""

import itertools
import math
import re
import textwrap
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from nbperc.comparison.analysis.dataset_runs import DatasetRuns
from nbperc.comparison.report import conditions
from nbperc.comparison.report.charts import FULL_WIDTH, Chart, PanelRow, Scale
from nbperc.comparison.report.formatting import format_learners
from nbperc.comparison.study import Study
from nbperc.kernels.arrays import Array
from nbperc.utils.escaping import escape_plot, escape_terminal

type LineStyle = dict[str, Any]

# From Okabe and Ito's and Tol's palettes, which are distinguishable with colour blindness. Black is the control's.
_COLOURS = (
    *("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9"),
    *("#882255", "#999933", "#332288", "#777777", "#117733", "#AA4499"),
)
# Markers, which are alternately filled and hollow, and dash patterns distinguish the lines in greyscale.
_MARKERS = "os^DvxP<dh>1"
_DASH_PATTERNS = "-", (0, (4, 1.5)), (0, (1, 1)), (0, (5, 1.5, 1, 1.5)), (0, (8, 2)), (0, (4, 1.2, 1, 1.2, 1, 1.2))
_CONTROL_STYLE = {"color": "#000000", "marker": "*", "linestyle": "-", "markersize": 9, "linewidth": 2.4, "zorder": 3}
MAX_LINES_PER_PANEL = len(_MARKERS)

_LABEL_LINE_PATTERN = re.compile(r".{1,28}$|.{1,27}[,: ]|.{28}")
_MAX_LABEL_LINES = 6
_CHARACTERS_PER_INCH = 11


class LearnerGroup(NamedTuple):
    """The learners that share a row of panels and a legend."""

    title: str
    learners: list[str]


def assign_line_styles(study: Study) -> dict[str, LineStyle]:
    """Return each learner's `Line2D` properties. They depend only on the study, so all figures agree."""
    learners = [learner for group in _partition_learners(study) for learner in group.learners]
    styles = {learner: _create_line_style(index) for index, learner in enumerate(learners)}
    return styles if study.control is None else styles | {study.control: dict(_CONTROL_STYLE)}


def _create_line_style(index: int) -> LineStyle:
    cycle, marker_index = divmod(index, len(_MARKERS))
    colour, marker = _COLOURS[(index + cycle) % len(_COLOURS)], _MARKERS[marker_index]
    return {
        "color": colour,
        "marker": marker,
        "markerfacecolor": "white" if index % 2 else colour,
        "markersize": 8 if marker == "1" else 5.5,
        "linestyle": _DASH_PATTERNS[(index + cycle + cycle // len(_COLOURS)) % len(_DASH_PATTERNS)],
        "linewidth": 1.3,
    }


def _partition_learners(study: Study) -> list[LearnerGroup]:
    """Return groups of all learners but the control, split by family and then evenly if they exceed one panel."""
    families = {label: entry["family"] for label, entry in study.learners.items() if label != study.control}
    if len(families) <= MAX_LINES_PER_PANEL:
        return [LearnerGroup("", list(families))]
    groups = []
    for family in dict.fromkeys(families.values()):
        members = [learner for learner in families if families[learner] == family]
        group_size = math.ceil(len(members) / math.ceil(len(members) / MAX_LINES_PER_PANEL))
        groups += [LearnerGroup(family, list(batch)) for batch in itertools.batched(members, group_size, strict=False)]
    return groups


def group_learners(study: Study, learners: Collection[str]) -> list[LearnerGroup]:
    """Return groups of `learners` with distinct markers. The control, if it is among them, is first in each."""
    control = [study.control] if study.control is not None and study.control in learners else []
    groups = [
        LearnerGroup(title, [learner for learner in members if learner in learners])
        for title, members in _partition_learners(study)
    ]
    groups = [LearnerGroup(title, control + members) for title, members in groups if members]
    return groups or ([LearnerGroup("", control)] if control else [])


def format_label(name: str) -> str:
    """Escape `name` and wrap it to short lines, breaking between options where possible."""
    lines = [line.strip() for line in _LABEL_LINE_PATTERN.findall(escape_terminal(name))]
    if len(lines) > _MAX_LABEL_LINES:
        lines = [*lines[: _MAX_LABEL_LINES - 2], "…", lines[-1]]
    return "\n".join(map(escape_plot, lines))


def format_learner_label(study: Study, learner: str) -> str:
    return format_label(learner) + (" (control)" if learner == study.control else "")


def create_label_scale(labels: Sequence[str]) -> tuple[Scale, float]:
    """Return a y axis that lists `labels` from top to bottom, and the height that it needs."""
    line_count = max(label.count("\n") + 1 for label in labels)
    scale = Scale("", len(labels) - 0.4, -0.6, ticks=tuple(enumerate(labels)))
    return scale, 0.1 + len(labels) * (0.08 + 0.15 * line_count)


def create_log_scale(label: str, values: Array, margin: float = 1.0) -> Scale:
    """Return a logarithmic axis that covers the finite positive `values`, extended by the factor `margin`."""
    values = values[np.isfinite(values) & (values > 0)].clip(1e-150, 1e150)
    low, high = (float(values.min()), float(values.max())) if len(values) else (1.0, 1.0)
    return Scale(label, low / margin, max(high, 2 * low) * margin, is_log=True)


def create_value_scale(label: str, values: Array, allows_log: bool = True) -> Scale:
    """Return an axis that covers the finite `values`. It is logarithmic if they are positive and span two decades."""
    values = values[np.isfinite(values)].clip(-1e150, 1e150)
    low, high = (float(values.min()), float(values.max())) if len(values) else (0.0, 1.0)
    if allows_log and 0 < 100 * low < high:
        return create_log_scale(label, values, margin=1.5)
    margin = 0.06 * (high - low if high - low > 1e-9 * abs(high) else abs(high) or 1.0)
    return Scale(label, low - margin, high + margin)


def create_chart(
    datasets: Sequence[DatasetRuns], rows: Sequence[PanelRow], width: float = FULL_WIDTH, notes: Sequence[str] = ()
) -> Chart:
    """Return a chart whose title names `datasets`, and whose notes name the learners that a study did not tune."""
    if untuned_learners := conditions.find_untuned_learners(datasets[0].study):
        notes = [*notes, f"Not tuned: {', '.join(untuned_learners)}"]

    def wrap_text(text: str, character_count: float) -> list[str]:
        return [escape_plot(line) for line in textwrap.wrap(escape_terminal(text), int(character_count))]

    title_lines = wrap_text(format_learners([entry.name for entry in datasets], 8), _CHARACTERS_PER_INCH * (width - 1))
    note_lines = [line for note in notes for line in wrap_text(note, (_CHARACTERS_PER_INCH + 2) * width)]
    return Chart("\n".join(title_lines), rows, note_lines, width)


def select_marker_style(style: Mapping[str, Any]) -> LineStyle:
    """Return `style` without its line, for single points."""
    return {**style, "linestyle": "none", "zorder": 3}
