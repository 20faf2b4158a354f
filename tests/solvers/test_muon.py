"""Muon, compared step by step with Optax, and with a NumPy implementation based on the singular values."""

import numpy as np
import pytest

from tests.network.cases import assert_close, make_random_case
from tests.solvers.cases import make_nonlinear_problem
from tests.solvers.stepper import SolverStepper

# Hidden matrices that are tall, wide, square, a column and a row, and a network that has none.
LAYER_SIZES = [(3, 7, 2), (19, 4, 4, 1), (1, 5, 1, 2), (4, 2)]


def run_epochs(spec, network, weights, batch_size, epoch_count=4):
    """Return the weights after the last epoch, and the rows of every mini-batch."""
    stepper, batches = SolverStepper(f"{spec},batch_size={batch_size}", network, weights), []
    for _ in range(epoch_count):
        weights = stepper.step()
        batches += np.split(stepper.state.row_order.copy(), range(batch_size, len(network.X), batch_size))
    return weights, batches


def orthogonalise(X):
    """Apply the Newton-Schulz polynomial to the singular values."""
    U, values, Vt = np.linalg.svd(X / (np.linalg.norm(X) + 1e-7), full_matrices=False)
    for _ in range(5):
        values = 3.4445 * values - 4.7750 * values**3 + 2.0315 * values**5
    return U * values @ Vt


@pytest.mark.parametrize("sizes", LAYER_SIZES)
@pytest.mark.parametrize("decay", [0.0, 0.3])
def test_muon_matches_reference_implementation(sizes, decay):
    network, w = make_nonlinear_problem(40, sizes, alpha=0.1)
    actual, batches = run_epochs(f"muon:weight_decay={decay}", network, w, 16)
    velocity, m, v = np.zeros((3, len(w)))
    for t, rows in enumerate(batches, 1):
        g = network.select_rows(rows).gradient(w)
        velocity, m, v = 0.95 * velocity + 0.05 * g, 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g**2
        update = 0.03 * (m / (1 - 0.9**t) / (np.sqrt(v / (1 - 0.999**t)) + 1e-8) + decay * w)
        for U, X, W in list(zip(*map(network.get_layers, (update, 0.95 * velocity + 0.05 * g, w)), strict=True))[:-1]:
            scale = np.sqrt(max(1, len(W) / (W.shape[1] - 1)))
            U[:, :-1] = 0.02 * (scale * orthogonalise(X[:, :-1]) + decay * W[:, :-1])
        w = w - update
    assert_close(actual, w, 1e-9)


def test_muon_matches_optax():
    """Optax adds bias corrections to the Nesterov term, which the authors do not, so this uses classical momentum."""
    jax, optax = pytest.importorskip("jax"), pytest.importorskip("optax")
    network, w = make_nonlinear_problem(40, (3, 7, 4, 2))
    actual, batches = run_epochs("muon:nesterov=false,adam_rate=0.02", network, w, 16)

    def split_parameters(flat):
        """Return the hidden matrices, and every other array as a vector, which Optax assigns to Adam."""
        matrices, biases = network.split_weights(flat)
        return [*matrices[:-1], matrices[-1].ravel(), *biases]

    with jax.enable_x64(True):
        optimiser = optax.contrib.muon(0.02, nesterov=False)
        state, update = optimiser.init(split_parameters(w)), jax.jit(optimiser.update)
        for rows in batches:
            gradient = split_parameters(network.select_rows(rows).gradient(w))
            changes, state = update(gradient, state, split_parameters(w))
            for layer, matrix, biases in zip(network.get_layers(w), changes[:3], changes[3:], strict=True):
                layer += np.c_[np.reshape(matrix, (-1, len(layer))).T, biases]
    assert_close(actual, w, 1e-4)  # The two add their ε to norms on different scales.


@pytest.mark.parametrize("spec", ["muon:weight_decay=0.5", "adam:weight_decay=0.5"])
def test_decoupled_weight_decay_leaves_frozen_weights_unchanged(spec):
    network, weights = make_random_case(30, (4, 5, 2))
    stepper, is_free = SolverStepper(spec, network, weights), np.arange(network.size) % 3 > 0
    stepper.objective.hold(is_free.astype(float))
    np.testing.assert_array_equal(stepper.run_steps(3)[-1] != weights, is_free)
