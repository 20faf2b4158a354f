"""The configuration of one learner on one data set. Its subclasses contain all that differs between learner types."""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, override

import numpy as np

from nbperc.comparison import curves
from nbperc.comparison.protocol import PERCEPTRON_SETTINGS
from nbperc.comparison.records import ConfigKey, RunRecord
from nbperc.comparison.runner import scoring
from nbperc.comparison.runner.external_estimator import ExternalEstimator
from nbperc.comparison.runner.splits import DatasetSplits, RunFold
from nbperc.errors import UnfitLearnerError
from nbperc.estimators.config import DEFAULT_PARAMETERS, Parameters, validate_parameters
from nbperc.estimators.defaults import TaskSummary
from nbperc.estimators.preparation import FitPlan, PreparedRows, plan_fit, prepare_rows
from nbperc.kernels.arrays import Array
from nbperc.network.architecture import Architecture
from nbperc.network.needs import Needs
from nbperc.network.prediction import predict_outputs
from nbperc.preprocessing.labels import encode_labels, find_classes
from nbperc.preprocessing.splitting import Splitter
from nbperc.preprocessing.validation import validate_finite_values
from nbperc.solvers.base import Solver
from nbperc.solvers.python_solver import PythonSolver
from nbperc.training.loop import HISTORY_COLUMNS
from nbperc.training.restarts import train_network
from nbperc.training.trainer import Trainer
from nbperc.utils.learner import Learner
lazy from nbperc.comparison.runner import external_fitting
lazy from nbperc.estimators.mlp import MLPClassifier, MLPRegressor

type RunConfigs = Mapping[ConfigKey, RunConfig]

# With the fold and the use of validation rows, these determine a network's scaled rows and its `Problem`.
_PROBLEM_SETTINGS = "alpha", "init_scale", "scale", "validation_fraction", "dtype"
_SMALL_BUDGET_MULTIPLICATIONS = 2e8
_NOMINAL_PASSES_PER_ITERATION, _PASS_OVERHEAD_ROWS = 30, 30
_VALIDATION_COLUMNS = [HISTORY_COLUMNS.index("passes"), HISTORY_COLUMNS.index("validation_loss")]


@dataclass(frozen=True, eq=False)
class RunConfig(ABC):
    """Executes the runs of one learner on one data set."""

    learner: Any  # A solver, an unfitted perceptron or an `ExternalEstimator`.
    splits: DatasetSplits
    settings: Mapping[str, Any]  # The network and budget settings.
    loss_scale: float  # See `curves.get_loss_scale`.
    fixed_options: Mapping[str, Any]  # The learner's options that the user set explicitly.

    @property
    def trains_in_python(self) -> bool:
        """Whether a run may hold the GIL for most of its duration."""
        return False

    @property
    def has_small_budget(self) -> bool:
        """Whether a run is known to take no more than about 10 ms."""
        return False

    @abstractmethod
    def execute_run(self, record: RunRecord, fold: RunFold, seed: int, thread_count: int) -> None:
        """Train with `record.options`, and store the results, the curve and the series in `record`."""

    @abstractmethod
    def check_run(self, record: RunRecord, fold: RunFold, seed: int) -> int:
        """Like `execute_run`, for as few iterations as possible. Return the bytes that a whole run needs."""

    @abstractmethod
    def refit_model(self, seed: int, fold_index: int, options: Mapping[str, Any]) -> Any:
        """Repeat a run with its tuned `options`. Return an estimator for the data set's own inputs and labels."""


class _NetworkRows(NamedTuple):
    prepared: PreparedRows
    scaled_inputs: Array  # The training rows, including any that are held out for validation, then the test rows.


class NetworkRunConfig(RunConfig):
    """A solver. Its runs take the same steps as `MLPClassifier.fit` or `MLPRegressor.fit`, without an estimator."""

    @property
    @override
    def trains_in_python(self) -> bool:
        return any(isinstance(phase, PythonSolver) for phase in self.learner.get_phases())

    @property
    @override
    def has_small_budget(self) -> bool:
        settings, (row_count, input_count) = self.settings, self.splits.X.shape
        max_iter = settings["max_iter"] or math.inf
        passes = min(settings["max_passes"] or math.inf, _NOMINAL_PASSES_PER_ITERATION * max_iter)
        weight_count = Architecture((input_count, *settings["hidden_layer_sizes"], 1)).size
        return passes * (row_count + _PASS_OVERHEAD_ROWS) * weight_count <= _SMALL_BUDGET_MULTIPLICATIONS

    @override
    def execute_run(self, record: RunRecord, fold: RunFold, seed: int, thread_count: int) -> None:
        parameters = self._parameters
        if record.options:
            parameters = Parameters(parameters | {"solver": self._create_solver(record.options)})
        self._execute_plan(self._plan_run(parameters, fold), record, fold, seed, thread_count)

    @override
    def check_run(self, record: RunRecord, fold: RunFold, seed: int) -> int:
        plan = self._plan_run(Parameters(self._parameters | {"max_iter": 1}), fold)
        self._execute_plan(plan, record, fold, seed, 1)
        return plan.estimate_memory(1)

    @override
    def refit_model(self, seed: int, fold_index: int, options: Mapping[str, Any]) -> Any:
        fold, solver = self.splits.get_fold(seed, fold_index), self._create_solver(options)
        estimator_class = MLPClassifier if self.splits.is_classification else MLPRegressor
        model = estimator_class(**self.settings, solver=solver, split=self._parameters["split"], random_state=seed)
        draws_validation_rows = fold.X_val is None and (model.early_stopping or Needs.VALIDATION in solver.needs)
        y_train, y_val = map(self.splits.decode_labels, (fold.y_train, fold.y_val))
        groups = _get_explicit_groups(fold) if draws_validation_rows else None
        return model.fit(fold.X_train, y_train, fold.X_val, y_val, groups=groups)

    @functools.cached_property
    def _parameters(self) -> Parameters:
        split = "time" if self.splits.splitter.method == "time" else self.splits.split_option
        return validate_parameters({**DEFAULT_PARAMETERS, **self.settings, "solver": self.learner, "split": split})

    @functools.cached_property
    def _problem_settings(self) -> tuple:
        return tuple(self._parameters[name] for name in _PROBLEM_SETTINGS)

    def _create_solver(self, options: Mapping[str, Any]) -> Solver:
        return self.learner.validate().set_params(**options).validate()

    def _plan_run(self, parameters: Parameters, fold: RunFold) -> FitPlan:
        is_classification = self.splits.is_classification
        output_count = len(fold.labels.model_classes) if is_classification else fold.y_train[0].size
        row_count, input_count = fold.X_train.shape
        task = TaskSummary(row_count, input_count, output_count, is_classification, fold.X_val is not None)
        return plan_fit(parameters, task)

    def _execute_plan(self, plan: FitPlan, record: RunRecord, fold: RunFold, seed: int, thread_count: int) -> None:
        plan.check_memory(thread_count)
        rows = self._get_rows(plan, fold, seed)
        scaler, problem, _, constant_target_error = rows.prepared
        init, restart_count = plan.parameters["init"], plan.parameters["n_init"]
        trainers = train_network(
            problem,
            plan.config.solver,
            plan.limits,
            seed,
            restart_count,
            thread_count,
            tracks_diversity=record.key.trial is None,
            initial_weights=None if isinstance(init, str) else scaler.unfold_weights(plan.architecture, init),
        )
        best = trainers[0]
        record.results |= self._score_weights(plan, rows, fold, best.weights, thread_count)
        record.results.update(
            train_loss=float(best.loss),
            passes=sum([trainer.passes for trainer in trainers]),
            seconds=sum([trainer.seconds for trainer in trainers]),
            iterations=best.iteration,
            stop_reason=best.stop_reason.to_string(),
            uses_progress=bool(best.uses_progress),
        )
        if record.key.trial is None:
            # The history covers only the best restart, but all restarts are charged.
            self._store_history(record, best, float(restart_count), constant_target_error)

    def _get_rows(self, plan: FitPlan, fold: RunFold, seed: int) -> _NetworkRows:
        """Return the scaled rows, which the learners with the same network share."""
        validation_seed = seed if plan.needs_validation and fold.X_val is None else None
        key = plan.architecture, plan.config.init, validation_seed, self._problem_settings
        if (rows := fold.cache.get(key)) is None:
            rows = fold.cache[key] = self._prepare_rows(plan, fold, seed)
        return rows

    def _prepare_rows(self, plan: FitPlan, fold: RunFold, seed: int) -> _NetworkRows:
        is_classification, X = self.splits.is_classification, fold.X_train

        def convert_y(y: Array) -> Array:
            if not is_classification:
                return y.reshape(len(y), -1)
            has_all_classes = len(fold.labels.model_classes) == fold.labels.class_count > 1
            return y if has_all_classes else encode_labels(y, find_classes(fold.y_train))

        def create_splitter() -> Splitter:
            strata = y if is_classification else None
            return Splitter.from_data(X, strata, plan.parameters["split"], _get_explicit_groups(fold))

        if not plan.parameters["scale"]:
            for inputs in (X, fold.X_test) if fold.X_val is None else (X, fold.X_test, fold.X_val):
                validate_finite_values(inputs, allow_nan=False)
        y, held_out = convert_y(fold.y_train), None if fold.X_val is None else (fold.X_val, convert_y(fold.y_val))
        prepared = prepare_rows(plan, X, y, held_out, seed, create_splitter)
        return _NetworkRows(prepared, prepared.scaler.inputs.apply(fold.join_inputs()))

    def _score_weights(
        self, plan: FitPlan, rows: _NetworkRows, fold: RunFold, weights: Array, thread_count: int
    ) -> scoring.Scores:
        outputs, _ = predict_outputs(plan.architecture, weights, rows.scaled_inputs, thread_count)
        if self.splits.is_classification:
            is_softmax = plan.architecture.output_activation == "softmax"
            return scoring.score_classifier(outputs, fold.labels, "softmax" if is_softmax else "network")
        target_scaling = rows.prepared.scaler.targets
        with np.errstate(over="ignore", invalid="ignore"):
            predictions = outputs * target_scaling.spread + target_scaling.centre
        return scoring.score_regressor(predictions, fold.y_train, fold.y_test)

    def _store_history(self, record: RunRecord, trainer: Trainer, cost_factor: float, validation_offset: float) -> None:
        history = trainer.get_history_table()
        record.curve = curves.downsample_history(history, self.loss_scale, cost_factor)
        series = trainer.get_series() if trainer.history.series_names else {}
        if not math.isnan(trainer.validation_loss):
            series["validation_loss"] = history[:, _VALIDATION_COLUMNS] + (0, validation_offset)
        for name, points in series.items():
            if len(points := curves.downsample_series(points, cost_factor)):
                record.series[name] = points


class PerceptronRunConfig(RunConfig):
    """A perceptron. It has no loss, so its curve is the number of mistakes per row in each epoch."""

    @override
    def execute_run(self, record: RunRecord, fold: RunFold, seed: int, thread_count: int) -> None:
        self._fit_and_score(self._create_model(seed, record.options), record, fold)

    @override
    def check_run(self, record: RunRecord, fold: RunFold, seed: int) -> int:
        self._fit_and_score(self._create_model(seed, {}).set_params(max_iter=1), record, fold)
        return 0

    @override
    def refit_model(self, seed: int, fold_index: int, options: Mapping[str, Any]) -> Any:
        fold = self.splits.get_fold(seed, fold_index)
        return self._create_model(seed, options).fit(fold.X_train, self.splits.decode_labels(fold.y_train))

    def _create_model(self, seed: int, tuned_options: Mapping[str, Any]) -> Any:
        if not self.splits.is_classification:
            raise UnfitLearnerError("a perceptron is a classifier, and does not support regression.")
        parameters = {name: self.settings[name] for name in PERCEPTRON_SETTINGS}
        # For averaged and voted perceptrons the epoch count is a hyperparameter, and a voted model grows with it.
        if "max_iter" in self.learner.tuning:
            parameters["max_iter"] = parameters["max_iter"] or self.learner.default_epochs
        parameters |= {**self.fixed_options, **tuned_options, "random_state": seed}
        if "max_iter" in tuned_options and self.settings["max_iter"]:  # Tuning must not increase the budget.
            parameters["max_iter"] = min(tuned_options["max_iter"], self.settings["max_iter"])
        return type(self.learner)(**self._learner_options | parameters)

    @functools.cached_property
    def _learner_options(self) -> dict[str, Any]:
        return self.learner.validate().get_params(deep=False)

    def _fit_and_score(self, model: Any, record: RunRecord, fold: RunFold) -> None:
        scores = model.fit(fold.X_train, fold.y_train).decision_function(fold.join_inputs())
        record.results |= scoring.score_classifier(scores.reshape(len(scores), -1), fold.labels, "decision")
        record.results.update(
            passes=float(model.n_passes_),
            seconds=float(model.seconds_),
            iterations=int(model.n_iter_),
            stop_reason=model.stop_reason_,
        )
        history = model._history  # `history_` would build a DataFrame, which takes as long as a short run.
        if model.stop_reason_ in ("max_passes", "max_time"):
            history = history[:-1]  # The last epoch may be partial, which would understate its mistakes per row.
        if len(history) and record.key.trial is None:
            record.curve = curves.downsample_history(history / (1, 1, 1, len(fold.y_train)), 1.0)


class ExternalRunConfig(RunConfig):
    """A scikit-learn estimator. It gets the study's imputation and input scaling, but no budget."""

    @property
    @override
    def trains_in_python(self) -> bool:
        return True

    @override
    def execute_run(self, record: RunRecord, fold: RunFold, seed: int, thread_count: int) -> None:
        with external_fitting.limit_native_threads():
            model, seconds = self._fit_pipeline(fold, seed)
            record.results |= external_fitting.score_pipeline(model, fold, self.splits.classes)
        record.results.update(seconds=seconds, stop_reason="fitted")

    @override
    def check_run(self, record: RunRecord, fold: RunFold, seed: int) -> int:
        external_fitting.check_task(self.learner.estimator, self.splits.is_classification)
        with external_fitting.explain_errors(self.learner.name):
            self.execute_run(record, fold, seed, 1)
        return 0

    @override
    def refit_model(self, seed: int, fold_index: int, options: Mapping[str, Any]) -> Any:
        with external_fitting.limit_native_threads():
            return self._fit_pipeline(self.splits.get_fold(seed, fold_index), seed)[0]

    def _fit_pipeline(self, fold: RunFold, seed: int) -> tuple[Any, float]:
        y = self.splits.decode_labels(fold.y_train)
        return external_fitting.fit_pipeline(self.learner.estimator, fold.X_train, y, self.settings["scale"], seed)


def select_config_class(learner: Learner) -> type[NetworkRunConfig | PerceptronRunConfig | ExternalRunConfig]:
    if isinstance(learner, ExternalEstimator):
        return ExternalRunConfig
    return NetworkRunConfig if isinstance(learner, Solver) else PerceptronRunConfig


def _get_explicit_groups(fold: RunFold) -> Array | None:
    return fold.splitter.groups if fold.splitter.has_explicit_groups else None
