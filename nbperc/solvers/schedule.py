"""The base class of the population solvers whose parameters depend on τ, the fraction of the run that has elapsed."""

from nbperc.jit.compiler import njit
from nbperc.network.objective import Objective
from nbperc.solvers.base import MAX_COUNT, State
from nbperc.solvers.population import PopulationSolver
from nbperc.utils.options import option


class ScheduledSolver(PopulationSolver):
    """A population solver that calls `advance_schedule` once per step. By default τ is `objective.progress`."""

    patience = 1000  # The best member can stay unchanged until late in the schedule.

    schedule_generations: int | None = option(
        None, "number of generations over which τ rises from 0 to 1; by default the budget", least=1, most=MAX_COUNT
    )

    def collect_state(self, objective: Objective) -> State:
        self.schedule_generations = self.schedule_generations or 0
        self.generation = 0
        return super().collect_state(objective)


@njit
def advance_schedule(state: ScheduledSolver, objective: Objective) -> float:
    """Return τ for the current generation, and increment `state.generation`."""
    tau = state.generation / state.schedule_generations if state.schedule_generations else objective.progress
    state.generation += 1
    return min(tau, 1.0)
