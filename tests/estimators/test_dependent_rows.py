"""The trials and the validation split keep dependent rows on one side."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.model_selection import GroupKFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from nbperc import MLPClassifier, MLPRegressor
from tests.estimators.cases import assert_same_fit, make_regressor

pytestmark = pytest.mark.filterwarnings("ignore:No trial network")


def make_replicates(specimen_count=50, jitter=0.0, seed=0):
    """Return six measurements of each specimen. Most of the target's variance is a random effect of the specimen."""
    random = np.random.default_rng(seed)
    groups = np.arange(specimen_count).repeat(6)
    X = random.normal(size=(specimen_count, 6))
    y = 0.5 * X[:, 0] + random.normal(size=specimen_count)
    noise = random.normal(size=(len(groups), 7))
    return X[groups] + jitter * noise[:, :6], y[groups] + 0.02 * noise[:, 6], groups


def make_random_walks(seed=0):
    walks = np.random.default_rng(seed).normal(size=(300, 6)).cumsum(axis=0)
    return pd.DataFrame(walks[:, :5], index=pd.date_range("2020-01-01", periods=300)), walks[:, 5]


def score_new_specimens(model):
    return model.score(*make_replicates(500, seed=99)[:2])


@pytest.mark.parametrize("parameters", [{}, {"alpha": 1e-4}, {"early_stopping": True}], ids=str)
@pytest.mark.parametrize("seed", range(3))
def test_identical_inputs_do_not_leak(parameters, seed):
    X, y, _ = make_replicates(seed=seed)
    assert score_new_specimens(MLPRegressor(random_state=0, **parameters).fit(X, y)) > -0.25


def test_random_split_ignores_identical_inputs():
    X, y, _ = make_replicates()
    assert MLPRegressor(split="random", random_state=0).fit(X, y).score(X, y) > 0.95


@pytest.mark.parametrize("seed", range(3))
def test_groups_do_not_leak(seed):
    X, y, groups = make_replicates(jitter=0.01, seed=seed)
    model = MLPRegressor(random_state=0)
    assert score_new_specimens(model.fit(X, y, groups=[f"S{group}" for group in groups])) > -0.25
    assert score_new_specimens(model.fit(X, y)) < -0.25


def test_metadata_routing_passes_groups():
    X, y, groups = make_replicates(jitter=0.01)
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(StandardScaler(), MLPRegressor(random_state=0).set_fit_request(groups=True))
        results = cross_validate(
            pipeline, X, y, cv=GroupKFold(2), params={"groups": groups}, return_estimator=True, return_indices=True
        )
    rows = results["indices"]["train"][0]
    expected = MLPRegressor(random_state=0).fit(StandardScaler().fit_transform(X[rows]), y[rows], groups=groups[rows])
    assert_same_fit(results["estimator"][0][-1], expected)


def test_time_index_selects_forward_folds():
    X, y = make_random_walks()
    model = MLPRegressor(random_state=0).fit(X, y)
    assert_same_fit(model, MLPRegressor(split="time", random_state=0).fit(X.to_numpy(), y))
    assert model.loss_ > 3 * MLPRegressor(split="random", random_state=0).fit(X, y).loss_


@pytest.mark.parametrize("step", [1, -1])
def test_validation_rows_are_latest(step):
    X, y = make_random_walks()
    model = make_regressor(early_stopping=True, validation_fraction=0.2).fit(X[::step], y[::step])
    assert_same_fit(model, make_regressor(early_stopping=True).fit(X[:240], y[:240], X[240:], y[240:]))


@pytest.mark.parametrize("parameters", [{}, {"alpha": 1e-4}], ids=str)
@pytest.mark.parametrize("class_count", [2, 3])
def test_class_absent_from_early_folds_is_learnt(parameters, class_count):
    random = np.random.default_rng(0)
    y = np.r_[random.integers(class_count - 1, size=120), random.integers(class_count, size=80)]
    X = random.normal(size=(200, 3)) + 6 * np.eye(3)[y]
    assert MLPClassifier(split="time", random_state=0, **parameters).fit(X, y).score(X, y) > 0.97


@pytest.mark.parametrize("parameters", [{}, {"alpha": 1e-4}, {"early_stopping": True}], ids=str)
@pytest.mark.parametrize("group_sizes", [(50, 50), (30, 30, 40), (90, 10)], ids=str)
def test_very_few_groups(parameters, group_sizes):
    X = np.random.default_rng(0).normal(size=(100, 3))
    groups = np.arange(len(group_sizes)).repeat(group_sizes)
    assert MLPRegressor(random_state=0, **parameters).fit(X, X[:, 0], groups=groups).score(X, X[:, 0]) > 0.9


@pytest.mark.parametrize("day_count", [1, 2])
def test_very_few_distinct_times(day_count):
    index = pd.date_range("2020-01-01", periods=day_count).repeat(60 // day_count)
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 3)), index=index)
    assert MLPRegressor(split="time", random_state=0).fit(X, X[0]).score(X, X[0]) > 0.9
