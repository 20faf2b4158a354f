"""Study files, which are TOML files with the flags of `nbperc compare` as keys, and the equivalent command line."""

import shlex
from pathlib import Path
from typing import Any
lazy import tomllib

import typer

from nbperc.cli.data_flags import is_dataset_name
from nbperc.cli.learner_flags import FILE_LABELS_KEY, split_label
from nbperc.errors import format_unknown_name
lazy from nbperc.comparison.runner.values import format_value
lazy from nbperc.data.datasets import DATASETS
lazy from nbperc.data.standard import SUITES
lazy from nbperc.tables.formats.text import read_text

# They do not affect the results.
_UNRECORDED_PARAMETERS = "out", "force", "replace", "ioh", "jobs", "scheduler", "verbose"
_STUDY_FILE_KEY = "nbperc.study_file"


def expand_study_file(context: typer.Context, arguments: list[str] | None) -> list[str] | None:
    """Replace a study file in `arguments` with its learners, and use its other keys as the defaults of the flags."""
    paths = [Path(argument).expanduser() for argument in arguments or () if _is_study_file(argument)]
    if not arguments or not paths:
        return arguments
    if len(paths) > 1:
        raise ValueError(f"Pass at most one study file; got {len(paths)}.")
    defaults = _read_study_file(paths[0], context)
    learners = defaults.pop("learners", [])
    context.meta[FILE_LABELS_KEY] = defaults.pop("label", [])
    context.default_map = defaults
    context.meta[_STUDY_FILE_KEY] = paths[0]
    return [*learners, *(argument for argument in arguments if not _is_study_file(argument))]


def get_study_file(context: typer.Context) -> Path | None:
    """Return the path of the study file that `expand_study_file` has read, if any."""
    return context.meta.get(_STUDY_FILE_KEY)


def _is_study_file(argument: str) -> bool:
    return argument.lower().endswith(".toml")


def _read_study_file(path: Path, context: typer.Context) -> dict[str, Any]:
    """Return the file's values as command-line strings, keyed by parameter name."""
    try:
        document = tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise ValueError(f"{path} is not valid TOML: {error}") from error
    if not document:
        raise ValueError(f"{path} is empty. A study file must set at least one key, such as learners or data.")
    parameters_by_flag = {
        flag.lstrip("-"): parameter
        for parameter in context.command.params
        for flag in (*parameter.opts, *parameter.secondary_opts)
        if flag != "--force"
    }
    defaults: dict[str, Any] = {}
    if isinstance(document.get("learners"), dict):
        if "label" in document:
            raise ValueError(f"{path} has a table of learners, whose keys are their labels, so it cannot set label.")
        document["label"] = document.pop("learners")
    for key, value in document.items():
        if (flag := key.replace("_", "-")) not in parameters_by_flag:
            raise ValueError(format_unknown_name(f"key in {path}", key, list(parameters_by_flag)))
        parameter = parameters_by_flag[flag]
        if (name := str(parameter.name)) in defaults:
            raise ValueError(f"{path} sets {key} twice, under two aliases.")
        values = value if isinstance(value, list) else [value]
        if name in ("goal", "label", "sweep") and isinstance(value, dict):
            values = [_format_assignment(path, name, *item) for item in value.items()]
        is_repeatable = parameter.multiple or name == "learners"
        if not values or any(isinstance(item, dict | list) for item in values):
            expected = "a value or a list of values" if is_repeatable else "a value"
            raise ValueError(f"In {path}, {key} must be {expected}; got {value!r}.")
        if len(values) > 1 and not is_repeatable and flag != "hidden":
            raise ValueError(f"In {path}, {key} takes one value; got the list {value!r}.")
        strings = [_resolve_relative_path(path.parent, name, str(item)) for item in values]
        if f"--{flag}" in parameter.secondary_opts:  # A negating flag, such as quiet for verbose.
            strings = [str(not value)]
        defaults[name] = strings if is_repeatable else ",".join(strings)
    return defaults


def _format_assignment(path: Path, table_name: str, key: str, value: Any) -> str:
    """Return an entry of a TOML table as the value KEY=VALUE of the flag `table_name`."""
    if table_name != "sweep":
        if isinstance(value, dict | list):
            raise ValueError(f"In {path}, {key!r} must have one value; got {value!r}. Quote a key that has a dot.")
        return f"{key}={value}"
    if not isinstance(value, list) or any(isinstance(item, dict) or "," in format_value(item) for item in value):
        raise ValueError(f"In {path}, the sweep of {key} must be a list of values without commas; got {value!r}.")
    return f"{key}={','.join(map(format_value, value))}"


def _resolve_relative_path(study_directory: Path, parameter_name: str, value: str) -> str:
    """If `value` contains a path, resolve it against `study_directory` instead of the working directory."""
    if parameter_name == "label":
        label, spec = split_label(value)
        return f"{label}={_resolve_relative_path(study_directory, 'learners', spec)}"
    if parameter_name == "learners":
        path, separator, class_spec = value.partition(".py:")
        if separator and "=" not in path:
            return f"{study_directory / Path(path).expanduser()}{separator}{class_spec}"
        return value
    if parameter_name in ("out", "test", "ioh") or (parameter_name == "data" and _is_data_file(study_directory, value)):
        return str(study_directory / Path(value).expanduser())
    return value


def _is_data_file(study_directory: Path, value: str) -> bool:
    return value not in (*DATASETS, *SUITES) and ((study_directory / value).exists() or not is_dataset_name(value))


def format_command_line(context: typer.Context) -> str:
    """Return a command that reproduces the study in a new directory, with any study file expanded into flags."""
    tokens = ["nbperc", str(context.info_name)]
    for parameter in context.command.params:
        value, flag = context.params.get(str(parameter.name)), parameter.opts[0]
        is_option = flag.startswith("-")
        if parameter.name in _UNRECORDED_PARAMETERS or value is None or (is_option and value == parameter.default):
            continue
        for item in value if isinstance(value, list | tuple) else [value]:
            if isinstance(item, bool):
                tokens += [flag] if item else parameter.secondary_opts[:1]
            else:
                tokens += [flag, str(item)] if is_option else [str(item)]
    return shlex.join([*tokens, "--out", "again"])
