"""`read_table` and `Table`: a user's file as inputs and targets."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, get_args

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from nbperc.errors import format_unknown_name
from nbperc.tables import limits, roles
from nbperc.tables.cells import MISSING_CATEGORY_MARKERS
from nbperc.tables.column import Column
from nbperc.tables.conversions import apply_conversions, plan_conversions
from nbperc.tables.files import read_sheet
from nbperc.tables.identifiers import IdentifierType
from nbperc.tables.missing_codes import MissingOption, MissingPolicy, mask_markers
from nbperc.tables.names import match_categories
from nbperc.tables.roles import ColumnSelector
from nbperc.tables.schema import InputColumn, Schema
from nbperc.tables.selection import find_identifiers, read_group_labels, read_times, report_serial_dates, select_inputs
from nbperc.tables.sheet import Dialect, Task
from nbperc.tables.targets import collect_categories, encode_targets, find_rows_with_targets, has_zero_padded_labels
from nbperc.tables.times import has_durations
from nbperc.utils.formatting import format_count, format_list, quote_text


@dataclass(frozen=True, eq=False)
class Table:
    """Inputs and targets read from a file.

    It unpacks as `X, y = table`, and `print(table)` summarises what was read and excluded.

    Attributes
    ----------
    label : str
        The file's name.
    X : ndarray of shape (n_rows, n_features)
        The inputs, with NaN for missing values and one column per category of a categorical column.
    y : ndarray of shape (n_rows,) or (n_rows, n_targets)
        The file's labels or numbers.
    task : {"classification", "regression"}
        The specified or inferred task.
    parts : tuple of three slices, or None
        The training, validation and test rows, if the file defines a split.
    notes : list of str
        Notices from the reader.
    groups : ndarray of shape (n_rows,), or None
        The label of each row's group, if `read_table` was given `groups`.
    times : ndarray of shape (n_rows,), or None
        The time column as floats, with NaN for a missing time, if the file has one.
    """

    label: str
    X: NDArray = field(repr=False)
    y: NDArray = field(repr=False)
    task: Task
    schema: Schema = field(repr=False)
    parts: tuple[slice, slice, slice] | None
    notes: list[str] = field(repr=False)
    groups: NDArray | None = field(default=None, repr=False)
    times: NDArray | None = field(default=None, repr=False)

    def __iter__(self) -> Iterator[Any]:
        return iter((self.X, self.y))

    @property
    def inputs(self) -> list[str]:
        """The names of the columns of `X`."""
        return self.schema.features

    @property
    def targets(self) -> list[str]:
        """The names of the target columns."""
        return list(self.schema.targets)

    def __str__(self) -> str:
        inputs = format_count(self.X.shape[1], "input")
        if categorical_names := [spec.name for spec in self.schema.inputs if spec.categories is not None]:
            columns = format_count(len(self.schema.inputs), "column")
            inputs += f" from {columns} (categories in {format_list(categorical_names)})"
        task = str(self.task)
        if self.task == "classification":
            classes = sorted(pd.unique(self.y))
            task += f", {format_count(len(classes), 'class', 'classes')}: {format_list(classes)}"
        rows = format_count(len(self.X), "row")
        summary = f"Read {self.label}: {rows}, {inputs}, target {format_list(self.targets)} ({task})."
        return "\n".join([summary, *(f"  {note}" for note in self.notes)])

    def restrict_categories(self, rows: NDArray | slice) -> Table:
        """Return a table with only the categories that occur in `rows`, so that others do not leak into a model."""
        is_selected = np.zeros((len(self.X), 1), bool)  # A mask, because indexing with `rows` would copy `X`.
        is_selected[rows] = True
        inputs = []
        for spec, features in zip(self.schema.inputs, self.schema.feature_slices, strict=True):
            if spec.categories is None:
                inputs.append(spec)
                continue
            maxima = np.fmax.reduce(self.X[:, features], axis=0, where=is_selected, initial=0)
            if present := tuple(itertools.compress(spec.categories, maxima)):
                inputs.append(replace(spec, categories=present))
        return self.apply_schema(replace(self.schema, inputs=tuple(inputs)))

    def apply_schema(self, schema: Schema) -> Table:
        """Return a table with the subset of categories in `schema`. A removed category becomes a missing value."""
        if schema == self.schema:
            return self
        retained = {(spec.name, category) for spec in schema.inputs for category in spec.categories or [None]}
        feature_mask = [
            (spec.name, category) in retained for spec in self.schema.inputs for category in spec.categories or [None]
        ]
        limits.check_shape(self.label, len(self.X), sum(feature_mask))
        X = self.X.compress(feature_mask, axis=1)
        for spec, features in zip(schema.inputs, schema.feature_slices, strict=True):
            if spec.categories is not None:
                X[~X[:, features].any(axis=1), features] = np.nan
        return replace(self, X=X, schema=schema)

    def read_like(self, path: str | Path, **dialect: Any) -> Table:
        """Read another file, such as a test set, with this table's columns, categories and labels.

        Parameters
        ----------
        path : str or Path
            The file to read.
        **dialect
            `sheet`, `header`, `delimiter`, `decimal` and `encoding`, as for `read_table`.

        Returns
        -------
        Table
            The file's rows, with the same features as this table.
        """
        sheet = self.schema.read_sheet(path, Dialect.from_options(**dialect))
        notes = list(sheet.notes)
        columns = self.schema.match_columns(sheet, notes, include_targets=True)
        has_text_labels = self.y.dtype.kind in "UO" and len(self.targets) == 1
        row_mask = find_rows_with_targets([columns[name] for name in self.targets], has_text_labels, notes)
        if not row_mask.all():
            columns = {name: column.select_rows(row_mask) for name, column in columns.items()}
        targets = [replace(columns[name], name=name) for name in self.targets]
        y = encode_targets(targets, self.task, has_text_labels, self.schema.has_header)
        if has_text_labels:
            y = _match_labels(y, list(pd.unique(self.y)))
        elif y.dtype.kind != self.y.dtype.kind:
            raise ValueError(f"The classes in {self.label} are integers, but those in {sheet.label} are not.")
        if self.task == "classification" and (unknown_labels := sorted(set(pd.unique(y)) - set(pd.unique(self.y)))):
            notes.append(f"No training row has the class {format_list(unknown_labels)}, so it cannot be predicted.")
        return Table(sheet.label, self.schema.encode_inputs(columns, notes), y, self.task, self.schema, None, notes)


def read_table(
    path: str | Path,
    target: ColumnSelector = None,
    *,
    drop: ColumnSelector = None,
    keep: ColumnSelector = None,
    categories: ColumnSelector = None,
    groups: ColumnSelector = None,
    missing: MissingOption = None,
    task: str | None = None,
    **dialect: Any,
) -> Table:
    """Read delimited text, .xlsx, .npz, .npy, .mat, FANN, PROBEN1, LIBSVM, ARFF or KEEL into inputs and targets.

    A column is selected by its name or its 1-based number, and several columns by a list.

    Parameters
    ----------
    path : str or Path
        The file to read. Its format is detected from the content.
    target : str, int or list, optional
        The columns to predict; by default the last.
    drop : str, int or list, optional
        Columns to exclude.
    keep : str, int or list, optional
        Columns to use although they look like a row counter or an identifier. Dates become seconds since 1970.
    categories : str, int or list, optional
        Columns to read as categories although they hold numbers.
    groups : str, int or list, optional
        Columns that label dependent rows, such as those of one specimen. Several form one label. They are not inputs.
    missing : float, str or list, optional
        Values that mean a missing value in any column. A repeated code far outside a column's other values, such as
        −999, is detected as well, unless "none" is among them.
    task : {"classification", "regression"}, optional
        By default, a target of text or of a few small integers means classification.
    sheet : str or int, optional
        A workbook's sheet; by default the first visible one with a table.
    header : int, optional
        The 1-based row of the column names, or 0 for none.
    delimiter, decimal, encoding : str, optional
        Override the detected setting of a text file.

    Returns
    -------
    Table
        The inputs, the targets and the reader's notices.

    Raises
    ------
    ValueError
        If the file is malformed, ambiguous or over a size limit, or a selected column does not exist.
    """
    if task is not None and task not in get_args(Task):
        raise ValueError(format_unknown_name("task", task, get_args(Task)))
    sheet = read_sheet(path, Dialect.from_options(**dialect))
    policy = MissingPolicy.from_option(missing)
    if policy.markers:
        sheet = replace(sheet, columns=[mask_markers(column, policy.markers) for column in sheet.columns])
    dropped, kept, categorical, group_columns = (
        roles.select_columns(sheet, selector) for selector in (drop, keep, categories, groups)
    )
    targets = roles.select_columns(sheet, target) or roles.get_default_targets(sheet, [*dropped, *group_columns])
    if conflicts := [column.name for column in group_columns if column in targets]:
        raise ValueError(f"{format_list(conflicts)} cannot be both a target and in --groups.")
    durations = [
        column for column in targets if column not in categorical and has_durations(column, sheet, bool(target))
    ]
    roles.check_targets(targets, dropped, sheet, is_explicit=bool(target), durations=durations)
    notes = list(sheet.notes)
    forced_names = {column.name for column in [*kept, *categorical]}
    non_inputs = {*targets, *dropped, *group_columns}
    inputs = select_inputs(sheet, [column for column in sheet.columns if column not in non_inputs], forced_names, notes)
    categorical += [column for column in inputs if column.name in sheet.categorical_columns]
    if len(targets) == 1 and task != "regression" and has_zero_padded_labels(targets[0], task):
        categorical.append(targets[0])

    declared_task: Any = task or (sheet.task if target is None else None)
    conversions = plan_conversions(sheet, inputs, targets, categorical, policy, declared_task)
    converted = apply_conversions([*inputs, *targets], conversions, notes)
    categorical_names = {column.name for column in categorical}
    categorical_names |= {name for name, column in converted.items() if column.is_text}
    has_text_labels = task != "regression" and len(targets) == 1 and targets[0].name in categorical_names
    row_mask = find_rows_with_targets([converted[column.name] for column in targets], has_text_labels, notes)
    if not row_mask.all():
        sheet = sheet.select_rows(row_mask)
        converted = {name: column.select_rows(row_mask) for name, column in converted.items()}
    inputs, targets = ([converted[column.name] for column in columns] for columns in (inputs, targets))

    exempt_names = forced_names | categorical_names | {name for name, spec in conversions.items() if spec.time_format}
    is_declared = bool(sheet.targets) and not sheet.has_header  # The file format declares the inputs.
    identifiers = {} if is_declared else find_identifiers(inputs, targets[0], exempt_names, notes)
    inputs = [column for column in inputs if column.name not in identifiers]
    report_serial_dates([column for column in inputs if column.name not in exempt_names], notes)
    columns = {column.name: column for column in sheet.columns}
    group_labels = read_group_labels([columns[column.name] for column in group_columns])
    non_times = {column.name for column in targets}
    non_times |= {name for name, kind in identifiers.items() if kind == IdentifierType.SORTED_BY_TARGET}
    time_candidates = [column for column in sheet.columns if column.name not in non_times]
    times = read_times(time_candidates, [columns[column.name] for column in inputs], notes)

    input_specs = tuple(
        _describe_input(column, conversions.get(column.name), column.name in categorical_names, notes)
        for column in inputs
    )
    resolved_task: Task = declared_task or roles.infer_task(targets, sheet, has_text_labels)
    y = encode_targets(targets, resolved_task, has_text_labels, sheet.has_header)
    has_integer_labels = resolved_task == "classification" and len(targets) == 1 and not has_text_labels
    if task is None and has_integer_labels and len(np.unique(y)) > 2:
        notes.append("The target's integers are treated as classes. If they are quantities, specify --task regression.")
    schema = Schema(
        inputs=input_specs,
        targets=tuple(column.name for column in targets),
        columns=tuple(column.name for column in sheet.columns),
        has_header=sheet.has_header,
        decimal=_get_decimal_separator([*inputs, *targets], categorical_names),
        delimiter=inputs[0].source.delimiter,
        converted_targets=tuple(conversions[column.name] for column in targets if column.name in conversions),
        missing_markers=policy.markers,
        examples_in_columns=sheet.examples_in_columns,
    )
    X = schema.encode_inputs(converted, notes)
    table = Table(sheet.label, X, y, resolved_task, schema, None, notes, group_labels, times)
    if sheet.split_sizes is None:
        return table

    training, validation, test = sheet.split_sizes
    notes.append(f"The file defines a split: {training:,} training, {validation:,} validation and {test:,} test rows.")
    parts = slice(0, training), slice(training, training + validation), slice(training + validation, len(X))
    return replace(table, parts=parts).restrict_categories(parts[0])


def _match_labels(y: NDArray, known_labels: list[str]) -> NDArray:
    """Replace each label in `y` with the spelling of the known label that it matches, if any."""
    codes, labels = pd.factorize(y)
    indices = match_categories(list(labels), known_labels, MISSING_CATEGORY_MARKERS)
    matched = [known_labels[index] if index >= 0 else label for label, index in zip(labels, indices, strict=True)]
    return np.array(matched)[codes]


def _get_decimal_separator(columns: list[Column], categorical_names: set[str]) -> str | None:
    """Return the file's decimal separator, or else the only one that the numeric columns imply, or else None."""
    if decimal := columns[0].source.decimal:
        return decimal
    numeric_columns = (column for column in columns if column.name not in categorical_names)
    separators = {separator for column in numeric_columns for separator in column.decimal_separators}
    return separators.pop() if len(separators) == 1 else None


def _describe_input(
    column: Column, conversion: InputColumn | None, is_categorical: bool, notes: list[str]
) -> InputColumn:
    if not is_categorical:
        if column.unit:
            notes.append(f"Read {quote_text(column.name)} as numbers in {column.unit}.")
        return replace(conversion, unit=column.unit) if conversion else InputColumn(column.name, unit=column.unit)
    categories = collect_categories(column, "Exclude it with --drop.", notes)
    return InputColumn(column.name, tuple(categories)) if categories else InputColumn(column.name)
