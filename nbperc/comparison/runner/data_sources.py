"""The data sets of a study: resolving the `data` argument, and recording where a later process can find them."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from nbperc.data.datasets import DATASETS, Dataset, get_dataset, table_to_dataset
from nbperc.data.standard import expand_suite
lazy from nbperc.tables import Table, read_table


@dataclass(frozen=True, eq=False)
class FileDataset(Dataset):
    """A data set with the arguments of `read_table` for its file, and of `Table.read_like` for its test file."""

    read_options: Mapping[str, Any] = field(default_factory=dict)
    test_options: Mapping[str, Any] = field(default_factory=dict)


def resolve_datasets(data: Any) -> list[Dataset]:
    """Return the data sets that the `data` argument of `compare` specifies."""
    datasets: dict[str, Dataset] = {}
    for source in (source for item in _to_list(data) for source in expand_suite(item)):
        dataset = _resolve_dataset(source)
        if dataset.name in datasets:
            raise ValueError(f"Two data sets have the same name, {dataset.name!r}.")
        datasets[dataset.name] = dataset
    if not datasets:
        raise ValueError("data must contain at least one data set.")
    return list(datasets.values())


def describe_data_origin(dataset: Dataset) -> dict[str, Any]:
    """Return the arguments of `read_dataset`, as stored in study.json."""
    return {
        "paths": list(map(str, dataset.source_paths)),
        "read_options": getattr(dataset, "read_options", {}),
        "test_options": getattr(dataset, "test_options", {}),
    }


def read_dataset(name: str, paths: list[Path], read_options: Mapping, test_options: Mapping) -> Dataset:
    """Return the data set in a file and an optional test file or, without `paths`, the named data set."""
    if not paths:
        return get_dataset(name)
    table = read_table(paths[0], **read_options)
    return table_to_dataset(name, table, table.read_like(paths[1], **test_options) if paths[1:] else None)


def _to_list(data: Any) -> list:
    if isinstance(data, list | tuple):  # `Table` is tested last, because that imports the file readers.
        return list(data)
    return [data] if isinstance(data, str) or not isinstance(data, Iterable) or isinstance(data, Table) else list(data)


def _resolve_dataset(source: Any) -> Dataset:
    if isinstance(source, Dataset):
        return source
    if isinstance(source, str) and (source in DATASETS or not (Path(source).suffix or Path(source).is_file())):
        return get_dataset(source)
    if isinstance(source, str | os.PathLike):
        return table_to_dataset(Path(source).stem, read_table(Path(source)))
    if isinstance(source, Table):
        return table_to_dataset(Path(source.label).stem, source)
    raise ValueError(
        f"data must be a name, a path, a Table or an nbperc.Dataset(name, X, y, task), not {type(source).__name__}."
    )
