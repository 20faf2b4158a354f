"""The comparison of one benchmark between two commits. For every metric, higher is worse."""

import enum
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import stdtr

from nbperc.tracking.results import Benchmark, Measurement

# Thresholds on head / base for time and memory.
ALERT_RATIO, FAILURE_RATIO = 1.25, 2.0
# A different random stream changes a few seeds' times greatly. A change therefore counts only if all seeds but
# _OUTLIER_FRACTION change by at least _MIN_SEED_RATIO.
_OUTLIER_FRACTION, _MIN_SEED_RATIO = 0.15, 1.15

# Thresholds for convergence metrics. `python -m benchmarks.mutations.margin` measures their detection rate and
# false-positive rate. The null hypothesis of the p-values is that only the random stream changed.
CONVERGENCE_RATIO = 1.03
_SIGNIFICANCE_LEVEL, _RERUN_P_VALUE = 1e-6, 0.1

_EPSILON = 1e-100  # Replaces zero in ratios and logarithms.

type MeasurementPair = tuple[Measurement | None, Measurement | None]  # One round: (base, head).
type _Samples = tuple[float, ...]


class Verdict(enum.Enum):
    """The values are printed in the result table. Members are in decreasing order of severity."""

    FAILED = "fails"
    DISAPPEARED = "disappeared"
    WORSE = "worse"
    ALERT = "alert"
    FAILED_AT_BOTH = "fails at both"
    BETTER = "better"
    FIXED = "fixed"
    NEW = "new"
    SAME = "same"

    @property
    def is_regression(self) -> bool:
        return self in (Verdict.FAILED, Verdict.DISAPPEARED, Verdict.WORSE)


@dataclass(frozen=True)
class BenchmarkComparison:
    """One benchmark's verdict. `needs_rerun` requests another round of measurements to confirm it."""

    benchmark: Benchmark
    verdict: Verdict
    base_value: float | None = None
    head_value: float | None = None
    ratio: float | None = None
    note: str = ""
    needs_rerun: bool = field(default=False, compare=False)


def compare_measurements(
    benchmark: Benchmark, rounds: list[MeasurementPair], strict: bool = False
) -> BenchmarkComparison:
    """Return the verdict from all rounds so far. `strict` makes time and memory fail at ALERT_RATIO."""
    complete_rounds = [
        (base.samples, head.samples) for base, head in rounds if base and head and base.samples and head.samples
    ]
    base, head = rounds[-1]
    is_first_round = len(rounds) == 1
    # A failure that does not recur is attributed to the machine. A convergence benchmark that fails only on the
    # additional seeds of a rerun is attributed to the commit.
    fails_only_at_head = base and head and base.samples and not head.samples
    if not complete_rounds or (fails_only_at_head and not benchmark.is_time_or_memory):
        return _classify_incomplete_round(benchmark, base, head, is_first_round)
    if benchmark.is_time_or_memory:
        return _compare_time_or_memory(benchmark, complete_rounds, strict)
    base_samples, head_samples = max(complete_rounds, key=lambda pair: len(pair[0]))  # The round with most seeds.
    return _compare_convergence(benchmark, base_samples, head_samples, is_first_round)


def compute_p_value(differences: NDArray[np.float64]) -> float:
    """Return the p-value of Student's one-sample t-test, with the alternative that the mean is greater than 0."""
    standard_error = differences.std(ddof=1) / np.sqrt(len(differences))
    return float(stdtr(len(differences) - 1, -differences.mean() / max(standard_error, _EPSILON)))


def _to_log_scale(samples: ArrayLike) -> NDArray[np.float64]:
    return np.log(np.maximum(samples, _EPSILON))


def _compute_median(measurement: Measurement | None) -> float | None:
    return float(np.median(measurement.samples)) if measurement and measurement.samples else None


def _classify_incomplete_round(
    benchmark: Benchmark, base: Measurement | None, head: Measurement | None, is_first_round: bool
) -> BenchmarkComparison:
    """Classify a benchmark that failed or is absent at one or both commits."""
    if head is None:
        return BenchmarkComparison(benchmark, Verdict.DISAPPEARED, _compute_median(base))
    if head.samples:
        return BenchmarkComparison(benchmark, Verdict.FIXED if base else Verdict.NEW, head_value=_compute_median(head))
    verdict = Verdict.FAILED_AT_BOTH if base and not base.samples else Verdict.FAILED
    return BenchmarkComparison(
        benchmark, verdict, _compute_median(base), note=head.failure_reason, needs_rerun=is_first_round
    )


def _compare_convergence(
    benchmark: Benchmark, base: _Samples, head: _Samples, is_first_round: bool
) -> BenchmarkComparison:
    """Compare geometric means with a t-test paired by seed, or medians if the samples are not paired.

    Pairing removes the variance between seeds, so a uniform change is significant however small it is.
    """
    if benchmark.per_seed and len(base) == len(head) > 1:
        log_ratios = _to_log_scale(head) - _to_log_scale(base)
        base_value, head_value = (float(np.exp(_to_log_scale(samples).mean())) for samples in (base, head))
        p_worse, p_better = compute_p_value(log_ratios), compute_p_value(-log_ratios)
        note = f"{(log_ratios > 0).sum()} of {len(log_ratios)} seeds worse, {(log_ratios < 0).sum()} better"
    else:
        base_value, head_value = float(np.median(base)), float(np.median(head))
        p_worse = p_better = 0.0
        note = ""
    ratio = max(head_value, _EPSILON) / max(base_value, _EPSILON)
    verdict = Verdict.SAME
    if ratio > CONVERGENCE_RATIO and p_worse < _SIGNIFICANCE_LEVEL:
        verdict = Verdict.WORSE
    elif ratio < 1 / CONVERGENCE_RATIO and p_better < _SIGNIFICANCE_LEVEL:
        verdict = Verdict.BETTER
    needs_rerun = is_first_round and ratio > CONVERGENCE_RATIO and _SIGNIFICANCE_LEVEL <= p_worse < _RERUN_P_VALUE
    return BenchmarkComparison(benchmark, verdict, base_value, head_value, ratio, note, needs_rerun)


def _compare_time_or_memory(
    benchmark: Benchmark, rounds: list[tuple[_Samples, _Samples]], strict: bool
) -> BenchmarkComparison:
    """Compare the minimum over the rounds, per seed if there are seeds. Noise can only increase a sample."""
    # Both have the shape (rounds, seeds), with one column if the benchmark has no seeds.
    log_base, log_head = (
        _to_log_scale([samples if benchmark.per_seed else [min(samples)] for samples in commit_rounds])
        for commit_rounds in zip(*rounds, strict=True)
    )
    min_log_base, min_log_head = log_base.min(axis=0), log_head.min(axis=0)
    seed_ratios = np.exp(min_log_head - min_log_base)
    ratio = float(np.median(seed_ratios))
    # One unusually fast round at the base inflates `ratio`, so the median round must show the slowdown too. Such
    # rounds are common in multithreaded benchmarks, where every round must show it.
    round_ratios = np.exp(np.median(log_head - log_base, axis=1))
    confirmed_ratio = min(ratio, float(round_ratios.min() if benchmark.threaded else np.median(round_ratios)))
    lower_quantile, upper_quantile = np.quantile(seed_ratios, [_OUTLIER_FRACTION, 1 - _OUTLIER_FRACTION])
    note = "measured once" if len(rounds) == 1 else f"measured {len(rounds)} times"
    verdict = Verdict.SAME
    if confirmed_ratio >= ALERT_RATIO and lower_quantile >= _MIN_SEED_RATIO:
        verdict = Verdict.WORSE if confirmed_ratio >= (ALERT_RATIO if strict else FAILURE_RATIO) else Verdict.ALERT
        if verdict == Verdict.ALERT and ratio >= FAILURE_RATIO:
            note += f"; noisy, only {confirmed_ratio:.2f}× confirmed"
    elif ratio <= 1 / ALERT_RATIO and upper_quantile <= 1 / _MIN_SEED_RATIO:
        verdict = Verdict.BETTER
    base_value, head_value = (float(np.exp(np.median(log_values))) for log_values in (min_log_base, min_log_head))
    needs_rerun = confirmed_ratio >= ALERT_RATIO
    return BenchmarkComparison(benchmark, verdict, base_value, head_value, ratio, note, needs_rerun)
