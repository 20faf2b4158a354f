"""The search for `alpha="auto"`: short cross-validated fits on the training rows."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nbperc.estimators import defaults
from nbperc.estimators.config import TrainingConfig, is_auto
from nbperc.estimators.defaults import TaskSummary
from nbperc.estimators.iteration_search import search_iteration_limit
from nbperc.estimators.target_structure import is_truth_table
from nbperc.estimators.trials import TrialRunner
from nbperc.kernels.arrays import Array
from nbperc.solvers import LM
from nbperc.training.stopping import StopReason, TrainingLimits
from nbperc.training.trainer import Trainer

ALPHA_GRID = 1e-4, 1e-3, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0, 300.0
_FIRST_START, _SECOND_START = ALPHA_GRID.index(3.0), ALPHA_GRID.index(0.1)
# If the budget leaves a trial fewer iterations than the minimum, the search is skipped for the fallback.
_MIN_TRIAL_ITERATIONS, _FALLBACK_ALPHA = 15, 0.3
_FINAL_ALPHA_FACTOR = 0.6  # The final fit has more rows and units, and does best with slightly less decay.
_PLATEAU_TOLERANCE, _MIN_IMPROVEMENT = 0.02, 0.005  # Relative changes of the validation loss.
_TRIAL_ITERATIONS, _LM_TRIAL_ITERATIONS = 50, 30
_LOW_NOISE_VARIANCE = 0.1  # The unexplained fraction of the targets' variance below which LM is also tried.
_UNDERFIT_VARIANCE = 0.25  # The fraction above which the residuals are checked for structure.
# (width, alpha) of flexible networks. The second group runs only if the first improves on the ReLU network.
_FLEXIBLE_GROUPS = (
    ((96, 1e-4), (32, 0.01)),
    ((96, 1e-5), (96, 1e-3), (96, 0.01), (32, 1e-4), (32, 1e-3), (32, 0.1), (16, 1e-3), (16, 0.01)),
)
_FLEXIBLE_TRIAL_ITERATIONS = 200
_INTERPOLATION_ALPHA = 1e-4
# A trial is better than a constant if it reduces the loss by two standard errors, clipped to these fractions.
_MIN_REDUCTION, _SUFFICIENT_REDUCTION = 0.01, 0.2


class _Trial(NamedTuple):
    """The result of cross-validating one configuration. Losses are held-out MSEs in scaled units."""

    loss: float
    row_losses: Array
    config: TrainingConfig
    first_fold_trainer: Trainer
    is_cut_short: bool  # Whether the budget allowed too few iterations.


def run_trials(trials: TrialRunner, config: TrainingConfig, task: TaskSummary) -> TaskSummary:
    """Return the task with a cross-validated `alpha`, or else with an iteration limit if `config` overfits."""
    if defaults.should_search_alpha(trials.parameters, task):
        return WeightDecaySearch(trials).run_search(task)
    limited_task = search_iteration_limit(trials, config, task)
    # LM overfits within a few steps of unpredictable length, so a limit does not transfer from the folds to the fit.
    if limited_task.iteration_limit and isinstance(config.solver, LM) and is_auto(trials.parameters["alpha"]):
        return WeightDecaySearch(trials).run_search(task._replace(decays_named_solver=True))
    return limited_task


class WeightDecaySearch:
    """Selects `alpha`, and one of the wide ReLU network, Bayesian LM and the flexible tanh network."""

    def __init__(self, trials: TrialRunner) -> None:
        self.trials, self.parameters = trials, trials.parameters

    def run_search(self, task: TaskSummary) -> TaskSummary:
        """Return the task with the results of the search set."""
        training, fold_count = self.trials.problem.training, len(self.trials.folds)
        if is_truth_table(training):  # No other input can occur, so there is nothing to generalise to.
            return task._replace(alpha=_INTERPOLATION_ALPHA)
        if not fold_count:
            return task._replace(alpha=_FALLBACK_ALPHA)
        trial_parameters = dict(self.parameters)
        if is_auto(trial_parameters["solver"]) and is_auto(trial_parameters["hidden_layer_sizes"]):
            trial_parameters["hidden_layer_sizes"] = (defaults.SEARCH_WIDTH,)
        target_variance = float(training.targets.var(axis=0).mean())
        # The grid suits standardised targets. The equivalent alpha is proportional to their standard deviation.
        alpha_unit = 1.0 if self.parameters["scale"] else max(1.0, math.sqrt(target_variance))
        fit_count = (len(ALPHA_GRID) + 1) * fold_count
        limits = self.trials.create_limits(_TRIAL_ITERATIONS, fit_count)
        lm_limits = self.trials.create_limits(_LM_TRIAL_ITERATIONS, fit_count)

        @functools.cache
        def run_trial(index: int) -> _Trial:
            config = defaults.resolve_config(trial_parameters, task._replace(alpha=alpha_unit * ALPHA_GRID[index]))
            return self._cross_validate(config, limits)

        def evaluate_alpha(index: int) -> float:
            return run_trial(index).loss

        if run_trial(_FIRST_START).is_cut_short:
            task = task._replace(alpha=_FALLBACK_ALPHA)
            config = defaults.resolve_config(self.parameters, task)
            can_limit = defaults.can_limit_iterations(self.parameters, task, config)
            return search_iteration_limit(self.trials, config, task) if can_limit else task
        best_index = search_alpha_grid(evaluate_alpha, _FIRST_START)
        # At large alpha the validation loss is flat, because the model is linear or constant. Also evaluate alpha=0.1.
        if evaluate_alpha(_SECOND_START) < (1 - _PLATEAU_TOLERANCE) * evaluate_alpha(best_index):
            best_index = search_alpha_grid(evaluate_alpha, _SECOND_START)
        best = run_trial(best_index)
        task = task._replace(alpha=float(f"{_FINAL_ALPHA_FACTOR * alpha_unit * ALPHA_GRID[best_index]:.2g}"))

        if best.loss > _UNDERFIT_VARIANCE * target_variance:
            return self._check_underfitting(task, best)
        if best.loss < _LOW_NOISE_VARIANCE * target_variance and defaults.can_use_lm(self.parameters, task):
            lm_task = task._replace(prefers_lm=True)
            if self._cross_validate(defaults.resolve_config(self.parameters, lm_task), lm_limits).loss < best.loss:
                return lm_task
        return task

    def _check_underfitting(self, task: TaskSummary, best: _Trial) -> TaskSummary:
        """Try the flexible network if the residuals of `best` are not noise, and record if nothing was predictable."""
        trials = self.trials
        constant_losses = np.concatenate(
            [np.mean((held_out.targets - rows.targets.mean(axis=0)) ** 2, axis=1) for rows, held_out in trials.folds]
        )
        is_unpredictable = bool(constant_losses.any()) and not _is_improvement(best.row_losses, constant_losses)
        correlation = trials.compute_residual_correlation(best.config, best.first_fold_trainer)
        if correlation.is_suggestive:
            if flexible_task := self._search_flexible_networks(task, best):
                return flexible_task
            is_weak_fit = best.row_losses.mean() > (1 - _SUFFICIENT_REDUCTION) * constant_losses.mean()
            is_by_time = trials.splitter.times is not None  # Neighbours are correlated even in a random walk.
            if is_weak_fit and not is_by_time and correlation.supports_interpolation(task.is_classification):
                return task._replace(alpha=_INTERPOLATION_ALPHA, flexible_width=defaults.WIDE_WIDTH)
        return task._replace(is_unpredictable=is_unpredictable)

    def _search_flexible_networks(self, task: TaskSummary, baseline: _Trial) -> TaskSummary | None:
        """Return the task with the best flexible network, or None if that is not clearly better than `baseline`."""
        fit_count = sum(map(len, _FLEXIBLE_GROUPS)) * len(self.trials.folds)
        limits = self.trials.create_limits(_FLEXIBLE_TRIAL_ITERATIONS, fit_count)
        results: dict[TaskSummary, _Trial] = {}
        for group in _FLEXIBLE_GROUPS:
            for width, alpha in group:
                candidate = task._replace(alpha=alpha, flexible_width=width)
                results[candidate] = self._cross_validate(defaults.resolve_config(self.parameters, candidate), limits)
            best_task = min(results, key=lambda candidate: results[candidate].loss)
            if not results[best_task].loss < baseline.loss:
                return None
        return best_task if _is_improvement(results[best_task].row_losses, baseline.row_losses) else None

    def _cross_validate(self, config: TrainingConfig, limits: TrainingLimits) -> _Trial:
        """Score by the MSE, because a log loss would be dominated by one confident error."""
        folds = self.trials.folds
        trainers = self.trials.train_folds(config, limits, range(len(folds)))
        fold_losses = [
            np.mean(self.trials.compute_residuals(config, trainer, held_out) ** 2, axis=1)
            for trainer, (_, held_out) in zip(trainers, folds, strict=True)
        ]
        is_cut_short = any(
            trainer.stop_reason in (StopReason.MAX_PASSES, StopReason.MAX_TIME)
            and trainer.iteration < _MIN_TRIAL_ITERATIONS
            for trainer in trainers
        )
        loss = math.fsum(losses.mean() for losses in fold_losses) / len(folds)
        return _Trial(loss, np.concatenate(fold_losses), config, trainers[0], is_cut_short)


def _is_improvement(row_losses: Array, baseline_losses: Array) -> bool:
    """Return whether the mean loss is below the baseline's by more than sampling error."""
    reductions, baseline = baseline_losses - row_losses, baseline_losses.mean()
    margin = 2 * reductions.std() / math.sqrt(len(reductions))
    return bool(reductions.mean() > np.clip(margin, _MIN_REDUCTION * baseline, _SUFFICIENT_REDUCTION * baseline))


def search_alpha_grid(evaluate_alpha: Callable[[int], float], start: int) -> int:
    """Return the index of a local minimum near `start`.

    Short fits underestimate overfitting, so the search crosses plateaus only towards larger alpha.
    """
    best = start
    for index in range(start + 1, len(ALPHA_GRID)):
        if not evaluate_alpha(index) < (1 + _PLATEAU_TOLERANCE) * evaluate_alpha(best):
            break
        best = min(best, index, key=evaluate_alpha)
    while 0 < best <= start and evaluate_alpha(best - 1) < (1 - _MIN_IMPROVEMENT) * evaluate_alpha(best):
        best -= 1
    return best
