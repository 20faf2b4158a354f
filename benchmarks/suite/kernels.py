"""Time each kernel through the public `fit` and `predict`, on a workload that the kernel dominates."""

import functools
import itertools
import time
import tracemalloc
from collections.abc import Callable
from typing import Any, NamedTuple

lazy import numpy as np
lazy from scipy.sparse import csr_array

from .batch import Batch, declare_metric
from .clock import read_adjusted_clock
from .models import create_network, create_perceptron

_REPEATS = 7


class Shape(NamedTuple):
    row_count: int
    sizes: tuple[int, ...]  # Units per layer, from the inputs to the outputs.
    activation: str
    output_activation: str


SHAPES = {
    "small": Shape(600, (9, 8, 1), "logistic", "logistic"),
    "large": Shape(4000, (64, 64, 32, 10), "relu", "softmax"),
    "narrow": Shape(2000, (1, 32, 1), "tanh", "identity"),  # The activation function dominates.
    "medium": Shape(2000, (16, 16, 2), "tanh", "identity"),  # Has a large Jacobian.
    "sparse": Shape(4000, (500, 1), "identity", "logistic"),
}
# For each kernel: the learner that calls it, and for each shape a pass count that takes some tens of milliseconds.
WORKLOADS = {
    "gradient": ("gd", {"small": 9000, "large": 45, "narrow": 900}),
    "gradient32": ("gd", {"small": 15000, "large": 90}),
    "minibatch": ("adam", {"small": 4500, "large": 30}),
    "online": ("bp", {"small": 1800, "large": 15}),
    "population": ("ga", {"small": 5000, "large": 100}),
    "jacobian": ("lm", {"small": 6000, "medium": 1500}),
    "perceptron": ("pla", {"small": 3000, "large": 60, "sparse": 200}),
    "predict": ("gd", {"small": 600, "large": 10}),
}
CASES = [f"{kernel}-{shape_name}" for kernel, (_, pass_counts) in WORKLOADS.items() for shape_name in pass_counts]
_THREADED_CASES = ["gradient-large", "population-small", "population-large", "jacobian-medium"]


def random_rows(shape: Shape) -> tuple[Any, Any]:
    """Return random `(X, y)`. The targets are independent of the inputs, so that no learner converges early."""
    rng = np.random.RandomState(0)
    output_count = shape.sizes[-1]
    X = rng.standard_normal((shape.row_count, shape.sizes[0]))
    if shape.output_activation == "identity":
        return X, rng.standard_normal((shape.row_count, output_count))
    return X, rng.randint(max(2, output_count), size=shape.row_count)


def network_for(learner: str, shape: Shape, **params: Any) -> Any:
    """Return an unfitted network with the layers and activations of `shape`, and without input scaling."""
    return create_network(learner, shape.sizes[1:-1], shape.activation, shape.output_activation, scale=False, **params)


@functools.cache
def _prepare_call(case: str, n_jobs: int | None) -> tuple[Callable[[], Any], float]:
    """Return the function to time, already compiled and warmed up, and the number of passes per call."""
    kernel, shape_name = case.split("-")
    learner, pass_counts = WORKLOADS[kernel]
    pass_count, shape = pass_counts[shape_name], SHAPES[shape_name]
    if kernel == "perceptron":
        model = create_perceptron(learner, scale=False, max_passes=pass_count)
    else:
        budget = {"max_iter": 1} if kernel == "predict" else {"max_passes": pass_count}
        dtype = "float32" if kernel == "gradient32" else "float64"
        model = network_for(learner, shape, dtype=dtype, n_jobs=n_jobs, **budget)
    X, y = random_rows(shape)
    if shape_name == "sparse":
        X = csr_array(X * (X > 1.6))
    model.fit(X, y)
    if kernel != "predict":
        return functools.partial(model.fit, X, y), model.n_passes_
    predict = functools.partial(model.predict, X.repeat(pass_count, axis=0))
    predict()
    return predict, pass_count


def _time_single_thread(case: str) -> dict[str, float]:
    return {"track_seconds_per_pass": _measure_seconds_per_pass(case, 1, read_adjusted_clock)}


def _time_all_threads(case: str) -> dict[str, float]:
    return {"track_seconds_on_all_threads": _measure_seconds_per_pass(case, None, time.perf_counter)}


def _measure_seconds_per_pass(case: str, n_jobs: int | None, clock: Callable[[], float]) -> float:
    function, pass_count = _prepare_call(case, n_jobs)
    start_time = clock()
    function()
    return (clock() - start_time) / pass_count


def _measure_peak_allocation(case: str) -> dict[str, float]:
    function, _ = _prepare_call(case, 1)
    tracemalloc.start()
    try:
        function()
        return {"track_peak_allocation": tracemalloc.get_traced_memory()[1]}
    finally:
        tracemalloc.stop()


class Kernels:
    version = "1"
    param_names = ("case",)
    params = (CASES,)

    def setup_cache(self):
        batch = Batch(self)
        for _, case in itertools.product(range(_REPEATS), CASES):
            batch.add_sample(["track_seconds_per_pass"], (case,), _time_single_thread, case)
        for case in CASES:
            batch.add_sample(["track_peak_allocation"], (case,), _measure_peak_allocation, case)
        # The threaded cases run last, because idle worker threads busy-wait for some time after a call.
        for _, case in itertools.product(range(_REPEATS), _THREADED_CASES):
            batch.add_sample(["track_seconds_on_all_threads"], (case,), _time_all_threads, case)
        return batch

    @declare_metric("seconds")
    def track_seconds_per_pass(self, batch, case):
        return batch.get_result("track_seconds_per_pass", case)

    @declare_metric("seconds", threaded=True)
    def track_seconds_on_all_threads(self, batch, case):
        return batch.get_result("track_seconds_on_all_threads", case)

    track_seconds_on_all_threads.params = (_THREADED_CASES,)

    @declare_metric("bytes")
    def track_peak_allocation(self, batch, case):
        return batch.get_result("track_peak_allocation", case)
