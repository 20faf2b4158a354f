"""Detect a table's layout from a file's first rows: the column names and the first data row."""

from collections.abc import Sequence
from dataclasses import dataclass

from nbperc.tables.cells import CellType, Row, classify_cell, count_nonblank, format_cell
from nbperc.tables.formats.header import find_header, get_column_names, has_atypical_numbers
from nbperc.tables.formats.row_profile import RowProfile
from nbperc.tables.names import clean_text
from nbperc.tables.sheet import Dialect, ExpectedFormat
from nbperc.utils.formatting import format_count

HEAD_ROWS = 300  # The number of rows that readers pass to `detect_layout`.
_MAX_EXPECTED_HEADER_ROW = 50


@dataclass(frozen=True)
class Layout:
    names: list[str] | None  # None if there is no header.
    data_start: int  # The index of the first data row.
    width: int  # The most common number of cells per row.
    is_first_column_text: bool
    notes: list[str]


def detect_layout(rows: Sequence[Row], dialect: Dialect, label: str, is_space_delimited: bool = False) -> Layout:
    """Return the layout of `rows`. If `is_space_delimited`, titles have also been split into cells."""
    header_number = _find_expected_header(rows, dialect.expected) if dialect.header is None else dialect.header
    if not any(map(count_nonblank, rows)):
        raise ValueError(f"{label} is empty.")
    if header_number and not (1 <= header_number <= len(rows) and count_nonblank(rows[header_number - 1])):
        raise ValueError(f"{label} has no names in row {header_number}. Set --header to their row, or to 0 for none.")
    preamble_count = header_number - 1 if header_number else 0  # These rows say nothing about the table.
    profile = RowProfile([*[()] * preamble_count, *rows[preamble_count:]], is_space_delimited)
    notes = []
    first_data_index = profile.find_first_data_row()
    if header_number is None:
        header_index = find_header(profile, first_data_index)
        # In a model's input file, an outlier is data: a numeric header would have matched the training file's names.
        if header_index is None and not dialect.expected and has_atypical_numbers(profile, first_data_index):
            header_index = first_data_index
            notes.append(
                f"Read row {header_index + 1} as the header, because its numbers are unlike the values below. "
                "If it is data, specify --header 0."
            )
    else:
        header_index = header_number - 1 if header_number else None

    if header_index is None:
        names = None
        start = profile.find_headerless_start(first_data_index)
        if header_number is None:
            notes.append("Found no header, so the columns are column1, column2, ...")
    else:
        names = get_column_names(profile, header_index, rows[header_index - 1] if header_index else [])
        start = header_index + 1
        while start < len(rows) and profile.is_subheader_row(rows[start]):
            start += 1
        # A row of empty cells also receives a prediction.
        while dialect.expected and start > header_index + 1 and _is_row_of_empty_cells(rows[start - 1]):
            start -= 1
    if skipped_count := sum(count_nonblank(row) > 0 for row in rows[:start]) - (header_index is not None):
        skipped = format_count(skipped_count, "line")
        notes.append(f"Skipped {skipped} of titles or units; the data begin in row {start + 1}.")
    return Layout(names, start, profile.width, 0 not in profile.typed_columns, notes)


def _is_row_of_empty_cells(row: Row) -> bool:
    return len(row) > 1 and not count_nonblank(row)


def _find_expected_header(rows: Sequence[Row], expected: ExpectedFormat | None) -> int | None:
    """Return the 1-based row with the training file's names, 0 if known categories come first, and otherwise None."""
    if expected is None:
        return None
    has_seen_name = False
    for row_number, row in enumerate(rows[:_MAX_EXPECTED_HEADER_ROW], 1):
        cells = {clean_text(format_cell(cell)) for cell in row} - {""}
        known_names = [cell for cell in cells if expected.names.find_matches(cell)]
        has_text_name = any(classify_cell(cell) == CellType.TEXT for cell in known_names)
        # Numeric names may match data by chance, so they must be in row 1, and be numerous or match exactly.
        has_numeric_names = row_number == 1 and (len(known_names) > 3 or cells <= set(expected.names.names))
        if len(known_names) >= expected.input_count and (has_text_name or has_numeric_names):
            return row_number
        if cells and cells <= expected.categories and not has_seen_name:
            return 0
        has_seen_name |= has_text_name
    return None
