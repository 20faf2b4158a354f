"""Time this checkout against another commit of nbperc, in alternating runs through public names.

OTHER_PYTHON is an interpreter that has the other commit installed. Each row runs on its named cases and on one case
drawn from --seed. A ratio is the other commit's minimum time over this checkout's. The training losses show whether
both did the same work.
"""

import argparse
import math
import os
import pickle
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import nbperc
from benchmarks.markdown import print_header, print_row
from benchmarks.measurement import PROJECT_ROOT
from benchmarks.peers.table import EMPTY_CELL, format_seconds
from nbperc.comparison.machine import describe_machine

# No setting is "auto" and no fit stops early, so every commit does the same work.
NETWORK_SETTINGS = {
    "activation": "logistic",
    "loss": "squared_error",
    "alpha": 0.0,
    "init": "uniform",
    "tol": None,
    "early_stopping": False,
}
HIDDEN_UNITS_BY_TABLE = {"cancer": 8, "ionosphere": 8, "sonar": 12, "iris": 4, "wine": 4, "digits": 16}
SMALL_TABLES = "ionosphere", "sonar", "iris", "wine", "concrete"
COOLDOWN_SECONDS = 0.05  # Idle worker threads busy-wait for some time after a fit.


class Interpreter:
    """A Python interpreter with one commit of nbperc. It runs in a temporary directory."""

    def __init__(self, executable: str, **environment: str) -> None:
        self._executable = executable
        self._environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | environment
        self._directory = tempfile.TemporaryDirectory()
        self._worker = subprocess.Popen(
            [executable, "-P", str(Path(__file__).with_name("engine_worker.py"))],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=self._directory.name,
            env=self._environment,
        )

    def call_worker(self, function_name: str, *arguments: object) -> Any:
        """Call a function of engine_worker.py, and return its result."""
        assert self._worker.stdin and self._worker.stdout
        try:
            pickle.dump((function_name, arguments), self._worker.stdin)
            self._worker.stdin.flush()
            return pickle.load(self._worker.stdout)
        except EOFError, BrokenPipeError:
            raise SystemExit(f"{self._executable} failed in {function_name}; see its error above.") from None

    def time_command(self, arguments: list[str], is_cold: bool) -> tuple[float, float]:
        """Return the seconds of `nbperc compare` in a new process, and NaN for the loss."""
        with tempfile.TemporaryDirectory() as directory:
            environment = self._environment | ({"NUMBA_CACHE_DIR": directory} if is_cold else {})
            command = [self._executable, "-m", "nbperc", "compare", *arguments, "--quiet", "--out", "study"]
            start_time = time.perf_counter()
            process = subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True)
            seconds = time.perf_counter() - start_time
        if process.returncode:
            raise SystemExit(f"{' '.join(command)} failed:\n{process.stderr}")
        return seconds, math.nan

    def close(self) -> None:
        self._worker.communicate()
        self._directory.cleanup()


class Case(NamedTuple):
    title: str
    measure: Callable[[Interpreter], tuple[float, float]]  # Returns the seconds and the training loss.


class Row(NamedTuple):
    title: str
    create_cases: Callable[[np.random.Generator, argparse.Namespace], Iterator[Case]]
    required_ratio: float
    goal_ratio: float
    round_count: int  # Only the fastest round counts, so the first also serves as the warm-up.


def make_teacher_table(rng: np.random.Generator, sizes: tuple[int, ...], row_count: int) -> tuple[Any, Any]:
    """Return Gaussian inputs, and the noisy outputs of a random tanh network with the layer sizes `sizes`."""
    X = values = rng.normal(size=(row_count, sizes[0]))
    for input_count, unit_count in pairwise(sizes):
        values = np.tanh(values @ rng.normal(size=(input_count, unit_count)) * 2 / math.sqrt(input_count))
    return X, (values + 0.1 * rng.normal(size=values.shape)).squeeze()


def draw_sizes(rng: np.random.Generator, *ranges: tuple[int, int]) -> tuple[int, ...]:
    """Return one integer from each inclusive range."""
    return tuple(int(rng.integers(low, high, endpoint=True)) for low, high in ranges)


def format_shape(sizes: tuple[int, ...], row_count: int) -> str:
    return f"{'-'.join(map(str, sizes))}, {row_count} rows"


def create_fit_case(
    title: str, estimator: str, table: tuple[Any, Any], fit_count: int, is_per_iteration: bool, **parameters: Any
) -> Case:
    arguments = estimator, *table, range(fit_count), is_per_iteration, NETWORK_SETTINGS | parameters
    return Case(title, lambda interpreter: interpreter.call_worker("time_fits", *arguments))


def create_shape_case(
    rng: np.random.Generator,
    sizes: tuple[int, ...],
    row_count: int,
    fit_count: int = 1,
    is_per_iteration: bool = True,
    **parameters: Any,
) -> Case:
    title = f"{parameters['solver']}, {format_shape(sizes, row_count)}"
    table = make_teacher_table(rng, sizes, row_count)
    parameters["hidden_layer_sizes"] = sizes[1:-1]
    return create_fit_case(title, "MLPRegressor", table, fit_count, is_per_iteration, **parameters)


def create_short_fit_cases(rng: np.random.Generator, options: argparse.Namespace) -> Iterator[Case]:
    for sizes, solver in ((9, 8, 1), "gd"), (draw_sizes(rng, (3, 15), (3, 12), (1, 3)), "rprop"):
        yield create_shape_case(rng, sizes, 200, 100, False, solver=solver, max_iter=5, n_jobs=options.jobs)


def create_study_cases(rng: np.random.Generator, options: argparse.Namespace) -> Iterator[Case]:
    def create_case(table: str) -> Case:
        study = {"learners": ["gd", "rprop"], "data": table, "seeds": 500, "max_passes": 120, "n_jobs": options.jobs}
        return Case(f"gd and rprop, {table}", lambda interpreter: interpreter.call_worker("time_study", study))

    return map(create_case, ["cancer", str(rng.choice(SMALL_TABLES))])


def create_iteration_cases(rng: np.random.Generator, options: argparse.Namespace) -> Iterator[Case]:
    for sizes in (2, 2, 1), draw_sizes(rng, (2, 4), (3, 5), (1, 2)):
        # At a larger rate the weights stop changing, and the remaining iterations only read the cached gradient.
        yield create_shape_case(rng, sizes, 4, 2, solver="gd:learning_rate=0.001", max_iter=50_000, n_jobs=options.jobs)


def create_online_cases(rng: np.random.Generator, options: argparse.Namespace) -> Iterator[Case]:
    parameters = {"solver": "bp", "max_iter": 2000, "n_jobs": options.jobs}
    for sizes in (9, 8, 1), draw_sizes(rng, (6, 13), (5, 12), (1, 1)):
        X, y = make_teacher_table(rng, sizes, 600)
        title = f"bp, {format_shape(sizes, 600)}"
        yield create_fit_case(title, "MLPClassifier", (X, y > 0), 1, True, hidden_layer_sizes=sizes[1:-1], **parameters)


def create_pso_cases(rng: np.random.Generator, options: argparse.Namespace) -> Iterator[Case]:
    def create_case(name: str, X: Any, y: Any, hidden_units: int) -> Case:
        parameters = {"solver": "pso", "max_passes": 10_000, "hidden_layer_sizes": (hidden_units,)}
        title = f"{name}, {len(X)} rows, {hidden_units} hidden units"
        fit_count = 1 if X.size > 50_000 else 4
        return create_fit_case(title, "MLPClassifier", (X, y), fit_count, False, **parameters, n_jobs=options.jobs)

    for name, hidden_units in HIDDEN_UNITS_BY_TABLE.items():
        yield create_case(name, *nbperc.load_dataset(name), hidden_units)
    name = str(rng.choice(list(HIDDEN_UNITS_BY_TABLE)))
    X, y = nbperc.load_dataset(name)
    rows = rng.permutation(len(X))[: int(len(X) * rng.uniform(0.6, 1))]
    yield create_case(f"sample of {name}", X[rows], y[rows], *draw_sizes(rng, (3, 16)))
    for path in options.table:
        table = nbperc.read_table(path)
        yield create_case(path.name, np.asarray(table.X), np.asarray(table.y), 8)


def create_lm_cases(rng: np.random.Generator, options: argparse.Namespace) -> Iterator[Case]:
    for sizes in (60, 12, 1), draw_sizes(rng, (30, 70), (10, 18), (1, 1)):
        weight_count = sum((input_count + 1) * unit_count for input_count, unit_count in pairwise(sizes))
        yield create_shape_case(rng, sizes, weight_count // 4, 2, solver="lm", max_iter=6, n_jobs=options.jobs)


def create_command_case(arguments: list[str], options: argparse.Namespace, is_cold: bool) -> Case:
    arguments = [*arguments, *([] if options.jobs is None else ["--jobs", str(options.jobs)])]
    return Case(" ".join(arguments) or "defaults", lambda interpreter: interpreter.time_command(arguments, is_cold))


def create_warm_cases(rng: np.random.Generator, options: argparse.Namespace) -> Iterator[Case]:
    for arguments in [], ["--data", str(rng.choice(["iris", "wine", "ionosphere"])), "--seeds", "10"]:
        yield create_command_case(arguments, options, is_cold=False)


def create_cold_cases(rng: np.random.Generator, options: argparse.Namespace) -> Iterator[Case]:
    learners = map(str, rng.choice(["bp", "rprop", "adam", "lbfgs", "lm", "pso", "ga"], 3, replace=False))
    for arguments in [], [*learners, "--data", str(rng.choice(["iris", "wine"]))]:
        yield create_command_case(arguments, options, is_cold=True)


ROWS = {
    "fit": Row("A `fit` of five iterations on 200 rows", create_short_fit_cases, 5, 10, 6),
    "study": Row("A study of 1,000 runs of 120 passes", create_study_cases, 5, 15, 3),
    "iteration": Row("An iteration of `gd` on four rows", create_iteration_cases, 3, 8, 6),
    "online": Row("An online epoch", create_online_cases, 1.4, 2, 6),
    "pso": Row("10,000 passes of `pso`", create_pso_cases, 1.5, 2, 4),
    "lm": Row("An `lm` iteration with four times more weights than rows", create_lm_cases, 10, 25, 4),
    "command": Row("`nbperc compare`, warm", create_warm_cases, 1.5, 2.5, 2),
    "cold": Row("`nbperc compare` with an empty cache", create_cold_cases, 1.2, 2, 1),
}


def measure_case(case: Case, interpreters: list[Interpreter], round_count: int) -> list[tuple[float, float]]:
    """Return the seconds and the loss of each interpreter's fastest round."""
    rounds = []
    for _ in range(round_count):
        results = []
        for interpreter in interpreters:
            time.sleep(COOLDOWN_SECONDS)
            results.append(case.measure(interpreter))
        rounds.append(results)
    return [min(results) for results in zip(*rounds, strict=True)]


def print_cases(name: str, interpreters: list[Interpreter], options: argparse.Namespace) -> list[float]:
    """Print the table of one row's cases, and return their ratios."""
    row, ratios = ROWS[name], []
    print(f"\n## {row.title}\n")
    print_header(["Case", "Other", "This", "Ratio", "Other loss", "This loss"])
    for case in row.create_cases(np.random.default_rng([options.seed, *name.encode()]), options):
        seconds, losses = zip(*measure_case(case, interpreters, options.rounds or row.round_count), strict=True)
        ratios.append(seconds[0] / seconds[1])
        loss_cells = (EMPTY_CELL if math.isnan(loss) else f"{loss:.6g}" for loss in losses)
        print_row([case.title, *map(format_seconds, seconds), f"{ratios[-1]:.2f}×", *loss_cells])
    return ratios


def parse_arguments(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.engine", description=__doc__)
    parser.add_argument("other_python", metavar="OTHER_PYTHON", type=Path)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"{', '.join(ROWS)}; default: all but cold")
    parser.add_argument("--seed", type=int, default=0, help="seed for the drawn cases")
    parser.add_argument("--jobs", type=int, help="cores for both commits; default: all")
    parser.add_argument("--rounds", type=int, help="runs of each case by each commit; default: by row")
    parser.add_argument("--table", action="append", default=[], type=Path, help="a further table for pso; repeatable")
    parser.add_argument("--other-cache", type=Path, help="NUMBA_CACHE_DIR for OTHER_PYTHON; default: the same")
    options = parser.parse_intermixed_args(arguments)
    if unknown_rows := set(options.rows) - set(ROWS):
        parser.error(f"unknown row {min(unknown_rows)!r}; choose from {', '.join(ROWS)}")
    if not options.other_python.is_file():
        parser.error(f"OTHER_PYTHON must be the path of an interpreter; {options.other_python} is not a file")
    if options.seed < 0 or (options.rounds is not None and options.rounds < 1):
        parser.error("--seed must be at least 0, and --rounds at least 1")
    return options


def main(arguments: list[str] | None = None) -> None:
    options = parse_arguments(arguments)
    other_environment = {"NUMBA_CACHE_DIR": str(options.other_cache.absolute())} if options.other_cache else {}
    with ExitStack() as stack:
        interpreters = [
            stack.enter_context(closing(Interpreter(str(options.other_python.absolute()), **other_environment))),
            stack.enter_context(closing(Interpreter(sys.executable, PYTHONPATH=str(PROJECT_ROOT)))),
        ]
        other_path, this_path = (interpreter.call_worker("get_package_path") for interpreter in interpreters)
        print(f"{describe_machine()['processor']}; other: {other_path}; this: {this_path}; seed {options.seed}")
        names = options.rows or [name for name in ROWS if name != "cold"]
        ratios_by_row = {ROWS[name]: print_cases(name, interpreters, options) for name in names}
    print("\n## Summary\n")
    print_header(["Work", "Geometric mean", "Worst case", "Required", "Goal"])
    for row, ratios in ratios_by_row.items():
        values = statistics.geometric_mean(ratios), min(ratios), row.required_ratio, row.goal_ratio
        print_row([row.title, *(f"{value:.2f}×" for value in values)])


if __name__ == "__main__":
    main()
