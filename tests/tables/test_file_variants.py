"""Two tables, written in many variants and pairs of variants. Every variant must give the same inputs and targets."""

import csv
import io
import itertools
import os
import unicodedata
from dataclasses import dataclass, field

import numpy as np
import pytest

from nbperc import read_table
from nbperc.tables.formats import delimited

_RNG = np.random.default_rng(0)
CONCRETE_ROWS = [
    ["cement", "water", "age", "slump", "strength"],
    *(
        [
            round(_RNG.uniform(90, 2500), 1),
            round(_RNG.uniform(0, 1), 3),
            age,
            slump,
            round(_RNG.normal(9, 9), 2),
        ]
        for age, slump in zip([28, 3, 90, 7] * 6, [4.5, None, 12.25, 7.0, 3.5, 0.75] * 4, strict=True)
    ),
]
BOTANY_ROWS = [
    ["site", "height_cm", "température", "leaves", "grade"],
    *(
        [site, round(_RNG.uniform(5, 80), 2), temperature, int(_RNG.integers(0, 3000)), grade]
        for site, temperature, grade in zip(
            ["Zürich", "São Paulo", "Paris, Texas"] * 8,
            [None, -2.5, 21.0, 19.25] * 6,
            ["good", "bad", "très bon", "good", "bad", "bad"] * 4,
            strict=True,
        )
    ),
]


@dataclass
class CsvFile:
    rows: list
    preamble: list = field(default_factory=list)
    footer: list = field(default_factory=list)
    delimiter: str = ","
    missing_marker: str = ""
    format_number: object = repr
    quoting: int = csv.QUOTE_MINIMAL
    pads_rows: bool = False
    cell_padding: str = ""
    line_end: str = "\n"
    encoding: str = "utf-8"
    postprocess: object = str

    def format_cell(self, cell):
        return self.missing_marker if cell is None else cell if isinstance(cell, str) else self.format_number(cell)

    def to_bytes(self):
        buffer = io.StringIO()
        width = len(self.rows[0]) if self.pads_rows else 0
        writer = csv.writer(buffer, delimiter=self.delimiter, quoting=self.quoting, lineterminator="\n")
        for row in [*self.preamble, *self.rows, *self.footer]:
            cells = [self.cell_padding + self.format_cell(cell) + self.cell_padding for cell in row]
            writer.writerow(cells + [""] * (width - len(row)))
        return self.postprocess(buffer.getvalue()).replace("\n", self.line_end).encode(self.encoding)


def set_fields(**fields):
    return lambda file: vars(file).update(fields)


def transform_names(transform):
    return lambda file: vars(file).update(rows=[list(map(transform, file.rows[0])), *file.rows[1:]])


def prepend_column(name, get_value):
    def add_column(file):
        file.rows = [
            [name, *file.rows[0]],
            *([get_value(index), *row] if row else row for index, row in enumerate(file.rows[1:])),
        ]

    return add_column


def insert_row(index, row):
    return lambda file: vars(file).update(rows=[*file.rows[:index], row, *file.rows[index:]])


def format_decimal_comma(number):
    return repr(number).replace(".", ",")


def make_thousands_formatter(separators):
    return lambda number: f"{number:,}".translate(str.maketrans(",.", separators))


# The variants in one group are mutually exclusive.
VARIANT_GROUPS = [
    {
        "semicolons": set_fields(delimiter=";"),
        "tabs": set_fields(delimiter="\t"),
        "pipes": set_fields(delimiter="|"),
        "decimal commas": set_fields(delimiter=";", format_number=format_decimal_comma),
        "decimal commas and tabs": set_fields(delimiter="\t", format_number=format_decimal_comma),
        "quoted decimal commas": set_fields(format_number=format_decimal_comma),
        "thousands commas": set_fields(format_number=make_thousands_formatter(",.")),
        "thousands points": set_fields(delimiter=";", format_number=make_thousands_formatter(".,")),
        "thousands spaces": set_fields(delimiter=";", format_number=make_thousands_formatter("\u00a0,")),
        "thousands apostrophes": set_fields(delimiter=";", format_number=make_thousands_formatter("'.")),
        "exponents": set_fields(format_number="{:.8E}".format),
        "plus signs": set_fields(format_number="{:+}".format),
    },
    {
        "byte-order mark": set_fields(encoding="utf-8-sig"),
        "UTF-16": set_fields(encoding="utf-16"),
        "UTF-32": set_fields(encoding="utf-32"),
        "Windows-1252": set_fields(encoding="cp1252"),
        "decomposed accents": set_fields(postprocess=lambda text: unicodedata.normalize("NFD", text)),
        "typographic minus": set_fields(postprocess=lambda text: text.replace("-2", "−2")),
        "no final newline": set_fields(postprocess=lambda text: text.removesuffix("\n")),
        "code fence": set_fields(postprocess=lambda text: f"```csv\n{text}```\n"),
    },
    {"CRLF line endings": set_fields(line_end="\r\n"), "CR line endings": set_fields(line_end="\r")},
    {
        "title": set_fields(preamble=[["Trial of May 2024"]]),
        "title with a comma, and a blank line": set_fields(
            preamble=[["Trial 7, second series, May 2024, hall 2, oven 1, batch 7"], []]
        ),
        "unquoted title with a comma": set_fields(preamble=[["Trial 7", " hall 2"]]),
        "padded title": set_fields(preamble=[["Results"], []], pads_rows=True),
        "export metadata": set_fields(preamble=[["Exported:", "2024-05-01"], ["Rows", 24], ["Operator", "B"], []]),
        "comments": set_fields(preamble=[["# rig 2"], ["# a", " b", " c"]]),
        "group names": set_fields(preamble=[["Inputs", "", "", "", "Result"]]),
        "empty first lines": set_fields(preamble=[[], []]),
        "source footnote": set_fields(footer=[[], ["Source: the lab's notebook"]]),
        "empty last lines": set_fields(footer=[[], [], []]),
        "delimiter-only footer": set_fields(footer=[[], []], pads_rows=True),
    },
    {marker: set_fields(missing_marker=marker) for marker in ["?", "NA", "N/A", "NaN", "n/a", "#N/A", "null", "-"]},
    {"all quoted": set_fields(quoting=csv.QUOTE_ALL), "padded cells": set_fields(cell_padding=" ")},
    {
        "upper case": transform_names(str.upper),
        "title case": transform_names(str.title),
        "padded names": transform_names(" {}  ".format),
    },
    {
        "pandas index": prepend_column("", str),
        "shuffled pandas index": prepend_column("", lambda index: str(index * 7 % 31)),
        "pandas index, read and saved again": prepend_column("Unnamed: 0", str),
        "row counter": prepend_column("No.", lambda index: str(index + 1)),
        "identifier": prepend_column("sample_id", lambda index: f"S{index * 13:03}"),
        "dates": prepend_column("made", lambda index: f"{index + 1}/05/2024"),
        "trailing delimiter": lambda file: vars(file).update(rows=[[*row, ""] for row in file.rows]),
        "empty first column": prepend_column("", lambda index: ""),
        "empty row": insert_row(9, []),
        "empty row under the header": insert_row(1, []),
        "units": insert_row(1, ["", "[cm]", "°C", "-", ""]),
    },
]
HEADER_LIKE_VARIANTS = "group names", "export metadata", "unquoted title with a comma"
VARIANTS = {name: variant for group in VARIANT_GROUPS for name, variant in group.items()}


def compute_expected(rows):
    """Compute `(X, y)` directly from the cells, independently of the reader."""
    columns = list(zip(*rows[1:], strict=True))
    blocks = [
        np.array(cells)[:, None] == np.unique(cells) if isinstance(cells[0], str) else np.array(cells, float)
        for cells in columns[:-1]
    ]
    return np.column_stack(blocks), list(columns[-1])


def find_mismatch(write_file, rows, *names, has_header=True):
    """Read `rows` written with the named variants. Return a description of the mismatch, or None."""
    file = CsvFile(rows)
    for name in names:
        VARIANTS[name](file)
    file.rows = file.rows if has_header else file.rows[1:]
    try:
        table = read_table(write_file(file.to_bytes()), rows[0][-1] if has_header else None)
    except ValueError as error:
        return f"{names}: {error}"
    X, y = compute_expected(rows)
    is_correct = np.array_equal(table.X, X, equal_nan=True) and table.y.tolist() == y
    return None if is_correct and table.schema.has_header == has_header else f"{names}: misread as {table}"


@pytest.mark.parametrize("rows", [CONCRETE_ROWS, BOTANY_ROWS], ids=["concrete", "botany"])
class TestVariants:
    def test_single_variants_give_expected_table(self, write_file, rows):
        assert find_mismatch(write_file, rows) is None
        assert list(filter(None, (find_mismatch(write_file, rows, name) for name in VARIANTS))) == []

    def test_variant_pairs_give_expected_table(self, write_file, rows):
        """Test every eleventh pair, or all pairs with NBPERC_ALL_PAIRS=1."""
        pairs = [pair for groups in itertools.combinations(VARIANT_GROUPS, 2) for pair in itertools.product(*groups)]
        pairs = pairs if os.environ.get("NBPERC_ALL_PAIRS") else pairs[len(rows[0][0]) :: 11]
        assert list(filter(None, (find_mismatch(write_file, rows, *pair) for pair in pairs))) == []

    def test_variants_without_header_give_expected_table(self, write_file, rows):
        names = [name for group in VARIANT_GROUPS[:6] for name in group if name not in HEADER_LIKE_VARIANTS]
        assert list(filter(None, (find_mismatch(write_file, rows, name, has_header=False) for name in names))) == []

    def test_variants_longer_than_sample_give_expected_table(self, write_file, rows):
        """Rows after the layout sample are parsed only by pandas."""
        long_rows = [rows[0], *rows[1:] * 20]
        names = [name for group in (VARIANT_GROUPS[0], *VARIANT_GROUPS[3:6]) for name in group]
        names += ["code fence", "trailing delimiter"]
        assert list(filter(None, (find_mismatch(write_file, long_rows, name) for name in names))) == []

    def test_variants_parsed_from_path_give_expected_table(self, write_file, rows, monkeypatch):
        monkeypatch.setattr(delimited, "MIN_PARALLEL_BYTES", 1)
        long_rows = [rows[0], *rows[1:] * 14]
        names = [name for group in VARIANT_GROUPS[:7] for name in group] + ["trailing delimiter", "empty row", "units"]
        assert list(filter(None, (find_mismatch(write_file, long_rows, name) for name in names))) == []
