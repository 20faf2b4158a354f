"""Validation of a network's parameters, and the configuration that they resolve to."""

import contextlib
import functools
import math
import operator
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from nbperc.catalog import create_solver
from nbperc.errors import UnfitLearnerError, format_unknown_name
from nbperc.estimators.network_scaler import convert_init_arrays
from nbperc.network.architecture import Architecture
from nbperc.network.initialisation import INIT_METHODS
from nbperc.network.losses import LOSSES
from nbperc.preprocessing.splitting import SplitOption
from nbperc.solvers.base import Solver
from nbperc.training.stopping import TrainingLimits
from nbperc.utils.options import Option, collect_options, option

Auto = Literal["auto"]


class _ScalarParameters:
    """The types and ranges of the scalar parameters."""

    activation: Literal["auto", "logistic", "tanh", "relu", "softsign", "identity", "step"] = "auto"
    output_activation: Literal["auto", "logistic", "tanh", "relu", "softsign", "identity", "step", "softmax"] = "auto"
    loss: Literal["auto", *LOSSES] = "auto"  # type: ignore[valid-type]
    alpha: float | Auto = option("auto", "", least=0)
    init_scale: float = option(1.0, "", above=0)
    scale: bool | Literal["minmax"] = True
    max_iter: int | None = option(None, "", least=1, most=math.inf)
    max_passes: float | None = option(None, "", above=0)
    max_time: float | None = option(None, "", above=0)
    target_loss: float | None = option(None, "", least=0)
    tol: float | None = option(1e-4, "", least=0)
    early_stopping: bool | Auto = "auto"
    split: SplitOption = "auto"
    validation_fraction: float = option(0.15, "", above=0, below=1)
    n_iter_no_change: int | None = option(None, "", least=1, most=math.inf)
    n_init: int = option(1, "", least=1)
    warm_start: bool = False
    n_jobs: int | None = None
    verbose: bool | int = False


_OPTIONS: dict[str, Option] = collect_options(_ScalarParameters)
_DTYPE_ALIASES = {"float64": ("float64", np.float64, float), "float32": ("float32", np.float32)}
_LAYER_WIDTH = Option(None, least=1, value_type=int)
DEFAULT_MAX_ITER = 1000
DEFAULT_PARAMETERS = {name: option.default for name, option in _OPTIONS.items()} | {
    "hidden_layer_sizes": "auto",
    "solver": "auto",
    "init": "auto",
    "dtype": "float64",
}
_get_parameter_values = operator.itemgetter(*DEFAULT_PARAMETERS)


class Parameters(dict[str, Any]):
    """Validated parameters, which must not be edited. They are hashed by identity, as a cheap key for caches."""

    __hash__ = object.__hash__  # type: ignore[assignment]
    __eq__ = object.__eq__


def validate_cached(parameters: dict[str, Any]) -> Parameters:
    """Like `validate_parameters`, but equal immutable values give one object. Weights in `init` may become None."""
    solver, has_weights = parameters["solver"], not isinstance(parameters["init"], str)
    is_builtin_solver = isinstance(solver, str) and ".py" not in solver
    if is_builtin_solver and not (has_weights and is_auto(parameters["hidden_layer_sizes"])):
        with contextlib.suppress(TypeError):  # A value is unhashable.
            return _validate_values(*_get_parameter_values(parameters | {"init": None} if has_weights else parameters))
    return validate_parameters(parameters)


@functools.lru_cache(256, typed=True)
def _validate_values(*values: Any) -> Parameters:
    return validate_parameters(dict(zip(DEFAULT_PARAMETERS, values, strict=True)))


def validate_parameters(parameters: Mapping[str, Any]) -> Parameters:
    """Return the parameters in their canonical types. Raise ValueError for one that is invalid on any data."""
    validated = {name: parameters[name] for name in DEFAULT_PARAMETERS} | {
        name: option.validate(name, parameters[name])
        for name, option in _OPTIONS.items()
        if parameters[name] is not option.default
    }
    if validated["n_jobs"] == 0:
        raise ValueError("n_jobs cannot be 0. Give a number of threads, or None for all cores.")
    hidden_sizes, init, dtype = parameters["hidden_layer_sizes"], parameters["init"], parameters["dtype"]
    if not is_auto(hidden_sizes):
        widths = hidden_sizes if np.iterable(hidden_sizes) and not isinstance(hidden_sizes, str) else [hidden_sizes]
        validated["hidden_layer_sizes"] = tuple(
            _LAYER_WIDTH.validate("each of hidden_layer_sizes", width) for width in widths
        )
    if not is_auto(parameters["solver"]):
        validated["solver"] = create_solver(parameters["solver"])
    if isinstance(init, str) and init not in ("auto", *INIT_METHODS):
        raise ValueError(format_unknown_name("init", init, INIT_METHODS))
    if not isinstance(init, str) and is_auto(hidden_sizes):
        validated["hidden_layer_sizes"] = tuple(intercepts.size for intercepts in convert_init_arrays(init)[1][:-1])
    validated["dtype"] = next((name for name, aliases in _DTYPE_ALIASES.items() if dtype in aliases), None)
    if not validated["dtype"]:
        raise ValueError(f"dtype must be 'float64' or 'float32', not {dtype!r}.")
    return Parameters(validated)


def is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


@dataclass(frozen=True)
class TrainingConfig:
    """The resolved values of the parameters that may be "auto"."""

    solver: Solver
    hidden_layer_sizes: tuple[int, ...]
    activation: str
    output_activation: str
    loss: str
    alpha: float
    early_stopping: bool
    max_iter: int | None = DEFAULT_MAX_ITER
    iteration_limit: int | None = None  # Found by trials. Unlike `max_iter`, it also applies under the user's limits.
    init: str = "glorot"

    def create_architecture(self, input_count: int, output_count: int) -> Architecture:
        """Raise ValueError if the loss, the activations and the solver are incompatible."""
        LOSSES[self.loss].validate_output_activation(self.output_activation)
        if self.output_activation == "softmax" and output_count == 1:
            raise ValueError("softmax needs at least two outputs: a single one would always be 1.")
        sizes = input_count, *self.hidden_layer_sizes, output_count
        architecture = Architecture(sizes, self.activation, self.output_activation, self.loss)
        for phase in self.solver.get_phases():
            if reason := phase.get_incompatibility(architecture):
                raise UnfitLearnerError(f"{phase.name} cannot train this network: {reason}.")
        return architecture

    def to_parameters(self, max_iter: int | None) -> dict[str, Any]:
        """Return `chosen_`: the estimator parameters that repeat this fit. Saved models store these keys."""
        return {
            "solver": str(self.solver),
            "hidden_layer_sizes": self.hidden_layer_sizes,
            "activation": self.activation,
            "output_activation": self.output_activation,
            "loss": self.loss,
            "alpha": self.alpha,
            "early_stopping": self.early_stopping,
            "max_iter": max_iter,
        } | ({} if self.init == "glorot" else {"init": self.init})

    def create_limits(self, parameters: Mapping[str, Any]) -> TrainingLimits:
        # The default iteration limit does not apply when the user sets a budget in passes or seconds.
        has_budget = parameters["max_passes"] or parameters["max_time"]
        return TrainingLimits(
            iterations=self.iteration_limit or parameters["max_iter"] or (None if has_budget else self.max_iter),
            passes=parameters["max_passes"],
            seconds=parameters["max_time"],
            target_loss=parameters["target_loss"],
            tolerance=parameters["tol"],
            n_iter_no_change=parameters["n_iter_no_change"],
            early_stopping=self.early_stopping,
        )
