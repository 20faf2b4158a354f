"""Convergence and wall-clock time of every learner and named variant in the catalog."""

import itertools
import os
from collections.abc import Callable

from . import networks, perceptrons
from .batch import Batch, declare_metric
from .package import read_tracked_catalog

DEFAULT_SEED_COUNT = 16

# Takes the learner, its family, the problem and the seed. Returns a convergence metric and a time in seconds.
type MeasureFunction = Callable[[str, str, str, int], tuple[float, float]]

_LEARNER_FAMILIES = read_tracked_catalog() | {"auto": "second-order"}
_TO_TARGET_METHODS = "track_passes_to_target", "track_seconds_to_target"
_AT_BUDGET_METHODS = "track_error_at_budget", "track_seconds_per_iteration"


def _measure_seed(
    measure: MeasureFunction, methods: tuple[str, str], learner: str, problem: str, seed: int
) -> dict[str, float]:
    return dict(zip(methods, measure(learner, _LEARNER_FAMILIES[learner], problem, seed), strict=True))


def _get_seeds() -> range:
    return range(int(os.environ.get("NBPERC_SEEDS", DEFAULT_SEED_COUNT)))


class _LearnerBenchmarks:
    param_names = "learner", "problem"
    params: tuple[list[str], list[str]]

    def _collect_samples(self, measure_to_target: MeasureFunction, measure_at_budget: MeasureFunction) -> Batch:
        batch = Batch(self)
        measurements = (measure_to_target, _TO_TARGET_METHODS), (measure_at_budget, _AT_BUDGET_METHODS)
        # The seeds are the outer loop, so that a transient slowdown of the machine affects all learners equally.
        for seed in _get_seeds():
            for learner, problem, (measure, methods) in itertools.product(*self.params, measurements):
                # Additional seeds record only the convergence metric.
                recorded_methods = methods if seed < DEFAULT_SEED_COUNT else methods[:1]
                arguments = measure, methods, learner, problem, seed
                batch.add_sample(recorded_methods, (learner, problem), _measure_seed, *arguments)
        return batch

    @declare_metric("passes", per_seed=True)
    def track_passes_to_target(self, batch, learner, problem):
        return batch.get_result("track_passes_to_target", learner, problem)

    @declare_metric("error", per_seed=True)
    def track_error_at_budget(self, batch, learner, problem):
        return batch.get_result("track_error_at_budget", learner, problem)

    @declare_metric("seconds", per_seed=True)
    def track_seconds_to_target(self, batch, learner, problem):
        return batch.get_result("track_seconds_to_target", learner, problem)

    @declare_metric("seconds", per_seed=True)
    def track_seconds_per_iteration(self, batch, learner, problem):
        return batch.get_result("track_seconds_per_iteration", learner, problem)


class Networks(_LearnerBenchmarks):
    version = "1"
    params = [name for name, family in _LEARNER_FAMILIES.items() if family != "perceptron"], list(networks.PROBLEMS)

    def setup_cache(self):
        return self._collect_samples(networks.measure_to_target, networks.measure_at_budget)


class Perceptrons(_LearnerBenchmarks):
    version = "1"
    params = [name for name, family in _LEARNER_FAMILIES.items() if family == "perceptron"], list(perceptrons.PROBLEMS)

    def setup_cache(self):
        return self._collect_samples(perceptrons.measure_to_target, perceptrons.measure_at_budget)


class Selection:
    """Validation loss of learners that select an architecture. The training loss does not reveal a broken search."""

    version = "1"
    param_names = "learner", "problem"
    params = ["pso-topology"], list(networks.PROBLEMS)

    def setup_cache(self):
        batch = Batch(self)
        for seed, learner, problem in itertools.product(_get_seeds(), *self.params):
            batch.add_sample(["track_validation_error"], (learner, problem), self._measure_seed, learner, problem, seed)
        return batch

    def _measure_seed(self, learner, problem, seed):
        return {"track_validation_error": networks.measure_validation_loss(learner, "population", problem, seed)}

    @declare_metric("error", per_seed=True)
    def track_validation_error(self, batch, learner, problem):
        return batch.get_result("track_validation_error", learner, problem)
