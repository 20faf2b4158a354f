"""Generation of a perceptron's constructor and docstring from its declared options."""

import dataclasses
import inspect
from typing import Any, ClassVar, dataclass_transform

from sklearn.base import BaseEstimator, ClassifierMixin

from nbperc.utils.learner import Learner
from nbperc.utils.options import collect_options, format_parameters_section

_ATTRIBUTES_TEMPLATE = """
Attributes
----------
classes_ : ndarray
    The sorted labels. A binary problem has one unit, positive for the second class; otherwise each class has one.
{model_attributes}n_iter_, n_updates_ : int
    The number of epochs started, and of updates summed over the units.
n_passes_, seconds_ : float
    The training cost, in passes over the training set and in seconds.
history_ : DataFrame
    One row per epoch: `iteration` (from 1), `passes`, `seconds`, and `mistakes` summed over the units.
stop_reason_ : str
    "separated" if the last epoch had no mistake and the model classifies every training row correctly; "stalled" if
    mistakes remain but cause no update; otherwise "max_iter", "max_passes", "max_time" or "interrupted".
"""


@dataclass_transform(kw_only_default=True, eq_default=False)
class DeclarativeClassifier(ClassifierMixin, BaseEstimator, Learner):
    """A classifier whose annotated class attributes define its keyword parameters, their ranges and their docs."""

    _attribute_docs: ClassVar[dict[str, str]] = {}  # Descriptions of the fitted arrays that are specific to a subclass.

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        options = collect_options(cls)
        for base in cls.__bases__:
            options |= {name: option for name, option in getattr(base, "options", {}).items() if name not in options}
        cls.options = options
        dataclasses.dataclass(cls, eq=False, repr=False, kw_only=True)
        if "name" in vars(cls):  # Only concrete learners have a name.
            cls.__doc__ = cls._build_docstring()

    @classmethod
    def _build_docstring(cls) -> str:
        """Return the class docstring with Parameters and Attributes sections inserted before its Examples section."""
        description, heading, examples = inspect.cleandoc(cls.__doc__ or "").partition("\nExamples\n")
        model_attributes = "".join(f"{names} : ndarray\n    {text}\n" for names, text in cls._attribute_docs.items())
        attributes = _ATTRIBUTES_TEMPLATE.format(model_attributes=model_attributes)
        return description.rstrip() + format_parameters_section(cls.options) + attributes + heading + examples
