"""The `nbperc leaderboard` command."""

import shlex
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from nbperc.cli.common_flags import JobsFlag
from nbperc.cli.flag_groups import drop_unset_flags
lazy from nbperc.comparison.leaderboard.update import update_leaderboard

_LEARNERS_HELP = "Learners to add to the built-in ones: FILE.py:Class, or a name with options."
_SEEDS_HELP = "Number of seeds. Default: those of the stored leaderboard, or else 10."
_OUT_HELP = "Study directory. Only the runs that it lacks are executed."
_REPLACE_HELP = "Discard this learner's stored runs, as after editing its code. Repeatable."


def run_leaderboard(
    learners: Annotated[list[str] | None, Argument(help=_LEARNERS_HELP, show_default=False)] = None,
    seeds: Annotated[int | None, Option(min=1, metavar="N", help=_SEEDS_HELP)] = None,
    out: Annotated[Path, Option(metavar="DIRECTORY", help=_OUT_HELP)] = Path("reports", "leaderboard"),
    replace: Annotated[list[str] | None, Option(metavar="LABEL", help=_REPLACE_HELP)] = None,
    force: Annotated[bool, Option("--force", help="Discard all results in --out and restart.")] = False,
    jobs: JobsFlag = None,
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help="Run on this Dask scheduler's cluster.")] = None,
    verbose: Annotated[bool, Option("--verbose/--quiet", help="Show a progress bar.")] = True,
) -> None:
    """Rank every learner, and your own, on the standard problems. The first run takes some minutes."""
    learners, directory = learners or [], out.expanduser()
    command = shlex.join(["nbperc", "leaderboard", *learners, *(["--seeds", str(seeds)] if seeds else [])])
    options = drop_unset_flags(replace=replace, overwrite=force, n_jobs=jobs, scheduler=scheduler, verbose=verbose)
    try:
        summary = update_leaderboard(learners, directory, seeds, command=command, **options)
    except KeyboardInterrupt:
        print("Interrupted. To resume, repeat the command without --force.", file=sys.stderr)
        raise Exit(130) from None
    print(summary)
    print(f"Leaderboard: {directory / 'leaderboard.html'}", file=sys.stderr)


COMMANDS = {"leaderboard": run_leaderboard}
