"""The protocol that network solvers and perceptrons share. The catalogue, the commands and tuning rely on it."""

import numbers
from typing import TYPE_CHECKING, Any, ClassVar, Self

from nbperc.utils.options import Option


class Learner:
    """A training algorithm with declared options.

    Attributes
    ----------
    name : str
        The name in the catalogue and on the command line.
    family : str
        One of `catalog.FAMILIES`.
    options : dict of Option
        The declared options, by name.
    tuning : dict
        The search space of each tunable option: a list of choices, or a range (low, high) sampled log-uniformly.
    """

    name: ClassVar[str]
    family: ClassVar[str]
    options: ClassVar[dict[str, Option]] = {}
    tuning: ClassVar[dict[str, Any]] = {}

    def validate(self) -> Self:
        """Return an unfitted copy whose options have their declared types. Raise ValueError if one is invalid."""
        raise NotImplementedError

    if TYPE_CHECKING:  # Perceptrons inherit these from scikit-learn.

        def get_params(self, deep: bool = True) -> dict[str, Any]: ...

        def set_params(self, **options: Any) -> Self: ...

    def get_changed_options(self) -> dict[str, Any]:
        """Return the options that differ from their defaults."""
        values = {name: getattr(self, name) for name in self.options}
        return {name: value for name, value in values.items() if not _is_default(value, self.options[name].default)}

    def format_spec(self) -> str:
        """Return the learner as the command line takes it, such as "pso:population=30"."""
        changed = ",".join(f"{name}={value}" for name, value in self.get_changed_options().items())
        return f"{self.name}:{changed}" if changed else self.name


def _is_default(value: Any, default: Any) -> bool:
    if isinstance(value, Learner):  # A nested learner's default is a spec, as in refine="lm".
        return value is default or value.format_spec() == default
    return value is default or (isinstance(value, numbers.Real | str | tuple | list) and value == default)
