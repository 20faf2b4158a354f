"""The functions that time a study in each library's worker process. Their first argument is the worker's executor."""

import math
import time
import warnings

import numpy as np
lazy import joblib
lazy from joblib.externals.loky import get_reusable_executor
lazy from sklearn.base import clone
lazy from sklearn.neural_network import MLPClassifier, MLPRegressor

import nbperc
from benchmarks.measurement import time_call

from . import study_jax, workloads
from .sklearn_adapter import MLP_PARAMS
from .study_problem import SEED_COUNT, StudyProblem
from .worker import CaseExecutor

type StudyTiming = tuple[float, np.ndarray]  # The seconds, and each seed's final training loss.

_CALIBRATION_SECONDS = 0.02
_SKLEARN_SAMPLE_SECONDS = 0.15

_compiled_studies: dict[study_jax.Variant, study_jax.StudyFunction] = {}


def time_nbperc_study(_: CaseExecutor, problem: StudyProblem, core_count: int) -> StudyTiming:
    """Time all of `compare`, from loading the data set to the table of runs. No run stops at a target loss."""
    settings = {"seeds": SEED_COUNT, "max_passes": problem.passes, "target_loss": None, "n_jobs": core_count}
    start_time = time.perf_counter()
    runs = nbperc.compare(problem.learner_spec, problem.dataset_name, **settings).runs
    seconds = time.perf_counter() - start_time
    if (fewest_iterations := runs["iterations"].min()) != problem.iterations:
        raise RuntimeError(f"a run stopped after {fewest_iterations} of {problem.iterations} iterations")
    return seconds, runs["train_loss"].to_numpy()


def compile_jax_studies(
    _: CaseExecutor, problem: StudyProblem, variants: list[study_jax.Variant], core_count: int
) -> None:
    study_jax.configure_jax(core_count)
    _compiled_studies.clear()
    _compiled_studies.update({variant: study_jax.compile_study(problem, variant) for variant in variants})


def estimate_jax_seconds(_: CaseExecutor, variant: study_jax.Variant, iterations: int) -> float:
    """Extrapolate the time of `iterations` from increasingly long runs, less the cost of a run of no iterations."""
    run_study = _compiled_studies[variant]
    fixed_seconds = min(time_call(lambda: run_study(0)) for _ in range(2))
    count = 1
    while True:
        seconds = time_call(lambda: run_study(count)) - fixed_seconds  # noqa: B023
        if seconds > _CALIBRATION_SECONDS or count == iterations:
            return fixed_seconds + seconds * iterations / count
        count = min(4 * count, iterations)


def time_jax_study(_: CaseExecutor, variant: study_jax.Variant, iterations: int) -> StudyTiming:
    start_time = time.perf_counter()
    losses = _compiled_studies[variant](iterations)
    return time.perf_counter() - start_time, losses


def _time_sklearn_fit(model: MLPClassifier | MLPRegressor, X: np.ndarray, y: np.ndarray) -> float:
    with warnings.catch_warnings(action="ignore"):  # The fit stops before convergence by design.
        clone(model).set_params(max_iter=1).fit(X[:: len(X) // 20 + 1], y[:: len(X) // 20 + 1])  # Warm-up.
        return time_call(lambda: model.fit(X, y))


def estimate_sklearn_seconds(_: CaseExecutor, problem: StudyProblem, core_count: int) -> float:
    """Extrapolate a study's time from short fits under joblib, one on each core. A whole study would take minutes."""
    X, Y = problem.inputs[0], problem.targets[0]
    y = Y[:, 0] if Y.shape[1] == 1 else Y.argmax(axis=1) if problem.is_classification else Y
    is_online = problem.learner == "bp"
    parameters = MLP_PARAMS | {
        "hidden_layer_sizes": problem.layer_sizes[1:-1],
        "activation": problem.activation,
        "solver": "sgd",
        "alpha": 0.0,
        "learning_rate_init": workloads.LEARNING_RATE,
        "momentum": workloads.ONLINE_MOMENTUM if is_online else 0.0,
        "batch_size": 1 if is_online else len(X),
    }
    estimator_class = MLPClassifier if problem.is_classification else MLPRegressor

    def time_fits(epochs: int) -> float:
        models = (estimator_class(**parameters, max_iter=epochs, random_state=seed) for seed in range(core_count))
        with joblib.parallel_config("loky", n_jobs=core_count, inner_max_num_threads=1):
            return min(joblib.Parallel()(joblib.delayed(_time_sklearn_fit)(model, X, y) for model in models))

    epochs = 1
    while (seconds := time_fits(epochs)) < _SKLEARN_SAMPLE_SECONDS and epochs < problem.iterations:
        epochs = min(problem.iterations, math.ceil(1.5 * epochs * _SKLEARN_SAMPLE_SECONDS / seconds))
    return seconds * problem.iterations / epochs * math.ceil(SEED_COUNT / core_count)


def stop_joblib_workers(_: CaseExecutor) -> None:
    get_reusable_executor(reuse=True).shutdown(kill_workers=True)
