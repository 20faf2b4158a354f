"""The pool of forked processes, for work that holds the interpreter lock.

A forked worker inherits the data and the compiled code, so it starts at once and only arguments and results
are pickled.
"""

import contextlib
import functools
import gc
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Future, as_completed
from typing import Any
lazy from concurrent.futures import ProcessPoolExecutor

from nbperc.parallel.fork_safety import can_fork

__all__ = ["can_fork", "map_in_processes", "open_background_process", "open_process_pool"]

_worker_function: Callable  # Set in workers only.


@contextlib.contextmanager
def open_process_pool(function: Callable, process_count: int) -> Iterator[Callable[..., Future]]:
    """Yield `submit(*arguments)`, which calls `function` in a worker. An exception in the block kills the workers."""
    other_children = set(multiprocessing.active_children())
    with ProcessPoolExecutor(
        process_count, multiprocessing.get_context("fork"), _initialise_worker, (function,)
    ) as pool:
        try:
            yield functools.partial(pool.submit, _call_worker_function)
        except BrokenExecutor:
            raise ChildProcessError(
                "A worker process was killed, perhaps for lack of memory. Use fewer jobs."
            ) from None
        except BaseException:
            # Unlike pool.kill_workers(), this leaves the pool able to join the workers and its own threads on exit.
            for worker in set(multiprocessing.active_children()) - other_children:
                worker.kill()
            raise


def map_in_processes[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], process_count: int
) -> Generator[Result]:
    """Yield `function(item)` for each item, in order of completion. Closing the generator kills the workers."""
    if not items:
        return
    with open_process_pool(lambda index: function(items[index]), min(process_count, len(items))) as submit:
        for future in as_completed(map(submit, range(len(items)))):
            yield future.result()


@contextlib.contextmanager
def open_background_process(function: Callable[[], None]) -> Iterator[None]:
    """Call `function` in a forked process, which is killed on exit. No thread is started, so forking stays safe."""

    def run_function() -> None:
        _initialise_worker(function)
        function()

    process = multiprocessing.get_context("fork").Process(target=run_function)
    process.start()
    try:
        yield
    finally:
        process.kill()
        process.join()


def _initialise_worker(function: Callable) -> None:
    global _worker_function
    _worker_function = function
    gc.freeze()  # A garbage collection would touch the parent's objects, and so copy their pages.
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent handles Ctrl-C.
    threading.Thread(target=_exit_with_parent, args=(multiprocessing.parent_process(),), daemon=True).start()


def _call_worker_function(*arguments: Any) -> Any:
    return _worker_function(*arguments)


def _exit_with_parent(parent: multiprocessing.process.BaseProcess) -> None:
    """Exit when the parent dies. An orphaned worker would keep the study directory locked."""
    parent.join()
    os._exit(1)
