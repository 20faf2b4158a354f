"""Execution of `PythonSolver.minimize`, which may call libraries that use global state or catch every exception."""

import contextlib
import copy
import os
import random
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from types import CodeType, FrameType
from typing import Any

import numpy as np

from nbperc.network.architecture import Architecture
from nbperc.parallel.thread_pool import check_interrupt
from nbperc.solvers.base import Stalled
from nbperc.solvers.custom.messages import get_definition_location, make_solver_error
from nbperc.solvers.python_solver import PythonSolver
from nbperc.training.engine import Engine
from nbperc.training.python_objective import PythonObjective
from nbperc.training.python_run import PythonRun, StopOptimisation
from nbperc.training.stopping import SLICE_SECONDS, StopReason
lazy from nbperc.parallel.blas import limit_blas_threads

_MAX_IGNORED_REFUSALS = 1000
_MONITORING_TOOL_IDS = 3, 4  # The identifiers that Python does not assign to a type of tool.

_generator_lock = threading.RLock()
if hasattr(os, "register_at_fork"):  # A child does not inherit the thread that holds the lock.
    os.register_at_fork(after_in_child=lambda: globals().update(_generator_lock=threading.RLock()))


def run_python_solver(
    solver: PythonSolver, engine: Engine, architecture: Architecture, end_slice: Callable[[], None]
) -> StopReason:
    """Call `minimize` in this thread, and return why the run ended.

    The best point is left in `engine.search.weights`. `end_slice` must empty the loop's history buffer.
    """
    with contextlib.ExitStack() as stack:
        unwinder = _Unwinder(stack)
        run = PythonRun(engine, end_slice, unwinder.count_refusal)
        objective = PythonObjective(run, engine.objective, solver.needs, architecture.has_step_units)
        stack.enter_context(_seed_global_generators(run.seed))
        stack.enter_context(limit_blas_threads())
        stack.enter_context(_observe_sigint(run.interrupt))
        if engine.objective.scheduler.size > 1:
            stack.enter_context(engine.objective.start_worker_threads())
        stack.callback(end_slice)
        stack.callback(run.close, StopReason.CONVERGED)
        initial_iteration = engine.search.iteration
        run.open()
        try:
            next(_call_minimize(solver, objective))
        except Stalled:
            run.close(StopReason.STALLED)
        except StopOptimisation, Exception:
            # A library may replace the exception that stopped it with one of its own.
            if not (unwinder.refusal_count or run.is_interrupted):
                raise
    if run.is_interrupted:
        raise KeyboardInterrupt
    is_truncated = run.stop_reason != StopReason.CONVERGED and engine.search.iteration <= initial_iteration + 1
    if not (run.has_candidate or is_truncated or run.stop_reason in (StopReason.MAX_ITER, StopReason.STALLED)):
        message = "minimize evaluated no point on all rows, so it has no result. Call objective.loss at least once"
        raise make_solver_error(get_definition_location(type(solver).minimize), message)
    return run.stop_reason


def _call_minimize(solver: PythonSolver, objective: PythonObjective) -> Iterator[None]:
    """Call `minimize` in a generator, which has its own `sys.exception()`: `_Unwinder` can leave that set."""
    copy.copy(solver).minimize(objective)
    yield


class _Unwinder:
    """Ends a `minimize` that keeps catching `StopOptimisation`, by raising it on every line of the callers.

    That also skips their `finally` blocks, so it starts only after many refused evaluations.
    """

    def __init__(self, stack: contextlib.ExitStack) -> None:
        self.refusal_count = 0
        self._stack, self._thread_id = stack, threading.get_ident()

    def count_refusal(self) -> None:
        self.refusal_count += 1
        if self.refusal_count % _MAX_IGNORED_REFUSALS or threading.get_ident() != self._thread_id:
            return
        monitoring = sys.monitoring
        if not (free_ids := [tool_id for tool_id in _MONITORING_TOOL_IDS if monitoring.get_tool(tool_id) is None]):
            return
        monitoring.use_tool_id(tool_id := free_ids[0], "nbperc")
        self._stack.callback(monitoring.free_tool_id, tool_id)
        monitoring.register_callback(tool_id, monitoring.events.LINE, self._raise_stop)
        frame = sys._getframe(1)
        while frame.f_back and frame.f_code is not _call_minimize.__code__:
            if not frame.f_globals.get("__name__", "").startswith("nbperc."):
                monitoring.set_local_events(tool_id, frame.f_code, monitoring.events.LINE)
            frame = frame.f_back

    def _raise_stop(self, code: CodeType, line_number: int) -> None:
        if threading.get_ident() == self._thread_id:
            raise StopOptimisation


@contextlib.contextmanager
def _seed_global_generators(seed: int) -> Iterator[None]:
    """Seed `numpy.random` and `random`, and restore them on exit. Other threads' Python solvers wait until then."""
    lock = _generator_lock
    while not lock.acquire(timeout=SLICE_SECONDS):
        check_interrupt()
    try:
        numpy_state, python_state = np.random.get_state(legacy=False), random.getstate()  # noqa: NPY002
        try:
            np.random.seed(seed)  # noqa: NPY002
            random.seed(seed)
            yield
        finally:
            np.random.set_state(numpy_state)  # noqa: NPY002
            random.setstate(python_state)
    finally:
        lock.release()


@contextlib.contextmanager
def _observe_sigint(callback: Callable[[], None]) -> Iterator[None]:
    """Call `callback` before Ctrl-C raises KeyboardInterrupt, which a library may catch."""

    def handle_sigint(signal_number: int, frame: FrameType | None) -> Any:
        callback()
        signal.default_int_handler(signal_number, frame)

    is_main_thread = threading.current_thread() is threading.main_thread()
    if is_main_thread and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, handle_sigint)
    try:
        yield
    finally:
        if signal.getsignal(signal.SIGINT) is handle_sigint:  # A debugger may have replaced it.
            signal.signal(signal.SIGINT, signal.default_int_handler)
