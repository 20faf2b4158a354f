"""The formatting of verdicts and step changes as table rows and Markdown."""

import collections
import re
from collections.abc import Iterable

from nbperc.tracking.history import BenchmarkHistory, StepChange
from nbperc.tracking.regressions import RegressionReport
from nbperc.tracking.repository import BASELINE_PATH
from nbperc.tracking.verdicts import BenchmarkComparison, Verdict
from nbperc.utils.escaping import escape_terminal

REPORT_HEADER = "Verdict", "What", "Figure", "Base", "Head", "Ratio", "Note"

_UNIT_SCALES = {
    "seconds": [(1, "s"), (1e-3, "ms"), (1e-6, "µs"), (1e-9, "ns")],
    "bytes": [(1e9, "GB"), (1e6, "MB"), (1e3, "kB"), (1, "B")],
}
# These usually apply to all of a learner's benchmarks, which then share one row.
_GROUPED_VERDICTS = Verdict.FAILED, Verdict.DISAPPEARED, Verdict.FAILED_AT_BOTH, Verdict.FIXED, Verdict.NEW
_HEADLINES_BY_EXIT_STATUS = {0: "No regression", 1: "Regression", 2: "Inconclusive"}


def format_quantity(value: float | None, unit: str) -> str:
    """Return `value` to three significant digits, with an SI symbol for seconds and bytes, such as "63.2 µs"."""
    if value is None:
        return ""
    value = float(f"{value:.3g}") if value > 1e-50 else 0.0
    scale, symbol = next(((scale, symbol) for scale, symbol in _UNIT_SCALES.get(unit, []) if value >= scale), (1, ""))
    return f"{value / scale:g} {symbol}".strip()


def format_history_rows(history: BenchmarkHistory) -> list[tuple[str, ...]]:
    """Return one row per step change: commit, subject, metric, old and new value, and direction."""
    return [_format_step_change(change, history.commits[change.commit_index][:8]) for change in history.step_changes]


def _format_step_change(change: StepChange, short_hash: str) -> tuple[str, ...]:
    benchmark = change.benchmark
    subject = " on ".join(benchmark.parameter_labels) or benchmark.class_name
    values = " → ".join(format_quantity(value, benchmark.unit) for value in (change.old_value, change.new_value))
    direction = "worse" if change.is_worse else "better"
    return tuple(map(escape_terminal, (short_hash, subject, benchmark.metric_name, values, direction)))


def format_report_rows(report: RegressionReport) -> list[tuple[str, ...]]:
    """Return the rows under REPORT_HEADER, most severe first. Unchanged benchmarks are omitted."""
    groups: dict[object, list[BenchmarkComparison]] = collections.defaultdict(list)
    for comparison in sorted(report.comparisons, key=_get_severity_key):
        verdict, benchmark = comparison.verdict, comparison.benchmark
        if verdict in _GROUPED_VERDICTS:
            groups[verdict, benchmark.class_name, *benchmark.parameter_labels[:1]].append(comparison)
        elif verdict != Verdict.SAME:
            groups[benchmark].append(comparison)
    return [_format_report_row(comparisons) for comparisons in groups.values()]


def _get_severity_key(comparison: BenchmarkComparison) -> tuple:
    return list(Verdict).index(comparison.verdict), comparison.benchmark.is_time_or_memory, -(comparison.ratio or 0)


def _format_report_row(comparisons: list[BenchmarkComparison]) -> tuple[str, ...]:
    first = comparisons[0]
    benchmarks = [comparison.benchmark for comparison in comparisons]
    subject = first.benchmark.parameter_labels[0] if first.benchmark.parameters else first.benchmark.class_name
    problems = _join_unique(label for benchmark in benchmarks for label in benchmark.parameter_labels[1:])
    values = (first.base_value, first.head_value) if len(comparisons) == 1 else (None, None)
    cells = (
        first.verdict.value.upper() if first.verdict.is_regression else first.verdict.value,
        f"{subject} on {problems}" if problems else subject,
        _join_unique(benchmark.metric_name for benchmark in benchmarks),
        *(format_quantity(value, first.benchmark.unit) for value in values),
        _format_ratio(first.ratio),
        first.note,
    )
    return tuple(map(escape_terminal, cells))


def _join_unique(names: Iterable[str]) -> str:
    return ", ".join(dict.fromkeys(names))


def _format_ratio(ratio: float | None) -> str:
    if ratio is None:
        return ""
    return f"{ratio:.2f}×" if ratio < 1000 else "over 1000×"


def format_summary(report: RegressionReport) -> str:
    counts = collections.Counter(comparison.verdict for comparison in report.comparisons)
    count_list = ", ".join(f"{verdict.value}: {counts[verdict]}" for verdict in Verdict if counts[verdict])
    summary = f"{_HEADLINES_BY_EXIT_STATUS[report.exit_status]}. Of {len(report.comparisons)} benchmarks, {count_list}."
    if report.exit_status == 1:
        summary += f" To accept an intentional regression, commit the reason in {BASELINE_PATH}."
    return summary


def format_markdown(report: RegressionReport) -> str:
    lines = [
        "## Benchmarks",
        "",
        f"- Base: {_escape_markdown(report.base_description)}",
        f"- Head: {_escape_markdown(report.head_description)}",
        "",
        format_summary(report),
        "",
    ]
    if rows := format_report_rows(report):
        alignments = "---", "---", "---", "--:", "--:", "--:", "---"
        lines += [f"| {' | '.join(map(_escape_markdown, row))} |" for row in [REPORT_HEADER, alignments, *rows]]
        lines.append("")
    return "\n".join(lines)


def _escape_markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&$~@])", r"\\\1", escape_terminal(text))
