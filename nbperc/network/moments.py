"""Sums of products of the last hidden layer's outputs, which determine their means and covariances."""

import numpy as np

from nbperc.jit.compiler import njit
from nbperc.kernels import strips
from nbperc.kernels.arrays import Array
from nbperc.network.rows import PackedRows, get_tile
from nbperc.network.tile import FIRST_DELTA_SLOT, OUTPUT_SLOT, TILE_STRIPS

_SCRATCH_SLOT = FIRST_DELTA_SLOT + 1


@njit
def sum_hidden_products(
    data: PackedRows, worker: int, start: int, stop: int, sums: Array, limit: float
) -> tuple[float, float]:
    """Add Σ h·hᵀ over rows start:stop to `sums`; h includes the bias unit. This is a range function for `RowSum`."""
    workspace = data.network.workspace
    for first_row in range(start, stop, TILE_STRIPS * workspace.strip_rows):
        row_count = stop - first_row
        inputs = get_tile(data.inputs, first_row // workspace.strip_rows, row_count)
        data.network.run_forward(worker, inputs, row_count, False)
        hidden = workspace.get_values(worker, OUTPUT_SLOT, workspace.depth - 1, len(inputs))
        # Multiply one operand by a mask of the valid rows, so that the padding lanes contribute nothing.
        masked_hidden = workspace.get_values(worker, _SCRATCH_SLOT, workspace.depth - 1, len(inputs))
        row_mask = workspace.get_values(worker, _SCRATCH_SLOT, workspace.depth, len(inputs))
        width, zero = hidden.shape[1], np.int64(0)
        strips.fill_one_hot(row_mask, zero, row_count)
        strips.multiply_units(masked_hidden, zero, row_mask, zero, hidden, zero, width, zero)
        strips.add_outer_products(masked_hidden, width, hidden, sums, width)
    return 0.0, 0.0
