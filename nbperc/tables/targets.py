"""Convert target columns to `y`."""

import numpy as np
from numpy.typing import NDArray

from nbperc.tables import limits, roles
from nbperc.tables.column import Column
from nbperc.tables.names import NameIndex
from nbperc.tables.sheet import Task
from nbperc.utils.formatting import format_count, format_list, quote_text

_MAX_INFERRED_CODES = 20
_MAX_FIXED_WIDTH_LABEL_LENGTH = 64


def collect_categories(column: Column, hint: str, notes: list[str]) -> list[str]:
    """Return the column's sorted categories. If there are too many, raise a ValueError that ends with `hint`."""
    # Test the raw count first, because cleaning a million strings takes seconds.
    count = column.distinct_count if column.distinct_count > 10 * limits.MAX_CATEGORIES else len(column.categorical[1])
    if count > limits.MAX_CATEGORIES:
        raise ValueError(
            f"{quote_text(column.name)} in {column.source.label} has {count:,} different values, "
            f"and the limit for categories is {limits.MAX_CATEGORIES:,}. {hint}"
        )
    categories = column.categorical[1]
    if near_duplicates := NameIndex(categories).find_near_duplicates():
        notes.append(
            f"{quote_text(column.name)} has near-duplicate values, treated as distinct: {format_list(near_duplicates)}."
        )
    return categories


def has_zero_padded_labels(column: Column, task: str | None) -> bool:
    """Return whether the column has labels such as 01 and 02, whose padding would be lost in numbers."""
    max_count = limits.MAX_CATEGORIES if task else _MAX_INFERRED_CODES
    if column.cells.dtype != object or column.distinct_count > max_count:
        return False
    labels = column.categorical[1]
    return all(map(str.isdecimal, labels)) and any(label.startswith("0") and label != "0" for label in labels)


def find_rows_with_targets(targets: list[Column], has_text_labels: bool, notes: list[str]) -> NDArray:
    """Return a mask of the rows in which no target is missing."""
    if has_text_labels:
        collect_categories(targets[0], "Select another column with --target.", notes)
        mask = targets[0].categorical[0] >= 0
    elif len(targets) > 1 and (text_names := [column.name for column in targets if column.is_text]):
        raise ValueError(
            f"Multiple targets must all be numeric, but {format_list(text_names)} holds text. Fit one at a time."
        )
    else:
        mask = ~np.any([np.isnan(column.numbers) for column in targets], axis=0)
    if not mask.any():
        names = format_list(column.name for column in targets)
        raise ValueError(f"No row of {targets[0].source.label} has a value for {names}.")
    if not mask.all():
        first_row = targets[0].row_numbers[mask.argmin()]
        notes.append(f"Excluded {format_count(int((~mask).sum()), 'row')} without a target, first row {first_row}.")
    return mask


def encode_targets(targets: list[Column], task: Task, has_text_labels: bool, has_header: bool) -> NDArray:
    """Return `y`: labels for classification, or numbers of shape (n_rows,) or (n_rows, n_targets) for regression."""
    if has_text_labels:
        codes, labels = targets[0].categorical
        # Fixed-width strings sort and compare faster, but pad every row to the longest label.
        dtype = str if max(map(len, labels)) <= _MAX_FIXED_WIDTH_LABEL_LENGTH else object
        return np.array(labels, dtype)[codes]
    values = np.column_stack([column.numbers for column in targets])
    if task == "regression":
        return values if len(targets) > 1 else values[:, 0]
    if len(targets) > 1:
        if not roles.is_one_hot(targets):
            raise ValueError("For classification, multiple targets need a single 1 in each row. Use --task regression.")
        class_indices = values.argmax(axis=1)
        return np.array([column.name for column in targets])[class_indices] if has_header else class_indices
    collect_categories(targets[0], "Use --task regression.", [])
    if (values % 1).any() or np.abs(values).max() >= 2**53:  # scikit-learn rejects non-integer numeric labels.
        return encode_targets(targets, task, has_text_labels=True, has_header=has_header)
    return values[:, 0].astype(np.int64)
