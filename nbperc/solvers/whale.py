"""The whale optimisation algorithm (Mirjalili and Lewis, 2016), following the authors' code."""

import math
from typing import ClassVar

import numpy as np

from nbperc.jit.compiler import njit
from nbperc.network.objective import Objective
from nbperc.solvers.base import MAX_COUNT
from nbperc.solvers.grey_wolf import update_leaders
from nbperc.solvers.population import clip_to_bound
from nbperc.solvers.schedule import ScheduledSolver, advance_schedule
from nbperc.utils.options import option


class WOA(ScheduledSolver):
    """Whale optimisation algorithm: members encircle or spiral towards the best point so far. It has centre bias.

    Each member x draws the scalars A from [−a, a), C from [0, 2) and l from (−1 − τ, 1]. With the best point L, it then
    makes one of two equally likely moves, whether or not that lowers the loss::

        x ← L − A·|C·L − x|
        x ← L + |L − x|·exp(b·l)·cos(2π·l)

    If |A| ≥ 1, the first move takes each coordinate of L from a random member. The coefficient a falls linearly to 0.
    The step |C·L − x| vanishes only at the origin, so the search favours weights near 0.
    """

    name = "woa"
    vectors = 1

    population: int = option(30, "population size", least=2, most=MAX_COUNT)
    amplitude: float = option(2.0, "initial value of the coefficient a", above=0)
    spiral: float = option(1.0, "shape constant b of the logarithmic spiral", least=0)
    symmetric: bool = option(False, "draw l from (−1, 1], as in the paper's text, instead of (−1 − τ, 1]")

    tuning: ClassVar[dict] = {"population": (8, 200), "amplitude": (0.5, 3.0), "spiral": (0.2, 2.0)}

    def start(self, objective: Objective) -> None:
        self.members = self.first_population(objective)
        self.leaders, self.leader_fitness = self.members[:1], np.full(1, np.inf)
        self.fitness, self.thresholds = np.full((2, self.population), np.inf)
        self.uniform_draws = np.empty(objective.size)

    @njit
    def step(self, objective: Objective) -> None:
        x, L, r, random = self.members, self.leaders[0], self.uniform_draws, objective.random
        update_leaders(self, objective)
        tau = advance_schedule(self, objective)
        a, min_l = self.amplitude * (1 - tau), -1.0 if self.symmetric else -1 - tau
        for i in range(len(x)):
            A, C = a * (2 * random.uniform() - 1), 2 * random.uniform()
            turns = 1 + (min_l - 1) * random.uniform()  # The paper's l.
            if random.uniform() >= 0.5:
                factor = math.exp(self.spiral * turns) * math.cos(2 * math.pi * turns)
                for j in range(objective.size):
                    x[i, j] = L[j] + abs(L[j] - x[i, j]) * factor
            elif abs(A) < 1:
                for j in range(objective.size):
                    x[i, j] = L[j] - A * abs(C * L[j] - x[i, j])
            else:
                random.fill_uniform(r)
                for j in range(objective.size):
                    other = x[int(r[j] * len(x)), j]
                    x[i, j] = other - A * abs(C * other - x[i, j])
        clip_to_bound(x, self.bound)
