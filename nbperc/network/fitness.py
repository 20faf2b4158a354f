"""Fitness evaluation for a population, with the members distributed over the threads of a `prange`."""

import numpy as np
from numba import prange, types

from nbperc.jit.compiler import njit, njit_parallel
from nbperc.jit.processor import allocate_aligned
from nbperc.jit.struct import BoundFunction, Struct
from nbperc.jit.views import make_view
from nbperc.kernels.arrays import MATRIX_TYPE, VECTOR_TYPE, Array
from nbperc.network.loss_scaling import LossScaling
from nbperc.network.row_sum import RowSum
from nbperc.network.sorted_rows import MAX_SLOT_COUNT, SortedRows
from nbperc.parallel.prange_scheduler import PrangeScheduler

EVALUATE_POPULATION_SIGNATURE = types.Tuple((types.int64, types.float64))(MATRIX_TYPE, VECTOR_TYPE, VECTOR_TYPE)
_WORKER_SIGNATURE = types.none(types.int64, MATRIX_TYPE, VECTOR_TYPE, VECTOR_TYPE)

_THRESHOLD_MARGIN = 1 + 1e-9  # Ensures that rounding never aborts a member whose fitness equals its threshold.
_CACHE_BYTES = 2**18
_MEMBERS_PER_BATCH = MAX_SLOT_COUNT

# Columns of a batch's sums. Evaluation of a member is aborted when its value sum exceeds its limit.
_VALUE_SUM, _LOSS_SUM, _PENALTY, _LIMIT = range(4)
# Columns of `worker_bests`.
_BEST_FITNESS, _BEST_INDEX, _BEST_LOSS = range(3)


class _WorkerState(Struct):
    """What the workers share. Each records its best member in a row of `worker_bests`.

    If the rows do not fit in the cache but a few members do, a batch of members is evaluated on each chunk of rows.
    """


class _WorkerFunction(Struct):
    """`run_worker` is a pointer, so that the serial and the parallel caller share one compilation of it."""


class PopulationEvaluator(Struct):
    """The state of `evaluate_population`. With one thread, the `prange` is not compiled."""

    def __init__(self, scheduler: PrangeScheduler, row_sum: RowSum, inputs: Array, scaling: LossScaling) -> None:
        use_batches = inputs.nbytes > 8 * _CACHE_BYTES and _MEMBERS_PER_BATCH * scaling.decay.nbytes <= _CACHE_BYTES
        chunk_strips = max(1, _CACHE_BYTES // inputs[0].nbytes) if use_batches else len(inputs)
        batch_size = _MEMBERS_PER_BATCH if use_batches else 1
        state = _WorkerState(
            scheduler=scheduler,
            row_sum=row_sum,
            scaling=scaling,
            sorted_rows=SortedRows(row_sum.sum_range.struct, row_sum.row_count, scheduler.size, batch_size),
            batch_size=batch_size,
            chunk_rows=row_sum.strip_rows * chunk_strips,
            sums=allocate_aligned(scheduler.size, 8 * _MEMBERS_PER_BATCH, np.float64),
            worker_bests=allocate_aligned(scheduler.size, 3, np.float64),
        )
        run_worker = BoundFunction(_WORKER_SIGNATURE, _run_worker, state)
        function = _WorkerFunction(run_worker=run_worker) if scheduler.size > 1 else None
        super().__init__(
            state=state,
            batch_size=batch_size,
            run_worker=run_worker,
            run_workers=BoundFunction(_WORKER_SIGNATURE, _run_workers, function),
        )

    def reset(self) -> None:
        """Start a run from the table's order. This must also be called after the rows have been overwritten."""
        self.state.sorted_rows.reset()


@njit
def clip_to_bound(members: Array, bound: float) -> None:
    """Clip each element of the contiguous array `members` to [−bound, bound], in place."""
    if bound < np.inf:
        weights = make_view(members, 0, (members.size,))
        for i in range(len(weights)):
            weights[i] = min(max(weights[i], -bound), bound)


@njit
def _evaluate_batch(state: _WorkerState, worker: int, members: Array, thresholds: Array, first_member: int) -> Array:
    """Return a row of sums for each member of the batch that starts at `first_member`."""
    row_sum, scaling, sorted_rows = state.row_sum, state.scaling, state.sorted_rows
    member_count = min(state.batch_size, len(members) - first_member)
    sums = make_view(state.sums, worker * state.sums.shape[1], (member_count, 4))
    for i in range(member_count):
        threshold = thresholds[first_member + i] * _THRESHOLD_MARGIN if len(thresholds) else np.inf
        penalty = scaling.compute_penalty(members[first_member + i])
        sums[i, _VALUE_SUM] = sums[i, _LOSS_SUM] = 0.0
        sums[i, _PENALTY] = penalty
        sums[i, _LIMIT] = (threshold - penalty) * row_sum.row_count / scaling.value_factor
    no_gradient = make_view(sums, 0, (0,))
    for start in range(0, row_sum.row_count, state.chunk_rows):
        for i in range(member_count):
            if sums[i, _VALUE_SUM] < np.inf:
                row_sum.load_weights(worker, members[first_member + i])
                stop = min(start + state.chunk_rows, row_sum.row_count)
                total, limit = sums[i, _VALUE_SUM], sums[i, _LIMIT]
                if sorted_rows.is_enabled():
                    total = sorted_rows.sum_range(worker, i, start, stop, total, limit)
                    sums[i, _VALUE_SUM] = sums[i, _LOSS_SUM] = total
                else:
                    value_sum, loss_sum = row_sum.sum_range(worker, start, stop, no_gradient, limit - total)
                    sums[i, _VALUE_SUM] += value_sum
                    sums[i, _LOSS_SUM] += loss_sum
    return sums


@njit
def _run_worker(state: _WorkerState, worker: int, members: Array, thresholds: Array, fitness: Array) -> None:
    state.scheduler.mark_worker_started(worker)
    scaling, row_count = state.scaling, state.row_sum.row_count
    best = np.inf, 0.0, np.inf
    first_member, evaluated_count = worker * state.batch_size, 0
    while first_member < len(members):
        sums = _evaluate_batch(state, worker, members, thresholds, first_member)
        for i in range(len(sums)):
            value = scaling.value_factor * sums[i, _VALUE_SUM] / row_count + sums[i, _PENALTY]
            fitness[first_member + i] = value if value < np.inf else np.inf
            if value < best[_BEST_FITNESS]:
                best = value, float(first_member + i), scaling.loss_factor * sums[i, _LOSS_SUM] / row_count
        first_member = state.scheduler.claim_next_task() * state.batch_size
        evaluated_count += len(sums)
    bests = state.worker_bests
    bests[worker, _BEST_FITNESS], bests[worker, _BEST_INDEX], bests[worker, _BEST_LOSS] = best
    state.scheduler.mark_worker_finished(worker, evaluated_count / len(members))


@njit_parallel
def _run_workers(
    function: _WorkerFunction, worker_count: int, members: Array, thresholds: Array, fitness: Array
) -> None:
    for worker in prange(worker_count):
        function.run_worker(types.int64(worker), members, thresholds, fitness)


@njit
def evaluate_population(
    evaluator: PopulationEvaluator, members: Array, thresholds: Array, fitness: Array
) -> tuple[int, float]:
    """Fill `fitness`, and return the index and the reported loss of the best member. Ties go to the lowest index."""
    state = evaluator.state
    worker_count = state.scheduler.begin_region((len(members) + evaluator.batch_size - 1) // evaluator.batch_size)
    if worker_count > 1:
        evaluator.run_workers(worker_count, members, thresholds, fitness)
        state.scheduler.end_region()
    else:
        evaluator.run_worker(types.int64(0), members, thresholds, fitness)
    bests, best_worker = state.worker_bests, 0
    for worker in range(1, worker_count):
        candidate = bests[worker, _BEST_FITNESS], bests[worker, _BEST_INDEX]
        if candidate < (bests[best_worker, _BEST_FITNESS], bests[best_worker, _BEST_INDEX]):
            best_worker = worker
    best_index, sorted_rows = int(bests[best_worker, _BEST_INDEX]), state.sorted_rows
    if len(thresholds) and sorted_rows.is_enabled():
        sorted_rows.evaluated_count += len(members)
        if sorted_rows.evaluated_count >= sorted_rows.next_sort_count and fitness[best_index] < np.inf:
            sorted_rows.sort_rows(members[best_index])
    return best_index, bests[best_worker, _BEST_LOSS]
