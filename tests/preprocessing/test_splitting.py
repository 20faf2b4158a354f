import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_array_equal

from nbperc import load_dataset
from nbperc.preprocessing.grouping import find_duplicate_groups
from nbperc.preprocessing.splitting import Splitter, count_held_out_rows

STRATA = st.lists(st.integers(0, 3), min_size=2, max_size=80).map(np.array)
SEEDS = st.integers(0, 1000)


@pytest.mark.parametrize(("size", "expected"), [(0, 0), (0.001, 1), (0.15, 15), (0.999, 100), (1, 1), (30.0, 30)])
def test_size_is_fraction_or_count(size, expected):
    assert count_held_out_rows(size, 100) == expected


@given(STRATA, st.floats(0.01, 0.99), SEEDS)
def test_hold_out_partitions_rows_and_keeps_every_stratum_in_training(strata, fraction, seed):
    training, held_out = Splitter(len(strata), strata).split_validation_rows(fraction, seed)
    assert sorted([*training, *held_out]) == list(range(len(strata)))
    assert set(strata[training]) == set(strata)
    assert len(held_out) == min(max(1, round(fraction * len(strata))), len(strata) - len(set(strata)))


@given(STRATA, st.integers(2, 6), SEEDS)
def test_folds_partition_rows_and_balance_strata(strata, fold_count, seed):
    folds = [Splitter(len(strata), strata).split_fold(fold, fold_count, seed) for fold in range(fold_count)]
    assert sorted(row for _, held_out in folds for row in held_out) == list(range(len(strata)))
    assert all(sorted([*training, *held_out]) == list(range(len(strata))) for training, held_out in folds)
    counts = np.array([np.bincount(strata[held_out], minlength=4) for _, held_out in folds])
    assert np.ptp(counts, axis=0).max() <= 1


def test_splits_equal_those_of_stored_studies():
    """The expected rows come from release 0.1.0, whose studies resume by repeating its splits."""
    strata = np.arange(12) % 3
    assert_array_equal(Splitter(12, strata).split_rows(4, 7)[1], [2, 4, 6, 8])
    assert_array_equal(np.sort(Splitter(12, strata).split_fold(1, 3, 7)[1]), [0, 4, 5, 7])


def make_grouped_rows(sizes, seed=0):
    """Return rows in which the members of a group are identical, in shuffled order, and each row's group."""
    random = np.random.default_rng(seed)
    groups = random.permutation(np.repeat(np.arange(len(sizes)), sizes))
    return random.normal(size=(len(sizes), 3))[groups], groups


def iter_splits(splitter, seed):
    yield splitter.split_validation_rows(0.2, seed)
    yield from (splitter.split_fold(fold, 3, seed, max_rows) for fold in range(3) for max_rows in (None, 30))


GROUP_SIZES = st.lists(st.integers(1, 9), min_size=20, max_size=60)


@given(GROUP_SIZES, st.booleans(), SEEDS)
def test_identical_rows_stay_on_one_side(sizes, is_stratified, seed):
    X, groups = make_grouped_rows(sizes, seed)
    labels = np.random.default_rng(seed).integers(0, 3, len(X)) if is_stratified else None
    for training, held_out in iter_splits(Splitter.from_data(X, labels), seed):
        assert len(training) and len(held_out)
        assert not set(groups[training]) & set(groups[held_out])


@given(GROUP_SIZES, SEEDS)
def test_grouped_folds_partition_rows_evenly(sizes, seed):
    X, _ = make_grouped_rows(sizes, seed)
    held_out = [Splitter.from_data(X).split_fold(fold, 4, seed)[1] for fold in range(4)]
    assert sorted(np.concatenate(held_out)) == list(range(len(X)))
    assert np.ptp(list(map(len, held_out))) <= max(sizes)


@given(arrays(np.float64, (30, 2), elements=st.sampled_from([0.0, -0.0, 1.0, 2.0, 0.5, np.nan, -np.nan])))
def test_duplicate_groups_match_pandas(X):
    expected = pd.DataFrame(X).groupby([0, 1], dropna=False, sort=False).ngroup()
    assert_array_equal(find_duplicate_groups(X), pd.factorize(expected)[0])


def test_distinct_binary_rows_do_not_collide():
    X = (np.arange(2**16)[:, None] >> np.arange(16) & 1).astype(float)
    assert find_duplicate_groups(X).max() == 2**16 - 1


def test_cancer_keeps_its_sizes_and_class_balance():
    X, y = load_dataset("cancer")
    splits = [Splitter.from_data(X, y).split_rows(99, seed) for seed in range(30)]
    for training, test in splits:
        assert (len(training), len(test)) == (600, 99)
        assert not set(map(bytes, X[training])) & set(map(bytes, X[test]))
    benign_fractions = [np.mean(y[test] == "benign") for _, test in splits]
    assert np.mean(benign_fractions) == pytest.approx(np.mean(y == "benign"), abs=0.02)


@given(STRATA, SEEDS)
def test_auto_equals_random_without_dependence(strata, seed):
    X = np.arange(len(strata), dtype=float)[:, None]
    automatic, random = (Splitter.from_data(X, strata, split).split_rows(1, seed) for split in ("auto", "random"))
    np.testing.assert_equal(automatic, random)


def test_repeated_truth_table_is_split_by_row_and_says_so():
    splitter = Splitter.from_data(np.tile(np.eye(4), (25, 1)))
    assert len(splitter.split_rows(15, 0)[1]) == 15
    assert splitter.method == "random" and "only 4 distinct rows" in splitter.describe_method()


def test_explicit_groups_are_joined_by_identical_rows():
    X, groups = np.arange(60.0)[:, None], np.arange(60) // 2
    X[59] = X[0]
    for seed in range(30):
        held_out = Splitter.from_data(X, groups=groups).split_rows(20, seed)[1]
        assert len({row in held_out for row in (0, 1, 58, 59)}) == 1


def test_groups_that_repeat_one_design_are_not_merged():
    X, groups = np.tile(np.arange(30.0), 5)[:, None], np.repeat(list("abcde"), 30)
    training, held_out = Splitter.from_data(X, groups=groups).split_rows(10, 0)
    assert (len(set(groups[training])), len(set(groups[held_out]))) == (4, 1)


@given(st.lists(st.integers(1, 4), min_size=20, max_size=50), st.sampled_from([1, -1]), SEEDS)
def test_held_out_rows_are_later_than_training_rows(repeats, direction, seed):
    times = direction * np.repeat(np.arange(len(repeats), dtype=float), repeats)
    splitter = Splitter.from_data(np.arange(len(times), dtype=float)[:, None], times=times)
    assert splitter.method == "time"
    for training, held_out in iter_splits(splitter, seed):
        assert times[training].max() < times[held_out].min()
    assert times[splitter.split_rows(5, seed)[1]].max() == times.max()


def test_time_split_drops_training_copies_of_held_out_rows():
    X, groups = make_grouped_rows([3] * 50)
    training, held_out = Splitter.from_data(X, split="time").split_rows(20, 0)
    assert held_out.tolist() == list(range(130, 150))
    assert training.tolist() == [row for row in range(130) if groups[row] not in groups[130:]]


def test_unordered_times_do_not_select_time_split():
    times = np.random.default_rng(0).permutation(50).astype(float)
    assert Splitter.from_data(times[:, None], times=times).method == "random"
    assert times[Splitter.from_data(times[:, None], split="time", times=times).split_rows(2, 0)[1]].tolist() == [48, 49]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"split": "tiem"}, "Did you mean 'time'"),
        ({"groups": [1, 2]}, "one label for each of the 40 rows"),
        ({"groups": ["a", None] * 20}, "missing label, first at index 1"),
        ({"groups": [7] * 40}, "only one distinct label"),
        ({"groups": [1, 2] * 20, "split": "random"}, "ignores groups"),
        ({"groups": [1, 2] * 20, "split": "time"}, "recur throughout"),
    ],
)
def test_invalid_options_raise(options, message):
    with pytest.raises(ValueError, match=message):
        Splitter.from_data(np.arange(40.0)[:, None], **options)


@pytest.mark.parametrize("seed", range(6))
def test_dominant_group_stays_in_training(seed):
    splitter = Splitter.from_data(np.arange(100.0)[:, None], groups=[0] * 99 + [1])
    assert splitter.split_validation_rows(0.15, seed)[1].tolist() == [99]


@pytest.mark.parametrize(
    "times", [np.r_[np.arange(50.0), np.arange(48.0, 98.0)], np.tile(np.arange(25.0), 4)], ids=["clock change", "panel"]
)
def test_series_with_few_reversed_steps_is_split_by_time(times):
    training, held_out = Splitter.from_data(np.arange(100.0)[:, None], times=times).split_rows(20, 0)
    assert len(held_out) == 20 and times[training].max() < times[held_out].min()
