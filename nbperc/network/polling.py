"""Periodic calls to Python from inside a long iteration, so that it obeys `max_time` and Ctrl-C."""

from collections.abc import Callable

import numpy as np

from nbperc.jit.callback import call_python
from nbperc.jit.clock import read_clock
from nbperc.jit.compiler import njit
from nbperc.jit.struct import Struct

_POLL_SECONDS = 0.05
_MULTIPLICATIONS_PER_CLOCK_READ = 10**6
_MULTIPLICATIONS_PER_CHUNK = 2 * 10**8  # Tens of milliseconds.
_OVERHEAD_ROWS = 64  # The fixed cost of an evaluation, as a number of rows.


class Poller(Struct):
    """Calls a Python function every 50 ms from `next_poll_time` on. An exception in it aborts the step.

    `passes_per_chunk` is the work that a caller may do between two calls of `count_rows`.
    """

    next_poll_time: float
    rows_until_clock_read: int

    def __init__(self, weight_count: int, row_count: int) -> None:
        super().__init__(
            callback_address=0,
            next_poll_time=np.inf,
            rows_until_clock_read=0,
            rows_per_clock_read=_MULTIPLICATIONS_PER_CLOCK_READ // weight_count,
            passes_per_chunk=_MULTIPLICATIONS_PER_CHUNK // (weight_count * (row_count + _OVERHEAD_ROWS)),
        )

    def set_callback(self, callback: Callable[[], None]) -> None:
        vars(self)["callback"] = callback  # Keeps the address valid.
        self.replace("callback_address", id(callback))

    @njit
    def count_rows(self, row_count: int) -> None:
        """Count work that is about to start, and poll if that is due."""
        self.rows_until_clock_read -= row_count + 1  # A loop of cached evaluations, which cost no rows, polls too.
        if self.rows_until_clock_read < 0:
            self.rows_until_clock_read = self.rows_per_clock_read
            if read_clock() > self.next_poll_time and self.callback_address:
                call_python(self.callback_address)
                self.next_poll_time = read_clock() + _POLL_SECONDS
