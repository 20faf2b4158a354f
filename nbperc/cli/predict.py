"""The `nbperc predict` command."""

import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import nbperc
from nbperc.cli.common_flags import ModelArgument
from nbperc.cli.data_flags import add_dialect_flags
from nbperc.cli.output import check_output_path, check_output_suffix, write_output
lazy from nbperc.evaluation.predictions import predict_file
lazy from nbperc.tables import as_csv

_INCLUDE_HELP = "Copy an input column, such as an identifier, to the output. Repeatable."


@add_dialect_flags
def write_predictions(
    model: ModelArgument,
    data: Annotated[Path, Argument(help="Data file. Its columns are matched by name, in any order.")],
    *,
    out: Annotated[Path | None, Option(metavar="FILE", help="Output CSV file. Default: standard output.")] = None,
    force: Annotated[bool, Option("--force", help="Overwrite --out.")] = False,
    proba: Annotated[bool, Option("--proba", help="Add a probability column for each class.")] = False,
    include: Annotated[list[str] | None, Option(metavar="COLUMN", help=_INCLUDE_HELP)] = None,
    dialect: dict[str, Any],
) -> None:
    """Write a saved model's predictions for each row of a data file, as CSV."""
    out = out and out.expanduser()
    check_output_path(out, force, [model, data])
    check_output_suffix(out, ".csv", "Predictions are written as CSV")

    notes: list[str] = []
    predictions = predict_file(nbperc.load(model), data, dialect, proba, include, notes)
    print(*notes, sep="\n  ", file=sys.stderr)
    write_output(as_csv(predictions), out, force)


COMMANDS = {"predict": write_predictions}
