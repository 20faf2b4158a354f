"""Extreme values of the integer options give a named error or a finished fit."""

import numpy as np
import pytest

from nbperc.catalog import SOLVERS, create_solver
from nbperc.solvers.population import rank_best_members
from tests.estimators.cases import make_regression_data, make_regressor

INTEGER_OPTIONS = [
    (name, option_name)
    for name, cls in SOLVERS.items()
    for option_name, option in cls.options.items()
    if int in option.alternatives
]


@pytest.mark.parametrize(("name", "option_name"), INTEGER_OPTIONS)
def test_huge_value_gives_range_error_that_names_option(name, option_name):
    for value in "1e300", 2**62, 2**63 - 1, 10**12:
        with pytest.raises(ValueError, match=f"{option_name} must be an integer"):
            create_solver(f"{name}:{option_name}={value}")


@pytest.mark.parametrize(("name", "option_name"), INTEGER_OPTIONS)
def test_maximum_value_finishes_or_is_refused_by_name(name, option_name):
    spec = f"{name}:{option_name}={SOLVERS[name].options[option_name].most}"
    model = make_regressor(solver=spec, hidden_layer_sizes=(20,), max_iter=2, max_time=0.2)
    if option_name in ("population", "elites") or (name, option_name) == ("lbfgs", "memory"):
        with pytest.raises((MemoryError, ValueError), match=option_name):
            model.fit(*make_regression_data())
    else:
        assert np.isfinite(model.fit(*make_regression_data()).loss_)


@pytest.mark.parametrize(("member_count", "count"), [(50, 5), (50, 33), (1000, 1000), (200_000, 100_000)])
def test_ranking_matches_stable_sort(member_count, count):
    fitness = np.random.default_rng(0).integers(member_count // 2, size=member_count).astype(float)
    fitness[::7] = np.inf
    rank_best_members(fitness, ranking := np.zeros(member_count, np.int64), count)
    assert np.array_equal(ranking[:count], np.argsort(fitness, kind="stable")[:count])
