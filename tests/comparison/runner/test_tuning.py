"""Tuning gives every learner the same number of trials, and never uses test rows."""

import numpy as np
import pytest

from nbperc import Dataset, Fold, catalog, compare
from nbperc.comparison.runner import tuning
from nbperc.comparison.runner.run_config import NetworkRunConfig
from nbperc.solvers import GradientDescent


def test_trial_counts_are_equal_and_best_validation_trial_is_used():
    result = compare(["gd", "rprop", "pa"], seeds=2, tune=5, max_passes=60)
    trials = result.trials
    assert trials.groupby(["learner", "seed"]).size().tolist() == [5] * 6
    assert set(zip(trials["train_rows"], trials["validation_rows"], strict=True)) == {(510, 90)}
    sorted_trials = trials.sort_values(["validation_error", "validation_mse", "passes", "trial"])
    best_options = sorted_trials.groupby(["learner", "seed"])["tuned"].first()
    assert result.runs.set_index(["learner", "seed"])["tuned"].to_dict() == best_options.to_dict()
    tuned_run = result.runs.iloc[0]
    repeated_run = compare(f"gd:{tuned_run['tuned']}", seeds=1, max_passes=60).runs.iloc[0]
    untuned_run = compare("gd", seeds=1, max_passes=60).runs.iloc[0]
    assert repeated_run["test_mse"] == tuned_run["test_mse"] < untuned_run["test_mse"]


@pytest.mark.parametrize("split_arguments", [{}, {"folds": 3}])
def test_trials_exclude_test_rows_and_use_different_seeds(split_arguments, monkeypatch):
    fits = []
    original_execute_run = NetworkRunConfig.execute_run

    def record_fit(config, record, fold, seed, thread_count):
        fits.append((seed, set(fold.X_train[:, 0]), set(fold.X_test[:, 0])))
        original_execute_run(config, record, fold, seed, thread_count)

    monkeypatch.setattr(NetworkRunConfig, "execute_run", record_fit)
    dataset = Dataset("rows", np.arange(60)[:, None], np.arange(60) % 2, "classification")
    run_count = len(compare("gd", dataset, seeds=2, tune=2, max_passes=6, n_jobs=1, **split_arguments).runs)
    trial_fits, run_fits = fits[:-run_count], fits[-run_count:]
    assert len(trial_fits) == 2 * run_count
    for index, (_, training_rows, validation_rows) in enumerate(trial_fits):
        assert training_rows | validation_rows == run_fits[index // 2][1]
        assert not training_rows & validation_rows
    assert not {seed for seed, *_ in trial_fits} & {seed for seed, *_ in run_fits}


def test_tuned_learners_score_at_chance_on_shuffled_labels():
    # Each data set has new rows, so that the test predictions are independent Bernoulli trials.
    rng = np.random.default_rng(0)
    X = rng.normal(size=(30, 100, 8))
    datasets = [Dataset(str(index), X[index], rng.permutation(100) % 2, "classification") for index in range(30)]
    result = compare(["rprop", "pa"], datasets, seeds=1, tune=8, max_passes=60)
    margin = 3 * 0.5 / np.sqrt(30 * 20)
    assert result.runs.groupby("learner")["test_error"].mean().between(0.5 - margin, 0.5 + margin).all()
    # Selection biases the validation error, as a leak would bias the test error.
    assert result.trials.query("chosen")["validation_error"].mean() < 0.5 - margin


def test_predefined_split_is_tuned_once_on_its_validation_rows(blobs):
    X, y = blobs.X, blobs.y
    fold = Fold(X[:40], y[:40], X[53:], y[53:], X[40:53], y[40:53])
    result = compare("gd", Dataset("fixed", task="classification", folds=[fold]), seeds=4, tune=3, max_passes=30)
    assert result.trials[["train_rows", "validation_rows"]].to_numpy().tolist() == [[40, 13]] * 3
    assert result.runs["tuned"].nunique() == 1


def test_explicit_options_are_not_tuned(blobs):
    result = compare(["bp:momentum=0.1", GradientDescent(learning_rate=0.3)], blobs, seeds=1, tune=3, max_passes=9)
    assert set(result.trials["learner"]) == {"bp:momentum=0.1"}
    assert result.trials["tuned"].str.contains("learning_rate").any()
    assert not result.trials["tuned"].str.contains("momentum").any()


@pytest.mark.parametrize("name", catalog.expand("all"))
def test_declared_search_space_yields_valid_options(name):
    learner = catalog.create_learner(name)
    candidates = tuning.sample_candidates(learner, tuning.get_search_space(learner, name), 30, 0, 0)
    assert len(candidates) == 30
    for options in candidates:
        validated = learner.validate().set_params(**options).validate().get_params()
        assert all(validated[option] == value for option, value in options.items())


def test_range_is_stratified_on_log_scale():
    candidates = tuning.sample_candidates(GradientDescent(), {"learning_rate": (1e-4, 1.0)}, 5, 3, 0)
    assert candidates[0] == {}
    assert sorted(np.floor(np.log10([options["learning_rate"] for options in candidates[1:]]))) == [-4, -3, -2, -1]


def test_failed_trials_are_not_selected(monkeypatch):
    monkeypatch.setattr(GradientDescent, "tuning", {"learning_rate": [-1.0, 1e300]})
    result = compare("gd", "concrete", seeds=1, tune=3, max_passes=30)
    assert sorted(result.trials["stop_reason"]) == ["diverged", "max_passes", "refused"]
    assert result.runs["tuned"].item() == ""


@pytest.mark.parametrize("search_space", [{"rate": [1]}, {"learning_rate": (0, 1)}, {"learning_rate": []}])
def test_invalid_search_space_raises(search_space, monkeypatch):
    monkeypatch.setattr(GradientDescent, "tuning", search_space)
    with pytest.raises(ValueError, match="gd's tuning"):
        compare("gd", tune=2)


@pytest.mark.parametrize(("dataset", "metric", "sign"), [("sonar", "auc", 1), ("concrete", "mae", -1)])
def test_trials_are_selected_by_the_first_metric(dataset, metric, sign, tmp_path):
    arguments = {"seeds": 6, "tune": 8, "max_passes": 60, "out": tmp_path, "write_report": False}
    trials = compare("gd", dataset, metric=metric, **arguments).trials
    scores = sign * trials[f"validation_{metric}"]
    assert scores[trials["chosen"]].tolist() == scores.groupby(trials["seed"]).max().tolist()
    assert compare("gd", dataset, metric="mse", **arguments).trials["chosen"].equals(trials["chosen"])
