"""Read Weka's ARFF and its KEEL dialect with liac-arff."""

import re
from dataclasses import replace

import numpy as np
lazy import arff

from nbperc.tables import limits
from nbperc.tables.column import SourceFile
from nbperc.tables.formats.text import TextBuffer
from nbperc.tables.sheet import Sheet, build_sheet
from nbperc.utils.formatting import format_list

_FIRST_DECLARATION = re.compile(r"@(relation|attribute)(\s|$)", re.IGNORECASE)
_QUOTED = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""
_QUOTED_OR_COMMENT = re.compile(rf"({_QUOTED})|(?:^|\s)%.*")
_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(.*)", re.IGNORECASE)
_NUMERIC_TYPE = re.compile(r"(numeric|real|integer)?\s*([\[(].*)?", re.IGNORECASE)  # KEEL appends the range.
_KEEL_ROLES = re.compile(r"@(input|output)s?\s+(.*)", re.IGNORECASE)


def is_arff(text: TextBuffer) -> bool:
    """Return whether the first line that is neither blank nor a comment is an ARFF declaration."""
    lines = (line.strip() for line, _ in text.iter_lines())
    return bool(_FIRST_DECLARATION.match(next((line for line in lines if line and line[0] != "%"), "")))


def read_arff(text: str, label: str) -> Sheet:
    lines = [_strip_comment(line) for line in text.replace("<null>", "?").split("\n")]
    data_start = next((number for number, line in enumerate(lines, 1) if line.lower().startswith("@data")), None)
    if data_start is None:
        raise ValueError(f"{label} has an ARFF header, but no line @data.")
    row_numbers = np.array([number for number, line in enumerate(lines, 1) if number > data_start and line])
    roles = {
        match[1].lower(): [name.strip(" \t'\"") for name in match[2].split(",") if name.strip()]
        for match in filter(None, map(_KEEL_ROLES.fullmatch, lines[:data_start]))
    }
    lines[:data_start] = map(_normalise_declaration, lines[:data_start])
    try:
        document = arff.load(lines, return_type=arff.DENSE_GEN)
        limits.check_shape(label, len(row_numbers), len(document["attributes"]))
    except arff.ArffException as error:
        raise ValueError(f"{label} is not valid ARFF: {_describe_error(error)}") from error
    rows = []
    try:
        for row in document["data"]:
            rows.append(row)
    except (arff.ArffException, ValueError) as error:
        error.line = row_numbers[len(rows)]  # The library does not set it for lazily parsed rows.
        raise ValueError(f"{label} is not valid ARFF: {_describe_error(error)}") from error

    types = dict(document["attributes"])
    if unknown_names := [name for name in roles.get("output", ()) if name not in types]:
        raise ValueError(f"{label} declares the output {format_list(unknown_names)}, which is not an attribute.")
    column_cells = [
        np.array([np.nan if cell is None else cell for cell in cells], float if data_type == "NUMERIC" else object)
        for data_type, cells in zip(types.values(), zip(*rows, strict=True), strict=False)
    ]
    inputs, targets = roles.get("input", []), roles.get("output", [])
    has_valid_roles = inputs and targets and types.keys() >= set(inputs)
    return replace(
        build_sheet(SourceFile(label, decimal="."), list(types), column_cells, row_numbers),
        targets=tuple(targets),
        auxiliary_columns=frozenset(types.keys() - {*inputs, *targets} if has_valid_roles else ()),
        categorical_columns=frozenset(name for name, data_type in types.items() if isinstance(data_type, list)),
    )


def _strip_comment(line: str) -> str:
    return (_QUOTED_OR_COMMENT.sub(r"\1", line) if "%" in line else line).strip()


def _normalise_declaration(line: str) -> str:
    """Rewrite the forms that Weka or KEEL accept and the library does not: tabs, ranges, dates and unquoted names."""
    if line.lower().startswith("@relation"):
        return "@relation table"
    if not (match := _ATTRIBUTE.fullmatch(line)):
        return line
    name, data_type = match[1].strip("'\""), match[2]
    if _NUMERIC_TYPE.fullmatch(data_type):
        data_type = "numeric"  # The library truncates the values of an integer attribute.
    elif data_type.lower().startswith("date"):
        data_type = "string"
    elif data_type.startswith("{") and data_type.endswith("}"):
        data_type = f"{{{data_type[1:-1].strip()}}}"
    # The library matches a quoted name greedily, so use the quote that the nominal values do not contain.
    quote = "'" if '"' in data_type else '"'
    return f"@attribute {quote}{name}{quote} {data_type}"


def _describe_error(error: Exception) -> str:
    try:
        return str(error)
    except TypeError, ValueError:  # The library's message template fails if the invalid value contains "%".
        return f"{type(error).__name__}, at line {getattr(error, 'line', '?')}."
