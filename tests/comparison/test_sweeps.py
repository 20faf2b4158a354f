"""Sweeps, labels, estimators as learners, and the metric and control of a study: in Python, flags and TOML."""

import json
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.svm import SVC

from nbperc import compare, load_result
from nbperc.cli.learner_flags import split_label
from nbperc.solvers import Solver

pytestmark = pytest.mark.usefixtures("no_figures")

SHORT_STUDY = {"seeds": 2, "max_passes": 40}
SHORT_STUDY_FLAGS = "--data", "iris", "--seeds", 2, "--passes", 40
OUTCOME_COLUMNS = ["train_error", "test_error", "train_loss", "passes"]


def select_outcomes(runs):
    return runs[OUTCOME_COLUMNS].reset_index(drop=True)


def test_each_combination_equals_a_study_of_its_own(blobs, tmp_path):
    sweep = {"population": np.array([4, 8]), "hidden_layer_sizes": [(2,), (3, 2)]}
    runs = compare(["pso:population=5", "gd", "pla"], blobs, sweep=sweep, out=tmp_path, **SHORT_STUDY).runs
    assert runs["learner"].unique().tolist() == [
        *(f"pso:population={count},hidden_layer_sizes={sizes}" for count in (4, 8) for sizes in ("2", "3x2")),
        "gd:hidden_layer_sizes=2",
        "gd:hidden_layer_sizes=3x2",
        "pla",
    ]
    for label, actual in runs.groupby("learner"):
        name, (population, sizes) = label.partition(":")[0], actual[list(sweep)].iloc[0]
        assert (pd.isna(population), pd.isna(sizes)) == (name != "pso", name == "pla")
        spec = f"pso:population={population:.0f}" if name == "pso" else name
        expected = compare(spec, blobs, hidden_layer_sizes=1 if name == "pla" else sizes, **SHORT_STUDY).runs
        pd.testing.assert_frame_equal(select_outcomes(actual), select_outcomes(expected), check_exact=True)
    pd.testing.assert_frame_equal(load_result(tmp_path).runs, runs)
    assert pd.read_csv(tmp_path / "runs.csv")["population"].dropna().tolist() == [4] * 4 + [8] * 4


def test_swept_budget_applies_to_perceptrons_and_has_its_own_column(blobs):
    runs = compare(["gd", "pla"], blobs, seeds=1, sweep={"passes": [3, 6]}).runs
    assert runs["max_passes"].tolist() == [3, 6, 3, 6]
    assert runs["passes"].round().tolist() == [3, 6, 3, 6]


def test_swept_option_is_not_tuned_even_at_its_default(blobs):
    result = compare("momentum", blobs, tune=2, sweep={"learning_rate": [0.1, 0.5]}, **SHORT_STUDY)
    assert [list(learner["tuning"]) for learner in result.study.learners.values()] == [["momentum"]] * 2


def test_sweep_is_extended_with_new_values(blobs, tmp_path):
    first = compare("gd", blobs, sweep={"hidden": [0, 2]}, out=tmp_path, **SHORT_STUDY).runs
    result = compare("gd", blobs, sweep={"hidden": [2, 4]}, out=tmp_path, **SHORT_STUDY)
    pd.testing.assert_frame_equal(result.runs[:4], first)
    sizes = [result.study.get_network(label, "blobs")["hidden_layer_sizes"] for label in result.study.learners]
    assert sizes == [[], [2], [4]]


class Decay(Solver):
    alpha: float = 0.1

    def step(self, objective):
        objective.loss(objective.weights)


@pytest.mark.parametrize(
    ("learners", "sweep", "message"),
    [
        ("pso", {"populaton": [4]}, "Did you mean 'population'"),
        ("pla", {"hidden": [4]}, "Unknown sweep key"),
        ("pso", {"population": 4}, "non-empty list"),
        ("pso", {"population": []}, "non-empty list"),
        ("pso", {"population": [4, 4.0]}, "more than once"),
        ("pso", {"population": [-1]}, "population must be"),
        ("pso", {"activation": ["sine"]}, "Unknown activation"),
        ("pso", {"hidden": [2], "hidden_layer_sizes": [3]}, "the same parameter"),
        ("pla", {"random_state": [1]}, "Use seeds"),
        ("pso", ["population"], "must be a dict"),
        ("gd", {"hidden": range(1, 200), "learning_rate": range(1, 200)}, "at most 10,000"),
        (Decay, {"alpha": [0.1]}, "solver__alpha or network__alpha"),
    ],
)
def test_invalid_sweep_is_rejected(blobs, learners, sweep, message):
    with pytest.raises(ValueError, match=message):
        compare(learners, blobs, sweep=sweep, **SHORT_STUDY)


def test_prefixes_separate_an_option_from_a_network_parameter(blobs):
    study = compare(Decay, blobs, sweep={"solver__alpha": [0.3], "network__alpha": [0.7]}, **SHORT_STUDY).study
    ((label, learner),) = study.learners.items()
    assert (learner["options"]["alpha"], study.get_network(label, "blobs")["alpha"]) == (0.3, 0.7)


def test_estimators_are_labelled_swept_and_resumed(blobs, tmp_path):
    def compare_estimators():
        pipeline = make_pipeline(FunctionTransformer(lambda X: X), LogisticRegression())
        learners = [RandomForestClassifier(3), {"pipeline": pipeline}, "sklearn:SVC:kernel=linear"]
        return compare(learners, blobs, seeds=2, sweep={"C": [0.5, 2]}, out=tmp_path).runs

    runs = compare_estimators()
    assert runs["learner"].unique().tolist() == [
        "RandomForestClassifier:n_estimators=3",
        "pipeline",
        "SVC:kernel=linear,C=0.5",
        "SVC:kernel=linear,C=2",
    ]
    assert runs["passes"].isna().all()
    pd.testing.assert_frame_equal(compare_estimators(), runs)


def test_metric_and_control_are_stored_and_apply_by_task(tmp_path):
    arguments = {"data": ["iris", "concrete"], "out": tmp_path, "write_report": False, **SHORT_STUDY}
    compare("gd", metric="f1", control="gd", **arguments)
    study = compare("rprop", **arguments).study
    assert (study.get_metric("iris"), study.get_metric("concrete"), study.control) == ("test_f1", "test_mse", "gd")
    assert compare("rprop", control="none", **arguments).study.control is None
    compare("rprop", metric="r2", control="gd", **arguments)
    study = load_result(tmp_path).study
    assert (study.get_metric("iris"), study.get_metric("concrete"), study.control) == ("test_error", "test_r2", "gd")


def test_study_file_flags_and_python_define_the_same_study(command, solver_file, monkeypatch):
    Path("study.toml").write_text(
        'metric = "f1"\ncontrol = "SVM (C=2)"\nout = "from_file"\n'
        '[learners]\n"Ours: sign" = "solver.py:SignDescent"\nRprop = "rprop"\n'
        '"SVM (C=2)" = "sklearn.svm.SVC:C=2"\n'
        "[sweep]\nlearning_rate = [0.01, 0.1]\nhidden = [2, [3, 2]]"
    )
    flags = """solver.py:SignDescent rprop --label 'Ours: sign=SignDescent' --label Rprop=rprop --metric f1
        --label 'SVM (C=2)=sklearn.svm:SVC:C=2' --control 'SVM (C=2)'
        --sweep learning_rate=0.01,0.1 --sweep hidden=2,3x2 --out from_flags"""
    assert command("compare", *shlex.split(flags), *SHORT_STUDY_FLAGS)[0] == 0
    Path("subdirectory").mkdir()
    monkeypatch.chdir("subdirectory")
    assert command("compare", "../study.toml", *SHORT_STUDY_FLAGS)[0] == 0
    recorded_command = json.loads(Path("../from_file/study.json").read_text())["sessions"][0]["command"]
    assert command(*shlex.split(recorded_command)[1:])[0] == 0
    expected = compare(
        {"Ours: sign": f"{solver_file}:SignDescent", "Rprop": "rprop", "SVM (C=2)": SVC(C=2)},
        "iris",
        sweep={"learning_rate": [0.01, 0.1], "hidden": [2, (3, 2)]},
        **SHORT_STUDY,
    ).runs
    assert expected["learner"].nunique() == 4 + 4 + 1
    for directory in "../from_flags", "../from_file", "again":
        result = load_result(directory)
        pd.testing.assert_frame_equal(result.runs.drop(columns="seconds"), expected.drop(columns="seconds"))
        assert (result.study.metric, result.study.control) == ("f1", "SVM (C=2)")


@pytest.mark.parametrize("label", ["A", "PSO (w=0.7)", "a=b", "JADE: no archive", "粒子群"])
@pytest.mark.parametrize("spec", ["pso", "pso:refine=lm", "my solver.py:A:b=c", "/x=1/a.py:A", "sklearn.svm.SVC:C=2"])
def test_label_flag_splits_at_the_learner(label, spec):
    assert split_label(f"{label}={spec}") == (label, spec)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("gd --metric f2", "Unknown metric"),
        ("gd --metric rmse", "does not apply to classification"),
        ("gd --data xor --metric f1", "computed on test rows"),
        ("gd rprop --control rpop", "Did you mean 'rprop'"),
        ("gd --sweep hidden=2,3 --control gd", "gd:hidden=2; gd:hidden=3"),
        ("gd --sweep hidden", "--sweep takes"),
        ("gd --sweep hidden=2 --sweep hidden=3", "twice"),
        ("gd --label gd", "LABEL=LEARNER"),
        ("--label A=gd --label A=bp", "the same label"),
        ("gd --replace gd", "existing study"),
        ("sklearn.svm.SVK", "Unknown estimator"),
        ("sklearn.svm.SVC:D=1", "Cannot create"),
        ("no_such_module.Model", "Cannot import"),
        ("pathlib.Path", "Unknown estimator"),
    ],
)
def test_invalid_flag_prints_one_line_error_and_writes_no_files(command, arguments, message):
    status, stdout, stderr = command("compare", *arguments.split())
    assert (status, stdout, stderr.count("\n")) == (2, "", 1)
    assert message in stderr
    assert not [path for path in Path().rglob("*") if path.is_file()]


def test_target_loss_cannot_be_swept():
    with pytest.raises(ValueError, match="target_loss cannot be swept"):
        compare("lm", "xor", sweep={"target_loss": [0.1, 0.01]})
