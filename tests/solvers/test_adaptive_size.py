"""Growing and pruning a hidden layer. There is no reference implementation, so these tests check invariants."""

import itertools

import numpy as np
import pytest

from tests.network.cases import assert_close
from tests.solvers.cases import fit_regressor, get_model_weights, make_nonlinear_problem
from tests.solvers.stepper import SolverStepper

# The learning rate is too small to change the weights, so every window is a plateau and only resizing has an effect.
RESIZE_ONLY_SPEC = "adaptive-size:learning_rate=1e-200,window=2"


def get_active_units(network, weights):
    return network.get_layers(weights)[-2].any(axis=1).tolist()


def test_equals_momentum_adaptive_without_growing_or_pruning():
    problem = make_nonlinear_problem()
    fixed_size = SolverStepper("adaptive-size:grow=false,prune=false,window=2", *problem)
    np.testing.assert_array_equal(fixed_size.run_steps(60), SolverStepper("momentum-adaptive", *problem).run_steps(60))


@pytest.mark.parametrize("sizes", [(3, 5, 2), (3, 2, 5, 2)])
def test_growing_preserves_outputs_and_stops_at_configured_size(sizes):
    network, weights = make_nonlinear_problem(sizes=sizes)
    trajectory = SolverStepper(f"{RESIZE_ONLY_SPEC},prune=false", network, weights).run_steps(20)
    unit_counts = [sum(get_active_units(network, w)) for w in trajectory]
    assert [count for count, _ in itertools.groupby(unit_counts)] == [2, 3, 4, 5]
    assert_close(network.outputs(trajectory[-1]), network.outputs(trajectory[0]))


@pytest.mark.parametrize("redundancy", ["constant", "duplicate", "negated"])
def test_pruning_a_redundant_unit_preserves_outputs(redundancy):
    network, weights = make_nonlinear_problem(sizes=(3, 3, 2), activation="logistic")
    hidden_layer = network.get_layers(weights)[0]
    hidden_layer[:] = 2 * np.eye(3, 4)
    redundant_units = {"constant": [0, 0, 0, 0.8], "duplicate": hidden_layer[0], "negated": -hidden_layer[0]}
    hidden_layer[2] = redundant_units[redundancy]
    final_weights = SolverStepper(f"{RESIZE_ONLY_SPEC},grow=false", network, weights).run_steps(12)[-1]
    assert sum(get_active_units(network, final_weights)) == 2 and get_active_units(network, final_weights)[1]
    assert_close(network.outputs(final_weights), network.outputs(weights))


def test_pruning_is_rejected_if_it_increases_the_loss():
    network, weights = make_nonlinear_problem(sizes=(3, 3, 2))
    network.Y = network.outputs(weights) + 0.001
    stepper = SolverStepper(f"{RESIZE_ONLY_SPEC},grow=false,max_correlation=0", network, weights)
    assert_close(stepper.run_steps(12)[-1], weights)


def test_newest_unit_is_not_pruned_next():
    network, weights = make_nonlinear_problem(sizes=(3, 4, 2))
    trajectory = SolverStepper(f"{RESIZE_ONLY_SPEC},min_variance=9,max_rise=1e9", network, weights).run_steps(40)
    unit_masks = [
        np.array(unit_mask, int) for unit_mask, _ in itertools.groupby(get_active_units(network, w) for w in trajectory)
    ]
    mask_changes = np.diff(unit_masks, axis=0)
    assert mask_changes.max() == 1 and mask_changes.min() == -1
    assert not any(
        change.max() == 1 and (next_change == -change).all() for change, next_change in itertools.pairwise(mask_changes)
    )


def test_units_are_added_only_on_a_plateau():
    network, weights = make_nonlinear_problem(sizes=(3, 8, 2))
    stepper = SolverStepper("adaptive-size:prune=false,window=10,plateau=0.05,learning_rate=0.1", network, weights)
    trajectory = stepper.run_steps(150)
    losses = [network.value(w) for w in trajectory]
    unit_counts = [sum(get_active_units(network, w)) for w in trajectory]
    assert unit_counts[-1] > 3
    for resize_index in np.flatnonzero(np.diff(unit_counts)):
        previous_resize_index = unit_counts.index(unit_counts[resize_index])
        assert resize_index - previous_resize_index >= 9
        assert losses[resize_index - 9] - losses[resize_index] < 0.05 * losses[previous_resize_index]


def test_inactive_units_have_zero_weights_and_are_excluded_from_layer_sizes():
    network, _ = make_nonlinear_problem(sizes=(3, 30, 2), alpha=0.1)
    model = fit_regressor("adaptive-size", network, max_iter=300)
    active_units = get_active_units(network, get_model_weights(model))
    assert 2 < model.layer_sizes_[1] == sum(active_units) < 30
    assert model.coefs_[1].any(axis=1).tolist() == active_units
