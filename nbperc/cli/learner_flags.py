"""The flags that label the learners of a comparison and sweep their options."""

import re
from collections.abc import Sequence
from typing import Annotated, Any

from typer import Context, Option

lazy from nbperc import catalog
lazy from nbperc.comparison.runner.values import parse_sizes
lazy from nbperc.utils.options import parse_value

FILE_LABELS_KEY = "nbperc.file_labels"

# A label can contain "=", so it ends at the first "=" that is followed by a file's class or a learner's name.
_LABEL_PATTERN = re.compile(r"(.+?)=\s*((?:[/~][^:]*\.py|[^=]+\.py|[A-Za-z][\w.-]*)(?::.*)?)", re.DOTALL)


def _prepend_file_labels(context: Context, values: list[str] | None) -> list[str] | None:
    """Keep a study file's labels, because they can define its learners. Other flags replace the file's values."""
    return [*context.meta.get(FILE_LABELS_KEY, ()), *(values or ())] or None


_LABEL_HELP = "Name a listed learner in the results, or add a learner under this name. Repeatable."
_SWEEP_HELP = (
    "Run each learner that has this option or network parameter with each value: population=10,20 or "
    "hidden=4,16x8. Repeat it for all combinations."
)
LabelFlag = Annotated[
    list[str] | None, Option(metavar="LABEL=LEARNER", help=_LABEL_HELP, callback=_prepend_file_labels)
]
SweepFlag = Annotated[list[str] | None, Option(metavar="KEY=V1,V2", help=_SWEEP_HELP)]


def split_label(value: str) -> tuple[str, str]:
    """Return the label and the learner in a value of --label."""
    if not (match := _LABEL_PATTERN.fullmatch(value.strip())):
        raise ValueError(f"--label takes LABEL=LEARNER, such as Ring=pso:topology=ring; got {value!r}.")
    return match[1].strip(), match[2]


def apply_labels(learners: Sequence[str], values: Sequence[str]) -> list[Any]:
    """Return the `learners` argument of `compare`, with each value of --label replacing its learner or appended."""
    items: list[Any] = [spec for item in learners for spec in catalog.expand(item)]
    for label, spec in map(split_label, values):
        index = next((index for index, item in enumerate(items) if _is_same_learner(item, spec)), None)
        if index is None:
            items.append({label: spec})
        else:
            items[index] = {label: items[index]}
    return items


def _is_same_learner(item: Any, spec: str) -> bool:
    """Return whether `spec` is the unlabelled learner `item`, with or without its file or module."""
    return isinstance(item, str) and spec in (item, re.sub(r"^(?:[^=]+\.py:|sklearn:|[\w.]+[.:](?=[A-Z]))", "", item))


def parse_sweep(values: Sequence[str] | None) -> dict[str, list[Any]] | None:
    """Parse the values of --sweep into the `sweep` argument of `compare`."""
    sweep: dict[str, list[Any]] = {}
    for value in values or ():
        key, _, listing = (token.strip() for token in value.partition("="))
        texts = [text.strip() for text in listing.split(",")]
        if not key or not all(texts):
            raise ValueError(f"--sweep takes a key and its values, such as population=10,20; got {value!r}.")
        if key in sweep:
            raise ValueError(f"--sweep has the key {key} twice. List its values once, delimited by commas.")
        sweep[key] = [parse_sizes(parse_value(text)) for text in texts]
    return sweep or None
