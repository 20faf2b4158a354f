"""Runs asv on one commit at a time. A separate results directory and machine file leave the user's unmodified."""

import contextlib
import dataclasses
import logging
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from unittest import mock

import filelock
lazy from asv.commands.run import Run
lazy from asv.config import Config
lazy from asv.console import log as asv_log
lazy from asv.machine import Machine, MachineCollection
lazy from asv.util import ProcessError, UserError

from nbperc.tracking.results import Benchmark, Measurements, read_benchmarks, read_result_files
from nbperc.utils.extras import require_extra

_CONFIG_FILENAME = "asv.conf.json"
# Captures the benchmark name and the reason from the exception that benchmarks/suite/batch.py raises.
_FAILURE_PATTERN = re.compile(r"BenchmarkFailed: ([\w.]+(?:\(.*?\))?): (.*)")


class AsvRunner:
    """Each run creates its `output_directory`, and writes asv's result files and asv.log there."""

    def __init__(self, repository_root: Path) -> None:
        require_extra("bench", "asv", "Benchmark tracking")
        self._root = repository_root
        try:
            self._config = Config.load(str(repository_root / _CONFIG_FILENAME))
        except UserError as error:
            raise ValueError(f"Run this command inside a clone of nbperc. {error}") from None
        self.suite_path = Path(self._config.benchmark_dir).as_posix()  # Relative to the repository root.
        self.results_directory = repository_root / self._config.results_dir

    def acquire_lock(self) -> filelock.AcquireReturnProxy:
        """Lock asv's environment, in which concurrent comparisons would overwrite each other's installed commit."""
        try:
            return filelock.FileLock(self._root / self._config.env_dir / "regressions.lock").acquire(blocking=False)
        except filelock.Timeout:
            raise ValueError("Another `nbperc regressions` is running in this clone.") from None

    def measure_commit(
        self,
        commit: str,
        suite_directory: Path,
        output_directory: Path,
        patterns: Sequence[str],
        seed_count: int | None = None,
    ) -> Measurements:
        """Run the benchmarks that match `patterns`. With `seed_count=None` the suite's default applies."""
        log_path = self._run_asv(commit, suite_directory, output_directory, patterns, seed_count)
        logged_reasons = dict(_FAILURE_PATTERN.findall(log_path.read_text("utf-8")))
        measurements: Measurements = {}
        for result_file in read_result_files(output_directory):
            for benchmark, measurement in result_file.measurements.items():
                # When a class fails, asv also records failures for its benchmarks that were not selected.
                if not is_selected(benchmark, patterns):
                    continue
                if not measurement.samples and not measurement.failure_reason:
                    measurement = dataclasses.replace(
                        measurement, failure_reason=logged_reasons.get(benchmark.name, "")
                    )
                measurements[benchmark] = measurement
        return measurements

    def discover_benchmarks(self, commit: str, suite_directory: Path, output_directory: Path) -> list[Benchmark]:
        self._run_asv(commit, suite_directory, output_directory, ["just-discover"], None)
        return read_benchmarks(output_directory)

    def _run_asv(
        self,
        commit: str,
        suite_directory: Path,
        output_directory: Path,
        patterns: Sequence[str],
        seed_count: int | None,
    ) -> Path:
        """Run `asv run` in this process, and return the path of its log."""
        output_directory.mkdir(parents=True)
        log_path = output_directory / "asv.log"
        machine_file = str(output_directory / "machines")
        machine = Machine.get_defaults()
        MachineCollection.save(machine["machine"], machine, _path=machine_file)
        self._config.benchmark_dir = str(suite_directory)
        self._config.results_dir = str(output_directory)
        self._config.branches = [commit]  # Otherwise asv falls back to another commit's benchmark list.
        environment = {name: value for name, value in os.environ.items() if name != "NBPERC_SEEDS"}
        environment["NBPERC_BENCH"] = "|".join(f"(?:{pattern})" for pattern in patterns)
        if seed_count:
            environment["NBPERC_SEEDS"] = str(seed_count)
        with (
            contextlib.chdir(self._root),
            mock.patch.dict(os.environ, environment, clear=True),
            _redirect_asv_output(log_path),
        ):
            try:
                Run.run(
                    self._config,
                    [commit],
                    bench=list(patterns),
                    show_stderr=True,
                    record_samples=True,
                    _machine_file=machine_file,
                )
            except (UserError, ProcessError) as error:
                if isinstance(error.__context__, KeyboardInterrupt):
                    raise KeyboardInterrupt from None
                cause = str(error).partition("\n")[0][:200]
                raise ValueError(f"asv could not measure {commit[:8]}: {cause} See {log_path}") from None
        return log_path


def is_selected(benchmark: Benchmark, patterns: Sequence[str]) -> bool:
    """Return whether any pattern matches the benchmark's name. An empty list selects all benchmarks."""
    return not patterns or any(re.search(pattern, benchmark.name) for pattern in patterns)


@contextlib.contextmanager
def _redirect_asv_output(log_path: Path) -> Iterator[None]:
    """Redirect output to `log_path`. On exit, remove the handler that asv adds to the root logger."""
    root_logger = logging.getLogger()
    original_handlers, original_level = root_logger.handlers[:], root_logger.level
    with (
        log_path.open("w", buffering=1, encoding="utf-8") as file,
        contextlib.redirect_stdout(file),
        contextlib.redirect_stderr(file),
    ):
        asv_log.enable()
        try:
            yield
        finally:
            asv_log.flush()
            root_logger.handlers[:] = original_handlers
            root_logger.setLevel(original_level)
