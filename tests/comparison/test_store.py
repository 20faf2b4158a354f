"""The study directory: round trips, resumption, locking, and rejection of incompatible studies."""

import dataclasses
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from nbperc import compare, load_result
from nbperc.comparison.records import RunRecord
from nbperc.comparison.runner import session
from nbperc.comparison.store import FORMAT_VERSION, StudyStore, check_output_directory
from nbperc.comparison.study import Study
from nbperc.data.datasets import Attachment

pytestmark = pytest.mark.usefixtures("no_figures")

# One study per format version, as users have stored them. Add a directory for a new version; never edit an old one.
STORED_STUDIES = sorted((Path(__file__).parent / "stored").iterdir())


@pytest.fixture
def arguments(blobs, tmp_path):
    """Return the arguments of `compare` for a study of six runs."""
    return {"learners": ["gd", "rprop"], "data": blobs, "seeds": 3, "max_passes": 30, "out": tmp_path / "study"}


@pytest.fixture
def executed_keys(monkeypatch):
    """Return a list to which the key of each executed job is appended."""
    keys = []
    original_execute_job = session.execute_job

    def record_job(configs, job):
        keys.append(job.key)
        return original_execute_job(configs, job)

    monkeypatch.setattr(session, "execute_job", record_job)
    return keys


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def assert_equal_except_seconds(actual_runs, expected_runs):
    pd.testing.assert_frame_equal(actual_runs.drop(columns="seconds"), expected_runs.drop(columns="seconds"))


def test_loaded_result_equals_original(arguments):
    result = compare(**arguments, tune=2)
    loaded = load_result(arguments["out"])
    for attribute in "runs", "curves", "trials":
        pd.testing.assert_frame_equal(getattr(loaded, attribute), getattr(result, attribute), check_exact=True)
    csv_runs = pd.read_csv(arguments["out"] / "runs.csv").fillna({"tuned": ""})
    pd.testing.assert_frame_equal(csv_runs, result.runs, rtol=1e-14, atol=0, check_dtype=False)
    assert str(loaded) == str(result)


def test_study_json_records_settings_and_environment(arguments):
    compare(**arguments)
    document = json.loads((arguments["out"] / "study.json").read_text())
    assert document["format"] == 2
    assert len(document["datasets"]["blobs"]["rows"]["sha256"]) == 64
    assert document["datasets"]["blobs"]["network"]["max_passes"] == 30
    assert document["learners"]["gd"]["options"] == {"learning_rate": 0.1}
    machine = document["sessions"][0]["machines"][0]
    assert machine["processor"]
    assert machine["versions"]["pandas"] == pd.__version__


def test_adding_seeds_and_learners_executes_only_new_runs(arguments, executed_keys):
    initial_runs = compare(**arguments).runs
    pd.testing.assert_frame_equal(compare(**arguments).runs, initial_runs)
    extended_arguments = arguments | {"learners": ["gd", "rprop", "bp"], "seeds": 4}
    extended_runs = compare(**extended_arguments).runs
    assert len(executed_keys) == len(set(executed_keys)) == 12
    assert_equal_except_seconds(extended_runs, compare(**extended_arguments | {"out": None}).runs)


def test_resuming_with_other_learners_preserves_existing_runs(arguments):
    compare(**arguments)
    result = compare(**arguments | {"learners": "bp", "seeds": 2})
    assert result.summary()["runs"].tolist() == [3, 3, 2]
    assert "Only 8 of the 9 runs" in result.verdict()
    assert sorted(result.pairs().query("measure == 'test_error'")["pairs"]) == [2, 2, 3]


@pytest.mark.parametrize("retained_fraction", [0.0, 0.2, 0.7])
def test_truncated_log_resumes_with_same_runs(arguments, executed_keys, retained_fraction):
    expected_runs = compare(**arguments, tune=2).runs
    log_path = arguments["out"] / "log.jsonl"
    truncated_log = log_path.read_bytes()[: int(retained_fraction * log_path.stat().st_size)]
    log_path.write_bytes(truncated_log)
    executed_keys.clear()
    assert_equal_except_seconds(compare(**arguments, tune=2).runs, expected_runs)
    assert len(executed_keys) == 18 - truncated_log.count(b"]}}")  # A record is complete without its newline.
    assert len(load_result(arguments["out"]).runs) == len(pd.read_csv(arguments["out"] / "runs.csv")) == 6


def test_corrupt_log_line_warns_and_is_rerun(arguments):
    compare(**arguments)
    log_path = arguments["out"] / "log.jsonl"
    log_path.write_bytes(b"\0" * 20 + log_path.read_bytes()[20:])
    with pytest.warns(UserWarning, match="damaged"):
        assert len(compare(**arguments).runs) == 6


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"max_passes": 60}, "max_passes for blobs was 30 and is now 60"),
        ({"hidden_layer_sizes": 5}, r"hidden_layer_sizes for blobs was \[3\] and is now \[5\]"),
        ({"test_size": 0.5}, "test_rows for blobs was 16 and is now 40"),
        ({"folds": 5}, "folds for blobs was 1 and is now 5"),
        ({"tune": 2}, "tune was 0 and is now 2"),
        ({"data": "iris"}, "its data sets are blobs, not iris"),
        ({"learners": {"gd": "gd:learning_rate=0.5"}}, "learning_rate for gd was 0.1 and is now 0.5"),
        ({"learners": {"gd": "scg"}}, "was gd and is now scg"),
    ],
)
def test_changed_setting_is_rejected(arguments, overrides, message):
    compare(**arguments)
    original_files = read_files(arguments["out"])
    with pytest.raises(ValueError, match=message):
        compare(**arguments | overrides)
    assert read_files(arguments["out"]) == original_files


def test_changed_data_are_rejected(arguments, blobs):
    compare(**arguments)
    X = blobs.X.copy()
    X[41, 2] += 1e-9
    for dataset in dataclasses.replace(blobs, X=X), dataclasses.replace(blobs, y=1 - blobs.y):
        with pytest.raises(ValueError, match="the data of blobs have changed"):
            compare(**arguments | {"data": dataset})


def test_edited_custom_solver_is_rejected(arguments, solver_file):
    arguments |= {"learners": f"{solver_file}:SignDescent"}
    compare(**arguments)
    solver_file.write_text(solver_file.read_text().replace("-=", "+="))
    with pytest.raises(ValueError, match="the source code of SignDescent has changed"):
        compare(**arguments)


@pytest.mark.parametrize("overwrite", [False, True])
def test_lock_blocks_writers_but_not_readers(arguments, overwrite):
    result = compare(**arguments)
    with StudyStore(arguments["out"]).acquire_lock():
        for writer in (
            lambda: compare(**arguments, overwrite=overwrite),
            lambda: result.save(arguments["out"], overwrite),
            lambda: check_output_directory(arguments["out"], overwrite),
        ):
            with pytest.raises(OSError, match="Another comparison is writing"):
                writer()
        assert len(load_result(arguments["out"]).runs) == 6


def test_existing_files_require_overwrite(arguments):
    output_directory = arguments["out"]
    output_directory.mkdir()
    (output_directory / "runs.csv").write_text("user data")
    with pytest.raises(FileExistsError, match="contains other files"):
        compare(**arguments)
    assert read_files(output_directory) == {output_directory / "runs.csv": b"user data"}
    result = compare(**arguments, overwrite=True)
    with pytest.raises(FileExistsError, match="overwrite=True"):
        result.save(output_directory)


def test_overwrite_removes_old_study_and_preserves_user_files(arguments):
    compare(**arguments)
    user_file = arguments["out"] / "tables" / "user.csv"
    user_file.write_text("user data")
    with pytest.raises(ValueError, match="No learner can run"):
        compare(**arguments, activation="step", overwrite=True)
    assert len(load_result(arguments["out"]).runs) == 6
    compare(**arguments | {"data": "iris", "seeds": 1}, overwrite=True)
    assert set(load_result(arguments["out"]).runs["dataset"]) == {"iris"}
    assert user_file.exists()
    assert not list(arguments["out"].rglob("blobs*"))


def test_saved_result_resumes_and_preserves_attachments(arguments, blobs, executed_keys):
    attachment = Attachment("a.txt", b"content")
    arguments["data"] = dataclasses.replace(blobs, notes=["An example note."], attachments=[attachment])
    report_path = compare(**arguments | {"out": None}).save(arguments["out"])
    compare(**arguments)
    assert len(executed_keys) == 6
    copied_report_path = load_result(arguments["out"]).save(arguments["out"].with_name("copy"))
    assert (copied_report_path.parent / "a.txt").read_bytes() == b"content"
    assert "An example note." in report_path.read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("text", "message"), [('{"format": 99}', "Upgrade"), ("{", "damaged"), ('{"format": 1}', "damaged")]
)
def test_unreadable_study_json_raises_without_modifying_files(arguments, text, message):
    compare(**arguments)
    (arguments["out"] / "study.json").write_text(text)
    original_files = read_files(arguments["out"])
    with pytest.raises(ValueError, match=message):
        compare(**arguments)
    assert read_files(arguments["out"]) == original_files


@pytest.mark.parametrize("stored_study", STORED_STUDIES, ids=lambda path: path.name)
def test_every_format_version_loads(stored_study, command, tmp_path):
    directory = shutil.copytree(stored_study, tmp_path / "copy")
    expected = pd.read_csv(stored_study / "runs.csv", dtype={"tuned": str}).fillna({"tuned": ""})
    result = load_result(directory)
    pd.testing.assert_frame_equal(result.runs[expected.columns].fillna(np.nan), expected, check_dtype=False)
    assert bool(len(result.trials)) == bool(result.study.trial_count)
    assert result.fixed_target()["reached"].any()
    assert command("report", directory)[0] == 0
    assert "Verdict" in (directory / "report.html").read_text(encoding="utf-8")


def test_serialisation_reproduces_latest_stored_format():
    document = json.loads((STORED_STUDIES[-1] / "study.json").read_bytes())
    assert document.pop("format") == FORMAT_VERSION
    del document["files"], document["keys_crc32"]
    assert Study.from_dict(document).to_dict() == document


@pytest.mark.parametrize("stored_study", STORED_STUDIES, ids=lambda path: path.name)
def test_records_of_every_format_version_are_rewritten_unchanged(stored_study):
    for line in (stored_study / "log.jsonl").read_bytes().splitlines():
        assert RunRecord.from_json_line(line).to_json_line() == line + b"\n"
