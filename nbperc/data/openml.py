"""Data sets from OpenML, downloaded and cached by scikit-learn."""

import re
import warnings
from typing import Any
lazy from http.client import HTTPException

import numpy as np
lazy import pandas as pd
lazy from sklearn import datasets

from nbperc.kernels.arrays import Array
from nbperc.utils.formatting import format_count, format_list
lazy from nbperc.tables import limits

OPENML_PREFIX = "openml:"


def fetch_openml_fields(name: str) -> dict[str, Any]:
    """Return the `X`, `y`, `task` and `notes` of the data set named "openml:ID", as arguments of `Dataset`.

    Raises
    ------
    ConnectionError
        If the data set is not cached and the download fails.
    ValueError
        If the ID is invalid or unknown, or the data set has no usable inputs or target.
    """
    bunch = _download_dataset(name)
    if bunch.target is None:
        raise ValueError(f"{name} has no default target. Download it as a file, and select a column with --target.")
    targets = pd.DataFrame(bunch.target)
    is_regression = all(dtype.kind in "fiu" for dtype in targets.dtypes)
    notes = [f"{name} is OpenML's data set {bunch.details['name']}, version {bunch.details['version']}."]
    if hasattr(bunch.data, "toarray"):
        limits.check_shape(name, *bunch.data.shape)
        X = bunch.data.toarray()
    else:
        X = _encode_inputs(name, bunch.data, notes)
    has_target = targets.notna().all(axis=1).to_numpy()
    if not has_target.all():
        notes.append(f"Excluded {format_count(int((~has_target).sum()), 'row')} of {name} without a target.")
    y = targets[has_target].to_numpy(np.float64 if is_regression else object)
    return {"X": X[has_target], "y": y, "task": "regression" if is_regression else "classification", "notes": notes}


def _download_dataset(name: str) -> Any:
    if not (match := re.fullmatch(rf"{OPENML_PREFIX}([1-9][0-9]*)", name)):
        raise ValueError(f"An OpenML data set is selected by its positive integer ID, as in openml:61; got {name!r}.")
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "A network error occurred|Invalid cache")
            return datasets.fetch_openml(data_id=int(match[1]), n_retries=1)
    except (OSError, HTTPException) as error:
        if getattr(error, "errno", None) and error.filename:  # type: ignore[union-attr]
            raise  # The cache directory is the cause, not the network.
        raise ConnectionError(
            f"Cannot download {name} from openml.org: {getattr(error, 'reason', error)}. Check the network "
            "connection, or pass a local file. After one download, scikit-learn's cache works offline."
        ) from error
    except ValueError as error:
        raise ValueError(f"Cannot load {name}: {error}") from error


def _encode_inputs(name: str, frame: pd.DataFrame, notes: list[str]) -> Array:
    """Return the numeric columns, and one column per declared category. A missing category is NaN in all of them."""
    usable = frame.select_dtypes(["number", "bool", "category"])
    if text_names := [column_name for column_name in frame if column_name not in usable]:
        notes.append(f"Excluded the text columns of {name}: {format_list(text_names)}.")
    if usable.columns.empty:
        raise ValueError(f"{name} has no numeric or categorical input.")
    widths = [len(dtype.categories) if dtype == "category" else 1 for dtype in usable.dtypes]
    limits.check_shape(name, len(usable), sum(widths))
    blocks = []
    for (_, column), width in zip(usable.items(), widths, strict=True):
        if column.dtype == "category":
            codes = column.cat.codes.to_numpy()[:, None]
            blocks.append(np.where(codes < 0, np.nan, codes == np.arange(width)))
        else:
            blocks.append(column.to_numpy(np.float64, na_value=np.nan)[:, None])
    return np.hstack(blocks)
