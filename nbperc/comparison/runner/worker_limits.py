"""The memory limit of a Dask worker, and the outcome of a job that exceeds it."""

import contextlib
from typing import Any, NoReturn

lazy import distributed
lazy import psutil

_USABLE_FRACTION = 0.9  # Dask kills a worker at 95% of its limit.


def measure_worker_headroom() -> int | None:
    """Return the bytes that this worker can still allocate, or None if it has no memory limit."""
    with contextlib.suppress(ValueError):  # This thread is not a worker's.
        if limit := distributed.get_worker().memory_manager.memory_limit:
            return max(0, int(_USABLE_FRACTION * limit) - psutil.Process().memory_info().rss)
    return None


class OutOfMemoryConfig:
    """Wraps a `RunConfig` whose job killed its workers, so that the job function reports a lack of memory."""

    def __init__(self, config: Any) -> None:
        self._config = config

    def __getattr__(self, name: str) -> Any:
        return getattr(self._config, name)

    def execute_run(self, *arguments: Any) -> NoReturn:
        raise MemoryError("every Dask worker that ran it was killed, probably for exceeding its memory limit.")

    check_run = execute_run
