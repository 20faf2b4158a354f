"""Compare the cross-validated accuracy of each default perceptron with scikit-learn's classifiers, on unscaled data."""

import argparse
import warnings

import numpy as np
from sklearn import datasets, linear_model, svm
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.impute import SimpleImputer
from sklearn.model_selection import RepeatedStratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.markdown import print_header, print_row
from nbperc import catalog, load_dataset

SPLITTER = RepeatedStratifiedKFold(n_splits=5, n_repeats=3, random_state=0)


def load_datasets() -> dict[str, tuple]:
    bundled = {name: load_dataset(name) for name in ("cancer", "sonar", "ionosphere", "iris", "wine", "digits")}
    return bundled | {"wdbc": datasets.load_breast_cancer(return_X_y=True)}


def create_sklearn_models() -> dict[str, BaseEstimator]:
    """Return pipelines that impute missing values, with and without the standardisation that nbperc has built in."""
    models = {"`Perceptron`": linear_model.Perceptron(), "`SVC`": svm.SVC()}
    return {
        f"scikit-learn {name}{suffix}": make_pipeline(SimpleImputer(), *scalers, model)
        for name, model in models.items()
        for suffix, scalers in (("", []), (", standardised", [StandardScaler()]))
    }


def measure_accuracy(model: BaseEstimator, X: np.ndarray, y: np.ndarray) -> float:
    """Return the mean test accuracy over the folds, as a percentage."""
    X, y = np.asarray(X), np.asarray(y)
    scores = []
    for seed, (train, test) in enumerate(SPLITTER.split(X, y)):
        seed_params = {name: seed for name in model.get_params() if name.endswith("random_state")}
        scores.append(clone(model).set_params(**seed_params).fit(X[train], y[train]).score(X[test], y[test]))
    return 100 * float(np.mean(scores))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.perceptrons.accuracy", description=__doc__)
    parser.add_argument("learners", nargs="*", help="such as pa:C=0.1 (default: all perceptrons, and scikit-learn's)")
    specs = parser.parse_args().learners
    warnings.simplefilter("ignore", ConvergenceWarning)
    models = {f"`{spec}`": catalog.create_learner(spec) for spec in specs or catalog.expand("perceptron")}
    if not specs:
        models |= create_sklearn_models()
    data_by_name = load_datasets()
    print_header(["Accuracy, %", *data_by_name, "mean"])
    for label, model in models.items():
        scores = [measure_accuracy(model, X, y) for X, y in data_by_name.values()]
        print_row([label, *(f"{score:.1f}" for score in [*scores, np.mean(scores)])])


if __name__ == "__main__":
    main()
