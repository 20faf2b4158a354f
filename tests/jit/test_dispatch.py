"""Calls from Python select the machine code for their arguments' exact types."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numba import types

from nbperc.jit.compiler import njit
from nbperc.jit.dispatch import ExactDispatcher


def test_arguments_are_never_converted():
    add = njit(lambda a, b: a + b)
    assert [add(1.5, 2.0), add(2**60, 1), add(1.5, 2.0)] == [3.5, 2**60 + 1, 3.5]
    with pytest.raises(TypeError, match="takes 2 arguments"):
        add(1)


def test_each_array_layout_is_read_correctly():
    read_second = njit(lambda values: values[1])
    values, read_only = np.arange(6.0), np.arange(6.0)
    read_only.flags.writeable = False
    arrays = values, values[::2], values.astype(np.float32), read_only, values[::-1]
    assert [read_second(array) for array in arrays * 2] == [1, 2, 1, 1, 4] * 2


def test_simultaneous_first_calls_register_one_entry_point():
    def find_entry_point(_):
        barrier.wait(timeout=30)
        return entry_point

    entry_point = njit(lambda x: -x).get_compiled((types.float64,)).entry_point
    barrier = threading.Barrier(2)
    dispatcher = ExactDispatcher(1, find_entry_point)
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(dispatcher, [-1.0, -2.0])) == [1, 2]
    assert dispatcher(-3.0) == 3
