"""Match column names, sheet names and categories, tolerating differences in spelling."""

import difflib
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable

from nbperc.utils.formatting import format_list, quote_text

# storage/export.py embeds the source of the next three functions in exported models. They may refer only to each
# other, to built-ins, and to the modules `re` and `unicodedata`.


def clean_text(text: str) -> str:
    """Remove invisible characters, collapse whitespace, and compose accents (NFC)."""
    visible_text = text.replace("\0", "").replace("\u200b", "").replace("\ufeff", "")
    return " ".join(unicodedata.normalize("NFC", visible_text).split())


def normalise_name(name: str) -> str | float:
    """Return a key that ignores case, full-width forms, _ for a space, final punctuation and zero padding."""
    name = re.sub("[\uff01-\uff5e]", lambda match: chr(ord(match[0]) - 0xFEE0), name)  # Full-width to ASCII.
    if re.fullmatch(r"[+-]?\d{1,15}(\.\d*)?", name):
        return float(name)
    return name.casefold().replace("_", " ").rstrip(".,;") or name


def match_categories(cells: list, categories: list[str], missing_markers: frozenset[str]) -> list[int]:
    """Return each cell's index into `categories`, or -1 if it is missing, unknown or ambiguous."""
    exact_indices = {clean_text(category): index for index, category in enumerate(categories)}
    normalised_indices: dict[str | float, int] = {}
    for category, index in exact_indices.items():
        key = normalise_name(category)
        normalised_indices[key] = -1 if key in normalised_indices else index
    indices = []
    for cell in cells:
        text = clean_text(cell) if isinstance(cell, str) else str(cell).removesuffix(".0")
        if cell is None or (text in missing_markers and text != "NA"):  # NA can be a country or a region.
            indices.append(-1)
        elif text in exact_indices:
            indices.append(exact_indices[text])
        else:
            indices.append(normalised_indices.get(normalise_name(text), -1))
    return indices


class NameIndex:
    """A lookup of names. An exact match takes precedence over names with the same `normalise_name` key."""

    def __init__(self, names: Iterable[str]) -> None:
        self.names = list(names)
        self._exact_indices = {clean_text(name): index for index, name in enumerate(self.names)}
        self._normalised_indices: dict[str | float, list[int]] = defaultdict(list)
        for index, name in enumerate(self.names):
            self._normalised_indices[normalise_name(clean_text(name))].append(index)

    def find_matches(self, name: str) -> list[int]:
        """Return the indices of all names that match `name`."""
        name = clean_text(name)
        if name in self._exact_indices:
            return [self._exact_indices[name]]
        return self._normalised_indices.get(normalise_name(name), [])

    def find_near_duplicates(self) -> list[str]:
        """Return the names whose normalised key is not unique."""
        groups = self._normalised_indices.values()
        return [self.names[index] for indices in groups if len(indices) > 1 for index in indices]

    def resolve_index(self, name: str | int, item_type: str, container: str) -> int:
        """Return the index for a user-supplied name or 1-based number, or raise ValueError.

        `item_type` ("column" or "sheet") and `container` (the file) appear in the error message.
        """
        text = str(name)
        indices = self.find_matches(text)
        if len(indices) > 1:
            candidates = format_list(self.names[index] for index in indices)
            raise ValueError(f"{quote_text(text)} could be any of {candidates} in {container}. Use the exact spelling.")
        if indices:
            return indices[0]
        if text.strip().isdecimal() and 1 <= int(text) <= len(self.names):
            return int(text) - 1
        raise ValueError(f"{container} has no {item_type} {quote_text(text)}. {self.format_hint(text)}")

    def format_hint(self, name: str, list_prefix: str = "It has") -> str:
        """Suggest the closest match for `name`, or list the names after `list_prefix` if none is close."""
        by_casefold = {known_name.casefold(): known_name for known_name in self.names}
        if closest := difflib.get_close_matches(name.casefold(), by_casefold, n=1):
            return f"Did you mean {quote_text(by_casefold[closest[0]])}?"
        return f"{list_prefix} {format_list(self.names, 12)}."
