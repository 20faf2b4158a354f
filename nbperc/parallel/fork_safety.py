"""Whether this process can fork. A child inherits the locks of every thread, including native ones, but no thread."""

import contextlib
import multiprocessing
import os
import sys
import threading
import time
from pathlib import Path
lazy import subprocess

lazy from threadpoolctl import ThreadpoolController

_THREAD_EXIT_TIMEOUT_SECONDS = 0.1  # A spin worker outlives its fit by up to 10 ms, or longer on a busy machine.
_POLL_SECONDS = 0.001
_OMP_PAUSE_SOFT = 1


def can_fork() -> bool:
    """Return whether forking is safe: on Linux, in the main process, with no other thread alive.

    Idle BLAS and OpenMP pools are stopped first. They restart when they are next used.
    """
    if sys.platform != "linux" or threading.active_count() > 1 or multiprocessing.parent_process():
        return False
    try:
        if _count_threads() > 1:
            _stop_openmp_pools()
            _run_fork_handlers()
        deadline = time.monotonic() + _THREAD_EXIT_TIMEOUT_SECONDS
        while _count_threads() > 1 and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
        return _count_threads() == 1
    except OSError:  # /proc is not mounted.
        return False


def _count_threads() -> int:
    return len(list(Path("/proc/self/task").iterdir()))


def _stop_openmp_pools() -> None:
    for library in ThreadpoolController().select(prefix="libgomp").lib_controllers:
        if pause_resources := getattr(library.dynlib, "omp_pause_resource_all", None):
            pause_resources(_OMP_PAUSE_SOFT)


def _run_fork_handlers() -> None:
    """Run the `pthread_atfork` handlers, which are OpenBLAS's only public way to stop its pool.

    The child of `subprocess` takes no lock before it calls exec, so it is safe with any threads alive. `group` makes
    `subprocess` use fork instead of vfork, which skips the handlers.
    """
    with contextlib.suppress(OSError):
        subprocess.run(["true"], group=os.getgid(), check=False)
