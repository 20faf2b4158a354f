"""Conversion of data and weights between the user's units and the scaled units in which a network is trained."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from nbperc.kernels.arrays import Array
from nbperc.network.architecture import Architecture
from nbperc.network.problem import Examples
from nbperc.preprocessing.scaling import ScaledView, Scaling, get_identity_scaling

_MAX_COPIED_BYTES = 2**26


@dataclass
class NetworkScaler:
    """The scaling of a network's inputs and targets. `fills_missing` is False for `scale=False`."""

    inputs: Scaling
    targets: Scaling
    fills_missing: bool

    @classmethod
    def from_data(cls, inputs: Array, targets: Array, method: bool | str, scale_targets: bool) -> Self:
        target_method = method if scale_targets else False
        return cls(Scaling.from_data(inputs, method), Scaling.from_data(targets, target_method), bool(method))

    @property
    def _scales_targets(self) -> bool:
        return self.targets is not get_identity_scaling(len(self.targets.spread))

    def update_constant_columns(self, inputs: Array, targets: Array, method: bool | str) -> Self:
        """Return a scaler in which the columns that were constant, and now have other values, are no longer ignored."""
        scalings = (
            _update_constant_columns(self.inputs, inputs, method),
            _update_constant_columns(self.targets, targets, method),
        )
        if scalings[0] is self.inputs and scalings[1] is self.targets:
            return self
        return replace(self, inputs=scalings[0], targets=scalings[1])

    def scale_examples(self, inputs: Array, targets: Array, dtype: str) -> Examples:
        if not self.fills_missing:
            return Examples(np.asarray(inputs, dtype), np.asarray(targets, dtype))
        is_small = inputs.nbytes <= _MAX_COPIED_BYTES
        scaled: Any = self.inputs.apply(inputs, dtype) if is_small else ScaledView(inputs, self.inputs, np.dtype(dtype))
        return Examples(
            scaled, self.targets.apply(targets, dtype) if self._scales_targets else np.asarray(targets, dtype)
        )

    def compute_constant_target_error(self, targets: Array) -> float:
        """Return the MSE contribution of targets that were constant in training, which scaling maps to 0."""
        is_constant = self.targets.spread == 0
        return float(np.sum((targets[:, is_constant] - self.targets.centre[is_constant]) ** 2) / targets.size)

    def fold_weights(self, architecture: Architecture, weights: Array) -> Array:
        """Convert trained weights to weights for raw inputs and targets."""
        folded = weights.copy()
        if self.fills_missing:
            layers = architecture.get_layers(folded)
            self.inputs.fold_into_layer(layers[0])
            if self._scales_targets:
                self.targets.fold_into_outputs(layers[-1])
        return folded

    def unfold_weights(self, architecture: Architecture, init: Any) -> Array:
        """Invert `fold_weights`, for a user's pair (coefs, intercepts)."""
        coefs, intercepts = convert_init_arrays(init)
        if (shapes := [array.shape for array in coefs + intercepts]) != (expected := architecture.array_shapes):
            raise ValueError(
                f"For a {architecture} network, the arrays in init need the shapes {expected}, not {shapes}."
            )
        if self.fills_missing:
            coefs[0], intercepts[0] = self.inputs.unfold_from_layer(coefs[0], intercepts[0])
            coefs[-1] = coefs[-1] * self.targets.gain
            intercepts[-1] = (intercepts[-1] - self.targets.centre) * self.targets.gain
        weights = architecture.join_weights(coefs, intercepts)
        if np.count_nonzero(np.isfinite(weights)) < len(weights):
            raise ValueError("The weights in init contain NaN or infinity.")
        return weights


def _update_constant_columns(scaling: Scaling, table: Array, method: bool | str) -> Scaling:
    was_constant = scaling.spread == 0
    if not was_constant.any() or table.shape[1] != len(was_constant):
        return scaling
    current = Scaling.from_data(table, method)
    is_varying = was_constant & (current.spread > 0)
    # A column that is constant at a new value is scaled by the difference between the two values.
    is_shifted = was_constant & ~np.isclose(current.centre, scaling.centre, 1e-9, 0) & ~np.isnan(table).all(axis=0)
    if not (is_varying | is_shifted).any():
        return scaling
    spread = np.where(is_shifted, np.abs(current.centre - scaling.centre), scaling.spread)
    return replace(
        scaling,
        fill=np.where(is_varying, current.fill, scaling.fill),
        centre=np.where(is_varying, current.centre, scaling.centre),
        spread=np.where(is_varying, current.spread, spread),
    )


def convert_init_arrays(init: Any) -> tuple[list[Array], list[Array]]:
    """Return the parameter `init` as lists of coefficient and intercept arrays."""
    try:
        coefs, intercepts = [[np.asarray(layer, np.float64) for layer in layers] for layers in init]
    except (TypeError, ValueError) as error:
        raise ValueError("init must be a method's name, or a pair (coefs, intercepts) of lists of arrays.") from error
    return coefs, intercepts
