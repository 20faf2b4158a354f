"""A table of the report: rounded for the terminal, HTML and LaTeX, and unrounded for CSV."""

import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from nbperc.comparison.analysis.dataset_runs import DatasetRuns
from nbperc.comparison.report import conditions, latex
from nbperc.comparison.report.formatting import format_number
from nbperc.utils.csv_writer import encode_csv_rows
from nbperc.utils.escaping import escape_terminal
lazy from nbperc.utils.text_table import format_table

MISSING_TEXT = "missing"
_MAX_LATEX_LINE_LENGTH = 96  # Characters, including the space between columns.
_PARAGRAPH_ALIGNMENT = r"p{0.55\linewidth}"


class Cell(NamedTuple):
    text: str
    value: float | None = None  # The sort key in a numeric column.
    is_bold: bool = False


@dataclass(frozen=True, eq=False)
class ReportTable:
    """`columns` has the formatted cells by header, and `data` the unrounded values. `name` is used in file names."""

    name: str
    title: str
    columns: Mapping[str, Sequence[Cell]]
    data: pd.DataFrame
    notes: Sequence[str] = field(default_factory=list)
    key_column_count: int = 0  # If set, LaTeX stacks a wide table in blocks, each of which repeats these first columns.
    has_paragraph_column: bool = False  # Whether the last column wraps in LaTeX.

    @property
    def rows(self) -> list[tuple[Cell, ...]]:
        return list(zip(*self.columns.values(), strict=True))

    @property
    def is_numeric(self) -> list[bool]:
        """Whether each column is numeric."""
        return [cells[0].value is not None for cells in self.columns.values()]

    def __str__(self) -> str:
        texts = ([cell.text for cell in row] for row in self.rows)
        right_aligned = [index for index, is_numeric in enumerate(self.is_numeric) if is_numeric]
        body = format_table(texts, list(self.columns), right_aligned)
        return "\n".join([body, "", *map(escape_terminal, self.notes)])

    def to_csv(self) -> bytes:
        return encode_csv_rows([self.data.columns, *self.data.to_numpy(object).tolist()])

    def to_latex(self) -> bytes:
        """Return a tabular for the booktabs package, with the title and notes as comments."""
        alignments = ["r" if is_numeric else "l" for is_numeric in self.is_numeric]
        if self.has_paragraph_column:
            alignments[-1] = _PARAGRAPH_ALIGNMENT
        rows = [list(map(latex.format_text, self.columns)), *(list(map(_format_latex_cell, row)) for row in self.rows)]
        key_count, block_size = self.key_column_count, self._compute_block_size()
        blocks = [
            [row[:key_count] + row[start : start + block_size] for row in rows]
            for start in range(key_count, len(self.columns), block_size)
        ]
        return latex.format_tabular([self.title, *self.notes], alignments[: key_count + block_size], blocks)

    def _compute_block_size(self) -> int:
        """Return the number of columns after the key columns in each block of the LaTeX table."""
        if not self.key_column_count:
            return len(self.columns)
        texts_by_column = ([header, *(cell.text for cell in cells)] for header, cells in self.columns.items())
        widths = [2 + max(map(latex.estimate_width, texts)) for texts in texts_by_column]
        key_widths, other_widths = widths[: self.key_column_count], widths[self.key_column_count :]
        max_size = max(2, (_MAX_LATEX_LINE_LENGTH - sum(key_widths)) // max(other_widths))
        return math.ceil(len(other_widths) / math.ceil(len(other_widths) / max_size))


def _format_latex_cell(cell: Cell) -> str:
    text = latex.format_text(cell.text)
    return latex.format_bold(text) if cell.is_bold else text


def label_table(table: ReportTable, datasets: Sequence[DatasetRuns]) -> ReportTable:
    """Return `table` with its data sets, splits and untuned learners, for files that are read without the report."""
    data, title, study = table.data, table.title, datasets[0].study
    notes = [f"{dataset.name}: {conditions.describe_split(dataset)}" for dataset in datasets]
    if len(datasets) == 1:
        title, notes = f"{datasets[0].name}: {title}", [conditions.describe_split(datasets[0])]
        data = data.assign(dataset=datasets[0].name, split=notes[0])
    if untuned_learners := conditions.find_untuned_learners(study):
        data = data.assign(untuned_learners="; ".join(untuned_learners))
    notes = [*table.notes, *notes, *conditions.describe_tuning(datasets), *conditions.describe_omitted_learners(study)]
    return replace(table, title=title, data=data, notes=list(dict.fromkeys(notes)))


def merge_columns(*parts: Iterable[tuple[str, Sequence[Cell]]]) -> dict[str, Sequence[Cell]]:
    """Return (header, cells) pairs as a dict. A repeated header, such as a learner named "metric", gets a suffix."""
    columns: dict[str, Sequence[Cell]] = {}
    for header, cells in itertools.chain(*parts):
        columns[next(name for count in itertools.count() if (name := header + " " * count) not in columns)] = cells
    return columns


def make_text_cells(values: Iterable[Any]) -> list[Cell]:
    return [Cell(value if isinstance(value, str) else "") for value in values]


def make_number_cells(values: Iterable[float], formatter: Callable[[float], str] = format_number) -> list[Cell]:
    return [Cell("" if math.isnan(value) else formatter(value), float(value)) for value in values]


def make_fraction_cells(counts: pd.Series, totals: pd.Series) -> list[Cell]:
    return [Cell(f"{count} of {total}", count / total) for count, total in zip(counts, totals, strict=True)]


def make_mean_sd_cells(means: Iterable[float], deviations: Iterable[float], is_percent: bool) -> list[Cell]:
    """Format "mean ± sd" with one precision for all cells, which gives their median three significant digits."""
    factor = 100 if is_percent else 1
    scaled_means = [factor * mean for mean in means]
    median = np.median([abs(mean) for mean in scaled_means if math.isfinite(mean)] or [0])
    decimals = 2 if is_percent or not 0 < median < np.inf else max(1, 2 - math.floor(math.log10(median)))

    def format_cell(mean: float, deviation: float) -> str:
        if math.isinf(mean):
            return format_number(mean)
        needs_exponent = not is_percent and mean and (decimals > 6 or not 10 ** (1 - decimals) <= abs(mean) < 1e7)
        format_spec = ".1e" if needs_exponent else f".{min(decimals, 6)}f"
        text = " ± ".join(format(value, format_spec) for value in (mean, deviation) if not math.isnan(value))
        return text.replace("-", "−", 1) if mean < 0 else text

    pairs = zip(scaled_means, deviations, strict=True)
    return [Cell(format_cell(mean, factor * deviation), mean) for mean, deviation in pairs]


def make_score_cells(summary: pd.DataFrame, is_percent: bool) -> list[Cell]:
    """Format the rows of a `score_summary` table as "mean ± sd", with the best in bold and any omitted runs counted."""
    cells = []
    rows = zip(summary["runs"], summary["failed"], summary["missing"], summary["is_best"], strict=True)
    for cell, (run_count, failed_count, missing_count, is_best) in zip(
        make_mean_sd_cells(summary["mean"], summary["sd"], is_percent), rows, strict=True
    ):
        counts = [
            f"{count:,} {word}" for count, word in ((failed_count, "failed"), (missing_count, "missing")) if count
        ]
        text = f"{cell.text} ({', '.join(counts)})" if counts else cell.text
        if not cell.text:
            text = "failed" if failed_count == run_count else MISSING_TEXT
        cells.append(Cell(text, cell.value, bool(is_best)))
    return cells
