"""Expansion of `compare(sweep=)`: one learner for each combination of the values of the keys that apply to it."""

import itertools
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from nbperc import catalog
from nbperc.comparison.protocol import DEFAULT_SETTINGS, PERCEPTRON_SETTINGS
from nbperc.comparison.records import RUN_COLUMNS
from nbperc.comparison.runner.learners import StudyLearner
from nbperc.comparison.runner.values import format_value
from nbperc.comparison.study import to_json_value
from nbperc.errors import format_unknown_name
from nbperc.solvers.base import Solver

MAX_LEARNER_COUNT = 10_000

_FLAG_ALIASES = {"hidden": "hidden_layer_sizes", "passes": "max_passes", "patience": "n_iter_no_change"}
_RESERVED_COLUMNS = frozenset({*RUN_COLUMNS, "trial", "chosen", "curve"})


class _SweepAxis(NamedTuple):
    """One key of a sweep. It sets a learner's own `option` or else the network's `setting`; either can be None."""

    column: str
    option: str | None
    setting: str | None
    values: list[Any]

    def is_option_of(self, entry: StudyLearner) -> bool:
        if entry.learner.family == "perceptron" and self.setting in PERCEPTRON_SETTINGS:
            return self.option in entry.fixed_names  # Only then does its own value override the shared one.
        return self.option in entry.learner.get_params()

    def is_setting_of(self, entry: StudyLearner) -> bool:
        if entry.learner.family == "perceptron":
            return self.setting in PERCEPTRON_SETTINGS
        return self.setting is not None and isinstance(entry.learner, Solver)

    def applies_to(self, entry: StudyLearner) -> bool:
        return self.is_option_of(entry) or self.is_setting_of(entry)


def expand_sweep(entries: list[StudyLearner], sweep: Any) -> list[StudyLearner]:
    """Return the learners with each swept one replaced by its combinations. Raise ValueError if `sweep` is invalid."""
    if sweep is None:
        return entries
    if not isinstance(sweep, Mapping):
        raise ValueError(f"sweep must be a dict of lists, such as {{'population': [10, 20]}}; got {sweep!r}.")
    axes = [_create_axis(str(key), values, entries) for key, values in sweep.items()]
    for first, second in itertools.combinations(axes, 2):
        if (first.option and first.option == second.option) or (first.setting and first.setting == second.setting):
            raise ValueError(f"The sweep keys {first.column!r} and {second.column!r} set the same parameter.")
    axes_by_entry = [(entry, [axis for axis in axes if axis.applies_to(entry)]) for entry in entries]
    learner_count = sum(math.prod(len(axis.values) for axis in entry_axes) for _, entry_axes in axes_by_entry)
    if learner_count > MAX_LEARNER_COUNT:
        raise ValueError(f"The sweep has {learner_count:,} learners, but at most {MAX_LEARNER_COUNT:,} are supported.")
    return [variant for entry, entry_axes in axes_by_entry for variant in _generate_variants(entry, entry_axes)]


def _create_axis(key: str, values: Any, entries: list[StudyLearner]) -> _SweepAxis:
    column = key.strip().replace("-", "_")
    if isinstance(values, str | Mapping) or not isinstance(values, Iterable) or not (values := list(values)):
        raise ValueError(f"The sweep of {key} must be a non-empty list of values; got {values!r}.")
    stored_values = to_json_value(values)
    if duplicates := [value for index, value in enumerate(stored_values) if value in stored_values[:index]]:
        raise ValueError(f"The sweep of {key} has the value {duplicates[0]!r} more than once.")
    scope, name = re.fullmatch(r"(?:(solver|network)__)?(.*)", column, re.DOTALL).groups()  # type: ignore[union-attr]
    if name.rpartition("__")[2] == "random_state":
        raise ValueError("random_state cannot be swept, because a comparison seeds every learner. Use seeds instead.")
    if name == "target_loss":
        raise ValueError("target_loss cannot be swept, because costs are compared at one loss. Use goal instead.")
    setting = _FLAG_ALIASES.get(name, name)
    axis = _SweepAxis(
        column,
        option=None if scope == "network" else name,
        setting=setting if setting in DEFAULT_SETTINGS and scope != "solver" else None,
        values=values,
    )
    for entry in entries:
        if isinstance(entry.learner, Solver) and axis.is_option_of(entry) and axis.is_setting_of(entry):
            raise ValueError(
                f"The sweep key {key!r} is both an option of {entry.label} and a network parameter. "
                f"Use solver__{name} or network__{name}."
            )
    if not any(map(axis.applies_to, entries)):
        names = [name for entry in entries for name in entry.learner.get_params()]
        if any(isinstance(entry.learner, Solver) for entry in entries):
            names += [*DEFAULT_SETTINGS, *_FLAG_ALIASES]
        raise ValueError(format_unknown_name("sweep key for these learners", key, dict.fromkeys(names)))
    return axis._replace(column=axis.setting or f"solver__{name}") if column in _RESERVED_COLUMNS else axis


def _generate_variants(entry: StudyLearner, axes: list[_SweepAxis]) -> Iterator[StudyLearner]:
    if not axes:
        yield entry
        return
    for values in itertools.product(*(axis.values for axis in axes)):
        options: dict[Any, Any] = {}
        settings: dict[Any, Any] = {}
        for axis, value in zip(axes, values, strict=True):
            if axis.is_option_of(entry):
                options[axis.option] = value
            else:
                has_no_layers = axis.setting == "hidden_layer_sizes" and to_json_value(value) == 0
                settings[axis.setting] = () if has_no_layers else value
        swept_values = to_json_value({axis.column: value for axis, value in zip(axes, values, strict=True)})
        yield replace(
            entry,
            label=_format_label(entry.label, swept_values),
            learner=catalog.create_learner(entry.learner.validate().set_params(**options)),
            fixed_names=entry.fixed_names | options.keys(),
            base_label=entry.label,
            swept_values=swept_values,
            settings=settings,
        )


def _format_label(base_label: str, swept_values: Mapping[str, Any]) -> str:
    """Append the values to `base_label` as options, replacing any that it has for the same keys."""
    name, _, options = base_label.partition(":")
    assignments = [text for text in options.split(",") if text and text.partition("=")[0].strip() not in swept_values]
    assignments += (f"{key}={format_value(value)}" for key, value in swept_values.items())
    return f"{name}:{','.join(assignments)}"
