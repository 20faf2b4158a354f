"""Array views for compiled code that have no reference count. The caller must keep the underlying memory alive."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from nbperc.jit.processor import get_strip_rows
from nbperc.jit.struct_lowering import make_borrowed_array


@intrinsic
def make_view(context: Any, array: types.Array, offset: types.Integer, shape: types.BaseTuple) -> tuple:
    """Return a view with `shape` that starts at the flat index `offset` of a contiguous array. Cheaper than a slice."""
    view_type = types.Array(array.dtype, len(shape), "C")

    def emit_view(context: Any, builder: ir.IRBuilder, signature: Any, arguments: list) -> ir.Value:
        array_value, start, shape_value = arguments
        base = context.make_array(array)(context, builder, array_value)
        dimensions = cgutils.unpack_tuple(builder, shape_value)
        view = make_borrowed_array(context, builder, view_type, builder.gep(base.data, [start]), dimensions)
        if context.enable_boundscheck:
            stop = builder.add(start, context.make_array(view_type)(context, builder, view).nitems)
            for index in (start, stop):
                cgutils.do_boundscheck(context, builder, index, builder.add(base.nitems, index.type(1)))
        return view

    return view_type(array, types.int64, types.UniTuple(types.int64, len(shape))), emit_view


@intrinsic
def count_strip_rows(context: Any, array: types.Array) -> tuple:
    """Return `get_strip_rows(array.dtype)` as a constant, so that dividing by it needs no division instruction."""
    row_count = get_strip_rows(array.dtype.name)
    return types.int64(array), lambda context, *_: context.get_constant(types.int64, row_count)


@intrinsic
def cast_to_array(context: Any, prototype: types.Array, address: types.Integer, length: types.Integer) -> tuple:
    """Return the 1-D array at `address`, with the dtype of `prototype`. This is the inverse of `array.ctypes.data`."""
    array_type = types.Array(prototype.dtype, 1, "C")

    def emit_cast(context: Any, builder: ir.IRBuilder, signature: Any, arguments: list) -> ir.Value:
        _, address_value, length_value = arguments
        pointer = builder.inttoptr(address_value, cgutils.voidptr_t)
        return make_borrowed_array(context, builder, array_type, pointer, [length_value])

    return array_type(prototype, types.int64, types.int64), emit_cast
