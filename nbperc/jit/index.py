"""Integers in `@vectorised` code, and the state of the function that is being emitted."""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types

from nbperc.jit.processor import STRIP_VECTORS, VECTOR_BYTES

_INT64, _BOOLEAN = ir.IntType(64), ir.IntType(1)


class _Target:
    """The state of the function being emitted. Numba compiles under a global lock, so there is one at a time."""

    context: Any
    builder: ir.IRBuilder
    float_type: types.Float
    unroll_factor: int  # The number of copies that the enclosing loops make of the current code.
    strip_vectors: int  # The number of registers of a strip that may hold rows.

    def reset(self, context: Any, builder: ir.IRBuilder, float_type: types.Float) -> None:
        self.context, self.builder, self.float_type = context, builder, float_type
        self.unroll_factor, self.strip_vectors = 1, STRIP_VECTORS

    @property
    def bits(self) -> int:
        return self.float_type.bitwidth

    @property
    def lanes(self) -> int:
        return 8 * VECTOR_BYTES // self.bits

    @property
    def vector(self) -> ir.VectorType:
        return ir.VectorType(self.context.get_value_type(self.float_type), self.lanes)


target = _Target()


def to_ir_integer(value: Index | int) -> ir.Value:
    return value.value if isinstance(value, Index) else _INT64(value)


def get_constant(value: Index | int) -> int | None:
    """Return `value` as a Python integer, or None if it is known only at run time."""
    ir_value = to_ir_integer(value)
    return int(ir_value.constant) if isinstance(ir_value, ir.Constant) else None


def _make_operator(fold: Callable, instruction: str, *predicate: str) -> Callable[[Index, Index | int], Index]:
    def apply_operator(left: Index, right: Index | int) -> Index:
        if None not in (constants := (get_constant(left), get_constant(right))):
            return Index(fold(*constants))
        return Index(getattr(target.builder, instruction)(*predicate, to_ir_integer(left), to_ir_integer(right)))

    return apply_operator


class Index:
    """An integer or a boolean. Operations on constants give constants, for which loops and switches need no code.

    `max_value` is an upper bound of a run-time value, which lets `emit_loop` unroll a loop up to that value.
    """

    def __init__(self, value: ir.Value | int, max_value: int | None = None) -> None:
        if isinstance(value, int):
            value = (_BOOLEAN if isinstance(value, bool) else _INT64)(int(value))
        self.value, self.max_value = value, max_value

    __add__ = __radd__ = _make_operator(operator.add, "add")
    __mul__ = __rmul__ = _make_operator(operator.mul, "mul")
    __sub__ = _make_operator(operator.sub, "sub")
    __floordiv__ = _make_operator(operator.floordiv, "udiv")
    __lt__ = _make_operator(operator.lt, "icmp_signed", "<")
    __gt__ = _make_operator(operator.gt, "icmp_signed", ">")
    equals = _make_operator(operator.eq, "icmp_signed", "==")

    def select(self, if_true: Index | int, if_false: Index | int) -> Index:
        """Return `if_true` if this boolean is true, or else `if_false`."""
        true_value, false_value = to_ir_integer(if_true), to_ir_integer(if_false)
        if (condition := get_constant(self)) is not None:
            return Index(true_value if condition else false_value)
        return Index(target.builder.select(self.value, true_value, false_value))

    def __and__(self, other: Index) -> Index:
        return self.select(other, Index(False))

    def __or__(self, other: Index) -> Index:
        return self.select(Index(True), other)

    def __invert__(self) -> Index:
        return self.select(Index(False), Index(True))

    def min(self, other: Index | int) -> Index:
        return (self < other).select(self, other)

    def max(self, other: Index | int) -> Index:
        return (self > other).select(self, other)
