"""Measure the duration of a function call, and the duration and peak memory of a subprocess."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

PROJECT_ROOT = Path(__file__).parents[1]

_MAXRSS_UNIT_BYTES = 1 if sys.platform == "darwin" else 1024


class ProcessUsage(NamedTuple):
    seconds: float
    peak_megabytes: float  # On Linux this is at least the parent's resident size at the time of the fork.


def time_call(function: Callable[[], object]) -> float:
    start_time = time.perf_counter()
    function()
    return time.perf_counter() - start_time


def measure_min_seconds(functions: Sequence[Callable[[], object]], rounds: int) -> list[float]:
    """Return each function's minimum duration. The calls are interleaved, so that machine load affects all equally."""
    seconds_by_round = [[time_call(function) for function in functions] for _ in range(rounds)]
    return [min(seconds) for seconds in zip(*seconds_by_round, strict=True)]


def measure_process(*arguments: object, cwd: str | Path | None = None, **environment: str) -> ProcessUsage:
    """Run a new Python interpreter with `arguments` and additional environment variables. Exit if it fails."""
    command = [sys.executable, *map(str, arguments)]
    environment = os.environ | {"PYTHONPATH": str(PROJECT_ROOT)} | environment
    with tempfile.TemporaryFile("w+") as stderr:
        start_time = time.perf_counter()
        with subprocess.Popen(command, cwd=cwd, env=environment, stdout=subprocess.DEVNULL, stderr=stderr) as process:
            _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start_time
        if status:
            stderr.seek(0)
            raise SystemExit(f"{' '.join(command)} failed:\n{stderr.read()}")
    return ProcessUsage(seconds, usage.ru_maxrss * _MAXRSS_UNIT_BYTES / 1e6)
