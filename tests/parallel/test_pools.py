import contextlib
import os
import signal
import sys
import threading
import time

import pytest

from nbperc.parallel.process_pool import map_in_processes
from nbperc.parallel.thread_pool import check_interrupt, map_in_threads, prefetch_in_thread, run_in_threads

pytestmark = pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")

needs_fork = pytest.mark.skipif(sys.platform != "linux", reason="nbperc forks only on Linux")
POOLS = [map_in_threads, run_in_threads, pytest.param(map_in_processes, marks=needs_fork)]


@pytest.mark.parametrize("item_count", [0, 1, 2, 500])
@pytest.mark.parametrize("map_items", POOLS)
def test_every_item_is_processed_once(map_items, item_count):
    assert sorted(map_items(lambda item: item * item, range(item_count), 3)) == [i * i for i in range(item_count)]


def test_ordered_pools_preserve_order():
    assert run_in_threads(str, range(200), 4) == list(prefetch_in_thread(str, range(200))) == list(map(str, range(200)))


@pytest.mark.parametrize("map_items", POOLS)
def test_task_exception_reaches_caller(map_items):
    with pytest.raises(ZeroDivisionError):
        list(map_items(lambda item: 1 / (item - 7), range(20), 2))


def test_closing_generator_interrupts_running_threads():
    def wait_for_interrupt(item):
        if not item:
            return started.wait(60)
        started.set()
        try:
            for _ in range(60_000):
                check_interrupt()
                time.sleep(0.001)
        except KeyboardInterrupt:
            interrupted.append(item)

    started, interrupted = threading.Event(), []
    with contextlib.closing(map_in_threads(wait_for_interrupt, [0, 1], 2)) as results:
        assert next(results)
    assert interrupted == [1]


@needs_fork
def test_killed_worker_raises():
    with pytest.raises(ChildProcessError, match="worker process was killed"):
        list(map_in_processes(lambda item: os.kill(os.getpid(), signal.SIGKILL), range(4), 2))


@needs_fork
def test_process_pool_leaves_no_thread_that_would_prevent_next_fork():
    threads = set(threading.enumerate())
    assert os.getpid() not in set(map_in_processes(lambda item: os.getpid(), range(4), 2))
    assert set(threading.enumerate()) <= threads
