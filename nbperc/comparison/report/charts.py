"""A figure as plain data, which `drawing` turns into a Matplotlib figure, possibly in another process.

Text is already escaped. Lengths are in inches.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from numpy.typing import ArrayLike

FULL_WIDTH = 10.0
NARROW_WIDTH = 7.0


class NoPlotDataError(ValueError):
    """The runs do not contain the data that a figure needs."""


class Scale(NamedTuple):
    """An axis. Panels with equal scales share it. `ticks` has (position, text) pairs, or is None for automatic ones."""

    label: str
    low: float
    high: float
    is_log: bool = False
    ticks: tuple[tuple[float, str], ...] | None = None


class Line(NamedTuple):
    """`properties` are those of Matplotlib's `Line2D`. NaN separates segments."""

    x: ArrayLike
    y: ArrayLike
    properties: Mapping[str, Any]


class Area(NamedTuple):
    """A filled polygon, with `vertices` of shape (points, 2)."""

    vertices: ArrayLike
    colour: str
    opacity: float


class Annotation(NamedTuple):
    """Text whose lower left corner is at a point in data coordinates."""

    x: float
    y: float
    text: str


class Panel(NamedTuple):
    """`right_labels` has (y, text) pairs. A diagram has its x axis at the top, and neither a y axis nor a grid."""

    x: Scale
    y: Scale
    lines: Sequence[Line]
    areas: Sequence[Area] = ()
    annotations: Sequence[Annotation] = ()
    right_labels: Sequence[tuple[float, str]] = ()
    title: str = ""
    is_diagram: bool = False


class PanelRow(NamedTuple):
    """Panels of equal width and at least `height`. `legend` has (text, `Line2D` properties) pairs."""

    panels: Sequence[Panel]
    height: float
    legend: Sequence[tuple[str, Mapping[str, Any]]] = ()
    legend_title: str = ""


class Chart(NamedTuple):
    """`notes` are the lines under the title."""

    title: str
    rows: Sequence[PanelRow]
    notes: Sequence[str] = ()
    width: float = FULL_WIDTH
