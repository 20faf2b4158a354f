"""Drawing of a `Chart` with Matplotlib.

The margins are computed from the widths of the labels, because a layout engine would draw every axis twice more.
"""

import itertools
import math
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.collections import PolyCollection
from matplotlib.colors import to_rgba
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D
from matplotlib.text import Text
from matplotlib.textpath import text_to_path

from nbperc.comparison.report.charts import Chart, Panel, PanelRow, Scale
from nbperc.utils.plotting import Figure

_SMALL_FONT_SIZE, _LABEL_FONT_SIZE = 9, 10  # Points. All other lengths are in inches.
_LINE_HEIGHT = 0.17
_PADDING = 0.1
_LEGEND_HANDLE_WIDTH = 0.8
_MIN_PANEL_WIDTH = 1.2
_SECONDARY_COLOUR = "0.35"


class _Margins(NamedTuple):
    """The space that a panel's labels need on each side."""

    left: float
    right: float
    top: float
    bottom: float


def draw_chart(chart: Chart) -> Figure:
    margins = [
        [_measure_margins(panel, _has_y_labels(row, index)) for index, panel in enumerate(row.panels)]
        for row in chart.rows
    ]
    outer_left = max(row_margins[0].left for row_margins in margins)  # Aligns the rows.
    legend_width = max(map(_measure_legend_width, chart.rows))
    for row_margins in margins:
        row_margins[0] = row_margins[0]._replace(left=outer_left)
    label_widths = [legend_width + sum(entry.left + entry.right for entry in entries) for entries in margins]
    min_widths = (used + _MIN_PANEL_WIDTH * len(row.panels) for used, row in zip(label_widths, chart.rows, strict=True))
    width = max(chart.width, *min_widths)

    title_height = _PADDING + _LINE_HEIGHT * 1.15 * _count_lines(chart.title)
    y = title_height + _LINE_HEIGHT * len(chart.notes)  # Runs downwards.
    rectangles: list[list[tuple[float, float, float, float]]] = []
    for row, row_margins, label_width in zip(chart.rows, margins, label_widths, strict=True):
        x, y = 0.0, y + max(entry.top for entry in row_margins)
        panel_width, panel_height = (
            (width - label_width) / len(row.panels),
            max(row.height, _measure_legend_height(row)),
        )
        rectangles.append([])
        for entry in row_margins:
            rectangles[-1].append((x + entry.left, y + panel_height, panel_width, panel_height))
            x += entry.left + panel_width + entry.right
        y += panel_height + max(entry.bottom for entry in row_margins)

    figure = Figure(figsize=(width, height := y))
    figure.set_layout_engine("none")
    figure.suptitle(chart.title, y=1 - _PADDING / height, size=11)
    for index, note in enumerate(chart.notes):
        note_y = 1 - (title_height + _LINE_HEIGHT * index) / height
        figure.text(0.5, note_y, note, size=_SMALL_FONT_SIZE, color=_SECONDARY_COLOUR, ha="center", va="top")
    x_owners: dict[Scale, Axes] = {}
    y_owners: dict[Scale, Axes] = {}
    for row, row_margins, row_rectangles in zip(chart.rows, margins, rectangles, strict=True):
        for index, (panel, (left, bottom, *size)) in enumerate(zip(row.panels, row_rectangles, strict=True)):
            rectangle = left / width, 1 - bottom / height, size[0] / width, size[1] / height
            axes = figure.add_axes(rectangle, sharex=x_owners.get(panel.x), sharey=y_owners.get(panel.y))
            if x_owners.setdefault(panel.x, axes) is axes:
                _set_scale(axes, "x", panel.x, size[0])
            if y_owners.setdefault(panel.y, axes) is axes:
                _set_scale(axes, "y", panel.y, size[1])
            _label_panel(axes, panel, row_margins[index], size, _has_y_labels(row, index))
            _draw_marks(axes, panel)
        if row.legend:
            _add_legend(axes, row)
    return figure


def _has_y_labels(row: PanelRow, index: int) -> bool:
    """Return whether a panel labels its y axis, which it does unless it shares that of the panel on its left."""
    panel = row.panels[index]
    return index == 0 or panel.y != row.panels[index - 1].y or bool(panel.right_labels)


def _count_lines(text: str) -> int:
    return text.count("\n") + 1 if text else 0


def _measure_text_width(texts: Iterable[str]) -> float:
    font, lines = FontProperties(size=_SMALL_FONT_SIZE), itertools.chain.from_iterable(map(str.splitlines, texts))
    with warnings.catch_warnings(action="ignore"):  # Missing glyphs are reported when the figure is rendered.
        widths = [text_to_path.get_text_width_height_descent(line, font, ismath=False)[0] for line in lines]
    return 1.04 * max(widths, default=0) / 72  # Hinting widens text slightly.


def _measure_margins(panel: Panel, has_y_labels: bool) -> _Margins:
    left = _PADDING
    if has_y_labels:
        left += (
            _PADDING + _measure_text_width(_format_tick_labels(panel.y)) + _LINE_HEIGHT * _count_lines(panel.y.label)
        )
        left += _PADDING / 2 * bool(panel.y.label)
    right = 2 * _PADDING + _measure_text_width(text for _, text in panel.right_labels)
    tick_line_count = max((_count_lines(text) for _, text in panel.x.ticks or ()), default=1)
    axis_height = 2 * _PADDING + _LINE_HEIGHT * (tick_line_count + _count_lines(panel.x.label))
    top = _PADDING + _LINE_HEIGHT * _count_lines(panel.title)
    return _Margins(left, right, axis_height, _PADDING) if panel.is_diagram else _Margins(left, right, top, axis_height)


def _measure_legend_width(row: PanelRow) -> float:
    if not row.legend:
        return 0.0
    entry_width = _LEGEND_HANDLE_WIDTH + _measure_text_width(text for text, _ in row.legend)
    return max(entry_width, 3 * _PADDING + _measure_text_width([row.legend_title]))


def _measure_legend_height(row: PanelRow) -> float:
    texts = [row.legend_title, *(text for text, _ in row.legend)]
    return sum(0.15 * _count_lines(text) + 0.05 for text in texts)


def _create_locator(scale: Scale, max_tick_count: int = 7) -> ticker.Locator:
    if scale.ticks is not None:
        return ticker.FixedLocator([position for position, _ in scale.ticks])
    if not scale.is_log or (decades := math.log10(scale.high / scale.low)) < 0.7:
        return ticker.MaxNLocator(max_tick_count, steps=[1, 2, 5, 10])
    multiples = next((subs for subs in [(1, 2, 5), (1, 3)] if decades * len(subs) < max_tick_count), (1,))
    return ticker.LogLocator(subs=multiples, numticks=max_tick_count + 1 if len(multiples) == 1 else 99)


def _format_tick(value: float, _position: float | None = None) -> str:
    """Return plain text, because typesetting powers would dominate the rendering time."""
    if value == 0 or 1e-4 <= abs(value) < 1e6:
        return f"{value:,.10g}".replace("-", "−")
    mantissa, exponent = f"{value:.6e}".split("e")
    return f"{mantissa.rstrip('0').rstrip('.')}e{int(exponent)}".replace("-", "−")


def _format_tick_labels(scale: Scale) -> list[str]:
    if scale.ticks is not None:
        return [text for _, text in scale.ticks]
    positions = _create_locator(scale).tick_values(scale.low, scale.high)
    return [_format_tick(position) for position in positions if scale.low <= position <= scale.high]


def _set_scale(axes: Axes, axis_name: Literal["x", "y"], scale: Scale, length: float) -> None:
    getattr(axes, f"set_{axis_name}lim")(scale.low, scale.high)
    if scale.is_log:
        getattr(axes, f"set_{axis_name}scale")("log")
    axis: Axis = getattr(axes, f"{axis_name}axis")
    axis.set_major_locator(
        _create_locator(scale) if axis_name == "y" else _create_locator(scale, min(7, round(length * 1.8)))
    )
    axis.set_minor_locator(ticker.NullLocator())
    axis.set_minor_formatter(ticker.NullFormatter())
    axis.set_major_formatter(_format_tick if scale.ticks is None else ticker.FixedFormatter(_format_tick_labels(scale)))


def _label_panel(axes: Axes, panel: Panel, margins: _Margins, size: Sequence[float], has_y_labels: bool) -> None:
    width, height = size
    axes.set_axisbelow(True)
    axes.tick_params(labelsize=_SMALL_FONT_SIZE, gridOn=not panel.is_diagram, grid_color="0.92", grid_linewidth=0.7)
    axes.tick_params("y", labelleft=has_y_labels, length=3.5 if panel.y.label else 0)
    axes.set_title(
        panel.title, size=_LABEL_FONT_SIZE, y=1
    )  # Fixed positions spare Matplotlib from measuring the tick labels.
    if panel.is_diagram:
        axes.spines[["left", "bottom", "right"]].set_visible(False)
        axes.xaxis.tick_top()
        axes.xaxis.set_label_position("top")
        axes.xaxis.set_label_coords(0.5, 1 + (_PADDING + _LINE_HEIGHT) / height)
    else:
        axes.spines[["top", "right"]].set_visible(False)
        label_offset = margins.bottom - _PADDING - _LINE_HEIGHT * _count_lines(panel.x.label)
        axes.xaxis.set_label_coords(0.5, -label_offset / height)
    axes.set_xlabel(panel.x.label, size=_LABEL_FONT_SIZE)
    axes.set_ylabel(panel.y.label if has_y_labels else "", size=_LABEL_FONT_SIZE)
    axes.yaxis.set_label_coords(-(margins.left - _PADDING - _LINE_HEIGHT * _count_lines(panel.y.label)) / width, 0.5)
    colour = "black" if panel.is_diagram else _SECONDARY_COLOUR
    for y, text in panel.right_labels:
        transform = axes.get_yaxis_transform()
        axes.text(1 + 0.05 / width, y, text, transform=transform, va="center", size=_SMALL_FONT_SIZE, color=colour)


def _draw_marks(axes: Axes, panel: Panel) -> None:
    if areas := [area for area in panel.areas if np.size(area.vertices)]:
        colours = [to_rgba(area.colour, area.opacity) for area in areas]
        polygons = PolyCollection([area.vertices for area in areas], facecolors=colours, linewidths=0)
        axes.add_collection(polygons, autolim=False)
    for line in panel.lines:
        axes.add_line(Line2D(line.x, line.y, **line.properties))
    for x, y, text in panel.annotations:
        axes.text(x, y, text, va="bottom", size=8, color=_SECONDARY_COLOUR)


def _add_legend(axes: Axes, row: PanelRow) -> None:
    axes.legend(
        [Line2D([], [], **properties) for _, properties in row.legend],
        [text for text, _ in row.legend],
        title=row.legend_title or None,
        loc="upper left",
        bbox_to_anchor=(1, 1),
        borderaxespad=0.8,
        alignment="left",
        frameon=False,
        fontsize=_SMALL_FONT_SIZE,
        title_fontsize=_SMALL_FONT_SIZE,
        handlelength=4,
    )


def flatten_axes(figure: Figure) -> None:
    """Replace each axis by plain lines and texts. They look the same and draw faster, but ignore later changes."""
    for axes in figure.axes:
        for axis in axes.xaxis, axes.yaxis:
            low, high = sorted(axis.get_view_interval())
            positions = axis.get_majorticklocs().tolist()
            labels = zip(positions, axis.get_major_formatter().format_ticks(positions), strict=True)
            tolerance = 1e-10 * min(high - low, abs(low) if axis.get_scale() == "log" else math.inf)
            ticks = [(position, text) for position, text in labels if low - tolerance <= position <= high + tolerance]
            for artist in [*_copy_ticks(axis, ticks, axis is axes.xaxis), axis.label]:
                artist.set_clip_on(False)
                axes.add_artist(artist)
            axis.set_visible(False)


def _copy_ticks(axis: Axis, ticks: Sequence[tuple[float, str]], is_x: bool) -> Iterator[Line2D | Text]:
    """Yield the grid lines, marks and labels of all `ticks`, with the properties of the axis's first tick."""
    [template] = axis.get_major_ticks(1)
    for line in filter(Line2D.get_visible, (template.gridline, template.tick1line, template.tick2line)):
        across = np.append(line.get_ydata() if is_x else line.get_xdata(), np.nan)
        coordinates = np.repeat([position for position, _ in ticks], len(across)), np.tile(across, len(ticks))
        copy = Line2D(*coordinates[:: 1 if is_x else -1], zorder=axis.get_zorder())
        copy.update_from(line)
        yield copy
    for label in filter(Text.get_visible, (template.label1, template.label2)):
        x, y = label.get_position()
        for position, text in ticks:
            text_copy = Text(position, y, text) if is_x else Text(x, position, text)
            text_copy.update_from(label)
            yield text_copy
