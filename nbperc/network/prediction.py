"""The forward pass over a table of inputs, for prediction."""

import contextlib
import functools
import threading
from typing import NamedTuple

import numpy as np

from nbperc.jit.compiler import njit
from nbperc.jit.struct import Struct
from nbperc.jit.views import make_view
from nbperc.kernels import packing
from nbperc.kernels.arrays import Array
from nbperc.network.architecture import Architecture
from nbperc.network.row_sum import RowSum, start_sum_workers, sum_rows
from nbperc.network.rows import SEQUENTIAL_ORDER, WORKER_STRIDE_STRIPS, allocate_strips, gather_rows, get_tile
from nbperc.network.tile import OUTPUT_SLOT, TILE_STRIPS, ErrorSignal, Network, Workspace
from nbperc.parallel.prange_scheduler import PrangeScheduler
from nbperc.parallel.spin_pool import SpinWorkerPool
from nbperc.preprocessing.input_range import create_unbounded_limits

_MIN_PARALLEL_MULTIPLICATIONS = 5e6
_NOMINAL_PARALLEL_ROWS = 2**20  # Large enough that `RowSum` allocates the maximum number of groups.
_MAX_CACHED_UNITS = 4000
_EMPTY_MATRIX, _EMPTY_VECTOR = np.empty((0, 0)), np.empty(0)


class _PredictionData(Struct):
    """The inputs, outputs and buffers of `_predict_range`. `_create_predictor` lists the fields."""


class _Predictor(NamedTuple):
    pool: SpinWorkerPool
    data: _PredictionData
    row_sum: RowSum


@njit
def _predict_range(
    data: _PredictionData, worker: int, start: int, stop: int, vector: Array, limit: float
) -> tuple[float, float]:
    """Store the outputs of rows start:stop, and count their outliers. This is a range function for `RowSum`."""
    workspace = data.network.workspace
    outlier_count = 0.0
    for first_row in range(start, stop, TILE_STRIPS * workspace.strip_rows):
        inputs = get_tile(data.input_buffer, worker * WORKER_STRIDE_STRIPS, stop - first_row)
        if data.is_column_major:
            packing.pack_column_major(inputs, data.inputs, first_row, stop)
        else:
            gather_rows(data.inputs, data.order, first_row, stop, inputs)
        outlier_count += packing.centre_columns(inputs, stop - first_row, data.centres, data.limits)
        data.network.run_forward(worker, inputs, stop - first_row, True)
        outputs = workspace.get_values(worker, OUTPUT_SLOT, workspace.depth, len(inputs))
        output_count = data.outputs.shape[1]
        for strip in range(len(inputs)):
            row = first_row + strip * workspace.strip_rows
            shape = min(workspace.strip_rows, stop - row), output_count
            destination = make_view(data.outputs, row * output_count, shape)
            for lane in range(len(destination)):
                for unit in range(output_count):
                    destination[lane, unit] = outputs[strip, unit, lane]
    return outlier_count, 0.0


def _create_predictor(architecture: Architecture, input_dtype: np.dtype, thread_count: int) -> _Predictor:
    dtype, input_count = np.dtype(np.float64), architecture.sizes[0]
    workspace = Workspace(architecture, dtype, thread_count, 1, ErrorSignal(), np.ones(1))
    data = _PredictionData(
        network=Network(workspace, needs_loss=False, needs_backward=False),
        inputs=_EMPTY_MATRIX.astype(input_dtype),
        centres=np.zeros(input_count),
        limits=np.empty((2, input_count)),
        is_column_major=False,
        order=SEQUENTIAL_ORDER,
        input_buffer=allocate_strips(WORKER_STRIDE_STRIPS * thread_count, input_count, dtype),
        outputs=_EMPTY_MATRIX,
    )
    row_sum = RowSum(_predict_range, data, _NOMINAL_PARALLEL_ROWS if thread_count > 1 else 1, 0, architecture.size)
    return _Predictor(SpinWorkerPool(PrangeScheduler(thread_count)), data, row_sum)


@functools.lru_cache(16)
def _get_cached_predictor(architecture: Architecture, input_dtype: np.dtype, thread_id: int) -> _Predictor:
    """Return a serial predictor for one Python thread. Creating one takes far longer than predicting a few rows."""
    return _create_predictor(architecture, input_dtype, 1)


def predict_outputs(
    architecture: Architecture,
    weights: Array,
    inputs: Array,
    thread_count: int,
    centres: Array | float = 0.0,
    limits: Array | None = None,
) -> tuple[Array, bool]:
    """Return the float64 outputs for `inputs − centres`, and whether every input is finite and within `limits`.

    `limits` are those of an `InputRange`. The check costs little here, while the inputs are in cache. Contiguous
    `inputs` are not copied, whether they are row-major or column-major, and float32 or float64.
    """
    if len(inputs) * architecture.size <= _MIN_PARALLEL_MULTIPLICATIONS:
        thread_count = 1
    if thread_count == 1 and sum(architecture.sizes) < _MAX_CACHED_UNITS:
        pool, data, row_sum = _get_cached_predictor(architecture, inputs.dtype, threading.get_ident())
    else:
        pool, data, row_sum = _create_predictor(architecture, inputs.dtype, thread_count)
    outputs = np.empty((len(inputs), architecture.sizes[-1]))
    row_sum.row_count = len(inputs)
    data.centres = centres
    data.limits = create_unbounded_limits(architecture.sizes[0]) if limits is None else limits
    try:
        data.is_column_major = is_column_major = np.isfortran(inputs)
        data.replace("inputs", np.ascontiguousarray(inputs.T if is_column_major else inputs))
        data.replace("outputs", outputs)
        with start_sum_workers(pool, thread_count, row_sum) if thread_count > 1 else contextlib.nullcontext():
            return outputs, sum_rows(pool, row_sum, weights, _EMPTY_VECTOR)[0] == 0
    finally:
        # A cached predictor must not keep the caller's arrays alive.
        vars(data).update(inputs=_EMPTY_MATRIX, outputs=_EMPTY_MATRIX)
