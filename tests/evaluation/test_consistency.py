"""Python, a saved model, `nbperc predict` and exported code give the same predictions."""

import io
import runpy

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import nbperc
from nbperc.tables import read_inputs

ROW_COUNT = 30
NAMES = ["a", "A", "=1+1", "<b>", "$x$", 'say "hi"', "it's \\", "{0}", "長さ", "a,b", "two  spaces", "µ (%)", "class"]
CATEGORY_SETS = [
    ["clay", "sand", "wet loam"],
    ["01", "02", "10"],
    ["1", "2", "30"],
    ["0.10", "1.5", "2"],
    ["TRUE", "FALSE"],
    ["=x", "a,b", "é", '"q"'],
    ["ab", "AB", "１２"],
    ["None", "low", "high"],
]
NUMBER_FORMATS = ["{:.3f}", "{:.0f}", "{:.2e}", "{:.1f}%", "{:.2f} mm", "${:.2f}"]
TIME_FORMATS = ["%Y-%m-%d %H:%M:%S", "%d.%m.%Y", "%H:%M:%S", "%Hh %Mmin"]
DECLARED_MARKERS = ["-999", "unknown"]


@st.composite
def draw_table(draw):
    """Return a frame of text with the target last, and the names of its categorical inputs."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    columns, categorical_names = {}, []
    for name in draw(st.lists(st.sampled_from(NAMES), min_size=2, max_size=5, unique=True)):
        column_type = draw(st.sampled_from(["category", "number", "time"]))
        if column_type == "category":
            cells = rng.choice(draw(st.sampled_from(CATEGORY_SETS)), ROW_COUNT)
            categorical_names.append(name)
        elif column_type == "time":
            times = pd.to_datetime(rng.integers(10**9, 2 * 10**9, ROW_COUNT), unit="s")
            cells = times.strftime(draw(st.sampled_from(TIME_FORMATS)))
        else:
            cells = map(draw(st.sampled_from(NUMBER_FORMATS)).format, rng.uniform(1, 90, ROW_COUNT))
        columns[name] = np.array(list(map(str, cells)), object)
        missing_indices = draw(st.lists(st.integers(0, ROW_COUNT - 1), max_size=4))
        columns[name][missing_indices] = draw(st.sampled_from(["", "?", "N/A", "NaN", *DECLARED_MARKERS]))
    labels = draw(st.sampled_from([None, ["no", "yes"], ["<low>", "mid, high", "高"]]))
    columns["target"] = rng.normal(size=ROW_COUNT).round(3) if labels is None else np.resize(labels, ROW_COUNT)
    return pd.DataFrame(columns), categorical_names


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])  # Each example overwrites the same files.
@given(draw_table(), st.sampled_from(",;\t"))
@pytest.mark.filterwarnings("ignore:.*missing cell")
def test_all_interfaces_predict_the_same(run_cli, drawn_table, delimiter):
    frame, categorical_names = drawn_table
    frame.to_csv("train.csv", index=False, sep=delimiter)
    frame.iloc[:, ::-1].to_csv("new.csv", index=False, sep=delimiter)
    markers = DECLARED_MARKERS if frame.isin(DECLARED_MARKERS).any(axis=None) else None
    table = nbperc.read_table("train.csv", categories=categorical_names, keep=list(frame)[:-1], missing=markers)
    is_regression = table.task == "regression"
    estimator = nbperc.MLPRegressor if is_regression else nbperc.MLPClassifier
    model = estimator((3,), solver="lbfgs", max_iter=10, random_state=0).fit(*table)
    nbperc.save(model, "m.npz", table=table)
    loaded = nbperc.load("m.npz")
    run_cli("export m.npz --out exported.py --force")
    predict_exported = runpy.run_path("exported.py")["predict"]

    results = [
        loaded.predict(read_inputs("new.csv", loaded)),
        pd.read_csv(io.StringIO(run_cli("predict m.npz new.csv").stdout))["target"].to_numpy(),
        predict_exported(frame),
        predict_exported(frame.iloc[:, :-1].to_numpy().tolist()),
    ]
    if (frame == "None").any(axis=None):
        with pytest.raises(ValueError, match="keep_default_na=False"):
            predict_exported(pd.read_csv("new.csv", sep=delimiter))
    else:
        results.append(predict_exported(pd.read_csv("new.csv", sep=delimiter)))
    expected = model.predict(table.X).tolist()
    for result in results:
        assert result.tolist() == (pytest.approx(expected, rel=0, abs=1e-9) if is_regression else expected)
