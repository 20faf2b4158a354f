"""The base class of solvers in plain Python, which `nbperc.training.python_run` executes."""

from typing import Any

from nbperc.network.architecture import Architecture
from nbperc.network.needs import Needs
from nbperc.solvers.base import Solver


class PythonSolver(Solver):
    """Base class of solvers that are not compiled, such as wrappers of SciPy, `cma` or pyswarms.

    A subclass declares options as a `Solver` does, and defines `minimize`. An iteration is one evaluating call of the
    objective. The result is the best point evaluated on all rows, or the initial weights if none is better.
    """

    family = "python"
    has_reusable_start = False
    needs = Needs.GRADIENT | Needs.FITNESS
    patience = 5000  # A library may evaluate a large population one member at a time.

    def minimize(self, objective: Any) -> None:
        """Minimise the objective, starting from `objective.weights`. The return value is ignored.

        It runs once per fit, on a copy of the solver, with the global generators of `numpy.random` and `random` seeded
        by `objective.seed`. Once a stop condition holds, every evaluation raises an exception that ends the run. If
        the method returns before that, the stop reason is `converged`.

        Parameters
        ----------
        objective : PythonObjective
            The function to minimise. It has the documented members of `Objective`, but accepts any array-like input,
            and returns an output array that is omitted. `objective(weights)` equals `objective.loss(weights)`.
        """
        raise NotImplementedError

    def get_incompatibility(self, architecture: Architecture) -> str | None:
        """Accept step units, because `minimize` may not use the gradient. If it does, that call is refused."""
        return None if architecture.has_step_units else super().get_incompatibility(architecture)
