"""Class labels and their integer codes."""

import contextlib

import numpy as np
from numpy.typing import DTypeLike
lazy from sklearn.utils.multiclass import check_classification_targets

from nbperc.kernels.arrays import Array


def find_classes(y: Array) -> Array:
    """Return the sorted distinct labels. Raise ValueError for continuous targets or a single class."""
    if y.dtype.kind in "biu" and y.size:
        low, high = y[y.argmin()], y[y.argmax()]  # On short arrays, faster than min and max.
        # Two classes need no sort.
        if low != high and np.count_nonzero(y == low) + np.count_nonzero(y == high) == len(y):
            return np.array([low, high])
    if y.dtype.kind not in "biuU" or len(y) < 2 * len(classes := np.unique(y)) < 2 * len(y):
        check_classification_targets(y)  # Rejects fractions, and warns if most rows have a unique label.
        classes = np.unique(y)
    if len(classes) < 2:
        raise ValueError(f"y has only one class, {classes.tolist()[0]!r}. A classifier needs at least two.")
    return classes


def encode_labels(y: Array, classes: Array, dtype: DTypeLike = np.intp) -> Array:
    """Return each label's index in the sorted `classes`. Raise ValueError for an unknown label."""
    if len(classes) == 2 and np.count_nonzero((is_second := y == classes[1]) | (y == classes[0])) == len(y):
        return is_second.astype(dtype)
    with contextlib.suppress(TypeError):  # Comparing text with numbers fails, and then every label is unknown.
        indices = np.searchsorted(classes, y).clip(max=len(classes) - 1)
        if (classes[indices] == y).all():
            return indices.astype(dtype, copy=False)
    unknown_labels = sorted(set(y.tolist()) - set(classes.tolist()), key=str)
    raise ValueError(f"The labels {unknown_labels[:5]} are not among the model's classes, {classes.tolist()[:20]}.")
