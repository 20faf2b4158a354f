"""The settings of a study, as stored in study.json."""

import dataclasses
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any, Self

from nbperc.comparison.metrics import METRICS_BY_NAME
from nbperc.errors import format_unknown_name
from nbperc.utils.options import Option

_GOAL_OPTION = Option(None, above=0, value_type=float)
# The split of a legacy study, which is one that began before splits were stored.
_LEGACY_SPLIT = {"split_method": "random", "split_description": "random by row", "split_sha256": None}
_MAX_LISTED_SEEDS = 10_000


class SplitType(StrEnum):
    """How a data set is divided into training and test rows. The values are part of the stored format."""

    PREDEFINED = "given"  # The data set's folds, which are the same for every seed.
    CROSS_VALIDATION = "folds"
    HOLD_OUT = "random"
    NO_TEST_ROWS = "whole"


@dataclass(frozen=True)
class Study:
    """The contents of study.json.

    Attributes
    ----------
    datasets, learners : dict
        The description of each data set by name, and of each learner by label. A data set's "rows" entry has the
        "split_method" ("random", "groups" or "time") and a "split_description". If the test rows are predefined, these
        apply only to the validation rows that are drawn from the training rows. A learner of a sweep also has its
        "base" label, its "sweep" values by key, and the "network" settings that these change, by data set name.
    seeds : list of int, or range
        A range if they are more than 10,000 and consecutive.
    trial_count : int
        The number of tuning trials per learner and split.
    goals : dict
        The training loss that the user specified as the goal, by data set name.
    skipped_learners : list of dict
        The "learner", "dataset" and "reason" of each combination that cannot run.
    sessions : list of dict
        The start time, command, job count and machines of each invocation that executed runs.
    automatic_goals : dict
        The goal derived from the runs when the study first finished, by data set name.
    metric : str or None
        The test metric that is tested and ranked, such as "f1". See `get_metric`.
    control : str or None
        The label of the learner that the others are tested against.
    omitted_learners : tuple of str
        The labels that `select_learners` removed. They are not stored.
    input_paths : tuple of Path
        The files that this process read the study from, which its output must not replace. They are not stored.
    """

    datasets: dict[str, dict[str, Any]]
    learners: dict[str, dict[str, Any]]
    seeds: Sequence[int]
    trial_count: int = 0
    goals: dict[str, float] = field(default_factory=dict)
    skipped_learners: list[dict[str, str]] = field(default_factory=list)
    sessions: list[dict[str, Any]] = field(default_factory=list)
    automatic_goals: dict[str, float] = field(default_factory=dict)
    metric: str | None = None
    control: str | None = None
    omitted_learners: tuple[str, ...] = field(default=(), compare=False)
    input_paths: tuple[Path, ...] = field(default=(), compare=False, repr=False)

    @property
    def is_legacy(self) -> bool:
        """Whether the study began before splits were stored, and therefore splits by row."""
        return all(dataset["rows"]["split_sha256"] is None for dataset in self.datasets.values())

    @property
    def sweep_columns(self) -> dict[str, dict[str, Any]]:
        """The swept values by key, then by label. A key omits the learners that it does not apply to."""
        columns: dict[str, dict[str, Any]] = {}
        for label in self.learners:
            for key, value in self.get_swept_values(label).items():
                columns.setdefault(key, {})[label] = value
        return columns

    def get_base_label(self, label: str) -> str:
        """Return the label of the learner that a sweep expanded into `label`, or `label` if it is not swept."""
        return self.learners[label].get("base", label)

    def get_swept_values(self, label: str) -> dict[str, Any]:
        """Return the learner's value of each swept key. A sequence, such as layer sizes, is a tuple."""
        values = self.learners[label].get("sweep", {})
        return {key: tuple(value) if isinstance(value, list) else value for key, value in values.items()}

    def get_network(self, label: str, dataset_name: str) -> dict[str, Any]:
        """Return the network and budget settings of a learner on a data set, including the swept ones."""
        return self.datasets[dataset_name]["network"] | self.learners[label].get("network", {}).get(dataset_name, {})

    def get_metric(self, dataset_name: str) -> str:
        """Return the column of the runs that is tested on a data set. It is the task's default if `metric` is not."""
        names = _list_metrics(self.datasets[dataset_name]["rows"]["task"])
        return METRICS_BY_NAME[self.metric if self.metric in names else names[0]].column

    def with_analysis(self, metric: str | None, control: str | None) -> Self:
        """Return a copy with a validated `metric` and `control`. None keeps a value; "none" removes the control."""
        return dataclasses.replace(
            self,
            metric=self.metric if metric is None else self._validate_metric(metric),
            control=self.control if control is None else self._validate_control(control),
        )

    def split_labels(self, labels: str | Iterable[str]) -> list[str]:
        """Return validated labels and base labels. An item that is neither can list several, delimited by commas."""
        known_names = dict.fromkeys([*self.learners, *map(self.get_base_label, self.learners)])
        names = []
        for item in [labels] if isinstance(labels, str) else labels:
            parts = [item] if item in known_names else [part.strip() for part in str(item).split(",")]
            if not all(part in known_names for part in parts):
                raise ValueError(format_unknown_name("learner label", item, known_names))
            names += parts
        return names

    def resolve_labels(self, labels: str | Iterable[str]) -> list[str]:
        """Return the matching labels in the study's order. A base label matches every learner of its sweep."""
        names = set(self.split_labels(labels))
        return [label for label in self.learners if label in names or self.get_base_label(label) in names]

    def select_learners(self, labels: str | Iterable[str]) -> Self:
        """Return a copy with only these learners, and without a control if that is not among them."""
        if not (selected := self.resolve_labels(labels)):
            raise ValueError("labels must contain at least one learner.")
        return dataclasses.replace(
            self,
            learners={label: self.learners[label] for label in selected},
            skipped_learners=[entry for entry in self.skipped_learners if entry["learner"] in selected],
            control=self.control if self.control in selected else None,
            omitted_learners=(*self.omitted_learners, *(label for label in self.learners if label not in selected)),
        )

    def _validate_metric(self, metric: str) -> str:
        name = str(metric).lower().replace("-", "_").removeprefix("test_")
        name = "error" if name == "accuracy" else name
        if name not in METRICS_BY_NAME:
            raise ValueError(format_unknown_name("metric", metric, METRICS_BY_NAME))
        rows = [dataset["rows"] for dataset in self.datasets.values()]
        if not (applicable_rows := [entry for entry in rows if name in _list_metrics(entry["task"])]):
            task = rows[0]["task"]
            raise ValueError(f"metric {name!r} does not apply to {task}. Use one of {', '.join(_list_metrics(task))}.")
        if not any(entry["test_rows"] for entry in applicable_rows):
            raise ValueError(f"metric {name!r} is computed on test rows, but no data set of its task has any.")
        return name

    def _validate_control(self, control: str) -> str | None:
        if not isinstance(control, str):
            raise ValueError(f"control must be the label of one learner; got {control!r}.")
        if control in self.learners:
            return control
        if control == "none":
            return None
        labels = self.resolve_labels(control)
        if len(labels) > 1:
            raise ValueError(f"control {control!r} matches several learners. Specify one of: {'; '.join(labels)}.")
        return labels[0]

    def to_dict(self) -> dict[str, Any]:
        """Return the fields under their keys in study.json. The keys are part of the stored format."""
        seeds = self.seeds
        return {
            "datasets": self.datasets,
            "learners": self.learners,
            "seeds": {"start": seeds.start, "stop": seeds.stop} if isinstance(seeds, range) else seeds,
            "tune": self.trial_count,
            "goals": self.goals,
            "automatic_goals": self.automatic_goals,
            "metric": self.metric,
            "control": self.control,
            "left_out": self.skipped_learners,
            "sessions": self.sessions,
        }

    @classmethod
    def from_dict(cls, document: Mapping[str, Any]) -> Self:
        """Invert `to_dict`. Raise KeyError if a key is missing."""
        seeds = document["seeds"]
        return cls(
            datasets={
                name: dataset
                if "split_method" in dataset["rows"]
                else dataset | {"rows": dataset["rows"] | _LEGACY_SPLIT}
                for name, dataset in document["datasets"].items()
            },
            learners=document["learners"],
            seeds=range(seeds["start"], seeds["stop"]) if isinstance(seeds, dict) else seeds,
            trial_count=document["tune"],
            goals=document["goals"],
            skipped_learners=document["left_out"],
            sessions=document["sessions"],
            automatic_goals=document.get("automatic_goals", {}),
            metric=document.get("metric"),
            control=document.get("control"),
        )


def _list_metrics(task: str) -> list[str]:
    """Return the names of the metrics of a task. The first is its default."""
    return [name for name, metric in METRICS_BY_NAME.items() if metric.task in (task, None)]


def normalise_seeds(seeds: Sequence[int]) -> Sequence[int]:
    """Return a long range of consecutive seeds as it is, and any other seeds as a list."""
    return seeds if isinstance(seeds, range) and seeds.step == 1 and len(seeds) > _MAX_LISTED_SEEDS else list(seeds)


def merge_seeds(first: Sequence[int], second: Sequence[int]) -> Sequence[int]:
    """Return the sorted union of two sequences of distinct seeds, without expanding a range if the union is one."""
    shorter, longer = sorted([first, second], key=len)
    if not isinstance(longer, range):
        return sorted({*shorter, *longer})
    start, stop = min(min(shorter), longer.start), max(max(shorter) + 1, longer.stop)
    if len(longer) + sum(seed not in longer for seed in shorter) == stop - start:
        return range(start, stop)
    return sorted({*shorter, *longer})


def to_json_value(value: Any) -> Any:
    """Return `value` after a JSON round trip. Arrays become lists, and other unsupported objects become strings."""
    return json.loads(json.dumps(value, default=_convert_for_json))


def _convert_for_json(value: Any) -> Any:
    # The address in a function's text would differ in each process.
    return value.tolist() if hasattr(value, "tolist") else re.sub(r" at 0x[0-9a-fA-F]+", "", str(value))


def validate_goals(goal: Any, dataset_names: Iterable[str]) -> dict[str, float]:
    """Return the goals by data set name. `goal` is None, one loss for all data sets, or a mapping from names."""
    if goal is None:
        return {}
    names = list(dataset_names)
    goals = goal if isinstance(goal, Mapping) else dict.fromkeys(names, goal)
    if unknown_names := [name for name in goals if name not in names]:
        raise ValueError(format_unknown_name("data set for a goal", unknown_names[0], names))
    return {name: _GOAL_OPTION.validate("goal", loss) for name, loss in goals.items()}
