"""Test rows, folds, tuning and validation rows respect identical inputs, groups and time order."""

import datetime

import numpy as np
import pandas as pd
import pytest

from nbperc import Dataset, Fold, compare
from nbperc.comparison.runner import executors
from nbperc.comparison.runner.run_config import NetworkRunConfig
from nbperc.comparison.runner.splits import DatasetSplits
from nbperc.data.datasets import get_dataset
from nbperc.preprocessing.splitting import Splitter

ROW_COUNT = 120
ROW_INDICES = np.arange(ROW_COUNT, dtype=float)


@pytest.fixture
def fitted_folds(monkeypatch):
    """Return a list of the first input of each fit's training rows, validation rows and test rows."""
    folds, validation_indices = [], []
    original_prepare_rows, original_split = NetworkRunConfig._prepare_rows, Splitter.split_validation_rows

    def record_split(splitter, fraction, seed):
        validation_indices.append(original_split(splitter, fraction, seed))
        return validation_indices[-1]

    def record_fit(config, plan, fold, seed):
        rows = original_prepare_rows(config, plan, fold, seed)
        training, validation = validation_indices[-1]
        assert len(training) + len(validation) == len(fold.X_train)
        folds.append((fold.X_train[training, 0], fold.X_train[validation, 0], fold.X_test[:, 0]))
        return rows

    monkeypatch.setattr(executors, "_BATCH_SECONDS", 0)  # Each fit is alone in its batch, so it prepares its own rows.
    monkeypatch.setattr(Splitter, "split_validation_rows", record_split)
    monkeypatch.setattr(NetworkRunConfig, "_prepare_rows", record_fit)
    return folds


def run_study(dataset, **arguments):
    return compare("gd", dataset, seeds=2, tune=2, max_passes=6, early_stopping=True, n_jobs=1, **arguments)


def get_rows_entry(result):
    return next(iter(result.study.datasets.values()))["rows"]


def test_duplicated_noise_scores_at_chance_unless_split_by_row():
    rng = np.random.default_rng(0)
    X, y = np.repeat(rng.normal(size=(10, 100, 10)), 3, axis=1), np.repeat(rng.integers(2, size=(10, 100)), 3, axis=1)
    datasets = [Dataset(str(index), X[index], y[index], "classification") for index in range(10)]
    errors = {
        split: compare("rprop", datasets, seeds=1, max_passes=400, split=split).runs["test_error"].mean()
        for split in ("auto", "random")
    }
    assert errors["auto"] == pytest.approx(0.5, abs=3 * 0.5 / np.sqrt(10 * 20))
    assert errors["random"] < 0.2


@pytest.mark.parametrize("arguments", [{}, {"folds": 3}])
@pytest.mark.parametrize("is_explicit", [False, True])
def test_groups_stay_on_one_side_of_every_split(fitted_folds, is_explicit, arguments):
    groups = ROW_INDICES // 2
    X = np.c_[groups, ROW_INDICES if is_explicit else groups]
    result = run_study(Dataset("d", X, ROW_INDICES, "regression", groups=groups if is_explicit else None), **arguments)
    assert get_rows_entry(result)["split_method"] == "groups"
    assert len(fitted_folds) == 1 + 3 * len(result.runs)
    for subsets in fitted_folds:
        assert sum(len(set(subset)) for subset in subsets) == len(set(np.concatenate(subsets)))


@pytest.mark.parametrize("arguments", [{}, {"folds": 3}])
@pytest.mark.parametrize(
    ("times", "split"),
    [(ROW_INDICES, "auto"), (ROW_INDICES[::-1], "auto"), (np.random.default_rng(0).permutation(ROW_INDICES), "time")],
)
def test_held_out_rows_are_later_in_every_split(fitted_folds, times, split, arguments):
    result = run_study(Dataset("d", times[:, None], ROW_INDICES, "regression", times=times), split=split, **arguments)
    assert get_rows_entry(result)["split_method"] == "time"
    assert set(result.trials["seed"]) == {0}
    for training, validation, test in fitted_folds:
        assert training.max() < validation.min() <= validation.max() < test.min()
    assert max(test.max() for *_, test in fitted_folds) == ROW_COUNT - 1


def test_predefined_fold_is_validated_on_its_latest_training_rows(fitted_folds):
    times = ROW_INDICES[::-1]
    fold = Fold(times[:, None], ROW_INDICES, [[500], [501]], [0, 1])
    run_study(Dataset("d", task="regression", folds=[fold], times=times))
    assert len(fitted_folds) == 5
    for training, validation, test in fitted_folds:
        assert training.max() < validation.min() <= validation.max() < test.min()


def test_cancer_keeps_its_row_counts_without_copies():
    splits = DatasetSplits(get_dataset("cancer"))
    for seed in range(30):
        fold = splits.get_fold(seed, 0)
        assert (len(fold.X_train), len(fold.X_test)) == (600, 99)
        assert not {row.tobytes() for row in fold.X_train} & {row.tobytes() for row in fold.X_test}


@pytest.mark.parametrize(("first_test_row", "copy_count"), [(57, 3), (60, 0)])
def test_notes_count_predefined_test_rows_with_copies(blobs, first_test_row, copy_count):
    fold = Fold(blobs.X[:60], blobs.y[:60], blobs.X[first_test_row:], blobs.y[first_test_row:])
    result = compare("gd", Dataset("d", task="classification", folds=[fold]), seeds=1, max_passes=6)
    notes = result.study.datasets["d"]["notes"]
    assert [note[:21] for note in notes] == (["3 of the 23 test rows"] if copy_count else [])


@pytest.mark.parametrize(
    "times",
    [
        pd.date_range("2020-01-01", periods=3, tz="Asia/Tokyo"),
        pd.Series(pd.period_range("2020-01", periods=3, freq="M")),
        np.array(["2020-01-01", "2020-01-02", "2020-02-01"], "datetime64[D]"),
        [datetime.date(2020, 1, day) for day in (1, 2, 9)],
        ["2020-01-01", "2020-01-02 10:00", "2021-01-01"],
        pd.array([1, 2, 5], "Int64"),
    ],
)
def test_times_are_converted_to_ordered_floats(times):
    converted = Dataset("d", np.eye(3), [1, 2, 3], "regression", times=times).times
    assert converted.dtype == float
    assert (np.diff(converted) > 0).all()


def test_time_index_is_the_default_times():
    X = pd.DataFrame({"a": ROW_INDICES}, pd.date_range("2020-01-01", periods=ROW_COUNT))
    fold = DatasetSplits(Dataset("d", X, ROW_INDICES, "regression")).get_fold(5, 0)
    assert fold.y_test.tolist() == list(range(96, 120))


@pytest.mark.parametrize(
    ("fields", "arguments", "message"),
    [
        ({"groups": [1, 2]}, {}, "one label for each of the 120 rows"),
        ({"groups": [None, *range(119)]}, {}, "missing label"),
        ({"groups": ROW_INDICES % 3}, {"folds": 4}, "at most 3"),
        ({"groups": ROW_INDICES % 3}, {"split": "random"}, "ignores groups"),
        ({"groups": ROW_INDICES // 60}, {}, "no test rows"),
        ({"times": [1, 2]}, {}, "one value for each"),
        ({"times": ["soon"] * ROW_COUNT}, {}, "numbers, datetimes"),
        ({"times": ROW_INDICES * np.nan}, {}, "not all missing"),
        ({"times": ROW_INDICES}, {"test_size": 0.6}, "only one class"),
        ({}, {"split": "tim"}, "'time'"),
    ],
)
def test_invalid_split_is_rejected(fields, arguments, message):
    with pytest.raises(ValueError, match=message):
        compare("gd", Dataset("d", ROW_INDICES[:, None], ROW_INDICES // 60, "classification", **fields), **arguments)
