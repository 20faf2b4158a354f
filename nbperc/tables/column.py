"""One column of cells, converted lazily to numbers or categories. An invalid cell raises only on conversion."""

import enum
import re
from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from nbperc.tables.cells import (
    MISSING_CATEGORY_MARKERS,
    Cell,
    CellType,
    ParsedNumber,
    classify_cell,
    collect_decimal_separators,
    format_cell,
    parse_number,
)
from nbperc.tables.names import clean_text, match_categories
from nbperc.utils.formatting import quote_text

_SAMPLE_SIZE = 2000  # Distinct values examined to infer a column's type or decimal separator.
_MAX_QUANTITY_CATEGORIES = 10  # Up to this many distinct values such as 1st or 4WD are categories.
_MALFORMED_NUMBER = re.compile(r"(?=.*\d[.,]\d)[^A-Za-z]*")
_ALPHANUMERIC_CODE = re.compile(
    r"[A-Z][A-Z\d/._ -]*\d[A-Z]*|[A-Za-z]+[-_/]?\d+|\d+(?:[-/]\d+){2,}|\d{3,}-?(?P<suffix>[A-Z])"
)
_MIN_DISTINCT_CODES = 3


class ColumnType(enum.Enum):
    EMPTY = enum.auto()
    NUMERIC = enum.auto()
    DATE = enum.auto()
    TEXT = enum.auto()


@dataclass(frozen=True)
class SourceFile:
    """File-level settings that all columns of one file have in common."""

    label: str
    decimal: str | None = None  # The decimal separator that the user specified, or that the first rows imply.
    is_decimal_explicit: bool = False
    delimiter: str | None = None
    training_decimal: str | None = None  # The training file's separator. An inferred one must not contradict it.


@dataclass(frozen=True, eq=False)
class Column:
    """A named column.

    `cells` has a numeric dtype, or the object dtype if it contains strings; NaN is an empty cell. `row_numbers` holds
    each cell's 1-based row in the file.
    """

    name: str
    cells: NDArray
    row_numbers: NDArray
    source: SourceFile
    is_named: bool = True

    def select_rows(self, selection: NDArray | slice) -> Column:
        return replace(self, cells=self.cells[selection], row_numbers=self.row_numbers[selection])

    def make_error(self, index: int, message: str) -> ValueError:
        """Return an error that prefixes `message` with the file, row and column of `cells[index]`."""
        location = f"{self.source.label}, row {self.row_numbers[index]}, column {quote_text(self.name)}"
        return ValueError(f"{location}: {message}")

    @cached_property
    def data_type(self) -> ColumnType:
        """The type of the majority of the non-missing cells."""
        if self.cells.dtype != object:
            return ColumnType.EMPTY if np.isnan(self.cells[0]) and np.isnan(self.cells).all() else ColumnType.NUMERIC
        codes, distinct_cells = self.factorised
        step = 1 + len(distinct_cells) // _SAMPLE_SIZE
        cell_counts, distinct_counts = Counter[CellType](), Counter[CellType]()
        for cell, count in zip(distinct_cells[::step], np.bincount(codes + 1)[1::step], strict=True):
            cell_type = classify_cell(cell)
            if cell_type == CellType.TEXT and _MALFORMED_NUMBER.fullmatch(cell[:200]):
                cell_type = CellType.QUANTITY
            if cell_type not in (CellType.BLANK, CellType.MISSING):
                cell_counts[cell_type] += count
                distinct_counts[cell_type] += 1
        if not cell_counts:
            return ColumnType.EMPTY
        if 2 * cell_counts[CellType.DATE] > cell_counts.total():
            return ColumnType.DATE
        if distinct_counts[CellType.NUMBER] < distinct_counts.total() and _is_code_set(distinct_cells[::step]):
            return ColumnType.TEXT
        number_count, quantity_count = cell_counts[CellType.NUMBER], cell_counts[CellType.QUANTITY]
        if 2 * number_count >= cell_counts.total() or 2 * distinct_counts[CellType.NUMBER] > distinct_counts.total():
            return ColumnType.NUMERIC
        if 2 * (number_count + quantity_count) <= cell_counts.total():
            return ColumnType.TEXT
        is_mixed = number_count and quantity_count
        if is_mixed or len(distinct_cells) > _MAX_QUANTITY_CATEGORIES or _is_measurement_set(distinct_cells):
            return ColumnType.NUMERIC
        return ColumnType.TEXT

    @property
    def is_numeric(self) -> bool:
        return self.data_type == ColumnType.NUMERIC

    @property
    def is_text(self) -> bool:
        return self.data_type == ColumnType.TEXT

    @cached_property
    def factorised(self) -> tuple[NDArray, NDArray]:
        """`(codes, distinct_cells)`: each cell's index into `distinct_cells`, or −1 for an empty cell."""
        return pd.factorize(self.cells)

    @property
    def distinct_count(self) -> int:
        return len(self.factorised[1])

    @property
    def nonblank_count(self) -> int:
        return int(np.count_nonzero(self.factorised[0] >= 0))

    @cached_property
    def categorical(self) -> tuple[NDArray, list[str]]:
        """`(codes, categories)`: each cell's index into the sorted `categories`, or −1 for a missing value."""
        codes, distinct_cells = self.factorised
        texts = [clean_text(format_cell(cell)) for cell in distinct_cells]
        categories = set(texts) - MISSING_CATEGORY_MARKERS
        are_country_codes = len(categories) >= 5 and all(re.fullmatch("[A-Z]{2}", text) for text in categories)
        if "NA" in texts and (are_country_codes or categories & {"EU", "EMEA", "APAC"}):
            categories.add("NA")  # Namibia or North America, not a missing value.
        indices = {category: index for index, category in enumerate(sorted(categories))}
        return np.array([*(indices.get(text, -1) for text in texts), -1])[codes], list(indices)

    def encode_categories(self, categories: tuple[str, ...]) -> NDArray:
        """Return each cell's index into `categories`, or −1 for a missing or unknown value."""
        codes, distinct_cells = self.factorised
        indices = match_categories(list(map(format_cell, distinct_cells)), list(categories), MISSING_CATEGORY_MARKERS)
        return np.array([*indices, -1])[codes]

    @property
    def texts(self) -> NDArray:
        """Each cell's cleaned text, or None for a missing value."""
        codes, categories = self.categorical
        return np.array([*categories, None], object)[codes]

    @property
    def numbers(self) -> NDArray:
        """Each cell's value, or NaN if missing. Raises ValueError for text and for an ambiguous or infinite number."""
        return self._values_and_unit[0]

    @property
    def unit(self) -> str:
        """The unit that every number carries, such as % or mm."""
        return self._values_and_unit[1] if self.cells.dtype == object else ""

    @property
    def decimal_separators(self) -> set[str]:
        """The decimal separators that the string cells imply."""
        if self.cells.dtype != object:
            return set()
        return collect_decimal_separators(map(parse_number, self.factorised[1][:_SAMPLE_SIZE]))

    @cached_property
    def is_finite(self) -> bool:
        """Whether the dtype is numeric and all cells are finite. It replaces separate scans for NaN and infinity."""
        return self.cells.dtype.kind in "iu" or (self.cells.dtype != object and bool(np.isfinite(self.cells).all()))

    @cached_property
    def _values_and_unit(self) -> tuple[NDArray, str]:
        if self.cells.dtype == object:
            values, unit = self._parse_cells()
        else:
            values, unit = self.cells.astype(np.float64, copy=False), ""
        if not self.is_finite and (is_infinite := np.isinf(values)).any():
            message = "the number is infinite. Correct it, or leave the cell empty."
            raise self.make_error(int(is_infinite.argmax()), message)
        return values, unit

    def _parse_cells(self) -> tuple[NDArray, str]:
        codes, distinct_cells = self.factorised
        numbers = {}
        for code, cell in enumerate(distinct_cells):
            if number := parse_number(cell):
                numbers[code] = number
            elif classify_cell(cell) not in (CellType.BLANK, CellType.MISSING):
                raise self._make_cell_error(code, "is not a number")
        unit_counts = Counter(number.unit for number in numbers.values())
        unit = max(unit_counts, key=lambda candidate: (unit_counts[candidate], not candidate), default="")
        decimal = self._resolve_decimal_separator(numbers)
        values = np.full(len(distinct_cells) + 1, np.nan)
        for code, number in numbers.items():
            if number.unit != unit:
                raise self._make_cell_error(code, f"is not in {unit}, the column's unit" if unit else "is not a number")
            value, alternative = (number.comma, number.point) if decimal == "," else (number.point, number.comma)
            if value is None and self.source.is_decimal_explicit:
                raise self._make_cell_error(code, f"is not a number with the decimal separator {decimal!r}")
            values[code] = alternative if value is None else value
        return values[codes], unit

    def _resolve_decimal_separator(self, numbers: dict[int, ParsedNumber]) -> str | None:
        """Return the separator for `numbers`, which are keyed by code. Raise ValueError if it is ambiguous."""
        implied = collect_decimal_separators(numbers.values())
        if self.source.is_decimal_explicit or (self.source.decimal and not implied):
            return self.source.decimal
        ambiguous_code = next((code for code, number in numbers.items() if number.is_ambiguous), None)
        if len(implied) == 1 or ambiguous_code is None:
            return min(implied, default=None)
        cell: str = self.factorised[1][ambiguous_code]
        # In a column with integers of 100 or more, such as 856 and 1.234, it may be a thousands separator.
        has_hundreds = any(
            number.point == number.comma and abs(number.point or 0) >= 100 for number in numbers.values()
        )
        candidate = "." if "." in cell else ","
        is_likely = not has_hundreds if self.source.delimiter == ";" else candidate == "."
        if not implied and is_likely and self.source.training_decimal in (None, candidate):
            return candidate
        low, high = sorted((value or 0.0 for value in numbers[ambiguous_code][:2]), key=abs)
        raise self.make_error(
            self._find_first_index(ambiguous_code),
            f"{quote_text(cell)} could be {format_cell(low)} or {format_cell(high)}. "
            "Specify --decimal point or --decimal comma.",
        )

    def _find_first_index(self, code: int) -> int:
        return int((self.factorised[0] == code).argmax())

    def _make_cell_error(self, code: int, message: str) -> ValueError:
        cell: Cell = self.factorised[1][code]
        index = self._find_first_index(code)
        hint = "Correct or empty the cell, or pass the column to --drop or --categories."
        if len(tokens := str(cell).split()) > 1 and all(classify_cell(token) == CellType.NUMBER for token in tokens):
            hint = "If the columns are delimited by spaces, specify --delimiter space."
        if index < 2 < len(self.cells):
            hint += f" If this row is the header, specify --header {self.row_numbers[index]}."
        return self.make_error(index, f"{quote_text(format_cell(cell))} {message}. {hint}")


def _is_code_set(cells: NDArray) -> bool:
    """Return whether distinct cells mix integers with too many codes, such as "A/5 21171", for those to be typos."""
    texts = [format_cell(cell).strip()[:200] for cell in cells]
    if any(re.fullmatch(r"-?\d*[.,]\d+", text) for text in texts):
        return False
    # One suffix throughout, as in 230V, is a unit.
    codes = {match["suffix"] or text for text in texts if (match := _ALPHANUMERIC_CODE.fullmatch(text))}
    return len(codes) >= _MIN_DISTINCT_CODES and sum(map(bool, map(_ALPHANUMERIC_CODE.fullmatch, texts))) >= 0.05 * len(
        texts
    )


def _is_measurement_set(cells: NDArray) -> bool:
    """Return whether a few values with units are measurements (12%, 1.5 kg), not categories (4WD; 6 months, 1 year)."""
    quantities = {cell.strip(): number for cell in cells if (number := parse_number(cell)) and number.unit}
    has_one_unit = len({number.unit for number in quantities.values()}) == 1 and not all(map(str.isalnum, quantities))
    return has_one_unit or any(number.point != number.comma for number in quantities.values())
