"""The base class of the network classifier and regressor."""

import contextlib
import copy
import math
import operator
import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, DTypeLike
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from nbperc.catalog import create_solver
from nbperc.estimators.config import Parameters, is_auto, validate_cached
from nbperc.estimators.defaults import TaskSummary
from nbperc.estimators.network_scaler import NetworkScaler
from nbperc.estimators.preparation import FitPlan, build_targets, plan_fit, prepare_rows
from nbperc.estimators.trials import TrialRunner
from nbperc.estimators.weight_decay_search import run_trials
from nbperc.kernels.arrays import Array
from nbperc.network.architecture import Architecture
from nbperc.network.initialisation import create_initialiser
from nbperc.network.losses import SQUARED_ERROR
from nbperc.network.prediction import predict_outputs
from nbperc.network.problem import Problem
from nbperc.parallel.prange_scheduler import get_thread_count
from nbperc.preprocessing.input_range import create_unbounded_limits, find_rows_beyond_limits
from nbperc.preprocessing.splitting import Splitter, get_index_times
from nbperc.preprocessing.validation import (
    RestoreOnError,
    resolve_seed,
    to_float_array,
    validate_examples,
    validate_finite_values,
    validate_inputs,
)
from nbperc.solvers import BayesianLM, Solver
from nbperc.training import restarts
from nbperc.training.loop import HISTORY_COLUMNS
from nbperc.training.trainer import Trainer

# A warm start keeps these from the first fit, even if its data would resolve them differently.
_FIXED_ON_WARM_START = "hidden_layer_sizes", "activation", "output_activation", "alpha"
# A model whose outputs have less than this fraction of the targets' variance is treated as constant.
_CONSTANT_MODEL_VARIANCE = 0.01
_UNPREDICTABLE_MESSAGE = (
    "No trial network predicted held-out rows clearly better than a constant, so expect no better from the model. "
    "The inputs may not determine the target, or there may be too few rows. "
    "To fit the training rows regardless, set alpha=0 and early_stopping=False."
)


class NetworkEstimator(BaseEstimator):
    _is_classifier = False
    _architecture: Architecture
    _scaler: NetworkScaler
    _trainers: list[Trainer]  # One per restart, the best first.
    chosen_: dict[str, Any]
    solver_: Solver
    coefs_: list[Array]
    intercepts_: list[Array]

    def __init__(
        self,
        hidden_layer_sizes: Sequence[int] | int | str = "auto",
        activation: str = "auto",
        *,
        output_activation: str = "auto",
        loss: str = "auto",
        alpha: float | str = "auto",
        solver: Solver | str = "auto",
        init: str | tuple[Sequence[ArrayLike], Sequence[ArrayLike]] = "auto",
        init_scale: float = 1.0,
        scale: bool | str = True,
        max_iter: int | None = None,
        max_passes: float | None = None,
        max_time: float | None = None,
        target_loss: float | None = None,
        tol: float | None = 1e-4,
        early_stopping: bool | str = "auto",
        validation_fraction: float = 0.15,
        split: str = "auto",
        n_iter_no_change: int | None = None,
        n_init: int = 1,
        warm_start: bool = False,
        dtype: DTypeLike = "float64",
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: bool = False,
    ) -> None:
        self.hidden_layer_sizes = hidden_layer_sizes
        self.activation = activation
        self.output_activation = output_activation
        self.loss = loss
        self.alpha = alpha
        self.solver = solver
        self.init = init
        self.init_scale = init_scale
        self.scale = scale
        self.max_iter = max_iter
        self.max_passes = max_passes
        self.max_time = max_time
        self.target_loss = target_loss
        self.tol = tol
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.split = split
        self.n_iter_no_change = n_iter_no_change
        self.n_init = n_init
        self.warm_start = warm_start
        self.dtype = dtype
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def set_params(self, **parameters: Any) -> Self:
        """Set parameters as in scikit-learn. `solver__population` also works for a solver given by name."""
        solver = parameters.get("solver", self.solver)
        if isinstance(solver, str) and any(name.startswith("solver__") for name in parameters):
            if is_auto(solver):
                raise ValueError("Name a solver before setting its options: solver is 'auto'.")
            parameters["solver"] = create_solver(solver)
        return super().set_params(**parameters)

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        X_val: ArrayLike | None = None,
        y_val: ArrayLike | None = None,
        *,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Train the network.

        Ctrl-C leaves the model with the weights reached so far. Any other exception leaves it unchanged.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The inputs. NaN is a missing value, unless `scale` is False.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            The class labels or the regression targets.
        X_val, y_val : array-like, optional
            Validation rows. They turn on early stopping when `early_stopping` is "auto".
        groups : array-like of shape (n_samples,), optional
            A label for each row. Rows with the same label stay on one side of the validation split and of each fold.

        Returns
        -------
        self
            The fitted estimator.

        Raises
        ------
        DivergenceError
            If every restart diverges.
        MemoryError
            If the fit would not fit in memory. Nothing has been allocated by then.
        """
        with RestoreOnError(self):
            interrupt = self._fit_network(validate_cached(self.__dict__), X, y, X_val, y_val, groups)
        if interrupt:
            raise interrupt
        return self

    def _fit_network(
        self, parameters: Parameters, X: Any, y: Any, X_val: Any, y_val: Any, groups: Any
    ) -> KeyboardInterrupt | None:
        """Fit, and return the KeyboardInterrupt to re-raise once the partial model is stored."""
        is_warm_start = parameters["warm_start"] and hasattr(self, "coefs_")
        if (X_val is None) != (y_val is None):
            raise ValueError("Pass both X_val and y_val, or neither.")
        times = get_index_times(X)
        X, y = self._validate_data(X, y, reset=not is_warm_start)
        held_out = None if X_val is None else self._validate_data(X_val, y_val, reset=False)
        for inputs in [X] if held_out is None else [X, held_out[0]]:
            validate_finite_values(inputs, allow_nan=bool(parameters["scale"]))

        if is_warm_start:
            is_warm_start = self._update_scaler(X, y, parameters["scale"])
        output_count = len(self.classes_) if self._is_classifier else y.shape[1]
        task = TaskSummary(len(X), X.shape[1], output_count, self._is_classifier, held_out is not None, is_warm_start)
        if is_warm_start:
            kept = {name: self.chosen_[name] for name in _FIXED_ON_WARM_START if is_auto(parameters[name])}
            parameters = Parameters(parameters | kept)
            task = task._replace(prefers_lm=isinstance(self.solver_, BayesianLM))
        else:
            self._seed = resolve_seed(self.random_state)
        plan, thread_count = plan_fit(parameters, task), get_thread_count(parameters["n_jobs"])
        plan.check_memory(thread_count)
        trainers = self._copy_trainers(parameters, plan.architecture) if is_warm_start else []

        def create_splitter() -> Splitter:
            return Splitter.from_data(X, y if self._is_classifier else None, parameters["split"], groups, times)

        scaler = self._scaler if is_warm_start else None
        self._scaler, problem, splitter, constant_target_error = prepare_rows(
            plan, X, y, held_out, self._seed, create_splitter, scaler
        )
        if groups is not None and splitter is None:
            create_splitter()  # Invalid groups are an error, even if no split needs them.
        trials = None
        if splitter and plan.needs_trials:
            trials = TrialRunner(problem, splitter, parameters, self._seed, thread_count)
            plan, problem = _apply_trials(trials, plan)

        init = (self.coefs_, self.intercepts_) if is_warm_start else self.init
        initial_weights = None if isinstance(init, str) else self._scaler.unfold_weights(plan.architecture, init)
        for restart in range(len(trainers), parameters["n_init"]):
            trainers.append(Trainer(problem, self._seed, restart, None if restart else initial_weights))
        limits = trials.charge_cost(trainers[0], plan.limits) if trials else plan.limits
        solver, interrupt = plan.config.solver, None
        try:
            restarts.run_restarts(trainers, problem, solver, limits, thread_count, parameters["verbose"])
        except KeyboardInterrupt as error:
            if all(np.isnan(trainer.value) for trainer in trainers):
                raise
            interrupt = error
        self._trainers = restarts.sort_restarts(trainers, solver, limits, parameters["scale"])
        self._set_fitted_attributes(plan, constant_target_error)
        return interrupt

    def _update_scaler(self, X: Array, y: Array, method: bool | str) -> bool:
        """Rescale the columns that are no longer constant. Return whether the fitted weights are worth resuming."""
        if not self._is_classifier and y.shape[1] != self.n_outputs_:
            return True  # `_copy_trainers` reports the mismatch.
        targets = build_targets(y, self._architecture)
        scaler = self._scaler.update_constant_columns(X, targets, method)
        if scaler is self._scaler:
            return True
        self._scaler = scaler
        # A constant model has weights near 0, where the gradient vanishes, and an `alpha` that was selected on noise.
        outputs, _ = predict_outputs(self._architecture, self._get_weights(), scaler.inputs.fill_missing(X), 1)
        return bool((outputs.var(axis=0) > _CONSTANT_MODEL_VARIANCE * targets.var(axis=0)).any())

    def _copy_trainers(self, parameters: dict, architecture: Architecture) -> list[Trainer]:
        """Return copies of the trainers to resume. There are none after loading or after an edit of the weights."""
        if architecture.sizes != self._architecture.sizes:
            raise ValueError(
                f"warm_start needs the same layer sizes: expected {self._architecture}, got {architecture}."
            )
        if bool(parameters["scale"]) != self._scaler.fills_missing:
            raise ValueError("warm_start keeps the first fit's scaling, so scale cannot be turned on or off.")
        if not self._trainers:
            return []
        trained_weights = self._scaler.fold_weights(architecture, self._trainers[0].weights)
        if not np.array_equal(trained_weights, self._get_weights()):
            return []
        return copy.deepcopy(self._trainers[: parameters["n_init"]])

    def _set_fitted_attributes(self, plan: FitPlan, constant_target_error: float) -> None:
        best, self._architecture = self._trainers[0], plan.architecture
        self._set_weights(self._scaler.fold_weights(plan.architecture, best.weights))
        self.loss_, self.n_iter_, self.stop_reason_ = best.loss, best.iteration, best.stop_reason.to_string()
        best.constant_target_error = constant_target_error
        validation_loss = best.validation_loss + constant_target_error
        self.validation_loss_ = None if math.isnan(validation_loss) else validation_loss
        passes = sum([trainer.passes for trainer in self._trainers])
        self.n_passes_ = int(passes) if passes.is_integer() else passes
        self.seconds_ = sum([trainer.seconds for trainer in self._trainers])
        self.solver_, self.chosen_ = copy.copy(plan.config.solver), dict(plan.chosen_parameters)
        for lazy_attribute in "history_", "layer_sizes_":
            self.__dict__.pop(lazy_attribute, None)

    def _set_weights(self, weights: Array) -> None:
        """Make `coefs_` and `intercepts_` views of one vector, so that `predict` sees edits without copying."""
        self.coefs_, self.intercepts_ = self._architecture.split_weights(weights)
        self._views = [*self.coefs_, *self.intercepts_]

    def _get_weights(self) -> Array:
        """Return the flat weight vector, rebuilt if the user has replaced one of its views."""
        arrays, base = [*self.coefs_, *self.intercepts_], self._views[0].base
        are_views = len(arrays) == len(self._views) and all(map(operator.is_, arrays, self._views, strict=True))
        if are_views and base is not None and base is self._views[-1].base:
            return base
        return self._architecture.join_weights(self.coefs_, self.intercepts_)

    def __setstate__(self, state: dict) -> None:
        super().__setstate__(state)
        if hasattr(self, "_views"):  # Pickling turns each view into a separate array.
            with contextlib.suppress(ValueError):
                self._set_weights(self._architecture.join_weights(self.coefs_, self.intercepts_))

    def outputs(self, X: ArrayLike) -> Array:
        """Compute the values of the output units from `coefs_` and `intercepts_`, in float64.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples, n_outputs_)
        """
        if not hasattr(self, "coefs_"):
            check_is_fitted(self)
        inputs, thread_count = to_float_array(validate_inputs(self, X)), get_thread_count(self.n_jobs)
        architecture, scaling, weights = self._architecture, self._scaler.inputs, self._get_weights()
        centres = scaling.centre if scaling.is_far_from_zero else 0.0
        if scaling.is_far_from_zero:
            weights = weights.copy()
            coefs, intercepts = architecture.split_weights(weights)
            intercepts[0][:] = scaling.unfold_from_layer(coefs[0], intercepts[0])[1]
        limits = scaling.input_range.limits if scaling.input_range else create_unbounded_limits(inputs.shape[1])
        outputs, is_within_limits = predict_outputs(architecture, weights, inputs, thread_count, centres, limits)
        if not is_within_limits:
            rows = find_rows_beyond_limits(inputs, limits)  # Usually few, so only these are examined further.
            flagged = inputs[rows]
            has_missing = np.isnan(flagged).any(axis=1)
            if np.isinf(flagged).any() or (has_missing.any() and not self._scaler.fills_missing):
                validate_finite_values(np.ascontiguousarray(inputs, np.float64), self._scaler.fills_missing)
            imputed = scaling.fill_missing(flagged[has_missing])
            outputs[rows[has_missing]] = predict_outputs(architecture, weights, imputed, thread_count, centres)[0]
            if scaling.input_range:
                scaling.input_range.warn_if_outside(inputs, self, rows)
        return outputs

    @cached_property
    def history_(self) -> pd.DataFrame:
        """The training history. It is built on first access, because that takes as long as a small fit."""
        columns = dict(zip(HISTORY_COLUMNS, self._trainers[0].get_history_table().T, strict=True))
        columns["iteration"] = columns["iteration"].astype(np.int64)
        columns["validation_loss"] += self._trainers[0].constant_target_error
        if self.validation_loss_ is None:
            del columns["validation_loss"]
        return pd.DataFrame(columns | self._trainers[0].history.get_series_columns(), copy=False)

    @cached_property
    def layer_sizes_(self) -> tuple[int, ...]:
        """The numbers of inputs and units that have a nonzero outgoing weight, and the number of outputs."""
        return *(int(np.count_nonzero(coefs.any(axis=1))) for coefs in self.coefs_), self.n_outputs_

    @property
    def loss_curve_(self) -> list[float]:
        is_halved = not self._is_classifier and self._architecture.loss == SQUARED_ERROR.name
        return (self.history_["loss"] * (0.5 if is_halved else 1)).tolist()[1:]

    @property
    def n_layers_(self) -> int:
        return len(self.coefs_) + 1

    @property
    def n_outputs_(self) -> int:
        return len(self.intercepts_[-1])

    def _validate_data(self, X: Any, y: Any, reset: bool) -> tuple[Array, Array]:
        """Return X as contiguous float64, and y as class indices or as a 2-D array of targets."""
        X, y = validate_examples(self, X, y, reset, self._is_classifier)
        return np.ascontiguousarray(X, np.float64), self._convert_y(y, reset)

    def _convert_y(self, y: Array, reset: bool) -> Array:
        raise NotImplementedError

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = bool(self.scale)
        return tags


def _apply_trials(trials: TrialRunner, plan: FitPlan) -> tuple[FitPlan, Problem]:
    """Run the trials, and return the plan and the problem that they select."""
    task = run_trials(trials, plan.config, plan.task)
    if task.is_unpredictable:
        warnings.warn(_UNPREDICTABLE_MESSAGE, stacklevel=4)
    plan, problem = plan_fit(plan.parameters, task), trials.problem
    architecture, config = plan.architecture, plan.config
    initialiser = create_initialiser(architecture, config.init, plan.parameters["init_scale"], problem.training.inputs)
    return plan, replace(problem, architecture=architecture, initialiser=initialiser, alpha=config.alpha)
