"""The splits and the initial weights that the peers receive for one study."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

lazy from nbperc.data.datasets import get_dataset

from .workloads import POPULATION_SIZE, WORKLOAD_SPECS, Workload

SEED_COUNT = 32
LEARNER_WORKLOADS = {"gd": Workload.BATCH, "bp": Workload.ONLINE, "pso": Workload.GENERATION}
PASSES_PER_ITERATION = {"gd": 3, "bp": 3, "pso": POPULATION_SIZE}

_PASS_MULTIPLE = 120  # A whole number of iterations for every learner.
_DEFAULT_PASSES = 10_000
_MAX_RUN_MULTIPLICATIONS = 6e7  # Limits the passes on the larger data sets, and so the time of the benchmark.


@dataclass(frozen=True, eq=False)
class StudyProblem:
    """The data arrays have shape (splits, rows, columns), with one split per seed, or one in all without test rows."""

    dataset_name: str
    learner: str
    passes: int
    layer_sizes: tuple[int, ...]
    activation: str
    is_classification: bool
    inputs: np.ndarray
    targets: np.ndarray
    test_inputs: np.ndarray
    test_targets: np.ndarray
    loss_factors: np.ndarray  # For each split, the factor from the MSE of the scaled targets to the reported loss.

    @property
    def learner_spec(self) -> str:
        return WORKLOAD_SPECS[LEARNER_WORKLOADS[self.learner]].learner

    @property
    def iterations(self) -> int:
        return self.passes // PASSES_PER_ITERATION[self.learner]

    def draw_initial_weights(self) -> np.ndarray:
        """Return uniform weights within ±1, of shape (seeds, weights), or (seeds, members, weights) for PSO."""
        member_shape = (POPULATION_SIZE,) if self.learner == "pso" else ()
        return np.random.default_rng(0).uniform(-1, 1, (SEED_COUNT, *member_shape, count_weights(self.layer_sizes)))


def count_weights(layer_sizes: tuple[int, ...]) -> int:
    return sum((input_count + 1) * unit_count for input_count, unit_count in pairwise(layer_sizes))


def standardise_columns(values: np.ndarray, training_row_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return `values` standardised by each split's training rows, with 0 for NaN, and the standard deviations."""
    training_values = values[:, :training_row_count]
    deviations = np.nanstd(training_values, axis=1, keepdims=True)
    centred = values - np.nanmean(training_values, axis=1, keepdims=True)
    return np.nan_to_num(centred / np.where(deviations > 0, deviations, 1)), deviations


def make_study_problem(dataset_name: str, learner: str, passes: int | None = None) -> StudyProblem:
    """Split and scale a named data set as `nbperc.compare` does, but with other random numbers."""
    dataset = get_dataset(dataset_name)
    X, is_classification = dataset.X, dataset.task == "classification"
    if is_classification:
        classes = np.unique(dataset.y)
        Y = (dataset.y[:, None] == (classes[1:] if len(classes) == 2 else classes)).astype(float)
    else:
        Y = dataset.y.reshape(len(X), -1)
    test_row_count = round(dataset.test_size * len(X)) if dataset.test_size < 1 else int(dataset.test_size)
    row_count, rng = len(X) - test_row_count, np.random.default_rng(0)
    orders = np.array([rng.permutation(len(X)) for _ in range(SEED_COUNT)] if test_row_count else [range(len(X))])
    orders[:, :row_count].sort()  # Online learning depends on the order, which `compare` keeps.
    inputs, targets, loss_factors = X[orders], Y[orders], np.ones(len(orders))
    if dataset.network.get("scale", True):
        inputs, _ = standardise_columns(inputs, row_count)
        if not is_classification:
            targets, deviations = standardise_columns(targets, row_count)
            loss_factors = (deviations**2).mean(axis=(1, 2))

    layer_sizes = X.shape[1], *dataset.network["hidden_layer_sizes"], Y.shape[1]
    passes = passes or min(_DEFAULT_PASSES, int(_MAX_RUN_MULTIPLICATIONS / (row_count * count_weights(layer_sizes))))
    return StudyProblem(
        dataset_name,
        learner,
        max(1, passes // _PASS_MULTIPLE) * _PASS_MULTIPLE,
        layer_sizes,
        dataset.network.get("activation", "logistic"),
        is_classification,
        *(array[:, rows].copy() for rows in (slice(row_count), slice(row_count, None)) for array in (inputs, targets)),
        loss_factors,
    )
