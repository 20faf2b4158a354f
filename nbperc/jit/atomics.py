"""Atomic operations on the elements of an int64 array, with acquire-release ordering."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

_INT64_ARRAY = types.int64[::1]


def _get_element_pointer(context: Any, builder: ir.IRBuilder, arguments: list) -> ir.Value:
    return builder.gep(context.make_array(_INT64_ARRAY)(context, builder, arguments[0]).data, [arguments[1]])


@intrinsic
def load_atomic(context: Any, array: types.Array, index: types.Integer) -> tuple:
    def emit_code(context: Any, builder: ir.IRBuilder, signature: Any, arguments: list) -> ir.Value:
        return builder.load_atomic(_get_element_pointer(context, builder, arguments), "acquire", 8)

    return types.int64(_INT64_ARRAY, types.int64), emit_code


@intrinsic
def store_atomic(context: Any, array: types.Array, index: types.Integer, value: types.Integer) -> tuple:
    def emit_code(context: Any, builder: ir.IRBuilder, signature: Any, arguments: list) -> None:
        builder.store_atomic(arguments[2], _get_element_pointer(context, builder, arguments), "release", 8)

    return types.none(_INT64_ARRAY, types.int64, types.int64), emit_code


@intrinsic
def fetch_add(context: Any, array: types.Array, index: types.Integer, increment: types.Integer) -> tuple:
    """Add `increment` to `array[index]`, and return the previous value."""

    def emit_code(context: Any, builder: ir.IRBuilder, signature: Any, arguments: list) -> ir.Value:
        return builder.atomic_rmw("add", _get_element_pointer(context, builder, arguments), arguments[2], "acq_rel")

    return types.int64(_INT64_ARRAY, types.int64, types.int64), emit_code
