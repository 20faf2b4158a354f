"""Parsers for the manual's Markdown pages."""

import re
import shlex
from pathlib import Path

ROOT = Path(__file__).parents[2]
README = ROOT / "README.md"
PAGES = [README, *sorted(ROOT.glob("docs/*.md"))]
_CODE_BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def read_text(path):
    """Return a file's text. A relative path starts from docs/."""
    return (ROOT / "docs" / path).read_text(encoding="utf-8")


def find_code_blocks(text):
    """Return the language and content of each fenced block."""
    return _CODE_BLOCK.findall(text)


def find_code_spans(text):
    """Return the inline code outside fenced blocks."""
    return re.findall(r"`([^`]+)`", _CODE_BLOCK.sub("", text))


def parse_commands(block):
    """Return the argument list of each shell command."""
    return [shlex.split(line, comments=True) for line in block.replace("\\\n", "").splitlines()]


def find_defined_terms(text):
    """Return the code spans before the colon in list items such as "- `a`, `b`: description"."""
    prefixes = re.findall(r"^- (`[^`]+`(?:, `[^`]+`)*):", text, re.MULTILINE)
    return [term for prefix in prefixes for term in find_code_spans(prefix)]


def parse_tables(text):
    """Yield each table as a list of rows, each a dict keyed by column heading."""
    for table in re.findall(r"(?:^\|.*\n)+", text, re.MULTILINE):
        headings, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines())
        yield [dict(zip(headings, row, strict=True)) for row in rows]


def select_columns(text, *headings):
    """Return the cells under `headings`, row by row, from every table that has all of those columns."""
    rows = (row for table in parse_tables(text) for row in table if row.keys() >= set(headings))
    return [tuple(row[heading] for heading in headings) for row in rows]
