"""The features of the objective that a solver declares, and what follows from them for a given problem."""

import enum

from nbperc.network.architecture import Architecture
from nbperc.network.dual import is_dual_cheaper


class Needs(enum.Flag):
    """The features of `Objective` that a solver uses. Only these are compiled and allocated.

    Attributes
    ----------
    GRADIENT, FITNESS, ONLINE, BATCHES, CURVATURE, MOMENTS
        Enable `gradient`, `fitness` and `fitness_below`, `online_epoch`, `batch_gradient`, `curvature`, and
        `compute_hidden_moments`, respectively.
    VALIDATION
        The solver requires validation rows.
    LAPACK
        The solver uses `@` or `np.linalg`, so BLAS is limited to one thread.
    DUAL
        For the built-in LM solvers: `Objective.dual` replaces `curvature` where it is cheaper.
    """

    GRADIENT = enum.auto()
    FITNESS = enum.auto()
    ONLINE = enum.auto()
    BATCHES = enum.auto()
    CURVATURE = enum.auto()
    MOMENTS = enum.auto()
    VALIDATION = enum.auto()
    LAPACK = enum.auto()
    DUAL = enum.auto()


def resolve_needs(needs: Needs, architecture: Architecture, row_count: int) -> Needs:
    """Return `needs` with only the cheaper of DUAL and CURVATURE, if it lists DUAL."""
    if Needs.DUAL not in needs:
        return needs
    return needs ^ (needs & Needs.CURVATURE if is_dual_cheaper(architecture, row_count) else Needs.DUAL)


def count_delta_slots(architecture: Architecture, needs: Needs) -> int:
    """Return the number of `Workspace` slots for deltas: one per output for the curvature, and two for the moments."""
    return max(architecture.sizes[-1] if Needs.CURVATURE in needs else 1, 2 if Needs.MOMENTS in needs else 1)
