"""The pool of Python threads, for work that releases the interpreter lock. Ctrl-C stops its tasks."""

import contextlib
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import Any


class _ThreadState(threading.local):
    stop_events: tuple[threading.Event, ...] = ()


_thread_state = _ThreadState()


def check_interrupt() -> None:
    """Raise KeyboardInterrupt if this thread's pool is stopping. Long tasks call it periodically.

    Python delivers SIGINT to the main thread only.
    """
    for event in _thread_state.stop_events:
        if event.is_set():
            raise KeyboardInterrupt


@contextlib.contextmanager
def open_thread_pool(thread_count: int) -> Iterator[ThreadPoolExecutor]:
    """Yield a pool whose pending tasks are cancelled, and whose running tasks are interrupted, on exit."""
    stop_event = threading.Event()
    stop_events = *_thread_state.stop_events, stop_event  # Nested pools also obey the outer ones.
    pool = ThreadPoolExecutor(thread_count, initializer=setattr, initargs=(_thread_state, "stop_events", stop_events))
    try:
        yield pool
    finally:
        stop_event.set()
        pool.shutdown(cancel_futures=True)


def map_in_threads[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], thread_count: int
) -> Generator[Result]:
    """Yield `function(item)` for each item, in order of completion. Closing the generator stops the tasks."""
    if min(thread_count, len(items)) <= 1:
        yield from map(function, items)
        return
    with open_thread_pool(thread_count) as pool:
        for future in as_completed([pool.submit(function, item) for item in items]):
            yield future.result()


def run_in_threads[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], thread_count: int
) -> list[Result]:
    """Return `function(item)` for each item, in order, with the calling thread as one of the workers.

    For tasks of about a millisecond, which take 1.5 times as long if the caller only waits for new threads.
    """
    thread_count = min(thread_count, len(items))
    if thread_count <= 1:
        return list(map(function, items))
    results: list[Any] = [None] * len(items)
    indices = iter(range(len(items)))

    def process_items() -> None:
        for index in indices:
            check_interrupt()
            results[index] = function(items[index])

    with open_thread_pool(thread_count - 1) as pool:
        futures = [pool.submit(process_items) for _ in range(thread_count - 1)]
        process_items()
        for future in futures:
            future.result()
    return results


def prefetch_in_thread[Item, Result](function: Callable[[Item], Result], items: Sequence[Item]) -> Generator[Result]:
    """Yield `function(item)` for each item, in order, while one thread computes the next result."""
    with open_thread_pool(1) as pool:
        yield from pool.map(function, items, buffersize=1)
