"""Assign roles to columns: target, input, or excluded (row indices, identifiers, dates and free text)."""

import itertools
import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from nbperc.tables import limits
from nbperc.tables.column import Column, ColumnType
from nbperc.tables.sheet import Sheet, Task
from nbperc.utils.formatting import format_list, quote_text

type ColumnSelector = str | int | Iterable[str | int] | None

_INDEX_NAME = re.compile(r"Unnamed: \d+(\.\d+)?( \(\d+\))?|level_0|\.\.\.1|rownames")  # Written by pandas or R.
_IDENTIFIER_NAME = re.compile(r"(?i:(.*[\W_])?(id|uuid)|index|id[\W_].*)|.*[a-z]I[dD]")
_COUNTER_NAME = re.compile(
    r"(.*[\W_])?(#|n[or°º]?|num|number|index|idx|row|line|count(er)?|obs|case|record|sample|specimen|serial)\.?",
    re.IGNORECASE,
)
# Quantities that are valid inputs even if they increase in steps of 1.
_MEASUREMENT_NAME = re.compile(
    r"[xt]\d*|(.*[\W_])?(time|second|minute|hour|day|week|month|year|age|step|cycle|dose|level|size"
    r"|temp(erature)?|pressure|speed|velocity|rpm|load|force|volt(age)?|current|power|freq(uency)?|wavelength|angle"
    r"|length|width|height|depth|distance|thickness|diameter|area|volume|mass|weight|conc(entration)?|humidity"
    r"|price|cost|income|salary|score|percent|rate|duration)s?([\W_].*)?"
    r"|.*[\W_]([mckµn]m|[mk]g|ml|ms|k?hz|[km]?pa|deg|pct)\W?|.*[%°].*",
    re.IGNORECASE,
)
# Things that are numbered. In the plural, or after "per", they are counted instead.
_ENTITY_NAME = re.compile(
    r"(patient|subject|participant|respondent|person|customer|client|user|student|employee|animal|specimen|ticket"
    r"|invoice|account)([\W_]?(#|n[or]|num|number|code)\.?)?",
    re.IGNORECASE,
)
_DATE_NAME = re.compile(
    r"(?i:(.*[\W_])?((?<!to.)date(time)?|datum|fecha|timestamp|created[\W_](at|on))([\W_].*)?)|.*[a-z](?<!To)Date"
)
# The whole name, apart from a unit: "reaction time" and "age" are measurements.
_TIME_NAME = re.compile(
    r"(t|(?i:((unix|epoch|elapsed|utc|gps)[\W_]?)?(time|zeit|temps|tiempo)([\W_]?ste?a?m?p)?|ts|epoch|elapsed"
    r"|year|yr|jahr|année|año|quarter|month|week|day|hour|minute|second)s?)"
    r"(?i:[\W_]+([mnuµ]?s|sec(ond)?s?|min(ute)?s?|h|hours?|d|days?|utc)\W?)?"
)
_CLASS_NAME = re.compile(r"(.*[\W_])?(class|label|category|type|digit|species|group)", re.IGNORECASE)
MIN_SAMPLE_SIZE = 10  # Fewer values may be consecutive, or all distinct, by chance.
_MAX_INFERRED_CLASSES = 12
_MAX_INFERRED_LIBSVM_CLASSES = 100


def select_columns(sheet: Sheet, selector: ColumnSelector) -> list[Column]:
    """Return the selected columns. A string is split at commas, unless it matches a column name as it is."""
    selected = []
    for item in [selector] if isinstance(selector, str | int) else selector or []:
        for name in [item] if sheet.names.find_matches(str(item)) else str(item).split(","):
            selected += _find_matrix_columns(sheet, str(name)) or [sheet.get_column(name)]
    return list(dict.fromkeys(selected))


def _find_matrix_columns(sheet: Sheet, variable: str) -> list[Column]:
    """Return the columns t1, t2, ... that were read from a matrix variable t."""
    if sheet.has_header or sheet.names.find_matches(variable) or not variable.isidentifier():
        return []
    pattern = re.compile(rf"{re.escape(variable)}\d+", re.IGNORECASE)
    return [column for column in sheet.columns if column.is_named and pattern.fullmatch(column.name)]


def get_default_targets(sheet: Sheet, dropped: list[Column]) -> list[Column]:
    """Return the targets that the file format declares, or else the last column."""
    columns = [column for column in sheet.columns if column not in dropped]
    declared = [column for column in columns if column.name in sheet.targets]
    return declared or [column for column in columns if not _is_annotation_column(column, sheet)][-1:]


def _is_annotation_column(column: Column, sheet: Sheet) -> bool:
    """Return whether the column has no name in the header and is mostly empty."""
    if column.is_named or not sheet.has_header:
        return False
    return 2 * column.nonblank_count < len(sheet)


def get_exclusion_reason(column: Column, sheet: Sheet, is_only_input: bool) -> str | None:
    """Return why the column is not used as an input, or None if it is used."""
    if sheet.targets and not sheet.has_header and column.is_numeric:
        return None  # The file format declares it as an input.
    if column.data_type == ColumnType.EMPTY:
        return "it is empty"
    leading_unnamed = itertools.takewhile(lambda candidate: not candidate.is_named, sheet.columns)
    if sheet.has_header and (_INDEX_NAME.fullmatch(column.name) or column in leading_unnamed):
        if not column.is_numeric or _is_integer_or_text(column):
            return "it is a row index"
    elif _is_annotation_column(column, sheet):
        return "it has no name and few values"
    if column.data_type == ColumnType.DATE or (
        has_numeric_dates(column) and not (is_only_input and _has_epoch_times(column))
    ):
        return "it holds dates or times"
    if is_only_input:
        return None
    is_identifier = _IDENTIFIER_NAME.fullmatch(column.name) and _is_integer_or_text(column)
    if is_identifier and 2 * column.distinct_count > len(sheet):
        return "it is an identifier"
    if column.is_text:
        return "its text is unique in most rows" if _is_mostly_unique(column) else None
    is_first = column is sheet.columns[0]
    has_enough_rows = len(sheet) >= MIN_SAMPLE_SIZE
    has_counter_name = (is_first or has_enough_rows) and bool(_COUNTER_NAME.fullmatch(column.name))
    may_be_counter = has_counter_name or (is_first and has_enough_rows and not has_measurement_name(column))
    if may_be_counter and _is_row_counter(column, has_counter_name):
        return "it is a row counter"
    return None


def has_measurement_name(column: Column) -> bool:
    return bool(_MEASUREMENT_NAME.fullmatch(column.name)) or has_time_name(column)


def has_time_name(column: Column) -> bool:
    return bool(_TIME_NAME.fullmatch(column.name) or _DATE_NAME.fullmatch(column.name))


def has_entity_name(column: Column) -> bool:
    """Return whether the name is that of a numbered thing, such as "patient" or "order_id"."""
    is_identifier = _IDENTIFIER_NAME.fullmatch(column.name) and column.name.lower() != "index"
    return bool(is_identifier or _ENTITY_NAME.fullmatch(column.name))


def _is_mostly_unique(column: Column) -> bool:
    """Return whether the values average under two rows each, too few to learn from. Small tables need 90% distinct."""
    min_fraction = 0.5 if column.distinct_count >= 3 * MIN_SAMPLE_SIZE else 0.9
    return column.distinct_count >= MIN_SAMPLE_SIZE and column.distinct_count > min_fraction * column.nonblank_count


def has_numeric_dates(column: Column) -> bool:
    """Return whether the column has a date-like name, and serial dates from 1954 to 2064, YYYYMMDD or Unix times."""
    return bool(_DATE_NAME.fullmatch(column.name)) and (
        _is_within_range(column, 20_000, 60_000) or _has_compact_dates(column) or _has_epoch_times(column)
    )


def _has_epoch_times(column: Column) -> bool:
    """Return whether all values are Unix times from 2000 to 2039, in seconds or in ms, µs or ns."""
    return any(_is_within_range(column, 9.46e8 * scale, 2.2e9 * scale) for scale in (1, 1e3, 1e6, 1e9))


def _has_compact_dates(column: Column) -> bool:
    """Return whether all values have the form YYYYMMDD."""
    if not _is_within_range(column, 19_000_101, 21_001_231):
        return False
    month, day = np.divmod(column.cells % 10_000, 100)
    return not ((month < 1) | (month > 12) | (day < 1) | (day > 31) | (day % 1 > 0)).any()


def may_hold_times(column: Column) -> bool:
    """Return whether the name or the range of a numeric column suggests times."""
    if has_time_name(column):
        try:
            return column.is_numeric and column.numbers is not None
        except ValueError:
            return False
    if column.cells.dtype == object or not column.cells[0] >= 36_526:
        return False
    has_date_values = is_in_serial_date_range(column) or _has_compact_dates(column) or _has_epoch_times(column)
    return has_date_values and not (
        has_entity_name(column) or has_measurement_name(column) or _COUNTER_NAME.fullmatch(column.name)
    )


def is_in_serial_date_range(column: Column) -> bool:
    """Return whether all values are integer serial dates from 2000 to 2039. They could equally be prices."""
    has_enough_rows = len(column.cells) >= MIN_SAMPLE_SIZE
    return has_enough_rows and _is_within_range(column, 36_526, 51_135) and _is_integer_or_text(column)


def _is_within_range(column: Column, low: float, high: float) -> bool:
    cells = column.cells
    if cells.dtype == object or cells[0] < low:  # The first cell rules out most columns without a scan.
        return False
    return bool(low <= np.fmin.reduce(cells) and np.fmax.reduce(cells) <= high)


def _is_integer_or_text(column: Column) -> bool:
    try:
        return not (column.numbers % 1 > 0).any()
    except ValueError:
        return True


def _is_row_counter(column: Column, has_counter_name: bool) -> bool:
    """Return whether the values number the rows. Under a name such as "No.", allow for deleted and sorted rows."""
    values = column.numbers
    if len(values) < 3 or values[0] % 1:
        return False
    if not has_counter_name:
        return values[0] in (0, 1) and bool((np.diff(values) == 1).all())
    steps = np.diff(np.sort(values))
    return bool((steps >= 1).all() and not (steps % 1).any() and (steps == 1).mean() > 0.75)


def is_one_hot(targets: list[Column]) -> bool:
    """Return whether each row has 1 in exactly one column, and 0 or −1 in the others."""
    if len(targets) < 2 or not all(column.is_numeric for column in targets):
        return False
    values = np.column_stack([column.numbers for column in targets])
    return bool(((values == 1).sum(axis=1) == 1).all() and np.isin(values, (1, 0, -1)).all())


def infer_task(targets: list[Column], sheet: Sheet, has_text_labels: bool) -> Task:
    if len(targets) > 1:
        return "classification" if is_one_hot(targets) else "regression"
    if has_text_labels:
        return "classification"
    (target,) = targets
    if target.unit or len(np.unique(target.numbers[: 10 * limits.MAX_CATEGORIES])) > limits.MAX_CATEGORIES:
        return "regression"
    values = np.sort(pd.unique(target.numbers))
    if (values % 1).any():
        return "regression"
    if len(values) <= 2:
        return "classification"
    if len(sheet) < 3 * len(values):  # Class labels repeat.
        return "regression"
    if _CLASS_NAME.fullmatch(target.name) and not sheet.is_sparse and len(values) <= limits.MAX_CATEGORIES:
        return "classification"
    is_nearly_consecutive = values[0] in (-1, 0, 1, 2, 3) and values[-1] - values[0] < 2 * len(values)
    max_classes = _MAX_INFERRED_LIBSVM_CLASSES if sheet.is_sparse else _MAX_INFERRED_CLASSES
    return "classification" if is_nearly_consecutive and len(values) <= max_classes else "regression"


def check_targets(
    targets: list[Column], dropped: list[Column], sheet: Sheet, is_explicit: bool, durations: list[Column]
) -> None:
    """Raise ValueError for unusable targets. `is_explicit` means that the user named them."""
    if not targets:
        raise ValueError(f"No column of {sheet.label} remains for the target.")
    if conflicts := [column.name for column in targets if column in dropped]:
        raise ValueError(f"{format_list(conflicts)} cannot be both a target and dropped.")
    for column in targets:
        reason = {ColumnType.EMPTY: "has no values", ColumnType.DATE: "holds dates"}.get(column.data_type)
        if column.is_text and not is_explicit and (2 * column.nonblank_count < len(sheet) or _is_mostly_unique(column)):
            reason = "holds free text or names rather than classes"
        if reason and column not in durations:
            raise ValueError(f"The target, {quote_text(column.name)} in {sheet.label}, {reason}. Specify --target.")
