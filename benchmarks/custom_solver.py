"""Measure the overhead of a custom solver over a built-in one: `python -m benchmarks.custom_solver [python]`.

A built-in solver's source file is loaded as if it were a user's, so both versions run the same algorithm. A second
table compares an evaluation called from a `PythonSolver` with the same call from a compiled `step`.
"""

import inspect
import sys
from functools import cache, partial

import numpy as np

from benchmarks.markdown import print_header, print_row
from benchmarks.measurement import time_call
from nbperc import MLPClassifier, load_dataset
from nbperc.catalog import SOLVERS
from nbperc.solvers import Needs, PythonSolver, Solver

HIDDEN_SIZES = {"xor": (2,), "cancer": (8,), "sonar": (12,), "digits": (16,)}
SOLVER_NAMES = "pso", "de", "rprop"
ROUNDS = 7
MAX_FIT_SECONDS = 0.05
CALL_ROUNDS, CALLS_PER_ROUND = 30, 200  # Many short rounds, so that some run without interference.
CALL_NAMES = "loss", "gradient", "fitness"

load_cached_dataset = cache(load_dataset)


class CompiledCaller(Solver):
    """Evaluates two points in turn, so that no call is answered from the cache. `call_index` selects the method."""

    needs = Needs.GRADIENT | Needs.FITNESS
    call_index: int = 0

    def start(self, objective):
        self.points = np.array([objective.weights, -objective.weights])
        self.gradient, self.fitness, self.index = np.zeros(objective.size), np.zeros(2), 0

    def step(self, objective):
        self.index = 1 - self.index
        if self.call_index == 0:
            objective.loss(self.points[self.index])
        elif self.call_index == 1:
            objective.gradient(self.points[self.index], self.gradient)
        else:
            objective.fitness(self.points, self.fitness)


class PythonCaller(PythonSolver):
    """Makes the calls of `CompiledCaller` from Python."""

    call_index: int = 0

    def minimize(self, objective):
        points = np.array([objective.weights, -objective.weights])
        method = getattr(objective, CALL_NAMES[self.call_index])
        first, second = (points, points) if CALL_NAMES[self.call_index] == "fitness" else points
        while True:
            method(first)
            method(second)


def fit_model(solver: str | Solver, dataset_name: str, **limits: float) -> MLPClassifier:
    hidden_sizes = HIDDEN_SIZES[dataset_name]
    model = MLPClassifier(hidden_sizes, "logistic", solver=solver, loss="squared_error", alpha=0.0, random_state=0)
    model.set_params(**limits, tol=None, early_stopping=False, n_init=1, n_jobs=1)
    return model.fit(*load_cached_dataset(dataset_name))


def measure_seconds_per_pass(solver: str, dataset_name: str) -> float:
    model = fit_model(solver, dataset_name, max_time=MAX_FIT_SECONDS, max_iter=1000)
    return model.seconds_ / model.n_passes_


def measure_call_microseconds(call_index: int, dataset_name: str) -> tuple[float, float]:
    """Return the time per call from compiled code and from Python, as the minimum over alternating rounds."""
    solvers = CompiledCaller(call_index=call_index), PythonCaller(call_index=call_index)
    rounds = [
        [fit_model(solver, dataset_name, max_iter=CALLS_PER_ROUND) for solver in solvers] for _ in range(CALL_ROUNDS)
    ]
    return tuple(1e6 * np.min([[model.seconds_ / model.n_iter_ for model in models] for models in rounds], axis=0))


def measure_time_ratio(custom_spec: str, builtin_name: str, dataset_name: str) -> float:
    custom_seconds, builtin_seconds = [], []
    for _ in range(ROUNDS):
        custom_seconds.append(measure_seconds_per_pass(custom_spec, dataset_name))
        builtin_seconds.append(measure_seconds_per_pass(builtin_name, dataset_name))
    return min(custom_seconds) / min(builtin_seconds)


def print_compiled_overhead() -> None:
    print("Time per pass as a custom solver, divided by the time as a built-in solver.\n")
    print_header(["Learner", *HIDDEN_SIZES, "Seconds to compile"])
    for name in SOLVER_NAMES:
        custom_spec = f"{inspect.getfile(SOLVERS[name])}:{SOLVERS[name].__name__}"
        measure_seconds_per_pass(name, "xor")  # Compile the code that both versions share.
        compile_seconds = time_call(partial(measure_seconds_per_pass, custom_spec, "xor"))
        ratios = [measure_time_ratio(custom_spec, name, dataset_name) for dataset_name in HIDDEN_SIZES]
        print_row([f"`{name}`", *(f"{value:.2f}" for value in [*ratios, compile_seconds])])


def print_python_overhead() -> None:
    print("Microseconds per call, from compiled code + the overhead of a PythonSolver. `fitness` has two members.\n")
    print_header(["Call", *HIDDEN_SIZES])
    for call_index, name in enumerate(CALL_NAMES):
        times = [measure_call_microseconds(call_index, dataset_name) for dataset_name in HIDDEN_SIZES]
        print_row([f"`{name}`", *(f"{compiled:.1f} + {python - compiled:.1f}" for compiled, python in times)])


if __name__ == "__main__":
    if sys.argv[1:] != ["python"]:
        print_compiled_overhead()
        print()
    print_python_overhead()
