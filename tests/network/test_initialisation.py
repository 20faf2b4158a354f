"""Initial weights, checked against the ranges, norms and bias spacing that define each method."""

import numpy as np
import pytest
from scipy import stats

from nbperc.kernels.random import Random
from nbperc.network.architecture import Architecture
from nbperc.network.initialisation import Initialiser, draw_weights


def draw_layers(method, sizes, X=None, scale=1.0, activation="tanh", output="identity"):
    architecture = Architecture(sizes, activation, output)
    X = np.array([[-1.0], [1.0]]).repeat(sizes[0], axis=1) if X is None else X
    weights = np.empty(architecture.size)
    draw_weights(Initialiser(architecture, method, scale, X), Random(0), weights)
    return architecture.get_layers(weights)


def assert_uniform(layer, bound):
    assert 0.99 * bound < abs(layer).max() <= bound
    assert stats.kstest(layer.ravel(), "uniform", (-bound, 2 * bound)).pvalue > 0.001


def assert_nguyen_widrow(weights, biases, norm):
    np.testing.assert_allclose(np.linalg.norm(weights, axis=1), norm)
    np.testing.assert_allclose(biases, np.linspace(-norm, norm, len(biases)) * np.sign(weights[:, 0]), atol=1e-12)


@pytest.mark.parametrize("scale", [1.0, 0.3])
def test_uniform_and_glorot_are_uniform_within_their_bounds(scale):
    for layer in draw_layers("uniform", (50, 70, 30), scale=scale):
        assert_uniform(layer, scale)
    for layer, fan_sum in zip(draw_layers("glorot", (50, 70, 30), scale=scale), (120, 100), strict=True):
        assert_uniform(layer, scale * np.sqrt(6 / fan_sum))


@pytest.mark.parametrize(("activation", "half_width"), [("tanh", 2), ("logistic", 4)])
def test_nguyen_widrow_scales_first_layer_to_input_ranges(activation, half_width):
    low, high = np.array([0.0, -3.0, 100.0]), np.array([1.0, 9.0, 500.0])
    layer = draw_layers("nguyen-widrow", (3, 7, 1), np.array([low, high]), activation=activation)[0]
    weights, biases = layer[:, :-1] * (high - low) / 2, layer[:, -1] + layer[:, :-1] @ (low + high) / 2
    assert_nguyen_widrow(weights, biases, half_width * 0.7 * 7 ** (1 / 3))


def test_nguyen_widrow_scales_later_layers_to_activation_range():
    layer = draw_layers("nguyen-widrow", (2, 4, 5, 1), activation="logistic")[1]
    assert_nguyen_widrow(layer[:, :-1] / 2, layer[:, -1] + layer[:, :-1].sum(axis=1) / 2, 4 * 0.7 * 5 ** (1 / 4))


def test_nguyen_widrow_gives_constant_input_zero_weights():
    layer = draw_layers("nguyen-widrow", (3, 6, 1), np.array([[5.0, -1, -1], [5.0, 1, 1]]))[0]
    assert not layer[:, 0].any()
    assert_nguyen_widrow(layer[:, 1:-1], layer[:, -1], 2 * 0.7 * 6 ** (1 / 2))


def test_nguyen_widrow_gives_single_unit_zero_bias():
    layer = draw_layers("nguyen-widrow", (3, 1, 1))[0]
    assert layer[0, -1] == 0
    assert np.linalg.norm(layer) == pytest.approx(2 * 0.7)


def test_nguyen_widrow_falls_back_to_uniform_for_unbounded_activation():
    assert_uniform(draw_layers("nguyen-widrow", (50, 70, 1), activation="relu")[0], 1.0)
