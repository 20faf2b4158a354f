"""The `nbperc report` command."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from nbperc.cli.common_flags import ControlFlag, GoalFlag, IohFlag, JobsFlag, MetricFlag, parse_goals
from nbperc.cli.output import print_result
lazy from nbperc.comparison.report.rendering import preload_renderer
lazy from nbperc.comparison.result import rebuild_report


def render_report(
    directory: Annotated[
        Path, Argument(help="Output directory of a complete or interrupted comparison.", show_default=False)
    ],
    goal: GoalFlag = None,
    metric: MetricFlag = None,
    control: ControlFlag = None,
    only: Annotated[
        list[str] | None, Option(metavar="LABEL", help="Show only this learner; all runs are kept. Repeatable.")
    ] = None,
    ioh: IohFlag = None,
    jobs: JobsFlag = None,
) -> None:
    """Rebuild a comparison's HTML report, figures and tables from its stored runs."""
    with preload_renderer(jobs):
        result = rebuild_report(directory, parse_goals(goal), jobs, metric, control, only, ioh and ioh.expanduser())
    print_result(result)


COMMANDS = {"report": render_report}
