"""The steps before training that `fit` and studies share: resolving the configuration, and preparing the rows."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from nbperc.estimators import defaults
from nbperc.estimators.config import Parameters, TrainingConfig
from nbperc.estimators.defaults import TaskSummary
from nbperc.estimators.network_scaler import NetworkScaler
from nbperc.kernels.arrays import Array
from nbperc.network.architecture import ACTIVATION_RANGES, Architecture
from nbperc.network.initialisation import create_initialiser
from nbperc.network.needs import Needs
from nbperc.network.problem import Problem
from nbperc.preprocessing.splitting import Splitter
from nbperc.training import footprint
from nbperc.training.stopping import TrainingLimits


@dataclass(frozen=True, eq=False)
class FitPlan:
    """All that follows from the parameters and the shape of the data. It is shared between fits, so do not edit it."""

    parameters: Parameters
    task: TaskSummary
    config: TrainingConfig
    architecture: Architecture
    limits: TrainingLimits
    needs_validation: bool
    needs_trials: bool
    _bytes_by_thread_count: dict[int, int] = field(default_factory=dict)

    @functools.cached_property
    def chosen_parameters(self) -> dict:
        return self.config.to_parameters(self.limits.iterations)

    def estimate_memory(self, thread_count: int) -> int:
        """Return the peak memory of the fit, in bytes."""
        if thread_count not in self._bytes_by_thread_count:
            self._bytes_by_thread_count[thread_count] = footprint.estimate_memory(*self._get_shape(thread_count))
        return self._bytes_by_thread_count[thread_count]

    def check_memory(self, thread_count: int) -> None:
        """Raise MemoryError if the fit would exceed the available memory."""
        if not footprint.has_memory_for(self.estimate_memory(thread_count)):
            footprint.check_memory(*self._get_shape(thread_count))

    def _get_shape(self, thread_count: int) -> tuple:
        dtype, restart_count = self.parameters["dtype"], self.parameters["n_init"]
        return self.config.solver, self.architecture, self.task.row_count, dtype, thread_count, restart_count


class PreparedRows(NamedTuple):
    """`splitter` divides the training rows, if one was needed. See `Trainer` for `constant_target_error`."""

    scaler: NetworkScaler
    problem: Problem
    splitter: Splitter | None
    constant_target_error: float


@functools.lru_cache(256)
def plan_fit(parameters: Parameters, task: TaskSummary) -> FitPlan:
    """Resolve every "auto" parameter. Raise ValueError if the solver cannot train the network."""
    config = defaults.resolve_config(parameters, task)
    has_single_output = task.is_classification and task.output_count == 2 and config.output_activation != "softmax"
    return FitPlan(
        parameters,
        task,
        config,
        config.create_architecture(task.input_count, 1 if has_single_output else task.output_count),
        config.create_limits(parameters),
        needs_validation=config.early_stopping or Needs.VALIDATION in config.solver.needs,
        needs_trials=defaults.should_search_alpha(parameters, task)
        or defaults.can_limit_iterations(parameters, task, config),
    )


def prepare_rows(
    plan: FitPlan,
    X: Array,
    y: Array,
    held_out: tuple[Array, Array] | None,
    seed: int,
    create_splitter: Callable[[], Splitter],
    scaler: NetworkScaler | None = None,
) -> PreparedRows:
    """Hold out validation rows if they are needed and not given, encode the targets, and scale.

    X is C-contiguous float64, and y holds class indices or 2-D targets. A warm start passes its `scaler`.
    """
    parameters, architecture = plan.parameters, plan.architecture
    needs_split = held_out is None and plan.needs_validation
    splitter = create_splitter() if needs_split or plan.needs_trials else None
    if splitter and needs_split:
        rows, held_out_rows = splitter.split_validation_rows(parameters["validation_fraction"], seed)
        if not len(held_out_rows):
            raise ValueError(
                f"With n_samples={splitter.row_count}, no row can be held out for validation. "
                "Pass more rows, or X_val and y_val, or set early_stopping=False."
            )
        X, y, held_out = X[rows], y[rows], (X[held_out_rows], y[held_out_rows])
        splitter = splitter.select_rows(rows)

    targets = build_targets(y, architecture)
    validation = held_out and (held_out[0], build_targets(held_out[1], architecture))
    if scaler:
        scaler = replace(scaler, inputs=scaler.inputs.extend_range(X))
    else:
        # Target scaling can be folded only into linear outputs; bounded outputs could not reach scaled targets.
        scale_targets = not plan.task.is_classification and architecture.output_activation == "identity"
        scaler = NetworkScaler.from_data(X, targets, parameters["scale"], scale_targets)
    examples = scaler.scale_examples(X, targets, parameters["dtype"])
    problem = Problem(
        architecture,
        examples,
        validation and scaler.scale_examples(*validation, parameters["dtype"]),
        create_initialiser(architecture, plan.config.init, parameters["init_scale"], examples.inputs),
        plan.config.alpha,
        scaler.targets.spread,
    )
    constant_target_error = scaler.compute_constant_target_error(validation[1]) if validation else 0.0
    return PreparedRows(scaler, problem, splitter, constant_target_error)


def encode_targets(class_indices: Array, output_count: int) -> Array:
    """Return one-hot targets. A single output represents the second class."""
    if output_count == 1:
        return class_indices.astype(np.float64)[:, None]
    targets = np.zeros((len(class_indices), output_count))
    targets[np.arange(len(class_indices)), class_indices] = 1
    return targets


def build_targets(y: Array, architecture: Architecture) -> Array:
    """Return the target of each output unit, from 1-D class indices or 2-D regression targets."""
    if y.ndim == 1:
        return encode_targets(y, architecture.sizes[-1])
    if y.shape[1] != architecture.sizes[-1]:
        raise ValueError(f"y_val has {y.shape[1]} columns, and y has {architecture.sizes[-1]}.")
    activation = architecture.output_activation
    if activation != "identity":
        (low, high), values = ACTIVATION_RANGES[activation], y.ravel()
        minimum, maximum = values[values.argmin()], values[values.argmax()]  # Faster than min and max.
        if minimum < low or maximum > high:
            raise ValueError(
                f"y ranges from {minimum:g} to {maximum:g}, but {activation} outputs range "
                f"from {low:g} to {high:g}. Use output_activation='identity'."
            )
    architecture.loss_function.validate_targets(y, activation)
    return y
