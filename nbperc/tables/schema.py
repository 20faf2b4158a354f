"""The mapping from a file's columns to a model's inputs. It is saved with the model and applied to later files."""

import itertools
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nbperc.parallel.thread_pool import run_in_threads
from nbperc.tables import files, limits
from nbperc.tables.column import Column, ColumnType
from nbperc.tables.missing_codes import mask_codes, mask_markers
from nbperc.tables.names import NameIndex
from nbperc.tables.sheet import Dialect, ExpectedFormat, Sheet
from nbperc.tables.times import convert_to_seconds
from nbperc.utils.formatting import format_count, format_list, quote_text

_BLOCK_CELLS = 2**17  # Columns are transposed into rows in blocks of this size, which fit in the CPU cache.
_MIN_PARALLEL_BLOCKS = 8


@dataclass(frozen=True)
class InputColumn:
    """An input column: one feature if it is numeric, or one one-hot feature per category."""

    name: str
    categories: tuple[str, ...] | None = None
    unit: str = ""
    missing_codes: tuple[float, ...] = ()  # Numbers that mean a missing value, such as −999.
    time_format: str | None = None  # If set, the cells are text that `time_parsing.parse_time` converts to seconds.

    def to_json(self) -> dict[str, Any]:
        optional = {"missing_codes": self.missing_codes, "time_format": self.time_format}
        required = {"name": self.name, "categories": self.categories, "unit": self.unit}
        return required | {key: value for key, value in optional.items() if value}

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> InputColumn:
        return cls(
            name=str(record["name"]),
            categories=record["categories"] and tuple(map(str, record["categories"])),
            unit=str(record["unit"]),
            missing_codes=tuple(map(float, record.get("missing_codes", ()))),
            time_format=record.get("time_format"),
        )

    @property
    def features(self) -> list[str]:
        return [self.name] if self.categories is None else [f"{self.name}={category}" for category in self.categories]

    def convert_cells(self, column: Column) -> Column:
        """Return `column` with times as seconds, and with empty cells for the missing-value codes."""
        return (
            convert_to_seconds(column, self.time_format) if self.time_format else mask_codes(column, self.missing_codes)
        )

    def get_numbers(self, column: Column) -> NDArray:
        """Return the values of `column`, or raise ValueError if its unit conflicts with the training unit."""
        units = {self.unit, column.unit}
        if len(units) == 2 and ("" not in units or "%" in units) and column.data_type != ColumnType.EMPTY:
            actual, expected = (f"in {unit}" if unit else "plain numbers" for unit in (column.unit, self.unit))
            raise column.make_error(0, f"the values are {actual}, but in training they were {expected}.")
        return column.cells if column.is_finite else column.numbers

    def get_category_indices(self, column: Column, notes: list[str]) -> NDArray:
        """Return each row's index into `categories`, or −1. Report unseen categories in `notes`."""
        indices = column.encode_categories(self.categories or ())
        codes, file_categories = column.categorical
        if (is_unseen := (indices < 0) & (codes >= 0)).any():
            unseen = format_list(file_categories[code] for code in np.unique(codes[is_unseen]))
            rows = f"{format_count(int(is_unseen.sum()), 'row')}, first row {column.row_numbers[is_unseen.argmax()]}"
            notes.append(
                f"{quote_text(self.name)} has a category unseen in training, treated as missing: {unseen} ({rows})."
            )
        return indices


@dataclass(frozen=True)
class Schema:
    inputs: tuple[InputColumn, ...]
    targets: tuple[str, ...]
    columns: tuple[str, ...]  # All column names of the training file, in order.
    has_header: bool
    decimal: str | None = None  # The decimal separator that the training file implied, or that the user specified.
    delimiter: str | None = None
    converted_targets: tuple[InputColumn, ...] = ()  # The targets that have missing-value codes or a time format.
    missing_markers: tuple[str, ...] = ()  # The values that the user declared as missing, in every column.
    examples_in_columns: bool | None = None  # The orientation of the training file, if it is an array file.

    @property
    def features(self) -> list[str]:
        return [feature for spec in self.inputs for feature in spec.features]

    @property
    def feature_slices(self) -> list[slice]:
        """For each input column, the slice of its features in `X`."""
        starts = itertools.accumulate((len(spec.categories or [None]) for spec in self.inputs), initial=0)
        return list(itertools.starmap(slice, itertools.pairwise(starts)))

    def to_json(self) -> dict[str, Any]:
        """Return the `table` record of a saved model. The keys are part of the file format."""
        return {
            "inputs": [spec.to_json() for spec in self.inputs],
            "targets": self.targets,
            "columns": self.columns,
            "has_header": self.has_header,
            "decimal": self.decimal,
            "delimiter": self.delimiter,
            "converted_targets": [spec.to_json() for spec in self.converted_targets],
            "missing_markers": self.missing_markers,
            "examples_in_columns": self.examples_in_columns,
        }

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> Schema:
        return cls(
            inputs=tuple(map(InputColumn.from_json, record["inputs"])),
            targets=tuple(map(str, record["targets"])),
            columns=tuple(map(str, record["columns"])),
            has_header=bool(record["has_header"]),
            decimal=record.get("decimal"),
            delimiter=record.get("delimiter"),
            converted_targets=tuple(map(InputColumn.from_json, record.get("converted_targets", ()))),
            missing_markers=tuple(map(str, record.get("missing_markers", ()))),
            examples_in_columns=record.get("examples_in_columns"),
        )

    @classmethod
    def from_numeric_columns(cls, names: list[str], targets: list[str], has_header: bool) -> Schema:
        return cls(tuple(map(InputColumn, names)), tuple(targets), (*names, *targets), has_header)

    def read_sheet(self, path: str | Path, dialect: Dialect) -> Sheet:
        """Read a file with this schema as a hint, because it may have too few rows to infer its layout from."""
        categories = frozenset(category for spec in self.inputs for category in spec.categories or ())
        names = NameIndex(self.columns if self.has_header else ())
        expected = ExpectedFormat(
            len(self.inputs), names, categories, self.decimal, self.delimiter, self.examples_in_columns
        )
        return files.read_sheet(path, replace(dialect, expected=expected))

    def match_columns(self, sheet: Sheet, notes: list[str], *, include_targets: bool) -> dict[str, Column]:
        """Return the sheet's column for each required name, with its cells converted as in the training file."""
        required = [spec.name for spec in self.inputs] + list(self.targets if include_targets else ())
        matched = self._find_columns(sheet, required, notes)
        columns = {name: mask_markers(matched[name], self.missing_markers) for name in required}
        for spec in self.inputs + (self.converted_targets if include_targets else ()):
            columns[spec.name] = spec.convert_cells(columns[spec.name])
        return columns

    def _find_columns(self, sheet: Sheet, required: list[str], notes: list[str]) -> dict[str, Column]:
        if sheet.is_sparse and not self.has_header:
            return self._match_sparse_columns(sheet, required, notes)
        matched = self._match_by_name(sheet, required)
        # Generated positional names, such as column2 or x2, are reliable only if the file has no unknown columns.
        has_only_known_names = {column.is_named and column.name for column in sheet.columns} <= set(self.columns)
        are_names_reliable = sheet.has_header or has_only_known_names or len(sheet.columns) == len(self.columns)
        if len(matched) == len(required) and are_names_reliable:
            return matched
        if not (self.has_header and sheet.has_header):
            return self._match_by_position(sheet, required, notes)
        missing = [name for name in required if name not in matched]
        unmatched = NameIndex(column.name for column in sheet.columns if column not in matched.values())
        hint = unmatched.format_hint(missing[0], "Its other columns are") if unmatched.names else ""
        noun = "columns" if len(missing) > 1 else "column"
        raise ValueError(f"{sheet.label} has no {noun} {format_list(missing)}. {hint}".strip())

    def _match_by_name(self, sheet: Sheet, required: list[str]) -> dict[str, Column]:
        training_names = NameIndex(self.columns)
        by_exact_name = {column.name: column for column in sheet.columns}
        matched = {}
        for name in required:
            # Exclude a column whose name exactly matches a different column of the training file.
            candidates = [
                sheet.columns[index]
                for index in sheet.names.find_matches(name)
                if training_names.find_matches(sheet.columns[index].name) == training_names.find_matches(name)
            ]
            if name not in by_exact_name and len(candidates) > 1:
                candidate_names = format_list(column.name for column in candidates)
                raise ValueError(
                    f"{quote_text(name)} could be any of {candidate_names} in {sheet.label}. Use the exact spelling."
                )
            if candidates or name in by_exact_name:
                matched[name] = by_exact_name[name] if name in by_exact_name else candidates[0]
                duplicate = sheet.duplicate_names.get(matched[name].name)
                if duplicate and not training_names.find_matches(duplicate):
                    raise ValueError(f"{sheet.label} has two columns named {quote_text(name)}. Rename or remove one.")
        return matched

    def _match_by_position(self, sheet: Sheet, required: list[str], notes: list[str]) -> dict[str, Column]:
        input_names = [spec.name for spec in self.inputs]
        orders = [
            list(self.columns),
            [name for name in self.columns if name not in self.targets],
            input_names,
            [name for name in self.columns if name in {*input_names, *self.targets}],
        ]
        columns = sheet.columns
        if sheet.has_header and not columns[0].is_named:  # A row index written by pandas.
            columns = columns[1:]
        valid_orders = [order for order in orders if len(order) == len(columns) and set(required) <= set(order)]
        if not valid_orders or len({tuple(map(order.index, required)) for order in valid_orders}) > 1:
            raise ValueError(
                f"{sheet.label} has {format_count(len(columns), 'column')}, which cannot be matched by name. "
                f"The model needs these {len(required)}, in order: {format_list(required, 12)}."
            )
        order = valid_orders[0]
        if self.has_header or sheet.has_header:
            notes.append(f"The columns cannot be matched by name, and are taken in order as {format_list(order)}.")
        return dict(zip(order, columns, strict=True))

    def _match_sparse_columns(self, sheet: Sheet, required: list[str], notes: list[str]) -> dict[str, Column]:
        """Match the columns of a LIBSVM file, in which an absent column is all zeros."""
        target = sheet.columns[-1]
        columns = {column.name: column for column in sheet.columns[:-1]} | {self.targets[0]: target}
        if not columns.keys() & {spec.name for spec in self.inputs}:
            return self._match_by_position(sheet, required, notes)
        training_names = set(self.columns)
        if extra := [name for name, column in columns.items() if name not in training_names and column.cells.any()]:
            notes.append(f"Excluded {format_list(extra)}, which the training file did not have.")
        zeros = Column("", np.zeros(len(sheet)), target.row_numbers, target.source)
        return {name: columns.get(name, zeros) for name in required}

    def reject_missing_values(self, columns: dict[str, Column]) -> None:
        """Raise ValueError for a missing value. A model fitted without scaling stores no means to impute it with."""
        for spec in self.inputs:
            column = columns[spec.name]
            if spec.categories is None:
                is_missing, reason = np.isnan(column.numbers), "missing"
            else:
                is_missing = spec.get_category_indices(column, []) < 0
                reason = "missing, or a category unseen in training"
            if is_missing.any():
                message = f"the value is {reason}. With --scale false, missing values are not imputed."
                raise column.make_error(int(is_missing.argmax()), message)

    def encode_inputs(self, columns: dict[str, Column], notes: list[str]) -> NDArray:
        """Return `X`, with NaN for missing values and unknown categories, which the model imputes."""
        first_column = columns[self.inputs[0].name]
        feature_slices = self.feature_slices
        limits.check_shape(first_column.source.label, len(first_column.cells), feature_slices[-1].stop)
        column_values = [
            spec.get_numbers(columns[spec.name])
            if spec.categories is None
            else spec.get_category_indices(columns[spec.name], notes)
            for spec in self.inputs
        ]
        X = self._build_matrix(column_values, feature_slices)
        missing_counts = {
            spec.name: np.count_nonzero(np.isnan(values) if spec.categories is None else values < 0)
            for spec, values in zip(self.inputs, column_values, strict=True)
            if spec.categories is not None or not columns[spec.name].is_finite
        }
        if total := int(sum(missing_counts.values())):
            names = format_list(name for name, count in missing_counts.items() if count)
            notes.append(f"{format_count(total, 'missing cell')}, in {names}: filled with the training rows' mean.")
        return X

    def _build_matrix(self, column_values: list[NDArray], feature_slices: list[slice]) -> NDArray:
        """Build a row-major matrix from each input column's numbers or category indices."""
        row_count, feature_count = len(column_values[0]), feature_slices[-1].stop
        X = np.empty((row_count, feature_count))
        block_rows = max(256, _BLOCK_CELLS // feature_count)

        def fill_blocks(block_starts: range) -> None:
            buffer = np.empty((feature_count, min(block_rows, row_count)))
            for start in block_starts:
                block = buffer[:, : min(block_rows, row_count - start)]
                for spec, values, features in zip(self.inputs, column_values, feature_slices, strict=True):
                    block_values = values[start : start + block_rows]
                    if spec.categories is None:
                        block[features.start] = block_values
                    else:
                        block[features] = block_values == np.arange(len(spec.categories))[:, None]
                        block[features, block_values < 0] = np.nan
                X[start : start + block_rows] = block.T

        starts = range(0, row_count, block_rows)
        if len(starts) < _MIN_PARALLEL_BLOCKS:
            fill_blocks(starts)
        else:  # NumPy releases the GIL while it copies.
            middle = len(starts) // 2
            run_in_threads(fill_blocks, [starts[:middle], starts[middle:]], thread_count=2)
        return X
