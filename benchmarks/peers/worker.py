"""Run one library at one thread count in a separate process, so that thread pools do not interfere with each other."""

import os
import pickle
import subprocess
import sys
import time
import tracemalloc
from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy

import numpy as np

from benchmarks.measurement import PROJECT_ROOT

from .cases import Case
from .libraries import LIBRARIES
from .problem import Problem, TrainingResult, Variants

THREAD_COUNT_VARIABLES = "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"

# These override OpenBLAS's kernel selection and slow NumPy down, so they are removed from the environment.
OPENBLAS_OVERRIDE_VARIABLES = "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"

SHUTDOWN_TIMEOUT_SECONDS = 2


class WorkerError(Exception):
    """A worker process exited, or the library in it raised an exception."""


def count_available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class CaseExecutor:
    """The state of a worker process: the loaded cases, which all have the same shape."""

    def __init__(self, library_name: str) -> None:
        self.library = LIBRARIES[library_name]
        self.loaded_cases: dict[Case, tuple[Problem, Variants]] = {}

    def load_problem(self, problem: Problem) -> list[str]:
        """Create the variants for `problem` and return their names. Raise ImportError if the library is missing."""
        shape = problem.case.shape
        self.loaded_cases = {case: entry for case, entry in self.loaded_cases.items() if case.shape == shape}
        problem = deepcopy(problem)  # Unpickled arrays differ in memory layout from those that NumPy allocates.
        variants = self.library.create_variants(problem)
        self.loaded_cases[problem.case] = problem, variants
        return list(variants)

    def set_weights_and_target(self, case: Case, initial_weights: np.ndarray, target_mse: float) -> None:
        problem, _ = self.loaded_cases[case]
        problem.weights = initial_weights.astype(case.dtype)
        problem.target_mse = target_mse

    def time_variant(self, case: Case, variant: str, iterations: int) -> tuple[float, TrainingResult]:
        _, variants = self.loaded_cases[case]
        train = variants[variant]
        start_time = time.perf_counter()
        result = train(iterations)
        return time.perf_counter() - start_time, result

    def measure_peak_bytes(self, case: Case, variant: str, iterations: int) -> int:
        """Return a run's peak allocation, excluding the input data. NumPy and Numba both report to tracemalloc."""
        tracemalloc.start()
        try:
            self.time_variant(case, variant, iterations)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()


class Worker:
    """The parent's handle on a worker process. The process starts on the first call."""

    def __init__(self, library_name: str, thread_count: int, environment_name: str = "") -> None:
        self.library = LIBRARIES[library_name]
        self.description = environment_name or ("1 thread" if thread_count == 1 else f"{thread_count} threads")
        self._script = f"from {__name__} import handle_requests; handle_requests({library_name!r}, {thread_count})"
        self._environment = dict.fromkeys(THREAD_COUNT_VARIABLES, str(thread_count))
        self._environment |= self.library.environments.get(environment_name, {})
        self._process: subprocess.Popen | None = None

    def call_method[T](self, method: Callable[..., T], *arguments: object) -> T:
        """Call a method of the `CaseExecutor` in the worker process, and return its result."""
        if self._process is None:
            self._process = self._start_process()
        process = self._process
        assert process.stdin and process.stdout
        try:
            pickle.dump((method, arguments), process.stdin)
            process.stdin.flush()
            response = pickle.load(process.stdout)
        except EOFError, BrokenPipeError:
            self._process = None  # The next call starts a new process.
            raise WorkerError(f"the worker process exited with status {process.wait()}") from None
        if isinstance(response, Exception):
            raise response
        return response

    def close(self) -> None:
        """Close the process's stdin so that it can stop its children, and kill it if it does not exit in time."""
        if process := self._process:
            self._process = None
            with suppress(subprocess.TimeoutExpired):
                process.communicate(timeout=SHUTDOWN_TIMEOUT_SECONDS)
            process.kill()
            process.wait()

    def _start_process(self) -> subprocess.Popen:
        environment = {name: value for name, value in os.environ.items() if name not in OPENBLAS_OVERRIDE_VARIABLES}
        return subprocess.Popen(
            [sys.executable, "-c", self._script],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=PROJECT_ROOT,
            env=environment | self._environment,
        )


def handle_requests(library_name: str, thread_count: int) -> None:
    """Run the worker's main loop: read pickled calls from stdin and write pickled responses to stdout."""
    if thread_count == 1 and hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})  # XLA sizes its thread pool by the CPU affinity.
    response_stream = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # A library's output would corrupt the response stream.
    executor = CaseExecutor(library_name)
    while True:
        try:
            method, arguments = pickle.load(sys.stdin.buffer)
        except EOFError:
            return
        try:
            response = method(executor, *arguments)
        except ImportError as error:
            response = ImportError(str(error))
        except Exception as error:  # Send it as text: unpickling a library's exception would import that library.
            response = WorkerError(f"{type(error).__name__}: {error}")
        pickle.dump(response, response_stream)
        response_stream.flush()
