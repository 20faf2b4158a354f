"""RPROP on the PROBEN1 sets (Prechelt, 1994, technical report 21/94, Karlsruhe), without shortcut connections."""

import copy
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.published.common import create_network, format_mean_and_std
from nbperc import read_table
from nbperc.solvers import Objective, RProp
from nbperc.tables import Table

DEFAULT_RUN_COUNT = 60
MAX_EPOCHS = 3000
VALIDATION_INTERVAL = 5  # In epochs.
MAX_VALIDATION_RATIO = 1.05  # Training stops when the validation loss exceeds its minimum by this factor.


class PrecheltRProp(RProp):
    """RPROP with each weight's initial step size drawn uniformly from [0.005, 0.02]."""

    def start(self, objective: Objective) -> None:
        super().start(objective)
        objective.random.fill_uniform(self.step_size)
        self.step_size = 0.005 + 0.015 * self.step_size


def train_and_test(data: Table, hidden_sizes: tuple[int, ...], seed: int) -> tuple[float, float, int]:
    """Return 100 × the test MSE, the test error as a percentage, and the number of epochs trained."""
    train, validation, (X_test, y_test) = ((data.X[rows], data.y[rows]) for rows in data.parts)
    solver = PrecheltRProp(variant="rprop+", min_step=0)
    model = create_network(hidden_sizes, "softsign", "identity", solver, seed, init_scale=0.01)
    model.set_params(max_iter=VALIDATION_INTERVAL, warm_start=True)
    best_model = copy.copy(model.fit(*train, *validation))
    while model.n_iter_ < MAX_EPOCHS and model.validation_loss_ <= MAX_VALIDATION_RATIO * best_model.validation_loss_:
        if model.fit(*train, *validation).validation_loss_ < best_model.validation_loss_:
            best_model = copy.copy(model)
    outputs = best_model.predict(X_test)
    is_misclassified = outputs.argmax(axis=1) != y_test.argmax(axis=1)
    return 100 * np.mean((outputs - y_test) ** 2), 100 * is_misclassified.mean(), model.n_iter_


def run_experiment(data_directory: Path, run_count: int, problems: tuple[str, ...] | None = None) -> pd.DataFrame:
    rows = []
    published_results = pd.read_csv(data_directory / "published/proben1.csv").query("network == 'no-shortcut'")
    for published in published_results.itertuples():
        if problems and published.problem not in problems:
            continue
        data = read_table(data_directory / f"proben1/{published.problem}.dt", task="regression")
        hidden_sizes = tuple(int(size) for size in published.hidden.split("+") if size != "0")
        results = [train_and_test(data, hidden_sizes, seed) for seed in range(run_count)]
        squared_errors, error_rates, epochs = np.transpose(results)
        is_within_bound = squared_errors.mean() <= published.test_sq + 2 * published.test_sq_sd
        error_text = published_error_text = ""
        if not np.isnan(published.test_cls):  # A classification problem.
            is_within_bound &= error_rates.mean() <= published.test_cls + 2 * published.test_cls_sd
            error_text = format_mean_and_std(error_rates, 2)
            published_error_text = f"{published.test_cls:.2f} ± {published.test_cls_sd:.2f}"
        rows.append(
            {
                "Set": published.problem,
                "Hidden": "+".join(map(str, hidden_sizes)),
                "100 × MSE": format_mean_and_std(squared_errors, 2),
                "Published": f"{published.test_sq:.2f} ± {published.test_sq_sd:.2f}",
                "Error, %": error_text,
                "Published, %": published_error_text,
                "Epochs": f"{epochs.mean():.0f}",
                "Published epochs": published.epochs,
                "Within bound": "yes" if is_within_bound else "no",
            }
        )
    return pd.DataFrame(rows)
