"""The loss and its derivatives, compared with the NumPy reference network and with central differences."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nbperc.jit.index import Index, get_constant
from nbperc.jit.processor import get_lane_count
from nbperc.kernels import transposed_gradient
from nbperc.network.needs import Needs
from nbperc.network.prediction import predict_outputs
from nbperc.network.tile import ErrorSignal
from tests.network.cases import (
    DIFFERENTIABLE_ACTIVATIONS,
    OUTPUT_LOSS_PAIRS,
    SQUARED_ERROR_PAIRS,
    TOLERANCES,
    assert_close,
    create_objective,
    generate_cases,
    get_architecture,
    make_random_case,
    parametrize_dtype,
)
from tests.network.reference import compute_central_differences


def check_gradient(network, weights, dtype):
    objective = create_objective(network, weights, Needs.GRADIENT, dtype)
    gradient = np.full(network.size, np.nan)
    assert_close(objective.loss(weights), network.value(weights), TOLERANCES[dtype])
    assert_close(objective.gradient(weights, gradient), network.value(weights), TOLERANCES[dtype])
    assert_close(gradient, network.gradient(weights), TOLERANCES[dtype])
    assert_close(objective.compute_metrics(weights)[1], network.compute_reported_loss(weights), TOLERANCES[dtype])


def check_curvature(network, weights, dtype):
    objective = create_objective(network, weights, Needs.GRADIENT | Needs.CURVATURE, dtype)
    matrix, J = np.full((network.size, network.size), np.nan), network.jacobian(weights)
    objective.curvature(weights, matrix)
    assert_close(np.tril(matrix), np.tril(J.T @ J / len(network.X) + np.diag(network.decay)), TOLERANCES[dtype])


@parametrize_dtype
@pytest.mark.parametrize(("output", "loss"), OUTPUT_LOSS_PAIRS)
@settings(max_examples=12)
@given(data=st.data())
def test_loss_and_gradient_match_reference(data, output, loss, dtype):
    check_gradient(*data.draw(generate_cases(output, loss)), dtype)


@parametrize_dtype
@pytest.mark.parametrize("row_count", [1, 3, 4, 5, 13, 25, 100])
def test_transposed_gradient_kernel_matches_reference(row_count, dtype):
    """Wide layers on few rows select that kernel. With these sizes, a layer's last two registers overlap."""
    network, weights = make_random_case(row_count, (37, 63, 50, 2))
    counts = map(Index, (50, 64, min(row_count, 25)))
    assert get_constant(transposed_gradient.is_transposed_faster(*counts, get_lane_count(dtype)))
    check_gradient(network, weights, dtype)


@parametrize_dtype
def test_overflow_in_padding_lanes_does_not_affect_next_gradient(dtype):
    network, weights = make_random_case(101, (3, 20, 20, 2), "relu")
    objective = create_objective(network, weights, Needs.GRADIENT, dtype)
    gradient = np.empty(network.size)
    assert not np.isfinite(objective.gradient(1e200 * weights, gradient))
    objective.gradient(weights, gradient)
    assert_close(gradient, network.gradient(weights), TOLERANCES[dtype])


@pytest.mark.parametrize("activation", DIFFERENTIABLE_ACTIVATIONS)
@pytest.mark.parametrize(("output", "loss"), OUTPUT_LOSS_PAIRS)
def test_gradient_matches_central_differences(activation, output, loss):
    network, weights = make_random_case(29, (3, 5, 2, 3), activation, output, loss, alpha=0.3)
    objective = create_objective(network, weights, Needs.GRADIENT)
    gradient = np.empty(network.size)
    objective.gradient(weights, gradient)
    assert_close(gradient, compute_central_differences(objective.loss, weights), 1e-7)
    for dtype in TOLERANCES:
        check_gradient(network, weights, dtype)


@pytest.mark.parametrize(("output", "loss"), SQUARED_ERROR_PAIRS)
def test_reference_jacobian_matches_central_differences(output, loss):
    network, weights = make_random_case(5, (3, 4, 2, 3), "tanh", output, loss)
    expected = compute_central_differences(lambda point: network.errors(point).ravel(), weights)
    assert_close(network.jacobian(weights), expected, 1e-8)


@parametrize_dtype
@pytest.mark.parametrize(("output", "loss"), SQUARED_ERROR_PAIRS)
@settings(max_examples=8)
@given(data=st.data())
def test_curvature_matches_gauss_newton_matrix(data, output, loss, dtype):
    check_curvature(*data.draw(generate_cases(output, loss, layer_sizes=st.integers(1, 7))), dtype)


@parametrize_dtype
@pytest.mark.parametrize(
    ("row_count", "sizes"), [(50, (2, 21, 3)), (26, (37, 3, 1)), (13, (2, 14, 15, 2)), (2500, (4, 3))]
)
def test_curvature_matches_reference_across_multiple_blocks(row_count, sizes, dtype):
    check_curvature(*make_random_case(row_count, sizes), dtype)


@parametrize_dtype
@pytest.mark.parametrize(("row_count", "sizes"), [(5003, (9, 8, 1)), (7, (301, 130, 67)), (1100, (21, 40, 19, 11))])
def test_gradient_matches_reference_on_large_problems(row_count, sizes, dtype):
    check_gradient(*make_random_case(row_count, sizes, alpha=0.3), dtype)


@parametrize_dtype
@pytest.mark.parametrize(("output", "loss"), OUTPUT_LOSS_PAIRS)
@settings(max_examples=6)
@given(data=st.data())
def test_batch_gradient_matches_reference(data, output, loss, dtype):
    network, weights = data.draw(generate_cases(output, loss))
    objective = create_objective(network, weights, Needs.BATCHES, dtype)
    gradient = np.empty(network.size)
    order = np.random.default_rng(0).permutation(len(network.X))
    # The shorter batch runs second, to detect stale rows in the buffers.
    for rows in order, order[: data.draw(st.integers(1, len(order)))]:
        value = objective.batch_gradient(weights, rows, gradient)
        assert_close(value, network.select_rows(rows).value(weights), TOLERANCES[dtype])
        assert_close(gradient, network.select_rows(rows).gradient(weights), TOLERANCES[dtype])


@pytest.mark.parametrize("options", [(0.1, 0.0, False), (0.0, 0.1, False), (0.0, 0.0, True), (0.1, 0.2, True)])
def test_error_signal_changes_gradient_but_not_value(options):
    network, weights = make_random_case(53, (3, 5, 2), "logistic", "logistic")
    network.Y[0] = 2.5, -1.5  # These give errors beyond ±1, where the arctanh transform is clipped.
    objective = create_objective(network, weights, Needs.GRADIENT, signal=ErrorSignal(*options))
    gradient = np.empty(network.size)
    assert_close(objective.gradient(weights, gradient), network.value(weights))
    assert_close(gradient, network.gradient(weights, *options))


@parametrize_dtype
@pytest.mark.parametrize("output", ["logistic", "softmax"])
def test_log_loss_is_not_clipped_for_saturated_outputs(output, dtype):
    network, weights = make_random_case(31, (4, 3), output=output, loss="log_loss")
    assert network.value(4096 * weights) > 1000
    objective = create_objective(network, weights, Needs.GRADIENT, dtype)
    assert_close(objective.loss(4096 * weights), network.value(4096 * weights), TOLERANCES[dtype])


@parametrize_dtype
@pytest.mark.parametrize("activation", [*DIFFERENTIABLE_ACTIVATIONS, "step"])
@pytest.mark.parametrize("invalid_weight", [np.nan, np.inf])
def test_non_finite_weight_gives_non_finite_loss(activation, invalid_weight, dtype):
    network, weights = make_random_case(5, (2, 3, 1), activation, activation)
    weights[0] = invalid_weight
    assert not np.isfinite(create_objective(network, weights, Needs.FITNESS, dtype).loss(weights))


@settings(max_examples=12)
@given(data=st.data(), output=st.sampled_from([*DIFFERENTIABLE_ACTIVATIONS, "step", "softmax"]))
def test_predicted_outputs_match_reference(data, output):
    network, weights = data.draw(generate_cases(output, "squared_error", [*DIFFERENTIABLE_ACTIVATIONS, "step"]))
    assert_close(predict_outputs(get_architecture(network), weights, network.X, 1)[0], network.outputs(weights))


@settings(max_examples=12)
@given(case=generate_cases("identity", "squared_error").filter(lambda case: case[0].hidden))
def test_hidden_moments_match_reference(case):
    network, weights = case
    hidden = np.c_[network.run_forward(weights)[1][-2], np.ones(len(network.X))]
    moments = np.empty((hidden.shape[1], hidden.shape[1]))
    create_objective(network, weights, Needs.GRADIENT | Needs.MOMENTS).compute_hidden_moments(weights, moments)
    assert_close(moments, hidden.T @ hidden / len(hidden))
