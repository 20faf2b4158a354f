"""Validation of the estimators' inputs, with a fast path around scikit-learn's for plain numeric data."""

import contextlib
import math
import numbers
from collections.abc import Iterator
from typing import Any

import numpy as np
lazy import pandas as pd
lazy from scipy import sparse
lazy from sklearn.utils import check_random_state, check_X_y
lazy from sklearn.utils.validation import validate_data

from nbperc.kernels.arrays import Array, dot

_FLOAT_DTYPES = np.float64, np.float32
_SKLEARN_OPTIONS: dict[str, Any] = {"dtype": _FLOAT_DTYPES, "ensure_all_finite": False}


def resolve_seed(random_state: Any) -> int:
    """Return an integer seed: `random_state` itself, or a draw from it."""
    if isinstance(random_state, (int, numbers.Integral)):
        if int(random_state) < 0:
            raise ValueError(f"random_state cannot be negative, and is {random_state}.")
        return int(random_state)
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**32))
    return int(check_random_state(random_state).randint(2**32, dtype=np.int64))


def validate_inputs(estimator: Any, X: Any, accept_sparse: bool = False) -> Any:
    """Validate X for a fitted estimator. A numeric array, DataFrame or CSR matrix is returned unconverted."""
    X = _convert_numeric_list(X)
    if _is_plain_numeric(X, accept_sparse) and _has_fitted_columns(estimator, X):
        return X
    with _adapt_to_sklearn(X) as (X, _):
        return validate_data(estimator, X, reset=False, accept_sparse=accept_sparse and "csr", **_SKLEARN_OPTIONS)


def validate_examples(
    estimator: Any, X: Any, y: Any, reset: bool, is_classifier: bool, accept_sparse: bool = False
) -> tuple[Any, Array]:
    """Return X as floats in any memory layout, and y. With `reset`, record X's columns on the estimator."""
    options = _SKLEARN_OPTIONS | {"accept_sparse": accept_sparse and "csr"}
    options |= {"multi_output": not is_classifier, "y_numeric": not is_classifier}
    X = _convert_numeric_list(X)
    if y is None or not _is_plain_numeric(X, accept_sparse) or not (reset or _has_fitted_columns(estimator, X)):
        with _adapt_to_sklearn(X, y) as (X, y):
            return validate_data(estimator, X, y, reset=reset, **options)
    if reset:
        vars(estimator).pop("feature_names_in_", None)
        estimator.n_features_in_ = X.shape[1]
        if names := _get_column_names(X):
            estimator.feature_names_in_ = np.array(names, object)
    X = to_float_array(X)
    targets = y.to_numpy() if type(y) in (pd.Series, pd.DataFrame) else _convert_numeric_list(y)
    dtype_kinds, ndims = ("biuU", (1,)) if is_classifier else ("fiub", (1, 2))
    is_plain = type(targets) is np.ndarray and targets.dtype.kind in dtype_kinds and targets.ndim in ndims
    if is_plain and targets.size and len(targets) == X.shape[0]:
        return X, targets
    with _adapt_to_sklearn(X, y) as (X, y):
        return check_X_y(X, y, estimator=estimator, **options)


def to_float_array(X: Any) -> Any:
    """Convert to floats. float64 and float32 are not copied, unless a DataFrame stores them in several blocks."""
    if isinstance(X, pd.DataFrame):
        return X.to_numpy(np.float64)
    return X if X.dtype in _FLOAT_DTYPES else X.astype(np.float64)


def _convert_numeric_list(values: Any) -> Any:
    """Return a list of numbers as an array, and anything else unchanged."""
    if type(values) is list:
        with contextlib.suppress(ValueError):  # Raised for ragged rows.
            if (array := np.array(values)).dtype.kind in "fiub":
                return array
    return values


def _is_plain_numeric(X: Any, accept_sparse: bool) -> bool:
    """Return whether X can skip scikit-learn's validation, which takes longer than a small fit or prediction."""
    if type(X) is np.ndarray:
        return X.ndim == 2 and X.size > 0 and X.dtype.kind in "fiub"
    if type(X) is pd.DataFrame:
        dtypes = set(X.dtypes.to_numpy())
        if not (X.columns.is_unique and set(map(type, X.columns.tolist())) in ({str}, {int})):
            return False
    elif accept_sparse and sparse.issparse(X) and X.format == "csr":
        dtypes = {X.dtype}
    else:
        return False
    is_numeric = all(isinstance(dtype, np.dtype) and dtype.kind in "fiub" for dtype in dtypes)
    return X.ndim == 2 and all(X.shape) and is_numeric


def _get_column_names(X: Any) -> list[str]:
    names = X.columns.tolist() if isinstance(X, pd.DataFrame) else []
    return names if names and isinstance(names[0], str) else []


def _has_fitted_columns(estimator: Any, X: Any) -> bool:
    fitted_names = list(getattr(estimator, "feature_names_in_", ()))
    return X.shape[1] == estimator.n_features_in_ and _get_column_names(X) == fitted_names


@contextlib.contextmanager
def _adapt_to_sklearn(X: Any, y: Any = None) -> Iterator[tuple[Any, Any]]:
    """Wrap scikit-learn's validation, which ignores masks, accepts missing labels, and names no column in errors."""
    if np.ma.isMaskedArray(X):
        X = np.ma.filled(X.astype(np.float64), np.nan)
    if hasattr(getattr(y, "dtype", None), "numpy_dtype") and not pd.isna(y).any():
        y = y.to_numpy(y.dtype.numpy_dtype)  # scikit-learn would convert pandas' nullable labels to floats.
    has_object_targets = y is not None and getattr(getattr(y, "dtype", None), "kind", "O") not in "biufU"
    if np.ma.is_masked(y) or (has_object_targets and np.any(pd.isna(np.asarray(y, object)))):
        raise ValueError("y contains NaN or another missing value. Drop the rows that have no target.")
    try:
        yield X, y
    except (TypeError, ValueError) as error:
        for name, column in X.items() if isinstance(X, pd.DataFrame) else ():
            if column.dtype.kind in "Mm" or (pd.to_numeric(column, errors="coerce").isna() & column.notna()).any():
                raise ValueError(f"The column {name!r} holds text or dates. Encode it as numbers.") from error
        raise


def has_finite_norm(X: Array) -> bool:
    """Return False if X has NaN, infinity or a value whose square overflows. This takes one pass."""
    values = X.ravel("K")
    return math.isfinite(dot(values, values))


def validate_finite_values(X: Array, allow_nan: bool) -> bool:
    """Raise ValueError for infinity, and for NaN unless `allow_nan`. Return whether X has a finite norm."""
    if has_finite_norm(X):
        return True
    if np.isinf(X).any():
        row, column = np.argwhere(np.isinf(X))[0]
        raise ValueError(f"X contains infinity, first in row {row}, column {column}. Use NaN for a missing value.")
    if not allow_nan and np.isnan(X.min()):
        row, column = np.argwhere(np.isnan(X))[0]
        raise ValueError(
            f"X contains NaN, first in row {row}, column {column}. Only scale=True or 'minmax' imputes missing values."
        )
    return False


class RestoreOnError:
    """A context that restores the estimator's attributes if its block raises."""

    def __init__(self, estimator: object) -> None:
        self._attributes = vars(estimator)

    def __enter__(self) -> None:
        self._saved_attributes = self._attributes.copy()

    def __exit__(self, error_type: type | None, *_: object) -> None:
        if error_type:
            self._attributes.clear()
            self._attributes.update(self._saved_attributes)
