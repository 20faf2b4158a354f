"""The split of `nbperc fit` on rows that depend on each other."""

import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import nbperc
from nbperc.evaluation import holdout
from tests.evaluation.test_fit import FAST_FLAGS, parse_report_row, parse_subset_sizes


def write_replicates(jitter):
    """Write 100 specimens, each measured 3 times. The label is independent of the inputs."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(100, 6)).round(3), columns=list("abcdef"))
    frame["specimen"], frame["label"] = [f"S{index}" for index in range(100)], rng.choice(["no", "yes"], 100)
    frame = pd.concat([frame] * 3)
    frame["a"] += rng.normal(0, jitter, 300)
    frame.to_csv("data.csv", index=False)


def write_random_walks(is_descending=False):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(400, 5)).cumsum(axis=0), columns=list("abcdy")).round(4)
    frame.insert(0, "timestamp", pd.date_range("2025-01-01", periods=400, freq="h"))
    frame[:: -1 if is_descending else 1].to_csv("data.csv", index=False)
    return frame


@pytest.mark.parametrize(
    ("jitter", "flags", "description"),
    [(0, "--drop specimen", "identical inputs on one side"), (1e-3, "--groups specimen", "each group on one side")],
)
def test_replicates_of_random_labels_score_at_chance(run_cli, jitter, flags, description):
    write_replicates(jitter)
    command = "fit lm --data data.csv --hidden 20 --max-iter 40 --test-size 90 --validation-fraction 0"
    report = run_cli(f"{command} {flags}").stdout
    assert description in report and parse_report_row(report, "test")[1] < 70
    report = run_cli(f"{command} --drop specimen --split random").stdout
    assert "random by row" in report and parse_report_row(report, "test")[1] > 80


def test_subsets_of_cancer_share_no_inputs(run_cli, monkeypatch):
    splits, split_table = [], holdout.split_table
    monkeypatch.setattr(holdout, "split_table", lambda *a, **k: splits.append(split_table(*a, **k)) or splits[0])
    run_cli("fit pla --data cancer")
    rows = [set(map(tuple, np.nan_to_num(subset.X, nan=-1))) for subset in splits[0].subsets.values()]
    assert len(rows) == 3 and sum(map(len, rows)) == len(set.union(*rows))


@pytest.mark.parametrize("is_descending", [False, True])
def test_time_ordered_table_is_tested_on_latest_rows(run_cli, is_descending):
    frame = write_random_walks(is_descending)
    split = holdout.split_table(nbperc.read_table("data.csv"), None, None, None, 0)
    for subset, expected in zip(split.subsets.values(), np.split(frame["y"].to_numpy(), [280, 340]), strict=True):
        np.testing.assert_allclose(subset.y, expected)
    report = run_cli("fit lm --data data.csv --hidden 8 --max-iter 30 --out m.npz").stdout
    assert "The split is by time" in report and parse_report_row(report, "test")[3] < 0.2
    assert nbperc.load("m.npz").split == "time"
    report = run_cli("fit lm --data data.csv --hidden 8 --max-iter 30 --split random").stdout
    assert parse_report_row(report, "test")[3] > 0.6


def test_split_by_time_without_time_column_uses_row_order(run_cli):
    table = nbperc.read_table("flowers.csv", "Width")
    np.testing.assert_array_equal(holdout.split_table(table, None, 20, 0, 0, "time").subsets["test"].y, table.y[-20:])


def test_estimator_receives_groups_of_training_rows(run_cli, monkeypatch):
    write_replicates(jitter=1e-3)
    calls, fit = [], nbperc.MLPClassifier.fit

    def record_fit(model, X, *arguments, groups):
        calls.append((X, groups))
        return fit(model, X, *arguments, groups=groups)

    monkeypatch.setattr(nbperc.MLPClassifier, "fit", record_fit)
    run_cli(f"fit lm --data data.csv --groups specimen {FAST_FLAGS}")
    ((X, groups),) = calls
    np.testing.assert_array_equal(groups[:, None] == groups, (X[:, None, 1:] == X[:, 1:]).all(axis=2))


def test_few_distinct_rows_are_split_by_row(run_cli):
    Path("xor.csv").write_text("a,b,y\n" + "0,0,0\n0,1,1\n1,0,1\n1,1,0\n" * 10)
    report = run_cli(f"fit lm --data xor.csv {FAST_FLAGS}").stdout
    assert "only 4 distinct rows" in report and parse_subset_sizes(report) == [28, 6, 6]


def test_copies_in_given_test_rows_are_counted(run_cli):
    frame = pd.read_csv("flowers.csv")
    frame[:150].to_csv("train.csv", index=False)
    frame[143:].to_csv("test.csv", index=False)
    report = run_cli(f"fit lm --data train.csv --test test.csv --validation-fraction 0 {FAST_FLAGS}").stdout
    assert "7 of 57 test rows have a copy in training" in report
    X = np.random.default_rng(0).normal(size=(50, 3))
    np.savez("parts.npz", X_train=X[:40], y_train=X[:40].sum(axis=1), X_test=X[37:], y_test=X[37:].sum(axis=1))
    assert "3 of 13 test rows have a copy in training" in run_cli(f"fit lm --data parts.npz {FAST_FLAGS}").stdout


def test_overwriting_split_allocates_no_second_matrix(run_cli, monkeypatch):
    monkeypatch.setattr(holdout, "_MAX_COPIED_CELLS", 400)
    table = nbperc.read_table("flowers.csv")
    copied = holdout.split_table(table, None, None, None, 0)
    in_place = holdout.split_table(table, None, None, None, 0, overwrite_table=True)
    for actual, expected in zip(in_place.subsets.values(), copied.subsets.values(), strict=True):
        assert np.shares_memory(actual.X, table.X) and not np.shares_memory(expected.X, table.X)
        np.testing.assert_array_equal(actual.X, expected.X)


def test_overwriting_split_of_many_categories_allocates_less_than_the_matrix(tmp_path, monkeypatch):
    monkeypatch.setattr(holdout, "_MAX_COPIED_CELLS", 100_000)
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"store": rng.integers(300, size=6000), "price": rng.random(6000), "sales": rng.random(6000)})
    frame.assign(store=frame["store"].map("store {}".format)).to_csv(tmp_path / "sales.csv", index=False)
    table = nbperc.read_table(tmp_path / "sales.csv", keep=["store"])
    assert table.X.shape == (6000, 301)
    holdout.split_table(table, None, None, None, 0)  # Compile outside the measurement.
    tracemalloc.start()
    try:
        holdout.split_table(table, None, None, None, 0, overwrite_table=True)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < table.X.nbytes / 2
