"""The `nbperc list` command."""

import inspect
from typing import Annotated

from typer import Argument

lazy from nbperc import catalog
lazy from nbperc.data.datasets import DATASETS, PARAMETERISED_NAMES
lazy from nbperc.data.standard import SUITES
lazy from nbperc.utils.options import Option
lazy from nbperc.utils.text_table import print_table


def list_learners(
    learner: Annotated[str | None, Argument(help="Show this learner's options, or this family's learners.")] = None,
) -> None:
    """List the learners and the built-in data sets, or one learner's options."""
    if learner not in (None, "all", *catalog.FAMILIES):
        _print_options(str(learner))
        return
    for family in [learner] if learner in catalog.FAMILIES else catalog.FAMILIES:
        rows = [(name, _get_summary(catalog.get_learner_class(name))) for name in catalog.expand(family)]
        _print_section(family, rows)
    print("Data sets:", ", ".join([*DATASETS, *PARAMETERISED_NAMES, *SUITES]))
    print("For a learner's options: nbperc list NAME")


def _print_options(spec: str) -> None:
    learner = catalog.create_learner(spec)
    values = learner.get_params(deep=False)
    rows = [
        (f"{name}={_format_value(values[name])}", _describe_option(option)) for name, option in learner.options.items()
    ]
    _print_section(f"{learner.name}: {_get_summary(type(learner))}", rows)


def _print_section(title: str, rows: list[tuple[str, str]]) -> None:
    print(title)
    print_table(rows, indent=2)
    print()


def _format_value(value: object) -> str:
    """Format an option's value as it is written on the command line."""
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)


def _describe_option(option: Option) -> str:
    """Return the option's description, followed by its choices unless it mentions them all."""
    if all(choice in option.meaning for choice in option.choices):
        return option.meaning
    return f"{option.meaning}: {', '.join(option.choices)}"


def _get_summary(cls: type) -> str:
    """Return the first paragraph of the class docstring, on one line."""
    return " ".join((inspect.getdoc(cls) or "").split("\n\n")[0].split())


COMMANDS = {"list": list_learners}
