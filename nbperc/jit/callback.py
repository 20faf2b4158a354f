"""Calls from compiled code to Python, which take the interpreter lock and propagate exceptions."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic


@intrinsic
def call_python(typing_context: Any, address: Any) -> tuple:
    """Call the Python object whose `id` is `address`, without arguments. The caller must keep that object alive."""

    def emit_code(context: Any, builder: ir.IRBuilder, signature: Any, arguments: list) -> ir.Value:
        api = context.get_python_api(builder)
        lock_state = api.gil_ensure()
        result = api.call_function_objargs(builder.inttoptr(arguments[0], api.pyobj), ())
        api.decref(result)
        api.gil_release(lock_state)
        with cgutils.if_unlikely(builder, cgutils.is_null(builder, result)):
            context.call_conv.return_exc(builder)
        return context.get_dummy_value()

    return types.none(types.int64), emit_code
