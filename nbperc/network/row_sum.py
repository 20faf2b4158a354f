"""Parallel sums over rows. The grouping depends only on the shape, so every thread count gives the same bits."""

import contextlib
from collections.abc import Callable

import numpy as np
from numba import types

from nbperc.jit.clock import read_clock
from nbperc.jit.compiler import njit
from nbperc.jit.processor import allocate_aligned
from nbperc.jit.struct import BoundFunction, Struct
from nbperc.jit.struct_lowering import cast_to_struct, get_struct_address
from nbperc.jit.views import cast_to_array, make_view
from nbperc.kernels.arrays import VECTOR_TYPE, Array, add_scaled, fill_array
from nbperc.network.tile import LOAD_WEIGHTS_SIGNATURE, LOSS_SUMS_TYPE, TILE_STRIPS, Network
from nbperc.parallel.spin_pool import SpinWorkerPool

_SUM_RANGE_SIGNATURE = LOSS_SUMS_TYPE(types.int64, types.int64, types.int64, VECTOR_TYPE, types.float64)

_MAX_GROUPS = 64
_MIN_GROUP_MULTIPLICATIONS = 12_000  # Below this, dispatching a group to another thread costs more than it saves.
_MAX_PARTIAL_SUMS = 2**24
# More tasks than workers balance the load between unequal cores. With this many rows in a task, transferring its
# partial sums between cores costs little.
_MIN_TASK_ROWS = 400


@njit
def _count_groups(row_count: int, multiplications_per_row: int, max_groups: int) -> int:
    """Return a power of two near √row_count / 4. Adding one group's partial sums costs as much as 20 rows."""
    group_count = 1
    while (
        2 * group_count <= max_groups
        and row_count > 64 * group_count * group_count - 24
        and row_count * multiplications_per_row >= 2 * group_count * _MIN_GROUP_MULTIPLICATIONS
    ):
        group_count *= 2
    return group_count


def get_max_groups(vector_length: int) -> int:
    """Return the group limit that bounds the memory of the partial sums, which take `vector_length` per group."""
    return min(_MAX_GROUPS, max(2, _MAX_PARTIAL_SUMS // max(vector_length, 1)))


class RowSum(Struct):
    """A reduction over rows, to be computed by `sum_rows`.

    Parameters
    ----------
    sum_range : callable
        The range function. `sum_range(data, worker, start, stop, vector, limit)` returns two scalar sums over rows
        start:stop, and adds their vector sum to `vector`. It may stop early once the first sum exceeds `limit`.
    data : Struct
        The first argument of `sum_range`. It must have a `network` field.
    row_count : int
        The number of rows.
    vector_length : int
        The maximum length of `vector`.
    multiplications_per_row : int
        The estimated cost of a row, which determines the number of groups.
    """

    def __init__(
        self,
        sum_range: Callable | None = None,
        data: Struct | None = None,
        row_count: int = 0,
        vector_length: int = 0,
        multiplications_per_row: int = 0,
    ) -> None:
        network: Network | None = None if data is None else data.network
        max_groups = get_max_groups(max(vector_length, multiplications_per_row))
        group_count = _count_groups(row_count, multiplications_per_row, max_groups) if row_count else 1
        super().__init__(
            load_weights=BoundFunction(LOAD_WEIGHTS_SIGNATURE) if network is None else network.load_weights,
            sum_range=BoundFunction(_SUM_RANGE_SIGNATURE, sum_range, data),
            strip_rows=1 if network is None else network.workspace.strip_rows,
            row_count=row_count,
            multiplications_per_row=multiplications_per_row,
            group_totals=allocate_aligned(group_count, 2, np.float64),
            partial_sums=allocate_aligned(group_count - 1, vector_length, np.float64),
        )

    @njit
    def sum_on_worker(self, worker: int, weights: Array, vector: Array) -> tuple[float, float]:
        """Sum all rows serially with the buffers of `worker`, for a caller that is already inside a `prange`."""
        self.load_weights(worker, weights)
        fill_array(vector, 0.0)
        return self.sum_range(worker, 0, self.row_count, vector, np.inf)


@njit
def _get_partial_sum(row_sum: RowSum, vector: Array, group: int) -> Array:
    """Return the buffer for the vector sum of `group`. Group 0 uses the output `vector` itself."""
    buffers = row_sum.partial_sums
    return make_view(buffers, (group - 1) * buffers.shape[1], (len(vector),)) if group else vector


@njit
def _sum_subtree(
    worker: int, row_sum: RowSum, group_count: int, first_group: int, subtree_size: int, weights: Array, vector: Array
) -> None:
    """Sum `subtree_size` groups into the buffer of `first_group`, adding each pair as soon as both are complete."""
    row_sum.load_weights(worker, weights)
    # Large groups end on a tile boundary. Rounding up assigns any extra block to the calling thread, which starts
    # first and already has the weights in its cache.
    tile_rows = TILE_STRIPS * row_sum.strip_rows
    block_rows = tile_rows if row_sum.row_count >= 3 * tile_rows * group_count else row_sum.strip_rows
    block_count = -(-row_sum.row_count // block_rows)
    stack_top = first_group
    for group in range(first_group, first_group + subtree_size):
        start = -(-group * block_count // group_count) * block_rows
        stop = min(-(-(group + 1) * block_count // group_count) * block_rows, row_sum.row_count)
        partial_sum = _get_partial_sum(row_sum, vector, stack_top)
        fill_array(partial_sum, 0.0)
        totals = row_sum.sum_range(worker, start, stop, partial_sum, np.inf)
        row_sum.group_totals[group, 0], row_sum.group_totals[group, 1] = totals
        completed_count = group - first_group + 1
        while completed_count % 2 == 0:
            left_sum = _get_partial_sum(row_sum, vector, stack_top - 1)
            add_scaled(left_sum, 1.0, _get_partial_sum(row_sum, vector, stack_top))
            stack_top -= 1
            completed_count //= 2
        stack_top += 1


@njit
def _run_tasks(pool: SpinWorkerPool, worker: int, prototype: RowSum) -> bool:
    """Run the tasks that `sum_rows` submits, until polling times out. Return whether polling ever yielded a task."""
    task_seconds, has_polled_task = 0.0, False
    while True:
        task = pool.try_claim_task()
        if not task:
            task = pool.poll_task(task_seconds)
            if not task:
                return has_polled_task
            has_polled_task = True
        start_time = read_clock()
        row_sum = cast_to_struct(prototype, pool.get_argument(0))
        group_count, subtree_size = pool.get_argument(1), pool.get_argument(2)
        weights = cast_to_array(row_sum.group_totals, pool.get_argument(3), pool.get_argument(4))
        vector = cast_to_array(row_sum.group_totals, pool.get_argument(5), pool.get_argument(6))
        _sum_subtree(worker, row_sum, group_count, task * subtree_size, subtree_size, weights, vector)
        pool.mark_task_done()
        task_seconds = read_clock() - start_time


def start_sum_workers(pool: SpinWorkerPool, worker_count: int, owner: object) -> contextlib.AbstractContextManager:
    """Return a context in which `sum_rows` uses up to `worker_count` threads.

    The threads hold a reference to `owner`, so the memory that they read stays valid if an exception ends a sum early.
    """
    if min(worker_count, pool.scheduler.size) > 1:
        # Compile on the calling thread, so that it receives any KeyboardInterrupt or compilation error.
        BoundFunction(_RUN_TASKS_SIGNATURE, _run_tasks, pool)

    def run_tasks(worker: int, _owner: object = owner) -> bool:
        return _run_tasks(pool, worker, EMPTY_ROW_SUM)

    return pool.start_workers(run_tasks, worker_count)


@njit
def sum_rows(pool: SpinWorkerPool, row_sum: RowSum, weights: Array, vector: Array) -> tuple[float, float]:
    """Return the two scalar sums over all rows, and store the vector sum in `vector`.

    The groups' vectors are added in a binary tree. Each task is a complete subtree, so few vectors move between cores.
    """
    scheduler, row_count = pool.scheduler, row_sum.row_count
    group_count = _count_groups(row_count, row_sum.multiplications_per_row, len(row_sum.group_totals))
    if group_count == 1:
        return row_sum.sum_on_worker(types.int64(0), weights, vector)
    worker_count = scheduler.begin_region(group_count)
    subtree_size = group_count
    while (
        worker_count > 1
        and subtree_size > 1
        and (group_count // subtree_size < worker_count or row_count * subtree_size >= 2 * _MIN_TASK_ROWS * group_count)
    ):
        subtree_size //= 2

    task_count = group_count // subtree_size
    if task_count > 1:
        address = get_struct_address(row_sum)
        weights_address, vector_address = types.int64(weights.ctypes.data), types.int64(vector.ctypes.data)
        arguments = address, group_count, subtree_size, weights_address, len(weights), vector_address, len(vector)
        pool.submit_tasks(task_count, arguments)
    task = local_task_count = 0  # Task 0 always runs on this thread; after that, 0 means that no task is left.
    while task or not local_task_count:
        _sum_subtree(types.int64(0), row_sum, group_count, task * subtree_size, subtree_size, weights, vector)
        task = pool.try_claim_task() if task_count > 1 else 0
        local_task_count += 1
    if local_task_count < task_count:
        scheduler.mark_worker_finished(types.int64(0), local_task_count / task_count)
        pool.wait_for_tasks(task_count - local_task_count)
        scheduler.end_region()

    while subtree_size < group_count:
        for group in range(0, group_count, 2 * subtree_size):
            left_sum = _get_partial_sum(row_sum, vector, group)
            add_scaled(left_sum, 1.0, _get_partial_sum(row_sum, vector, group + subtree_size))
        subtree_size *= 2
    value_sum = loss_sum = 0.0
    for group in range(group_count):
        value_sum += row_sum.group_totals[group, 0]
        loss_sum += row_sum.group_totals[group, 1]
    return value_sum, loss_sum


EMPTY_ROW_SUM = RowSum()
SUM_ROWS_SIGNATURE = LOSS_SUMS_TYPE(EMPTY_ROW_SUM._numba_type_, VECTOR_TYPE, VECTOR_TYPE)
_RUN_TASKS_SIGNATURE = types.boolean(types.int64, EMPTY_ROW_SUM._numba_type_)
