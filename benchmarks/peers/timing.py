"""Select each library's fastest variant for a case, verify its result, and time the libraries in interleaved rounds."""

import math
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from operator import attrgetter
from typing import NamedTuple

from .cases import Case
from .libraries import LIBRARIES, NBPERC, Library
from .problem import Problem, TrainingResult, make_problem
from .reference import Reference, WrongResultError
from .worker import CaseExecutor, Worker, WorkerError
from .workloads import PERCEPTRON_EPOCH_WORKLOADS

CALIBRATION_SECONDS = 0.03
COOLDOWN_SECONDS = 0.06  # A library's idle worker threads busy-wait for some time after its last call.

# Calibration runs are short and noisy, so a runner-up within this factor of the fastest peer is also timed.
RUNNER_UP_RATIO = 1.3
# A peer that is slower than the fastest peer by more than this factor is timed for only one round.
SINGLE_ROUND_RATIO = 2.0


class TimingConfig(NamedTuple):
    run_seconds: float  # The target duration of one timed run.
    rounds: int
    pruning_ratio: float  # A variant that is slower than the best by this factor is not tried in further workers.


THOROUGH = TimingConfig(run_seconds=0.4, rounds=4, pruning_ratio=math.inf)
QUICK = TimingConfig(run_seconds=0.2, rounds=3, pruning_ratio=3.0)


@dataclass(eq=False)
class Candidate:
    """One variant of one library in one worker, with its minimum times so far."""

    worker: Worker
    case: Case
    variant: str
    seconds_per_iteration: float = math.inf
    seconds_per_unit: float = math.inf  # Per iteration, gradient, pass or row. The tables report this value.

    @property
    def library(self) -> Library:
        return self.worker.library

    @property
    def label(self) -> str:
        return f"{self.library.title} ({self.variant}; {self.worker.description})"

    def time_run(self, iterations: int) -> tuple[float, TrainingResult]:
        """Run once and update the minimum times. Return the elapsed seconds and the result."""
        seconds, result = self.worker.call_method(CaseExecutor.time_variant, self.case, self.variant, iterations)
        if result.iterations < 1:
            raise WrongResultError("no iteration was completed")
        row_count = self.case.shape.row_count if self.case.workload in PERCEPTRON_EPOCH_WORKLOADS else 1
        work_units = result.work_units or result.iterations
        self.seconds_per_iteration = min(self.seconds_per_iteration, seconds / result.iterations)
        self.seconds_per_unit = min(self.seconds_per_unit, seconds / work_units / row_count)
        return seconds, result

    def estimate_iterations(self, seconds: float) -> int:
        """Return the number of iterations that takes about `seconds`."""
        return max(1, round(seconds / self.seconds_per_iteration))

    def calibrate_timing(self, config: TimingConfig) -> None:
        """Compile, and then estimate the time per iteration from increasingly long runs."""
        self.time_run(1)
        max_iterations = self.case.get_fixed_iterations(config.run_seconds) or math.inf
        while True:
            iterations = min(self.estimate_iterations(CALIBRATION_SECONDS), max_iterations)
            seconds, result = self.time_run(iterations)
            if seconds > CALIBRATION_SECONDS / 2 and iterations >= self.estimate_iterations(CALIBRATION_SECONDS / 2):
                return
            if iterations == max_iterations or result.iterations < iterations:
                return

    def prepare_timing(self, config: TimingConfig, reference: Reference) -> int:
        """Verify the iterations that `reference` covers, and return the iteration count for the timed runs."""
        iterations = self.case.get_fixed_iterations(config.run_seconds) or self.estimate_iterations(config.run_seconds)
        if 0 < reference.iterations < iterations:
            reference.check_result(self.time_run(reference.iterations)[1])
        # Discard the times of the shorter runs. For example, early LM iterations have fewer rejected steps.
        self.seconds_per_iteration = self.seconds_per_unit = math.inf
        return iterations


def log_progress(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def get_best_peer_seconds(candidates: Iterable[Candidate]) -> float:
    peers = (candidate for candidate in candidates if candidate.library is not NBPERC)
    return min((candidate.seconds_per_unit for candidate in peers), default=math.inf)


def sort_by_time(candidates: list[Candidate]) -> list[Candidate]:
    return sorted(candidates, key=attrgetter("seconds_per_unit"))


def select_best_variants(candidates: list[Candidate], best_peer_seconds: float) -> list[Candidate]:
    """Return a peer's fastest candidate, and its second if that is within RUNNER_UP_RATIO of the fastest peer."""
    best, *others = sort_by_time(candidates)
    if others and others[0].seconds_per_unit <= RUNNER_UP_RATIO * best_peer_seconds:
        return [best, others[0]]
    return [best]


class BenchmarkRunner:
    """Owns the worker processes, which are reused across cases because importing the libraries is slow."""

    def __init__(self, library_names: list[str], thread_count: int) -> None:
        self.failures: list[str] = []
        self.skip_messages: list[str] = []
        self.workers_by_library: list[list[Worker]] = []
        for name in library_names:
            library = LIBRARIES[name]
            if library is NBPERC:
                thread_counts = {thread_count}
            else:
                thread_counts = {1, thread_count} if library.is_multithreaded else {1}
            workers = [Worker(name, count) for count in sorted(thread_counts)]
            workers += [Worker(name, 1, environment_name) for environment_name in library.environments]
            self.workers_by_library.append(workers)

    def close(self) -> None:
        for workers in self.workers_by_library:
            for worker in workers:
                worker.close()

    def measure_case(self, case: Case, config: TimingConfig) -> list[Candidate]:
        """Time `case`, and return the candidates that passed verification."""
        log_progress(case.title)
        problem = make_problem(case)
        get_reference: Callable[[bool], Reference] = cache(lambda linear_output: Reference(problem, linear_output))
        # The iteration count and the reference of each candidate that has not failed.
        active: dict[Candidate, tuple[int, Reference]] = {}
        for candidate in self.select_candidates(problem, config):
            reference = get_reference(problem.linear_output or candidate.library.linear_output)
            with self.record_failure(case, candidate.library, candidate.label):
                active[candidate] = candidate.prepare_timing(config, reference), reference
        for round_index in range(config.rounds):
            max_peer_seconds = SINGLE_ROUND_RATIO * get_best_peer_seconds(active)
            for candidate in list(active):
                if candidate.library is not NBPERC and candidate.seconds_per_unit > max_peer_seconds:
                    continue
                iterations, reference = active.pop(candidate)  # Inserted again below, unless the run fails.
                time.sleep(COOLDOWN_SECONDS)
                with self.record_failure(case, candidate.library, candidate.label):
                    _, result = candidate.time_run(iterations)
                    if round_index == 0:
                        reference.check_result(result)
                    if not case.get_fixed_iterations(config.run_seconds):
                        # The per-call overhead makes the first estimate of the iteration count too low.
                        iterations = max(iterations, candidate.estimate_iterations(config.run_seconds))
                    active[candidate] = iterations, reference
        for candidate, (iterations, reference) in active.items():
            counts = f"{iterations} iterations, {min(iterations, reference.iterations)} verified"
            log_progress(f"  {candidate.label}: {candidate.seconds_per_unit * 1e6:.4g} µs, {counts}")
        return list(active)

    def select_candidates(
        self, problem: Problem, config: TimingConfig, excluded_libraries: tuple[Library, ...] = ()
    ) -> list[Candidate]:
        """Return all nbperc candidates, since each has a table row, and the fastest candidates of each peer."""
        candidates_by_library: list[list[Candidate]] = []
        best_peer_seconds = math.inf
        for workers in self.workers_by_library:
            library = workers[0].library
            if problem.case.workload in library.workloads and library not in excluded_libraries:
                candidates = self._calibrate_library(problem, config, workers, best_peer_seconds)
                candidates_by_library.append(candidates)
                best_peer_seconds = min(best_peer_seconds, get_best_peer_seconds(candidates))
        selected = []
        for candidates in filter(None, candidates_by_library):
            is_nbperc = candidates[0].library is NBPERC
            selected += candidates if is_nbperc else select_best_variants(candidates, best_peer_seconds)
        return selected

    @contextmanager
    def record_failure(self, case: Case, library: Library, label: str) -> Iterator[None]:
        """Suppress and record a missing library, a worker error or an incorrect result."""
        try:
            yield
        except ImportError as error:
            message = f"Skipped {library.title}: {error}. Install it with `{library.install_command}`."
            if message not in self.skip_messages:
                self.skip_messages.append(message)
                log_progress(message)
        except (WorkerError, WrongResultError) as error:
            self.failures.append(f"{label} failed on {case.title}: {error}")
            log_progress(self.failures[-1])

    def _calibrate_library(
        self, problem: Problem, config: TimingConfig, workers: list[Worker], best_peer_seconds: float
    ) -> list[Candidate]:
        """Try every variant in the first worker. In the others, try them fastest first until one is pruned."""
        case = problem.case
        candidates: list[Candidate] = []
        ranked_variants: list[str] = []
        for worker in workers:
            with self.record_failure(case, worker.library, worker.library.title):
                all_variants = worker.call_method(CaseExecutor.load_problem, problem)
                for variant in ranked_variants or all_variants:
                    candidate = Candidate(worker, case, variant)
                    with self.record_failure(case, worker.library, candidate.label):
                        candidate.calibrate_timing(config)
                        candidates.append(candidate)
                    best_seconds = min(best_peer_seconds, get_best_peer_seconds(candidates))
                    if ranked_variants and candidate.seconds_per_unit > config.pruning_ratio * best_seconds:
                        break
            if candidates and not ranked_variants:
                ranked = sort_by_time(candidates)
                max_seconds = config.pruning_ratio * ranked[0].seconds_per_unit
                ranked_variants = [entry.variant for entry in ranked if entry.seconds_per_unit <= max_seconds]
        return candidates
