"""The `nbperc export` command."""

from pathlib import Path
from typing import Annotated

from typer import Option

import nbperc
from nbperc.cli.common_flags import ModelArgument
from nbperc.cli.output import check_output_path, check_output_suffix, write_output
lazy from nbperc.storage.export import as_python


def export_model(
    model: ModelArgument,
    out: Annotated[Path | None, Option(metavar="FILE", help="Output .py file. Default: standard output.")] = None,
    force: Annotated[bool, Option("--force", help="Overwrite --out.")] = False,
) -> None:
    """Export a network or a linear perceptron as a Python function that depends only on NumPy."""
    out = out and out.expanduser()
    check_output_path(out, force, [model])
    check_output_suffix(out, ".py", "A model is exported as Python", is_strict=True)
    write_output(as_python(nbperc.load(model)).encode(), out, force)


COMMANDS = {"export": export_model}
