"""MATLAB workspaces, objects and cell arrays, and the orientation of matrices."""

import io
import struct

import numpy as np
import pytest
from scipy.io import savemat

from nbperc import read_table
from nbperc.tables.files import read_sheet
from nbperc.tables.names import NameIndex
from nbperc.tables.sheet import Dialect, ExpectedFormat

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(20, 3)), RNG.normal(size=20)
INDICES = {"trainInd": np.arange(1, 15), "valInd": np.arange(15, 18), "testInd": np.arange(18, 21)}


def encode_element(type_code, content):
    return struct.pack("<II", type_code, len(content)) + content + bytes(-len(content) % 8)


def encode_object(name, class_name):
    """Return a variable of MAT class 17 (opaque), which is how MATLAB saves a table or a string."""
    file = io.BytesIO()
    savemat(file, {"m": np.array([[0xDD000000], [2], [1], [1], [1], [1]], np.uint32)})
    names = b"".join(encode_element(1, text.encode()) for text in (name, "MCOS", class_name))
    return encode_element(14, encode_element(6, struct.pack("<II", 17, 0)) + names + file.getvalue()[128:])


@pytest.fixture
def write_matlab(write_file):
    def write_variables(variables, objects=()):
        file = io.BytesIO()
        savemat(file, variables)
        return write_file(file.getvalue() + b"".join(encode_object(*names) for names in objects), "a.mat")

    return write_variables


def make_cells(items, shape):
    return np.fromiter(items, object).reshape(shape)


@pytest.mark.parametrize("input_count", [1, 3])
@pytest.mark.parametrize(
    "extras",
    [
        INDICES,
        {"tr": INDICES | {"t": 3.0}, "y": Y + 0.1, "e": Y * 0 - 0.1},
        {"trainTargets": Y + 1, "testTargets": Y + 2, "trainPerformance": 0.1, "testPerformance": 0.2},
        {"train_mask": Y > 0, "test_mask": Y <= 0, "weights": np.ones((30, 30))},
    ],
    ids=["indices", "record", "masked-targets", "masks"],
)
def test_workspace_variables_do_not_change_table(write_matlab, extras, input_count):
    table = read_table(write_matlab({"x": X[:, :input_count].T, "t": Y, **extras}))
    assert (table.X.tolist(), table.y.tolist(), table.parts) == (X[:, :input_count].tolist(), Y.tolist(), None)


def test_words_containing_split_affixes_do_not_define_split(write_matlab):
    table = read_table(write_matlab({"strain": X[:, 0], "test_speed": X[:, 1], "interval": X[:, 2], "stress": Y}))
    assert (table.inputs, table.y.tolist()) == (["strain", "test_speed", "interval"], Y.tolist())


def test_split_affix_is_found_beside_similar_word(write_matlab):
    variables = {"strain_train": X[:15, 0], "y_train": Y[:15], "strain_test": X[15:, 0], "y_test": Y[15:]}
    table = read_table(write_matlab(variables | INDICES))
    assert (table.inputs, table.y.tolist(), table.parts[2]) == (["strain"], Y.tolist(), slice(15, 20))


@pytest.mark.parametrize("names", [("T", "table"), ("note", "string")])
def test_object_beside_inputs_and_targets_is_excluded(write_matlab, names):
    table = read_table(write_matlab({"x": X.T, "t": Y}, [names]))
    assert (table.X.tolist(), table.notes) == (X.tolist(), [f"Excluded the variables '{names[0]}'."])


@pytest.mark.parametrize(("variables", "names"), [({}, ("T", "table")), ({"meas": X}, ("species", "categorical"))])
def test_object_that_may_hold_data_is_rejected_with_advice(write_matlab, variables, names):
    with pytest.raises(ValueError, match=f"'{names[0]}'.* Write it with writetable"):
        read_table(write_matlab(variables, [names]))


@pytest.mark.parametrize(
    "cells",
    [
        make_cells(X[:, :, None], (1, 20)),
        make_cells(X[:, None, :], (20, 1)),
        make_cells([*X[:, :2, None], *X[:, 2:, None]], (2, 20)),
    ],
    ids=["sequence", "row-vectors", "two-inputs"],
)
def test_cell_array_of_vectors_is_matrix(write_matlab, cells):
    table = read_table(write_matlab({"X": cells, "T": make_cells(Y[:, None, None], (1, 20))}))
    assert (table.X.tolist(), table.y.tolist()) == (X.tolist(), Y.tolist())


@pytest.mark.parametrize("examples_in_columns", [False, True])
@pytest.mark.parametrize("row_count", [1, 3, 4])
@pytest.mark.parametrize("suffix", [".mat", ".npz"])
def test_later_file_is_read_in_training_orientation(tmp_path, suffix, row_count, examples_in_columns):
    def save_matrices(**matrices):
        path = tmp_path / f"a{suffix}"
        matrices = {name: matrix.T if examples_in_columns else matrix for name, matrix in matrices.items()}
        savemat(path, matrices) if suffix == ".mat" else np.savez(path, **matrices)
        return path

    orientation = read_sheet(save_matrices(x=X, t=Y[:, None]), Dialect()).examples_in_columns
    assert orientation is examples_in_columns
    expected = ExpectedFormat(3, NameIndex(()), frozenset(), None, None, orientation)
    sheet = read_sheet(save_matrices(xnew=X[:row_count]), Dialect(expected=expected))
    np.testing.assert_array_equal(np.transpose([column.cells for column in sheet.columns]), X[:row_count])


def test_square_test_matrix_has_training_orientation(write_matlab):
    table = read_table(write_matlab({"Xtrain": X[:17], "ytrain": Y[:17], "Xtest": X[17:], "ytest": Y[17:]}))
    assert table.X.tolist() == X.tolist()
