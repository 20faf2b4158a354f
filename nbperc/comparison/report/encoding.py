"""Encoding of charts as PNG and PDF. As a program, it serves one pickled call of `encode_charts` on standard input."""

import contextlib
import functools
import gc
import io
import os
import pickle
import re
import sys
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import matplotlib.style
from fontTools import subset  # type: ignore[import-untyped]
from matplotlib import font_manager
from matplotlib.text import Text

from nbperc.comparison.report.charts import Chart, Line, Panel, PanelRow, Scale
from nbperc.comparison.report.drawing import draw_chart, flatten_axes
from nbperc.parallel.process_pool import can_fork, map_in_processes
from nbperc.utils.plotting import MISSING_GLYPHS_MESSAGE, Figure, capture_missing_glyphs, encode_palette_png

_DPI = 150
_RC_PARAMS: Any = {"pdf.fonttype": 42}  # TrueType fonts, which publishers require.
_DEFAULT_FONT_FILE = "DejaVuSans.ttf"
_COMMON_CHARACTERS = "".join(map(chr, range(32, 127))) + "²±†−’…"
_COMMON_TEXT_PATTERN = re.compile(f"[{re.escape(_COMMON_CHARACTERS)}\n]*")


def encode_charts(charts: Sequence[Chart], core_count: int) -> tuple[list[dict[str, bytes]], list[str]]:
    """Return each chart's file contents by extension, and the distinct warnings."""

    def encode_at_index(index: int) -> tuple[int, dict[str, bytes], list[str]]:
        with warnings.catch_warnings(record=True) as caught, capture_missing_glyphs() as glyph_warnings:
            files = _encode_chart(charts[index], font_path)
        messages = [str(warning.message) for warning in caught]
        return index, files, messages + [MISSING_GLYPHS_MESSAGE] * bool(glyph_warnings)

    # The largest charts go first, so that the workers finish together.
    indices = sorted(range(len(charts)), key=lambda index: -sum(len(row.panels) for row in charts[index].rows))
    # Reset the user's rcParams except for the fonts, which labels in other scripts may need.
    font_params = dict(matplotlib.rcParams.find_all(r"^font\.(family|sans-serif|serif)$"))
    with matplotlib.style.context(_RC_PARAMS | font_params, after_reset=True), _write_reduced_font() as font_path:
        if core_count > 1 and can_fork():  # Threads would not help, because Matplotlib holds the GIL.
            outputs = sorted(map_in_processes(encode_at_index, indices, core_count))
        else:
            outputs = sorted(map(encode_at_index, indices))
    return [files for _, files, _ in outputs], list(dict.fromkeys(text for *_, texts in outputs for text in texts))


def _encode_chart(chart: Chart, font_path: Path | None) -> dict[str, bytes]:
    figure = draw_chart(chart)
    flatten_axes(figure)
    for text in _find_texts(figure) if font_path else ():
        if _COMMON_TEXT_PATTERN.fullmatch(text.get_text()):
            text.get_fontproperties().set_file(font_path)
    png = encode_palette_png(figure, _DPI)
    figure.savefig(pdf_buffer := io.BytesIO(), format="pdf", metadata={"CreationDate": None})
    return {"png": png, "pdf": pdf_buffer.getvalue()}


def _find_texts(figure: Figure) -> Iterator[Text]:
    """Yield the texts of a flattened figure. `figure.findobj` would create the ticks again."""
    yield from figure.texts
    for axes in figure.axes:
        yield from (axes.title, *axes.texts)
        if legend := axes.get_legend():
            yield from (legend.get_title(), *legend.texts)


@contextlib.contextmanager
def _write_reduced_font() -> Iterator[Path | None]:
    """Yield a temporary copy of the default font with only the common characters, or None if another font is set.

    With this copy, text is laid out faster, and embedding the font in a PDF takes a tenth of the time.
    """
    source_path = Path(font_manager.findfont(font_manager.FontProperties()))
    if source_path.name != _DEFAULT_FONT_FILE:
        yield None
        return
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
        (path := Path(directory, _DEFAULT_FONT_FILE)).write_bytes(_reduce_font(source_path))
        yield path


@functools.cache
def _reduce_font(path: Path) -> bytes:
    options = subset.Options(legacy_kern=True, glyph_names=True)
    options.drop_tables += ["FFTM", "GDEF", "GPOS", "GSUB", "MATH"]  # These characters need no shaping.
    with subset.load_font(str(path), options) as font:
        subsetter = subset.Subsetter(options)
        subsetter.populate(text=_COMMON_CHARACTERS)
        subsetter.subset(font)
        font.save(font_buffer := io.BytesIO())
    return font_buffer.getvalue()


def _serve_request() -> None:
    gc.disable()  # The process is short-lived.
    scale = Scale("x", 1, 100, is_log=True)
    panel = Panel(scale, scale, [Line([1, 2], [1, 2], {})])
    encode_charts([Chart("", [PanelRow([panel], 1)], width=1)], 1)  # Loads the fonts and the remaining modules.
    charts, core_count = pickle.load(sys.stdin.buffer)
    gc.freeze()
    gc.enable()
    pickle.dump(encode_charts(charts, core_count), sys.stdout.buffer)
    sys.stdout.flush()
    os._exit(0)  # The parent is waiting, and finalising the interpreter takes 0.1 s.


if __name__ == "__main__":
    _serve_request()
