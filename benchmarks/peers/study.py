"""Time whole studies through `nbperc.compare`, beside JAX with `vmap` over the seeds and scikit-learn with joblib."""

import math
import statistics
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import NamedTuple

import numpy as np
lazy from scipy import stats

from benchmarks.markdown import print_header, print_row
lazy from nbperc.data.datasets import get_dataset

from . import study_workers
from .reference import WrongResultError
from .study_jax import Variant, list_variants
from .study_problem import LEARNER_WORKLOADS, StudyProblem, make_study_problem
from .table import EMPTY_CELL, format_seconds
from .timing import COOLDOWN_SECONDS, BenchmarkRunner
from .worker import Worker, WorkerError
from .workloads import Workload

DATASET_NAMES = (
    *("xor", "parity", "encoder", "sine", "two-spirals"),
    *("iris", "wine", "cancer", "sonar", "ionosphere", "concrete", "digits"),
)
FOOTNOTE = (
    "nbperc's time covers loading, splitting, scaling, training, convergence curves and metrics. JAX's covers training "
    "and the final losses, in the fastest of its variants. Compilation is excluded for both, and no run stops early. "
    "They draw different splits and weights, so their median training losses are compared by a rank test. "
    "scikit-learn has no PSO and classifies with the log loss; its time is extrapolated from short fits."
)

_MAX_ROUND_COUNT, _MAX_REPEAT_SECONDS = 5, 0.8  # JAX runs again until it has used so many rounds or seconds.
_MIN_NBPERC_ROUND_COUNT = 2
_SIGNIFICANCE_LEVEL, _LOSS_TOLERANCE = 1e-4, 0.02
_MIN_LOSS = 1e-12  # Smaller losses depend on how each library rounds a saturated unit.


class StudyResult(NamedTuple):
    """The minimum seconds of a library, and its median training loss."""

    seconds: float
    loss: float


def check_losses(losses: np.ndarray, peer_losses: np.ndarray) -> None:
    """Raise WrongResultError if the two samples of training losses differ both significantly and materially."""
    samples = [np.maximum(sample, _MIN_LOSS) for sample in (losses, peer_losses)]
    medians = [float(np.median(sample)) for sample in samples]
    if not (
        math.isclose(*medians, rel_tol=_LOSS_TOLERANCE) or stats.mannwhitneyu(*samples).pvalue > _SIGNIFICANCE_LEVEL
    ):
        raise WrongResultError(f"the median training loss is {medians[1]:.4g}, but nbperc's is {medians[0]:.4g}")


class StudyTimer:
    """One worker process for nbperc and for scikit-learn, and two for JAX, whose compiler flags are per process."""

    def __init__(self, runner: BenchmarkRunner, core_count: int, stack: ExitStack) -> None:
        def create_worker(library_name: str, environment_name: str = "") -> Worker:
            return stack.enter_context(closing(Worker(library_name, core_count, environment_name)))

        self._runner, self._core_count = runner, core_count
        self._libraries = [workers[0].library for workers in runner.workers_by_library]
        self._nbperc, self._sklearn = create_worker("nbperc"), create_worker("sklearn")
        self._jax_workers = create_worker("jax"), create_worker("jax", "single kernel")
        stack.callback(self._stop_joblib_workers)

    def _stop_joblib_workers(self) -> None:
        with suppress(ImportError, WorkerError):
            self._sklearn.call_method(study_workers.stop_joblib_workers)

    @contextmanager
    def _record_failure(self, worker: Worker, problem: StudyProblem) -> Iterator[None]:
        """Suppress and record a worker error or an incorrect result. A missing library is skipped from then on."""
        library = worker.library
        try:
            yield
        except ImportError as error:
            self._libraries.remove(library)
            self._runner.skip_messages.append(f"Skipped {library.title}: {error}. Run `{library.install_command}`.")
        except (WorkerError, WrongResultError) as error:
            self._runner.failures.append(
                f"{library.title} failed on {problem.dataset_name}, {problem.learner}: {error}"
            )

    def _select_jax_variant(self, problem: StudyProblem) -> tuple[Worker, Variant]:
        """Compile the variants in both workers at once, and return the fastest."""
        variants = {worker: list_variants(problem, worker is self._jax_workers[1]) for worker in self._jax_workers}

        def compile_variants(worker: Worker) -> None:
            worker.call_method(study_workers.compile_jax_studies, problem, variants[worker], self._core_count)

        with ThreadPoolExecutor() as executor:
            list(executor.map(compile_variants, variants))
        return min(
            ((worker, variant) for worker in variants for variant in variants[worker]),
            key=lambda pair: pair[0].call_method(study_workers.estimate_jax_seconds, pair[1], problem.iterations),
        )

    def _time_nbperc(self, problem: StudyProblem) -> study_workers.StudyTiming:
        time.sleep(COOLDOWN_SECONDS)
        return self._nbperc.call_method(study_workers.time_nbperc_study, problem, self._core_count)

    def time_nbperc_and_jax(self, problem: StudyProblem) -> tuple[StudyResult | None, StudyResult | None, str]:
        """Time both in alternating rounds. Return their results, or None for a failure, and JAX's variant."""
        own_result = jax_result = None
        variant_name = EMPTY_CELL
        with self._record_failure(self._nbperc, problem):
            first_seconds, losses = self._time_nbperc(problem)  # May compile.
            own_seconds, jax_seconds = [first_seconds], list[float]()
            if self._jax_workers[0].library in self._libraries:
                with self._record_failure(self._jax_workers[0], problem):
                    worker, variant = self._select_jax_variant(problem)
                    while len(jax_seconds) < _MAX_ROUND_COUNT and sum(jax_seconds) < _MAX_REPEAT_SECONDS:
                        own_seconds.append(self._time_nbperc(problem)[0])
                        time.sleep(COOLDOWN_SECONDS)
                        seconds, jax_losses = worker.call_method(
                            study_workers.time_jax_study, variant, problem.iterations
                        )
                        jax_seconds.append(seconds)
                    check_losses(losses, jax_losses)
                    jax_result = StudyResult(min(jax_seconds), float(np.median(jax_losses)))
                    variant_name = f"{variant}; {worker.description}"
            while len(own_seconds) < _MIN_NBPERC_ROUND_COUNT:
                own_seconds.append(self._time_nbperc(problem)[0])
            own_result = StudyResult(min(own_seconds), float(np.median(losses)))
        return own_result, jax_result, variant_name

    def estimate_sklearn_seconds(self, problem: StudyProblem) -> float | None:
        if problem.learner != "pso" and self._sklearn.library in self._libraries:
            with self._record_failure(self._sklearn, problem):
                return self._sklearn.call_method(study_workers.estimate_sklearn_seconds, problem, self._core_count)
        return None


def print_summary(peer_title: str, ratios: dict[str, float]) -> None:
    if ratios:
        worst_title = min(ratios, key=ratios.__getitem__)
        print(
            f"\nAgainst {peer_title}, {len(ratios)} studies: geometric mean "
            f"{statistics.geometric_mean(ratios.values()):.2f}×; worst case {ratios[worst_title]:.2f}× ({worst_title})."
        )


def print_study_times(
    runner: BenchmarkRunner, core_count: int, dataset_names: list[str], workloads: list[Workload], passes: int | None
) -> None:
    """Print a row for each data set and learner, and the summaries. Empty lists select everything."""
    learners = [name for name, workload in LEARNER_WORKLOADS.items() if not workloads or workload in workloads]
    if not learners:
        raise SystemExit(f"study supports only the workloads {', '.join(LEARNER_WORKLOADS.values())}.")
    try:
        dataset_names = [get_dataset(name).name for name in dataset_names or DATASET_NAMES]
    except ValueError as error:
        raise SystemExit(str(error)) from None
    jax_ratios, sklearn_ratios = {}, {}
    print_header(["Study", "Passes", "nbperc", "JAX", "Ratio", "scikit-learn", "Ratio", "Losses", "JAX variant"])
    with ExitStack() as stack:
        timer = StudyTimer(runner, core_count, stack)
        for problem in (make_study_problem(name, learner, passes) for name in dataset_names for learner in learners):
            title = f"{problem.dataset_name}, {problem.learner}"
            own_result, jax_result, variant_name = timer.time_nbperc_and_jax(problem)
            if own_result is None:
                continue
            jax_cells = sklearn_cells = EMPTY_CELL, EMPTY_CELL
            if jax_result:
                jax_ratios[title] = jax_result.seconds / own_result.seconds
                jax_cells = format_seconds(jax_result.seconds), f"{jax_ratios[title]:.2f}×"
            if sklearn_seconds := timer.estimate_sklearn_seconds(problem):
                sklearn_ratios[title] = sklearn_seconds / own_result.seconds
                sklearn_cells = format_seconds(sklearn_seconds), f"{sklearn_ratios[title]:,.1f}×"
            losses = ", ".join(f"{result.loss:.3g}" for result in (own_result, jax_result) if result)
            own_cell = format_seconds(own_result.seconds)
            print_row([title, f"{problem.passes:,}", own_cell, *jax_cells, *sklearn_cells, losses, variant_name])
    print_summary("JAX", jax_ratios)
    print_summary("scikit-learn", sklearn_ratios)
    print(f"\n{FOOTNOTE}")
