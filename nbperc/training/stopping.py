"""Definitions that the network and perceptron training loops share: limits, stop reasons, and history sampling."""

import enum
from dataclasses import dataclass

import numpy as np

from nbperc.jit.compiler import njit

NO_LIMIT = np.iinfo(np.int64).max
SLICE_SECONDS = 0.05  # A compiled loop returns to Python at this interval, to handle Ctrl-C and the progress bar.

COST_COLUMNS = "iteration", "passes", "seconds"  # The first columns of every history.
_FULL_HISTORY_ITERATIONS = 100_000


@dataclass(frozen=True)
class TrainingLimits:
    """The stop conditions of one call to `fit`. None disables a limit; for `n_iter_no_change` it means the default."""

    iterations: int | None = None
    passes: float | None = None
    seconds: float | None = None
    target_loss: float | None = None
    tolerance: float | None = None
    n_iter_no_change: int | None = None
    early_stopping: bool = False

    def get_cumulative_budgets(
        self, iteration: int, rows_charged: int, seconds: float, row_count: int
    ) -> tuple[int, int, float]:
        """Return the iterations, charged rows and seconds at which a run with these costs so far stops."""
        return (
            NO_LIMIT if self.iterations is None else min(NO_LIMIT, iteration + self.iterations),
            NO_LIMIT
            if self.passes is None
            else min(NO_LIMIT, rows_charged + int(min(NO_LIMIT, self.passes * row_count))),
            np.inf if self.seconds is None else seconds + self.seconds,
        )


class StopReason(enum.IntEnum):
    """The status that a training loop returns. `HANDOVER` ends one phase of a solver, and starts the next."""

    RUNNING = enum.auto()
    HANDOVER = enum.auto()
    DIVERGED = enum.auto()
    TARGET = enum.auto()
    VALIDATION = enum.auto()
    CONVERGED = enum.auto()
    STALLED = enum.auto()
    MAX_ITER = enum.auto()
    MAX_PASSES = enum.auto()
    MAX_TIME = enum.auto()
    INTERRUPTED = enum.auto()

    def to_string(self) -> str:
        """Return the value of an estimator's `stop_reason_`."""
        return _STOP_REASON_STRINGS[self]


# Saved models and studies contain these strings, so they must not change.
_STOP_REASON_STRINGS = {
    StopReason.RUNNING: "running",
    StopReason.HANDOVER: "handover",
    StopReason.DIVERGED: "diverged",
    StopReason.TARGET: "target",
    StopReason.VALIDATION: "validation",
    StopReason.CONVERGED: "converged",
    StopReason.STALLED: "stalled",
    StopReason.MAX_ITER: "max_iter",
    StopReason.MAX_PASSES: "max_passes",
    StopReason.MAX_TIME: "max_time",
    StopReason.INTERRUPTED: "interrupted",
}


@njit
def is_recorded(iteration: int) -> bool:
    """Return whether `iteration` enters the history. Late iterations are subsampled to limit memory use."""
    return iteration < _FULL_HISTORY_ITERATIONS or iteration % (1 + iteration // _FULL_HISTORY_ITERATIONS) == 0
