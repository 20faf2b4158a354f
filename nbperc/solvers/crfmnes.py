"""CR-FM-NES: the cost-reduction fast moving natural evolution strategy (Nomura and Ono, 2022)."""

import math
from typing import ClassVar

import numpy as np

from nbperc.jit.compiler import njit
from nbperc.kernels.arrays import add_scaled, copy_array, dot, fill_array
from nbperc.kernels.random import Random
from nbperc.network.objective import Objective
from nbperc.solvers.base import MAX_COUNT
from nbperc.solvers.cmaes import update_path
from nbperc.solvers.population import PopulationSolver, clip_to_bound, rank_best_members
from nbperc.utils.options import option


class CRFMNES(PopulationSolver):
    """Natural evolution strategy whose covariance matrix is diagonal plus rank one, so its cost is linear in N.

    Each generation samples λ/2 antithetic pairs from N(m, σ²·D·(I + v·vᵀ)·D), where D = diag(d)::

        y = z + (√(1 + ‖v‖²) − 1)·(eᵀz)·e,   e = v/‖v‖,   z ~ N(0, I)
        x = m ± σ·d·y

    It then moves m, σ, d and v along the natural gradient of the members' utilities, which depend on their ranks. If d
    or σ degenerates, it restarts from the best member. With `bound`, the members and m are clipped, but y is not.
    """

    name = "crfmnes"

    population: int | None = option(  # type: ignore[assignment]
        None, "population size λ, rounded up to even; by default 4 + ⌊3 ln N⌋ for N weights", least=2, most=MAX_COUNT
    )
    sigma: float = option(0.2, "initial step size σ", above=0)

    tuning: ClassVar[dict] = {"sigma": (0.03, 2.0), "population": (10, 100)}

    def _get_population_size(self, weight_count: int) -> int:
        return 2 * math.ceil((self.population or 4 + int(3 * math.log(weight_count))) / 2)

    def estimate_state_size(self, weight_count: int) -> int:
        return (2 * self._get_population_size(weight_count) + 12) * weight_count

    def start(self, objective: Objective) -> None:
        n = objective.size
        self.population = population = self._get_population_size(n)
        self.rank_weights = math.log(population / 2 + 1) - np.log(np.arange(1, population // 2 + 1))
        self.mu_eff = mu_eff = self.rank_weights.sum() ** 2 / np.sum(self.rank_weights**2)
        self.c_s = (mu_eff + 2) / (n + mu_eff + 5)
        self.c_c = (4 + mu_eff / n) / (n + 4 + 2 * mu_eff / n)
        self.c_1 = max(0, n - 5) / (3 * ((n + 1.3) ** 2 + mu_eff))
        self.chi = math.sqrt(n) * (1 - 1 / (4 * n) + 1 / (21 * n**2))
        self.distance_factor = _solve_distance_scale(n) * min(1, math.sqrt(population / n))
        self.eta_b = math.tanh((min(0.02 * population, 3 * math.log(n)) + 5) / (0.23 * n + 25))
        self.eta_stagnation = math.tanh((0.024 * population + 0.7 * n + 20) / (n + 12))
        self.eta_convergence = 2 * math.tanh((0.025 * population + 0.75 * n + 10) / (n + 4))

        self.initial_sigma = self.sigma
        self.mean, self.d, self.v, self.e, self.path_s, self.path_c = np.zeros((6, n))
        self.s, self.t, self.k_over_h, self.buffer = np.zeros((4, n))
        self.z, self.y = np.zeros((2, population // 2, n))  # Members i and λ/2 + i use y[i] and −y[i].
        self.squared_norms = np.zeros(population // 2)
        self.members = np.zeros((population, n))
        self.fitness, self.utilities = np.zeros((2, population))
        self.ranking = np.arange(population)
        self.needs_restart = True

    @njit
    def step(self, objective: Objective) -> None:
        n, pair_count, u, direction = objective.size, len(self.z), self.utilities, self.buffer
        objective.require_budget(self.population * objective.rows)
        _sample_population(self, objective)
        objective.fitness(self.members, self.fitness)
        rank_best_members(self.fitness, self.ranking, pair_count)

        # The length of p_s indicates movement, stagnation or convergence, and selects the utilities and η_σ.
        _assign_utilities(self, 0.0)
        fill_array(direction, 0.0)
        for i in range(pair_count):
            add_scaled(direction, u[i] - u[pair_count + i], self.z[i])
        update_path(self.path_s, self.c_s, self.mu_eff, direction)
        path_ratio = math.sqrt(dot(self.path_s, self.path_s)) / self.chi
        if path_ratio >= 1:
            _assign_utilities(self, self.distance_factor)
        eta_sigma = 1.0 if path_ratio >= 1 else self.eta_stagnation if path_ratio >= 0.1 else self.eta_convergence

        fill_array(direction, 0.0)
        sigma_gradient = 0.0
        for i in range(pair_count):
            add_scaled(direction, u[i] - u[pair_count + i], self.y[i])
            sigma_gradient += (u[i] + u[pair_count + i]) * (self.squared_norms[i] / n - 1)
        for j in range(n):
            direction[j] *= self.d[j]
        update_path(self.path_c, self.c_c, self.mu_eff, direction)
        add_scaled(self.mean, self.sigma, direction)
        clip_to_bound(self.mean, self.bound)
        self.sigma *= math.exp(eta_sigma / 2 * sigma_gradient)

        _compute_shape_gradient(self)
        self.needs_restart = not (_update_shape(self) and 0 < self.sigma < np.inf)


def _solve_distance_scale(weight_count: int) -> float:
    """Return the positive root ρ of (1 + ρ²)·exp(ρ²/2) = 0.24·(N + 10), by Newton's method on its logarithm."""
    square = 0.0
    for _ in range(10):
        square -= (math.log1p(square) + square / 2 - math.log(0.24 * (weight_count + 10))) / (1 / (1 + square) + 0.5)
    return math.sqrt(square)


@njit
def _reset_distribution(state: CRFMNES, random: Random) -> None:
    random.fill_normal(state.v)
    for j in range(len(state.v)):
        state.v[j] /= math.sqrt(len(state.v))
        state.d[j], state.path_s[j], state.path_c[j] = 1.0, 0.0, 0.0
    state.sigma = state.initial_sigma


@njit
def _sample_population(state: CRFMNES, objective: Objective) -> None:
    x, y, z, m, d, v, e = state.members, state.y, state.z, state.mean, state.d, state.v, state.e
    objective.random.fill_normal(z)
    if state.needs_restart:
        _reset_distribution(state, objective.random)
        copy_array(m, objective.weights)
        fill_array(z[0], 0.0)  # Member 0 equals the initial weights, as in the other population solvers.
    sigma, squared_norm = state.sigma, dot(v, v)
    fill_array(e, 0.0)
    add_scaled(e, 1 / math.sqrt(squared_norm), v)
    for i in range(len(z)):
        state.squared_norms[i] = dot(z[i], z[i])
        stretch = (math.sqrt(1 + squared_norm) - 1) * dot(e, z[i])
        for j in range(len(m)):
            y[i, j] = z[i, j] + stretch * e[j]
        for j in range(len(m)):
            x[i, j] = m[j] + sigma * d[j] * y[i, j]
        for j in range(len(m)):
            x[len(z) + i, j] = m[j] - sigma * d[j] * y[i, j]
    clip_to_bound(x, state.bound)


@njit
def _assign_utilities(state: CRFMNES, distance_factor: float) -> None:
    """Set each member's utility from its rank weight, multiplied by exp(distance_factor·‖z‖). They sum to 0."""
    u, squared_norms, total = state.utilities, state.squared_norms, 0.0
    fill_array(u, 0.0)
    for rank, weight in enumerate(state.rank_weights):
        i = state.ranking[rank]
        u[i] = weight * math.exp(distance_factor * math.sqrt(squared_norms[i % len(squared_norms)]))
        total += u[i]
    for i in range(len(u)):
        u[i] = u[i] / total - 1 / len(u)


@njit
def _compute_shape_gradient(state: CRFMNES) -> None:
    """Set `s` and `t` to the weighted sums of the natural gradients for ln d and for ‖v‖·v.

    The paper applies five steps to each sample. All but the first two are linear, so they are applied to the sums.
    """
    s, t, e, u, k_over_h, pair_count = state.s, state.t, state.e, state.utilities, state.k_over_h, len(state.y)
    n, v2 = len(e), dot(state.v, state.v)
    gamma, max_k = 1 + v2, 0.0
    for j in range(n):
        state.buffer[j] = state.path_c[j] / state.d[j]
        s[j] = t[j] = 0.0
        max_k = max(max_k, e[j] * e[j])
    for i in range(pair_count + 1):  # y and −y give the same terms. The last term is the rank-one update.
        y = state.y[i] if i < pair_count else state.buffer
        weight = state.eta_b * (u[i] + u[pair_count + i]) if i < pair_count else state.c_1
        q = dot(e, y)
        for j in range(n):
            t[j] += weight * (q * y[j] - (q * q + gamma) / 2 * e[j])
            s[j] += weight * (y[j] * (y[j] - v2 * q / gamma * e[j]) - 1)

    # Multiply by the inverse of the Fisher matrix. With k = e⊙e, its Schur complement is diag(h) + b·k·kᵀ.
    alpha = min(1.0, math.sqrt(v2 * v2 + (2 * gamma - math.sqrt(gamma)) / max_k) / (2 + v2))
    b = 2 * alpha * alpha - (1 - alpha * alpha) * v2 * v2 / gamma
    k, e_dot_t = state.buffer, dot(e, t)
    for j in range(n):
        k[j] = e[j] * e[j]
        h = 2 - (b + 2 * alpha * alpha) * k[j]
        s[j] = (s[j] - alpha / gamma * ((2 + v2) * t[j] * e[j] - v2 * e_dot_t * k[j])) / h
        k_over_h[j] = k[j] / h
    add_scaled(s, -b * dot(k, s) / (1 + b * dot(k, k_over_h)), k_over_h)
    k_dot_s = dot(k, s)
    for j in range(n):
        t[j] -= alpha * ((2 + v2) * s[j] - k_dot_s) * e[j]


@njit
def _update_shape(state: CRFMNES) -> bool:
    """Update v and d, and scale d so that det(D·(I + v·vᵀ)·D) = 1. Return whether every d is positive and finite."""
    d, v, s, log_sum = state.d, state.v, state.s, 0.0
    add_scaled(v, 1 / math.sqrt(dot(v, v)), state.t)
    for j in range(len(d)):
        d[j] *= 1 + s[j]
        log_sum += math.log(d[j])  # NaN or −∞ unless d[j] > 0.
    scale = math.exp(-(log_sum + math.log(1 + dot(v, v)) / 2) / len(d))
    for j in range(len(d)):
        d[j] *= scale
    return 0 < scale < np.inf
