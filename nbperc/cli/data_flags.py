"""The flags that control how a data file is read, shared by all commands that read one."""

import glob
import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from nbperc.cli.flag_groups import add_flag_group, drop_unset_flags
lazy from nbperc.comparison.runner.data_sources import FileDataset
lazy from nbperc.data.datasets import DATASETS, Dataset, get_dataset, table_to_dataset
lazy from nbperc.data.standard import SUITES, expand_suite
lazy from nbperc.tables import Table, read_table

ColumnList = list[str] | None


def is_dataset_name(data: str) -> bool:
    """Return whether a value of --data is a built-in data set's name. A file of that name must be passed as ./NAME.

    Raise ValueError if the value appears to be a file name without its extension.
    """
    if data in DATASETS or data in SUITES:
        return True
    if Path(data).expanduser().exists() or re.search(r"[./\\]", data):
        return False
    similar_file = min(Path().glob(f"{glob.escape(data)}.*"), default=None)
    if similar_file and not data.startswith(("parity-", "encoder-")):
        raise ValueError(f"There is no data set or file {data!r}. Did you mean the file {similar_file}?")
    return True


@dataclass(frozen=True)
class DataFlags:
    """The parsed flags. `column_options` and `dialect` hold the keyword arguments of `read_table` that were set."""

    column_options: dict[str, Any]
    dialect: dict[str, Any]
    test_path: Path | None = None
    test_sheet: str | None = None

    @property
    def _test_options(self) -> dict[str, Any]:
        return self.dialect | drop_unset_flags(sheet=self.test_sheet)

    def reject_file_flags(self, dataset_name: str) -> None:
        """Raise ValueError if any flag is set, because none applies to a built-in data set."""
        if flags := [*self.column_options, *self.dialect, *drop_unset_flags(test=self.test_path)]:
            raise ValueError(f"--{flags[0]} applies to a file, but {dataset_name!r} is a built-in data set.")

    def read_tables(self, path: str) -> tuple[Table, Table | None]:
        """Read `path` and the --test file, if any, and print a summary of each to standard error."""
        table = read_table(path, **self.column_options, **self.dialect)
        print(table, file=sys.stderr)
        if self.test_path is None:
            return table, None
        if table.parts is not None:
            raise ValueError(f"--test cannot be used: {path} defines its test rows.")
        test_table = table.read_like(self.test_path, **self._test_options)
        if self.test_path.expanduser().samefile(Path(path).expanduser()) and not self.test_sheet:
            test_table.notes.append("The test rows are the training rows. Pass --test-sheet to select another sheet.")
        print(test_table, file=sys.stderr)
        return table, test_table

    def load_dataset(self, data: str) -> Dataset:
        if is_dataset_name(data):
            return get_dataset(data)
        dataset = table_to_dataset(Path(data).stem, *self.read_tables(data))
        read_options = self.column_options | self.dialect
        return FileDataset(**vars(dataset), read_options=read_options, test_options=self._test_options)

    def load_datasets(self, data_values: Sequence[str]) -> list[Dataset]:
        """Return one data set per value of --data. A file is named by its stem, or by its path if names collide."""
        data_values = [data for value in data_values for data in expand_suite(value)]
        paths = [data for data in data_values if not is_dataset_name(data)]
        if self.test_path is not None and len(paths) > 1:
            raise ValueError(f"--test requires a single --data file; got {len(paths)}.")
        datasets = [self.load_dataset(data) for data in data_values]
        if data_values and not paths:
            self.reject_file_flags(data_values[0])
        names = [dataset.name for dataset in datasets]
        return [
            replace(dataset, name=data) if data in paths and names.count(dataset.name) > 1 else dataset
            for data, dataset in zip(data_values, datasets, strict=True)
        ]


def _make_flag(metavar: str, help_text: str) -> Any:
    return Option(metavar=metavar, help=help_text, rich_help_panel="Data file options")


def _collect_dialect_flags(
    sheet: Annotated[str | None, _make_flag("NAME", "Worksheet, by name or number.")] = None,
    header: Annotated[int | None, _make_flag("ROW", "Number of the header row, or 0 if there is none.")] = None,
    delimiter: Annotated[
        str | None, _make_flag("CHAR", "Field delimiter: one character, or comma, semicolon, tab or space.")
    ] = None,
    decimal: Annotated[str | None, _make_flag("NAME", "Decimal separator: point or comma.")] = None,
    encoding: Annotated[
        str | None, _make_flag("NAME", "Text encoding, such as cp1251. Unicode and Windows-1252 are detected.")
    ] = None,
) -> dict[str, Any]:
    return drop_unset_flags(sheet=sheet, header=header, delimiter=delimiter, decimal=decimal, encoding=encoding)


def add_dialect_flags(command: Callable) -> Callable:
    """Replace the command's `dialect` parameter with the file format flags. It receives those that are set."""
    return add_flag_group(command, "dialect", _collect_dialect_flags)


@add_dialect_flags
def _collect_data_flags(
    target: Annotated[ColumnList, _make_flag("COLUMN", "Target column. Repeatable. Default: the last column.")] = None,
    drop: Annotated[ColumnList, _make_flag("COLUMN", "Exclude a column, by name or number. Repeatable.")] = None,
    keep: Annotated[
        ColumnList, _make_flag("COLUMN", "Include a column that would be excluded, such as an identifier or a date.")
    ] = None,
    categories: Annotated[ColumnList, _make_flag("COLUMN", "Treat a numeric column as categorical.")] = None,
    groups: Annotated[
        ColumnList, _make_flag("COLUMN", "Keep rows with the same label in this column on one side of every split.")
    ] = None,
    missing: Annotated[
        list[str] | None,
        _make_flag("VALUE", "A value that means missing, such as -999. Repeatable. none turns off their detection."),
    ] = None,
    task: Annotated[str | None, _make_flag("NAME", "classification or regression. Default: inferred.")] = None,
    test: Annotated[Path | None, _make_flag("FILE", "Test on this file instead of on held-out rows.")] = None,
    test_sheet: Annotated[str | None, _make_flag("NAME", "Worksheet of the --test file. Default: --sheet.")] = None,
    *,
    dialect: dict[str, Any],
) -> DataFlags:
    if test_sheet and not test:
        raise ValueError("--test-sheet requires --test with the path of the workbook.")
    column_options = drop_unset_flags(
        target=target, drop=drop, keep=keep, categories=categories, groups=groups, missing=missing, task=task
    )
    return DataFlags(column_options, dialect, test, test_sheet)


def add_data_flags(command: Callable) -> Callable:
    """Replace the command's `data_flags` parameter with the column and file format flags. It receives a `DataFlags`."""
    return add_flag_group(command, "data_flags", _collect_data_flags)
