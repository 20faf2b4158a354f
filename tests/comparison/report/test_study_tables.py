"""The tables that span the data sets, as CSV, HTML and LaTeX."""

import io
import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest

from nbperc.comparison.report import latex
from nbperc.comparison.report.page import render_report_files
from tests.comparison.synthetic import make_result, make_scored_result

pytestmark = pytest.mark.usefixtures("no_figures")

LABELS = [
    "metric",
    "(μ+λ)-ES",
    "数据 🙂",
    'Größe ð "q"',
    "a_b & 5%",
    "[x]",
    *(f"learner {index}" for index in range(6)),
]
SCORES = {
    name: {
        label: np.random.default_rng([seed, index]).normal(0.3 + index / 20, 0.01, 10)
        for index, label in enumerate(LABELS)
    }
    for seed, name in enumerate(["first", "второй"])
}


def read_table(files, name):
    return pd.read_csv(io.BytesIO(files[f"tables/{name}.csv"]))


@pytest.fixture
def files():
    return render_report_files(make_scored_result("test_f1", SCORES, metric="f1", control=LABELS[3]), 1)


def test_results_and_extremes_match_numpy(files):
    results, extremes = read_table(files, "results-test"), read_table(files, "extremes-test")
    assert len(results) == len(extremes) == 24
    for result, extreme in zip(results.itertuples(), extremes.itertuples(), strict=True):
        scores = SCORES[result.dataset][result.learner]
        assert (result.mean, result.sd) == pytest.approx((scores.mean(), scores.std(ddof=1)))
        assert result.is_best == (result.learner == LABELS[-1])
        assert (extreme.best, extreme.median, extreme.worst) == pytest.approx(np.quantile(scores, [1, 0.5, 0]))
        assert (extreme.best_seed, extreme.worst_seed) == (scores.argmax(), scores.argmin())


def test_only_the_best_means_are_bold(files):
    expected = [f"{scores[LABELS[-1]].mean():.3f}" for scores in SCORES.values()]
    assert re.findall(r"\\bfseries\\boldmath ([\d.]+)", files["tables/results-test.tex"].decode()) == expected
    first_table = files["report.html"].decode().partition("</table>")[0]
    assert re.findall(r"<b>([\d.]+)", first_table) == expected


def test_wins_ties_and_losses_are_those_of_the_control(files):
    counts = read_table(files, "win-tie-loss-test")[["control_wins", "control_ties", "control_losses"]]
    assert counts.to_numpy().tolist() == [[2, 0, 0]] * 3 + [[0, 0, 2]] * 8
    assert read_table(files, "win-tie-loss-training")["control_ties"].eq(2).all()
    assert "has 6 wins, 0 ties and 16 losses against 11 learners on 2 data sets" in files["report.html"].decode()


def test_learner_that_often_fails_is_not_bold_and_missing_values_are_shown():
    runs = {"fragile": [{"test_f1": 0.9}, None, None], "robust": [{"test_f1": 0.8}] * 2 + [{}], "old": [{}] * 3}
    files = render_report_files(make_result({"data": runs}, metric="f1"), 1)
    expected = r"0.900 (2 failed) & {\bfseries\boldmath 0.800 $\pm$ 0.000 (1 missing)}"
    assert expected in files["tables/results-test.tex"].decode()
    assert re.search(r"\nold & [^&]*& missing &", files["tables/data-metrics.tex"].decode())


def test_parameters_include_swept_values_and_search_spaces():
    entries = {"a": {"sweep": {"hidden": [4, 2]}, "tuning": {"size": {"range": [2, 9]}}}, "b": {"options": {}}}
    files = render_report_files(make_result({"data": {"a": [{}], "b": [{}]}}, entries, trial_count=3), 1)
    assert "size=tuned (2 to 9), hidden=[4, 2]" in files["report.html"].decode()
    rows = read_table(files, "parameters")[["learner", "parameter", "search_space"]].fillna("").to_numpy().tolist()
    assert rows == [["a", "size", "2 to 9"], ["a", "hidden", ""], ["b", "", ""]]


def test_omitted_learners_are_named():
    result = make_result({"data": {"a": [{}], "b": [{}], "hidden rival": [{}]}}).select_learners(["a", "b"])
    files = render_report_files(result, 1)
    assert all(b"hidden rival" in content for name, content in files.items() if name.endswith((".tex", ".html")))


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="LaTeX is not installed")
def test_tables_of_twelve_learners_compile_and_fit_the_page(files, tmp_path):
    tables = [content.decode() for name, content in files.items() if name.endswith(".tex")]
    characters = " ".join(latex.format_text(chr(code_point)) for code_point in range(32, 0x420))
    plain_scores = {f"learner {index}": scores for index, scores in enumerate(SCORES["first"].values())}
    plain_files = render_report_files(make_scored_result("test_error", {"ionosphere": plain_scores}), 1)
    width_check = r"\setbox0\hbox{" + plain_files["tables/results-test.tex"].decode() + r"}\typeout{width=\the\wd0}"
    body = "\n\n".join([*tables, characters, width_check])
    document = rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{body}\end{{document}}"
    (tmp_path / "paper.tex").write_text(document, encoding="utf-8")
    process = subprocess.run(["pdflatex", "-halt-on-error", "paper.tex"], cwd=tmp_path, capture_output=True, input=b"")
    output = process.stdout.decode(errors="replace")
    assert process.returncode == 0, output[-2000:]
    assert float(re.search(r"width=([\d.]+)pt", output)[1]) < 6.5 * 72
