import csv
import io
import unicodedata

import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from nbperc.utils.csv_writer import as_csv, encode_csv_rows
from nbperc.utils.text_table import format_table


def compute_display_width(text):
    return sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in text)


def test_table_layout():
    table = format_table([["lm", "1.5"], ["rprop", "10.25"]], ["learner", "mse"], right_aligned=[1])
    assert table.splitlines() == ["learner    mse", "-------  -----", "lm         1.5", "rprop    10.25"]


@given(st.lists(st.text("ab温度", min_size=1, max_size=200), min_size=1, max_size=5))
def test_table_aligns_wide_characters_and_never_wraps(names):
    lines = format_table([[name, "1"] for name in names], ["name", "n"], right_aligned=[1]).splitlines()
    assert len(lines) == len(names) + 2
    assert len(set(map(compute_display_width, lines))) == 1


def test_table_cells_are_plain_text():
    assert format_table([["[bold]a[/bold] :smile: \x1b[31m"]]) == r"[bold]a[/bold] :smile: \x1b[31m"


def test_rows_and_frames_give_same_csv():
    rows = [["=name", "value"], ["=1+1", 0.1 + 0.2], ['a,"b"', np.nan], [None, -1.0]]
    content = encode_csv_rows(rows)
    assert content == as_csv(pd.DataFrame(rows[1:], columns=rows[0]))
    expected = [["'=name", "value"], ["'=1+1", "0.30000000000000004"], ['a,"b"', ""], ["", "-1.0"]]
    assert list(csv.reader(io.StringIO(content.decode()))) == expected
