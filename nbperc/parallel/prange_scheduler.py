"""Task scheduling on Numba's thread pool, with a serial fallback when the pool is unsafe or slower."""

import contextlib
import os
import threading
from collections.abc import Iterator

import numba
import numpy as np

from nbperc.jit.atomics import fetch_add
from nbperc.jit.clock import read_clock
from nbperc.jit.compiler import njit
from nbperc.jit.processor import allocate_aligned
from nbperc.jit.struct import Struct

# The accumulated wait that triggers a serial back-off. It allows for a thread that wakes on a busy core, which stalls
# once or twice before the system migrates it.
_MAX_WAIT_SECONDS = 0.02
_BACKOFF_FACTOR, _MAX_BACKOFF_SECONDS = 10.0, 1.0

# Numba's workqueue layer aborts the process on concurrent callers, and its OpenMP layer aborts in a forked child.
_pool_lock = threading.Lock()


def _disable_pool() -> None:
    global _pool_lock
    _pool_lock = threading.Lock()
    _pool_lock.acquire()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disable_pool)


def get_thread_count(n_jobs: int | None) -> int:
    """Convert `n_jobs` to a number of threads. None and −1 mean all cores, and −2 all but one."""
    core_count = numba.config.NUMBA_NUM_THREADS
    if n_jobs is None:
        return core_count
    return min(n_jobs, core_count) if n_jobs > 0 else max(1, core_count + 1 + n_jobs)


class PrangeScheduler(Struct):
    """Distributes numbered tasks over the threads of a parallel region. Worker w starts with task w.

    When other processes occupy the cores, waiting for a thread takes longer than doing its tasks. The scheduler
    measures that wait, and then runs regions serially for a back-off period.
    """

    serial_until: float
    wait_seconds: float

    def __init__(self, size: int) -> None:
        super().__init__(
            size=size,
            active_thread_count=1,
            task_counter=allocate_aligned(1, 1, np.int64)[0],
            region_start_time=0.0,
            worker_start_time=0.0,
            serial_until=0.0,
            estimated_serial_seconds=0.0,
            wait_seconds=0.0,
        )

    @contextlib.contextmanager
    def acquire_threads(self) -> Iterator[None]:
        """Lock Numba's pool for this scheduler. If another fit holds it, regions stay serial."""
        lock = _pool_lock
        if self.size == 1 or not lock.acquire(blocking=False):
            yield
            return
        previous_count = self.size  # Set before the try block, as Ctrl-C may arrive while Numba starts its threads.
        try:
            if (previous_count := numba.get_num_threads()) != self.size:
                numba.set_num_threads(self.size)
            self.active_thread_count = self.size
            yield
        finally:
            self.active_thread_count = 1
            if previous_count != self.size:
                numba.set_num_threads(previous_count)
            lock.release()

    @njit
    def begin_region(self, task_count: int) -> int:
        """Return the number of workers to use."""
        worker_count = min(self.active_thread_count, task_count)
        if worker_count > 1:
            self.region_start_time = self.worker_start_time = read_clock()
            if self.region_start_time < self.serial_until:
                worker_count = 1
        self.task_counter[0] = worker_count
        return worker_count

    @njit
    def mark_worker_started(self, worker: int) -> None:
        if worker == 0:
            self.worker_start_time = read_clock()

    @njit
    def claim_next_task(self) -> int:
        return fetch_add(self.task_counter, 0, 1)

    @njit
    def mark_worker_finished(self, worker: int, fraction_done: float) -> None:
        """Extrapolate the region's serial time from the fraction of the tasks that worker 0 did."""
        if worker == 0 and fraction_done < 1:
            self.estimated_serial_seconds = (read_clock() - self.worker_start_time) / fraction_done

    @njit
    def end_region(self) -> None:
        """Accumulate the time lost against serial execution, and start a back-off if it exceeds the limit."""
        end_time = read_clock()
        lost_seconds = end_time - self.region_start_time - self.estimated_serial_seconds
        self.wait_seconds = max(0.0, self.wait_seconds + lost_seconds)
        if self.wait_seconds > _MAX_WAIT_SECONDS:
            self.serial_until = end_time + min(_BACKOFF_FACTOR * self.wait_seconds, _MAX_BACKOFF_SECONDS)
            self.wait_seconds = 0.0
