"""`Result.refit_model`, on the result of `compare` and on a loaded study."""

import pickle
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from nbperc import compare, load_dataset, load_result
from nbperc.comparison.runner.splits import DatasetSplits
from nbperc.data.datasets import get_dataset

pytestmark = [pytest.mark.usefixtures("no_figures"), pytest.mark.filterwarnings("error:The refitted model")]


@pytest.mark.parametrize("folds", [None, 3])
def test_refitted_models_have_the_stored_test_errors(tmp_path, solver_file, folds):
    learners = ["gd", f"{solver_file}:SignDescent", "averaged", "sklearn.tree.DecisionTreeClassifier:max_features=1"]
    arguments = {"seeds": [3, 8], "max_passes": 30, "tune": 3, "folds": folds, "sweep": {"hidden": [2, (3, 2)]}}
    result = compare(learners, "iris", out=tmp_path / "study", write_report=False, **arguments)
    splits = DatasetSplits(get_dataset("iris"), fold_count=folds)
    assert result.runs["tuned"].any()
    for source in result.select_learners(result.study.learners), load_result(tmp_path / "study"):
        for run in result.runs.query("seed == 8").itertuples():
            fold = splits.get_fold(run.seed, run.fold)
            model = source.refit_model(run.learner, "iris", run.seed, run.fold)
            assert np.mean(model.predict(fold.X_test) != fold.y_test) == pytest.approx(run.test_error)


@pytest.mark.parametrize("flags", [["--test-size", 0.3, "--groups", "site"], ["--test", "test.csv", "--drop", "site"]])
def test_moved_project_is_refitted_until_its_files_change(command, solver_file, flags):
    X, y = load_dataset("iris")
    table = pd.DataFrame(X, columns=list("abcd")).assign(label=np.array(list("xyz"))[y], site=np.arange(150) % 11)
    table[::2].to_csv("train.csv", index=False)
    table[1::2].to_csv("test.csv", index=False)
    flags = "--data", "train.csv", "--target", "label", *flags, "--seeds", 2, "--passes", 30, "--out", "study"
    assert command("compare", "solver.py:SignDescent:learning_rate=0.05", *flags)[0] == 0
    Path("moved").mkdir()
    for name in "train.csv", "test.csv", "solver.py", "study":
        shutil.move(name, "moved")
    result = load_result("moved/study")
    key = "SignDescent:learning_rate=0.05", "train", 1
    model = result.refit_model(*key)
    assert (model.loss_, model.classes_.tolist()) == (result.runs["train_loss"][1], ["x", "y", "z"])
    Path("moved/solver.py").write_text(Path("moved/solver.py").read_text().replace("-=", "+="))
    with pytest.raises(ValueError, match=r"source code of SignDescent.* has changed"):
        result.refit_model(*key)
    table[2::2].to_csv("moved/train.csv", index=False)
    with pytest.raises(ValueError, match="the data of train have changed"):
        result.refit_model(*key)
    Path("moved/train.csv").unlink()
    with pytest.raises(ValueError, match=r"there is no file .*train\.csv"):
        result.refit_model(*key)


def test_objects_in_memory_need_the_original_call(blobs, tmp_path):
    learners = {"gd": "gd", "pipeline": make_pipeline(LogisticRegression())}
    arguments = {"data": [blobs, "iris"], "seeds": 1, "max_passes": 20, "out": tmp_path, "write_report": False}
    result = compare(learners, **arguments)
    for restored in load_result(tmp_path), pickle.loads(pickle.dumps(result)):
        with pytest.raises(ValueError, match=r"Cannot restore the data set blobs.*Repeat"):
            restored.refit_model("gd", "blobs", 0)
        with pytest.raises(ValueError, match="Cannot restore the learner pipeline"):
            restored.refit_model("pipeline", "iris", 0)
    resumed = compare({"pipeline": learners["pipeline"]}, **arguments)
    assert resumed.refit_model("pipeline", "blobs", 0).score(blobs.X, blobs.y) > 0.7
    assert resumed.refit_model("gd", "blobs", 0).loss_ == result.runs["train_loss"][0]


def test_version_1_run_is_refitted_and_a_different_loss_warns():
    result = load_result(Path(__file__).parent / "stored" / "format-1-custom-solver")
    record = next(record for record in result.records if record.key[:3] == ("rprop", "iris", 1))
    assert result.refit_model("rprop", "iris", 1).loss_ == pytest.approx(record.results["train_loss"])
    record.results["train_loss"] *= 1.01
    with pytest.warns(UserWarning, match="The refitted model has a training loss"):
        result.refit_model("rprop", "iris", 1)


@pytest.mark.parametrize(
    ("key", "message"),
    [(("gdd", "blobs", 0), "Did you mean 'gd'"), (("gd", "iris", 0), "data set"), (("gd", "blobs", 0, 1), "fold=1")],
)
def test_unknown_run_is_rejected(blobs, key, message):
    with pytest.raises(ValueError, match=message):
        compare("gd", blobs, seeds=1, max_passes=5).refit_model(*key)
