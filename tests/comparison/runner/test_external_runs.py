"""The runs of scikit-learn estimators."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.neighbors import RadiusNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from sklearn.svm import SVC
from sklearn.tree import ExtraTreeClassifier

from nbperc import compare
from nbperc.comparison.runner.splits import DatasetSplits
from nbperc.data.datasets import get_dataset


@pytest.mark.parametrize(("scale", "scaler"), [(True, StandardScaler()), ("minmax", MinMaxScaler((-1, 1)))])
def test_run_equals_a_pipeline_on_the_same_split(scale, scaler):
    estimator, splits = (
        LogisticRegression(class_weight={"benign": 1, "malignant": 3}),
        DatasetSplits(get_dataset("cancer")),
    )
    result = compare(estimator, "cancer", seeds=[7], scale=scale)
    fold, (record,) = splits.get_fold(7, 0), result.records
    expected = make_pipeline(SimpleImputer(), scaler, clone(estimator)).fit(fold.X_train, splits.classes[fold.y_train])
    probabilities = expected.predict_proba(fold.X_test)[:, 1]
    refitted = result.refit_model(*record.key[:4]).predict_proba(fold.X_test)[:, 1]
    assert log_loss(fold.y_test, refitted) == pytest.approx(log_loss(fold.y_test, probabilities))
    assert record.results["test_auc"] == pytest.approx(roc_auc_score(fold.y_test, probabilities))
    assert record.results["seconds"] > 0 and "passes" not in record.results and not len(record.curve)
    assert not hasattr(estimator, "coef_")


def test_nested_estimator_is_seeded_per_run_for_any_number_of_jobs():
    learners = {"tree": make_pipeline(ExtraTreeClassifier()), "boosting": HistGradientBoostingClassifier(max_iter=3)}
    serial, parallel = (compare(learners, "sonar", seeds=4, split="time", n_jobs=count).runs for count in (1, 2))
    pd.testing.assert_frame_equal(serial.drop(columns="seconds"), parallel.drop(columns="seconds"))
    assert serial.query("learner == 'tree'")["test_error"].nunique() > 1  # Every seed has the same rows.


def test_unsupported_task_or_data_is_skipped():
    result = compare([Ridge(), SVC()], ["cancer", "concrete"], seeds=1, scale=False)
    assert result.runs[["learner", "dataset"]].to_numpy().tolist() == [["Ridge", "concrete"]]
    reasons = {(entry["learner"], entry["dataset"]): entry["reason"] for entry in result.study.skipped_learners}
    assert "is a regressor" in reasons["Ridge", "cancer"] and "is a classifier" in reasons["SVC", "concrete"]
    assert "contains NaN" in reasons["SVC", "cancer"]


def test_invalid_parameter_raises_before_any_file_is_written(tmp_path):
    with pytest.raises(ValueError, match="'C' parameter of SVC"):
        compare(["gd", SVC(C=-1)], "iris", out=tmp_path / "study")
    assert not list(tmp_path.iterdir())


def test_one_vs_one_scores_give_no_auc():
    runs = compare({shape: SVC(decision_function_shape=shape) for shape in ("ovr", "ovo")}, "iris", seeds=1).runs
    assert np.isnan(runs["test_auc"]).tolist() == [False, True]


def test_error_on_one_split_is_a_failed_run():
    runs = compare(["rprop", RadiusNeighborsClassifier(1.5)], "iris", seeds=10, max_passes=30).runs
    assert set(runs["stop_reason"]) == {"max_passes", "fitted", "refused"} and len(runs) == 20
