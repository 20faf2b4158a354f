"""Lazy planning, resumption under the stored split, and automatic goals."""

import dataclasses
import json
import tracemalloc

import numpy as np
import pandas as pd
import pytest

from nbperc import compare, load_result
from nbperc.comparison.runner import executors, session
from nbperc.comparison.study import merge_seeds

pytestmark = pytest.mark.usefixtures("no_figures")


@pytest.fixture
def arguments(tmp_path):
    return {"learners": "gd", "data": "cancer", "seeds": 2, "max_passes": 60, "out": tmp_path / "study"}


def convert_to_legacy_study(directory):
    """Remove the keys that the first release did not write."""
    document = json.loads((directory / "study.json").read_bytes())
    del document["automatic_goals"], document["keys_crc32"]
    for dataset in document["datasets"].values():
        dataset["rows"] = {key: value for key, value in dataset["rows"].items() if not key.startswith("split_")}
    (directory / "study.json").write_text(json.dumps(document))


def get_goal(result):
    return result.fixed_target()["goal"].iloc[0]


def test_legacy_study_always_resumes_by_row(arguments):
    compare(**arguments, split="random")
    convert_to_legacy_study(arguments["out"])
    for seed_count in 3, 4:
        result = compare(**arguments | {"seeds": seed_count})
    expected = compare(**arguments | {"seeds": 4, "out": None}, split="random")
    pd.testing.assert_frame_equal(result.runs.drop(columns="seconds"), expected.runs.drop(columns="seconds"))
    with pytest.raises(ValueError, match="the split of cancer was 'random by row' and is now 'by time"):
        compare(**arguments, split="time")
    assert compare(**arguments, overwrite=True).study.datasets["cancer"]["rows"]["split_method"] == "groups"


@pytest.mark.parametrize(("first", "second"), [("auto", "random"), ("random", "auto"), ("auto", "time")])
def test_other_split_is_rejected(arguments, first, second):
    compare(**arguments, split=first)
    with pytest.raises(ValueError, match="the split of cancer was"):
        compare(**arguments, split=second)


@pytest.mark.parametrize(
    ("field", "original", "equivalent", "changed"),
    [
        ("groups", np.arange(80) // 2, (np.arange(80) // 2).astype(str), np.arange(80) % 40),
        ("times", np.arange(80), np.arange(80) * 60, -np.arange(80)),
    ],
)
def test_other_groups_or_times_are_rejected(arguments, blobs, field, original, equivalent, changed):
    for values in original, equivalent:
        compare(**arguments | {"data": dataclasses.replace(blobs, **{field: values})})
    with pytest.raises(ValueError, match="the groups or times of blobs have changed"):
        compare(**arguments | {"data": dataclasses.replace(blobs, **{field: changed})})


@pytest.mark.parametrize("is_legacy", [False, True])
@pytest.mark.parametrize("extension", [{"learners": ["gd", "rprop", "scg"]}, {"seeds": 7}])
def test_automatic_goal_does_not_move(arguments, extension, is_legacy):
    arguments |= {"split": "random"}
    expected_goal = get_goal(compare(**arguments))
    if is_legacy:
        convert_to_legacy_study(arguments["out"])
    assert get_goal(compare(**arguments | extension | {"out": None})) != expected_goal
    for result in compare(**arguments | extension), load_result(arguments["out"]):
        assert result.datasets["cancer"].goal == (expected_goal, "automatic")


def test_interrupted_study_gets_the_goal_of_all_its_runs(arguments):
    arguments |= {"learners": ["gd", "rprop", "scg"], "split": "random", "n_jobs": 1}
    expected_goal = get_goal(compare(**arguments))
    convert_to_legacy_study(arguments["out"])
    log_path = arguments["out"] / "log.jsonl"
    log_path.write_bytes(log_path.read_bytes().splitlines(keepends=True)[0])
    assert get_goal(load_result(arguments["out"])) != expected_goal
    assert get_goal(compare(**arguments)) == expected_goal


@pytest.mark.parametrize(
    ("flags", "announcement"),
    [(["--seeds", 10**7], "10,000,000 runs"), (["--seeds", 10**6, "--folds", 2, "--tune", 3], "6,000,000 trials")],
)
def test_many_seeds_start_with_little_memory(command, monkeypatch, flags, announcement):
    def interrupt_job(configs, job):
        raise KeyboardInterrupt

    command("compare", "gd", "--seeds", 1, "--passes", 6, "--out", "warm_up")
    monkeypatch.setattr(session, "execute_job", interrupt_job)
    tracemalloc.start()
    try:
        for _ in range(2):  # The second command resumes.
            status, _, stderr = command("compare", "gd", *flags, "--jobs", 1, "--out", "study")
            assert (status, announcement in stderr) == (130, True), stderr
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("split", ["auto", "time"])
def test_batch_size_does_not_change_a_resumed_study(arguments, monkeypatch, split):
    arguments |= {"learners": ["gd", "pla"], "seeds": [4, 0, 2], "folds": 2, "tune": 2, "split": split}
    expected = compare(**arguments | {"out": None})
    monkeypatch.setattr(executors, "_BATCH_SECONDS", 0)
    compare(**arguments | {"seeds": [2]})
    result = compare(**arguments)
    for table in "runs", "trials":
        pd.testing.assert_frame_equal(*(getattr(item, table).drop(columns="seconds") for item in (result, expected)))


@pytest.mark.parametrize("other", [[3, 7], [4, 20_000], range(15_000, 40_000), [20_001], range(30_000, 50_000)])
def test_merged_seeds_are_the_sorted_union(other):
    assert list(merge_seeds(range(5, 20_000), other)) == sorted({*range(5, 20_000), *other})
