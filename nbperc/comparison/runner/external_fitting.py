"""Fitting and scoring a scikit-learn estimator on the rows of one run."""

import contextlib
import functools
import time
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, TransformerMixin, clone, is_classifier, is_regressor
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import validate_data
from threadpoolctl import ThreadpoolController

from nbperc.comparison.runner import scoring
from nbperc.comparison.runner.splits import RunFold
from nbperc.errors import UnfitLearnerError
from nbperc.kernels.arrays import Array
from nbperc.parallel.blas import limit_blas_threads
from nbperc.preprocessing.labels import encode_labels
from nbperc.preprocessing.scaling import Scaling


class InputScaler(TransformerMixin, BaseEstimator):
    """Imputes and scales inputs as the networks do for `scale=method`. If `method` is False, it changes nothing."""

    def __init__(self, method: bool | str = True) -> None:
        self.method = method

    def fit(self, X: ArrayLike, y: Any = None) -> Self:
        self.scaling_ = Scaling.from_data(self._validate_inputs(X, reset=True), self.method)
        return self

    def transform(self, X: ArrayLike) -> Array:
        inputs = self._validate_inputs(X, reset=False)
        return self.scaling_.apply(inputs) if self.method else inputs.copy()  # An estimator may overwrite its inputs.

    def _validate_inputs(self, X: ArrayLike, reset: bool) -> Array:
        return validate_data(self, X, reset=reset, dtype=np.float64, ensure_all_finite="allow-nan")


def check_task(estimator: Any, is_classification: bool) -> None:
    """Raise UnfitLearnerError if the estimator declares the other task."""
    if hasattr(estimator, "__sklearn_tags__") and (is_regressor if is_classification else is_classifier)(estimator):
        estimator_type, task = ("regressor", "classification") if is_classification else ("classifier", "regression")
        raise UnfitLearnerError(f"it is a {estimator_type}, and does not support {task}.")


@contextlib.contextmanager
def explain_errors(estimator_name: str) -> Iterator[None]:
    """Convert a ValueError to UnfitLearnerError, unless it is about a parameter that is invalid on any data."""
    try:
        yield
    except ValueError as error:
        if isinstance(error, TypeError):  # scikit-learn's InvalidParameterError is both, and is not public.
            raise
        raise UnfitLearnerError(f"{estimator_name} raised an error: {str(error).partition('\n')[0]}") from error


@functools.cache
def _find_openmp_libraries() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="openmp")


@contextlib.contextmanager
def limit_native_threads() -> Iterator[None]:
    """Limit BLAS and OpenMP to one thread, so that a run uses one core and its result does not depend on `n_jobs`."""
    with limit_blas_threads(), _find_openmp_libraries().limit(limits=1):
        yield


def fit_pipeline(estimator: Any, X: Array, y: Array, scale: bool | str, seed: int) -> tuple[Pipeline, float]:
    """Return the fitted scaler and clone of `estimator`, and the seconds of the clone's `fit`.

    Every `random_state` parameter is set to `seed`, also those of nested estimators.
    """
    model, scaler = clone(estimator), InputScaler(scale)
    if seed_names := [name for name in model.get_params() if name.rpartition("__")[2] == "random_state"]:
        model.set_params(**dict.fromkeys(seed_names, seed))
    scaled_inputs, targets = scaler.fit_transform(X), y.copy()
    start_time = time.perf_counter()
    model.fit(scaled_inputs, targets)
    seconds = time.perf_counter() - start_time
    return Pipeline([("scaler", scaler), ("estimator", model)]), seconds


def score_pipeline(pipeline: Pipeline, fold: RunFold, classes: Array | None) -> scoring.Scores:
    """Return the metrics by column name. The AUC needs `predict_proba` or else `decision_function`."""
    scaler, model = pipeline[0], pipeline[1]
    predictions = np.asarray(model.predict(scaler.transform(fold.join_inputs())))
    if classes is None:
        predictions = np.ascontiguousarray(predictions.reshape(len(predictions), -1), np.float64)
        return scoring.score_regressor(predictions, fold.y_train, fold.y_test)
    model_classes = fold.labels.model_classes
    is_predicted = encode_labels(predictions.ravel(), classes[model_classes])[:, None] == np.arange(len(model_classes))
    scores = scoring.score_classifier(is_predicted.astype(np.float64), fold.labels, "decision")
    if len(fold.y_test):
        scores["test_auc"] = None
        if compute_scores := getattr(model, "predict_proba", None) or getattr(model, "decision_function", None):
            class_scores = np.asarray(compute_scores(scaler.transform(fold.X_test)), np.float64)
            class_scores = class_scores.reshape(len(fold.y_test), -1)
            is_one_vs_one = getattr(model, "decision_function_shape", None) == "ovo" and len(model_classes) > 2
            if class_scores.shape[1] in (1, len(model_classes)) and (
                hasattr(model, "predict_proba") or not is_one_vs_one
            ):
                scores["test_auc"] = scoring.compute_auc(class_scores, fold.labels)
    return scores
