"""Damaged study files, write errors, and the protection of a study's inputs."""

import contextlib
import errno
import json
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from nbperc import compare, load_result, read_table

pytestmark = pytest.mark.usefixtures("no_figures")

SHORT_STUDY = {"seeds": 2, "max_passes": 20}
SHORT_STUDY_FLAGS = "--seeds", 2, "--passes", 20


def write_table(path):
    rng = np.random.default_rng(0)
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pd.DataFrame(rng.normal(size=(40, 3)), columns=["a", "b", "strength"]).to_csv(path, index=False)
    return Path(path).read_bytes()


def generate_damaged_copies(value):
    """Yield a copy of `value` with each key at any depth misspelt, and one with it removed."""
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from ([*value[:index], copy, *value[index + 1 :]] for copy in generate_damaged_copies(item))
    elif isinstance(value, dict):
        for key, item in value.items():
            others = {name: other for name, other in value.items() if name != key}
            yield others
            yield others | {f"{key}x": item}
            yield from (others | {key: copy} for copy in generate_damaged_copies(item))


def test_every_damaged_key_of_study_json_is_reported(tmp_path):
    compare(["gd", "pla"], ["iris", "sine"], tune=2, goal={"sine": 0.1}, out=tmp_path, **SHORT_STUDY)
    path = tmp_path / "study.json"
    copies = list(generate_damaged_copies(json.loads(path.read_bytes())))
    assert len(copies) > 200
    for document in copies:
        path.write_text(json.dumps(document))
        with pytest.raises(ValueError, match=r"study\.json is damaged"):
            load_result(tmp_path)


@pytest.mark.parametrize("key", ["max_passes", "test_rows", "family", "processor", "error"])
def test_damaged_key_of_legacy_study_is_named(command, key):
    directory = shutil.copytree(min((Path(__file__).parent / "stored").iterdir()), Path("study"))
    path = directory / "study.json"
    path.write_text(path.read_text().replace(f'"{key}":', f'"{key}x":', 1))
    status, _, stderr = command("report", directory)
    assert status == 2
    assert re.search(rf"study\.json is damaged.*/{key} is missing", stderr)


def test_every_damaged_key_of_log_is_reported(tmp_path):
    compare("gd", "iris", out=tmp_path, **SHORT_STUDY)
    path = tmp_path / "log.jsonl"
    intact_line, line = path.read_text().splitlines()
    copies = list(generate_damaged_copies(json.loads(line)))
    assert len(copies) > 40
    for document in copies:
        path.write_text(f"{intact_line}\n{json.dumps(document)}\n")
        with pytest.warns(UserWarning, match=r"log\.jsonl is damaged \(line 2"):
            assert len(load_result(tmp_path).runs) == 1


@pytest.mark.parametrize("name", ["runs.csv", "log.jsonl", "report.html", ".lock", "tables/summary.csv"])
@pytest.mark.parametrize("flag", ["--data", "--test"])
def test_command_never_overwrites_its_data(command, name, flag):
    write_table("other.csv")
    content = write_table(path := Path("own", name))
    data_flags = [flag, path] if flag == "--data" else ["--data", "other.csv", flag, path]
    status, _, stderr = command("compare", "gd", *data_flags, *SHORT_STUDY_FLAGS, "--out", "own", "--force")
    assert (status, "is an input of this study" in stderr) == (2, True), stderr
    assert path.read_bytes() == content


def test_python_never_overwrites_its_data(tmp_path):
    content = write_table(path := tmp_path / "runs.csv")
    for data in path, read_table(path):
        with pytest.raises(ValueError, match="is an input"):
            compare("gd", data, out=tmp_path, overwrite=True, **SHORT_STUDY)
    with pytest.raises(ValueError, match="is an input"):
        compare("gd", path, **SHORT_STUDY).save(tmp_path, overwrite=True)
    assert path.read_bytes() == content


@pytest.mark.parametrize("name", ["solver.py", "study.toml"])
def test_linked_solver_or_study_file_is_not_overwritten(command, solver_file, name):
    Path("study.toml").write_text('learners = "solver.py:SignDescent"\nout = "own"')
    content = Path(name).read_bytes()
    Path("own").mkdir()
    Path("own/report.html").symlink_to(Path(name).absolute())
    status, _, stderr = command("compare", "study.toml", *SHORT_STUDY_FLAGS, "--force")
    assert (status, "is an input of this study" in stderr) == (2, True), stderr
    assert Path(name).read_bytes() == content


def test_other_inputs_may_be_in_the_output_directory(command):
    content = write_table("own/mine.csv")
    Path("own/study.toml").write_text('learners = "gd"\ndata = "mine.csv"\nout = "."')
    for flags in ["--force"], []:
        assert command("compare", "own/study.toml", *SHORT_STUDY_FLAGS, *flags)[0] == 0
    assert Path("own/mine.csv").read_bytes() == content


@pytest.mark.parametrize(("name", "max_bytes"), [("study.json", 500), ("log.jsonl", 5_000)])
def test_write_error_names_the_file_and_the_study_resumes(tmp_path, name, max_bytes):
    resource = pytest.importorskip("resource")
    arguments = {"learners": "gd", "data": "iris", "seeds": 20, "max_passes": 20, "out": tmp_path / "study"}
    expected_runs = compare(**arguments | {"out": None}).runs
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with contextlib.ExitStack() as stack:
        stack.callback(resource.setrlimit, resource.RLIMIT_FSIZE, limits)
        resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, limits[1]))
        with pytest.raises(OSError, match=rf"{name}: {os.strerror(errno.EFBIG)}.*To resume") as error_info:
            compare(**arguments)
    assert error_info.value.errno == errno.EFBIG
    pd.testing.assert_frame_equal(
        compare(**arguments).runs.drop(columns="seconds"), expected_runs.drop(columns="seconds")
    )
