"""Python literals for exported source, wrapped to the line width. Every value is rendered by `repr`."""

import textwrap
from collections.abc import Iterable
from typing import Any

from nbperc.kernels.arrays import Array

INDENT = "    "
_LINE_WIDTH = 100


def render_list(prefix: str, items: Iterable, suffix: str = "") -> str:
    """Return a list literal, wrapped between items if it exceeds the line width."""
    literals = list(map(repr, items))
    if len(single_line := f"{prefix}[{', '.join(literals)}]{suffix}") <= _LINE_WIDTH:
        return single_line
    lines = [""]
    for literal in literals:
        if lines[-1] and len(lines[-1]) + len(literal) > _LINE_WIDTH - len(INDENT):
            lines.append("")
        lines[-1] += f" {literal},"
    return "\n".join([f"{prefix}[", *(INDENT + line.lstrip() for line in lines), f"]{suffix}"])


def render_matrix(name: str, matrix: Array) -> str:
    rows = "\n".join(render_list("", row, ",") for row in matrix.tolist())
    return f"{name} = np.array([\n{textwrap.indent(rows, INDENT)}\n])"


def render_dict(name: str, entries: dict[str, Any]) -> str:
    lines = (
        render_list(f"{key!r}: ", value, ",") if isinstance(value, list) else f"{key!r}: {value!r},"
        for key, value in entries.items()
    )
    return f"{name} = {{\n{textwrap.indent('\n'.join(lines), INDENT)}\n}}"
