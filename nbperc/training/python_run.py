"""The training loop with inverted control: each call from Python code performs one of its iterations."""

import math
import threading
import time
import zlib
from collections.abc import Callable
from typing import Any, NoReturn

from nbperc.jit.clock import read_clock
from nbperc.jit.compiler import get_numba_type, njit
from nbperc.jit.stopwatch import get_compile_seconds
from nbperc.kernels.arrays import Array, copy_array
from nbperc.network.objective import BudgetExhausted, Objective
from nbperc.parallel.thread_pool import check_interrupt
from nbperc.training import loop
from nbperc.training.engine import Engine, TimeExhausted
from nbperc.training.loop import LoopConfig
from nbperc.training.stopping import SLICE_SECONDS, StopReason

_RUNNING = StopReason.RUNNING.value
_SLICE_ENDED = 0  # The status of a run that continues after its history buffer has been emptied.


class StopOptimisation(BaseException):
    """Raised by every evaluation after a stop condition holds. `except Exception` does not catch it."""


class PythonRun:
    """Charges evaluations and the time between them, keeps the best point, and checks the stop conditions.

    A stop condition takes effect at the next evaluation, so the solver receives every result that it has paid for.

    Parameters
    ----------
    engine : Engine
        Configured for the run. Its `search.weights` hold the best point so far.
    end_slice : callable
        Empties the loop's history buffer. It is called about every 50 ms.
    handle_refusal : callable
        Called before each `StopOptimisation` is raised.
    """

    def __init__(self, engine: Engine, end_slice: Callable[[], None], handle_refusal: Callable[[], None]) -> None:
        self._config, self._objective, self._search = engine.config, engine.objective, engine.search
        self._end_slice, self._handle_refusal = end_slice, handle_refusal
        self._entry_points: dict[Callable, Callable] = {}
        self._lock = threading.RLock()
        self._status, self._is_closed = _RUNNING, False
        self._compile_seconds = self._slice_deadline = 0.0
        self.is_interrupted = False
        self.has_candidate = False  # Whether any point has been evaluated on all rows.
        engine.poll_limits(self._read_call_seconds)
        search = self._search
        self.seed = 1 + zlib.crc32(repr((search.random.seed, search.iteration)).encode()) % (2**31 - 1)

    @property
    def stop_reason(self) -> StopReason:
        return StopReason(self._status or _RUNNING)

    def open(self) -> None:
        """Observe the initial weights, and start the clock."""
        self._status = _begin_run(self._config, self._objective)
        self._compile_seconds, self._slice_deadline = get_compile_seconds(), time.perf_counter() + SLICE_SECONDS

    def close(self, stop_reason: StopReason) -> None:
        """Stop the clock, and refuse all later calls. `stop_reason` applies unless a stop condition already holds."""
        with self._lock:
            if not self._is_closed:
                self._is_closed = True
                if self.stop_reason == StopReason.RUNNING:
                    self._status = stop_reason.value
                self._call_compiled(_end_run, self._config, self._objective)

    def interrupt(self) -> None:
        """Make the next evaluation raise KeyboardInterrupt. A signal handler can call it."""
        self.is_interrupted = True

    def evaluate(self, method: Callable, candidate: Array, *arguments: Any) -> Any:
        """Return the result of a method of `Objective`. Unless `candidate` is empty, that result is its value."""
        with self._lock:
            if self._status != _RUNNING or self.is_interrupted:
                self._resume_or_refuse()
            rows_before = self._search.rows_charged
            try:
                result = self._call_compiled(method, self._objective, *arguments)
            except (BudgetExhausted, TimeExhausted) as error:
                self.close(StopReason.MAX_PASSES if isinstance(error, BudgetExhausted) else StopReason.MAX_TIME)
                self._refuse_call()
            value = math.inf if result is None else result
            self.has_candidate |= len(candidate) > 0 or method is Objective.fitness_below
            self._status = self._call_compiled(
                _end_iteration, self._config, self._objective, candidate, value, rows_before, self._slice_deadline
            )
            return result

    def record_value(self, name: str, value: float) -> None:
        with self._lock:
            if not self._is_closed:
                self._call_compiled(_record_in_last_row, self._config, self._objective, name, value)

    def _resume_or_refuse(self) -> None:
        if self.is_interrupted:
            self._handle_refusal()
            raise KeyboardInterrupt
        if self._status != _SLICE_ENDED:
            self.close(self.stop_reason)
            self._refuse_call()
        try:
            check_interrupt()
        except KeyboardInterrupt:
            self.interrupt()
            raise
        self._end_slice()
        self._config.block_start_length = 0
        self._status, self._slice_deadline = _RUNNING, time.perf_counter() + SLICE_SECONDS

    def _refuse_call(self) -> NoReturn:
        self._handle_refusal()
        raise StopOptimisation(f"The run has ended with the stop reason {self.stop_reason.to_string()}.") from None

    def _call_compiled(self, function: Any, *arguments: Any) -> Any:
        """Call an `njit` function whose argument types never change, and exclude all compilation from the seconds."""
        if (entry_point := self._entry_points.get(function)) is None:
            entry_point = function.get_compiled(tuple(map(get_numba_type, arguments))).entry_point
            self._entry_points[function] = entry_point
        if (compile_seconds := get_compile_seconds()) > self._compile_seconds:
            self._search.seconds_correction -= compile_seconds - self._compile_seconds
            self._compile_seconds = compile_seconds
        return entry_point(*arguments)

    def _read_call_seconds(self) -> float:
        return time.perf_counter() - self._config.block_start_time + self._search.seconds_correction


@njit
def _begin_run(config: LoopConfig, objective: Objective) -> int:
    search = objective.search
    config.history_length = 0
    if math.isnan(config.progress.initial_loss):
        loop.observe_weights(config, objective, True)
    search.best_fitness, search.seconds_correction = config.progress.value, 0.0
    search.weight_bound = math.inf  # The `bound` of an earlier phase does not apply to its refiner.
    config.block_start_time, config.block_start_length = read_clock(), config.history_length
    objective.poller.next_poll_time = config.block_start_time + loop.POLL_DELAY_SECONDS
    return loop.check_stop_conditions(config, objective)


@njit
def _end_iteration(
    config: LoopConfig, objective: Objective, candidate: Array, value: float, rows_before: int, deadline: float
) -> int:
    """Keep `candidate` if it is the best point, append to the history, and return the run's status."""
    search, progress = objective.search, config.progress
    if len(candidate) and value < search.best_fitness:
        search.best_fitness = value
        copy_array(objective.weights, candidate)
    progress.zero_cost_steps = progress.zero_cost_steps + 1 if search.rows_charged == rows_before else 0
    search.iteration += 1
    loop.observe_weights(config, objective, True)
    loop.charge_block_seconds(config, objective)
    objective.poller.next_poll_time = config.block_start_time + loop.POLL_DELAY_SECONDS
    status = loop.check_stop_conditions(config, objective)
    has_buffer_space = config.history_length + 1 < len(config.history)
    return status if status != _RUNNING or (has_buffer_space and config.block_start_time < deadline) else _SLICE_ENDED


@njit
def _end_run(config: LoopConfig, objective: Objective) -> None:
    """Charge the time since the last iteration. An aborted population that has lowered the value is an iteration."""
    if objective.search.best_fitness < config.progress.value:
        objective.search.iteration += 1
        loop.observe_weights(config, objective, True)
    loop.charge_block_seconds(config, objective)


@njit
def _record_in_last_row(config: LoopConfig, objective: Objective, name: str, value: float) -> None:
    """Log a value in the last row of the history buffer or, if that is empty, in the next row."""
    objective.record(name, value)
    series = objective.search.series
    for index in range(series.count if config.history_length else 0):
        if not math.isnan(series.values[index]):
            config.series_history[config.history_length - 1, index] = series.values[index]
            series.values[index] = math.nan
