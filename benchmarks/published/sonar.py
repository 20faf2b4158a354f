"""Backpropagation on the sonar data, in 13 folds (Gorman and Sejnowski, 1988, as given in the UCI description)."""

from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.model_selection import KFold

from benchmarks.published.common import create_network, format_mean_and_std
from nbperc import load_dataset

DEFAULT_RUN_COUNT = 10
FOLD_COUNT = 13
LEARNING_RATES = 2.0, 0.5  # The paper's rate, and a lower one that shows how much of the difference the rate explains.


def measure_accuracy(hidden_size: int, learning_rate: float, run_count: int) -> np.ndarray:
    """Return the training and the test accuracy in percent, averaged over the runs, with shape (2, FOLD_COUNT)."""
    X, labels = load_dataset("sonar")
    class_indices = np.unique(labels, return_inverse=True)[1]
    hidden_sizes = (hidden_size,) if hidden_size else ()
    solver = f"bp:learning_rate={learning_rate},momentum=0,dead_zone=0.2"
    accuracy_sums = np.zeros((2, FOLD_COUNT))
    for fold, (train, test) in enumerate(KFold(FOLD_COUNT, shuffle=True, random_state=0).split(X)):
        for seed in range(fold * run_count, (fold + 1) * run_count):
            model = create_network(hidden_sizes, "logistic", "logistic", solver, seed, init_scale=0.3, max_iter=300)
            model.fit(X[train], np.eye(2)[class_indices[train]])
            is_correct = model.predict(X).argmax(axis=1) == class_indices
            accuracy_sums[:, fold] += is_correct[train].mean(), is_correct[test].mean()
    return 100 * accuracy_sums / run_count


def run_experiment(data_directory: Path, run_count: int) -> pd.DataFrame:
    rows = []
    published_results = pd.read_csv(data_directory / "published/sonar1988.csv").query("split == '13-fold'")
    for published in published_results.itertuples():
        training_cells = {"Training, published": f"{published.train_pct_right} ± {published.train_sd}"}
        test_cells = {"Test, published": f"{published.test_pct_right} ± {published.test_sd}"}
        for rate in LEARNING_RATES:
            training_accuracy, test_accuracy = measure_accuracy(published.hidden, rate, run_count)
            training_cells[f"Training, rate {rate:g}"] = format_mean_and_std(training_accuracy, 1)
            test_cells[f"Test, rate {rate:g}"] = format_mean_and_std(test_accuracy, 1)
        rows.append({"Hidden": published.hidden} | training_cells | test_cells)
    return pd.DataFrame(rows)
