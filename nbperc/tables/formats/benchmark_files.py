"""Read the machine-learning text formats PROBEN1, FANN and LIBSVM, which are detected from their first lines."""

import io
import re
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy from sklearn.datasets import load_svmlight_file

from nbperc.tables import limits
from nbperc.tables.column import Column, SourceFile
from nbperc.tables.formats.text import TextBuffer
from nbperc.tables.sheet import Dialect, Sheet
from nbperc.utils.formatting import format_count, quote_text

_PROBEN1_KEYS = (
    "bool_in",
    "real_in",
    "bool_out",
    "real_out",
    "training_examples",
    "validation_examples",
    "test_examples",
)
_PROBEN1_HEADER_LINE = re.compile(rf"\s*({'|'.join(_PROBEN1_KEYS)})\s*=\s*(\d+)")
_FANN_HEADER = re.compile(r"\s*(\d+)[ \t]+([1-9]\d*)[ \t]+([1-9]\d*)\s")  # Counts of examples, inputs and outputs.
_LIBSVM_LINE = re.compile(r"[-+.,\deE]+(\s+qid:\d+)?(\s+\d+:[^\s:]+)*")


def find_reader(text: TextBuffer, dialect: Dialect) -> Callable[[str, str], Sheet] | None:
    """Return the `reader(text, label)` for the format of `text`, or None if it has none of these formats."""
    lines = [data for line in text.get_first_lines(50) if (data := line.partition("#")[0].strip())]
    if lines and _PROBEN1_HEADER_LINE.match(lines[0]):
        return _read_proben1
    if _is_fann(text, lines, dialect):
        return _read_fann
    if any(":" in line for line in lines[:5]) and all(_LIBSVM_LINE.fullmatch(line) for line in lines[:5]):
        return _read_libsvm
    return None


def _is_fann(text: TextBuffer, lines: list[str], dialect: Dialect) -> bool:
    header = _FANN_HEADER.fullmatch(lines[0] + "\n") if len(lines) > 1 else None
    if not header or not _FANN_HEADER.match(text.decode_range(0, 200)):
        return False
    example_count, input_count, output_count = map(int, header.groups())
    widths = [len(line.split()) for line in lines[1:3]]
    if widths[0] not in (input_count, input_count + output_count):
        return False
    if set(widths) != {3} or text.label.lower().endswith(".fann"):
        return True
    # If each line has three numbers, only the declared counts distinguish FANN from a table of three columns.
    if dialect.header == 0 or (dialect.expected and dialect.expected.input_count != input_count):
        return False
    return len(str(text).split()) == 3 + (input_count + output_count) * example_count


def _build_sheet(label: str, inputs: NDArray, outputs: NDArray, first_index: int = 1, **sheet_fields: Any) -> Sheet:
    if not len(inputs):
        raise ValueError(f"{label} has no rows of data.")
    targets = ["y"] if outputs.shape[1] == 1 else [f"y{index + 1}" for index in range(outputs.shape[1])]
    names = [f"x{first_index + index}" for index in range(inputs.shape[1])] + targets
    source = SourceFile(label)
    row_numbers = np.arange(len(inputs)) + 1
    columns = [
        Column(name, cells, row_numbers, source) for name, cells in zip(names, [*inputs.T, *outputs.T], strict=True)
    ]
    return Sheet(label, columns, has_header=False, targets=tuple(targets), **sheet_fields)


def _parse_examples(
    text: str, offset: int, example_count: int, input_count: int, output_count: int, label: str
) -> tuple[NDArray, NDArray]:
    """Return `(inputs, outputs)` from the whitespace-delimited numbers in `text[offset:]`."""
    width = input_count + output_count
    limits.check_shape(label, 1, width)
    rows = []
    for line_number, line in enumerate(text[offset:].split("\n"), text.count("\n", 0, offset) + 1):
        try:
            rows.append(np.array(line.split(), np.float64))
        except ValueError as error:
            token = str(error).partition(": ")[2].strip("'")
            raise ValueError(f"{label}, line {line_number}: {quote_text(token)} is not a number.") from None
        if len(rows[-1]) not in (0, input_count, output_count, width):
            raise ValueError(
                f"{label}, line {line_number} has {format_count(len(rows[-1]), 'number')}, "
                f"but an example has {format_count(input_count, 'input')} and {format_count(output_count, 'output')}."
            )
    values = np.concatenate(rows)
    if len(values) != example_count * width:
        raise ValueError(f"{label} declares {format_count(example_count, 'example')}, but has {len(values) / width:g}.")
    matrix = values.reshape(example_count, width)
    return matrix[:, :input_count], matrix[:, input_count:]


def _read_proben1(text: str, label: str) -> Sheet:
    header = {}
    offset = 0
    while match := _PROBEN1_HEADER_LINE.match(text, offset):
        header[match[1]] = int(match[2])
        offset = match.end()
    if missing_keys := [key for key in _PROBEN1_KEYS if key not in header]:
        raise ValueError(f"{label} has a PROBEN1 header, but no line {missing_keys[0]}=...")
    split_sizes = header["training_examples"], header["validation_examples"], header["test_examples"]
    input_count = header["bool_in"] + header["real_in"]
    output_count = header["bool_out"] + header["real_out"]
    if not input_count or not output_count:
        raise ValueError(f"{label} declares {input_count} inputs and {output_count} outputs; both must be positive.")
    examples = _parse_examples(text, offset, sum(split_sizes), input_count, output_count, label)
    return _build_sheet(label, *examples, split_sizes=split_sizes, task="regression" if header["real_out"] else None)


def _read_fann(text: str, label: str) -> Sheet:
    header = _FANN_HEADER.match(text)
    assert header is not None
    example_count, input_count, output_count = map(int, header.groups())
    return _build_sheet(label, *_parse_examples(text, header.end(), example_count, input_count, output_count, label))


def _read_libsvm(text: str, label: str) -> Sheet:
    try:
        # Columns are named by the index in the file, so two files agree even if only one of them uses index 0.
        inputs, targets = load_svmlight_file(io.BytesIO(text.encode()), zero_based=True)
    except (ValueError, OverflowError) as error:
        raise ValueError(f"{label} is not valid LIBSVM with one target per row: {error}") from error
    limits.check_shape(label, *inputs.shape)
    first_index = 0 if (inputs.indices == 0).any() else 1
    return _build_sheet(label, inputs.toarray()[:, first_index:], targets[:, None], first_index, is_sparse=True)
