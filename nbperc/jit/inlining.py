"""Variants of `njit` that inline a per-row method into the loop that calls it."""

import types
from collections.abc import Callable
from typing import Any

from nbperc.jit.compiler import njit, wrap_function


def njit_inline[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile like `njit`, and force LLVM to inline the function. Use it where a call costs as much as the body."""
    return wrap_function(function, forceinline=True)


def compile_for_module(function: Callable[..., Any], module_name: str) -> Callable[..., Any]:
    """Return an `njit` copy of `function` whose cache key is the source hash of the module `module_name`.

    Use it when `function` inlines code from that module, so that an edit there invalidates the cached machine code.
    """
    function_copy = types.FunctionType(function.__code__, function.__globals__)
    function_copy.__module__ = module_name
    return njit(function_copy)
