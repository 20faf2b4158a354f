"""The Numba types of `Struct` and `BoundFunction`, and the code generation for field access and calls."""

import functools
import hashlib
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.imputils import lower_builtin, lower_getattr_generic, lower_setattr_generic
from numba.core.typing.templates import AttributeTemplate, Signature, infer_getattr
from numba.extending import NativeValue, intrinsic, models, register_model, unbox
from numba.np.arrayobj import populate_array

_WORD = ir.IntType(64)

type Constants = tuple[tuple[str, int | tuple[int, ...]], ...]


class BoundFunctionType(types.Callable):
    """Two words in the enclosing struct: the function's address and the address of its bound struct."""

    def __init__(self, signature: Signature) -> None:
        self.signature = signature
        super().__init__(f"BoundFunction[{signature}]")

    def get_call_type(self, context: Any, args: tuple, kws: dict) -> Signature | None:
        expected = self.signature.args
        if len(args) == len(expected) and all(map(context.can_convert, args, expected, strict=True)):
            return self.signature.replace(recvr=self)
        return None

    def get_call_signatures(self) -> tuple[list[Signature], bool]:
        return [self.signature], False

    def get_impl_key(self, signature: Signature) -> type:
        return BoundFunctionType


class StructType(types.Type):
    """`offsets` are in words. An array field is its data pointer followed by its shape.

    `constants` holds the values of the fields that `@vectorised` code treats as known at compile time.
    """

    def __init__(self, fields: tuple[tuple[str, types.Type], ...], constants: Constants = ()) -> None:
        self.constants = dict(constants)
        self.fields, self.offsets, offset = dict(fields), {}, 0
        for name, field_type in fields:
            self.offsets[name] = offset
            offset += _count_words(field_type)
        layout_hash = hashlib.sha256(repr((fields, constants)).encode()).hexdigest()[:12]
        super().__init__(f"{type(self).__qualname__.removesuffix('.Type')}_{layout_hash}")


def _count_words(field_type: types.Type) -> int:
    if isinstance(field_type, types.Array):
        return 1 + field_type.ndim
    return 2 if isinstance(field_type, BoundFunctionType) else 1


@register_model(BoundFunctionType)
class _PointerModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: types.Type) -> None:
        super().__init__(manager, numba_type, _WORD.as_pointer())


def register_struct_type(type_class: type[StructType]) -> None:
    register_model(type_class)(_PointerModel)
    unbox(type_class)(_unbox_struct)


def _unbox_struct(struct_type: StructType, value: ir.Value, c: Any) -> NativeValue:
    address = c.pyapi.object_getattr_string(value, "_address")
    pointer = c.builder.bitcast(c.pyapi.long_as_voidptr(address), _WORD.as_pointer())
    c.pyapi.decref(address)
    return NativeValue(pointer)


@intrinsic
def get_struct_address(context: Any, struct: StructType) -> tuple:
    return types.int64(struct), lambda context, builder, _, args: builder.ptrtoint(args[0], _WORD)


@intrinsic
def cast_to_struct(context: Any, template: StructType, address: types.Integer) -> tuple:
    """Invert `get_struct_address`, for a struct of the same type as `template`."""
    return template(template, types.int64), lambda context, builder, _, args: builder.inttoptr(args[1], args[0].type)


@infer_getattr
class _FieldTyping(AttributeTemplate):
    key = StructType

    def generic_resolve(self, struct: StructType, name: str) -> types.Type | None:
        return struct.fields.get(name)


def _load_invariant_word(builder: ir.IRBuilder, pointer: ir.Value, offset: int) -> ir.Value:
    """Load a word that compiled code never writes. The annotation lets LLVM hoist the load and vectorise the loop."""
    word = builder.load(builder.gep(pointer, [_WORD(offset)]))
    word.set_metadata("invariant.load", builder.module.add_metadata([]))
    return word


def make_borrowed_array(
    context: Any, builder: ir.IRBuilder, array_type: types.Array, data: ir.Value, shape: list
) -> ir.Value:
    """Return a C-contiguous array without a reference count, over memory that another object owns."""
    result = context.make_array(array_type)(context, builder)
    itemsize = _WORD(context.get_abi_sizeof(context.get_data_type(array_type.dtype)))
    strides = [functools.reduce(builder.mul, shape[axis + 1 :], itemsize) for axis in range(array_type.ndim)]
    populate_array(result, builder.bitcast(data, result.data.type), shape, strides, itemsize, meminfo=None)
    return result._getvalue()


@lower_getattr_generic(StructType)
def load_field(context: Any, builder: ir.IRBuilder, struct: StructType, pointer: ir.Value, name: str) -> ir.Value:
    field_type, offset = struct.fields[name], struct.offsets[name]
    slot = builder.gep(pointer, [_WORD(offset)])
    if isinstance(field_type, BoundFunctionType):
        return slot
    if isinstance(field_type, StructType | types.Array):
        data = builder.inttoptr(_load_invariant_word(builder, pointer, offset), _WORD.as_pointer())
        if isinstance(field_type, StructType):
            return data
        shape = [_load_invariant_word(builder, pointer, offset + 1 + axis) for axis in range(field_type.ndim)]
        return make_borrowed_array(context, builder, field_type, data, shape)
    if field_type == types.float64:
        return builder.bitcast(builder.load(slot), ir.DoubleType())
    return context.cast(builder, builder.load(slot), types.int64, field_type)


def _copy_array(destination: np.ndarray, source: np.ndarray) -> None:
    if destination.shape != source.shape:
        raise ValueError("an array in the state cannot change its shape")
    for index in np.ndindex(destination.shape):
        destination[index] = source[index]


@lower_setattr_generic(StructType)
def _set_field(context: Any, builder: ir.IRBuilder, signature: Signature, args: tuple, name: str) -> None:
    (struct, value_type), (pointer, value) = signature.args, args
    field_type = struct.fields[name]
    if isinstance(field_type, types.Array):
        destination = load_field(context, builder, struct, pointer, name)
        context.compile_internal(builder, _copy_array, types.none(field_type, value_type), [destination, value])
        return
    value = context.cast(builder, value, value_type, field_type)
    if field_type == types.float64:
        word = builder.bitcast(value, _WORD)
    else:
        word = context.cast(builder, value, field_type, types.int64)
    builder.store(word, builder.gep(pointer, [_WORD(struct.offsets[name])]))


@lower_builtin(BoundFunctionType, BoundFunctionType, types.VarArg(types.Any))
def _call_bound_function(context: Any, builder: ir.IRBuilder, signature: Signature, args: list) -> ir.Value:
    address = _load_invariant_word(builder, args[0], 0)
    struct = builder.inttoptr(_load_invariant_word(builder, args[0], 1), _WORD.as_pointer())
    with cgutils.if_unlikely(builder, cgutils.is_null(builder, address)):
        message = "the learner used a part of the objective that its `needs` does not list"
        context.call_conv.return_user_exc(builder, RuntimeError, (message,))
    # Both are one pointer, so the bound function's type can replace the erased struct type in the signature.
    function_type = context.call_conv.get_function_type(signature.return_type, signature.args)
    function = builder.inttoptr(address, function_type.as_pointer())
    status, result = context.call_conv.call_function(
        builder, function, signature.return_type, signature.args, [struct, *args[1:]]
    )
    with cgutils.if_unlikely(builder, status.is_error):
        context.call_conv.return_status_propagate(builder, status)
    return result
