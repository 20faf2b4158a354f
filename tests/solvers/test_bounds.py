"""The `bound` option that all population solvers share."""

import numpy as np
import pytest

from nbperc.catalog import create_solver
from nbperc.solvers import PopulationSolver
from nbperc.solvers.population import clip_to_bound
from tests.solvers.cases import (
    POPULATION_SPECS,
    assert_same_run,
    fit_regressor,
    get_model_weights,
    make_nonlinear_problem,
)

NETWORK, _ = make_nonlinear_problem()
VALIDATION_SET, _ = make_nonlinear_problem(row_count=15)


class RandomWalk(PopulationSolver):
    """A custom solver that ignores `bound`."""

    def start(self, objective):
        self.members, self.fitness = self.first_population(objective), np.zeros(self.population)

    def step(self, objective):
        for member in self.members:
            for j in range(objective.size):
                member[j] += 0.1 * objective.random.normal()
        objective.fitness(self.members, self.fitness)


def fit_with_bound(spec, bound):
    solver = create_solver(spec).set_params(bound=bound, refine=None)
    return fit_regressor(solver, NETWORK, VALIDATION_SET, max_iter=25)


@pytest.mark.parametrize("shape", [(0,), (7,), (5, 19)])
@pytest.mark.parametrize("bound", [0.5, np.inf])
def test_clip_to_bound_matches_numpy(shape, bound):
    members = np.random.default_rng(0).normal(size=shape)
    expected = np.clip(members, -bound, bound)
    clip_to_bound(members, bound)
    np.testing.assert_array_equal(members, expected)


@pytest.mark.parametrize("spec", POPULATION_SPECS)
def test_fitted_weights_are_within_bound(spec):
    assert abs(get_model_weights(fit_with_bound(spec, None))).max() > 0.2
    assert abs(get_model_weights(fit_with_bound(spec, 0.2))).max() <= 0.2


@pytest.mark.parametrize("spec", POPULATION_SPECS)
def test_bound_that_is_never_reached_changes_nothing(spec):
    assert_same_run(fit_with_bound(spec, 1e9), fit_with_bound(spec, None))


def test_custom_solver_is_bounded_also_after_a_warm_start_and_a_later_fit_is_not():
    model = fit_regressor(RandomWalk(bound=0.2), NETWORK, max_iter=1, warm_start=True)
    assert abs(get_model_weights(fit_regressor(RandomWalk(), NETWORK, max_iter=5))).max() > 0.2
    model.set_params(max_iter=100).fit(NETWORK.X, NETWORK.Y)
    assert abs(get_model_weights(model)).max() <= 0.2
    assert abs(model._trainers[0].solver_state.members).max() == 0.2


class WalkWithStateNamedBound(RandomWalk):
    def start(self, objective):
        self.bound = 0.1
        super().start(objective)


class WalkWithConstantNamedBound(RandomWalk):
    bound = 0.1


@pytest.mark.parametrize("solver_class", [WalkWithStateNamedBound, WalkWithConstantNamedBound])
def test_own_attribute_named_bound_does_not_clip(solver_class):
    assert_same_run(*(fit_regressor(cls(), NETWORK, max_iter=5) for cls in (solver_class, RandomWalk)))
