"""Batches of jobs, sized by their measured duration.

A batch is long enough to repay its transfer to a worker, and short enough that its results are stored promptly.
"""

import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from nbperc.comparison.records import ConfigKey
from nbperc.comparison.runner.jobs import Job, JobContext
from nbperc.comparison.runner.run_config import RunConfigs

type JobGenerator = Callable[[list[ConfigKey]], Iterator[Job]]  # Yields the jobs of the given configurations.

_MIN_BATCH_SECONDS = 0.002
# A batch has at most this many times the jobs that have finished, because a few runs predict the others poorly.
_MAX_GROWTH_FACTOR = 32
_TIMEOUT_FACTOR = 2  # A batch that takes this many times its target duration returns without its remaining jobs.


class BatchResult(NamedTuple):
    """The outputs of a batch's first jobs, their encoding, and each configuration's mean seconds per job."""

    outputs: list
    encoded: Any
    job_seconds: dict[ConfigKey, float]


@dataclass(frozen=True)
class BatchFunction:
    """Applies `execute_job` to each job, and then `encode_outputs` to the list of outputs, where the jobs ran."""

    execute_job: Callable[[JobContext, Job], Any]
    encode_outputs: Callable[[list], Any] | None = None

    def __call__(
        self, configs: RunConfigs, jobs: Sequence[Job], target_seconds: float, thread_count: int = 1
    ) -> BatchResult:
        context, outputs = JobContext(configs, thread_count), []
        durations: dict[ConfigKey, list[float]] = {}
        start_time = time.perf_counter()
        deadline = start_time + _TIMEOUT_FACTOR * target_seconds
        for job in jobs:
            outputs.append(self.execute_job(context, job))
            end_time = time.perf_counter()
            durations.setdefault(job.key[:2], []).append(end_time - start_time)
            if (start_time := end_time) > deadline:
                break
        job_seconds = {config_key: sum(seconds) / len(seconds) for config_key, seconds in durations.items()}
        return BatchResult(outputs, self.encode_outputs and self.encode_outputs(outputs), job_seconds)


class BatchQueue:
    """Divides the first `job_count` jobs into batches of about `target_seconds`.

    A job is alone in its batch if it is longer than that, or if no job of its configuration has finished. So a
    finished run never waits in a worker's memory behind one that is known to be long.
    """

    def __init__(self, jobs: Iterator[Job], job_count: int, target_seconds: float) -> None:
        self.target_seconds = target_seconds
        self.job_seconds: dict[ConfigKey, float] = {}
        self._jobs = jobs
        self._queued_count = job_count
        self._finished_count = 0
        self._returned_jobs: deque[Job] = deque()

    def __len__(self) -> int:
        return self._queued_count

    def take_batch(self, worker_count: int) -> list[Job]:
        """Remove and return the next batch. The last batches are shorter, so that the workers finish together."""
        max_count = max(1, _MAX_GROWTH_FACTOR * self._finished_count)
        balanced_count = self._queued_count / (2 * worker_count - 1)
        batch: list[Job] = []
        batch_seconds = 0.0
        while len(batch) < min(max_count, self._queued_count):
            if len(batch) >= balanced_count and batch_seconds > _MIN_BATCH_SECONDS:
                break
            job = self._returned_jobs.popleft() if self._returned_jobs else next(self._jobs)
            batch_seconds += self.job_seconds.get(job.key[:2], float("inf"))
            if batch and batch_seconds > self.target_seconds:
                self._returned_jobs.appendleft(job)
                break
            batch.append(job)
        self._queued_count -= len(batch)
        return batch

    def record_result(self, batch: Sequence[Job], result: BatchResult) -> None:
        """Update the durations, and queue the jobs of `batch` that were not executed."""
        self.job_seconds |= result.job_seconds
        self._finished_count += len(result.outputs)
        self._returned_jobs.extendleft(reversed(batch[len(result.outputs) :]))
        self._queued_count += len(batch) - len(result.outputs)
