"""Time `nbperc compare`, `fit` and `predict` as entire processes, against equivalent scikit-learn scripts."""

import os
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.measurement import PROJECT_ROOT, measure_min_seconds, measure_process
from nbperc.preprocessing.splitting import Splitter

from .table import SpeedupTable
from .worker import OPENBLAS_OVERRIDE_VARIABLES

CONCRETE_PATH = PROJECT_ROOT / "nbperc" / "data" / "bundle" / "concrete.csv"
SKLEARN_SCRIPT_PATH = Path(__file__).with_name("sklearn_scripts.py")
NETWORK_FLAGS = "--hidden", 12, "--activation", "logistic", "--init", "glorot", "--alpha", 0, "--tol", "none"
SOLVERS = "adam", "lbfgs"
STUDY_SIZES = (5, 100), (30, 200)  # Seeds and iterations.
JOBLIB_BACKENDS = "loky", "multiprocessing", "sequential"  # The first is the default.
LARGE_ROW_COUNT = 200_000
FIT_ITERATIONS = 100
ROUNDS = 2  # The first round may compile.
MAX_MSE_RATIO = 1.5  # The libraries draw different initial weights, so their errors agree only approximately.

FOOTNOTE = (
    "Both libraries train 12 logistic units for the same number of iterations, and `compare` uses the same splits. Its "
    "peer is `cross_validate` with the fastest joblib backend, which prints a summary but produces no plots or "
    "statistical tests. The peer of `fit` and `predict` is `read_csv`, a pipeline and pickle."
)


def time_commands(
    table: SpeedupTable, cells: tuple[str, str], nbperc_command: tuple, sklearn_commands: list[tuple], directory: Path
) -> None:
    """Run the commands in `directory`, and add a row with their times to `table`."""
    commands = [("-m", "nbperc", *nbperc_command, "--force")]
    commands += [(SKLEARN_SCRIPT_PATH, *command) for command in sklearn_commands]
    functions = [partial(measure_process, *command, cwd=directory) for command in commands]
    nbperc_seconds, *sklearn_times = measure_min_seconds(functions, ROUNDS)
    table.add_row(cells, nbperc_seconds, [("scikit-learn", seconds) for seconds in sklearn_times])


def check_similar_mse(label: str, nbperc_mse: float, sklearn_mse: float) -> None:
    if not 1 / MAX_MSE_RATIO < nbperc_mse / sklearn_mse < MAX_MSE_RATIO:
        raise SystemExit(
            f"{label}: the MSE is {nbperc_mse:.3g} for nbperc and {sklearn_mse:.3g} for scikit-learn. "
            f"They differ by more than a factor of {MAX_MSE_RATIO}, so the timings are not comparable."
        )


def time_compare(table: SpeedupTable, directory: Path, seed_count: int, iterations: int) -> None:
    row_count = len(pd.read_csv(CONCRETE_PATH))
    test_rows = [Splitter(row_count).split_rows(row_count // 5, seed)[1] for seed in range(seed_count)]
    np.save(directory / "test_masks.npy", [np.isin(np.arange(row_count), rows) for rows in test_rows])
    study_flags = "--seeds", seed_count, "--max-iter", iterations, "--out", "out"
    nbperc_command = "compare", *SOLVERS, "--data", CONCRETE_PATH, *NETWORK_FLAGS, *study_flags
    sklearn_commands = [
        ("compare", CONCRETE_PATH, "test_masks.npy", ",".join(SOLVERS), iterations, backend, "runs.csv")
        for backend in JOBLIB_BACKENDS
    ]
    cells = f"`compare {' '.join(SOLVERS)}`", f"Concrete, {seed_count} seeds of {iterations} iterations"
    time_commands(table, cells, nbperc_command, sklearn_commands, directory)
    nbperc_runs, sklearn_runs = pd.read_csv(directory / "out" / "runs.csv"), pd.read_csv(directory / "runs.csv")
    if set(nbperc_runs["iterations"]) != {iterations}:
        raise SystemExit(f"compare: some nbperc runs stopped before {iterations} iterations.")
    for solver in SOLVERS:
        mean_errors = [runs["test_mse"][runs["learner"] == solver].mean() for runs in (nbperc_runs, sklearn_runs)]
        check_similar_mse(f"compare {solver}", *mean_errors)


def time_fit_and_predict(table: SpeedupTable, directory: Path, data_path: Path) -> None:
    targets = pd.read_csv(data_path).iloc[:, -1]
    size_label = f"{len(targets):,} rows"

    fit_flags = "--max-iter", FIT_ITERATIONS, "--validation-fraction", 0, "--out", "model.npz"
    nbperc_command = "fit", "lbfgs", "--data", data_path, *NETWORK_FLAGS, *fit_flags
    sklearn_command = "fit", data_path, "lbfgs", FIT_ITERATIONS, "model.pickle"
    cells = "`fit lbfgs`", f"{size_label}, {FIT_ITERATIONS} iterations"
    time_commands(table, cells, nbperc_command, [sklearn_command], directory)

    nbperc_command = "predict", "model.npz", data_path, "--out", "nbperc.csv"
    sklearn_command = "predict", "model.pickle", data_path, "sklearn.csv"
    time_commands(table, ("`predict`", size_label), nbperc_command, [sklearn_command], directory)

    predictions = [pd.read_csv(directory / name).iloc[:, -1] for name in ("nbperc.csv", "sklearn.csv")]
    mean_errors = [((values - targets) ** 2).mean(skipna=False) for values in predictions]
    check_similar_mse(f"fit and predict on {size_label}", *mean_errors)


def write_large_csv(path: Path) -> Path:
    rng = np.random.default_rng(0)
    X = rng.normal(size=(LARGE_ROW_COUNT, 10))
    y = np.sin(X[:, 0]) + X[:, 1] * X[:, 2] + rng.normal(0, 0.5, LARGE_ROW_COUNT)
    np.savetxt(path, np.c_[X, y], "%.5f", ",", header=",".join("abcdefghijy"), comments="")
    return path


def print_command_times() -> None:
    for name in OPENBLAS_OVERRIDE_VARIABLES:
        os.environ.pop(name, None)
    table = SpeedupTable("Command", "Workload")
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        for seed_count, iterations in STUDY_SIZES:
            time_compare(table, directory, seed_count, iterations)
        for data_path in CONCRETE_PATH, write_large_csv(directory / "large.csv"):
            time_fit_and_predict(table, directory, data_path)
    table.print_summary()
    print(f"\n{FOOTNOTE}")
