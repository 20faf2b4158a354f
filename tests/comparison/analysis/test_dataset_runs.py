"""Fixed-budget and fixed-target statistics, compared with runs that stop at that budget or target."""

import numpy as np
import pytest

from nbperc import compare


def test_fixed_target_matches_runs_stopped_at_goal():
    arguments = {"learners": ["rprop", "gd"], "seeds": 8, "max_passes": 150}
    table = compare(**arguments).fixed_target(0.018).loc["cancer"]
    stopped_runs = compare(**arguments, target_loss=0.018).runs.query("learner == 'rprop'")
    success_count = (stopped_runs["stop_reason"] == "target").sum()
    row = table.loc["rprop"]
    assert row["reached"] == success_count > 0
    assert row["ert_passes"] == pytest.approx(stopped_runs["passes"].sum() / success_count)
    assert row["ert_passes_low"] < row["ert_passes"] < row["ert_passes_high"]
    assert table.loc["gd", ["success_rate", "ert_passes"]].tolist() == [0, np.inf]


def test_fixed_budget_matches_runs_stopped_at_budget():
    long_result, short_result = (compare("gd", seeds=5, max_passes=passes) for passes in (900, 60))
    row = long_result.fixed_budget(passes=60).loc["cancer", "gd"]
    expected = short_result.runs["train_mse"].quantile([0.5, 0.25, 0.75])
    assert row[["loss", "loss_q25", "loss_q75"]].tolist() == pytest.approx(expected.tolist(), rel=1e-5)
    final_loss = long_result.runs["train_mse"].median()
    assert long_result.fixed_budget(seconds=99)["loss"].item() == pytest.approx(final_loss, rel=1e-5)


def test_goal_is_user_specified_target_loss_or_automatic():
    result = compare(["gd", "rprop", "pso"], ["cancer", "xor"], seeds=3, max_passes=200)
    final_losses = result.curves.query("dataset == 'cancer'").groupby(["learner", "seed"])["loss"].min()
    median_loss = final_losses.groupby("learner").median().median()
    assert result.datasets["xor"].goal == (0.001, "target")
    assert median_loss <= result.datasets["cancer"].goal.loss < 1.1 * median_loss
    assert result.with_goal({"cancer": 0.05}).datasets["cancer"].goal == (0.05, "user")
    with pytest.warns(UserWarning, match=r"0\.052, not 0\.0512"):
        assert result.fixed_target({"cancer": 0.0512}).loc["cancer", "goal"].eq(0.052).all()


def test_curve_includes_cost_of_all_restarts():
    result = compare("gd", seeds=1, max_passes=90, n_init=3)
    assert result.curves["passes"].max() == result.runs["passes"].item() == 90
