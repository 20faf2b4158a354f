"""The HTML page, figures and tables, with names that need escaping in each output format."""

import csv
import dataclasses
import io
import itertools
import re
import shutil
import subprocess
from functools import partial

import matplotlib
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure
from matplotlib.text import Text
from PIL import Image

from nbperc import Dataset, catalog, compare, load_dataset
from nbperc.comparison.report import score_figures, style
from nbperc.comparison.report.page import render_report_files
from nbperc.comparison.report.rendering import render_figures
from nbperc.comparison.result import Result
from nbperc.utils.escaping import escape_latex
from nbperc.utils.plotting import MISSING_GLYPHS_MESSAGE
from tests.comparison.report import browser

NETWORK_LABEL = "=1+1"
PERCEPTRON_LABEL = "[pla]"
LEARNERS = {"<img src=x onerror=a()>": "rprop", NETWORK_LABEL: "gd", r"_$\x^{$ & 5%": "lm", PERCEPTRON_LABEL: "pla"}
DATASET_NAME = "../</title><script>a()</script>"


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    dataset = Dataset(DATASET_NAME, *load_dataset("cancer"), "classification")
    return compare(LEARNERS, dataset, seeds=6, max_passes=300, out=tmp_path_factory.mktemp("report") / "study")


def relabel_result(result, families, dataset_names=(DATASET_NAME,)):
    """Return a result that copies existing runs for each label in `families` and for each data set name."""
    sources = {label: PERCEPTRON_LABEL if families[label] == "perceptron" else NETWORK_LABEL for label in families}
    study = dataclasses.replace(
        result.study,
        datasets=dict.fromkeys(dataset_names, result.study.datasets[DATASET_NAME]),
        learners={label: result.study.learners[sources[label]] | {"family": families[label]} for label in families},
    )
    records = [
        dataclasses.replace(record, key=record.key._replace(learner=label, dataset=dataset_name))
        for label, dataset_name, record in itertools.product(families, dataset_names, result.records)
        if record.key.learner == sources[label]
    ]
    return Result(study, records, {})


@pytest.mark.skipif(not browser.CHROMIUM_PATH, reason="Chromium is not installed")
def test_page_is_self_contained_and_sortable(result, tmp_path):
    page_copy = shutil.copy(result.folder / "report.html", tmp_path / "report.html")
    with browser.open_tab(tmp_path / "profile") as tab:
        tab.load_file(page_copy)

        def sort_by_column(header):
            tab.evaluate_script(
                f"[...document.querySelectorAll('th button')].find(button => button.textContent == {header!r}).click()"
            )
            return tab.evaluate_script("[...document.querySelector('tbody').rows].map(row => row.cells[0].textContent)")

        means = result.summary().loc[DATASET_NAME]
        ascending = list(means["train_mse"].dropna().sort_values().index)
        assert sort_by_column("train MSE") == [*ascending, PERCEPTRON_LABEL]
        assert sort_by_column("train MSE") == [*ascending[::-1], PERCEPTRON_LABEL]
        assert sort_by_column("train error %") == list(means["train_error"].sort_values().index)
        headings = tab.evaluate_script("[...document.querySelectorAll('h2')].map(heading => heading.textContent)")
        assert headings[:2] == ["Verdict", DATASET_NAME]
        assert tab.evaluate_script("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 5
        assert tab.evaluate_script("document.scripts.length") == 1
        urls = [event["request"]["url"] for event in tab.get_events("Network.requestWillBeSent")]
        assert [url for url in urls if not url.startswith("data:")] == [page_copy.as_uri()]
        error_events = "Runtime.exceptionThrown", "Runtime.consoleAPICalled", "Log.entryAdded"
        assert not tab.get_events(*error_events)
        tab.evaluate_script("console.error('positive control')")
        assert tab.get_events(*error_events)


def test_page_links_match_written_files(result):
    links = set(re.findall(r'<a href="([^"#]+)"', (result.folder / "report.html").read_text(encoding="utf-8")))
    files = {path.relative_to(result.folder).as_posix() for path in result.folder.parent.rglob("[!.]*.*")}
    assert links == files - {"report.html"}
    png_paths = list(result.folder.glob("figures/*.png"))
    assert len(png_paths) == 5
    for path in png_paths:
        assert Image.open(path).convert("RGB").getpixel((0, 0)) == (255, 255, 255)
        assert path.with_suffix(".pdf").read_bytes().startswith(b"%PDF")


def test_csv_escapes_formula_labels(result):
    for path in result.folder.rglob("*.csv"):
        cells = {cell for row in csv.reader(io.StringIO(path.read_text(encoding="utf-8"))) for cell in row}
        assert "'=1+1" in cells
        assert "=1+1" not in cells
    summary = pd.read_csv(next(result.folder.glob("tables/*summary.csv")))
    assert summary["test_error"].tolist() == pytest.approx(result.summary()["test_error"].tolist())


@given(st.text("\\{}$&#%_^~[*a \n", max_size=12))
def test_escape_latex_escapes_all_special_characters(text):
    without_escapes = re.sub(r"\\text[a-z]+\{\}|\\[{}$&#%_]|\{[\[*]\}", "", escape_latex(text))
    assert not re.search(r"[\\{}$&#%_^~[*\n]", without_escapes)


def test_latex_table_escapes_labels(result):
    table = next(result.folder.glob("tables/*summary.tex")).read_text(encoding="ascii")
    assert "\n" + r"\_\$\textbackslash{}x\textasciicircum{}\{\$ \& 5\% & " in table
    assert len({row.count(" & ") for row in table.splitlines() if row.endswith(r"\\")}) == 1


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="LaTeX is not installed")
def test_latex_tables_compile(result, tmp_path):
    tables = "\n\n".join(path.read_text(encoding="utf-8") for path in result.folder.glob("tables/*.tex"))
    document = r"\documentclass{article}\usepackage{booktabs}\begin{document}" + f"\n{tables}\n" + r"\end{document}"
    (tmp_path / "paper.tex").write_text(document, encoding="utf-8")
    process = subprocess.run(["pdflatex", "-halt-on-error", "paper.tex"], cwd=tmp_path, capture_output=True, input=b"")
    assert process.returncode == 0, process.stdout.decode()


@pytest.mark.parametrize("plot_name", ["convergence", "run_times", "profiles", "boxes", "ranks"])
def test_plots_escape_labels(result, plot_name):
    figure = getattr(result, f"plot_{plot_name}")()
    assert isinstance(figure, Figure)
    figure.draw_without_rendering()
    assert {text.get_text().replace(r"\$", "$") for text in figure.findobj(Text)} >= set(list(LEARNERS)[:3])


def test_long_labels_wrap_between_options():
    label = style.format_label("pso:population=40,topology=ring,inertia=0.5")
    assert label == "pso:population=40,\ntopology=ring,inertia=0.5"


def test_lines_end_at_median_losses_and_success_rates(result):
    final_losses = result.curves.groupby(["learner", "seed"], sort=False)["loss"].min()
    median_losses = final_losses.groupby("learner", sort=False).median()
    _goal_line, *learner_lines = result.plot_convergence(cost="passes").axes[0].lines
    assert [line.get_ydata()[-1] for line in learner_lines] == pytest.approx(median_losses.tolist()[:3])
    success_rates = result.fixed_target()["success_rate"].tolist()
    for figure in result.plot_run_times(cost="passes"), result.plot_profiles("passes"):
        assert [line.get_ydata()[-1] for line in figure.axes[0].lines] == pytest.approx(success_rates)


def test_all_learners_get_distinct_markers_and_non_overlapping_legends(result):
    families = {name: catalog.create_learner(name).family for name in catalog.expand("all")}
    figure = relabel_result(result, families).plot_convergence(cost="passes")
    figure.draw_without_rendering()
    legends = [axes.get_legend() for axes in figure.axes]
    assert sorted(text.get_text() for legend in legends for text in legend.texts) == sorted(families)
    for legend in legends:
        assert len({line.get_marker() for line in legend.get_lines()}) == len(legend.texts) <= style.MAX_LINES_PER_PANEL
        assert figure.bbox.count_contains(legend.get_window_extent().corners()) == 4
    extents = [legend.get_window_extent() for legend in legends]
    assert not any(upper.overlaps(lower) for upper, lower in itertools.pairwise(extents))


@pytest.mark.usefixtures("no_figures")
def test_datasets_with_colliding_slugs_get_separate_files(result):
    files = render_report_files(relabel_result(result, {"a": "", "b": ""}, ["A b", "a-b", "数据", "данные"]), 1)
    assert sum(name.endswith("summary.csv") for name in files) == 4
    assert "tables/mean-ranks.tex" in files


def test_user_rc_params_do_not_affect_figure_files(result):
    with matplotlib.rc_context({"savefig.bbox": "tight", "text.usetex": True}):
        [files] = render_figures([partial(score_figures.build_rank_chart, result)], 1)
    assert files["png"] == (result.folder / "figures" / "ranks.png").read_bytes()


@pytest.mark.parametrize("core_count", [1, 2])
def test_missing_glyphs_produce_one_warning(result, core_count):
    chinese_result = relabel_result(result, {"数据": "", "学习": ""})
    with pytest.warns(UserWarning, match=re.escape(MISSING_GLYPHS_MESSAGE)) as caught:
        render_figures([partial(score_figures.build_rank_chart, chinese_result)] * 2, core_count)
    messages = [str(warning.message) for warning in caught]
    assert messages.count(MISSING_GLYPHS_MESSAGE) == 1
    assert not [message for message in messages if message.startswith("Glyph")]


def test_notebook_representations_show_summary_and_plots(result):
    html = result._repr_html_()
    assert "<table>" in html
    assert "&lt;img src=x" in html
    assert "<script" not in html
    assert result.plot_ranks()._repr_png_().startswith(b"\x89PNG")


@pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning")
@pytest.mark.parametrize(
    ("learners", "data", "settings"),
    [
        (["gd:learning_rate=1e9", "gd:learning_rate=1e8"], "concrete", {}),
        (["pla", "pa"], "xor", {}),
        (["gd", "lm"], Dataset("constant", np.arange(9)[:, None], np.ones(9), "regression"), {"target_loss": 0}),
    ],
    ids=["all runs diverge", "only perceptrons", "constant target"],
)
def test_degenerate_studies_render_without_nan(learners, data, settings):
    files = render_report_files(compare(learners, data, seeds=1, max_passes=30, **settings), 1)
    assert not re.search(r"\b(nan|None)\b", re.sub(r"<[^>]*>", " ", files["report.html"].decode()))
