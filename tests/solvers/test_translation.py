"""Translation equivariance: shifting the function and the initial population must shift the search equally."""

import numpy as np
import pytest

from nbperc.catalog import SOLVERS, create_solver
from nbperc.solvers import PopulationSolver
from tests.solvers.cases import POPULATION_SPECS
from tests.solvers.shifted_function import ShiftedEllipsoid
from tests.solvers.stepper import SolverStepper

OPTIMUM, WEIGHTS, SHIFT = np.random.default_rng(0).uniform(-1, 1, (3, 8)) * [[1], [1], [5]]
BIASED_NAMES = {"gwo", "woa"}
# These draw from the network's initialisation in every generation, or search over architectures.
EXEMPT_NAMES = {"random-search", "pso-topology"}
SPECS = [spec for spec in POPULATION_SPECS if create_solver(spec).name not in EXEMPT_NAMES]


def run_shifted(spec, shift, monkeypatch):
    """Return the best weights after each of 12 iterations, minus `shift`."""
    draw_population = PopulationSolver.first_population

    def draw_shifted_population(solver, objective):
        members = draw_population(solver, objective)
        members[1:] += shift
        return members

    with monkeypatch.context() as patch:
        patch.setattr(PopulationSolver, "first_population", draw_shifted_population)
        return SolverStepper(spec, ShiftedEllipsoid(OPTIMUM + shift).network, WEIGHTS + shift).run_steps(12) - shift


def test_ellipsoid_equals_the_value_of_its_network():
    function = ShiftedEllipsoid(OPTIMUM)
    assert function(WEIGHTS) == pytest.approx(function.network.value(WEIGHTS))


@pytest.mark.parametrize("spec", [*SPECS, "cso:social=0.2"])
def test_only_gwo_and_woa_depend_on_the_origin(spec, monkeypatch):
    # The GA scales its mutations by the range of all initial weights, which only a uniform shift preserves.
    shift = np.full_like(SHIFT, 3) if spec == "ga" else SHIFT
    unshifted = run_shifted(spec, 0 * shift, monkeypatch)
    assert (unshifted[-1] != unshifted[0]).any()
    difference = abs(run_shifted(spec, shift, monkeypatch) - unshifted).max()
    assert difference > 0.1 if create_solver(spec).name in BIASED_NAMES else difference < 1e-9


@pytest.mark.parametrize("name", sorted(BIASED_NAMES))
def test_centre_bias_worsens_the_result_for_a_shifted_optimum(name):
    centred, shifted = (ShiftedEllipsoid(np.full(20, offset)).measure_solver(name, 3000) for offset in (0, 0.5))
    assert np.median(shifted) > 100 * np.median(centred)


def test_summaries_name_the_solvers_with_centre_bias():
    assert {name for name, cls in SOLVERS.items() if "centre bias" in cls.__doc__.split("\n")[0]} == BIASED_NAMES
