"""Timing of Python code that calls compiled functions, without the time that it takes to compile them."""

import sys
import threading
import time

from numba.core import event


class _CompileClock(threading.local):
    """The seconds for which this thread has held or awaited Numba's compiler lock, which is reentrant."""

    seconds = start_time = 0.0
    depth = 0


_compile_clock = _CompileClock()


class _CompilerLockListener(event.Listener):
    def on_start(self, _: event.Event) -> None:
        if not _compile_clock.depth:
            _compile_clock.start_time = time.perf_counter()
        _compile_clock.depth += 1

    def on_end(self, _: event.Event) -> None:
        _compile_clock.depth -= 1
        if not _compile_clock.depth:
            _compile_clock.seconds += time.perf_counter() - _compile_clock.start_time


event.register("numba:compiler_lock", _CompilerLockListener())


def get_compile_seconds() -> float:
    """Return the total time that this thread has spent compiling functions, or loading them from the cache."""
    return _compile_clock.seconds


class Stopwatch:
    """Measures from its creation. It must be read by the thread that created it."""

    def __init__(self) -> None:
        self._initial_compile_seconds = _compile_clock.seconds
        self._start_cpu_time, self._start_time = time.thread_time(), time.perf_counter()

    def read_seconds(self) -> float:
        """Return the elapsed time, without compilation and without short waits for the interpreter lock."""
        seconds = time.perf_counter() - self._start_time - (_compile_clock.seconds - self._initial_compile_seconds)
        cpu_seconds = time.thread_time() - self._start_cpu_time
        # Each other thread can hold the lock for a switch interval at a time, which is longer than a small fit.
        max_lock_wait = 2 * sys.getswitchinterval() * (threading.active_count() - 1)
        return cpu_seconds if 0 < seconds - cpu_seconds < max_lock_wait else seconds
