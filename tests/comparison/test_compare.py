"""`compare`: its runs, splits, handling of failures and argument validation."""

import gc
import weakref

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_array

import nbperc
from nbperc import Dataset, Fold, MLPClassifier, MLPRegressor, catalog, compare, load_dataset
from nbperc.comparison.runner.run_config import NetworkRunConfig
from nbperc.comparison.runner.splits import DatasetSplits
from nbperc.data.datasets import DATASETS, get_dataset
from nbperc.data.standard import GENERATED_PROBLEMS
from nbperc.utils import memory

PAPER_SETTINGS = {"hidden_layer_sizes": (8,), "activation": "logistic", "loss": "squared_error", "init": "uniform"}
UNREGULARISED_SETTINGS = {"alpha": 0, "tol": None, "early_stopping": False}


def test_defaults_reproduce_paper_experiment():
    result = compare(seeds=1)
    assert list(result.runs["learner"]) == ["pso", "ga", "gd", "quickprop", "bp"]
    assert result.runs["passes"].between(9950, 10_000).all()
    assert "9-8-1 network of logistic units" in str(result)
    assert "600 training and 99 test rows" in str(result)
    options = {name: learner["options"] for name, learner in result.study.learners.items()}
    assert (options["pso"]["population"], options["gd"]["learning_rate"]) == (40, 0.1)
    assert (options["quickprop"]["max_growth"], options["quickprop"]["learning_rate"]) == (1.75, 0.1)
    assert (options["bp"]["learning_rate"], options["bp"]["momentum"]) == (0.1, 0.1)


@pytest.mark.parametrize("name", ["cancer", "iris", "concrete"])
def test_run_matches_direct_estimator_fit(name):
    row = compare("rprop", name, seeds=[7], max_passes=90, **PAPER_SETTINGS).runs.iloc[0]
    fold = DatasetSplits(get_dataset(name)).get_fold(7, 0)
    estimator_class = MLPRegressor if name == "concrete" else MLPClassifier
    model = estimator_class(**PAPER_SETTINGS, **UNREGULARISED_SETTINGS, solver="rprop", max_passes=90, random_state=7)
    model.fit(fold.X_train, fold.y_train)
    assert row["train_mse"] == pytest.approx(model.loss_)
    if name == "concrete":
        assert row["test_mse"] == pytest.approx(np.mean((model.predict(fold.X_test) - fold.y_test) ** 2))
        assert np.isnan(row["test_error"])
    else:
        assert row["train_error"] == pytest.approx(1 - model.score(fold.X_train, fold.y_train))
        assert row["test_error"] == pytest.approx(1 - model.score(fold.X_test, fold.y_test))


def test_learners_share_split_and_initial_weights_per_seed():
    initial_points = compare(seeds=3, max_passes=100).curves.query("passes == 0")
    initial_losses = initial_points.pivot(index="seed", columns="learner")["loss"]
    assert initial_losses.shape == (3, 5)
    assert initial_losses.nunique(axis=1).eq(1).all()
    assert initial_losses["pso"].is_unique


@given(st.integers(0, 99), st.integers(2, 9), st.integers(20, 60))
def test_folds_partition_rows_and_are_stratified(seed, fold_count, row_count):
    dataset = Dataset("rows", np.arange(row_count)[:, None], np.arange(row_count) % 3 == 0, "classification")
    folds = [DatasetSplits(dataset, fold_count=fold_count).get_fold(seed, index) for index in range(fold_count)]
    assert sorted(np.concatenate([fold.X_test[:, 0] for fold in folds])) == list(range(row_count))
    assert all(sorted([*fold.X_train[:, 0], *fold.X_test[:, 0]]) == list(range(row_count)) for fold in folds)
    assert np.ptp([fold.y_test.sum() for fold in folds]) <= 1


def test_predefined_folds_allow_different_features_and_are_weighted_by_rows(blobs):
    X, y = blobs.X, blobs.y
    folds = [Fold(X[:70], y[:70], X[70:], y[70:]), Fold(X[30:, :1], y[30:], X[:30, :1], y[:30])]
    result = compare("rprop", Dataset("fixed", task="classification", folds=folds), seeds=2, max_passes=30)
    assert result.runs[["seed", "fold", "test_rows"]].to_numpy().tolist() == [
        [0, 0, 10],
        [0, 1, 30],
        [1, 0, 10],
        [1, 1, 30],
    ]
    misclassified_count = result.runs["test_error"] @ result.runs["test_rows"]
    assert result.summary()["test_error"].item() == pytest.approx(misclassified_count / 80)


def test_class_absent_from_training_rows_is_misclassified(blobs):
    fold = Fold(blobs.X, np.array(["b", "c"])[blobs.y], blobs.X[:5], ["a"] * 5)
    result = compare("gd", Dataset("new", task="classification", folds=[fold]), seeds=1, max_passes=9)
    assert result.runs["test_error"].item() == 1


def test_divergence_does_not_abort_other_learners():
    result = compare(["gd:learning_rate=1e4", "rprop"], "concrete", seeds=2, max_passes=60)
    assert result.runs["stop_reason"].tolist() == ["diverged"] * 2 + ["max_passes"] * 2
    assert result.summary()["diverged"].tolist() == [2, 0]
    assert result.fixed_target()["ert_passes"].iloc[0] == np.inf


def test_diverged_run_releases_fold_without_garbage_collection(monkeypatch):
    fold_references = []
    original_execute_run = NetworkRunConfig.execute_run

    def record_fold(config, record, fold, seed, thread_count):
        fold_references.append(weakref.ref(fold))
        original_execute_run(config, record, fold, seed, thread_count)

    monkeypatch.setattr(NetworkRunConfig, "execute_run", record_fold)
    gc.disable()
    try:
        result = compare("gd:learning_rate=1e4", "concrete", seeds=2, max_passes=60, n_jobs=1)
        assert result.runs["stop_reason"].tolist() == ["diverged"] * 2
        assert [reference() for reference in fold_references[-2:]] == [None, None]
    finally:
        gc.enable()


def test_unsupported_learners_are_skipped_with_reason(blobs, monkeypatch):
    monkeypatch.setattr(memory, "get_available_bytes", lambda: 2**28)
    result = compare(["bfgs", "gd"], blobs, seeds=1, max_passes=6, hidden_layer_sizes=(100, 100))
    assert list(result.runs["learner"]) == ["gd"]
    assert result.skipped[0].startswith("bfgs on blobs")
    assert "GB" in result.skipped[0]
    result = compare(["gd", "rprop", "pso"], blobs, seeds=1, max_passes=80, activation="step")
    assert list(result.runs["learner"]) == ["pso"]
    assert all(word in " ".join(result.skipped) for word in ("gd", "rprop", "no gradient"))


def test_learner_without_enough_validation_rows_is_skipped():
    result = compare(["pso-topology", "gd"], "encoder", seeds=1, max_passes=9)
    assert result.skipped[0].startswith("pso-topology on encoder")


@pytest.mark.usefixtures("no_figures")
def test_out_of_memory_run_is_retried_on_resume(blobs, monkeypatch, tmp_path):
    original_execute_run = NetworkRunConfig.execute_run

    def raise_memory_error_for_seed_1(config, record, fold, seed, thread_count):
        if seed == 1:
            raise MemoryError
        original_execute_run(config, record, fold, seed, thread_count)

    arguments = {"learners": "gd", "data": blobs, "seeds": 3, "max_passes": 9, "out": tmp_path}
    with monkeypatch.context() as patch:
        patch.setattr(NetworkRunConfig, "execute_run", raise_memory_error_for_seed_1)
        assert "ran out of memory in 1 of 3 runs" in compare(**arguments).verdict()
    assert set(compare(**arguments).runs["stop_reason"]) == {"max_passes"}


def test_study_sets_every_network_parameter_explicitly():
    settings = compare("gd", seeds=1, max_passes=3).study.datasets["cancer"]["network"]
    assert MLPClassifier().get_params().keys() - settings.keys() == {
        "solver",
        "split",
        "random_state",
        "n_jobs",
        "verbose",
        "warm_start",
    }
    assert "auto" not in settings.values()


def test_perceptrons_and_networks_run_in_one_study():
    result = compare(["pla", "pocket", nbperc.VotedPerceptron(), "lm"], ["sonar", "concrete"], seeds=2, max_passes=300)
    sonar_runs = result.runs.query("dataset == 'sonar'").set_index("learner")
    assert sonar_runs.loc[["pla", "pocket", "voted"], ["train_mse", "test_mse"]].isna().all(axis=None)
    assert sonar_runs["test_error"].notna().all()
    assert sonar_runs["passes"].max() <= 300
    assert result.skipped[0].startswith("pla, pocket, voted on concrete")
    fold = DatasetSplits(get_dataset("sonar")).get_fold(0, 0)
    model = nbperc.Perceptron(max_passes=300, random_state=0).fit(fold.X_train, fold.y_train)
    assert sonar_runs.loc["pla", "test_error"].iloc[0] == pytest.approx(1 - model.score(fold.X_test, fold.y_test))


def test_budget_below_one_iteration_is_reported():
    assert "lm finished no iteration in 2 of 2 runs" in compare("lm", seeds=2, max_passes=5).verdict()


@pytest.mark.parametrize("passes", [0.5, 20.3, 20.6, 20.9])
def test_perceptron_curve_excludes_partial_epoch(passes):
    truncated_curve = compare("pla", seeds=1, max_passes=passes).curves
    longer_curve = compare("pla", seeds=1, max_passes=30).curves
    assert (truncated_curve["loss"] >= longer_curve["loss"].min()).all()


def test_perceptron_options_override_study_settings():
    assert compare("pla:max_iter=3", seeds=1).runs["iterations"].item() == 3
    train_errors = compare(["pla", "pla:scale=true"], "wine", scale=False, max_passes=20, seeds=1).runs["train_error"]
    assert train_errors[1] < train_errors[0]


def test_tuning_does_not_increase_perceptron_budget():
    result = compare("voted", "sonar", tune=5, max_iter=3, seeds=2)
    assert max(*result.trials["iterations"], *result.runs["iterations"]) == 3


def test_all_runs_every_applicable_learner():
    result = compare("all", ["cancer", "concrete"], seeds=1, max_passes=100)
    learners_by_dataset = result.runs.groupby("dataset")["learner"].agg(list)
    assert "Unfinished" not in result.verdict()
    assert learners_by_dataset["cancer"] == catalog.expand("all")
    skipped_learners = set(learners_by_dataset["cancer"]) - set(learners_by_dataset["concrete"])
    assert skipped_learners == set(catalog.expand("perceptron"))
    assert [entry["learner"] for entry in result.study.skipped_learners] == catalog.expand("perceptron")


DATA_AND_NETWORK_SHAPES = {
    "cancer": ((699, 9), "9-8-1"),
    "sonar": ((208, 60), "60-12-1"),
    "ionosphere": ((351, 34), "34-8-1"),
    "concrete": ((1030, 8), "8-8-1"),
    "iris": ((150, 4), "4-4-3"),
    "wine": ((178, 13), "13-4-3"),
    "digits": ((1797, 64), "64-16-10"),
    "xor": ((4, 2), "2-2-1"),
    "parity": ((8, 3), "3-10-10-1"),
    "encoder": ((10, 10), "10-5-10"),
    "two-spirals": ((194, 2), "2-20-20-1"),
    "sine": ((41, 1), "1-5-1"),
    "parity-5": ((32, 5), "5-10-10-1"),
    "encoder-12-2": ((12, 12), "12-2-12"),
}


@pytest.mark.parametrize("name", sorted({*DATASETS, *DATA_AND_NETWORK_SHAPES} - {*GENERATED_PROBLEMS}))
def test_bundled_datasets_define_network_and_target_loss(name):
    data_shape, layer_sizes = DATA_AND_NETWORK_SHAPES[name]
    result = compare("gd", name, seeds=1, max_passes=3)
    assert load_dataset(name)[0].shape == data_shape
    assert f"{layer_sizes} network" in str(result)
    assert (result.datasets[name].goal.source == "target") == (result.runs["test_rows"].item() == 0)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"learners": "auto"}, "auto is not a learner"),
        ({"learners": "quikprop"}, "quickprop"),
        ({"learners": []}, "at least one learner"),
        ({"data": "canser"}, "cancer"),
        ({"data": ["xor", "xor"]}, "the same name"),
        ({"data": np.ones((3, 2))}, "nbperc.Dataset"),
        ({"seeds": 0}, "seeds"),
        ({"seeds": [1, 1]}, "no duplicates"),
        ({"seeds": 10**12}, "at most"),
        ({"tune": 10**9}, "at most"),
        ({"folds": 700}, "at most 699"),
        ({"folds": 5, "test_size": 0.2}, "either folds or a test size"),
        ({"folds": 2, "data": Dataset("rare", np.eye(4), [0, 0, 0, 1], "classification")}, "a single row"),
        ({"test_size": 699}, "fewer rows"),
        ({"test_size": 2, "data": "encoder"}, "no row can be held out"),
        ({"goal": -1}, "goal"),
        ({"goal": {"sonar": 0.1}}, "sonar"),
        ({"max_pases": 5}, "max_passes"),
        ({"max_passes": None}, "needs a budget"),
        ({"hidden_layer_sizes": "auto"}, "must use the same value"),
        ({"learners": "gd", "activation": "step"}, "No learner can run.*no gradient"),
        ({"data": Dataset("one", np.ones((4, 1)), ["a"] * 4, "classification")}, "only one class, 'a'"),
    ],
)
def test_invalid_arguments_raise_and_create_no_directory(arguments, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        compare(**arguments, out=tmp_path / "study")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"X": [[1], [2]], "y": [0]}, "one y per row"),
        ({"X": [[1], [np.inf]], "y": [0, 1]}, "infinite"),
        ({"X": [["a"], ["b"]], "y": [0, 1]}, "not a number"),
        ({"X": [[1], [2]], "y": pd.Series(["a", None])}, "without a target"),
        ({"X": [[1], [2]], "y": ["a", np.nan]}, "without a target"),
        ({"X": [[1], [2]], "y": np.ma.masked_equal([0, 1], 1)}, "without a target"),
        ({"X": csr_array(np.eye(2)), "y": [0, 1]}, "sparse X"),
        ({"folds": [Fold([[1], [2]], [0, 1], [[1, 2]], [0])]}, "2 inputs"),
        ({"folds": [Fold([[1], [2]], [0, 1], [[1]], ["0"])]}, "all text or all numbers"),
    ],
)
def test_dataset_rejects_invalid_rows(arguments, message):
    with pytest.raises(ValueError, match=message):
        Dataset("invalid", task="classification", **arguments)


@pytest.mark.parametrize(
    "X",
    [
        np.ma.masked_equal([[1, -999], [3, 4]], -999),
        pd.DataFrame({"a": [1, 3], "b": [None, 4]}).convert_dtypes(),
        [[1, None], [3, 4]],
    ],
    ids=["masked", "nullable", "None"],
)
def test_dataset_converts_missing_inputs_to_nan(X):
    np.testing.assert_array_equal(Dataset("missing", X, [0, 1], "classification").X, [[1, np.nan], [3, 4]], strict=True)
    with pytest.raises(ValueError, match="without a target"):
        Dataset("missing", np.eye(2), X, "regression")


def test_data_accepts_path_string_or_table(tmp_path):
    X, y = load_dataset("iris")
    path = tmp_path / "flowers.csv"
    pd.DataFrame(X, columns=list("abcd")).assign(label=np.array(list("uvw"))[y]).to_csv(path, index=False)
    expected = compare("gd", Dataset("flowers", X, y, "classification"), seeds=2, max_passes=30).runs
    for data in path, str(path), nbperc.read_table(path):
        runs = compare("gd", data, seeds=2, max_passes=30).runs
        pd.testing.assert_frame_equal(runs[["dataset", "test_mse"]], expected[["dataset", "test_mse"]])


def test_random_state_in_learner_spec_is_rejected():
    with pytest.raises(ValueError, match="a comparison seeds every learner"):
        compare("pla:random_state=5", "iris")
