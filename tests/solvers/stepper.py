"""Running a solver one iteration at a time, without the training loop."""

import copy

import numpy as np

from nbperc.catalog import create_solver
from nbperc.parallel.blas import limit_blas_threads
from tests.network.cases import create_objective


class SolverStepper:
    """Calls a solver's `step` directly, and exposes its `state` and `objective` for inspection."""

    def __init__(self, spec, network, weights, seed=0, **objective_options):
        self.solver = create_solver(spec)
        signal = self.solver.get_error_signal()
        self.objective = create_objective(
            network, weights, self.solver.needs, signal=signal, seed=seed, **objective_options
        )
        self.state = self.solver.create_state(self.objective)

    def step(self):
        """Run one iteration and return a copy of the weights."""
        with limit_blas_threads():
            type(self.solver).step(self.state, self.objective)
        return self.objective.weights.copy()

    def run_steps(self, step_count):
        """Run `step_count` iterations and return the trajectory: a row of weights for each iteration."""
        return np.array([self.step() for _ in range(step_count)])

    def copy_generator(self):
        """Return a copy of the random generator, so that a reference implementation can draw the same numbers."""
        return copy.deepcopy(self.objective.random)


def draw_uniform(random, *shape):
    samples = np.empty(shape)
    random.fill_uniform(samples)
    return samples
