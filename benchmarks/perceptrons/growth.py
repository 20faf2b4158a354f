"""Measure the time and peak memory of one epoch of each perceptron, on 10,000 and 100,000 noisy rows of 20 inputs."""

import tracemalloc
from typing import NamedTuple

import numpy as np

from benchmarks.markdown import print_header, print_row
from benchmarks.measurement import time_call
from nbperc import catalog

from .problems import make_dense_data

ROW_COUNTS = 10_000, 100_000
INPUT_COUNT = 20
MIN_TOTAL_SECONDS = 0.2


class EpochCost(NamedTuple):
    seconds: float
    peak_bytes: int  # Excludes the input data. All allocation goes through NumPy, so tracemalloc records it.
    rows_processed: float  # Passes × rows.


def measure_epoch(estimator_class: type, X: np.ndarray, y: np.ndarray) -> EpochCost:
    model = estimator_class(max_iter=1, random_state=0)
    model.fit(X[:100], y[:100])  # Compile before timing.
    tracemalloc.start()
    durations = [time_call(lambda: model.fit(X, y))]
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    while sum(durations) < MIN_TOTAL_SECONDS:
        durations.append(time_call(lambda: model.fit(X, y)))
    return EpochCost(min(durations), peak_bytes, model.n_passes_ * len(X))


def main() -> None:
    datasets = [make_dense_data(row_count, INPUT_COUNT) for row_count in ROW_COUNTS]
    print_header(["Learner", "ms, 10,000", "ms, 100,000", "Growth", "Growth of the work", "MB, 10,000", "MB, 100,000"])
    for name, estimator_class in catalog.get_perceptron_classes().items():
        small, large = (measure_epoch(estimator_class, X, y) for X, y in datasets)
        print_row(
            [
                f"`{name}`",
                f"{1e3 * small.seconds:,.1f}",
                f"{1e3 * large.seconds:,.0f}",
                f"{large.seconds / small.seconds:.0f}×",
                f"{large.rows_processed / small.rows_processed:.0f}×",
                f"{small.peak_bytes / 1e6:.1f}",
                f"{large.peak_bytes / 1e6:.0f}",
            ]
        )


if __name__ == "__main__":
    main()
