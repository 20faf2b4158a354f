"""Population fitness, early termination at a threshold, and tracking of the best member."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nbperc.network.needs import Needs
from tests.network.cases import (
    DIFFERENTIABLE_ACTIVATIONS,
    OUTPUT_LOSS_PAIRS,
    TOLERANCES,
    assert_close,
    create_objective,
    generate_cases,
    get_charged_passes,
    make_random_case,
    parametrize_dtype,
)


def make_population(weights, member_count):
    return weights * np.random.default_rng(1).integers(-8, 9, (member_count, len(weights))) / 4.25


@parametrize_dtype
@pytest.mark.parametrize(("output", "loss"), [*OUTPUT_LOSS_PAIRS, ("step", "squared_error")])
@settings(max_examples=8)
@given(data=st.data(), member_count=st.integers(1, 9))
def test_fitness_matches_reference(data, member_count, output, loss, dtype):
    network, weights = data.draw(generate_cases(output, loss, [*DIFFERENTIABLE_ACTIVATIONS, "step"]))
    objective = create_objective(network, weights, Needs.FITNESS, dtype)
    members, fitness = make_population(weights, member_count), np.empty(member_count)
    objective.fitness(members, fitness)
    assert_close(fitness, np.array([network.value(member) for member in members]), TOLERANCES[dtype])
    np.testing.assert_array_equal(objective.weights, members[fitness.argmin()])
    assert_close(objective.search.loss, network.compute_reported_loss(objective.weights), TOLERANCES[dtype])


@parametrize_dtype
@pytest.mark.parametrize(("output", "loss"), [("identity", "squared_error"), ("softmax", "log_loss")])
@pytest.mark.parametrize("alpha", [0.0, 200.0])
def test_member_at_or_below_its_threshold_is_never_aborted(output, loss, alpha, dtype):
    network, weights = make_random_case(1500, (4, 5, 3), "tanh", output, loss, alpha)
    objective = create_objective(network, weights, Needs.FITNESS, dtype)
    members = make_population(weights, 30)
    exact, thresholded = np.empty((2, 30))
    objective.fitness(members, exact)
    factors = np.resize([0.0, 0.3, 1 - 1e-12, 1.0, 1.01, np.inf], 30)
    objective.fitness_below(members, exact * factors, thresholded)
    np.testing.assert_array_equal(thresholded[factors >= 1], exact[factors >= 1])
    assert np.all((thresholded == exact) | (thresholded == np.inf))
    assert np.all(thresholded[factors < 0.5] == np.inf)
    assert get_charged_passes(objective) == 60


@pytest.mark.parametrize("invalid_weight", [np.nan, np.inf, 1e200])
def test_member_with_non_finite_loss_is_never_selected(invalid_weight):
    network, weights = make_random_case(9, (2, 3, 1), "relu")
    objective = create_objective(network, weights, Needs.FITNESS)
    members, fitness = make_population(weights, 3), np.empty(3)
    members[[0, 2], -1] = invalid_weight
    objective.fitness(members, fitness)
    assert fitness[0] == fitness[2] == np.inf
    objective.fitness(members[:1], fitness[:1])
    np.testing.assert_array_equal(objective.weights, members[1])


def test_worse_generation_does_not_replace_best_weights():
    network, weights = make_random_case(9, (2, 3, 1))
    objective = create_objective(network, weights, Needs.FITNESS)
    members = make_population(weights, 6)
    members = members[np.argsort([network.value(member) for member in members])]
    for generation in members[2:4], members[:2], members[4:]:
        objective.fitness(generation, np.empty(2))
    np.testing.assert_array_equal(objective.weights, members[0])


@parametrize_dtype
@pytest.mark.parametrize("member_count", [1, 4, 7])
def test_batched_members_on_large_table_match_reference(member_count, dtype):
    network, weights = make_random_case(9001, (70, 3, 2), alpha=0.3)
    objective = create_objective(network, weights, Needs.FITNESS, dtype)
    assert objective.evaluate_population.struct.batch_size > 1
    members, fitness = np.outer(np.linspace(2, 0.25, member_count), weights), np.empty(member_count)
    expected = np.array([network.value(member) for member in members])
    objective.fitness(members, fitness)
    assert_close(fitness, expected, TOLERANCES[dtype])
    assert_close(objective.search.loss, network.compute_reported_loss(members[expected.argmin()]), TOLERANCES[dtype])

    exact, exceeds_threshold = fitness.copy(), np.arange(member_count) % 2 == 1
    objective.fitness_below(members, np.where(exceeds_threshold, exact / 2, exact), fitness)
    np.testing.assert_array_equal(fitness, np.where(exceeds_threshold, np.inf, exact))
