"""The split of a table into training, validation and test subsets."""

import itertools
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from nbperc.kernels.arrays import Array
from nbperc.preprocessing.grouping import count_test_copies
from nbperc.preprocessing.splitting import Splitter, count_held_out_rows
from nbperc.tables import Table
from nbperc.tables.schema import Schema
from nbperc.utils.formatting import format_count

_DEFAULT_HOLDOUT_FRACTION = 0.15  # For each of the validation and test subsets, as in MATLAB.
_MIN_ROWS_FOR_DEFAULT_HOLDOUT = 20
_SUBSET_NAMES = "training", "validation", "test"
_MAX_COPIED_CELLS = 2**24  # 128 MB. A larger matrix is reordered in blocks of this size.


class Subset(NamedTuple):
    X: Array
    y: Array


@dataclass(frozen=True)
class HoldoutSplit:
    subsets: dict[str, Subset]  # "training", and "validation" and "test" unless they are empty.
    schema: Schema
    is_classification: bool
    description: str  # Sentences for the report.
    # The estimator's `split` and `groups`, with which it divides the training rows in the same way.
    inner_split: str
    training_groups: Array | None


def split_table(
    table: Table,
    test_table: Table | None,
    test_size: float | None,
    validation_size: float | None,
    seed: int,
    split: str = "auto",
    overwrite_table: bool = False,
) -> HoldoutSplit:
    """Split `table`, unless its file format predefines the subsets.

    `test_size` and `validation_size` are fractions of the table's rows, or row counts. The test rows depend on `seed`
    and not on the learner. `overwrite_table` saves a copy of `table.X`, and leaves `table` invalid.
    """
    if test_size is not None and (test_table is not None or table.parts):
        raise ValueError("--test-size cannot be used with --test, or with a file that defines its test rows.")
    if table.parts and validation_size is not None:
        raise ValueError(f"--validation-fraction cannot be used: {table.label} defines its validation rows.")
    if table.parts and split != "auto":
        raise ValueError(f"--split cannot be used: {table.label} defines its split.")
    strata = table.y if table.task == "classification" else None
    splitter = Splitter.from_data(table.X, strata, split, table.groups, table.times)
    if table.parts:
        training, validation, test = (np.arange(len(table.X))[part] for part in table.parts)
        training = training[splitter.select_rows(training).split_rows(0, seed)[0]]  # In time order, if there is one.
        copy_count = count_test_copies(table.X, training, test)
        description = f"The split is defined by the file. {_describe_copies(copy_count, len(test))}".strip()
    else:
        test_size = 0 if test_table else test_size
        training, validation, test = _draw_subset_indices(table, splitter, test_size, validation_size, seed)
        description = _describe_split(table, test_table, splitter, training, len(validation) + len(test))
    if not len(training):
        raise ValueError(f"{table.label} has no training rows.")

    order = np.concatenate([training, validation, test])
    table = replace(table, X=_reorder_rows(table.X, order, overwrite_table), y=table.y[order])
    table = table.restrict_categories(slice(len(training)))
    bounds = itertools.pairwise(itertools.accumulate(map(len, (training, validation, test)), initial=0))
    subsets = {
        name: Subset(table.X[start:stop], table.y[start:stop])
        for name, (start, stop) in zip(_SUBSET_NAMES, bounds, strict=True)
        if start < stop
    }
    if test_table is not None:
        subsets["test"] = Subset(*test_table.apply_schema(table.schema))
    groups = splitter.groups[training] if splitter.has_explicit_groups and splitter.groups is not None else None
    return HoldoutSplit(
        subsets,
        table.schema,
        is_classification=table.task == "classification",
        description=description,
        inner_split="time" if splitter.method == "time" else split,
        training_groups=groups if groups is not None and np.ptp(groups) else None,  # One group cannot be divided.
    )


def _draw_subset_indices(
    table: Table, splitter: Splitter, test_size: float | None, validation_size: float | None, seed: int
) -> tuple[Array, Array, Array]:
    """Return the row indices of the training, validation and test subsets."""
    row_count = len(table.X)
    test_count = _resolve_row_count(test_size, row_count, "--test-size")
    validation_count = _resolve_row_count(validation_size, row_count, "--validation-fraction")
    if test_count + validation_count > row_count - 2:
        raise ValueError(
            f"{table.label} has too few rows: {test_count:,} test rows and {validation_count:,} validation rows "
            f"leave fewer than 2 of its {row_count:,} for training."
        )
    remaining, test = splitter.split_rows(test_count, seed)
    # Groups and equal times can make the test subset larger than `test_count`.
    validation_count = min(validation_count, len(remaining) - 1)
    training, validation = splitter.select_rows(remaining).split_rows(validation_count, seed + 1)
    return remaining[training], remaining[validation], test


def _resolve_row_count(size: float | None, row_count: int, flag: str) -> int:
    if size is None:
        size = _DEFAULT_HOLDOUT_FRACTION if row_count >= _MIN_ROWS_FOR_DEFAULT_HOLDOUT else 0
    if not isinstance(size, int | float) or not 0 <= size < np.inf or (size >= 1 and size != int(size)):
        raise ValueError(f"{flag} must be a fraction in [0, 1) or an integer row count; got {size!r}.")
    return count_held_out_rows(size, row_count)


def _reorder_rows(X: Array, order: Array, can_overwrite: bool) -> Array:
    """Return `X[order]`. If `can_overwrite`, a large result uses the memory of `X`."""
    if not can_overwrite or X.size <= _MAX_COPIED_CELLS:
        return X[order]
    block_width = max(1, _MAX_COPIED_CELLS // len(X))
    for start in range(0, X.shape[1], block_width):
        block = X[:, start : start + block_width]
        block[: len(order)] = block[order]
    return X[: len(order)]


def _describe_split(
    table: Table, test_table: Table | None, splitter: Splitter, training: Array, held_out_count: int
) -> str:
    sentences = []
    if held_out_count:
        sentences.append(f"The {'validation split' if test_table else 'split'} is {splitter.describe_method()}.")
    if unused_count := len(table.X) - len(training) - held_out_count:
        sentences.append(f"Excluded {format_count(unused_count, 'earlier row')} with a held-out copy or group.")
    if test_table is not None:
        X = np.concatenate([table.X, test_table.X])
        copy_count = count_test_copies(X, training, np.arange(len(table.X), len(X)))
        sentences += [f"The test rows are from {test_table.label}.", _describe_copies(copy_count, len(test_table.X))]
    return " ".join(sentences) or "There is no split: every row is a training row."


def _describe_copies(copy_count: int, test_count: int) -> str:
    if not test_count:
        return ""
    verb = "has" if copy_count == 1 else "have"
    return f"{copy_count:,} of {format_count(test_count, 'test row')} {verb} a copy in training."
