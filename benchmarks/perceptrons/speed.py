"""Time `fit`, `partial_fit` and `predict` against scikit-learn, for the three perceptrons that it implements."""

import time
import warnings
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import SGDClassifier

from benchmarks.markdown import print_header, print_row
from benchmarks.measurement import measure_min_seconds
from nbperc import catalog

from .problems import make_dense_data, make_sparse_data

SGD_PARAMS = {
    "pla": {"loss": "perceptron", "learning_rate": "constant"},  # Equivalent to scikit-learn's `Perceptron`.
    "averaged": {"loss": "perceptron", "learning_rate": "constant", "average": True},
    "pa": {"loss": "hinge", "learning_rate": "pa1"},
}
INPUT_CONVERTERS = {
    "Array": np.asarray,
    "float32": lambda X: X.astype(np.float32),
    "DataFrame": lambda X: pd.DataFrame(X).add_prefix("x"),
}
PREDICT_SHAPES = (  # Rows, inputs, classes.
    (1, 9, 2),
    (1, 1000, 26),
    (30_000, 20, 2),
    (10**6, 9, 2),
    (10**6, 9, 10),
    (200_000, 100, 2),
    (20_000, 1000, 26),
)
PREDICT_TRAINING_ROW_COUNT = 600
COOLDOWN_SECONDS = 0.15  # A library's idle worker threads busy-wait for some time after its last call.


def create_models(name: str, epochs: int, use_defaults: bool) -> tuple[BaseEstimator, BaseEstimator]:
    """Return nbperc's model and scikit-learn's. With `use_defaults` both shuffle, and nbperc also scales the inputs."""
    estimator_class = catalog.get_perceptron_classes()[name]
    return (
        estimator_class(max_iter=epochs, shuffle=use_defaults, scale=use_defaults, random_state=0),
        SGDClassifier(**SGD_PARAMS[name], eta0=1, penalty=None, max_iter=epochs, tol=None, shuffle=use_defaults),
    )


def time_after_cooldown(function: Callable[[], object]) -> float:
    """Return the minimum duration of two calls and about 50 ms of further calls."""
    time.sleep(COOLDOWN_SECONDS)
    (estimate,) = measure_min_seconds([function], 2)
    return min(estimate, *measure_min_seconds([function], 1 + int(0.05 / estimate)))


def compare_calls(calls: list[Callable[[], object]], row_count: int) -> str:
    """Time nbperc's call and scikit-learn's. Return a table cell with the speed-up and nbperc's time per row."""
    nbperc_seconds, sklearn_seconds = map(time_after_cooldown, calls)
    row_seconds = nbperc_seconds / row_count
    row_time = f"{row_seconds * 1e9:.0f} ns" if row_seconds < 1e-5 else f"{row_seconds * 1e6:.0f} µs"
    return f"{sklearn_seconds / nbperc_seconds:.1f}× ({row_time})"


def time_fit(X: np.ndarray | sparse.csr_array, y: np.ndarray, name: str, epochs: int) -> None:
    cells = []
    for use_defaults in False, True:
        models = create_models(name, epochs, use_defaults)
        cells.append(compare_calls([partial(model.fit, X, y) for model in models], epochs * len(y)))
        if any(model.n_iter_ != epochs for model in models):
            raise RuntimeError(f"{name} stopped before {epochs} epochs, so the timings are not comparable.")
    prefix = "sparse " if sparse.issparse(X) else ""
    print_row(["`fit`", f"{prefix}{len(y):,} × {X.shape[1]:,}, {epochs}", f"`{name}`", *cells])


def time_partial_fit(X: np.ndarray, y: np.ndarray, row_count: int) -> None:
    cells = []
    for use_defaults in False, True:
        models = [model.partial_fit(X[:1000], y[:1000], [0, 1]) for model in create_models("pla", 1, use_defaults)]
        calls = [partial(model.partial_fit, X[:row_count], y[:row_count]) for model in models]
        cells.append(compare_calls(calls, row_count))
    print_row(["`partial_fit`", f"{row_count:,} × {X.shape[1]:,}", "`pla`", *cells])


def print_training_table() -> None:
    small_data = make_dense_data(600, 9)
    tall_data = make_dense_data(100_000, 50)
    wide_data = make_dense_data(5000, 1000)
    sparse_data = make_sparse_data(100_000, 100_000, 50)
    print_header(["Call", "Table, epochs", "Learner", "Plain", "Defaults"])
    for data, epochs in (small_data, 1000), (tall_data, 10), (sparse_data, 10):
        for name in SGD_PARAMS:
            time_fit(*data, name, epochs)
    for data, epochs in (small_data, 10), (tall_data, 1), (wide_data, 5), (sparse_data, 1):
        time_fit(*data, "pla", epochs)
    for row_count in 1, 1000:
        time_partial_fit(*tall_data, row_count)


def print_prediction_table() -> None:
    print_header(["Rows × inputs, classes", *INPUT_CONVERTERS])
    train = slice(PREDICT_TRAINING_ROW_COUNT)
    for row_count, input_count, class_count in PREDICT_SHAPES:
        X, y = make_dense_data(max(row_count, PREDICT_TRAINING_ROW_COUNT), input_count, class_count)
        cells = []
        for convert in INPUT_CONVERTERS.values():
            models = [model.fit(convert(X[train]), y[train]) for model in create_models("pla", 2, use_defaults=True)]
            inputs = convert(X[:row_count])
            cells.append(compare_calls([partial(model.predict, inputs) for model in models], row_count))
        print_row([f"{row_count:,} × {input_count:,}, {class_count}", *cells])


def main() -> None:
    warnings.simplefilter("ignore", ConvergenceWarning)
    print_training_table()
    print()
    print_prediction_table()


if __name__ == "__main__":
    main()
