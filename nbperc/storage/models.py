"""Save and load fitted estimators."""

import copy
import os
from pathlib import Path
from typing import Any

from sklearn.utils.validation import check_is_fitted

import nbperc
from nbperc import catalog
from nbperc.storage import networks, perceptrons, shared, values
from nbperc.storage.archive import Archive, CorruptArchiveError, is_model_file
from nbperc.tables import Table
from nbperc.tables.model_inputs import attach_schema, get_attached_schema
from nbperc.tables.schema import Schema

# The module that stores and restores each estimator class.
_SERIALISERS: dict[str, Any] = {"MLPClassifier": networks, "MLPRegressor": networks} | {
    cls.__name__: perceptrons for cls in catalog.get_perceptron_classes().values()
}


def save(model: Any, path: str | os.PathLike, *, table: Table | None = None, overwrite: bool | None = None) -> None:
    """Write a fitted estimator to an .npz file, without pickle. An existing model is replaced atomically.

    Parameters
    ----------
    model : estimator
        A fitted nbperc estimator.
    path : str or path-like
        The output file.
    table : Table, optional
        The result of `read_table` that `model` was fitted to. Its columns and categories are stored for
        `nbperc predict` and `read_inputs`.
    overwrite : bool, optional
        Whether to replace an existing file. By default only an nbperc model or an empty file is replaced.

    Raises
    ------
    TypeError
        If `model` is not one of nbperc's estimators.
    FileExistsError
        If `path` exists and `overwrite` does not allow replacing it, or if `table` was read from it.
    """
    name = type(model).__name__
    if name not in _SERIALISERS or type(model) is not getattr(nbperc, name):
        raise TypeError(f"save(model, path) takes an nbperc estimator, not a {name}.")
    check_is_fitted(model)
    output_path = Path(path).expanduser()
    if output_path.is_file():
        if table is not None and (source := Path(table.label).expanduser()).is_file() and source.samefile(output_path):
            raise FileExistsError(f"{path} is the file that table was read from. Choose another path.")
        if overwrite is None and output_path.stat().st_size and not is_model_file(output_path):
            raise FileExistsError(
                f"{path} exists and is not an nbperc model. Choose another path, or pass overwrite=True."
            )
    if table is not None:
        model = copy.copy(model)
        attach_schema(model, table.schema)
    serialiser = _SERIALISERS[name]
    archive = Archive({"estimator": name, "written_by": nbperc.__version__})
    attributes = {attribute: getattr(model, attribute) for attribute in serialiser.ATTRIBUTES}
    for section, entries in ("parameters", model.get_params(deep=False)), ("attributes", attributes):
        archive.settings[section] = {
            key: values.encode_value(value, f"{section}.{key}", archive.arrays) for key, value in entries.items()
        }
    schema = get_attached_schema(model)
    archive.settings["table"] = schema.to_json() if schema else None
    shared.store_common_state(model, archive)
    serialiser.store_state(model, archive)
    archive.write_file(output_path, overwrite is None or overwrite)


def load(path: str | os.PathLike) -> Any:
    """Load an estimator from a file written by `save` or `nbperc fit`. No code from the file is executed.

    Parameters
    ----------
    path : str or path-like
        The model file.

    Returns
    -------
    estimator
        The estimator, with its parameters and fitted attributes.

    Raises
    ------
    ValueError
        If the file is not a model, is corrupt, or has a newer format version.
    """
    try:
        archive = Archive.from_file(Path(path).expanduser())
        try:
            return _restore_model(archive)
        except KeyError as error:
            raise CorruptArchiveError(f"{error} is missing or unknown") from error
        except (TypeError, ValueError, AttributeError, OverflowError, RecursionError) as error:
            raise CorruptArchiveError(f"its settings are invalid ({error})") from error
    except CorruptArchiveError as error:
        raise ValueError(f"{path} is a corrupt model file: {error}.") from error


def _restore_model(archive: Archive) -> Any:
    settings = archive.settings
    serialiser = _SERIALISERS[settings["estimator"]]
    parameters = {key: values.decode_value(value, archive.arrays) for key, value in settings["parameters"].items()}
    model = getattr(nbperc, settings["estimator"])(**parameters)
    for name in serialiser.ATTRIBUTES:
        setattr(model, name, values.decode_value(settings["attributes"][name], archive.arrays))
    shared.restore_common_state(model, archive)
    serialiser.restore_state(model, archive)
    if settings["table"] is not None:
        attach_schema(model, Schema.from_json(settings["table"]))
    return model
