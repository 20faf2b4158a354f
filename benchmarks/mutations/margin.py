"""Estimate the false-positive rate and the statistical power of the regression gate's convergence test.

Every learner runs on many seeds. Two disjoint random subsets of the seeds simulate a commit that changes only the
random stream. Each such pair is evaluated as in the gate: on 16 seeds, and on more if the result is inconclusive.
"""

import argparse
import os
from typing import NamedTuple

import numpy as np

from benchmarks.suite import learners
from nbperc.tracking.regressions import RERUN_SEED_COUNT
from nbperc.tracking.results import Benchmark, Measurement
from nbperc.tracking.verdicts import Verdict, compare_measurements
from nbperc.utils.text_table import format_table

_BENCHMARK = Benchmark("track_metric", unit="passes", per_seed=True)
_REGRESSION_FACTORS = 1.25, 1.5, 2.0
_POWER_DRAW_COUNT = 50


class MarginEstimate(NamedTuple):
    false_positive_count: int
    drift: float  # The 99th percentile of the factor by which a change of the random stream moves the metric.
    detection_rates: list[float]  # One for each of _REGRESSION_FACTORS.


def is_reported_as_worse(base: np.ndarray, head: np.ndarray) -> bool:
    rounds = [
        (Measurement(tuple(base[:seed_count])), Measurement(tuple(head[:seed_count])))
        for seed_count in (learners.DEFAULT_SEED_COUNT, RERUN_SEED_COUNT)
    ]
    comparison = compare_measurements(_BENCHMARK, rounds[:1])
    if comparison.needs_rerun:
        comparison = compare_measurements(_BENCHMARK, rounds)
    return comparison.verdict == Verdict.WORSE


def estimate_margin(samples: np.ndarray, permutations: list[np.ndarray]) -> MarginEstimate:
    """Split one benchmark's per-seed `samples` into a base and a head by each permutation, and evaluate each pair."""
    pairs = [(samples[order[:RERUN_SEED_COUNT]], samples[order[RERUN_SEED_COUNT:]]) for order in permutations]
    first_round = slice(learners.DEFAULT_SEED_COUNT)
    log_ratios = [abs(np.log(head[first_round] / base[first_round]).mean()) for base, head in pairs]
    return MarginEstimate(
        false_positive_count=sum(is_reported_as_worse(base, head) for base, head in pairs),
        drift=np.exp(np.quantile(log_ratios, 0.99)),
        detection_rates=[
            np.mean([is_reported_as_worse(base, factor * head) for base, head in pairs[:_POWER_DRAW_COUNT]])
            for factor in _REGRESSION_FACTORS
        ],
    )


def format_row(name: str, samples: np.ndarray, estimate: MarginEstimate) -> list[str]:
    return [
        name,
        f"{np.median(samples):.3g}",
        f"{np.mean(samples == samples.min()):.0%}",
        f"{np.mean(samples == samples.max()):.0%}",
        f"{estimate.drift:.2f}×",
        str(estimate.false_positive_count),
    ]


def print_summary(estimates: list[MarginEstimate], draw_count: int) -> None:
    false_positive_count = sum(estimate.false_positive_count for estimate in estimates)
    drifts = [estimate.drift for estimate in estimates]
    print(f"\n{len(estimates)} benchmarks, {draw_count} random streams: {false_positive_count} false positives.")
    print(f"99th percentile of the drift: median {np.median(drifts):.2f}×, maximum {max(drifts):.2f}×.")
    detection_rates = np.mean([estimate.detection_rates for estimate in estimates], axis=0)
    for factor, rate in zip(_REGRESSION_FACTORS, detection_rates, strict=True):
        print(f"Detection rate for a {factor}× regression combined with a change of the stream: {rate:.0%}.")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.mutations.margin", description=__doc__)
    parser.add_argument("--bench", default="", metavar="REGEX", help="run only the benchmarks that match")
    parser.add_argument("--draws", type=int, default=500, help="number of random-stream changes to simulate")
    arguments = parser.parse_args()
    os.environ["NBPERC_SEEDS"] = str(2 * RERUN_SEED_COUNT)
    os.environ["NBPERC_BENCH"] = f"^(?!.*seconds).*(?:{arguments.bench})"  # Exclude the timings.
    rng = np.random.default_rng(0)
    permutations = [rng.permutation(2 * RERUN_SEED_COUNT) for _ in range(arguments.draws)]
    rows, estimates = [], []
    for benchmark_class in learners.Networks, learners.Perceptrons, learners.Selection:
        batch = benchmark_class().setup_cache()
        for key, values in batch.samples.items():
            samples = np.array(values)
            estimates.append(estimate_margin(samples, permutations))
            rows.append(format_row(" ".join(key), samples, estimates[-1]))
        for key, reason in batch.failures.items():
            print(" ".join(key), "FAILS:", reason)
    if not estimates:
        parser.error(f"no convergence benchmark that matches --bench {arguments.bench!r} produced samples")
    header = "Benchmark", "Median", "Seeds at minimum", "Seeds at maximum", "Drift", "False positives"
    print(format_table(rows, header, right_aligned=range(1, len(header))))
    print_summary(estimates, arguments.draws)


if __name__ == "__main__":
    main()
