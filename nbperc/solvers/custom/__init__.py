"""Custom solvers: loading one from a file, and reporting its errors with their source location."""

from nbperc.solvers.custom.diagnosis import locate_solver_errors
from nbperc.solvers.custom.loading import load_custom_solver
from nbperc.solvers.custom.messages import CustomSolverError

__all__ = ["CustomSolverError", "load_custom_solver", "locate_solver_errors"]
