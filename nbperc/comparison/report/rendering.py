"""Rendering of a report's figures, in this process or in one that a command started in advance.

Importing Matplotlib takes longer than drawing. A command's start-up uses one core, so another can do that meanwhile.
"""

import contextlib
import os
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
lazy import pickle
lazy import subprocess

lazy from nbperc.comparison.report.charts import Chart, NoPlotDataError
lazy from nbperc.comparison.report.encoding import encode_charts

type ChartBuilder = Callable[[], Chart]

_waiting_processes: list[subprocess.Popen] = []


@contextlib.contextmanager
def preload_renderer(job_count: int | None) -> Iterator[None]:
    """Start a process for the next `render_figures` call, if there is a spare core. It is killed on exit."""
    if job_count == 1 or (os.process_cpu_count() or 1) == 1 or "matplotlib" in sys.modules:
        yield
        return
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", "nbperc.comparison.report.encoding"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"},
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            stack.callback(_waiting_processes.clear)
            _waiting_processes.append(process)
        yield


def render_figures(builders: Sequence[ChartBuilder], core_count: int) -> list[dict[str, bytes]]:
    """Return each figure's file contents by extension. The dict is empty if the figure has no data."""
    charts = {}
    for index, build_chart in enumerate(builders):
        with contextlib.suppress(NoPlotDataError):
            charts[index] = build_chart()
    arguments = list(charts.values()), core_count
    files, messages = _encode_in_waiting_process(*arguments) or encode_charts(*arguments)
    for message in messages:
        warnings.warn(message, stacklevel=1)
    files_by_index = dict(zip(charts, files, strict=True))
    return [files_by_index.get(index, {}) for index in range(len(builders))]


def _encode_in_waiting_process(charts: list[Chart], core_count: int) -> tuple[list[dict[str, bytes]], list[str]] | None:
    """Return the result of `encode_charts`, or None if no process is waiting or it fails."""
    if not _waiting_processes or "matplotlib" in sys.modules:  # A custom solver's file may have set the fonts.
        return None
    process = _waiting_processes.pop()
    output, _ = process.communicate(pickle.dumps((charts, core_count)))
    return pickle.loads(output) if process.returncode == 0 else None
