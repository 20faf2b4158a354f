"""Revisions of a stored study: edits of a solver, `replace`, `report --only`, exports, and format version 1."""

import itertools
import json
import os
import shutil
from pathlib import Path

import pandas as pd
import pytest

from nbperc import compare, load_result
from nbperc.catalog import create_solver
from nbperc.comparison.runner.custom_code import hash_custom_code
from nbperc.comparison.store import StudyStore

pytestmark = pytest.mark.usefixtures("no_figures")

# Release 0.1.0 wrote this study, with the solver of `solver_file`.
VERSION_1_STUDY = Path(__file__).parent / "stored" / "format-1-custom-solver"

COSMETIC_EDITS = [
    ("import numpy", "# A comment.\nimport numpy"),
    ("import numpy", '"""A docstring."""\nimport numpy'),
    ("def step(self, objective):", 'def step(self, objective):\n        """A docstring."""'),
    ("np.zeros(objective.size)", "np.zeros(\n            (objective.size),  # A comment.\n        )"),
    ('"learning_rate"', "'learning_rate'"),
    ("\n", "\r\n"),
]
CODE_EDITS = [("-=", "+="), ("np.sign", "np.tanh"), ("np.zeros(objective.size)", "np.zeros(objective.size + 0)")]


def edit_file(path, old, new):
    source = path.read_bytes().decode()
    assert old in source
    path.write_bytes(source.replace(old, new).encode())


def read_log_lines(directory, *labels):
    lines = Path(directory, "log.jsonl").read_bytes().splitlines()
    return [line for line in lines if json.loads(line)["learner"] in labels]


def load_untimed_runs(directory):
    return load_result(directory).runs.drop(columns="seconds")


@pytest.mark.parametrize("edit", COSMETIC_EDITS + CODE_EDITS)
def test_hash_ignores_only_cosmetic_edits(solver_file, edit):
    def compute_hashes():
        namespace = {"__name__": "__main__"}
        file_solver = create_solver(f"{solver_file}:SignDescent")
        exec(compile(solver_file.read_bytes(), solver_file.resolve(), "exec"), namespace)
        return hash_custom_code(file_solver), hash_custom_code(namespace["SignDescent"]())

    old_hashes = compute_hashes()
    edit_file(solver_file, *edit)
    assert [new == old for new, old in zip(compute_hashes(), old_hashes, strict=True)] == [edit in COSMETIC_EDITS] * 2


def test_version_1_study_is_extended_and_then_survives_a_comment(command, solver_file):
    shutil.copytree(VERSION_1_STUDY, "study")
    labels = "SignDescent", "rprop", "pla"
    old_lines = read_log_lines("study", *labels)
    arguments = "compare", "solver.py:SignDescent", "gd", "--data", "iris", "--passes", 20, "--out", "study"
    assert command(*arguments, "--seeds", 2, "--metric", "f1")[0] == 0
    assert read_log_lines("study", *labels) == old_lines
    edit_file(solver_file, *COSMETIC_EDITS[0])
    assert command(*arguments, "--seeds", 3)[0] == 0
    for runs in load_result("study").runs, pd.read_csv("study/runs.csv"):
        assert len(runs) == 10
        assert runs["test_f1"].isna().equals(runs["learner"].isin(labels) & (runs["seed"] < 2))


def test_version_1_study_rejects_a_changed_solver_until_it_is_replaced(command, solver_file):
    shutil.copytree(VERSION_1_STUDY, "study")
    edit_file(solver_file, "np.sign", "np.tanh")
    arguments = "compare", "solver.py:SignDescent", "--data", "iris", "--passes", 20, "--seeds", 1, "--out", "study"
    status, _, stderr = command(*arguments)
    assert (status, "--replace SignDescent" in stderr) == (2, True)
    assert command(*arguments, "--replace", "SignDescent")[0] == 0
    assert read_log_lines("study", "rprop", "pla") == read_log_lines(VERSION_1_STUDY, "rprop", "pla")
    assert load_result("study").runs.dropna(subset="test_f1")["learner"].tolist() == ["SignDescent"] * 2


@pytest.fixture
def arguments(blobs, tmp_path):
    """Return the arguments of `compare` that change the learner "ours" of a stored study."""
    shared = {"data": blobs, "seeds": 2, "max_passes": 20, "tune": 2, "n_jobs": 1, "out": tmp_path / "study"}
    compare({"ours": "gd", "other": "rprop"}, control="ours", **shared)
    return shared | {"learners": {"ours": "momentum", "other": "rprop"}, "replace": "ours"}


def test_replace_reruns_one_learner_and_keeps_the_rest(arguments):
    old_study, old_lines = load_result(arguments["out"]).study, read_log_lines(arguments["out"], "other")
    expected = compare(**arguments | {"out": None, "replace": ()})
    compare(**arguments)
    result = load_result(arguments["out"])
    assert read_log_lines(arguments["out"], "other") == old_lines
    for name in "runs", "trials":
        pd.testing.assert_frame_equal(*(getattr(item, name).drop(columns="seconds") for item in (result, expected)))
    assert (result.study.control, result.study.automatic_goals) == ("ours", old_study.automatic_goals)
    assert [path.name for path in arguments["out"].glob(".*")] in ([], [".lock"])


@pytest.mark.skipif(not hasattr(os, "fork"), reason="The killed process is forked.")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_kill_at_any_write_of_replace_loses_nothing(arguments, tmp_path):
    arguments |= {"write_report": False}
    original = arguments["out"]
    for name in "tables", "figures":
        shutil.rmtree(original / name, ignore_errors=True)
    old_runs = load_untimed_runs(original)
    new_runs = compare(**arguments | {"out": None, "replace": ()}).runs.drop(columns="seconds")
    outcomes = set()
    for write_count in itertools.count():
        directory = arguments["out"] = shutil.copytree(original, tmp_path / str(write_count))
        if (process_id := os.fork()) == 0:
            exit_before_write(write_count)
            try:
                compare(**arguments)
            finally:
                os._exit(0)
        if os.waitpid(process_id, 0)[1] == 0:
            break
        result = load_result(directory)
        is_replaced = result.study.learners["ours"]["spec"] == "momentum"
        pd.testing.assert_frame_equal(result.runs.drop(columns="seconds"), new_runs if is_replaced else old_runs)
        staged_lines = (
            read_log_lines(path.parent, "ours") if (path := directory / ".replacement/study.json").exists() else []
        )
        compare(**arguments)
        pd.testing.assert_frame_equal(load_untimed_runs(directory), new_runs)
        assert read_log_lines(directory, "other") == read_log_lines(original, "other")
        assert is_replaced or set(staged_lines) <= set(read_log_lines(directory, "ours"))
        outcomes.add((is_replaced, bool(staged_lines)))
    assert outcomes == {(False, False), (False, True), (True, True), (True, False)}


def exit_before_write(write_count):
    """Make this process exit, without cleanup, after `write_count` renames, appends and directory removals."""
    counter = itertools.count()

    def wrap(function):
        return lambda *args, **kwargs: os._exit(9) if next(counter) == write_count else function(*args, **kwargs)

    os.replace, shutil.rmtree = wrap(os.replace), wrap(shutil.rmtree)
    StudyStore.append_to_log = wrap(StudyStore.append_to_log)


def test_staged_runs_of_another_version_are_not_reused(arguments, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(StudyStore, "replace_study", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            compare(**arguments)
    arguments["learners"]["ours"] = "adam"
    expected = compare(**arguments | {"out": None, "replace": ()}).runs.drop(columns="seconds")
    pd.testing.assert_frame_equal(compare(**arguments).runs.drop(columns="seconds"), expected)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"replace": "our"}, "Did you mean 'ours'"),
        ({"learners": {"other": "rprop"}}, "also list it"),
        ({"learners": {"ours": "momentum", "other": "adam"}}, "--replace other"),
        ({"learners": {"ours": "sklearn.linear_model.Ridge"}}, "was not replaced"),
        ({"max_passes": 30}, "max_passes for blobs was 20"),
        ({"overwrite": True}, "no overwrite"),
    ],
)
def test_invalid_replacement_keeps_the_study(arguments, overrides, message):
    old_runs = load_result(arguments["out"]).runs
    with pytest.raises(ValueError, match=message):
        compare(**arguments | overrides)
    pd.testing.assert_frame_equal(load_result(arguments["out"]).runs, old_runs)


def test_base_label_replaces_its_whole_sweep(blobs, tmp_path):
    shared = {"data": blobs, "seeds": 1, "max_passes": 20, "out": tmp_path, "write_report": False}
    compare([{"ours": "gd"}, "pla"], sweep={"hidden": [2, 3]}, **shared)
    learners = compare({"ours": "rprop"}, sweep={"hidden": [3, 4]}, replace="ours", **shared).study.learners
    specs = {label: learner["spec"] for label, learner in learners.items()}
    assert specs == {"ours:hidden=3": "rprop", "pla": "pla", "ours:hidden=4": "rprop"}


def test_report_only_shows_a_subset_and_keeps_every_run(command):
    flags = "--data", "iris", "--seeds", 2, "--passes", 20
    _, full_stdout, _ = command("compare", "gd", "rprop", "quickprop", *flags, "--out", "study")
    primary_files = {name: Path("study", name).read_bytes() for name in ("log.jsonl", "runs.csv", "study.json")}
    assert command("report", "study", "--only", "gd,rprop")[0] == 0
    assert pd.read_csv("study/tables/iris-summary.csv")["learner"].tolist() == ["gd", "rprop"]
    assert command("report", "study", "--only", "gd", "--control", "rprop")[0] == 2
    assert command("report", "study")[1] == full_stdout
    assert {name: Path("study", name).read_bytes() for name in primary_files} == primary_files
    command("report", "study", "--metric", "mcc", "--control", "rprop")
    study = load_result("study").study
    assert (study.metric, study.control) == ("mcc", "rprop")


def test_export_replaces_only_its_own_files(command):
    flags = "gd", "rprop", "--data", "iris", "--seeds", 2, "--passes", 20
    assert command("compare", *flags, "--out", "study", "--ioh", "ioh")[0] == 0
    assert len(list(Path("ioh").rglob("*.json"))) == 2
    Path("ioh/notes.txt").write_text("user data")
    assert command("report", "study", "--only", "gd", "--ioh", "ioh")[0] == 0
    assert len(list(Path("ioh").rglob("*.json"))) == 1
    assert Path("ioh/notes.txt").read_text() == "user data"
    for arguments in ("compare", *flags, "--out", "other", "--ioh", "ioh"), ("report", "study", "--ioh", "study"):
        status, _, stderr = command(*arguments)
        assert (status, "is used for other files" in stderr) == (2, True)
    assert not Path("other").exists()
