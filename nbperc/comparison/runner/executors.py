"""The executor that runs batches of jobs on this machine, and the selection of an executor."""

import contextlib
import functools
from collections.abc import Callable, Generator, Iterator, Mapping
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any

from nbperc.comparison.machine import describe_machine
from nbperc.comparison.records import ConfigKey
from nbperc.comparison.runner.batches import BatchFunction, BatchQueue, BatchResult, JobGenerator
from nbperc.comparison.runner.cluster import DaskExecutor, open_dask_executor
from nbperc.comparison.runner.jobs import Job
from nbperc.comparison.runner.run_config import RunConfigs
from nbperc.parallel.blas import limit_blas_threads
from nbperc.parallel.thread_pool import open_thread_pool
from nbperc.utils import memory
lazy from nbperc.parallel.process_pool import can_fork, open_process_pool

type Executor = LocalExecutor | DaskExecutor

_BATCH_SECONDS = 0.05
_BATCHES_PER_WORKER = 2  # One running and one queued, so that a worker does not wait for the parent.
# Compiled code releases the GIL, but each run also spends about 0.2 ms in Python. From this many jobs, that serial
# time exceeds the time to start processes.
_MIN_JOBS_TO_FORK = 300
_MIN_THREAD_JOB_SECONDS = 0.0006  # Threads lose more than they gain on shorter jobs, by handing over the GIL.


class LocalExecutor:
    """Executes jobs in processes, in threads or in the calling thread.

    `memory_estimates` has the bytes that one run of each configuration needs.
    """

    def __init__(self, configs: RunConfigs, core_count: int) -> None:
        self.configs = configs
        self.core_count = core_count
        self.machines = [describe_machine()]
        self.memory_estimates: dict[ConfigKey, int] = {}

    def map_jobs(
        self, function: BatchFunction, generate_jobs: JobGenerator, job_counts: Mapping[ConfigKey, int]
    ) -> Generator[BatchResult]:
        """Yield the results of batches, in order of completion."""

        def create_queue(config_keys: list[ConfigKey]) -> BatchQueue:
            return BatchQueue(generate_jobs(config_keys), sum(map(job_counts.__getitem__, config_keys)), _BATCH_SECONDS)

        execute_batch = functools.partial(function, self.configs, target_seconds=_BATCH_SECONDS)
        job_count = sum(job_counts.values())
        worker_count = min(self.core_count, job_count)
        parallel_keys = [key for key in job_counts if worker_count > 1 and self._can_run_in_parallel(key)]
        python_keys = {key for key in parallel_keys if self.configs[key].trains_in_python}
        if parallel_keys and (python_keys or job_count >= _MIN_JOBS_TO_FORK) and can_fork():
            with open_process_pool(execute_batch, worker_count) as submit:
                yield from _submit_batches(submit, create_queue(parallel_keys), worker_count)
        # In threads, a learner that trains in Python would be charged for the time that it waits for the GIL.
        elif parallel_keys := [key for key in parallel_keys if key not in python_keys]:
            queue = create_queue(parallel_keys)
            if all(self.configs[key].has_small_budget for key in parallel_keys):
                while queue and max(queue.job_seconds.values(), default=0) < _MIN_THREAD_JOB_SECONDS:
                    yield _execute_next_batch(execute_batch, queue)
            if queue:
                with open_thread_pool(worker_count) as pool:
                    yield from _submit_batches(functools.partial(pool.submit, execute_batch), queue, worker_count)
        queue = create_queue([key for key in job_counts if key not in parallel_keys])
        while queue:
            yield _execute_next_batch(functools.partial(execute_batch, thread_count=self.core_count), queue)

    def _can_run_in_parallel(self, config_key: ConfigKey) -> bool:
        """Return whether one run per core fits in memory. A configuration without an estimate is assumed not to."""
        byte_count = self.memory_estimates.get(config_key)
        return byte_count is not None and memory.has_memory_for(self.core_count * byte_count)


def _execute_next_batch(execute_batch: Callable[[list[Job]], BatchResult], queue: BatchQueue) -> BatchResult:
    batch = queue.take_batch(1)
    queue.record_result(batch, result := execute_batch(batch))
    return result


def _submit_batches(
    submit: Callable[[list[Job]], Future], queue: BatchQueue, worker_count: int
) -> Generator[BatchResult]:
    batches: dict[Future, list[Job]] = {}
    completed: SimpleQueue[Future] = SimpleQueue()
    while queue or batches:
        while queue and len(batches) < _BATCHES_PER_WORKER * worker_count:
            future = submit(batch := queue.take_batch(worker_count))
            batches[future] = batch
            future.add_done_callback(completed.put)
        future = completed.get()
        queue.record_result(batches.pop(future), result := future.result())
        yield result


@contextlib.contextmanager
def open_executor(configs: RunConfigs, core_count: int, scheduler: Any) -> Iterator[Executor]:
    """Yield a local executor if `scheduler` is None, or else one for that address or `distributed.Client`."""
    if scheduler is None:
        # Scoring a kernel perceptron would otherwise use more than `core_count` cores.
        with limit_blas_threads(load_scipy=False):
            yield LocalExecutor(configs, core_count)
    else:
        with open_dask_executor(configs, scheduler) as executor:
            yield executor
