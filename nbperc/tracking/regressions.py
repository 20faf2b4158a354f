"""Regression detection: benchmark two commits on one machine, then rerun suspected regressions to confirm them."""

import re
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from nbperc.tracking.asv_runner import AsvRunner, is_selected
from nbperc.tracking.repository import Repository
from nbperc.tracking.results import Benchmark, read_benchmarks
from nbperc.tracking.verdicts import BenchmarkComparison, MeasurementPair, Verdict, compare_measurements
from nbperc.utils.formatting import format_count

RERUN_SEED_COUNT = 96
_MAX_ROUNDS = 4


@dataclass(frozen=True)
class RegressionReport:
    """The verdicts of all benchmarks. Each commit description is a short hash and a subject line."""

    base_description: str
    head_description: str
    comparisons: list[BenchmarkComparison]

    @property
    def exit_status(self) -> int:
        """1 if there is a regression, else 2 if the result is inconclusive, else 0."""
        verdicts = {comparison.verdict for comparison in self.comparisons}
        if any(verdict.is_regression for verdict in verdicts):
            return 1
        return 2 if Verdict.FAILED_AT_BOTH in verdicts or verdicts <= {Verdict.FIXED} else 0


@dataclass
class RegressionDetector:
    """Measures the commits `base` and `head` with the benchmark suite of `head`."""

    repository: Repository
    runner: AsvRunner
    base: str
    head: str
    output_directory: Path
    log_message: Callable[[str], None]

    def compare_commits(self, patterns: Sequence[str], strict: bool) -> RegressionReport:
        """Compare the benchmarks that match `patterns`, or all benchmarks if it is empty."""
        suite_directory = self._export_suite(self.head, "suite")
        rounds: dict[Benchmark, list[MeasurementPair]] = {}
        comparisons: dict[Benchmark, BenchmarkComparison] = {}
        round_patterns, description = patterns, "the suite"
        for round_number in range(1, _MAX_ROUNDS + 1):
            pairs = self._measure_round(round_number, suite_directory, round_patterns, description)
            for benchmark, pair in pairs.items():
                rounds.setdefault(benchmark, []).append(pair)
                comparisons[benchmark] = compare_measurements(benchmark, rounds[benchmark], strict)
            rerun_names = [benchmark.name for benchmark, comparison in comparisons.items() if comparison.needs_rerun]
            # After one rerun a deterministic regression is final, so more rounds cannot change the exit status.
            has_deterministic_regression = any(
                comparison.verdict.is_regression and not benchmark.is_time_or_memory
                for benchmark, comparison in comparisons.items()
            )
            if not rerun_names or (has_deterministic_regression and round_number > 1):
                break
            round_patterns = [f"^(?:{'|'.join(map(re.escape, rerun_names))})$"]
            description = f"{format_count(len(rerun_names), 'suspected regression')} again"
        removals = [
            BenchmarkComparison(benchmark, Verdict.DISAPPEARED, note="removed from the suite")
            for benchmark in self._find_removed_benchmarks()
            if is_selected(benchmark, patterns)
        ]
        if not comparisons and not removals:
            raise ValueError(f"No benchmark that these commits can run matches {' or '.join(patterns) or 'the suite'}.")
        return RegressionReport(
            self.repository.describe_commit(self.base),
            self.repository.describe_commit(self.head),
            [*comparisons.values(), *removals],
        )

    def _measure_round(
        self, round_number: int, suite_directory: Path, patterns: Sequence[str], description: str
    ) -> dict[Benchmark, MeasurementPair]:
        """Measure both commits. The order alternates between rounds, which cancels drift and halves the installs."""
        commits = [("base", self.base), ("head", self.head)]
        if round_number % 2 == 0:
            commits.reverse()
        seed_count = RERUN_SEED_COUNT if round_number > 1 else None
        measurements = {}
        for role, commit in commits:
            self.log_message(f"Measuring {description} at the {role}, {self.repository.describe_commit(commit)}")
            directory = self.output_directory / f"{round_number}-{role}"
            measurements[role] = self.runner.measure_commit(commit, suite_directory, directory, patterns, seed_count)
        base, head = measurements["base"], measurements["head"]
        return {benchmark: (base.get(benchmark), head.get(benchmark)) for benchmark in base | head}

    def _export_suite(self, commit: str, directory_name: str) -> Path:
        """Copy the suite of `commit` out of the source tree, so that it lists the installed commit's learners."""
        suite_path = self.runner.suite_path
        destination = self.output_directory / directory_name / suite_path
        if tree_hash := self.repository.get_tree_hash(commit, suite_path):
            self.repository.export_tree(tree_hash, destination)
        else:  # The commit predates the suite, so use the working tree's.
            shutil.copytree(
                self.repository.root / suite_path, destination, ignore=shutil.ignore_patterns("__pycache__")
            )
        return destination

    def _find_removed_benchmarks(self) -> list[Benchmark]:
        """Return the benchmarks that only the base's suite has. The rounds cannot detect them: they run the head's."""
        base_tree = self.repository.get_tree_hash(self.base, self.runner.suite_path)
        head_tree = self.repository.get_tree_hash(self.head, self.runner.suite_path)
        if base_tree in (None, head_tree):
            return []
        base_suite = self._export_suite(self.base, "old-suite")
        base_benchmarks = self.runner.discover_benchmarks(self.base, base_suite, self.output_directory / "0-base")
        current_names = {benchmark.name for benchmark in read_benchmarks(self.output_directory / "1-base")}
        return [benchmark for benchmark in base_benchmarks if benchmark.name not in current_names]
