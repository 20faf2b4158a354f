"""The averaged perceptron (Freund and Schapire, 1999)."""

from typing import Any, ClassVar, Self

import numpy as np

from nbperc.jit.inlining import njit_inline
from nbperc.kernels.arrays import Array
from nbperc.perceptrons.base import OnlinePerceptron
from nbperc.perceptrons.loop import UpdateRule
from nbperc.perceptrons.pla import MistakeDrivenPerceptron, PerceptronRule
from nbperc.perceptrons.rows import Matrix, Rows, copy_padded, get_row_view


class AveragedRule(UpdateRule):
    """The perceptron rule with lazy averaging, which adds no work for a correctly classified row.

    An update Δwₜ at step t is absent from the weights of the t earlier steps. With `weighted_updates` u = Σ t·Δwₜ,
    the mean of the weights over T steps is therefore w − u / T.
    """

    @njit_inline
    def process_row(self, rows: Rows, unit: int, row: int, y: float, step: int) -> tuple[bool, bool]:
        is_mistake, _ = self.base_rule.process_row(rows, unit, row, y, step)
        if is_mistake:
            rows.add_row(row, step * self.base_rule.learning_rate * y, get_row_view(self.weighted_updates, unit))
        return is_mistake, is_mistake

    def get_prediction_weights(self, step_count: int) -> Array:
        return self.weights - self.weighted_updates / max(step_count, 1)


class AveragedPerceptron(MistakeDrivenPerceptron, OnlinePerceptron):
    """Averaged perceptron: predicts with the mean of the weights over all steps, which is robust to label noise.

    With wₜ the perceptron's weights after row t of T (Freund and Schapire, 1999)::

        f(x) = (Σₜ wₜ / T)·x

    Examples
    --------
    >>> AveragedPerceptron(max_iter=1, shuffle=False, scale=False).fit([[-1], [3]], [0, 1]).coef_
    array([[1.]])
    """

    name = "averaged"
    default_epochs = 20
    tuning: ClassVar[dict] = {"max_iter": [1, 2, 5, 10, 20, 50, 100, 200]}

    def _create_rule(self, config: Self, weights: Array, rows: Rows, class_indices: Array, reset: bool) -> UpdateRule:
        return AveragedRule(
            weights,
            update_cost=2,
            base_rule=PerceptronRule(weights, config.learning_rate, self._get_tie_tolerance()),
            weighted_updates=np.zeros_like(weights) if reset else copy_padded(self._weighted_updates),
            stops_without_updates=False,  # The mean still changes after the last mistake.
        )

    def _store_model(self, rule: Any, X: Matrix, X_scaled: Matrix, class_indices: Array) -> None:
        self._check_overflow(rule.weighted_updates)
        super()._store_model(rule, X, X_scaled, class_indices)
        self._weighted_updates: Array = self._strip_padding(rule.weighted_updates)
