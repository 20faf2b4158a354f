"""The loss functions, and the SIMD kernels that dispatch to them.

To add a loss, subclass `Loss` and add an instance to `LOSSES`.
"""

import abc
import math
import operator
from collections.abc import Sequence
from functools import cached_property
from typing import ClassVar

import numpy as np

from nbperc.jit.control_flow import Variable, emit_branch, emit_loop, emit_switch
from nbperc.jit.simd import Index, Memory, Vector, target, where
from nbperc.kernels.activations import LOGISTIC, SOFTMAX, exp, log
from nbperc.kernels.arrays import Array
from nbperc.kernels.strips import (
    create_accumulator,
    emit_softmax,
    emit_strip_loop,
    emit_unit_loop,
    load_unit,
    mask_valid_rows,
    store_unit,
)


class OutputStrip:
    """One strip of the output layer, with its targets and errors, during code generation.

    `outputs` holds net inputs if the loss is probabilistic.
    """

    def __init__(self, outputs: Memory, targets: Memory, errors: Memory, index: Index, row_count: Index) -> None:
        self.outputs, self.index = outputs, index
        self._targets, self._errors = targets, errors
        self._valid_rows = mask_valid_rows(index, row_count)

    def load_output(self, unit: Index) -> Vector:
        return load_unit(self.outputs, self.index, unit)

    def load_target(self, unit: Index) -> Vector:
        return load_unit(self._targets, self.index, unit)

    def mask_padding(self, values: Vector) -> Vector:
        return where(self._valid_rows, values, 0)

    def store_error(self, unit: Index, error: Vector) -> None:
        store_unit(self._errors, self.index, unit, error)


class Loss(abc.ABC):
    """A loss function. The `emit_*` methods run at compile time, and generate SIMD code.

    Attributes
    ----------
    name : str
        The value of the estimators' `loss` parameter, and the name in stored models and studies.
    label : str
        The name in reports and figures.
    is_probabilistic : bool
        Whether the outputs must be probabilities. Such a loss is computed from the last layer's net inputs, and its
        derivative includes that of the output activation.
    value_factor : float
        Converts the mean of the row sums to the value that a solver minimises.
    """

    name: ClassVar[str]
    label: ClassVar[str]
    is_probabilistic: ClassVar[bool]
    value_factor: ClassVar[float]

    @cached_property
    def code(self) -> int:
        """The integer that selects this loss in compiled code. It is never stored."""
        return list(LOSSES).index(self.name)

    def emit_error(self, output: Vector, expected: Vector) -> Vector:
        """Emit the error of one output unit, for both batch and online learning.

        The error is the derivative of a row's value with respect to the unit's output, or with respect to its net input
        if the loss is probabilistic. It is output − target for both the squared error and the log loss.
        """
        return output - expected

    @abc.abstractmethod
    def emit_strip_loss(self, strip: OutputStrip, activation_code: Index, total: Variable) -> None:
        """Emit code that stores the errors of `strip` and adds its row sums to `total`, both with padding masked."""

    @abc.abstractmethod
    def get_report_factor(self, target_unit: float, output_count: int) -> float:
        """Return the factor that converts the mean of the row sums to the reported loss."""

    @abc.abstractmethod
    def compute_constant_loss(
        self, means: Sequence[float], deviations: Sequence[float], target_units: Sequence[float], output_activation: str
    ) -> tuple[float, float]:
        """Return the value and the reported loss of the best constant predictor of targets with these moments."""

    def select_output_activation(self, class_count: int | None) -> str:
        """Return the default output activation. `class_count` is None for regression."""
        if class_count is None:
            return "logistic" if self.is_probabilistic else "identity"
        return "softmax" if self.is_probabilistic and class_count > 2 else "logistic"

    def validate_output_activation(self, activation: str) -> None:
        if self.is_probabilistic and activation not in ("logistic", "softmax"):
            raise ValueError(f"{self.name} needs logistic or softmax outputs; got output_activation={activation!r}.")

    def validate_targets(self, targets: Array, output_activation: str) -> None:
        if self.is_probabilistic and output_activation == "softmax" and not np.allclose(targets.sum(axis=1), 1):
            raise ValueError(f"{self.name} on softmax outputs needs targets that sum to 1 in each row.")


class SquaredError(Loss):
    """Half the squared error per row is minimised, and the mean squared error in the targets' units is reported."""

    name, label = "squared_error", "MSE"
    is_probabilistic = False
    value_factor = 0.5

    def emit_strip_loss(self, strip: OutputStrip, activation_code: Index, total: Variable) -> None:
        for unit in emit_unit_loop(strip.outputs):
            error = strip.mask_padding(self.emit_error(strip.load_output(unit), strip.load_target(unit)))
            strip.store_error(unit, error)
            total.value += error * error

    def get_report_factor(self, target_unit: float, output_count: int) -> float:
        return target_unit * target_unit / output_count

    def compute_constant_loss(
        self, means: Sequence[float], deviations: Sequence[float], target_units: Sequence[float], output_activation: str
    ) -> tuple[float, float]:
        unscaled = list(map(operator.mul, deviations, target_units, strict=True))
        return math.sumprod(deviations, deviations) / 2, math.sumprod(unscaled, unscaled) / len(unscaled)


class LogLoss(Loss):
    """The cross-entropy per row: binary for each logistic output, or categorical over softmax outputs.

    It is computed from the net inputs z, so it stays accurate where a probability would round to 0 or 1.
    """

    name, label = "log_loss", "log loss"
    is_probabilistic = True
    value_factor = 1.0

    def emit_strip_loss(self, strip: OutputStrip, activation_code: Index, total: Variable) -> None:
        def store_error(unit: Index, probability: Vector) -> None:
            strip.store_error(unit, strip.mask_padding(self.emit_error(probability, strip.load_target(unit))))

        for _ in emit_branch(activation_code.equals(LOGISTIC)):  # max(z, 0) − target·z + ln(1 + exp(−|z|))
            for unit in emit_unit_loop(strip.outputs):
                z = strip.load_output(unit)
                exponential = exp(-abs(z))
                linear_term = where(z < 0, 0, z) - strip.load_target(unit) * z
                total.value += strip.mask_padding(linear_term + log(1 + exponential))
                store_error(unit, where(z < 0, exponential, 1) / (1 + exponential))
        for _ in emit_branch(activation_code.equals(SOFTMAX)):  # ln Σ exp(z) − Σ target·z
            target_logit = create_accumulator()
            for unit in emit_unit_loop(strip.outputs):
                target_logit.value += strip.load_output(unit) * strip.load_target(unit)
            max_logit, exponential_sum = emit_softmax(strip.outputs, strip.index, store_error)
            total.value += strip.mask_padding((max_logit - target_logit.value) + log(exponential_sum))

    def get_report_factor(self, target_unit: float, output_count: int) -> float:
        return 1.0

    def compute_constant_loss(
        self, means: Sequence[float], deviations: Sequence[float], target_units: Sequence[float], output_activation: str
    ) -> tuple[float, float]:
        probabilities = means if output_activation == "softmax" else [*means, *(1 - mean for mean in means)]
        entropy = -sum((p * math.log(p) for p in probabilities if p > 0), 0.0)
        return entropy, entropy


SQUARED_ERROR, LOG_LOSS = SquaredError(), LogLoss()
LOSSES: dict[str, Loss] = {loss.name: loss for loss in (SQUARED_ERROR, LOG_LOSS)}
_LOSSES_BY_CODE = {loss.code: loss for loss in LOSSES.values()}


def compute_tile_loss(
    outputs: Memory, targets: Memory, row_count: Index, errors: Memory, loss_code: Index, activation_code: Index
) -> Vector:
    """Store the errors of a tile in `errors`, and return the total of its row sums. `outputs` may be overwritten."""
    total = create_accumulator()
    for loss in emit_switch(loss_code, _LOSSES_BY_CODE):
        for index in emit_strip_loop(outputs):
            loss.emit_strip_loss(OutputStrip(outputs, targets, errors, index, row_count), activation_code, total)
    return total.value


def compute_output_deltas(
    deltas: Memory,
    outputs: Memory,
    targets: Memory,
    derivatives: Memory,
    loss_code: Index,
    rate: Vector,
    dead_zone: Vector,
) -> None:
    """Store −rate·δ for each output unit of one row, in the layout of `kernels/single_row.py`.

    `derivatives` are those of the output activation. An error smaller in magnitude than `dead_zone` is set to zero.
    """
    for loss in emit_switch(loss_code, _LOSSES_BY_CODE):
        for unit in emit_loop(0, outputs.shape[0], target.lanes):
            error = loss.emit_error(outputs.load(unit), targets.load(unit))
            factor = -rate if loss.is_probabilistic else -rate * derivatives.load(unit)
            deltas.store(unit, where(abs(error) < dead_zone, 0, error) * factor)
