"""The training and test rows of each run. They depend on the seed and the fold index, never on the learner."""

import dataclasses
import functools
import hashlib
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from nbperc.comparison.runner.scoring import NO_POSITIVE_CLASS, ClassLabels
from nbperc.comparison.study import SplitType
from nbperc.data.datasets import Dataset, Fold
from nbperc.kernels.arrays import Array
from nbperc.preprocessing.grouping import count_test_copies
from nbperc.preprocessing.labels import find_classes
from nbperc.preprocessing.splitting import Splitter, count_held_out_rows
from nbperc.utils.formatting import format_list, quote_text
from nbperc.utils.options import Option
lazy from nbperc.tables.names import match_categories


@dataclasses.dataclass(frozen=True, eq=False)
class RunFold(Fold):
    """A fold, with what its runs derive from it. The training rows are in time order if the split is by time.

    `cache` holds the scaled rows and the tuning fold, so that all learners share them.
    """

    create_splitter: Callable[[], Splitter] = dataclasses.field(kw_only=True)
    class_count: int = dataclasses.field(kw_only=True)
    positive_class: int | None = dataclasses.field(kw_only=True)
    cache: dict[tuple, Any] = dataclasses.field(default_factory=dict, init=False)

    @functools.cached_property
    def splitter(self) -> Splitter:
        """The splitter of the training rows."""
        return self.create_splitter()

    def join_inputs(self) -> Array:
        """Return the training rows followed by the test rows, so that a model predicts both in one call."""
        return np.concatenate([self.X_train, self.X_test])

    @functools.cached_property
    def labels(self) -> ClassLabels:
        model_classes = np.bincount(self.y_train).nonzero()[0]
        positive_class = NO_POSITIVE_CLASS if self.positive_class is None else self.positive_class
        return ClassLabels(self.y_train, self.y_test, model_classes, self.class_count, positive_class)


class DatasetSplits:
    """The folds of one data set for any seed.

    Labels are encoded as class indices once, here, so that each fit does not have to sort the strings again.
    """

    def __init__(
        self, dataset: Dataset, test_size: float | None = None, fold_count: int | None = None, split: str = "auto"
    ) -> None:
        self.name = dataset.name
        self.split_option = split
        self.is_classification = dataset.task == "classification"
        if dataset.folds and (test_size is not None or fold_count is not None):
            raise ValueError(f"{self.name} has predefined test rows, so neither folds nor a test size can be set.")
        if test_size is not None and fold_count is not None:
            raise ValueError("Specify either folds or a test size, not both: folds determines the number of test rows.")
        self.classes = _collect_classes(dataset) if self.is_classification else None
        self.X, self.y = dataset.X, self._encode_labels(dataset.y)
        self.predefined_folds = [self._encode_fold(fold) for fold in dataset.folds]
        self.positive_class = self._find_positive_class(dataset.positive)
        self.test_row_count = 0
        self.splitters = [
            Splitter.from_data(X, y if self.is_classification else None, split, dataset.groups, dataset.times)
            for X, y in [(fold.X_train, fold.y_train) for fold in self.predefined_folds] or [(self.X, self.y)]
        ]
        self.splitter = self.splitters[0]
        if self.predefined_folds:
            self.split_type = SplitType.PREDEFINED
            self.fold_count = len(self.predefined_folds)
        elif fold_count is not None:
            self.split_type = SplitType.CROSS_VALIDATION
            self.fold_count = Option(None, least=2, most=len(self.X), value_type=int).validate("folds", fold_count)
            if self.fold_count > (max_fold_count := self.splitter.get_max_fold_count()):
                raise ValueError(
                    f"folds must be at most {max_fold_count} for {self.name}, whose split is "
                    f"{self.splitter.describe_method()}; got {self.fold_count}."
                )
            if self.classes is not None and len(self.classes) == 2 and np.bincount(self.y).min() == 1:
                raise ValueError(
                    f"One of the two classes of {self.name} has a single row, so one fold would train on one class."
                )
        else:
            self.test_row_count = self._count_test_rows(dataset.test_size if test_size is None else test_size)
            self.split_type = SplitType.HOLD_OUT if self.test_row_count else SplitType.NO_TEST_ROWS
            self.fold_count = 1

    @functools.cached_property
    def depends_on_seed(self) -> bool:
        is_drawn = self.split_type in (SplitType.CROSS_VALIDATION, SplitType.HOLD_OUT)
        return is_drawn and self.splitter.method != "time"

    @property
    def positive_label(self) -> str | None:
        """The positive class as text, or None if there is none."""
        return None if self.classes is None or self.positive_class is None else str(self.classes[self.positive_class])

    def get_fold(self, seed: int, fold_index: int) -> RunFold:
        if not self.predefined_folds:
            return self._select_fold(self.X, self.y, self.splitter, *self._split_indices(seed, fold_index))
        fold, splitter = self.predefined_folds[fold_index], self.splitters[fold_index]
        X, y = fold.X_train, fold.y_train
        if splitter.method == "time":
            order, _ = splitter.split_rows(0, seed)
            X, y, splitter = X[order], y[order], splitter.select_rows(order)
        return self._create_fold((X, y, fold.X_test, fold.y_test, fold.X_val, fold.y_val), lambda: splitter)

    def decode_labels(self, y: Any) -> Any:
        """Return the data set's labels for class indices. Regression targets and None are unchanged."""
        return y if self.classes is None or y is None else self.classes[y]

    def get_tuning_fold(self, fold: RunFold, seed: int, validation_fraction: float) -> RunFold:
        """Return `fold` with validation rows instead of its test rows."""
        if (key := ("tuning", seed, validation_fraction)) not in fold.cache:
            fold.cache[key] = self._create_tuning_fold(fold, seed, validation_fraction)
        return fold.cache[key]

    def _create_tuning_fold(self, fold: RunFold, seed: int, validation_fraction: float) -> RunFold:
        X, y = fold.X_train, fold.y_train
        if self.split_type == SplitType.NO_TEST_ROWS:
            return dataclasses.replace(fold, X_test=X, y_test=y)
        if fold.X_val is not None:
            return dataclasses.replace(fold, X_test=fold.X_val, y_test=fold.y_val)
        train, validation = fold.splitter.split_validation_rows(validation_fraction, seed)
        if not len(validation):
            raise ValueError(
                f"{self.name} has too few independent training rows ({len(X)} rows) to hold out any for tuning."
            )
        return self._select_fold(X, y, fold.splitter, train, validation)

    def describe_rows(self) -> dict[str, Any]:
        """Return the "rows" entry of the data set in study.json. Raise ValueError if a fold is unusable."""
        row_counts = [(len(fold.y_train), len(fold.y_test)) for fold in self.predefined_folds]
        if not row_counts:
            # The folds of a split by row have equal sizes, so the first represents all.
            fold_indices = range(1 if self.splitter.method == "random" else self.fold_count)
            row_counts = [self._count_fold_rows(fold_index) for fold_index in fold_indices]
        train_row_count, test_row_count = map(round, np.mean(row_counts, axis=0))
        y_val = self.predefined_folds[0].y_val if self.predefined_folds else None
        return {
            "task": "classification" if self.is_classification else "regression",
            "sha256": self._hash_data(),
            "inputs": self.X.shape[1],
            "outputs": self.y[0].size if self.classes is None else len(self.classes),
            "split": self.split_type.value,
            "split_method": self.splitter.method,
            "split_description": self.splitter.describe_method(),
            "split_sha256": _hash_splitters(self.splitters),
            "folds": self.fold_count,
            "train_rows": train_row_count,
            "test_rows": test_row_count,
            "validation_rows": 0 if y_val is None else len(y_val),
        }

    def describe_test_copies(self) -> list[str]:
        """Return a note if predefined test rows have the same inputs as training rows, or else an empty list."""
        copy_count = 0
        for fold in self.predefined_folds:
            X = np.concatenate([fold.X_train, fold.X_test])
            copy_count += count_test_copies(X, slice(len(fold.X_train)), slice(len(fold.X_train), None))
        if not copy_count:
            return []
        test_row_count = sum(len(fold.X_test) for fold in self.predefined_folds)
        return [
            f"{copy_count:,} of the {test_row_count:,} test rows of {self.name} {'has' if copy_count == 1 else 'have'} "
            "the same inputs as a training row, so the test metrics may be optimistic."
        ]

    def score_constant_predictor(self) -> dict[str, float]:
        """Return the metrics of always predicting the majority class, the class frequencies or the mean target."""
        y = np.concatenate([self.y, *(fold.y_test for fold in self.predefined_folds[:1])])
        if not self.is_classification:
            return {"mse": float(y.var(axis=0).mean())}
        frequencies = np.bincount(y) / len(y)
        return {"error": float(1 - frequencies.max()), "mse": float(np.mean(frequencies * (1 - frequencies)))}

    def _select_fold(self, X: Array, y: Array, splitter: Splitter, train: Array, test: Array) -> RunFold:
        arrays = X.take(train, 0), y.take(train, 0), X.take(test, 0), y.take(test, 0)
        return self._create_fold(arrays, functools.partial(splitter.select_rows, train))

    def _create_fold(self, arrays: tuple, create_splitter: Callable[[], Splitter]) -> RunFold:
        class_count = 0 if self.classes is None else len(self.classes)
        return RunFold(
            *arrays, create_splitter=create_splitter, class_count=class_count, positive_class=self.positive_class
        )

    def _split_indices(self, seed: int, fold_index: int) -> tuple[Array, Array]:
        if self.split_type != SplitType.CROSS_VALIDATION:
            return self.splitter.split_rows(self.test_row_count, seed)
        train, test = self.splitter.split_fold(fold_index, self.fold_count, seed)
        return (train, test) if self.splitter.method == "time" else (np.sort(train), np.sort(test))

    def _count_fold_rows(self, fold_index: int) -> tuple[int, int]:
        """Return the numbers of training and test rows of a fold of seed 0. Raise ValueError if it is unusable."""
        train, test = self._split_indices(0, fold_index)
        if self.split_type != SplitType.NO_TEST_ROWS and not len(test):
            problem = "no test rows"
        elif self.is_classification and not np.ptp(self.y[train]):
            problem = "training rows of only one class"
        else:
            return len(train), len(test)
        raise ValueError(
            f"The split of {self.name} is {self.splitter.describe_method()}, which leaves {problem}. "
            "Change the test size or the folds or, if the rows are independent, use --split random."
        )

    def _find_positive_class(self, label: Any) -> int | None:
        """Return the index of `label`, or else of the rarer of two classes. Of two equal ones, it is the second."""
        if self.classes is None:
            if label is not None:
                raise ValueError(f"positive requires classes, but {self.name} has a regression target.")
            return None
        if label is None:
            return int(2 * np.count_nonzero(self.y) <= len(self.y)) if len(self.classes) == 2 else None
        labels = self.classes.tolist()
        if label in labels:
            return labels.index(label)
        if (index := match_categories([str(label)], list(map(str, labels)), frozenset())[0]) < 0:
            raise ValueError(
                f"positive must be one of the classes of {self.name}, {format_list(labels)}; got {quote_text(label)}."
            )
        return int(index)

    def _encode_labels(self, y: Any) -> Any:
        return y if self.classes is None or y is None else np.searchsorted(self.classes, y)

    def _encode_fold(self, fold: Fold) -> Fold:
        y_train, y_test, y_val = map(self._encode_labels, (fold.y_train, fold.y_test, fold.y_val))
        return Fold(fold.X_train, y_train, fold.X_test, y_test, fold.X_val, y_val)

    def _count_test_rows(self, test_size: float) -> int:
        row_count = len(self.X)
        test_size = Option(None, least=0, value_type=float).validate("test_size", test_size)
        test_row_count = count_held_out_rows(test_size, row_count)
        if (test_size >= 1 and test_size != test_row_count) or test_row_count >= row_count:
            raise ValueError(
                f"test_size must be a fraction or an integer that selects fewer rows than the {row_count} of "
                f"{self.name}; got {test_size:.10g}."
            )
        if test_row_count and self.classes is not None and len(self.classes) == row_count:
            raise ValueError(f"Each class of {self.name} has a single row, so no row can be held out for testing.")
        return test_row_count

    def _hash_data(self) -> str:
        """Return the SHA-256 of the classes and rows. It is stored, so the order of the arrays must not change."""
        fold_arrays = [
            array
            for fold in self.predefined_folds
            for array in (fold.X_train, fold.y_train, fold.X_test, fold.y_test, fold.X_val, fold.y_val)
            if array is not None
        ]
        digest = hashlib.sha256(repr(None if self.classes is None else self.classes.tolist()).encode())
        for array in fold_arrays or [self.X, self.y]:
            canonical = np.where(np.isnan(array), np.nan, array)  # Give every NaN the same bit pattern.
            digest.update(repr(array.shape).encode())
            digest.update(np.ascontiguousarray(canonical, "<f8").data)
        return digest.hexdigest()


def _hash_splitters(splitters: Iterable[Splitter]) -> str:
    """Return the SHA-256 of the group codes and time ranks. It is stored, so its definition must not change."""
    digest = hashlib.sha256()
    for splitter in splitters:
        time_ranks = None if splitter.times is None else np.unique(splitter.times, return_inverse=True)[1]
        for codes in splitter.groups, time_ranks:
            digest.update(b"none" if codes is None else np.ascontiguousarray(codes, "<i8").data)
    return digest.hexdigest()


def _collect_classes(dataset: Dataset) -> np.ndarray:
    """Return the sorted labels of all training, test and validation rows."""
    training_labels = [fold.y_train for fold in dataset.folds] or [dataset.y]
    held_out_labels = [y for fold in dataset.folds for y in (fold.y_test, fold.y_val) if y is not None]
    return np.unique(np.concatenate([*map(find_classes, training_labels), *held_out_labels]))
