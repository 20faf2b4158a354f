"""Detect and mask numbers that stand for a missing value, such as −999."""

import itertools
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from nbperc.tables.cells import format_cell
from nbperc.tables.column import Column
from nbperc.tables.names import clean_text, normalise_name

type MissingOption = str | float | Iterable[str | float] | None

# 99, −999.9, 9998, −888, −999.25 and the limits of 16-bit and 32-bit integers.
_CONVENTIONAL_CODE = re.compile(r"-?(99+(\.9+|\.25)?|99+[78]|888+|777+|3276[78]|214748364[78])|65535|-9\.99+")
_MIN_FILL_VALUE = 1e20  # Such as 9.97e36 in netCDF.
_SATURATION_LEVELS = (511, 1023, 2047, 4095)
_MIN_DISTINCT_VALUES = 10  # With fewer, the column may hold levels or classes, of which any can be far from the rest.
_MAX_CODES_PER_SIDE = 3
_HEAD_SIZE = 32


@dataclass(frozen=True)
class MissingPolicy:
    """The parsed `missing` parameter of `read_table`. `markers` holds every declared value, and `codes` the numbers."""

    markers: tuple[str, ...] = ()
    codes: tuple[float, ...] = ()
    detects_codes: bool = True

    @classmethod
    def from_option(cls, missing: MissingOption) -> MissingPolicy:
        values = [] if missing is None else [missing] if np.isscalar(missing) else missing
        texts = [clean_text(format_cell(value)) for value in values]  # type: ignore[union-attr, arg-type]
        markers = tuple(text for text in texts if text.lower() != "none")
        codes = []
        for marker in markers:
            try:
                codes.append(float(marker.replace("−", "-")))
            except ValueError:
                continue
        return cls(markers, tuple(filter(math.isfinite, codes)), detects_codes=len(markers) == len(texts))


def _mask_cells(column: Column, is_missing: NDArray) -> Column:
    return replace(column, cells=np.where(is_missing, np.nan, column.cells)) if is_missing.any() else column


def mask_codes(column: Column, codes: Sequence[float]) -> Column:
    """Return the numeric column with an empty cell for each number in `codes`."""
    return _mask_cells(column, np.isin(column.numbers, codes)) if codes else column


def mask_markers(column: Column, markers: Sequence[str]) -> Column:
    """Return the column, of any type, with an empty cell for each that matches one of `markers`."""
    if not markers:
        return column
    if column.cells.dtype != object:
        return _mask_cells(column, np.isin(column.cells, MissingPolicy.from_option(markers).codes))
    keys = set(map(normalise_name, markers))
    indices, cells = column.factorised
    is_marker = [normalise_name(clean_text(format_cell(cell))) in keys for cell in cells]
    return _mask_cells(column, np.array([*is_marker, False])[indices])


def _is_conventional(value: float) -> bool:
    return abs(value) >= _MIN_FILL_VALUE or bool(_CONVENTIONAL_CODE.fullmatch(format_cell(value)))


def _may_be_code(value: float) -> bool:
    """Return whether the value could be a code. 0, 100, 255 and the like are real limits."""
    if value % 1 == 0 and (value < 0 or (value >= 500 and value not in _SATURATION_LEVELS)):
        return True
    return abs(value) > 9.9 and _is_conventional(value)


def _is_far_outside(value: float, low: float, high: float, is_known_code: bool) -> bool:
    """Return whether `value` is too far from the range [low, high] to be data. The less code-like, the further."""
    gap, span = max(low - value, value - high), high - low
    if value < 0 <= low:  # The only negative value.
        return (is_known_code and value <= -99) or gap > span
    return gap > span * (1.5 if is_known_code else 3 if value < 0 else 20)


def _is_code(value: float, count: int, others: NDArray, is_target: bool) -> bool:
    """Return whether `value`, which occurs `count` times, is a code among the sorted distinct values `others`."""
    is_conventional = _is_conventional(value)
    if not _may_be_code(value) or not _is_far_outside(value, others[0], others[-1], is_conventional):
        return False
    if count > 1 and len(others) >= _MIN_DISTINCT_VALUES and (abs(value) < _MIN_FILL_VALUE or abs(others).max() < 1e10):
        return True
    # A single occurrence, or one among a few levels, needs stronger evidence.
    is_extreme = is_conventional and 10 * np.abs(others).max() < min(abs(value), 1e10)
    if len(others) >= _MIN_DISTINCT_VALUES:
        return is_extreme and abs(value) >= 999
    return is_extreme and count > 1 and not is_target


def _detect_column_codes(values: NDArray, is_target: bool) -> tuple[float, ...]:
    extremes = float(np.fmin.reduce(values)), float(np.fmax.reduce(values))
    if not (candidates := list(filter(_may_be_code, extremes))):
        return ()
    # The range of the first rows rules out most columns without sorting.
    head = [value for value in set(values[:_HEAD_SIZE].tolist()) if value == value and value not in extremes]
    if (head := list(itertools.filterfalse(_is_conventional, head))) and not any(
        _is_far_outside(value, min(head), max(head), _is_conventional(value)) for value in candidates
    ):
        return ()
    distinct, counts = np.unique(values[values == values].astype(float), return_counts=True)
    if counts[0] > 1 and np.ptp(counts) == 0 and not any(map(_is_conventional, candidates)):
        return ()  # The levels of a balanced design.
    for low_count, high_count in itertools.product(range(_MAX_CODES_PER_SIDE, -1, -1), repeat=2):
        stop = len(distinct) - high_count
        if stop - low_count < 2:
            continue
        sides = range(low_count), range(stop, len(distinct))
        if all(
            _is_code(distinct[index], counts[index], distinct[low_count:stop], is_target)
            and (len(side) == 1 or _is_conventional(distinct[index]))
            for side in sides
            for index in side
        ):
            return tuple(float(distinct[index]) for side in sides for index in side)
    return ()


def detect_codes(inputs: list[Column], targets: list[Column]) -> dict[str, tuple[float, ...]]:
    """Return the codes of the numeric columns that have any, by name.

    A file uses its codes throughout, so one that is evident in a column applies to each other whose values it is far
    from, even if it occurs there only in a later file.
    """
    values = {column: column.cells if column.is_finite else column.numbers for column in [*inputs, *targets]}
    codes = {column.name: _detect_column_codes(cells, column in targets) for column, cells in values.items()}
    if shared_codes := sorted({code for found in codes.values() for code in found if abs(code) >= 99}):
        for column, cells in values.items():
            others = cells[(cells == cells) & ~np.isin(cells, [*shared_codes, *codes[column.name]])]
            min_distinct_count = _MIN_DISTINCT_VALUES if column in targets else 2
            if len(np.unique(others[:1000])) >= min_distinct_count:
                low, high = float(others.min()), float(others.max())
                applicable = [code for code in shared_codes if _is_far_outside(code, low, high, is_known_code=True)]
                codes[column.name] = tuple(sorted({*codes[column.name], *applicable}))
    return {name: found for name, found in codes.items() if found}
