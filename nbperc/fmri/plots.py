"""The plot of the spheres on the t-map. It uses world coordinates, so flipped and oblique grids display correctly."""

import math
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib import colormaps, patheffects
from matplotlib.axes import Axes
from matplotlib.colorizer import Colorizer
from matplotlib.colors import Normalize
from matplotlib.figure import SubFigure
from matplotlib.patches import Circle
from nibabel.affines import from_matvec, voxel_sizes

from nbperc.fmri.conditions import Contrast
from nbperc.fmri.grid import Grid
from nbperc.kernels.arrays import Array
from nbperc.utils.plotting import Figure, truncate_label

MAX_SLICES = 12
_COLUMN_COUNT = 4
_MAX_LABEL_LENGTH = 24
_VOLUME_RESOLUTION, _SLICE_RESOLUTION = 128, 300  # Samples per axis.
_PROJECTION_AXES = {"Sagittal": 0, "Coronal": 1, "Axial": 2}
_AXIS_LABELS = "x (mm), left to right", "y (mm), posterior to anterior", "z (mm), inferior to superior"
_WHITE_OUTLINE = [patheffects.withStroke(linewidth=2.2, foreground="white")]


class _PlotContext(NamedTuple):
    """The state that all panels share. `lower` and `upper` are the corners of the plotted box, in millimetres."""

    t: Array
    grid: Grid
    lower: Array
    upper: Array
    radius: float
    colorizer: Colorizer


def draw_spheres(t_map: Any, peaks: pd.DataFrame, radius: float, contrast: Contrast) -> Figure:
    """Draw three maximum intensity projections with all spheres, and axial slices through the highest peaks."""
    grid, t = Grid.from_image(t_map, "the t-map"), np.asarray(t_map.dataobj)
    top_peaks = peaks.sort_values("t", ascending=False, kind="stable").head(MAX_SLICES).sort_index()
    max_abs_t = np.fmax.reduce(np.abs(t), axis=None, initial=1.0)
    colorizer = Colorizer(colormaps["RdBu_r"].with_extremes(bad="0.75"), Normalize(-max_abs_t, max_abs_t))
    radius = max(radius, voxel_sizes(grid.affine).min() / 2)
    lower, upper = _compute_bounds(grid, t, peaks, radius)
    context = _PlotContext(t, grid, lower, upper, radius, colorizer)

    # Sizes are in inches. The layout is manual, because an automatic one would take longer than the drawing.
    row_count = math.ceil(len(top_peaks) / _COLUMN_COUNT)
    aspect = float(np.clip((upper - lower)[1] / (upper - lower)[0], 0.5, 1.3))
    slice_height = 2.3 * aspect
    top_height, bottom_height = 1.3 + 2.6 * aspect, 0.4 + row_count * (slice_height + 0.8)
    figure = Figure(figsize=(11, top_height + bottom_height))
    layout = figure.add_gridspec(2, 1, height_ratios=[top_height, bottom_height])
    top, bottom = figure.add_subfigure(layout[0]), figure.add_subfigure(layout[1])

    _draw_projections(top, top_height, context, peaks, top_peaks.index, contrast)

    margins = {"left": 0.045, "right": 0.985, "bottom": 0.3 / bottom_height, "top": 1 - 0.9 / bottom_height}
    slice_layout = bottom.add_gridspec(row_count, _COLUMN_COUNT, hspace=0.8 / slice_height, wspace=0.21, **margins)
    for index, peak in enumerate(top_peaks.itertuples()):
        _draw_slice(bottom.add_subplot(slice_layout[index]), context, peak)
    subject = "each peak" if len(top_peaks) == len(peaks) else f"the {len(top_peaks)} highest of {len(peaks)} peaks"
    bottom.suptitle(f"Axial slices through {subject}. t is undefined in grey voxels.")
    return figure


def _draw_projections(
    subfigure: SubFigure,
    height: float,
    context: _PlotContext,
    peaks: pd.DataFrame,
    labelled_rows: pd.Index,
    contrast: Contrast,
) -> None:
    volume = _resample_box(context, context.lower, context.upper, (_VOLUME_RESOLUTION,) * 3)
    margins = {"left": 0.065, "right": 0.89, "bottom": 0.6 / height, "top": 1 - 0.7 / height, "wspace": 0.27}
    widths = (context.upper - context.lower)[[1, 0, 0]].tolist()  # Gives all three panels the same scale.
    panels = subfigure.subplots(1, 3, width_ratios=widths, gridspec_kw=margins)
    for axes, (title, projection_axis) in zip(panels, _PROJECTION_AXES.items(), strict=True):
        plane_axes = [axis for axis in range(3) if axis != projection_axis]
        _draw_plane(axes, context, np.fmax.reduce(volume, axis=projection_axis), plane_axes, title)
        axes.set(xlabel=_AXIS_LABELS[plane_axes[0]], ylabel=_AXIS_LABELS[plane_axes[1]])
        for row, (x, y) in zip(peaks.index, peaks[["x", "y", "z"]].to_numpy()[:, plane_axes], strict=True):
            _draw_circle(axes, (x, y), context.radius, bold=row in labelled_rows)
            if row in labelled_rows:
                label = _format_label(peaks["region"][row])
                axes.text(x, y + context.radius, label, ha="center", va="bottom", size=8, path_effects=_WHITE_OUTLINE)
    subfigure.suptitle("Maximum intensity projections of t")
    label = f"t, {_format_label(contrast.plus)} − {_format_label(contrast.minus)}"
    subfigure.colorbar(panels[0].images[0], subfigure.add_axes((0.915, 0.2, 0.015, 0.6)), label=label)


def _draw_slice(axes: Axes, context: _PlotContext, peak: Any) -> None:
    lower, upper = np.r_[context.lower[:2], peak.z - 1], np.r_[context.upper[:2], peak.z + 1]
    plane = _resample_box(context, lower, upper, (_SLICE_RESOLUTION, _SLICE_RESOLUTION, 1))[..., 0]
    title = f"{_format_label(peak.region)}: t = {peak.t:.1f}\nat ({peak.x:.4g}, {peak.y:.4g}, {peak.z:.4g})"
    _draw_plane(axes, context, plane, [0, 1], title)
    _draw_circle(axes, (peak.x, peak.y), context.radius, bold=True)


def _format_label(name: object) -> str:
    return truncate_label(name, _MAX_LABEL_LENGTH)


def _compute_bounds(grid: Grid, t: Array, peaks: pd.DataFrame, radius: float) -> tuple[Array, Array]:
    """Return the lower and upper corners of a box that contains the spheres and all voxels with a finite t."""
    is_finite = np.isfinite(t)
    centres = peaks[["x", "y", "z"]].to_numpy()
    points = [centres - 1.5 * radius, centres + 1.5 * radius]
    if is_finite.any():
        index_bounds = np.array(
            [np.flatnonzero(is_finite.any(axis=other_axes))[[0, -1]] for other_axes in ((1, 2), (0, 2), (0, 1))]
        )
        x, y, z = index_bounds[:, 1] - index_bounds[:, 0] + 1
        points.append(Grid((x, y, z), grid.affine @ from_matvec(np.eye(3), index_bounds[:, 0])).compute_corners())
    return np.vstack(points).min(axis=0), np.vstack(points).max(axis=0)


def _resample_box(context: _PlotContext, lower: Array, upper: Array, shape: tuple[int, int, int]) -> Array:
    """Resample t to an axis-aligned grid that spans `lower` to `upper`."""
    spacing = (upper - lower) / shape
    box_grid = Grid(shape, from_matvec(np.diag(spacing), lower + spacing / 2))
    return box_grid.resample_volume(context.t, context.grid, np.nan)


def _draw_plane(axes: Axes, context: _PlotContext, plane: Array, plane_axes: list[int], title: str) -> None:
    (left, bottom), (right, top) = context.lower[plane_axes], context.upper[plane_axes]
    extent = left, right, bottom, top
    axes.imshow(plane.T, colorizer=context.colorizer, origin="lower", extent=extent, interpolation="nearest")
    axes.set_title(title, size=10, y=1)
    axes.locator_params(nbins=4)
    axes.tick_params(labelsize=8)


def _draw_circle(axes: Axes, centre: tuple[float, float], radius: float, bold: bool) -> None:
    style: dict[str, Any] = (
        {"linewidth": 1.1, "path_effects": _WHITE_OUTLINE, "zorder": 2} if bold else {"linewidth": 0.4}
    )
    axes.add_artist(Circle(centre, radius, fill=False, **style))
