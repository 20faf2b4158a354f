"""The processor's vector width, and allocation aligned to its cache lines."""

import os

import numpy as np
from llvmlite import binding
from numba.mviewbuf import memoryview_get_buffer
from numpy.typing import DTypeLike, NDArray


def _detect_vector_bytes() -> int:
    features = binding.get_host_cpu_features()
    return 64 if features.get("avx512f") else 32 if features.get("avx") else 16


# LLVM splits a vector that is too wide for the processor, so the override lets any machine test every width.
VECTOR_BYTES = int(os.environ.get("NBPERC_VECTOR_BYTES") or _detect_vector_bytes())
STRIP_VECTORS = 3  # A strip is the rows that fill this many vector registers.
CACHE_LINE = 64
_PREFETCH_DISTANCE_BYTES = 8192


def get_lane_count(dtype: DTypeLike) -> int:
    return VECTOR_BYTES // np.dtype(dtype).itemsize


def get_strip_rows(dtype: DTypeLike) -> int:
    """Return the number of data rows that the batch kernels process together."""
    return STRIP_VECTORS * get_lane_count(dtype)


def get_address(array: NDArray) -> int:
    """Return `array.ctypes.data` of a contiguous array, seven times as fast."""
    return memoryview_get_buffer(array, True)


def allocate_aligned(rows: int, width: int, dtype: DTypeLike, fill: float = 0.0) -> NDArray:
    """Return a matrix of at least `width` columns whose rows start on cache lines, which prevents false sharing."""
    items_per_line = CACHE_LINE // np.dtype(dtype).itemsize
    width = -(-int(width) // items_per_line) * items_per_line
    buffer = np.zeros(rows * width + items_per_line, dtype)
    if fill:
        buffer.fill(fill)
    offset = -get_address(buffer) % CACHE_LINE // buffer.itemsize
    return buffer[offset : offset + rows * width].reshape(rows, width)


def allocate_per_worker(workers: int, width: int, dtype: DTypeLike, fill: float = 0.0) -> NDArray:
    """Return one row per thread, padded so that one core's prefetcher does not load the next core's cache lines."""
    padding = _PREFETCH_DISTANCE_BYTES // np.dtype(dtype).itemsize if workers > 1 else 0
    return allocate_aligned(workers, width + padding, dtype, fill)
