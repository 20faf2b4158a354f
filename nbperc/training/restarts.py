"""Parallel restarts of a solver from different initial weights, and selection of the best."""

import contextlib
import dataclasses
import math
import warnings
from collections.abc import Callable, Iterator
from operator import attrgetter

from nbperc.errors import DivergenceError
from nbperc.kernels.arrays import Array
from nbperc.network.problem import Problem
from nbperc.parallel.thread_pool import map_in_threads
from nbperc.solvers.base import Solver
from nbperc.solvers.python_solver import PythonSolver
from nbperc.training.stopping import StopReason, TrainingLimits
from nbperc.training.trainer import Trainer
from nbperc.utils.progress import open_progress_bar


def train_network(
    problem: Problem,
    solver: Solver,
    limits: TrainingLimits,
    seed: int,
    restart_count: int = 1,
    thread_count: int = 1,
    tracks_diversity: bool = False,
    initial_weights: Array | None = None,
) -> list[Trainer]:
    """Return the trained restarts of one seed, the best first. Raise DivergenceError if all diverged."""
    trainers = [
        Trainer(problem, seed, restart, None if restart else initial_weights) for restart in range(restart_count)
    ]
    for trainer in trainers:
        trainer.tracks_diversity = tracks_diversity
    run_restarts(trainers, problem, solver, limits, thread_count, verbose=False)
    return sort_restarts(trainers, solver, limits, is_scaled=True)


def run_restarts(
    trainers: list[Trainer], problem: Problem, solver: Solver, limits: TrainingLimits, thread_count: int, verbose: bool
) -> None:
    """Run all trainers. The limits on passes and seconds are divided among them; that on iterations applies to each."""
    restart_count, initial_iterations = len(trainers), [trainer.iteration for trainer in trainers]
    if restart_count == 1 and not verbose:
        trainers[0].run(problem, solver, limits, thread_count)
    else:
        if restart_count > 1 and any(isinstance(phase, PythonSolver) for phase in solver.get_phases()):
            thread_count = 1  # Python solvers run one at a time, so they must share the seconds.
        limits = dataclasses.replace(
            limits,
            passes=limits.passes and limits.passes / restart_count,
            seconds=limits.seconds and limits.seconds / math.ceil(restart_count / thread_count),
        )
        with _track_progress(trainers, solver, limits) if verbose else contextlib.nullcontext() as report_progress:

            def run_trainer(trainer: Trainer) -> None:
                trainer.run(problem, solver, limits, thread_count if restart_count == 1 else 1, report_progress)

            list(map_in_threads(run_trainer, trainers, thread_count))
    has_iterated = [trainer.iteration for trainer in trainers] != initial_iterations
    if not has_iterated and trainers[0].stop_reason in (StopReason.MAX_PASSES, StopReason.MAX_TIME):
        limit_name = trainers[0].stop_reason.to_string()
        message = f"{limit_name} does not cover one iteration of {solver.name}, so the weights have not changed."
        warnings.warn(message, stacklevel=5)


def sort_restarts(trainers: list[Trainer], solver: Solver, limits: TrainingLimits, is_scaled: bool) -> list[Trainer]:
    """Move the trainer with the lowest value, or with the lowest validation loss under early stopping, to the front.

    Raise DivergenceError if every restart diverged.
    """
    candidates = [
        trainer for trainer in trainers if trainer.stop_reason != StopReason.DIVERGED and not math.isnan(trainer.value)
    ]
    if not candidates:
        raise _make_divergence_error(trainers, solver, is_scaled)
    if len(trainers) == 1:
        return trainers
    best = min(candidates, key=attrgetter("validation_loss" if limits.early_stopping else "value"))
    return [best, *(trainer for trainer in trainers if trainer is not best)]


def _make_divergence_error(trainers: list[Trainer], solver: Solver, is_scaled: bool) -> DivergenceError:
    first = trainers[0]
    phase_solver = solver.get_phases()[first.phase_index]
    suggestions = []
    if first.iteration and "learning_rate" in phase_solver.options:
        suggestions.append(f"lower learning_rate (now {phase_solver.get_params()['learning_rate']:g})")
    if not is_scaled:
        suggestions.append("set scale=True")
    advice = ", or ".join(suggestions) or "lower init_scale, or divide very large targets by a constant"
    error = DivergenceError(
        f"Training with {phase_solver.name} diverged at iteration {first.iteration}, "
        f"with a loss of {first.latest_loss:.3g}. To prevent that, {advice}."
    )
    error.iterations = first.iteration
    error.passes = sum(trainer.passes for trainer in trainers)
    error.seconds = sum(trainer.seconds for trainer in trainers)
    return error


def _get_costs(trainer: Trainer) -> tuple[float, float, float]:
    return trainer.iteration, trainer.passes, trainer.seconds


@contextlib.contextmanager
def _track_progress(trainers: list[Trainer], solver: Solver, limits: TrainingLimits) -> Iterator[Callable[[], None]]:
    """Open a progress bar, and yield the callback that updates it."""
    initial_costs = [_get_costs(trainer) for trainer in trainers]
    budgets = limits.iterations, limits.passes, limits.seconds

    def get_completed_fraction(trainer: Trainer, initial: tuple[float, float, float]) -> float:
        costs = zip(_get_costs(trainer), initial, budgets, strict=True)
        return max((cost - initial_cost) / budget for cost, initial_cost, budget in costs if budget)

    with open_progress_bar(solver.name, len(trainers)) as update_bar:

        def report_progress() -> None:
            completed = sum(map(get_completed_fraction, trainers, initial_costs, strict=True))
            best = min(trainers, key=lambda trainer: (math.isnan(trainer.latest_loss), trainer.latest_loss))
            update_bar(completed, f"{solver.name}: iteration {best.iteration:,}, loss {best.latest_loss:.4g}")

        yield report_progress
