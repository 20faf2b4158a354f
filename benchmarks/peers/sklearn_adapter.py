"""scikit-learn. Its `MLPRegressor` supports only linear outputs, so it does less computation than the others."""

import os
import warnings
from typing import Any

lazy from sklearn.linear_model import Perceptron, SGDClassifier
lazy from sklearn.metrics.pairwise import rbf_kernel
lazy from sklearn.model_selection import ShuffleSplit, cross_validate
lazy from sklearn.neural_network import MLPRegressor
lazy from sklearn.pipeline import make_pipeline
lazy from sklearn.preprocessing import StandardScaler

from . import estimators, workloads
from .problem import (
    Problem,
    TrainFunction,
    TrainingResult,
    Variants,
    from_sklearn_layout,
    make_repeating_trainer,
    to_sklearn_layout,
)
from .workloads import Workload

SGD_PARAMS = {
    Workload.AVERAGED: {"loss": "perceptron", "learning_rate": "constant", "average": True},
    Workload.PA: {"loss": "hinge", "learning_rate": "pa1"},
}
# No momentum, no shuffling and no stopping before `max_iter`.
MLP_PARAMS = {"momentum": 0.0, "nesterovs_momentum": False, "shuffle": False, "n_iter_no_change": 10**9, "tol": 0.0}


def get_solver_params(problem: Problem) -> dict[str, Any]:
    match problem.case.workload:
        case Workload.ADAM:
            return {
                "learning_rate_init": workloads.ADAM_LEARNING_RATE,
                "batch_size": workloads.ADAM_BATCH_SIZE,
                "epsilon": workloads.ADAM_EPSILON,
            }
        case Workload.LBFGS:
            return {"solver": "lbfgs", "max_fun": 10**9}
    learning_rate = problem.case.get_batch_learning_rate(linear_output=True)
    return {"solver": "sgd", "learning_rate_init": learning_rate, "batch_size": len(problem.inputs)}


def create_regressor(problem: Problem, epochs: int = 1) -> MLPRegressor:
    network_params = estimators.get_network_params(problem)
    return MLPRegressor(**network_params, **get_solver_params(problem), **MLP_PARAMS, max_iter=epochs)


def make_network_trainer(problem: Problem) -> TrainFunction:
    model = estimators.set_initial_weights(create_regressor(problem), problem).set_params(warm_start=True)
    objective = model._loss_grad_lbfgs
    gradient_count = 0

    def count_and_evaluate(*arguments: Any) -> Any:
        nonlocal gradient_count
        gradient_count += 1
        return objective(*arguments)

    model._loss_grad_lbfgs = count_and_evaluate  # The model does not report the number of gradient evaluations.

    def run_iterations(iterations: int) -> TrainingResult:
        nonlocal gradient_count
        gradient_count = 0
        model.coefs_, model.intercepts_ = to_sklearn_layout(problem)
        model.max_iter = iterations
        model.fit(problem.inputs, problem.flat_targets)
        return TrainingResult(model.n_iter_, from_sklearn_layout(model), work_units=gradient_count or None)

    return run_iterations


def make_short_fit_trainer(problem: Problem) -> TrainFunction:
    train = make_network_trainer(problem)
    return make_repeating_trainer(lambda: train(workloads.SHORT_FIT_EPOCHS))


def make_predict_trainer(problem: Problem) -> TrainFunction:
    return estimators.make_predict_trainer(create_regressor(problem), problem)


def create_linear_model(workload: Workload, epochs: int) -> Perceptron | SGDClassifier:
    params = {"tol": None, "shuffle": False, "max_iter": epochs, "penalty": None, "eta0": 1.0}
    return SGDClassifier(**params, **SGD_PARAMS[workload]) if workload in SGD_PARAMS else Perceptron(**params)


def make_perceptron_trainer(problem: Problem) -> TrainFunction:
    workload, labels = problem.case.workload, problem.labels

    def run_epochs(epochs: int) -> TrainingResult:
        X = rbf_kernel(problem.inputs) if workload is Workload.KERNEL else problem.inputs
        return TrainingResult(create_linear_model(workload, epochs).fit(X, labels).n_iter_)

    return run_epochs


def make_perceptron_call_trainer(problem: Problem) -> TrainFunction:
    model = create_linear_model(problem.case.workload, workloads.SHORT_FIT_EPOCHS)
    return estimators.make_perceptron_call_trainer(model, problem)


def make_compare_trainer(problem: Problem) -> TrainFunction:
    model = make_pipeline(StandardScaler(), create_regressor(problem, workloads.COMPARE_EPOCHS))
    splitter = ShuffleSplit(workloads.COMPARE_SEED_COUNT, test_size=0.2, random_state=0)
    options = {"cv": splitter, "return_train_score": True, "error_score": "raise"}
    os.environ["PYTHONWARNINGS"] = "ignore"  # Inherited by the worker processes of `cross_validate`.

    def run_cross_validation() -> TrainingResult:
        job_count = int(os.environ["OMP_NUM_THREADS"])
        cross_validate(model, problem.inputs, problem.flat_targets, n_jobs=job_count, **options)
        return TrainingResult(1)

    return make_repeating_trainer(run_cross_validation)


TRAINER_FACTORIES = {
    **dict.fromkeys((Workload.BATCH, Workload.ADAM, Workload.LBFGS), make_network_trainer),
    **dict.fromkeys(workloads.PERCEPTRON_EPOCH_WORKLOADS, make_perceptron_trainer),
    **dict.fromkeys(workloads.PERCEPTRON_CALL_WORKLOADS, make_perceptron_call_trainer),
    **dict.fromkeys((Workload.PREDICT, Workload.PREDICT_RELU), make_predict_trainer),
    Workload.FIT: make_short_fit_trainer,
    Workload.COMPARE: make_compare_trainer,
}


def create_variants(problem: Problem) -> Variants:
    warnings.filterwarnings("ignore", category=UserWarning, module="sklearn")  # Runs stop before convergence by design.
    return {"estimator": TRAINER_FACTORIES[problem.case.workload](problem)}
