"""The base class of the perceptrons that train one weight per input, plus a bias."""

from typing import Any, ClassVar, Self

import numpy as np

from nbperc.errors import format_unknown_name
from nbperc.kernels.arrays import Array
from nbperc.perceptrons.affine import compute_affine
from nbperc.perceptrons.base import BasePerceptron
from nbperc.perceptrons.loop import UpdateRule
from nbperc.perceptrons.rows import Matrix, Rows, copy_padded, wrap_rows
from nbperc.utils import memory
from nbperc.utils.options import option

_PEAK_WEIGHT_COPIES = 6  # The running weights, a pocket or running sum, and the fitted attributes.


class LinearPerceptron(BasePerceptron):
    """A perceptron in primal form.

    The training weights have shape (units, inputs + 1), with the bias last, and apply to scaled inputs. `coef_` and
    `intercept_` apply to unscaled inputs.
    """

    _attribute_docs: ClassVar[dict] = {
        "coef_, intercept_": "The weights and biases for unscaled inputs, of shapes (units, inputs) and (units,)."
    }

    init: Any = option("zeros", "initial weights: zeros, uniform (in [−1, 1]), or a pair (coef, intercept)")

    def _create_rule(self, config: Self, weights: Array, rows: Rows, class_indices: Array, reset: bool) -> UpdateRule:
        """Return the update rule, which trains the padded array `weights` in place."""
        raise NotImplementedError

    def validate(self) -> Self:
        if isinstance(self.init, str) and self.init not in ("zeros", "uniform"):
            raise ValueError(format_unknown_name("init", self.init, ["zeros", "uniform"]))
        return super().validate()

    def _prepare_training(
        self, config: Self, X_scaled: Matrix, class_indices: Array, reset: bool
    ) -> tuple[UpdateRule, Rows]:
        rows = wrap_rows(X_scaled)
        weights = self._create_initial_weights(config.init) if reset else self._weights
        return self._create_rule(config, copy_padded(weights), rows, class_indices, reset), rows

    def _create_initial_weights(self, init: Any) -> Array:
        unit_count, input_count = self._unit_count, self.n_features_in_
        if not memory.has_memory_for(byte_count := 8 * _PEAK_WEIGHT_COPIES * unit_count * input_count):
            description = f"{self.name} with {unit_count:,} × {input_count:,} weights"
            hint = "No perceptron would fit: use fewer columns or classes."
            raise memory.make_memory_error(description, byte_count, hint)
        if isinstance(init, str):
            shape = unit_count, input_count + 1
            return np.zeros(shape) if init == "zeros" else np.random.default_rng(self._seed).uniform(-1, 1, shape)
        requirement = (
            "init must be 'zeros', 'uniform', or a pair (coef, intercept) "
            f"of shapes ({unit_count}, {input_count}) and ({unit_count},)"
        )
        try:
            coef, intercept = (np.asarray(values, np.float64) for values in init)
        except (TypeError, ValueError) as error:
            raise ValueError(f"{requirement}.") from error
        coef = coef.reshape(1, -1) if unit_count == 1 else coef
        if coef.shape != (unit_count, input_count) or intercept.size != unit_count:
            raise ValueError(f"{requirement}; got shapes {coef.shape} and {intercept.shape}.")
        layer = coef.T, intercept.reshape(unit_count)
        weights = np.vstack(layer if self._scaling is None else self._scaling.unfold_from_layer(*layer)).T
        if not np.isfinite(weights).all():
            raise ValueError("The weights in init contain NaN or infinity.")
        return weights

    def _strip_padding(self, weights: Array) -> Array:
        return weights[..., : self.n_features_in_ + 1]

    def _unscale_weights(self, weights: Array) -> tuple[Array, Array]:
        """Convert training weights to (coef, intercept) for unscaled inputs."""
        layer = np.array(weights[:, : self.n_features_in_ + 1], order="C")
        if self._scaling is not None:
            self._scaling.fold_into_layer(layer)
        return layer[:, :-1].copy(), layer[:, -1].copy()

    def _store_model(self, rule: Any, X: Matrix, X_scaled: Matrix, class_indices: Array) -> None:
        self._weights = self._strip_padding(rule.weights)
        self.coef_, self.intercept_ = self._unscale_weights(rule.get_prediction_weights(self._step_count))
        if not isinstance(X, np.ndarray):  # A sparse product reads `coef_` column by column.
            self.coef_ = np.asfortranarray(self.coef_)

    def _compute_scores(self, X: Matrix) -> Array | None:
        return compute_affine(X, self.coef_, self.intercept_)
