"""Online backpropagation, compared with a row-by-row NumPy loop."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nbperc.network.needs import Needs
from nbperc.network.online import get_padded_size
from nbperc.network.tile import ErrorSignal
from tests.network.cases import (
    DIFFERENTIABLE_ACTIVATIONS,
    OUTPUT_LOSS_PAIRS,
    TOLERANCES,
    assert_close,
    create_objective,
    generate_cases,
    make_random_case,
    parametrize_dtype,
)


def check_epochs(network, weights, dtype, momentum=0.5, dead_zone=0.0):
    """Run two epochs, to check that momentum persists. The second is shorter, and samples rows with replacement."""
    objective = create_objective(network, weights, Needs.ONLINE, dtype, signal=ErrorSignal(dead_zone=dead_zone))
    generator, row_count = np.random.default_rng(0), len(network.X)
    changes, expected_changes = np.zeros((2, network.size))
    expected_weights = weights
    for order in generator.permutation(row_count), generator.integers(row_count, size=1 + row_count // 3):
        objective.online_epoch(order, 0.01, momentum, changes)
        expected_weights, expected_changes = network.run_online_epoch(
            expected_weights, expected_changes, order, 0.01, momentum, dead_zone
        )
        assert_close(objective.weights, expected_weights, TOLERANCES[dtype])
        assert_close(changes, expected_changes, TOLERANCES[dtype])


@parametrize_dtype
@pytest.mark.parametrize(("output", "loss"), OUTPUT_LOSS_PAIRS)
@settings(max_examples=12)
@given(data=st.data(), momentum=st.sampled_from([0.0, 0.5]), dead_zone=st.sampled_from([0.0, 0.1]))
def test_epochs_match_reference_on_random_shapes(data, output, loss, dtype, momentum, dead_zone):
    check_epochs(*data.draw(generate_cases(output, loss, row_counts=st.integers(1, 12))), dtype, momentum, dead_zone)


@parametrize_dtype
@pytest.mark.parametrize("activation", DIFFERENTIABLE_ACTIVATIONS)
@pytest.mark.parametrize(("output", "loss"), OUTPUT_LOSS_PAIRS)
def test_epochs_match_reference_for_all_activations(activation, output, loss, dtype):
    check_epochs(*make_random_case(7, (3, 5, 9, 3), activation, output, loss, alpha=0.3), dtype)


@parametrize_dtype
@pytest.mark.parametrize(("output", "loss"), [("logistic", "squared_error"), ("softmax", "log_loss")])
@pytest.mark.parametrize("width_in_registers", [1, 2, 3, 4, 5])
def test_epochs_match_reference_for_each_narrow_layout(width_in_registers, output, loss, dtype):
    """One hidden layer of up to four registers, with up to four outputs, has its own code."""
    for padding, output_count in itertools.product((0, 1), range(1 + (output == "softmax"), 6)):
        sizes = 7, width_in_registers * get_padded_size(1, dtype) - padding, output_count
        check_epochs(*make_random_case(5, sizes, "tanh", output, loss, alpha=0.3), dtype)


@parametrize_dtype
@pytest.mark.parametrize("momentum", [0.0, 0.1])
@pytest.mark.parametrize(
    ("row_count", "sizes"),
    [(150, (9, 8, 1)), (4, (2, 2, 1)), (20, (60, 12, 1)), (9, (64, 32, 10)), (5, (131, 67, 35))],
)
def test_epochs_match_reference_on_typical_and_wide_networks(row_count, sizes, momentum, dtype):
    check_epochs(*make_random_case(row_count, sizes, "logistic", "logistic"), dtype, momentum)


@parametrize_dtype
@pytest.mark.parametrize("sizes", [(3, 5, 1), (9, 5, 7, 6)])
def test_diverged_epoch_does_not_affect_next_epoch(sizes, dtype):
    network, weights = make_random_case(5, sizes)
    objective, order = create_objective(network, weights, Needs.ONLINE, dtype), np.arange(5)
    objective.online_epoch(order, np.inf, 0.5, np.zeros(network.size))
    assert np.isnan(objective.weights).any()
    objective.weights = weights
    objective.online_epoch(order, 0.01, 0.5, np.zeros(network.size))
    expected, _ = network.run_online_epoch(weights, np.zeros(network.size), order, 0.01, 0.5, 0.0)
    assert_close(objective.weights, expected, TOLERANCES[dtype])
