"""GWO, WOA, CSO, ABC and simulated annealing against independent implementations, given the same random numbers."""

import itertools
from types import SimpleNamespace

import numpy as np
import pytest

from nbperc.catalog import SOLVERS
from tests.network.cases import assert_close
from tests.solvers.cases import compute_fitness, fit_regressor, make_nonlinear_problem
from tests.solvers.shifted_function import SEED_COUNT, ShiftedEllipsoid, is_same_distribution
from tests.solvers.stepper import SolverStepper, draw_uniform

NETWORK, WEIGHTS = make_nonlinear_problem(row_count=500)  # Enough rows for `fitness_below` to exit early.
SMALL_NETWORK, SMALL_WEIGHTS = make_nonlinear_problem(sizes=(1, 1, 1))
BOUND = 1.5
GENERATION_COUNT = 20
SCHEDULED_NAMES = [name for name, cls in SOLVERS.items() if "schedule_generations" in cls.options]


def run_evolopy(name, initial_members, draw_number, monkeypatch):
    """Return every population that EvoloPy evaluates, from `initial_members` and with the given random numbers."""
    module = pytest.importorskip(f"EvoloPy.optimizers.{name}")
    columns, evaluated_members = iter((initial_members.T + BOUND) / (2 * BOUND)), []

    def evaluate_member(member):
        evaluated_members.append(member.copy())
        return NETWORK.value(member)

    monkeypatch.setattr(np.random, "uniform", lambda *_: next(columns))
    monkeypatch.setattr(module, "random", SimpleNamespace(random=draw_number))
    getattr(module, name)(evaluate_member, -BOUND, BOUND, len(WEIGHTS), len(initial_members), GENERATION_COUNT)
    return np.reshape(evaluated_members, (GENERATION_COUNT, *initial_members.shape))


@pytest.mark.parametrize("name", ["GWO", "WOA"])
@pytest.mark.parametrize("seed", range(2))
def test_gwo_and_woa_match_evolopy(name, seed, monkeypatch):
    spec = f"{name.lower()}:population=9,bound={BOUND},schedule_generations={GENERATION_COUNT}"
    stepper = SolverStepper(spec, NETWORK, WEIGHTS, seed)
    random = stepper.copy_generator()
    # GWO draws each member's numbers by leader and then by coordinate, and EvoloPy in the opposite order.
    blocks = (draw_uniform(random, 3, 2, len(WEIGHTS)).transpose(2, 0, 1).flat for _ in itertools.count())
    draw_number = itertools.chain.from_iterable(blocks).__next__ if name == "GWO" else random.uniform
    populations = run_evolopy(name, stepper.state.members, draw_number, monkeypatch)
    assert (abs(populations) == BOUND).any()
    for expected_members in populations:
        assert_close(stepper.state.members, expected_members, 1e-9)
        stepper.step()
    assert_close(stepper.objective.weights, min(np.concatenate(populations), key=NETWORK.value), 1e-9)


@pytest.mark.parametrize(("symmetric", "min_turns"), [(False, -1.5), (True, -1)])
def test_woa_spiral_uses_shape_constant_and_range_of_turns(symmetric, min_turns):
    stepper = SolverStepper(f"woa:population=30,amplitude=0.5,spiral=0.3,symmetric={symmetric}", NETWORK, WEIGHTS)
    stepper.state.schedule_generations, stepper.state.generation = 2, 1
    x, draws = stepper.state.members.copy(), draw_uniform(stepper.copy_generator(), 30, 4)
    best, turns, is_spiral = stepper.step(), 1 + (min_turns - 1) * draws[:, 2:3], draws[:, 3] >= 0.5
    expected = best + abs(best - x) * np.exp(0.3 * turns) * np.cos(2 * np.pi * turns)
    assert_close(stepper.state.members[is_spiral], expected[is_spiral])


@pytest.mark.parametrize("name", SCHEDULED_NAMES)
def test_default_schedule_spans_the_budget(name):
    spec = "shade:variant=jso," if name == "shade" else f"{name}:"
    model = fit_regressor(spec, NETWORK, max_iter=30)
    losses = [fit_regressor(f"{spec}schedule_generations={count}", NETWORK, max_iter=30).loss_ for count in (30, 90)]
    assert losses[0] == pytest.approx(model.loss_) and losses[1] != pytest.approx(model.loss_)


@pytest.mark.parametrize("social", [0.0, 0.2])
def test_cso_matches_evox(social, monkeypatch):
    torch, algorithms = pytest.importorskip("torch"), pytest.importorskip("evox.algorithms")
    stepper = SolverStepper(f"cso:population=10,social={social},bound={BOUND}", NETWORK, WEIGHTS)
    random, order, bounds = stepper.copy_generator(), np.arange(10), torch.full([len(WEIGHTS)], BOUND).double()
    reference = algorithms.CSO(10, -bounds, bounds)
    reference.phi.data = torch.tensor(social, dtype=torch.float64)
    reference.evaluate = lambda members: torch.tensor(compute_fitness(NETWORK, members.numpy()))
    reference.pop = torch.tensor(stepper.state.members)
    reference.init_step()
    for _ in range(GENERATION_COUNT):
        random.shuffle(order)
        draws = draw_uniform(random, 5, 3 if social else 2, len(WEIGHTS)).transpose(1, 0, 2)[[0, 1, -1]]
        monkeypatch.setattr(torch, "randperm", lambda *_, **__: torch.tensor(order))
        monkeypatch.setattr(torch, "rand", lambda *_, draws=draws, **__: torch.tensor(draws))
        # EvoX does not store the new velocities, so they are copied here and checked against the displacements.
        reference.velocity, previous_members = torch.tensor(stepper.state.velocity), stepper.state.members.copy()
        reference.step()
        stepper.step()
        assert_close(stepper.state.members, reference.pop.numpy(), 1e-9)
        displacements = stepper.state.members - previous_members
        is_free_move = (displacements != 0) & (abs(stepper.state.members) < BOUND)
        assert_close(stepper.state.velocity[is_free_move], displacements[is_free_move], 1e-9)


def test_cso_with_odd_population_leaves_one_member_unpaired():
    assert fit_regressor("cso:population=7", NETWORK, max_iter=5).n_passes_ == 7 + 4 * 3


def run_sequential_abc_iteration(x, failure_counts, limit, random, network):
    """Run the scout, employed and onlooker phases one evaluation at a time. Return the number of scouts."""

    def try_neighbour(i):
        j, trial = random.integer(x.shape[1]), x[i].copy()
        k = next(k for k in iter(lambda: random.integer(len(x)), None) if k != i)
        trial[j] = np.clip(trial[j] + (2 * random.uniform() - 1) * (trial[j] - x[k, j]), -BOUND, BOUND)
        failure_counts[i] += 1
        if network.value(trial) < network.value(x[i]):
            x[i], failure_counts[i] = trial, 0

    if has_scout := failure_counts.max() >= limit:
        scout = failure_counts.argmax()
        x[scout], failure_counts[scout] = 2 * draw_uniform(random, x.shape[1]) - 1, 0
    for i in range(len(x)):
        try_neighbour(i)
    cumulative_weights = np.cumsum(1 / (1 + compute_fitness(network, x)))
    for i in np.searchsorted(cumulative_weights, cumulative_weights[-1] * draw_uniform(random, len(x))):
        try_neighbour(i)
    return int(has_scout)


@pytest.mark.parametrize(("network", "weights"), [(NETWORK, WEIGHTS), (SMALL_NETWORK, SMALL_WEIGHTS)])
def test_batched_abc_equals_sequential_algorithm(network, weights):
    stepper = SolverStepper(f"abc:population=8,limit=7,bound={BOUND}", network, weights)
    x, random, failure_counts = stepper.state.members.copy(), stepper.copy_generator(), np.zeros(8, int)
    stepper.step()
    scout_count = 0
    for _ in range(GENERATION_COUNT):
        scout_count += run_sequential_abc_iteration(x, failure_counts, 7, random, network)
        stepper.step()
        assert_close(stepper.state.members, x)
        np.testing.assert_array_equal(stepper.state.failure_counts, failure_counts)
    assert 0 < scout_count < GENERATION_COUNT


def test_abc_results_match_niapy_on_shifted_function():
    basic, problems, tasks = (pytest.importorskip(f"niapy.{name}") for name in ("algorithms.basic", "problems", "task"))
    function = ShiftedEllipsoid(np.linspace(-0.6, 0.6, 6))

    class Problem(problems.Problem):
        def _evaluate(self, x):
            return function(x) + 0.99  # NiaPy's onlookers use 1/(0.01 + f).

    expected = [
        function(
            basic.ArtificialBeeColonyAlgorithm(20, 60, seed=seed).run(tasks.Task(Problem(6, -1, 1), max_evals=900))[0]
        )
        for seed in range(SEED_COUNT)
    ]
    assert is_same_distribution(function.measure_solver("abc:population=10,limit=60,bound=1", 900), expected)
    assert not is_same_distribution(function.measure_solver("abc:population=20,limit=60,bound=1", 900), expected)


class ReplayedAnnealingGenerator:
    """Gives PyPop7 the solver's two numbers per move. PyPop7 requests the second only for an uphill move."""

    def __init__(self, random):
        self._random, self._acceptance_draw = random, None

    def uniform(self, low, high):
        move_draw, self._acceptance_draw = draw_uniform(self._random, 2)
        return low + (high - low) * move_draw

    def random(self):
        return 1 - self._acceptance_draw


@pytest.mark.parametrize("cooling", [None, 0.5])
def test_annealing_matches_pypop7(cooling):
    """An iteration has two cycles and one adjustment, so the paper's schedule cools every 100 iterations."""
    size, bounds = len(SMALL_WEIGHTS), np.full(len(SMALL_WEIGHTS), BOUND)
    options = f"cycles=2,moves={2 * size},temperature=0.5,final_ratio=0.1,cooling={cooling},schedule_generations=130"
    stepper = SolverStepper(f"annealing:bound={BOUND},{options}", SMALL_NETWORK, SMALL_WEIGHTS)
    reference = pytest.importorskip("pypop7.optimizers.sa.csa").CSA(
        {
            "fitness_function": SMALL_NETWORK.value,
            "ndim_problem": size,
            "lower_boundary": -bounds,
            "upper_boundary": bounds,
        },
        {"x": stepper.state.members[0].copy(), "sigma": 1.0, "temperature": 1e-300, "n_sv": 2},
    )
    reference.rng_optimization, reference.start_time = ReplayedAnnealingGenerator(stepper.copy_generator()), 0
    values, uphill_count = [reference.initialize()], 0
    for iteration in range(1, 131):
        previous_value = reference.parent_y
        values += reference.iterate() + reference.iterate()
        uphill_count += reference.parent_y > previous_value
        reference._adjust_step_vector()
        reference.v = reference.v.clip(max=1)
        if iteration == 1:  # At T = 0 the current value is the minimum so far.
            initial_temperature = 0.5 * np.mean(abs(values[1:] - np.minimum.accumulate(values)[:-1]))
        if cooling and iteration == reference.n_tr:
            reference.parent_x, reference.parent_y = reference.best_so_far_x.copy(), reference.best_so_far_y
        fraction = cooling ** (iteration // reference.n_tr) if cooling else 0.1 ** (iteration / 130)
        reference.temperature = initial_temperature * fraction
        assert_close(stepper.step(), reference.best_so_far_x, 1e-9)
        assert_close([stepper.state.members[0], stepper.state.step_sizes[0]], [reference.parent_x, reference.v], 1e-9)
    assert uphill_count > 10


def test_annealing_chains_keep_their_own_fitness():
    stepper = SolverStepper("annealing:population=3,cycles=1,temperature=1", NETWORK, WEIGHTS)
    initial_members = stepper.state.members.copy()
    stepper.run_steps(5)
    assert_close(stepper.state.fitness, compute_fitness(NETWORK, stepper.state.members))
    assert len(set(stepper.state.fitness)) == 3 and (stepper.state.members != initial_members).any(axis=1).all()
