"""The `nbperc regressions` and `nbperc history` commands."""

import re
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from nbperc.cli.output import create_run_directory
from nbperc.utils import atomic
from nbperc.utils.escaping import escape_terminal
lazy from nbperc.tracking.asv_runner import AsvRunner
lazy from nbperc.tracking.history import read_history
lazy from nbperc.tracking.plots import INDEX_FILENAME, write_history_report
lazy from nbperc.tracking.regressions import RegressionDetector, RegressionReport
lazy from nbperc.tracking.repository import BASELINE_PATH, Repository
lazy from nbperc.tracking.table import (
    REPORT_HEADER,
    format_history_rows,
    format_markdown,
    format_report_rows,
    format_summary,
)
lazy from nbperc.utils.text_table import print_table


def detect_regressions(
    base: Annotated[
        str | None,
        Argument(help="Reference commit; by default the last that modified benchmarks/BASELINE.", show_default=False),
    ] = None,
    head: Annotated[str, Argument(help="Commit to check for regressions.")] = "HEAD",
    *,
    bench: Annotated[
        list[str] | None, Option("--bench", "-b", metavar="REGEX", help="Run only matching benchmarks; repeatable.")
    ] = None,
    strict: Annotated[
        bool, Option("--strict", help="Lower the failure threshold for time and memory from 2× to 1.25×.")
    ] = False,
    out: Annotated[Path | None, Option(metavar="FILE", help="Also write the Markdown table to this file.")] = None,
    force: Annotated[bool, Option("--force", help="Overwrite the --out file.")] = False,
) -> None:
    """Benchmark two commits with asv and report regressions.

    The exit status is 0 if there is no regression, 1 if there is one, and 2 if the result is inconclusive.
    """
    patterns = bench or []
    for pattern in patterns:
        try:
            re.compile(pattern)
        except re.PatternError as error:
            raise ValueError(f"--bench {pattern!r} is not a regular expression: {error}.") from None
    output_path = out.expanduser() if out else None
    if output_path:
        atomic.check_writable(output_path, force)

    repository = Repository(Path.cwd())
    runner = AsvRunner(repository.root)
    head_commit = repository.resolve_commit(head)
    if repository.has_uncommitted_changes("nbperc", "pyproject.toml", BASELINE_PATH, runner.suite_path):
        _log_message("The working tree has uncommitted changes, which are not measured.")
    base_commit = repository.find_baseline(head_commit) if base is None else repository.resolve_commit(base)
    if base is None and base_commit == head_commit:
        reason = "is the first commit" if repository.is_root_commit(head_commit) else f"sets a new {BASELINE_PATH}"
        message = f"Nothing to compare: {head_commit[:8]} {reason}."
        print(message)
        if output_path:
            atomic.write_atomically(output_path, f"{message}\n".encode(), force)
        return

    with runner.acquire_lock():
        output_directory = create_run_directory(runner.results_directory.with_name("regressions"))
        detector = RegressionDetector(repository, runner, base_commit, head_commit, output_directory, _log_message)
        try:
            report = detector.compare_commits(patterns, strict)
        except KeyboardInterrupt:
            _log_message("Interrupted.")
            raise Exit(130) from None
    _print_report(report)
    markdown = format_markdown(report).encode()
    atomic.write_atomically(output_directory / "table.md", markdown, force)
    if output_path:
        atomic.write_atomically(output_path, markdown, force)
    _log_message(f"Wrote the table and asv's results and logs to {output_directory}")
    raise Exit(report.exit_status)


def plot_history(
    *,
    results: Annotated[
        Path | None,
        Option(metavar="DIRECTORY", help="asv's results directory.", show_default="results_dir in asv.conf.json"),
    ] = None,
    machine: Annotated[
        str | None,
        Option(metavar="NAME", help="Machine or machine/environment to plot; required if there are several."),
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="DIRECTORY", help="Output directory; by default a new one under reports/runs.")
    ] = None,
    force: Annotated[bool, Option("--force", help="Overwrite the plots in --out.")] = False,
) -> None:
    """Plot each learner's convergence and run time across the commits measured by `asv run`."""
    if out:
        out = out.expanduser()
        if out.is_dir() and any(out.iterdir()) and not force:
            raise FileExistsError(f"{out} is not empty. Choose another directory, or overwrite it with --force.")
        atomic.check_writable(out / INDEX_FILENAME, force)
    repository = Repository(Path.cwd())
    results_directory = results.expanduser() if results else AsvRunner(repository.root).results_directory
    history = read_history(results_directory, repository, machine, _log_message)
    output_directory = out or create_run_directory()
    write_history_report(history, output_directory)
    if rows := format_history_rows(history):
        print_table(rows)
    _log_message(
        f"{len(history.commits)} commits, {len(rows)} step changes. Plots: {output_directory / INDEX_FILENAME}"
    )


def _print_report(report: RegressionReport) -> None:
    if rows := format_report_rows(report):
        # The verdict in the first column is upper case if it is a regression.
        print_table(rows, REPORT_HEADER, get_style=lambda row: "red" if row[0].isupper() else None)
        print()
    print(format_summary(report))


def _log_message(message: str) -> None:
    print(escape_terminal(message), file=sys.stderr, flush=True)


COMMANDS = {"regressions": detect_regressions, "history": plot_history}
