"""Weka's ARFF and KEEL's dialect of it."""

import numpy as np
import pytest

from nbperc import read_table
from nbperc.tables.files import read_sheet
from nbperc.tables.sheet import Dialect

X = np.random.default_rng(0).uniform(1, 9, (20, 2)).round(2)
LABELS = ["low", "high"] * 10
BODY = "".join(f"{flow}, {heat},{label}\n" for (flow, heat), label in zip(X, LABELS, strict=True))
HEADER = "@relation pumps\n@attribute flow numeric\n@attribute heat real\n@attribute state {low,high}\n@data\n"


@pytest.mark.parametrize(
    "text",
    [
        f"% Readings, by hand\n%\n\n{HEADER}{BODY}%\n%\n",
        "@RELATION\ttwo pumps\r\n@ATTRIBUTE\tflow\tREAL % l/s\r\n@ATTRIBUTE 'heat' INTEGER\r\n"
        f"@ATTRIBUTE state\t{{ 'low', 'high'\t}}\r\n@DATA\r\n{BODY.replace('low', 'low % checked')}",
        "@relation pumps\n@attribute flow real [1.0, 9.0]\n@attribute heat real[1.0,9.0]\n@attribute state{low, high}\n"
        f"@inputs flow, heat\n@outputs state\n@data\n{BODY}",
    ],
    ids=["comments", "weka", "keel"],
)
def test_dialects_give_same_table(write_file, text):
    table = read_table(write_file(text, "pumps.dat"))
    assert (table.inputs, table.X.tolist(), table.y.tolist()) == (["flow", "heat"], X.tolist(), LABELS)


def test_keel_roles_and_missing_values_are_read(write_file):
    header = HEADER.replace("@data", "@inputs heat\n@outputs flow\n@data")
    table = read_table(write_file(f"{header}{BODY}2.5,<null>,low\n"))
    np.testing.assert_array_equal(np.c_[table.y, table.X], [*X, [2.5, np.nan]])


def test_sparse_rows_default_to_zero_and_first_category(write_file):
    table = read_table(write_file(HEADER + "{0 1.5, 2 high}\n{1 2.5}\n{0 ?}\n"))
    np.testing.assert_array_equal(table.X, [[1.5, 0], [0, 2.5], [np.nan, 0]])
    assert table.y.tolist() == ["high", "low", "low"]


def test_strings_dates_and_quoted_values_are_read(write_file):
    text = (
        "@relation r\n@attribute 'the note' string\n@attribute day date 'yyyy-MM-dd'\n@attribute site {1,2}\n"
        "@attribute y {'très, bon','5 % off'}\n@data\n'it\\'s',2024-05-01,1,'très, bon'\nb,2024-05-02,2,'5 % off'\n"
    )
    sheet = read_sheet(write_file(text), Dialect())
    assert [(column.name, column.cells.tolist()) for column in sheet.columns] == [
        ("the note", ["it's", "b"]),
        ("day", ["2024-05-01", "2024-05-02"]),
        ("site", ["1", "2"]),
        ("y", ["très, bon", "5 % off"]),
    ]
    assert sheet.categorical_columns == {"site", "y"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEADER + "1,2,low\n% comment\n1,2\n", "not valid ARFF.* line 8"),
        (HEADER + "1,2,medium\n", "medium.* line 6"),
        (HEADER + "1,x,low\n", "not valid ARFF.* line 6"),
        (HEADER + "1,2,5%\n", "not valid ARFF.* line 6"),
        (HEADER.replace("real", "relational"), "not valid ARFF.* line 3"),
        (HEADER, "no rows of data"),
        (HEADER.removesuffix("@data\n"), "no line @data"),
    ],
)
def test_invalid_file_error_names_cause(write_file, text, message):
    with pytest.raises(ValueError, match=message):
        read_table(write_file(text))
