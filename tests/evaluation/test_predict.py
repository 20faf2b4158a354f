"""The `nbperc predict` command."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.io import savemat

import nbperc

VALID_CSV = "soil,height,Width\nclay,61.5,5\n=peat,38.25,4.5\n"


@pytest.fixture
def predict(run_cli):
    """Fit a classifier to flowers.csv, and return a function that runs `nbperc predict` on CSV text."""
    run_cli("fit lm --data flowers.csv --hidden 3 --out m.npz")

    def run_predict(text, flags="--proba", expected_status=0):
        Path("new.csv").write_text(text)
        return run_cli(f"predict m.npz new.csv {flags}", expected_status)

    return run_predict


def test_outputs_labels_and_probabilities(predict):
    table = pd.read_csv(io.StringIO(predict(VALID_CSV).stdout))
    assert list(table) == ["grade", "p($low$)", "p(<b>mid)", "p(=1+1)"]
    assert table["grade"].tolist() == ["'=1+1", "$low$"]
    model = nbperc.load("m.npz")
    encoded_inputs = pd.DataFrame([[0, 1, 0, 61.5, 5], [1, 0, 0, 38.25, 4.5]], columns=model.feature_names_in_)
    np.testing.assert_allclose(table.iloc[:, 1:], model.predict_proba(encoded_inputs), rtol=1e-12, atol=1e-15)


def test_columns_match_regardless_of_order_case_and_dialect(predict):
    csv_variants = [
        "Width,soil,height\n5,clay,61.5\n4.5,=peat,38.25\n",
        "New flowers\n\n WIDTH ;note;Height;Soil;grade\n5;1;61,5;CLAY ;\n4,5;what?;38,25;=peat;\n",
        "clay,61.5,5\n=peat,38.25,4.5\n",
        "1,clay,61.5,5,x\n2,=peat,38.25,4.5,y\n",
    ]
    assert {predict(text).stdout for text in csv_variants} == {predict(VALID_CSV).stdout}
    assert predict("soil,height,Width\nclay,61.5,5").stdout.splitlines() == predict(VALID_CSV).stdout.splitlines()[:2]


def test_missing_values_are_imputed_with_training_mean(predict):
    result = predict("soil,height,Width\nclay,,5\n?,?,?\n,,\nclay,900,5\n")
    mean = np.load("m.npz")["inputs.fill"][3]
    assert len(result.stdout.splitlines()) == 5 and "7 missing cells" in result.stderr
    assert result.stdout.splitlines()[1] == predict(f"soil,height,Width\nclay,{mean},5\n").stdout.splitlines()[1]
    assert len(predict("soil,height,Width\nclay,,\nred wet loam,,\n").stdout.splitlines()) == 3


def test_unseen_category_is_reported(predict):
    result = predict(VALID_CSV + "chalk,50,5\n,50,5\n")
    assert "'soil' has a category unseen in training, treated as missing: 'chalk' (1 row, first row 4)" in result.stderr
    assert result.stdout.splitlines()[3] == result.stdout.splitlines()[4]


def test_include_copies_input_columns(predict):
    result = predict(
        "id,soil,height,Width,grade\n007,clay,61.5,5,@x\n12345678901234567891,clay,61.5,5,\n", "--include id,grade"
    )
    assert result.stdout == "id,grade,predicted grade\n007,'@x,'=1+1\n12345678901234567891,,'=1+1\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("soil,hieght,Width\nclay,1,2\n", "has no column 'height'. Did you mean 'hieght'"),
        ("soil\nclay\nsand\n", "has no columns 'height', 'Width'"),
        ("soil,height,width,WIDTH\nclay,1,2,3\n", "could be any of 'width', 'WIDTH'"),
        ("soil,height,Width,height\nclay,1,2,3\n", "two columns named 'height'"),
        ("soil,height,Width\nclay,tall,2\n", "row 2, column 'height': 'tall' is not a number"),
        ("soil,height,Width\nclay,50%,2\n", "are in %, but in training they were plain numbers"),
        ("1.5,2\n3,4\n", "cannot be matched by name"),
    ],
)
def test_invalid_input_is_reported(predict, text, message):
    result = predict(text, expected_status=2)
    assert message in result.stderr and not result.stdout


def test_names_differing_only_in_case_are_distinct(run_cli):
    Path("a.csv").write_text("t,T,y\n1.5,20,1.5\n2,10,2.5\n4,30,2\n")
    run_cli("fit lm --data a.csv --hidden 0 --out m.npz")
    Path("b.csv").write_text("T,t\n20,1.5\n")
    assert float(run_cli("predict m.npz b.csv").stdout.split()[1]) == pytest.approx(1.5, abs=1e-3)
    Path("b.csv").write_text("T,u\n20,1.5\n")
    assert "has no column 't'" in run_cli("predict m.npz b.csv", expected_status=2).stderr


def predict_values(run_cli, text, flags=""):
    Path("new.csv").write_text(text)
    return [float(line) for line in run_cli(f"predict m.npz new.csv {flags}").stdout.split()[1:]]


def test_training_decimal_separator_is_reused(run_cli):
    Path("a.csv").write_text("mass;len;y\n1.100;3,5;1.100\n2.107;7,5;2.107\n3.114;1,5;3.114\n900;2;900\n")
    run_cli("fit lm --data a.csv --hidden 0 --out m.npz")
    for text, mass in ("mass;len\n1.500;3\n", 1500), ("mass;len\n1,500;3\n", 1.5), ("mass,len\n1.500,3.5\n", 1.5):
        assert predict_values(run_cli, text) == pytest.approx([mass], abs=1)
    assert predict_values(run_cli, "mass,len\n1.500,3\n", "--decimal point") == pytest.approx([1.5], abs=1)
    assert "could be 1.5 or 1500" in run_cli("predict m.npz new.csv", expected_status=2).stderr


@pytest.mark.parametrize("text", ["x\n1,5\n2,5\n", "1,5\n2,5\n", "x\n1.5\n2.5\n", "x,y\n1.5,0\n2.5,0\n"])
def test_single_column_with_decimal_commas(run_cli, text):
    Path("a.csv").write_text("x;y\n0,5;0,5\n4;4\n2,25;2,25\n")
    run_cli("fit lm --data a.csv --hidden 0 --out m.npz")
    assert predict_values(run_cli, text) == pytest.approx([1.5, 2.5], abs=1e-2)


def test_numeric_column_names_are_matched(run_cli):
    Path("a.csv").write_text("0,1,target\n0.5,7,0.5\n4,1.5,4\n2.25,3,2.25\n9,8,9\n")
    run_cli("fit lm --data a.csv --hidden 0 --out m.npz")
    assert predict_values(run_cli, "1,0\n3,1.5\n") == pytest.approx([1.5], abs=1e-2)


def test_output_rows_align_with_empty_input_rows(predict, run_cli):
    header, row = "soil,height,Width\n", "clay,61.5,5\n"
    for row_count in 1, 400:
        empty_cell_output, question_mark_output = (
            predict(f"{header}{missing_row}{row * row_count}{missing_row}{row},,\n").stdout
            for missing_row in (",,\n", "?,?,?\n")
        )
        assert empty_cell_output == question_mark_output and len(empty_cell_output.splitlines()) == row_count + 4
    assert "row numbers differ from row 3" in predict(f"{header}{row}\n{row}").stderr
    expected = predict(f"{header}{row},,\n{row}").stdout
    pd.read_csv("new.csv").to_excel("new.xlsx", index=False)
    assert run_cli("predict m.npz new.xlsx --proba").stdout == expected


def test_predicts_with_model_saved_from_python(run_cli):
    X, y = nbperc.load_dataset("concrete")
    frame = pd.read_csv("concrete.csv")
    savemat("new.mat", {"x": X[:3].T})
    np.savetxt("new.txt", X[:3])
    frame.iloc[:3, ::-1].to_csv("shuffled.csv")
    frame[:3].to_csv("ordered.csv", index=False)
    for inputs, files in (X, "new.mat new.txt ordered.csv"), (frame.iloc[:, :8], "shuffled.csv new.txt"):
        model = nbperc.MLPRegressor((2,), solver="lm", max_iter=3, random_state=0).fit(inputs, y)
        nbperc.save(model, "m.npz")
        for file in files.split():
            header, *numbers = run_cli(f"predict m.npz {file}").stdout.split()
            assert header == "prediction"
            assert list(map(float, numbers)) == pytest.approx(model.predict(inputs[:3]), rel=1e-12)


def test_unsupported_requests_are_rejected(run_cli):
    run_cli("fit pla --data flowers.csv --drop height --scale false --out m.npz")
    assert "this model is a perceptron" in run_cli("predict m.npz flowers.csv --proba", expected_status=2).stderr
    assert "is not an nbperc model" in run_cli("predict flowers.csv m.npz", expected_status=2).stderr
    assert "written as CSV" in run_cli("predict m.npz flowers.csv --out a.xlsx", expected_status=2).stderr
    Path("new.csv").write_text("soil,Width\nclay,\n")
    assert "row 2, column 'Width': the value is missing" in run_cli("predict m.npz new.csv", expected_status=2).stderr


def test_include_preserves_long_integer_after_many_rows(predict):
    text = "id,soil,height,Width\n" + "7,clay,61.5,5\n" * 400 + "1234567890123456789,clay,61.5,5\n"
    assert predict(text, "--include id").stdout.splitlines()[-1].startswith("1234567890123456789,")


@pytest.mark.parametrize("delimiter", ",;")
def test_include_preserves_text_that_first_appears_after_many_rows(predict, delimiter):
    rows = [[str(10000 + index), f"{index}.10", str(index)] for index in range(400)]
    rows += [["02134", "1.1", "12345678901234567"], ["00501", "12E3", ""], ["NA", "1e-3", "+7"]]
    text = "zip,code,big,soil,height,Width\n" + "".join(f"{','.join(row)},clay,61.5,5\n" for row in rows)
    output = predict(text.replace(",", delimiter), "--include zip,code,big").stdout
    assert [line.split(",")[:3] for line in output.splitlines()[1:]] == rows


@pytest.mark.parametrize(
    ("text", "selector"),
    [
        ("soil,,height,Width\nclay,,61.50,5\n", "2"),
        ("soil,height,Width\nclay,61.50,5\n", "HEIGHT"),
        ("clay,61.50,5\n", "2"),
    ],
)
def test_include_preserves_text_of_model_input(predict, text, selector):
    expected = predict(text).stdout.splitlines()[1]
    assert predict(text, f"--proba --include {selector}").stdout.splitlines()[1] == f"61.50,{expected}"
