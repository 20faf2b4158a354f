"""The history of a run, collected from the loop's buffers after each time slice."""

import numpy as np

from nbperc.kernels.arrays import Array
from nbperc.network.series import SeriesLog
from nbperc.training.loop import HISTORY_COLUMNS, LoopConfig


class History:
    """Chunks of rows with the columns `HISTORY_COLUMNS`, followed by those of the series that existed at the time.

    `last_row` describes the latest iteration, which the loop omits if it subsamples.
    """

    def __init__(self) -> None:
        self.chunks: list[Array] = []
        self.series_names: list[str] = []
        self.last_row: tuple[float, ...] = ()

    def take_rows(self, config: LoopConfig, series: SeriesLog) -> None:
        """Move the rows out of the loop's buffers."""
        length = config.history_length
        config.history_length = 0
        if series_count := series.count:
            self.series_names = series.get_names()
            values = config.series_history[:length, :series_count]
            self.chunks.append(np.hstack([config.history[:length], values]))
            values.fill(np.nan)  # The loop writes nothing before a series' first value.
        else:
            self.chunks.append(config.history[:length].copy())

    def drop_iteration(self, iteration: int) -> None:
        self.chunks = [chunk[chunk[:, 0] != iteration] for chunk in self.chunks]

    def get_table(self) -> Array:
        """Return the columns `HISTORY_COLUMNS`."""
        tables = [chunk[:, : len(HISTORY_COLUMNS)] for chunk in self.chunks if len(chunk)]
        if not tables or tables[-1][-1, 0] != self.last_row[0]:
            tables.append(np.array([self.last_row]))
        return np.concatenate(tables)

    def get_series_columns(self) -> dict[str, Array]:
        """Return each series' value in each row of `get_table`, or NaN where none was recorded."""
        if not self.series_names:
            return {}
        columns = np.full((len(self.series_names), len(self.get_table())), np.nan)
        start = 0
        for chunk in self.chunks:
            values = chunk[:, len(HISTORY_COLUMNS) :].T
            columns[: len(values), start : start + len(chunk)] = values
            start += len(chunk)
        names = (f"recorded_{name}" if name in HISTORY_COLUMNS else name for name in self.series_names)
        return dict(zip(names, columns, strict=True))
