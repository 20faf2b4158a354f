"""`nbperc check`, on correct solvers and on solvers with each fault."""

import pytest

from nbperc.cli import main

SOURCE = """
import numpy as np
from scipy import optimize

from nbperc.solvers import Needs, PythonSolver, Solver

shared_generator = np.random.default_rng(0)


class Compiled(Solver):
    '''A hill climber. Each option adds one fault.'''

    needs = Needs.FITNESS
    is_unseeded: bool = False
    previews_candidate: bool = False
    refunds_passes: bool = False
    extends_budget: bool = False
    shrinkage: float = 0.0

    def start(self, objective):
        self.step_size = np.random.default_rng().uniform(0.05, 0.1) if self.is_unseeded else 0.1
        self.members, self.fitness = np.zeros((2, objective.size)), np.zeros(2)
        objective.row_budget += self.extends_budget * objective.rows

    def step(self, objective):
        objective.random.fill_normal(self.members)
        for i in range(2):
            for j in range(objective.size):
                self.members[i, j] = (1 - self.shrinkage) * objective.weights[j] + self.step_size * self.members[i, j]
        if self.previews_candidate:
            objective.compute_metrics(self.members[0])
        objective.fitness(self.members, self.fitness)
        objective.search.rows_charged -= self.refunds_passes * objective.rows


class Python(PythonSolver):
    shares_generator: bool = False
    previews_candidate: bool = False
    shrinkage: float = 0.0

    def minimize(self, objective):
        generator = shared_generator if self.shares_generator else np.random
        weights, value = objective.weights, np.inf
        while True:
            candidate = (1 - self.shrinkage) * weights + 0.1 * generator.normal(size=objective.size)
            if self.previews_candidate:
                objective._objective.compute_metrics(candidate)
            if (candidate_value := objective(candidate)) < value:
                weights, value = candidate, candidate_value


class Bounded(PythonSolver):
    def minimize(self, objective):
        optimize.differential_evolution(objective, [(-1, 1)] * objective.size, popsize=1, x0=objective.weights)


class StartsAtOrigin(PythonSolver):
    def minimize(self, objective):
        for scale in np.linspace(0, 1, 50):
            objective(scale * objective.draw())


class NeedsHiddenLayer(PythonSolver):
    def minimize(self, objective):
        objective.layer(objective.weights, 1)[:] = 0
        objective(objective.weights)


class UsesGlobalGenerator(Solver):
    def step(self, objective):
        objective.weights[0] = np.random.rand()


class UsesWorkerKernel(Solver):
    def start(self, objective):
        self.gradient = np.zeros(objective.size)

    def step(self, objective):
        objective.compute_worker_gradient(0, objective.weights, objective.free_mask, self.gradient)
        for j in range(objective.size):
            objective.weights[j] -= 0.1 * self.gradient[j]


class Raises(PythonSolver):
    def minimize(self, objective):
        raise KeyError("step_size")
"""


@pytest.fixture(scope="module")
def solver_path(tmp_path_factory):
    (path := tmp_path_factory.mktemp("check") / "solvers.py").write_text(SOURCE)
    return path


def run_check(capsys, spec):
    """Return the exit status, and each check's status and explanation."""
    with pytest.raises(SystemExit) as exit_info:
        main(["check", spec, "--max-passes", "600"])
    output = capsys.readouterr()
    return exit_info.value.code, dict(line.split(": ", 1) for line in (output.out or output.err).splitlines())


@pytest.mark.parametrize("spec", ["{}:Compiled", "{}:Python", "{}:Bounded", "pso:refine=lm", "pso:bound=2", "ga", "bp"])
def test_correct_solver_passes(capsys, solver_path, spec):
    exit_status, results = run_check(capsys, spec.format(solver_path))
    assert (exit_status, list(results)) == (0, ["determinism", "counting", "centre bias"])
    assert all(text.startswith("passed.") for text in results.values())


@pytest.mark.parametrize(
    ("spec", "check_name", "explanation"),
    [
        ("{}:Compiled:is_unseeded=true", "determinism", "Two runs with seed 0 differ"),
        ("{}:Python:shares_generator=true", "determinism", "Two runs with seed 0 differ"),
        ("{}:UsesGlobalGenerator", "determinism", "np.random.rand()"),
        ("{}:Compiled:previews_candidate=true", "counting", "but was charged 600"),
        ("{}:Compiled:refunds_passes=true", "counting", "evaluated 1,198 passes, but was charged 599"),
        ("{}:Compiled:extends_budget=true", "counting", "changed the budget"),
        ("{}:Python:previews_candidate=true", "counting", "but was charged 600"),
        ("{}:UsesWorkerKernel", "counting", "calls compute_worker_gradient"),
        ("{}:Compiled:shrinkage=0.1", "centre bias", "raised the error with all 9 seeds"),
        ("{}:Python:shrinkage=0.1", "centre bias", "raised the error with all 9 seeds"),
        ("{}:StartsAtOrigin", "centre bias", "raised the error with all 9 seeds"),
        ("gwo", "centre bias", "raised the error with all 9 seeds"),
        ("woa:bound=3", "centre bias", "by 0.5 from the origin"),
    ],
)
def test_each_fault_fails_only_its_check(capsys, solver_path, spec, check_name, explanation):
    exit_status, results = run_check(capsys, spec.format(solver_path))
    assert exit_status == 1
    assert [name for name, text in results.items() if text.startswith("FAILED.")] == [check_name]
    assert explanation in results[check_name]


def test_check_that_cannot_run_says_so(capsys, solver_path):
    exit_status, results = run_check(capsys, f"{solver_path}:NeedsHiddenLayer")
    assert exit_status == 0
    assert results["centre bias"].startswith("not tested. The solver failed on a network without a hidden layer")


def test_solver_is_not_run_on_a_network_that_it_refuses(capsys):
    exit_status, results = run_check(capsys, "adaptive-size")
    assert exit_status == 0
    assert results["centre bias"].startswith("not tested. The test's network has no hidden layer")


@pytest.mark.parametrize(
    ("spec", "message"),
    [("{}:Raises", "KeyError: 'step_size'"), ("pso:population=601", "--max-passes"), ("pocket", "is a perceptron")],
)
def test_solver_that_cannot_train_is_an_error(capsys, solver_path, spec, message):
    exit_status, results = run_check(capsys, spec.format(solver_path))
    assert exit_status == 2
    assert message in results["nbperc"]
