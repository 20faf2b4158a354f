"""The compiled training loop. For every solver, it steps, evaluates, records the history and checks stop conditions."""

import functools
from collections.abc import Callable

import numpy as np
from numba import types

from nbperc.jit.clock import read_clock
from nbperc.jit.compiler import njit
from nbperc.jit.inlining import njit_inline
from nbperc.jit.struct import BoundFunction, Struct
from nbperc.kernels.arrays import Array, copy_array, is_equal
from nbperc.network.objective import Objective
from nbperc.network.search import LOSS_PASSES
from nbperc.network.series import MAX_SERIES
from nbperc.training.stopping import COST_COLUMNS, NO_LIMIT, SLICE_SECONDS, StopReason, is_recorded

HISTORY_COLUMNS = *COST_COLUMNS, "loss", "validation_loss"
POLL_DELAY_SECONDS = 2 * SLICE_SECONDS  # Only a step that overruns its time slice is polled.

_HISTORY_BUFFER_ROWS = 2048
_BLOCK_SECONDS, _MAX_BLOCK_LENGTH = 1e-5, 64
_UNBLOCKED_SECONDS = 0.02  # This close to `max_time`, the clock is read after every iteration.
_get_step_signature = functools.cache(types.none)
_DIVERGENCE_RATIO = 1e6
# Steps that only repeat the cached evaluation cost no passes, so `max_passes` alone would never stop them.
_MAX_ZERO_COST_STEPS = 1000


class ImprovementTracker(Struct):
    """The minimum of a metric, and the last iteration at which the metric improved by more than the tolerance."""

    best_value: float
    best_iteration: int
    reference_value: float
    improved_iteration: int

    def __init__(self) -> None:
        super().__init__(best_value=np.inf, best_iteration=0, reference_value=np.inf, improved_iteration=0)

    @njit
    def record_value(self, value: float, iteration: int, tolerance: float, scale: float, count_increases: bool) -> bool:
        """Record `value`, and return whether it is a new minimum.

        An improvement is a decrease from `reference_value` of more than tolerance·max(value, tolerance·scale). With
        `count_increases`, for a solver that adapts its own objective, an increase of that size counts too.
        """
        improvement = abs(self.reference_value - value) if count_increases else self.reference_value - value
        if improvement > tolerance * max(value, tolerance * scale):
            self.reference_value, self.improved_iteration = value, iteration
            if count_increases:
                self.best_iteration = iteration
        if value < self.best_value:
            self.best_value, self.best_iteration = value, iteration
            return True
        return False


class TrainingProgress(Struct):
    """The state of a run. The metrics describe the latest weights, which may differ from `result_weights`."""

    def __init__(self, weights: Array) -> None:
        super().__init__(
            result_weights=weights.copy(),
            value=np.nan,
            loss=np.nan,
            validation_loss=np.nan,
            initial_loss=np.nan,
            training_tracker=ImprovementTracker(),
            validation_tracker=ImprovementTracker(),
            min_step_rows=0,  # The cost of the cheapest step, in rows.
            zero_cost_steps=0,  # The number of consecutive steps that charged nothing.
        )


class LoopConfig(Struct):
    """A solver's step, its stop conditions, and the history buffers of one time slice."""

    history_length: int
    block_start_time: float
    block_start_length: int
    evaluation_seconds: float
    validation_seconds: float

    def __init__(self, progress: TrainingProgress, objective: Objective) -> None:
        step_signature = _get_step_signature(objective._numba_type_)
        super().__init__(
            step=BoundFunction(step_signature),
            progress=progress,
            history=np.empty((_HISTORY_BUFFER_ROWS, len(HISTORY_COLUMNS))),
            series_history=np.full((_HISTORY_BUFFER_ROWS, MAX_SERIES), np.nan),
            history_length=0,
            # The clock is read once for each block of iterations. The loop's own evaluations are timed in its first.
            block_start_time=0.0,
            block_start_length=0,
            evaluation_seconds=0.0,
            validation_seconds=0.0,
            constant_value=0.0,
            constant_loss=0.0,
            target_loss=-np.inf,
            tolerance=0.0,
            max_iteration=NO_LIMIT,
            # Each stall limit is a number of iterations without improvement.
            training_stall_limit=NO_LIMIT,
            validation_stall_limit=NO_LIMIT,
            handover_stall_limit=NO_LIMIT,
            handover_iteration=NO_LIMIT,
            early_stopping=False,
            keep_training_best=False,
            has_adaptive_objective=False,
        )
        vars(self)["_step_signature"] = step_signature

    def bind_step(self, step: Callable, state: Struct) -> BoundFunction:
        """Return a value for the field `step`."""
        return BoundFunction(self._step_signature, step, state)


@njit
def _start_timer() -> float:
    """Return the current time plus the duration of one clock reading, which the measured interval must exclude."""
    earlier_time = read_clock()
    return 2 * read_clock() - earlier_time


@njit_inline
def _evaluate_weights(config: LoopConfig, objective: Objective, is_timed: bool) -> None:
    """Update the metrics in `progress`, without charging the solver passes or seconds.

    A solver whose last request was a gradient will request the gradient at these weights next. Except in the last
    iteration, it is therefore computed now, and its passes and seconds are charged on that request.
    """
    progress, weights, search = config.progress, objective.weights, objective.search
    if search.cached_index == search.observed_index or not is_equal(weights, search.get_point(search.cached_index)):
        start_time = _start_timer() if is_timed else 0.0
        passes = LOSS_PASSES if search.iteration >= config.max_iteration else search.last_request_passes
        objective.evaluate_and_cache(weights, passes)
        if is_timed:
            config.evaluation_seconds = max(0.0, read_clock() - start_time)
        search.charged_passes, search.uncharged_seconds = 0, config.evaluation_seconds
        search.seconds_correction -= config.evaluation_seconds
    search.observed_index = search.cached_index
    progress.value, progress.loss = search.value, search.loss
    if objective.validation_row_count:
        start_time = _start_timer() if is_timed else 0.0
        progress.validation_loss = objective.compute_validation_loss(weights)
        if is_timed:
            config.validation_seconds = max(0.0, read_clock() - start_time)
        search.seconds_correction -= config.validation_seconds


@njit_inline
def observe_weights(config: LoopConfig, objective: Objective, is_timed: bool) -> None:
    """Evaluate the current weights, update the improvement trackers, and append to the history."""
    progress, weights, search = config.progress, objective.weights, objective.search
    iteration = search.iteration
    if not is_equal(weights, search.get_point(search.observed_index)):
        _evaluate_weights(config, objective, is_timed)
    if np.isnan(progress.initial_loss):
        progress.initial_loss = progress.loss

    is_training_best = progress.training_tracker.record_value(
        progress.value, iteration, config.tolerance, config.constant_value, config.has_adaptive_objective
    )
    is_validation_best = progress.validation_tracker.record_value(
        progress.validation_loss, iteration, config.tolerance, config.constant_loss, False
    )
    should_keep = is_validation_best if config.early_stopping else (is_training_best and config.keep_training_best)
    if should_keep:
        copy_array(progress.result_weights, weights)

    if is_recorded(iteration):
        history, row, series = config.history, np.uint64(config.history_length), search.series
        history[row, 0], history[row, 1] = iteration, search.rows_charged / objective.rows
        history[row, 2], history[row, 3], history[row, 4] = search.seconds, progress.loss, progress.validation_loss
        for index in range(series.count):
            config.series_history[row, index], series.values[index] = series.values[index], np.nan
        config.history_length += 1


@njit_inline
def check_stop_conditions(config: LoopConfig, objective: Objective) -> int:
    """Return the value of the first `StopReason` that applies."""
    progress, iteration = config.progress, objective.search.iteration
    max_loss = _DIVERGENCE_RATIO * (max(progress.initial_loss, config.constant_loss) or 1.0)
    if not (np.isfinite(progress.value) and np.isfinite(progress.loss) and progress.loss <= max_loss):
        return StopReason.DIVERGED.value
    if progress.loss <= config.target_loss:
        return StopReason.TARGET.value
    if (
        iteration >= config.handover_iteration
        or iteration - progress.training_tracker.best_iteration >= config.handover_stall_limit
    ):
        return StopReason.HANDOVER.value
    if iteration - progress.validation_tracker.improved_iteration >= config.validation_stall_limit:
        return StopReason.VALIDATION.value
    if iteration - progress.training_tracker.improved_iteration >= config.training_stall_limit:
        return StopReason.CONVERGED.value
    if iteration >= config.max_iteration:
        return StopReason.MAX_ITER.value
    if progress.min_step_rows > objective.row_budget - objective.search.rows_charged:
        return StopReason.MAX_PASSES.value
    if objective.search.seconds >= objective.time_budget:
        return StopReason.MAX_TIME.value
    if (
        progress.zero_cost_steps >= _MAX_ZERO_COST_STEPS
        and config.max_iteration == NO_LIMIT
        and objective.time_budget == np.inf
    ):
        return StopReason.STALLED.value
    return StopReason.RUNNING.value


@njit
def initialise_run(config: LoopConfig, objective: Objective, random_seed: int, initial_weights: Array) -> None:
    """Seed the run and draw its weights, which `initial_weights` replace unless they are empty."""
    objective.random.seed = random_seed
    objective.draw_weights(objective.random, objective.weights)
    if len(initial_weights):
        copy_array(objective.weights, initial_weights)
    copy_array(config.progress.result_weights, objective.weights)


@njit
def read_results(config: LoopConfig, objective: Objective, keep_latest: bool) -> tuple:
    """Return the costs, the latest metrics, whether any exist, and `uses_progress`, faster than Python can read them.

    With `keep_latest`, the weights that were observed last become the result.
    """
    progress, search = config.progress, objective.search
    has_observed = not np.isnan(progress.initial_loss)
    if keep_latest and has_observed:
        copy_array(progress.result_weights, search.get_point(search.observed_index))
    metrics = progress.value, progress.loss, progress.validation_loss
    return search.iteration, search.rows_charged, search.seconds, metrics, has_observed, search.uses_progress


@njit
def charge_block_seconds(config: LoopConfig, objective: Objective) -> float:
    """End a block: charge its seconds, and spread them evenly over its history rows. Return its elapsed time."""
    search, now = objective.search, read_clock()
    elapsed_seconds = now - config.block_start_time
    charged_seconds = max(0.0, elapsed_seconds + search.seconds_correction)
    row_seconds = charged_seconds / max(1, config.history_length - config.block_start_length)
    search.seconds += charged_seconds
    for row in range(config.block_start_length, config.history_length):
        seconds = search.seconds - (config.history_length - 1 - row) * row_seconds
        config.history[row, 2] = max(config.history[row, 2], seconds)  # Rounding must not make the column decrease.
    config.block_start_time, config.block_start_length, search.seconds_correction = now, config.history_length, 0.0
    return elapsed_seconds


@njit
def run_iterations(config: LoopConfig, objective: Objective, slice_seconds: float) -> int:
    """Iterate until a stop condition holds, `slice_seconds` elapse, or the history buffer is full.

    Return the value of a `StopReason`, which is `RUNNING` in the last two cases.
    """
    progress, search = config.progress, objective.search
    config.history_length = 0
    if np.isnan(progress.initial_loss):
        observe_weights(config, objective, True)
    config.block_start_time, config.block_start_length = read_clock(), config.history_length
    search.seconds_correction = 0.0
    deadline = config.block_start_time + slice_seconds
    objective.poller.next_poll_time = config.block_start_time + POLL_DELAY_SECONDS
    block_length = 1
    while True:
        stop_reason = check_stop_conditions(config, objective)
        is_buffer_full = config.history_length + block_length > _HISTORY_BUFFER_ROWS
        if stop_reason != StopReason.RUNNING.value or config.block_start_time > deadline or is_buffer_full:
            return stop_reason
        for index in range(block_length):
            rows_before_step = search.rows_charged
            config.step(objective)
            step_rows = search.rows_charged - rows_before_step
            progress.min_step_rows = min(progress.min_step_rows or step_rows, step_rows)
            progress.zero_cost_steps = 0 if step_rows else progress.zero_cost_steps + 1
            search.iteration += 1
            observe_weights(config, objective, index == 0)
            if check_stop_conditions(config, objective) != StopReason.RUNNING.value:
                break
        is_short = charge_block_seconds(config, objective) < _BLOCK_SECONDS
        block_length = min(2 * block_length, _MAX_BLOCK_LENGTH) if is_short else (block_length + 1) // 2
        if search.seconds + _UNBLOCKED_SECONDS > objective.time_budget:
            block_length = 1
