"""Particle swarm optimisation of the weights (pso) and of the network structure (pso-topology)."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit

from nbperc.solvers.pso import build_neighbourhoods
from tests.network.cases import assert_close
from tests.solvers.cases import compute_fitness, fit_regressor, get_model_weights, make_nonlinear_problem
from tests.solvers.stepper import SolverStepper, draw_uniform

CHI = 0.7298437881283576
NETWORK, WEIGHTS = make_nonlinear_problem()


def test_global_topology_matches_pyswarms(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("logging.config.dictConfig", lambda settings: None)  # pyswarms reconfigures global logging.
    single = pytest.importorskip("pyswarms.single")
    stepper = SolverStepper("pso:population=9", NETWORK, WEIGHTS)
    options, random = {"w": CHI, "c1": 2.05 * CHI, "c2": 2.05 * CHI}, stepper.copy_generator()
    reference = single.GlobalBestPSO(
        9, len(WEIGHTS), options, init_pos=stepper.state.position.copy(), velocity_clamp=(-1, 1)
    )
    reference.swarm.velocity[:] = 0
    monkeypatch.setattr(np.random, "uniform", lambda low, high, shape: draw_uniform(random, *shape))
    _, best_position = reference.optimize(lambda members: compute_fitness(NETWORK, members), 30, verbose=False)
    for positions in reference.pos_history:
        assert_close(stepper.state.position, positions, 1e-10)
        weights = stepper.step()
    assert_close(weights, best_position, 1e-10)


def build_reference_neighbourhoods(topology, particle_count):
    """Return the set of each particle and its neighbours. The von Neumann grid is 3 × 4, for 12 particles."""
    if topology == "von-neumann":
        offsets = [(0, 0), (0, 1), (0, -1), (1, 0), (-1, 0)]
        return [
            {(i // 4 + row_offset) % 3 * 4 + (i + column_offset) % 4 for row_offset, column_offset in offsets}
            for i in range(particle_count)
        ]
    if topology == "ring":
        return [{(i - 1) % particle_count, i, (i + 1) % particle_count} for i in range(particle_count)]
    return [set(range(particle_count))] * particle_count


def apply_reference_bounds(x, v, boundary, random):
    """Return the positions and velocities after applying the bounds ±0.8."""
    is_outside = abs(x) > 0.8
    if boundary == "clip":
        return x.clip(-0.8, 0.8), np.where(is_outside, 0, v)
    if boundary == "redraw":
        x[is_outside] = 1.6 * draw_uniform(random, is_outside.sum()) - 0.8
    while (is_outside := abs(x) > 0.8).any():
        x = np.where(is_outside, (1.6 * np.sign(x) - x) * (1 if boundary == "reflect" else -1), x)
        v = np.where(is_outside & (boundary == "reflect"), -v, v)
    return x, v


@pytest.mark.parametrize(
    ("topology", "boundary"),
    [("ring", None), ("von-neumann", None), *(("global", mode) for mode in ("clip", "reflect", "redraw", "wrap"))],
)
def test_inertia_variant_matches_reference_for_each_topology_and_boundary(topology, boundary):
    bound_options = f"bound=0.8,boundary={boundary}" if boundary else ""
    options = f"variant=inertia,inertia_generations=10,population=12,max_velocity=3,topology={topology},{bound_options}"
    stepper = SolverStepper(f"pso:{options}", NETWORK, WEIGHTS)
    x, random = stepper.state.position.copy(), stepper.copy_generator()
    v, p = 0 * x, x.copy()
    neighbourhoods = build_reference_neighbourhoods(topology, 12)
    for generation in range(16):
        p = np.where((compute_fitness(NETWORK, x) < compute_fitness(NETWORK, p))[:, None], x, p)
        best_fitness = compute_fitness(NETWORK, p)
        g = p[[min(neighbourhood, key=best_fitness.__getitem__) for neighbourhood in neighbourhoods]]
        w = np.interp(generation, [0, 10], [0.9, 0.4])
        r1, r2 = draw_uniform(random, 2, *x.shape)
        v = np.clip(w * v + 2 * r1 * (p - x) + 2 * r2 * (g - x), -3, 3)
        x, v = apply_reference_bounds(x + v, v, boundary, random) if boundary else (x + v, v)
        assert_close(stepper.step(), p[best_fitness.argmin()], 1e-10)
        assert_close([stepper.state.position, stepper.state.velocity], [x, v], 1e-10)


@pytest.mark.parametrize("particle_count", [2, 7, 13, 26, 40, 49])
def test_von_neumann_graph_is_symmetric_and_connected(particle_count):
    adjacency = np.zeros((particle_count, particle_count))
    np.put_along_axis(adjacency, build_neighbourhoods("von-neumann", particle_count), 1, axis=1)
    assert (adjacency == adjacency.T).all() and adjacency.diagonal().all() and adjacency.sum(axis=1).max() <= 5
    assert np.linalg.matrix_power(adjacency, particle_count).all()


def test_ring_of_three_particles_equals_global_topology():
    ring_stepper = SolverStepper("pso:population=3,topology=ring", NETWORK, WEIGHTS)
    global_stepper = SolverStepper("pso:population=3,topology=global", NETWORK, WEIGHTS)
    np.testing.assert_array_equal(ring_stepper.run_steps(30), global_stepper.run_steps(30))


SMALL_NETWORK, SMALL_WEIGHTS = make_nonlinear_problem(30, (3, 3, 1))
VALIDATION_SET = make_nonlinear_problem(20, (3, 3, 1), seed=1)[0]


def make_topology_stepper(options):
    return SolverStepper(f"pso-topology:{options}", SMALL_NETWORK, SMALL_WEIGHTS, held_out=VALIDATION_SET)


def compute_subnetwork_fitness(bits, penalty):
    """Build the subnetwork that `bits` selects, train it for five epochs, and return its penalised validation loss."""
    inputs, units = np.flatnonzero(bits[:3]), np.flatnonzero(bits[3:6])
    hidden, output = SMALL_NETWORK.get_layers(SMALL_WEIGHTS)
    w = np.r_[hidden[units][:, [*inputs, -1]].ravel(), output[0, [*units, -1]]]
    network, validation_set = (
        replace(dataset, X=dataset.X[:, inputs], hidden=(len(units),)) for dataset in (SMALL_NETWORK, VALIDATION_SET)
    )
    step_size, previous_g = np.full(len(w), 0.1), 0 * w
    for _ in range(5):
        g = network.gradient(w)
        step_size *= np.select([g * previous_g > 0, g * previous_g < 0], [1.2, 0.5], 1)
        previous_g = np.where(g * previous_g < 0, 0, g)
        w = w - np.sign(previous_g) * step_size
    return validation_set.value(w) + penalty * np.mean(bits[:6])


def test_mask_fitness_matches_subnetwork_and_swarm_finds_optimal_mask():
    masks = np.array(list(itertools.product((0.0, 1.0), repeat=6)))
    expected = [compute_subnetwork_fitness(bits, 0.01) for bits in masks]
    exhaustive = make_topology_stepper("population=64,epochs=5,size_penalty=0.01")
    exhaustive.state.position[:, :6] = masks
    best_weights = exhaustive.step()
    assert_close(exhaustive.state.fitness, expected)
    stepper = make_topology_stepper("population=8,epochs=5,size_penalty=0.01")
    np.testing.assert_array_equal(stepper.run_steps(40)[-1], best_weights)


@pytest.mark.parametrize(("velocity", "clamped"), [(-1.0, -1.0), (0.5, 0.5), (30.0, 2.0)])
def test_bit_probability_is_sigmoid_of_clamped_velocity(velocity, clamped):
    stepper = make_topology_stepper("population=1000,epochs=1,cognitive=0,social=0,max_velocity=2")
    stepper.state.velocity[:] = velocity
    for _ in range(2):
        stepper.step()
        assert stepper.state.position[:, :6].mean() == pytest.approx(expit(clamped), abs=0.02)


def test_large_size_penalty_prunes_all_units_and_gives_constant_output():
    network, _ = make_nonlinear_problem(40, (12, 12, 1))
    model = fit_regressor("pso-topology:size_penalty=1000,epochs=2", network, max_iter=60)
    assert not get_model_weights(model)[:-1].any()
    assert np.ptp(model.predict(network.X)) == 0


@pytest.mark.parametrize("refine", ["rprop", "quickprop", "adam", "lbfgs", "scg", "lm", "bayesian-lm"])
def test_refiner_keeps_pruned_weights_at_zero(refine):
    network, _ = make_nonlinear_problem(60, (6, 6, 1), alpha=0.01)
    pruned = fit_regressor("pso-topology:size_penalty=0.03", network, max_iter=10)
    refined = fit_regressor(f"pso-topology:size_penalty=0.03,refine={refine}", network, max_iter=200)
    assert pruned.layer_sizes_[0] < 6 and pruned.layer_sizes_[1] < 6
    assert not get_model_weights(refined)[get_model_weights(pruned) == 0].any()
    assert network.value(get_model_weights(refined)) <= network.value(get_model_weights(pruned))


@pytest.mark.parametrize("refine", ["bp", "adaptive-size"])
def test_refiner_that_would_reactivate_pruned_units_is_rejected(refine):
    with pytest.raises(ValueError, match="reactivate pruned units"):
        fit_regressor(f"pso-topology:refine={refine}", SMALL_NETWORK)
