"""The scores of constructed runs, against values that follow from their definitions."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from nbperc.comparison.leaderboard.scores import Leaderboard, compute_mean_interval
from nbperc.comparison.records import RunKey, RunRecord
from nbperc.comparison.study import Study

BASELINES = "pso", "random-search"


def create_leaderboard(points_by_learner, skipped_learners=()):
    """Each learner has one list of (passes, loss) per seed. None is a diverged run. A pass takes a millisecond."""
    dataset = {
        "rows": {"task": "regression", "split": "random"},
        "constant": {"mse": 1.0},
        "network": {"target_loss": None},
    }
    records = []
    for learner, runs in points_by_learner.items():
        for seed, points in enumerate(runs):
            key = RunKey(learner, "data", seed, 0)
            if points is None:
                records.append(RunRecord(key, {"stop_reason": "diverged"}))
                continue
            results = {"stop_reason": "max_passes", "train_loss": points[-1][1], "test_mse": 2 * points[-1][1]}
            curve = np.array([(passes, passes / 1000, loss) for passes, loss in points])
            records.append(RunRecord(key, results, curve=curve))
    learners = {learner: {"family": "population"} for learner in points_by_learner}
    skipped = [{"learner": learner, "dataset": "data", "reason": ""} for learner in skipped_learners]
    seeds = range(len(points_by_learner["pso"]))
    return Leaderboard(Study({"data": dataset}, learners, seeds, skipped_learners=skipped), records, BASELINES)


def compute_scores(*arguments):
    return create_leaderboard(*arguments).compute_scores().set_index("learner")


def test_scores_of_known_curves():
    scores = compute_scores({"pso": [[(10, 0.1), (1000, 0.01)]] * 2, "random-search": [[(100, 0.1)], [(1, 0.9)]]})
    # Half of the targets from 1 to 0.01 are at least 0.1.
    assert scores.loc["pso", ["passes_score", "seconds_score"]].tolist() == pytest.approx([50, 100 * (3 + 1) / 12])
    assert scores.loc["random-search", "passes_score"] == pytest.approx(12.5)
    assert scores["targets_reached"].tolist() == [100, 25]
    assert scores["test_score"].tolist() == pytest.approx([98, 40])
    assert scores["loss_vs_pso"].tolist() == pytest.approx([1, 30])
    assert scores["loss_vs_random-search"].tolist() == pytest.approx([1 / 30, 1])


def test_failures_count_as_a_constant_predictor_and_exact_fits_as_solved():
    runs = {"pso": [[(1, 0.01)]], "diverges": [None], "skipped": [], "exact": [[(1, 0.0)]]}
    scores = compute_scores(runs, ["skipped"])
    assert scores["passes_score"].tolist() == [100, 0, 0, 100]
    assert scores["loss_vs_pso"].tolist() == pytest.approx([1, 100, 100, 0.01])
    assert (scores["failed_runs"].tolist(), scores["skipped_runs"].tolist()) == ([0, 1, 0, 0], [0, 0, 1, 0])


def test_learner_with_a_missing_run_is_not_ranked():
    leaderboard = create_leaderboard({"pso": [[(1, 0.1)]] * 2, "partial": [[(1, 0.001)]]})
    assert (leaderboard.learners, leaderboard.incomplete_learners) == (["pso"], ["partial"])


curves = st.lists(st.tuples(st.integers(1, 10_000), st.floats(1e-6, 2)), min_size=1, max_size=5).map(
    lambda points: list(zip(sorted(x for x, _ in points), sorted((y for _, y in points), reverse=True), strict=True))
)
runs_of_three_seeds = st.lists(curves, min_size=3, max_size=3)


@given(runs_of_three_seeds, runs_of_three_seeds)
def test_score_is_the_area_under_the_distribution_and_ignores_added_learners(baseline_runs, added_runs):
    leaderboard = create_leaderboard({"pso": baseline_runs, "added": added_runs})
    scores = leaderboard.compute_scores().set_index("learner")
    assert scores.loc["pso"].equals(compute_scores({"pso": baseline_runs}).loc["pso"])
    targets = leaderboard.targets["data"][:, None] * (1 + 1e-12)
    budgets = np.geomspace(1, 10_000, 4000)
    losses = [np.min([np.where(passes <= budgets, loss, 9) for passes, loss in run], axis=0) for run in added_runs]
    assert scores.loc["added", "passes_score"] == pytest.approx(100 * np.mean([x <= targets for x in losses]), abs=0.1)


def test_interval_equals_scipy():
    values = np.random.default_rng(0).normal(size=10)
    assert compute_mean_interval(values)[1:] == pytest.approx(stats.ttest_1samp(values, 0).confidence_interval())
