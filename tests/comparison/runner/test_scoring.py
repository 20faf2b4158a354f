"""The metrics of a run, compared with `sklearn.metrics` on random outputs and on refitted models."""

import dataclasses
import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier

from nbperc import Dataset, Fold, compare
from nbperc.comparison.metrics import METRICS_BY_COLUMN
from nbperc.comparison.runner import scoring
from nbperc.comparison.runner.splits import DatasetSplits
from nbperc.data.datasets import get_dataset

pytestmark = pytest.mark.filterwarnings("ignore::nbperc.errors.ExtrapolationWarning")


def compute_class_metrics(y_true, y_pred, class_scores, classes, positive):
    """Return scikit-learn's metrics. `class_scores` has a column per class, and `positive` is a label or None."""
    with warnings.catch_warnings(action="ignore"):
        selection = {"labels": None if positive is None else [positive], "average": "macro", "zero_division": np.nan}
        matrices = metrics.multilabel_confusion_matrix(y_true, y_pred, labels=selection["labels"])
        indices = [1] if len(classes) == 2 else range(len(classes))
        return {
            "test_error": 1 - metrics.accuracy_score(y_true, y_pred),
            "test_f1": metrics.f1_score(y_true, y_pred, **selection | ({"labels": None} if len(classes) > 2 else {})),
            "test_mcc": metrics.matthews_corrcoef(y_true, y_pred),
            "test_auc": np.mean([metrics.roc_auc_score(y_true == classes[i], class_scores[:, i]) for i in indices]),
            "test_balanced_accuracy": metrics.balanced_accuracy_score(y_true, y_pred),
            "test_sensitivity": metrics.recall_score(y_true, y_pred, **selection),
            "test_specificity": np.nanmean(matrices[:, 0, 0] / matrices[:, 0].sum(axis=1)),
        }


def compute_regression_metrics(y_true, y_pred):
    with warnings.catch_warnings(action="ignore"):
        return {
            "test_mse": metrics.mean_squared_error(y_true, y_pred),
            "test_rmse": metrics.root_mean_squared_error(y_true, y_pred),
            "test_mae": metrics.mean_absolute_error(y_true, y_pred),
            "test_r2": metrics.r2_score(y_true, y_pred),
        }


def assert_metrics_equal(actual, expected):
    assert {name for name in expected if actual[name] is None} == {
        name for name in expected if np.isnan(expected[name])
    }
    expected = {name: value for name, value in expected.items() if not np.isnan(value)}
    assert {name: actual[name] for name in expected} == pytest.approx(expected, rel=1e-9, abs=1e-12)


@given(st.integers(0, 9999), st.integers(2, 5), st.integers(1, 25), st.booleans())
def test_class_metrics_match_scikit_learn_with_ties_and_missing_classes(seed, class_count, row_count, has_positive):
    rng, classes = np.random.default_rng(seed), np.arange(class_count)
    y = rng.choice(class_count, row_count, p=rng.dirichlet(np.ones(class_count)))
    outputs = rng.integers(-2, 3, (class_count + row_count, 1 if class_count == 2 else class_count)).astype(float)
    positive = int(rng.integers(class_count)) if has_positive or class_count == 2 else None
    labels = scoring.ClassLabels(classes, y, classes, class_count, -1 if positive is None else positive)
    class_scores = (np.c_[0 * outputs, outputs] if class_count == 2 else outputs)[class_count:]
    expected = compute_class_metrics(y, class_scores.argmax(axis=1), class_scores, classes, positive)
    assert_metrics_equal(scoring.score_classifier(outputs, labels, "decision"), expected)


@given(st.integers(0, 9999), st.integers(1, 3), st.integers(1, 12))
def test_regression_metrics_match_scikit_learn_with_constant_targets(seed, target_count, row_count):
    rng = np.random.default_rng(seed)
    y = 1e6 + rng.integers(3, size=(1 + row_count, target_count)) * rng.integers(2, size=target_count)
    predictions = y + rng.normal(size=y.shape) * rng.integers(2, size=target_count)
    expected = compute_regression_metrics(y[1:], predictions[1:])
    assert_metrics_equal(scoring.score_regressor(predictions, y[:1], y[1:]), expected)


def test_overflowing_predictions_have_missing_metrics():
    scores = scoring.score_regressor(np.array([[0], [np.inf], [1]]), np.zeros(1), np.arange(2.0))
    assert scores == {"train_mse": 0} | dict.fromkeys(["test_mse", "test_rmse", "test_mae", "test_r2"])


def create_fixed_split(name, dropped_train_class=None, dropped_test_class=None):
    dataset = get_dataset(name)
    is_test = np.arange(len(dataset.y)) % 3 == 0
    train, test = ~is_test & (dataset.y != dropped_train_class), is_test & (dataset.y != dropped_test_class)
    fold = Fold(dataset.X[train], dataset.y[train], dataset.X[test], dataset.y[test])
    return Dataset(name, task="classification", folds=[fold])


@pytest.mark.parametrize(
    ("create_dataset", "positive", "settings"),
    [
        (lambda: get_dataset("cancer"), "malignant", {}),
        (lambda: get_dataset("ionosphere"), "bad", {"output_activation": "identity", "scale": "minmax"}),
        (lambda: dataclasses.replace(get_dataset("cancer"), positive="benign"), "benign", {"early_stopping": True}),
        (lambda: get_dataset("wine"), None, {"loss": "log_loss"}),
        (lambda: dataclasses.replace(get_dataset("iris"), positive="1"), 1, {"output_activation": "identity"}),
        (lambda: create_fixed_split("iris", dropped_test_class=1), None, {"scale": False}),
        (lambda: create_fixed_split("cancer", dropped_test_class="malignant"), "malignant", {}),
    ],
)
def test_class_metrics_are_those_of_the_refitted_model(create_dataset, positive, settings):
    dataset = create_dataset()
    learners = ["gd", "pso", "pa", LogisticRegression(max_iter=500), RidgeClassifier()]
    result, splits = compare(learners, dataset, seeds=1, max_passes=90, **settings), DatasetSplits(dataset)
    assert len(result.records) == len(learners)
    fold = splits.get_fold(0, 0)
    for record in result.records:
        model = result.refit_model(*record.key[:4])
        scores = getattr(model, "predict_proba", None) or model.decision_function
        class_scores = scores(fold.X_test).reshape(len(fold.X_test), -1)
        class_scores = class_scores.repeat(2, axis=1) if class_scores.shape[1] == 1 else class_scores
        y_true, y_pred = splits.classes[fold.y_test], model.predict(fold.X_test)
        assert_metrics_equal(
            record.results, compute_class_metrics(y_true, y_pred, class_scores, splits.classes, positive)
        )
        train_error = np.mean(model.predict(fold.X_train) != splits.classes[fold.y_train])
        assert record.results["train_error"] == pytest.approx(train_error)


def test_class_without_training_rows_is_never_predicted():
    dataset = create_fixed_split("iris", dropped_train_class=1)
    result, fold = compare(["rprop", LogisticRegression()], dataset, seeds=1, max_passes=30), dataset.folds[0]
    for record in result.records:
        model = result.refit_model(*record.key[:4])
        probabilities = np.insert(model.predict_proba(fold.X_test), 1, 0, axis=1)
        expected = compute_class_metrics(fold.y_test, model.predict(fold.X_test), probabilities, range(3), None)
        assert_metrics_equal(record.results, expected)
        assert expected["test_auc"] == pytest.approx(
            metrics.roc_auc_score(fold.y_test, probabilities, multi_class="ovr")
        )


@pytest.mark.parametrize("target_count", [1, 2])
def test_regression_metrics_are_those_of_the_refitted_model(target_count):
    concrete = get_dataset("concrete")
    dataset = dataclasses.replace(concrete, y=np.c_[concrete.y, 1e4 + concrete.X[:, 0]][:, :target_count])
    result, fold = compare(["rprop", Ridge()], dataset, seeds=[5], max_passes=30), DatasetSplits(dataset).get_fold(5, 0)
    for record in result.records:
        predictions = result.refit_model(*record.key[:4]).predict(fold.X_test)
        assert_metrics_equal(record.results, compute_regression_metrics(fold.y_test, predictions))
        columns = {column for column, metric in METRICS_BY_COLUMN.items() if metric.task != "classification"}
        assert record.results.keys() & METRICS_BY_COLUMN.keys() == columns


@pytest.mark.parametrize(
    ("name", "message"), [("iris", "one of the classes of iris"), ("concrete", "requires classes")]
)
def test_unknown_positive_class_is_rejected(name, message):
    with pytest.raises(ValueError, match=message):
        compare("gd", dataclasses.replace(get_dataset(name), positive="yes"))
