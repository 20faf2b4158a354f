"""CSV output in UTF-8. Numbers keep every digit, and no cell runs as a spreadsheet formula."""

import csv
import io
from collections.abc import Iterable
from typing import Any

lazy import numpy as np
lazy import pandas as pd

from nbperc.utils.escaping import escape_csv


def encode_csv_rows(rows: Iterable[Iterable[Any]]) -> bytes:
    """Return rows of Python values as CSV. None and NaN become empty cells."""
    return _write_rows(map(_to_cell, row) for row in rows)


def as_csv(table: pd.DataFrame) -> bytes:
    """Return a DataFrame as CSV, with a header and without the index.

    Parameters
    ----------
    table : DataFrame
        Missing values become empty cells. Text that a spreadsheet would run as a formula gets a leading apostrophe.

    Returns
    -------
    bytes
        UTF-8 text with full-precision numbers.
    """
    columns = [_convert_column(column) for _, column in table.items()]
    return encode_csv_rows([map(str, table.columns)]) + _write_rows(zip(*columns, strict=True))


def _to_cell(value: Any) -> Any:
    if isinstance(value, str):
        return escape_csv(value)
    return value if value == value else None


def _convert_column(column: pd.Series) -> list:
    """Convert a whole column to cells, escaping each distinct text once."""
    if column.dtype.kind in "biuf":
        return column.to_numpy(object, na_value=None).tolist()
    codes, distinct = pd.factorize(column)
    return np.array([*(_to_cell(str(value)) for value in distinct), None], object)[codes].tolist()


def _write_rows(rows: Iterable[Iterable[Any]]) -> bytes:
    # DataFrame.to_csv takes a third longer to format numbers.
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows(rows)
    return text.getvalue().encode()
