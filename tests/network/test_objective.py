"""The objective's cost accounting, evaluation cache and argument validation."""

import numpy as np
import pytest

from nbperc.network.needs import Needs
from nbperc.network.objective import BudgetExhausted
from nbperc.training import loop
from tests.network.cases import assert_close, create_objective, get_charged_passes, make_random_case

NETWORK, WEIGHTS = make_random_case(20, (3, 4, 2), alpha=0.3)
SIZE = NETWORK.size
ALL_NEEDS = Needs.GRADIENT | Needs.FITNESS | Needs.ONLINE | Needs.BATCHES | Needs.CURVATURE
CALLS_AND_PASSES = {
    "loss": (lambda objective: objective.loss(WEIGHTS), 1),
    "gradient": (lambda objective: objective.gradient(WEIGHTS, np.empty(SIZE)), 3),
    "fitness": (lambda objective: objective.fitness(np.ones((5, SIZE)), np.empty(5)), 5),
    "epoch": (lambda objective: objective.online_epoch(np.arange(20), 0.1, 0.0, np.zeros(SIZE)), 3),
    "batch": (lambda objective: objective.batch_gradient(WEIGHTS, np.arange(5), np.empty(SIZE)), 0.75),
    "curvature": (lambda objective: objective.curvature(WEIGHTS, np.empty((SIZE, SIZE))), 1 + 2 + 13),
}


@pytest.fixture
def objective():
    return create_objective(NETWORK, WEIGHTS, ALL_NEEDS)


@pytest.mark.parametrize(("call", "expected_passes"), CALLS_AND_PASSES.values(), ids=CALLS_AND_PASSES)
def test_call_charges_its_cost_and_raises_when_over_budget(objective, call, expected_passes):
    objective.row_budget = int(expected_passes * 20) - 1
    with pytest.raises(BudgetExhausted):
        call(objective)
    assert get_charged_passes(objective) == 0
    np.testing.assert_array_equal(objective.weights, WEIGHTS)
    objective.row_budget += 1
    call(objective)
    assert get_charged_passes(objective) == expected_passes


def test_only_last_evaluation_is_cached(objective):
    gradient, perturbed = np.empty(SIZE), WEIGHTS.copy()
    perturbed[-1] = np.nextafter(perturbed[-1], 9)
    for point, expected_passes in (WEIGHTS, 3), (WEIGHTS, 3), (perturbed, 6), (WEIGHTS, 9):
        objective.gradient(point, gradient)
        objective.loss(point)
        assert get_charged_passes(objective) == expected_passes


def test_uncharged_evaluation_is_charged_when_solver_requests_it(objective):
    gradient = np.empty(SIZE)
    objective.gradient(2 * WEIGHTS, gradient)
    objective.weights = WEIGHTS
    loop.observe_weights(loop.LoopConfig(loop.TrainingProgress(WEIGHTS), objective), objective, False)
    assert objective.search.cached_passes == 3
    assert get_charged_passes(objective) == 3
    objective.gradient(WEIGHTS, gradient)
    assert get_charged_passes(objective) == 6
    assert_close(gradient, NETWORK.gradient(WEIGHTS))


def test_frozen_weights_have_zero_gradient_and_curvature(objective):
    free_mask = (np.arange(SIZE) % 3 > 0).astype(float)
    gradient, matrix = np.empty(SIZE), np.empty((SIZE, SIZE))
    objective.gradient(WEIGHTS, gradient)
    objective.hold(free_mask)
    objective.gradient(WEIGHTS, gradient)
    objective.curvature(WEIGHTS, matrix)
    J = NETWORK.jacobian(WEIGHTS) * free_mask
    assert_close(gradient, NETWORK.gradient(WEIGHTS) * free_mask)
    assert_close(np.tril(matrix), np.tril(J.T @ J / 20 + np.diag(NETWORK.decay)))


def test_validation_loss_excludes_weight_decay():
    validation = make_random_case(37, (3, 4, 2), seed=1)[0]
    objective = create_objective(NETWORK, WEIGHTS, Needs.GRADIENT, held_out=validation)
    assert_close(objective.compute_validation_loss(WEIGHTS), validation.compute_reported_loss(WEIGHTS))


def test_invalid_array_raises_error_that_names_parameter_and_shape(objective):
    with pytest.raises(ValueError, match="gradient has the wrong length: expected 26, got 25"):
        objective.gradient(WEIGHTS, np.empty(SIZE - 1))
    with pytest.raises(ValueError, match=r"members has the wrong shape: expected \(2, 26\), got \(2, 27\)"):
        objective.fitness(np.ones((2, SIZE + 1)), np.empty(2))
    with pytest.raises(ValueError, match="weights must be a C-contiguous array of length 26"):
        objective.loss(np.ones(2 * SIZE)[::2])


@pytest.mark.parametrize("rows", [[20], [-1], []], ids=str)
def test_invalid_row_indices_raise_index_error(objective, rows):
    with pytest.raises(IndexError):
        objective.online_epoch(np.array(rows, np.int64), 0.1, 0.0, np.zeros(SIZE))
    with pytest.raises(IndexError):
        objective.batch_gradient(WEIGHTS, np.array(rows, np.int64), np.zeros(SIZE))


@pytest.mark.parametrize("needs", [Needs(0), Needs.ONLINE, Needs.MOMENTS], ids=str)
def test_undeclared_gradient_raises_before_tasks_are_submitted(needs):
    """Worker threads would otherwise write partial sums to buffers that were not allocated."""
    network, weights = make_random_case(3000, (9, 20, 1))
    objective = create_objective(network, weights, needs, threads=2)
    objective.scheduler.active_thread_count = 2
    with pytest.raises(RuntimeError, match="`needs` does not list"):
        objective.gradient(weights, np.empty(network.size))
    assert objective.sum_rows.struct.try_claim_task() == 0
