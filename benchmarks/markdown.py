"""Print Markdown tables for the docs, one row at a time."""

from collections.abc import Iterable, Sequence


def print_row(cells: Iterable[object]) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(titles: Sequence[str]) -> None:
    """Print the header row and the separator. All columns but the first are right-aligned."""
    print_row(titles)
    print_row(["---", *["---:"] * (len(titles) - 1)])
