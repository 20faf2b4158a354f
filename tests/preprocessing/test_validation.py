"""The fast paths give the same results, errors and warnings as scikit-learn's validation."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.base import BaseEstimator

from nbperc.preprocessing import validation
from nbperc.preprocessing.labels import encode_labels, find_classes

VALUES = np.arange(12.0).reshape(4, 3)
FRAME = pd.DataFrame(VALUES, columns=list("abc"))
TABLES = {
    "array": VALUES,
    "float32": VALUES.astype(np.float32),
    "float16": VALUES.astype(np.float16),
    "big-endian": VALUES.astype(">f8"),
    "integer": VALUES.astype(np.uint8),
    "complex": VALUES * 1j,
    "list": VALUES.tolist(),
    "ragged": [[1, 2, 3], [1], [2], [3]],
    "flat": VALUES[:, 0],
    "narrow": VALUES[:, :2],
    "empty": VALUES[:0],
    "frame": FRAME,
    "numbered": pd.DataFrame(VALUES),
    "reordered": FRAME[list("cab")],
    "duplicate names": FRAME[list("aab")],
    "mixed names": FRAME.rename(columns={"a": 0}),
    "mixed": FRAME.astype({"a": bool, "b": int}),
    "nullable": FRAME.astype("Int64"),
    "text": FRAME.assign(b=list("wxyz")),
    "dates": FRAME.astype({"c": "datetime64[s]"}),
    "sparse": sparse.csr_array(VALUES),
    "sparse integer": sparse.csr_matrix(VALUES.astype(int)),
}
LABELS = np.array([0, 1, 1, 0])
TARGETS = {
    "array": LABELS,
    "list": LABELS.tolist(),
    "short": LABELS[:3],
    "column": LABELS[:, None],
    "two": np.c_[LABELS, LABELS],
    "no columns": np.empty((4, 0)),
    "series": pd.Series(LABELS, index=[9, 8, 7, 6]),
    "frame": FRAME,
    "text": pd.Series(list("abba")),
    "categories": pd.Series(LABELS, dtype="category"),
    "nullable": pd.Series(LABELS, dtype="Int8"),
    "none": None,
}


class StubEstimator(BaseEstimator):
    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags


def capture_result(run_validation):
    model = StubEstimator()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = [(item.toarray() if sparse.issparse(item) else item).tolist() for item in run_validation(model)]
        except (TypeError, ValueError) as error:
            return type(error), str(error)
    names = list(getattr(model, "feature_names_in_", ()))
    return result, model.n_features_in_, names, [str(item.message) for item in caught]


def assert_matches_sklearn(run_validation, monkeypatch):
    fast_path_result = capture_result(run_validation)
    monkeypatch.setattr(validation, "_is_plain_numeric", lambda X, accept_sparse: False)
    monkeypatch.setattr(validation, "_convert_numeric_list", lambda values: values)
    assert fast_path_result == capture_result(run_validation)


@pytest.mark.parametrize("fitted_on", ["array", "frame"])
@pytest.mark.parametrize("call", ["fit", "partial_fit", "predict"])
@pytest.mark.parametrize("table", TABLES)
def test_input_fast_path_matches_sklearn(table, call, fitted_on, monkeypatch):
    def run_validation(model):
        validation.validate_examples(model, TABLES[fitted_on], LABELS, True, True)
        if call == "predict":
            return [validation.to_float_array(validation.validate_inputs(model, TABLES[table], True))]
        return validation.validate_examples(model, TABLES[table], LABELS, call == "fit", True, True)

    assert_matches_sklearn(run_validation, monkeypatch)


@pytest.mark.parametrize("is_classifier", [True, False])
@pytest.mark.parametrize("target", TARGETS)
def test_target_fast_path_matches_sklearn(target, is_classifier, monkeypatch):
    assert_matches_sklearn(
        lambda model: validation.validate_examples(model, FRAME, TARGETS[target], True, is_classifier), monkeypatch
    )


@pytest.mark.parametrize("labels", [[5, -1, 5, 5], [True, False, True, True], [3, 1, 2, 1, 3, 3], list("baab")])
def test_classes_are_sorted_and_encoded(labels):
    y = np.array(labels)
    classes, indices = np.unique(y, return_inverse=True)
    assert_array_equal(find_classes(y), classes, strict=True)
    assert_array_equal(encode_labels(y, classes), indices, strict=True)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_finite_norm_check_reads_exactly_the_array(dtype):
    for length in range(1, 140):
        values = np.r_[np.ones(length), np.full(70, np.nan)].astype(dtype)
        assert validation.has_finite_norm(values[:length])
        assert not validation.has_finite_norm(values[: length + 1])
