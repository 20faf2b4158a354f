"""Store and restore the state common to all estimators: scaling, classes, feature names and history."""

from typing import Any

import numpy as np
from sklearn.base import is_classifier

from nbperc.preprocessing.input_range import InputRange
from nbperc.preprocessing.scaling import Scaling
from nbperc.storage.archive import Archive, CorruptArchiveError


def store_scaling(scaling: Scaling, name: str, archive: Archive) -> None:
    archive.arrays |= {f"{name}.fill": scaling.fill, f"{name}.centre": scaling.centre, f"{name}.spread": scaling.spread}
    if scaling.input_range is not None:
        archive.arrays[f"{name}.range"] = np.array([scaling.input_range.low, scaling.input_range.high])


def restore_scaling(name: str, column_count: int, archive: Archive) -> Scaling:
    fill, centre, spread = (archive.get_array(f"{name}.{key}", column_count) for key in ("fill", "centre", "spread"))
    if f"{name}.range" not in archive.arrays:
        return Scaling(fill, centre, spread)
    return Scaling(fill, centre, spread, InputRange(*archive.get_array(f"{name}.range", 2, column_count)))


def store_common_state(model: Any, archive: Archive) -> None:
    names = getattr(model, "feature_names_in_", None)
    archive.settings |= {"inputs": int(model.n_features_in_), "input_names": None if names is None else list(names)}
    if is_classifier(model):
        are_objects = archive.settings["classes_are_objects"] = model.classes_.dtype == object
        archive.arrays["classes"] = np.array(model.classes_.tolist()) if are_objects else model.classes_
    archive.settings["history"] = list(model.history_)
    archive.arrays |= {f"history.{name}": column.to_numpy() for name, column in model.history_.items()}


def restore_common_state(model: Any, archive: Archive) -> None:
    settings, arrays = archive.settings, archive.arrays
    model.n_features_in_ = int(settings["inputs"])
    if settings["input_names"] is not None:
        model.feature_names_in_ = np.array(settings["input_names"], object)
        if model.feature_names_in_.shape != (model.n_features_in_,):
            raise CorruptArchiveError(f"input_names does not have one name for each of {model.n_features_in_} inputs")
    if is_classifier(model):
        model.classes_ = arrays["classes"].astype(object) if settings["classes_are_objects"] else arrays["classes"]
        if model.classes_.ndim != 1 or len(model.classes_) < 2:
            raise CorruptArchiveError("it has fewer than two classes")
