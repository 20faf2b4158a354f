"""Joint adaptation of the hidden layer's size and the learning rate (after He and Zhan, 2014).

The paper gives no formulas, so this is an interpretation: gradient descent with an adaptive learning rate and momentum,
node creation by the plateau test of Ash (1989), and pruning of constant or duplicate units.
"""

from typing import ClassVar

import numpy as np

from nbperc.jit.compiler import njit
from nbperc.kernels.arrays import Array, copy_array, fill_array
from nbperc.network.architecture import Architecture
from nbperc.network.needs import Needs
from nbperc.network.objective import Objective
from nbperc.solvers.adaptive_rate import MomentumAdaptive, run_adaptive_step
from nbperc.solvers.base import MAX_COUNT
from nbperc.solvers.masks import fill_weight_mask
from nbperc.utils.options import option


class AdaptiveSize(MomentumAdaptive):
    """Adaptive-rate gradient descent that grows and prunes the last hidden layer, up to its configured size.

    Every `window` epochs it tests for a plateau. On a plateau it prunes one constant or duplicate unit, or else
    activates one more unit. Inactive units stay in the network, with their weights masked to zero.
    """

    name = "adaptive-size"
    has_reusable_start = False
    needs = Needs.GRADIENT | Needs.MOMENTS
    patience = 200
    vectors = 8

    grow: bool = option(True, "add units; if false, start with all units active")
    prune: bool = option(True, "remove constant and duplicate units")
    first_units: int = option(2, "initial number of active units", least=1, most=MAX_COUNT)
    window: int = option(25, "number of epochs between plateau tests", least=1, most=MAX_COUNT)
    plateau: float = option(0.05, "relative loss decrease per window below which training is on a plateau", least=0)
    min_variance: float = option(0.001, "output variance below which a unit is constant", least=0)
    max_correlation: float = option(0.9, "absolute correlation above which two units are duplicates", least=0, most=1)

    tuning: ClassVar[dict] = MomentumAdaptive.tuning | {"window": (10, 100), "plateau": (0.01, 0.3)}

    def get_incompatibility(self, architecture: Architecture) -> str | None:
        if len(architecture.sizes) < 3:
            return "it needs a hidden layer to resize"
        return super().get_incompatibility(architecture)

    def start(self, objective: Objective) -> None:
        super().start(objective)
        unit_count = objective.sizes[-2]
        self.layer_index = len(objective.sizes) - 2
        self.unit_offset = objective.sizes[:-2].sum()  # Index in `unit_mask` of the resized layer's first unit.
        self.unit_mask = np.ones(objective.sizes.sum())
        layer_mask = self.unit_mask[self.unit_offset : self.unit_offset + unit_count]
        if objective.search.rows_charged:  # A previously trained network keeps the units that have outgoing weights.
            outgoing_weights = objective.weights[objective.weight_offsets[-2] :].reshape(-1, unit_count + 1)[:, :-1]
            layer_mask[:] = outgoing_weights.any(axis=0)
        elif self.grow:
            layer_mask[self.first_units :] = 0
        self.moments = np.zeros((unit_count + 1, unit_count + 1))
        self.epochs_since_test = 0
        self.newest_unit = -1
        self.value_at_resize = self.value_at_test = np.inf
        self.weight_mask = np.ones(objective.size)
        fill_weight_mask(objective.sizes, self.unit_mask, self.weight_mask)
        objective.weights = objective.weights * self.weight_mask
        objective.free_mask = self.weight_mask

    @njit
    def step(self, objective: Objective) -> None:
        if self.epochs_since_test == self.window:
            is_plateau = self.value_at_test - self.value < self.plateau * self.value_at_resize
            is_resized = is_plateau and (
                (self.prune and _prune_unit(self, objective)) or (self.grow and _add_unit(self, objective))
            )
            self.value_at_test = self.value
            self.epochs_since_test = 0
            if is_resized:  # A resize takes a full iteration, so that the budget cannot expire in the middle of one.
                fill_weight_mask(objective.sizes, self.unit_mask, self.weight_mask)
                objective.hold(self.weight_mask)
                self.is_gradient_stale = True
                self.value_at_resize = np.inf
                return
        run_adaptive_step(self, objective)
        if self.value_at_resize == np.inf:
            self.value_at_resize = self.value_at_test = self.value
        self.epochs_since_test += 1


@njit
def _add_unit(state: AdaptiveSize, objective: Objective) -> bool:
    """Activate one unit, and return whether an inactive one was available.

    Its incoming weights are random and its outgoing weights are zero, so the network's outputs do not change.
    """
    for unit in range(objective.sizes[state.layer_index]):
        if not state.unit_mask[state.unit_offset + unit]:
            objective.draw(state.trial)
            incoming_weights = objective.layer(objective.weights, state.layer_index - 1)[unit]
            copy_array(incoming_weights, objective.layer(state.trial, state.layer_index - 1)[unit])
            state.unit_mask[state.unit_offset + unit] = 1.0
            state.newest_unit = unit
            return True
    return False


@njit
def _prune_unit(state: AdaptiveSize, objective: Objective) -> bool:
    """Replace a redundant unit j with a·(unit i) + b, and return whether a unit was removed.

    As with a gradient step, the change is rejected if it multiplies the loss by more than `max_rise`.
    """
    objective.compute_hidden_moments(objective.weights, state.moments)
    j, i, a = _find_redundant_unit(state)
    if j < 0:
        return False
    copy_array(state.trial, objective.weights)
    mean = state.moments[-1]
    for outgoing_weights in objective.layer(state.trial, state.layer_index):
        outgoing_weights[i] += a * outgoing_weights[j]
        outgoing_weights[-1] += (mean[j] - a * mean[i]) * outgoing_weights[j]
        outgoing_weights[j] = 0.0
    fill_array(objective.layer(state.trial, state.layer_index - 1)[j], 0.0)
    if not objective.loss(state.trial) <= state.max_rise * state.value:
        return False
    copy_array(objective.weights, state.trial)
    state.unit_mask[state.unit_offset + j] = 0.0
    return True


@njit
def _find_redundant_unit(state: AdaptiveSize) -> tuple[int, int, float]:
    """Return (j, i, a), where a is the regression slope of unit j on unit i; j is −1 if no unit is redundant.

    The first constant unit takes precedence over the pair with the highest correlation. The newest unit is exempt,
    because it may not have been trained enough yet.
    """
    moments = state.moments
    unit_count = len(moments) - 1
    candidate = (-1, 0, 0.0)
    max_r_squared = state.max_correlation**2
    for j in range(unit_count):
        if j == state.newest_unit or not state.unit_mask[state.unit_offset + j]:
            continue
        variance = _compute_covariance(moments, j, j)
        if variance < state.min_variance:
            return j, j, 0.0
        for i in range(unit_count):
            if i != j and state.unit_mask[state.unit_offset + i] and _compute_covariance(moments, i, i) > 0:
                covariance = _compute_covariance(moments, i, j)
                slope = covariance / _compute_covariance(moments, i, i)
                if slope * covariance > max_r_squared * variance:
                    candidate = (j, i, slope)
                    max_r_squared = slope * covariance / variance
    return candidate


@njit
def _compute_covariance(moments: Array, i: int, j: int) -> float:
    """Return E[hᵢ·hⱼ] − E[hᵢ]·E[hⱼ] for the hidden outputs h. The last row of `moments` holds their means."""
    return moments[i, j] - moments[-1, i] * moments[-1, j]
