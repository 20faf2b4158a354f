"""JADE, SHADE, L-SHADE and jSO: each step against a NumPy implementation, and the results against other libraries."""

import numpy as np
import pytest

from tests.network.cases import assert_close
from tests.solvers.cases import compute_fitness, fit_regressor, make_nonlinear_problem
from tests.solvers.shifted_function import SEED_COUNT, ShiftedEllipsoid, is_same_distribution
from tests.solvers.stepper import SolverStepper, draw_uniform

NETWORK, WEIGHTS = make_nonlinear_problem(row_count=300)
FUNCTION = ShiftedEllipsoid(np.linspace(-0.6, 0.6, 6))
BOUND = 1.2


def compute_lehmer_mean(values, weights):
    return np.sum(weights * values**2) / np.sum(weights * values)


def remove_by_swap(items, index):
    items[index] = items[-1]
    items.pop()


class ReferenceSHADE:
    """The four papers' rules, with lists and NumPy. It draws random numbers in the solver's order."""

    def __init__(self, variant, members, random):
        self.variant, self.random, self.initial_count = variant, random, len(members)
        self.x, self.archive, self.successes, self.update_count = list(members.copy()), [], [], 0
        memory_size = {"jade": 1, "shade": 100, "lshade": 6, "jso": 5}[variant]
        self.memory = [(0.3, 0.8) if variant == "jso" else (0.5, 0.5)] * memory_size  # None stands for ⊥.

    def draw_index(self, count, excluded):
        return next(index for index in iter(lambda: self.random.integer(count), None) if index not in excluded)

    def shrink_population_and_archive(self, tau):
        while self.variant in ("lshade", "jso") and len(self.x) > round(self.initial_count * (1 - tau) + 4 * tau):
            remove_by_swap(self.x, compute_fitness(NETWORK, self.x).argmax())
        while len(self.archive) > round((2.6 if self.variant == "lshade" else 1) * len(self.x)):
            remove_by_swap(self.archive, self.random.integer(len(self.archive)))

    def create_trial(self, i, ranking, tau):
        x, random, is_jso = self.x, self.random, self.variant == "jso"
        mean_f, mean_cr = [*self.memory[:-1], (0.9, 0.9) if is_jso else self.memory[-1]][
            random.integer(len(self.memory))
        ]
        cr, f = 0.0 if mean_cr is None else np.clip(mean_cr + 0.1 * random.normal(), 0, 1), 0
        while f <= 0:
            f = mean_f + 0.1 * np.tan(np.pi * (random.uniform() - 0.5))
        f = weighted_f = min(f, 0.7 if is_jso and tau < 0.6 else 1)
        if is_jso:
            cr = max(cr, np.select([tau < 0.25, tau < 0.5], [0.7, 0.6]))
            weighted_f *= np.select([tau < 0.2, tau < 0.4], [0.7, 0.8], 1.2)
        p = {"jade": 0.05, "lshade": 0.11, "jso": 0.25 - 0.125 * tau}.get(self.variant)
        p = p or np.interp(random.uniform(), [0, 1], [0.2, 2 / len(x)])
        best = ranking[random.integer(max(2, round(p * len(x))))]
        r1 = self.draw_index(len(x), {i})
        r2 = self.draw_index(len(x) + len(self.archive), {i, r1})
        mutant = x[i] + weighted_f * (x[best] - x[i]) + f * (x[r1] - (x + self.archive)[r2])
        mutant = np.select([mutant > BOUND, mutant < -BOUND], [(x[i] + BOUND) / 2, (x[i] - BOUND) / 2], mutant)
        is_crossed = draw_uniform(random, len(mutant)) < cr
        is_crossed[random.integer(len(mutant))] = True
        return np.where(is_crossed, mutant, x[i]), f, cr

    def run_generation(self, tau):
        """Create, evaluate and select the trials, and return them."""
        self.shrink_population_and_archive(tau)
        fitness = compute_fitness(NETWORK, self.x)
        trials, f, cr = map(
            np.array, zip(*(self.create_trial(i, fitness.argsort(), tau) for i in range(len(self.x))), strict=True)
        )
        improvements = fitness - compute_fitness(NETWORK, trials)
        for i in np.flatnonzero(is_success := improvements > 0):
            self.archive.append(self.x[i])
            self.x[i] = trials[i]
        if is_success.any():
            self.update_memory(f[is_success], cr[is_success], improvements[is_success])
        return trials

    def update_memory(self, f, cr, improvements):
        index, self.update_count = self.update_count % len(self.memory), self.update_count + 1
        old_f, old_cr = self.memory[index]
        new_f = compute_lehmer_mean(f, improvements)
        new_cr = None if old_cr is None or not cr.any() else compute_lehmer_mean(cr, improvements)
        match self.variant:
            case "jade":
                self.memory[index] = 0.9 * old_f + 0.1 * compute_lehmer_mean(f, 1), 0.9 * old_cr + 0.1 * cr.mean()
            case "shade":
                self.memory[index] = new_f, np.average(cr, weights=improvements)
            case "lshade":
                self.memory[index] = new_f, new_cr
            case "jso":
                self.memory[index] = (old_f + new_f) / 2, new_cr and (old_cr + new_cr) / 2


@pytest.mark.parametrize("variant", ["jade", "shade", "lshade", "jso"])
def test_trials_match_reference(variant):
    population = 60 if variant == "jade" else 31
    spec = f"shade:variant={variant},population={population},bound={BOUND},schedule_generations=23"
    stepper = SolverStepper(spec, NETWORK, WEIGHTS)
    reference = ReferenceSHADE(variant, stepper.state.members, stepper.copy_generator())
    for generation in range(26):
        stepper.step()
        expected_trials = reference.run_generation(min(1, generation / 23))
        assert_close(stepper.state.trials[: stepper.state.member_count], expected_trials, 1e-8)
    assert stepper.state.member_count == (4 if variant in ("lshade", "jso") else population)


def test_lshade_memory_entry_stays_terminal_once_all_successful_crossover_rates_are_zero():
    stepper = SolverStepper("shade:variant=lshade,memory=1", NETWORK, WEIGHTS)
    stepper.state.mean_cr[:] = -9  # Every draw of CR is clipped to 0.
    for _ in range(4):
        stepper.step()
        assert ((stepper.state.trials != stepper.state.members).sum(axis=1) == 1).all()
    assert stepper.state.mean_cr[0] == -1


@pytest.mark.parametrize(("max_passes", "population"), [(20, 4), (2500, 25), (40_000, 100), (10**7, 400), (None, 50)])
def test_default_population_grows_with_square_root_of_budget(max_passes, population):
    assert fit_regressor("shade:variant=lshade", NETWORK, max_passes=max_passes, max_iter=1).n_passes_ == population


def test_lshade_population_falls_linearly_with_passes():
    passes = fit_regressor("shade:variant=lshade,population=60", NETWORK, max_passes=2000).history_.passes.to_numpy()
    np.testing.assert_allclose(np.diff(passes)[1:], 60 - 56 * passes[1:-1] / 2000, atol=0.501)


@pytest.mark.parametrize("variant", ["jade", "shade"])
def test_results_match_pypop7_on_shifted_function(variant):
    reference_class = getattr(pytest.importorskip(f"pypop7.optimizers.de.{variant}"), variant.upper())
    problem = {
        "fitness_function": FUNCTION,
        "ndim_problem": 6,
        "lower_boundary": -np.ones(6),
        "upper_boundary": np.ones(6),
    }
    options = {"max_function_evaluations": 600, "n_individuals": 20, "is_bound": True, "p": 0.2, "h": 5, "verbose": 0}
    expected = [
        reference_class(problem, options | {"seed_rng": seed}).optimize()["best_so_far_y"] for seed in range(SEED_COUNT)
    ]
    spec = f"shade:variant={variant},bound=1,memory={5 if variant == 'shade' else 1},best_fraction=0.2,population="
    assert is_same_distribution(FUNCTION.measure_solver(f"{spec}20", 600), expected)
    assert not is_same_distribution(FUNCTION.measure_solver(f"{spec}30", 600), expected)


def test_lshade_results_match_niapy_on_shifted_function():
    modified, problems, tasks = (
        pytest.importorskip(f"niapy.{name}") for name in ("algorithms.modified", "problems", "task")
    )

    class Problem(problems.Problem):
        def _evaluate(self, x):
            return FUNCTION(x)

    reference_class = modified.LpsrSuccessHistoryAdaptiveDifferentialEvolution
    expected = [
        reference_class(30, seed=seed).run(tasks.Task(Problem(6, -1, 1), max_evals=800))[1]
        for seed in range(SEED_COUNT)
    ]
    assert is_same_distribution(FUNCTION.measure_solver("shade:variant=lshade,population=30,bound=1", 800), expected)
    assert not is_same_distribution(FUNCTION.measure_solver("shade:population=30,bound=1", 800), expected)
