"""`time.perf_counter` for compiled code: CPython's raw counter, which does not need the interpreter lock."""

import ctypes
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from nbperc.jit.compiler import njit

_COUNTER = ctypes.pythonapi["PyTime_PerfCounterRaw"]
binding.add_symbol("nbperc_nanoseconds", ctypes.cast(_COUNTER, ctypes.c_void_p).value)


@intrinsic
def _read_nanoseconds(context: Any) -> tuple:
    def emit_code(context: Any, builder: ir.IRBuilder, signature: Any, arguments: list) -> ir.Value:
        result = cgutils.alloca_once(builder, ir.IntType(64))
        function_type = ir.FunctionType(cgutils.int32_t, [result.type])
        builder.call(cgutils.get_or_insert_function(builder.module, function_type, "nbperc_nanoseconds"), [result])
        return builder.load(result)

    return types.int64(), emit_code


@njit
def read_clock() -> float:
    return _read_nanoseconds() * 1e-9
