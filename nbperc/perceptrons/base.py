"""The scikit-learn interface that all perceptrons share."""

import dataclasses
import math
import warnings
from typing import Any, ClassVar, Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from nbperc.errors import DivergenceError
from nbperc.kernels.arrays import Array
from nbperc.perceptrons import inputs
from nbperc.perceptrons.declarative import DeclarativeClassifier
from nbperc.perceptrons.loop import HISTORY_COLUMNS, LoopState, RowOrder, UpdateRule
from nbperc.perceptrons.prediction import predict_in_chunks
from nbperc.perceptrons.rows import Matrix
from nbperc.preprocessing.labels import find_classes
from nbperc.preprocessing.scaling import Scaling
from nbperc.preprocessing.validation import (
    RestoreOnError,
    resolve_seed,
    to_float_array,
    validate_examples,
    validate_inputs,
)
from nbperc.training.stopping import StopReason, TrainingLimits
from nbperc.utils.options import option

_MIN_DEFAULT_EPOCHS = 5
_MAX_HISTORY_LENGTH = 4000  # Each `partial_fit` copies the history, so a longer one is downsampled by a factor of 2.
_SCALED_TIE_TOLERANCE = 1e-10


class BasePerceptron(DeclarativeClassifier):
    """Base class of the classifiers that update their weights after each row. Multiclass training is one-vs-rest.

    A subclass declares its options and implements `_prepare_training`, `_store_model` and `_compute_scores`.
    """

    family: ClassVar[str] = "perceptron"
    # If no limit is set, training runs `default_epochs`, or fewer if they would process over `default_max_steps` rows.
    default_epochs: ClassVar[int] = 1000
    default_max_steps: ClassVar[int] = 2_000_000
    supports_sparse: ClassVar[bool] = True
    random_order: ClassVar[RowOrder] = RowOrder.SHUFFLED  # Used if `shuffle` is true.

    max_iter: int | None = option(
        None, "maximum number of epochs; if no limit is set, the learner's default", least=1, most=math.inf
    )
    max_passes: float | None = option(None, "maximum cost, in passes over the training set", above=0)
    max_time: float | None = option(None, "maximum training time, in seconds", above=0)
    shuffle: bool = option(True, "whether to draw a new random row order for each epoch")
    scale: bool | Literal["minmax"] = option(
        True, "impute missing values, then standardise the inputs (true) or map them to [−1, 1] (minmax)"
    )
    random_state: Any = option(None, "seed of the random number generator")

    def _prepare_training(
        self, config: Self, X_scaled: Matrix, class_indices: Array, reset: bool
    ) -> tuple[UpdateRule, Any]:
        """Return the update rule and the row struct that it reads.

        `config` is the result of `validate`. Unless `reset` is true, the rule starts from a copy of the fitted state.
        """
        raise NotImplementedError

    def _store_model(self, rule: Any, X: Matrix, X_scaled: Matrix, class_indices: Array) -> None:
        """Set the fitted attributes from the trained `rule`, as plain arrays."""
        raise NotImplementedError

    def _compute_scores(self, X: Matrix) -> Array | None:
        """Return scores of shape (units, rows) for unscaled `X`, or None if it has a missing or invalid value."""
        raise NotImplementedError

    def _count_vectors(self) -> int:
        """Return the number of stored vectors that each row is multiplied with during prediction."""
        return self._unit_count

    def validate(self) -> Self:
        """Return an unfitted copy whose parameters have their declared types. Raise ValueError if one is invalid."""
        parameters = {}
        for name, declared_option in self.options.items():
            if (value := getattr(self, name)) is not declared_option.default:
                parameters[name] = declared_option.validate(f"{self.name}'s {name}", value)
        return type(self)(**parameters)

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Train from the initial weights.

        After a KeyboardInterrupt the model holds the weights reached so far. Any other error leaves it unchanged.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The inputs. NaN is a missing value unless `scale=False`. The kernel perceptrons require dense input.
        y : array-like of shape (n_samples,)
            The class labels.

        Returns
        -------
        self

        Raises
        ------
        ValueError
            If a parameter or the data are invalid.
        DivergenceError
            If the weights overflow.
        MemoryError
            If training would exceed the available memory.
        """
        return self._train_model(X, y, None, reset=True, is_partial=False)

    def _train_model(self, X: Any, y: Any, classes: Any, reset: bool, is_partial: bool) -> Self:
        with RestoreOnError(self):
            config = self.validate()
            X, y = validate_examples(self, X, y, reset, is_classifier=True, accept_sparse=self.supports_sparse)
            X = inputs.to_row_major(X)
            if reset:
                self._reset_state(config, y if classes is None else np.asarray(classes))
            class_indices = inputs.encode_class_indices(y, self.classes_)
            X_scaled = self._scale_inputs(X, config.scale, reset, is_partial)
            rule, rows = self._prepare_training(config, X_scaled, class_indices, reset)
            row_order = self.random_order if config.shuffle and len(y) > 1 else RowOrder.SEQUENTIAL
            limits = TrainingLimits(iterations=1) if is_partial else config._resolve_limits(len(y))
            seed = self._seed, self.n_iter_
            state = LoopState(rule, rows, class_indices, row_order, seed, self._step_count, limits)
            stop_reason, history = state.run_epochs(rule, rows)
            if not state.epoch_count:
                message = f"max_passes={config.max_passes} does not cover the cost of one row, so no update was made."
                warnings.warn(message, stacklevel=3)
            self._record_progress(state, history)
            self._check_overflow(rule.weights)
            self._store_model(rule, X, X_scaled, class_indices)
            self.stop_reason_ = self._resolve_stop_reason(stop_reason, state, rule, X, class_indices)
        if stop_reason == StopReason.INTERRUPTED:
            raise KeyboardInterrupt
        return self

    def _reset_state(self, config: Self, labels: Array) -> None:
        self.classes_ = find_classes(labels)
        self._unit_count = 1 if len(self.classes_) == 2 else len(self.classes_)
        self._seed = resolve_seed(config.random_state)
        self._history = np.empty((0, len(HISTORY_COLUMNS)))
        self._step_count = self.n_iter_ = self.n_updates_ = 0
        self.n_passes_ = self.seconds_ = 0.0

    def _scale_inputs(self, X: Matrix, method: bool | str, reset: bool, is_partial: bool) -> Matrix:
        inputs.validate_values(X, bool(method) if reset else self._scaling is not None)
        if reset:
            self._scaling: Scaling | None = inputs.fit_scaling(X, method) if method else None
        if self._scaling is None:
            return X
        if not reset and isinstance(X, np.ndarray):
            self._scaling = self._scaling.extend_range(X)
        if is_partial and not self._scaling.spread.all():  # A constant column may vary in a later batch.
            spread = self._scaling.spread
            self._scaling = dataclasses.replace(self._scaling, spread=np.where(spread > 0, spread, 1.0))
        return inputs.apply_scaling(X, self._scaling)

    def _get_tie_tolerance(self) -> float:
        """Return the largest margin that counts as a mistake.

        Integer inputs can give a score of exactly 0. Scaling turns it into a rounding error, whose sign may differ
        between training and `predict`.
        """
        return 0.0 if self._scaling is None else _SCALED_TIE_TOLERANCE

    def _resolve_limits(self, row_count: int) -> TrainingLimits:
        if self.max_iter or self.max_passes or self.max_time:
            return TrainingLimits(self.max_iter, self.max_passes, self.max_time)
        max_epochs = max(_MIN_DEFAULT_EPOCHS, self.default_max_steps // row_count)
        return TrainingLimits(iterations=min(self.default_epochs, max_epochs))

    def _record_progress(self, state: LoopState, history: Array) -> None:
        history[:, :3] += self.n_iter_, self.n_passes_, self.seconds_
        previous_history = self._history[::2] if len(self._history) >= _MAX_HISTORY_LENGTH else self._history
        self._history = np.concatenate([previous_history, history])
        self._step_count = state.step_count
        self.n_updates_ += state.update_count
        epoch_count, self.n_passes_, self.seconds_, _ = history[-1].tolist()
        self.n_iter_ = int(epoch_count)

    def _check_overflow(self, values: Array, hint: str = "Lower learning_rate or C, or use scale=True.") -> None:
        if not np.isfinite(values).all():
            error = DivergenceError(f"{self.name} diverged: its weights or scores overflowed. {hint}")
            error.iterations, error.passes, error.seconds = self.n_iter_, self.n_passes_, self.seconds_
            raise error

    def _resolve_stop_reason(
        self, stop_reason: StopReason, state: LoopState, rule: UpdateRule, X: Matrix, class_indices: Array
    ) -> str:
        if stop_reason == StopReason.CONVERGED:
            return "separated" if state.is_last_epoch_mistake_free or not rule.stops_without_updates else "stalled"
        if state.is_last_epoch_mistake_free and stop_reason != StopReason.INTERRUPTED:
            # Verify separation: the weights may have changed in that epoch, or may differ from the prediction weights.
            scores = self._compute_scores(X if self._scaling is None else inputs.impute_missing(X, self._scaling))
            signs = np.where(class_indices == np.arange(self._unit_count)[:, None], 1, -1)
            if scores is not None and (signs * scores > 0).all():
                return "separated"
        return stop_reason.to_string()

    @property
    def history_(self) -> pd.DataFrame:
        """The training history. It is built on access, because creating a DataFrame takes as long as a small fit."""
        check_is_fitted(self)
        columns = dict(zip(HISTORY_COLUMNS, self._history.T, strict=True))
        return pd.DataFrame(columns | {name: columns[name].astype(np.int64) for name in ("iteration", "mistakes")})

    def decision_function(self, X: ArrayLike) -> Array:
        """Return the score of each row.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_classes)
            For a binary problem, one score that is positive for `classes_[1]`. Otherwise one score per class.
        """
        scores = self._predict_rows(X, return_labels=False)
        return scores[:, 0] if self._unit_count == 1 else scores

    def predict(self, X: ArrayLike) -> Array:
        """Return the label of each row.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples,)
            The class with the highest score. A tie goes to the class that comes first in `classes_`.
        """
        return self._predict_rows(X, return_labels=True)

    def _predict_rows(self, X: Any, return_labels: bool) -> Array:
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        X = validate_inputs(self, X, self.supports_sparse)
        classes = self.classes_ if return_labels else None
        arguments = self._compute_scores, self._unit_count, self._count_vectors(), classes
        predictions = predict_in_chunks(X, *arguments)
        if predictions is None:  # `X` is validated and imputed only after a score was not finite.
            X = to_float_array(X)
            inputs.validate_values(X, self._scaling is not None)
            if self._scaling is not None:
                predictions = predict_in_chunks(inputs.impute_missing(X, self._scaling), *arguments)
            if predictions is None:
                raise ValueError(inputs.OVERFLOW_MESSAGE)
        if self._scaling is not None and self._scaling.input_range is not None:
            inputs.warn_if_outside_range(X, self._scaling.input_range, self)
        return predictions

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "stop_reason_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = bool(self.scale)
        tags.input_tags.sparse = self.supports_sparse
        return tags


class OnlinePerceptron(BasePerceptron):
    """Base class of the perceptrons whose update depends only on the current row, and so support `partial_fit`."""

    def partial_fit(self, X: ArrayLike, y: ArrayLike, classes: ArrayLike | None = None) -> Self:
        """Continue training with one epoch over a batch. The first batch determines the input scaling.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The inputs.
        y : array-like of shape (n_samples,)
            The class labels.
        classes : array-like, optional
            The labels of all batches. Required on the first call.

        Returns
        -------
        self
        """
        reset = not self.__sklearn_is_fitted__()
        if reset and classes is None:
            raise ValueError("classes must be passed on the first call to partial_fit, with the labels of all batches.")
        if not reset and classes is not None and not np.array_equal(np.unique(classes), self.classes_):
            raise ValueError(
                f"classes={np.unique(classes).tolist()} differs from the fitted classes_={self.classes_.tolist()}."
            )
        return self._train_model(X, y, classes, reset, is_partial=True)
