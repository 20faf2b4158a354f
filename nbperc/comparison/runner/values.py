"""The text of an option's value in labels and flags, where commas delimit values and 16x8 is a tuple of sizes."""

import re
from typing import Any


def format_value(value: Any) -> str:
    """Return a JSON value as a flag spells it. A list of no sizes is 0."""
    if isinstance(value, list):
        return "x".join(map(str, value)) or "0"
    return str(value).lower() if isinstance(value, bool | None) else str(value)


def parse_sizes(value: Any) -> Any:
    """Return the tuple that a text such as "16x8" spells, or else `value`."""
    is_sizes = isinstance(value, str) and re.fullmatch(r"\d+(x\d+)+", value)
    return tuple(map(int, value.split("x"))) if is_sizes else value
