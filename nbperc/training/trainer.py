"""The Python driver of the compiled loop. It runs each phase of a solver in short time slices, and can be resumed."""

import contextlib
import copy
import functools
import math
import time
from collections.abc import Callable

import numpy as np

from nbperc.jit.snapshot import StructMemory
from nbperc.jit.stopwatch import Stopwatch
from nbperc.jit.struct import BoundFunction
from nbperc.kernels.arrays import Array
from nbperc.kernels.random import Random
from nbperc.network.needs import Needs
from nbperc.network.objective import BudgetExhausted
from nbperc.network.problem import Problem
from nbperc.network.search import SearchState
from nbperc.network.tile import ErrorSignal
from nbperc.parallel.blas import limit_blas_threads
from nbperc.parallel.thread_pool import check_interrupt
from nbperc.solvers.base import Solver, Stalled, State
from nbperc.solvers.custom import locate_solver_errors
from nbperc.solvers.python_solver import PythonSolver
from nbperc.training import loop
from nbperc.training.engine import Engine, ReusableState, TimeExhausted, acquire_engine
from nbperc.training.history import History
from nbperc.training.stopping import NO_LIMIT, SLICE_SECONDS, StopReason, TrainingLimits
lazy from nbperc.training.python_driver import run_python_solver

type _ProgressCallback = Callable[[], None] | None


_ABORT_REASONS: dict[type[Exception], StopReason] = {
    BudgetExhausted: StopReason.MAX_PASSES,
    Stalled: StopReason.STALLED,
    TimeExhausted: StopReason.MAX_TIME,
}
_STOP_REASONS = {reason.value: reason for reason in StopReason}


class Trainer:
    """The resumable state of one run. It references no training data, and can be copied and pickled.

    Attributes
    ----------
    weights : ndarray
        The weights that the fit returns. Before the first call to `run`, the given initial weights or else empty.
    value, loss, validation_loss : float
        The metrics of `weights` after the last call to `run`.
    latest_loss : float
        The loss of the latest iteration, which may differ from `loss`.
    iteration, rows_charged, seconds : number
        The cost so far.
    uses_progress : bool
        Whether the solver's schedule depends on the budget.
    constant_target_error : float
        The validation MSE of targets that were constant in training. The estimator sets it.
    """

    weights: Array = np.empty(0)
    value = loss = validation_loss = latest_loss = math.nan
    iteration = rows_charged = phase_index = phase_start_iteration = 0
    seconds = constant_target_error = 0.0
    uses_progress = tracks_diversity = False
    stop_reason = StopReason.RUNNING
    solver_state: State | None = None  # None before `start`, and if the engine owns the state.
    _state_snapshot: Array | None = None  # The contents of a state that the engine owns.
    _snapshot: Array | None = None  # The engine's own state at the end of the last phase.
    _last_call: tuple[Solver, bool] | None = None  # The solver and `early_stopping` of the last call to `run`.

    def __init__(self, problem: Problem, seed: int, stream: int = 0, initial_weights: Array | None = None) -> None:
        self.row_count = len(problem.training)
        self.history = History()
        self._random_seed = _derive_random_seed(seed, stream)
        if initial_weights is not None:
            self.weights = initial_weights

    @property
    def passes(self) -> float:
        return self.rows_charged / self.row_count

    def get_history_table(self) -> Array:
        """Return the history, with the columns `HISTORY_COLUMNS`. It always includes the latest iteration."""
        return self.history.get_table()

    def get_series(self) -> dict[str, Array]:
        """Return the (passes, value) points of each recorded series."""
        passes, columns = self.get_history_table()[:, 1], self.history.get_series_columns()
        points = {name: np.column_stack([passes, values])[values == values] for name, values in columns.items()}
        return {name: series for name, series in points.items() if len(series)}

    def run(
        self,
        problem: Problem,
        solver: Solver,
        limits: TrainingLimits,
        thread_count: int,
        report_progress: _ProgressCallback = None,
    ) -> None:
        """Train until a stop condition holds. `limits` are counted from the start of this call."""
        phases = solver.get_phases()
        if self._last_call:
            self._prepare_resume(problem, solver, limits)
        self._last_call = solver, limits.early_stopping
        budgets = limits.get_cumulative_budgets(self.iteration, self.rows_charged, self.seconds, self.row_count)
        while True:
            phase = phases[self.phase_index]
            is_last_phase = self.phase_index == len(phases) - 1
            engine = acquire_engine(problem, phase.needs, phase.get_error_signal(), thread_count)
            self._load_state(engine, phase)
            self._configure_engine(engine, problem, phase, limits, budgets, is_last_phase)
            if reusable := engine.get_reusable_state(phase):
                snapshot = self._state_snapshot
                reusable.memory.restore_snapshot(reusable.initial_snapshot if snapshot is None else snapshot)
            try:
                if reusable:
                    self._run_steps(engine, reusable.step, report_progress)
                elif isinstance(phase, PythonSolver):
                    self._run_python_phase(engine, problem, phase, report_progress)
                else:
                    self._run_phase(engine, phase, report_progress)
            except KeyboardInterrupt:
                self.stop_reason = StopReason.INTERRUPTED
                self._store_state(engine, reusable, limits, can_reuse_metrics=False)
                raise
            has_started = bool(reusable or self.solver_state)
            # Fitness values are summed in a different order, so they can differ in the last bit.
            self._store_state(engine, reusable, limits, has_started and Needs.FITNESS not in phases[0].needs)
            if is_last_phase or not (has_started and self.stop_reason in (StopReason.HANDOVER, StopReason.STALLED)):
                engine.release()
                return
            self._start_next_phase(engine)
            engine.release()

    def _load_state(self, engine: Engine, phase: Solver) -> None:
        """Restore the snapshot, or start from the seed if there is none."""
        if self._snapshot is not None:
            engine.memory.restore_snapshot(self._snapshot)
            return
        engine.memory.restore_snapshot(engine.initial_snapshot)
        loop.initialise_run(engine.config, engine.objective, self._random_seed, self.weights)
        if self.tracks_diversity and Needs.FITNESS in phase.needs:
            engine.search.series.track_diversity()
        if self.rows_charged or self.seconds:  # The cost of trials.
            engine.search.rows_charged, engine.search.seconds = self.rows_charged, self.seconds

    def _configure_engine(
        self,
        engine: Engine,
        problem: Problem,
        phase: Solver,
        limits: TrainingLimits,
        budgets: tuple[int, int, float],
        is_last_phase: bool,
    ) -> None:
        stall_limit = handover_stall_limit = handover_iteration = NO_LIMIT
        if is_last_phase:
            stall_limit = min(NO_LIMIT, limits.n_iter_no_change or phase.patience)
        else:
            phase_iterations, handover_stall_limit = phase.get_handover_limits()
            handover_iteration = min(NO_LIMIT, self.phase_start_iteration + phase_iterations)
        max_iteration, row_budget, time_budget = budgets
        engine.set_budgets(min(max_iteration, handover_iteration), row_budget, time_budget)
        constant_value, constant_loss = problem.constant_loss
        engine.configure_loop(
            constant_value=constant_value,
            constant_loss=constant_loss,
            target_loss=-math.inf if limits.target_loss is None else limits.target_loss,
            tolerance=limits.tolerance or 0.0,
            max_iteration=max_iteration,
            training_stall_limit=NO_LIMIT if limits.tolerance is None else stall_limit,
            validation_stall_limit=stall_limit if limits.early_stopping else NO_LIMIT,
            handover_stall_limit=handover_stall_limit,
            handover_iteration=handover_iteration,
            early_stopping=limits.early_stopping,
            keep_training_best=self.phase_index > 0,  # A refinement phase must not return worse than its input.
            has_adaptive_objective=phase.has_adaptive_objective,
        )

    def _run_phase(self, engine: Engine, phase: Solver, report_progress: _ProgressCallback) -> None:
        with (
            limit_blas_threads() if Needs.LAPACK in phase.needs else contextlib.nullcontext(),
            locate_solver_errors(phase, lambda: self.solver_state, engine.objective),
        ):
            self.solver_state = self.solver_state or self._start_solver(engine, phase)
            if self.solver_state:
                step = engine.config.bind_step(type(phase).step, self.solver_state)
                self._run_steps(engine, step, report_progress)
                engine.config.step = engine.null_step  # An idle engine must not keep a large state alive.

    def _run_steps(self, engine: Engine, step: BoundFunction, report_progress: _ProgressCallback) -> None:
        objective = engine.objective
        if engine.config.step is not step:
            engine.config.step = step
        self.stop_reason = StopReason.RUNNING
        if serial_seconds := objective.serial_start_seconds:
            self._run_slice(engine, serial_seconds, report_progress)
        if self.stop_reason == StopReason.RUNNING:
            with objective.start_worker_threads() if objective.scheduler.size > 1 else contextlib.nullcontext():
                while self.stop_reason == StopReason.RUNNING:
                    self._run_slice(engine, SLICE_SECONDS, report_progress)

    def _run_python_phase(
        self, engine: Engine, problem: Problem, phase: PythonSolver, report_progress: _ProgressCallback
    ) -> None:
        def end_slice() -> None:
            self.history.take_rows(engine.config, engine.search.series)
            self._report_progress(engine, report_progress)

        with locate_solver_errors(phase, lambda: self.solver_state, engine.objective):
            self.solver_state = State()  # `minimize` keeps no state: a warm start calls it again.
            self.stop_reason = run_python_solver(phase, engine, problem.architecture, end_slice)
        engine.poll_during_steps()

    def _start_solver(self, engine: Engine, phase: Solver) -> State | None:
        """Run and time `start`. Return the solver's state, or None if a limit or `Stalled` aborted `start`."""
        objective, search, solver = engine.objective, engine.search, copy.copy(phase)
        solver.configure_objective(objective)
        objective.poller.next_poll_time = time.perf_counter() + loop.POLL_DELAY_SECONDS
        stopwatch = Stopwatch()
        engine.poll_limits(stopwatch.read_seconds)
        try:
            solver.start(objective)
        except (BudgetExhausted, Stalled, TimeExhausted) as exception:
            self.stop_reason = _get_abort_reason(exception)
            result_weights = engine.progress.result_weights
            if objective.compute_metrics(objective.weights)[0] < objective.compute_metrics(result_weights)[0]:
                result_weights[:] = objective.weights
            objective.weights = result_weights
            return None
        finally:
            search.seconds += stopwatch.read_seconds() + search.seconds_correction
            engine.poll_during_steps()
        return solver.collect_state(objective)

    def _run_slice(self, engine: Engine, seconds: float, report_progress: _ProgressCallback) -> None:
        objective, config, search = engine.objective, engine.config, engine.search
        check_interrupt()
        initial_rows = search.rows_charged
        try:
            self.stop_reason = _STOP_REASONS[loop.run_iterations(config, objective, seconds)]
        except (BudgetExhausted, Stalled, TimeExhausted) as exception:
            self.stop_reason = _get_abort_reason(exception)
            loop.charge_block_seconds(config, objective)
            is_timeout = self.stop_reason == StopReason.MAX_TIME
            if is_timeout and objective.compute_metrics(objective.weights)[0] < engine.progress.value:
                search.iteration += 1  # An incomplete step that has lowered the value counts.
                loop.observe_weights(config, objective, False)
            objective.weights = _get_observed_weights(search)  # Discard the incomplete step otherwise.
        except KeyboardInterrupt:
            if not math.isnan(engine.progress.initial_loss):
                objective.weights = _get_observed_weights(search)
            raise
        finally:
            self.history.take_rows(config, search.series)
        engine.count_rows(search.rows_charged - initial_rows)
        self._report_progress(engine, report_progress)

    def _report_progress(self, engine: Engine, report_progress: _ProgressCallback) -> None:
        if report_progress:
            search = engine.search
            self.iteration, self.rows_charged, self.seconds = search.iteration, search.rows_charged, search.seconds
            self.latest_loss = engine.progress.loss
            report_progress()

    def _store_state(
        self, engine: Engine, reusable: ReusableState | None, limits: TrainingLimits, can_reuse_metrics: bool
    ) -> None:
        """Copy the results out of the engine."""
        keep_latest = not (limits.early_stopping or self.phase_index)
        results = loop.read_results(engine.config, engine.objective, keep_latest)
        self.iteration, self.rows_charged, self.seconds, latest_metrics, has_observed, self.uses_progress = results
        self.weights = engine.progress.result_weights.copy()
        is_latest = keep_latest and has_observed and can_reuse_metrics
        metrics = latest_metrics if is_latest else engine.objective.compute_metrics(self.weights)
        self.value, self.loss, self.validation_loss = metrics
        # After a KeyboardInterrupt, the loop may not have evaluated any weights yet.
        _, self.latest_loss, validation_loss = latest_metrics if has_observed else metrics
        self.history.last_row = self.iteration, self.passes, self.seconds, self.latest_loss, validation_loss
        self._snapshot = engine.memory.save_snapshot()
        self._state_snapshot = reusable.memory.save_snapshot() if reusable else None

    def _start_next_phase(self, engine: Engine) -> None:
        progress = engine.progress
        progress.min_step_rows = progress.zero_cost_steps = 0
        progress.training_tracker.best_value = progress.value
        engine.search.seconds_correction = 0.0
        self._start_phase(engine, self.phase_index + 1)

    def _start_phase(self, engine: Engine, phase_index: int) -> None:
        self.phase_index, self.phase_start_iteration = phase_index, self.iteration
        self.solver_state = self._state_snapshot = None
        self._reset_stall_counters(engine)

    def _reset_stall_counters(self, engine: Engine) -> None:
        for tracker in (engine.progress.training_tracker, engine.progress.validation_tracker):
            tracker.best_iteration = tracker.improved_iteration = self.iteration
        self._snapshot = engine.memory.save_snapshot()

    def _prepare_resume(self, problem: Problem, solver: Solver, limits: TrainingLimits) -> None:
        """Keep the solver's state if the problem and the solver are unchanged; otherwise restart it from `weights`."""
        if self._snapshot is None:
            return
        engine = acquire_engine(problem, Needs(0), ErrorSignal(), 1)
        engine.memory.restore_snapshot(self._snapshot)
        search = engine.search
        value, _, validation_loss = engine.objective.compute_metrics(self.weights)
        previous = self._last_call, self.row_count, self.value, self.validation_loss
        current = (solver, limits.early_stopping), len(problem.training), value, validation_loss
        if repr(previous) != repr(current):  # With repr, NaN equals NaN.
            self.rows_charged, self.row_count = round(self.passes * len(problem.training)), len(problem.training)
            carried_over = StructMemory(search.random, search.series)
            snapshot, free_mask = carried_over.save_snapshot(), search.free_mask.copy()
            engine.memory.restore_snapshot(engine.initial_snapshot)
            carried_over.restore_snapshot(snapshot)
            search.weights = engine.progress.result_weights = self.weights
            search.free_mask = free_mask
            search.iteration, search.rows_charged, search.seconds = self.iteration, self.rows_charged, self.seconds
            self.history.drop_iteration(self.iteration)  # The loop records it again with the new problem.
            self._start_phase(engine, 0)
        elif self.stop_reason in (StopReason.CONVERGED, StopReason.VALIDATION):
            self._reset_stall_counters(engine)
        engine.release()


@functools.lru_cache(4096)
def _derive_random_seed(seed: int, stream: int) -> int:
    return Random(seed, stream).seed


def _get_observed_weights(search: SearchState) -> Array:
    return search.points[search.observed_index]


def _get_abort_reason(exception: Exception) -> StopReason:
    return next(reason for error_type, reason in _ABORT_REASONS.items() if isinstance(exception, error_type))
