"""Convert columns of dates and durations to seconds, and find the column that orders a table's rows in time."""

import contextlib
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from nbperc.preprocessing.splitting import is_time_ordered
from nbperc.tables import roles
from nbperc.tables.cells import CellType, classify_cell, format_cell, parse_number
from nbperc.tables.column import Column, ColumnType
from nbperc.tables.sheet import Sheet
from nbperc.tables.time_parsing import DATE_FORMATS, SECONDS_PER_DAY, parse_date, parse_duration, split_timestamp
from nbperc.utils.formatting import quote_text

_SAMPLE_SIZE = 200
_ISO_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d.*")
_TIME_OF_DAY = re.compile(r"\s*([01]?\d|2[0-4]):")
_DURATION_NAME = re.compile(r"(?i:dur(ation|ée)|dauer|length|(?<![a-z])(lap|pace|wait|delay|run[\W_]?time))")
_CALENDAR_FIELDS = ("year", "month", "day", "hour", "minute", "second")


@dataclass(frozen=True, eq=False)
class TimeAxis:
    """Each row's time, and the columns that it was read from."""

    columns: tuple[Column, ...]
    times: NDArray


def _parse_distinct(parse: Callable[[str], float], texts: Sequence[str]) -> NDArray:
    codes, distinct_texts = pd.factorize(np.array(texts, object))
    return np.array([parse(text) for text in distinct_texts], float)[codes]


def parse_seconds(column: Column, time_format: str) -> NDArray:
    """Return each cell's seconds, or NaN if it is missing or invalid."""
    codes, cells = column.factorised
    seconds = np.full(len(cells) + 1, np.nan)
    if time_format in DATE_FORMATS and len(cells) > _SAMPLE_SIZE and _ISO_TIMESTAMP.fullmatch(str(cells[0])):
        with contextlib.suppress(ValueError, TypeError):  # Fast path for the most common format.
            timestamps = pd.to_datetime(cells, format="ISO8601", utc=True, cache=False).tz_localize(None)
            seconds[:-1] = (timestamps.to_numpy() - np.datetime64(0, "s")) / np.timedelta64(1, "s")
            return seconds[codes]
    texts = list(map(format_cell, cells))
    if time_format not in DATE_FORMATS:
        seconds[:-1] = [parse_duration(text, time_format) for text in texts]
    elif texts:
        dates, clocks = zip(*map(split_timestamp, texts), strict=True)
        seconds[:-1] = _parse_distinct(partial(parse_date, time_format=time_format), dates)
        seconds[:-1] += _parse_distinct(lambda clock: parse_duration(clock) if clock else 0, clocks)
    return seconds[codes]


def convert_to_seconds(column: Column, time_format: str) -> Column:
    """Return a numeric column of seconds. Raise ValueError for a cell that is neither missing nor a valid time."""
    seconds = parse_seconds(column, time_format)
    for index in np.flatnonzero(np.isnan(seconds)):
        if not _is_missing(text := format_cell(column.cells[index])):
            expected = "a date in the column's format" if time_format in DATE_FORMATS else "a duration such as 1:02:03"
            raise column.make_error(int(index), f"{quote_text(text)} is not {expected}. Correct or empty the cell.")
    return replace(column, cells=seconds)


def _is_missing(text: str) -> bool:
    return text == "NaT" or classify_cell(text) in (CellType.BLANK, CellType.MISSING)


def _sample_texts(column: Column) -> list[str]:
    cells = column.factorised[1]
    return [text for text in map(format_cell, cells[:: 1 + len(cells) // _SAMPLE_SIZE]) if not _is_missing(text)]


def has_durations(column: Column, sheet: Sheet, is_only_input: bool = False) -> bool:
    """Return whether the column holds durations. Times of day count, unless they say when each row was recorded."""
    if column.cells.dtype != object or column.data_type == ColumnType.EMPTY:
        return False
    texts = _sample_texts(column)
    if not texts or any(np.isnan(parse_duration(text)) for text in texts):
        return False
    if not any(classify_cell(text) == CellType.DATE for text in texts):  # Each has one unit, as in 45 min and 2 h.
        return column.is_numeric and len({number.unit for text in texts if (number := parse_number(text))}) > 1
    if is_only_input or not _has_times_of_day(column):
        return True
    if roles.has_time_name(column) and any(map(has_calendar_dates, sheet.columns)):
        return False
    return _order_clock_times(parse_seconds(column, infer_time_format(column))) is None


def _has_times_of_day(column: Column) -> bool:
    return not _DURATION_NAME.search(column.name) and all(_TIME_OF_DAY.match(text) for text in _sample_texts(column))


def has_calendar_dates(column: Column) -> bool:
    """Return whether the column has dates, rather than only times of day or durations."""
    if column.cells.dtype != object or column.data_type != ColumnType.DATE:
        return False
    texts = _sample_texts(column)
    return 2 * sum(np.isnan(parse_duration(text)) for text in texts) > len(texts)


def infer_time_format(column: Column) -> str:
    """Return the format that reads the most cells. Of equals, prefer one that is ordered, then the shortest span."""
    if not has_calendar_dates(column):
        has_hours = any(str(cell).count(":") > 1 for cell in column.factorised[1])
        return "m:s" if has_hours else "h:m"  # Beside 1:02:03, 59:30 is in minutes.
    texts = _sample_texts(column)
    if all(re.match(r"\s*\d{4}|\D*$", text) for text in texts):
        return "ymd"
    dates = [split_timestamp(format_cell(cell))[0] for cell in column.factorised[1]]
    distinct_dates = list(dict.fromkeys(dates))

    def rank_format(time_format: str) -> tuple[int, bool, float]:
        seconds = np.array([parse_date(date, time_format) for date in distinct_dates])
        seconds = seconds[seconds == seconds]
        steps = np.diff(seconds)
        is_unordered = bool((steps < 0).any() and (steps > 0).any())
        return -len(seconds), is_unordered, np.ptp(seconds) if len(seconds) else 0

    has_points = any(re.match(r"\s*\d+\.\d+\.", text) for text in texts)  # 1.2.2024 is day-first by convention.
    return min(("dmy", "mdy", "ymd") if has_points else DATE_FORMATS, key=rank_format)


def _order_clock_times(seconds: NDArray) -> NDArray | None:
    """Return the times of day as an ordered series, or None. A fall by over 12 hours may be the start of a day."""
    steps = np.diff(pd.Series(seconds).ffill().to_numpy(), prepend=np.nan)
    unwrapped = seconds + SECONDS_PER_DAY * np.cumsum(steps < -SECONDS_PER_DAY / 2)
    return next(filter(is_time_ordered, [seconds, unwrapped]), None)


def _generate_time_axes(columns: list[Column], only_input: Column | None) -> Iterator[TimeAxis]:
    """Yield the candidates for the time axis, the most reliable first."""
    text_columns = [column for column in columns if column.cells.dtype == object]
    time_columns = [column for column in text_columns if column.data_type == ColumnType.DATE]
    date_columns = [column for column in time_columns if has_calendar_dates(column)]
    clock_axes = [
        TimeAxis((column,), parse_seconds(column, infer_time_format(column)))
        for column in time_columns
        if column not in date_columns and (roles.has_time_name(column) or _has_times_of_day(column))
    ]
    for column in date_columns:
        seconds = parse_seconds(column, infer_time_format(column))
        for clock in clock_axes:
            if not (seconds % SECONDS_PER_DAY > 0).any() and is_time_ordered(timestamps := seconds + clock.times):
                yield TimeAxis((column, *clock.columns), timestamps)
        yield TimeAxis((column,), seconds)
    for clock in clock_axes:
        if clock.columns[0] is not only_input and (series := _order_clock_times(clock.times)) is not None:
            yield TimeAxis(clock.columns, series)

    numeric_columns = [column for column in columns if column is not only_input]
    by_name = {column.name.lower(): column for column in numeric_columns if column.cells.dtype != object}
    fields = [by_name[name] for name in _CALENDAR_FIELDS if name in by_name]
    if len(fields) > 1:  # Sort by year, then by month, and so on. No field but the first exceeds 366.
        sort_keys = np.polyval([column.cells.astype(float) for column in fields], 400)  # type: ignore[arg-type]
        if is_time_ordered(sort_keys):
            yield TimeAxis(tuple(fields), sort_keys)
    for column in numeric_columns:
        if roles.has_numeric_dates(column) or (roles.may_hold_times(column) and is_time_ordered(column.numbers)):
            yield TimeAxis((column,), column.numbers)


def find_time_axis(columns: list[Column], only_input: Column | None) -> TimeAxis | None:
    """Return the first time axis among `columns` that is ordered, or else the first with dates, or else None.

    Unless it holds dates, `only_input` is the argument of a curve y(t), and not a time axis.
    """
    fallback = None
    for axis in _generate_time_axes(columns, only_input):
        if is_time_ordered(axis.times):
            return axis
        if fallback is None and not np.isnan(axis.times).all():
            fallback = axis
    return fallback
