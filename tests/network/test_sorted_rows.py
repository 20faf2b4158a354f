"""Early termination on rows sorted by loss: it saves work, and changes no result."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nbperc import MLPClassifier, load_dataset
from nbperc.network import sorted_rows
from nbperc.network.needs import Needs
from tests.network.cases import (
    OUTPUT_LOSS_PAIRS,
    TOLERANCES,
    assert_close,
    create_objective,
    generate_cases,
    make_random_case,
    parametrize_dtype,
)
from tests.network.test_fitness import make_population
from tests.solvers.cases import assert_same_run, compute_fitness, make_nonlinear_problem
from tests.solvers.stepper import SolverStepper

SORTABLE_ROW_COUNTS = st.sampled_from([97, 143, 144, 145, 385, 601])


def get_sorted_rows(objective):
    return objective.evaluate_population.struct.state.sorted_rows


def unpack_rows(strips):
    return strips[:, :-1].transpose(0, 2, 1).reshape(-1, strips.shape[1] - 1)


def fit_classifier(X, y, spec, **overrides):
    parameters = {"alpha": 0.1, "max_iter": 100, "tol": None, "random_state": 0, "n_jobs": 1}
    return MLPClassifier((5,), solver=spec, **parameters | overrides).fit(X, y)


@parametrize_dtype
@pytest.mark.parametrize(("output", "loss"), OUTPUT_LOSS_PAIRS)
@settings(max_examples=5)
@given(data=st.data())
def test_fitness_below_is_bitwise_independent_of_row_order(data, output, loss, dtype):
    network, weights = data.draw(generate_cases(output, loss, row_counts=SORTABLE_ROW_COUNTS))
    objective = create_objective(network, weights, Needs.FITNESS, dtype)
    members, (exact, fitness) = make_population(weights, 12), np.empty((2, 12))
    objective.fitness(members, exact)
    assert_close(exact, compute_fitness(network, members), TOLERANCES[dtype])
    factors = np.resize([0.2, 1 - 1e-7, 1.0, 1 + 1e-7, 3.0, np.inf], 12)
    for sort_weights in members[:3]:
        get_sorted_rows(objective).sort_rows(sort_weights)
        objective.fitness_below(members, exact * factors, fitness)
        np.testing.assert_array_equal(fitness, np.where(exact <= exact * factors, exact, np.inf))


@parametrize_dtype
def test_copy_is_a_permutation_by_decreasing_loss_and_source_is_unchanged(dtype):
    network, weights = make_random_case(301, (4, 3, 1), activation="identity")
    rows = get_sorted_rows(create_objective(network, weights, Needs.FITNESS, dtype))
    rows.sort_rows(weights)
    order = rows.order[:301]
    assert sorted(order) == list(range(301))
    np.testing.assert_array_equal(unpack_rows(rows.inputs)[:301], network.X[order])
    np.testing.assert_array_equal(unpack_rows(rows.targets)[:301], network.Y[order])
    np.testing.assert_array_equal(unpack_rows(rows.source.inputs)[:301], network.X)
    outputs = network.X
    for layer in network.get_layers(weights):
        outputs = outputs @ layer[:, :-1].T + layer[:, -1]
    losses = ((outputs - network.Y)[order, 0]) ** 2
    assert np.all(losses[1:] <= 1.51 * np.minimum.accumulate(losses)[:-1])


def test_rejected_member_reads_only_the_rows_with_the_largest_losses():
    network, weights = make_random_case(2000, (3, 4, 1))
    network.Y[-5:] += 1000
    objective = create_objective(network, weights, Needs.FITNESS)
    rows, thresholds, fitness = get_sorted_rows(objective), np.array([network.value(weights) / 2]), np.empty(1)

    def count_visited_rows():
        rows.losses[:] = np.nan
        objective.fitness_below(weights[None], thresholds, fitness)
        assert fitness[0] == np.inf
        return np.isfinite(rows.losses).sum()

    assert count_visited_rows() >= 2000
    rows.sort_rows(weights)
    assert count_visited_rows() <= 24


def test_batches_of_members_on_large_sorted_table_are_independent_of_row_order():
    network, weights = make_random_case(9001, (70, 3, 2), alpha=0.3)
    objective = create_objective(network, weights, Needs.FITNESS)
    assert get_sorted_rows(objective).slot_count > 1
    members, (exact, fitness) = make_population(weights, 7), np.empty((2, 7))
    objective.fitness(members, exact)
    get_sorted_rows(objective).sort_rows(weights)
    factors = np.resize([1.0, 0.5, 0.999], 7)
    objective.fitness_below(members, exact * factors, fitness)
    np.testing.assert_array_equal(fitness, np.where(factors == 1, exact, np.inf))


@pytest.mark.parametrize("scale", [0.0, np.nan, 1e200])
def test_sorting_by_zero_or_non_finite_losses_gives_a_permutation(scale):
    network, weights = make_random_case(150, (2, 1))
    network.Y[:] = 0
    rows = get_sorted_rows(create_objective(network, weights, Needs.FITNESS))
    rows.sort_rows(weights * scale)
    assert sorted(rows.order) == list(range(len(rows.order)))


@pytest.mark.parametrize(
    ("spec", "candidate_field", "kept_field"), [("pso", "position", "best_position"), ("de", "trials", "members")]
)
def test_solver_accepts_the_candidates_that_complete_reference_sums_accept(spec, candidate_field, kept_field):
    network, weights = make_nonlinear_problem(row_count=200)
    stepper = SolverStepper(f"{spec}:population=12", network, weights)
    kept_fitness, accepted_count = np.full(12, np.inf), 0
    for _ in range(60):
        candidates, kept = (getattr(stepper.state, name).copy() for name in (candidate_field, kept_field))
        fitness = compute_fitness(network, candidates)
        stepper.step()
        expected = np.where((fitness < kept_fitness)[:, None], candidates, kept)
        np.testing.assert_array_equal(getattr(stepper.state, kept_field), expected)
        accepted_count += np.sum(fitness < kept_fitness)
        kept_fitness = np.minimum(fitness, kept_fitness)
    assert get_sorted_rows(stepper.objective).is_sorted
    assert 50 < accepted_count < 600


@pytest.mark.parametrize("spec", ["pso", "de", "random-search"])
def test_trajectory_equals_that_on_a_table_too_large_to_copy(spec, monkeypatch):
    network, weights = make_nonlinear_problem(row_count=200)
    sorting_stepper = SolverStepper(spec, network, weights)
    monkeypatch.setattr(sorted_rows, "_MAX_COPY_BYTES", 0)
    plain_stepper = SolverStepper(spec, network, weights)
    np.testing.assert_array_equal(sorting_stepper.run_steps(100), plain_stepper.run_steps(100))
    assert get_sorted_rows(sorting_stepper.objective).is_sorted
    assert not get_sorted_rows(plain_stepper.objective).inputs.size


@pytest.mark.parametrize("spec", ["pso", "de"])
def test_fit_is_independent_of_threads_earlier_fits_and_warm_starts(spec):
    X, y = load_dataset("ionosphere")
    expected = fit_classifier(X, y, spec)
    assert_same_run(fit_classifier(X, y, spec, n_jobs=2), expected)
    resumed = fit_classifier(X, y, spec, max_iter=50, warm_start=True)
    fit_classifier(X[::-1], y, spec)  # Leaves other rows of the same shape in the reused structs.
    assert_same_run(resumed.fit(X, y), expected)
    assert_same_run(fit_classifier(X, y, spec), expected)


def test_reported_loss_is_that_of_the_returned_weights():
    X, y = load_dataset("ionosphere")
    model = fit_classifier(X, y, "pso", loss="squared_error")
    expected = np.mean((model.outputs(X)[:, 0] - (y == model.classes_[1])) ** 2)
    assert [model.loss_, model.history_["loss"].iloc[-1]] == pytest.approx([expected] * 2, rel=1e-10)


@pytest.mark.parametrize("sizes", [(1, 1), (70, 3, 2)])
def test_memory_estimate_covers_the_allocation(sizes):
    network, weights = make_random_case(9001, sizes)
    rows = get_sorted_rows(create_objective(network, weights, Needs.FITNESS))
    packed_bytes = rows.inputs.nbytes + rows.targets.nbytes
    allocated_bytes = packed_bytes + rows.losses.nbytes + rows.order.nbytes + rows.ones.nbytes
    assert allocated_bytes <= 1.001 * sorted_rows.estimate_sorted_bytes(9001, packed_bytes, 1) < 2 * allocated_bytes
