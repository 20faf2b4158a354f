"""The benchmark against another commit runs the same work in both interpreters."""

import argparse
import sys

import numpy as np
import pytest

from benchmarks import engine


def test_same_commit_reports_equal_losses(capsys):
    engine.main([sys.executable, "iteration", "--rounds", "1", "--jobs", "1"])
    lines = capsys.readouterr().out.splitlines()
    case_rows = [line.strip("| ").split(" | ") for line in lines if line.startswith("| gd:")]
    assert len(case_rows) == 2
    assert all(row[-2] == row[-1] and float(row[-1]) < 0.1 for row in case_rows)
    assert lines[-1].startswith(f"| {engine.ROWS['iteration'].title} |")


@pytest.mark.parametrize("name", engine.ROWS)
def test_seed_changes_only_the_last_case(name):
    options = argparse.Namespace(jobs=None, table=[])
    titles = [
        [case.title for case in engine.ROWS[name].create_cases(np.random.default_rng(seed), options)]
        for seed in range(5)
    ]
    assert all(seed_titles[:-1] == titles[0][:-1] for seed_titles in titles)
    assert len({seed_titles[-1] for seed_titles in titles}) > 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [([sys.executable, "fits"], "unknown row 'fits'"), (["missing/python"], "is not a file")],
)
def test_invalid_argument_is_reported(arguments, message, capsys):
    with pytest.raises(SystemExit):
        engine.main(arguments)
    assert message in capsys.readouterr().err
