"""Layouts, number formats, encodings and errors in text files."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from nbperc import read_table
from nbperc.tables import as_csv, limits
from nbperc.tables.formats.text import read_text
from tests.tables.frames import read_frame

NAN = np.nan
BODY = "".join(f"{index * 37 % 11}.5,{index * 5 % 7},{index * 3 % 13}.25\n" for index in range(400))
HYPOTHESIS_SETTINGS = settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=150)


@pytest.mark.parametrize(
    ("text", "names", "cells"),
    [
        ("a b y\n1.5 2 3\n4 5 6\n", "a b y", [[1.5, 2, 3], [4, 5, 6]]),
        ("   a     b   y\n  1.5    2   3 \n 14     ?   6\n", "a b y", [[1.5, 2, 3], [14, NAN, 6]]),
        ("My three columns\na b y\n1.5 2 3\n4 5 6\n", "a b y", [[1.5, 2, 3], [4, 5, 6]]),
        ("A long title, with many words\n\na b y\n---- --- ---\n1.5 2 3\n4 5 6\n", "a b y", [[1.5, 2, 3], [4, 5, 6]]),
        ('"a 1" b y\n1.5 2 3\n4 5 6\n', ["a 1", "b", "y"], [[1.5, 2, 3], [4, 5, 6]]),
        ("# a b y\n1.5e+00 2 3\n# a comment between rows\n4 5 6\n", "a b y", [[1.5, 2, 3], [4, 5, 6]]),
        ("# a,b,y\n1.5,2,3\n4,5,6\n", "a b y", [[1.5, 2, 3], [4, 5, 6]]),
        ("a b y\n1,5 2,5 3\n4 5,25 6\n7,5 8 9,5\n", "a b y", [[1.5, 2.5, 3], [4, 5.25, 6], [7.5, 8, 9.5]]),
        ('"a" "y"\n"1" 1.5 3\n"2" 4 6\n', "column1 a y", [[1, 1.5, 3], [2, 4, 6]]),
        ("sep=;\na;y\n1,5;3\n4;6\n", "a y", [[1.5, 3], [4, 6]]),
        ("1,5;2,5;3,5\n4,5;5,5;6,5\n", None, [[1.5, 2.5, 3.5], [4.5, 5.5, 6.5]]),
        ("a, kg;y, m\n1,5;3,5\n4,5;6,5\n", ["a, kg", "y, m"], [[1.5, 3.5], [4.5, 6.5]]),
        ("a;y\n1,125;3,250\n4,375;6,500\n", "a y", [[1.125, 3.25], [4.375, 6.5]]),
        ("a;y\n1.125;3.250\n4.375;6.500\n", "a y", [[1.125, 3.25], [4.375, 6.5]]),
        ("a;y\n1,5;3.25\n4.5;6,5\n", "a y", [[1.5, 3.25], [4.5, 6.5]]),
        ("a,y\n12%,$1.50\n7.5 %,-$2\n", "a y", [[12, 1.5], [7.5, -2]]),
        ("a,y\n1.0D+02,１２\n.5,3.\n", "a y", [[100, 12], [0.5, 3]]),
        ("0,1,2\n0.5,7,3\n4.5,5,6\n", "0 1 2", [[0.5, 7, 3], [4.5, 5, 6]]),
        (",0,1\n0,0.5,7\n1,4.5,5\n", "column1 0 1", [[0, 0.5, 7], [1, 4.5, 5]]),
        ("0,1,2\n5,7,3\n4,5,6\n", None, [[0, 1, 2], [5, 7, 3], [4, 5, 6]]),
        ("400,402,404,fat\n3,1,2,5\n4,9,6,1\n", "400 402 404 fat", [[3, 1, 2, 5], [4, 9, 6, 1]]),
        ("400nm,402nm,y\n3,1,2\n4,9,6\n", "400nm 402nm y", [[3, 1, 2], [4, 9, 6]]),
        ("Na,K,N\n3,1,2\n4,9,6\n", "Na K N", [[3, 1, 2], [4, 9, 6]]),
        ("t,m,F\ns,kg,N\n3,1,2\n4,9,6\n", "t m F", [[3, 1, 2], [4, 9, 6]]),
        ("a,a,A\n3,1,2\n4,9,6\n", ["a", "a (2)", "A"], [[3, 1, 2], [4, 9, 6]]),
        ('"a\n(mm)",y\n3,1\n4,9\n', ["a (mm)", "y"], [[3, 1], [4, 9]]),
        ("?,?,2\n4,9,6\n1,2,3\n", None, [[NAN, NAN, 2], [4, 9, 6], [1, 2, 3]]),
        ("a,y\n1,2\n?,?\n\n3,4\n", "a y", [[1, 2], [NAN, NAN], [3, 4]]),
        ("a,y\n1,2,\n3,4,\n", "a y", [[1, 2], [3, 4]]),
        ("a,y,\n1,2\n3,4\n", "a y", [[1, 2], [3, 4]]),
        ("a,y\n1,2\n3,4\n5,9\nTotal,15\n", "a y", [[1, 2], [3, 4], [5, 9]]),
        ("a,y\n1,2\n3,4\n5,9\nSD,3.6\nMean,5\n", "a y", [[1, 2], [3, 4], [5, 9]]),
        ("a,y\n" + "1,2\n" * 12 + "\n,24\n", "a y", [[1, 2]] * 12),
        ("3 May, hall 2, oven 1, batch 7\na;y\n1,5;2\n2,5;3\n", "a y", [[1.5, 2], [2.5, 3]]),
        ("3 May, hall 2\na\ty\n1.5\t2\n2.5\t3\n", "a y", [[1.5, 2], [2.5, 3]]),
        ("Concrete data\n1.5 2 3\n4 5 6\n", None, [[1.5, 2, 3], [4, 5, 6]]),
        ("| a | y |\n|---|---|\n| 1.5 | 2 |\n| 4 | 5 |\n", "a y", [[1.5, 2], [4, 5]]),
        ("a,y\n1.5,2\n4,5\n\x1a", "a y", [[1.5, 2], [4, 5]]),
        ("width mm\n1.5\n2\n", ["width mm"], [[1.5], [2]]),
        ("a,y\n1.5,2", "a y", [[1.5, 2]]),
        ("1.5,2", None, [[1.5, 2]]),
    ],
)
def test_layouts_and_number_formats_are_parsed(write_file, text, names, cells):
    frame = read_frame(write_file(text))
    assert frame.attrs["has_header"] == (names is not None)
    assert names is None or list(frame) == (names.split() if isinstance(names, str) else names)
    np.testing.assert_array_equal(frame.to_numpy(float), cells)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b,y\n1,2,3\n4,five,6\n7,8,9\n", "row 3, column 'b': 'five' is not a number"),
        ("Title\n\na,b,y\n1,2,3\n\n4,5,6\n7,8,x\n", "row 7, column 'y': 'x' is not a number"),
        ("a,b,y\nabc,2,3\n4,5,6\n7,8,9\n", "row 2, column 'a': 'abc'"),
        ("a,y\np,def\nq,6\nr,9\ns,3\n", "row 2, column 'y': 'def'"),
        ("a,y\nabc,red\n4,blue\n7,red\n", "row 2, column 'a': 'abc'"),
        ("abc,2.5,3\n4,5,6\n7,8,9\n", "row 1, column 'column1': 'abc'"),
        ("a,y\n<LOD,1\n<LOD,2\n<LOD,3\n0.5,4\n0.7,5\n", "row 2, column 'a': '<LOD'"),
        ("a,y\n<0.1,1\n<0.2,2\n<0.1,3\n4,4\n", "row 2, column 'a': '<0.1'"),
        ("Rows,2\nname,y\np,1.5\nq,2\np,3\n", "specify --header 2"),
        ("a,y\n0,1\n1,2\n0,3\nyes,4\n1,5\n", "row 5, column 'a': 'yes'"),
        ("a,y\n1.5,1\n2 mm,2\n3,3\n", "row 3, column 'a': '2 mm'"),
        ("a,y\n1.5 kg,1\n200 g,2\n3 kg,3\n", "row 3, column 'a': '200 g' is not in kg"),
        ("a,y\n1,1\n#DIV/0!,2\n3,3\n", "row 3, column 'a': '#DIV/0!'"),
        ("a,y\n1,1\n1_000,2\n3,3\n", "row 3, column 'a': '1_000'"),
        ("a,y\n1,1\n-inf,2\n3,3\n", "row 3, column 'a': the number is infinite"),
        ("a,y\n1,1\n1e999,2\n3,3\n", "row 3, column 'a': the number is infinite"),
        ("a,b,y\n" + BODY + "1,TRUE,3\n", "row 402, column 'b': 'TRUE'"),
        ("a,b,y\n" + BODY + "a,b,y\n" + BODY, "row 402, column 'a': 'a'"),
        ('a,y\n"1,234",1\n856,2\n', "'1,234' could be 1.234 or 1234. Specify --decimal"),
        ("a;y\n1.234;1\n856;2\n", "'1.234' could be 1.234 or 1234"),
        ("a,b,y\n1,2,3\n4,6\n7,8,9\n", "row 3 has 2 cells, but the table has 3"),
        ("a,b,y\n1,2,3\n4,5,5,6\n7,8,9\n", "row 3 has 4 cells, but the table has 3"),
        ("a,b,y,\n1,2,3,\n4,5,5,6,\n7,8,9,\n", "row 3 has 5 cells"),
        ("a,b,y\n" + BODY + "4,6\n" + BODY, "row 402 has 2 cells"),
        ("a,b,y\n" + BODY + "4,5,5,6\n" + BODY, "row 402 has 4 cells"),
        ("a,b,y\n" + BODY + "4.", "row 402 has 1 cell"),
        ("a b y\n1 2 3\n4 6\n7 8 9\n", "row 3 has 2 cells"),
        ("a,y\n1,5,2,5\n3,5,4,5\n", "row 2 has 4 cells, but the table has 2"),
        ("a,y\n1,5,2\n3,5,4\n", "row 2 has 3 cells, but the table has 2"),
        ("a,b,c,y\n1,2,3\n4,5,6\n", "row 2 has 3 cells, but the table has 4"),
        ('a,b,y\n1,2,3\n4,"5,6\n7,8,9\n', "(row|line) 3 opens a quote"),
        ("a,b,y\n" + BODY + '4,"5,6\n' + BODY, "line 402 opens a quote"),
        ("a,b,y\n" + "1,p,3\n" * 400 + '4,"q,6\n1,p,3\n5,r",7\n', "row 402 opens a quote"),
        ("", "is empty"),
        ("\n \n", "is empty"),
        ("a,b,y\n", "no rows of data"),
        ("y\n1\n2\n", "no column to use as an input"),
        (b"\x89PNG\r\n\x1a\n" + bytes(range(256)), "is not text"),
        (b"\xd0\xcf\x11\xe0....", "Save it as .xlsx"),
        (b"\x1f\x8b\x08", "Decompress it first"),
        ("a,y\n1,2\n".encode("utf-16-le"), "UTF-16 without a byte-order mark"),
        ("a,y\n1,2\n".encode("utf-16-be"), "UTF-16 without a byte-order mark"),
        (b"PK\x03\x04 cut", "corrupt or truncated"),
    ],
    ids=lambda value: ascii(value[:24]),
)
def test_invalid_file_error_names_cause(write_file, text, message):
    with pytest.raises(ValueError, match=message):
        read_table(write_file(text))


def test_options_override_detection(write_file):
    ambiguous_path = write_file('a,y\n"1,234",1\n856,2\n')
    assert read_table(ambiguous_path, decimal="point").X[0, 0] == 1234
    assert read_table(ambiguous_path, decimal="comma").X[0, 0] == 1.234
    assert read_table(write_file("7,3,5\n1,2,3\n4,5,6\n"), header=1).inputs == ["7", "3"]
    assert len(read_table(write_file("p,q\nr,s\nt,u\n"), header=0).y) == 3
    assert read_table(write_file("a:y\n1:2\n3:4\n"), delimiter=":").X.tolist() == [[1], [3]]
    cp1251_path = write_file("длина;ширина;класс\n1;2;да\n3;4;нет\n".encode("cp1251"), "russian.csv")
    assert "specify --encoding" in str(read_table(cp1251_path))
    assert read_table(cp1251_path, encoding="cp1251").y.tolist() == ["да", "нет"]
    for invalid_option in {"header": 9}, {"decimal": ";"}, {"delimiter": "ab"}, {"encoding": "klingon"}:
        with pytest.raises(ValueError, match=str(*invalid_option.values())):
            read_table(ambiguous_path, **invalid_option)


@pytest.mark.parametrize("name", ["T (°C)", "d (µm)", "año", "très", "prix €", "area m²", "Größe"])
@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-16"])
def test_accented_names_are_decoded(write_file, name, encoding):
    assert read_table(write_file(f"{name};y\n1,5;3\n2;4\n".encode(encoding))).inputs == [name]


@pytest.mark.parametrize("name", ["−−−", "℃ ㎡ №", "长度", "длина", "👩 ✅"])
def test_valid_utf8_takes_precedence(write_file, name):
    assert read_table(write_file(f"{name};y\n−18,5;−42\n−10;−44\n")).inputs == [name]


@HYPOTHESIS_SETTINGS
@given(st.text("a1,; \n#°µéÖ€−℃长д👩", max_size=30), st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]))
def test_unicode_is_decoded_regardless_of_coding_comment(write_file, text, encoding):
    for content in text, f"# coding: cp1252\n{text}":
        assert read_text(write_file(content.encode(encoding))) == content


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_encoding_is_detected_from_last_row(write_file, encoding):
    content = "a,y\n" + "1.5,p\n" * 100_000 + "2.5,très\n"
    assert read_table(write_file(content.encode(encoding))).y[-1] == "très"


@pytest.mark.parametrize(("late_text", "value"), [("1,5", 1.5), ("1.5", 1.5), ("1.234,5", 1234.5), ("1 234,5", 1234.5)])
def test_decimal_separator_after_sample_is_detected(write_file, late_text, value):
    assert read_table(write_file("a;y\n" + "0;1\n" * 400 + f"{late_text};2\n")).X[-1, 0] == value


@pytest.mark.parametrize("row_count", [3, 50, 400])
@pytest.mark.parametrize("cell", ["1,234", "1.234", "2,000"])
def test_ambiguous_number_below_hundreds_is_rejected_in_any_row(write_file, row_count, cell):
    path = write_file("km;y\n" + "856;1\n" * row_count + f"{cell};2\n")
    with pytest.raises(ValueError, match=f"row {row_count + 2}, column 'km': '{cell}' could be"):
        read_table(path)
    assert read_table(path, decimal="point" if "," in cell else "comma").X[-1, 0] == int(cell[0] + cell[2:])


def test_late_ambiguous_number_is_resolved_as_in_first_rows(write_file):
    table = read_table(write_file("a;y\n" + "7;1\n" * 400 + "1,234;2\n"))
    assert table.X[-1, 0] == 1.234 and "Read '1,234' as a decimal" in str(table)
    table = read_table(write_file("a;y\n" + "856;1\n" * 400 + "1,234;2\n0,5;1\n"))
    assert (table.X[-2:, 0].tolist(), table.notes) == ([1.234, 0.5], [])


@pytest.mark.parametrize("header", ["", "a\tb\ty\n", "a\t\tb\ty\n"])
@pytest.mark.parametrize("row_index", [0, 7, 350])
def test_consecutive_tabs_are_merged_if_rows_are_otherwise_too_long(write_file, header, row_index):
    lines = BODY.replace(",", "\t").splitlines(keepends=True)
    lines[row_index] = lines[row_index].replace("\t", "\t\t")
    frame = read_frame(write_file(header + "".join(lines)))
    np.testing.assert_array_equal(frame, np.loadtxt(BODY.splitlines(), delimiter=","))


def test_consecutive_tabs_otherwise_delimit_missing_value(write_file):
    text = "a\tb\ty\n1\t2\t3\n4\t\t6\n7\t8\t9\n"
    np.testing.assert_array_equal(read_table(write_file(text)).X[:, 1], [2, NAN, 8])
    with pytest.raises(ValueError, match="row 5 has 4 cells"):
        read_table(write_file(text + "1\t2\t\t3\n"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_character_at_scan_block_boundary_is_decoded(write_file, encoding):
    for length in range(2**18 - 3, 2**18 + 1):
        content = "a" * length + "€" + "b" * 2**19 + "é"
        assert read_text(write_file(content.encode(encoding))) == content


def test_long_row_at_parser_chunk_boundary_is_rejected(write_file):
    """pandas reads two columns in chunks of 2¹⁸ rows."""
    for row_count in 2**18 - 1, 2**18:
        with pytest.raises(ValueError, match=f"row {row_count + 2} has 3 cells"):
            read_table(write_file("a,y\n" + "1,2\n" * row_count + "1,5,2\n" + "3,4\n" * 9))


def test_size_limits_are_checked_before_parsing(write_file, monkeypatch):
    path = write_file("")
    with path.open("wb") as file:
        file.truncate(limits.MAX_FILE_BYTES + 1)  # A sparse file, which uses no disk space.
    with pytest.raises(ValueError, match="exceeds the size limit of 2 GB"):
        read_table(path)
    with pytest.raises(ValueError, match="columns, and the limit is 200,000"):
        read_table(write_file("1," * limits.MAX_COLUMNS + "1\n"))


def test_missing_file_and_directory_are_rejected(tmp_path):
    with pytest.raises(FileNotFoundError, match="There is no file"):
        read_table(tmp_path / "absent.csv")
    with pytest.raises(IsADirectoryError, match="is a directory"):
        read_table(tmp_path)


def test_csv_output_escapes_formulas():
    table = pd.DataFrame({"=1+1": ["=1+1", "@a", "-1", "+", "-x", '<b>"q"'], "n": [-1.5, 0.1, 1 / 3, 0, 1, 2]})
    assert as_csv(table).decode().splitlines() == [
        "'=1+1,n", "'=1+1,-1.5", "'@a,0.1", "-1,0.3333333333333333", "+,0.0", "'-x,1.0", '"<b>""q""",2.0'
    ]  # fmt: skip


@HYPOTHESIS_SETTINGS
@given(
    cells=st.integers(2, 5).flatmap(
        lambda width: st.lists(st.lists(st.floats(-1e30, 1e30), min_size=width, max_size=width), min_size=1, max_size=8)
    ),
    separators=st.sampled_from([",.", ";.", ";,", "\t.", " ."]),
    header=st.booleans(),
)
def test_pandas_output_round_trips(write_file, cells, separators, header):
    frame = pd.DataFrame(cells, columns=["alpha", "beta", "gamma", "delta", "omega"][: len(cells[0])])
    text = frame.to_csv(sep=separators[0], decimal=separators[1], header=header, index=False)
    np.testing.assert_allclose(read_frame(write_file(text)), cells, rtol=1e-12, atol=1e-16)


@HYPOTHESIS_SETTINGS
@given(st.lists(st.sampled_from([*'01259,,,;;\t  \n\n\n\n."#:-?ae', "1.5", "NA", "y", "1:", "Total"]), max_size=40))
def test_arbitrary_text_is_read_or_error_names_file(write_file, fragments):
    path = write_file("".join(fragments))
    try:
        table = read_table(path)
    except ValueError as error:
        assert path.name in str(error)
    else:
        assert table.X.shape == (len(table.y), len(table.inputs))


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("late_text", "expected"),
    [
        ("1,très,3", [1, 0, 1, 3]),
        ('1,"two\nlines",', [1, 0, 1, NAN]),
        ("\n# a comment\n1,q,", [1, 0, 1, NAN]),
        ("1,q", "row 150003 has 2 cells"),
        ("1,5,q,3", "row 150003 has 4 cells"),
        ("1,q,x", "row 150003, column 'c': 'x' is not a number"),
    ],
)
def test_irregular_row_is_handled_in_parallel_parse(write_file, late_text, expected, line_end):
    half_body = "0.123456789012,p,12345.6789012\n" * 150_000
    path = write_file(f"Title\ny,b,c\n{half_body}{late_text}\n{half_body}\n".replace("\n", line_end).encode("cp1252"))
    if isinstance(expected, str):
        with pytest.raises(ValueError, match=expected):
            read_table(path, "y")
    else:
        X, y = read_table(path, "y")
        np.testing.assert_array_equal([len(y), y[150_000], *X[150_000]], [300_001, *expected])
