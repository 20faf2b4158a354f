"""Workbooks, NumPy and MATLAB arrays, and the FANN, PROBEN1 and LIBSVM formats."""

import datetime
import zipfile

import numpy as np
import openpyxl
import pytest
from scipy import sparse
from scipy.io import savemat
from sklearn.datasets import dump_svmlight_file

from nbperc import read_table

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(12, 3)).round(3), RNG.normal(size=12).round(3)
ROWS = [["a", "b", "c", "y"], *np.c_[X, Y].tolist()]
LABELS = np.array(["cat", "dog", "emu"] * 4)
PROBEN1 = (
    "bool_in=0\nreal_in=2\nbool_out=2\nreal_out=0\ntraining_examples=2\nvalidation_examples=1\ntest_examples=1\n"
    "0.1 0.2 1 0\n0.3 0.4 0 1\n0.5 0.6 0 1\n0.7 0.8 1 0\n"
)


def assert_table_equal(table, inputs=X, targets=Y):
    np.testing.assert_array_equal(table.X, inputs)
    np.testing.assert_array_equal(table.y, targets)


def save_arrays(path, variables):
    if path.suffix == ".npz":
        np.savez(path, **variables)
    else:
        savemat(path, variables)


@pytest.fixture
def write_workbook(tmp_path):
    def write_sheets(**sheets):
        workbook = openpyxl.Workbook()
        workbook.remove(workbook.active)
        for title, rows in sheets.items():
            sheet = workbook.create_sheet(title)
            for row in rows:
                sheet.append(row)
        workbook.save(tmp_path / "book.xlsx")
        return tmp_path / "book.xlsx"

    return write_sheets


@pytest.mark.parametrize(
    "rows",
    [
        ROWS,
        ROWS[1:],
        [["Trial 7"], [], *ROWS[:5], [], *ROWS[5:], [], ["Source: our own measurements"]],
        [[], [], *([None, None, *row] for row in ROWS)],
        [ROWS[0], ["mm", "kg", None, "MPa"], *ROWS[1:]],
        [[" A ", "B", "c", "Y"], *([str(cell).replace(".", ",") for cell in row] for row in ROWS[1:])],
        [[None, *ROWS[0]], *([index, *row] for index, row in enumerate(ROWS[1:]))],
        [["day", *ROWS[0]], *([datetime.date(2024, 5, index + 1), *row] for index, row in enumerate(ROWS[1:]))],
        [*ROWS[:2], [*ROWS[2], None, "check this"], *ROWS[3:]],
        [*ROWS, ["Mean", *np.c_[X, Y].mean(axis=0)[1:]]],
    ],
    ids=["clean", "no-header", "title", "offset", "units", "text", "index", "dates", "annotation", "mean"],
)
def test_workbook_layout_variants_give_same_table(write_workbook, rows):
    assert_table_equal(read_table(write_workbook(data=rows)))


def test_worksheet_is_selected_by_content_name_or_number(write_workbook):
    path = write_workbook(Notes=[["Read me"], ["first"]], Train=ROWS, Test=ROWS[:4])
    assert "Read the sheet 'Train'; --sheet chooses another: 'Notes', 'Test'" in str(read_table(path))
    assert len(read_table(path, sheet="test").y) == len(read_table(path, sheet=3).y) == 3
    with pytest.raises(ValueError, match=r"no sheet 'Tset'. Did you mean 'Test'"):
        read_table(path, sheet="Tset")


def test_workbook_cell_types_are_converted_or_rejected(write_workbook):
    table = read_table(write_workbook(data=[["=1+1", "b", "y"], [1.5, None, True], [2, "NA", False], [3, 4, True]]))
    assert (table.inputs, table.y.tolist()) == (["=1+1", "b"], ["TRUE", "FALSE", "TRUE"])
    with pytest.raises(ValueError, match="row 6, column 'b': 'broken' is not a number"):
        read_table(write_workbook(data=[["Title"], *ROWS[:4], [1, "broken", 3, 4]]))
    with pytest.raises(ValueError, match="is empty"):
        read_table(write_workbook(data=[]))


def test_formulas_use_saved_results(write_workbook, tmp_path):
    path = write_workbook(data=[["a", "y"], [1.5, "=A2*2"], [2, 4]])
    with pytest.raises(ValueError, match="cell B2 has a formula without a saved result"):
        read_table(path)
    with zipfile.ZipFile(path) as original, zipfile.ZipFile(tmp_path / "calculated.xlsx", "w") as calculated:
        for name in original.namelist():
            content = original.read(name).replace(b"<v />", b"<v></v>").replace(b"<v/>", b"<v></v>")
            calculated.writestr(name, content.replace(b"<v></v>", b"<v>3</v>"))
    assert read_table(tmp_path / "calculated.xlsx").y.tolist() == [3, 4]


@pytest.mark.parametrize(
    ("variables", "targets"),
    [
        ({"X": X, "y": Y}, Y),
        ({"y": Y, "X": X}, Y),
        ({"arr_0": X, "arr_1": Y}, Y),
        ({"data": np.c_[X, Y]}, Y),
        ({"x": X.T, "t": Y[None]}, Y),
        ({"houseInputs": X.T, "houseTargets": np.c_[Y, -Y].T}, np.c_[Y, -Y]),
        ({"x": X.T, "t": np.eye(3)[[0, 1, 2] * 4].T}, [0, 1, 2] * 4),
        ({"a": X[:, 0], "b": X[:, 1], "c": X[:, 2], "strength": Y}, Y),
        ({"X": X, "labels": LABELS, "rate": 0.5, "grid": np.arange(5.0)}, LABELS),
        ({"x": X.T, "t": Y[None], "y": Y[None] + 0.1, "e": Y[None] * 0}, Y),
    ],
    ids=lambda value: "-".join(value) if isinstance(value, dict) else "",
)
@pytest.mark.parametrize("suffix", [".npz", ".mat"])
def test_array_variables_map_to_inputs_and_targets(tmp_path, variables, targets, suffix):
    path = tmp_path / f"arrays{suffix}"
    save_arrays(path, variables)
    assert_table_equal(read_table(path), X, targets)


def test_matlab_structs_cells_and_sparse_matrices_are_read(tmp_path):
    path = tmp_path / "a.mat"
    names = np.array(["p", "q", "r"], object)
    savemat(path, {"s": {"X": sparse.csc_matrix(X), "y": LABELS.astype(object), "names": names}}, do_compression=True)
    assert_table_equal(read_table(path), X, LABELS)
    assert read_table(path).inputs == ["p", "q", "r"]
    savemat(path, {"p": X[:, :2].T, "w": X[:, 2], "v": Y})
    assert_table_equal(read_table(path, "p"), np.c_[X[:, 2], Y], X[:, :2])


def test_train_and_test_arrays_define_split(tmp_path):
    np.savez(tmp_path / "a.npz", X_test=X[9:], y_test=Y[9:], X_train=X[:9], y_train=Y[:9])
    table = read_table(tmp_path / "a.npz")
    assert_table_equal(table)
    assert table.parts == (slice(0, 9), slice(9, 9), slice(9, 12))


@pytest.mark.parametrize(
    ("name", "variables", "message"),
    [
        ("a.npz", {"X": X, "y": Y[:7]}, "X is 12×3, y is 7"),
        ("a.npz", {"X": X, "y": LABELS.astype(object)}, "Python objects, which are unsafe"),
        ("a.npz", {"X": X * 1j, "y": Y}, "complex numbers"),
        ("a.npz", {"rate": 3}, "no array of numbers"),
        ("a.mat", {"data": X.T}, "could be its rows or its columns"),
    ],
)
def test_invalid_arrays_are_rejected(tmp_path, name, variables, message):
    save_arrays(tmp_path / name, variables)
    with pytest.raises(ValueError, match=message):
        read_table(tmp_path / name)


def test_truncated_binary_files_are_rejected(tmp_path, write_workbook):
    np.savez(tmp_path / "a.npz", X=X, y=Y)
    savemat(tmp_path / "a.mat", {"X": X, "y": Y})
    for path in tmp_path / "a.npz", tmp_path / "a.mat", write_workbook(data=ROWS):
        path.write_bytes(path.read_bytes()[:-40])
        with pytest.raises(ValueError, match="corrupt or truncated"):
            read_table(path)


def test_fann_file_is_read_and_validated(write_file):
    text = "3 2 1\n-1 -1 \n-1\n1 0.5\n1\n\n0 1\n1\n"
    for variant in text, text.replace("\n", "\r\n"), text.encode("utf-16"), "3 2 1\n-1 -1\n-1\n1\t.5\n1\n0 1\n1":
        assert_table_equal(read_table(write_file(variant, "a.train")), [[-1, -1], [1, 0.5], [0, 1]], [-1, 1, 1])
    assert read_table(write_file("1 3 3\n1 2 3\n4 5 6\n")).y.tolist() == [[4, 5, 6]]
    assert read_table(write_file("7 2 1\n1 2 3\n4 5 6\n")).X.shape == (3, 2)  # A space-delimited table, not FANN.
    for invalid_text, message in ("4" + text[1:], "declares 4 examples, but has 3"), (text + "x", "line 9: 'x' is not"):
        with pytest.raises(ValueError, match=message):
            read_table(write_file(invalid_text))


@pytest.mark.parametrize("input_count", [1, 2])
def test_fann_file_with_three_numbers_per_line_is_read(write_file, input_count):
    text = f"12 {input_count} {3 - input_count}\n" + "".join(f"{a} {b} {c}\n" for a, b, c in X)
    assert_table_equal(read_table(write_file(text)), X[:, :input_count], X[:, input_count:].squeeze())
    assert len(read_table(write_file(text), header=0).y) == 13
    with pytest.raises(ValueError, match="declares 112 examples, but has 12"):
        read_table(write_file("1" + text, "a.fann"))


def test_rows_resembling_fann_are_data_for_model_with_other_input_count(write_file):
    table = read_table(write_file("a b y\n1.5 2 3\n4 5 6.5\n"), drop="b")
    assert table.read_like(write_file("1 2 1\n4 5 6\n")).y.tolist() == [1, 6]


def merge_cells(path, *ranges):
    workbook = openpyxl.load_workbook(path)
    for cell_range in ranges:
        workbook.active.merge_cells(cell_range)
    workbook.save(path)
    return path


def test_vertically_merged_value_is_in_each_row(write_workbook):
    table = read_table(merge_cells(write_workbook(data=ROWS), "A2:A6", "A7:A12"))
    assert_table_equal(table, np.c_[X[[0] * 5 + [5] * 6 + [11], 0], X[:, 1:]])


def test_merged_labels_and_blocks_are_filled_but_titles_are_not(write_workbook):
    labels = np.repeat(["cat", "dog", "emu"], 4)
    data_rows = [[*row, label] for row, label in zip(X.tolist(), labels.tolist(), strict=True)]
    rows = [["Trial 7"], ROWS[0], [None, "mm", "kg"], *data_rows, ["Source: our own measurements"]]
    ranges = "A1:D1", "A2:A3", "D2:D3", "D4:D7", "D8:D11", "D12:D15", "A5:B6", "A16:D16"
    expected = X.copy()
    expected[1:3, :2] = X[1, 0]
    assert_table_equal(read_table(merge_cells(write_workbook(data=rows), *ranges)), expected, labels)


def test_proben1_file_is_read_with_its_split(write_file):
    table = read_table(write_file(PROBEN1, "a.dt"))
    assert_table_equal(table, [[0.1, 0.2], [0.3, 0.4], [0.5, 0.6], [0.7, 0.8]], [0, 1, 1, 0])
    assert table.parts == (slice(0, 2), slice(2, 3), slice(3, 4))
    assert read_table(write_file(PROBEN1), task="regression").y.tolist() == [[1, 0], [0, 1], [0, 1], [1, 0]]
    with pytest.raises(ValueError, match="line 9 has 3 numbers"):
        read_table(write_file(PROBEN1.replace("0.3 ", "")))
    with pytest.raises(ValueError, match="no line real_out"):
        read_table(write_file(PROBEN1.replace("real_out=0\n", "")))


@pytest.mark.parametrize("zero_based", [False, True])
def test_libsvm_file_is_read_with_either_index_base(tmp_path, zero_based):
    dump_svmlight_file(X.clip(0), Y, str(tmp_path / "a"), zero_based=zero_based, comment="made here")
    assert_table_equal(read_table(tmp_path / "a"), X.clip(0))


def test_libsvm_absent_columns_are_zero(write_file):
    training_table = read_table(write_file("+1 1:0.5 3:2\n-1 2:1\n", "a"))
    assert_table_equal(training_table.read_like(write_file("-1 2:7\n+1\n")), [[0, 7, 0], [0, 0, 0]], [-1, 1])
    assert "Excluded 'x5'" in str(training_table.read_like(write_file("-1 2:7 5:1\n")))
    for invalid_text, message in ("1 1:2\n1 1:x\n", "not valid LIBSVM"), ("1 2000000000:1\n", "the limit is 200,000"):
        with pytest.raises(ValueError, match=message):
            read_table(write_file(invalid_text))


@pytest.mark.parametrize(
    ("name", "shape", "targets", "parts"),
    [
        ("bundle/cancer.csv", (699, 9), 2, None),
        ("bundle/sonar.csv", (208, 60), 2, None),
        ("bundle/ionosphere.csv", (351, 34), 2, None),
        ("bundle/concrete.csv", (1030, 8), (), None),
        ("fann/xor.data", (4, 2), 2, None),
        ("fann/robot.train", (374, 48), (3,), None),
        ("fann/robot.test", (594, 48), (3,), None),
        ("pla/hw1_15_train.dat", (400, 4), 2, None),
        ("pla/hw1_18_train.dat", (500, 4), 2, None),
        ("pla/hw1_18_test.dat", (500, 4), 2, None),
        ("proben1/building2.dt", (4208, 14), (3,), [2104, 1052, 1052]),
        ("proben1/cancer1.dt", (699, 9), 2, [350, 175, 174]),
        ("proben1/card1.dt", (690, 51), 2, [345, 173, 172]),
        ("proben1/diabetes1.dt", (768, 8), 2, [384, 192, 192]),
        ("proben1/glass1.dt", (214, 9), 6, [107, 54, 53]),
        ("proben1/thyroid1.dt", (7200, 21), 3, [3600, 1800, 1800]),
    ],
)
def test_published_files_have_expected_shapes(reference_data, name, shape, targets, parts):
    table = read_table(reference_data / name)
    assert table.X.shape == shape
    assert (len(set(table.y)) if table.task == "classification" else table.y.shape[1:]) == targets
    assert (table.parts and [len(table.y[part]) for part in table.parts]) == parts


def test_read_like_matches_arrays_by_name(tmp_path):
    np.savez(tmp_path / "a.npz", u=X[:, :2], q=X[:, 2], y=Y)
    np.savez(tmp_path / "b.npz", y=Y, q=X[:, 2], u=X[:, :2])
    assert_table_equal(read_table(tmp_path / "a.npz").read_like(tmp_path / "b.npz"))


def test_unselected_targets_are_not_inputs(tmp_path, write_file):
    np.savez(tmp_path / "a.npz", X=X, y=-Y, second=Y)
    assert_table_equal(read_table(tmp_path / "a.npz", "second"))
    assert read_table(tmp_path / "a.npz", keep="second").inputs == ["X1", "X2", "X3", "second"]
    assert read_table(write_file(PROBEN1), "y1").inputs == ["x1", "x2"]
