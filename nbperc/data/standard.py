"""The standard problems. Results on them are comparable between releases, so a published version must never change."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal, NamedTuple

from nbperc.data import generated
from nbperc.kernels.arrays import Array

STANDARD_VERSION = 1
STANDARD_NAMES = (
    *("xor", "encoder", "parity-6", "two-spirals", "monks-1", "monks-2", "monks-3", "balance-scale"),
    *("iris", "sonar", "ionosphere", "cancer", "twonorm-imbalanced", "waveform"),
    *("sine", "friedman-1", "friedman-2", "friedman-3", "mackey-glass", "concrete"),
)
SUITES = {"standard": STANDARD_NAMES, f"standard-v{STANDARD_VERSION}": STANDARD_NAMES}


class GeneratedProblem(NamedTuple):
    """A generated problem that has test rows, with its network."""

    make_examples: Callable[[], tuple[Array, Array]]
    task: Literal["classification", "regression"]
    hidden_layer_sizes: tuple[int, ...]
    activation: str = "logistic"
    test_size: float = 0.2
    is_time_series: bool = False


GENERATED_PROBLEMS = {
    # The test sizes leave the original numbers of training rows: 124, 169 and 122.
    "monks-1": GeneratedProblem(partial(generated.make_monks, 1), "classification", (3,), test_size=308),
    "monks-2": GeneratedProblem(partial(generated.make_monks, 2), "classification", (2,), test_size=263),
    "monks-3": GeneratedProblem(partial(generated.make_monks, 3), "classification", (4,), test_size=310),
    "balance-scale": GeneratedProblem(generated.make_balance_scale, "classification", (8,)),
    "twonorm-imbalanced": GeneratedProblem(generated.make_imbalanced_twonorm, "classification", (4,)),
    "waveform": GeneratedProblem(generated.make_waveform, "classification", (8,)),
    "friedman-1": GeneratedProblem(partial(generated.make_friedman, 1, 2000), "regression", (8,), "tanh"),
    "friedman-2": GeneratedProblem(partial(generated.make_friedman, 2, 500), "regression", (5, 5, 5, 5), "tanh"),
    "friedman-3": GeneratedProblem(partial(generated.make_friedman, 3, 500), "regression", (8, 8), "relu"),
    "mackey-glass": GeneratedProblem(
        generated.make_mackey_glass, "regression", (6, 6, 6), "tanh", test_size=500, is_time_series=True
    ),
}


def expand_suite(source: Any) -> list:
    """Return the names of the problems if `source` names a suite, such as "standard". Otherwise return `[source]`."""
    return list(SUITES[source]) if isinstance(source, str) and source in SUITES else [source]
