"""Saving and restoring the contents of structs, without their addresses."""

import ctypes
import itertools
from collections.abc import Iterator

import numpy as np

from nbperc.jit.compiler import njit
from nbperc.jit.processor import get_address
from nbperc.jit.struct import Struct
from nbperc.jit.views import cast_to_array

_WORD_BYTES = 8


class StructMemory:
    """The scalars and arrays of some structs and of those nested in them.

    A snapshot can be restored to any structs with the same fields and array shapes, also in another process.
    """

    def __init__(self, *structs: Struct) -> None:
        self._structs = structs  # Keeps the addresses valid.
        regions = [region for struct in structs for region in _iter_regions(struct)]
        self._regions = np.array(regions, np.int64).reshape(-1, 2)
        self._views = [(ctypes.c_char * byte_count).from_address(address) for address, byte_count in regions]
        self.byte_count = sum(byte_count for _, byte_count in regions)

    def save_snapshot(self) -> np.ndarray:
        return np.frombuffer(b"".join(self._views), np.uint8)

    def restore_snapshot(self, snapshot: np.ndarray) -> None:
        if len(snapshot) != self.byte_count:
            raise ValueError(f"Expected a snapshot of {self.byte_count} bytes, got {len(snapshot)}.")
        _copy_to_regions(self._regions, snapshot)


@njit
def _copy_to_regions(regions: np.ndarray, snapshot: np.ndarray) -> None:
    offset = np.uint64(0)
    for index in range(len(regions)):
        region = cast_to_array(snapshot, regions[index, 0], regions[index, 1])
        for i in range(len(region)):
            region[i] = snapshot[offset + np.uint64(i)]
        offset += np.uint64(len(region))


def _iter_regions(struct: Struct) -> Iterator[tuple[int, int]]:
    """Yield the address and the byte count of each array, and of each run of adjacent scalars."""
    fields = {name: getattr(struct, name) for name in struct._numba_type_.fields}
    for is_scalar, group in itertools.groupby(fields, lambda name: isinstance(fields[name], int | float)):
        names = list(group)
        if is_scalar:
            yield struct._address + _WORD_BYTES * struct._numba_type_.offsets[names[0]], _WORD_BYTES * len(names)
        for value in map(fields.get, names):
            if isinstance(value, Struct):
                yield from _iter_regions(value)
            elif isinstance(value, np.ndarray):
                yield get_address(value), value.nbytes
