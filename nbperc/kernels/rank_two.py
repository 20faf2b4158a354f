"""One row of a rank-two matrix update."""

from nbperc.jit.compiler import njit
from nbperc.jit.control_flow import emit_if, emit_loop
from nbperc.jit.simd import Memory, Vector, target, vectorised
from nbperc.kernels.arrays import Array


@vectorised
def _update_row(row: Memory, scale: Vector, a: Vector, x: Memory, b: Vector, y: Memory) -> None:
    length = x.shape[0]
    tail_start = length // target.lanes * target.lanes
    for i in emit_loop(0, tail_start, target.lanes):
        row.store(i, scale * row.load(i) + a * x.load(i) + b * y.load(i))
    with emit_if(tail_start < length):
        x_tail, y_tail = (vector.load_first(tail_start, length - tail_start) for vector in (x, y))
        row.store(tail_start, scale * row.load(tail_start) + a * x_tail + b * y_tail)


@njit
def update_row(row: Array, scale: float, a: float, x: Array, b: float, y: Array) -> None:
    """Set row ← scale·row + a·x + b·y. `row` must be padded to whole cache lines."""
    _update_row(row, scale, a, x, b, y)
