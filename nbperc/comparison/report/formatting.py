"""Formatting of numbers and names in reports."""

import itertools
import math
import unicodedata
from collections.abc import Container, Iterable, Mapping
from typing import Any

from nbperc.comparison.metrics import METRICS_BY_COLUMN
from nbperc.utils.formatting import format_list

METRIC_NAMES = {
    "train_error": "training error",
    "train_mse": "training MSE",
    "train_loss": "training log loss",
    "passes_to_target": "passes to the target",
} | {column: f"test {metric.title}" for column, metric in METRICS_BY_COLUMN.items()}

_MAX_SLUG_LENGTH = 60
_MAX_SLUG_BYTES = 150  # File names are limited to 255 bytes, including suffixes.


def is_percentage(metric: str) -> bool:
    return metric.endswith("error")


def format_header(metric: str) -> str:
    """Return the name of `metric` in a table, with its unit."""
    return METRIC_NAMES[metric].replace("training", "train") + " %" * is_percentage(metric)


def describe_ranked_metrics(metrics: Iterable[str]) -> str:
    """Name the distinct metrics of several data sets."""
    return " or ".join(METRIC_NAMES[metric] for metric in dict.fromkeys(metrics))


def format_number(value: float) -> str:
    """Format `value` with about three significant digits. NaN becomes an empty string."""
    if not math.isfinite(value):
        return "" if math.isnan(value) else "∞"
    if value == 0 or 99.95 <= abs(value) < 1e7:
        return f"{value:,.0f}"
    return f"{value:#.3g}" if 1e-4 <= abs(value) < 100 else f"{value:.1e}"


def format_score(value: float, metric: str) -> str:
    """Format an error rate as a percentage, and any other metric as a number."""
    return f"{value:.2%}" if is_percentage(metric) and math.isfinite(value) else format_number(value)


def format_p_value(p_value: float) -> str:
    return f"{p_value:.3f}" if p_value >= 0.001 else f"{p_value:.0e}"


def format_setting(value: Any) -> str:
    """Format the value of an option as on the command line."""
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(format_setting, value))}]"
    if isinstance(value, float):
        return f"{value:.10g}"
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)


def format_search_domain(domain: Mapping[str, list]) -> str:
    """Format the range or the choices of a tuned option."""
    separator, values = (" to ", domain["range"]) if "range" in domain else (", ", domain["choices"])
    return separator.join(map(format_setting, values))


def format_learners(labels: Iterable[str], max_count: int = 12) -> str:
    """Join learner labels, without quotes or truncation of a label."""
    return format_list(labels, max_count, str)


def capitalise_first(text: str) -> str:
    """Capitalise the first character. Unlike `str.capitalize`, preserve the case of the others."""
    return text[:1].upper() + text[1:]


def create_slugs(names: Iterable[str]) -> dict[str, str]:
    """Return a distinct part of a file name for each name."""
    slugs: dict[str, str] = {}
    for name in names:
        slugs[name] = _create_slug(name, slugs.values())
    return slugs


def _create_slug(name: str, used_slugs: Container[str]) -> str:
    """Return a unique file name prefix that keeps the letters, marks, digits and emoji of `name`, in any script."""

    def is_kept(character: str) -> bool:
        return unicodedata.category(character).startswith(("L", "M", "N", "So"))

    # Some file systems ignore case and normalisation, so slugs must differ in more than those.
    runs = itertools.groupby(unicodedata.normalize("NFC", name.casefold()), is_kept)
    slug = "-".join("".join(characters) for is_word, characters in runs if is_word)[:_MAX_SLUG_LENGTH]
    slug = slug.encode()[:_MAX_SLUG_BYTES].decode(errors="ignore") or "data"
    candidates = itertools.chain([slug], (f"{slug}-{number}" for number in itertools.count(2)))
    return next(candidate for candidate in candidates if candidate not in used_slugs)
