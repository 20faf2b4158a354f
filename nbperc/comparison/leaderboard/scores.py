"""The leaderboard's scores. Each is computed per seed as a mean over the problems, and its interval is over seeds.

The targets depend only on the baseline learners, so adding a solver changes no other learner's score.
"""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from nbperc.comparison import curves
from nbperc.comparison.analysis.step_functions import StepFunctions
from nbperc.comparison.records import FAILURE_STOP_REASONS, RunKey, RunRecord
from nbperc.comparison.study import SplitType, Study
from nbperc.kernels.arrays import Array

TARGET_COUNT = 20
COST_RANGES = {"passes": (1.0, 10_000.0), "seconds": (1e-5, 10.0)}
REFERENCE_LEARNERS = "pso", "random-search"


class Problem(NamedTuple):
    """The quantities that make losses and test errors comparable between problems."""

    name: str
    task: str
    constant_loss: float  # The MSE of a constant predictor.
    solved_loss: float  # Lower losses count as this one, so that a few exact fits cannot dominate a geometric mean.
    constant_test_error: float | None  # The constant's error rate or MSE. None if there are no test rows.

    def get_final_loss(self, record: RunRecord | None) -> float:
        """Return the training loss of the returned weights. A failed or skipped run counts as a constant predictor."""
        loss = None if record is None else record.results.get("train_loss")
        return self.constant_loss if loss is None else max(loss, self.solved_loss)

    def get_test_score(self, record: RunRecord | None) -> float:
        """Return the percentage of the constant predictor's test error that the run removed, at least 0."""
        assert self.constant_test_error
        column = "test_error" if self.task == "classification" else "test_mse"
        error = None if record is None else record.results.get(column)
        return 0.0 if error is None else 100 * max(0.0, 1 - error / self.constant_test_error)


class Leaderboard:
    """The scores of the learners that have every run of a study.

    Attributes
    ----------
    learners, networks : list of str
        The labels of those learners, and of those among them that train a network.
    incomplete_learners : list of str
        The learners that lack a run, and are therefore not ranked.
    targets : dict
        The descending target losses of each problem, by name.
    """

    def __init__(self, study: Study, records: Iterable[RunRecord], baselines: Collection[str]) -> None:
        self.study, self.baselines = study, baselines
        self.problems = [_describe_problem(study, name) for name in study.datasets]
        self._records = {record.key: record for record in records}
        self.learners = [learner for learner in study.learners if self._has_all_runs(learner)]
        self.incomplete_learners = [learner for learner in study.learners if learner not in self.learners]
        self.networks = [
            learner for learner in self.learners if self.get_family(learner) not in ("perceptron", "scikit-learn")
        ]
        self.targets = {problem.name: self._compute_targets(problem) for problem in self.problems}

    def get_family(self, learner: str) -> str:
        return self.study.learners[learner]["family"]

    def get_runs(self, learner: str, problem: Problem) -> list[RunRecord | None]:
        """Return one record per seed, with None if the learner cannot run on `problem`."""
        return [self._records.get(RunKey(learner, problem.name, seed, 0)) for seed in self.study.seeds]

    def compute_target_costs(self, learner: str, cost: str) -> Array:
        """Return the cost of reaching each target, or infinity, with shape (seeds, problems, targets)."""
        costs = []
        for problem in self.problems:
            runs = self.get_runs(learner, problem)
            run_curves = [curves.EMPTY_CURVE if run is None else run.curve for run in runs]
            functions = StepFunctions.from_points(run_curves, curves.COSTS.index(cost))
            goals = map(curves.round_to_stored_precision, self.targets[problem.name])
            costs.append([functions.compute_costs_to_reach(goal) for goal in goals])
        return np.transpose(costs, (2, 0, 1))

    def compute_scores(self) -> pd.DataFrame:
        """Return one row per learner. A column with a 95% confidence interval has `_low` and `_high` companions."""
        return pd.DataFrame([self._score_learner(learner) for learner in self.learners])

    def _score_learner(self, learner: str) -> dict[str, object]:
        runs = [run for problem in self.problems for run in self.get_runs(learner, problem)]
        row: dict[str, object] = {
            "learner": learner,
            "family": self.get_family(learner),
            "uses_progress": any(run and run.results.get("uses_progress") for run in runs),
            "skipped_runs": runs.count(None),
            "failed_runs": sum(run.results["stop_reason"] in FAILURE_STOP_REASONS for run in runs if run),
        }
        tested = [problem for problem in self.problems if problem.constant_test_error]
        classification = [problem for problem in tested if problem.task == "classification"]
        row |= _summarise_scores("classification_score", self._compute_test_scores(learner, classification))
        if learner not in self.networks:
            return row
        row |= _summarise_scores("test_score", self._compute_test_scores(learner, tested))
        for cost, (min_cost, max_cost) in COST_RANGES.items():
            costs = self.compute_target_costs(learner, cost)
            # The area under the run-time distribution, on a logarithmic cost axis.
            areas = np.log(max_cost / costs.clip(min_cost, max_cost)) / np.log(max_cost / min_cost)
            row |= _summarise_scores(f"{cost}_score", 100 * areas.mean(axis=(1, 2)))
        row["targets_reached"] = 100 * np.isfinite(costs).mean()
        for reference in filter(self.networks.__contains__, REFERENCE_LEARNERS):
            log_ratios = self._compute_log_losses(learner) - self._compute_log_losses(reference)
            row |= _name_interval(f"loss_vs_{reference}", np.exp(compute_mean_interval(log_ratios)))
        return row

    def _has_all_runs(self, learner: str) -> bool:
        skipped = {entry["dataset"] for entry in self.study.skipped_learners if entry["learner"] == learner}
        return all(problem.name in skipped or all(self.get_runs(learner, problem)) for problem in self.problems)

    def compute_median_loss(self, learner: str, problem: Problem) -> float:
        return float(np.median([problem.get_final_loss(run) for run in self.get_runs(learner, problem)]))

    def _compute_targets(self, problem: Problem) -> Array:
        """Return losses spaced geometrically from below the constant predictor's to the best baseline's median."""
        baselines = [learner for learner in self.networks if learner in self.baselines]
        best_loss = min([problem.constant_loss, *(self.compute_median_loss(learner, problem) for learner in baselines)])
        losses = np.geomspace(problem.constant_loss, best_loss, TARGET_COUNT + 1)[1:]
        return curves.round_up_loss(losses, problem.constant_loss)  # Stored curves are exact only on this grid.

    def _compute_log_losses(self, learner: str) -> Array:
        losses = [list(map(problem.get_final_loss, self.get_runs(learner, problem))) for problem in self.problems]
        return np.log(losses).mean(axis=0)

    def _compute_test_scores(self, learner: str, problems: Sequence[Problem]) -> Array:
        scores = [list(map(problem.get_test_score, self.get_runs(learner, problem))) for problem in problems]
        return np.mean(scores, axis=0) if scores else np.array([np.nan])


def compute_mean_interval(values: Array) -> Array:
    """Return the mean and the limits of its 95% Student's t interval, which are NaN for a single value."""
    count = len(values)
    margin = stats.t.ppf(0.975, count - 1) * values.std(ddof=1) / np.sqrt(count) if count > 1 else np.nan
    return values.mean() + np.array([0, -margin, margin])


def _summarise_scores(column: str, scores: Array) -> dict[str, float]:
    return _name_interval(column, compute_mean_interval(scores).clip(0, 100))


def _name_interval(column: str, interval: Array) -> dict[str, float]:
    return dict(zip([column, f"{column}_low", f"{column}_high"], interval.tolist(), strict=True))


def _describe_problem(study: Study, name: str) -> Problem:
    description = study.datasets[name]
    task, constant_scores = description["rows"]["task"], description["constant"]
    constant_loss = curves.get_loss_scale(constant_scores)
    solved_loss = max(description["network"]["target_loss"] or 0, curves.SOLVED_RELATIVE_LOSS * constant_loss)
    has_test_rows = description["rows"]["split"] != SplitType.NO_TEST_ROWS
    test_error = constant_scores["error" if task == "classification" else "mse"] if has_test_rows else None
    return Problem(name, task, constant_loss, solved_loss, test_error)
