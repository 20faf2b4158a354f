"""Read delimited text. The first rows are analysed in Python to find the layout, and pandas parses the data."""

import contextlib
import csv
import io
import itertools
import re
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from nbperc.tables import limits, roles
from nbperc.tables.cells import MISSING_CATEGORY_MARKERS, count_nonblank, infer_decimal_separator, parse_number
from nbperc.tables.column import SourceFile
from nbperc.tables.formats.delimiter import detect_delimiter
from nbperc.tables.formats.layout import HEAD_ROWS, detect_layout
from nbperc.tables.formats.row_profile import is_comment_row
from nbperc.tables.formats.text import TextBuffer
from nbperc.tables.sheet import Dialect, ExpectedFormat, Sheet, build_sheet
from nbperc.utils.formatting import format_count, quote_text

MIN_PARALLEL_BYTES = 2**22  # From this size pandas is passed the file's path, because it parses only paths in parallel.
_SAMPLE_ROWS = 40  # Data rows examined to infer the decimal separator and each column's number format.
_PADDING_SAMPLE_BYTES = 2**16
_DIGIT_GROUP = re.compile(rb"[.,]\d{3}(?!\d)")


class _RowWidthError(ValueError):
    """A row has more or fewer cells than the table."""


def read_delimited(text: TextBuffer, dialect: Dialect) -> Sheet:
    preamble_count = max((dialect.header or 0) - 1, 0)
    lines = text.get_first_lines(HEAD_ROWS + preamble_count)[preamble_count:]
    delimiter = dialect.delimiter or detect_delimiter(lines, text.label)
    if delimiter == "," and not dialect.delimiter and _is_single_decimal_column(lines, dialect.expected):
        delimiter = ";"
    limits.check_shape(text.label, 1, max((line.count(delimiter) for line in lines[:3]), default=0) + 1)
    try:
        return _read_rows(text, delimiter, dialect)
    except (csv.Error, pd.errors.ParserError) as error:
        numbered_lines = enumerate(text.iter_lines(), 1)
        line_number = next((number for number, (line, _) in numbered_lines if line.count('"') % 2), None)
        cause = f"line {line_number} opens a quote that is not closed" if line_number else str(error)
        raise ValueError(f"{text.label} cannot be read as a table: {cause}.") from error


def _read_rows(text: TextBuffer, delimiter: str, dialect: Dialect) -> Sheet:
    """Read the table. Consecutive tabs delimit empty cells, unless only merging them gives rows of equal width."""
    try:
        return _DelimitedReader(text, delimiter, dialect).read_sheet()
    except _RowWidthError:
        if delimiter == "\t" and text.content.find(b"\t\t") >= 0:
            merged_text = replace(text, content=re.sub(rb"\t\t+", b"\t", text.content), path=None)
            with contextlib.suppress(ValueError):
                sheet = _DelimitedReader(merged_text, delimiter, dialect).read_sheet()
                sheet.notes.append("Read consecutive tabs as one delimiter, which gives all rows the same width.")
                return sheet
        raise


def _is_single_decimal_column(lines: list[str], expected: ExpectedFormat | None) -> bool:
    """Return whether a line such as 1,5 is one number, for a model with one input."""
    if expected is None or expected.input_count > 1 or expected.categories:
        return False
    has_known_name = any(expected.names.find_matches(line.strip('"')) for line in lines)
    expects_decimal_comma = expected.decimal == "," or expected.delimiter == ";"
    return (has_known_name or expects_decimal_comma) and all(parse_number(line) for line in lines if "," in line)


def _create_csv_reader(lines: Iterable[str], delimiter: str) -> Any:
    if delimiter == " ":
        lines = (line.replace("\t", " ").strip(" \n") + "\n" for line in lines)
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


class _DelimitedReader:
    """Reads the rows below the header. A valid row has at least `min_width` cells and no value after `max_width`.

    Row indices count from the first row below the header, which starts at the byte offset `data_offset`.
    """

    def __init__(self, text: TextBuffer, delimiter: str, dialect: Dialect) -> None:
        self.text = text
        self.delimiter = delimiter
        self.is_space_delimited = delimiter == " "
        self.expected = dialect.expected
        self.text_columns = dialect.text_columns

        reader = self._iter_rows(0)
        rows = []
        line_counts = [0]  # The number of lines before each row. A quoted cell can span lines.
        for row in itertools.islice(reader, HEAD_ROWS + (dialect.header or 0)):
            rows.append(row)
            line_counts.append(reader.line_num)
        self.layout = detect_layout(rows, dialect, text.label, self.is_space_delimited)
        self.head_rows = rows[self.layout.data_start :]
        if not any(map(count_nonblank, self.head_rows)):
            raise ValueError(f"{text.label} has a header, but no rows of data.")

        preamble = list(itertools.islice(text.iter_lines(), line_counts[self.layout.data_start]))
        self.data_offset = preamble[-1][1] if preamble else 0
        has_unbalanced_quote = any(line.count('"') % 2 for line, _ in preamble)
        self.can_use_skiprows = len(preamble) == self.layout.data_start and not has_unbalanced_quote

        self.names, self.min_width, self.max_width = self._get_names_and_widths()
        self.skipped_rows = {
            index: row for index, row in enumerate(self.head_rows) if not self._is_data_row(row, index)
        }
        data_rows = [row for index, row in enumerate(self.head_rows) if index not in self.skipped_rows]
        self.sample_rows = data_rows[:_SAMPLE_ROWS]
        self.source = self._describe_source(dialect.decimal)
        self.parser_decimal = self.source.decimal or self.source.training_decimal or ("," if delimiter == ";" else ".")

    def _get_names_and_widths(self) -> tuple[list[str] | None, int, int]:
        """Return `(names, min_width, max_width)`. Cells after the last named or non-empty column are optional."""
        names, width = self.layout.names, self.layout.width
        if names is None:
            nonempty_columns = (
                number
                for number in range(width, 0, -1)
                if any(count_nonblank(row[number - 1 : number]) for row in self.head_rows)
            )
            return None, next(nonempty_columns, 1), width
        if len(names) == width - 1 and _has_row_names(self.head_rows, width):
            names = ["", *names]
        return names, max((index + 1 for index, name in enumerate(names) if name), default=1), len(names)

    def _describe_source(self, explicit_decimal: str | None) -> SourceFile:
        """Take the decimal separator from the option, else from the first rows, else from the training file."""
        training_decimal = self.expected.decimal if self.expected else None
        decimal = explicit_decimal or infer_decimal_separator(self.sample_rows)
        if not decimal and self.expected and (self.expected.delimiter == self.delimiter or self.max_width == 1):
            decimal = training_decimal
        return SourceFile(self.text.label, decimal, bool(explicit_decimal), self.delimiter, training_decimal)

    def read_sheet(self) -> Sheet:
        frame = self._parse_all_rows()
        late_columns = self._find_late_ambiguous_columns(frame)
        if string_columns := [*late_columns, *self._find_late_code_columns(frame)]:
            frame = self._parse_frame(frame.shape[1], string_columns)
        columns = [_to_cell_array(column) for _, column in frame.items()]
        skipped_rows = self.skipped_rows | {
            index: row for index, row in self._find_irregular_rows(columns) if not self._is_data_row(row, index)
        }
        if self.expected:  # Retain rows of empty cells, so that the predictions align with the file's rows.
            last_index = next((index for index in reversed(range(len(frame))) if index not in skipped_rows), 0)
            skipped_rows = {
                index: row
                for index, row in skipped_rows.items()
                if index > last_index or count_nonblank(row) or len(row) < self.min_width
            }
        row_count = len(frame) - len(skipped_rows)
        selection: slice | NDArray = slice(row_count)  # A slice avoids a copy if only trailing rows are skipped.
        if min(skipped_rows, default=row_count) < row_count:
            selection = np.delete(np.arange(len(frame)), list(skipped_rows))
        row_numbers = np.arange(len(frame))[selection] + (self.layout.data_start + 1)
        notes = list(self.layout.notes)
        if comment_count := sum(count_nonblank(row) > 0 for row in skipped_rows.values()):
            notes.append(f"Skipped {format_count(comment_count, 'line')} of comments.")
        if cell := self._find_ambiguous_number([columns[index] for index in late_columns]):
            notes.append(f"Read {quote_text(cell)} as a decimal. If it has a thousands separator, specify --decimal.")
        column_cells = [cells[selection] for cells in columns[: self.max_width]]
        return build_sheet(self.source, self.names, column_cells, row_numbers, notes)

    def _find_late_ambiguous_columns(self, frame: pd.DataFrame) -> list[int]:
        """Return the columns in which pandas may have parsed a cell such as 1,234, below the sample, as a decimal."""
        if self.source.decimal or self.parser_decimal != ",":
            return []
        candidates = {index for index, dtype in enumerate(frame.dtypes) if dtype.kind not in "iu"}
        candidates -= self._find_string_columns(",")
        return sorted(candidates) if candidates and _DIGIT_GROUP.search(self.text.content, self.data_offset) else []

    def _find_late_code_columns(self, frame: pd.DataFrame) -> Iterator[int]:
        """Yield the integer columns with a zero-padded or very long code below the sample, which pandas has altered."""
        if len(frame) <= len(self.sample_rows):
            return
        for index, cells in enumerate(zip(*self.sample_rows, strict=False)):
            codes = set(cells) - MISSING_CATEGORY_MARKERS
            if not codes or not all(map(str.isdecimal, codes)) or frame[index].dtype.kind not in "fiu":
                continue
            values = frame[index].to_numpy()
            low, high = np.fmin.reduce(values), np.fmax.reduce(values)
            # Padded codes have a fixed width, so search the text only if the smallest value has fewer digits.
            width, *other_widths = set(map(len, codes))
            if 1e15 <= high < np.inf:
                yield index
            elif not other_widths and width > 1 and 0 <= low < 10.0 ** min(width - 1, 15):
                prefixes = self.delimiter, "\n", '"', " "
                patterns = (f"{prefix}{int(low):0{width}d}".encode() for prefix in prefixes)
                if any(self.text.content.find(pattern, self.data_offset) >= 0 for pattern in patterns):
                    yield index

    def _find_ambiguous_number(self, late_columns: list[NDArray]) -> str | None:
        """Return a cell such as 1.234 that is read as a decimal only because the delimiter is a semicolon."""
        if self.source.decimal or self.delimiter != ";":
            return None
        distinct_cells = [pd.unique(cells).tolist() for cells in late_columns]
        undecided_cells = [cells for cells in distinct_cells if not infer_decimal_separator([cells])]
        cells = (cell for row in [*self.sample_rows, *undecided_cells] for cell in row if isinstance(cell, str))
        return next((cell for cell in cells if (number := parse_number(cell)) and number.is_ambiguous), None)

    def _is_footnote(self, row: list[str]) -> bool:
        """Detect a line such as "Source: lab book, p. 12", which was split into cells at its commas."""
        indicators = len(row) != self.min_width, not self.layout.is_first_column_text, not any(map(parse_number, row))
        return bool(re.match(r"[^\W\d][\w ]*: +\S", row[0])) and sum(indicators) > 1

    def _iter_rows(self, offset: int) -> Any:
        return _create_csv_reader((line for line, _ in self.text.iter_lines(offset)), self.delimiter)

    def _is_data_row(self, row: list[str], index: int) -> bool:
        """Return False for a blank row or a comment. Raise ValueError if the cells may be in the wrong columns."""
        row_text = "".join(row)
        if (
            not row_text.strip()
            or is_comment_row(row, self.min_width, self.is_space_delimited, self.layout.is_first_column_text)
            or self._is_footnote(row)
        ):
            return False
        location = f"{self.text.label}, row {self.layout.data_start + 1 + index}"
        quoted_delimiter_counts = (cell.count(self.delimiter) for cell in row if "\n" in cell)
        if "\n" in row_text and not self.is_space_delimited and max(quoted_delimiter_counts) >= self.min_width > 1:
            raise ValueError(f"{location} opens a quote that extends into the following rows.")
        is_shifted = self.min_width < self.max_width and len(row) > max(self.max_width, self.layout.width)
        if len(row) < self.min_width:
            expected_width = self.min_width
            hint = "Write ? for a missing value, or specify --delimiter or --header."
        elif count_nonblank(row[self.max_width :]) or is_shifted:
            expected_width = self.max_width
            hint = f"Quote a value that contains {self.delimiter!r}, or specify --delimiter or --header."
        else:
            return True
        cell_count = format_count(len(row), "cell")
        raise _RowWidthError(f"{location} has {cell_count}, but the table has {expected_width}. {hint}")

    def _parse_all_rows(self) -> pd.DataFrame:
        width = max(self.max_width, *map(len, self.head_rows))
        try:
            return self._parse_frame(width)
        except pd.errors.ParserError:  # A later row is longer: it is malformed, a comment, or has trailing delimiters.
            for index, row in enumerate(self._iter_rows(self.data_offset)):
                if len(row) > width:
                    self._is_data_row(row, index)  # Raises if the row is malformed.
                    width = len(row)
            return self._parse_frame(width)

    def _parse_frame(self, width: int, extra_string_columns: Iterable[int] = ()) -> pd.DataFrame:
        """Parse columns of plain numbers as numbers. All others remain strings, which `Column` converts."""
        decimal = self.parser_decimal
        string_columns = self._find_string_columns(decimal).union(extra_string_columns)
        if decimal == self.delimiter:
            decimal, string_columns = ".", set(range(width))
        path = self.text.path if len(self.text.content) >= MIN_PARALLEL_BYTES else None
        padding_sample = self.text.decode_range(self.data_offset, self.data_offset + _PADDING_SAMPLE_BYTES)
        source: Any = path
        if path is None or not self.can_use_skiprows:
            source = io.BytesIO(self.text.content[self.data_offset :].replace(b"\r\n", b"\n"))
        with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
            return pd.read_csv(
                source,
                skiprows=self.layout.data_start if source is path else None,
                encoding="utf-8",
                compression=None,
                sep=r"\s+" if self.is_space_delimited else self.delimiter,
                header=None,
                names=range(width),
                dtype=dict.fromkeys(string_columns, object),
                decimal=decimal,
                na_values={
                    index: [""] if index in string_columns else list(MISSING_CATEGORY_MARKERS) for index in range(width)
                },
                keep_default_na=False,
                skip_blank_lines=False,
                skipinitialspace=path is None or f"{self.delimiter} " in padding_sample,  # It adds 33% to the time.
            )

    def _find_string_columns(self, decimal: str) -> set[int]:
        """Return the indices of the columns whose sample has a cell that pandas must not parse as a number."""
        not_ambiguous = r"(?![+-]?[1-9]\d{0,2},\d{3}\s*$)" if self.source.decimal is None else ""
        not_identifier = r"(?!0\d|\d{16,}\s*$)"  # Zero padding, or more digits than a float holds.
        plain_number = re.compile(
            rf"{not_ambiguous}[+-]?{not_identifier}(\d+([{decimal}]\d*)?|[{decimal}]\d+)([eE][+-]?\d+)?\s*"
        )
        return self._find_requested_text_columns() | {
            index
            for index, cells in enumerate(itertools.zip_longest(*self.sample_rows, fillvalue=""))
            if not all(map(plain_number.fullmatch, set(cells) - MISSING_CATEGORY_MARKERS))
        }

    def _find_requested_text_columns(self) -> set[int]:
        """Return the indices of `text_columns`, resolved in a sheet whose only row holds each column's index."""
        if not self.text_columns:
            return set()
        columns = itertools.islice(itertools.zip_longest(*self.head_rows, fillvalue=""), self.max_width)
        # `build_sheet` removes an empty column that has no name, which renumbers the later ones.
        indices = [
            np.array([np.nan if self.names and not self.names[index] and not count_nonblank(cells) else index])
            for index, cells in enumerate(columns)
        ]
        sheet = build_sheet(self.source, self.names, indices, np.ones(1, int))
        return {int(column.cells[0]) for column in roles.select_columns(sheet, self.text_columns)}

    def _find_irregular_rows(self, columns: list[NDArray]) -> Iterable[tuple[int, list[str]]]:
        """Return `(index, cells)` for the rows after `head_rows` that may be too short or too long.

        pandas pads a short row with NaN, so it cannot be told from a row whose last value is missing.
        """
        needs_check = pd.isna(columns[self.min_width - 1])
        for cells in columns[self.min_width :]:
            needs_check = needs_check | pd.notna(cells)
        needs_check[: len(self.head_rows)] = False
        content = self.text.content
        string_columns = [cells for cells in columns if cells.dtype == object]
        if not needs_check.any() and not (string_columns and content.find(b'"', self.data_offset) >= 0):
            return []
        offsets = self.text.find_line_offsets(self.data_offset)
        if len(offsets) - 1 != len(needs_check):  # A cell contains a line break, possibly after an unbalanced quote.
            for cells in string_columns:
                needs_check = needs_check | [isinstance(cell, str) and "\n" in cell for cell in cells]
            return itertools.compress(enumerate(self._iter_rows(self.data_offset)), needs_check)
        indices = np.flatnonzero(needs_check)
        delimiter = self.delimiter.encode()
        # Fast path: most of these rows only lack their last value. They have a second cell and all their delimiters.
        can_count_delimiters = len(columns) == self.min_width and not self.is_space_delimited
        fast_path_mask = pd.notna(columns[:2][-1][indices]) & can_count_delimiters
        starts, stops = offsets[indices].tolist(), offsets[indices + 1].tolist()
        irregular_lines = {
            index: self.text.decode_range(start, stop)
            for index, start, stop, is_fast in zip(
                indices.tolist(), starts, stops, fast_path_mask.tolist(), strict=True
            )
            if not is_fast or (line := content[start:stop]).count(delimiter) != self.min_width - 1 or b'"' in line
        }
        return zip(irregular_lines, _create_csv_reader(irregular_lines.values(), self.delimiter), strict=True)


def _has_row_names(head_rows: list[list[str]], width: int) -> bool:
    """Detect R's unnamed column of row names: its values are unique, and the extra cell is not a trailing delimiter."""
    rows = [row for row in head_rows if len(row) == width]
    names = [row[0] for row in rows]
    return (
        len(set(names)) == len(names)
        and any(count_nonblank(row[-1:]) for row in rows)
        and (not any(map(parse_number, names)) or names[:3] == ["1", "2", "3"][: len(names)])
    )


def _to_cell_array(column: pd.Series) -> NDArray:
    if column.dtype.kind in "fiu":
        return column.to_numpy()
    return column.astype(str).to_numpy(object) if column.dtype.kind == "b" else column.to_numpy(object)
