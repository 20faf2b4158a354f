"""Code generation for the forward and backward passes over a tile, on the buffers of `tile.Workspace`.

The same source gives the generic kernels and those for one shape, whose workspace has constant fields.
"""

from numba import types

from nbperc.jit.control_flow import Variable, emit_branch, emit_outer_loop, emit_switch
from nbperc.jit.index import get_constant
from nbperc.jit.processor import STRIP_VECTORS
from nbperc.jit.simd import Index, Memory, Record, Vector, target, vectorised
from nbperc.kernels import strips, transposed_gradient
from nbperc.network.losses import compute_tile_loss

OUTPUT_SLOT, FIRST_DELTA_SLOT = 0, 1


class _Tile:
    """Emits the passes over the tile `inputs`. `row_count` counts the rows from its start to the end of the range."""

    def __init__(self, workspace: Record, worker: Index, inputs: Memory, row_count: Index) -> None:
        self.workspace, self.worker, self.inputs, self.row_count = workspace, worker, inputs, row_count
        self.strip_count, self.depth = inputs.shape[0], workspace.depth
        if register_count := get_constant(workspace.short_strip_registers):
            self.strip_count, target.strip_vectors = Index(1), register_count
        weight_count = workspace.weight_offsets.load_index(self.depth)
        address = workspace.weight_addresses.load_index(worker * workspace.weight_addresses.shape[1])
        self.weights = Memory.from_address(address, weight_count)

    def view_layer(self, memory: Memory, offset: Index | int, layer: Index) -> Memory:
        unit_count = self.workspace.sizes.load_index(layer)
        return memory.view(offset, self.strip_count, unit_count + 1, STRIP_VECTORS * target.lanes)

    def view_matrix(self, flat: Memory, layer: Index) -> Memory:
        """Return the part of a weight-shaped vector that leads from `layer - 1` to `layer`."""
        sizes, offset = self.workspace.sizes, self.workspace.weight_offsets.load_index(layer - 1)
        return flat.view(offset, sizes.load_index(layer), sizes.load_index(layer - 1) + 1)

    def get_values(self, slot: Index | int, layer: Index) -> Memory:
        """Emit `Workspace.get_values`."""
        values, offsets = self.workspace.values, self.workspace.value_offsets
        offset = offsets.load_index(self.depth + 1) * slot + offsets.load_index(layer)
        return self.view_layer(values.view(self.worker * values.shape[1], values.shape[1]), offset, layer)

    def get_inputs(self, layer: Index) -> Memory:
        return self.get_values(OUTPUT_SLOT, layer - 1).select_if(layer > 1, self.view_layer(self.inputs, 0, Index(0)))

    def get_activation(self, layer: Index) -> Index:
        return (layer < self.depth).select(self.workspace.hidden_activation, self.workspace.output_activation)

    def emit_forward(self, activate_outputs: Index) -> None:
        """Unless `activate_outputs`, the last layer keeps its net inputs."""
        for layer in emit_outer_loop(1, self.depth + 1):
            outputs = self.get_values(OUTPUT_SLOT, layer)
            strips.multiply_forward(
                self.view_matrix(self.weights, layer), self.get_inputs(layer), outputs, self.row_count
            )
            for _ in emit_branch((layer < self.depth) | activate_outputs):
                strips.apply_activation(outputs, self.get_activation(layer))

    def emit_errors(self, targets: Memory) -> tuple[Vector, Vector]:
        """Store the output errors in `FIRST_DELTA_SLOT`, and return the terms of the value and of the reported loss."""
        workspace, targets = self.workspace, self.view_layer(targets, 0, self.depth)
        outputs, errors = self.get_values(OUTPUT_SLOT, self.depth), self.get_values(FIRST_DELTA_SLOT, self.depth)
        value = compute_tile_loss(
            outputs, targets, self.row_count, errors, workspace.loss_code, workspace.output_activation
        )
        loss = Variable(value)
        for _ in emit_branch(workspace.has_error_factors):
            loss.value = strips.sum_weighted_errors(errors, workspace.error_factors)
        return value, loss.value

    def emit_backward(self, slot: Index | int, gradient: Memory, has_gradient: Index) -> None:
        """Backpropagate the errors in `slot` through all layers, and add to `gradient` if `has_gradient`."""
        workspace = self.workspace
        row_count = self.row_count.min(self.strip_count * (STRIP_VECTORS * target.lanes))
        for _ in emit_branch(workspace.transforms_errors):
            strips.transform_errors(self.get_values(slot, self.depth), workspace.dead_zone, workspace.use_arctanh)
        for distance in emit_outer_loop(0, self.depth):
            layer = self.depth - distance
            deltas = self.get_values(slot, layer)
            for _ in emit_branch((layer < self.depth) | ~workspace.loss_includes_activation):
                outputs = self.get_values(OUTPUT_SLOT, layer)
                strips.backpropagate_activation(deltas, outputs, self.get_activation(layer), workspace.slope_offset)
            for _ in emit_branch(has_gradient):
                self._emit_outer_products(deltas, self.get_inputs(layer), row_count, self.view_matrix(gradient, layer))
            for _ in emit_branch(layer > 1):
                lower_deltas = self.get_values(slot, layer - 1)
                strips.multiply_backward(self.view_matrix(self.weights, layer), deltas, lower_deltas, row_count)

    def _emit_outer_products(self, deltas: Memory, inputs: Memory, row_count: Index, sums: Memory) -> None:
        unit_count, input_count = sums.shape
        is_faster = transposed_gradient.is_transposed_faster(unit_count, input_count, row_count, target.lanes)
        for is_transposed in emit_switch(is_faster, {0: False, 1: True}):
            if is_transposed:
                buffers = self.workspace.transpose_buffer
                buffer = buffers.view(self.worker * buffers.shape[1], buffers.shape[1])
                transposed_gradient.add_outer_products(deltas, inputs, row_count, buffer, sums)
            else:
                strips.add_outer_products(deltas, unit_count, inputs, sums, input_count)


@vectorised
def emit_forward(workspace: Record, worker: Index, inputs: Memory, row_count: Index, activate_outputs: Index) -> None:
    _Tile(workspace, worker, inputs, row_count).emit_forward(activate_outputs)


@vectorised
def emit_errors(workspace: Record, worker: Index, targets: Memory, row_count: Index) -> tuple[Vector, Vector]:
    return _Tile(workspace, worker, targets, row_count).emit_errors(targets)


@vectorised
def emit_backward(
    workspace: Record, worker: Index, inputs: Memory, row_count: Index, slot: Index, gradient: Memory
) -> None:
    _Tile(workspace, worker, inputs, row_count).emit_backward(slot, gradient, gradient.shape[0] > 0)


@vectorised
def emit_all_passes(
    values: Memory, workspace: Record, worker: Index, row_count: Index, inputs: Index, targets: Index, gradient: Index
) -> tuple[Vector, Vector]:
    """Emit `Network.evaluate_tile` for one strip, given the addresses of its arrays. `values` sets the precision."""

    def view_strip(address: Index, layer: Index | int) -> Memory:
        return Memory.from_address(address, (workspace.sizes.load_index(layer) + 1) * (STRIP_VECTORS * target.lanes))

    tile = _Tile(workspace, worker, view_strip(inputs, 0), row_count)
    tile.emit_forward(~workspace.loss_includes_activation)
    sums = tile.emit_errors(view_strip(targets, workspace.depth))
    for _ in emit_branch(~gradient.equals(0)):
        gradient_sum = Memory.from_address(gradient, tile.weights.shape[0], types.float64)
        tile.emit_backward(FIRST_DELTA_SLOT, gradient_sum, Index(True))
    return sums
