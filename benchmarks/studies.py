"""Measure the overhead of a study, and the false-positive rate of its statistical tests.

python -m benchmarks.studies jobs      speed-up of two jobs over one, on a study of about a minute
python -m benchmarks.studies scale     time and memory for 10,000 and 100,000 short runs, with their reports
python -m benchmarks.studies metrics   the time that F1, AUC and the other test metrics add to runs of 120 passes
python -m benchmarks.studies level     false-positive rate: a learner against itself on other seeds, 200 times
python -m benchmarks.studies ties      false-positive rate of each test on simulated tied errors
python -m benchmarks.studies groups    false-positive rate of the corrected t-test on few simulated groups
python -m benchmarks.studies chance    test error of tuned learners on shuffled labels

Each check prints its measurements, and exits with status 1 if they violate its bound.
"""

import argparse
import dataclasses
import itertools
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from scipy import stats

import nbperc
from benchmarks.measurement import measure_process
from benchmarks.null_levels import NULL_TESTS, count_rejections_with_groups, count_rejections_with_ties
from nbperc.comparison.records import RunKey
from nbperc.comparison.result import Result
from nbperc.comparison.runner import scoring
from nbperc.data.datasets import Dataset, get_dataset

TARGET_TRAINING_SECONDS = 52
MIN_SPEEDUP = 1.8
MAX_SCALING_RATIO = 11
MAX_METRICS_FRACTION = 0.1


@dataclasses.dataclass(frozen=True)
class StudyUsage:
    seconds: float
    peak_megabytes: float
    training_seconds: float  # Summed over all runs.


def measure_study(arguments: str) -> StudyUsage:
    """Run `nbperc compare` in a new process. The measurement includes the imports and the report."""
    with tempfile.TemporaryDirectory() as output_directory:
        usage = measure_process("-m", "nbperc", "compare", *arguments.split(), "--quiet", "--out", output_directory)
        runs = pd.read_csv(Path(output_directory, "runs.csv"))
    return StudyUsage(usage.seconds, usage.peak_megabytes, runs["seconds"].sum())


def check_parallel_speedup() -> bool:
    calibration = measure_study("--seeds 2 --jobs 1")  # Also populates the Numba cache.
    seed_count = round(2 * TARGET_TRAINING_SECONDS / calibration.training_seconds)
    serial, parallel = (measure_study(f"--seeds {seed_count} --jobs {job_count}") for job_count in (1, 2))
    speedup = serial.seconds / parallel.seconds
    print(f"{seed_count} seeds: {serial.seconds:.1f} s with one job, {parallel.seconds:.1f} s with two")
    print(f"Training time: {serial.training_seconds:.1f} and {parallel.training_seconds:.1f} core-seconds")
    print(f"Speed-up with two jobs: {speedup:.2f} (minimum {MIN_SPEEDUP})")
    return speedup >= MIN_SPEEDUP


def check_linear_scaling() -> bool:
    def measure_runs(run_count: int) -> StudyUsage:
        return measure_study(f"gd rprop --passes 30 --seeds {run_count // 2}")

    measure_runs(4)  # Populates the Numba cache.
    usages = {run_count: measure_runs(run_count) for run_count in (10_000, 100_000)}
    for run_count, usage in usages.items():
        print(f"{run_count:,} runs: {usage.seconds:.1f} s, {usage.peak_megabytes:.0f} MB")
    small, large = usages.values()
    ratios = large.seconds / small.seconds, large.peak_megabytes / small.peak_megabytes
    print(f"Ratios: {ratios[0]:.1f} in time and {ratios[1]:.1f} in memory (maximum {MAX_SCALING_RATIO})")
    return max(ratios) <= MAX_SCALING_RATIO


def check_metrics_cost(round_count: int = 7) -> bool:
    """Measure the time in the functions that compute the extra metrics, relative to the rest of the study."""
    call_seconds: list[float] = []

    def time_calls(function: Callable) -> Callable:
        def call_timed(*arguments: object) -> object:
            start_time = time.perf_counter()
            scores = function(*arguments)
            call_seconds.append(time.perf_counter() - start_time)
            return scores

        return call_timed

    def measure_fraction(learner: str, dataset: Dataset) -> float:
        call_seconds.clear()
        start_time = time.perf_counter()
        nbperc.compare(learner, dataset, seeds=100, max_passes=120, n_jobs=1)
        return sum(call_seconds) / (time.perf_counter() - start_time - sum(call_seconds))

    # `score_regressor` also computes the two MSEs, so its time is an upper bound.
    timed_functions = {
        name: time_calls(getattr(scoring, name)) for name in ("compute_extra_metrics", "score_regressor")
    }
    fractions = []
    with mock.patch.multiple(scoring, **timed_functions):
        for learner, name in ("gd", "cancer"), ("gd", "iris"), ("gd", "concrete"), ("pa", "cancer"), ("pa", "iris"):
            dataset = get_dataset(name)
            fractions.append(np.median([measure_fraction(learner, dataset) for _ in range(round_count)]))
            print(f"{learner} on {name}: the metrics add {fractions[-1]:.1%} (maximum {MAX_METRICS_FRACTION:.0%})")
    return bool(max(fractions) <= MAX_METRICS_FRACTION)


def check_false_positive_rate(repeats: int = 200, seed_count: int = 30) -> bool:
    """Relabel runs of one learner as two learners, and count how often they are reported as different."""
    result = nbperc.compare("rprop", seeds=2 * repeats * seed_count, max_passes=60)
    study = dataclasses.replace(result.study, learners=dict.fromkeys("ab", result.study.learners["rprop"]))
    rows = []
    for start in range(0, len(result.records), 2 * seed_count):
        records = [
            dataclasses.replace(record, key=RunKey("ab"[index % 2], "cancer", index // 2, 0))
            for index, record in enumerate(result.records[start : start + 2 * seed_count])
        ]
        rows.append(Result(study, records, {}).pairs().set_index("measure")["better"].notna())
    is_significant = pd.DataFrame(rows)
    false_positive_count = is_significant.any(axis=1).sum()
    print(f"False positives in {repeats}: {is_significant.sum().to_dict()}; on either metric {false_positive_count}")
    return bool(false_positive_count <= stats.binom.ppf(0.95, repeats, 0.05))


def check_level_with_ties(repeat_count: int = 2000) -> bool:
    results = []
    for test_name in NULL_TESTS:
        repeats = repeat_count // 8 if test_name == "Friedman, 5 learners" else repeat_count  # Each takes up to 0.1 s.
        cases = itertools.product((6, 8, 12, 30), ("counts", "ranks"))
        counts = [count_rejections_with_ties(test_name, size, repeats, error_model) for size, error_model in cases]
        results.append(report_rejection_rates(test_name, counts, repeats))
    return all(results)


def check_level_with_groups(repeat_count: int = 1000) -> bool:
    rng, results = np.random.default_rng(0), []
    for group_count, fold_count in itertools.product((3, 5, 8, 12, 20), (1, 3)):
        sizes = [np.ceil(20 * rng.lognormal(0, sigma, group_count)).astype(int) for sigma in (0, 0.3, 0.3, 1, 1)]
        counts = [count_rejections_with_groups(group_sizes, repeat_count, fold_count) for group_sizes in sizes]
        results.append(report_rejection_rates(f"{group_count} groups, folds={fold_count}", counts, repeat_count))
    return all(results)


def report_rejection_rates(title: str, counts: list[int], repeat_count: int) -> bool:
    """Print the rate of each case, and return whether all are at most 5% within sampling error."""
    print(f"{title}, {repeat_count:,} repeats: {', '.join(f'{count / repeat_count:.1%}' for count in counts)}")
    return bool(max(counts) <= stats.binom.ppf(0.999, repeat_count, 0.05))


def check_chance_level(shuffle_count: int = 30) -> bool:
    """Check that tuning does not leak test rows: with shuffled, balanced labels the test error must be 50%."""
    X, y = nbperc.load_dataset("sonar")
    balanced_rows = np.concatenate([np.flatnonzero(y == label)[:95] for label in np.unique(y)])
    rng = np.random.default_rng(0)
    datasets = [
        nbperc.Dataset(str(index), X[balanced_rows], rng.permutation(y[balanced_rows]), "classification")
        for index in range(shuffle_count)
    ]
    result = nbperc.compare(["rprop", "adam", "pso", "pa"], datasets, seeds=1, tune=10, max_passes=300)
    test_errors = result.runs.groupby("learner", sort=False)["test_error"].agg(["mean", "sem"])
    validation_errors = result.trials.query("chosen").groupby("learner")["validation_error"].mean()
    print(test_errors.assign(validation_error=validation_errors))
    return bool(((test_errors["mean"] - 0.5).abs() <= 3 * test_errors["sem"]).all())


CHECKS = {
    "jobs": check_parallel_speedup,
    "scale": check_linear_scaling,
    "metrics": check_metrics_cost,
    "level": check_false_positive_rate,
    "ties": check_level_with_ties,
    "groups": check_level_with_groups,
    "chance": check_chance_level,
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("check", choices=CHECKS)
    return 0 if CHECKS[parser.parse_args().check]() else 1


if __name__ == "__main__":
    sys.exit(main())
