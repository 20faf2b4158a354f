"""The charts of values against a cost: convergence, recorded series, run-time distributions and profiles."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from nbperc.comparison.analysis import statistics
from nbperc.comparison.analysis.dataset_runs import DatasetRuns
from nbperc.comparison.analysis.step_functions import StepFunctions
from nbperc.comparison.report import charts, style
from nbperc.comparison.report.charts import Annotation, Area, Chart, Line, NoPlotDataError, Panel, PanelRow, Scale
from nbperc.comparison.report.formatting import capitalise_first
from nbperc.kernels.arrays import Array

_POINTS_PER_LINE = 160
_MARKER_SPACING = 0.15  # Along the line, as a fraction of the panel's diagonal.
_MAX_BANDS_PER_PANEL = 6  # More would hide the lines, so only the control keeps its band.
# The lower limit of a loss axis, relative to the MSE of a constant predictor. Without it, a learner that converges to
# rounding error would compress all other curves.
MIN_RELATIVE_LOSS = 1e-6
_SERIES_TITLES = {"diversity": "Population diversity", "validation_loss": "Validation loss"}
_PERCENT_TICKS = tuple((percent / 100, f"{percent}%") for percent in range(0, 101, 20))
_BACKGROUND_STYLE = {"color": "0.86", "linewidth": 0.6, "zorder": 1.2}
_GOAL_STYLE = {"color": "0.35", "linewidth": 0.7, "zorder": 1.5}


class _Column(NamedTuple):
    """The lines of one column of panels. A learner's values have shape (points,), or (3, points) for quartiles."""

    scale: Scale
    x: Array
    values_by_learner: Mapping[str, Array]
    drawstyle: str = "default"


def build_convergence_chart(dataset: DatasetRuns, costs: Sequence[str]) -> Chart:
    """Chart median curves with interquartile bands. Networks and perceptrons get separate rows of panels."""
    learners = [learner for learner, curves in dataset.curves_by_cost["passes"].items() if len(curves.costs)]
    if not learners:
        raise NoPlotDataError(f"No run on {dataset.name} has a curve.")
    curves_by_cost = {cost: {learner: dataset.curves_by_cost[cost][learner] for learner in learners} for cost in costs}
    columns = [_compute_quartile_column(cost, curves, np.inf) for cost, curves in curves_by_cost.items()]
    networks = [learner for learner in learners if learner in dataset.network_learners]
    perceptrons = [learner for learner in learners if learner not in networks]
    rows = []
    if networks:
        goals = [dataset.goal.loss] if dataset.goal and dataset.goal.loss > 0 else []
        min_loss = min([MIN_RELATIVE_LOSS * dataset.loss_scale, *(goal / 3 for goal in goals)])
        losses = np.append(_collect_values(columns, networks).clip(min_loss), goals)
        scale = style.create_log_scale(f"Lowest training {dataset.loss_name} so far", losses, margin=1.2)
        rows += _build_rows([dataset], columns, scale, networks, goals)
    if perceptrons:
        label = "Fewest mistakes per row\nin an epoch so far"
        scale = style.create_value_scale(label, np.append(_collect_values(columns, perceptrons), 0))
        rows += _build_rows([dataset], columns, scale._replace(low=0), perceptrons)
    return _create_chart([dataset], rows, networks)


def build_series_chart(dataset: DatasetRuns, name: str) -> Chart:
    """Chart the median and quartiles of a recorded series against passes."""
    series = dataset.series_by_name[name]
    columns = [_compute_quartile_column("passes", series, np.nan)]
    values = _collect_values(columns, series)
    if np.nanmin(values) >= 0 < (values > 0).sum() and name in _SERIES_TITLES:
        values = values.clip(np.nanmax(values) * 1e-9)  # A collapsed population would compress the other lines.
    scale = style.create_value_scale(style.format_label(get_series_title(name)), values)
    return _create_chart([dataset], _build_rows([dataset], columns, scale, series), series)


def get_series_title(name: str) -> str:
    return _SERIES_TITLES.get(name, name)


def _compute_quartile_column(cost: str, functions: Mapping[str, StepFunctions], initial_value: float) -> _Column:
    scale = style.create_log_scale(capitalise_first(cost), np.concatenate([f.costs for f in functions.values()]))
    x = np.geomspace(scale.low, scale.high, _POINTS_PER_LINE)
    quartiles = {label: f.compute_quantiles(x, [0.25, 0.5, 0.75], initial_value) for label, f in functions.items()}
    return _Column(scale, x, quartiles)


def _collect_values(columns: Sequence[_Column], learners: Collection[str]) -> Array:
    return np.ravel([column.values_by_learner[learner] for column in columns for learner in learners])


def build_run_time_chart(dataset: DatasetRuns, costs: Sequence[str]) -> Chart:
    """Chart the empirical distribution of each network learner's cost to reach the goal."""
    if dataset.goal is None:
        raise NoPlotDataError(f"No network finished a run on {dataset.name}, so there is no goal.")
    columns = []
    for cost in costs:
        samples = {learner: dataset.compute_costs_to_goal(learner, cost) for learner in dataset.network_learners}
        scale = style.create_log_scale(capitalise_first(cost), np.concatenate(list(samples.values())), margin=1.3)
        columns.append(_compute_distribution_column(scale, samples))
    return _build_distribution_chart([dataset], columns, "Runs that have reached the goal")


def build_profile_chart(datasets: Sequence[DatasetRuns], costs: Sequence[str]) -> Chart:
    """Chart performance profiles of the networks that ran on every data set. A problem is a data set, seed and fold."""
    datasets, columns = [dataset for dataset in datasets if dataset.goal], []
    for cost in costs:
        cost_tables = [dataset.build_cost_table(cost) for dataset in datasets]
        table = pd.concat(cost_tables or [pd.DataFrame()], join="inner").dropna()
        if table.empty or table.shape[1] < 2:
            raise NoPlotDataError("A performance profile needs two networks that ran on the same problems.")
        ratios = statistics.compute_performance_ratios(table.to_numpy())
        scale = style.create_log_scale(f"{capitalise_first(cost)}, as a multiple of the best", ratios, margin=1.3)
        columns.append(_compute_distribution_column(scale._replace(low=1), dict(zip(table, ratios.T, strict=True))))
    return _build_distribution_chart(datasets, columns, "Problems solved")


def _compute_distribution_column(scale: Scale, samples: Mapping[str, Array]) -> _Column:
    x = np.geomspace(scale.low, scale.high, _POINTS_PER_LINE)
    fractions = {label: np.searchsorted(np.sort(sample), x, "right") / len(sample) for label, sample in samples.items()}
    return _Column(scale, x, fractions, "steps-post")


def _build_distribution_chart(datasets: Sequence[DatasetRuns], columns: Sequence[_Column], label: str) -> Chart:
    learners, scale = columns[0].values_by_learner, Scale(label, -0.03, 1.03, ticks=_PERCENT_TICKS)
    return _create_chart(datasets, _build_rows(datasets, columns, scale, learners), learners)


def _create_chart(datasets: Sequence[DatasetRuns], rows: Sequence[PanelRow], learners: Collection[str]) -> Chart:
    notes = []
    if _find_scheduled_learners(datasets).intersection(learners):
        notes.append("† Adapts to its budget: a point of its line is not its result at a smaller budget.")
    if len(rows) > 1:
        rows = [row._replace(height=0.7 * row.height) for row in rows]
    width = charts.NARROW_WIDTH if len(rows[0].panels) == 1 else charts.FULL_WIDTH
    return style.create_chart(datasets, rows, width, notes)


def _find_scheduled_learners(datasets: Sequence[DatasetRuns]) -> set[str]:
    return {learner for dataset in datasets for learner in dataset.scheduled_learners}


def _build_rows(
    datasets: Sequence[DatasetRuns],
    columns: Sequence[_Column],
    y_scale: Scale,
    learners: Collection[str],
    goals: Sequence[float] = (),
) -> list[PanelRow]:
    """Return a row of panels for each group of `learners`, with the other groups' lines behind it in grey."""
    study, scheduled_learners = datasets[0].study, _find_scheduled_learners(datasets)
    all_styles, rows = style.assign_line_styles(study), []
    for title, members in style.group_learners(study, learners):
        styles = {learner: all_styles[learner] for learner in members}
        banded_learners = [label for label in members if len(members) <= _MAX_BANDS_PER_PANEL or label == study.control]
        panels = []
        for column in columns:
            lines = [Line(column.x[[0, -1]], [goal, goal], _GOAL_STYLE) for goal in goals]
            lines += _build_lines(column, learners, styles)
            areas = [
                _build_band(column.x, column.values_by_learner[learner], styles[learner]["color"])
                for learner in banded_learners
                if column.values_by_learner[learner].ndim == 2
            ]
            annotations = [Annotation(column.x[1], goal, "goal") for goal in goals]
            panels.append(Panel(column.scale, y_scale, lines, areas, annotations))
        legend = [
            (style.format_learner_label(study, learner) + " †" * (learner in scheduled_learners), line_style)
            for learner, line_style in styles.items()
        ]
        rows.append(PanelRow(panels, max(3.0, 1.6 + 0.2 * len(members)), legend, style.format_label(title)))
    return rows


def _build_lines(column: _Column, learners: Collection[str], styles: Mapping[str, style.LineStyle]) -> list[Line]:
    # Stagger the markers, so that coinciding lines all remain visible.
    offsets = {learner: _MARKER_SPACING * (index + 0.5) / len(styles) for index, learner in enumerate(styles)}
    lines = []
    for learner in learners:
        values = column.values_by_learner[learner]
        y = values[1] if values.ndim == 2 else values
        if not np.isfinite(y).any():  # Most runs failed. Matplotlib cannot space markers on an empty line.
            continue
        properties = _BACKGROUND_STYLE
        if learner in styles:
            properties = styles[learner] | {"markevery": (offsets[learner], _MARKER_SPACING), "label": learner}
        lines.append(Line(column.x, y, properties | {"drawstyle": column.drawstyle}))
    return lines


def _build_band(x: Array, quartiles: Array, colour: str) -> Area:
    is_finite = np.isfinite(quartiles).all(axis=0)
    lower, _, upper = quartiles[:, is_finite]
    return Area(
        np.column_stack([np.append(x[is_finite], x[is_finite][::-1]), np.append(lower, upper[::-1])]), colour, 0.12
    )
