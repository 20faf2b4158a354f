"""The runs on one data set: their summary, and their fixed-budget and fixed-target statistics."""

import math
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from nbperc.comparison import curves
from nbperc.comparison.analysis import statistics
from nbperc.comparison.analysis.step_functions import StepFunctions
from nbperc.comparison.metrics import METRICS_BY_COLUMN
from nbperc.comparison.records import EXTRA_METRICS, FAILURE_STOP_REASONS, METRICS
from nbperc.comparison.study import Study
from nbperc.kernels.arrays import Array
from nbperc.network.losses import LOSSES

# The mean of such a metric over the rows of several runs is the mean of the runs, weighted by their row counts.
_ROW_MEAN_METRICS = *METRICS, "train_loss", "test_mae"
_LIMIT_SETTINGS = {"passes": "max_passes", "seconds": "max_time"}


class Goal(NamedTuple):
    """The training loss to which costs are measured."""

    loss: float
    source: Literal["user", "target", "automatic"]  # "target" is the `target_loss` at which the runs stop.


def get_score_sign(metric: str) -> int:
    """Return the factor that turns a value of `metric` into a score, for which lower is better."""
    return -1 if metric in METRICS_BY_COLUMN and METRICS_BY_COLUMN[metric].is_higher_better else 1


def compute_metric_mean(runs: pd.DataFrame, metric: str) -> float:
    """Return the mean of `metric` over the runs that have it. Errors are weighted by their number of rows."""
    values = runs[metric].to_numpy()
    if not (has_metric := ~np.isnan(values)).any():
        return math.nan
    if metric not in _ROW_MEAN_METRICS:
        return float(values[has_metric].mean())
    row_counts = runs["test_rows" if metric.startswith("test") else "train_rows"].to_numpy()
    return float(np.average(values[has_metric], weights=row_counts[has_metric]))


def pivot_by_learner(runs: pd.DataFrame, column: str, learners: list[str]) -> pd.DataFrame:
    """Return `column` with one row per seed and fold, and one column per learner."""
    return runs.pivot(index=["seed", "fold"], columns="learner", values=column)[learners]


@dataclass(frozen=True, eq=False)
class DatasetRuns:
    """The runs of all learners on one data set."""

    name: str
    study: Study
    runs: pd.DataFrame  # The columns of runs.csv, "curve" and "series".
    user_goal: float | None = None

    @property
    def description(self) -> Mapping[str, Any]:
        """The data set's entry in study.json."""
        return self.study.datasets[self.name]

    @property
    def test_metric(self) -> str:
        return self.study.get_metric(self.name)

    @cached_property
    def runs_by_learner(self) -> dict[str, pd.DataFrame]:
        return dict(iter(self.runs.groupby("learner", sort=False)))

    @cached_property
    def native_learners(self) -> list[str]:
        """The labels of the learners that have passes and curves, which excludes scikit-learn's estimators."""
        return [learner for learner in self.runs_by_learner if self.study.learners[learner]["family"] != "scikit-learn"]

    @cached_property
    def network_learners(self) -> list[str]:
        """The labels of the learners that have a loss, which also excludes perceptrons."""
        return [learner for learner in self.native_learners if self.study.learners[learner]["family"] != "perceptron"]

    @cached_property
    def scheduled_learners(self) -> list[str]:
        """The labels of the solvers that read `objective.progress`, whose curves hold only for their whole budget."""
        return [label for label in self.network_learners if self.runs_by_learner[label]["uses_progress"].eq(True).any()]

    @cached_property
    def loss_names(self) -> list[str]:
        """The distinct training losses. There are several only if a sweep varies the loss."""
        networks = [self.study.get_network(label, self.name) for label in self.network_learners]
        return list(dict.fromkeys(LOSSES[entry["loss"]].label for entry in networks or [self.description["network"]]))

    @property
    def loss_name(self) -> str:
        return self.loss_names[0] if len(self.loss_names) == 1 else "loss"

    @property
    def training_learners(self) -> list[str]:
        """The labels of the learners that are compared on the training rows."""
        return self.network_learners if len(self.network_learners) > 1 else self.native_learners

    @property
    def training_metric(self) -> str:
        """The measure that is tested on the training rows: a column of `runs`, or "passes_to_target"."""
        if self.training_learners != self.network_learners or not self.network_learners:
            return "train_error"
        if self.description["network"]["target_loss"] is not None:
            return "passes_to_target"  # Runs that stop at `target_loss` have nearly the same final loss.
        return "train_mse" if self.loss_name in ("MSE", "loss") else "train_loss"

    def with_target_as_goal(self) -> DatasetRuns:
        return replace(self, user_goal=None) if self.user_goal else self

    @property
    def loss_scale(self) -> float:
        return curves.get_loss_scale(self.description["constant"])

    @cached_property
    def curves_by_cost(self) -> dict[str, dict[str, StepFunctions]]:
        """The curves by cost, then by learner."""
        points = {learner: self.runs_by_learner[learner]["curve"].tolist() for learner in self.native_learners}
        return {
            cost: {learner: StepFunctions.from_points(points[learner], column) for learner in points}
            for column, cost in enumerate(curves.COSTS)
        }

    @cached_property
    def series_by_name(self) -> dict[str, dict[str, StepFunctions]]:
        """The recorded series by name, then by learner, of the runs that have them."""
        points: dict[str, dict[str, list[Array]]] = {}
        for learner, runs in self.runs_by_learner.items():
            for series in runs["series"].tolist():
                for name, run_points in series.items():
                    if len(run_points):
                        points.setdefault(name, {}).setdefault(learner, []).append(run_points)
        return {
            name: {learner: StepFunctions.from_points(arrays) for learner, arrays in points_by_learner.items()}
            for name, points_by_learner in points.items()
        }

    @cached_property
    def summary(self) -> pd.DataFrame:
        """One row per learner, with the mean and standard deviation of each metric and cost."""
        task = self.description["rows"]["task"]
        extra_metrics = [name for name in EXTRA_METRICS if METRICS_BY_COLUMN[name].task == task]
        rows = []
        for learner, runs in self.runs_by_learner.items():
            row = {"learner": learner, "runs": len(runs)}
            for column in (*METRICS, *extra_metrics, *curves.COSTS):
                row[column], row[f"{column}_sd"] = compute_metric_mean(runs, column), runs[column].std()
            stop_reasons = runs["stop_reason"]
            row["reached_target"] = (stop_reasons == "target").sum()
            row["diverged"] = (stop_reasons == "diverged").sum()
            row["failed"] = stop_reasons.isin(FAILURE_STOP_REASONS).sum()
            rows.append(row)
        return pd.DataFrame(rows)

    @cached_property
    def baseline_learners(self) -> list[str]:
        """The learners that do no better than a constant predictor on the test rows."""
        return [learner for learner, runs in self.runs_by_learner.items() if self._is_at_baseline(runs)]

    def _is_at_baseline(self, runs: pd.DataFrame) -> bool:
        constant_scores = self.description["constant"]
        name = "error" if "error" in constant_scores else "mse"
        if (runs := runs.dropna(subset=f"test_{name}")).empty:
            return False
        if name == "error":
            # The class frequencies of the test rows can differ from those of the data set, especially by time. Over
            # the training and test rows together, a majority-class predictor has exactly the constant's error.
            row_counts = runs["train_rows"] + runs["test_rows"]
            error_counts = runs["train_error"] * runs["train_rows"] + runs["test_error"] * runs["test_rows"]
            has_constant_error = abs(error_counts - constant_scores["error"] * row_counts) < 0.5
            if has_constant_error[row_counts == row_counts.max()].mean() > 0.5:  # Only the last forward fold has all.
                return True
        return compute_metric_mean(runs, f"test_{name}") >= constant_scores[name] * (1 - 1e-9) > 0

    @cached_property
    def goal(self) -> Goal | None:
        """The user's goal, else `target_loss`, else the stored goal, else the median learner's median final loss."""
        if not self.network_learners:
            return None
        target_loss = self.description["network"]["target_loss"]
        if target_loss is not None and self.user_goal in (None, target_loss):
            return Goal(target_loss, "target")
        if self.user_goal is not None:
            loss = self._round_up_goal(self.user_goal)
            if loss != self.user_goal:
                warnings.warn(
                    f"Curves are stored at rounded losses, so the goal on {self.name} is {loss:g}, "
                    f"not {self.user_goal:g}.",
                    stacklevel=2,
                )
            return Goal(loss, "user")
        if self.name in self.study.automatic_goals:  # As stored when the study first finished.
            return Goal(self.study.automatic_goals[self.name], "automatic")
        network_curves = [self.curves_by_cost["passes"][learner] for learner in self.network_learners]
        medians = np.ravel([entry.compute_quantiles([math.inf], [0.5], math.inf) for entry in network_curves])
        medians = np.sort(medians[np.isfinite(medians)])
        if not len(medians):
            return None
        loss = max(medians[len(medians) // 2], curves.SOLVED_RELATIVE_LOSS * self.loss_scale)
        return Goal(self._round_up_goal(loss), "automatic")

    def compute_costs_to_goal(self, learner: str, cost: str) -> Array:
        assert self.goal is not None
        return self.curves_by_cost[cost][learner].compute_costs_to_reach(
            curves.round_to_stored_precision(self.goal.loss)
        )

    def build_cost_table(self, cost: str) -> pd.DataFrame:
        """Return the cost to reach the goal, with one row per seed and fold and one column per network learner."""
        runs = self.select_runs(self.network_learners, ["learner", "seed", "fold"])
        costs = np.concatenate([self.compute_costs_to_goal(learner, cost) for learner in self.network_learners])
        return pivot_by_learner(runs.assign(cost=costs), "cost", self.network_learners)

    def select_runs(self, learners: Iterable[str], columns: list[str]) -> pd.DataFrame:
        """Return `columns` of the runs of `learners`, in that order."""
        return self.runs[columns].take(np.concatenate([self._row_indices[learner] for learner in learners]))

    @cached_property
    def _row_indices(self) -> dict[str, Array]:
        return self.runs.groupby("learner", sort=False).indices

    @cached_property
    def fixed_target(self) -> pd.DataFrame:
        """One row per network learner, with its success rate and its expected running time to the goal."""
        if self.goal is None:
            return pd.DataFrame()
        rows = []
        for learner in self.network_learners:
            runs = self.runs_by_learner[learner]
            success_count = int(np.isfinite(self.compute_costs_to_goal(learner, "passes")).sum())
            row = {"learner": learner, "goal": self.goal.loss, "runs": len(runs), "reached": success_count}
            row["success_rate"] = success_count / len(runs)
            for cost in curves.COSTS:
                costs_to_goal = self.compute_costs_to_goal(learner, cost)
                total_costs = runs[cost].fillna(0).to_numpy()
                row[f"ert_{cost}"] = statistics.compute_ert(costs_to_goal, total_costs)
                interval = statistics.compute_ert_interval(costs_to_goal, total_costs)
                row[f"ert_{cost}_low"], row[f"ert_{cost}_high"] = interval
            rows.append(row)
        return pd.DataFrame(rows)

    def compute_fixed_budget(self, cost: str, budgets: Iterable[float]) -> pd.DataFrame:
        """Return the median and quartiles of the lowest loss, with one row per network learner and budget.

        `budgets` ascend. The losses of `scheduled_learners` are NaN for a budget smaller than the one they ran with.
        """
        budgets = list(budgets)
        rows = []
        for learner in self.network_learners:
            quartiles = self.curves_by_cost[cost][learner].compute_quantiles(budgets, [0.5, 0.25, 0.75], math.inf)
            if learner in self.scheduled_learners:
                limit = self.study.get_network(learner, self.name)[_LIMIT_SETTINGS[cost]]
                quartiles[:, np.less(budgets, limit or self.runs_by_learner[learner][cost].max())] = np.nan
            rows += [(learner, cost, budget, *losses) for budget, losses in zip(budgets, quartiles.T, strict=True)]
        return pd.DataFrame(rows, columns=["learner", "cost", "budget", "loss", "loss_q25", "loss_q75"])

    def select_report_budgets(self, cost: str) -> list[float]:
        """Return 1%, 10% and 100% of the budget or, without one, of the median learner's maximum cost, rounded."""
        max_costs = [self.runs_by_learner[learner][cost].max() for learner in self.network_learners]
        median_cost = pd.Series(max_costs, dtype=float).median()
        if not median_cost > 0:
            return []
        limit = self.description["network"][_LIMIT_SETTINGS[cost]]
        budget = limit or float(f"{median_cost:.0e}")
        return [budget / divisor for divisor in (100, 10, 1) if cost == "seconds" or budget / divisor >= 1]

    def _round_up_goal(self, loss: float) -> float:
        return curves.round_to_stored_precision(float(curves.round_up_loss(loss, self.loss_scale)))
