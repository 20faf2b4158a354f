"""Spin-waiting worker threads for tasks of a few microseconds. They live for the duration of one fit.

Entering a `prange` takes 2 µs and waits for every thread. Here the submitting thread publishes the tasks in shared
memory and starts on them itself. Workers that are awake claim some, so nothing waits for a thread that has not started.
"""

import _thread
import contextlib
import ctypes
import os
import sys
import time
from collections.abc import Callable, Iterator

import numpy as np

from nbperc.jit.atomics import fetch_add, load_atomic, store_atomic
from nbperc.jit.clock import read_clock
from nbperc.jit.compiler import njit
from nbperc.jit.processor import allocate_aligned
from nbperc.jit.struct import Struct
from nbperc.parallel.prange_scheduler import PrangeScheduler

# Indices into `task_state`. The arguments share a cache line with the pending count; the others have their own.
_PENDING_COUNT, _ARGUMENTS, _DONE_COUNT, _SHUTDOWN = 0, 1, 16, 32
_ARGUMENT_COUNT = 7
_FAILURE_FLAG = 2**40  # Stored in the done count by a worker that raised.
# How long a worker spins: after waking, and after finishing a task.
_WAKE_SPIN_SECONDS, _SPIN_TIMEOUT_SECONDS = 2e-5, 2e-4
_SLEEP_FRACTION, _MAX_SLEEP_SECONDS = 0.25, 0.01

_get_current_core = ctypes.PyDLL(None).sched_getcpu if sys.platform == "linux" else lambda: -1


def _migrate_from_core(core: int) -> None:
    """Move this thread off `core`. After an idle period, Linux may start a thread on its parent's core and keep it."""
    if sys.platform == "linux" and core >= 0:
        allowed_cores = os.sched_getaffinity(0)
        with contextlib.suppress(OSError):  # Raised if no other core is allowed.
            os.sched_setaffinity(0, allowed_cores - {core})
            os.sched_setaffinity(0, allowed_cores)


class SpinWorkerPool(Struct):
    """Task 0 belongs to the submitter, and workers claim the others in descending order.

    The scheduler decides when to run serially.
    """

    def __init__(self, scheduler: PrangeScheduler) -> None:
        super().__init__(scheduler=scheduler, task_state=allocate_aligned(1, _SHUTDOWN + 1, np.int64)[0])

    @contextlib.contextmanager
    def start_workers(self, serve: Callable[[int], bool], worker_count: int) -> Iterator[None]:
        """Run the workers for the duration of the block. A pool can be started only once.

        `serve(worker)` processes tasks until `poll_task` times out, and returns whether any poll succeeded.
        """
        try:
            with self.scheduler.acquire_threads():
                self._start_worker(serve, 1, min(worker_count, self.scheduler.active_thread_count))
                yield
        finally:
            self.task_state[_SHUTDOWN] = 1

    def _start_worker(self, serve: Callable[[int], bool], worker: int, worker_count: int) -> None:
        if worker < worker_count:
            with contextlib.suppress(RuntimeError):  # If no thread can be created, the submitter does the tasks.
                # threading.Thread.start would block until the thread runs.
                _thread.start_new_thread(self._run_worker, (serve, worker, worker_count, _get_current_core()))

    def _run_worker(self, serve: Callable[[int], bool], worker: int, worker_count: int, parent_core: int) -> None:
        """Poll for tasks. Between polls, sleep for 25% of the idle time, at most 10 ms.

        The idle time grows when few tasks are submitted, or when this thread shares the submitter's core.
        """
        _migrate_from_core(parent_core)
        self._start_worker(serve, worker + 1, worker_count)
        last_task_time = time.perf_counter()
        try:
            while not self.task_state[_SHUTDOWN]:
                if serve(worker):
                    last_task_time = time.perf_counter()
                time.sleep(min(_SLEEP_FRACTION * (time.perf_counter() - last_task_time), _MAX_SLEEP_SECONDS))
        except Exception:  # A failed bounds check, or an error that the submitter's own task raises too.
            self.task_state[_DONE_COUNT] = _FAILURE_FLAG

    @njit
    def submit_tasks(self, task_count: int, arguments: tuple[int, ...]) -> None:
        for i in range(_ARGUMENT_COUNT):
            self.task_state[_ARGUMENTS + i] = arguments[i]
        store_atomic(self.task_state, _PENDING_COUNT, task_count - 1)

    @njit
    def get_argument(self, index: int) -> int:
        """Return a submitted argument. The caller must hold a task, so that no new submission overwrites it."""
        return self.task_state[_ARGUMENTS + index]

    @njit
    def try_claim_task(self) -> int:
        """Return a task's index, or 0 if none is pending."""
        if load_atomic(self.task_state, _PENDING_COUNT) > 0:
            return max(0, fetch_add(self.task_state, _PENDING_COUNT, -1))
        return 0

    @njit
    def poll_task(self, last_task_seconds: float) -> int:
        """Spin until a task is claimed, or return 0 on timeout. Longer tasks are submitted at longer intervals."""
        timeout = _SPIN_TIMEOUT_SECONDS + last_task_seconds if last_task_seconds else _WAKE_SPIN_SECONDS
        deadline = read_clock() + timeout
        while True:
            task = self.try_claim_task()
            if task or read_clock() > deadline or load_atomic(self.task_state, _SHUTDOWN):
                return task

    @njit
    def mark_task_done(self) -> None:
        fetch_add(self.task_state, _DONE_COUNT, 1)

    @njit
    def wait_for_tasks(self, task_count: int) -> None:
        """Spin until the `task_count` tasks that workers claimed are done."""
        while load_atomic(self.task_state, _DONE_COUNT) < task_count:
            pass
        if fetch_add(self.task_state, _DONE_COUNT, -task_count) >= _FAILURE_FLAG // 2:
            raise RuntimeError("a worker thread of the fit failed")
