"""The `nbperc fit` command."""

import sys
from pathlib import Path
from typing import Annotated, Any
lazy from importlib import resources

from typer import Argument, Option

import nbperc
from nbperc.cli.common_flags import JobsFlag
from nbperc.cli.data_flags import DataFlags, add_data_flags, is_dataset_name
from nbperc.cli.network_flags import add_network_flags
from nbperc.cli.output import check_output_path, check_output_suffix
from nbperc.errors import DivergenceError
from nbperc.utils import atomic
lazy from nbperc.data.datasets import Dataset
lazy from nbperc.evaluation import fitting, holdout, metrics
lazy from nbperc.evaluation.plots import get_plot_functions
lazy from nbperc.tables import Table, read_table
lazy from nbperc.tables.schema import Schema
lazy from nbperc.utils.plotting import render_png

_LEARNER_HELP = "Learner name with options (lm:damping=0.01), or FILE.py:Class. `nbperc list` shows the names."
_SPLIT_HELP = (
    "auto keeps identical inputs and --groups together, and tests a time-ordered table on its latest rows. "
    "time always holds out the latest rows. random splits by row."
)
_POSITIVE_HELP = "Positive class for sensitivity, specificity and the ROC curve."
_PLOT_DPI = 150


@add_network_flags
@add_data_flags
def fit_model(
    learner: Annotated[str, Argument(help=_LEARNER_HELP)] = "auto",
    *,
    data: Annotated[str, Option(metavar="NAME|FILE", help="Built-in data set or data file.")],
    out: Annotated[Path | None, Option(metavar="FILE", help="Save the model to this .npz file.")] = None,
    plots: Annotated[
        Path | None, Option(metavar="DIRECTORY", help="Write plots of the training history and the errors here.")
    ] = None,
    force: Annotated[bool, Option("--force", help="Overwrite the model file and the plots.")] = False,
    test_size: Annotated[
        float | None, Option(metavar="SIZE", help="Fraction or number of test rows.", show_default="0.15")
    ] = None,
    split: Annotated[str, Option(metavar="auto|random|time", help=_SPLIT_HELP)] = "auto",
    positive: Annotated[
        str | None, Option(metavar="LABEL", help=_POSITIVE_HELP, show_default="the rarer of two classes")
    ] = None,
    seed: Annotated[int, Option(min=0, metavar="N", help="Seed for the split and the initial weights.")] = 0,
    jobs: JobsFlag = None,
    verbose: Annotated[
        bool | None, Option("--verbose/--quiet", help="Show a progress bar.", show_default="on a terminal")
    ] = None,
    data_flags: DataFlags,
    network: dict[str, Any],
) -> None:
    """Train one learner, evaluate it on held-out rows, and save the model."""
    out, plots = out and out.expanduser(), plots and plots.expanduser()
    check_output_path(out, force, [Path(data), data_flags.test_path])
    check_output_suffix(out, ".npz", "A model is saved in NumPy's format")

    resolved_learner = fitting.resolve_learner(learner)
    validation_size = network.pop("validation_fraction", None)
    if is_built_in := is_dataset_name(data):
        data_flags.reject_file_flags(data)
        dataset = data_flags.load_dataset(data)
        table, test_table = _convert_to_table(dataset), None
        print(table, file=sys.stderr)
        if not dataset.test_size:  # A problem such as XOR or parity is trained on all of its rows.
            test_size, validation_size = test_size or 0, validation_size or 0
        if not hasattr(resolved_learner, "fit"):  # The data set's network defaults do not apply to a perceptron.
            network = dict(dataset.network) | network
    else:
        table, test_table = data_flags.read_tables(data)
    positive_label = metrics.resolve_positive_label(table, positive)
    holdout_split = holdout.split_table(
        table, test_table, test_size, validation_size, seed, split, overwrite_table=not is_built_in
    )
    del table, test_table  # Release their matrices, if the split has copied them.
    if "test" not in holdout_split.subsets:
        print("No rows are held out for testing, so the metrics do not estimate generalisation.", file=sys.stderr)
    plot_functions = {}
    if plots is not None:
        functions_by_name = get_plot_functions(holdout_split.is_classification)
        plot_functions = {plots / name: plot for name, plot in functions_by_name.items()}
        for path in plot_functions:
            atomic.check_writable(path, force)

    verbose = sys.stderr.isatty() if verbose is None else verbose
    fallback_parameters = {"random_state": seed, "n_jobs": jobs, "verbose": verbose}
    try:
        result = fitting.fit_and_evaluate(resolved_learner, holdout_split, network, fallback_parameters, positive_label)
    except DivergenceError as error:
        raise ValueError(error) from error  # `main` reports a ValueError without a traceback.
    if out is not None:
        nbperc.save(result.model, out, overwrite=force)
    print(result, flush=True)
    for path, plot in plot_functions.items():
        atomic.write_atomically(path, render_png(plot(result), _PLOT_DPI, bbox_inches="tight"), force)
    if plot_functions:
        print(f"Plots: {', '.join(map(str, plot_functions))}", file=sys.stderr)
    print(f"Model: {out}" if out else "The model was not saved; pass --out FILE to save it.", file=sys.stderr)


def _convert_to_table(dataset: Dataset) -> Table:
    """Return a built-in data set as a table. A bundled CSV file provides the column names that the model stores."""
    if (bundled_file := resources.files("nbperc.data") / "bundle" / f"{dataset.name}.csv").is_file():
        with resources.as_file(bundled_file) as path:
            schema = read_table(path).schema
    else:
        input_names = [f"x{i + 1}" for i in range(dataset.X.shape[1])]
        target_names = ["y"] if dataset.y.ndim == 1 else [f"y{i + 1}" for i in range(dataset.y.shape[1])]
        schema = Schema.from_numeric_columns(input_names, target_names, has_header=False)
    return Table(dataset.name, dataset.X, dataset.y, dataset.task, schema, None, [], dataset.groups, dataset.times)


COMMANDS = {"fit": fit_model}
