"""SciPy's differential evolution as a baseline, with the budget and the initial population of the other learners."""

from scipy.optimize import differential_evolution

from nbperc.solvers import PythonSolver


class SciPyDE(PythonSolver):
    def minimize(self, objective):
        bounds = [(-10, 10)] * objective.size
        members = objective.first_population(40)
        differential_evolution(objective, bounds, init=members, rng=objective.seed, tol=0, polish=False)
