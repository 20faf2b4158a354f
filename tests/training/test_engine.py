"""A run on reused structs equals a run on new ones."""

import gc
import pickle
import weakref

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nbperc import catalog
from nbperc.jit.snapshot import StructMemory
from nbperc.kernels.random import Random
from nbperc.network.search import SearchState
from nbperc.training import engine
from tests.estimators.cases import assert_same_fit, get_weights, make_regression_data, make_regressor

X, y = make_regression_data(targets=2)
OTHER_X, OTHER_Y = make_regression_data(targets=2, seed=1)


@pytest.fixture
def engine_count(monkeypatch):
    """Empty the pools, and return a list with one entry for each engine that is built afterwards."""
    engine._get_pool.cache_clear()
    entries, build_engine = [], engine.Engine.__init__
    monkeypatch.setattr(engine.Engine, "__init__", lambda *arguments: entries.append(build_engine(*arguments)))
    return entries


def fit_on_new_engine(model, *data):
    engine._get_pool.cache_clear()
    return model.fit(*data)


@pytest.mark.parametrize("solver", catalog.SOLVERS)
def test_earlier_run_does_not_affect_fit(solver, engine_count):
    def create_model(**overrides):
        return make_regressor(solver=solver, max_iter=4, n_jobs=1, **overrides)

    expected = create_model().fit(X, y, X[:20], y[:20])
    engine._get_pool.cache_clear()
    engine_count.clear()
    create_model(alpha=2.0, init="nguyen-widrow", random_state=5).fit(OTHER_X, 3 * OTHER_Y, X[20:40], y[20:40])
    first_run_count = len(engine_count)
    actual = create_model().fit(X, y, X[:20], y[:20])
    assert len(engine_count) == first_run_count > 0
    assert_same_fit(actual, expected)
    assert actual.history_.drop(columns="seconds").equals(expected.history_.drop(columns="seconds"))


FIT_SETTINGS = st.fixed_dictionaries(
    {
        "solver": st.sampled_from(["rprop", "rprop:learning_rate=0.3", "gd", "bp"]),
        "alpha": st.sampled_from([0.0, 0.5]),
        "scale": st.sampled_from([True, "minmax"]),
        "max_iter": st.integers(1, 200),
        "max_passes": st.sampled_from([None, 40]),
        "tol": st.sampled_from([None, 0.1]),
        "init": st.sampled_from(["uniform", "nguyen-widrow"]),
        "random_state": st.integers(0, 3),
    }
)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(FIT_SETTINGS, min_size=2, max_size=4))
def test_sequence_of_fits_equals_separate_fits(sequence):
    tables = [(X, y), (OTHER_X, OTHER_Y)] * 2
    models = [make_regressor(**parameters).fit(*table) for parameters, table in zip(sequence, tables, strict=False)]
    for model, parameters, table in zip(models, sequence, tables, strict=False):
        expected = fit_on_new_engine(make_regressor(**parameters), *table)
        assert_same_fit(model, expected)
        assert model.stop_reason_ == expected.stop_reason_


@pytest.mark.parametrize("solver", ["rprop", "pso"])
def test_warm_start_continues_after_other_fits_and_pickling(solver):
    model = make_regressor(solver=solver, max_iter=10, warm_start=True).fit(X, y)
    make_regressor(solver=solver, random_state=1).fit(OTHER_X, OTHER_Y)
    model = pickle.loads(pickle.dumps(model.fit(X, y)))
    assert_same_fit(fit_on_new_engine(model, X, y), make_regressor(solver=solver).fit(X, y))


def test_editing_fitted_model_does_not_affect_later_fits():
    model = make_regressor().fit(X, y)
    expected = get_weights(model)
    model.solver_.learning_rate, model.chosen_["alpha"] = 5.0, 9.0
    later = make_regressor().fit(X, y)
    np.testing.assert_array_equal(get_weights(later), expected)
    assert later.chosen_["alpha"] == 0


def test_mutated_rows_are_read_again():
    inputs = OTHER_X / 1000
    make_regressor(scale=False).fit(inputs, y)
    inputs[:] = X / 1000
    expected = make_regressor(scale=False)
    assert_same_fit(make_regressor(scale=False).fit(inputs, y), fit_on_new_engine(expected, X / 1000, y))


@pytest.mark.parametrize("row_count", [50, 100_000])
def test_pool_keeps_no_reference_to_inputs(row_count):
    inputs = np.ones((row_count, 3))
    reference = weakref.ref(inputs)
    make_regressor(scale=False, max_iter=1, n_jobs=1).fit(inputs, np.zeros(row_count))
    del inputs
    gc.collect()
    assert reference() is None


def test_snapshot_restores_nested_scalars_and_arrays_to_other_structs():
    source, destination = (SearchState(np.full(5, float(seed)), Random(seed)) for seed in (1, 2))
    source.random.position, source.loss, source.uses_progress = 7, 0.25, True
    StructMemory(destination).restore_snapshot(StructMemory(source).save_snapshot())
    assert (destination.random.seed, destination.random.position) == (source.random.seed, 7)
    assert (destination.loss, destination.uses_progress) == (0.25, True)
    source.weights[:] = 0
    assert destination.weights.tolist() == [1] * 5
    with pytest.raises(ValueError, match="Expected a snapshot of"):
        StructMemory(SearchState(np.zeros(6), Random(0))).restore_snapshot(StructMemory(source).save_snapshot())
