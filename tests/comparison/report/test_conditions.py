"""What the outputs of a study say about its data sets, splits, tuning and baseline."""

import dataclasses
import io

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from nbperc import Dataset, compare
from nbperc.comparison.report.page import render_report_files
from nbperc.comparison.result import Result

pytestmark = pytest.mark.usefixtures("no_figures")


def collect_text_outputs(result):
    files = render_report_files(result, 1)
    tables = [content.decode() for name, content in files.items() if name.endswith(".tex")]
    terminal = " ".join(str(result).split())
    return [terminal, result.verdict(), result._repr_html_(), files["report.html"].decode(), *tables]


def make_regression_dataset(**dependence):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(160, 2))
    return Dataset("series", X, X.sum(axis=1) + rng.normal(0, 0.1, 160), "regression", **dependence)


@pytest.mark.parametrize(
    ("names", "slugs"),
    [
        (["温度.csv", "湿度.csv"], ["温度-csv", "湿度-csv"]),
        (["Größe", "तापमान", "A b", "a/b", "温" * 99], ["grösse", "तापमान", "a-b", "a-b-2", "温" * 50]),
    ],
)
def test_tables_name_their_dataset(blobs, tmp_path, names, slugs):
    datasets = [dataclasses.replace(blobs, name=name) for name in names]
    compare(["gd", "rprop"], datasets, seeds=2, max_passes=20, out=tmp_path)
    for name, slug in zip(names, slugs, strict=True):
        for table in "summary", "fixed-target", "fixed-budget", "pairs-test":
            path = tmp_path / "tables" / f"{slug}-{table}.tex"
            assert path.read_text(encoding="utf-8").startswith(f"% {name}: ")
            assert set(pd.read_csv(path.with_suffix(".csv"))["dataset"]) == {name}


@pytest.mark.parametrize("untuned_spec", ["pla", "gd:learning_rate=0.5"], ids=["no search space", "all fixed"])
def test_every_output_names_untuned_learners(blobs, untuned_spec):
    result = compare({"searched": "rprop", "plain": untuned_spec}, blobs, seeds=2, tune=2, max_passes=20)
    assert set(result.trials["learner"]) == {"searched"}
    for text in collect_text_outputs(result):
        assert "on each split: searched. " in text.replace("\n", " ").replace("</li>", " ")
        assert "Not tuned, for lack of options to search: plain." in text
        assert "Learners were tuned" not in text
    summary = pd.read_csv(io.BytesIO(render_report_files(result, 1)["tables/blobs-summary.csv"]))
    assert set(summary["untuned_learners"]) == {"plain"}
    for figure in result.plot_boxes(), result.plot_ranks():
        assert "Not tuned: plain" in [text.get_text() for text in figure.texts]


@pytest.mark.parametrize(
    ("dependence", "expected"),
    [
        ({}, "The split is random by row."),
        ({"groups": np.arange(160) // 20}, "The split is random, with each group on one side (8 groups)."),
        ({"times": np.arange(160.0)}, "The split is by time, holding out the latest rows."),
    ],
)
def test_every_output_states_the_split(dependence, expected):
    result = compare(["gd", "rprop"], make_regression_dataset(**dependence), seeds=2, max_passes=20)
    assert all(expected in text for text in collect_text_outputs(result))


def test_hold_out_by_time_is_tested_on_its_rows_alone():
    result = compare(["gd", "lm"], make_regression_dataset(times=np.arange(160.0)), seeds=8, max_passes=100)
    scores = result.runs.pivot(index="seed", columns="learner", values="test_mse")
    assert result.pairs()["p"][0] == pytest.approx(stats.wilcoxon(scores["gd"], scores["lm"]).pvalue)
    assert "All seeds use the same 32 test rows, so this result applies only to those rows." in result.verdict()


def test_seeds_on_forward_folds_do_not_increase_sample_size():
    result = compare(["gd", "lm"], make_regression_dataset(times=np.arange(160.0)), seeds=7, folds=3, max_passes=30)
    assert result.pairs().set_index("measure")["pairs"].to_dict() == {"test_mse": 3, "train_mse": 7}
    assert "3 forward folds are too few" in result.verdict()


def test_stored_group_sampling_widens_the_variance():
    result = compare(["gd", "lm"], make_regression_dataset(groups=np.arange(160) // 10), seeds=8, max_passes=30)
    datasets = {"series": result.study.datasets["series"] | {"group_sampling": [3.0, 2.0]}}
    result = Result(dataclasses.replace(result.study, datasets=datasets), result.records, {})
    scores = result.runs.pivot(index="seed", columns="learner", values="test_mse")
    differences = scores["gd"] - scores["lm"]
    t = abs(differences.mean()) / np.sqrt((1 / 8 + 2) * differences.var())
    assert result.pairs()["p"][0] == pytest.approx(2 * stats.t.sf(t, 1 / (1 / 7 + 1 / 2)))


def test_study_measures_how_unequal_groups_are_held_out():
    groups = np.repeat(np.arange(5), [32, 50, 40, 20, 18])  # Few combinations of these fit the 32 test rows.
    result = compare(["gd", "lm"], make_regression_dataset(groups=groups), seeds=6, max_passes=30)
    assert result.comparisons["series"][0].group_count < 4


def test_group_count_limits_degrees_of_freedom():
    dataset = make_regression_dataset(groups=np.arange(160) // 40)
    result = compare(["gd", "lm"], dataset, seeds=3, folds=4, max_passes=30)
    scores = result.runs.pivot(index=["seed", "fold"], columns="learner", values="test_mse")
    differences = scores["gd"] - scores["lm"]
    t = abs(differences.mean()) / np.sqrt((1 / 12 + 1 / 3) * differences.var())
    assert result.pairs()["p"][0] == pytest.approx(2 * stats.t.sf(t, 1 / (1 / 11 + 1 / 3)))
    assert "only 4 groups" in result.verdict()


@pytest.mark.parametrize(
    ("times", "folds"),
    [(None, None), (np.arange(300.0), None), (np.arange(300.0), 2)],
    ids=["stratified", "no rare test row", "forward folds"],
)
def test_one_class_predictor_is_not_presented_as_success(times, folds):
    y = np.where((np.arange(300) % 15 == 0) & (np.arange(300) < 200), "fault", "ok")
    dataset = Dataset("rare", np.random.default_rng(0).normal(size=(300, 2)), y, "classification", times=times)
    verdict = compare(["gd", "rprop"], dataset, seeds=4, folds=folds, max_passes=15).verdict()
    assert "no learner does better than always predicting one class (an error of 4.7% on all rows)" in verdict
    assert "no better than the baseline" in verdict


def test_learners_that_beat_the_baseline_are_not_flagged(blobs):
    assert "aseline" not in compare(["lm", "rprop"], blobs, seeds=4, max_passes=100).verdict()


def test_stored_automatic_goal_is_used(blobs):
    result = compare(["gd", "rprop"], blobs, seeds=2, max_passes=20)
    result = Result(dataclasses.replace(result.study, automatic_goals={"blobs": 0.21}), result.records, {})
    assert result.datasets["blobs"].goal == (0.21, "automatic")
    assert result.with_goal(0.15).datasets["blobs"].goal == (0.15, "user")
