"""Locate a short table below a long preamble, where the later half of the file's first lines is not all data."""

import itertools
from collections.abc import Callable, Hashable, Sequence

from nbperc.tables.cells import CellType, Row, classify_cell

_MIN_BLOCK_ROWS = 3
_MAX_CELLS = 50  # Examined per row, which bounds the cost for wide tables.


def find_trailing_block[T](
    rows: Sequence[T], shapes: Sequence[Hashable], is_data: Callable[[T], bool]
) -> Sequence[T] | None:
    """Return the last run of data rows of equal shape, if it ends `rows` and is longer than every other such run.

    Return None if that shape fills the later half of `rows`, which is then a valid sample of the table.
    """
    if len(set(shapes[len(shapes) // 2 :])) <= 1:
        return None
    keys = [shape if is_data(row) else None for row, shape in zip(rows, shapes, strict=True)]
    *earlier_lengths, length = (0 if key is None else len(list(run)) for key, run in itertools.groupby(keys))
    return rows[-length:] if length >= _MIN_BLOCK_ROWS and length > max(earlier_lengths, default=0) else None


def has_data_cells(row: Row, is_space_delimited: bool) -> bool:
    """Return whether `row` has numbers. Prose that is split at spaces may have some, so there half must be numbers."""
    cell_types = [classify_cell(cell) for cell in row[:_MAX_CELLS]]
    if is_space_delimited:
        return 2 * cell_types.count(CellType.TEXT) <= len(cell_types)
    return len(row) > 1 and CellType.NUMBER in cell_types
