"""Quasi-Newton methods.

BFGS (Broyden, Fletcher, Goldfarb and Shanno, 1970), the self-scaled Broyden method (Urbán, Stefanou and Pons, 2025),
limited-memory BFGS (Liu and Nocedal, 1989) and the one-step secant method (Battiti, 1992).

Throughout, s is the last change in the weights and y is the last change in the gradient.
"""

import math
from typing import ClassVar, Literal

import numpy as np

from nbperc.jit.compiler import njit
from nbperc.jit.processor import allocate_aligned
from nbperc.kernels.arrays import Array, add_scaled, copy_array, dot, fill_array
from nbperc.kernels.rank_two import update_row
from nbperc.network.objective import Objective
from nbperc.solvers.base import MAX_COUNT
from nbperc.solvers.line_search import LineSearchSolver, run_line_search
from nbperc.utils.options import option

_MIN_MISALIGNMENT = 1e-12  # Below this value of a, s is parallel to Hy within rounding error, and θ has no effect.


class BFGS(LineSearchSolver):
    """Quasi-Newton method: a line search along d = −H·g, where H approximates the inverse Hessian.

    After a step that changes the weights by s and the gradient by y::

        H ← (H − Hy·(Hy)ᵀ/yᵀHy + φ·yᵀHy·v·vᵀ)/κ + s·sᵀ/sᵀy,  where v = s/sᵀy − Hy/yᵀHy

    BFGS has φ = κ = 1. The self-scaled Broyden variant chooses both at every step.
    """

    name = "bfgs"

    variant: Literal["bfgs", "ssbroyden"] = option("bfgs", "update of H: BFGS, or self-scaled Broyden")

    tuning: ClassVar[dict] = {"curvature": (0.1, 0.95)}

    def estimate_state_size(self, weight_count: int) -> int:
        return weight_count**2 + super().estimate_state_size(weight_count)

    def start(self, objective: Objective) -> None:
        super().start(objective)
        self.inverse_hessian = allocate_aligned(objective.size, objective.size, np.float64)  # Its rows are padded.
        self.Hy, self.Hg = np.zeros(objective.size), np.zeros(objective.size)
        self.is_self_scaled = self.variant == "ssbroyden"

    @njit
    def step(self, objective: Objective) -> None:
        H, Hy, Hg = self.inverse_hessian, self.Hy, self.Hg
        s, y, g, d = self.weight_delta, self.gradient_delta, self.gradient, self.direction
        has_restarted = run_line_search(self, objective, True)
        if has_restarted:
            for i in range(objective.size):
                fill_array(H[i], 0.0)
                H[i, i] = 1.0
        step_length = dot(s, d) / dot(d, d)
        for i in range(objective.size):  # d is −H times the previous gradient, so one product gives both Hg and Hy.
            Hg[i] = dot(g, H[i])
            Hy[i], d[i] = Hg[i] + d[i], -Hg[i]
        if not _has_positive_curvature(s, y):
            return
        rho, yHy = 1 / dot(s, y), dot(y, Hy)
        phi = kappa = 1.0
        if self.is_self_scaled and yHy > 0:
            phi, kappa = _choose_scaling(step_length * (1 - rho * dot(s, g)), rho * yHy, objective.size)
        # Expanded, the update is H ← H/κ + A·s·sᵀ + B·(s·(Hy)ᵀ + Hy·sᵀ) + C·Hy·(Hy)ᵀ.
        scale = 1 / kappa
        A, B, C = rho + scale * phi * rho * rho * yHy, -scale * phi * rho, scale * (phi - 1) / yHy if phi != 1 else 0.0
        s_dot_g, Hy_dot_g = dot(s, g), dot(Hy, g)
        for i in range(objective.size):
            s_coefficient, Hy_coefficient = A * s[i] + B * Hy[i], B * s[i] + C * Hy[i]
            d[i] = -(scale * Hg[i] + s_coefficient * s_dot_g + Hy_coefficient * Hy_dot_g)
            update_row(H[i], scale, s_coefficient, s, Hy_coefficient, Hy)


@njit
def _choose_scaling(b: float, h: float, size: int) -> tuple[float, float]:
    """Return φ and κ of the self-scaled Broyden update, given b = sᵀH⁻¹s/sᵀy and h = yᵀHy/sᵀy."""
    a = b * h - 1
    theta = 0.0
    if a > _MIN_MISALIGNMENT:
        rho = min(1.0, h * (1 - math.sqrt(a / (1 + a))))
        theta = max((rho - 1) / a, min(1 / rho, (1 - b) / b))
    sigma = 1 + a * theta
    psi = abs(sigma) ** (-1 / max(1, size - 1))
    kappa = min(min(1.0, 1 / b) * psi, sigma) if theta <= 0 else min(1.0, 1 / b) * min(psi, 1 / theta)
    return ((1 - theta) / sigma, kappa) if sigma > 0 and kappa > 0 else (1.0, 1.0)  # Only rounding fails this test.


class LBFGS(LineSearchSolver):
    """Limited-memory BFGS, which computes d = −H·g from the latest steps by the two-loop recursion.

    It stores `memory` pairs (s, y) of changes in the weights and in the gradient. The recursion starts from
    H = γ·I, with γ = sᵀy/yᵀy for the newest pair.
    """

    name = "lbfgs"

    memory: int = option(10, "number of stored pairs (s, y)", least=1, most=MAX_COUNT)

    tuning: ClassVar[dict] = {"memory": (3, 50), "curvature": (0.1, 0.95)}

    def estimate_state_size(self, weight_count: int) -> int:
        return 2 * self.memory * weight_count + super().estimate_state_size(weight_count)

    def start(self, objective: Objective) -> None:
        super().start(objective)
        self.s_history, self.y_history = np.zeros((2, self.memory, objective.size))  # Ring buffers.
        self.rho, self.alpha = np.zeros((2, self.memory))
        self.pair_count = 0  # Since the last restart, including overwritten pairs.

    @njit
    def step(self, objective: Objective) -> None:
        S, Y, rho, alpha, d = self.s_history, self.y_history, self.rho, self.alpha, self.direction
        has_restarted = run_line_search(self, objective, True)
        if has_restarted:
            self.pair_count = 0
        if _has_positive_curvature(self.weight_delta, self.gradient_delta):
            k = self.pair_count % self.memory
            copy_array(S[k], self.weight_delta)
            copy_array(Y[k], self.gradient_delta)
            rho[k] = 1 / dot(S[k], Y[k])
            self.pair_count += 1
        self.should_restart = self.pair_count == 0
        if self.should_restart:
            return

        oldest_pair = max(0, self.pair_count - self.memory)
        newest_slot = (self.pair_count - 1) % self.memory
        fill_array(d, 0.0)
        add_scaled(d, -1.0, self.gradient)
        for pair in range(self.pair_count - 1, oldest_pair - 1, -1):
            k = pair % self.memory
            alpha[k] = rho[k] * dot(S[k], d)
            add_scaled(d, -alpha[k], Y[k])
        gamma = 1 / (rho[newest_slot] * dot(Y[newest_slot], Y[newest_slot]))
        for i in range(objective.size):
            d[i] *= gamma
        for pair in range(oldest_pair, self.pair_count):
            k = pair % self.memory
            add_scaled(d, alpha[k] - rho[k] * dot(Y[k], d), S[k])


class OSS(LineSearchSolver):
    """One-step secant method: the BFGS direction with H reset to I before every update.

    After a step that changes the weights by s and the gradient by y::

        B = sᵀg/sᵀy
        A = −(1 + yᵀy/sᵀy)·B + yᵀg/sᵀy
        d = −g + A·s + B·y

    It restarts from steepest descent every N iterations, for N weights.
    """

    name = "oss"
    patience = 20

    tuning: ClassVar[dict] = {"curvature": (0.05, 0.95)}

    def start(self, objective: Objective) -> None:
        super().start(objective)
        self.steps_since_restart = 0

    @njit
    def step(self, objective: Objective) -> None:
        g, s, y = self.gradient, self.weight_delta, self.gradient_delta
        has_restarted = run_line_search(self, objective, True)
        self.steps_since_restart = 1 if has_restarted else self.steps_since_restart + 1
        s_dot_y = dot(s, y)
        self.should_restart = s_dot_y == 0 or self.steps_since_restart == objective.size
        B = dot(s, g) / s_dot_y
        A = -(1 + dot(y, y) / s_dot_y) * B + dot(y, g) / s_dot_y
        for i in range(objective.size):
            self.direction[i] = -g[i] + A * s[i] + B * y[i]


@njit
def _has_positive_curvature(s: Array, y: Array) -> bool:
    """Return whether sᵀy is positive beyond rounding error, which keeps the updated H positive definite."""
    return dot(s, y) > 1e-10 * math.sqrt(dot(s, s)) * math.sqrt(dot(y, y))
