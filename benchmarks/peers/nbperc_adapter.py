"""nbperc, through its public API. Each timing covers an entire call, including validation and set-up."""

from dataclasses import replace
from typing import Any

lazy from nbperc import Dataset, MLPRegressor, compare
lazy from nbperc.catalog import create_learner, create_solver
lazy from nbperc.network.search import GRADIENT_PASSES
lazy from nbperc.solvers import Needs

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
from .workloads import WORKLOAD_SPECS, Workload, get_learner_name


def make_network_trainer(problem: Problem, solver: str, max_passes: int | None = None) -> TrainFunction:
    workload = problem.case.workload
    matches_reference = solver == WORKLOAD_SPECS[workload].learner
    passes_per_unit = None  # By default the time is divided by the iterations.
    if workload in workloads.LINE_SEARCH_WORKLOADS or (workload is Workload.BATCH and not matches_reference):
        passes_per_unit = GRADIENT_PASSES
    elif workload in workloads.METAHEURISTIC_WORKLOADS:
        passes_per_unit = workloads.POPULATION_SIZE
    data = [problem.inputs, problem.targets]
    if Needs.VALIDATION in create_solver(solver).needs:
        # Pass explicit validation rows. Holding them out of the training rows would make a pass cheaper.
        data += [array[: len(array) // 6 + 1] for array in data]

    def run_iterations(iterations: int | None) -> TrainingResult:
        model = MLPRegressor(
            **estimators.get_network_params(problem),
            output_activation="identity" if problem.linear_output else "logistic",
            loss="squared_error",
            scale=False,
            solver=solver,
            init=to_sklearn_layout(problem),
            max_iter=iterations,
            max_passes=max_passes,
            target_loss=problem.target_mse,
            tol=None,
            early_stopping=False,
            dtype=problem.case.dtype,
            random_state=0,
        ).fit(*data)
        return TrainingResult(
            model.n_iter_,
            from_sklearn_layout(model),
            reported_mse=model.loss_,
            work_units=model.n_passes_ / passes_per_unit if passes_per_unit else None,
            matches_reference=matches_reference,
            training_seconds=model.seconds_,
        )

    return run_iterations


def make_short_fit_trainer(problem: Problem, solver: str) -> TrainFunction:
    train = make_network_trainer(problem, solver)
    return make_repeating_trainer(lambda: train(workloads.SHORT_FIT_EPOCHS))


def make_metaheuristic_trainer(problem: Problem, solver: str) -> TrainFunction:
    """Time whole fits, because the fraction of evaluations that stop early changes during a run."""
    train = make_network_trainer(problem, solver, workloads.METAHEURISTIC_PASSES)

    def run_fits(fit_count: int) -> TrainingResult:
        for _ in range(fit_count):
            result = train(None)
        return replace(result, iterations=fit_count, work_units=fit_count * result.work_units)

    return run_fits


def make_predict_trainer(problem: Problem, solver: str) -> TrainFunction:
    model = MLPRegressor(**estimators.get_network_params(problem), solver=solver, max_iter=1, dtype=problem.case.dtype)
    return estimators.make_predict_trainer(model, problem)


def create_perceptron(learner: str) -> Any:
    return create_learner(learner).set_params(shuffle=False, scale=False, max_iter=workloads.SHORT_FIT_EPOCHS)


def make_perceptron_trainer(problem: Problem, learner: str) -> TrainFunction:
    model, labels = create_perceptron(learner), problem.labels

    def run_epochs(epochs: int) -> TrainingResult:
        model.set_params(max_iter=epochs).fit(problem.inputs, labels)
        # The pocket algorithm makes additional passes over the rows to count its mistakes.
        return TrainingResult(model.n_iter_, work_units=model.n_passes_ if learner == "pocket" else None)

    return run_epochs


def make_perceptron_call_trainer(problem: Problem, learner: str) -> TrainFunction:
    return estimators.make_perceptron_call_trainer(create_perceptron(learner), problem)


def make_compare_trainer(problem: Problem, solver: str) -> TrainFunction:
    options = {"seeds": workloads.COMPARE_SEED_COUNT, "max_iter": workloads.COMPARE_EPOCHS, "dtype": problem.case.dtype}

    def run_study() -> TrainingResult:
        network_params = estimators.get_network_params(problem)
        dataset = Dataset("teacher", problem.inputs, problem.targets, "regression", network_params)
        stop_reasons = set(compare([solver], dataset, **options).runs["stop_reason"])
        if stop_reasons != {"max_iter"}:
            raise RuntimeError(f"every run must stop at max_iter; got stop reasons {stop_reasons}")
        return TrainingResult(1)

    return make_repeating_trainer(run_study)


TRAINER_FACTORIES = {
    **dict.fromkeys(Workload, make_network_trainer),  # The default, which the entries below override.
    **dict.fromkeys(workloads.PERCEPTRON_EPOCH_WORKLOADS, make_perceptron_trainer),
    **dict.fromkeys(workloads.PERCEPTRON_CALL_WORKLOADS, make_perceptron_call_trainer),
    **dict.fromkeys((Workload.PREDICT, Workload.PREDICT_RELU), make_predict_trainer),
    **dict.fromkeys(workloads.METAHEURISTIC_WORKLOADS, make_metaheuristic_trainer),
    Workload.FIT: make_short_fit_trainer,
    Workload.COMPARE: make_compare_trainer,
}


def create_variants(problem: Problem) -> Variants:
    make_trainer = TRAINER_FACTORIES[problem.case.workload]
    return {get_learner_name(learner): make_trainer(problem, learner) for learner in problem.case.learners}
