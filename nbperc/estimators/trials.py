"""The folds, the budget and the cost of the trial fits that resolve "auto" parameters."""

import contextlib
import dataclasses
import math
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from nbperc.estimators.config import TrainingConfig
from nbperc.estimators.target_structure import (
    NeighbourCorrelation,
    compute_neighbour_correlation,
    sample_independent_rows,
)
from nbperc.kernels.arrays import Array
from nbperc.network.architecture import Architecture
from nbperc.network.initialisation import create_initialiser
from nbperc.network.prediction import predict_outputs
from nbperc.network.problem import Examples, Problem
from nbperc.parallel.thread_pool import map_in_threads
from nbperc.preprocessing.splitting import Splitter, sample_rows
from nbperc.training.stopping import TrainingLimits
from nbperc.training.trainer import Trainer

_FOLD_COUNT, _SUFFICIENT_HELD_OUT_ROWS, _MAX_ROWS = 4, 700, 8000


class TrialRunner:
    """Trains on folds of the training rows. `passes` and `seconds` are the cost, which is at most half of a budget."""

    def __init__(
        self, problem: Problem, splitter: Splitter, parameters: Mapping[str, Any], seed: int, thread_count: int
    ) -> None:
        self.problem, self.splitter, self.parameters = problem, splitter, parameters
        self.seed, self.thread_count = seed, thread_count
        self.passes = self.seconds = 0.0

    @cached_property
    def folds(self) -> list[tuple[Examples, Examples]]:
        """(training, held-out) pairs: the validation rows if given, or else as many of four folds as are needed.

        A fold with an empty side is omitted, so very few groups or distinct times can leave none.
        """
        inputs, targets, splitter = self.problem.training.inputs, self.problem.training.targets, self.splitter

        def select_rows(indices: Array) -> Examples:
            return Examples(inputs[indices], targets[indices])

        if self.problem.validation:
            return [(select_rows(sample_rows(len(inputs), self.seed, _MAX_ROWS)), self.problem.validation)]
        needed_count = math.ceil(_FOLD_COUNT * _SUFFICIENT_HELD_OUT_ROWS / min(len(inputs), _MAX_ROWS))
        fold_count = min(_FOLD_COUNT, splitter.get_max_fold_count())
        folds: list[tuple[Examples, Examples]] = []
        # By time, the last folds have the most training rows.
        for fold in range(fold_count)[:: 1 if splitter.times is None else -1]:
            with contextlib.suppress(ValueError):  # Every earlier row has a copy among the held-out rows.
                training, held_out = splitter.split_fold(fold, fold_count, self.seed, _MAX_ROWS)
                if len(training) and len(held_out):
                    folds.append((select_rows(training), select_rows(held_out)))
            if len(folds) == needed_count:
                break
        return folds

    def create_limits(self, max_iter: int | None, fit_count: int) -> TrainingLimits:
        """Return limits that divide the unspent part of half the budget among `fit_count` fits."""
        max_passes, max_time = self.parameters["max_passes"], self.parameters["max_time"]
        return TrainingLimits(
            max_iter,
            max_passes and max(0, max_passes / 2 - self.passes) / fit_count,
            max_time and max(0, max_time / 2 - self.seconds) / fit_count,
            tolerance=1e-4,
        )

    def train_folds(
        self, config: TrainingConfig, limits: TrainingLimits, fold_indices: Iterable[int], validate: bool = False
    ) -> list[Trainer]:
        """Train one network per fold. With `validate`, each history includes the loss on the held-out rows."""
        architecture = self._create_architecture(config)
        initialiser = create_initialiser(
            architecture, config.init, self.parameters["init_scale"], self.problem.training.inputs
        )
        fold_indices = list(fold_indices)

        def train_fold(fold: int) -> tuple[int, Trainer]:
            training, held_out = self.folds[fold]
            validation = held_out if validate else None
            problem = Problem(
                architecture, training, validation, initialiser, config.alpha, np.ones(architecture.sizes[-1])
            )
            trainer = Trainer(problem, self.seed, stream=2**32 + fold)
            trainer.run(problem, config.solver, limits, self.thread_count if len(fold_indices) == 1 else 1)
            return fold, trainer

        results = dict(map_in_threads(train_fold, fold_indices, self.thread_count))  # In order of completion.
        trainers = [results[fold] for fold in fold_indices]
        self.passes += sum(trainer.rows_charged for trainer in trainers) / len(self.problem.training)
        self.seconds += sum(trainer.seconds for trainer in trainers)
        return trainers

    def compute_residuals(self, config: TrainingConfig, trainer: Trainer, examples: Examples) -> Array:
        inputs = np.asarray(examples.inputs, np.float64)
        return predict_outputs(self._create_architecture(config), trainer.weights, inputs, 1)[0] - examples.targets

    def compute_residual_correlation(self, config: TrainingConfig, trainer: Trainer) -> NeighbourCorrelation:
        """Return the correlation between neighbours' residuals, which reveals structure that a trial has missed."""
        sample = sample_independent_rows(self.problem.training, self.splitter, self.seed)
        return compute_neighbour_correlation(sample.inputs, self.compute_residuals(config, trainer, sample))

    def _create_architecture(self, config: TrainingConfig) -> Architecture:
        input_count, *_, output_count = self.problem.architecture.sizes
        return config.create_architecture(input_count, output_count)

    def charge_cost(self, trainer: Trainer, limits: TrainingLimits) -> TrainingLimits:
        """Add the trials' cost to the trainer's, and return the remaining limits."""
        trainer.rows_charged += round(self.passes * trainer.row_count)
        trainer.seconds += self.seconds
        return dataclasses.replace(
            limits,
            passes=limits.passes and limits.passes - self.passes,
            seconds=limits.seconds and max(limits.seconds - self.seconds, limits.seconds / 2),
        )
