"""The reader of asv's result files. It yields one measurement per benchmark function and parameter combination."""

import itertools
import json
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

# Keyed by asv's function name prefix.
_METRIC_PREFIXES = {"time": "time of ", "timeraw": "time of ", "peakmem": "peak memory of "}


@dataclass(frozen=True, order=True)
class Benchmark:
    """A benchmark function with one combination of parameters, which asv stores as `repr` strings.

    The suite sets `per_seed` if sample i comes from seed i, and `threaded` if the benchmark uses all threads.
    """

    function: str
    parameters: tuple[str, ...] = ()
    unit: str = "seconds"
    per_seed: bool = False
    threaded: bool = False

    @property
    def name(self) -> str:
        """The full name, which asv's --bench patterns are matched against."""
        return f"{self.function}({', '.join(self.parameters)})" if self.parameters else self.function

    @property
    def is_time_or_memory(self) -> bool:
        """Time and memory are noisy. All other metrics are assumed to be deterministic."""
        return self.unit in ("seconds", "bytes")

    @property
    def parameter_labels(self) -> list[str]:
        return [parameter.strip("'") for parameter in self.parameters]

    @property
    def metric_name(self) -> str:
        """A display name, such as "passes to target" for `track_passes_to_target`."""
        prefix, _, name = self.function.rpartition(".")[2].partition("_")
        return _METRIC_PREFIXES.get(prefix, "") + name.replace("_", " ")

    @property
    def class_name(self) -> str:
        """The qualified name of the class, or else the module, that defines the function."""
        return self.function.rpartition(".")[0]


@dataclass(frozen=True)
class Measurement:
    """`samples` is empty if the benchmark failed. A skipped benchmark has no Measurement."""

    samples: tuple[float, ...] = ()
    failure_reason: str = ""


type Measurements = dict[Benchmark, Measurement]


@dataclass(frozen=True)
class ResultFile:
    """The measurements of one commit. `machine` has the form "machine/environment"."""

    commit: str
    machine: str
    measurements: Measurements


def read_benchmarks(results_directory: Path) -> list[Benchmark]:
    """Return all benchmarks that asv discovered, including those that it did not run."""
    definitions = _read_asv_json(results_directory / "benchmarks.json").values()
    return [
        benchmark for definition in definitions for benchmark in _expand_parameters(definition, definition["params"])
    ]


def read_result_files(results_directory: Path) -> list[ResultFile]:
    """Read all result files. Skip the results of other versions of a benchmark, which are not comparable."""
    definitions = _read_asv_json(results_directory / "benchmarks.json")
    result_files = []
    for path in sorted(results_directory.glob("*/*-*.json")):
        content = _read_asv_json(path)
        measurements: Measurements = {}
        try:
            for name, cells in content["results"].items():
                row = dict(zip(content["result_columns"], cells, strict=False))
                if name in definitions and row["version"] == definitions[name]["version"]:
                    measurements |= dict(_parse_result_row(row, definitions[name]))
            machine = f"{path.parent.name}/{content['env_name']}"
            result_files.append(ResultFile(content["commit_hash"], machine, measurements))
        except KeyError as error:
            raise ValueError(f"{path} is corrupt: the key {error} is missing.") from None
    return result_files


def _read_asv_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{path} is corrupt: {error}.") from None
    if not isinstance(content, dict) or content.pop("version", None) != 2:
        raise ValueError(f"{path} is not in version 2 of asv's format.")
    return content


def _expand_parameters(definition: dict[str, Any], parameter_values: list[list[str]]) -> Iterator[Benchmark]:
    per_seed, threaded = bool(definition.get("per_seed")), bool(definition.get("threaded"))
    for combination in itertools.product(*parameter_values):
        yield Benchmark(definition["name"], combination, definition["unit"], per_seed, threaded)


def _parse_result_row(row: dict[str, Any], definition: dict[str, Any]) -> Iterator[tuple[Benchmark, Measurement]]:
    """Yield a measurement per parameter combination. asv stores null for a failure and NaN for a skip."""
    values = row.get("result") or itertools.repeat(None)
    sample_lists = row.get("samples") or itertools.repeat(None)
    benchmarks = _expand_parameters(definition, row["params"])
    for benchmark, value, samples in zip(benchmarks, values, sample_lists, strict=False):
        if not isinstance(value, int | float):
            yield benchmark, Measurement()
        elif math.isinf(value) or value < 0:
            yield benchmark, Measurement(failure_reason=f"invalid result: {value}")
        elif not math.isnan(value):
            yield benchmark, Measurement(tuple(samples or [value]))
