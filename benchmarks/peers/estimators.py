"""Adapter code that nbperc and scikit-learn share, because their estimators have the same interface."""

from typing import Any

import numpy as np

from .problem import (
    CHECKED_ROW_COUNT,
    Problem,
    TrainFunction,
    TrainingResult,
    make_repeating_trainer,
    to_sklearn_layout,
)
from .workloads import Workload


def get_network_params(problem: Problem) -> dict[str, Any]:
    activation = "relu" if problem.case.workload is Workload.PREDICT_RELU else "logistic"
    return {"hidden_layer_sizes": problem.layer_sizes[1:-1], "activation": activation, "alpha": 0.0}


def make_dummy_inputs(problem: Problem) -> np.ndarray:
    """Return four rows that span the problem's inputs, as a model's training rows would."""
    inputs = np.random.default_rng(0).standard_normal((4, problem.layer_sizes[0])).astype(problem.case.dtype)
    inputs[:2] = problem.inputs.min(axis=0), problem.inputs.max(axis=0)
    return inputs


def set_initial_weights(model: Any, problem: Problem) -> Any:
    """Fit `model` to dummy data, because only a fitted network accepts weights, and then assign the problem's."""
    inputs = make_dummy_inputs(problem)
    model.fit(inputs, inputs[:, [0] * problem.layer_sizes[-1]].squeeze())
    model.coefs_, model.intercepts_ = to_sklearn_layout(problem)
    return model


def make_predict_trainer(model: Any, problem: Problem) -> TrainFunction:
    predict = set_initial_weights(model, problem).predict
    return make_repeating_trainer(lambda: TrainingResult(1, predictions=predict(problem.inputs)[:CHECKED_ROW_COUNT]))


def make_perceptron_call_trainer(model: Any, problem: Problem) -> TrainFunction:
    model.partial_fit(make_dummy_inputs(problem), [0, 1, 0, 1], classes=[0, 1])
    inputs, labels = problem.inputs, problem.labels
    method, arguments = {
        Workload.PREDICT_PERCEPTRON: (model.predict, [inputs]),
        Workload.PARTIAL_FIT: (model.partial_fit, [inputs, labels]),
        Workload.FIT_PERCEPTRON: (model.fit, [inputs, labels]),
    }[problem.case.workload]

    def repeat_calls(call_count: int) -> TrainingResult:
        for _ in range(call_count):
            method(*arguments)
        return TrainingResult(call_count)

    return repeat_calls
