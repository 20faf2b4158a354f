"""The tested metric, the control, and learners whose curves or metrics are absent or depend on the budget."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from tests.comparison.synthetic import MAX_PASSES, make_result, make_scored_result


def draw_scores(seed, means, dataset_count=1, seed_count=10):
    rng = np.random.default_rng(seed)
    return {
        f"set {index}": {label: rng.normal(mean, 0.02, seed_count).tolist() for label, mean in means.items()}
        for index in range(dataset_count)
    }


def test_chosen_metric_decides_the_test_and_the_ranks():
    noise = np.arange(8) / 1000
    runs = {
        "accurate": [{"test_error": 0.02 + value, "test_f1": 0.49 + value} for value in noise],
        "balanced": [{"test_error": 0.05 + 2 * value, "test_f1": 0.88 + 2 * value} for value in noise],
    }
    for metric, expected in (None, "accurate"), ("f1", "balanced"):
        result = make_result({"a": runs, "b": runs}, metric=metric)
        assert result.pairs()["better"][0] == result.ranks()["learner"][0] == expected
    pair = result.pairs().iloc[0]
    assert (pair["measure"], pair["first"], pair["a12"]) == ("test_f1", "balanced", 1)
    assert pair["difference"] == pytest.approx(0.39 + noise.mean())
    assert "Test F1: balanced is best (0.887)" in result.verdict()


@settings(max_examples=4, deadline=None)
@given(st.integers(0, 999))
def test_higher_is_better_mirrors_lower_is_better(seed):
    errors = draw_scores(seed, {"a": 0.2, "b": 0.21, "c": 0.24}, dataset_count=3)
    aucs = {name: {label: 1 - np.array(row) for label, row in rows.items()} for name, rows in errors.items()}
    by_error = make_scored_result("test_error", errors, control="b")
    by_auc = make_scored_result("test_auc", aucs, metric="auc", control="b")
    for method, columns in ("pairs", ["first", "better", "p_holm", "a12"]), ("ranks", ["learner", "mean_rank", "p"]):
        assert getattr(by_auc, method)()[columns].equals(getattr(by_error, method)()[columns])
    assert by_auc.control_pairs()["control_outcome"].equals(by_error.control_pairs()["control_outcome"])


def test_undefined_values_are_excluded_but_failures_are_penalised():
    first, second = np.linspace(0.8, 0.9, 9), np.linspace(0.7, 0.75, 9)
    runs = {"a": [{"test_auc": value} for value in first], "b": [{"test_auc": value} for value in second]}
    runs["a"][0], runs["a"][1] = {"test_auc": None}, None
    result = make_result({"data": runs}, metric="auc")
    pair = result.pairs().iloc[0]
    penalised = np.append(0.5, first[2:])
    assert pair["pairs"] == 8
    assert pair["p"] == pytest.approx(stats.wilcoxon(penalised, second[1:]).pvalue)
    assert result.summary().loc[("data", "a"), "test_auc"] == pytest.approx(first[2:].mean())
    assert "Missing: the test AUC of 1 run." in result.verdict()


def test_learner_without_the_metric_is_neither_tested_nor_ranked():
    runs = {"old": [{}, {}, None], "a": [{"test_f1": 0.5}] * 3, "b": [{"test_f1": 0.6}] * 3}
    result = make_result({"x": runs, "y": runs}, metric="f1")
    assert set(result.pairs().query("measure == 'test_f1'")[["first", "second"]].to_numpy().ravel()) == {"a", "b"}
    assert result.ranks().query("rows == 'test'")["learner"].tolist() == ["b", "a"]
    assert "no run of old has a test F1" in result.verdict()
    assert set(make_result({"x": {"old": [{}], "older": [{}]}}, metric="f1").pairs()["measure"]) == {"train_mse"}


def test_scikit_learn_estimator_joins_only_the_test_scores():
    external = {"passes": None, "train_mse": None, "test_mse": None, "curve": [], "stop_reason": "fitted"}
    runs = {"svc": [external] * 3, "a": [{}] * 3, "b": [{}] * 3}
    result = make_result({"data": runs}, {"svc": {"family": "scikit-learn"}})
    assert result.pairs()["measure"].tolist() == ["test_error"] * 3 + ["train_mse"]
    assert (
        list(result.fixed_target().loc["data"].index)
        == list(result.fixed_budget(passes=9).loc["data"].index)
        == ["a", "b"]
    )
    assert result.select_learners(["svc", "a"]).pairs()["measure"].tolist() == ["test_error"]


def test_solver_that_read_progress_has_no_result_at_a_smaller_budget():
    result = make_result({"data": {"scheduled": [{"uses_progress": True}], "plain": [{"uses_progress": False}]}})
    for budget in {"passes": MAX_PASSES - 1}, {"seconds": 0.5}:
        assert result.fixed_budget(**budget)["loss"].tolist() == pytest.approx([np.nan, 0.2], nan_ok=True)
    for budget in {"passes": MAX_PASSES}, {"seconds": 1}:
        assert result.fixed_budget(**budget)["loss"].tolist() == [0.1, 0.1]


@pytest.mark.parametrize("seed", range(4))
def test_control_is_corrected_over_its_own_pairs(seed):
    means = {"worse": 0.27, "control": 0.2, "similar": 0.2, "close": 0.22, "better": 0.13}
    scores = draw_scores(seed, means)["set 0"]
    result = make_scored_result("test_error", {"data": scores}, control="control")
    pairs = result.control_pairs().query("rows == 'test'").set_index("learner")
    p_values = {label: stats.wilcoxon(scores["control"], scores[label]).pvalue for label in pairs.index}
    ascending = sorted(p_values.values())
    for label, p_value in p_values.items():
        expected = min(1, max((4 - index) * p for index, p in enumerate(ascending) if p <= p_value))
        direction = "win" if np.mean(scores["control"]) < np.mean(scores[label]) else "loss"
        assert pairs.loc[label, "p_holm"] == pytest.approx(expected)
        assert pairs.loc[label, "control_outcome"] == (direction if expected <= 0.05 else "tie")
    assert pairs.loc[["worse", "better"], "control_outcome"].tolist() == ["win", "loss"]


@pytest.mark.parametrize(("seed_count", "outcome"), [(6, "tie"), (7, "win")])
def test_ties_from_too_few_seeds_are_explained(seed_count, outcome):
    scores = draw_scores(0, {"control": 0.1, "a": 0.3, "b": 0.3}, seed_count=seed_count)
    result = make_scored_result("test_error", scores, control="control")
    assert set(result.control_pairs().query("rows == 'test'")["control_outcome"]) == {outcome}
    assert ("ties on the test rows of set 0 come from too few" in result.verdict()) == (outcome == "tie")


def test_critical_difference_matches_demsar():
    """Demšar (2006) has four classifiers on 14 data sets, for which the critical difference is 1.25."""
    result = make_scored_result("test_error", draw_scores(0, {"a": 0.1, "b": 0.2, "c": 0.3, "d": 0.4}, 14, 1))
    assert result.ranks()["critical_difference"][0] == pytest.approx(1.25, abs=0.005)
    assert result.rankings[0].find_indistinguishable_groups() == [range(2), range(1, 3), range(2, 4)]
    assert result.rankings[1].find_indistinguishable_groups() == [range(4)]
