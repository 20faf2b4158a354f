"""Epochs to solve the encoders (Riedmiller and Braun, 1993, "A direct adaptive method for faster backpropagation")."""

import functools
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.published.common import create_network, format_mean_and_std
from nbperc import DivergenceError
from nbperc.network.tile import ErrorSignal
from nbperc.solvers import Momentum, Objective, Quickprop, RProp, Solver, Stalled, njit

DEFAULT_RUN_COUNT = 30
MAX_EPOCHS = 15_000
SLOPE_OFFSETS = {"Plain": 0.0, "Slope + 0.1": 0.1}  # Fahlman's offset keeps a saturated unit's derivative nonzero.
OUTPUT_TOLERANCE = 0.4  # An encoder is solved when every output is within this distance of its target.


@njit
def is_solved(objective: Objective) -> bool:
    hidden_layer, output_layer = objective.layer(objective.weights, 0), objective.layer(objective.weights, 1)
    for pattern in range(objective.rows):
        hidden = 1 / (1 + np.exp(-hidden_layer[:, pattern] - hidden_layer[:, -1]))
        for unit in range(objective.rows):
            output = 1 / (1 + np.exp(-np.sum(output_layer[unit, :-1] * hidden) - output_layer[unit, -1]))
            if not abs(output - (unit == pattern)) < OUTPUT_TOLERANCE:
                return False
    return True


@functools.cache
def add_stop_criterion(solver_class: type[Solver]) -> type[Solver]:
    """Return a subclass that checks the paper's stop criterion before each epoch. `target_loss` cannot express it."""
    base_step = solver_class.step

    class EncoderSolver(solver_class):
        slope_offset: float = 0.0

        def get_error_signal(self) -> ErrorSignal:
            return ErrorSignal(self.slope_offset)

        def step(self, objective: Objective) -> None:
            if is_solved(objective):
                raise Stalled
            base_step(self, objective)

    return EncoderSolver


def create_solver(algorithm: str, rate: float, momentum_or_max_growth: float, row_count: int) -> Solver | None:
    """Return the solver for one of the paper's configurations, or None if nbperc does not implement `algorithm`.

    The paper sums the error over the rows and nbperc averages it, so learning rates are multiplied by `row_count`.
    RPROP's initial step size does not depend on the scale of the gradient.
    """
    match algorithm:
        case "BP":
            return add_stop_criterion(Momentum)(learning_rate=rate * row_count, momentum=momentum_or_max_growth)
        case "Quickprop":
            solver_class = add_stop_criterion(Quickprop)
            return solver_class(learning_rate=rate * row_count, max_growth=momentum_or_max_growth, decay=0)
        case "RPROP":
            return add_stop_criterion(RProp)(variant="rprop+", learning_rate=rate)
    return None


def count_epochs_to_solve(input_count: int, hidden_size: int, solver: Solver, seed: int) -> int | None:
    """Return None if the run diverges or does not solve the encoder within MAX_EPOCHS."""
    patterns = np.eye(input_count)
    model = create_network((hidden_size,), "logistic", "logistic", solver, seed, max_iter=MAX_EPOCHS)
    try:
        model.fit(patterns, patterns)
    except DivergenceError:
        return None
    return model.n_iter_ if np.abs(model.predict(patterns) - patterns).max() < OUTPUT_TOLERANCE else None


def run_experiment(data_directory: Path, run_count: int) -> pd.DataFrame:
    rows = []
    published_results = pd.read_csv(data_directory / "published/rprop1993.csv").query("problem != 'two-spirals'")
    for published in published_results.dropna(subset="epochs_mean").itertuples():
        input_count, hidden_size, _ = map(int, published.problem.split("-"))
        rate = published.rate_or_delta0
        solver = create_solver(published.algorithm, rate, published.momentum_or_max_growth, input_count)
        if solver is None:
            continue
        published_text = f"{published.epochs_mean:.0f}"
        if not np.isnan(published.epochs_sd):
            published_text += f" ± {published.epochs_sd:.0f}"
        row = {"Encoder": published.problem, "Rule": published.algorithm, "Rate": rate, "Published": published_text}
        for column, offset in SLOPE_OFFSETS.items():
            solver.set_params(slope_offset=offset)
            results = [count_epochs_to_solve(input_count, hidden_size, solver, seed) for seed in range(run_count)]
            epochs = [epoch_count for epoch_count in results if epoch_count]
            row[column] = f"{format_mean_and_std(epochs, 0)} ({np.median(epochs):.0f})" if len(epochs) > 1 else ""
            row[f"{column}, solved"] = f"{len(epochs)} of {run_count}"
        rows.append(row)
    return pd.DataFrame(rows)
