"""NumPy, with LAPACK from SciPy."""

from collections.abc import Callable
from functools import partial

import numpy as np
lazy from scipy.linalg import get_blas_funcs, get_lapack_funcs
lazy from scipy.special import expit

from . import eager_training, update_rules
from .eager_network import ArrayBackend
from .problem import Problem, Variants, select_fastest
from .workloads import Workload


def apply_logistic_via_exp(values: np.ndarray) -> None:
    np.negative(values, out=values)
    np.exp(values, out=values)
    values += 1
    np.reciprocal(values, out=values)


def apply_logistic_via_tanh(values: np.ndarray) -> None:
    values *= 0.5
    np.tanh(values, out=values)
    values *= 0.5
    values += 0.5


def apply_logistic_via_expit(values: np.ndarray) -> None:
    expit(values, out=values)


def select_fastest_logistic(dtype: str) -> Callable[[np.ndarray], object]:
    """Time the implementations, because which ones NumPy vectorises depends on the processor and on `dtype`."""
    values = np.random.default_rng(0).normal(0, 2, 10_000).astype(dtype)
    return select_fastest((apply_logistic_via_exp, apply_logistic_via_tanh, apply_logistic_via_expit), values)


def apply_affine(biases: np.ndarray, matrix: np.ndarray, inputs: np.ndarray, out: np.ndarray) -> None:
    np.matmul(matrix, inputs, out=out)
    out += biases


def apply_logistic_derivative(deltas: np.ndarray, activations: np.ndarray) -> None:
    deltas *= activations
    np.subtract(1, activations, out=activations)
    deltas *= activations


def create_optimiser(workload: Workload, weights: np.ndarray) -> Callable[[np.ndarray], None]:
    compute_update = update_rules.UPDATE_FUNCTIONS[workload]
    state = update_rules.create_state(np, workload, weights)

    def apply_gradient(gradient: np.ndarray) -> None:
        nonlocal state, weights
        update, state = compute_update(np, gradient, *state)
        weights += update

    return apply_gradient


def create_backend(dtype: str) -> ArrayBackend:
    posv, trsv = get_lapack_funcs("posv", dtype=dtype), get_blas_funcs("trsv", dtype=dtype)

    def solve_with_scipy(matrix: np.ndarray, vector: np.ndarray) -> np.ndarray | None:
        _, solution, error_code = posv(matrix.T, vector, lower=True, overwrite_a=True)
        return None if error_code else solution

    def solve_with_numpy(matrix: np.ndarray, vector: np.ndarray) -> np.ndarray | None:
        """Factorise in NumPy. SciPy's BLAS has a separate thread pool, which competes with NumPy's once active."""
        try:
            upper = np.linalg.cholesky(matrix).T
        except np.linalg.LinAlgError:
            return None
        return trsv(upper, trsv(upper, vector, trans=1))

    np.seterr(over="ignore")  # The logistic function is still correct if exp overflows to infinity.
    return ArrayBackend(
        module=np,
        from_numpy=np.asarray,
        apply_affine=apply_affine,
        apply_logistic=select_fastest_logistic(dtype),
        apply_logistic_derivative=apply_logistic_derivative,
        fill_uniform=partial(np.random.Generator(np.random.SFC64(0)).random, None, dtype),
        cholesky_solvers={"posv": solve_with_scipy, "cholesky": solve_with_numpy},
        create_optimiser=create_optimiser,
    )


def create_variants(problem: Problem) -> Variants:
    return eager_training.create_variants(create_backend(problem.case.dtype), problem)
