"""A run of a solver with instrumented kernels, which count its evaluations independently of `Objective.charge_rows`."""

import contextlib
from typing import NamedTuple

import numpy as np

from nbperc.jit.compiler import njit
from nbperc.jit.struct import BoundFunction, Struct
from nbperc.kernels.arrays import Array, add_scaled
from nbperc.kernels.random import Random
from nbperc.network.fitness import EVALUATE_POPULATION_SIGNATURE
from nbperc.network.initialisation import DRAW_WEIGHTS_SIGNATURE
from nbperc.network.objective import BudgetExhausted, Objective
from nbperc.network.online import RUN_EPOCH_SIGNATURE
from nbperc.network.problem import Problem
from nbperc.network.row_sum import SUM_ROWS_SIGNATURE, RowSum
from nbperc.network.search import GRADIENT_PASSES, LOSS_PASSES
from nbperc.parallel.blas import limit_blas_threads
from nbperc.solvers.base import Solver, Stalled
from nbperc.solvers.python_solver import PythonSolver
from nbperc.training import loop
from nbperc.training.engine import Engine
from nbperc.training.python_driver import run_python_solver

ITERATIONS_PER_PASS = 2  # Limits a run whose passes are not charged.


class Audit(NamedTuple):
    """The cost of a run, and a summary of the points that it evaluated."""

    evaluated_passes: float
    charged_passes: float
    has_changed_budget: bool
    min_squared_distance: float  # From `centre`.
    min_coordinate: float  # In absolute value.


class _Auditor(Struct):
    """The original kernels of an objective, and the statistics that the wrappers below collect."""

    evaluated_rows: int
    min_squared_distance: float
    min_coordinate: float

    def __init__(self, objective: Objective, centre: Array) -> None:
        super().__init__(
            sum_rows=objective.sum_rows,
            evaluate_population=objective.evaluate_population,
            run_epoch=objective.run_epoch,
            draw_weights=objective.draw_weights,
            centre=centre,
            rows=objective.rows,
            evaluated_rows=0,
            min_squared_distance=np.inf,
            min_coordinate=np.inf,
        )
        objective.sum_rows = BoundFunction(SUM_ROWS_SIGNATURE, _sum_rows, self)
        objective.draw_weights = BoundFunction(DRAW_WEIGHTS_SIGNATURE, _draw_weights, self)
        if self.evaluate_population.struct:
            objective.evaluate_population = BoundFunction(EVALUATE_POPULATION_SIGNATURE, _evaluate_population, self)
        if self.run_epoch.struct:
            objective.run_epoch = BoundFunction(RUN_EPOCH_SIGNATURE, _run_epoch, self)

    @njit
    def count_evaluation(self, weights: Array, row_count: int) -> None:
        self.evaluated_rows += row_count
        squared_distance = 0.0
        for i in range(len(weights)):
            squared_distance += (weights[i] - self.centre[i]) ** 2
            if abs(weights[i]) < self.min_coordinate:
                self.min_coordinate = abs(weights[i])
        if squared_distance < self.min_squared_distance:
            self.min_squared_distance = squared_distance


@njit
def _sum_rows(auditor: _Auditor, row_sum: RowSum, weights: Array, vector: Array) -> tuple[float, float]:
    # A sum of the curvature or the moments costs more than this, but only charging too little is a fault.
    passes = GRADIENT_PASSES if len(vector) == len(weights) else LOSS_PASSES
    auditor.count_evaluation(weights, passes * row_sum.row_count)
    return auditor.sum_rows(row_sum, weights, vector)


@njit
def _evaluate_population(auditor: _Auditor, members: Array, thresholds: Array, fitness: Array) -> tuple[int, float]:
    for i in range(len(members)):
        auditor.count_evaluation(members[i], auditor.rows)
    return auditor.evaluate_population(members, thresholds, fitness)


@njit
def _run_epoch(auditor: _Auditor, weights: Array, changes: Array, order: Array, rate: float, momentum: float) -> None:
    auditor.count_evaluation(weights, GRADIENT_PASSES * len(order))
    auditor.run_epoch(weights, changes, order, rate, momentum)


@njit
def _draw_weights(auditor: _Auditor, random: Random, weights: Array) -> None:
    auditor.draw_weights(random, weights)
    add_scaled(weights, 1.0, auditor.centre)


def audit_run(solver: Solver, problem: Problem, seed: int, max_passes: int, centre: Array | None = None) -> Audit:
    """Run one phase of a solver, with the initial weights and all draws shifted by `centre`.

    The training loop would evaluate weights for the history, so a compiled solver is stepped without it.
    """
    engine = Engine(problem, solver.needs, solver.get_error_signal(), 1, None)
    objective, search = engine.objective, engine.search
    centre = np.zeros(objective.size) if centre is None else centre
    search.random.seed = Random(seed).seed
    objective.draw(objective.weights)
    objective.weights += centre
    max_iteration, row_budget = ITERATIONS_PER_PASS * max_passes, max_passes * objective.rows
    engine.set_budgets(max_iteration, row_budget, np.inf)
    if isinstance(solver, PythonSolver):
        # Observed before the kernels are instrumented. Without validation rows, the loop evaluates nothing more.
        objective.validation_row_count = 0
        engine.configure_loop(max_iteration=max_iteration)
        loop.observe_weights(engine.config, objective, False)
        auditor = _Auditor(objective, centre)
        run_python_solver(solver, engine, problem.architecture, lambda: engine.config.replace("history_length", 0))
    else:
        auditor = _Auditor(objective, centre)
        with limit_blas_threads(), contextlib.suppress(BudgetExhausted, Stalled):
            state = solver.create_state(objective)
            for iteration in range(max_iteration):
                search.iteration = iteration
                type(solver).step(state, objective)  # type: ignore[arg-type]
    return Audit(
        auditor.evaluated_rows / objective.rows,
        search.rows_charged / objective.rows,
        objective.row_budget != row_budget,
        auditor.min_squared_distance,
        auditor.min_coordinate,
    )
