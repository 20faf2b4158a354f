"""Time entire processes, with a warm and with an empty Numba cache."""

import tempfile
from typing import NamedTuple

from benchmarks.markdown import print_header, print_row
from benchmarks.measurement import measure_process

from .table import EMPTY_CELL, format_seconds

WARM_RUN_COUNT = 3

DATA_SCRIPT = "import numpy as np; X = np.random.default_rng(0).random((600, 9)); y = X[:, 0] > X[:, 1]\n"
NBPERC_FIT_SCRIPT = DATA_SCRIPT + "from nbperc import MLPClassifier; MLPClassifier().fit(X, y)"
SKLEARN_FIT_SCRIPT = DATA_SCRIPT + "from sklearn.neural_network import MLPClassifier; MLPClassifier().fit(X, y)"
ALL_LEARNERS_SCRIPT = f"""{DATA_SCRIPT}
from nbperc import MLPClassifier, catalog
for name in catalog.SOLVERS:
    MLPClassifier((8,), solver=name, max_iter=2).fit(X, y).predict(X)
for perceptron_class in catalog.get_perceptron_classes().values():
    perceptron_class(max_iter=2).fit(X, y).predict(X)
"""


class StartupCommand(NamedTuple):
    title: str
    python_arguments: list[str]
    max_seconds: float | None = None  # Printed for comparison, and not enforced.


WARM_COMMANDS = (
    StartupCommand("`nbperc --help`", ["-m", "nbperc", "--help"], 0.5),
    StartupCommand("Import and one default `fit`", ["-c", NBPERC_FIT_SCRIPT], 3.0),
    StartupCommand("The same with scikit-learn", ["-c", SKLEARN_FIT_SCRIPT]),
    StartupCommand("`nbperc list`", ["-m", "nbperc", "list"]),
    StartupCommand("`nbperc compare`, with its report", ["-m", "nbperc", "compare"]),
)
COLD_COMMANDS = (
    StartupCommand("First `fit`", ["-c", NBPERC_FIT_SCRIPT], 20.0),
    StartupCommand("All learners, including that `fit`", ["-c", ALL_LEARNERS_SCRIPT], 90.0),
)


def print_startup_times(cold: bool) -> None:
    print_header(["Process", "Time", "Limit"])
    with tempfile.TemporaryDirectory() as directory:
        seconds = 0.0
        for title, arguments, max_seconds in COLD_COMMANDS if cold else WARM_COMMANDS:
            if cold:  # The commands share one cache directory, so their times are cumulative.
                seconds += measure_process(*arguments, cwd=directory, NUMBA_CACHE_DIR=directory).seconds
            else:  # Take the minimum, because the first run may compile.
                run_count = WARM_RUN_COUNT if max_seconds else WARM_RUN_COUNT - 1
                seconds = min(measure_process(*arguments, cwd=directory).seconds for _ in range(run_count))
            print_row([title, format_seconds(seconds), format_seconds(max_seconds) if max_seconds else EMPTY_CELL])
