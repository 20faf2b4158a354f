"""Parse and classify single cells: missing values, numbers in their various formats, dates and text."""

import enum
import math
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from nbperc.tables.time_parsing import parse_duration

type Cell = str | float
type Row = Sequence[Cell]

# Compared in lower case.
MISSING_NUMBER_MARKERS = frozenset(
    {"", "?", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "-nan", "null", "none", "missing", "-", "--", "–", "—", "."}
)
# A smaller set, because "None" and "-" are valid categories.
MISSING_CATEGORY_MARKERS = frozenset({"", "?", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null"})

_TYPOGRAPHIC_TO_ASCII = str.maketrans("−–－＋．，’\u00a0\u202f\u2009", "---+.,'   ")
_SIMPLE_NUMBER = re.compile(r"-?\d{1,99}(?:[.,]\d{1,99})?")  # Fast path for the most common format.
_EXPONENT = r"(?:[eE][+-]?\d+|[dD][+-]\d+)?"
_NUMBER_WITH_UNIT = re.compile(
    r"(?P<sign>[+-]?)(?:(?P<currency>[$€£¥]) ?(?P<inner_sign>-?))?"
    rf"(?P<digits>(?:\d[\d.,' ]*|[.,])?\d\.?{_EXPONENT})"
    r" ?(?P<unit>[%‰$€£¥]|°|°?[^\W\d_]{1,6}[23]?(?:/[^\W\d_]{1,4}[23]?)?)?"
)
# Both dictionaries are keyed by the decimal separator.
_DIGIT_PATTERNS = {
    decimal: re.compile(
        rf"(?:\d*|[1-9]\d{{0,2}}(?P<group>[{thousands}' ])\d{{3}}(?:(?P=group)\d{{3}})*)(?:[{decimal}]\d*)?{_EXPONENT}"
    )
    for decimal, thousands in (".,", ",.")
}
_TO_FLOAT_SYNTAX = {".": str.maketrans("dD", "ee", ",' "), ",": str.maketrans("dD,", "ee.", ".' ")}
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_WEEKDAY = r"(?:mon|tue|wed|thu|fri|sat|sun)[a-z]{0,6},? "
_DATE = (
    r"\d{4}([-/.])\d\d?\1\d\d?|\d\d?([-/.])\d\d?\2(?:\d{4}|\d\d)"
    rf"|\d\d?[-. ]+{_MONTH}[-, ]+\d{{2,4}}|{_MONTH} \d\d?,? \d{{4}}"
)
_YEAR, _MONTH_NUMBER = r"(?:1[6-9]|2[01])\d\d", r"(?:0?[1-9]|1[0-2])"
_PERIOD = (  # A month, a quarter or a week.
    rf"{_YEAR}(?:[-/m]{_MONTH_NUMBER}|[- ]{_MONTH}|[- ]?q[1-4]|-?w[0-5]\d)"
    rf"|(?:{_MONTH_NUMBER}[-/]|{_MONTH}[-/, ]*|q[1-4][-/ ]){_YEAR}|{_MONTH}-\d\d"
)
_TIME = r"\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)? ?(?:[ap]m|z|utc|gmt|[+-]\d\d(?::?\d\d)?)?"
_DATE_OR_TIME = re.compile(rf"(?:{_WEEKDAY})?(?:{_DATE})(?:[T, ]+{_TIME})?|{_TIME}|{_PERIOD}", re.IGNORECASE)
_COMPOUND_DURATION = re.compile(r"PT\d|P?-?[\d.]+[^\d.]+\d")  # Unlike "5 min", which is a number with a unit.
_MAX_NUMBER_LENGTH = 400


class CellType(enum.Enum):
    BLANK = enum.auto()
    MISSING = enum.auto()
    NUMBER = enum.auto()
    QUANTITY = enum.auto()  # A number with a unit.
    DATE = enum.auto()  # Also a time of day or a duration.
    TEXT = enum.auto()


class ParsedNumber(NamedTuple):
    """A cell's value under each decimal separator, or None where the cell is invalid under that separator."""

    point: float | None
    comma: float | None
    unit: str = ""

    @property
    def is_ambiguous(self) -> bool:
        return self.point is not None and self.comma is not None and self.point != self.comma


def parse_number(cell: Cell) -> ParsedNumber | None:
    """Return the cell's possible values and its unit, or None if it is not a number."""
    if not isinstance(cell, str):
        return ParsedNumber(float(cell), float(cell))
    text = cell.translate(_TYPOGRAPHIC_TO_ASCII).strip()
    if text.lower().lstrip("+-") in ("inf", "infinity", "∞"):
        return ParsedNumber(math.inf, math.inf)
    if len(text) > _MAX_NUMBER_LENGTH or not (match := _NUMBER_WITH_UNIT.fullmatch(text)):
        return None
    sign = -1 if "-" in (match["sign"], match["inner_sign"]) else 1
    digits = match["digits"]
    point, comma = (
        sign * float(digits.translate(_TO_FLOAT_SYNTAX[decimal])) if pattern.fullmatch(digits) else None
        for decimal, pattern in _DIGIT_PATTERNS.items()
    )
    if point is None and comma is None:
        return None
    return ParsedNumber(point, comma, match["currency"] or match["unit"] or "")


def classify_cell(cell: Cell) -> CellType:
    if not isinstance(cell, str):
        return CellType.NUMBER if cell == cell else CellType.BLANK
    text = cell.strip()
    if _SIMPLE_NUMBER.fullmatch(text):
        return CellType.NUMBER
    if text.lower() in MISSING_NUMBER_MARKERS:
        return CellType.MISSING if text else CellType.BLANK
    if number := parse_number(text):
        return CellType.QUANTITY if number.unit else CellType.NUMBER
    is_time = _DATE_OR_TIME.fullmatch(text) or (_COMPOUND_DURATION.match(text) and not math.isnan(parse_duration(text)))
    return CellType.DATE if is_time else CellType.TEXT


def count_nonblank(row: Row) -> int:
    return sum(bool(cell.strip()) if isinstance(cell, str) else cell == cell for cell in row)


def collect_decimal_separators(numbers: Iterable[ParsedNumber | None]) -> set[str]:
    """Return the decimal separators that the numbers imply: 1,5 implies a comma, and 1,500 implies neither."""
    return {
        "." if number.comma is None else "," for number in numbers if number and None in (number.point, number.comma)
    }


def infer_decimal_separator(rows: Sequence[Row]) -> str | None:
    """Return the decimal separator if `rows` imply exactly one, and otherwise None."""
    separators: set[str] = set()
    for character in ".,":
        # Stop at the first unambiguous cell with this character, which skips most cells of a wide table.
        cells = (cell for row in rows for cell in row if isinstance(cell, str) and character in cell)
        separators |= next(filter(None, (collect_decimal_separators([parse_number(cell)]) for cell in cells)), set())
    return separators.pop() if len(separators) == 1 else None


def format_cell(cell: Cell) -> str:
    """Return the cell as text: 2.0 becomes "2", and NaN becomes ""."""
    if isinstance(cell, str):
        return cell
    return repr(float(cell)).removesuffix(".0") if cell == cell else ""
