"""Individual flags and arguments that several commands declare."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

ModelArgument = Annotated[Path, Argument(help="Model file written by `nbperc fit` or nbperc.save.")]
JobsFlag = Annotated[
    int | None, Option("--jobs", "--n-jobs", metavar="N", help="Number of CPU cores to use.", show_default="all")
]
GoalFlag = Annotated[
    list[str] | None,
    Option(metavar="[DATA=]LOSS", help="Report the cost of reaching this training loss. It does not stop training."),
]
_METRIC_HELP = (
    "Test metric to test and rank: error, f1, mcc, auc, balanced_accuracy, sensitivity or specificity; for regression, "
    "mse, rmse, mae or r2."
)
MetricFlag = Annotated[str | None, Option(metavar="NAME", help=_METRIC_HELP)]
ControlFlag = Annotated[str | None, Option(metavar="LABEL", help="Test all other learners against this one.")]
IohFlag = Annotated[Path | None, Option(metavar="DIRECTORY", help="Also export the curves in IOHprofiler's format.")]


def parse_goals(values: list[str] | None) -> float | dict[str, float] | None:
    """Parse the values of --goal into one loss for all data sets, or a loss per data set name."""
    goals = {}
    for value in values or ():
        dataset_name, _, loss = value.rpartition("=")
        try:
            goals[dataset_name] = float(loss)
        except ValueError:
            raise ValueError(f"--goal takes a loss, such as 0.02 or cancer=0.02; got {value!r}.") from None
    if len(goals) < len(values or ()) or ("" in goals and len(goals) > 1):
        raise ValueError(f"Pass one --goal for all data sets, or one DATA=LOSS per data set; got {values}.")
    return goals.get("", goals or None)
