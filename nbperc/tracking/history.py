"""Each benchmark's values across commits, and the detection of step changes in them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nbperc.tracking.repository import Repository
from nbperc.tracking.results import Benchmark, ResultFile, read_result_files
from nbperc.tracking.verdicts import ALERT_RATIO, CONVERGENCE_RATIO

# Keyed by commit index. None is a failure; a commit that lacks the benchmark has no entry.
type ValueSeries = dict[int, float | None]


@dataclass(frozen=True)
class StepChange:
    """`commit_index` identifies the first commit with the new value."""

    benchmark: Benchmark
    commit_index: int
    old_value: float
    new_value: float

    @property
    def is_worse(self) -> bool:
        return self.new_value > self.old_value


@dataclass(frozen=True)
class BenchmarkHistory:
    """`commits` holds short hashes with subject lines, oldest first. `step_changes` is ordered newest first."""

    machine: str
    commits: list[str]
    series: dict[Benchmark, ValueSeries]
    step_changes: list[StepChange]


def read_history(
    results_directory: Path, repository: Repository, machine: str | None, log_message: Callable[[str], None]
) -> BenchmarkHistory:
    """Read one machine's results for HEAD and its ancestors. Each value is the median of a benchmark's samples."""
    has_results = (results_directory / "benchmarks.json").is_file()
    result_files = read_result_files(results_directory) if has_results else []
    result_files = [result_file for result_file in result_files if result_file.measurements]
    if not result_files:
        raise ValueError(
            f"{results_directory} contains no results. Measure some commits first, for example: asv run HEAD~5..HEAD"
        )
    result_files = _select_machine(result_files, machine)
    measurements_by_commit = {result_file.commit: result_file.measurements for result_file in result_files}
    commits = [commit for commit in repository.list_commits() if commit in measurements_by_commit]
    if not commits:
        raise ValueError(f"None of the commits measured in {results_directory} is reachable from HEAD.")
    if unreachable_count := len(measurements_by_commit) - len(commits):
        log_message(f"Skipped {unreachable_count} of the measured commits, which are not reachable from HEAD.")

    series: dict[Benchmark, ValueSeries] = {}
    for commit_index, commit in enumerate(commits):
        for benchmark, measurement in measurements_by_commit[commit].items():
            median = float(np.median(measurement.samples)) if measurement.samples else None
            series.setdefault(benchmark, {})[commit_index] = median
    changes = [change for benchmark, values in series.items() for change in detect_step_changes(benchmark, values)]
    changes.sort(key=lambda change: (-change.commit_index, change.benchmark.parameters, change.benchmark.function))
    descriptions = [repository.describe_commit(commit) for commit in commits]
    return BenchmarkHistory(result_files[0].machine, descriptions, series, changes)


def detect_step_changes(benchmark: Benchmark, series: ValueSeries) -> Iterator[StepChange]:
    """Yield the changes between consecutive values that exceed the metric's threshold.

    Time and memory are noisy, so their changes must also appear in the median-filtered series.
    """
    commit_indices = [index for index, value in sorted(series.items()) if value is not None]
    values = [value for _, value in sorted(series.items()) if value is not None]
    if benchmark.is_time_or_memory:
        filtered_values, threshold = _apply_median_filter(values), ALERT_RATIO
    else:
        filtered_values, threshold = values, CONVERGENCE_RATIO
    for index, commit_index in enumerate(commit_indices[1:]):
        pairs = values[index : index + 2], filtered_values[index : index + 2]
        if all(new > threshold * old for old, new in pairs) or all(old > threshold * new for old, new in pairs):
            yield StepChange(benchmark, commit_index, values[index], values[index + 1])


def _apply_median_filter(values: list[float]) -> list[float]:
    """Apply a running median of width 3, which removes isolated outliers and preserves steps and both endpoints."""
    padded = values[:1] + values + values[-1:]
    return [float(np.median(padded[index : index + 3])) for index in range(len(values))]


def _select_machine(result_files: list[ResultFile], machine: str | None) -> list[ResultFile]:
    """Return the files of `machine`, which is "machine" or "machine/environment" and must identify exactly one."""
    selected = [file for file in result_files if machine in (None, file.machine, file.machine.partition("/")[0])]
    if len({file.machine for file in selected}) != 1:
        names = ", ".join(sorted({file.machine for file in result_files}))
        raise ValueError(f"Timings from different machines are not comparable. Select one with --machine: {names}.")
    return selected
