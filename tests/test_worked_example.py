"""The worked example in examples/, from the new solver to the tables."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import nbperc
from nbperc.cli import main
from nbperc.comparison.report import page
from nbperc.kernels.random import Random
from tests.estimators.cases import make_regressor
from tests.solvers.stepper import draw_uniform

EXAMPLES = Path(__file__).parents[1] / "examples"
CONTROL = "QPSO:final_beta=0.5"


def run_command(*arguments):
    with pytest.raises(SystemExit) as exit_info:
        main(list(map(str, arguments)))
    return exit_info.value.code


@pytest.fixture(scope="module")
def paper_directory(tmp_path_factory):
    path = tmp_path_factory.mktemp("paper")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(page, "render_figures", lambda plot_functions, *_: [{} for _ in plot_functions])
        flags = "--seeds", 2, "--passes", 400, "--jobs", 1, "--out", path
        assert run_command("compare", EXAMPLES / "study.toml", *flags) == 0
    return path


def test_qpso_matches_reference_implementation():
    design = np.c_[np.random.default_rng(0).normal(size=(30, 3)), np.ones(30)]
    y = design @ [1, -2, 0.5, 0.3]
    random = Random(0)
    x = best_x = 2 * draw_uniform(random, 6, 4) - 1
    best_losses, expected = np.full(6, np.inf), []
    for generation in range(1, 11):
        losses = np.mean((x @ design.T - y) ** 2, axis=1)
        improved = losses < best_losses
        best_x, best_losses = np.where(improved[:, None], x, best_x), np.minimum(losses, best_losses)
        expected.append((best_losses.min(), improved.mean()))
        phi, u, coin = draw_uniform(random, 4, 6, 3).T
        attractors = (1 - phi) * best_x + phi * best_x[best_losses.argmin()]
        spreads = (1 - 0.5 * generation / 10) * np.abs(best_x.mean(axis=0) - x)
        x = attractors + np.where(coin < 0.5, 1, -1) * spreads * np.log(1 / (1 - u))
    settings = {"hidden_layer_sizes": (), "scale": False, "init": "uniform", "max_iter": None, "max_passes": 60}
    model = make_regressor(solver=f"{EXAMPLES}/qpso.py:QPSO:population=6", **settings).fit(design[:, :3], y)
    np.testing.assert_allclose(model.history_[["loss", "success_rate"]][1:], expected, rtol=1e-9)


@pytest.mark.parametrize(("spec", "expected_status"), [("scipy_de.py:SciPyDE", 0), ("grey_wolf.py:GreyWolf", 1)])
def test_check_status(spec, expected_status):
    assert run_command("check", EXAMPLES / spec, "--max-passes", 400) == expected_status


def test_study_runs_every_type_of_learner(paper_directory):
    result = nbperc.load_result(paper_directory)
    runs = result.runs.set_index("learner")
    assert runs.index.value_counts().tolist() == [5 * 2] * 7
    assert runs["test_f1"].notna().all()
    assert (runs.loc[[CONTROL, "PSO", "SciPy DE"], "passes"] == 400).all()
    assert runs.loc["SVM", "passes"].isna().all()
    assert set(runs["final_beta"].dropna()) == {0.3, 0.5, 0.7}
    assert runs.loc[CONTROL, "uses_progress"].all()
    assert all("success_rate" in record.series for record in result.records if record.key.learner == CONTROL)


def test_tables_summarise_the_runs_against_the_control(paper_directory):
    results = pd.read_csv(paper_directory / "tables/results-test.csv", index_col=["dataset", "learner"])
    expected = pd.read_csv(paper_directory / "runs.csv").groupby(["dataset", "learner"])["test_f1"].mean()
    np.testing.assert_allclose(results["mean"], expected[results.index], rtol=0.02)
    outcomes = pd.read_csv(paper_directory / "tables/win-tie-loss-test.csv")
    assert outcomes["control"].tolist() == [CONTROL] * 6


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="LaTeX is not installed")
def test_latex_tables_compile(paper_directory, tmp_path):
    body = "\n\n".join(path.read_text(encoding="utf-8") for path in paper_directory.glob("tables/*.tex"))
    document = rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{body}\end{{document}}"
    (tmp_path / "paper.tex").write_text(document, encoding="utf-8")
    process = subprocess.run(["pdflatex", "-halt-on-error", "paper.tex"], cwd=tmp_path, capture_output=True, input=b"")
    assert process.returncode == 0, process.stdout[-2000:]
