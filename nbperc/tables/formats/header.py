"""Find the header among a file's first rows, and extract its column names."""

import itertools
import re
import statistics

from nbperc.tables.cells import CellType, Row, classify_cell, count_nonblank, format_cell, parse_number
from nbperc.tables.formats.row_profile import (
    MIN_COLUMN_SAMPLE_SIZE,
    SAMPLE_ROWS,
    RowProfile,
    is_caption_row,
    is_comment_row,
    is_units_row,
)
from nbperc.tables.formats.table_block import has_data_cells
from nbperc.tables.names import clean_text

_TARGET_NAME = re.compile(r"label|class|target|y", re.IGNORECASE)


def find_header(profile: RowProfile, first_data_index: int) -> int | None:
    """Return the index of the header row, which is at most `first_data_index`, or None if there is no header."""
    if not profile.typed_columns:
        return _find_text_table_header(profile, first_data_index)
    indices = [index for index in profile.nonblank_indices if index < first_data_index]
    prose_index = max((index for index in indices if _is_prose(profile, index)), default=-1)
    candidates = [index for index in indices if index >= prose_index and _is_header_candidate(profile, index)]
    has_full_candidate = any(
        count_nonblank(profile.rows[index]) >= profile.modal_nonblank_count for index in candidates
    )
    if not has_full_candidate and _is_numeric_header(profile, first_data_index):
        return first_data_index
    return max(candidates, key=lambda index: _score_header_candidate(profile, index), default=None)


def get_column_names(profile: RowProfile, header_index: int, row_above: Row) -> list[str]:
    names = [clean_text(format_cell(cell)) for cell in _strip_comment_prefix(profile, header_index)]
    if profile.is_space_delimited and profile.width == 1:
        return [" ".join(names)]
    if count_nonblank(row_above) > 1 and len(row_above) == len(names) and not is_caption_row(row_above):
        # A cell that is merged over two rows has its text in the upper row.
        names = [name or clean_text(format_cell(cell)) for name, cell in zip(names, row_above, strict=True)]
    return names


def _find_text_table_header(profile: RowProfile, first_index: int) -> int | None:
    """Find the header of a table with only text columns: the row whose values do not recur below it."""
    if 2 * profile.count_recurring_values(first_index) > len(profile.text_columns):
        return None
    header_index = first_index
    # A title that contains delimiters can be as wide as the header, so also test the following rows.
    for index in profile.nonblank_indices[profile.nonblank_indices.index(first_index) + 1 :]:
        if (
            profile.count_recurring_values(index)
            or profile.count_unknown_categories(index) < 2
            or count_nonblank(profile.rows[index]) < profile.modal_nonblank_count
        ):
            break
        header_index = index
    return header_index


def _is_prose(profile: RowProfile, index: int) -> bool:
    """Detect a sentence above space-delimited data. The lines before it are also preamble, whatever their width."""
    row = profile.rows[index]
    return (
        profile.is_space_delimited
        and len(row) > profile.width > 1
        and not is_comment_row(row, profile.width, is_space_delimited=True)
        and not profile.is_subheader_row(row)
        and not has_data_cells(row, is_space_delimited=True)
    )


def _is_header_candidate(profile: RowProfile, index: int) -> bool:
    row = _strip_comment_prefix(profile, index)
    is_one_cell_short = len(row) == profile.width - 1  # R writes no name for its column of row names.
    has_row_names = is_one_cell_short and (0 in profile.text_columns or profile.rows[index + 1][:1] == ["1"])
    if profile.is_space_delimited and profile.width > 1 and len(row) != profile.width and not has_row_names:
        return False
    if is_caption_row(profile.rows[index]) and len(row) != profile.width:
        return False
    if profile.is_space_delimited and str(row[0]).endswith(":") and all(map(parse_number, row[1:])) and row[1:]:
        return False  # A setting, such as "Rows: 30".
    mismatch_count = profile.count_type_mismatches(["", *row] if is_one_cell_short else row)
    has_fractions = any(
        classify_cell(cell) == CellType.NUMBER and not format_cell(cell).strip().isdecimal() for cell in row
    )
    is_data = has_fractions or (
        mismatch_count == 1 and (profile.count_recurring_values(index) > 0 or _has_numbers_in_range(profile, index))
    )
    return mismatch_count > 0 and not is_data and _count_names(row) >= min(2, profile.modal_nonblank_count)


def _has_numbers_in_range(profile: RowProfile, index: int) -> bool:
    """Return whether the row's numbers lie within their columns' ranges, so that its text cell is invalid data.

    A 0 must recur in its column, because it is also pandas' default column name.
    """
    row = profile.rows[index]
    columns = [
        (value, _parse_values(profile.get_cells_below(index, column)))
        for column in profile.find_number_columns(row)
        for value in _parse_values([row[column]])
    ]
    return bool(columns) and all(
        value in values_below or (value and min(values_below) < value < max(values_below))
        for value, values_below in columns
        if values_below
    )


def _score_header_candidate(profile: RowProfile, index: int) -> tuple:
    """Return a sort key that prefers the most complete row.

    Ties go to the row after the last blank line, and then to the last row that clearly holds names.
    """
    row = _strip_comment_prefix(profile, index)
    fits_width = not count_nonblank(row[profile.width :]) or profile.width == 1
    is_complete = _count_names(row) >= profile.modal_nonblank_count  # Outranks the units test: m, h, t may be names.
    distinct_count = len({format_cell(cell).strip() for cell in row} - {""}) + (not count_nonblank(row[:1]))
    blank_rows_above = index - profile.nonblank_indices.index(index)
    # A single text cell above numbers may be an invalid cell in the first data row.
    atypical_count = profile.count_type_mismatches(row) + profile.count_unknown_categories(index)
    has_names = atypical_count > 1 and not profile.count_recurring_values(index)
    prefers_last = profile.is_space_delimited or (has_names and not is_units_row(row, 0.5))
    return (
        fits_width,
        not is_caption_row(row),
        is_complete,
        not is_units_row(row, 1),
        min(distinct_count, profile.width),
        blank_rows_above,
        index if prefers_last else -index,
    )


def _is_numeric_header(profile: RowProfile, index: int) -> bool:
    """Detect numbers used as column names, such as pandas' 0, 1, 2, or years, or wavelengths."""
    if _is_mixed_header(profile, index):
        return True
    row = profile.rows[index]
    values = _parse_values(row)
    steps = {round(second - first, 9) for first, second in itertools.pairwise(values)}
    if not steps or not (min(steps) > 0 or max(steps) < 0) or profile.count_recurring_values(index):
        return False
    if not (data_rows := [_parse_values(data_row) for data_row in profile.sample if data_row is not row]):
        return False
    if _is_pandas_default_header(profile, index, data_rows):
        return True
    has_text = any(classify_cell(cell) == CellType.TEXT for cell in row)
    monotonic_count = sum(data_row in (sorted(data_row), sorted(data_row)[::-1]) for data_row in data_rows)
    if 2 * monotonic_count >= len(data_rows):
        return False
    return len(values) >= 12 or (has_text and len(values) >= 3 and len(steps) == 1)


def _is_pandas_default_header(profile: RowProfile, index: int, data_rows: list[list[float]]) -> bool:
    """Detect the header 0, 1, 2, ... With fewer columns, more evidence is required that the row is not data."""
    row = profile.rows[index]
    values = _parse_values(row)
    if values != list(range(len(values))):
        return False
    if any("." in format_cell(cell) or classify_cell(cell) == CellType.MISSING for cell in row):
        return False
    if len(values) > 3 or not count_nonblank(row[:1]):
        return True
    if len(values) == 3:
        return any(not value.is_integer() for data_row in data_rows for value in data_row)
    # (0, 1) may also be the first point of a curve, or a data row whose values are integers by chance.
    first_column = [0, *_parse_values(profile.get_cells_below(index, 0))]
    is_curve = all(first < second for first, second in itertools.pairwise(first_column))
    columns = (profile.get_cells_below(index, column)[:SAMPLE_ROWS] for column in profile.typed_columns)
    has_fractions = any(all(re.search("[.,]", format_cell(cell)) for cell in cells) for cells in columns)
    return len(data_rows) > 2 and has_fractions and not is_curve


def _is_mixed_header(profile: RowProfile, index: int) -> bool:
    """Detect a header such as 450, 520, species, in which both text and numbers are atypical of their columns."""
    row = profile.rows[index]
    number_columns = profile.find_number_columns(row)
    if not number_columns or profile.count_recurring_values(index):
        return False
    if not (profile.count_type_mismatches(row) or profile.count_unknown_categories(index)):
        return False
    values = _parse_values([row[column] for column in number_columns])
    are_integers = all(format_cell(row[column]).strip().isdecimal() for column in number_columns)
    is_increasing = len(values) > 1 and values == sorted(set(values))
    if are_integers and is_increasing and any(_TARGET_NAME.fullmatch(format_cell(cell).strip()) for cell in row):
        return True
    columns = [_parse_values(profile.get_cells_below(index, column)[:50]) for column in number_columns]
    if len(set(values)) < len(values) or min(map(len, columns)) < MIN_COLUMN_SAMPLE_SIZE:
        return False
    if are_integers and all(sum(map(float.is_integer, column)) < len(column) / 4 for column in columns):
        return True
    return is_increasing and all(
        not min(column) <= value <= max(column) for value, column in zip(values, columns, strict=True)
    )


def has_atypical_numbers(profile: RowProfile, index: int) -> bool:
    """Return whether row `index` consists of distinct numbers, such as wavelengths, none of which fits its column."""
    row = profile.rows[index]
    columns = profile.find_number_columns(row)
    values = _parse_values([row[column] for column in columns])
    if len(set(values)) < max(2, count_nonblank(row)):
        return False
    steps = {round(second - first, 9) for first, second in itertools.pairwise(values)}
    is_monotonic = min(steps) > 0 or max(steps) < 0
    are_years = all(value.is_integer() and 1900 <= value <= 2100 for value in values)
    is_progression = len(steps) == 1 and len(values) >= (3 if are_years else 4)
    if is_progression and any(_has_constant_step(_parse_values(other)) for other in profile.sample if other is not row):
        is_progression = False
    for column, value in zip(columns, values, strict=True):
        values_below = _parse_values(profile.get_cells_below(index, column)[:50])
        if len(values_below) < 3 or value in values_below or _is_series_start(value, values_below):
            return False
        low, high = min(values_below), max(values_below)
        distance = max(low - value, value - high)
        is_distant = distance > (high - low) * max(3, 60 / len(values_below))  # Few values understate the range.
        is_only_integer = (
            format_cell(row[column]).strip().isdecimal()
            and len(values_below) >= MIN_COLUMN_SAMPLE_SIZE
            and sum(map(float.is_integer, values_below)) < len(values_below) / 5
        )
        is_name = is_only_integer and (distance > 0 or (is_monotonic and len(values) > 2))
        if not (is_progression or is_name or (is_distant and (is_monotonic or value.is_integer()))):
            return False
    return True


def _has_constant_step(values: list[float]) -> bool:
    return len({round(second - first, 9) for first, second in itertools.pairwise(values)}) == 1


def _is_series_start(value: float, values_below: list[float]) -> bool:
    """Return whether `value` is the first term of a sorted or smooth series, such as an initial condition."""
    steps = [second - first for first, second in itertools.pairwise(values_below)]
    first_step = values_below[0] - value
    if all(step * first_step > 0 for step in steps):
        return True
    is_smooth = 10 * statistics.median(map(abs, steps)) < max(values_below) - min(values_below)
    return is_smooth and abs(first_step) <= 2 * max(map(abs, steps))


def _count_names(row: Row) -> int:
    """Count the non-blank cells, plus a blank first cell, which is the name of an index column."""
    return count_nonblank(row) + (not count_nonblank(row[:1]))


def _parse_values(cells: Row) -> list[float]:
    """Return the values of the numeric cells, preferring a decimal point where a cell is ambiguous."""
    numbers = filter(None, map(parse_number, cells))
    return [(number.comma if number.point is None else number.point) or 0.0 for number in numbers]


def _strip_comment_prefix(profile: RowProfile, index: int) -> Row:
    """Return row `index` without the "#" that `numpy.savetxt` writes before a header, or a label such as "Data:"."""
    first_cell, *other_cells = profile.rows[index]
    if profile.is_space_delimited and first_cell in ("#", "%") and len(other_cells) >= profile.width:
        return other_cells
    is_label = profile.is_space_delimited and str(first_cell).endswith(":") and len(other_cells) == profile.width
    if is_label and profile.is_above_data(index):
        return other_cells
    return [re.sub("^# (?!of )", "", format_cell(first_cell)), *other_cells]
