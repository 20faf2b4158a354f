"""The metrics of one run, from a model's outputs for the training rows followed by the test rows.

Each metric has the value of its function in `sklearn.metrics`, and is None where that function is undefined or not
finite. As in scikit-learn, the MCC of constant labels or predictions is 0, and the R² of a constant target is 0 or 1.
"""

import math
from typing import Literal, NamedTuple

import numpy as np

from nbperc.jit.compiler import njit
from nbperc.kernels.arrays import Array

type Scores = dict[str, float | None]
# A network's outputs are compared with 0-or-1 targets. A decision function's single column is compared with 0.
type OutputType = Literal["network", "softmax", "decision"]

_CLASS_COLUMNS = (
    "test_f1",
    "test_mcc",
    "test_balanced_accuracy",
    "test_sensitivity",
    "test_specificity",
)
_REGRESSION_COLUMNS = "test_mse", "test_rmse", "test_mae", "test_r2"
_TRUE, _PREDICTED, _CORRECT = range(3)  # The rows of the array of counts by class.
_NO_COUNTS = np.empty((3, 0))
NO_POSITIVE_CLASS = -1


class ClassLabels(NamedTuple):
    """The labels of a fold, as indices into the data set's `class_count` classes.

    `model_classes` are those of the training rows. With two of them, a single output represents the second.
    """

    train: Array
    test: Array
    model_classes: Array
    class_count: int
    positive_class: int


@njit
def _count_predictions(
    outputs: Array, labels: Array, model_classes: Array, threshold: float, counts: Array
) -> tuple[float, float]:
    """Add each row to `counts`, and return the error rate and the MSE."""
    output_count = outputs.shape[1]
    first_class = len(model_classes) - output_count
    error_count, squared_error = 0, 0.0
    for row in range(len(labels)):
        label, best_unit = labels[row], 0
        for unit in range(output_count):
            # If the row's class is absent from the training rows, all its targets are 0.
            squared_error += (outputs[row, unit] - (model_classes[first_class + unit] == label)) ** 2
            if outputs[row, unit] > outputs[row, best_unit]:
                best_unit = unit
        prediction = model_classes[int(outputs[row, 0] > threshold) if first_class else best_unit]
        error_count += prediction != label
        if counts.shape[1]:
            counts[_TRUE, label] += 1
            counts[_PREDICTED, prediction] += 1
            counts[_CORRECT, label] += prediction == label
    return error_count / len(labels), squared_error / outputs.size


@njit
def _compute_class_metrics(counts: Array, row_count: float, positive_class: int) -> tuple[float, ...]:
    """Return the values of `_CLASS_COLUMNS`. A mean covers the true and predicted classes for which it is defined."""
    f1 = recall = specificity = 0.0
    f1_count = recall_count = specificity_count = 0.0
    covariance, true_variance, predicted_variance = 0.0, row_count**2, row_count**2
    for index in range(counts.shape[1]):
        true, predicted, correct = counts[_TRUE, index], counts[_PREDICTED, index], counts[_CORRECT, index]
        covariance += correct * row_count - true * predicted
        true_variance -= true * true
        predicted_variance -= predicted * predicted
        if true + predicted > 0 and (counts.shape[1] > 2 or index == positive_class):
            f1, f1_count = f1 + 2 * correct / (true + predicted), f1_count + 1
        if true > 0:
            recall, recall_count = recall + correct / true, recall_count + 1
        is_included = true + predicted > 0 if positive_class == NO_POSITIVE_CLASS else index == positive_class
        if is_included and true < row_count:
            specificity += 1 - (predicted - correct) / (row_count - true)
            specificity_count += 1
    variance_product = true_variance * predicted_variance
    mcc = covariance / np.sqrt(variance_product) if variance_product else 0.0
    sensitivity = balanced_accuracy = recall / recall_count
    if positive_class != NO_POSITIVE_CLASS:
        sensitivity = counts[_CORRECT, positive_class] / counts[_TRUE, positive_class]
    return f1 / f1_count, mcc, balanced_accuracy, sensitivity, specificity / specificity_count


@njit
def _sum_aucs(scores: Array, order: Array, labels: Array, classes: Array) -> float:
    """Return the sum of the one-vs-rest AUCs of the last len(scores) `classes`. `order` sorts each row of `scores`."""
    total = 0.0
    for unit in range(len(scores)):
        positive_class = classes[len(classes) - len(scores) + unit]
        area = positives = negatives = tied_positives = tied_negatives = 0.0
        previous_score = np.nan
        for rank in range(len(labels)):
            row = order[unit, rank]
            if scores[unit, row] != previous_score:
                previous_score, tied_positives, tied_negatives = scores[unit, row], 0.0, 0.0
            # A positive row adds 1 for each negative row with a lower score, and ½ for each with an equal score.
            if labels[row] == positive_class:
                area += negatives - tied_negatives / 2
                positives, tied_positives = positives + 1, tied_positives + 1
            else:
                area += tied_positives / 2
                negatives, tied_negatives = negatives + 1, tied_negatives + 1
        total += area / (positives * negatives) if previous_score == previous_score else np.nan  # NaN sorts last.
    return total


@njit
def _write_probabilities(outputs: Array, probabilities: Array) -> None:
    """Write the transpose of `MLPClassifier.predict_proba`, or for a single output only its second column."""
    unit_count = len(probabilities)
    for row in range(len(outputs)):
        total = 0.0
        for unit in range(unit_count):
            output = outputs[row, unit]
            probabilities[unit, row] = 0.0 if output < 0 else 1.0 if output > 1 else output
            total += probabilities[unit, row]
        for unit in range(unit_count if unit_count > 1 else 0):
            probabilities[unit, row] = probabilities[unit, row] / total if total != 0 else 1 / unit_count


def compute_auc(class_scores: Array, labels: ClassLabels) -> float | None:
    """Return the test AUC: with several classes, the one-vs-rest macro average.

    It is None unless every class of the model has a test row. A class that has only test rows has an AUC of ½.
    """
    model_classes = labels.model_classes
    is_binary = labels.class_count == 2
    if class_scores.shape[1] == 1 and not is_binary:
        class_scores = np.column_stack([-class_scores, class_scores])
    scores = np.ascontiguousarray((class_scores[:, -1:] if is_binary else class_scores).T)
    total, unit_count = _sum_aucs(scores, scores.argsort(), labels.test, model_classes), len(scores)
    if len(model_classes) < labels.class_count:
        unseen_count = len(np.setdiff1d(labels.test, model_classes))
        total, unit_count = total + unseen_count / 2, unit_count + unseen_count
    return _replace_non_finite(total / unit_count)


def score_classifier(outputs: Array, labels: ClassLabels, output_type: OutputType) -> Scores:
    """Return the metrics by column name. The predicted class is that of the largest output."""
    train_count, threshold = len(labels.train), 0.0 if output_type == "decision" else 0.5
    error, mse = _count_predictions(outputs[:train_count], labels.train, labels.model_classes, threshold, _NO_COUNTS)
    scores: Scores = {"train_error": error}
    if output_type != "decision":
        scores["train_mse"] = _replace_non_finite(mse)
    if not len(labels.test):
        return scores
    outputs, counts = outputs[train_count:], np.zeros((3, labels.class_count))
    scores["test_error"], mse = _count_predictions(outputs, labels.test, labels.model_classes, threshold, counts)
    if output_type != "decision":
        scores["test_mse"] = _replace_non_finite(mse)
    return scores | compute_extra_metrics(outputs, counts, labels, output_type)


def compute_extra_metrics(outputs: Array, counts: Array, labels: ClassLabels, output_type: OutputType) -> Scores:
    """Return the metrics other than the error and the MSE, from the test rows' outputs and `counts` by class."""
    values = _compute_class_metrics(counts, float(len(outputs)), labels.positive_class)
    scores = dict(zip(_CLASS_COLUMNS, map(_replace_non_finite, values), strict=True))
    if output_type == "network":
        probabilities = np.empty(outputs.shape[::-1])
        _write_probabilities(outputs, probabilities)
        outputs = probabilities.T
    scores["test_auc"] = compute_auc(outputs, labels)
    return scores


@njit
def _compute_regression_metrics(predictions: Array, targets: Array) -> tuple[float, ...]:
    """Return the values of `_REGRESSION_COLUMNS`. Each is the mean of its values for the target columns."""
    row_count, target_count = targets.shape
    mse = rmse = mae = r_squared = 0.0
    for column in range(target_count):
        squared_error = offset_sum = squared_deviation = 0.0
        for row in range(row_count):
            residual = predictions[row, column] - targets[row, column]
            squared_error += residual * residual
            mae += abs(residual) / row_count
            offset_sum += targets[row, column] - targets[0, column]  # Offsets make a constant column's variance 0.
        for row in range(row_count):
            squared_deviation += (targets[row, column] - targets[0, column] - offset_sum / row_count) ** 2
        mse += squared_error / row_count
        rmse += np.sqrt(squared_error / row_count)
        r_squared += 1 - squared_error / squared_deviation if squared_deviation else 1.0 * (squared_error == 0)
    r_squared = r_squared if row_count > 1 else np.nan
    return mse / target_count, rmse / target_count, mae / target_count, r_squared / target_count


def score_regressor(predictions: Array, y_train: Array, y_test: Array) -> Scores:
    """Return the metrics by column name. `predictions` has one column per target."""
    train_targets, test_targets = (y.reshape(len(y), predictions.shape[1]) for y in (y_train, y_test))
    train_count = len(train_targets)
    scores = {
        "train_mse": _replace_non_finite(_compute_regression_metrics(predictions[:train_count], train_targets)[0])
    }
    if len(test_targets):
        values = _compute_regression_metrics(predictions[train_count:], test_targets)
        scores.update(zip(_REGRESSION_COLUMNS, map(_replace_non_finite, values), strict=True))
    return scores


def _replace_non_finite(value: float) -> float | None:
    return value if math.isfinite(value) else None
