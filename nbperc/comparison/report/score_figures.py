"""The charts of final scores: box plots, mean ranks, the critical-difference diagram and sensitivity to a swept key."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from nbperc.comparison.analysis.dataset_runs import DatasetRuns
from nbperc.comparison.analysis.pairwise import PairwiseComparison, find_worse_learners
from nbperc.comparison.analysis.ranking import Ranking
from nbperc.comparison.analysis.study_analysis import StudyAnalysis
from nbperc.comparison.records import METRICS
from nbperc.comparison.report import charts, style
from nbperc.comparison.report.charts import Annotation, Area, Chart, Line, NoPlotDataError, Panel, PanelRow, Scale
from nbperc.comparison.report.curve_figures import MIN_RELATIVE_LOSS
from nbperc.comparison.report.formatting import (
    METRIC_NAMES,
    capitalise_first,
    describe_ranked_metrics,
    format_number,
    format_p_value,
    format_setting,
    is_percentage,
)
from nbperc.comparison.study import Study
from nbperc.kernels.arrays import Array
from nbperc.utils.formatting import format_count

_BOX_HALF_HEIGHT = 0.3
_MAX_OUTLIERS_SHOWN = 30  # Per box, evenly spaced in rank. They include the extremes.
_MEDIAN_STYLE = {"color": "black", "linewidth": 1.6, "solid_capstyle": "butt", "zorder": 3}
_MIN_TICK_SPACING = 0.08  # As a fraction of the axis.


def _format_axis_label(metric: str) -> str:
    return capitalise_first(METRIC_NAMES[metric]) + (" (%)" if is_percentage(metric) else "")


def _join_segments(segments: Sequence[Sequence[tuple[float, float]]], properties: Mapping[str, Any]) -> Line:
    """Return several polylines as one line, which is drawn faster."""
    points = np.reshape([point for segment in segments for point in (*segment, (np.nan, np.nan))], (-1, 2))
    return Line(points[:, 0], points[:, 1], properties)


def build_box_chart(dataset: DatasetRuns) -> Chart:
    """Chart one panel per metric, with one box per learner."""
    metrics = [name for name in dict.fromkeys([*METRICS, dataset.test_metric]) if dataset.runs[name].notna().any()]
    if not metrics:
        raise NoPlotDataError(f"No run on {dataset.name} finished.")
    labels = [style.format_learner_label(dataset.study, learner) for learner in dataset.runs_by_learner]
    y_scale, height = style.create_label_scale(labels)
    return style.create_chart([dataset], [PanelRow([_build_boxes(dataset, name, y_scale) for name in metrics], height)])


def _build_boxes(dataset: DatasetRuns, metric: str, y_scale: Scale) -> Panel:
    values, label = dataset.runs[metric].dropna().to_numpy(), _format_axis_label(metric)
    min_loss, factor = MIN_RELATIVE_LOSS * dataset.loss_scale, 100 if is_percentage(metric) else 1
    is_log = metric.endswith(("mse", "mae")) and values.max() > 100 * max(values.min(), min_loss)
    lower_limit = min_loss if is_log else -np.inf
    if values.min() < lower_limit:
        label += f"\n(clipped at {format_number(min_loss)})"
    styles, lines, areas, medians = style.assign_line_styles(dataset.study), [], [], []
    for y, (learner, runs) in enumerate(dataset.runs_by_learner.items()):
        if not len(sample := factor * runs[metric].dropna().to_numpy().clip(lower_limit, 1e150)):
            continue
        lower, median, upper = np.quantile(sample, [0.25, 0.5, 0.75])
        is_inlier = (sample >= lower - 1.5 * (upper - lower)) & (sample <= upper + 1.5 * (upper - lower))
        top, bottom, colour = y - _BOX_HALF_HEIGHT, y + _BOX_HALF_HEIGHT, styles[learner]["color"]
        box = [(lower, top), (upper, top), (upper, bottom), (lower, bottom), (lower, top)]
        whiskers = (
            [(sample[is_inlier].min(initial=lower), y), (lower, y)],
            [(upper, y), (sample[is_inlier].max(initial=upper), y)],
        )
        width = 1.6 if learner == dataset.study.control else 0.9
        lines.append(_join_segments([box, *whiskers], {"color": colour, "linewidth": width}))
        areas.append(Area(box, colour, 0.25))
        medians.append([(median, top), (median, bottom)])
        if len(outliers := np.unique(sample[~is_inlier])):
            outliers = outliers[np.linspace(0, len(outliers) - 1, min(len(outliers), _MAX_OUTLIERS_SHOWN), dtype=int)]
            marker_style = style.select_marker_style(styles[learner]) | {"markersize": 3, "markeredgewidth": 0.6}
            lines.append(Line(outliers, np.full(len(outliers), y), marker_style))
    x_scale = style.create_value_scale(label, factor * values.clip(lower_limit), allows_log=is_log)
    return Panel(x_scale, y_scale, [*lines, _join_segments(medians, _MEDIAN_STYLE)], areas)


def build_rank_chart(analysis: StudyAnalysis) -> Chart:
    """Chart mean ranks over the data sets or, without such a ranking, within the data set with the most comparisons."""
    datasets = list(analysis.datasets.values())
    sources: Sequence[Ranking | PairwiseComparison] = analysis.rankings
    if not sources:
        datasets = [max(datasets, key=lambda dataset: len(analysis.comparisons[dataset.name]))]
        sources = analysis.comparisons[datasets[0].name]
    if not sources:
        raise NoPlotDataError("Ranks need two learners that ran on the same data.")
    panels, heights = zip(*(_build_rank_panel(analysis.study, source) for source in sources), strict=True)
    notes = ["Each p-value is against the best learner, after Holm’s correction; * marks a significantly worse one."]
    return style.create_chart(datasets, [PanelRow(panels, max(heights))], notes=notes)


def _build_rank_panel(study: Study, source: Ranking | PairwiseComparison) -> tuple[Panel, float]:
    if isinstance(source, Ranking):
        ranks, sample = source.mean_ranks, format_count(len(source.metrics), "data set")
        title = f"{capitalise_first(source.subset)} rows (Friedman’s p = {format_p_value(source.p_value)})"
    else:
        ranks = source.compute_mean_ranks().sort_values(kind="stable")
        sample = format_count(source.sample_size, source.sampling_unit)
        title = capitalise_first(METRIC_NAMES[source.metric])
    best, styles = source.best_learner, style.assign_line_styles(study)
    worse_learners, texts = find_worse_learners(source.pairs, best), {best: "best"}
    for first, second, p_value in source.pairs[["first", "second", "p_holm"]].itertuples(index=False):
        if best in (first, second):
            learner = second if first == best else first
            texts[learner] = f"p = {format_p_value(p_value)}" + " *" * (learner in worse_learners)
    lines = [
        Line([rank], [y], style.select_marker_style(styles[learner]) | {"label": learner})
        for y, (learner, rank) in enumerate(ranks.items())
    ]
    y_scale, height = style.create_label_scale([style.format_learner_label(study, label) for label in ranks.index])
    x_scale = Scale(f"Mean rank over {sample} (1 is best)", 0.6, len(ranks) + 0.4, ticks=_create_rank_ticks(len(ranks)))
    right_labels = [(y, texts[learner]) for y, learner in enumerate(ranks.index)]
    return Panel(x_scale, y_scale, lines, right_labels=right_labels, title=title), height


def _create_rank_ticks(learner_count: int) -> tuple[tuple[float, str], ...]:
    return tuple((rank, str(rank)) for rank in range(1, learner_count + 1, math.ceil(learner_count / 12)))


def build_critical_difference_chart(analysis: StudyAnalysis, subset: str) -> Chart:
    """Chart Demšar's (2006) diagram: bars join learners whose mean ranks are within Nemenyi's critical difference."""
    ranking = next((ranking for ranking in analysis.rankings if ranking.subset == subset), None)
    if ranking is None:
        raise NoPlotDataError(
            f"A critical difference needs two learners with results on the {subset} rows of two data sets."
        )
    ranks, difference, study = ranking.mean_ranks, ranking.critical_difference, analysis.study
    labels = [f"{style.format_learner_label(study, learner)}  {rank:.2f}" for learner, rank in ranks.items()]
    label_height = 0.08 + 0.15 * max(label.count("\n") + 1 for label in labels)
    # y is the distance under the axis, in inches. The better half of the learners is labelled on the left.
    bars = [
        [(ranks.iloc[group[0]], y), (ranks.iloc[group[-1]], y)]
        for index, group in enumerate(ranking.find_indistinguishable_groups())
        for y in [0.18 + 0.09 * index]
    ]
    left_count, top = math.ceil(len(ranks) / 2), 0.32 + 0.09 * len(bars)
    ruler_y = top + label_height * left_count + 0.15
    low, high = 0.8, max(len(ranks), 1 + difference) + 0.2
    styles, lines = style.assign_line_styles(study), []
    left_labels: list[tuple[float, str]] = []
    right_labels: list[tuple[float, str]] = []
    for index, (learner, rank) in enumerate(ranks.items()):
        is_left = index < left_count
        y = top + label_height * (index if is_left else len(ranks) - 1 - index)
        properties = styles[learner] | {"markevery": [1], "label": learner}
        lines.append(Line([rank, rank, low if is_left else high], [0, y, y], properties))
        (left_labels if is_left else right_labels).append((y, labels[index]))
    lines.append(_join_segments(bars, {"color": "0.2", "linewidth": 3.5, "solid_capstyle": "round", "zorder": 4}))
    lines.append(Line([1, 1 + difference], [ruler_y] * 2, {"color": "black", "linewidth": 1, "marker": "|"}))
    label = f"Mean rank by {describe_ranked_metrics(ranking.metrics.values())} (1 is best)"
    x_scale = Scale(label, low, high, ticks=_create_rank_ticks(len(ranks)))
    y_scale = Scale("", ruler_y + 0.1, 0, ticks=tuple(left_labels))
    annotation = Annotation(1, ruler_y - 0.05, f"Critical difference: {difference:.2f}")
    panel = Panel(x_scale, y_scale, lines, annotations=[annotation], right_labels=right_labels, is_diagram=True)
    datasets = [analysis.datasets[name] for name in ranking.metrics]
    notes = [f"Friedman’s p = {format_p_value(ranking.p_value)} over {len(datasets)} data sets; Nemenyi’s test at 5%."]
    return style.create_chart(datasets, [PanelRow([panel], y_scale.low)], charts.FULL_WIDTH - 1, notes)


def build_sensitivity_chart(analysis: StudyAnalysis, key: str) -> Chart:
    """Chart the tested metrics against the values of a swept key, with a row of panels per data set."""
    study = analysis.study
    x_scale, positions = _create_sweep_scale(key, study.sweep_columns[key])
    groups, styles = _group_swept_learners(study, key), style.assign_line_styles(study)
    # A line joins several learners. It has the style of the first that is not the control.
    line_styles = {
        name: styles[next((label for label in learners if label != study.control), learners[0])]
        for name, learners in groups.items()
    }
    legend = [(style.format_label(name), line_style) for name, line_style in line_styles.items()]
    if study.control is not None:
        legend.append((style.format_learner_label(study, study.control), styles[study.control]))
    rows: list[PanelRow] = []
    for dataset_name, summaries in analysis.score_summaries.items():
        panels = []
        for summary in summaries.values():
            metric = summary["measure"].iloc[0]
            means = summary.set_index("learner")["mean"].replace(np.inf, np.nan) * (100 if is_percentage(metric) else 1)
            lines = [
                Line(*points, line_styles[name] | {"label": name})
                for name, learners in groups.items()
                if len((points := _average_by_position(means, learners, positions))[0])
            ]
            if not lines:
                continue
            if study.control is not None and study.control in means:
                x = [positions[study.control]] if study.control in positions else [x_scale.low, x_scale.high]
                properties = styles[study.control] | ({} if study.control in positions else {"markersize": 0})
                lines.append(Line(x, [means[study.control]] * len(x), properties))
            values = np.concatenate([np.asarray(line.y) for line in lines])
            y_scale = style.create_value_scale(_format_axis_label(metric), values, not is_percentage(metric))
            panels.append(Panel(x_scale, y_scale, lines, title=style.format_label(dataset_name)))
        if panels:
            rows.append(PanelRow(panels, 2.4, () if rows else legend))
    if not rows:
        raise NoPlotDataError(f"No learner with a value of {key} has finished a run.")
    return style.create_chart(list(analysis.datasets.values()), rows)


def _group_swept_learners(study: Study, key: str) -> dict[str, list[str]]:
    """Return the learners that differ only in `key`, by name. If those groups are too many, merge each base's."""
    groups: dict[str, list[str]] = {}
    merged_groups: dict[str, list[str]] = {}
    for learner in study.sweep_columns[key]:
        base, values = study.get_base_label(learner), study.get_swept_values(learner)
        settings = [f"{name}={format_setting(value)}" for name, value in values.items() if name != key]
        groups.setdefault(", ".join([base, *settings]), []).append(learner)
        merged_groups.setdefault(f"{base}, mean over the other keys" if settings else base, []).append(learner)
    return groups if len(groups) <= style.MAX_LINES_PER_PANEL else merged_groups


def _average_by_position(
    means: pd.Series, learners: Sequence[str], positions: Mapping[str, float]
) -> tuple[Array, Array]:
    """Return the distinct positions of `learners`, and their mean at each, which is NaN if any of them has none."""
    learners = [learner for learner in learners if learner in means]
    x, indices = np.unique([positions[learner] for learner in learners], return_inverse=True)
    return x, np.bincount(indices, [means[learner] for learner in learners]) / np.bincount(indices)


def _create_sweep_scale(key: str, values_by_learner: Mapping[str, Any]) -> tuple[Scale, dict[str, float]]:
    """Return the x axis of a swept key, and each learner's position. Values other than numbers are evenly spaced."""
    values = {
        learner: value[0] if isinstance(value, tuple) and len(value) == 1 else value
        for learner, value in values_by_learner.items()
    }
    label = style.format_label(key)
    if not all(type(value) in (int, float) and math.isfinite(value) for value in values.values()):
        texts = list(dict.fromkeys(map(format_setting, values.values())))
        scale = Scale(label, -0.4, len(texts) - 0.6, ticks=tuple(enumerate(map(style.format_label, texts))))
        return scale, {learner: texts.index(format_setting(value)) for learner, value in values.items()}

    def compute_min_spacing(points: Array) -> float:
        return float(np.diff(points).min() / np.ptp(points)) if len(points) > 1 else 1.0

    numbers = np.unique(list(values.values())).astype(float)
    is_log = numbers[0] > 0 and compute_min_spacing(np.log(numbers)) > 1.2 * compute_min_spacing(numbers)
    scale = style.create_log_scale(label, numbers, 1.15) if is_log else style.create_value_scale(label, numbers, False)
    if compute_min_spacing(np.log(numbers) if is_log else numbers) >= _MIN_TICK_SPACING:
        scale = scale._replace(ticks=tuple((number, f"{number:g}") for number in numbers.tolist()))
    return scale, values
