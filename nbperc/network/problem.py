"""The definition of a training problem: an architecture, and its scaled training and validation data."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from nbperc.kernels.arrays import Array
from nbperc.network.architecture import Architecture
from nbperc.network.initialisation import Initialiser
from nbperc.network.rows import SEQUENTIAL_ORDER, gather_rows, pack_table
from nbperc.preprocessing.scaling import summarise_columns


@dataclass
class Examples:
    """Inputs and targets, as C-contiguous 2-D arrays in the training dtype. Large inputs are a `ScaledView`."""

    inputs: Array
    targets: Array

    def __len__(self) -> int:
        return len(self.inputs)

    @cached_property
    def packed(self) -> tuple[Array, Array]:
        """The inputs and the targets in the strip layout."""
        return pack_table(self.inputs), pack_table(self.targets)

    def copy(self) -> Examples:
        return Examples(np.array(self.inputs), np.array(self.targets))

    def overwrite_with(self, other: Examples) -> None:
        """Copy rows of the same shape into the existing arrays, which structs refer to by address."""
        self.inputs[...], self.targets[...] = other.inputs, other.targets
        packed_inputs, packed_targets = self.packed
        gather_rows(self.inputs, SEQUENTIAL_ORDER, 0, len(self.inputs), packed_inputs)
        gather_rows(self.targets, SEQUENTIAL_ORDER, 0, len(self.inputs), packed_targets)


@dataclass
class Problem:
    architecture: Architecture
    training: Examples
    validation: Examples | None
    initialiser: Initialiser
    alpha: float
    target_units: Array  # For each target, the factor that converts a scaled error to the original units.

    def copy(self) -> Problem:
        return replace(self, training=self.training.copy(), validation=self.validation and self.validation.copy())

    def overwrite_with(self, other: Problem) -> None:
        """Become `other`, which has the same architecture and row counts, but keep the arrays that hold the rows."""
        self.training.overwrite_with(other.training)
        if self.validation and other.validation:
            self.validation.overwrite_with(other.validation)
        self.initialiser, self.alpha, self.target_units = other.initialiser, other.alpha, other.target_units

    @cached_property
    def constant_loss(self) -> tuple[float, float]:
        """The value and the reported loss of the best constant predictor."""
        _, _, means, deviations = summarise_columns(self.training.targets.astype(np.float64, copy=False)).tolist()
        loss, activation = self.architecture.loss_function, self.architecture.output_activation
        return loss.compute_constant_loss(means, deviations, self.target_units.tolist(), activation)
