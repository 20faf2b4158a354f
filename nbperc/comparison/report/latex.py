"""LaTeX output that compiles with any engine, and needs only the booktabs package."""

import itertools
import re
import unicodedata
from collections.abc import Sequence

from nbperc.utils.escaping import escape_latex

_GREEK_NAMES = (
    "alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau upsilon varphi chi "
    "psi omega Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega"
)
_MATH_COMMANDS = dict(zip("αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ", _GREEK_NAMES.split(), strict=True))
_MATH_COMMANDS |= {"†": "dagger", "×": "times", "≤": "leq", "≥": "geq", "→": "to"}
_REPLACEMENTS = str.maketrans(
    {character: f"$\\{command}$" for character, command in _MATH_COMMANDS.items()}
    | {"²": "$^2$", "–": "--", "—": "---", '"': r"\texttt{\char34}"}
)
_SUPPORTED_ACCENTS = "\u0300\u0301\u0302\u0303\u0308"  # Grave, acute, circumflex, tilde and diaeresis.
_SUPPORTED_LETTERS = "ßæÆøØœŒłŁåÅçÇčČšŠžŽ"
_CODE_POINT_WIDTH = 8
_NON_ASCII_PATTERN = re.compile(r"[^\x00-\x7f]+")


def format_text(text: str) -> str:
    """Escape `text`. pdfLaTeX prints the code points of characters that it lacks; other engines get the characters."""
    return _NON_ASCII_PATTERN.sub(_guard_characters, escape_latex(text).translate(_REPLACEMENTS))


def _guard_characters(match: re.Match[str]) -> str:
    parts = []
    for is_supported, characters in itertools.groupby(match[0], _is_supported):
        text = "".join(characters)
        code_points = " ".join(f"U+{ord(character):04X}" for character in text)
        parts.append(text if is_supported else rf"\ifdefined\Umathchar{{}}{text}\else{{}}({code_points})\fi{{}}")
    return "".join(parts)


def _is_supported(character: str) -> bool:
    base, *accents = list(unicodedata.normalize("NFD", character))
    is_accented_letter = base in "aeiounAEIOUN" and len(accents) == 1 and accents[0] in _SUPPORTED_ACCENTS
    return (is_accented_letter and ord(character) < 256) or character in _SUPPORTED_LETTERS


def estimate_width(text: str) -> int:
    """Return the approximate width of `text` in pdfLaTeX, as a number of digits."""
    remaining_text = "".join(_NON_ASCII_PATTERN.findall(escape_latex(text).translate(_REPLACEMENTS)))
    return len(text) + _CODE_POINT_WIDTH * sum(not _is_supported(character) for character in remaining_text)


def format_bold(latex: str) -> str:
    return rf"{{\bfseries\boldmath {latex}}}"


def format_tabular(
    comments: Sequence[str], alignments: Sequence[str], blocks: Sequence[Sequence[Sequence[str]]]
) -> bytes:
    """Return a tabular of stacked `blocks`. A block is a header row and its other rows, whose cells are LaTeX."""
    lines = [*(f"% {escape_latex(text)}" for text in comments), rf"\begin{{tabular}}{{{''.join(alignments)}}}"]
    for index, block in enumerate(blocks):
        header, *rows = (" & ".join(cells) + " & " * (len(alignments) - len(cells)) + r" \\" for cells in block)
        lines += [r"\midrule" if index else r"\toprule", header, r"\midrule", *rows]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""]).encode()
