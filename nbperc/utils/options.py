"""Options declared as annotated class attributes: their validation, documentation and parsing."""

import inspect
import math
import numbers
import sys
import typing
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from nbperc.errors import format_unknown_name

_MAX_INTEGER = 2**63 - 1  # Compiled code stores integers in 64 bits. `most=math.inf` lifts this bound.
_KEYWORD_VALUES = {"true": True, "yes": True, "false": False, "no": False, "none": None}


@dataclass(frozen=True)
class Option:
    """An option's default, description, bounds and type annotation. `option` documents the fields."""

    default: Any
    meaning: str = ""
    above: float | None = None
    least: float | None = None
    below: float | None = None
    most: float | None = None
    value_type: Any = Any

    @cached_property
    def alternatives(self) -> tuple:
        """The types and the literal values that the annotation allows."""
        alternatives: list[Any] = []
        for member in typing.get_args(self.value_type) if _is_union(self.value_type) else [self.value_type]:
            if typing.get_origin(member) is typing.Literal:
                alternatives += typing.get_args(member)
            else:
                alternatives.append(None if member is type(None) else member)
        return tuple(alternatives)

    @cached_property
    def choices(self) -> list[str]:
        """The string literals that the annotation allows."""
        return [alternative for alternative in self.alternatives if isinstance(alternative, str)]

    def validate(self, name: str, value: Any) -> Any:
        """Return `value` converted to the declared type. Raise ValueError if its type or range is wrong."""
        allowed = self.alternatives
        value = value.item() if isinstance(value, np.generic) else value
        if isinstance(value, bool):
            if bool in allowed or Any in allowed:
                return value
        elif isinstance(value, numbers.Real) and (float in allowed or int in allowed):
            if float not in allowed and self.most is None and _MAX_INTEGER < abs(value) < math.inf:  # type: ignore[operator]
                raise ValueError(f"{name} must be an integer below 2**63 in magnitude, not {value!r:.40}.")
            number = float(value) if abs(value) <= sys.float_info.max else math.inf  # type: ignore[operator]
            if self._is_in_range(number) and (float in allowed or number.is_integer()):
                return number if float in allowed else int(value)  # type: ignore[call-overload]
        elif isinstance(value, str) and len(allowed) == len(self.choices) and value not in self.choices:
            raise ValueError(format_unknown_name(name, value, self.choices))
        elif any(_is_match(value, alternative) for alternative in allowed):
            return value
        raise ValueError(f"{name} must be {self._describe_values()}, not {value!r}.")

    def _is_in_range(self, number: float) -> bool:
        return (
            math.isfinite(number)
            and (self.above is None or number > self.above)
            and (self.least is None or number >= self.least)
            and (self.below is None or number < self.below)
            and (self.most is None or number <= self.most)
        )

    def _describe_values(self) -> str:
        limits = {"above": self.above, "at least": self.least, "below": self.below, "at most": self.most}
        bounds = " and ".join(
            f"{relation} {limit:,.12g}" for relation, limit in limits.items() if limit not in (None, math.inf)
        )
        bounds = f" that is {bounds}" if bounds else ""
        type_names = {float: f"a number{bounds}", int: f"an integer{bounds}", bool: "true or false", str: "a name"}
        return " or ".join(
            type_names.get(allowed, f"a {allowed.__name__}") if isinstance(allowed, type) else repr(allowed)
            for allowed in self.alternatives
        )


def _is_union(annotation: Any) -> bool:
    return typing.get_origin(annotation) is typing.Union


def _is_match(value: Any, alternative: Any) -> bool:
    if alternative is Any:
        return True
    if isinstance(alternative, type):
        return isinstance(value, alternative)
    return value is alternative or (isinstance(value, str) and value == alternative)


def option(
    default: Any,
    meaning: str,
    *,
    above: float | None = None,
    least: float | None = None,
    below: float | None = None,
    most: float | None = None,
) -> Any:
    """Declare a learner's option with a description and a range, as the value of an annotated class attribute.

    Parameters
    ----------
    default : object
        The default value.
    meaning : str
        The description that the class's docstring and `nbperc list` show.
    above, below : float, optional
        Exclusive lower and upper bounds.
    least, most : float, optional
        Inclusive lower and upper bounds.

    Returns
    -------
    Option
        The declaration. When the class is created, the attribute becomes `default`.
    """
    return Option(default, meaning, above, least, below, most)


def collect_options(cls: type) -> dict[str, Option]:
    """Return the options that `cls` itself declares, and replace their class attributes with the plain defaults."""
    options = {}
    for name, annotation in inspect.get_annotations(cls, eval_str=True).items():
        if name in vars(cls) and typing.get_origin(annotation) is not typing.ClassVar:
            value = vars(cls)[name]
            options[name] = replace(value if isinstance(value, Option) else Option(value), value_type=annotation)
            setattr(cls, name, options[name].default)
    return options


def format_parameters_section(options: dict[str, Option]) -> str:
    """Return the Parameters section of a NumPy-style docstring."""
    entries = (f"{name} : default {option.default!r}\n    {option.meaning}\n" for name, option in options.items())
    return "\n\nParameters\n----------\n" + "".join(entries)


def parse_value(text: str) -> Any:
    """Return the number, boolean or None that `text` spells, or else the text."""
    for number_type in (int, float):
        try:
            return number_type(text)
        except ValueError:
            continue
    return _KEYWORD_VALUES.get(text.lower(), text)
