"""The pipelines that link callees without machine code, and remove reference counts."""

import sys

import numba
import numpy as np
import pytest

from nbperc.jit.pipeline import CalleeCompiler, EntryCompiler

compile_callee, compile_entry = (numba.njit(pipeline_class=cls) for cls in (CalleeCompiler, EntryCompiler))


def test_callee_that_an_entry_specialised_is_not_used_by_other_callers():
    """LLVM folds the entry's constant `factor` into its copy of the callee, which is too long to inline."""

    def sum_waves(x, factor):
        return factor * np.cumsum(np.sin(np.arange(x)) + np.cos(np.arange(x))).sum()

    callee = compile_callee(sum_waves)
    assert compile_entry(lambda x: callee(x, 2.0) + callee(x + 1, 2.0))(1.0) == pytest.approx(
        sum_waves(1.0, 2.0) + sum_waves(2.0, 2.0)
    )
    assert numba.njit(lambda x, factor: callee(x, factor))(1.0, 5.0) == pytest.approx(sum_waves(1.0, 5.0))


@pytest.mark.parametrize(
    "function",
    [lambda array: array[1:][0], lambda array: array[1:], lambda array: (array[1:] + 1.0)[0]],
    ids=["borrows", "returns-view", "allocates"],
)
def test_reference_count_of_argument_is_restored(function):
    callee, array = compile_callee(function), np.arange(4.0)
    entry = compile_entry(lambda array: callee(array))
    entry(array)
    reference_count = sys.getrefcount(array)
    for _ in range(10):
        np.testing.assert_array_equal(entry(array), function(array))
    assert sys.getrefcount(array) == reference_count
