"""Kernels compiled for a shape or for a short strip, compared bit for bit with the generic ones."""

import numpy as np
import pytest

from nbperc import MLPRegressor
from nbperc.jit.processor import get_lane_count
from nbperc.jit.struct import BoundFunction
from nbperc.network.needs import Needs
from nbperc.network.tile import ErrorSignal
from nbperc.training import engine
from tests.network.cases import create_objective, make_random_case

CASES = [
    ((2, 2, 1), "logistic", "logistic", "squared_error", "float64", ErrorSignal()),
    ((3, 4, 3), "tanh", "softmax", "log_loss", "float32", ErrorSignal()),
    ((8, 2, 2, 2), "softsign", "softmax", "squared_error", "float64", ErrorSignal(0.1, 0.05, True)),
    ((5, 2), "relu", "logistic", "log_loss", "float64", ErrorSignal()),
]
parametrize_cases = pytest.mark.parametrize("case", CASES, ids=lambda case: "-".join(map(str, case[0])))


def create_case_objective(case, row_count, needs, held_out_count=0):
    sizes, activation, output, loss, dtype, signal = case
    network, weights = make_random_case(row_count, sizes, activation, output, loss, alpha=0.3)
    held_out = make_random_case(held_out_count, sizes, activation, output, loss)[0] if held_out_count else None
    return create_objective(network, weights, needs, dtype, signal=signal, held_out=held_out)


def descend(objective):
    """Return the weights and the value after some gradient steps, which amplify any difference in rounding."""
    gradient = np.zeros(objective.size)
    for _ in range(20):
        objective.gradient(objective.weights, gradient)
        objective.weights[:] -= 0.5 * gradient
    return [*objective.weights, objective.loss(objective.weights)]


def get_entry_points(objective):
    return objective._network.run_all_passes._words[0], objective.run_epoch._words[0]


@parametrize_cases
@pytest.mark.parametrize("register_count", [1, 2])
def test_short_and_specialised_gradients_equal_generic_ones(case, register_count):
    row_count = register_count * get_lane_count(case[4]) - 1
    # Many validation rows rule out the kernel for a short strip.
    generic = create_case_objective(case, row_count, Needs.GRADIENT, held_out_count=100)
    short, specialised = (create_case_objective(case, row_count, Needs.GRADIENT) for _ in range(2))
    specialised.specialise_kernels(may_compile=True)
    assert len({get_entry_points(objective)[0] for objective in (generic, short, specialised)}) == 3
    assert descend(generic) == descend(short) == descend(specialised)


@parametrize_cases
def test_specialised_epochs_equal_generic_ones(case):
    generic, specialised = (create_case_objective(case, 13, Needs.ONLINE, held_out_count=100) for _ in range(2))
    specialised.specialise_kernels(may_compile=True)
    assert get_entry_points(generic)[1] != get_entry_points(specialised)[1]
    results = []
    for objective in generic, specialised:
        changes = np.zeros(objective.size)
        for order in np.arange(13), np.array([5]), np.array([2, 2, 7]):
            objective.online_epoch(order, 0.1, 0.5, changes)
        results.append([*objective.weights, *changes])
    assert results[0] == results[1]


def test_compiled_kernel_is_selected_without_compiling():
    first, second = (create_case_objective(CASES[0], 3, Needs.ONLINE) for _ in range(2))
    first.specialise_kernels(may_compile=True)
    assert get_entry_points(second) != get_entry_points(first)
    second.specialise_kernels(may_compile=False)
    assert get_entry_points(second) == get_entry_points(first)


@pytest.mark.parametrize(("sizes", "may_compile"), [((1, 3, 1, 2), False), ((20, 30, 5), True)])
def test_uncached_or_large_shape_stays_generic(sizes, may_compile):
    objective = create_case_objective((sizes, *CASES[0][1:]), 3, Needs.ONLINE)
    entry_points = get_entry_points(objective)
    objective.specialise_kernels(may_compile)
    assert get_entry_points(objective) == entry_points


@pytest.mark.parametrize("solver", ["gd", "bp"])
def test_long_fit_switches_kernels_once_without_changing_weights(solver, monkeypatch):
    def fit_weights(max_iter):
        model = MLPRegressor(hidden_layer_sizes=(2,), solver=solver, max_iter=max_iter, tol=None, random_state=0)
        model.set_params(alpha=0.0, early_stopping=False).fit([[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0])
        return [matrix.tolist() for matrix in model.coefs_ + model.intercepts_]

    def specialise_if_allowed(function, may_compile):  # Ignores the cache, so that each engine starts generic.
        requests.append(may_compile)
        return specialise(function, True) if may_compile else function

    requests, specialise = [], BoundFunction.specialise
    monkeypatch.setattr(BoundFunction, "specialise", specialise_if_allowed)
    engine._get_pool.cache_clear()
    expected = fit_weights(5000)
    assert not any(requests)
    monkeypatch.setattr(engine, "_PASSES_BEFORE_SPECIALISING", 10)
    engine._get_pool.cache_clear()
    assert fit_weights(5000) == expected
    assert sum(requests) == 2  # The tile's kernel and the epoch's.
