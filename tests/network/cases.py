"""Random reference networks, Hypothesis strategies for them, and the equivalent `Objective`."""

import numpy as np
import pytest
from hypothesis import strategies as st

from nbperc.kernels.random import Random
from nbperc.network.architecture import Architecture
from nbperc.network.initialisation import Initialiser
from nbperc.network.objective import Objective
from nbperc.network.problem import Examples, Problem
from nbperc.network.search import SearchState
from nbperc.network.tile import ErrorSignal
from tests.network.reference import ReferenceNetwork

DIFFERENTIABLE_ACTIVATIONS = ["logistic", "tanh", "relu", "softsign", "identity"]
SQUARED_ERROR_PAIRS = [(output, "squared_error") for output in [*DIFFERENTIABLE_ACTIVATIONS, "softmax"]]
OUTPUT_LOSS_PAIRS = [*SQUARED_ERROR_PAIRS, ("logistic", "log_loss"), ("softmax", "log_loss")]
TOLERANCES = {"float64": 1e-12, "float32": 2e-5}
DEFAULT_SIGNAL = ErrorSignal()

# Small sizes, and sizes on both sides of a register, strip and tile boundary at every vector width.
BOUNDARY_ROW_COUNTS = [boundary + offset for boundary in (48, 96, 192, 384) for offset in (-1, 0, 1)]
ROW_COUNTS = st.integers(1, 26) | st.sampled_from([*BOUNDARY_ROW_COUNTS, 601])
LAYER_SIZES = st.integers(1, 9) | st.sampled_from([12, 15, 16, 17, 33])

parametrize_dtype = pytest.mark.parametrize("dtype", TOLERANCES)


def make_random_case(row_count, sizes, activation="tanh", output="identity", loss="squared_error", alpha=0.0, seed=0):
    """Return a `ReferenceNetwork` and weights for it. All values are exactly representable in float32."""
    generator = np.random.default_rng(seed)
    X, Y = generator.normal(size=(row_count, sizes[0])), generator.uniform(size=(row_count, sizes[-1]))
    if output == "softmax":
        Y = generator.multinomial(4, np.full(sizes[-1], 1 / sizes[-1]), row_count) / 4
    hidden = tuple(sizes[1:-1])
    network = ReferenceNetwork(_round_to_float32(X), _round_to_float32(Y), hidden, activation, output, loss, alpha)
    weights = generator.normal(size=network.size)
    for layer in network.get_layers(weights):
        layer /= np.sqrt(layer.shape[1])
    return network, _round_to_float32(weights)


def _round_to_float32(array):
    return array.astype(np.float32).astype(np.float64)


@st.composite
def generate_cases(
    draw, output, loss, activations=DIFFERENTIABLE_ACTIVATIONS, row_counts=ROW_COUNTS, layer_sizes=LAYER_SIZES
):
    sizes = draw(st.lists(layer_sizes, min_size=2, max_size=5))
    if output == "softmax":
        sizes[-1] = max(sizes[-1], 2)
    alpha, seed = draw(st.sampled_from([0.0, 0.3])), draw(st.integers(0, 1000))
    return make_random_case(draw(row_counts), sizes, draw(st.sampled_from(activations)), output, loss, alpha, seed)


def get_architecture(network):
    return Architecture(network.sizes, network.activation, network.output, network.loss)


def create_objective(
    network, weights, needs, dtype="float64", *, signal=DEFAULT_SIGNAL, threads=1, seed=0, held_out=None
):
    """Return the `Objective` for `network`. Its `draw` is uniform within ±1, and uses `Random(seed)`."""

    def to_examples(source):
        return Examples(np.ascontiguousarray(source.X, dtype), np.ascontiguousarray(source.Y, dtype))

    architecture, training = get_architecture(network), to_examples(network)
    validation = None if held_out is None else to_examples(held_out)
    initialiser = Initialiser(architecture, "uniform", 1.0, training.inputs)
    problem = Problem(architecture, training, validation, initialiser, network.alpha, np.ones(network.sizes[-1]))
    return Objective(problem, SearchState(weights.copy(), Random(seed)), needs, signal, threads)


def get_charged_passes(objective):
    return objective.search.rows_charged / objective.rows


def assert_close(actual, expected, tolerance=1e-12):
    """Assert that |actual − expected| ≤ tolerance·max(0.1, max |expected|). Any NaN fails."""
    scale = max(0.1, np.abs(expected).max())
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * scale, equal_nan=False)
