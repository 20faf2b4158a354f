"""Tables for the terminal. Cells are plain text, aligned by display width so that CJK characters line up."""

import sys
import textwrap
from collections.abc import Callable, Collection, Iterable, Sequence

from rich.console import Console
from rich.padding import Padding
from rich.rule import Rule
from rich.table import Table
from rich.text import Text

from nbperc.utils.escaping import escape_terminal

_UNLIMITED_WIDTH = 10**6


def format_table(rows: Iterable[Sequence[str]], header: Sequence[str] = (), right_aligned: Collection[int] = ()) -> str:
    """Return the table as plain text, one line per row. `right_aligned` holds column indices."""
    console = Console(width=_UNLIMITED_WIDTH, color_system=None, force_jupyter=False, legacy_windows=False)
    with console.capture() as capture:
        console.print(_build_table(rows, header, right_aligned))
    return "\n".join(line.rstrip() for line in capture.get().splitlines())


def print_table(
    rows: Iterable[Sequence[str]],
    header: Sequence[str] = (),
    get_style: Callable[[Sequence[str]], str | None] = lambda row: None,
    indent: int = 0,
) -> None:
    """Print the table, with `get_style(row)` as each row's style.

    On a terminal, long cells wrap. In a pipe or a log each row stays on one line, so that it can be searched for.
    """
    if sys.stdout.isatty():
        Console().print(Padding.indent(_build_table(rows, header, (), get_style), indent))
    else:
        print(textwrap.indent(format_table(rows, header), " " * indent))


def _build_table(
    rows: Iterable[Sequence[str]],
    header: Sequence[str],
    right_aligned: Collection[int],
    get_style: Callable[[Sequence[str]], str | None] = lambda row: None,
) -> Table:
    table = Table(box=None, show_header=False, padding=(0, 2, 0, 0), pad_edge=False)
    if header:
        table.add_row(*map(_to_cell, header), style="bold")
        table.add_row(*(Rule(characters="-", style="none") for _ in header))
    for row in rows:
        table.add_row(*map(_to_cell, row), style=get_style(row))
    for index, column in enumerate(table.columns):
        column.justify = "right" if index in right_aligned else "left"
        column.overflow, column.no_wrap = "fold", index == 0
    return table


def _to_cell(text: str) -> Text:
    return Text(escape_terminal(text))
