"""Read Excel .xlsx workbooks."""

import bisect
import io
import re
import warnings
from typing import Any

import numpy as np
lazy import openpyxl
lazy from openpyxl.utils import range_boundaries

from nbperc.tables import limits
from nbperc.tables.cells import Cell, count_nonblank, infer_decimal_separator
from nbperc.tables.column import SourceFile
from nbperc.tables.formats.layout import HEAD_ROWS, detect_layout
from nbperc.tables.formats.row_profile import is_comment_row
from nbperc.tables.names import NameIndex
from nbperc.tables.sheet import Dialect, Sheet, build_sheet
from nbperc.utils.formatting import format_count, format_list, quote_text

# Keyed by row number, then by column number. It is sparse, so a distant cell allocates no empty rows or columns.
type Grid = dict[int, dict[int, Cell]]
type CellRange = tuple[int, int, int, int]  # The first column, first row, last column and last row.

_MERGED_RANGE = re.compile(rb"""mergeCell\s+ref=["']([A-Z]+\d+:[A-Z]+\d+)["']""")


def read_workbook(content: bytes, label: str, dialect: Dialect) -> Sheet:
    with warnings.catch_warnings(action="ignore"):  # openpyxl warns about unsupported styles and extensions.
        grid, merged_ranges, notes = _read_selected_worksheet(content, label, dialect)
    column_numbers = sorted({number for row in grid.values() for number in row})
    width = len(column_numbers)
    limits.check_shape(label, len(grid), width)
    rows = {number: [row.get(column, np.nan) for column in column_numbers] for number, row in grid.items()}
    head_stop = min(grid, default=0) + HEAD_ROWS + (dialect.header or 0)
    head_rows = [rows.get(number, []) for number in range(1, head_stop)]
    layout = detect_layout(head_rows, dialect, label)
    body_rows = {number: row for number, row in rows.items() if number > layout.data_start}
    comment_numbers = {
        number
        for number, row in body_rows.items()
        if len(grid[number]) == 1 and is_comment_row(row, width, is_first_column_text=layout.is_first_column_text)
    }
    data_rows = {number: row for number, row in body_rows.items() if number not in comment_numbers}
    _fill_merged_cells(data_rows, column_numbers, merged_ranges)
    if dialect.expected and data_rows:  # Retain empty rows, so that the predictions align with the file's rows.
        row_numbers = range(min(data_rows), max(data_rows) + 1)
        limits.check_shape(label, len(row_numbers), width)
        data_rows = {
            number: data_rows.get(number, [np.nan] * width) for number in row_numbers if number not in comment_numbers
        }
    notes += layout.notes
    if comment_numbers:
        notes.append(f"Skipped {format_count(len(comment_numbers), 'line')} of comments.")
    column_cells = [
        np.array(cells, object if str in set(map(type, cells)) else float)
        for cells in zip(*data_rows.values(), strict=True)
    ]
    source = SourceFile(
        label,
        decimal=dialect.decimal or infer_decimal_separator(head_rows[layout.data_start :]),
        is_decimal_explicit=bool(dialect.decimal),
        training_decimal=dialect.expected.decimal if dialect.expected else None,
    )
    return build_sheet(source, layout.names, column_cells, np.array(list(data_rows)), notes)


def _read_selected_worksheet(content: bytes, label: str, dialect: Dialect) -> tuple[Grid, list[CellRange], list[str]]:
    """Return the cells, merged ranges and notices of the requested worksheet, or the first visible one with a table."""
    workbook = openpyxl.load_workbook(io.BytesIO(content), read_only=True)
    titles = [worksheet.title for worksheet in workbook.worksheets]
    # A test file with a single worksheet need not use the training file's worksheet name.
    requested = None if dialect.expected and len(titles) == 1 else dialect.sheet
    if requested is not None:
        candidates = [titles[NameIndex(titles).resolve_index(requested, "sheet", label)]]
    else:
        candidates = [title for title in titles if workbook[title].sheet_state == "visible"]
    grids = {}
    for title in candidates:
        grids[title], formula_cells = _read_grid(workbook[title])
        if formula_cells:
            cached_workbook = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
            _insert_formula_results(grids[title], formula_cells, cached_workbook[title], label)
        if sum(len(row) > 1 for row in grids[title].values()) > 1:
            break
    else:
        title = max(grids, key=lambda candidate: len(grids[candidate]))
    notes = []
    if requested is None and (other_titles := [other for other in titles if other != title]):
        notes.append(f"Read the sheet {quote_text(title)}; --sheet chooses another: {format_list(other_titles)}.")
    return grids[title], _read_merged_ranges(workbook[title]), notes


def _read_merged_ranges(worksheet: Any) -> list[CellRange]:
    # openpyxl omits them in read-only mode. Its normal mode loads every worksheet and allocates each merged cell.
    with worksheet._get_source() as source:
        return [range_boundaries(reference.decode()) for reference in _MERGED_RANGE.findall(source.read())]


def _fill_merged_cells(rows: dict[int, list[Cell]], column_numbers: list[int], merged_ranges: list[CellRange]) -> None:
    """Copy the value of each range that starts in the data `rows` to its other cells, except into empty columns."""
    if not merged_ranges:
        return
    row_numbers = sorted(rows)
    column_indices = {
        number: index
        for index, number in enumerate(column_numbers)
        if any(count_nonblank([row[index]]) for row in rows.values())
    }
    for first_column, first_row, last_column, last_row in merged_ranges:
        if first_row not in rows or first_column not in column_indices:
            continue
        value = rows[first_row][column_indices[first_column]]
        if count_nonblank(rows[first_row]) == 1:  # A section title that spans the table is not a value of each column.
            last_column = first_column
        indices = [index for number, index in column_indices.items() if first_column <= number <= last_column]
        for number in row_numbers[bisect.bisect_left(row_numbers, first_row) : bisect.bisect(row_numbers, last_row)]:
            for index in indices:
                rows[number][index] = value


def _read_grid(worksheet: Any) -> tuple[Grid, set[tuple[int, int]]]:
    """Return the non-blank cells, and the `(row, column)` of those that are formulas."""
    worksheet.reset_dimensions()  # Some programs write incorrect dimensions.
    grid: Grid = {}
    formula_cells = set()
    for row in worksheet.iter_rows():
        for cell in row:
            if cell.value is not None and count_nonblank([value := _get_cell_value(cell)]):
                grid.setdefault(cell.row, {})[cell.column] = value
                if cell.data_type == "f":
                    formula_cells.add((cell.row, cell.column))
    return grid, formula_cells


def _insert_formula_results(grid: Grid, formula_cells: set[tuple[int, int]], cached_worksheet: Any, label: str) -> None:
    """Replace the formulas in `grid` with the results that the spreadsheet program saved."""
    cached_worksheet.reset_dimensions()
    for row, cells in enumerate(cached_worksheet.iter_rows(), 1):
        for column, cell in enumerate(cells, 1):
            if (row, column) not in formula_cells:
                continue
            if cell.value is not None or cell.data_type != "n":
                grid[row][column] = np.nan if cell.value is None else _get_cell_value(cell)
            elif re.search(r"[A-Z]\$?\d|\(", str(grid[row][column])):  # Without a reference or a call, it is text.
                raise ValueError(
                    f"{label}, cell {cell.coordinate} has a formula without a saved result. "
                    "Open the workbook in a spreadsheet program, and save it."
                )
        if row in grid and not count_nonblank(list(grid[row].values())):
            del grid[row]


def _get_cell_value(cell: Any) -> Cell:
    value = cell.value
    if isinstance(value, bool):
        return str(value).upper()
    return float(value) if isinstance(value, int | float) else str(value)
