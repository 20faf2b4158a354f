"""Readers for label, run, event and coordinate files. Columns that are not recognised are ignored."""

import re
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from nbperc.fmri.splits import find_constant_segments
from nbperc.kernels.arrays import Array
from nbperc.tables.column import Column
from nbperc.tables.files import read_sheet
from nbperc.tables.names import normalise_name
from nbperc.tables.sheet import Dialect, Sheet
from nbperc.utils.formatting import format_list

_MISSING_CONDITIONS = "", "n/a"

# Patterns for column names.
_TRIAL_TYPE_PATTERN = r"trial[_ ]?types?"
_LABEL_PATTERN = rf"{_TRIAL_TYPE_PATTERN}|(label|condition|cond|target|class|stimulus|stim|category|y)s?"
_RUN_PATTERN = r"(run|chunk|session|sess?|subject|sub)s?([_ ]?(id|number|no))?"
_REGION_PATTERN = r"(region|name|roi|label)s?"
_SECONDS_SUFFIX_PATTERN = r"s?([_ ]?[(\[]?(s|secs?|seconds)[)\]]?)?"

# A line has several columns if it has a delimiter, or a space and either a number at one end or the word "run".
_MULTI_COLUMN_LINE_PATTERN = r"[,;|]| .*\d\W*$|^\d+ |\bruns?\b.* | runs?$"


def _find_columns(sheet: Sheet, name_pattern: str) -> list[Column]:
    return [column for column in sheet.columns if re.fullmatch(name_pattern, column.name, re.IGNORECASE)]


def _format_column_names(sheet: Sheet) -> str:
    return f"Its columns are {format_list(sheet.names.names, 12)}."


def read_design_file(path: Path) -> Sheet:
    """Read a label or event file. In a one-column list of labels such as "left hand", a space is not a delimiter."""
    try:
        sheet = read_sheet(path, Dialect(delimiter="\t"))
    except ValueError:
        return read_sheet(path, Dialect())
    if len(sheet.columns) == 1:
        lines = [sheet.columns[0].name, *sheet.columns[0].categorical[1]]
        if not any(re.search(_MULTI_COLUMN_LINE_PATTERN, line, re.IGNORECASE) for line in lines):
            return sheet
    return read_sheet(path, Dialect())


def is_event_table(sheet: Sheet) -> bool:
    return bool(_find_columns(sheet, f"onset{_SECONDS_SUFFIX_PATTERN}"))


def extract_labels_and_runs(sheet: Sheet) -> tuple[Array, Array | None]:
    """Return the labels, and the run names or None.

    Columns are identified by name. Of two unnamed columns the first holds the labels, unless only the second has
    values that recur after an interruption, which run names cannot.
    """
    label_columns = _find_columns(sheet, _LABEL_PATTERN)
    run_columns = _find_columns(sheet, _RUN_PATTERN)
    index_columns = [column for column in sheet.columns if column.is_numeric and column.distinct_count == len(sheet)]
    other_columns = [column for column in sheet.columns if column not in label_columns + run_columns + index_columns]
    if not label_columns and not run_columns and len(other_columns) == 2:
        first, second = other_columns
        if _has_recurring_values(second) and not _has_recurring_values(first):
            first, second = second, first
        label_columns, run_columns = [first], [second]
    elif not label_columns:
        label_columns = other_columns
    elif other_columns and not run_columns:
        warnings.warn(
            f"{sheet.label} has no column named 'run', and its column {other_columns[0].name!r} is ignored.",
            stacklevel=2,
        )
    if len(label_columns) != 1:
        raise ValueError(
            f"Cannot identify the label column of {sheet.label}. Name it 'label', and name the run column 'run'. "
            + _format_column_names(sheet)
        )
    return label_columns[0].texts, _join_run_columns(run_columns) if run_columns else None


def _get_conditions(column: Column) -> Array:
    """Return each cell's text, or None if it is empty or n/a. In BIDS, "null" and "NA" are ordinary conditions."""
    conditions = column.texts
    for index in np.flatnonzero(pd.isna(conditions)):
        if isinstance(cell := column.cells[index], str) and cell.strip().lower() not in _MISSING_CONDITIONS:
            conditions[index] = cell.strip()
    return conditions


def _has_recurring_values(column: Column) -> bool:
    return len(find_constant_segments(column.texts)) > column.distinct_count


def _join_run_columns(columns: Sequence[Column]) -> Array:
    """Combine the columns into one name per row, such as "session/run"."""
    rows = zip(*map(_normalise_run_names, columns), strict=True)
    return np.array([None if None in row else "/".join(row) for row in rows], object)


def _normalise_run_names(column: Column) -> list[str | None]:
    """Replace equivalent spellings such as 1, 01 and 1.0 with the first one.

    Otherwise one run would count as several, and be split between the training and test sets.
    """
    first_spellings: dict[str | float, str] = {}
    return [name and first_spellings.setdefault(normalise_name(name), name) for name in column.texts]


def read_runs(path: Path) -> Array:
    sheet = read_sheet(path, Dialect())
    run_columns = _find_columns(sheet, _RUN_PATTERN)
    if not run_columns and len(sheet.columns) > 1:
        raise ValueError(f"Cannot identify the run column of {path}. Name it 'run'. {_format_column_names(sheet)}")
    return _join_run_columns(run_columns or sheet.columns)


def extract_events(sheet: Sheet, condition_column_name: str | None) -> pd.DataFrame:
    """Return the columns onset, duration and condition. Without any text column, the condition is "task"."""
    onset_columns = _find_columns(sheet, f"onset{_SECONDS_SUFFIX_PATTERN}")
    duration_columns = _find_columns(sheet, f"duration{_SECONDS_SUFFIX_PATTERN}")
    if not onset_columns or not duration_columns:
        raise ValueError(
            f"The event file {sheet.label} must have the columns onset and duration. {_format_column_names(sheet)}"
        )
    durations = duration_columns[0].numbers
    if (is_negative := durations < 0).any():
        raise duration_columns[0].make_error(int(is_negative.argmax()), "the duration is negative.")
    if condition_column_name:
        condition_columns = [sheet.get_column(condition_column_name)]
    else:
        condition_columns = _find_columns(sheet, _TRIAL_TYPE_PATTERN) or _find_columns(sheet, _LABEL_PATTERN)
    if len(condition_columns) > 1 or (not condition_columns and any(column.is_text for column in sheet.columns)):
        raise ValueError(
            f"{sheet.label} has no trial_type column. Select the condition column with --column. "
            + _format_column_names(sheet)
        )
    events = pd.DataFrame(
        {
            "onset": onset_columns[0].numbers,
            "duration": np.nan_to_num(durations),
            "condition": _get_conditions(condition_columns[0]) if condition_columns else "task",
        }
    ).dropna(subset="condition")
    if missing_onset_count := events["onset"].isna().sum():
        warnings.warn(f"Skipped the events in {sheet.label} that have no onset: {missing_onset_count}.", stacklevel=2)
    return events.dropna()


def read_coordinates(path: Path) -> pd.DataFrame:
    """Return the columns x, y and z, and region if the file names its rows."""
    sheet = read_sheet(path, Dialect())
    if sheet.has_header:
        matches_by_axis = [_find_columns(sheet, rf"(.*[\W_]|mni)?{axis}([\W_].*)?") for axis in "xyz"]
        axis_columns = [matches[0] for matches in matches_by_axis if len(matches) == 1]
    else:
        axis_columns = [column for column in sheet.columns if column.is_numeric]
    if len(axis_columns) != 3:
        raise ValueError(f"{path} must have three columns x, y and z in millimetres, and may have a name column.")
    for column in axis_columns:
        if (is_missing := np.isnan(column.numbers)).any():
            raise column.make_error(int(is_missing.argmax()), "the coordinate is missing.")
    if _find_columns(sheet, "t"):
        warnings.warn(
            f"The coordinates in {path} appear to come from a t-test. Scores on the frames used by that test "
            "are optimistically biased.",
            stacklevel=2,
        )
    coordinates = pd.DataFrame({axis: column.numbers for axis, column in zip("xyz", axis_columns, strict=True)})
    name_columns = _find_columns(sheet, _REGION_PATTERN) or [
        column for column in sheet.columns if column.is_text and column.distinct_count == len(sheet)
    ]
    if not name_columns:
        return coordinates
    return coordinates.assign(region=[name or str(number) for number, name in enumerate(name_columns[0].texts, 1)])
