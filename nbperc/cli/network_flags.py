"""The flags for the network estimators' parameters, shared by all commands that train."""

import re
from collections.abc import Callable
from inspect import Parameter, Signature
from typing import Annotated, Any

import typer

from nbperc.cli.flag_groups import add_flag_group, drop_unset_flags
lazy from nbperc.utils.options import parse_value

_HELP_HEADING = "Network and stopping options"
# Estimator parameter: (flag names, metavar, help text). The estimator validates the values.
_VALUE_FLAGS = {
    "hidden_layer_sizes": (["--hidden"], "N,N,...", "Number of units in each hidden layer; 0 for no hidden layer."),
    "activation": (["--activation"], "NAME", "Hidden activation: logistic, tanh, relu, softsign, identity or step."),
    "output_activation": (["--output-activation"], "NAME", "Output activation: any hidden activation, or softmax."),
    "loss": (["--loss"], "NAME", "Loss function: squared_error or log_loss."),
    "alpha": (["--alpha"], "FLOAT", "Weight decay coefficient."),
    "init": (["--init"], "NAME", "Weight initialisation: uniform, glorot or nguyen-widrow."),
    "init_scale": (["--init-scale"], "FLOAT", "Scale factor for the initial weights."),
    "scale": (["--scale"], "METHOD", "Input scaling: true (standardise), minmax or false."),
    "max_passes": (["--passes", "--max-passes"], "N", "Maximum number of passes over the training rows."),
    "max_iter": (["--max-iter"], "N", "Maximum number of iterations (epochs, generations or steps)."),
    "max_time": (["--max-time"], "SECONDS", "Maximum training time."),
    "target_loss": (["--target-loss"], "FLOAT", "Stop at this training loss; none disables the target."),
    "tol": (["--tol"], "FLOAT", "Stop when the relative decrease in loss is below this; none disables the check."),
    "validation_fraction": (["--validation-fraction"], "FLOAT", "Fraction of rows held out for validation."),
    "n_iter_no_change": (["--patience", "--n-iter-no-change"], "N", "Stop after N iterations without improvement."),
    "n_init": (["--n-init"], "N", "Number of restarts. The pass and time limits apply to their total."),
    "dtype": (["--dtype"], "NAME", "Training precision: float64 or float32."),
}


def _parse_layer_sizes(text: str) -> tuple[int, ...]:
    if not re.fullmatch(r"\s*\d+(\s*[,\-x ]\s*\d+)*\s*,?", text):
        raise ValueError(f"--hidden takes layer sizes such as 8 or 16,8; got {text!r}.")
    sizes = tuple(map(int, re.findall(r"\d+", text)))
    return () if sizes == (0,) else sizes


def _collect_network_flags(**flags: Any) -> dict[str, Any]:
    return {
        name: _parse_layer_sizes(value) if name == "hidden_layer_sizes" else parse_value(str(value))
        for name, value in drop_unset_flags(**flags).items()
    }


def _build_signature() -> Signature:
    """Return a signature with one keyword parameter per flag, for Typer to inspect."""
    annotations: dict[str, Any] = {
        name: Annotated[str | None, typer.Option(*flags, metavar=metavar, help=text, rich_help_panel=_HELP_HEADING)]
        for name, (flags, metavar, text) in _VALUE_FLAGS.items()
    }
    early_stopping_flag = typer.Option(
        "--early-stopping/--no-early-stopping",
        help="Return the weights with the lowest validation loss.",
        rich_help_panel=_HELP_HEADING,
    )
    annotations["early_stopping"] = Annotated[bool | None, early_stopping_flag]
    return Signature(
        [
            Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
            for name, annotation in annotations.items()
        ]
    )


_collect_network_flags.__signature__ = _build_signature()  # type: ignore[attr-defined]


def add_network_flags(command: Callable) -> Callable:
    """Replace the command's `network` parameter with the network flags. It receives the parameters that are set."""
    return add_flag_group(command, "network", _collect_network_flags)
