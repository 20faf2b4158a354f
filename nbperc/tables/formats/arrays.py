"""Read named arrays from NumPy .npz and .npy files and MATLAB .mat files."""

import io
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from nbperc.tables import limits
from nbperc.tables.column import SourceFile
from nbperc.tables.formats import matlab
from nbperc.tables.formats.variable_names import HEADER_VARIABLE, INPUT_VARIABLE, TARGET_VARIABLE, find_split_variables
from nbperc.tables.names import NameIndex
from nbperc.tables.sheet import ExpectedFormat, Sheet, build_sheet
from nbperc.utils.formatting import format_list


def read_numpy(content: bytes, label: str, expected: ExpectedFormat | None) -> Sheet:
    try:
        loaded = np.load(io.BytesIO(content), allow_pickle=False)
        variables = {"x": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except ValueError as error:
        if "pickle" not in str(error):
            raise
        raise ValueError(
            f"{label} holds Python objects, which are unsafe to load. Save text with astype(str)."
        ) from None
    if "nbperc" in variables:
        raise ValueError(f"{label} is a saved model, not a table.")
    return _convert_variables(variables, label, expected, is_matlab=False)


def read_matlab(content: bytes, label: str, expected: ExpectedFormat | None) -> Sheet:
    variables, object_names = matlab.load_variables(content, label)
    advice = (
        f"{label} holds a MATLAB table, string or categorical array ({format_list(object_names)}), which only MATLAB "
        "can read. Write it with writetable, or save matrices and cell arrays of text."
    )
    if object_names and not any(value.size > 1 for value in variables.values()):
        raise ValueError(advice)
    sheet = _convert_variables(variables, label, expected, is_matlab=True, object_names=object_names)
    # Unless the arrays are a complete data set, an object may hold the inputs or the targets.
    has_target = any(TARGET_VARIABLE.fullmatch(name.rstrip("0123456789")) for name in sheet.targets)
    if object_names and not has_target and expected is None:
        raise ValueError(advice)
    return sheet


def _convert_variables(
    variables: dict[str, NDArray],
    label: str,
    expected: ExpectedFormat | None,
    is_matlab: bool,
    object_names: Sequence[str] = (),
) -> Sheet:
    """Build a sheet from named arrays.

    `is_matlab` allows for MATLAB's convention of one column per example. `object_names` are unreadable variables.
    """
    header = next((variables.pop(name) for name in list(variables) if HEADER_VARIABLE.fullmatch(name)), np.empty(0))
    for name in [name for name, value in variables.items() if value.dtype.names]:
        records = variables.pop(name)
        variables |= {field: records[field] for field in records.dtype.names or ()}
    variables = {name: value for name, value in variables.items() if value.ndim and value.size}
    if not variables:
        raise ValueError(f"{label} holds no array of numbers.")
    splits, metadata_names = find_split_variables(variables)
    split_sizes = None
    if splits:
        matrices, examples_in_columns, split_sizes = _concatenate_splits(variables, splits, label, is_matlab)
        used_names = {name for split in splits for name in split.values()}
    else:
        candidates = {name: value for name, value in variables.items() if name not in metadata_names} or variables
        matrices, examples_in_columns = _transpose_to_example_rows(candidates, label, expected, is_matlab)
        used_names = set(matrices)
    unused = [name for name in variables if name not in used_names]

    # With an input matrix, or in a workspace that trained a network, t is the target and y is the network's output.
    # Among other vectors, t is time.
    is_network_workspace = bool(metadata_names) or "net" in object_names
    prefers_t = is_network_workspace or any(matrix.shape[1] > 1 for matrix in matrices.values())
    targets = _find_named_target(matrices, prefers_t)
    if mismatched_targets := [name for name in unused if TARGET_VARIABLE.fullmatch(name) and not targets]:
        names = [name for name in variables if name in used_names] + mismatched_targets
        shapes = (f"{name} is {'×'.join(map(str, variables[name].shape))}" for name in names)
        raise ValueError(f"{label} needs a target for each example, but {', '.join(shapes)}.")
    if len(matrices) == 2 and not targets and expected is None:
        targets = [min(reversed(matrices), key=lambda name: matrices[name].shape[1])]
    named_inputs = filter(INPUT_VARIABLE.fullmatch, matrices)
    inputs = [name for name in named_inputs if is_network_workspace or matrices[name].shape[1] > 1]
    # A saved workspace may contain unrelated variables, such as an earlier model's predictions.
    auxiliary = [name for name in matrices if name not in (*inputs, *targets) and targets and len(inputs) == 1]

    order = [name for name in matrices if name not in targets] + targets
    row_count = len(matrices[order[0]])
    limits.check_shape(label, row_count, sum(matrices[name].shape[1] for name in order))
    column_names = {name: _make_column_names(name, matrices[name].shape[1], header, name in targets) for name in order}
    column_cells = [_to_cell_array(column, name, label) for name in order for column in matrices[name].T]
    notes = [f"Excluded the variables {format_list([*unused, *object_names])}."] if unused or object_names else []
    all_names = [column for name in order for column in column_names[name]]
    return replace(
        build_sheet(SourceFile(label), all_names, column_cells, np.arange(row_count) + 1, notes),
        has_header=header.size > 0 or (len(order) > 2 and len(column_cells) == len(order)),
        targets=tuple(column for name in targets for column in column_names[name]),
        auxiliary_columns=frozenset(column for name in auxiliary for column in column_names[name]),
        split_sizes=split_sizes,
        examples_in_columns=examples_in_columns,
    )


def _find_named_target(matrices: dict[str, NDArray], prefers_t: bool) -> list[str]:
    """Return a list of at most one variable whose name identifies it as the target."""
    candidates = [name for name in matrices if TARGET_VARIABLE.fullmatch(name) and len(matrices) > 1]
    return sorted(candidates, key=lambda name: (name.lower() == "t") == prefers_t)[-1:]


def _transpose_to_example_rows(
    variables: dict[str, NDArray], label: str, expected: ExpectedFormat | None, is_matlab: bool
) -> tuple[dict[str, NDArray], bool | None]:
    """Return the variables that have one entry per example, as matrices with one row per example.

    Also return whether the input matrix has one column per example, or None if there are only vectors.
    """
    matrices = {name: value.reshape(len(value), -1) for name, value in variables.items()}
    # Variables that are named as inputs and targets determine the example count, regardless of the others' shapes.
    inputs = [name for name in matrices if INPUT_VARIABLE.fullmatch(name) and matrices[name].size > 1]
    targets = [name for name in matrices if TARGET_VARIABLE.fullmatch(name)]
    relevant = {name: matrices[name] for name in inputs + targets} if inputs and targets else matrices
    largest = max(relevant, key=lambda name: relevant[name].size)
    is_vector = variables[largest].ndim == 1
    examples_in_columns = _has_example_columns(relevant, largest, label, expected, is_matlab, is_vector)
    example_count = matrices[largest].shape[examples_in_columns]
    is_matrix = 1 not in matrices[largest].shape
    oriented = {}
    for name, matrix in matrices.items():
        if matrix.shape[1] == example_count and (examples_in_columns or len(matrix) != example_count):
            oriented[name] = matrix.T
        elif len(matrix) == example_count:
            oriented[name] = matrix
    return oriented, examples_in_columns if is_matrix else None


def _has_example_columns(
    matrices: dict[str, NDArray],
    largest: str,
    label: str,
    expected: ExpectedFormat | None,
    is_matlab: bool,
    is_vector: bool,
) -> bool:
    """Return whether `matrices[largest]` has one column per example. `is_vector` means that it was one-dimensional."""
    height, width = matrices[largest].shape
    if expected and expected.examples_in_columns is not None and not is_vector:
        feature_count = height if expected.examples_in_columns else width
        may_include_target = len(matrices) == 1 and feature_count == expected.input_count + 1
        if height == width or feature_count == expected.input_count or may_include_target:
            return expected.examples_in_columns
    if height == width:  # A square matrix has the same orientation as its targets.
        return is_matlab and any(matrix.shape[0] != width == matrix.shape[1] for matrix in matrices.values())
    if expected and expected.input_count in (height, width) and (is_matlab or is_vector):
        return height == expected.input_count
    length_counts = Counter(length for matrix in matrices.values() for length in set(matrix.shape) - {1})
    if length_counts[height] != length_counts[width]:
        return length_counts[width] > length_counts[height]
    if is_matlab and width > height and length_counts[width] == 1:
        raise ValueError(
            f"{label} has one matrix, {height}×{width}, whose examples could be its rows or its columns. "
            "Save the inputs as x and the targets as t."
        )
    return width > height and (is_matlab or length_counts[width] > 1)


def _concatenate_splits(
    variables: dict[str, NDArray], splits: list[dict[str, str]], label: str, is_matlab: bool
) -> tuple[dict[str, NDArray], bool | None, tuple[int, int, int]]:
    """Stack X_train, X_val and X_test (likewise y). Return the matrices, their orientation and the split sizes."""
    groups = [{stem: variables[name] for stem, name in split.items()} for split in splits]
    training, examples_in_columns = _transpose_to_example_rows(groups[0], label, None, is_matlab)
    input_count = max(matrix.shape[1] for matrix in training.values())
    expected = ExpectedFormat(input_count, NameIndex(()), frozenset(), None, None, examples_in_columns)
    validation, test = (
        _transpose_to_example_rows(group, label, expected, is_matlab)[0] if group else {} for group in groups[1:]
    )
    parts = [part for part in (training, validation, test) if part]
    if len({frozenset((name, matrix.shape[1]) for name, matrix in part.items()) for part in parts}) > 1:
        raise ValueError(f"The training and test variables in {label} do not have the same columns.")
    training_count, validation_count, test_count = (
        len(next(iter(part.values()), ())) for part in (training, validation, test)
    )
    matrices = {name: np.concatenate([part[name] for part in parts]) for name in training}
    return matrices, examples_in_columns, (training_count, validation_count, test_count)


def _make_column_names(variable: str, column_count: int, header: NDArray, is_target: bool) -> list[str]:
    if header.size == column_count and not is_target:
        return [str(name).strip() for name in header.astype(str).flat]
    return [variable] if column_count == 1 else [f"{variable}{index + 1}" for index in range(column_count)]


def _to_cell_array(values: NDArray, variable: str, label: str) -> NDArray:
    if values.dtype.kind == "c":
        raise ValueError(f"{variable} in {label} holds complex numbers. Save the real and imaginary parts separately.")
    if values.dtype.kind in "biuf":
        return values.astype(np.float64, copy=False)
    return values if values.dtype == object else values.astype(str).astype(object)
