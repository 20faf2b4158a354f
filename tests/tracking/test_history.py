import io
import json
import math
import re
from pathlib import Path

import pytest

from nbperc import cli
from nbperc.tracking import plots
from nbperc.tracking.history import detect_step_changes, read_history
from nbperc.tracking.repository import Repository
from nbperc.tracking.results import Benchmark

FUNCTION_NAME = "learners.Networks.track_passes_to_target"
PARAMETERS = [["'rprop'", "'rprop:variant=$<b>$'"], ["'iris'"]]


def write_result_file(commit, values, machine="desktop", version="1"):
    """Write a result file in asv's format, where NaN is a skipped benchmark and None is a failed one."""
    directory = Path(".asv/results", machine)
    directory.mkdir(parents=True, exist_ok=True)
    definition = {"name": FUNCTION_NAME, "params": PARAMETERS, "unit": "passes", "version": "1", "per_seed": True}
    (directory.parent / "benchmarks.json").write_text(json.dumps({FUNCTION_NAME: definition, "version": 2}))
    content = {
        "commit_hash": commit,
        "env_name": "env",
        "result_columns": ["result", "params", "version"],
        "results": {FUNCTION_NAME: [values, PARAMETERS, version]},
        "version": 2,
    }
    (directory / f"{commit[:8]}-env.json").write_text(json.dumps(content))


@pytest.fixture
def commits(repository):
    """The hashes of four commits that have results."""
    hashes = [repository.commit_files(f"Commit <i>{number}</i>") for number in range(4)]
    for commit, values in zip(hashes, [[100, math.nan], [101, 50], [150, None], [150, 25]], strict=True):
        write_result_file(commit, values)
    return hashes


def load_history(machine=None):
    return read_history(Path(".asv/results"), Repository(Path.cwd()), machine, print)


@pytest.mark.parametrize(
    ("unit", "values", "expected_indices"),
    [
        ("passes", [10, 10.2, 12, 10, 10], [2, 3]),
        ("passes", [0, 0, 1], [2]),
        ("passes", [10, None, 20], [2]),
        ("seconds", [1, 1.1, 3, 1, 0.95], []),
        ("seconds", [1, 1.1, 2, 2.1, 2], [2]),
        ("seconds", [1, 1, 1, 2], [3]),
        ("seconds", [1, 2, 1, 2, 1], []),
        ("seconds", [None], []),
    ],
)
def test_step_change_detection(unit, values, expected_indices):
    changes = detect_step_changes(Benchmark("track_x", unit=unit), dict(enumerate(values)))
    assert [change.commit_index for change in changes] == expected_indices


def test_unencodable_characters_are_escaped_on_stdout(commits, monkeypatch):
    stdout = io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True)
    monkeypatch.setattr("sys.stdout", stdout)
    monkeypatch.setattr("nbperc.cli.tracking.write_history_report", lambda history, output_directory: None)
    with pytest.raises(SystemExit, match="0"):
        cli.main(["history"])
    assert rb"101 \u2192 150" in stdout.buffer.getvalue()


def test_plot_shows_values_in_commit_order(commits):
    history = load_history()
    default_axes, variant_axes = plots.draw_figure(plots.group_by_figure(history)["rprop"], history).axes
    line, step_marker = default_axes.lines
    assert line.get_ydata().tolist() == [100, 101, 150, 150]
    assert (step_marker.get_xydata().tolist(), step_marker.get_marker()) == ([[2, 150]], "^")
    assert [(marker.get_xdata()[0], marker.get_marker()) for marker in variant_axes.lines[1:]] == [(2, "X"), (3, "v")]


def test_step_changes_are_printed_in_aligned_columns(commits, run_cli):
    status, stdout, _ = run_cli("history")
    assert status == 0
    lines = stdout.splitlines()
    assert [re.split(r" {2,}", line) for line in lines] == [
        [commits[3][:8], "rprop:variant=$<b>$ on iris", "passes to target", "50 → 25", "better"],
        [commits[2][:8], "rprop on iris", "passes to target", "101 → 150", "worse"],
    ]
    assert lines[0].index("better") == lines[1].index("worse")


def test_html_is_offline_escaped_and_overwritten_only_with_force(commits, run_cli):
    assert run_cli("history")[0] == 0
    [output_directory] = Path("reports/runs").iterdir()
    html = (output_directory / "index.html").read_text()
    assert not any(text in html for text in ("http", "<i>", "<b>"))
    assert 'src="rprop.png"' in html
    assert (output_directory / "rprop.png").read_bytes().startswith(b"\x89PNG")
    assert run_cli("history", "--out", output_directory)[0] == 2
    assert run_cli("history", "--out", output_directory, "--force")[0] == 0


def test_other_versions_and_unreachable_commits_are_skipped(commits, repository, capsys):
    write_result_file(commits[0], [1, 1], version="0")
    repository.run_git("reset", "--quiet", "--hard", "HEAD~1")
    assert [description[:8] for description in load_history().commits] == [commit[:8] for commit in commits[1:3]]
    assert "Skipped 1" in capsys.readouterr().out


def test_several_machines_require_machine_argument(commits):
    write_result_file(commits[0], [1, 1], machine="laptop")
    with pytest.raises(ValueError, match="--machine: desktop/env, laptop/env"):
        load_history()
    assert len(load_history(machine="laptop").commits) == 1


@pytest.mark.parametrize("content", ["{", "[]", '{"version": 2}'])
def test_error_names_corrupt_result_file(commits, run_cli, content):
    Path(".asv/results/desktop/0-env.json").write_text(content)
    status, _, stderr = run_cli("history")
    assert status == 2
    assert "0-env.json" in stderr


def test_missing_results_error_suggests_asv_run(repository, run_cli):
    status, _, stderr = run_cli("history")
    assert status == 2
    assert "asv run" in stderr
