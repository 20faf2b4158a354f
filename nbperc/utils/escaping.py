"""Escaping of user-supplied names and labels for CSV, plots, terminals and LaTeX."""

import re

# A signed number, or a sign alone, is not a formula.
_FORMULA = re.compile(r"(?![+-](?:(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?)?\Z)(?:[\t\r]|\s*[=+\-@])")


def escape_csv(text: str) -> str:
    """Prefix an apostrophe if a spreadsheet would evaluate the text as a formula."""
    return f"'{text}" if _FORMULA.match(text) else text


def escape_plot(text: str) -> str:
    """Escape dollar signs, which Matplotlib treats as math delimiters."""
    return escape_terminal(text).replace("$", r"\$")


def escape_terminal(text: str) -> str:
    """Collapse whitespace to single spaces, and replace control characters with escape sequences."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda match: ascii(match[0])[1:-1], " ".join(text.split()))


_LATEX_ESCAPES = {character: "\\" + character for character in "#$%&_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # At the start of a row, [ and * would be parsed as arguments of the preceding \\.
    "*": "{*}",
    "`": r"\textasciigrave{}",
    "±": r"$\pm$",
    "−": "$-$",
    "∞": r"$\infty$",
    "₁": "$_1$",
    "₂": "$_2$",
    "’": "'",
}


def escape_latex(text: str) -> str:
    return escape_terminal(text).translate(str.maketrans(_LATEX_ESCAPES))
