"""The buffers and compiled passes for one tile: a block of rows that stays in cache through all layers."""

import functools
import itertools
from typing import Any, NamedTuple

import numpy as np
from numba import types

from nbperc.jit.compiler import get_array_type, njit
from nbperc.jit.processor import allocate_aligned, allocate_per_worker, get_lane_count, get_strip_rows
from nbperc.jit.struct import BoundFunction, Struct
from nbperc.jit.views import make_view
from nbperc.kernels.activations import ACTIVATION_CODES
from nbperc.kernels.arrays import VECTOR_TYPE, Array, copy_array
from nbperc.network import tile_passes
from nbperc.network.architecture import Architecture
from nbperc.network.tile_passes import FIRST_DELTA_SLOT as FIRST_DELTA_SLOT
from nbperc.network.tile_passes import OUTPUT_SLOT as OUTPUT_SLOT

TILE_STRIPS = 8
LOSS_SUMS_TYPE = types.UniTuple(types.float64, 2)
LOAD_WEIGHTS_SIGNATURE = types.none(types.int64, VECTOR_TYPE)

ARCHITECTURE_FIELDS = (
    "sizes",
    "weight_offsets",
    "depth",
    "hidden_activation",
    "output_activation",
    "loss_code",
    "loss_includes_activation",
)
# Rows that fill at most this many registers get a kernel that skips the rest of the strip, and is a quarter faster.
_MAX_SHORT_STRIP_REGISTERS = 2
_MAX_SPECIALISED_WEIGHTS = 40  # Compiling that kernel for the shape saves another 20 to 30% up to this size.
_SHAPE_FIELDS = *ARCHITECTURE_FIELDS, "value_offsets", "transforms_errors", "short_strip_registers"


def get_architecture_fields(architecture: Architecture) -> dict[str, Any]:
    """Return the `ARCHITECTURE_FIELDS` of a struct."""
    return {
        "sizes": np.array(architecture.sizes),
        "weight_offsets": np.array(architecture.weight_offsets),
        "depth": len(architecture.sizes) - 1,
        "hidden_activation": ACTIVATION_CODES[architecture.activation],
        "output_activation": ACTIVATION_CODES[architecture.output_activation],
        "loss_code": architecture.loss_function.code,
        "loss_includes_activation": architecture.loss_function.is_probabilistic,
    }


class ErrorSignal(NamedTuple):
    """Fahlman's modifications of backpropagation. With any of them, the result is not the gradient of the loss.

    Attributes
    ----------
    slope_offset : float
        Added to the derivative of each activation.
    dead_zone : float
        Output errors of smaller magnitude are set to zero.
    use_arctanh : bool
        Whether each output error e is replaced with 2·arctanh(e).
    """

    slope_offset: float = 0.0
    dead_zone: float = 0.0
    use_arctanh: bool = False


class Workspace(Struct):
    """Per-worker buffers: the address of the weights in the working dtype, and a tile's values in `slot_count` slots.

    `OUTPUT_SLOT` holds the units' outputs, and each further slot holds one set of deltas. `error_factors` weight each
    output's squared error in the reported loss.
    """

    def __init__(
        self,
        architecture: Architecture,
        dtype: np.dtype,
        worker_count: int,
        slot_count: int,
        signal: ErrorSignal,
        error_factors: Array,
    ) -> None:
        sizes = architecture.sizes
        strip_rows = get_strip_rows(dtype)
        tile_rows = TILE_STRIPS * strip_rows
        value_offsets = [0, 0, *itertools.accumulate(tile_rows * (unit_count + 1) for unit_count in sizes[1:])]
        transpose_size = tile_rows * (max(sizes) + strip_rows) if slot_count > 1 else 0
        if dtype == np.float64:
            converted_weights = np.empty((0, 0), dtype)
        else:
            converted_weights = allocate_per_worker(worker_count, architecture.size, dtype)
        super().__init__(
            **get_architecture_fields(architecture),
            value_offsets=np.array(value_offsets),
            strip_rows=strip_rows,
            converted_weights=converted_weights,
            weight_addresses=allocate_aligned(worker_count, 16, np.int64),
            values=allocate_per_worker(worker_count, slot_count * value_offsets[-1], dtype, fill=1.0),
            transpose_buffer=allocate_per_worker(worker_count, transpose_size, dtype),
            error_factors=error_factors.astype(dtype),
            has_error_factors=set(error_factors.tolist()) != {1},
            slope_offset=signal.slope_offset,
            dead_zone=signal.dead_zone,
            use_arctanh=signal.use_arctanh,
            transforms_errors=signal.dead_zone > 0 or signal.use_arctanh,
            short_strip_registers=0,
        )
        if architecture.size <= _MAX_SPECIALISED_WEIGHTS:
            vars(self)["shape_fields"] = _SHAPE_FIELDS

    @njit
    def get_values(self, worker: int, slot: int, layer: int, strip_count: int) -> Array:
        """Return one slot of `layer` (from 1), with shape (strip_count, units + 1, strip_rows)."""
        slot_offset = worker * self.values.shape[1] + slot * self.value_offsets[self.depth + 1]
        shape = strip_count, self.sizes[layer] + 1, self.strip_rows
        return make_view(self.values, slot_offset + self.value_offsets[layer], shape)


@njit
def _load_weights(workspace: Workspace, worker: int, weights: Array) -> None:
    """Select the weights for later passes. In float64 they are not copied, so they must outlive those passes."""
    buffers = workspace.converted_weights
    if buffers.size:
        converted = make_view(buffers, worker * buffers.shape[1], (len(weights),))
        copy_array(converted, weights)
        workspace.weight_addresses[worker, 0] = converted.ctypes.data
    else:
        workspace.weight_addresses[worker, 0] = weights.ctypes.data


@njit
def _run_forward(workspace: Workspace, worker: int, inputs: Array, row_count: int, activate_outputs: bool) -> None:
    tile_passes.emit_forward(workspace, worker, inputs, row_count, activate_outputs)


@njit
def _compute_errors(workspace: Workspace, worker: int, targets: Array, row_count: int) -> tuple[float, float]:
    return tile_passes.emit_errors(workspace, worker, targets, row_count)


@njit
def _run_backward(workspace: Workspace, worker: int, inputs: Array, row_count: int, slot: int, gradient: Array) -> None:
    tile_passes.emit_backward(workspace, worker, inputs, row_count, slot, gradient)


@njit
def _run_all_passes(
    workspace: Workspace, worker: int, row_count: int, inputs: int, targets: int, gradient: int
) -> tuple[float, float]:
    """The arrays are passed as addresses, which is cheaper. `gradient` is 0 if none is required."""
    return tile_passes.emit_all_passes(workspace.values, workspace, worker, row_count, inputs, targets, gradient)


@functools.cache
def _get_signatures(dtype: np.dtype) -> tuple:
    """Return the signatures of `_run_forward`, `_compute_errors`, `_run_backward` and `_run_all_passes`."""
    worker, tile, row_count = types.int64, get_array_type(dtype, 3), types.int64
    return (
        types.none(worker, tile, row_count, types.boolean),
        LOSS_SUMS_TYPE(worker, tile, row_count),
        types.none(worker, tile, row_count, types.int64, VECTOR_TYPE),
        LOSS_SUMS_TYPE(worker, row_count, *[types.uintp] * 3),
    )


class Network(Struct):
    """The passes over a tile as bound functions, so that each is compiled once for all callers.

    If no sum has more than `max_row_count` rows, and those fill only part of a strip, `evaluate_tile` uses one kernel
    for all passes. `run_backward` is then compiled only if the caller `needs_deltas` for its own use.
    """

    run_all_passes: BoundFunction

    def __init__(
        self,
        workspace: Workspace,
        needs_loss: bool,
        needs_backward: bool,
        max_row_count: int = 0,
        needs_deltas: bool = False,
    ) -> None:
        dtype = workspace.values.dtype
        forward_signature, errors_signature, backward_signature, all_passes_signature = _get_signatures(dtype)
        register_count = -(-max_row_count // get_lane_count(dtype))
        is_short = 0 < register_count <= _MAX_SHORT_STRIP_REGISTERS
        run_all_passes = BoundFunction(all_passes_signature)
        if is_short:
            workspace.replace("short_strip_registers", register_count)
            run_all_passes = BoundFunction(all_passes_signature, _run_all_passes, workspace, ("short_strip_registers",))
            needs_loss, needs_backward = False, needs_deltas
        super().__init__(
            workspace=workspace,
            load_weights=BoundFunction(LOAD_WEIGHTS_SIGNATURE, _load_weights, workspace),
            run_forward=BoundFunction(forward_signature, _run_forward, workspace),
            compute_errors=BoundFunction(errors_signature, _compute_errors if needs_loss else None, workspace),
            run_backward=BoundFunction(backward_signature, _run_backward if needs_backward else None, workspace),
            run_all_passes=run_all_passes,
        )

    @njit
    def evaluate_tile(
        self, worker: int, inputs: Array, targets: Array, row_count: int, gradient: Array
    ) -> tuple[float, float]:
        """Return the tile's sums for the value and for the reported loss, and add to `gradient` unless it is empty."""
        if self.workspace.short_strip_registers:
            gradient_address = gradient.ctypes.data if len(gradient) else np.uintp(0)
            return self.run_all_passes(worker, row_count, inputs.ctypes.data, targets.ctypes.data, gradient_address)
        self.run_forward(worker, inputs, row_count, not self.workspace.loss_includes_activation)
        sums = self.compute_errors(worker, targets, row_count)
        if len(gradient):
            self.run_backward(worker, inputs, row_count, FIRST_DELTA_SLOT, gradient)
        return sums
