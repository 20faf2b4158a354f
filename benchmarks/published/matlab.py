"""Rank learners by time to a target loss, and compare with MATLAB's Neural Network Toolbox User's Guide."""

from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.published.common import create_network
from nbperc import load_dataset
from nbperc.catalog import MATLAB_NAMES

DEFAULT_RUN_COUNT = 30
MAX_ITERATIONS = 5000
DATASET_NAMES = {"SIN": "sine", "PARITY": "parity", "CANCER": "cancer"}  # Keyed by the guide's problem names.


def measure_cost_to_target(
    X: np.ndarray, y: np.ndarray, layer_sizes: list[int], target_loss: float, solver: str, seed: int
) -> tuple[float, float]:
    """Return the seconds and the iterations to reach `target_loss`. Both are infinite if the run does not reach it."""
    is_regression = y.dtype.kind == "f"
    if not is_regression:
        class_indices = np.unique(y, return_inverse=True)[1]
        y = np.eye(2)[class_indices] if layer_sizes[-1] == 2 else class_indices
    hidden_sizes = tuple(layer_sizes[1:-1])
    output_activation = "identity" if is_regression else "tanh"
    model = create_network(hidden_sizes, "tanh", output_activation, solver, seed, init="nguyen-widrow", scale="minmax")
    model.set_params(target_loss=target_loss, max_iter=MAX_ITERATIONS).fit(X, y)
    return (model.seconds_, model.n_iter_) if model.stop_reason_ == "target" else (np.inf, np.inf)


def rank_learners(dataset_name: str, published_results: pd.DataFrame, run_count: int) -> pd.DataFrame:
    X, y = load_dataset(dataset_name)
    rows, median_seconds = [], []
    for matlab_rank, published in enumerate(published_results.sort_values("mean_s").itertuples(), 1):
        matlab_name = f"train{published.algorithm.lower()}"
        layer_sizes = [int(size) for size in published.network.split("-")]
        costs = [
            measure_cost_to_target(X, y, layer_sizes, published.error_goal, MATLAB_NAMES[matlab_name], seed)
            for seed in range(run_count)
        ]
        seconds, iterations = np.median(costs, axis=0)
        median_seconds.append(seconds)
        rows.append(
            {
                "Problem": dataset_name,
                "Learner": matlab_name,
                "MATLAB rank": matlab_rank,
                "Median ms": f"{1000 * seconds:.3f}",
                "Median iterations": f"{iterations:.0f}",
                "Reached the goal": f"{np.isfinite(costs)[:, 0].sum()} of {run_count}",
            }
        )
    table = pd.DataFrame(rows)
    table.insert(3, "nbperc rank", pd.Series(median_seconds).rank(method="min").astype(int))
    return table


def run_experiment(data_directory: Path, run_count: int) -> pd.DataFrame:
    published_results = pd.read_csv(data_directory / "published/matlab_training_times.csv")
    return pd.concat(
        rank_learners(dataset_name, published_results[published_results["problem"] == problem], run_count)
        for problem, dataset_name in DATASET_NAMES.items()
    )
