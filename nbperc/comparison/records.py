"""The record of one run, and its serialisation as a line of log.jsonl and a row of runs.csv."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np

from nbperc.comparison.curves import CURVE_COLUMNS, EMPTY_CURVE, SERIES_COLUMNS
from nbperc.comparison.metrics import METRICS_BY_COLUMN
from nbperc.comparison.study import SplitType
from nbperc.kernels.arrays import Array

KEY_COLUMNS = "learner", "dataset", "seed", "fold"
METRICS = "train_error", "test_error", "train_mse", "test_mse"
EXTRA_METRICS = tuple(column for column in METRICS_BY_COLUMN if column not in METRICS)  # Absent in format version 1.
RESULT_COLUMNS = (
    *METRICS,
    "train_loss",
    "passes",
    "seconds",
    "iterations",
    "stop_reason",
    "train_rows",
    "test_rows",
    "tuned",
    *EXTRA_METRICS,
    "uses_progress",
)
RUN_COLUMNS = *KEY_COLUMNS, *RESULT_COLUMNS
FAILURE_STOP_REASONS = "diverged", "out_of_memory", "refused"

type ConfigKey = tuple[str, str]  # The learner's label and the data set's name.


class RunKey(NamedTuple):
    """Identifies a run or, if `trial` is set, one of its tuning trials."""

    learner: str
    dataset: str
    seed: int
    fold: int
    trial: int | None = None

    @property
    def config_key(self) -> ConfigKey:
        return self.learner, self.dataset

    def to_dict(self) -> dict[str, Any]:
        """Return the fields under their names in log.jsonl and runs.csv. The names are part of the stored format."""
        return {
            "learner": self.learner,
            "dataset": self.dataset,
            "seed": self.seed,
            "fold": self.fold,
            "trial": self.trial,
        }

    @classmethod
    def from_dict(cls, document: Mapping[str, Any]) -> RunKey:
        return cls(document["learner"], document["dataset"], document["seed"], document["fold"], document["trial"])


@dataclass(eq=False, slots=True)
class RunRecord:
    """A finished run or tuning trial. A trial's test metrics are computed on validation rows.

    Attributes
    ----------
    key : RunKey
    results : dict
        The values of `RESULT_COLUMNS`. One that is undefined, or does not apply to the learner, is None or absent.
        "uses_progress" is true if the solver read `objective.progress`, so that its curve depends on the budget.
    options : dict
        The tuned options.
    curve : ndarray of shape (points, 3)
        See `nbperc.comparison.curves`.
    series : dict of ndarray of shape (points, 2)
        Downsampled (passes, value) points by name: "validation_loss", "diversity", and the solver's own series.
    """

    key: RunKey
    results: dict[str, Any]
    options: dict[str, Any] = field(default_factory=dict)
    curve: Array = field(default_factory=lambda: EMPTY_CURVE)
    series: dict[str, Array] = field(default_factory=dict)

    def to_row(self) -> dict[str, Any]:
        """Return the values by column name. Results that the run does not have are absent."""
        tuned_options = ",".join(f"{name}={value}" for name, value in self.options.items())
        return self.key.to_dict() | self.results | {"tuned": tuned_options}

    def to_json_line(self) -> bytes:
        curve = dict(zip(CURVE_COLUMNS, self.curve.T.tolist(), strict=True))
        curve["passes"] = [int(passes) if passes.is_integer() else passes for passes in curve["passes"]]
        document = self.key.to_dict() | {"options": self.options, "results": self.results, "curve": curve}
        if self.series:
            document["series"] = {
                name: dict(zip(SERIES_COLUMNS, points.T.tolist(), strict=True)) for name, points in self.series.items()
            }
        return json.dumps(document, separators=(",", ":")).encode() + b"\n"

    @classmethod
    def from_json_line(cls, line: bytes) -> Self:
        document = json.loads(line)
        curve = _parse_points(document["curve"], CURVE_COLUMNS)
        series = {
            name: _parse_points(points, SERIES_COLUMNS) for name, points in dict(document.get("series", {})).items()
        }
        return cls(RunKey.from_dict(document), document["results"], document["options"], curve, series)


def _parse_points(document: Mapping[str, list], columns: Sequence[str]) -> Array:
    return np.array([document[name] for name in columns], np.float64).T


def select_best_trial(trials: Sequence[RunRecord], dataset_description: Mapping[str, Any]) -> RunRecord:
    """Return the trial with the best validation metric, breaking ties by error, then by MSE and then by passes.

    On a data set without test rows, trials that reach `target_loss` tie on MSE, so the fastest of them is selected.
    """
    has_test_rows = dataset_description["rows"]["split"] != SplitType.NO_TEST_ROWS
    target_loss = None if has_test_rows else dataset_description["network"]["target_loss"]
    column = dataset_description.get("tuning_metric")
    metric = METRICS_BY_COLUMN[column] if has_test_rows and column in EXTRA_METRICS else None

    def get_sort_key(trial: RunRecord) -> tuple:
        results = trial.results
        if results["stop_reason"] in FAILURE_STOP_REASONS:
            return math.inf, math.inf, trial.key.trial
        mse = math.inf if results.get("test_mse") is None else max(results["test_mse"], target_loss or 0)
        score = results.get(metric.column) if metric else 0
        cost = math.inf if score is None else -score if metric and metric.is_higher_better else score
        return cost, results.get("test_error", 0), mse, results["passes"], trial.key.trial

    return min(trials, key=get_sort_key)
