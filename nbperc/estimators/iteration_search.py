"""The search for an iteration limit, which prevents overfitting when `alpha` is not cross-validated."""

import dataclasses

import numpy as np

from nbperc.estimators.config import DEFAULT_MAX_ITER, TrainingConfig
from nbperc.estimators.defaults import TaskSummary
from nbperc.estimators.target_structure import is_truth_table
from nbperc.estimators.trials import TrialRunner
from nbperc.kernels.arrays import Array
from nbperc.training.trainer import Trainer

# Overfitting is a final held-out loss above the minimum by these fractions of the minimum and of a constant's loss.
_MIN_RELATIVE_RISE, _MIN_ABSOLUTE_RISE = 0.05, 0.02
# Once the first fold has overfitted, the others run for this multiple of its best iteration.
_HORIZON_FACTOR, _MIN_HORIZON = 3, 30
_WEAK_FIT_LOSS, _CONSTANT_FIT_LOSS = 0.8, 0.98  # Fractions of a constant's loss.


def search_iteration_limit(trials: TrialRunner, config: TrainingConfig, task: TaskSummary) -> TaskSummary:
    """Return the task with `iteration_limit` at the minimum of the held-out loss, or unchanged if nothing overfits."""
    problem, fold_count = trials.problem, len(trials.folds)
    if not fold_count or is_truth_table(problem.training):
        return task
    max_iter = config.create_limits(trials.parameters).iterations or DEFAULT_MAX_ITER
    limits = trials.create_limits(max_iter, min(2, fold_count))
    curve = _get_validation_curve(trials.train_folds(config, limits, [0], validate=True)[0], max_iter)
    constant_loss = dataclasses.replace(problem, target_units=np.ones_like(problem.target_units)).constant_loss[1]
    if not curve[-1] > curve.min() + max(_MIN_RELATIVE_RISE * curve.min(), _MIN_ABSOLUTE_RISE * constant_loss):
        return task

    if fold_count > 1:
        horizon = min(len(curve), max(_MIN_HORIZON, _HORIZON_FACTOR * int(curve.argmin())))
        limits = trials.create_limits(horizon, fold_count - 1)
        trainers = trials.train_folds(config, limits, range(1, fold_count), validate=True)
        curves = [_get_validation_curve(trainer, horizon) for trainer in trainers]
        curve = np.mean([curve[:horizon], *curves], axis=0)
    best_iteration = int(curve.argmin()) + 1
    if curve.min() > _WEAK_FIT_LOSS * constant_loss and trials.splitter.times is None:
        (trainer,) = trials.train_folds(config, trials.create_limits(best_iteration, 1), [0])
        if trials.compute_residual_correlation(config, trainer).supports_interpolation(task.is_classification):
            return task
    # The final fit has more rows than a fold, so it overfits later.
    limit = best_iteration * len(problem.training) // len(trials.folds[0][0])
    return task._replace(
        iteration_limit=min(limit, max_iter), is_unpredictable=curve.min() > _CONSTANT_FIT_LOSS * constant_loss
    )


def _get_validation_curve(trainer: Trainer, iteration_count: int) -> Array:
    """Return the held-out loss after iterations 1 to `iteration_count`. After the last iteration it is constant."""
    iterations, *_, losses = trainer.get_history_table().T
    return np.interp(np.arange(1, iteration_count + 1), iterations, losses)
