"""Estimation of a fit's memory use from its shape, before anything is allocated."""

import contextvars
import itertools

import numpy as np

from nbperc.jit.processor import get_strip_rows
from nbperc.network.architecture import Architecture
from nbperc.network.curvature import count_distinct_sums
from nbperc.network.dual import estimate_dual_size
from nbperc.network.needs import Needs, count_delta_slots, resolve_needs
from nbperc.network.online import get_padded_size
from nbperc.network.row_sum import get_max_groups
from nbperc.network.sorted_rows import estimate_sorted_bytes
from nbperc.network.tile import TILE_STRIPS
from nbperc.solvers import LBFGS, GradientDescent, Solver
from nbperc.utils import memory

_OVERHEAD_VECTORS = 12  # The weights, masks and copies in the objective, the training loop and the fitted model.
_MIN_HEADROOM_BYTES = 2**25  # A smaller fit is attempted even on a worker that is near its limit.

# The bytes available to a fit on a cluster's worker, whose limit the operating system does not know.
worker_headroom: contextvars.ContextVar[int | None] = contextvars.ContextVar("worker_headroom", default=None)


def estimate_memory(
    solver: Solver, architecture: Architecture, row_count: int, dtype: str, thread_count: int, restart_count: int
) -> int:
    """Return the estimated peak memory of a fit, in bytes."""
    size, sizes = architecture.size, architecture.sizes
    itemsize, strip_rows = np.dtype(dtype).itemsize, get_strip_rows(dtype)
    data_bytes = 2 * itemsize * (row_count + strip_rows) * (sizes[0] + sizes[-1] + 2)
    slot_size = TILE_STRIPS * strip_rows * (sum(sizes) + len(sizes))
    restart_bytes = 0
    for phase in solver.get_phases():
        needs = resolve_needs(phase.needs, architecture, row_count)
        tile_size = slot_size * (2 + count_delta_slots(architecture, needs))
        dtype_elements = thread_count * (tile_size + size)
        float64_elements = (_OVERHEAD_VECTORS + get_max_groups(size)) * size
        if Needs.DUAL in needs:  # The solver then keeps none of its matrices.
            float64_elements += phase.vectors * size + estimate_dual_size(architecture, row_count)
        else:
            float64_elements += phase.estimate_state_size(size)
        if Needs.CURVATURE in needs:
            distinct_count = count_distinct_sums(architecture)
            float64_elements += distinct_count * get_max_groups(distinct_count)
        if Needs.ONLINE in phase.needs:
            widths = [get_padded_size(unit_count, np.dtype(dtype)) for unit_count in sizes]
            dtype_elements += row_count * (widths[0] + widths[-1])
            dtype_elements += 2 * sum(inputs * units for inputs, units in itertools.pairwise(widths))
        phase_bytes = 8 * float64_elements + itemsize * dtype_elements
        if Needs.FITNESS in phase.needs:
            phase_bytes += estimate_sorted_bytes(row_count, data_bytes // 2, thread_count)
        restart_bytes = max(restart_bytes, phase_bytes)
    return data_bytes + restart_count * restart_bytes


def check_memory(
    solver: Solver, architecture: Architecture, row_count: int, dtype: str, thread_count: int, restart_count: int
) -> None:
    """Raise MemoryError if the fit would exceed the available memory. The message suggests a solver that would not."""
    arguments = architecture, row_count, dtype, thread_count, restart_count
    required_bytes = estimate_memory(solver, *arguments)
    if has_memory_for(required_bytes):
        return
    advice = "No learner would fit: use a smaller network or fewer rows."
    for alternative in LBFGS(), GradientDescent():
        if has_memory_for(estimate_memory(alternative, *arguments)):
            advice = f"{alternative.name} would fit."
            break
    description = f"{solver} on a {architecture} network ({architecture.size:,} weights)"
    if (headroom := worker_headroom.get()) is not None and required_bytes > headroom:
        raise MemoryError(
            f"{description} needs {required_bytes / 1e9:,.2f} GB of memory, and the worker's memory limit leaves "
            f"{headroom / 1e9:,.2f} GB. {advice}"
        )
    raise memory.make_memory_error(description, required_bytes, advice)


def has_memory_for(byte_count: int) -> bool:
    headroom = worker_headroom.get()
    return (headroom is None or byte_count <= max(headroom, _MIN_HEADROOM_BYTES)) and memory.has_memory_for(byte_count)
