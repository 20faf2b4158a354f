"""Passive-aggressive learning (Crammer, Dekel, Keshet, Shalev-Shwartz and Singer, 2006)."""

from typing import ClassVar, Literal, Self

import numpy as np

from nbperc.jit.inlining import njit_inline
from nbperc.kernels.arrays import Array
from nbperc.perceptrons.base import OnlinePerceptron
from nbperc.perceptrons.linear import LinearPerceptron
from nbperc.perceptrons.loop import UpdateRule
from nbperc.perceptrons.rows import Rows, get_row_view
from nbperc.utils.options import option


class PassiveAggressiveRule(UpdateRule):
    """All three variants, as τ = min(ℓ / (‖x‖² + `norm_offset`), `max_tau`)."""

    @njit_inline
    def process_row(self, rows: Rows, unit: int, row: int, y: float, step: int) -> tuple[bool, bool]:
        w = get_row_view(self.weights, unit)
        margin = y * rows.dot(row, w)
        if margin >= 1:
            return False, False
        hinge_loss = 1 - margin
        tau = min(hinge_loss / (rows.compute_squared_norm(row) + self.norm_offset), self.max_tau)
        rows.add_row(row, tau * y, w)
        return margin <= 0, True


class PassiveAggressive(LinearPerceptron, OnlinePerceptron):
    """Passive-aggressive learning: takes the smallest step that gives a row a margin of 1, limited by C.

    With the hinge loss ℓ = max(0, 1 − y·(w·x)), the update is w ← w + τ·y·x (Crammer et al., 2006)::

        pa    τ = ℓ / ‖x‖²
        pa1   τ = min(C, ℓ / ‖x‖²)
        pa2   τ = ℓ / (‖x‖² + 1 / (2C))

    Examples
    --------
    >>> PassiveAggressive(variant="pa", scale=False).fit([[-1], [1]], [0, 1]).decision_function([[-1], [1]])
    array([-1.,  1.])
    """

    name = "pa"
    default_epochs = 20
    tuning: ClassVar[dict] = {"C": (1e-4, 10.0)}

    variant: Literal["pa1", "pa2", "pa"] = option(
        "pa1", "slack penalty: linear (pa1), quadratic (pa2), or a hard margin that ignores C (pa)"
    )
    C: float = option(1.0, "aggressiveness, the weight of the slack penalty; lower it for noisy labels", above=0)

    def _create_rule(self, config: Self, weights: Array, rows: Rows, class_indices: Array, reset: bool) -> UpdateRule:
        return PassiveAggressiveRule(
            weights,
            update_cost=2,
            max_tau=config.C if config.variant == "pa1" else np.inf,
            norm_offset=1 / (2 * config.C) if config.variant == "pa2" else 0.0,
        )
