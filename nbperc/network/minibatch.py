"""The loss and gradient sums of a mini-batch, whose rows are packed into tiles on demand."""

import numpy as np

from nbperc.jit.compiler import njit
from nbperc.jit.struct import Struct
from nbperc.kernels.arrays import Array
from nbperc.network.rows import WORKER_STRIDE_STRIPS, allocate_strips, gather_rows, get_tile
from nbperc.network.tile import TILE_STRIPS, Network


class MiniBatch(Struct):
    """The unpacked training rows, the `row_indices` of the current batch, and per-worker tile buffers."""

    def __init__(self, network: Network, inputs: Array, targets: Array, row_indices: Array) -> None:
        strip_count = WORKER_STRIDE_STRIPS * len(network.workspace.values)
        super().__init__(
            network=network,
            inputs=inputs,
            targets=targets,
            row_indices=row_indices,
            input_buffer=allocate_strips(strip_count, inputs.shape[1], inputs.dtype),
            target_buffer=allocate_strips(strip_count, targets.shape[1], inputs.dtype),
        )


@njit
def sum_batch_losses(
    batch: MiniBatch, worker: int, start: int, stop: int, gradient: Array, limit: float
) -> tuple[float, float]:
    """Sum the value and the gradient over the rows `row_indices[start:stop]`. This is a range function for `RowSum`."""
    value_sum = np.float64(0)
    for first_row in range(start, stop, TILE_STRIPS * batch.network.workspace.strip_rows):
        row_count = stop - first_row
        inputs = get_tile(batch.input_buffer, worker * WORKER_STRIDE_STRIPS, row_count)
        targets = get_tile(batch.target_buffer, worker * WORKER_STRIDE_STRIPS, row_count)
        gather_rows(batch.inputs, batch.row_indices, first_row, stop, inputs)
        gather_rows(batch.targets, batch.row_indices, first_row, stop, targets)
        value_sum += batch.network.evaluate_tile(worker, inputs, targets, row_count, gradient)[0]
    return value_sum, 0.0
