"""`nbperc leaderboard`, on a subset of the learners and problems."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import nbperc
from nbperc import catalog
from nbperc.cli import main
from nbperc.comparison.leaderboard import update

SIGNUM_PATH = Path(__file__).parents[3] / "examples" / "signum.py"
BASELINES = ["pocket", "rprop", "pso", "random-search"]


def run_command(directory, *arguments, expected_status=0):
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as exit_info:
        patch.setattr(update, "list_baselines", lambda: BASELINES)
        patch.setattr(update, "STANDARD_NAMES", ["xor", "monks-1", "sine", "friedman-3"])
        main(["leaderboard", "--out", str(directory), "--jobs", "1", "--quiet", *arguments])
    assert exit_info.value.code == expected_status


def read_scores(directory):
    return pd.read_csv(directory / "leaderboard.csv", index_col="learner")


@pytest.fixture(scope="module")
def original_directory(tmp_path_factory):
    run_command(path := tmp_path_factory.mktemp("leaderboard"), "--seeds", "2")
    return path


@pytest.fixture
def directory(original_directory, tmp_path):
    return shutil.copytree(original_directory, tmp_path / "copy")


def test_baselines_include_every_learner():
    assert set(catalog.expand("all")) <= set(update.list_baselines())


def test_scores_agree_with_the_stored_study(directory):
    scores, result = read_scores(directory), nbperc.load_result(directory)
    assert scores["passes_score"].dropna().sort_values().index.tolist() == ["random-search", "pso", "rprop"]
    assert scores["classification_score"].notna().all()
    floors = {
        name: dataset["network"]["target_loss"] or 1e-4 * dataset["constant"]["mse"]
        for name, dataset in result.study.datasets.items()
    }
    runs = result.runs
    log_losses = np.log(runs["train_mse"].clip(runs["dataset"].map(floors))).groupby(runs["learner"]).mean()
    assert scores.loc["rprop", "loss_vs_pso"] == pytest.approx(np.exp(log_losses["rprop"] - log_losses["pso"]))
    assert "| 1 | rprop | " in (directory / "leaderboard.md").read_text(encoding="utf-8")


def test_adding_and_replacing_a_solver_keeps_the_other_runs_and_scores(directory, tmp_path, capsys):
    log_lines, scores = set((directory / "log.jsonl").read_bytes().splitlines()), read_scores(directory)
    solver_path = tmp_path / "solver.py"
    source = SIGNUM_PATH.read_text().replace("momentum: float", 'tag: str = ""\n    momentum: float')
    solver_path.write_text(source)
    label = "Signum:tag=<b>|$x_$"
    run_command(directory, f"{solver_path}:{label}")
    assert label in capsys.readouterr().out
    first_score = read_scores(directory).loc[label, "passes_score"]
    assert r"Signum:tag=\<b\>\|\$x\_\$" in (directory / "leaderboard.md").read_text(encoding="utf-8")
    html = (directory / "leaderboard.html").read_text(encoding="utf-8")
    assert "<b>" not in html
    assert html.count('<tr class="added">') == 5

    solver_path.write_text(source.replace("0.01", "0.0001"))
    run_command(directory, f"{solver_path}:{label}", expected_status=2)
    run_command(directory, f"{solver_path}:{label}", "--replace", label)
    assert read_scores(directory).loc[label, "passes_score"] < first_score
    new_lines = set((directory / "log.jsonl").read_bytes().splitlines())
    assert (log_lines <= new_lines, len(new_lines - log_lines)) == (True, 4 * 2)
    pd.testing.assert_frame_equal(read_scores(directory).loc[BASELINES], scores)


def test_added_learner_that_lacks_new_seeds_is_named(directory, capsys):
    run_command(directory, "gd")
    run_command(directory, "--seeds", "3")
    assert "runs are missing: gd." in capsys.readouterr().out
    assert read_scores(directory).index.tolist() == BASELINES
