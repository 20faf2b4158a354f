"""The compiled structs of a run, and a pool that reuses them. Building them takes longer than a small fit."""

import functools
import time
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nbperc.jit.snapshot import StructMemory
from nbperc.jit.struct import BoundFunction
from nbperc.kernels.arrays import Array
from nbperc.kernels.random import Random
from nbperc.network.architecture import Architecture
from nbperc.network.dual import estimate_dual_size
from nbperc.network.needs import Needs, resolve_needs
from nbperc.network.objective import Objective
from nbperc.network.problem import Problem
from nbperc.network.search import SearchState
from nbperc.network.tile import ErrorSignal
from nbperc.parallel.thread_pool import check_interrupt
from nbperc.solvers.base import Solver
from nbperc.training.loop import LoopConfig, TrainingProgress

# A pool exists for the most recent shapes whose rows, and whose buffers for the weights, have at most so many elements.
_POOLED_SHAPE_COUNT, _MAX_POOLED_ELEMENTS = 16, 2**18
_BUFFER_VECTORS = 16
_PASSES_BEFORE_SPECIALISING = 300_000  # Compiling for a shape takes about 0.2 s, once for each installation.
_MAX_REUSABLE_STATES, _MAX_REUSABLE_STATE_SIZE = 16, 2**14


class TimeExhausted(Exception):
    """Raised inside `start` or `step` when `max_time` has expired."""


class ReusableState(NamedTuple):
    """A solver's `step` bound to a state that the engine owns, and that state's contents after `start`."""

    step: BoundFunction
    memory: StructMemory
    initial_snapshot: Array


class Engine:
    """An objective and a training loop for one shape of problem. It executes one run at a time.

    A pooled engine has its own copy of the problem, which `load_problem` overwrites. Any other shares the caller's.
    """

    def __init__(
        self, problem: Problem, needs: Needs, signal: ErrorSignal, thread_count: int, pool: list[Engine] | None
    ) -> None:
        self._pool, self._get_loaded_problem = pool, weakref.ref(problem)
        self._problem = problem if pool is None else problem.copy()
        self.search = SearchState(np.zeros(problem.architecture.size), Random(0))
        self.progress = TrainingProgress(self.search.weights)
        self.objective = Objective(self._problem, self.search, needs, signal, thread_count)
        self.objective.specialise_kernels(may_compile=False)
        self._rows_before_specialising: float = _PASSES_BEFORE_SPECIALISING * len(problem.training)
        self.config = LoopConfig(self.progress, self.objective)
        self.null_step = self.config.step
        self.memory = StructMemory(self.search, self.progress)
        self.initial_snapshot = self.memory.save_snapshot()
        self._settings: dict[str, Any] = {}
        self._budgets: tuple = ()
        self._reusable_states: dict[tuple, ReusableState] = {}

    def load_problem(self, problem: Problem) -> None:
        if problem is not self._get_loaded_problem():
            self._problem.overwrite_with(problem)
            self.objective.reload_problem(self._problem)
            self._get_loaded_problem = weakref.ref(problem)
        else:
            self.objective.reset_row_order()

    def get_reusable_state(self, solver: Solver) -> ReusableState | None:
        """Return the solver's state on this engine, or None if each run must call `start`."""
        if self._pool is None or not solver.has_reusable_start:
            return None
        key = type(solver), *vars(solver).items()
        if reusable := self._reusable_states.get(key):
            return reusable
        if Needs.LAPACK in solver.needs or solver.estimate_state_size(self.objective.size) > _MAX_REUSABLE_STATE_SIZE:
            return None
        if len(self._reusable_states) == _MAX_REUSABLE_STATES:
            self._reusable_states.clear()
        state = solver.create_state(self.objective)
        memory, step = StructMemory(state), self.config.bind_step(type(solver).step, state)
        return self._reusable_states.setdefault(key, ReusableState(step, memory, memory.save_snapshot()))

    def set_budgets(self, *budgets: Any) -> None:
        """Set the objective's iteration, row and time budgets."""
        # A custom solver can overwrite `row_budget`, which must not affect the next run on this engine.
        if budgets != self._budgets or budgets[1] != self.objective.row_budget:
            objective, self._budgets = self.objective, budgets
            objective.iteration_budget, objective.row_budget, objective.time_budget = budgets
            self.poll_during_steps()

    def poll_during_steps(self) -> None:
        config = self.config
        self.poll_limits(lambda: time.perf_counter() - config.block_start_time)

    def poll_limits(self, read_call_seconds: Callable[[], float]) -> None:
        """Abort a long call of `start` or `step` on Ctrl-C, or at the end of the time budget."""
        search, time_budget = self.search, self.objective.time_budget

        def check_limits() -> None:
            check_interrupt()
            if search.seconds + read_call_seconds() >= time_budget:
                raise TimeExhausted

        self.objective.poller.set_callback(check_limits)

    def configure_loop(self, **settings: Any) -> None:
        """Set those fields of `config` that differ from the previous run's."""
        if settings != self._settings:
            for name, value in settings.items() - self._settings.items():
                self.config.replace(name, value)
        self._settings = settings

    def count_rows(self, row_count: int) -> None:
        """Count the rows charged in all runs. After enough, compile for the shape, unless a `max_time` is set."""
        self._rows_before_specialising -= row_count
        if self._rows_before_specialising < 0 and self.objective.time_budget == np.inf:
            self.objective.specialise_kernels(may_compile=True)
            self._rows_before_specialising = np.inf

    def release(self) -> None:
        """Return the engine to its pool. Do not call this after an error, when a thread may still write to it."""
        if self._pool is not None:
            self._pool.append(self)


@functools.lru_cache(_POOLED_SHAPE_COUNT)
def _get_pool(architecture: Architecture, row_counts: tuple[int, int], needs: Needs, *_: object) -> list[Engine] | None:
    """Return the idle engines for a shape, or None if it is too large to keep."""
    row_elements = sum(row_counts) * (architecture.sizes[0] + architecture.sizes[-1])
    needs = resolve_needs(needs, architecture, row_counts[0])
    buffer_elements = architecture.size * (architecture.size if Needs.CURVATURE in needs else _BUFFER_VECTORS)
    if Needs.DUAL in needs:
        buffer_elements += estimate_dual_size(architecture, row_counts[0])
    return [] if max(row_elements, buffer_elements) <= _MAX_POOLED_ELEMENTS else None


def acquire_engine(problem: Problem, needs: Needs, signal: ErrorSignal, thread_count: int) -> Engine:
    """Return an engine that holds `problem`, for the calling thread alone. Its run state is undefined."""
    inputs = problem.training.inputs
    row_counts = len(inputs), len(problem.validation.inputs) if problem.validation else 0
    pool = _get_pool(problem.architecture, row_counts, needs, signal, inputs.dtype, thread_count)
    try:
        engine = (pool or []).pop()
    except IndexError:
        return Engine(problem, needs, signal, thread_count, pool)
    engine.load_problem(problem)
    return engine
