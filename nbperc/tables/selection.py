"""Select the input columns of a training file, and read the columns that describe how its rows depend on each other."""

import itertools
from collections import defaultdict

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from nbperc.preprocessing.splitting import is_time_series
from nbperc.tables import roles
from nbperc.tables.column import Column
from nbperc.tables.identifiers import IdentifierType, classify_identifier
from nbperc.tables.sheet import Sheet
from nbperc.tables.times import find_time_axis, has_durations
from nbperc.utils.formatting import format_list


def select_inputs(sheet: Sheet, candidates: list[Column], forced: set[str], notes: list[str]) -> list[Column]:
    """Return the candidates that are usable as inputs. Those named in `forced` are exempt from automatic exclusion."""
    declared_non_inputs = {*sheet.auxiliary_columns, *sheet.targets}
    if all(column.name in declared_non_inputs for column in candidates):
        declared_non_inputs = set()
    is_only_input = len(candidates) == 1
    inputs = []
    names_by_reason = defaultdict(list)
    for column in candidates:
        if column.name in forced:
            inputs.append(column)
        elif column.name in declared_non_inputs:
            names_by_reason["the file does not declare it as an input"].append(column.name)
        elif has_durations(column, sheet, is_only_input):
            inputs.append(column)
        elif reason := roles.get_exclusion_reason(column, sheet, is_only_input):
            names_by_reason[reason].append(column.name)
        else:
            inputs.append(column)
    messages = [_describe_exclusion(names, reason) for reason, names in names_by_reason.items()]
    if not inputs:
        hint = "It has one column; if that is wrong, specify --delimiter." if len(sheet.columns) == 1 else ""
        raise ValueError(" ".join([f"{sheet.label} has no column to use as an input.", *messages, hint]).strip())
    notes += messages
    return inputs


def _describe_exclusion(names: list[str], reason: str) -> str:
    return f"Excluded {format_list(names)}: {reason} (--keep uses it)."


def _is_varying(column: Column) -> bool:
    return column.cells[0] != column.cells[-1] or column.distinct_count > 1


def find_identifiers(
    inputs: list[Column], target: Column, exempt: set[str], notes: list[str]
) -> dict[str, IdentifierType]:
    """Return the inputs that number the rows, by name. If no other input varies, they are swept quantities instead."""
    identifiers = {
        column.name: identifier_type
        for column in inputs
        if column.name not in exempt and (identifier_type := classify_identifier(column, target))
    }
    if not identifiers or not any(_is_varying(column) for column in inputs if column.name not in identifiers):
        return {}
    notes.append(_describe_exclusion(list(identifiers), "it is an identifier"))
    return identifiers


def report_serial_dates(inputs: list[Column], notes: list[str]) -> None:
    if names := [column.name for column in inputs if roles.is_in_serial_date_range(column)]:
        notes.append(f"{format_list(names)} may hold dates as spreadsheet serial numbers. If so, pass it to --drop.")


def read_group_labels(columns: list[Column]) -> NDArray | None:
    """Return each row's label: one column's cell, or a tuple with a cell from each of several columns."""
    labels = [column.texts if column.cells.dtype == object else column.cells for column in columns]
    for column, values in zip(columns, labels, strict=True):
        if (is_missing := pd.isna(values)).any():
            raise column.make_error(int(is_missing.argmax()), "the label is missing. --groups needs one in every row.")
    if len(labels) > 1:
        return np.fromiter(zip(*(values.tolist() for values in labels), strict=True), object)
    return labels[0] if labels else None


def read_times(columns: list[Column], inputs: list[Column], notes: list[str]) -> NDArray | None:
    """Return each row's time, if any of `columns` holds it."""
    varying_inputs = list(itertools.islice(filter(_is_varying, inputs), 2))
    axis = find_time_axis(columns, only_input=varying_inputs[0] if len(varying_inputs) == 1 else None)
    if axis is None:
        return None
    names = format_list(column.name for column in axis.columns)
    if is_time_series(axis.times):
        notes.append(f"The rows are in time order, by {names}.")
    else:
        notes.append(f"The rows' times are in {names}, and do not form an ordered series.")
    return axis.times
