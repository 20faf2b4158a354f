"""A wall clock that excludes the time this thread spends in the scheduler's run queue, waiting for a core."""

import time
from pathlib import Path
from typing import Any

_SCHEDSTAT_PATH = Path("/proc/thread-self/schedstat")


def _read_run_queue_seconds() -> float:
    """Return the run-queue wait that Linux reports. It does not include sleeping or blocking on I/O or a lock."""
    return int(_SCHEDSTAT_PATH.read_bytes().split()[1]) / 1e9 if _SCHEDSTAT_PATH.exists() else 0.0


def read_adjusted_clock() -> float:
    """Return `time.perf_counter()` minus this thread's cumulative run-queue wait, in seconds."""
    while True:
        wait_seconds = _read_run_queue_seconds()
        now = time.perf_counter()
        if wait_seconds == _read_run_queue_seconds():  # Otherwise the thread was preempted between the readings.
            return now - wait_seconds


def fit_with_adjusted_history(model: Any, *data: Any) -> Any:
    """Fit `model` and return its `history_`.

    The model's timer includes run-queue waits, so the "seconds" column is scaled down if it exceeds the adjusted
    duration of the call.
    """
    start_time = read_adjusted_clock()
    model.fit(*data)
    call_seconds = read_adjusted_clock() - start_time
    history = model.history_
    reported_seconds = history["seconds"].iloc[-1]
    if reported_seconds > call_seconds:
        history["seconds"] *= call_seconds / reported_seconds
    return history
