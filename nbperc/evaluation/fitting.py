"""Training of one learner on the training subset, and its evaluation on every subset."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone

from nbperc import catalog
from nbperc.errors import ExtrapolationWarning
from nbperc.estimators.mlp import MLPClassifier, MLPRegressor
from nbperc.evaluation import metrics
from nbperc.evaluation.holdout import HoldoutSplit, Subset
from nbperc.evaluation.metrics import SubsetPredictions
from nbperc.solvers.base import Solver
from nbperc.tables.model_inputs import attach_schema
from nbperc.utils.formatting import format_count, format_list

_MAX_ENTRIES_FOR_RESTARTS = 50_000  # Rows × inputs of the training subset.
_DEFAULT_N_INIT = 5
_MIN_N_ITER_NO_CHANGE = 20
_STOP_REASON_DESCRIPTIONS = {
    "validation": "the validation loss stopped decreasing",
    "converged": "the training loss stopped decreasing",
    "stalled": "the learner found no improving step",
    "target": "the target loss was reached",
    "separated": "the classes are separated",
    "max_iter": "the iteration limit was reached (--max-iter)",
    "max_passes": "the pass limit was reached (--passes)",
    "max_time": "the time limit was reached (--max-time)",
}


@dataclass(frozen=True)
class FitResult:
    """A fitted model and its predictions for each subset of `split`. `str` returns the report of `nbperc fit`."""

    model: Any
    predictions: dict[str, SubsetPredictions]
    split: HoldoutSplit
    positive_label: Any = None  # If None, the rates are means over the classes.

    def __str__(self) -> str:
        targets = self.split.schema.targets
        if self.split.is_classification:
            report = metrics.format_classification_report(
                self.predictions, targets[0] if len(targets) == 1 else "class", self.positive_label
            )
        else:
            report = metrics.format_regression_report(self.predictions, targets)
        return "\n".join(
            [_describe_model(self.model), _describe_training(self.model), self.split.description, "", report]
        )


def _describe_model(model: Any) -> str:
    if not hasattr(model, "coefs_"):
        return f"{model.name}, on {format_count(model.n_features_in_, 'input')}."
    units = f" of {model.chosen_['activation']} units" if len(model.coefs_) > 1 else ""
    restarts = f", the best of {model.n_init} starts" if model.n_init > 1 else ""
    return f"{model.chosen_['solver']}, network {'-'.join(map(str, model.layer_sizes_))}{units}{restarts}."


def _describe_training(model: Any) -> str:
    duration = f"{model.seconds_:,.1f} s" if model.seconds_ >= 1 else f"{1000 * model.seconds_:.1f} ms"
    reason = _STOP_REASON_DESCRIPTIONS.get(model.stop_reason_, model.stop_reason_)
    return f"Stopped after {format_count(model.n_iter_, 'iteration')}: {reason}. Training took {duration}."


def resolve_learner(spec: str) -> Any:
    """Return the solver or unfitted perceptron that `spec` names, or the string "auto"."""
    if catalog.expand(spec) != [spec]:
        raise ValueError(f"fit trains one learner, but {spec!r} expands to several. Use `nbperc compare {spec}`.")
    return spec if spec == "auto" else catalog.create_learner(spec)


def fit_and_evaluate(
    learner: Any,
    split: HoldoutSplit,
    parameters: dict[str, Any],
    fallback_parameters: dict[str, Any],
    positive_label: Any = None,
) -> FitResult:
    """Fit the result of `resolve_learner` to the training subset, and predict every subset.

    The estimator must accept all of `parameters`. An entry of `fallback_parameters` applies only if the estimator has
    that parameter and its value is None; `verbose` applies whatever its value.
    """
    model = _create_estimator(learner, split, parameters)
    model_parameters = model.get_params()
    for name, value in fallback_parameters.items():
        if name in model_parameters and (model_parameters[name] is None or name == "verbose"):
            model.set_params(**{name: value})
    training, validation = split.subsets["training"], split.subsets.get("validation")
    if split.is_classification and len(classes := np.unique(training.y)) < 2:
        hint = "They are the earliest rows; --split random mixes them." if split.inner_split == "time" else ""
        raise ValueError(
            f"The training rows have only one class, {format_list(classes)}. {hint or 'Check the --target column.'}"
        )
    if not model.scale:
        _reject_missing_values(split)
    if isinstance(model, MLPClassifier | MLPRegressor):
        if validation and split.is_classification and not (is_known := np.isin(validation.y, classes)).all():
            validation = Subset(validation.X[is_known], validation.y[is_known]) if is_known.any() else None
        model.fit(*training, *validation or (), groups=split.training_groups)
    else:
        model.fit(*training)
    with warnings.catch_warnings(action="ignore", category=ExtrapolationWarning):  # The metrics include such rows.
        predictions = {
            name: _predict_subset(model, subset, split.is_classification) for name, subset in split.subsets.items()
        }
    attach_schema(model, split.schema)
    return FitResult(model, predictions, split, positive_label)


def _create_estimator(learner: Any, split: HoldoutSplit, parameters: dict[str, Any]) -> Any:
    if isinstance(learner, Solver | str):
        defaults = {} if isinstance(learner, str) else _get_network_defaults(learner, split, parameters)
        cls = MLPClassifier if split.is_classification else MLPRegressor
        return cls(solver=learner, split=split.inner_split, **defaults | parameters)
    if not split.is_classification:
        raise ValueError(
            f"{learner.name} is a classifier, but {format_list(split.schema.targets)} was read as a regression target. "
            "Choose a network learner such as lm, or pass --task classification."
        )
    if unknown_names := [name for name in parameters if name not in learner.get_params()]:
        raise ValueError(
            f"{learner.name} has no parameter {unknown_names[0]}; `nbperc list {learner.name}` shows its options."
        )
    return clone(learner).set_params(**parameters).validate()


def _get_network_defaults(solver: Solver, split: HoldoutSplit, parameters: dict[str, Any]) -> dict[str, Any]:
    """Return the estimator parameters whose default in `nbperc fit` differs from the estimator's."""
    defaults: dict[str, Any] = {}
    if solver.has_adaptive_objective:
        # Bayesian regularisation already limits overfitting, and early stopping would end it before it converges.
        defaults["early_stopping"] = False
    has_cost_limit = "max_passes" in parameters or "max_time" in parameters
    is_small = split.subsets["training"].X.size <= _MAX_ENTRIES_FOR_RESTARTS
    if (
        is_small
        and not has_cost_limit
        and "validation" in split.subsets
        and solver.family not in ("population", "python")
    ):
        # The result of one early-stopped run varies widely with the seed, and restarts are cheap on a small table.
        defaults |= {"n_init": _DEFAULT_N_INIT, "n_iter_no_change": max(_MIN_N_ITER_NO_CHANGE, solver.patience)}
    return defaults


def _reject_missing_values(split: HoldoutSplit) -> None:
    for subset_name, subset in split.subsets.items():
        if (has_missing := np.isnan(subset.X).any(axis=0)).any():
            columns = zip(split.schema.inputs, split.schema.feature_slices, strict=True)
            names = format_list(column.name for column, span in columns if has_missing[span].any())
            raise ValueError(
                f"The {subset_name} rows have missing values in {names}, and --scale false disables imputation."
            )


def _predict_subset(model: Any, subset: Subset, is_classification: bool) -> SubsetPredictions:
    if not is_classification:
        return SubsetPredictions(subset.y, model.predict(subset.X))
    scores = model.outputs(subset.X) if hasattr(model, "outputs") else model.decision_function(subset.X)
    return SubsetPredictions(subset.y, model.predict(subset.X), scores.reshape(len(subset.X), -1))
