"""`nbperc compare` and `nbperc report`."""

import json
import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from nbperc import load_dataset, load_result
from nbperc.comparison.runner.run_config import NetworkRunConfig

pytestmark = pytest.mark.usefixtures("no_figures")

REPOSITORY_ROOT = Path(__file__).parents[2]
SHORT_STUDY_FLAGS = "--seeds", 2, "--passes", 100


def load_untimed_runs(directory):
    return load_result(directory).runs.drop(columns="seconds")


@pytest.fixture
def data_files(tmp_path):
    X, y = load_dataset("iris")
    table = pd.DataFrame(X, columns=list("abcd")).assign(label=pd.Series(y).map(dict(enumerate("xyz"))))
    table[table.index % 3 > 0].to_csv(tmp_path / "train.csv", index=False)
    table[table.index % 3 == 0].to_csv(tmp_path / "test.csv", index=False)


def test_each_command_without_out_creates_new_directory(command):
    for _ in range(2):
        status, stdout, stderr = command("compare", *SHORT_STUDY_FLAGS)
    assert status == 0
    assert re.search(r"train error % +test error % +train MSE +test MSE", stdout)
    assert len(re.findall(r"^\w+(?: +[\d.]+ ± [\d.]+){4}", stdout, re.MULTILINE)) == 5
    assert "report.html" in stderr
    assert len(list(Path("reports/runs").glob("*/runs.csv"))) == 2


def test_perceptron_mse_is_empty_and_skipped_learners_are_reported(command):
    _, stdout, stderr = command(
        "compare", "pla", "gd", "--data", "sonar", "--data", "concrete", *SHORT_STUDY_FLAGS, "--out", "out"
    )
    assert re.search(r"^pla(?: +[\d.]+ ± [\d.]+){2} {20,}\d", stdout, re.MULTILINE)
    assert "Skipped pla on concrete" in stderr
    assert pd.read_csv("out/runs.csv", keep_default_na=False)["test_mse"][0] == ""


@pytest.mark.usefixtures("data_files")
def test_data_file_supports_folds_or_test_file(command):
    flags = "compare", "rprop", "--data", "train.csv", "--target", "label", *SHORT_STUDY_FLAGS
    command(*flags, "--folds", 4, "--out", "folds")
    command(*flags, "--test", "test.csv", "--tune", 2, "--out", "fixed")
    assert load_untimed_runs("folds")["test_rows"].tolist() == [25] * 8
    assert load_untimed_runs("fixed")[["train_rows", "test_rows"]].to_numpy().tolist() == [[100, 50]] * 2
    Path("test.csv").write_text(Path("test.csv").read_text().replace("5.1", "5.2", 1))
    status, _, stderr = command(*flags, "--test", "test.csv", "--tune", 2, "--out", "fixed")
    assert (status, "the data of train have changed" in stderr) == (2, True)
    assert command(*flags, "--test", "test.csv", "--folds", 3)[0] == 2


def test_report_is_regenerated_without_training(command, monkeypatch):
    _, compare_stdout, _ = command("compare", "gd", "rprop", *SHORT_STUDY_FLAGS, "--out", "study")
    original_html = Path("study/report.html").read_bytes()
    Path("study/report.html").unlink()
    monkeypatch.setattr(NetworkRunConfig, "execute_run", lambda *_: pytest.fail("report must not train"))
    assert command("report", "study")[:2] == (0, compare_stdout)
    assert Path("study/report.html").read_bytes() == original_html
    assert "Cost to reach a training MSE of 0.2" in command("report", "study", "--goal", "cancer=0.2")[1]


@pytest.mark.usefixtures("data_files")
def test_study_file_matches_flags_from_any_working_directory(command, solver_file, monkeypatch):
    Path("study.toml").write_text(
        'learners = ["gd", "solver.py:SignDescent"]\ndata = ["train.csv", "iris"]\ntarget = "label"\nseeds = 5\n'
        'hidden = [3, 2]\nmax_passes = 30\nearly-stopping = true\nquiet = true\nout = "from_file"\ngoal = {iris = 0.2}',
        encoding="utf-8-sig",
    )
    flags = "--data train.csv --data iris --target label --seeds 2 --hidden 3,2 --passes 30 --early-stopping"
    command("compare", "gd", "solver.py:SignDescent", *flags.split(), "--out", "from_flags")
    Path("subdirectory").mkdir()
    monkeypatch.chdir("subdirectory")
    status, _, stderr = command("compare", "../study.toml", "--seeds", 2)
    assert (status, "runs" in stderr) == (0, False), stderr
    pd.testing.assert_frame_equal(load_untimed_runs("../from_file"), load_untimed_runs("../from_flags"))
    recorded_command = json.loads(Path("../from_file/study.json").read_text())["sessions"][0]["command"]
    assert "toml" not in recorded_command
    command(*shlex.split(recorded_command)[1:])
    pd.testing.assert_frame_equal(load_untimed_runs("again"), load_untimed_runs("../from_flags"))
    assert load_result("again").study.goals == {"iris": 0.2}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sedes = 3", "Did you mean 'seeds'"),
        ("seeds = [1, 2]", "one value"),
        ("seeds = 2.5", "--seeds"),
        ("seeds = true", "--seeds"),
        ("force = true", "force"),
        ("learners = []", "list of values"),
        ("[study]\nseeds = 2", "study"),
        ("passes = 5\nmax_passes = 6", "twice"),
        ('data = "missing.csv"', "missing.csv"),
        ("learners = [gd]", "line 1"),
        ("# nothing", "empty"),
    ],
)
def test_invalid_study_file_prints_one_line_error(command, text, message):
    Path("study.toml").write_text(text)
    status, stdout, stderr = command("compare", "study.toml")
    assert (status, stdout, stderr.count("\n")) == (2, "", 1)
    assert message in stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("report missing", "is not a study directory"),
        ("compare missing.toml", "missing.toml"),
        ("compare trainlm", "'lm'"),
        ("compare --goal low", "--goal takes a loss"),
        ("compare --goal 0.1 --goal 0.2", "one --goal"),
        ("compare --jobs 0", "cannot be 0"),
        ("compare pla --data concrete", "No learner can run"),
    ],
)
def test_invalid_arguments_print_one_line_error_and_write_no_files(command, arguments, message):
    status, stdout, stderr = command(*arguments.split())
    assert (status, stdout, stderr.count("\n")) == (2, "", 1)
    assert message in stderr
    assert not [path for path in Path().rglob("*") if path.is_file()]


@pytest.mark.usefixtures("data_files")
@pytest.mark.parametrize("line", ['out = "study"', 'target = "label"', 'split = "time"'])
def test_study_file_looks_up_only_paths(command, line):
    Path("label.txt").touch()
    Path("time.csv").touch()
    Path("study.toml").write_text(f'learners = "gd"\ndata = "train.csv"\n{line}')
    status, _, stderr = command("compare", "study.toml", *SHORT_STUDY_FLAGS)
    assert status == 0, stderr


@pytest.mark.parametrize(
    ("flags", "expected_method"),
    [([], "time"), (["--split", "random"], "random"), (["--groups", "site"], "groups")],
)
def test_split_flags_select_the_method(command, flags, expected_method):
    walks = np.random.default_rng(0).normal(size=(100, 3)).cumsum(axis=0)
    table = pd.DataFrame(walks, pd.date_range("2020-01-01", periods=100, name="date"), ["a", "b", "y"])
    table.assign(site=list("vwxyz") * 20).to_csv("walks.csv")
    command("compare", "gd", "--data", "walks.csv", "--target", "y", *flags, *SHORT_STUDY_FLAGS, "--out", "study")
    assert load_result("study").study.datasets["walks"]["rows"]["split_method"] == expected_method
