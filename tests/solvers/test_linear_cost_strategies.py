"""CR-FM-NES and sep-CMA-ES, the evolution strategies whose cost is linear in the number of weights."""

import numpy as np
import pytest

from nbperc.catalog import create_solver
from tests.network.cases import assert_close
from tests.solvers.cases import compute_fitness, make_nonlinear_problem
from tests.solvers.shifted_function import SEED_COUNT, ShiftedEllipsoid, is_same_distribution
from tests.solvers.stepper import SolverStepper

NETWORK, WEIGHTS = make_nonlinear_problem()


@pytest.mark.parametrize(("population", "sigma"), [(None, 0.2), (6, 1.0), (40, 0.001)])
def test_crfmnes_matches_authors_implementation(population, sigma, monkeypatch):
    reference_class = pytest.importorskip("crfmnes.alg").CRFMNES
    stepper = SolverStepper(f"crfmnes:population={population},sigma={sigma}", NETWORK, WEIGHTS)
    state, random, size = stepper.state, stepper.copy_generator(), len(WEIGHTS)
    random.fill_normal(np.empty_like(state.z))
    random.fill_normal(v := np.empty((size, 1)))
    reference = reference_class(
        size, lambda x: NETWORK.value(x[:, 0]), WEIGHTS[:, None].copy(), sigma, state.population, v=v / np.sqrt(size)
    )
    assert state.eta_convergence == pytest.approx(reference.eta_conv_sigma(state.population))
    monkeypatch.setattr(np.random, "randn", lambda *_: state.z.T)
    is_moving = set()
    for _ in range(40):
        stepper.step()
        assert_close(state.members, reference.one_iteration()[0], 1e-8)
        expected = np.hstack([reference.m, reference.D, reference.v, reference.ps, reference.pc]).T
        assert_close([state.mean, state.d, state.v, state.path_s, state.path_c], expected, 1e-8)
        assert state.sigma == pytest.approx(reference.sigma, rel=1e-8)
        is_moving.add(np.linalg.norm(reference.ps) >= reference.chiN)
    assert is_moving == {False, True} or sigma == 1.0


def test_crfmnes_restarts_from_best_member_when_diagonal_is_not_positive():
    stepper = SolverStepper("crfmnes", NETWORK, WEIGHTS)
    stepper.run_steps(5)
    stepper.state.d[3] = -1
    best_weights = stepper.step()
    stepper.step()
    np.testing.assert_array_equal(stepper.state.members[0], best_weights)
    assert_close(stepper.state.d, np.ones(len(WEIGHTS)), 0.5)


@pytest.mark.parametrize("spec", ["crfmnes", "crfmnes:population=7", "cmaes:variant=separable"])
@pytest.mark.parametrize("weight_count", [2, 5, 6])
def test_small_problems_converge(spec, weight_count):
    assert max(ShiftedEllipsoid(np.linspace(2, 3, weight_count)).measure_solver(spec, 3000)) < 1e-10


@pytest.mark.parametrize("population", [None, 30])
def test_separable_cmaes_matches_sepcma_given_the_same_rates(population):
    """The libraries follow different papers for the rates and for σ, so the rates are those of purecma."""
    size = len(WEIGHTS)
    reference = pytest.importorskip("cmaes").SepCMA(WEIGHTS.copy(), 0.5, population_size=population)
    full = pytest.importorskip("cma").purecma.CMAESParameters(size, population)
    reference._weights, reference._mu_eff = np.array(full.weights[: full.mu]), full.mueff
    reference._cc, reference._c_sigma = full.cc, full.cs
    reference._c1, reference._cmu = (size + 2) / 3 * full.c1, (size + 2) / 3 * full.cmu
    stepper = SolverStepper(f"cmaes:variant=separable,sigma=0.5,population={population}", NETWORK, WEIGHTS)
    state = stepper.state
    for _ in range(15):
        reference._sigma, mean = state.sigma, state.mean.copy()
        stepper.step()
        assert_close(state.members, mean + reference._sigma * np.sqrt(reference._C) * state.z)
        reference.tell(list(zip(state.members, compute_fitness(NETWORK, state.members), strict=True)))
        expected = [reference.mean, reference._pc, reference._p_sigma, reference._C]
        assert_close([state.mean, state.path_c, state.path_s, state.covariance[0]], expected, 1e-9)


def test_separable_cmaes_results_match_pycma_on_shifted_function():
    cma, function = pytest.importorskip("cma"), ShiftedEllipsoid(np.linspace(2, 3, 12))
    options = {"CMA_diagonal": True, "CMA_active": False, "maxfevals": 540, "verbose": -9}
    expected = []
    for seed in range(1, SEED_COUNT + 1):
        strategy = cma.CMAEvolutionStrategy(
            np.random.default_rng(seed).uniform(-1, 1, 12), 0.5, options | {"seed": seed}
        )
        expected.append(strategy.optimize(function).best.f)
    assert is_same_distribution(function.measure_solver("cmaes:variant=separable,sigma=0.5", 550), expected)


@pytest.mark.parametrize("spec", ["crfmnes", "cmaes:variant=separable"])
def test_state_is_linear_in_weight_count_and_within_estimate(spec):
    network, weights = make_nonlinear_problem(sizes=(30, 30, 1))
    state = SolverStepper(spec, network, weights).state
    element_count = sum(value.size for value in state.__getstate__().values() if isinstance(value, np.ndarray))
    assert element_count <= create_solver(spec).estimate_state_size(len(weights)) < 150 * len(weights)
