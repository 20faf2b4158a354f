"""Single-threaded BLAS and LAPACK, so that their summation order does not depend on the number of cores."""

import contextlib
import functools
import importlib
import sys
import threading
from collections.abc import Iterator
from typing import Any

from threadpoolctl import ThreadpoolController

_SCIPY_BLAS = "scipy.linalg.cython_blas"  # Compiled code calls this library, which must be loaded to be found.

_lock = threading.Lock()
_saved_thread_counts: list[list[tuple[Any, int]]] = []


@functools.cache
def _find_libraries(is_scipy_loaded: bool) -> list[Any]:
    return ThreadpoolController().select(user_api="blas").lib_controllers


def _set_thread_count(library: Any, count: int) -> None:
    # threadpoolctl's public setter ignores every Python thread except the first that called it.
    getattr(library, "_real_set_num_threads", library.set_num_threads)(count)


@contextlib.contextmanager
def limit_blas_threads(load_scipy: bool = True) -> Iterator[None]:
    """Limit BLAS to one thread. The setting is process-wide, so the last thread to exit restores the original.

    Without `load_scipy`, which takes 0.1 s, SciPy's library is limited only if it is already loaded.
    """
    if load_scipy:
        importlib.import_module(_SCIPY_BLAS)
    with _lock:
        libraries = _find_libraries(_SCIPY_BLAS in sys.modules)
        _saved_thread_counts.append([(library, library.num_threads) for library in libraries])
        for library in libraries:
            _set_thread_count(library, 1)
    try:
        yield
    finally:
        with _lock:
            for library, count in _saved_thread_counts.pop():
                _set_thread_count(library, count)
