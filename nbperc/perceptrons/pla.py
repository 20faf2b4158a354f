"""The perceptron learning algorithm (Rosenblatt, 1958)."""

from typing import Self

from nbperc.jit.inlining import njit_inline
from nbperc.kernels.arrays import Array
from nbperc.perceptrons.base import OnlinePerceptron
from nbperc.perceptrons.linear import LinearPerceptron
from nbperc.perceptrons.loop import UpdateRule
from nbperc.perceptrons.rows import Rows, get_row_view
from nbperc.utils.options import option


class PerceptronRule(UpdateRule):
    """If y·(w·x) ≤ 0, then w ← w + η·y·x."""

    def __init__(self, weights: Array, learning_rate: float, tie_tolerance: float) -> None:
        super().__init__(weights, learning_rate=learning_rate, tie_tolerance=tie_tolerance * learning_rate)

    @njit_inline
    def compute_score(self, rows: Rows, unit: int, row: int) -> float:
        return rows.dot(row, get_row_view(self.weights, unit))

    @njit_inline
    def apply_pending_updates(self, rows: Rows) -> None:
        """Do nothing: this rule applies each update immediately. `PocketRule` requires the method."""

    @njit_inline
    def process_row(self, rows: Rows, unit: int, row: int, y: float, step: int) -> tuple[bool, bool]:
        if y * self.compute_score(rows, unit, row) > self.tie_tolerance:
            return False, False
        rows.add_row(row, self.learning_rate * y, get_row_view(self.weights, unit))
        return True, True


class MistakeDrivenPerceptron(LinearPerceptron):
    """Base class of the learners whose running weights follow `PerceptronRule`."""

    learning_rate: float = option(
        1.0, "step size η; with init=zeros it scales the weights and does not affect predictions", least=1e-30
    )


class Perceptron(MistakeDrivenPerceptron, OnlinePerceptron):
    """Rosenblatt's perceptron: adds each misclassified row to the weights, until an epoch has no mistake.

    For a row x with label y = ±1 and margin y·(w·x) ≤ 0 (Rosenblatt, 1958)::

        w ← w + η·y·x

    Examples
    --------
    >>> Perceptron(shuffle=False, scale=False).fit([[0, 0], [0, 1], [1, 0], [1, 1]], [0, 0, 0, 1]).coef_
    array([[3., 2.]])
    """

    name = "pla"

    def _create_rule(self, config: Self, weights: Array, rows: Rows, class_indices: Array, reset: bool) -> UpdateRule:
        return PerceptronRule(weights, config.learning_rate, self._get_tie_tolerance())
