"""The styles, layout and values of figures with many learners, and their rendering in a preloaded process."""

import io
import itertools
import subprocess
import sys
import textwrap
from functools import partial

import numpy as np
import pytest
from matplotlib.colors import to_hex
from matplotlib.text import Text
from PIL import Image

from nbperc.comparison.report import score_figures, style
from nbperc.comparison.report.drawing import flatten_axes
from nbperc.comparison.report.rendering import render_figures
from nbperc.utils.plotting import render_png
from tests.comparison.synthetic import make_result, make_scored_result

LABELS = ["pso:population=40,topology=ring,inertia=0.5", *(f"learner {index}" for index in range(11))]
CONTROL = LABELS[4]
PLOTS = {
    "convergence": lambda result: result.plot_convergence("first"),
    "run times": lambda result: result.plot_run_times("second"),
    "series": lambda result: result.plot_series("diversity", "first"),
    "profiles": lambda result: result.plot_profiles(),
    "ranks": lambda result: result.plot_ranks(),
    "critical difference": lambda result: result.plot_critical_difference(),
    "boxes": lambda result: result.plot_boxes("first"),
}


@pytest.fixture(scope="module")
def result():
    rng = np.random.default_rng(0)

    def make_run(index):
        series = {"diversity": [[1, 1], [50, rng.random()]]} if index % 3 else {}
        return {
            "test_error": rng.random(),
            "train_mse": rng.random() / 9,
            "series": series,
            "uses_progress": index == 1,
        }

    runs = {
        name: {label: [make_run(index) for _ in range(3)] for index, label in enumerate(LABELS)}
        for name in ("first", "second")
    }
    del runs["second"][LABELS[2]]
    return make_result(runs, control=CONTROL)


@pytest.fixture(scope="module")
def figures(result):
    return {name: plot(result) for name, plot in PLOTS.items()}


def get_learner_lines(figure):
    return [line for axes in figure.axes for line in axes.lines if not line.get_label().startswith("_")]


def test_each_learner_has_one_distinct_style_in_all_figures(figures):
    lines = [line for figure in figures.values() for line in get_learner_lines(figure)]
    styles = {(line.get_label(), to_hex(line.get_color()), line.get_marker()) for line in lines}
    assert [len(set(column)) for column in zip(*styles, strict=True)] == [len(styles)] * 3 == [12] * 3
    assert max(lines, key=lambda line: line.get_linewidth()).get_label() == CONTROL


def test_styles_of_many_learners_are_distinct_in_greyscale():
    study = make_result({"data": {str(index): [{}] for index in range(72)}}).study
    assert len({(entry["marker"], entry["linestyle"]) for entry in style.assign_line_styles(study).values()}) == 72


@pytest.mark.parametrize("name", PLOTS)
def test_text_names_the_dataset_and_is_neither_clipped_nor_overlapping(figures, name):
    figure = figures[name]
    assert {"first", "second"} & set(figure.get_suptitle().split(", "))
    figure.draw_without_rendering()
    texts = [*figure.texts]
    for axes in figure.axes:
        texts += [*axes.texts, axes.title, *(axes.get_legend().findobj(Text) if axes.get_legend() else [])]
        for axis in axes.xaxis, axes.yaxis:
            low, high = sorted(axis.get_view_interval())
            ticks = [tick for tick in axis.get_major_ticks() if low <= tick.get_loc() <= high]
            texts += [axis.label, *(label for tick in ticks for label in (tick.label1, tick.label2))]
    extents = {text: text.get_window_extent() for text in texts if text.get_visible() and text.get_text()}
    assert any("(control)" in text.get_text() for text in extents)
    assert not [text for text, extent in extents.items() if figure.bbox.count_contains(extent.corners()) < 4]
    assert not [pair for pair in itertools.combinations(extents, 2) if extents[pair[0]].overlaps(extents[pair[1]])]


@pytest.mark.parametrize("name", ["convergence", "critical difference", "boxes"])
def test_flattening_does_not_change_the_image(result, name):
    figure = PLOTS[name](result)
    expected = np.asarray(Image.open(io.BytesIO(render_png(figure, 100))), int)
    flatten_axes(figure)
    actual = np.asarray(Image.open(io.BytesIO(render_png(figure, 100))), int)
    assert abs(actual - expected).max() <= 25


def test_panels_share_the_loss_axis_and_mark_scheduled_solvers(figures):
    left, right = figures["convergence"].axes
    assert left.get_shared_y_axes().joined(left, right)
    assert [text.get_text() for text in right.get_legend().texts if "†" in text.get_text()] == [f"{LABELS[1]} †"]
    assert any("smaller budget" in text.get_text() for text in figures["convergence"].texts)


def test_learner_whose_median_run_failed_has_no_line():
    figure = make_result({"data": {"fragile": [{}, None, None], "robust": [{}] * 3}}).plot_convergence(cost="passes")
    figure.draw_without_rendering()
    assert [line.get_label() for line in get_learner_lines(figure)] == ["robust"]


def test_series_line_is_the_median_of_the_latest_values():
    runs = [{"series": {"step": [[1, 5], [passes, value]]}} for passes, value in [(10, -1), (20, 3), (100, -4)]]
    result = make_result({"data": {"a": runs, "b": [{}]}})
    [line] = get_learner_lines(result.plot_series("step"))
    assert np.interp([5, 15, 50, 100], *line.get_data()).tolist() == [5, 5, 3, -1]
    with pytest.raises(ValueError, match="step"):
        result.plot_series("stop")


@pytest.mark.parametrize(("values", "positions"), [((100, 1, 10), [1, 10, 100]), (("c", None, [2, 2]), [0, 1, 2])])
def test_sensitivity_lines_join_learners_that_differ_in_the_key(values, positions):
    combinations = list(itertools.product(values, "xy"))
    entries = {
        str(index): {"base": "pso", "sweep": {"size": size, "kind": kind}}
        for index, (size, kind) in enumerate(combinations)
    }
    scores = {label: [int(label) / 10, int(label) / 10 + 0.02] for label in entries}
    result = make_scored_result("test_f1", {"data": scores}, learner_entries=entries, metric="f1")
    line = result.plot_sensitivity("size").axes[0].lines[1]
    assert (line.get_label(), list(line.get_xdata())) == ("pso, kind=y", positions)
    assert line.get_ydata() == pytest.approx([0.31, 0.51, 0.11] if values[0] == 100 else [0.11, 0.31, 0.51])
    assert result.runs["kind"].tolist() == [kind for _, kind in combinations for _ in range(2)]
    with pytest.raises(ValueError, match="key is required"):
        result.plot_sensitivity()


def test_figure_size_does_not_grow_with_the_number_of_runs():
    sizes = []
    for run_count in 1000, 10_000:
        errors = np.random.default_rng(0).beta(0.5, 20, run_count)
        dataset = make_scored_result("test_error", {"data": {"a": errors}}).datasets["data"]
        sizes.append(len(render_figures([partial(score_figures.build_box_chart, dataset)], 1)[0]["pdf"]))
    assert sizes[1] < 1.1 * sizes[0]


def test_preloaded_process_renders_the_same_files_and_its_failure_is_harmless():
    script = """
        import os, sys
        from nbperc.comparison.report import rendering
        from nbperc.comparison.report.charts import Chart, Line, Panel, PanelRow, Scale

        os.process_cpu_count = lambda: 2
        scale = Scale("x", 0, 1)
        builders = [lambda: Chart("title", [PanelRow([Panel(scale, scale, [Line([0, 1], [0, 1], {})])], 1)])]
        with rendering.preload_renderer(None):
            remote_files = rendering.render_figures(builders, 2)
        assert "matplotlib" not in sys.modules
        with rendering.preload_renderer(None):
            rendering._waiting_processes[0].kill()
            local_files = rendering.render_figures(builders, 2)
        assert local_files[0]["png"] == remote_files[0]["png"]
    """
    subprocess.run([sys.executable, "-c", textwrap.dedent(script)], check=True)
