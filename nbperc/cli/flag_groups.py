"""Reuse of a group of flags in several commands."""

import functools
import inspect
from collections.abc import Callable
from typing import Any


def add_flag_group(command: Callable, parameter_name: str, collect_flags: Callable) -> Callable:
    """Return `command` with its parameter `parameter_name` replaced by the parameters of `collect_flags`.

    Typer turns those parameters into flags. The wrapper passes their values to `collect_flags`, and its result to
    `command` as `parameter_name`.
    """
    group_parameters = inspect.signature(collect_flags).parameters

    @functools.wraps(command)
    def call_command(**arguments: Any) -> Any:
        group_value = collect_flags(**{name: arguments.pop(name) for name in group_parameters})
        return command(**arguments, **{parameter_name: group_value})

    parameters = [
        *(parameter for name, parameter in inspect.signature(command).parameters.items() if name != parameter_name),
        *(parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in group_parameters.values()),
    ]
    call_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    call_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return call_command


def drop_unset_flags(**flags: Any) -> dict[str, Any]:
    return {name: value for name, value in flags.items() if value is not None}
