import ast
import sys

import numpy as np
import pandas as pd
import pytest

import nbperc
from nbperc.network.architecture import HIDDEN_ACTIVATIONS
from nbperc.storage.export import as_python
from nbperc.tables import read_inputs
from nbperc.tables.model_inputs import attach_schema
from nbperc.tables.schema import InputColumn, Schema
from tests.storage.models import PERCEPTRONS, create_model, fit_model, make_examples

X_NEW = make_examples(seed=1, row_count=200)[0]
X_NEW[::7, 1] = np.nan
SPECIAL_NAMES = ["=1+1", "<b>", "$x$", 'say """hi"""', "it's \\", "{0}", "長さ"]


def load_exported_function(model):
    source = as_python(model)
    _, *imports, function = ast.parse(source).body
    assert {alias.name for node in imports for alias in node.names} - sys.stdlib_module_names == {"numpy"}
    assert "import" not in ast.unparse(function)
    exec(source, namespace := {})
    return namespace["predict"]


@pytest.mark.parametrize("activation", HIDDEN_ACTIVATIONS)
@pytest.mark.parametrize("hidden_layer_sizes", [(), (4,), (5, 3)])
def test_exported_regressor_matches_model(activation, hidden_layer_sizes):
    model = fit_model("MLPRegressor", activation=activation, hidden_layer_sizes=hidden_layer_sizes, solver="pso")
    np.testing.assert_allclose(load_exported_function(model)(X_NEW), model.predict(X_NEW), rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize("output_activation", ["softmax", "logistic", "tanh", "identity"])
@pytest.mark.parametrize("class_count", [2, 3])
def test_exported_classifier_matches_model(output_activation, class_count):
    X, labels, _ = make_examples()
    model = create_model("MLPClassifier", output_activation=output_activation, max_iter=20)
    predict = load_exported_function(model.fit(X, labels if class_count == 3 else labels == "low"))
    np.testing.assert_array_equal(predict(X_NEW), model.predict(X_NEW))
    np.testing.assert_allclose(predict(X_NEW, proba=True), model.predict_proba(X_NEW), rtol=0, atol=1e-12)


@pytest.mark.parametrize("name", PERCEPTRONS)
def test_only_linear_perceptrons_are_exported(name):
    X, labels, _ = make_examples()
    for model in fit_model(name), create_model(name).fit(X, np.where(labels == "low", -1, 1)):
        if name.startswith(("Kernel", "Voted")):
            with pytest.raises(ValueError, match="neither a network nor a linear perceptron"):
                as_python(model)
        else:
            np.testing.assert_array_equal(load_exported_function(model)(X_NEW), model.predict(X_NEW))


@pytest.mark.parametrize("offset", [2000, 1.7e9])
def test_large_input_offset_preserves_precision(offset):
    X = offset + np.random.default_rng(0).normal(size=(60, 3))
    model = create_model("MLPRegressor", max_iter=30).fit(X, np.sin(X - offset).sum(axis=1))
    np.testing.assert_allclose(load_exported_function(model)(X), model.predict(X), rtol=0, atol=1e-13)


def test_exported_function_validates_shape_and_missing_values():
    X, _, targets = make_examples()
    model = create_model("MLPRegressor", scale=False).fit(X, targets[:, 0])
    predict = load_exported_function(model)
    assert predict(X).shape == (24,) and predict(X[0].tolist()).shape == (1,)
    for invalid_X, message in (X[:, :2], "rows of 3 values"), (X_NEW, "missing value"):
        with pytest.raises(ValueError, match=message):
            predict(invalid_X)


def test_special_characters_in_names_and_labels_are_preserved(tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(70, 7)), columns=SPECIAL_NAMES)
    frame[SPECIAL_NAMES[1]], frame[SPECIAL_NAMES[2]], frame[SPECIAL_NAMES[6]] = (
        SPECIAL_NAMES * 10,
        [1.0, 2.0] * 35,
        rng.permutation(SPECIAL_NAMES * 10),
    )
    frame.to_csv(tmp_path / "a.csv", index=False)
    table = nbperc.read_table(tmp_path / "a.csv", categories=SPECIAL_NAMES[2])
    nbperc.save(create_model("MLPClassifier", max_iter=30).fit(*table), tmp_path / "a.npz", table=table)
    model = nbperc.load(tmp_path / "a.npz")
    frame.loc[:2, SPECIAL_NAMES[1]] = ["<B>. ", None, "unseen category"]
    frame.to_csv(tmp_path / "a.csv", index=False)
    with pytest.warns(UserWarning):
        inputs = read_inputs(tmp_path / "a.csv", model)
    predict = load_exported_function(model)
    for rows in (
        frame[SPECIAL_NAMES[::-1]],
        frame.add_suffix(" ").to_dict("list"),
        frame[SPECIAL_NAMES[:6]].to_numpy().tolist(),
    ):
        np.testing.assert_allclose(predict(rows, proba=True), model.predict_proba(inputs), rtol=0, atol=1e-12)
    assert predict(frame).tolist() == model.predict(inputs).tolist()


@pytest.mark.parametrize(
    ("categories", "cells", "expected_indices"),
    [
        (["01", "02", "10"], ["01", "2", "010", "3"], [0, 1, 2, -1]),
        (["01", "02", "10"], ["1.0", "?", "２"], [0, -1, 1]),
        (["01", "1", "2"], ["01", "1", "001"], [0, 1, -1]),
        (["AB", "１２", "ＣＤ"], ["ａｂ", "12", "CD"], [0, 1, 2]),
        (["None", "Null", "é"], ["None", "NULL", "", "e\u0301\u200b"], [0, -1, -1, 2]),
        (["AS", "EU", "NA"], ["NA", "eu", "N/A"], [2, 1, -1]),
    ],
    ids=["zero-padded", "zero-padded-float", "ambiguous", "full-width", "missing-markers", "region-code"],
)
@pytest.mark.filterwarnings("ignore:.*(unseen in training|missing cell)")
def test_exported_category_matching_equals_model(tmp_path, categories, cells, expected_indices):
    training_rows = "".join(
        f"{category},{index % 7}.5,{index % 3}.5\n" for index, category in enumerate(categories * 8)
    )
    (tmp_path / "train.csv").write_text(f"site,x,y\n{training_rows}", encoding="utf-8")
    (tmp_path / "new.csv").write_text("site,x\n" + "".join(f"{cell},1.5\n" for cell in cells), encoding="utf-8")
    table = nbperc.read_table(tmp_path / "train.csv", categories="site")
    nbperc.save(create_model("MLPRegressor").fit(*table), tmp_path / "model.npz", table=table)
    model = nbperc.load(tmp_path / "model.npz")

    inputs = read_inputs(tmp_path / "new.csv", model)
    expected_one_hot = [np.eye(3)[index] if index >= 0 else [np.nan] * 3 for index in expected_indices]
    np.testing.assert_array_equal(inputs.iloc[:, :3], expected_one_hot)
    predict = load_exported_function(model)
    np.testing.assert_allclose(predict([[cell, 1.5] for cell in cells]), model.predict(inputs), rtol=0, atol=1e-12)


def test_exported_function_matches_zero_padded_categories_parsed_as_numbers(tmp_path):
    path = tmp_path / "sites.csv"
    path.write_text("site,x,y\n" + "".join(f"0{index % 3},{index % 7}.5,{index % 3}.5\n" for index in range(24)))
    table = nbperc.read_table(path, categories="site")
    nbperc.save(create_model("MLPRegressor").fit(*table), tmp_path / "model.npz", table=table)
    model = nbperc.load(tmp_path / "model.npz")
    expected = model.predict(read_inputs(path, model))
    for dtype in int, float:
        frame = pd.read_csv(path, dtype={"site": dtype})
        np.testing.assert_allclose(load_exported_function(model)(frame), expected, rtol=0, atol=1e-12)


def export_with_column(spec, values, decimal=None):
    """Return the exported function of a model with the one input `spec`, and the model's predictions for `values`."""
    X = np.array(values, float)[:, None]
    model = create_model("MLPRegressor").fit(X, np.arange(len(X)))
    attach_schema(model, Schema((spec,), ("y",), (spec.name, "y"), has_header=False, decimal=decimal))
    return load_exported_function(model), model.predict(X)


@pytest.mark.parametrize(
    ("options", "cells", "values"),
    [
        ({"missing_codes": (-200.0,)}, [1.5, -200, "-200.0", 4, "?"], [1.5, np.nan, np.nan, 4, np.nan]),
        ({"unit": "mm"}, ["7 mm", "1.5mm", 3, None], [7, 1.5, 3, np.nan]),
        ({"time_format": "m:s"}, ["1:02:03", "59:30", np.nan], [3723, 3570, np.nan]),
        ({"time_format": "h:m"}, pd.Series(pd.to_timedelta([90, 7, None], "s")), [90, 7, np.nan]),
        ({"time_format": "dmy"}, ["02/01/1970", pd.Timestamp("1970-01-03 00:01"), pd.NaT], [86400, 172860, np.nan]),
        ({"time_format": "ymd"}, pd.Series(pd.to_datetime([5, 9e4, None], unit="s")), [5, 9e4, np.nan]),
    ],
)
def test_exported_function_converts_codes_units_and_times(options, cells, values):
    predict, expected = export_with_column(InputColumn("x", **options), values)
    np.testing.assert_allclose(predict({"x": cells}), expected, rtol=0, atol=1e-12)


@pytest.mark.parametrize(
    ("options", "decimal", "cell"),
    [({"unit": "mm"}, None, "7 cm"), ({}, None, "1,234"), ({}, ",", "1.500"), ({"time_format": "ymd"}, None, "soon")],
)
def test_exported_function_rejects_text_that_it_cannot_convert(options, decimal, cell):
    predict, _ = export_with_column(InputColumn("x", **options), [1, 2, 4], decimal)
    with pytest.raises(ValueError, match=f"'x' at index 0 must be .*; got '{cell}'"):
        predict([[cell]])
