"""Decide which columns of a training file hold times or missing-value codes, and convert their cells."""

from collections import defaultdict

import numpy as np

from nbperc.tables.cells import format_cell
from nbperc.tables.column import Column, ColumnType
from nbperc.tables.missing_codes import MissingPolicy, detect_codes
from nbperc.tables.schema import InputColumn
from nbperc.tables.sheet import Sheet
from nbperc.tables.time_parsing import DATE_FORMATS
from nbperc.tables.times import has_durations, infer_time_format
from nbperc.utils.formatting import format_count, format_list


def plan_conversions(
    sheet: Sheet,
    inputs: list[Column],
    targets: list[Column],
    categorical: list[Column],
    policy: MissingPolicy,
    task: str | None,
) -> dict[str, InputColumn]:
    """Return the time format or the missing-value codes of each input and target that has any, by name."""
    conversions = {}
    numeric_inputs, numeric_targets = list[Column](), list[Column]()
    for columns, numeric_columns in (inputs, numeric_inputs), (targets, numeric_targets):
        for column in columns:
            if column in categorical:
                continue
            if column.data_type == ColumnType.DATE or has_durations(column, sheet, is_only_input=True):
                conversions[column.name] = InputColumn(column.name, time_format=infer_time_format(column))
            elif column.is_numeric:
                numeric_columns.append(column)
    quantity_targets = [] if task == "classification" else numeric_targets
    detected = detect_codes(numeric_inputs, quantity_targets) if policy.detects_codes else {}
    for column in [*numeric_inputs, *numeric_targets]:
        if codes := (*policy.codes, *detected.get(column.name, ())):
            conversions[column.name] = InputColumn(column.name, missing_codes=tuple(sorted(set(codes))))
    return conversions


def apply_conversions(
    columns: list[Column], conversions: dict[str, InputColumn], notes: list[str]
) -> dict[str, Column]:
    """Return all `columns` by name, converted if they are in `conversions`. Report each conversion in `notes`."""
    converted = {column.name: column for column in columns}
    names_by_unit = defaultdict(list)
    counts_by_code = defaultdict[float, dict[str, int]](dict)
    for name, spec in conversions.items():
        if spec.time_format:
            names_by_unit["seconds since 1970" if spec.time_format in DATE_FORMATS else "seconds"].append(name)
        for code in spec.missing_codes:
            if count := int(np.count_nonzero(converted[name].numbers == code)):
                counts_by_code[code][name] = count
        converted[name] = spec.convert_cells(converted[name])
    notes += [f"Read {format_list(names)} as {unit}." for unit, names in names_by_unit.items()]
    notes += [
        f"Read {format_cell(code)} as a missing value in {format_list(counts)} "
        f"({format_count(sum(counts.values()), 'cell')}). If it is data, specify --missing none."
        for code, counts in counts_by_code.items()
    ]
    return converted
