"""The executor that runs batches of jobs on a Dask cluster."""

import contextlib
import functools
import inspect
import io
import pickle
import time
import uuid
import warnings
from collections.abc import Generator, Iterator, Mapping
from typing import Any

lazy import cloudpickle
lazy import distributed

import nbperc
from nbperc.comparison.machine import describe_machine, hash_package_source
from nbperc.comparison.records import ConfigKey
from nbperc.comparison.runner.batches import BatchFunction, BatchQueue, BatchResult, JobGenerator
from nbperc.comparison.runner.custom_code import find_custom_classes
from nbperc.comparison.runner.jobs import Job
from nbperc.comparison.runner.run_config import RunConfigs
from nbperc.comparison.runner.worker_limits import OutOfMemoryConfig, measure_worker_headroom
from nbperc.jit.compiler import njit
from nbperc.training.footprint import worker_headroom
from nbperc.utils.extras import require_extra

_CONNECT_TIMEOUT_SECONDS = 10
_BATCH_SECONDS = 0.25  # The scheduler spends about a millisecond on each task.
_BATCHES_PER_THREAD = 2  # One running and one queued, so that a worker does not wait for the client.
_MIN_PENDING_BATCHES = 32  # An adaptive cluster grows, and a new worker finds work, only if tasks are waiting.
_RESIZE_SECONDS = 1.0  # The interval at which the cluster's threads are counted.


class DaskExecutor:
    """Executes jobs on a Dask cluster. The data and learners are sent once to the scheduler and once to each worker."""

    def __init__(self, configs: RunConfigs, client: Any) -> None:
        self.configs = configs
        self.client = client
        self.machines: list[dict[str, Any]] = []
        self.memory_estimates: dict[ConfigKey, int] = {}
        self._thread_count, self._next_resize_time = 1, 0.0
        # Submit a task instead of scattering: the scheduler can recompute a task's result after it loses a worker.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            self._configs_future = client.submit(_SerializedConfigs, _serialize_configs(configs), pure=False)

    def map_jobs(
        self, function: BatchFunction, generate_jobs: JobGenerator, job_counts: Mapping[ConfigKey, int]
    ) -> Generator[BatchResult]:
        """Yield the results of batches, in order of completion.

        A job that kills its worker takes the worker's other jobs with it, so each lost job is retried alone. If it is
        lost again, it counts as out of memory, as do the other lost jobs with the same configuration and options.
        """
        lost_jobs: list[Job] = []
        queue = BatchQueue(generate_jobs(list(job_counts)), sum(job_counts.values()), _BATCH_SECONDS)
        yield from self._submit_batches(function, queue, lost_jobs)
        fatal_jobs: list[Job] = []
        for job in lost_jobs:
            if not any(_has_same_settings(job, fatal_job) for fatal_job in fatal_jobs):
                fatal_count = len(fatal_jobs)
                yield from self._submit_batches(function, BatchQueue(iter([job]), 1, _BATCH_SECONDS), fatal_jobs)
                if len(fatal_jobs) == fatal_count:
                    continue
            failing_config: Any = OutOfMemoryConfig(self.configs[job.key.config_key])
            yield function({job.key.config_key: failing_config}, [job], _BATCH_SECONDS)

    def _count_threads(self) -> int:
        if time.monotonic() > self._next_resize_time:
            self._thread_count = max(1, sum(self.client.nthreads().values()))
            self._next_resize_time = time.monotonic() + _RESIZE_SECONDS
        return self._thread_count

    def _submit_batches(
        self, function: BatchFunction, queue: BatchQueue, lost_jobs: list[Job]
    ) -> Generator[BatchResult]:
        """Yield the results in order of completion. Append to `lost_jobs` the jobs whose workers kept dying."""
        task = functools.partial(_run_on_worker, function, _describe_build())
        completed = distributed.as_completed(loop=self.client.loop)
        batches: dict[Any, list[Job]] = {}
        try:
            while queue or batches:
                thread_count = self._count_threads()
                while queue and len(batches) < max(_MIN_PENDING_BATCHES, _BATCHES_PER_THREAD * thread_count):
                    batch = queue.take_batch(thread_count)
                    # Dask would traverse a list of jobs in search of futures.
                    arguments = pickle.dumps(batch), self._configs_future
                    future = self.client.submit(task, *arguments, key=f"nbperc-batch-{uuid.uuid4().hex}")
                    batches[future] = batch
                    completed.add(future)
                future = next(completed)
                batch = batches.pop(future)
                try:
                    result, machine = future.result()
                except distributed.KilledWorker as error:
                    if error.task != future.key:  # The workers died while they received the data.
                        raise
                    lost_jobs += batch
                    continue
                finally:
                    future.release()
                if machine not in self.machines:
                    self.machines.append(machine)
                queue.record_result(batch, result)
                yield result
        except (distributed.CancelledError, distributed.KilledWorker) as error:
            raise ConnectionError(f"The cluster did not finish a run: {error}") from error
        finally:
            for future in batches:
                future.release()


def _has_same_settings(job: Job, other_job: Job) -> bool:
    return (job.key.config_key, job.options) == (other_job.key.config_key, other_job.options)


@contextlib.contextmanager
def open_dask_executor(configs: RunConfigs, scheduler: Any) -> Iterator[DaskExecutor]:
    """Yield the executor for an address or a `distributed.Client`."""
    require_extra("cluster", "distributed", "A scheduler")
    with contextlib.ExitStack() as stack:
        client = scheduler
        if not isinstance(client, distributed.Client):
            try:
                client = stack.enter_context(
                    distributed.Client(scheduler, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)
                )
            except OSError as error:
                raise ConnectionError(
                    f"Cannot connect to a Dask scheduler at {scheduler}. Start one with `dask scheduler`."
                ) from error
        if not client.nthreads():
            warnings.warn("The cluster has no workers yet. The runs will wait for `dask worker`.", stacklevel=2)
        yield DaskExecutor(configs, client)


class _SerializedConfigs:
    """Pickled run configurations. Each worker unpickles them once, so a custom solver compiles once per worker."""

    def __init__(self, payload: bytes) -> None:
        self.payload = payload

    def __reduce__(self) -> tuple:
        return _SerializedConfigs, (self.payload,)

    @functools.cached_property
    def configs(self) -> RunConfigs:
        return pickle.loads(self.payload)

    @functools.cached_property
    def headroom(self) -> int | None:
        """The worker's free memory before its first job. Later measurements would include concurrent jobs."""
        return measure_worker_headroom()


def _describe_build() -> str:
    return f"{nbperc.__version__} (source {hash_package_source()})"


def _run_on_worker(
    function: BatchFunction, client_build: str, pickled_batch: bytes, serialized: _SerializedConfigs
) -> tuple[BatchResult, dict[str, Any]]:
    if client_build != _describe_build():
        raise ValueError(
            f"A worker has nbperc {_describe_build()}, but the client has {client_build}. "
            "Install the same commit on all machines, and restart the workers."
        )
    configs = serialized.configs  # Unpickled first, so that `headroom` excludes the data.
    with worker_headroom.set(serialized.headroom):
        return function(configs, pickle.loads(pickled_batch), _BATCH_SECONDS), describe_machine()


def _serialize_configs(configs: RunConfigs) -> bytes:
    """Pickle `configs`. Custom solvers are pickled by value, because the workers do not have their source files."""

    class ConfigPickler(cloudpickle.Pickler):
        def reducer_override(self, value: Any) -> Any:
            is_jitted = inspect.isfunction(value) and hasattr(value, "get_compiled")
            if is_jitted and not value.__module__.startswith("nbperc."):
                return njit, (inspect.unwrap(value),)  # Send the Python function without its machine code.
            return super().reducer_override(value)

    modules = {inspect.getmodule(cls) for config in configs.values() for cls in find_custom_classes(config.learner)}
    buffer = io.BytesIO()
    with contextlib.ExitStack() as stack:
        for module in filter(None, modules):
            cloudpickle.register_pickle_by_value(module)
            stack.callback(cloudpickle.unregister_pickle_by_value, module)
        ConfigPickler(buffer).dump(configs)
    return buffer.getvalue()
