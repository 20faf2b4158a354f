"""The training loop of all perceptrons: row order, limits, history and timing.

A binary problem has one output unit. A multiclass problem has one unit per class, trained one-vs-rest. Cost is counted
in dot products of a row with a weight vector, so one pass costs row_count × unit_count.
"""

import enum
from typing import Any, ClassVar

import numpy as np

from nbperc.jit.clock import read_clock
from nbperc.jit.compiler import njit
from nbperc.jit.inlining import compile_for_module, njit_inline
from nbperc.jit.struct import Struct
from nbperc.kernels.arrays import Array
from nbperc.kernels.random import Random
from nbperc.parallel.thread_pool import check_interrupt
from nbperc.training.stopping import COST_COLUMNS, NO_LIMIT, SLICE_SECONDS, StopReason, TrainingLimits, is_recorded

HISTORY_COLUMNS = *COST_COLUMNS, "mistakes"
PREFETCH_DISTANCE = 8  # In rows. Arrays of row indices have this much padding.

_HISTORY_BUFFER_ROWS = 2048
# All units process one block of rows while it is in the CPU cache. The clock is read only between blocks, so the
# arithmetic per block is bounded too.
_MAX_BLOCK_ENTRIES = 2**14
_MAX_BLOCK_OPERATIONS = 1e8
_PREFETCH_THRESHOLD_ENTRIES = 2**16  # A smaller matrix stays in the CPU cache.
_SIGNS = np.array([-1.0, 1.0])
_UNUSED_RANDOM = Random(0)  # Gives `LoopState.random` its type when the order is sequential.


class RowOrder(enum.IntEnum):
    SEQUENTIAL = enum.auto()
    SHUFFLED = enum.auto()
    WITH_REPLACEMENT = enum.auto()


@njit_inline
def get_label_sign(class_indices: Array, unit: int, row: int) -> float:
    """Return the one-vs-rest label y: +1 if `class_indices[row]` equals `unit`, otherwise −1."""
    return _SIGNS[np.uint64(class_indices[np.uint64(row)] == unit)]  # A lookup avoids an unpredictable branch.


@njit
def draw_row_order(row_indices: Array, row_order: int, random: Random) -> None:
    """Overwrite `row_indices` with the order of the next epoch. `row_order` is the value of a `RowOrder`."""
    if row_order == RowOrder.SHUFFLED.value:
        random.position += 1  # Consume one draw per row, although the shuffle needs none for the first row.
        random.shuffle(row_indices)
    elif row_order == RowOrder.WITH_REPLACEMENT.value:
        for i in range(len(row_indices)):
            row_indices[i] = random.integer(len(row_indices))


def _run_time_slice(rule: UpdateRule, rows: Any, state: LoopState) -> int:
    """Process blocks of rows, and return the value of a `StopReason`. It is compiled once per `UpdateRule` subclass.

    `RUNNING` means that the time slice has ended or a buffer is full, so the caller must call again.
    """
    row_indices, class_indices = state.row_indices, state.class_indices
    unit_count, row_count = len(rule.is_converged), state.row_count
    start_time = read_clock() - state.seconds
    state.history_length = 0
    slice_deadline = state.seconds + SLICE_SECONDS
    while True:
        rows_in_budget = (state.max_cost - state.cost) / (rule.max_row_cost * state.active_unit_count)
        block_start = state.epoch_offset % row_count
        block_length = int(min(min(state.block_size, row_count - block_start), rows_in_budget))
        if block_length < 1:
            return StopReason.MAX_PASSES.value
        if block_start == 0:
            draw_row_order(row_indices[:row_count], state.row_order, state.random)
            state.epoch_count += 1
            state.epoch_mistake_count = 0

        should_prefetch, epoch_start_step = state.should_prefetch, state.step_count - block_start
        for unit in range(unit_count):
            if rule.is_converged[unit]:
                continue
            mistake_count = update_count = 0
            for i in range(block_start, block_start + block_length):
                if should_prefetch:
                    rows.prefetch_entries(row_indices[np.uint64(i + PREFETCH_DISTANCE)])
                row = row_indices[np.uint64(i)]
                y = get_label_sign(class_indices, unit, row)
                is_mistake, is_updated = rule.process_row(rows, unit, row, y, epoch_start_step + i)
                mistake_count += is_mistake
                update_count += is_updated
            state.epoch_mistake_count += mistake_count
            state.update_count += update_count
            state.epoch_update_counts[unit] += update_count
            state.cost += block_length * rule.row_cost + update_count * rule.update_cost + rule.extra_cost
            rule.extra_cost = 0.0
            should_prefetch = False  # The first unit has loaded the block into the cache.
        state.epoch_offset = block_start + block_length
        state.step_count += block_length
        state.seconds = read_clock() - start_time

        if state.epoch_offset == row_count:
            state.active_unit_count = 0
            for unit in range(unit_count):
                rule.is_converged[unit] |= rule.stops_without_updates and state.epoch_update_counts[unit] == 0
                state.active_unit_count += not rule.is_converged[unit]
                state.epoch_update_counts[unit] = 0
            state.is_last_epoch_mistake_free = state.epoch_mistake_count == 0
            if state.active_unit_count == 0:
                return StopReason.CONVERGED.value
            if state.epoch_count >= state.max_epochs:
                return StopReason.MAX_ITER.value
            if is_recorded(state.epoch_count):
                record = state.history[state.history_length]
                record[0] = state.epoch_count
                record[1] = state.cost / (row_count * unit_count)
                record[2] = state.seconds
                record[3] = state.epoch_mistake_count
                state.history_length += 1
        if state.seconds >= state.max_seconds:
            return StopReason.MAX_TIME.value
        if (
            state.seconds > slice_deadline
            or state.history_length == len(state.history)
            or rule.free_log_slots < state.block_size * unit_count
        ):
            return StopReason.RUNNING.value


class UpdateRule(Struct):
    """The state of an online update rule, for all units.

    A subclass defines the compiled method `process_row(rows, unit, row, y, step)`, which returns `(is_mistake,
    is_updated)`. The label `y` is ±1, and `step` is the number of rows processed before this one.

    Attributes
    ----------
    weights : ndarray
        The running weights, one row per unit.
    row_cost, update_cost : float
        The cost of processing a row, and the additional cost of an update, in dot products.
    extra_cost : float
        Any other cost. The rule adds to it, and the loop resets it after each block.
    max_row_cost : float
        An upper bound on the total cost of one row. It guarantees that `max_passes` is never exceeded.
    is_converged : ndarray of bool
        Whether each unit has finished training.
    stops_without_updates : bool
        Whether a unit converges after an epoch without an update.
    free_log_slots : int
        The remaining capacity of the update log, for a rule that has one.
    """

    run_time_slice: ClassVar[Any]
    free_log_slots: int

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        # `process_row` is inlined into the loop, so the loop's cache key must cover the subclass's source.
        cls.run_time_slice = compile_for_module(_run_time_slice, cls.__module__)

    def __init__(self, weights: Array, row_cost: float = 1.0, update_cost: float = 1.0, **fields: Any) -> None:
        defaults = {
            "is_converged": np.zeros(len(weights), np.bool_),
            "stops_without_updates": True,
            "max_row_cost": float(row_cost + update_cost),
            "extra_cost": 0.0,
            "free_log_slots": NO_LIMIT,
        }
        super().__init__(weights=weights, row_cost=float(row_cost), update_cost=float(update_cost), **defaults | fields)

    def get_prediction_weights(self, step_count: int) -> Array:
        """Return the weights of the fitted model after `step_count` rows."""
        return self.weights

    def flush_log(self) -> None:
        """Empty the update log, if there is one, and reset `free_log_slots`. Called before each time slice."""


class LoopState(Struct):
    """The progress and the limits of one call to `fit` or `partial_fit`. `step_count` includes earlier calls."""

    history_length: int

    def __init__(
        self,
        rule: UpdateRule,
        rows: Any,
        class_indices: Array,
        row_order: RowOrder,
        seed: tuple[int, int],
        step_count: int,
        limits: TrainingLimits,
    ) -> None:
        unit_count, row_count = len(rule.is_converged), len(class_indices)
        row_indices = np.arange(row_count + PREFETCH_DISTANCE)
        row_indices[row_count:] = 0
        block_entries = min(_MAX_BLOCK_ENTRIES, _MAX_BLOCK_OPERATIONS / (rule.max_row_cost * unit_count))
        super().__init__(
            class_indices=class_indices,
            row_indices=row_indices,
            row_order=row_order.value,
            random=_UNUSED_RANDOM if row_order == RowOrder.SEQUENTIAL else Random(*seed),
            row_count=row_count,
            block_size=max(1, min(int(block_entries / rows.entries_per_row), rule.free_log_slots // unit_count)),
            should_prefetch=bool(row_count * rows.entries_per_row > _PREFETCH_THRESHOLD_ENTRIES),
            active_unit_count=unit_count,
            epoch_offset=0,
            step_count=step_count,
            epoch_count=0,
            epoch_mistake_count=0,
            is_last_epoch_mistake_free=False,
            epoch_update_counts=np.zeros(unit_count, np.int64),
            update_count=0,
            cost=0.0,
            seconds=0.0,
            max_epochs=min(limits.iterations or NO_LIMIT, NO_LIMIT),
            max_cost=(limits.passes or np.inf) * row_count * unit_count,
            max_seconds=limits.seconds or np.inf,
            history=np.empty((_HISTORY_BUFFER_ROWS, len(HISTORY_COLUMNS))),
            history_length=0,
        )

    def run_epochs(self, rule: UpdateRule, rows: Any) -> tuple[StopReason, Array]:
        """Train until a stop condition holds, and return the stop reason and the history.

        The last history record may cover a partial epoch. Once the first epoch has started, a KeyboardInterrupt is
        returned as `StopReason.INTERRUPTED`.
        """
        stop_reason, history_chunks = StopReason.RUNNING, []
        while stop_reason == StopReason.RUNNING:
            try:
                check_interrupt()
                rule.flush_log()
                stop_reason = StopReason(rule.run_time_slice(rows, self))
            except KeyboardInterrupt:
                if not self.epoch_count:
                    raise
                stop_reason = StopReason.INTERRUPTED
            if self.history_length:
                history_chunks.append(self.history[: self.history_length].copy())
                self.history_length = 0
        passes = self.cost / (self.row_count * len(rule.is_converged))
        final_record = self.epoch_count, passes, self.seconds, self.epoch_mistake_count
        if history_chunks and history_chunks[-1][-1, 0] == self.epoch_count:  # `final_record` supersedes it.
            history_chunks[-1] = history_chunks[-1][:-1]
        return stop_reason, np.concatenate([*history_chunks, [final_record]])
