"""Encode parameters and attributes as JSON. A non-JSON type becomes an object whose single key names the type."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nbperc.catalog import SOLVERS
from nbperc.solvers.base import Solver


def encode_value(value: Any, name: str, arrays: dict[str, NDArray]) -> Any:
    """Return the JSON form of `value`. Arrays are added to `arrays`, under keys that start with `name`."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list | tuple | range):
        items = [encode_value(item, f"{name}.{index}", arrays) for index, item in enumerate(value)]
        return items if isinstance(value, list) else {"tuple": items}
    if isinstance(value, Mapping):
        return {"dict": {str(key): encode_value(item, f"{name}.{key}", arrays) for key, item in value.items()}}
    if isinstance(value, Solver):
        if SOLVERS.get(value.name) is not type(value):
            return str(value)  # A custom solver is code, so only its name and options are stored.
        return {"solver": [value.name, encode_value(value.get_params(deep=False), name, arrays)]}
    if isinstance(value, type) and issubclass(value, Solver):
        return encode_value(value(), name, arrays)
    if isinstance(value, np.dtype) or any(value is float_type for float_type in (float, np.float32, np.float64)):
        return np.dtype(value).name
    if isinstance(value, np.random.Generator | np.random.RandomState):
        return None  # The caller owns the generator. Only the seed drawn from it is stored.
    if (array := np.asarray(value)).dtype.kind in "biuf":
        arrays[name] = array
        return {"array": name}
    raise ValueError(f"{name.partition('.')[2]} cannot be saved: its type {type(value).__name__} is not serialisable.")


def decode_value(value: Any, arrays: dict[str, NDArray]) -> Any:
    match value:
        case list():
            return [decode_value(item, arrays) for item in value]
        case {"tuple": items}:
            return tuple(decode_value(items, arrays))
        case {"dict": items}:
            return {key: decode_value(item, arrays) for key, item in items.items()}
        case {"array": name}:
            return arrays[name]
        case {"solver": [name, options]}:
            return SOLVERS[name](**decode_value(options, arrays))
        case dict():
            raise KeyError(*value)
    return value
