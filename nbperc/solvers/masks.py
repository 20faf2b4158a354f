"""Weight masks that restrict a network to a subset of its units."""

from nbperc.jit.compiler import njit
from nbperc.kernels.arrays import Array


@njit
def fill_weight_mask(layer_sizes: Array, unit_mask: Array, weight_mask: Array) -> None:
    """Set `weight_mask` to 1 for each weight between two active units and each bias of an active unit, else to 0.

    `unit_mask` holds 1 (active) or 0 for every unit, layer by layer from the inputs to the outputs.
    """
    weight_index = source_start = 0
    for layer in range(len(layer_sizes) - 1):
        source_stop = source_start + layer_sizes[layer]
        for unit in range(source_stop, source_stop + layer_sizes[layer + 1]):
            for source in range(source_start, source_stop + 1):  # The extra iteration is the bias.
                weight_mask[weight_index] = unit_mask[unit] * (unit_mask[source] if source < source_stop else 1.0)
                weight_index += 1
        source_start = source_stop
