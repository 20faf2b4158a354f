"""`Dataset`, and the named data sets with their default network parameters."""

import numbers
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import resources
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np
lazy import pandas as pd
lazy from sklearn import datasets

from nbperc.data import generated
from nbperc.data.openml import OPENML_PREFIX, fetch_openml_fields
from nbperc.data.standard import GENERATED_PROBLEMS, SUITES
from nbperc.errors import format_unknown_name
from nbperc.kernels.arrays import Array
lazy from nbperc.preprocessing.grouping import encode_groups
lazy from nbperc.preprocessing.splitting import get_index_times
lazy from nbperc.tables import Table

Task = Literal["classification", "regression"]


@dataclass(frozen=True, eq=False)
class Fold:
    """One fixed split of a data set.

    The features may differ between folds, for example if they were selected on each fold's training rows.

    Parameters
    ----------
    X_train, y_train : array-like
        The training inputs, of shape (n_rows, n_features), and their targets.
    X_test, y_test : array-like
        The test inputs and targets.
    X_val, y_val : array-like, optional
        The validation inputs and targets. Specify both or neither.
    """

    X_train: Any
    y_train: Any
    X_test: Any
    y_test: Any
    X_val: Any = None
    y_val: Any = None

    def validate(self, name: str, task: Task) -> Fold:
        """Return a copy with validated arrays. `name` identifies the data set in error messages."""
        if (self.X_val is None) != (self.y_val is None):
            raise ValueError(f"{name} needs both X_val and y_val, or neither.")
        X_train, y_train = _validate_examples(f"The training part of {name}", self.X_train, self.y_train, task)
        held_out = {"test": (self.X_test, self.y_test)}
        if self.X_val is not None:
            held_out["validation"] = self.X_val, self.y_val
        arrays = [X_train, y_train]
        for part, examples in held_out.items():
            X, y = _validate_examples(f"The {part} part of {name}", *examples, task)
            if (X.shape[1], y.shape[1:]) != (X_train.shape[1], y_train.shape[1:]):
                raise ValueError(
                    f"The {part} part of {name} has {X.shape[1]} inputs and {y[0].size} targets, "
                    f"but the training part has {X_train.shape[1]} and {y_train[0].size}."
                )
            if (y.dtype.kind == "U") != (y_train.dtype.kind == "U"):
                raise ValueError(f"The {part} and training labels of {name} must be all text or all numbers.")
            arrays += X, y
        return Fold(*arrays)


@dataclass(frozen=True)
class Attachment:
    """A file that is written to a study's output directory. The report embeds a PNG and links any other type.

    Parameters
    ----------
    name : str
        The file name, without a directory.
    content : bytes
        The file's content.
    caption : str
        The caption in the report.
    """

    name: str
    content: bytes
    caption: str = ""

    def __post_init__(self) -> None:
        if not re.fullmatch(r"\w[\w.\-]*", self.name):
            raise ValueError(f"Attachment name must be a plain file name; got {self.name!r}.")


@dataclass(frozen=True, eq=False)
class Dataset:
    """Data for `compare`: either `Dataset(name, X, y, task)` or `Dataset(name, task=task, folds=[Fold(...)])`.

    Parameters
    ----------
    name : str
        The name in the report.
    X, y : array-like
        The inputs, of shape (n_rows, n_features), and the targets. Each seed splits them differently.
    task : {"classification", "regression"}
        Required.
    network : mapping
        Default estimator parameters for this data set.
    test_size : float or int
        The fraction or the number of test rows.
    folds : sequence of Fold
        Fixed splits that are used for every seed. `X` and `y` are then set to the first fold's training rows.
    notes : sequence of str
        Sentences for the report.
    attachments : sequence of Attachment
        Files for the report.
    groups : array-like of shape (n_rows,), optional
        A label for each row. Rows with the same label stay on one side of every split. With a single fold,
        `groups` and `times` describe its training rows.
    times : array-like of shape (n_rows,), optional
        A number or a datetime for each row. If they are in order, the test rows are the latest. The default is the
        time index of a DataFrame `X`.
    source_paths : sequence of path
        The files that the data were read from. A study refuses to overwrite them.
    positive : label, optional
        The positive class of the sensitivity, the specificity and, with two classes, F1. The default is the rarer of
        two classes; with more classes, each metric is a mean over the classes.

    Raises
    ------
    ValueError
        If `task` is unknown, the shapes are inconsistent, a value is infinite, or a target or a group is missing.
    """

    name: str
    X: Any = None
    y: Any = None
    task: Task = None  # type: ignore[assignment]
    network: Mapping[str, Any] = field(default_factory=dict)
    test_size: float = 0.2
    folds: Sequence[Fold] = ()
    notes: Sequence[str] = ()
    attachments: Sequence[Attachment] = ()
    groups: Any = None
    times: Any = None
    source_paths: Sequence[Path] = ()
    positive: Any = None

    def __post_init__(self) -> None:
        if self.task not in get_args(Task):
            raise ValueError(format_unknown_name("task", self.task, get_args(Task)))
        folds = tuple(fold.validate(self.name, self.task) for fold in self.folds)
        if folds:
            X, y = folds[0].X_train, folds[0].y_train
        else:
            X, y = _validate_examples(self.name, self.X, self.y, self.task)
        if len(folds) > 1 and (self.groups is not None or self.times is not None):
            raise ValueError(
                f"{self.name} has several folds, so groups and times cannot be set. Use X_val in each Fold."
            )
        groups = None if self.groups is None else _validate_groups(self.name, self.groups, len(X))
        times = None if self.times is None else _validate_times(self.name, self.times, len(X))
        inputs = self.folds[0].X_train if len(folds) == 1 else self.X
        if times is None and len(folds) <= 1 and hasattr(inputs, "index"):
            times = get_index_times(inputs)
        source_paths = tuple(Path(path).expanduser().absolute() for path in self.source_paths)
        # The dataclass is frozen.
        vars(self).update(
            name=str(self.name), X=X, y=y, folds=folds, groups=groups, times=times, source_paths=source_paths
        )


def _validate_groups(name: str, groups: Any, row_count: int) -> Array:
    """Return the labels as an array."""
    try:
        encode_groups(groups, row_count)
    except ValueError as error:
        raise ValueError(f"In {name}, {error}") from error
    return np.asarray(groups, object if isinstance(groups, list | tuple) else None)


def _validate_times(name: str, times: Any, row_count: int) -> Array:
    """Return numbers, datetimes, durations or ISO 8601 strings as floats, with NaN for a missing time."""
    if (shape := np.shape(times)) != (row_count,):
        raise ValueError(f"In {name}, times must have one value for each of the {row_count:,} rows; got shape {shape}.")
    index = pd.Index(times)
    try:
        if index.inferred_type in ("string", "date", "datetime"):
            index = pd.to_datetime(index, format="ISO8601", utc=True)
        values = get_index_times(pd.DataFrame(index=index))
        values = _to_float_array(index) if values is None else values
    except (TypeError, ValueError) as error:
        raise ValueError(f"In {name}, times must be numbers, datetimes or ISO 8601 strings.") from error
    if np.isinf(values).any() or np.isnan(values).all():
        raise ValueError(f"In {name}, times must be finite, and not all missing.")
    return values


def _to_float_array(values: Any) -> Array:
    """Convert to float64, with NaN for None, `pandas.NA` and masked values."""
    array = np.ma.asarray(values)
    if array.dtype == object:
        array = np.ma.where(pd.isna(array), np.nan, array)
    return np.asarray(np.ma.filled(array.astype(np.float64, copy=False), np.nan), order="C")


def _validate_examples(name: str, X: Any, y: Any, task: Task) -> tuple[Array, Array]:
    if hasattr(X, "toarray"):
        raise ValueError(f"{name} has a sparse X, but a comparison needs a dense one. Pass X.toarray().")
    if np.ma.is_masked(y):
        raise ValueError(f"{name} has a row without a target.")
    label_dtype = None if hasattr(y, "dtype") else object  # In a list of strings, NaN must not become "nan".
    try:
        X = _to_float_array(X)
        y = _to_float_array(y) if task == "regression" else np.asarray(y, label_dtype)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} has an input, or a regression target, that is not a number: {error}") from error
    if X.ndim != 2 or y.ndim not in (1, 2) or len(X) != len(y) or not X.size:
        raise ValueError(f"{name} needs a non-empty 2-D X and one y per row; got shapes {X.shape} and {y.shape}.")
    if y.dtype == object:
        if not all(isinstance(label, str | numbers.Real | np.bool_) and label == label for label in y.flat):
            raise ValueError(f"{name} has a row without a target.")
        y = np.array(y.tolist())
    if np.isinf(X).any() or (y.dtype.kind == "f" and not np.isfinite(y).all()):
        raise ValueError(f"{name} has an infinite value, or a row without a target.")
    y = y[:, 0] if y.shape[1:] == (1,) else y
    if task == "classification" and y.ndim > 1:
        raise ValueError(f"{name} needs one column of labels; got {y.shape[1]}.")
    return X, y


def _load_bundled(name: str, hidden_units: int, task: Task = "classification", test_size: float = 0.2) -> Dataset:
    with resources.files("nbperc.data").joinpath("bundle", f"{name}.csv").open("rb") as file:
        # Read as strings, because NumPy converts them to floats with correct rounding.
        frame = pd.read_csv(file, dtype=object).drop(columns="id", errors="ignore")
    X = np.array(frame.iloc[:, :-1], np.float64, order="C")
    y = np.array(frame.iloc[:, -1].tolist())
    return Dataset(name, X, y, task, {"hidden_layer_sizes": (hidden_units,)}, test_size)


def _load_from_sklearn(name: str, hidden_units: int) -> Dataset:
    X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    return Dataset(name, X, y, "classification", {"hidden_layer_sizes": (hidden_units,)})


def _make_synthetic(
    name: str,
    examples: tuple[Array, Array],
    hidden_layer_sizes: tuple[int, ...],
    target_loss: float,
    task: Task = "classification",
    **parameters: Any,
) -> Dataset:
    network = {"hidden_layer_sizes": hidden_layer_sizes, "target_loss": target_loss, **parameters}
    return Dataset(name, *examples, task, network, test_size=0)


def _make_parity(name: str, bit_count: int = 3) -> Dataset:
    if not 2 <= bit_count <= 20:
        raise ValueError(f"parity takes from 2 to 20 bits, not {bit_count}.")
    return _make_synthetic(name, generated.make_parity(bit_count), (10, 10), 0.001, activation="tanh")


def _make_encoder(name: str, input_count: int = 10, hidden_units: int = 5) -> Dataset:
    if not 3 <= input_count <= 1024:
        raise ValueError(f"An encoder takes from 3 to 1024 inputs, not {input_count}.")
    # Below this MSE, every output is within 0.4 of its target, which is the classic success criterion.
    target_loss = 0.4**2 / input_count**2
    return _make_synthetic(name, generated.make_encoder(input_count), (hidden_units,), target_loss, scale=False)


def _make_generated(name: str) -> Dataset:
    problem = GENERATED_PROBLEMS[name]
    X, y = problem.make_examples()
    network = {"hidden_layer_sizes": problem.hidden_layer_sizes, "activation": problem.activation}
    times = np.arange(len(X)) if problem.is_time_series else None
    return Dataset(name, X, y, problem.task, network, problem.test_size, times=times)


DATASETS: dict[str, Callable[[str], Dataset]] = {
    "cancer": lambda name: _load_bundled(name, hidden_units=8, test_size=99),
    "sonar": lambda name: _load_bundled(name, hidden_units=12),
    "ionosphere": lambda name: _load_bundled(name, hidden_units=8),
    "concrete": lambda name: _load_bundled(name, hidden_units=8, task="regression"),
    "iris": lambda name: _load_from_sklearn(name, hidden_units=4),
    "wine": lambda name: _load_from_sklearn(name, hidden_units=4),
    "digits": lambda name: _load_from_sklearn(name, hidden_units=16),
    "xor": lambda name: _make_synthetic(name, generated.make_parity(2), (2,), target_loss=0.001),
    "parity": _make_parity,
    "encoder": _make_encoder,
    "two-spirals": lambda name: _make_synthetic(
        name, generated.make_two_spirals(), (20, 20), target_loss=0.4**2 / 194, activation="tanh"
    ),
    "sine": lambda name: _make_synthetic(
        name, generated.make_sine(), (5,), target_loss=0.002, task="regression", activation="tanh"
    ),
    **dict.fromkeys(GENERATED_PROBLEMS, _make_generated),
}
PARAMETERISED_NAMES = "parity-BITS", "encoder-INPUTS-HIDDEN", f"{OPENML_PREFIX}ID"


def get_dataset(name: str) -> Dataset:
    if match := re.fullmatch(r"parity-(\d+)", name):
        return _make_parity(name, int(match[1]))
    if match := re.fullmatch(r"encoder-(\d+)-(\d+)(?:-\1)?", name):
        return _make_encoder(name, int(match[1]), int(match[2]))
    if name.startswith(OPENML_PREFIX):
        return Dataset(name, **fetch_openml_fields(name))
    if name in SUITES:
        raise ValueError(
            f"{name} is a suite, which only a comparison accepts. Select one of {', '.join(SUITES[name])}."
        )
    if name not in DATASETS:
        raise ValueError(format_unknown_name("data set", name, [*DATASETS, *SUITES]))
    return DATASETS[name](name)


def table_to_dataset(name: str, table: Table, test: Table | None = None) -> Dataset:
    """Convert a table. It has one fixed fold if `test` is specified or the file defines a split."""
    groups, times = table.groups, table.times
    paths = [Path(source.label) for source in (table, test) if source is not None]
    if test is None and table.parts is None:
        return Dataset(name, table.X, table.y, table.task, groups=groups, times=times, source_paths=paths)
    if test is not None:
        fold = Fold(*table, *test)
    elif table.parts is not None:
        training_set, validation_set, test_set = ((table.X[rows], table.y[rows]) for rows in table.parts)
        fold = Fold(*training_set, *test_set, *(validation_set if len(validation_set[0]) else ()))
        groups, times = (None if values is None else values[table.parts[0]] for values in (groups, times))
    return Dataset(name, task=table.task, folds=[fold], groups=groups, times=times, source_paths=paths)


def load_dataset(name: str) -> tuple[Array, Array]:
    """Load a named data set.

    Parameters
    ----------
    name : str
        One of the names that `nbperc list` shows, or "openml:ID" to download a data set from OpenML.

    Returns
    -------
    X : ndarray of shape (n_rows, n_features)
        The inputs, with NaN for missing values.
    y : ndarray of shape (n_rows,)
        The labels or regression targets.
    """
    dataset = get_dataset(name)
    return dataset.X, dataset.y
