"""Accepted input containers and dtypes, and the errors for invalid data and parameters."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.exceptions import NotFittedError

from nbperc import MLPClassifier, Perceptron
from tests.estimators.cases import (
    assert_same_fit,
    make_classification_data,
    make_classifier,
    make_regression_data,
    make_regressor,
)

COUNTS = np.random.default_rng(0).integers(0, 100, (40, 3)).astype(float)
TOTALS = COUNTS.sum(axis=1) // 3
X, y = make_classification_data()


def make_read_only(array):
    return np.frombuffer(array.tobytes()).reshape(array.shape)


def make_misaligned(array):
    return np.frombuffer(b" " + array.tobytes(), offset=1).reshape(array.shape)


def to_pandas(array, dtype=None):
    rows = np.arange(len(array))[::-1]
    return (pd.DataFrame if array.ndim == 2 else pd.Series)(array, index=rows).astype(dtype or array.dtype)


CONVERTERS = {
    "list": np.ndarray.tolist,
    "fortran": np.asfortranarray,
    "strided": lambda array: np.repeat(array, 2, axis=0)[::2],
    "reversed": lambda array: array[::-1].copy()[::-1],
    "read-only": make_read_only,
    "misaligned": make_misaligned,
    "pandas": to_pandas,
    "nullable": lambda array: to_pandas(array, "Int64"),
    **{
        dtype_code: lambda array, dtype_code=dtype_code: array.astype(dtype_code)
        for dtype_code in ("u1", "i8", "f2", "f4", "g", ">f8", "O")
    },
}


@pytest.mark.parametrize("scale", [True, False])
@pytest.mark.parametrize("convert", CONVERTERS.values(), ids=CONVERTERS)
def test_equivalent_containers_give_same_model(convert, scale):
    expected, actual = (
        make_regressor(scale=scale).fit(COUNTS, TOTALS),
        make_regressor(scale=scale).fit(convert(COUNTS), convert(TOTALS)),
    )
    assert_same_fit(expected, actual)
    np.testing.assert_array_equal(actual.predict(convert(COUNTS)), expected.predict(COUNTS))


@pytest.mark.parametrize(
    "convert_missing",
    [
        lambda table: np.where(np.isnan(table), None, table).tolist(),
        lambda table: to_pandas(table, "Int64"),
    ],
    ids=["None", "pandas.NA"],
)
def test_none_and_pandas_na_are_imputed(convert_missing):
    table = np.where(COUNTS < 10, np.nan, COUNTS)
    expected, actual = make_regressor().fit(table, TOTALS), make_regressor().fit(convert_missing(table), TOTALS)
    assert_same_fit(expected, actual)
    np.testing.assert_array_equal(actual.predict(convert_missing(table)), expected.predict(table))


@pytest.mark.parametrize("scale", [True, False])
def test_fit_does_not_modify_inputs(scale):
    table, targets = np.where(10 * scale > COUNTS, np.nan, COUNTS), TOTALS.copy()
    original = table.copy()
    make_regressor(solver="bp:learning_rate=1e-4", scale=scale).fit(table, targets, table, targets).predict(table)
    np.testing.assert_array_equal(table, original)
    np.testing.assert_array_equal(targets, TOTALS)


@pytest.mark.parametrize(
    "labels",
    [
        pd.Series(["Ärger", "Öl", "été"]),
        pd.Series(["a", "b", "c"], dtype="string"),
        pd.Series(["a", "b", "c"], dtype=pd.CategoricalDtype(["c", "unused", "b", "a"])),
        pd.Series([-7, 0, 2**60]),
        pd.Series([-1.0, 1.0]),
        pd.Series([False, True]),
    ],
    ids=lambda labels: str(labels.dtype),
)
def test_predict_returns_original_labels(labels):
    inputs, indices = make_classification_data(classes=len(labels))
    model = make_classifier().fit(inputs, labels[indices])
    assert model.classes_.tolist() == labels.tolist()
    assert model.predict(inputs).tolist() == labels[make_classifier().fit(inputs, indices).predict(inputs)].tolist()


def test_column_vector_target_gives_column_predictions():
    assert make_regressor().fit(COUNTS, TOTALS[:, None]).predict(COUNTS).shape == (40, 1)


def test_all_missing_column_is_ignored():
    model = make_regressor().fit(np.c_[COUNTS, np.full(40, np.nan)], TOTALS)
    np.testing.assert_array_equal(*(model.predict(np.c_[COUNTS, np.full(40, value)]) for value in (np.nan, 1e6)))


def insert_invalid_value(array, value):
    array = array.astype(float if isinstance(value, float) else object)
    array.flat[4] = value
    return array


@pytest.mark.parametrize("make_estimator", [make_classifier, make_regressor])
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((insert_invalid_value(X, np.inf), y), "X contains infinity"),
        ((insert_invalid_value(X, "n/a"), y), "could not convert string to float: 'n/a'"),
        ((X, insert_invalid_value(y, np.nan)), "y contains NaN"),
        ((X[:0], y[:0]), r"0 sample\(s\)"),
        ((X[:, :0], y), r"0 feature\(s\)"),
        ((X[:, 0], y), "Expected 2D array"),
        ((X, y[1:]), "inconsistent numbers of samples"),
        ((X, y, X), "both X_val and y_val"),
        ((X, y, X[:, :2], y), "2 features.*expecting 3"),
        ((X, y, insert_invalid_value(X, -np.inf), y), "infinity"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_data_raises_and_leaves_model_unfitted(make_estimator, arguments, message):
    model = make_estimator()
    with pytest.raises(ValueError, match=message):
        model.fit(*arguments)
    with pytest.raises(NotFittedError):
        model.predict(X)


def test_single_class_raises():
    with pytest.raises(ValueError, match="only one class, 'benign'"):
        make_classifier().fit(X, ["benign"] * len(X))


def test_unknown_validation_label_raises():
    with pytest.raises(ValueError, match=r"labels \[3\] are not among"):
        make_classifier().fit(X, y, X, y + 1)


def test_sparse_input_raises():
    with pytest.raises(TypeError, match="dense data is required"):
        make_classifier().fit(scipy.sparse.csr_array(X), y)


def test_nan_raises_without_scaling():
    with pytest.raises(ValueError, match=r"NaN, first in row 1, column 1.*scale=True"):
        make_classifier(scale=False).fit(insert_invalid_value(X, np.nan), y)
    with pytest.raises(ValueError, match="NaN"):
        make_classifier(scale=False).fit(X, y).predict(insert_invalid_value(X, np.nan))


@pytest.mark.parametrize(
    ("rows", "message"), [(X[:, :2], "2 features.*expecting 3"), (insert_invalid_value(X, np.inf), "infinity")]
)
def test_predict_rejects_invalid_input(rows, message):
    with pytest.raises(ValueError, match=message):
        make_classifier().fit(X, y).predict(rows)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"solver": "rporp"}, "Unknown learner 'rporp'. Did you mean 'rprop'"),
        ({"solver": "trainlm"}, "MATLAB.*'lm'"),
        ({"solver": "pso:populaton=5"}, "'populaton'. Did you mean 'population'"),
        ({"solver": "pso:topology=rng"}, "'rng'. Did you mean 'ring'"),
        ({"solver": "pso:population=1"}, "population must be an integer that is at least 2"),
        ({"activation": "step"}, "rprop cannot train.*step units have no gradient"),
        ({"output_activation": "step", "solver": "bp"}, "step units have no gradient"),
        ({"activation": "step", "solver": "pso-lm"}, "lm cannot train.*step units have no gradient"),
        ({"solver": "bayesian-lm", "loss": "log_loss"}, "squared error only"),
        ({"loss": "log_loss", "output_activation": "tanh"}, "log_loss needs logistic or softmax"),
        ({"activation": "tahn"}, "Did you mean 'tanh'"),
        ({"init": "glorrot"}, "Did you mean 'glorot'"),
        ({"init": ([np.ones((3, 3))], [np.ones(3)])}, "3-5-3 network.*need the shapes"),
        ({"init": np.ones(38)}, r"pair \(coefs, intercepts\)"),
        ({"hidden_layer_sizes": (4, 0)}, "hidden_layer_sizes must be an integer that is at least 1"),
        *(({name: -1}, f"{name} must be") for name in ("alpha", "max_iter", "max_passes", "max_time", "tol", "n_init")),
        ({"target_loss": np.nan}, "target_loss must be"),
        ({"validation_fraction": 1}, "validation_fraction must be.*below 1"),
        ({"scale": "standard"}, "scale must be.*minmax"),
        ({"dtype": "float16"}, "dtype must be"),
        ({"n_jobs": 0}, "n_jobs cannot be 0"),
        ({"random_state": -1}, "random_state cannot be negative"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_parameter_raises(settings, message):
    with pytest.raises(ValueError, match=message):
        make_classifier(**settings).fit(X, y)


def test_targets_outside_activation_range_raise():
    with pytest.raises(ValueError, match="logistic outputs range from 0 to 1"):
        make_regressor(output_activation="logistic").fit(*make_regression_data())


def test_warm_start_rejects_new_layer_sizes():
    with pytest.raises(ValueError, match="expected 3-5-3, got 3-6-3"):
        make_classifier(warm_start=True).fit(X, y).set_params(hidden_layer_sizes=(6,)).fit(X, y)


def test_masked_values_are_missing():
    X, y = make_regression_data()
    mask = np.quantile(X, 0.9, axis=0) < X
    assert_same_fit(
        make_regressor().fit(np.ma.masked_array(X, mask), y), make_regressor().fit(np.where(mask, np.nan, X), y)
    )
    with pytest.raises(ValueError, match=r"NaN|missing|without"):
        make_regressor().fit(X, np.ma.masked_greater(y, 520))


@pytest.mark.parametrize(
    "convert", [list, lambda labels: np.array(labels, object), lambda labels: pd.Series(labels, dtype="string")]
)
@pytest.mark.parametrize("missing_value", [None, np.nan])
def test_missing_label_raises(convert, missing_value):
    with pytest.raises(ValueError, match=r"NaN|missing|without"):
        make_classifier().fit(X, convert(["a", "b", missing_value] * 30))


def test_hidden_layer_sizes_accepts_any_sequence():
    assert make_regressor(hidden_layer_sizes=range(4, 2, -1)).fit(X, y).layer_sizes_ == (3, 4, 3, 1)


@pytest.mark.parametrize("column", ["north", pd.Timestamp("2020-01-01")])
def test_non_numeric_column_is_named_in_error(column):
    with pytest.raises(ValueError, match="'site'"):
        make_regressor().fit(pd.DataFrame(X, columns=["a", "b", "c"]).assign(site=column), y)


@pytest.mark.parametrize(("nullable", "dtype_code"), [("boolean", "b"), ("Int64", "i")])
@pytest.mark.parametrize("model", [MLPClassifier(solver="gd", max_iter=1), Perceptron(max_iter=1)])
def test_nullable_labels_keep_dtype_kind(model, nullable, dtype_code):
    rows = np.arange(8.0)[:, None]
    assert model.fit(rows, pd.Series([0, 1] * 4).astype(nullable)).predict(rows).dtype.kind == dtype_code
