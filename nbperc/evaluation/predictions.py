"""A fitted model's predictions for the rows of a file."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier

from nbperc.tables import roles
from nbperc.tables.cells import format_cell
from nbperc.tables.column import Column
from nbperc.tables.model_inputs import extract_inputs, get_schema, read_model_sheet
from nbperc.utils.formatting import format_count


def predict_file(
    model: Any,
    path: Path,
    dialect: dict[str, Any],
    include_probabilities: bool,
    included_columns: list[str] | None,
    notes: list[str],
) -> pd.DataFrame:
    """Return one row per data row of the file: the `included_columns`, the predictions, and any probabilities.

    Messages about parsing and imputation are appended to `notes`.
    """
    if include_probabilities and not hasattr(model, "predict_proba"):
        model_type = "a perceptron" if is_classifier(model) else "a regressor"
        raise ValueError(f"--proba requires a network classifier, but this model is {model_type}.")
    sheet = read_model_sheet(model, path, dialect, included_columns or ())
    notes += [f"Read {sheet.label}: {format_count(len(sheet), 'row')}.", *sheet.notes]
    row_numbers = sheet.columns[0].row_numbers
    if (discontinuities := np.flatnonzero(np.diff(row_numbers) > 1)).size:
        notes.append(
            "Blank lines and comments have no prediction, "
            f"so output and input row numbers differ from row {row_numbers[discontinuities[0]] + 1}."
        )
    columns = [(column.name, _copy_cells(column)) for column in roles.select_columns(sheet, included_columns)]
    included_names = {name for name, _ in columns}

    X = extract_inputs(sheet, model, notes)
    predictions = model.predict(X).reshape(len(sheet), -1)
    targets = get_schema(model).targets
    target_names = targets if len(targets) == predictions.shape[1] else ["class"]
    for name, values in zip(target_names, predictions.T, strict=True):
        columns.append((f"predicted {name}" if name in included_names else name, values))
    if include_probabilities:
        columns += zip((f"p({label})" for label in model.classes_), model.predict_proba(X).T, strict=True)
    header, column_values = zip(*columns, strict=True)
    return pd.DataFrame(dict(enumerate(column_values))).set_axis(header, axis=1)  # The header may have duplicates.


def _copy_cells(column: Column) -> np.ndarray:
    if column.cells.dtype.kind in "iu":  # Conversion to float would round long identifiers.
        return column.cells
    return np.array([format_cell(cell) for cell in column.cells.tolist()], object)
