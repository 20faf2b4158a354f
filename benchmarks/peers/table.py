"""Print timing results as Markdown tables, one row at a time."""

import statistics
from collections.abc import Iterable
from operator import itemgetter

from benchmarks.markdown import print_header, print_row
from nbperc.tracking.table import format_quantity

from .cases import Case
from .libraries import NBPERC
from .timing import BenchmarkRunner, TimingConfig
from .workloads import (
    EVOLUTION_WORKLOADS,
    LINE_SEARCH_WORKLOADS,
    PERCEPTRON_WORKLOADS,
    WORKLOAD_SPECS,
    Workload,
    get_learner_name,
)

EMPTY_CELL = "–"
TARGET_SPEEDUP = 2.0

FOOTNOTES = {
    (Workload.GENERATION, *EVOLUTION_WORKLOADS): (
        "The libraries draw different random numbers, so only each reported loss is verified, against its weights. "
        "JAX, PyTorch and NumPy run PSO in every row. evosax's PSO does less computation: it draws two random numbers "
        "per particle, not per weight."
    ),
    LINE_SEARCH_WORKLOADS: (
        "The line searches differ, so a run's time is divided by its gradient evaluations, and its loss is verified "
        "against its weights."
    ),
    PERCEPTRON_WORKLOADS: (
        "The perceptrons' results are not verified, because one tie or rounding error changes every later update."
    ),
    (Workload.COMPARE,): "The peer of `compare` is `cross_validate` with the same number of splits.",
}
UNMATCHED_LEARNER_FOOTNOTE = (
    "† No peer implements this learner, so it is compared with a workload that has the same computation per pass. In a "
    "batch epoch row, its time is for three passes, the cost of a gradient. `pso-lm` is timed in its swarm phase, and "
    "`cw`, `arow` and `scw` with a diagonal covariance. `pso-topology` trains subnetworks, so its passes are cheaper. "
    "`muon` also orthogonalises its updates."
)


def format_seconds(seconds: float) -> str:
    return format_quantity(seconds, "seconds")


class SpeedupTable:
    """A table of nbperc's time, the peers' times, and the ratio of the fastest peer's time to nbperc's."""

    def __init__(self, *titles: str, target_speedup: float = TARGET_SPEEDUP) -> None:
        self.target_speedup = target_speedup
        self.ratios: dict[tuple[str, ...], float] = {}
        print_header([*titles, "nbperc", "Fastest peer", "Ratio", "Others"])

    def add_row(
        self, cells: tuple[str, ...], nbperc_seconds: float | None, peer_times: Iterable[tuple[str, float]]
    ) -> None:
        """Print a row. `peer_times` contains (title, seconds) pairs; the minimum for each title is shown."""
        min_seconds: dict[str, float] = {}  # In ascending order of time.
        for title, seconds in sorted(peer_times, key=itemgetter(1)):
            min_seconds.setdefault(title, seconds)
        peer_cells = [f"{title} {format_seconds(seconds)}" for title, seconds in min_seconds.items()] or [EMPTY_CELL]
        nbperc_cell = ratio_cell = EMPTY_CELL
        if nbperc_seconds is not None:
            nbperc_cell = format_seconds(nbperc_seconds)
            if min_seconds:
                self.ratios[cells] = min(min_seconds.values()) / nbperc_seconds
                ratio_cell = f"{self.ratios[cells]:.2f}×"
        print_row([*cells, nbperc_cell, peer_cells[0], ratio_cell, ", ".join(peer_cells[1:])])

    def print_summary(self) -> None:
        ratios = sorted(self.ratios.items(), key=itemgetter(1))
        if ratios:
            mean = statistics.geometric_mean(self.ratios.values())
            print(f"\nGeometric mean of the {len(ratios)} ratios: {mean:.2f}×. Minimum: {ratios[0][1]:.2f}×.")
        if lines := [f"- {ratio:.2f}× {'; '.join(cells)}" for cells, ratio in ratios if ratio < self.target_speedup]:
            print(f"\nBelow {self.target_speedup:g}×:\n", *lines, sep="\n")


def print_cases(runner: BenchmarkRunner, cases: list[Case], config: TimingConfig, show_learners: bool = False) -> None:
    """Time `cases`, and print a row for each of their nbperc learners."""
    table = SpeedupTable("Workload", "Network, rows")
    has_unmatched_learner = False
    for case in cases:
        spec = WORKLOAD_SPECS[case.workload]
        nbperc_seconds, peer_times = {}, []
        for candidate in runner.measure_case(case, config):
            if candidate.library is NBPERC:
                nbperc_seconds[candidate.variant] = candidate.seconds_per_unit
            else:
                peer_times.append((candidate.library.title, candidate.seconds_per_unit))
        for learner in case.learners:
            name = get_learner_name(learner)
            title = f"{spec.title}, `{name}`" if show_learners or case.extra_learners else spec.title
            if learner in spec.unmatched_learners:
                has_unmatched_learner = True
                title += " †"
            table.add_row((title, case.shape_title), nbperc_seconds.get(name), peer_times)
    table.print_summary()
    for workloads, footnote in FOOTNOTES.items():
        if any(case.workload in workloads for case in cases):
            print(f"\n{footnote}")
    if has_unmatched_learner:
        print(f"\n{UNMATCHED_LEARNER_FOOTNOTE}")
