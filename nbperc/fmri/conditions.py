"""The contrast between two conditions, and the assignment of frames to its groups."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from nbperc.errors import format_unknown_name
from nbperc.fmri.images import ImageSeries
from nbperc.kernels.arrays import Array
from nbperc.utils.formatting import format_list

# A frame's group: one of the contrast's two conditions, or excluded from the t-test and from the folds.
PLUS, MINUS, EXCLUDED = 0, 1, 2


class Contrast(NamedTuple):
    """Two condition labels. The numerator of t is mean(plus) − mean(minus)."""

    plus: Any
    minus: Any

    def __str__(self) -> str:
        return f"{self.plus}-{self.minus}"

    def assign_groups(self, labels: Array) -> Array:
        """Return PLUS, MINUS or EXCLUDED for each label."""
        return np.select([labels == self.plus, labels == self.minus], [PLUS, MINUS], EXCLUDED)

    def validate_group_sizes(self, groups: Array, message_suffix: str = "") -> None:
        for group, condition in enumerate(self):
            if (frame_count := np.count_nonzero(groups == group)) < 2:
                raise ValueError(
                    f"The t-test needs at least 2 frames per condition; "
                    f"{condition!r} has {frame_count}{message_suffix}."
                )


def to_frame_array(values: Any, series: ImageSeries, parameter_name: str) -> Array:
    """Return an object array with one value per frame, and None for missing values.

    `values` is a flat sequence, or one sequence per image.
    """
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise ValueError(f"{parameter_name} must be a list with one value per frame; got {values!r}.")
    items = list(values.to_numpy() if isinstance(values, pd.DataFrame) else values)
    is_nested = [np.ndim(item) > 0 for item in items if not isinstance(item, str | int | float)]
    if is_nested and all(is_nested):
        if len(items) == len(series.images):
            for item, image_name, length in zip(items, series.image_names, series.image_lengths, strict=True):
                validate_value_count(len(item), parameter_name, length, image_name)
        items = [value for item in items for value in item]
    validate_value_count(len(items), parameter_name, series.frame_count, str(series))
    scalars = (item.item() if isinstance(item, np.generic) else item for item in items)
    return np.fromiter((None if pd.isna(scalar) else scalar for scalar in scalars), object)


def validate_value_count(value_count: int, description: str, frame_count: int, image_name: str) -> None:
    if value_count != frame_count:
        raise ValueError(
            f"Got {value_count} {description} for the {frame_count} frames of {image_name}. Expected one per frame."
        )


def resolve_contrast(labels: Iterable, spec: Any) -> Contrast:
    """Match `spec` to the conditions in `labels`.

    `spec` is a pair, a string such as "house-face", or None for the second of two sorted conditions minus the first.
    """
    conditions = sorted(set(labels) - {None}, key=_get_sort_key)
    condition_list = format_list(conditions, 12, str)
    if len(conditions) < 2:
        actual = f"only {condition_list}" if condition_list else "none"
        raise ValueError(f"The t-test needs two conditions; the labels contain {actual}.")
    if spec is None:
        if len(conditions) > 2:
            raise ValueError(
                f"The labels contain {len(conditions)} conditions ({condition_list}). "
                f"Select two with a contrast, such as {conditions[1]}-{conditions[0]}."
            )
        return Contrast(conditions[1], conditions[0])
    candidates = [[(name, _find_condition(name, conditions)) for name in pair] for pair in _parse_contrast(spec)]
    matches = {Contrast(plus, minus) for (_, plus), (_, minus) in candidates if plus is not None and minus is not None}
    if len(matches) > 1:
        raise ValueError(f"The contrast {spec!r} is ambiguous. Put spaces around its minus sign.")
    if not matches:
        best_candidate = max(candidates, key=lambda pair: sum(condition is not None for _, condition in pair))
        unknown_name = next(name for name, condition in best_candidate if condition is None)
        raise ValueError(format_unknown_name("condition", unknown_name, map(str, conditions)))
    contrast = matches.pop()
    if contrast.plus == contrast.minus:
        raise ValueError(f"The contrast {contrast} must name two different conditions.")
    return contrast


def _parse_contrast(spec: Any) -> list[Sequence]:
    """Return every possible (plus, minus) pair. There can be several, because a name may contain a hyphen."""
    if isinstance(spec, str):
        text = spec.replace("−", "-")
        separator = " - " if " - " in text else "-"
        pairs = [
            (text[:index].strip(), text[index + len(separator) :].strip())
            for index in range(len(text))
            if text.startswith(separator, index)
        ]
        if complete_pairs := [pair for pair in pairs if all(pair)]:
            return list(complete_pairs)
    elif np.ndim(spec) == 1 and len(spec) == 2:
        return [spec]
    raise ValueError(f"contrast must be two conditions joined by a minus sign, such as house-face; got {spec!r}.")


def _get_sort_key(label: Any) -> tuple[int, Any]:
    """Order numeric labels by value, even if they are strings, and before all other labels."""
    try:
        return 0, float(label)
    except TypeError, ValueError:
        return 1, str(label)


def _find_condition(name: Any, conditions: Sequence) -> Any:
    """Return the condition equal to `name` as a string, else as a number, else None."""
    matches = [condition for condition in conditions if str(condition) == str(name)]
    if not matches:
        matches = [condition for condition in conditions if _get_sort_key(condition) == _get_sort_key(name)]
    return matches[0] if matches else None
