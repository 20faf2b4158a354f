"""CMA-ES (Hansen and Ostermeier, 2001), following Hansen's reference implementation, purecma.

As in Krause, Arbonès and Igel (2016), the square root of C is its Cholesky factor, which is much cheaper to compute
than an eigendecomposition. The separable variant is sep-CMA-ES (Ros and Hansen, 2008).
"""

import math
from typing import ClassVar, Literal

import numpy as np

from nbperc.jit.compiler import njit
from nbperc.kernels import cholesky
from nbperc.kernels.arrays import Array, add_scaled, dot, fill_array
from nbperc.network.needs import Needs
from nbperc.network.objective import Objective
from nbperc.solvers.base import MAX_COUNT
from nbperc.solvers.population import PopulationSolver, clip_to_bound, rank_best_members
from nbperc.utils.options import option


class CMAES(PopulationSolver):
    """Evolution strategy that samples from a Gaussian and adapts its mean, covariance matrix and step size.

    Each generation samples λ members x = m + σ·y, with y ~ N(0, C). The best μ = ⌊λ/2⌋, with recombination weights w
    and weighted mean ȳ, update the distribution::

        m ← m + σ·ȳ
        C ← (1 − c₁ − c_μ)·C + c₁·p_c·p_cᵀ + c_μ·Σ w·y·yᵀ
        σ ← σ·exp(c_s/d_s·(‖p_s‖²/N − 1)/2)

    Here p_c and p_s are the evolution paths, and N is the number of weights. The separable variant adapts only the
    diagonal of C, with c₁ and c_μ multiplied by (N + 2)/3. With `bound`, the members and m are clipped, but y is not.
    """

    name = "cmaes"
    needs = Needs.FITNESS | Needs.LAPACK

    variant: Literal["full", "separable"] = option("full", "whether C is a full matrix or a diagonal one")
    population: int | None = option(  # type: ignore[assignment]
        None, "population size λ; by default 4 + ⌊3 ln N⌋ for N weights", least=2, most=MAX_COUNT
    )
    sigma: float = option(0.5, "initial step size σ", above=0)
    lazy: bool = option(True, "factorise C at an interval set by its learning rate, instead of every generation")

    tuning: ClassVar[dict] = {"sigma": (0.03, 2.0), "population": (10, 100)}

    def _get_population_size(self, weight_count: int) -> int:
        return self.population or 4 + int(3 * math.log(weight_count))

    def estimate_state_size(self, weight_count: int) -> int:
        vector_count = 4 * self._get_population_size(weight_count) + 16
        if self.variant == "separable":
            return vector_count * weight_count
        return 3 * weight_count**2 + cholesky.get_workspace_size(weight_count) + vector_count * weight_count

    def start(self, objective: Objective) -> None:
        n = objective.size
        self.population = population = self._get_population_size(n)
        mu = population // 2
        raw_weights = math.log((population + 1) / 2) - np.log(np.arange(1, mu + 1))
        self.recombination_weights = raw_weights / raw_weights.sum()
        self.mu_eff = mu_eff = 1 / np.sum(self.recombination_weights**2)
        self.c_c = (4 + mu_eff / n) / (n + 4 + 2 * mu_eff / n)
        self.c_s = (mu_eff + 2) / (n + mu_eff + 5)
        self.is_separable = self.variant == "separable"
        rate_factor = (n + 2) / 3 if self.is_separable else 1
        self.c_1 = rate_factor * 2 / ((n + 1.3) ** 2 + mu_eff)
        self.c_mu = min(1 - self.c_1, rate_factor * 2 * (mu_eff - 2 + 1 / mu_eff) / ((n + 2) ** 2 + mu_eff))
        self.d_s = 2 * mu_eff / population + 0.3 + self.c_s
        self.factorisation_interval = 1 + int(0.5 / (n * (self.c_1 + self.c_mu))) if self.lazy else 1

        self.mean = objective.weights
        # C = UᵀU, where U is upper triangular. The separable variant stores the two diagonals, each as one row.
        self.covariance = self.cholesky_factor = np.ones((1, n)) if self.is_separable else np.eye(n)
        self.path_c, self.path_s, self.mean_y, self.mean_z = np.zeros((4, n))
        self.z, self.y, self.members = np.zeros((3, population, n))
        self.update_vectors = np.zeros((mu + 1, n))
        self.covariance_update = np.zeros(self.covariance.shape)
        self.fitness = np.zeros(population)
        self.ranking = np.arange(population)
        self.cholesky_workspace = cholesky.allocate_workspace(len(self.covariance))
        self.generation = 0

    @njit
    def step(self, objective: Objective) -> None:
        n, y, p_s, p_c = objective.size, self.y, self.path_s, self.path_c
        _sample_population(self, objective)
        objective.fitness(self.members, self.fitness)
        rank_best_members(self.fitness, self.ranking, len(self.recombination_weights))
        self.generation += 1

        # Recombination.
        fill_array(self.mean_y, 0.0)
        fill_array(self.mean_z, 0.0)
        for rank, w in enumerate(self.recombination_weights):
            add_scaled(self.mean_y, w, y[self.ranking[rank]])
            add_scaled(self.mean_z, w, self.z[self.ranking[rank]])
        add_scaled(self.mean, self.sigma, self.mean_y)
        clip_to_bound(self.mean, self.bound)

        # Evolution paths. z̄ = U⁻ᵀ·ȳ replaces the paper's C^(−1/2)·ȳ.
        c_s, c_c, c_1, c_mu = self.c_s, self.c_c, self.c_1, self.c_mu
        update_path(p_s, c_s, self.mu_eff, self.mean_z)
        p_s_mean_square = dot(p_s, p_s) / n
        h_sigma = 1.0 if p_s_mean_square / (1 - (1 - c_s) ** (2 * self.generation)) < 2 + 4 / (n + 1) else 0.0
        update_path(p_c, c_c, h_sigma * self.mu_eff, self.mean_y)

        # Covariance. c₁·p_c·p_cᵀ + c_μ·Σ w·y·yᵀ = RᵀR, where the rows of R are √(c_μ·w)·y and √c₁·p_c.
        R = self.update_vectors
        _copy_scaled(R[-1], math.sqrt(c_1), p_c)
        for rank, w in enumerate(self.recombination_weights):
            _copy_scaled(R[rank], math.sqrt(c_mu * w), y[self.ranking[rank]])
        decay = 1 - c_1 * (1 - (1 - h_sigma) * c_c * (2 - c_c)) - c_mu
        if self.is_separable:
            _update_diagonal_covariance(self, decay)
        else:
            _update_full_covariance(self, decay)

        self.sigma *= math.exp(min(1.0, c_s / self.d_s * (p_s_mean_square - 1) / 2))


@njit
def update_path(path: Array, c: float, mu_eff: float, step: Array) -> None:
    """Update an evolution path in place: p ← (1 − c)·p + √(c·(2 − c)·μ_eff)·step."""
    step_factor = math.sqrt(c * (2 - c) * mu_eff)
    for i in range(len(path)):
        path[i] = (1 - c) * path[i] + step_factor * step[i]


@njit
def _sample_population(state: CMAES, objective: Objective) -> None:
    x, y, z, U, m, sigma = state.members, state.y, state.z, state.cholesky_factor, state.mean, state.sigma
    objective.random.fill_normal(z)
    if state.generation == 0:
        fill_array(z[0], 0.0)  # Member 0 equals the initial weights, as in the other population solvers.
    if not state.is_separable:
        np.dot(z, U, y)
    for k in range(len(x)):
        if state.is_separable:
            for i in range(len(m)):
                y[k, i] = z[k, i] * U[0, i]
        for i in range(len(m)):
            x[k, i] = m[i] + sigma * y[k, i]
    clip_to_bound(x, state.bound)


@njit
def _update_full_covariance(state: CMAES, decay: float) -> None:
    C, R, covariance_update = state.covariance, state.update_vectors, state.covariance_update
    np.dot(R.T, R, covariance_update)
    for i in range(len(C)):  # Only the lower triangle is stored, so C is exactly symmetric.
        for j in range(i + 1):
            C[i, j] = decay * C[i, j] + covariance_update[i, j]
    # If rounding has made C singular, the factorisation fails and the previous factor stays in use.
    is_factor_stale = state.generation % state.factorisation_interval == 0
    if is_factor_stale and cholesky.factorise_matrix(C, 1.0, 0.0, state.cholesky_workspace):
        cholesky.unpack_factor(state.cholesky_workspace, state.cholesky_factor)


@njit
def _update_diagonal_covariance(state: CMAES, decay: float) -> None:
    C, U, R = state.covariance[0], state.cholesky_factor[0], state.update_vectors
    for i in range(len(C)):
        C[i] *= decay
    for k in range(len(R)):
        for i in range(len(C)):
            C[i] += R[k, i] * R[k, i]
    for i in range(len(C)):
        U[i] = math.sqrt(C[i])


@njit
def _copy_scaled(target: Array, factor: float, source: Array) -> None:
    for i in range(len(target)):
        target[i] = factor * source[i]
