"""The plots of a benchmark history: one PNG per learner, and an HTML index that needs no network access."""

import collections
import itertools
import math
import re
from importlib import resources
from pathlib import Path

import jinja2
import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from nbperc.tracking.history import BenchmarkHistory, StepChange
from nbperc.tracking.results import Benchmark
from nbperc.tracking.table import format_history_rows, format_quantity
from nbperc.utils import atomic
from nbperc.utils.escaping import escape_plot
from nbperc.utils.plotting import COLOURS, RED, Figure, create_figure, render_png

INDEX_FILENAME = "index.html"

_COLUMN_COUNT = 4
_PANEL_WIDTH_INCHES, _PANEL_HEIGHT_INCHES = 3.3, 2.5
_MAX_TICKS = 10
_MIN_AXIS_RATIO = 2.0  # Of the upper to the lower y limit. A narrower range would magnify noise.
_LINE_COLOURS = [colour for colour in COLOURS if colour != RED]  # Red is reserved for regressions.
_WORSE_COLOUR, _BETTER_COLOUR = "#C00000", "#006B2D"

type Panels = dict[str, dict[str, Benchmark]]  # Keyed by panel title, then by line label.


def write_history_report(history: BenchmarkHistory, output_directory: Path) -> None:
    filenames = {}
    for figure_name, panels in group_by_figure(history).items():
        filenames[figure_name] = re.sub(r"[^\w-]", "_", figure_name) + ".png"
        png = render_png(draw_figure(panels, history), dpi=90)
        atomic.write_atomically(output_directory / filenames[figure_name], png, overwrite=True)
    source = resources.files(__package__).joinpath("history.html").read_text("utf-8")
    template = jinja2.Template(source, autoescape=True)
    html = template.render(history=history, filenames=filenames, rows=format_history_rows(history))
    atomic.write_atomically(output_directory / INDEX_FILENAME, html.encode(), overwrite=True)


def group_by_figure(history: BenchmarkHistory) -> dict[str, Panels]:
    """Return the panels of each figure: one figure per learner, with a row per variant, and one per other module."""
    figures: dict[str, Panels] = collections.defaultdict(lambda: collections.defaultdict(dict))
    for benchmark in sorted(history.series, key=_get_panel_order):
        subject, *other_labels = benchmark.parameter_labels or [""]
        if benchmark.per_seed and subject:
            figure_name = subject.partition(":")[0]
            title = f"{subject}\n{benchmark.metric_name}"
            line_label = " ".join(other_labels)
        else:  # The subject "gradient-small" becomes the line "small" in the panel "gradient".
            operation, _, size = subject.partition("-")
            figure_name = benchmark.function.partition(".")[0]
            title = f"{operation}\n{benchmark.metric_name}".strip()
            line_label = " ".join([size, *other_labels]).strip()
        figures[figure_name][title][line_label] = benchmark
    return figures


def _get_panel_order(benchmark: Benchmark) -> tuple:
    return not benchmark.per_seed, benchmark.parameter_labels[:1], benchmark.is_time_or_memory, benchmark


def draw_figure(panels: Panels, history: BenchmarkHistory) -> Figure:
    row_count = math.ceil(len(panels) / _COLUMN_COUNT)
    width, height = _PANEL_WIDTH_INCHES * _COLUMN_COUNT, _PANEL_HEIGHT_INCHES * row_count + 0.3
    figure, axes_grid = create_figure(row_count, _COLUMN_COUNT, width, height)
    for unused_axes in axes_grid.flat[len(panels) :]:
        unused_axes.remove()
    labels = sorted({label for lines in panels.values() for label in lines})
    colours = dict(zip(labels, itertools.cycle(_LINE_COLOURS)))
    for axes, (title, lines) in zip(axes_grid.flat, panels.items(), strict=False):
        axes.set_title("\n".join(map(escape_plot, title.splitlines())), size=9)
        _draw_panel(axes, lines, history, colours)
    if handles := [Line2D([], [], color=colours[label], label=escape_plot(label)) for label in labels if label]:
        figure.legend(handles=handles, loc="outside upper center", ncols=8, frameon=False, fontsize=9)
    return figure


def _draw_panel(axes: Axes, lines: dict[str, Benchmark], history: BenchmarkHistory, colours: dict[str, str]) -> None:
    commit_indices = range(len(history.commits))
    plotted_values = []
    for label, benchmark in lines.items():
        series = history.series[benchmark]
        values = np.array([series.get(index) for index in commit_indices], float)
        axes.plot(commit_indices, values, "o-", color=colours[label], markersize=3, linewidth=1.3)
        for index, value in series.items():
            if value is None:  # Mark the failure near the top of the panel.
                axes.plot(index, 0.95, "X", color=_WORSE_COLOUR, transform=axes.get_xaxis_transform())
            else:
                plotted_values.append(value)
    for change in history.step_changes:
        if change.benchmark in lines.values():
            _draw_step_marker(axes, change)
    _configure_y_axis(axes, plotted_values, benchmark.unit)
    ticks = commit_indices[:: -math.ceil(len(commit_indices) / _MAX_TICKS)]  # Counted back from the newest commit.
    axes.set_xticks(ticks, [history.commits[index][:8] for index in ticks], rotation=40, ha="right", family="monospace")
    axes.set_xlim(-0.5, len(commit_indices) - 0.5)
    axes.tick_params(labelsize=7)
    axes.grid(color="0.92")


def _draw_step_marker(axes: Axes, change: StepChange) -> None:
    marker, colour = ("^", _WORSE_COLOUR) if change.is_worse else ("v", _BETTER_COLOUR)
    point = change.commit_index, change.new_value
    axes.plot(*point, marker, color=colour, markersize=8, zorder=3)
    if change.old_value > 0:
        text = f"×{change.new_value / change.old_value:.2f}"
        axes.annotate(text, point, (-6, 3), textcoords="offset points", ha="right", color=colour, size=7)


def _configure_y_axis(axes: Axes, values: list[float], unit: str) -> None:
    """Use a logarithmic axis if all values are positive, and a linear axis otherwise."""
    if not values or min(values) <= 0:
        max_value = max([1, *values])
        axes.set_ylim(-0.05 * max_value, 1.2 * max_value)
        return
    min_value, max_value = min(values), max(values)
    padding_factor = max(1.1 * (max_value / min_value) ** 0.1, math.sqrt(_MIN_AXIS_RATIO * min_value / max_value))
    axes.set(yscale="log", ylim=(min_value / padding_factor, max_value * padding_factor))
    if max_value > 100 * min_value:
        tick_mantissas = [1.0]
    elif max_value > 5 * min_value:
        tick_mantissas = [1, 2, 5]
    else:
        tick_mantissas = [1, 1.5, 2, 3, 5, 7]
    axes.yaxis.set_major_locator(LogLocator(subs=tick_mantissas))
    axes.yaxis.set_minor_locator(NullLocator())
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: format_quantity(value, unit)))
