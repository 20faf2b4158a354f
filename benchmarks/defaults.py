"""Compare the cross-validated error and the fit time of nbperc's default networks with scikit-learn's.

The scikit-learn pipeline imputes missing values and standardises inputs and targets, as nbperc does by default.
"""

import argparse
import math
import time
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn import datasets, neural_network
from sklearn.base import BaseEstimator
from sklearn.compose import TransformedTargetRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.impute import SimpleImputer
from sklearn.model_selection import RepeatedKFold, RepeatedStratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import nbperc
from nbperc.data.datasets import Dataset, get_dataset

FOLD_COUNT = 5
# On a small data set one misclassification can change the error ratio by 20%, so the cross-validation is repeated until
# it has made TARGET_PREDICTION_COUNT test predictions, at most MAX_REPEATS times.
TARGET_PREDICTION_COUNT = 1500
MAX_REPEATS = 5
COOLDOWN_SECONDS = 0.2  # A library's idle worker threads busy-wait for some time after its last call.


def load_default_datasets() -> Iterator[Dataset]:
    yield from map(get_dataset, ("iris", "wine", "sonar", "ionosphere", "cancer", "digits", "concrete"))
    yield Dataset("diagnostic-cancer", *datasets.load_breast_cancer(return_X_y=True), "classification")
    yield Dataset("diabetes", *datasets.load_diabetes(return_X_y=True), "regression")
    yield Dataset("friedman-3", *datasets.make_friedman3(200, noise=0.1, random_state=1), "regression")
    yield Dataset("friedman-1", *datasets.make_friedman1(2000, noise=1, random_state=1), "regression")
    yield Dataset("friedman-2", *datasets.make_friedman2(10_000, noise=50, random_state=1), "regression")
    clusters = datasets.make_classification(10_000, n_informative=8, n_classes=3, random_state=1)
    yield Dataset("clusters", *clusters, "classification")


def read_dataset(path: Path) -> Dataset:
    table = nbperc.read_table(path)
    return Dataset(path.stem, table.X, table.y, table.task)


def create_nbperc_model(task: str, seed: int) -> BaseEstimator:
    estimator_class = nbperc.MLPClassifier if task == "classification" else nbperc.MLPRegressor
    return estimator_class(random_state=seed)


def create_sklearn_model(task: str, seed: int) -> BaseEstimator:
    if task == "classification":
        model = neural_network.MLPClassifier(random_state=seed)
    else:
        model = TransformedTargetRegressor(neural_network.MLPRegressor(random_state=seed), transformer=StandardScaler())
    return make_pipeline(SimpleImputer(), StandardScaler(), model)


def compare_on_dataset(dataset: Dataset) -> dict[str, object]:
    X, y = dataset.X, dataset.y
    is_classification = dataset.task == "classification"
    repeats = min(MAX_REPEATS, math.ceil(TARGET_PREDICTION_COUNT / len(X)))
    splitter_class = RepeatedStratifiedKFold if is_classification else RepeatedKFold
    folds = list(splitter_class(n_splits=FOLD_COUNT, n_repeats=repeats, random_state=7).split(X, y))
    errors, seconds = np.zeros(2), np.zeros(2)
    for index, create_model in enumerate([create_nbperc_model, create_sklearn_model]):
        time.sleep(COOLDOWN_SECONDS)
        for seed, (train, test) in enumerate(folds):
            model = create_model(dataset.task, seed)
            start_time = time.perf_counter()
            model.fit(X[train], y[train])
            seconds[index] += (time.perf_counter() - start_time) / len(folds)
            predictions = model.predict(X[test])
            errors[index] += np.sum(predictions != y[test] if is_classification else (predictions - y[test]) ** 2)
    # Adding 0.5 to both error counts keeps their ratio finite if one is zero.
    errors = 100 * (errors + 0.5) / (repeats * len(X)) if is_classification else np.sqrt(errors / (repeats * y.size))
    return {
        "data set": dataset.name,
        "rows": len(X),
        "metric": "error %" if is_classification else "RMSE",
        "nbperc": errors[0],
        "scikit-learn": errors[1],
        "error ratio": errors[0] / errors[1],
        "nbperc seconds": seconds[0],
        "time ratio": seconds[0] / seconds[1],
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.defaults", description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, help="data files to use instead; the last column is the target")
    paths = parser.parse_args().files
    warnings.simplefilter("ignore", ConvergenceWarning)
    for solver in ("lbfgs", "bayesian-lm"):  # Compile before timing.
        nbperc.MLPRegressor(solver=solver, max_iter=1).fit(*nbperc.load_dataset("sine")).predict([[0.0]])
    results = pd.DataFrame(map(compare_on_dataset, map(read_dataset, paths) if paths else load_default_datasets()))
    print(results.to_string(index=False, float_format="{:.3g}".format))
    error_ratio, time_ratio = np.exp(np.log(results[["error ratio", "time ratio"]]).mean())
    print(f"\nGeometric means of {len(results)} data sets: error ratio {error_ratio:.3f}, time ratio {time_ratio:.3f}.")


if __name__ == "__main__":
    main()
