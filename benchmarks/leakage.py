"""Measure the default test score on tables from which nothing can be learnt.

python -m benchmarks.leakage    20 draws of each table, through `nbperc fit` and `nbperc compare`

Without leakage, the test accuracy is about 0.5 and the test R² is not above 0. `--split random` shows the leak.
"""

import argparse
import contextlib
import io
import re
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import nbperc
from nbperc import cli
from nbperc.comparison.runner.splits import DatasetSplits
from nbperc.data.datasets import table_to_dataset
from nbperc.utils.text_table import format_table

INPUT_NAMES = list("abcdef")


def make_duplicates(random: np.random.Generator) -> pd.DataFrame:
    """Return rows with random labels, each repeated three times, in shuffled order."""
    frame = pd.DataFrame(random.normal(size=(100, 6)).round(3), columns=INPUT_NAMES)
    frame["label"] = random.permutation(["yes", "no"] * 50)
    return pd.concat([frame] * 3).sample(frac=1, random_state=random)


def make_replicates(random: np.random.Generator) -> pd.DataFrame:
    """Return eight noisy measurements of each specimen, whose strength does not depend on its inputs."""
    frame = pd.DataFrame(random.normal(size=(50, 7)).repeat(8, axis=0).round(3), columns=[*INPUT_NAMES, "strength"])
    return frame.assign(strength=frame["strength"] + 0.02 * random.normal(size=len(frame)))


def make_running_identifier(random: np.random.Generator) -> pd.DataFrame:
    """Return noise that is sorted by class, with a number that rises in uneven steps."""
    frame = pd.DataFrame(random.normal(size=(200, 6)).round(3), columns=INPUT_NAMES)
    frame.insert(0, "akte", 1000 + np.cumsum(random.integers(1, 4, 200)))
    return frame.assign(label=["healthy"] * 100 + ["ill"] * 100)


def make_random_walks(random: np.random.Generator) -> pd.DataFrame:
    """Return independent random walks under an hourly timestamp."""
    frame = pd.DataFrame(random.normal(size=(600, 7)).cumsum(axis=0).round(3), columns=[*INPUT_NAMES, "wear"])
    frame.insert(0, "timestamp", pd.date_range("2025-01-01", periods=600, freq="h"))
    return frame


GENERATORS = {
    "duplicates": make_duplicates,
    "replicates": make_replicates,
    "running identifier": make_running_identifier,
    "random walks": make_random_walks,
}


def score_fit(path: Path, split: str) -> float:
    """Return the test accuracy or R² that `nbperc fit` prints."""
    output = io.StringIO()
    with contextlib.redirect_stdout(output), contextlib.redirect_stderr(io.StringIO()), contextlib.suppress(SystemExit):
        cli.main(["fit", "--data", str(path), "--split", split])
    cells = re.findall(r"^test +\d+ +(.*)$", output.getvalue(), re.MULTILINE)[0].split()
    return float(cells[0][:-1]) / 100 if cells[0].endswith("%") else float(cells[-1])


def score_compare(path: Path, split: str) -> float:
    """Return one `rprop` run's test accuracy, or its test R²."""
    (run,) = nbperc.compare("rprop", path, seeds=1, split=split, n_jobs=1).runs.itertuples()
    if np.isnan(run.test_error):
        splits = DatasetSplits(table_to_dataset("table", nbperc.read_table(path)), split=split)
        return 1 - run.test_mse / splits.get_fold(run.seed, run.fold).y_test.var()
    return 1 - run.test_error


def measure_scores(name: str, draw_count: int, split: str) -> np.ndarray:
    """Return an array of shape (draw_count, 2) with the scores of `fit` and `compare`."""
    scores = []
    with tempfile.TemporaryDirectory() as directory, warnings.catch_warnings(action="ignore", category=UserWarning):
        for seed in range(draw_count):
            GENERATORS[name](np.random.default_rng(seed)).to_csv(path := Path(directory, "table.csv"), index=False)
            scores.append([score_fit(path, split), score_compare(path, split)])
    return np.array(scores)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--draws", type=int, default=20)
    parser.add_argument("--split", choices=["auto", "random"], default="auto")
    arguments = parser.parse_args()
    rows = []
    for name in GENERATORS:
        scores = measure_scores(name, arguments.draws, arguments.split)
        rows.append([name, *(f"{np.median(s):.2f} ({s.min():.2f} to {s.max():.2f})" for s in scores.T)])
    print(format_table(rows, ["table", "fit: median (range)", "compare: median (range)"]))


if __name__ == "__main__":
    main()
