"""Read input rows for a fitted model, using the schema of its training file."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from nbperc.tables.schema import Schema
from nbperc.tables.sheet import Dialect, Sheet


def attach_schema(model: Any, schema: Schema) -> None:
    if len(schema.features) != model.n_features_in_:
        raise ValueError(f"The table has {len(schema.features)} inputs, but the model has {model.n_features_in_}.")
    model.schema_ = schema
    if schema.has_header:
        model.feature_names_in_ = np.array(schema.features, object)


def get_attached_schema(model: Any) -> Schema | None:
    """Return the attached schema, or None if there is none or the model was since refitted to other columns."""
    schema = getattr(model, "schema_", None)
    if schema is None or len(schema.features) != model.n_features_in_:
        return None
    feature_names = getattr(model, "feature_names_in_", None)
    is_current = not schema.has_header if feature_names is None else list(feature_names) == schema.features
    return schema if is_current else None


def get_schema(model: Any) -> Schema:
    """Return the attached schema, or an all-numeric one built from the model's feature names or feature count."""
    if schema := get_attached_schema(model):
        return schema
    has_header = hasattr(model, "feature_names_in_")
    names = list(model.feature_names_in_) if has_header else [f"x{index + 1}" for index in range(model.n_features_in_)]
    output_count = 1 if hasattr(model, "classes_") else len(model.intercepts_[-1])
    targets = ["prediction"] if output_count == 1 else [f"prediction{index + 1}" for index in range(output_count)]
    return Schema.from_numeric_columns(names, targets, has_header)


def read_model_sheet(model: Any, path: str | Path, dialect: dict[str, Any], text_columns: Sequence[str] = ()) -> Sheet:
    options = replace(Dialect.from_options(**dialect), text_columns=tuple(text_columns))
    return get_schema(model).read_sheet(path, options)


def extract_inputs(sheet: Sheet, model: Any, notes: list[str]) -> NDArray | pd.DataFrame:
    """Encode the sheet's input columns for `model`, appending any notices to `notes`."""
    schema = get_schema(model)
    columns = schema.match_columns(sheet, notes, include_targets=False)
    if not model.scale:
        schema.reject_missing_values(columns)
    X = schema.encode_inputs(columns, notes)
    return pd.DataFrame(X, columns=model.feature_names_in_, copy=False) if hasattr(model, "feature_names_in_") else X


def read_inputs(path: str | Path, model: Any, **dialect: Any) -> NDArray | pd.DataFrame:
    """Read a file's rows as input for `model.predict`.

    Columns are matched by name, and the training file's categories are applied.

    Parameters
    ----------
    path : str or Path
        The file to read.
    model : estimator
        A fitted nbperc estimator.
    **dialect
        `sheet`, `header`, `delimiter`, `decimal` and `encoding`, as for `read_table`.

    Returns
    -------
    ndarray or DataFrame of shape (n_rows, n_features)
        A DataFrame if the model has `feature_names_in_`. Missing values and unseen categories are NaN.

    Warns
    -----
    UserWarning
        For missing values and for categories unseen in training.
    """
    notes: list[str] = []
    inputs = extract_inputs(read_model_sheet(model, path, dialect), model, notes)
    for note in notes:
        warnings.warn(note, stacklevel=2)
    return inputs
