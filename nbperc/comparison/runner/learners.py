"""The learners of a study: their labels, and their descriptions in study.json."""

import inspect
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from nbperc import catalog
from nbperc.comparison.runner.custom_code import find_custom_classes, hash_custom_code, hash_source_text
from nbperc.comparison.runner.external_estimator import (
    ExternalEstimator,
    create_external_estimator,
    is_external_estimator,
)
from nbperc.comparison.study import to_json_value
from nbperc.solvers import LM, Solver
from nbperc.utils.learner import Learner


@dataclass(frozen=True, eq=False)
class StudyLearner:
    """A learner with its label and, in a sweep, its combination of values."""

    label: str
    learner: Learner
    fixed_names: frozenset[str]  # The options that the user set, which are not tuned.
    base_label: str | None = None
    swept_values: Mapping[str, Any] = field(default_factory=dict)
    settings: Mapping[str, Any] = field(default_factory=dict)  # The swept network parameters.

    @property
    def fixed_options(self) -> dict[str, Any]:
        if not self.fixed_names:
            return {}
        return {name: value for name, value in self.learner.get_params(deep=False).items() if name in self.fixed_names}

    def to_dict(self, search_space: Mapping[str, Any]) -> dict[str, Any]:
        """Return the learner's entry in study.json. The keys are part of the stored format."""
        learner = self.learner
        description: dict[str, Any] = {
            "spec": learner.format_spec(),
            "family": learner.family,
            "options": learner.get_params(),
            "fixed": sorted(self.fixed_names),
            "tuning": {
                name: {"range" if isinstance(domain, tuple) else "choices": domain}
                for name, domain in search_space.items()
            },
            "source": hash_source_text(learner),
            "code": hash_custom_code(learner),
            "origin": _describe_origin(learner),
        }
        if not all(phase.allows_dual_form for phase in _get_lm_phases(learner)):
            description["primal"] = True
        return description | ({"base": self.base_label, "sweep": self.swept_values} if self.swept_values else {})

    def find_source_paths(self) -> Iterator[Path]:
        """Yield the source files of a custom learner."""
        for cls in find_custom_classes(self.learner):
            if source_file := getattr(inspect.getmodule(cls), "__file__", None):
                yield Path(source_file).absolute()


def resolve_learners(learners: Any) -> list[StudyLearner]:
    """Return the learners that the `learners` argument of `compare` specifies."""
    is_collection = isinstance(learners, Iterable) and not isinstance(learners, str | Mapping)
    items = learners if is_collection and not is_external_estimator(learners) else [learners]  # Ensembles iterate.
    entries = []
    for item in items:
        if isinstance(item, Mapping):
            entries += [_resolve_learner(spec, str(label)) for label, spec in item.items()]
        else:
            entries += map(_resolve_learner, catalog.expand(item))
    if not entries:
        raise ValueError("learners must contain at least one learner.")
    return entries


def adopt_stored_behaviour(entry: StudyLearner, description: Mapping[str, Any] | None) -> StudyLearner:
    """Return a built-in solver with the defaults and the cost accounting of its stored runs, so that new ones match."""
    if not description or description["source"] or not isinstance(entry.learner, Solver):
        return entry
    if description["spec"].partition(":")[0] != entry.learner.name:
        return entry
    stored_fixed_names = description.get("fixed", _find_spec_names(description["spec"]))
    options = to_json_value(entry.learner.get_params(deep=False))
    earlier_defaults = {
        name: value
        for name, value in description["options"].items()
        if options.get(name, value) != value and name not in entry.fixed_names and name not in stored_fixed_names
    }
    learner = entry.learner.validate().set_params(**earlier_defaults)
    if description.get("primal", "code" not in description):  # Format version 1 predates the dual form.
        for phase in _get_lm_phases(learner):
            phase.allows_dual_form = False
    return replace(entry, learner=learner)


def _get_lm_phases(learner: Learner) -> list[LM]:
    return [phase for phase in learner.get_phases() if isinstance(phase, LM)] if isinstance(learner, Solver) else []


def _find_spec_names(spec: Any) -> list[str]:
    return re.findall(r"(\w+)\s*=", spec) if isinstance(spec, str) else []


def index_by_label(entries: Iterable[StudyLearner]) -> dict[str, StudyLearner]:
    """Return the learners by label, without repetitions. Raise ValueError if different ones share a label."""
    entries_by_label: dict[str, StudyLearner] = {}
    for entry in entries:
        if (other := entries_by_label.get(entry.label)) and _get_identity(other) != _get_identity(entry):
            raise ValueError(f"Two different learners have the same label, {entry.label!r}. Rename one.")
        entries_by_label[entry.label] = entry
    return entries_by_label


def find_fixed_names(learner: Learner, spec: Any) -> frozenset[str]:
    """Return the options that `spec` names or that differ from the learner's defaults."""
    return frozenset(learner.options.keys() & _find_spec_names(spec) | learner.get_changed_options().keys())


def _resolve_learner(spec: Any, label: str = "") -> StudyLearner:
    if isinstance(spec, str) and spec.strip() == "auto":
        raise ValueError(
            "auto is not a learner: it also selects the network and the stopping criteria, which must be the same "
            "for all learners in a comparison. Specify learners such as lm, lbfgs or adam, a family, or all."
        )
    learner: Learner
    if is_external_estimator(spec):
        default_label, learner = create_external_estimator(spec)
    else:
        learner = catalog.create_learner(spec)
        default_label = catalog.get_label(spec, learner)
    if isinstance(spec, str) and learner.get_params(deep=False).get("random_state") is not None:
        raise ValueError(f"{spec!r} sets random_state, but a comparison seeds every learner. Use seeds instead.")
    return StudyLearner(label or default_label, learner, find_fixed_names(learner, spec))


def _get_identity(entry: StudyLearner) -> str:
    description = entry.to_dict({})
    return repr([description["spec"], description["options"], description["code"], entry.settings])


def _describe_origin(learner: Learner) -> dict[str, str] | None:
    """Return where another process can load the learner's class, or None for a built-in one."""
    cls = type(learner.estimator if isinstance(learner, ExternalEstimator) else learner)
    origin = {"module": cls.__module__, "class": cls.__qualname__}
    if isinstance(learner, ExternalEstimator):
        return origin
    if cls not in find_custom_classes(learner):
        return None
    source_file = getattr(inspect.getmodule(cls), "__file__", None)
    # Loading a script would run all of it.
    return {"path": source_file, "class": cls.__qualname__} if source_file and cls.__module__ != "__main__" else origin
