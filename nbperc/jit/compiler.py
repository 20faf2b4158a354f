"""The compile decorators."""

import functools
import logging
from collections.abc import Callable
from contextvars import ContextVar
from pathlib import Path
from typing import Any, cast

import numba
import numpy as np
from numba.core.compiler import CompileResult
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import overload

from nbperc.jit.cache import get_entry_path, hash_sources, load_entry, prepare_entry, save_entry
from nbperc.jit.dispatch import ExactDispatcher
from nbperc.jit.pipeline import CalleeCompiler, EntryCompiler

_SCALAR_TYPES = {bool: numba.types.boolean, int: numba.types.int64, float: numba.types.float64}

logger = logging.getLogger("nbperc.compile")
# Called before the compilation of a function that will be cached on disk.
cache_miss_callback: ContextVar[Callable[[], None] | None] = ContextVar("cache_miss_callback", default=None)


def njit[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function with Numba on its first call, with nbperc's settings.

    The function releases the interpreter lock. Fast-math is off, so the arithmetic is exactly as written. nbperc's own
    functions are cached on disk; functions from other modules are not cached, and get bounds checks.

    Parameters
    ----------
    function : callable
        A function in Numba's subset of Python.

    Returns
    -------
    callable
        A wrapper that both Python and compiled code can call, with positional arguments.
    """
    return wrap_function(function)


def njit_parallel[Function: Callable[..., Any]](function: Function) -> Function:
    """Like `njit`, for a function with a `prange` loop."""
    return wrap_function(function, parallel=True)


def wrap_function[Function: Callable[..., Any]](function: Function, **numba_options: bool) -> Function:
    """Implement `njit`, with further options for Numba."""
    # Hash at import time, while the files on disk are still those that were imported.
    source_hash = hash_sources(function.__module__)
    options = {"error_model": "numpy", "fastmath": False, "boundscheck": source_hash is None, **numba_options}
    callee_options = options | ({"pipeline_class": CalleeCompiler} if source_hash else {})
    name = f"{function.__module__}.{function.__qualname__}"
    results: dict[tuple[int, ...], tuple[CompileResult, tuple]] = {}

    def get_cache_path(signature: tuple) -> Path | None:
        return None if source_hash is None else get_entry_path(name, source_hash, signature)

    def is_compiled(signature: tuple) -> bool:
        """Return whether the machine code for `signature` is in memory or on disk."""
        return tuple(map(id, signature)) in results or bool((path := get_cache_path(signature)) and path.exists())

    # solvers/custom/diagnosis.py finds this frame and its variables `function` and `signature` by name.
    def get_compiled(signature: tuple) -> CompileResult:
        key = tuple(map(id, signature))  # Numba interns its types, and hashing them is slow.
        if key not in results:
            with global_compiler_lock:
                if key not in results:
                    results[key] = _load_or_compile(function, options, signature, get_cache_path(signature)), signature
        return results[key][0]

    def find_entry_point(arguments: tuple) -> Callable:
        return get_compiled(tuple(map(get_numba_type, arguments))).entry_point

    argument_count = function.__code__.co_argcount
    dispatcher = ExactDispatcher(argument_count, find_entry_point)

    @functools.wraps(function)
    def call_compiled(*arguments: Any) -> Any:
        return (dispatcher if len(arguments) == argument_count else find_entry_point(arguments))(*arguments)

    vars(call_compiled).update(get_compiled=get_compiled, is_compiled=is_compiled, options=callee_options)
    overload(call_compiled, jit_options=callee_options)(make_overload(function))
    return cast(Function, call_compiled)


def make_overload(function: Callable) -> Callable:
    """Return the typing function that Numba's `overload` takes, which selects `function` for all argument types."""
    return functools.wraps(function)(lambda *_, **__: function)


def _load_or_compile(function: Callable, options: dict, signature: tuple, path: Path | None) -> CompileResult:
    """`path` is the cache entry, or None for a function outside nbperc."""
    if numba.config.DISABLE_JIT:
        raise ValueError("nbperc's kernels generate machine code and cannot run as Python. Unset NUMBA_DISABLE_JIT.")
    if path and (result := load_entry(path)):
        return result
    is_cached = path is not None and prepare_entry(path)
    _log_compile_notice(is_cached)
    logger.info("Compiling %s.%s", function.__module__, function.__qualname__)
    if is_cached and (callback := cache_miss_callback.get()):
        callback()
    pipeline = {"pipeline_class": EntryCompiler} if path else {}
    dispatcher = numba.njit(nogil=True, no_cfunc_wrapper=True, **options, **pipeline)(function)
    dispatcher.compile(signature)
    result = dispatcher.overloads[signature]
    for environment in result._find_referenced_environments():  # A callee had no machine code to store its own in.
        result.codegen.set_env(environment.env_name, environment)
    if path and is_cached:
        save_entry(path, result)
    return result


@functools.cache
def _log_compile_notice(is_cached: bool) -> None:
    """Log the notice once per process."""
    condition = " the first time a learner is used" if is_cached else ""
    logger.warning("nbperc is compiling, which takes some seconds%s.", condition)


@functools.cache
def get_array_type(dtype: np.dtype, ndim: int) -> numba.types.Array:
    return numba.types.Array(numba.from_dtype(dtype), ndim, "C")


def get_numba_type(value: Any) -> numba.types.Type:
    """Return the value's Numba type. A read-only array gets the writable type, to avoid a second compilation."""
    if isinstance(value, np.ndarray) and value.flags.c_contiguous:
        return get_array_type(value.dtype, value.ndim)
    return _SCALAR_TYPES.get(type(value)) or getattr(value, "_numba_type_", None) or numba.typeof(value)
