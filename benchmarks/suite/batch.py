"""Measure many benchmarks in one process, in `setup_cache`, and then report them to asv individually."""

import collections
import faulthandler
import math
import os
import re
from collections.abc import Callable, Iterable
from typing import Any

type BenchmarkKey = tuple[str, ...]  # The method name, followed by the parameter values.


class BenchmarkFailed(Exception):
    """`nbperc regressions` searches asv's log for this class name to extract the reason for a failure."""


def declare_metric(unit: str, per_seed: bool = False, threaded: bool = False) -> Callable:
    """Return a decorator that sets the attributes by which `nbperc regressions` evaluates a benchmark.

    `per_seed` means that sample i was measured with seed i. `threaded` means that the benchmark uses all cores, so it
    is sensitive to machine load.
    """

    def set_attributes(method: Callable) -> Callable:
        vars(method).update(unit=unit, per_seed=per_seed, threaded=threaded)
        return method

    return set_attributes


class Batch:
    """The samples of one benchmark class. A failure is recorded only for the benchmarks that it affects."""

    def __init__(self, benchmarks: object) -> None:
        self.prefix = f"{type(benchmarks).__module__.rpartition('.')[2]}.{type(benchmarks).__name__}"
        self.samples: dict[BenchmarkKey, list[float]] = collections.defaultdict(list)
        self.failures: dict[BenchmarkKey, str] = {}
        self.skipped: set[BenchmarkKey] = set()
        # asv does not pass --bench to `setup_cache`, so the same filter can be given in NBPERC_BENCH.
        self._name_filter = re.compile(os.environ.get("NBPERC_BENCH", ""))
        faulthandler.enable(2)

    def add_sample(
        self, methods: Iterable[str], parameters: tuple[str, ...], measure: Callable[..., dict], *arguments: Any
    ) -> None:
        """Add one sample to each of `methods`. `measure(*arguments)` must return a value for each method name."""
        keys = [key for method in methods if self._should_measure(key := (method, *parameters))]
        if not keys:
            return
        try:
            metrics = measure(*arguments)
            values = [float(metrics[key[0]]) for key in keys]
            # asv interprets NaN as a skipped benchmark, and `asv publish` hangs on an infinite value.
            if not all(0 <= value < math.inf for value in values):
                raise FloatingPointError(f"values must be finite and non-negative; got {values}")
        except NotImplementedError:
            self.skipped.update(keys)
        except Exception as error:
            self.failures |= dict.fromkeys(keys, " ".join(f"{type(error).__name__}: {error}".split()))
        else:
            for key, value in zip(keys, values, strict=True):
                self.samples[key].append(value)

    def get_result(self, *key: str) -> dict | float:
        """Return the samples in asv's format for timings, so that asv stores them and shows their median and spread."""
        if key in self.failures:
            raise BenchmarkFailed(f"{self._format_name(key)}: {self.failures[key]}")
        return {"samples": self.samples[key], "number": 1} if key in self.samples else math.nan

    def _format_name(self, key: BenchmarkKey) -> str:
        method, *parameters = key
        return f"{self.prefix}.{method}" + (f"({', '.join(map(repr, parameters))})" if parameters else "")

    def _should_measure(self, key: BenchmarkKey) -> bool:
        if key in self.failures or key in self.skipped:
            return False
        return bool(self._name_filter.search(self._format_name(key)))
