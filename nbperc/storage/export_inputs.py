"""The part of an exported function that converts a table's cells to the model's float matrix."""

import ast
import inspect
from collections.abc import Callable

import numpy as np

from nbperc.storage.export_literals import render_dict, render_list
from nbperc.tables import time_parsing
from nbperc.tables.cells import MISSING_CATEGORY_MARKERS, MISSING_NUMBER_MARKERS
from nbperc.tables.names import clean_text, match_categories, normalise_name
from nbperc.tables.schema import Schema
from nbperc.tables.time_parsing import parse_time

_PANDAS_MISSING_CATEGORIES = frozenset({"NA", "None"})  # Valid categories that `pd.read_csv` converts to NaN.
_SELECT_COLUMNS_SOURCE = """\
if hasattr(X, "keys"):
    X = {" ".join(str(name).split()): X[name] for name in X.keys()}  # Ignore extra whitespace.
    if absent := [name for name in columns if name not in X]:
        raise KeyError(f"X has no columns {absent}.")
    X = {name: np.atleast_1d(np.asarray(X[name], None if hasattr(X[name], "dtype") else object)) for name in columns}
else:
    X = np.atleast_2d(X if isinstance(X, np.ndarray) else np.array(X, object))
    if X.shape[1:] != (len(columns),):
        raise ValueError(f"X needs rows of {len(columns)} values; got shape {X.shape}.")
    X = dict(zip(columns, X.T))"""
_REJECT_AMBIGUOUS_NAN_TEMPLATE = """\
for name in {names!r}:
    if any(isinstance(cell, float) and cell != cell for cell in X[name]):
        raise ValueError(
            f"NaN in {{name!r}} is ambiguous, because pandas reads the categories NA and None as NaN. "
            "Read the file with keep_default_na=False, or pass None for a missing value."
        )"""
_DECLARED_MARKERS_SOURCE = """\
for name in columns:
    if any(is_missing := np.array(match_categories(list(X[name]), declared_markers, frozenset())) >= 0):
        X[name] = np.where(is_missing, None, np.array(list(X[name]), object))"""
_ONE_HOT_SOURCE = """\
# One-hot encode the categorical columns. A missing or unknown category becomes NaN.
for name, labels in categories.items():
    indices = np.array(match_categories(list(X[name]), labels, missing_markers))[:, None]
    X[name] = np.where(indices < 0, np.nan, indices == np.arange(len(labels)))"""
_TIME_SOURCE = """\
for name, time_format in time_formats.items():
    X[name] = convert_times(name, X[name], time_format, missing_number_markers)"""
_NUMBER_TEMPLATE = """\
for name in columns:
    X[name] = convert_numbers(name, X[name], {unit}, {decimal!r}, missing_number_markers)"""
_MISSING_CODES_SOURCE = """\
for name, codes in missing_codes.items():
    X[name] = np.where(np.isin(X[name], codes), np.nan, X[name])"""

# The source of the next two functions is embedded. They may refer only to built-ins, `np` and `parse_time`.


def convert_numbers(name: str, cells: np.ndarray, unit: str, decimal: str, missing_markers: frozenset) -> np.ndarray:
    """Return floats, with NaN for a missing value. Text must have the training file's unit and decimal separator."""
    if cells.dtype.kind in "mM":
        raise ValueError(f"{name!r} must hold numbers; got {cells.dtype}.")
    values = cells.astype(float) if cells.dtype.kind in "biuf" else np.full(len(cells), np.nan)
    for index, cell in enumerate(() if cells.dtype.kind in "biuf" else cells):
        if (text := str(cell).strip()).lower() in missing_markers:
            continue
        if isinstance(cell, str):  # With a decimal comma, swap "," and ".". `float` rejects a thousands separator.
            text = text.removeprefix(unit).removesuffix(unit)
            cell = text.translate(str.maketrans(",.", ".,")) if decimal == "," else text
        try:
            values[index] = float(cell)
        except (TypeError, ValueError) as error:
            expected = f"a number{unit and ' in ' + unit}, with no separator other than the decimal {decimal!r}"
            raise ValueError(f"{name!r} at index {index} must be {expected}; got {cells[index]!r}.") from error
    if np.isinf(values).any():
        raise ValueError(f"{name!r} has an infinite value.")
    return values


def convert_times(name: str, cells: np.ndarray, time_format: str, missing_markers: frozenset) -> np.ndarray:
    """Return the seconds of durations, or those from 1970 to timestamps, with NaN for a missing value."""
    is_date = time_format not in ("h:m", "m:s")
    if cells.dtype.kind == ("M" if is_date else "m"):
        return (cells - np.zeros((), cells.dtype)) / np.timedelta64(1, "s")
    seconds = np.full(len(cells), np.nan)
    for index, text in enumerate(map(str, cells)):
        if text.strip().lower() not in missing_markers and text != "NaT":
            seconds[index] = parse_time(text, time_format)
            if np.isnan(seconds[index]):
                expected = "a date" if is_date else "a duration"
                raise ValueError(f"{name!r} at index {index} must be {expected} ({time_format}); got {text!r}.")
    return seconds


def render_input_encoding(schema: Schema) -> tuple[list[str], set[str]]:
    """Return the code blocks that convert `X`, and the modules of the standard library that they need."""
    categories = {spec.name: list(spec.categories) for spec in schema.inputs if spec.categories is not None}
    time_formats = {spec.name: spec.time_format for spec in schema.inputs if spec.time_format}
    units = {spec.name: spec.unit for spec in schema.inputs if spec.unit}
    missing_codes = {spec.name: list(spec.missing_codes) for spec in schema.inputs if spec.missing_codes}
    modules = set()
    blocks = [
        render_list("columns = ", [spec.name for spec in schema.inputs]),
        _SELECT_COLUMNS_SOURCE,
        render_list("missing_number_markers = frozenset(", sorted(MISSING_NUMBER_MARKERS), ")"),
    ]
    if names := [name for name, labels in categories.items() if _PANDAS_MISSING_CATEGORIES.intersection(labels)]:
        blocks.append(_REJECT_AMBIGUOUS_NAN_TEMPLATE.format(names=names))
    if categories or schema.missing_markers:
        # Embed the reader's own functions, so that the exported code reads cells exactly as the model does.
        modules |= {"re", "unicodedata"}
        blocks += [_get_source(clean_text), _get_source(normalise_name), _get_source(match_categories)]
    if schema.missing_markers:
        blocks += [render_list("declared_markers = ", schema.missing_markers), _DECLARED_MARKERS_SOURCE]
    if categories:
        markers = render_list("missing_markers = frozenset(", sorted(MISSING_CATEGORY_MARKERS), ")")
        blocks += [render_dict("categories", categories), markers, _ONE_HOT_SOURCE]
    if time_formats:
        source = inspect.getsource(time_parsing)
        imports = [node for node in ast.parse(source).body if isinstance(node, ast.Import)]
        modules |= {alias.name for node in imports for alias in node.names}
        blocks.append("\n".join(source.splitlines()[imports[-1].lineno :]).strip())
        blocks += [_get_source(convert_times), render_dict("time_formats", time_formats), _TIME_SOURCE]
    blocks.append(_get_source(convert_numbers))
    if units:
        blocks.append(render_dict("units", units))
    blocks.append(_NUMBER_TEMPLATE.format(unit='units.get(name, "")' if units else '""', decimal=schema.decimal or "."))
    if missing_codes:
        blocks += [render_dict("missing_codes", missing_codes), _MISSING_CODES_SOURCE]
    return [*blocks, "X = np.column_stack([X[name] for name in columns])"], modules


def _get_source(function: Callable) -> str:
    return inspect.getsource(function).rstrip()
