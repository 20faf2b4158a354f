"""The first-order solvers, compared step by step with scikit-learn, PyTorch or a NumPy reference implementation."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.neural_network import MLPRegressor

from tests.network.cases import assert_close
from tests.network.reference import ReferenceNetwork, flatten_weights
from tests.solvers.cases import fit_regressor, get_model_weights, make_nonlinear_problem, make_quadratic_problem
from tests.solvers.stepper import SolverStepper


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("alpha", [0.0, 0.5])
@pytest.mark.parametrize(
    ("spec", "batch_size", "rate", "momentum"),
    [
        ("gd", 40, 0.1, 0.0),
        ("momentum", 40, 0.01, 0.9),
        ("momentum:variant=matlab,learning_rate=0.5", 40, 0.05, 0.9),
        ("sgd:shuffle=false,nesterov=false,batch_size=8", 8, 0.03, 0.9),
        ("bp:shuffle=false", 1, 0.1, 0.1),
        ("bp:shuffle=false,learning_rate=0.02,momentum=0.8", 1, 0.02, 0.8),
    ],
)
def test_gradient_descent_matches_scikit_learn(spec, batch_size, rate, momentum, alpha):
    network, weights = make_nonlinear_problem(activation="logistic", alpha=alpha)
    # scikit-learn divides alpha by the batch size, and nbperc by the row count.
    reference = MLPRegressor(
        hidden_layer_sizes=4, activation="logistic", solver="sgd", alpha=alpha * batch_size / 40, max_iter=1
    )
    reference.set_params(batch_size=batch_size, learning_rate_init=rate, momentum=momentum, nesterovs_momentum=False)
    reference.set_params(shuffle=False, warm_start=True, tol=0, n_iter_no_change=10**9).fit(network.X, network.Y)
    reference.coefs_, reference.intercepts_ = network.split_weights(weights)
    reference.set_params(max_iter=8).fit(network.X, network.Y)
    model = fit_regressor(spec, network, init=network.split_weights(weights), max_iter=8)
    assert_close(get_model_weights(model), flatten_weights(reference.coefs_, reference.intercepts_))


def compute_torch_trajectory(network, weights, optimiser_name, epochs, **settings):
    """Return the weights of a logistic network after each epoch (a list of batches), using PyTorch's autograd."""
    torch = pytest.importorskip("torch")
    theta = torch.tensor(weights, requires_grad=True)
    optimiser = getattr(torch.optim, optimiser_name)([theta], **settings)
    trajectory = []
    for batches in epochs:
        for row_indices in batches:
            activations = torch.tensor(network.X[row_indices])
            for layer in network.get_layers(theta):
                activations = torch.sigmoid(activations @ layer[:, :-1].T + layer[:, -1])
            optimiser.zero_grad()
            (((activations - torch.tensor(network.Y[row_indices])) ** 2).sum() / (2 * len(row_indices))).backward()
            optimiser.step()
        trajectory.append(theta.detach().numpy().copy())
    return trajectory


@pytest.mark.parametrize(
    ("spec", "batch_size", "optimiser_name", "settings"),
    [
        ("bp", 1, "SGD", {"lr": 0.1, "momentum": 0.1}),
        ("adam", 200, "Adam", {}),
        ("adam:batch_size=16,learning_rate=0.05,epsilon=0.001", 16, "Adam", {"lr": 0.05, "eps": 0.001}),
        ("adam:batch_size=7,beta_1=0.5,beta_2=0.8", 7, "Adam", {"betas": (0.5, 0.8)}),
        ("adam:batch_size=16,learning_rate=0.05,weight_decay=0.2", 16, "AdamW", {"lr": 0.05, "weight_decay": 0.2}),
        ("sgd", 32, "SGD", {"lr": 0.03, "momentum": 0.9, "nesterov": True}),
        ("sgd:batch_size=7,learning_rate=0.5,momentum=0.6,nesterov=false", 7, "SGD", {"lr": 0.5, "momentum": 0.6}),
    ],
)
def test_shuffled_epochs_match_pytorch(spec, batch_size, optimiser_name, settings):
    network, weights = make_nonlinear_problem(activation="logistic", output="logistic")
    stepper = SolverStepper(spec, network, weights)
    trajectory, orders = [], []
    for _ in range(6):
        trajectory.append(stepper.step())
        orders.append(stepper.state.row_order.tolist())
    assert len(set(map(tuple, orders))) == 6 and all(sorted(order) == list(range(40)) for order in orders)
    epochs = [
        [order[batch_start : batch_start + batch_size] for batch_start in range(0, 40, batch_size)] for order in orders
    ]
    assert_close(trajectory, compute_torch_trajectory(network, weights, optimiser_name, epochs, **settings))


def test_irprop_minus_matches_pytorch():
    network, weights = make_nonlinear_problem(activation="logistic", output="logistic")
    expected = compute_torch_trajectory(
        network, weights, "Rprop", [[np.arange(40)]] * 60, lr=0.1, step_sizes=(1e-6, 50)
    )
    assert_close(SolverStepper("rprop:variant=irprop-", network, weights).run_steps(60), expected)


@pytest.mark.parametrize(("limit_fraction", "converges"), [(0.97, True), (1.03, False)])
def test_momentum_converges_only_below_stability_limit(limit_fraction, converges):
    network, weights, A, b = make_quadratic_problem()
    rate = limit_fraction * 2 * (1 + 0.5) / np.linalg.eigvalsh(A)[-1]
    final_weights = SolverStepper(f"momentum:momentum=0.5,learning_rate={rate}", network, weights).run_steps(300)[-1]
    distance = np.linalg.norm(final_weights - np.linalg.solve(A, b))
    assert distance < 1e-6 if converges else distance > 1e6


@pytest.mark.parametrize(("name", "m"), [("adaptive-rate", 0.0), ("momentum-adaptive", 0.9)])
@pytest.mark.parametrize("rate", [0.5, 30.0])
def test_adaptive_rate_matches_reference_implementation(name, m, rate):
    network, w = make_nonlinear_problem()
    stepper = SolverStepper(f"{name}:learning_rate={rate}", network, w)
    rejection_count = 0
    update = -rate * network.gradient(w)
    for _ in range(80):
        update = m * update - (1 - m) * rate * network.gradient(w)
        ratio = network.value(w + update) / network.value(w)
        if ratio > 1.04:
            rate, rejection_count = 0.7 * rate, rejection_count + 1
            update = -rate * network.gradient(w)
        else:
            w, rate = w + update, rate * (1.05 if ratio < 1 else 1)
        assert_close(stepper.step(), w, 1e-9)
        assert stepper.state.learning_rate == pytest.approx(rate)
    assert 0 < rejection_count < 40


def test_adaptive_rate_without_adaptation_equals_gradient_descent():
    problem = make_nonlinear_problem()
    fixed_rate = SolverStepper("adaptive-rate:learning_rate=0.1,increase=1,decrease=1,max_rise=1e300", *problem)
    assert_close(fixed_rate.run_steps(20), SolverStepper("gd", *problem).run_steps(20))


def test_adaptive_rate_rejects_a_step_that_overflows():
    network, weights = make_nonlinear_problem(activation="identity")
    np.testing.assert_array_equal(SolverStepper("adaptive-rate:learning_rate=1e300", network, weights).step(), weights)


@pytest.mark.parametrize("variant", ["rprop-", "irprop-", "rprop+", "irprop+"])
@pytest.mark.parametrize(("min_step", "max_step"), [(1e-6, 50), (0.02, 0.15)])
def test_rprop_matches_reference_implementation(variant, min_step, max_step):
    network, w = make_nonlinear_problem()
    network.X[:, 1] = 0  # Weights with a gradient of exactly 0 must not change.
    stepper = SolverStepper(f"rprop:variant={variant},min_step={min_step},max_step={max_step}", network, w)
    step_size = np.full(len(w), 0.1)
    previous_g, update = np.zeros((2, len(w)))
    previous_loss, increase_count = np.inf, 0
    for _ in range(60):
        g, loss = network.gradient(w), network.value(w)
        is_same_sign, is_sign_change = g * previous_g > 0, g * previous_g < 0
        step_size = np.select(
            [is_same_sign, is_sign_change],
            [np.minimum(1.2 * step_size, max_step), np.maximum(0.5 * step_size, min_step)],
            step_size,
        )
        descent_update = -np.sign(g) * step_size
        sign_change_updates = {
            "rprop-": descent_update,
            "irprop-": 0,
            "rprop+": -update,
            "irprop+": -update * (loss > previous_loss),
        }
        update = np.where(is_sign_change, sign_change_updates[variant], descent_update)
        previous_g = g if variant == "rprop-" else np.where(is_sign_change, 0, g)
        w = w + update
        increase_count += loss > previous_loss
        previous_loss = loss
        assert_close(stepper.step(), w)
    assert 0 < increase_count < 59 or variant != "irprop+"


def test_rprop_detects_equal_signs_when_gradient_product_underflows():
    network = ReferenceNetwork(np.array([[1e-170], [-1e-170]]), np.array([[1.0], [-1.0]]), hidden=())
    assert_close(SolverStepper("rprop", network, np.zeros(2)).run_steps(3)[:, 0], [0.1, 0.22, 0.364])


def compute_quickprop_update(slope, previous_slope, previous_update, rate, max_growth, threshold):
    """Return one weight's update and the name of the branch that computed it."""
    if abs(previous_update) <= threshold:
        return rate * slope + 0.9 * previous_update, "descent"
    descent_term = rate * slope if np.sign(previous_update) * slope > 0 else 0
    if np.sign(previous_update) * slope > max_growth / (1 + max_growth) * np.sign(previous_update) * previous_slope:
        return max_growth * previous_update + descent_term, "capped"
    return previous_update * slope / (previous_slope - slope) + descent_term, "vertex"


@pytest.mark.parametrize(
    "options",
    [
        "",
        "threshold=0.001,max_growth=2,decay=0.01",
        "split_rate=true,slope_offset=0.1,stretch_errors=true,dead_zone=0.1",
    ],
)
def test_quickprop_matches_reference_implementation(options):
    network, w = make_nonlinear_problem(activation="logistic", output="logistic")
    stepper = SolverStepper(f"quickprop:{options}", network, w)
    update, previous_slope = np.zeros((2, len(w)))
    branches = set()
    max_growth, threshold, decay = (2, 0.001, 0.01) if "threshold" in options else (1.75, 0, 1e-4)
    rates = np.full(len(w), 0.55)
    signal_options = ()
    if "split_rate" in options:
        signal_options = (0.1, 0.1, True)
        for layer in network.get_layers(rates):
            layer /= layer.shape[1]
    for _ in range(15):
        slope = -(network.gradient(w, *signal_options) + decay * w)
        results = [
            compute_quickprop_update(*arguments, max_growth, threshold)
            for arguments in zip(slope, previous_slope, update, rates, strict=True)
        ]
        update, previous_slope = np.array([weight_update for weight_update, _ in results]), slope
        w = w + update
        branches |= {branch for _, branch in results}
        assert_close(stepper.step(), w, 1e-8)
    assert len(branches) == 3


@pytest.mark.parametrize("rate", [1.1, 1.9])
def test_quickprop_reaches_parabola_vertex_and_stays_at_stationary_point(rate):
    network = ReferenceNetwork(np.array([[1.0], [-1.0]]), np.zeros((2, 1)), hidden=())
    trajectory = SolverStepper(f"quickprop:learning_rate={rate},decay=0", network, np.array([0.7, -0.3])).run_steps(2)
    assert_close(trajectory[1], 0)
    stationary = SolverStepper("quickprop", replace(network, hidden=(2,), activation="tanh"), np.zeros(7))
    assert not stationary.run_steps(3).any()
