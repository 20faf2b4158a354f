"""Levenberg-Marquardt for networks (Hagan and Menhaj, 1994): MATLAB's trainlm.

`BayesianLM` adds the Bayesian regularisation of MacKay (1992), as in Foresee and Hagan (1997): MATLAB's trainbr.
"""

from typing import ClassVar

import numpy as np

from nbperc.jit.compiler import njit
from nbperc.kernels import cholesky
from nbperc.kernels.arrays import add_scaled, copy_array, dot
from nbperc.network.needs import Needs
from nbperc.network.objective import Objective
from nbperc.solvers.base import MAX_COUNT, Solver, Stalled
from nbperc.utils.options import option

_MIN_DAMPING = 1e-20
_WARM_UP_ALPHA = 0.01
_PRIMAL_NEEDS = Needs.GRADIENT | Needs.CURVATURE
_DUAL_NEEDS = _PRIMAL_NEEDS | Needs.DUAL


class LM(Solver):
    """Levenberg-Marquardt: damped Gauss-Newton steps δ that solve (JᵀJ + μI)·δ = −Jᵀe.

    Here e is the vector of residuals and J is its Jacobian. Each iteration increases μ until a step decreases the loss,
    accepts that step, and then decreases μ. For the log loss, JᵀJ is the generalised Gauss-Newton matrix. With fewer
    residuals than weights, the same step is computed from the smaller matrix JJᵀ if that is cheaper.
    """

    name = "lm"
    family = "second-order"
    patience = 6
    allows_dual_form = True  # False in a study whose stored runs were charged for the primal form.

    damping: float = option(1e-3, "initial damping μ", above=0)
    increase: float = option(10.0, "multiplier of μ after a rejected step", above=1)
    decrease: float = option(0.1, "multiplier of μ after an accepted step", above=0, most=1)
    max_damping: float = option(1e10, "value of μ above which training stops as stalled", above=0)

    tuning: ClassVar[dict] = {"damping": (1e-4, 10.0), "increase": (2.0, 10.0), "decrease": (0.1, 0.7)}

    @property
    def needs(self) -> Needs:  # type: ignore[override]
        """A custom `step` expects the primal matrices."""
        has_builtin_step = type(self).step in (LM.step, BayesianLM.step)
        return _DUAL_NEEDS if self.allows_dual_form and has_builtin_step else _PRIMAL_NEEDS

    def estimate_state_size(self, weight_count: int) -> int:
        return weight_count**2 + cholesky.get_workspace_size(weight_count) + super().estimate_state_size(weight_count)

    def start(self, objective: Objective) -> None:
        size = objective.size
        matrix_size = 0 if objective.dual.residual_count else size  # The dual form has its own matrices.
        self.curvature = np.zeros((matrix_size, matrix_size))
        self.cholesky_workspace = cholesky.allocate_workspace(matrix_size)
        self.gradient, self.trial = np.zeros(size), np.zeros(size)
        self.value = np.inf

    @njit
    def step(self, objective: Objective) -> None:
        if not _try_damped_step(self, objective, 1.0, 0.0):
            raise Stalled


class BayesianLM(LM):
    """Levenberg-Marquardt on β·‖e‖² + α·‖θ‖², with α and β re-estimated from the evidence after every step.

    For N weights and M residuals, with γ the effective number of parameters::

        γ = N − α·tr((β·JᵀJ + α·I)⁻¹)
        α ← γ/(2·‖θ‖²)
        β ← (M − γ)/(2·‖e‖²)

    Small initial weights give a large initial α, which can shrink the network to a linear model that the evidence
    updates never leave. The first `warm_up` steps therefore use a small fixed α.
    """

    name = "bayesian-lm"
    has_adaptive_objective = True
    patience = 10
    squared_error_only = True

    damping: float = option(5e-3, "initial damping μ", above=0)
    warm_up: int = option(
        4, "number of steps before α and β are re-estimated; 0 matches MATLAB's trainbr", least=0, most=MAX_COUNT
    )

    def start(self, objective: Objective) -> None:
        super().start(objective)
        self.alpha = self.beta = self.gamma = 0.0  # β = 0 means that none has been estimated yet.
        self.initial_damping = self.damping

    @njit
    def step(self, objective: Objective) -> None:
        if not self.beta:
            self.gamma = 0.0 if self.warm_up else dot(objective.free_mask, objective.free_mask)
            _update_hyperparameters(self, objective, _evaluate_weights(self, objective))
            if self.warm_up:
                self.alpha = _WARM_UP_ALPHA
        is_accepted = _try_damped_step(self, objective, self.beta, self.alpha)
        if self.warm_up:  # Counts down the remaining warm-up steps. A failed step ends the warm-up.
            self.warm_up = self.warm_up - 1 if is_accepted else 0
            if self.warm_up:
                return
            self.damping = min(self.damping, self.initial_damping)
        elif not is_accepted:
            raise Stalled
        trace = _compute_inverse_trace(self, objective, self.beta, self.alpha)
        if not np.isnan(trace):
            self.gamma = max(0.0, objective.size - self.alpha * trace)
        _update_hyperparameters(self, objective, self.value)


@njit
def _try_damped_step(state: LM, objective: Objective, beta: float, alpha: float) -> bool:
    """Increase μ until a step decreases the cost β·‖e‖² + α·‖θ‖², apply that step, and return whether one was found."""
    weights, trial = objective.weights, state.trial
    scale = beta * objective.rows  # The objective divides ‖e‖²/2, Jᵀe and JᵀJ by the row count.
    state.value = _evaluate_weights(state, objective)
    current_cost = 2 * scale * state.value + alpha * dot(weights, weights)
    if objective.dual.residual_count:
        objective.charge_rows(objective.dual.linearisation_passes * objective.rows)
        objective.dual.linearise_network(weights, objective.free_mask)
    else:
        objective.curvature(weights, state.curvature)
    while state.damping <= state.max_damping:
        if _solve_damped_system(state, objective, beta, alpha):
            add_scaled(trial, 1.0, weights)
            trial_value = objective.loss(trial)
            if 2 * scale * trial_value + alpha * dot(trial, trial) < current_cost:
                copy_array(weights, trial)
                state.value = trial_value
                state.damping = max(state.damping * state.decrease, _MIN_DAMPING)
                return True
        state.damping *= state.increase
    state.damping = state.max_damping
    return False


@njit
def _evaluate_weights(state: LM, objective: Objective) -> float:
    """Return the current value. In the primal form, also store the gradient."""
    if objective.dual.residual_count:
        return objective.loss(objective.weights)
    return objective.gradient(objective.weights, state.gradient)


@njit
def _solve_damped_system(state: LM, objective: Objective, beta: float, alpha: float) -> bool:
    """Store in `trial` the δ that solves (β·JᵀJ + (α + μ)·I)·δ = −(β·Jᵀe + α·θ). Return False if that is singular."""
    weights, dual, scale = objective.weights, objective.dual, beta * objective.rows
    # A factorisation is not charged, but it must obey `max_time`.
    objective.poller.count_rows((dual.residual_count or objective.size) ** 3 // objective.size)
    if dual.residual_count:
        # Multiplying by Jᵀ, or by J for a penalty, takes one product for each residual and weight.
        objective.charge_rows((2 if alpha or objective.scaling.has_decay else 1) * dual.residual_count)
        return dual.solve_step(weights, objective.free_mask, beta, alpha, state.damping, state.trial)
    if not cholesky.factorise_matrix(state.curvature, scale, alpha + state.damping, state.cholesky_workspace):
        return False
    for i in range(objective.size):
        state.trial[i] = -(scale * state.gradient[i] + alpha * weights[i] * objective.free_mask[i])
    cholesky.solve_system(state.cholesky_workspace, state.trial)
    return True


@njit
def _compute_inverse_trace(state: BayesianLM, objective: Objective, beta: float, alpha: float) -> float:
    """Return tr((β·JᵀJ + α·I)⁻¹) for the last J, or NaN if the matrix is singular."""
    if objective.dual.residual_count:
        return objective.dual.compute_inverse_trace(objective.free_mask, beta, alpha)
    if not cholesky.factorise_matrix(state.curvature, beta * objective.rows, alpha, state.cholesky_workspace):
        return np.nan
    return cholesky.compute_inverse_trace(state.cholesky_workspace, objective.size)


@njit
def _update_hyperparameters(state: BayesianLM, objective: Objective, value: float) -> None:
    """Re-estimate α and β from γ and from `value`, which is ‖e‖²/(2·rows)."""
    residual_count = objective.rows * objective.sizes[-1]
    alpha = state.gamma / (2 * dot(objective.weights, objective.weights))
    beta = (residual_count - state.gamma) / (2 * 2 * objective.rows * value)
    # An estimate is invalid if θ = 0, e = 0 or γ ≥ M. Keep the previous estimate then, or use 1 if there is none.
    state.alpha = alpha if 0 < alpha < np.inf else (state.alpha or 1.0)
    state.beta = beta if 0 < beta < np.inf else (state.beta or 1.0)
