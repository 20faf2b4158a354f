"""SciPy's line-search methods, with the faster of two gradients: backpropagation in NumPy, or autodiff in JAX."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
lazy import jax
lazy from scipy.optimize import minimize

from . import eager_training, jax_adapter, numpy_adapter
from .eager_network import GradientEvaluator
from .problem import Problem, TrainingResult, Variants, select_fastest
from .workloads import Workload

# Returns half the sum of squared errors, and its gradient.
type ObjectiveFunction = Callable[[np.ndarray], tuple[float, np.ndarray]]

METHODS = {
    Workload.CG: ("CG", {}),
    Workload.BFGS: ("BFGS", {}),
    Workload.LBFGS: ("L-BFGS-B", {"ftol": 0.0, "maxfun": 10**9}),
}


def evaluate_with_numpy(evaluator: GradientEvaluator, weights: np.ndarray) -> tuple[float, np.ndarray]:
    evaluator.weights[:] = weights
    sse, gradient = evaluator.evaluate_all_blocks(compute_sse=True)
    return sse / 2, np.array(gradient, np.float64)


def make_numpy_objectives(problem: Problem) -> list[ObjectiveFunction]:
    evaluators = eager_training.create_gradient_evaluators(numpy_adapter.create_backend(problem.case.dtype), problem)
    return [partial(evaluate_with_numpy, evaluator) for evaluator in evaluators.values()]


def make_jax_objective(problem: Problem, rows_last: bool) -> ObjectiveFunction:
    jax_adapter.configure_jax(problem)
    compute_sse_and_gradient = jax.jit(partial(jax_adapter.compute_sse_and_gradient, problem, rows_last))
    data = jax_adapter.convert_data(problem, rows_last)

    def evaluate_with_jax(weights: np.ndarray) -> tuple[float, np.ndarray]:
        sse, gradient = compute_sse_and_gradient(weights.astype(problem.case.dtype, copy=False), *data)
        return float(sse) / 2, np.array(gradient, np.float64)

    return evaluate_with_jax


def minimise_objective(problem: Problem, objective: ObjectiveFunction, iterations: int) -> TrainingResult:
    def stop_at_target(intermediate_result: Any) -> None:
        if 2 * intermediate_result.fun <= problem.target_sse:
            raise StopIteration

    method, options = METHODS[problem.case.workload]
    result = minimize(
        objective,
        problem.weights.astype(np.float64),
        jac=True,
        method=method,
        callback=None if problem.target_mse is None else stop_at_target,
        options={"maxiter": iterations, "gtol": 0.0, **options},
    )
    return TrainingResult(result.nit, result.x, 2 * result.fun / problem.targets.size, work_units=result.nfev)


def create_variants(problem: Problem) -> Variants:
    objectives = make_numpy_objectives(problem)
    with suppress(ImportError):  # JAX is optional.
        objectives += [make_jax_objective(problem, rows_last) for rows_last in jax_adapter.LAYOUTS.values()]
    return {"minimize": partial(minimise_objective, problem, select_fastest(objectives, problem.weights))}
