"""Infer the column types of a file's first rows, and classify single rows against them."""

import itertools
import re
import statistics
from collections import Counter
from collections.abc import Sequence

from nbperc.tables.cells import Cell, CellType, Row, classify_cell, count_nonblank, format_cell
from nbperc.tables.formats.table_block import find_trailing_block, has_data_cells

SAMPLE_ROWS = 20
MIN_COLUMN_SAMPLE_SIZE = 8  # The number of values needed to estimate a column's categories or range.
_UNIT = re.compile(
    r"[(\[].*[)\]]|.*[%°/²³µ$€£^].*|[kMGcdmnu]?(?:[mgsNJWVAKLlth]|Pa|Hz|Wh|Nm|mol|bar|Ohm)[23]?"
    r"|(?i:min|sec|hrs?|hours?|days?|years?|deg ?[CF]?|rad|rpm|pp[mb]|psi|in|ft|lbs?|dB|pcs|units?|usd|eur|[CF])"
)


def is_comment_row(row: Row, width: int, is_space_delimited: bool = False, is_first_column_text: bool = False) -> bool:
    """Detect a comment or a line of prose in or below a table. In a first column of text, prose may be a category."""
    first_cell = format_cell(row[0]).strip()
    is_full_row = is_first_column_text and not is_space_delimited and len(row) >= width
    if is_full_row and CellType.NUMBER in map(classify_cell, row[1:]):
        return False  # Data, even if the first cell is "# 7".
    if first_cell.startswith(("# ", "```")):
        return True
    if is_space_delimited:
        return len(row) != width and (first_cell.startswith("#") or (width > 1 and first_cell.endswith(":")))
    is_sentence = first_cell.count(" ") > 1 and (len(row) == 1 or not is_first_column_text)
    return (
        (is_sentence or ":" in first_cell)
        and width > 1
        and count_nonblank(row) == 1
        and classify_cell(first_cell) == CellType.TEXT
    )


def is_caption_row(row: Row) -> bool:
    first_cell = format_cell(row[0])
    return first_cell.strip().endswith(":") or first_cell.startswith(("# ", "```"))


def is_units_row(row: Row, min_fraction: float) -> bool:
    """Return whether at least `min_fraction` of the non-missing cells are unit symbols."""
    texts = [format_cell(cell).strip() for cell in row if classify_cell(cell) not in (CellType.BLANK, CellType.MISSING)]
    return bool(texts) and sum(bool(_UNIT.fullmatch(text)) for text in texts) >= min_fraction * len(texts)


class RowProfile:
    """Statistics of a file's first rows. Their later half is assumed to be data, unless a shorter table ends them.

    Attributes
    ----------
    nonblank_indices : list of int
        The indices of the rows that are not blank.
    modal_nonblank_count, width : int
        The most common numbers of non-blank cells and of all cells in a data row.
    sample : list of rows
        Up to `SAMPLE_ROWS` data rows.
    typed_columns : dict
        The cell type of each column of numbers, quantities or dates, by column index.
    text_columns : list of int
        The indices of the text columns.
    """

    def __init__(self, rows: Sequence[Row], is_space_delimited: bool) -> None:
        self.rows = rows
        self.is_space_delimited = is_space_delimited
        # Testing the first cell alone avoids a scan of most rows.
        self.nonblank_indices = [
            index for index, row in enumerate(rows) if count_nonblank(row[:1]) or count_nonblank(row)
        ]
        nonblank_rows = [rows[index] for index in self.nonblank_indices]
        assumed_width = 0 if is_space_delimited else 2
        table_rows = [row for row in nonblank_rows if not is_comment_row(row, assumed_width, is_space_delimited)]
        widths = list(map(len, table_rows))
        block = find_trailing_block(table_rows, widths, lambda row: has_data_cells(row, is_space_delimited))
        later_rows = (block or table_rows[len(table_rows) // 2 :])[-SAMPLE_ROWS:] or nonblank_rows[-1:]
        self.modal_nonblank_count = max(statistics.multimode(map(count_nonblank, later_rows)))
        self.sample = [row for row in later_rows if 2 * count_nonblank(row) > self.modal_nonblank_count]
        modal_widths = statistics.multimode(map(len, self.sample))
        self.width = len(nonblank_rows[0]) if len(nonblank_rows[0]) in modal_widths else min(modal_widths)
        self.typed_columns: dict[int, CellType] = {}
        self.text_columns: list[int] = []
        for column, cells in enumerate(itertools.zip_longest(*self.sample, fillvalue="")):
            counts = Counter(map(classify_cell, cells))
            cell_type = max((CellType.NUMBER, CellType.QUANTITY, CellType.DATE, CellType.TEXT), key=counts.__getitem__)
            if counts[cell_type] and cell_type == CellType.TEXT:
                self.text_columns.append(column)
            elif counts[cell_type]:
                self.typed_columns[column] = cell_type

    def count_type_matches(self, row: Row) -> tuple[int, int]:
        """Return how many cells in `typed_columns` match their column's type, and how many conflict with it."""
        match_count = mismatch_count = 0
        for column, column_type in self.typed_columns.items():
            cell_type = classify_cell(row[column]) if column < len(row) else CellType.BLANK
            match_count += cell_type in (column_type, CellType.NUMBER)
            mismatch_count += cell_type not in (column_type, CellType.NUMBER, CellType.BLANK, CellType.MISSING)
        return match_count, mismatch_count

    def count_type_mismatches(self, row: Row) -> int:
        return self.count_type_matches(row)[1]

    def count_recurring_values(self, index: int) -> int:
        """Count the cells of row `index` in `text_columns` that recur later in their column."""
        row, later_rows = self.rows[index], self.rows[index + 1 :]
        columns = [column for column in self.text_columns if column < len(row) and row[column]]
        return sum(
            any(column < len(later_row) and later_row[column] == row[column] for later_row in later_rows)
            for column in columns
        )

    def count_unknown_categories(self, index: int) -> int:
        """Count the text cells of row `index` that are not among the few categories of the column below them."""
        row = self.rows[index]
        columns = (
            (row[column], self.get_cells_below(index, column)) for column in self.text_columns if column < len(row)
        )
        return sum(
            classify_cell(cell) == CellType.TEXT
            and cell not in cells_below
            and len(cells_below) >= max(MIN_COLUMN_SAMPLE_SIZE, 2 * len(set(cells_below)))
            for cell, cells_below in columns
        )

    def get_cells_below(self, index: int, column: int) -> list[Cell]:
        """Return the non-blank cells of `column` after row `index`."""
        return [row[column] for row in self.rows[index + 1 :] if count_nonblank(row[column : column + 1])]

    def find_number_columns(self, row: Row) -> list[int]:
        """Return the `typed_columns` in which `row` has a number without a unit."""
        columns = (column for column in self.typed_columns if column < len(row))
        return [column for column in columns if classify_cell(row[column]) == CellType.NUMBER]

    def find_first_data_row(self) -> int:
        """Return the index of the first row that matches the profile."""
        for index in self.nonblank_indices:
            row = self.rows[index]
            if is_caption_row(row) or (self.is_space_delimited and len(row) != self.width):
                continue
            match_count, mismatch_count = self.count_type_matches(row)
            if self.typed_columns:
                if match_count > mismatch_count and 2 * count_nonblank(row) > self.modal_nonblank_count:
                    return index
            elif count_nonblank(row) >= self.modal_nonblank_count:
                return index
        return self.nonblank_indices[-1]

    def is_above_data(self, index: int) -> bool:
        """Return whether the next row after `index`, other than blank rows, rules and units, has data."""
        row = next((row for row in self.rows[index + 1 :] if not self.is_subheader_row(row)), ())
        match_count, mismatch_count = self.count_type_matches(row)
        return len(row) == self.width and match_count > mismatch_count

    def find_headerless_start(self, first_data_index: int) -> int:
        """Extend the data upwards over rows that fail the profile only because of missing or invalid cells."""
        start = first_data_index
        for index in reversed([index for index in self.nonblank_indices if index < first_data_index]):
            row = self.rows[index]
            match_count, _ = self.count_type_matches(row)
            has_data = match_count or self.count_recurring_values(index) or CellType.MISSING in map(classify_cell, row)
            is_title = self.is_space_delimited and classify_cell(row[0]) == CellType.TEXT
            if not has_data or is_caption_row(row) or is_title:
                break
            start = index
        return start

    def is_subheader_row(self, row: Row) -> bool:
        """Return whether a row below the header is blank, a horizontal rule, or units (with "-" for no unit)."""
        if all(re.fullmatch(r"\s*(:?[-=_]{3,}:?\s*)?", format_cell(cell)) for cell in row):
            return True
        dash_columns = {column for column, cell in enumerate(row) if format_cell(cell).strip() == "-"}
        if len(dash_columns) == count_nonblank(row) and len(row) > 1 and dash_columns & self.typed_columns.keys():
            return True
        match_count, mismatch_count = self.count_type_matches(row)
        return not match_count and mismatch_count > 0 and is_units_row(row, 0.5 if mismatch_count > 1 else 1)
