"""Conjugate gradient and quasi-Newton solvers. Line searches differ between libraries, so directions are compared."""

import numpy as np
import pytest
from scipy import optimize
from scipy.sparse.linalg import cg

from nbperc import compare
from nbperc.solvers import Stalled
from tests.network.cases import assert_close, get_charged_passes, make_random_case
from tests.network.reference import ReferenceNetwork
from tests.solvers.cases import fit_regressor, get_model_weights, make_nonlinear_problem, make_quadratic_problem
from tests.solvers.stepper import SolverStepper

CG_VARIANTS = [f"cg:variant={name}" for name in ("fletcher-reeves", "polak-ribiere", "powell-beale")]
WOLFE_C2_BY_SPEC = {
    **dict.fromkeys(CG_VARIANTS, 0.4),
    **dict.fromkeys(["bfgs", "bfgs:variant=ssbroyden"], 0.9),
    "lbfgs": 0.9,
    "oss": 0.9,
}
SMALL_PROBLEM = {"row_count": 40, "sizes": (2, 3, 1)}  # 13 weights, so that a short run has several restarts.


def trace_solver(spec, network, weights, step_count=40):
    """Return the gradient at each iterate, and each step's change in the weights (s) and in the gradient (y)."""
    trajectory = np.vstack([weights, SolverStepper(spec, network, weights).run_steps(step_count)])
    g = np.array([network.gradient(w) for w in trajectory])
    return g, np.diff(trajectory, axis=0), np.diff(g, axis=0)


def assert_same_direction(step, direction):
    assert_close(step / np.linalg.norm(step), direction / np.linalg.norm(direction), 1e-6)


@pytest.mark.parametrize(("spec", "c2"), [*WOLFE_C2_BY_SPEC.items(), ("lbfgs:curvature=0.01", 0.01)])
@pytest.mark.parametrize("weight_scale", [0.1, 1, 5])
def test_every_step_satisfies_strong_wolfe_conditions(spec, c2, weight_scale):
    network, w = make_nonlinear_problem()
    w = weight_scale * w
    stepper = SolverStepper(spec, network, w)
    for next_w in stepper.run_steps(40):
        slope = network.gradient(w) @ (next_w - w)
        assert network.value(next_w) <= network.value(w) + 1e-4 * slope < network.value(w)
        assert abs(network.gradient(next_w) @ (next_w - w)) <= -c2 * slope
        w = next_w


@pytest.mark.parametrize(
    "spec", ["scg", *(f"{variant_spec},curvature=1e-7" for variant_spec in CG_VARIANTS), "bfgs:curvature=1e-7"]
)
def test_iterates_on_quadratic_match_linear_conjugate_gradients(spec):
    network, weights, A, b = make_quadratic_problem()
    expected = []
    cg(A, b, weights, rtol=0, maxiter=6, callback=lambda x: expected.append(x.copy()))
    trajectory = SolverStepper(spec, network, weights).run_steps(6)
    assert_close(trajectory, expected, 1e-4)
    assert_close(trajectory[-1], np.linalg.solve(A, b), 1e-4)


@pytest.mark.parametrize("variant", ["fletcher-reeves", "polak-ribiere"])
def test_cg_directions_match_reference_implementation(variant):
    g, s, y = trace_solver(f"cg:variant={variant}", *make_nonlinear_problem(**SMALL_PROBLEM))
    d, steps_since_restart = -g[0], 0
    for k in range(len(s)):
        assert_same_direction(s[k], d)
        beta = (g[k + 1] @ g[k + 1] if variant == "fletcher-reeves" else max(0, g[k + 1] @ y[k])) / (g[k] @ g[k])
        d, steps_since_restart = beta * d - g[k + 1], steps_since_restart + 1
        if steps_since_restart == 13 or d @ g[k + 1] >= 0:
            d, steps_since_restart = -g[k + 1], 0


def test_powell_beale_directions_match_reference_implementation():
    g, s, y = trace_solver("cg:variant=powell-beale,curvature=0.1", *make_nonlinear_problem(**SMALL_PROBLEM))
    d = -g[0]
    restart_index = None
    three_term_count = 0
    for k in range(len(s)):
        assert_same_direction(s[k], d)
        next_g = g[k + 1]
        if restart_index is None or k - restart_index == 13 or abs(next_g @ g[k]) >= 0.2 * next_g @ next_g:
            restart_index, restart_d, restart_y = k, d, y[k]
            third_term = 0
        else:
            third_term = next_g @ restart_y / (restart_d @ restart_y) * restart_d
            three_term_count += 1
        d = -next_g + next_g @ y[k] / (d @ y[k]) * d + third_term
        if -d @ next_g <= 0.001 * np.linalg.norm(d) * np.linalg.norm(next_g):
            d, restart_index = -next_g, None
    assert three_term_count > 5


def test_bfgs_directions_match_scipy():
    g, s, y = trace_solver("bfgs", *make_nonlinear_problem())
    reference = optimize.BFGS(init_scale=1.0)
    reference.initialize(g.shape[1], "inv_hess")
    for k in range(len(s)):
        assert_same_direction(s[k], -reference.dot(g[k]))
        reference.update(s[k], y[k])


@pytest.mark.parametrize("weight_scale", [0.3, 3])
def test_self_scaled_broyden_matches_reference_implementation(weight_scale):
    """The reference updates B = H⁻¹, whose formula differs from that of H."""
    network, weights = make_nonlinear_problem()
    g, steps, changes = trace_solver("bfgs:variant=ssbroyden", network, weight_scale * weights)
    B, thetas = np.eye(len(weights)), []
    for gradient, s, y in zip(g, steps, changes, strict=False):
        assert_same_direction(s, -np.linalg.solve(B, gradient))
        b, h = s @ B @ s / (y @ s), y @ np.linalg.solve(B, y) / (y @ s)
        a = b * h - 1
        rho = min(1, h * (1 - np.sqrt(a / (1 + a))))
        theta = max((rho - 1) / a, min(1 / rho, (1 - b) / b))
        psi = (1 + a * theta) ** (1 / (1 - len(s)))
        kappa = min(min(1, 1 / b) * psi, 1 + a * theta) if theta <= 0 else min(1, 1 / b) * min(psi, 1 / theta)
        v = y / (y @ s) - B @ s / (s @ B @ s)
        B = kappa * (B - np.outer(B @ s, B @ s) / (s @ B @ s) + theta * (s @ B @ s) * np.outer(v, v))
        B += np.outer(y, y) / (y @ s)
        thetas.append(theta)
    assert min(thetas) < 0 < max(thetas)


def test_self_scaled_broyden_matches_ssbroyden_optimistix():
    jax, package = pytest.importorskip("jax"), pytest.importorskip("ssbroyden_optimistix")
    optimistix = pytest.importorskip("optimistix")
    g, s, _ = trace_solver("bfgs:variant=ssbroyden", *make_nonlinear_problem(), step_count=20)
    with jax.enable_x64(True):
        g, s = jax.numpy.asarray(g), jax.numpy.asarray(s)
        reference = package.SSBroyden(rtol=0, atol=0, use_inverse=True, alpha="geometric", initial_scaling=False)
        info, state = reference.init_hessian(0 * s[0], s[0, 0], g[0])
        update = jax.jit(reference.update_hessian)
        # The first call, for a step of zero, only stores the gradient.
        for gradient, step, next_step in zip(g, [0 * s[0], *s], s, strict=False):
            evaluation = optimistix.FunctionInfo.EvalGrad(info.f, gradient)
            info, state = update(0 * step, step, info, evaluation, state, 1.0)
            assert_same_direction(np.asarray(next_step), -np.asarray(info.hessian_inv.mv(gradient)))


@pytest.mark.parametrize("memory", [1, 3, 10])
def test_lbfgs_directions_match_scipy(memory):
    g, s, y = trace_solver(f"lbfgs:memory={memory}", *make_nonlinear_problem())
    for k in range(1, len(s)):
        # SciPy starts from H = I. Starting from γ·I is equivalent to scaling each y, and the result, by γ.
        gamma = s[k - 1] @ y[k - 1] / (y[k - 1] @ y[k - 1])
        stored_pairs = slice(max(0, k - memory), k)
        inverse_hessian = optimize.LbfgsInvHessProduct(s[stored_pairs], gamma * y[stored_pairs])
        assert_same_direction(s[k], -inverse_hessian.matvec(g[k]))


def test_one_step_secant_directions_match_scipy():
    g, s, y = trace_solver("oss", *make_nonlinear_problem(**SMALL_PROBLEM))
    for k in range(len(s)):
        expected = -optimize.LbfgsInvHessProduct(s[[k - 1]], y[[k - 1]]).matvec(g[k]) if k % 13 else -g[k]
        assert_same_direction(s[k], expected)


@pytest.mark.parametrize("spec", ["bfgs", "lbfgs", "oss"])
def test_newton_direction_is_tried_with_unit_step_first(spec):
    stepper = SolverStepper(spec, *make_nonlinear_problem())
    single_trial_count = 0
    weights = stepper.step()
    for _ in range(20):
        expected = weights + stepper.state.direction
        passes_before = get_charged_passes(stepper.objective)
        weights = stepper.step()
        if get_charged_passes(stepper.objective) == passes_before + 3:
            single_trial_count += 1
            assert_close(weights, expected)
    assert single_trial_count > 5


@pytest.mark.parametrize("spec", [*WOLFE_C2_BY_SPEC, "scg"])
@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-6), ("float32", 3e-3)])
def test_optimum_of_convex_loss_matches_scipy(spec, dtype, tolerance):
    network, weights = make_random_case(60, (4, 1), output="logistic", loss="log_loss", alpha=1.0)
    optimum = optimize.minimize(network.value, weights, jac=network.gradient, tol=1e-12).x
    assert_close(get_model_weights(fit_regressor(spec, network, max_iter=200, dtype=dtype)), optimum, tolerance)


@pytest.mark.parametrize("spec", [*WOLFE_C2_BY_SPEC, "scg", "lm"])
def test_zero_gradient_stalls_without_changing_weights(spec):
    network, weights = make_nonlinear_problem()
    network.Y[:] = weights[:] = 0
    stepper = SolverStepper(spec, network, weights)
    with pytest.raises(Stalled):
        stepper.step()
    assert not stepper.objective.weights.any()


def iter_scg_iterates(network, w, visited_branches, limit_long_steps=False):
    """Yield the accepted iterates of Møller's algorithm, and add each rare branch taken to `visited_branches`."""
    g = network.gradient(w)
    p = -g
    damping, damping_bar = 5e-7, 0.0  # λ and λ̄ in the paper.
    is_accepted = True
    step_count = 0
    while True:
        if is_accepted:
            h = 5e-5 / np.linalg.norm(p)
            delta = p @ (network.gradient(w + h * p) - g) / h
        delta += (damping - damping_bar) * (p @ p)
        if delta <= 0:
            visited_branches.add("indefinite")
            damping_bar = 2 * (damping - delta / (p @ p))
            delta, damping = -delta + damping * (p @ p), damping_bar
        mu, p_dot_p = -p @ g, p @ p
        rho = 2 * delta * (network.value(w) - network.value(w + mu / delta * p)) / mu**2
        is_long_step = np.linalg.norm(mu / delta * p) > np.linalg.norm(w)
        if is_accepted := rho >= (0.25 if is_long_step and limit_long_steps else 0):
            w = w + mu / delta * p
            damping_bar = 0.0
            step_count += 1
            g, previous_g = network.gradient(w), g
            p = -g + (g @ (g - previous_g) / mu * p if step_count % len(w) else 0)
            damping /= 4 if rho >= 0.75 else 1
            yield w
        else:
            visited_branches.add("rejected")
            damping_bar = damping
        if rho < 0.25:
            damping += delta * (1 - rho) / p_dot_p


def test_scg_matches_reference_implementation():
    visited_branches = set()
    network, weights = make_nonlinear_problem(**SMALL_PROBLEM)
    for initial_weights in 0.05 * weights, weights, 4 * weights:
        stepper = SolverStepper("scg", network, initial_weights)
        expected = iter_scg_iterates(network, initial_weights, visited_branches)
        for _ in range(18):
            assert_close(stepper.step(), next(expected), 1e-5)
    assert visited_branches == {"indefinite", "rejected"}


def test_scg_rejects_long_step_that_saturates_mollers_algorithm():
    saturated_count = 0
    for seed in range(150):
        random = np.random.default_rng(seed)
        X = random.normal(size=(60, 3))
        network = ReferenceNetwork(X, (X[:, :1] > 0.4).astype(float), (4,), "logistic", "logistic")
        weights = random.uniform(-1, 1, 21)
        unguarded_weights = next(iter_scg_iterates(network, weights, set()))
        if np.abs(network.gradient(unguarded_weights)).max() < 1e-3 * np.abs(network.gradient(weights)).max():
            saturated_count += 1
            stepper = SolverStepper("scg", network, weights)
            assert_close(stepper.step(), next(iter_scg_iterates(network, weights, set(), limit_long_steps=True)), 1e-3)
            assert network.value(stepper.run_steps(60)[-1]) < 0.02
    assert saturated_count > 0


@pytest.mark.parametrize("dataset", ["cancer", "iris", "wine"])
def test_scg_learns_from_every_seed(dataset):
    runs = compare("scg", dataset, seeds=40, max_passes=400, n_jobs=1).runs
    assert runs["train_mse"].max() < 0.15  # The best constant has 0.22.
