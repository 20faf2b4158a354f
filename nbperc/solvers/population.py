"""The base class of the population solvers: initialisation, bounds, ranking, and refinement by a gradient solver."""

from typing import TYPE_CHECKING, Any

import numpy as np

from nbperc.jit.compiler import njit
from nbperc.kernels.arrays import Array
from nbperc.network.fitness import clip_to_bound as clip_to_bound
from nbperc.network.needs import Needs
from nbperc.network.objective import Objective
from nbperc.solvers.base import MAX_COUNT, Solver, State
from nbperc.utils.options import option

_MAX_SELECTION_SORT_COUNT = 32


class PopulationSolver(Solver):
    """Base class of the solvers that optimise a population of weight vectors.

    `step` evaluates the members with `objective.fitness`, which keeps the best member so far in `objective.weights`.
    Lower fitness is better. If `refine` is set, that solver continues from the best member in a second phase.
    `objective.fitness` clips the members to ±`bound` in place. In `step`, an unset `bound` is infinity.
    """

    family = "population"
    needs = Needs.FITNESS
    has_reusable_start = False
    patience = 200

    if TYPE_CHECKING:
        bound: Any  # Optional in `start`, but always a float in `step`.

    population: int = option(40, "population size", least=2, most=MAX_COUNT)
    bound: float | None = option(  # type: ignore[no-redef]
        None, "maximum magnitude of each weight; `refine` is not bounded", above=0
    )
    refine: Solver | str | None = option(None, "gradient solver that continues from the best member")
    generations: int = option(50, "number of generations before switching to `refine`", least=0, most=MAX_COUNT)
    stall_generations: int = option(
        20, "number of generations without improvement before switching to `refine`", least=1, most=MAX_COUNT
    )

    def first_population(self, objective: Objective) -> Array:
        """Return the initial population.

        Parameters
        ----------
        objective : Objective
            The argument of `start`.

        Returns
        -------
        ndarray of shape (population, objective.size)
            Row 0 holds the initial weights. The other rows are drawn from the network's initialisation. All are
            clipped to ±`bound`.
        """
        members = np.empty((self.population, objective.size))
        members[0] = objective.weights
        draw_members(objective, members[1:])
        bound = objective.search.weight_bound
        return members if bound == np.inf else members.clip(-bound, bound)

    def configure_objective(self, objective: Objective) -> None:
        # A subclass that defines its own `bound` may mean something else by it.
        owner = next(cls for cls in type(self).__mro__ if "bound" in vars(cls))
        objective.search.weight_bound = (owner is PopulationSolver and self.bound) or np.inf

    def collect_state(self, objective: Objective) -> State:
        if self.bound is None:
            self.bound = np.inf
        return super().collect_state(objective)

    def estimate_state_size(self, weight_count: int) -> int:
        return self.vectors * self.population * weight_count

    def set_refiner(self, solver: Solver) -> None:
        """Set `refine` to a solver instance. Raise ValueError if that solver cannot refine this one's result."""
        if isinstance(solver, PopulationSolver):
            raise ValueError(f"refine must be a gradient learner, such as lm or rprop; got {solver.name}.")
        self.refine = solver

    def get_phases(self) -> list[Solver]:
        return [self, self.refine] if isinstance(self.refine, Solver) else [self]

    def get_handover_limits(self) -> tuple[int, int]:
        return self.generations, self.stall_generations


@njit
def draw_members(objective: Objective, members: Array) -> None:
    """Fill each row of `members` with weights drawn from the network's initialisation."""
    for i in range(len(members)):
        objective.draw(members[i])


@njit
def rank_best_members(fitness: Array, ranking: Array, count: int) -> None:
    """Fill `ranking[:count]` with the indices of the lowest fitness values, ascending. Ties go to the lower index."""
    for i in range(len(ranking)):
        ranking[i] = i
    if count > _MAX_SELECTION_SORT_COUNT:
        _sort_ranking(fitness, ranking)
        return
    for i in range(count):
        for j in range(i + 1, len(ranking)):
            if (fitness[ranking[j]], ranking[j]) < (fitness[ranking[i]], ranking[i]):
                ranking[i], ranking[j] = ranking[j], ranking[i]


@njit
def _sort_ranking(fitness: Array, ranking: Array) -> None:
    """Sort `ranking` by (fitness, index) with Shellsort, which compiles much faster than `np.argsort`."""
    stride = len(ranking)
    while stride > 1:
        stride = max(1, 5 * stride // 11)
        for i in range(stride, len(ranking)):
            index, j = ranking[i], i
            while j >= stride and (fitness[index], index) < (fitness[ranking[j - stride]], ranking[j - stride]):
                ranking[j] = ranking[j - stride]
                j -= stride
            ranking[j] = index
