"""The progress bar of fits and studies."""

import contextlib
import time
from collections.abc import Callable, Iterator

lazy from rich.console import Console
lazy from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

_REFRESH_SECONDS = 0.2


@contextlib.contextmanager
def open_progress_bar(description: str, total: float) -> Iterator[Callable[..., None]]:
    """Show a bar on standard error, and yield `update(completed, description=None)`.

    `update` redraws the bar itself, because a refresh thread would make forking unsafe.
    """
    label, remaining = TextColumn("{task.description}", markup=False), TimeRemainingColumn(elapsed_when_finished=True)
    columns = BarColumn(), TaskProgressColumn(), remaining, label
    with Progress(*columns, console=Console(stderr=True), auto_refresh=False) as bar:
        task, next_refresh = bar.add_task(description, total=total), 0.0

        def update_bar(completed: float, description: str | None = None) -> None:
            nonlocal next_refresh
            bar.update(task, completed=completed, description=description)
            if time.monotonic() > next_refresh:
                bar.refresh()
                next_refresh = time.monotonic() + _REFRESH_SECONDS

        yield update_bar
        update_bar(total)
