"""A scikit-learn estimator as a learner of a study."""

import importlib
import inspect
import numbers
import re
from typing import Any, Self

lazy from sklearn.base import clone
lazy from sklearn.utils import all_estimators

from nbperc import catalog
from nbperc.comparison.runner.values import parse_sizes
from nbperc.errors import format_unknown_name
from nbperc.utils.learner import Learner

# "sklearn:SVC", "sklearn.svm:SVC" or "sklearn.svm.SVC", followed by ":OPTIONS".
_SPEC_PATTERN = re.compile(
    r"(?P<module>sklearn(?=:)|[A-Za-z_][\w.]*(?=\.)|\w+\.[\w.]+)[.:](?!py\b)(?P<class>[A-Za-z_]\w*)(?::(?P<options>[^:]*=.*))?"
)
_MAX_LABEL_VALUE_LENGTH = 30


class ExternalEstimator(Learner):
    """An unfitted estimator that follows scikit-learn's protocol. It has test metrics, but no passes and no curve."""

    family = "scikit-learn"

    def __init__(self, estimator: Any) -> None:
        self.estimator = clone(estimator)
        self.name = type(estimator).__name__  # type: ignore[misc]

    def validate(self) -> Self:
        return type(self)(self.estimator)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return self.estimator.get_params(deep=deep)

    def set_params(self, **options: Any) -> Self:
        self.estimator.set_params(**options)
        return self

    def get_changed_options(self) -> dict[str, Any]:
        """Return the parameters that differ from their defaults and are short enough for a label."""
        defaults = {name: p.default for name, p in inspect.signature(type(self.estimator)).parameters.items()}
        return {
            name: value
            for name, value in self.get_params(deep=False).items()
            if repr(value) != repr(defaults.get(name))
            and isinstance(value, numbers.Real | str | tuple | None)
            and len(str(value)) <= _MAX_LABEL_VALUE_LENGTH
        }


def is_external_estimator(spec: Any) -> bool:
    """Return whether `spec` is an estimator, its class or its import path, rather than one of nbperc's learners."""
    if isinstance(spec, str):
        return not re.match(r"[^=]*\.py(:|$)", spec) and bool(_SPEC_PATTERN.fullmatch(spec.strip()))
    cls = spec if isinstance(spec, type) else type(spec)
    return not issubclass(cls, Learner) and all(hasattr(cls, name) for name in ("fit", "predict", "get_params"))


def create_external_estimator(spec: Any) -> tuple[str, ExternalEstimator]:
    """Return the default label and the learner for a `spec` that `is_external_estimator` accepts."""
    label, estimator_class, options = "", spec, {}
    if isinstance(spec, str):
        match = _SPEC_PATTERN.fullmatch(spec.strip())
        assert match is not None
        label = spec.strip()[match.start("class") :]
        estimator_class = import_estimator_class(match["module"], match["class"])
        options = catalog.parse_options(match["options"] or "", match["class"])
        options = {name: parse_sizes(value) for name, value in options.items()}
    try:
        learner = ExternalEstimator(estimator_class(**options) if isinstance(estimator_class, type) else spec)
    except TypeError as error:
        raise ValueError(f"Cannot create the estimator {label or spec!r}: {error}") from error
    return label or learner.format_spec(), learner


def import_estimator_class(module_name: str, class_name: str) -> type:
    """Return an estimator class. The module "sklearn" stands for all of scikit-learn's modules."""
    try:
        members = dict(all_estimators()) if module_name == "sklearn" else vars(importlib.import_module(module_name))
    except ImportError as error:
        raise ValueError(f"Cannot import the module of the estimator {module_name}.{class_name}: {error}") from error
    classes = {name: cls for name, cls in members.items() if isinstance(cls, type) and is_external_estimator(cls)}
    if class_name not in classes:
        raise ValueError(format_unknown_name(f"estimator in {module_name}", class_name, classes))
    return classes[class_name]
