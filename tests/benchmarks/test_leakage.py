"""Default test scores are at chance on tables from which nothing can be learnt."""

import numpy as np
import pytest

from benchmarks.leakage import measure_scores


@pytest.mark.parametrize("name", ["duplicates", "running identifier"])
def test_default_accuracy_is_at_chance(name):
    assert measure_scores(name, 8, "auto").mean(axis=0) == pytest.approx([0.5, 0.5], abs=0.1)


@pytest.mark.parametrize("name", ["replicates", "random walks"])
def test_default_r_squared_is_not_positive(name):
    assert (np.median(measure_scores(name, 8, "auto"), axis=0) < 0.1).all()


@pytest.mark.parametrize("name", ["duplicates", "replicates", "random walks"])
def test_random_split_leaks_on_same_tables(name):
    assert (measure_scores(name, 3, "random").mean(axis=0) > 0.65).all()
