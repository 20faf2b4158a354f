"""Counts, names and lists in messages."""

from collections.abc import Callable, Iterable

_MAX_QUOTED_LENGTH = 60


def format_count(count: int, singular: str, plural: str = "") -> str:
    """Return a count with its noun, such as "1,200 rows". The default plural adds an s."""
    return f"{count:,} {singular if count == 1 else plural or singular + 's'}"


def quote_text(value: object) -> str:
    """Return the value's text in quotes, truncated so that a message stays short whatever a file holds."""
    text = str(value)
    return repr(text if len(text) <= _MAX_QUOTED_LENGTH else text[: _MAX_QUOTED_LENGTH - 3] + "...")


def format_list(items: Iterable[object], max_items: int = 8, format_item: Callable[[object], str] = quote_text) -> str:
    """Join the first `max_items` items with commas, and count the rest."""
    items = list(items)
    remainder = f" and {len(items) - max_items:,} more" if len(items) > max_items else ""
    return ", ".join(map(format_item, items[:max_items])) + remainder
