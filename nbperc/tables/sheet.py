"""`Sheet`, the named columns of equal length that every reader returns, and `Dialect`, the readers' options."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from nbperc.tables.column import Column, SourceFile
from nbperc.tables.names import NameIndex
from nbperc.utils.formatting import format_count, quote_text

Task = Literal["classification", "regression"]

_SEPARATOR_NAMES = {"point": ".", "dot": ".", "comma": ",", "semicolon": ";", "tab": "\t", "\\t": "\t", "space": " "}
_SUMMARY_LABEL = re.compile(
    r"(grand )?totals?|sum|summe|mean|average|avg|median|min|max|count|sd|std?\.? ?(dev)?", re.IGNORECASE
)


@dataclass(frozen=True)
class ExpectedFormat:
    """Properties of the training file, used as hints for reading a later file."""

    input_count: int
    names: NameIndex
    categories: frozenset[str]
    decimal: str | None
    delimiter: str | None
    examples_in_columns: bool | None = None  # As in `Sheet`.


@dataclass(frozen=True)
class Dialect:
    """Options that override format detection. None means that the setting is detected."""

    sheet: str | int | None = None
    header: int | None = None
    delimiter: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    expected: ExpectedFormat | None = None
    text_columns: tuple[str, ...] = ()  # Selectors of the columns whose cells must keep their text.

    @classmethod
    def from_options(
        cls,
        sheet: str | int | None = None,
        header: int | bool | None = None,
        delimiter: str | None = None,
        decimal: str | None = None,
        encoding: str | None = None,
    ) -> Dialect:
        """Validate user-supplied options, and translate separator names such as "tab" to characters."""
        delimiter, decimal = (value and _SEPARATOR_NAMES.get(value.lower(), value) for value in (delimiter, decimal))
        if delimiter is not None and (len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n'):
            raise ValueError(
                f"delimiter must be one ASCII character, or comma, semicolon, tab or space; got {delimiter!r}."
            )
        if decimal not in (None, ".", ","):
            raise ValueError(f"decimal must be point or comma; got {decimal!r}.")
        return cls(sheet, None if header is None else int(header), delimiter, decimal, encoding)


@dataclass(frozen=True, eq=False)
class Sheet:
    label: str
    columns: list[Column]
    has_header: bool
    notes: list[str] = field(default_factory=list)
    duplicate_names: dict[str, str] = field(default_factory=dict)  # Maps a repeated name to the duplicate's new name.
    # Only machine-learning formats (arrays, ARFF, FANN, PROBEN1, LIBSVM) set the remaining fields.
    targets: tuple[str, ...] = ()
    auxiliary_columns: frozenset[str] = frozenset()  # Neither inputs nor targets.
    categorical_columns: frozenset[str] = frozenset()  # Declared as categories, even if their values are numbers.
    task: Task | None = None
    split_sizes: tuple[int, int, int] | None = None  # Counts of training, validation and test rows, in file order.
    is_sparse: bool = False  # Whether the format omits zeros.
    examples_in_columns: bool | None = None  # The orientation of an array file's inputs. None for other formats.

    def __len__(self) -> int:
        return len(self.columns[0].cells)

    @cached_property
    def names(self) -> NameIndex:
        return NameIndex(column.name for column in self.columns)

    def get_column(self, name: str | int) -> Column:
        """Return a column by name or 1-based number."""
        container = self.label if self.has_header or self.targets else f"{self.label}, in which no header was found,"
        return self.columns[self.names.resolve_index(name, "column", container)]

    def select_rows(self, mask: NDArray) -> Sheet:
        split_sizes = None
        if self.split_sizes:
            training, validation, test = np.split(mask, np.cumsum(self.split_sizes)[:2])
            split_sizes = int(training.sum()), int(validation.sum()), int(test.sum())
        row_numbers = self.columns[0].row_numbers[mask]
        columns = [replace(column, cells=column.cells[mask], row_numbers=row_numbers) for column in self.columns]
        return replace(self, columns=columns, split_sizes=split_sizes)


def build_sheet(
    source: SourceFile,
    names: Sequence[str] | None,
    column_cells: Sequence[NDArray],
    row_numbers: NDArray,
    notes: Sequence[str] = (),
) -> Sheet:
    """Build a sheet with unique column names, without unnamed empty columns and trailing summary rows."""
    if not len(row_numbers) or not len(column_cells):
        raise ValueError(f"{source.label} has no rows of data.")
    padded_names = [*(names or []), *[""] * len(column_cells)]
    columns = [
        Column(name, cells, row_numbers, source, bool(name))
        for name, cells in zip(padded_names, column_cells, strict=False)
    ]
    used = [index for index, column in enumerate(columns) if column.name or not pd.isna(column.cells).all()] or [0]
    # Without a header a column is identified by its position, so only trailing empty columns can be removed.
    columns = [columns[index] for index in used] if names else columns[: used[-1] + 1]
    notes = list(notes)
    name_counts = Counter[str]()
    header_names = set(padded_names)
    duplicate_names = {}
    for index, column in enumerate(columns):
        name = base_name = column.name or f"column{index + 1}"
        while name_counts[name] or (name != column.name and name in header_names):
            name_counts[base_name] += 1
            name = f"{base_name} ({max(2, name_counts[base_name])})"
        name_counts[name] += 1
        if column.name and name != column.name:
            duplicate_names[column.name] = name
            notes.append(f"Renamed the duplicate column {quote_text(column.name)} to {quote_text(name)}.")
        columns[index] = replace(column, name=name)
    if summary_count := _count_summary_rows(columns):
        notes.append(
            f"Excluded {format_count(summary_count, 'row')} of totals or means, from row {row_numbers[-summary_count]}."
        )
        columns = [column.select_rows(slice(-summary_count)) for column in columns]
    return Sheet(source.label, columns, names is not None, notes, duplicate_names)


def _count_summary_rows(columns: list[Column]) -> int:
    """Count the trailing summary rows. Besides a label such as "Total", most columns must hold their sum or mean."""
    labels = columns[0].cells
    count = 0
    while count < len(labels) - 2 and _SUMMARY_LABEL.fullmatch(str(labels[-1 - count]).strip(" :")):
        count += 1
    if not count:
        return int(_has_unlabelled_totals(columns))
    if labels[-count] in set(labels[:-count]):
        return 0
    matches = []
    for column in columns[1:]:
        try:
            values, summaries = column.numbers[:-count], column.numbers[-count:, None]
        except ValueError:
            continue
        if not np.isnan(summaries).all() and not np.isnan(values).all():
            matches.append(np.isclose(summaries, [np.nansum(values), np.nanmean(values)], rtol=0.01, atol=0.005).any())
    return count if 2 * sum(matches) > len(matches) else 0


def _has_unlabelled_totals(columns: list[Column]) -> bool:
    """Return whether every number in the last row is its column's sum, and too large to be so by chance."""
    numeric_columns = [
        column.cells for column in columns if column.cells.dtype != object and np.isfinite(column.cells[-1])
    ]
    return (
        len(columns[0].cells) > 10
        and bool(numeric_columns)
        and all(
            abs(cells[-1]) > 2 * np.fmax.reduce(np.abs(cells[:-1]))
            and np.isclose(cells[-1], np.nansum(cells[:-1]), rtol=1e-4, atol=0)
            for cells in numeric_columns
        )
    )
