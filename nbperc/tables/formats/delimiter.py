"""Detect the delimiter of a text file with `csv.Sniffer`.

The sniffer requires a delimiter to occur equally often in 95% of its sample, and has no notion of a decimal comma.
Its sample is therefore the table's lines without titles and footnotes, and a decimal comma is not a candidate.
"""

import csv
import re
from collections import Counter

from nbperc.tables.cells import CellType, classify_cell, parse_number
from nbperc.tables.formats.table_block import find_trailing_block, has_data_cells

_DELIMITERS = "\t;,|"  # In order of preference: commas also occur in numbers and text.
_QUOTED_FIELD = re.compile(r'(?<![^\s;,|])(?:"[^"]*")+')  # It can contain delimiters and line breaks.
_SPACED_DECIMALS = re.compile(r"(?=.*\d\.\d+ +[-+]?\d)[-+\d.eE\s]+")
_SAMPLE_LINES = 10
_MAX_TOKENS = 50  # Examined per line, which bounds the cost for wide tables.


def detect_delimiter(lines: list[str], label: str) -> str:
    """Return the delimiter of `lines`, or " " for whitespace or a single column. Raise ValueError if ambiguous."""
    sample = _select_table_lines(lines)[:_SAMPLE_LINES]
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_DELIMITERS)
    try:
        delimiter = sniffer.sniff("\n".join(sample), "".join(map(_get_candidates, sample))).delimiter
    except csv.Error:  # The sniffer cannot detect runs of whitespace, nor a single column.
        return " "
    _reject_ambiguous_delimiter(sample, delimiter, label)
    return delimiter


def _select_table_lines(lines: list[str]) -> list[str]:
    """Return the lines that have the most common signature, with their quoted fields emptied.

    Comments and notes such as "Source: lab book" are ignored, unless there is no other line.
    """
    lines = [line for line in _QUOTED_FIELD.sub('""', "\n".join(lines)).split("\n") if line.strip()]
    lines = [line for line in lines if not line.startswith("# ") and ": " not in line] or lines or [""]
    signatures = list(map(_get_signature, lines))
    if block := find_trailing_block(lines, signatures, _is_data_line):
        return list(block)
    # Titles come first and footnotes are rarely delimited, so later lines and delimited lines each get an extra vote.
    votes = Counter(signatures + signatures[len(lines) // 2 :] + [(count, rank) for count, rank in signatures if count])
    table_signature = max(votes, key=lambda signature: (votes[signature], signature))
    return [line for line, signature in zip(lines, signatures, strict=True) if signature == table_signature]


def _is_data_line(line: str) -> bool:
    count, rank = _get_signature(line)
    return has_data_cells(line.split(_DELIMITERS[-rank] if count else None, _MAX_TOKENS), not count)


def _get_signature(line: str) -> tuple[int, int]:
    """Return the count and the preference rank of the line's most frequent candidate delimiter."""
    return max((line.count(candidate), -_DELIMITERS.index(candidate)) for candidate in _get_candidates(line))


def _get_candidates(line: str) -> str:
    """Return the possible delimiters of `line`. In `1,5 2,5` and `1,5|Paris, Texas`, the comma is not one."""
    if "\t" in line and _SPACED_DECIMALS.fullmatch(line):  # Among space-delimited numbers, a tab is whitespace too.
        return _DELIMITERS.replace("\t", "")
    spaced_line = line.replace("\t", " ").replace(";", " ").replace("|", " ")
    tokens = spaced_line.split(maxsplit=_MAX_TOKENS)[:_MAX_TOKENS]
    comma_tokens = [token for token in tokens if "," in token]
    if spaced_line != line:
        is_comma_data = all(token.endswith(",") or parse_number(token) for token in comma_tokens)
    else:
        is_comma_data = all(map(parse_number, comma_tokens)) and sum(map(bool, map(parse_number, tokens))) > 1
    return _DELIMITERS.replace(",", "") if comma_tokens and is_comma_data else _DELIMITERS


def _reject_ambiguous_delimiter(sample: list[str], delimiter: str, label: str) -> None:
    """Raise ValueError if another delimiter splits `sample` into equal rows with at least two more numbers."""
    line = sample[-1]
    value_types = {CellType.NUMBER, CellType.DATE}
    if delimiter == "\t" or f"{delimiter} " in line:
        value_types.add(CellType.QUANTITY)  # Splitting at whitespace would only separate numbers from their units.
    value_count = sum(classify_cell(cell) in value_types for cell in line.split(delimiter)[:_MAX_TOKENS])
    for separator, name in (None, "spaces"), ("|", "'|'"):
        number_count = sum(classify_cell(cell) == CellType.NUMBER for cell in line.split(separator)[:_MAX_TOKENS])
        if number_count >= value_count + 2 and len({len(row.split(separator)) for row in sample}) == 1:
            raise ValueError(f"{label} could be delimited by {delimiter!r} or by {name}. Specify --delimiter.")
