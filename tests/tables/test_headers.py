"""Detection of the header, the encoding and the delimiter in ambiguous text files."""

import numpy as np
import pytest

from nbperc import read_table
from nbperc.tables.formats import delimited
from tests.tables.frames import read_frame

ROW_COUNT = 30


def make_body(row_template):
    """Repeat `row_template`, in which {0} to {2} are floats, {n} is the row index, and {w} and {v} are categories."""
    numbers = np.random.default_rng(0).uniform(1, 9, (ROW_COUNT, 3)).round(2)
    return "".join(
        row_template.format(*values, n=index, w=["oak", "ash"][index % 2], v="SML"[index % 3]) + "\n"
        for index, values in enumerate(numbers)
    )


@pytest.mark.parametrize("title", ["", "Lab data, batch 7, March\n", "Operator,Ann,Leeds\n"])
@pytest.mark.parametrize(("header", "row_template"), [("a,b,y", "{0},{1},{2}"), ("tree,size,buy", "{w},{v},{w}")])
def test_title_with_header_width_is_skipped(write_file, title, header, row_template):
    frame = read_frame(write_file(f"{title}{header}\n{make_body(row_template)}"))
    assert (",".join(frame), len(frame)) == (header, ROW_COUNT)


@pytest.mark.parametrize(
    ("header", "row_template"),
    [
        ("450,520,680,species", "{0},{1},{2},{w}"),
        ("450.5,520.5,680.5,species", "{0},{1},{2},{w}"),
        ("450,520,species", "{n},{n},{w}"),
        ("name,2020,2019,kind", "n{n},{0},{1},{w}"),
        ("0,1,label", "{0},{1},{w}"),
        ("0,1,label", "{n},{n},{w}"),
        ("0,1,strength", "{0},{1},{2}"),
    ],
)
def test_mixed_numeric_and_text_header_is_detected(write_file, header, row_template):
    frame = read_frame(write_file(f"{header}\n{make_body(row_template)}"))
    assert (",".join(frame), len(frame)) == (header, ROW_COUNT)


@pytest.mark.parametrize("first_row", ["2.5,3.5,elm", "2,3,oak", "2,3.5,elm"])
def test_atypical_first_row_is_data(write_file, first_row):
    assert len(read_frame(write_file(f"{first_row}\n" + make_body("{0},{1},{w}")))) == ROW_COUNT + 1


def test_comments_are_distinguished_from_data_rows(write_file):
    assert (
        len(read_frame(write_file("sample,b,y\n# 1,2.5,3\n" + make_body("A{n},{0},{1}") + "# 2,4.5,5\n")))
        == ROW_COUNT + 2
    )
    for footnote in "Source: lab book, p. 12", "Source: lab, 2019", "Note: wet, cold, late", "# 1.5,2,3":
        assert len(read_frame(write_file("a,b,y\n" + make_body("{0},{1},{2}") + footnote))) == ROW_COUNT


@pytest.mark.parametrize(
    ("line", "cells"),
    [
        ("1,25 2,5 yes", [1.25, 2.5, "yes"]),
        ("3.48,Action|Drama,a", [3.48, "Action|Drama", "a"]),
        ("1,25|Paris, Texas|2,5", [1.25, "Paris, Texas", 2.5]),
        ("Tier 1,5", ["Tier 1", 5]),
    ],
)
def test_delimiter_characters_inside_cells_are_preserved(write_file, line, cells):
    assert read_frame(write_file(f"{line}\n" * 5)).to_numpy().tolist() == [cells] * 5


@pytest.mark.parametrize(
    ("text", "delimiter", "first_row"),
    [
        ("a b y\n1.5 A|B 2.5\n3.5 A|B 4.5\n", "space", [1.5, 1]),
        ("1.5|p;q|2.5\n3.5|p;q|4.5\n", "|", [1.5, 1]),
    ],
)
def test_ambiguous_delimiter_requires_option(write_file, text, delimiter, first_row):
    with pytest.raises(ValueError, match=r"could be delimited by .* Specify --delimiter"):
        read_table(write_file(text))
    assert read_table(write_file(text), delimiter=delimiter).X[0].tolist() == first_row


def test_numbers_delimited_by_spaces_and_tabs(write_file):
    table = read_table(write_file("0.9 0.1 0.6\t1\n0.2 0.3 0.4\t-1\n"))
    assert (table.X.tolist(), table.y.tolist()) == ([[0.9, 0.1, 0.6], [0.2, 0.3, 0.4]], [1, -1])


@pytest.mark.parametrize("delimiter", ["\t", ";", "; ", ", ", "|"])
def test_units_after_spaces_do_not_make_delimiter_ambiguous(write_file, delimiter):
    rows = [["1.5 kg", "2.5 m", "3.5 s"], ["4.5 kg", "5.5 m", "6.5 s"]]
    frame = read_frame(write_file("\n".join(map(delimiter.join, rows))))
    assert frame.to_numpy().tolist() == [[1.5, 2.5, 3.5], [4.5, 5.5, 6.5]]


def test_multiline_quoted_cells_do_not_change_delimiter(write_file):
    rows = make_body('{0},"street\ndistrict\ncity; {v}\ncountry",{1}')
    assert read_frame(write_file(f"a,address,y\n{rows}")).shape == (ROW_COUNT, 3)


def test_ambiguous_decimal_separator_is_reported(write_file):
    assert "Read '1.100' as a decimal" in str(read_table(write_file("a;y\n1.100;0\n2.107;1\n")))


@pytest.mark.parametrize("suffix", ["", "\n"])  # An even number of bytes may also be valid UTF-16.
@pytest.mark.parametrize("row_template", ["{0},{1},sí", "{0};élevé;été", "{0}°,{1},não", "£{0},{1},ß", "{0},µ,€"])
def test_windows_1252_with_many_accents_is_decoded(write_file, row_template, suffix):
    content = ("a;b;y\n" if ";" in row_template else "a,b,y\n") + make_body(row_template) + suffix
    assert read_frame(write_file(content.encode("cp1252"))).equals(read_frame(write_file(content)))


@pytest.mark.parametrize("min_parallel_bytes", [1, delimited.MIN_PARALLEL_BYTES])
@pytest.mark.parametrize("minus", "−–")
def test_typographic_minus_signs_are_decoded_as_utf8(write_file, monkeypatch, minus, min_parallel_bytes):
    monkeypatch.setattr(delimited, "MIN_PARALLEL_BYTES", min_parallel_bytes)
    content = "a,b,y\n" + make_body("-{0},-{n},-{2}")
    table = read_table(write_file(content.replace("-", minus), "typeset.csv"))
    assert table.notes == [] and table.X.tolist() == read_table(write_file(content)).X.tolist()


def test_header_resembling_units_is_detected_below_padded_title(write_file):
    assert list(read_frame(write_file("Drop test,Lab 2,\nm,h,t\n" + make_body("{0},{1},{2}")))) == ["m", "h", "t"]


def test_irregular_lines_do_not_change_delimiter(write_file):
    body = make_body("{0},{1},{2}")
    assert read_frame(write_file(f"a,b,y\n{body}Second batch of tests\n{body}")).shape == (2 * ROW_COUNT, 3)
    assert read_frame(write_file("a,b,y\n1,p;q,3\n2,r;s,4\n5,t,1\n"))["b"].tolist() == ["p;q", "r;s", "t"]


@pytest.mark.parametrize(
    ("first_row", "row_template", "is_header"),
    [
        ("0,1", "{0},{1}", True),
        ("0,1", "{0},{n}", True),
        ("0,1", "{n}.0,{0}", True),
        ("0,1", "{n},{n}", False),
        ("0,1", "{n}.5,{0}", False),  # A curve that starts at zero.
        ("0.0,1", "{0},{n}", False),
        ("0,strength", "{0},{1}", True),
        ("depth,2020", "{0},{n}", True),
    ],
)
def test_numeric_header_of_two_columns_is_distinguished_from_data(write_file, first_row, row_template, is_header):
    assert len(read_frame(write_file(f"{first_row}\n{make_body(row_template)}"))) == ROW_COUNT + (not is_header)


@pytest.mark.parametrize("first_row", ["about 2,3", "#DIV/0!,0", "4,oops"])
def test_invalid_cell_in_first_row_is_not_header(write_file, first_row):
    with pytest.raises(ValueError, match=r"row 1, column .* is not a number.* specify --header 1"):
        read_table(write_file(f"{first_row}\n" + make_body("{0},{n}")))


def test_dashes_in_units_row_are_skipped(write_file):
    table = read_table(write_file("a,b,y\n-,,-\n" + make_body("{0},{1},{w}")))
    assert (len(table.y), set(table.y)) == (ROW_COUNT, {"oak", "ash"})


@pytest.mark.parametrize(
    ("header", "row_template"),
    [
        ("450,520,600,700", "{0},{1},{2},{0}"),
        ("450.5,520.5,600.5", "{0},{1},{2}"),
        ("1043,877,2210", "{0},{1},{2}"),
        ("2,4,8", "{0},{1},{2}"),
        ("400,700", "{0},{1}"),
        ("2019,2020,2021", "{0}e3,{1}e3,{2}e3"),
    ],
)
def test_numbers_unlike_their_columns_are_header(write_file, header, row_template):
    path = write_file(f"{header}\n{make_body(row_template)}")
    frame = read_frame(path)
    assert (",".join(frame), len(frame)) == (header, ROW_COUNT)
    assert len(read_table(path).read_like(path).y) == ROW_COUNT
    assert len(read_table(path, header=0).y) == ROW_COUNT + 1


@pytest.mark.parametrize("first_row", ["0,0,0", "-999,-999,-999", "450,2.5,700", "5,2,7", "9.5,10.5,11.75"])
def test_unusual_first_row_of_numbers_is_data(write_file, first_row):
    assert len(read_frame(write_file(f"{first_row}\n" + make_body("{0},{1},{2}")))) == ROW_COUNT + 1


def test_initial_condition_of_series_is_data(write_file):
    times = np.arange(60) * 0.13
    rows = zip(1 + np.sin(times), 2 * np.cos(times), 3 * np.exp(-times), strict=True)
    assert len(read_frame(write_file("".join(f"{a:g},{b:g},{c:g}\n" for a, b, c in rows)))) == 60


def test_outlier_in_first_row_of_later_file_is_data(write_file):
    body = make_body("{0},{1},{2}")
    assert len(read_table(write_file(body)).read_like(write_file(f"450,520,600\n{body}")).y) == ROW_COUNT + 1


def make_notes(line_count):
    words = ["the", "rod", "was", "warmed,", "and", "read", "by", "hand", "at", "20", "points"]
    return "".join(" ".join(words[: 2 + index % 9]) + "\n" for index in range(line_count))


@pytest.mark.parametrize("line_count", [12, 40, 200])
@pytest.mark.parametrize(
    ("header", "delimiter"), [("Data: a y", " "), ("a y", " "), ("a;y", ";"), ("a\ty", "\t"), ("a,y", ",")]
)
def test_short_table_below_long_notes_is_read(write_file, header, delimiter, line_count):
    lines = make_body("{0},{1}").splitlines()[:6]
    frame = read_frame(write_file(f"{make_notes(line_count)}{header}\n" + "\n".join(lines).replace(",", delimiter)))
    assert list(frame) == ["a", "y"]
    np.testing.assert_array_equal(frame, np.loadtxt(lines, delimiter=","))


@pytest.mark.parametrize(("header", "names"), [("Data:  y  x\n", ["y", "x"]), ("", ["column1", "column2"])])
def test_preamble_lines_of_table_width_are_skipped(write_file, header, names):
    preamble = "Bench log\n\nModel: two terms\n  y = c1*x + c2\n\n  c1 = 1 2.0 2.01E+00\n\nRows: 30\n\n"
    frame = read_frame(write_file(preamble + header + make_body("  {0}E0  {1}E0")))
    assert (list(frame), len(frame)) == (names, ROW_COUNT)


@pytest.mark.parametrize("preamble", [make_notes(500), "gain,5,dB\n" * 100], ids=["notes", "settings"])
def test_header_option_excludes_preamble_from_detection(write_file, preamble):
    path = write_file(preamble + "a;y\n1,5;2\n3,5;4\n")
    assert read_table(path, header=preamble.count("\n") + 1).X.tolist() == [[1.5], [3.5]]
