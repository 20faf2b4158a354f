"""The genetic algorithm, differential evolution, CMA-ES, random search, and refinement by a gradient solver."""

import itertools

import numpy as np
import pytest
from scipy import stats
from scipy.optimize import differential_evolution

from nbperc.kernels.random import Random
from nbperc.solvers import PSO
from nbperc.solvers.genetic import select_by_tournament
from tests.network.cases import assert_close
from tests.solvers.cases import (
    compute_fitness,
    fit_regressor,
    get_model_weights,
    make_nonlinear_problem,
    make_quadratic_problem,
)
from tests.solvers.stepper import SolverStepper, draw_uniform

NETWORK, WEIGHTS = make_nonlinear_problem()
SIGNIFICANCE_LEVEL = 0.001


@pytest.mark.parametrize("tournament_size", [1, 2, 4])
def test_tournament_selection_frequencies_match_rank_probabilities(tournament_size):
    ranks, random = np.array([3.0, 1, 5, 2, 4]), Random(0)
    selection_counts = np.bincount([select_by_tournament(ranks, tournament_size, random) for _ in range(5000)])
    expected_counts = 5000 * ((6 - ranks) ** tournament_size - (5 - ranks) ** tournament_size) / 5**tournament_size
    assert stats.chisquare(selection_counts, expected_counts).pvalue > SIGNIFICANCE_LEVEL


@pytest.mark.parametrize(("blend", "crossover_probability"), [(0.0, 1.0), (0.5, 1.0), (1.0, 1.0), (1.0, 0.5)])
def test_blend_crossover_scales_variance_by_theoretical_factor(blend, crossover_probability):
    stepper = SolverStepper(
        f"ga:population=3000,tournament=1,mutation=0,crossover={crossover_probability},blend={blend}", NETWORK, WEIGHTS
    )
    initial_variance = stepper.state.members.var()
    stepper.step()
    factor = crossover_probability * (1 / 2 + (1 + 2 * blend) ** 2 / 6) + 1 - crossover_probability
    assert stepper.state.members.var() / initial_variance == pytest.approx(factor, rel=0.03)


@pytest.mark.parametrize(("option", "mutation_probability"), [("", 1 / len(WEIGHTS)), ("mutation=0.3", 0.3)])
def test_genes_mutate_independently_with_std_of_a_tenth_of_initial_range(option, mutation_probability):
    stepper = SolverStepper(f"ga:population=3000,{option}", NETWORK, WEIGHTS)
    stepper.state.members[:] = 0
    stepper.step()
    children = stepper.state.members[1:]
    assert np.mean(children != 0) == pytest.approx(mutation_probability, rel=0.06)
    binomial_variance = len(WEIGHTS) * mutation_probability * (1 - mutation_probability)
    assert (children != 0).sum(axis=1).var() == pytest.approx(binomial_variance, rel=0.1)
    assert stats.kstest(children[children != 0], stats.norm(0, 0.2).cdf).pvalue > SIGNIFICANCE_LEVEL


def test_parents_come_from_previous_generation_with_selection_pressure():
    stepper = SolverStepper("ga:population=200,crossover=0,mutation=0", NETWORK, WEIGHTS)
    parents = stepper.state.members[compute_fitness(NETWORK, stepper.state.members).argsort()]
    stepper.step()
    ranks = [np.flatnonzero((parents == child).all(axis=1)).item() for child in stepper.state.members]
    assert np.mean(ranks) == pytest.approx(200 / 3, abs=10)


def test_elites_are_copied_unchanged_with_correct_fitness():
    stepper = SolverStepper("ga:population=6,elites=2,crossover=1,mutation=1", NETWORK, WEIGHTS)
    for _ in range(40):
        elites = stepper.state.members[compute_fitness(NETWORK, stepper.state.members).argsort(kind="stable")[:2]]
        np.testing.assert_array_equal(stepper.step(), elites[0])
        np.testing.assert_array_equal(stepper.state.members[:2], elites)
        assert_close(stepper.state.fitness[:2], compute_fitness(NETWORK, elites))


def test_de_builds_trials_from_three_other_members_and_selects_greedily():
    stepper = SolverStepper("de:population=5,mutation=0.8,crossover=1", NETWORK, WEIGHTS)
    x = stepper.state.members.copy()
    for _ in range(25):
        trials = stepper.state.trials.copy()
        x = np.where((compute_fitness(NETWORK, trials) <= compute_fitness(NETWORK, x))[:, None], trials, x)
        assert_close(stepper.step(), x[compute_fitness(NETWORK, x).argmin()])
        np.testing.assert_array_equal(stepper.state.members, x)
        for i, trial in enumerate(stepper.state.trials):
            donor_triples = itertools.permutations(np.delete(x, i, axis=0), 3)
            assert min(abs(a + 0.8 * (b - c) - trial).max() for a, b, c in donor_triples) < 1e-12


@pytest.mark.parametrize("crossover", [0.0, 0.4])
def test_de_crosses_one_coordinate_always_and_others_with_crossover_probability(crossover):
    stepper = SolverStepper(f"de:population=1000,crossover={crossover}", NETWORK, WEIGHTS)
    stepper.step()
    is_crossed = stepper.state.trials != stepper.state.members
    assert is_crossed.any(axis=1).all() and is_crossed.any(axis=0).all()
    assert is_crossed.sum(axis=1).mean() == pytest.approx(1 + crossover * (len(WEIGHTS) - 1), rel=0.05 * crossover)


def test_de_convergence_matches_scipy():
    network, weights, A, b = make_quadratic_problem(input_count=3)
    optimum = np.linalg.solve(A, b)
    nbperc_losses, scipy_losses = [], []

    def compute_excess_loss(points):
        return np.einsum("ik,ij,jk->k", points - optimum[:, None], A, points - optimum[:, None])

    settings = {"mutation": 0.8, "recombination": 0.9, "updating": "deferred", "polish": False, "vectorized": True}
    for seed in range(20):
        stepper = SolverStepper("de:population=12,mutation=0.8", network, weights, seed)
        initial_members, bounds = stepper.state.members.copy(), [(-99, 99)] * 4
        scipy_result = differential_evolution(
            compute_excess_loss, bounds, (), "rand1bin", 40, tol=0, init=initial_members, seed=seed, **settings
        )
        scipy_losses.append(scipy_result.fun)
        nbperc_losses.append(compute_excess_loss(stepper.run_steps(41)[-1:].T)[0])
    assert stats.mannwhitneyu(nbperc_losses, scipy_losses).pvalue > 0.01


def test_de_defaults_beat_classic_settings_at_10000_passes():
    network, _ = make_nonlinear_problem(sizes=(6, 8, 2))
    default_losses, classic_losses = (
        [fit_regressor(spec, network, max_passes=10_000, random_state=seed).loss_ for seed in range(3)]
        for spec in ("de", "de:population=50,mutation=0.8")
    )
    assert max(default_losses) < min(classic_losses) / 2


@pytest.mark.parametrize(("population", "sigma"), [(None, 0.5), (7, 0.5), (30, 0.001)])
def test_cmaes_matches_purecma_with_cholesky_factor(population, sigma):
    reference = pytest.importorskip("cma").purecma.CMAES(WEIGHTS.tolist(), sigma, population)
    reference.params.lazy_gap_evals = -1
    stepper = SolverStepper(f"cmaes:lazy=false,population={population},sigma={sigma}", NETWORK, WEIGHTS)
    for _ in range(15):
        stepper.step()
        assert len(reference.ask()) == len(stepper.state.members)
        reference.C.invsqrt = np.linalg.inv(np.linalg.cholesky(reference.C)).tolist()
        reference.tell(stepper.state.members.tolist(), compute_fitness(NETWORK, stepper.state.members).tolist())
        state = stepper.state
        assert_close([state.mean, state.path_c, state.path_s], [reference.xmean, reference.pc, reference.ps], 1e-9)
        assert_close(np.tril(state.covariance), np.tril(reference.C), 1e-9)
        assert state.sigma == pytest.approx(reference.sigma, rel=1e-9)


def test_cmaes_sample_covariance_matches_adapted_covariance():
    stepper = SolverStepper("cmaes:population=3000", *make_quadratic_problem(input_count=3)[:2])
    stepper.run_steps(2)
    mean, sigma, lower_triangle = stepper.state.mean.copy(), stepper.state.sigma, np.tril(stepper.state.covariance)
    assert np.linalg.cond(lower_triangle + np.tril(lower_triangle, -1).T) > 3
    stepper.step()
    whitened = np.linalg.solve(np.linalg.cholesky(lower_triangle), (stepper.state.members - mean).T / sigma)
    assert_close(whitened @ whitened.T / 3000, np.eye(4), 0.1)


def test_random_search_returns_best_sample():
    network, weights = make_nonlinear_problem(row_count=500)  # Enough rows for `fitness_below` to exit early.
    samples = [weights, *(2 * draw_uniform(Random(0), 7 * 20 - 1, len(weights)) - 1)]
    expected = [min(samples[: 7 * generation], key=network.value) for generation in (1, 5, 20)]
    assert_close(SolverStepper("random-search:population=7", network, weights).run_steps(20)[[0, 4, 19]], expected)


@pytest.mark.parametrize("search", ["pso", "ga", "de", "cmaes", "random-search"])
@pytest.mark.parametrize("refine", ["lm", "rprop"])
def test_refine_equals_search_followed_by_gradient_solver_from_best_member(search, refine):
    search_model = fit_regressor(search, NETWORK, max_iter=6)
    refiner_model = fit_regressor(refine, NETWORK, init=(search_model.coefs_, search_model.intercepts_), max_iter=9)
    hybrid = fit_regressor(f"{search}:refine={refine},generations=6", NETWORK, max_iter=15)
    assert_close(hybrid.history_.loss, [*search_model.history_.loss, *refiner_model.history_.loss[1:]])
    assert hybrid.loss_ == pytest.approx(refiner_model.history_.loss.min())
    assert hybrid.n_passes_ == search_model.n_passes_ + refiner_model.n_passes_


@pytest.mark.parametrize(
    ("options", "equivalent_spec"), [("generations=0", "lm"), ("generations=99,stall_generations=99", "pso")]
)
def test_pso_lm_with_one_phase_disabled_equals_the_other_phase(options, equivalent_spec):
    hybrid = fit_regressor(f"pso-lm:{options}", NETWORK, max_iter=12)
    expected = fit_regressor(equivalent_spec, NETWORK, max_iter=12)
    np.testing.assert_array_equal(get_model_weights(hybrid), get_model_weights(expected))


def test_refiner_starts_after_stall_generations():
    spec = "random-search:refine=gd,generations=999,stall_generations=4"
    history = fit_regressor(spec, NETWORK, max_iter=80).history_
    generation_count = np.sum(np.diff(history.passes) == 40)
    assert history.loss[generation_count - 5] > history.loss[generation_count - 4] == history.loss[generation_count]


def test_best_weights_are_returned_if_refiner_increases_the_loss():
    refined = fit_regressor(PSO(refine="gd:learning_rate=3", generations=30), NETWORK, max_iter=32)
    assert refined.history_.loss.iloc[-1] > refined.loss_ == pytest.approx(refined.history_.loss.min())
