"""Figure creation, colours and PNG output. Nothing here uses pyplot, so no global state changes."""

import contextlib
import io
import warnings
from collections.abc import Iterator
from typing import Any

import matplotlib.figure
import numpy as np
from PIL import Image

from nbperc.utils.escaping import escape_plot

# Okabe and Ito's palette, which is distinguishable with colour blindness.
COLOURS = "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#000000", "#E69F00", "#56B4E9"
BLUE, RED, GREEN = COLOURS[:3]
MISSING_GLYPHS_MESSAGE = "Matplotlib's font lacks some letters in the plots; font.family chooses another."


class Figure(matplotlib.figure.Figure):
    """A figure that a notebook displays even if pyplot has not been imported."""

    def _repr_png_(self) -> bytes:
        return render_png(self, "figure")


def create_figure(rows: int, columns: int, width: float, height: float, **options: Any) -> tuple[Figure, np.ndarray]:
    """Return a figure of `width` × `height` inches and its 2-D array of axes. `options` go to `subplots`."""
    figure = Figure(figsize=(width, height), layout="constrained")
    axes_grid = figure.subplots(rows, columns, squeeze=False, **options)
    for axes in axes_grid.flat:
        axes.spines[["top", "right"]].set_visible(False)
    return figure, axes_grid


def truncate_label(name: object, max_length: int) -> str:
    """Return a user-supplied name as escaped, single-line text of at most `max_length` characters."""
    text = str(name)
    return escape_plot(text if len(text) <= max_length else text[: max_length - 1] + "…")


@contextlib.contextmanager
def capture_missing_glyphs() -> Iterator[list[warnings.WarningMessage]]:
    """Collect Matplotlib's warnings about missing glyphs, one per character, in the yielded list."""
    glyph_warnings: list[warnings.WarningMessage] = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("always", "Glyph .* missing from")
        yield glyph_warnings
    for warning in caught:
        if str(warning.message).startswith("Glyph"):
            glyph_warnings.append(warning)
        else:
            warnings.warn(warning.message, stacklevel=3)


def render_png(figure: matplotlib.figure.Figure, dpi: float | str, **options: Any) -> bytes:
    """Return the figure as a full-colour PNG, with one warning for all missing glyphs. `options` go to `savefig`."""
    with capture_missing_glyphs() as glyph_warnings:
        figure.savefig(file := io.BytesIO(), format="png", dpi=dpi, **options)
    if glyph_warnings:
        warnings.warn(MISSING_GLYPHS_MESSAGE, stacklevel=1)
    return file.getvalue()


def encode_palette_png(figure: Figure, dpi: float) -> bytes:
    """Set the figure's `dpi` and return it as a 256-colour PNG, which is a third of the size of an RGB one."""
    figure.set_dpi(dpi)
    figure.savefig(pixel_buffer := io.BytesIO(), format="rgba", dpi=dpi)
    image = Image.frombuffer("RGBA", figure.canvas.get_width_height(), pixel_buffer.getvalue())
    image = image.convert("RGB").quantize(method=Image.Quantize.FASTOCTREE)
    # Quantisation darkens the white background slightly; restore it.
    image.putpalette([255 if level > 251 else level for level in image.getpalette() or ()])
    image.save(png_buffer := io.BytesIO(), "png", dpi=(dpi, dpi))
    return png_buffer.getvalue()
