"""The `nbperc check` command."""

from typing import Annotated

from typer import Argument, Exit, Option

from nbperc.utils.escaping import escape_terminal
lazy from nbperc.catalog import create_solver
lazy from nbperc.training.solver_checks import check_solver

_SOLVER_HELP = "FILE.py:Class or a built-in solver, with any options."


def run_checks(
    solver: Annotated[str, Argument(help=_SOLVER_HELP, show_default=False)],
    max_passes: Annotated[int, Option(min=1, metavar="N", help="Budget of each test run.")] = 3000,
) -> None:
    """Test a solver for determinism, honest counting and centre bias. The exit status is 1 if a check fails."""
    has_failed = False
    for name, status, explanation in check_solver(create_solver(solver), max_passes):
        has_failed |= status == "failed"
        print(f"{name}: {status.upper() if status == 'failed' else status}. {escape_terminal(explanation)}", flush=True)
    raise Exit(int(has_failed))


COMMANDS = {"check": run_checks}
