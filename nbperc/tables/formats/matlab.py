"""Load the variables of a MATLAB .mat file as arrays."""

import contextlib
import io
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy from scipy.io import loadmat, whosmat
lazy from scipy.io.matlab import MatlabFunction, MatlabObject, MatlabOpaque, varmats_from_mat

from nbperc.tables import limits


def load_variables(content: bytes, label: str) -> tuple[dict[str, NDArray], list[str]]:
    """Return the arrays by name, and the names of the objects (tables, strings, networks) that only MATLAB can read."""
    for shape in _get_shapes(content):
        limits.check_size(label, 8 * int(np.prod(shape, dtype=float)))
    arrays, object_names = {}, []
    for name, value in _flatten_structs(loadmat(io.BytesIO(content))).items():
        if isinstance(value, MatlabOpaque | MatlabObject):
            object_names.append(name)
        elif (array := _convert_to_array(value)) is not None:
            arrays[name] = array
    return arrays, object_names


def _get_shapes(content: bytes) -> Iterator[tuple[int, ...]]:
    """Yield each array's shape without decompressing its values."""
    try:
        yield from (shape for _, shape, _ in whosmat(io.BytesIO(content)))
    except TypeError:  # whosmat fails on an object, which has no shape, so examine the variables separately.
        for _, file in varmats_from_mat(io.BytesIO(content)):
            with contextlib.suppress(TypeError):
                yield whosmat(file)[0][1]


def _flatten_structs(variables: Mapping[str, Any]) -> dict[str, Any]:
    """Replace each scalar struct with its fields. A variable takes precedence over a field of the same name."""
    flattened = {}
    for name, value in variables.items():
        if name.startswith("__") or isinstance(value, MatlabFunction):
            continue
        if type(value) is np.ndarray and value.dtype.names and value.size == 1:
            fields = _flatten_structs({field: value[field].item() for field in value.dtype.names})
            flattened |= {field: item for field, item in fields.items() if field == name or field not in variables}
        else:
            flattened[name] = value
    return flattened


def _convert_to_array(value: Any) -> NDArray | None:
    """Convert a matrix, or a cell array of scalars or vectors. Return None for any other value."""
    if hasattr(value, "toarray"):
        return value.toarray()
    if not isinstance(value, np.ndarray):
        return None
    if value.dtype != object:
        return value if value.dtype.kind in "biufcU" else None
    cells = [np.asarray(cell) for cell in value.flat]
    if all(cell.size <= 1 and cell.dtype.kind in "biufcU" for cell in cells):
        return np.array([cell.item() if cell.size else np.nan for cell in cells], object).reshape(value.shape)
    if value.ndim != 2 or not all(cell.dtype.kind in "biufc" and cell.ndim == 2 for cell in cells):
        return None
    if len(cells) == 1:
        return cells[0]
    if 1 in value.shape and all(1 in cell.shape and cell.size == cells[0].size for cell in cells):
        matrix = np.stack([cell.ravel() for cell in cells])
        return matrix.T if len(value) == 1 else matrix
    # MATLAB's sequence format has one row of cells per input, and one column vector per time step.
    is_sequence = all(cell.shape == (len(row[0]), 1) for row in value for cell in row)
    return np.block(value.tolist()) if is_sequence else None
