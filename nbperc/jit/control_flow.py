"""Run-time loops, branches and variables for `@vectorised` code, in which Python's own are unrolled at compile time.

Where a bound or a condition is a constant `Index`, they unroll the loop or emit only the selected branch.
"""

import contextlib
from collections.abc import Iterator

from llvmlite import ir
from numba.core import cgutils

from nbperc.jit.index import Index, get_constant, target, to_ir_integer
from nbperc.jit.simd import Vector

_MAX_UNROLL_FACTOR = 32


class Variable:
    """A mutable vector, for values that a run-time loop or branch updates."""

    def __init__(self, value: Vector) -> None:
        self._slots = [cgutils.alloca_once(target.builder, target.vector) for _ in value.registers]
        self.value = value

    @property
    def value(self) -> Vector:
        return Vector(target.builder.load(slot) for slot in self._slots)

    @value.setter
    def value(self, vector: Vector) -> None:
        for slot, register in zip(self._slots, vector.registers, strict=True):
            target.builder.store(register, slot)


def _get_constant_indices(start: Index | int, stop: Index | int, step: Index | int) -> range | None:
    """Return the indices of a loop whose `stop` is a constant or bounded `Index`, or else None."""
    if not isinstance(stop, Index):
        return None
    first, end, increment = get_constant(start), stop.max_value or get_constant(stop), get_constant(step)
    return None if first is None or end is None or increment is None else range(first, end, increment)


def emit_loop(start: Index | int, stop: Index | int, step: Index | int = 1) -> Iterator[Index]:
    """Emit a loop: the body of `for i in emit_loop(...)` is emitted once, or per index if they are few constants."""
    indices, outer_factor = _get_constant_indices(start, stop, step), target.unroll_factor
    if indices is None or len(indices) * outer_factor > _MAX_UNROLL_FACTOR:
        yield from _emit_run_time_loop(start, stop, step)
        return
    target.unroll_factor *= len(indices)
    for index in map(Index, indices):
        for _ in emit_branch(index < stop):
            yield index
    target.unroll_factor = outer_factor


def emit_outer_loop(start: int, stop: Index) -> Iterator[Index]:
    """Emit a loop that is always unrolled if `stop` is a constant, because its body has much to gain from the index."""
    end = get_constant(stop)
    return _emit_run_time_loop(start, stop, 1) if end is None else map(Index, range(start, end))


def _emit_run_time_loop(start: Index | int, stop: Index | int, step: Index | int) -> Iterator[Index]:
    builder = target.builder
    first, end, increment = map(to_ir_integer, (start, stop, step))
    entry_block = builder.basic_block
    body_block, exit_block = builder.append_basic_block("loop"), builder.append_basic_block("exit")
    builder.cbranch(builder.icmp_signed("<", first, end), body_block, exit_block)
    builder.position_at_end(body_block)
    counter = builder.phi(first.type)
    counter.add_incoming(first, entry_block)
    yield Index(counter)
    next_counter = builder.add(counter, increment, flags=("nsw",))
    counter.add_incoming(next_counter, builder.basic_block)
    _disable_unrolling(builder.cbranch(builder.icmp_signed("<", next_counter, end), body_block, exit_block))
    builder.position_at_end(exit_block)


def _disable_unrolling(branch: ir.Instruction) -> None:
    """Stop LLVM from unrolling a loop that is already unrolled, which would slow short loops and compilation."""
    module = target.builder.module
    loop_id = ir.values.MDValue(module, [], name=str(len(module.metadata)))
    loop_id.operands = (loop_id, module.add_metadata(["llvm.loop.unroll.disable"]))
    branch.set_metadata("llvm.loop", loop_id)


@contextlib.contextmanager
def emit_if(condition: Index) -> Iterator[None]:
    with target.builder.if_then(condition.value):
        yield


def emit_branch(condition: Index) -> Iterator[None]:
    """Like `emit_if`, as `for _ in emit_branch(...)`, so that a constant false condition can skip the body."""
    if (is_true := get_constant(condition)) is None:
        with emit_if(condition):
            yield
    elif is_true:
        yield


def emit_switch[Case](selector: Index, cases: dict[int, Case]) -> Iterator[Case]:
    """Emit a switch: the body of `for case in emit_switch(...)` is emitted once for each case that can be selected."""
    if (selected_key := get_constant(selector)) is not None:
        yield from (case for key, case in cases.items() if key == selected_key)
        return
    builder = target.builder
    exit_block = builder.append_basic_block("exit")
    switch = builder.switch(selector.value, exit_block)
    for key, case in cases.items():
        builder.position_at_end(builder.append_basic_block("case"))
        switch.add_case(selector.value.type(key), builder.basic_block)
        yield case
        builder.branch(exit_block)
    builder.position_at_end(exit_block)


def emit_block_loop(start: Index | int, stop: Index, block_size: int) -> Iterator[tuple[Index, int]]:
    """Emit a loop over blocks, yielding (first index, length). Each possible length gets its own code."""
    lengths = set(range(1, block_size + 1))
    if (total_length := get_constant(stop - start)) is not None:
        lengths &= {block_size, total_length % block_size}
    for first in emit_loop(start, stop, block_size):
        for length in emit_switch((stop - first).min(block_size), {n: n for n in sorted(lengths, reverse=True)}):
            yield first, length
