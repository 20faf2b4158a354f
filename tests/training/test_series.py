"""`objective.progress`, `objective.record` and the diversity of a population."""

import numpy as np
import pytest

import nbperc
from nbperc.catalog import create_solver
from nbperc.network.series import SeriesLog
from nbperc.solvers import Solver
from nbperc.solvers.custom import CustomSolverError
from nbperc.training.restarts import train_network
from nbperc.training.stopping import TrainingLimits
from tests.estimators.cases import make_regression_data, make_regressor
from tests.training.cases import make_problem

X, y = make_regression_data()


class RecordingDescent(Solver):
    late_iteration: int = 3

    def start(self, objective):
        self.gradient, self.iteration = np.zeros(objective.size), 0
        objective.record("budget", objective.pass_budget)

    def step(self, objective):
        objective.record("progress", objective.progress)
        objective.record("loss", objective.gradient(objective.weights, self.gradient))
        objective.weights -= 0.01 * self.gradient
        self.iteration += 1
        if self.iteration >= self.late_iteration:
            objective.record("步长/σ", self.iteration)


class TooManySeries(Solver):
    def start(self, objective):
        for index in range(17):
            objective.record(f"series {index}", 1.0)

    def step(self, objective):
        pass


@pytest.mark.parametrize(
    ("limits", "iteration_count", "pass_budget"),
    [({"max_iter": 10}, 10, np.inf), ({"max_passes": 15}, 5, 15), ({"max_iter": 4, "max_passes": 300}, 4, 300)],
)
def test_progress_is_largest_fraction_of_any_budget(limits, iteration_count, pass_budget):
    history = make_regressor(solver=RecordingDescent(), **limits).fit(X, y).history_
    assert history["progress"].tolist()[1:] == pytest.approx(np.arange(iteration_count) / iteration_count)
    assert history["budget"].dropna().to_dict() == {0: pass_budget}


def test_progress_follows_time_budget():
    history = make_regressor(solver=RecordingDescent(), max_iter=None, max_time=0.01).fit(X, y).history_
    np.testing.assert_allclose(history["progress"][1:], history["seconds"][:-1] / 0.01)


@pytest.mark.parametrize("late_iteration", [3, 4500])
def test_series_are_aligned_with_iterations_and_saved(late_iteration, tmp_path):
    make_regressor(solver=RecordingDescent(late_iteration=1), max_iter=5000).fit(X, y)  # Fills the reused buffers.
    model = make_regressor(solver=RecordingDescent(late_iteration=late_iteration), max_iter=5000).fit(X, y)
    history = model.history_
    assert history["步长/σ"].dropna().to_dict() == {index: index for index in range(late_iteration, 5001)}
    np.testing.assert_allclose(history["recorded_loss"][1:], history["loss"][:-1] / y.var() / 2)
    nbperc.save(model, tmp_path / "model.npz")
    assert nbperc.load(tmp_path / "model.npz").history_.equals(history)
    assert list(make_regressor().fit(X, y).history_) == ["iteration", "passes", "seconds", "loss"]


def test_too_many_series_is_an_error():
    with pytest.raises(CustomSolverError, match="at most 16 series"):
        make_regressor(solver=TooManySeries()).fit(X, y)


def test_diversity_is_root_mean_square_distance_from_centroid():
    members, series = np.random.default_rng(0).normal(1e6, 2, (7, 5)), SeriesLog()
    series.track_diversity()
    series.observe_population(members, 0)
    assert series.values[0] == pytest.approx(np.sqrt(members.var(axis=0).sum()))


@pytest.mark.parametrize(("solver", "names"), [("pso", ["diversity"]), ("rprop", [])])
def test_tracked_diversity_is_sparse_and_does_not_change_run(solver, names):
    arguments = make_problem(X, y), create_solver(solver), TrainingLimits(200), 0
    (tracked,), (untracked,) = train_network(*arguments, tracks_diversity=True), train_network(*arguments)
    np.testing.assert_array_equal(tracked.weights, untracked.weights)
    assert list(tracked.get_series()) == names and not untracked.get_series()
    assert all(10 < len(points) < 30 for points in tracked.get_series().values())
    assert not tracked.uses_progress


def test_reading_progress_is_reported():
    (trainer,) = train_network(make_problem(X, y), RecordingDescent(), TrainingLimits(2), 0)
    assert trainer.uses_progress
