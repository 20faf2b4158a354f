"""`nbperc regressions` with real git and asv. Only asv's environment is a stub, to avoid building a virtualenv."""

import json
import os
import shutil
import sys
from pathlib import Path

import filelock
import pytest
from asv import environment

BATCH_SOURCE = (Path(__file__).parents[2] / "benchmarks/suite/batch.py").read_text()
STUB_SOURCE = Path(__file__).with_name("stub_suite.py").read_text().replace("from benchmarks.suite.", "from .")
SUITE_FILES = {"suite/__init__.py": "", "suite/batch.py": BATCH_SOURCE, "suite/stub.py": STUB_SOURCE}


class CheckoutEnvironment(environment.Environment):
    """An asv environment that installs a commit by checking it out, and uses the current interpreter."""

    tool_name = "checkout"

    def __init__(self, conf, python, requirements, variables):
        self._requirements = requirements
        super().__init__(conf, python, requirements, variables)

    def _setup(self):
        Path(self._path).mkdir()

    def check_presence(self):
        return Path(self._path).exists()

    def install_project(self, conf, repo, commit_hash):
        self.checkout_project(repo, commit_hash)
        self._set_build_dirs(self._build_root, None)

    def find_executable(self, executable):
        return sys.executable

    def run(self, args, **kwargs):
        return self.run_executable("python", args, **kwargs)


def make_state_file(**learners):
    """Return the file from which the stub suite reads each learner's [passes factor, seconds]."""
    return {"state.json": json.dumps(learners)}


@pytest.fixture
def project(repository):
    """A repository whose first commit has the stub suite, four learners and a baseline file."""
    config_path = repository.root / "asv.conf.json"
    overrides = {"environment_type": "checkout", "launch_method": "forkserver" if hasattr(os, "fork") else "spawn"}
    config_path.write_text(json.dumps(json.loads(config_path.read_text()) | overrides))
    state_file = make_state_file(a=[1, 1], b=[1, 1], c=[1, 1], d=[1, 1])
    repository.commit_files("Initial commit", SUITE_FILES | state_file | {"benchmarks/BASELINE": "Initial baseline."})
    return repository


def parse_verdicts(stdout):
    """Return the table's (verdict, learner) pairs, skipping two header lines and two summary lines."""
    return {tuple(line.split()[:2]) for line in stdout.splitlines()[2:-2]}


def test_table_reports_each_verdict(project, run_cli, tmp_path):
    state_file = make_state_file(new=[1, 1], a=[1.1, 1], b=[1, 3], c=[float("nan"), 1])
    project.commit_files("Change *all* | learners", state_file)
    status, stdout, _ = run_cli("regressions", "HEAD~1", "HEAD", "--out", tmp_path / "table.md")
    assert status == 1
    expected = {("WORSE", "a"), ("WORSE", "b"), ("FAILS", "c"), ("DISAPPEARED", "d"), ("new", "new")}
    assert parse_verdicts(stdout) == expected
    markdown = (tmp_path / "table.md").read_text()
    assert "| WORSE | b | seconds | 1 s | 3 s | 3.00× | measured 2 times |" in markdown
    assert "FloatingPointError" in markdown
    assert r"Change \*all\* \| learners" in markdown
    assert next(project.root.glob(".asv/regressions/*/table.md")).read_text() == markdown
    assert not (project.root / ".asv/results").exists()


def test_small_regressions_accumulate_until_baseline_is_updated(project, run_cli):
    for factor in 1.02, 1.04:
        project.commit_files("Add 2% more passes", make_state_file(a=[factor, 1], b=[1, 1], c=[1, 1], d=[1, 1]))
    assert run_cli("regressions", "HEAD~1", "--bench", "'a'")[0] == 0
    assert run_cli("regressions", "--bench", "'a'")[0] == 1
    project.commit_files("Update the baseline", {"benchmarks/BASELINE": "An intentional regression."})
    status, stdout, _ = run_cli("regressions")
    assert status == 0
    assert "sets a new benchmarks/BASELINE" in stdout


def test_alert_fails_only_with_strict(project, run_cli):
    project.commit_files("Increase the run time", make_state_file(a=[1, 1.5]))
    status, stdout, _ = run_cli("regressions", "-b", r"seconds\('a")
    assert (status, parse_verdicts(stdout)) == (0, {("alert", "a")})
    assert run_cli("regressions", "-b", r"seconds\('a", "--strict")[0] == 1


def test_removed_benchmark_is_reported_as_disappeared(project, run_cli):
    project.commit_files(
        "Remove a benchmark", {"suite/stub.py": STUB_SOURCE.replace("def track_seconds", "def seconds")}
    )
    status, stdout, _ = run_cli("regressions", "--bench", "'a'")
    assert (status, parse_verdicts(stdout)) == (1, {("DISAPPEARED", "a")})


def test_inconclusive_comparison_exits_with_status_2(project, run_cli):
    project.commit_files("Return an infinite value", make_state_file(a=[float("inf"), 1]))
    project.commit_files("Empty commit")
    status, stdout, _ = run_cli("regressions", "HEAD~1")
    assert status == 2
    assert "Inconclusive" in stdout

    status, _, stderr = run_cli("regressions", "HEAD~1", "--bench", "nonexistent")
    assert status == 2
    assert "No benchmark" in stderr

    project.commit_files("Make the suite's import fail", {"state.json": "{"})
    status, _, stderr = run_cli("regressions")
    assert status == 2
    assert "asv.log" in stderr


def test_root_commit_passes_and_uncommitted_changes_are_reported(project, run_cli):
    (project.root / "suite/stub.py").write_text("modified")
    status, stdout, stderr = run_cli("regressions")
    assert status == 0
    assert "is the first commit" in stdout
    assert "uncommitted" in stderr


def test_shallow_clone_is_not_mistaken_for_new_baseline(project, run_cli, tmp_path, monkeypatch):
    project.commit_files("Empty commit")
    project.run_git("clone", "--quiet", "--depth=1", project.root.as_uri(), str(tmp_path / "shallow"))
    monkeypatch.chdir(tmp_path / "shallow")
    for arguments in [], ["HEAD~1"]:
        status, _, stderr = run_cli("regressions", *arguments)
        assert status == 2
        assert "git fetch --unshallow" in stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["HEAD~1"], "first commit"),
        (["HEAD", "nonexistent"], "no commit 'nonexistent'"),
        (["--bench", "("], "not a regular expression"),
        (["--out", "state.json"], "exists"),
    ],
)
def test_invalid_argument_prints_one_line_error(project, run_cli, arguments, message):
    status, stdout, stderr = run_cli("regressions", *arguments)
    assert (status, stdout, stderr.count("\n")) == (2, "", 1)
    assert message in stderr


def test_missing_baseline_config_or_repository_is_reported(repository, run_cli, monkeypatch):
    repository.commit_files("Initial commit")
    assert "has benchmarks/BASELINE" in run_cli("regressions")[2]
    (repository.root / "asv.conf.json").unlink()
    assert "asv.conf.json not found" in run_cli("regressions")[2]
    shutil.rmtree(repository.root / ".git")
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(repository.root.parent))
    assert "inside a git clone" in run_cli("regressions")[2]


def test_concurrent_comparison_is_rejected(project, run_cli):
    with filelock.FileLock(project.root / ".asv/env/regressions.lock"):
        status, _, stderr = run_cli("regressions", "HEAD", "HEAD")
    assert status == 2
    assert "is running" in stderr
