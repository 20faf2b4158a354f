"""The `nbperc compare` command, and the flags and runner that other comparison commands reuse."""

import dataclasses
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Exit, Option

import nbperc
from nbperc.cli.common_flags import ControlFlag, GoalFlag, IohFlag, JobsFlag, MetricFlag, parse_goals
from nbperc.cli.data_flags import DataFlags, add_data_flags
from nbperc.cli.flag_groups import add_flag_group, drop_unset_flags
from nbperc.cli.learner_flags import LabelFlag, SweepFlag, apply_labels, parse_sweep
from nbperc.cli.network_flags import add_network_flags
from nbperc.cli.output import create_run_directory, print_result
from nbperc.cli.study_file import expand_study_file, format_command_line, get_study_file
lazy from nbperc.comparison.report.rendering import preload_renderer
lazy from nbperc.comparison.result import Result, export_ioh
lazy from nbperc.comparison.store import StudyStore
lazy from nbperc.comparison.store.export import check_export_directory

_LEARNERS_HELP = (
    "Learner names with options (pso:population=40), a family name, all, FILE.py:Class, an estimator such as "
    "sklearn.svm.SVC:C=2, or a study file FILE.toml. Default: the five learners of Cui and Han's experiment."
)
_OUT_HELP = "Output directory; a study stored there is resumed. Default: a new directory under reports/runs."
_SPLIT_HELP = (
    "auto: keep identical inputs and --groups together, and test a time-ordered table on its latest rows. "
    "random: split by row. time: test on the latest rows."
)
_DATA_HELP = "Built-in data set or data file. Repeatable."


@add_network_flags
def _collect_study_flags(
    *,
    context: Context,
    seeds: Annotated[int | None, Option(min=1, metavar="N", help="Number of seeds.", show_default="30")] = None,
    seed: Annotated[int | None, Option(min=0, metavar="N", help="First seed.", show_default="0")] = None,
    tune: Annotated[int | None, Option(min=0, metavar="N", help="Tuning trials per learner and split.")] = None,
    goal: GoalFlag = None,
    metric: MetricFlag = None,
    control: ControlFlag = None,
    label: LabelFlag = None,
    sweep: SweepFlag = None,
    replace: Annotated[
        list[str] | None, Option(metavar="LABEL", help="Rerun this learner in --out, and keep the others. Repeatable.")
    ] = None,
    ioh: IohFlag = None,
    out: Annotated[Path | None, Option(metavar="DIRECTORY", help=_OUT_HELP)] = None,
    force: Annotated[bool, Option("--force", help="Discard the results in --out and restart the study.")] = False,
    jobs: JobsFlag = None,
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help="Run on this Dask scheduler's cluster.")] = None,
    verbose: Annotated[bool, Option("--verbose/--quiet", help="Show a progress bar.")] = True,
    network: dict[str, Any],
) -> dict[str, Any]:
    if out is not None and (study_file := get_study_file(context)):
        StudyStore(out).check_inputs_preserved([study_file])
    study_flags = drop_unset_flags(
        seeds=seeds,
        seed=seed,
        tune=tune,
        goal=parse_goals(goal),
        metric=metric,
        control=control,
        labels=label,
        sweep=parse_sweep(sweep),
        replace=replace,
        ioh_directory=ioh and ioh.expanduser(),
        out=out,
        overwrite=force,
        n_jobs=jobs,
        scheduler=scheduler,
        verbose=verbose,
        command=format_command_line(context),
    )
    return study_flags | network


def add_study_flags(command: Callable) -> Callable:
    """Replace the command's `study` parameter with the study flags. It receives a dictionary for `run_comparison`."""
    return add_flag_group(command, "study", _collect_study_flags)


@add_data_flags
@add_study_flags
def compare_learners(
    learners: Annotated[
        list[str] | None, Argument(help=_LEARNERS_HELP, show_default=False, callback=expand_study_file, is_eager=True)
    ] = None,
    *,
    data: Annotated[list[str] | None, Option(metavar="NAME|FILE", help=_DATA_HELP, show_default="cancer")] = None,
    test_size: Annotated[float | None, Option(metavar="SIZE", help="Fraction or number of test rows.")] = None,
    folds: Annotated[
        int | None, Option(min=2, metavar="K", help="Use K-fold cross-validation, with new folds for each seed.")
    ] = None,
    split: Annotated[str, Option(metavar="NAME", help=_SPLIT_HELP)] = "auto",
    positive: Annotated[
        str | None, Option(metavar="LABEL", help="Positive class of the metrics.", show_default="the rarer of two")
    ] = None,
    study: dict[str, Any],
    data_flags: DataFlags,
) -> None:
    """Compare learners over many seeds. Without arguments, run Cui and Han's Breast Cancer experiment."""
    with preload_renderer(study.get("n_jobs")):
        datasets = data_flags.load_datasets(data or ["cancer"])
        if positive is not None:
            datasets = _set_positive_class(datasets, positive)
        run_comparison(learners or None, datasets, study | {"test_size": test_size, "folds": folds, "split": split})


def _set_positive_class(datasets: Sequence[Any], label: str) -> list[Any]:
    """Set the label on the data sets that have this class. If none has, set it on all, so that they report it."""
    matching = [dataset for dataset in datasets if dataset.task == "classification" and label in map(str, dataset.y)]
    return [
        dataclasses.replace(dataset, positive=label) if dataset in (matching or datasets) else dataset
        for dataset in datasets
    ]


def run_comparison(learners: Any, datasets: Sequence[Any], study: dict[str, Any]) -> Result:
    """Call `nbperc.compare` and print its result.

    `study` holds its keyword arguments, except that `seeds` is the number of seeds, `seed` is the first seed, and
    `labels` and `ioh_directory` are the values of --label and --ioh.
    """
    arguments = dict(study)
    first_seed = arguments.pop("seed", 0)
    seeds = range(first_seed, first_seed + arguments.pop("seeds", 30))
    if labels := arguments.pop("labels", None):
        learners = apply_labels(learners or [], labels)
    out, ioh_directory = arguments.pop("out", None), arguments.pop("ioh_directory", None)
    output_directory = create_run_directory() if out is None else out.expanduser()
    try:
        if ioh_directory:
            check_export_directory(ioh_directory, output_directory)
        result = nbperc.compare(learners, datasets, seeds=seeds, out=output_directory, **arguments)
    except KeyboardInterrupt:
        message = "Interrupted."
        if (output_directory / "runs.csv").exists():
            message += (
                f" Finished runs are saved. To resume, repeat the command with --out {output_directory}"
                " and without --force."
            )
        print(message, file=sys.stderr)
        raise Exit(130) from None
    finally:
        if out is None and not any(output_directory.iterdir()):
            output_directory.rmdir()
    print_result(result)
    if ioh_directory:
        export_ioh(result, ioh_directory)
    return result


COMMANDS = {"compare": compare_learners}
