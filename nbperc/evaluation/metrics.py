"""Regression and classification metrics for each subset, and their text reports.

`sklearn.metrics` is not used here. Importing it loads about 400 more modules into every `nbperc fit`, and it raises an
error for an infinite prediction. The tests compare the results with it.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from nbperc.kernels.arrays import Array
from nbperc.tables import Table
from nbperc.tables.names import match_categories
from nbperc.utils.formatting import format_list, quote_text
from nbperc.utils.text_table import format_table

_MAX_CONFUSION_MATRIX_CLASSES = 30  # With more classes, the report shows only the per-class rates.


class SubsetPredictions(NamedTuple):
    """The targets and predictions of one subset.

    A classifier's `scores` have one column per class. A binary classifier's have one column, for the second class.
    """

    y_true: Array
    y_pred: Array
    scores: Array | None = None

    def get_class_scores(self, class_index: int) -> Array:
        """Return scores that increase with the evidence for one class."""
        assert self.scores is not None
        if self.scores.shape[1] > 1:
            return self.scores[:, class_index]
        return self.scores[:, 0] if class_index else -self.scores[:, 0]

    def select_target(self, index: int) -> tuple[Array, Array]:
        """Return `y_true` and `y_pred` for one regression target."""
        row_count = len(self.y_true)
        return self.y_true.reshape(row_count, -1)[:, index], self.y_pred.reshape(row_count, -1)[:, index]


class RegressionMetrics(NamedTuple):
    rmse: float
    mae: float
    r_squared: float  # NaN if `y_true` is constant.


def compute_regression_metrics(y_true: Array, y_pred: Array) -> RegressionMetrics:
    residuals = y_true - y_pred
    mse = np.mean(residuals**2)
    r_squared = 1 - mse / y_true.var() if np.ptp(y_true) else np.nan
    return RegressionMetrics(np.sqrt(mse), np.abs(residuals).mean(), r_squared)


def collect_labels(predictions: Mapping[str, SubsetPredictions]) -> list:
    """Return the sorted true labels of all subsets."""
    return sorted({label for subset in predictions.values() for label in pd.unique(subset.y_true)})


def resolve_positive_label(table: Table, requested: str | None) -> Any:
    """Return the label that `requested` names, or else the rarer of two classes, or else None.

    Of two classes of equal size, the second in sorted order is positive.
    """
    if table.task != "classification":
        if requested is not None:
            raise ValueError(f"--positive requires classes, but {format_list(table.targets)} is a regression target.")
        return None
    codes, labels = pd.factorize(table.y, sort=True)
    if requested is None:
        return labels[int(2 * codes.sum() <= len(codes))] if len(labels) == 2 else None
    if (index := match_categories([requested], list(map(str, labels)), frozenset())[0]) < 0:
        raise ValueError(f"--positive must be one of the classes {format_list(labels)}; got {quote_text(requested)}.")
    return labels[index]


def compute_confusion_matrix(subset: SubsetPredictions, sorted_labels: Sequence) -> Array:
    """Return the counts, indexed by [true class, predicted class]."""
    class_count = len(sorted_labels)
    true_indices = np.searchsorted(sorted_labels, subset.y_true)
    predicted_indices = np.searchsorted(sorted_labels, subset.y_pred)
    counts = np.bincount(true_indices * class_count + predicted_indices, minlength=class_count**2)
    return counts.reshape(class_count, class_count)


def compute_class_rates(confusion_matrix: Array) -> tuple[Array, Array]:
    """Return each class's one-vs-rest sensitivity and specificity; NaN if it has no positive or no negative rows."""
    true_positives, positives = confusion_matrix.diagonal(), confusion_matrix.sum(axis=1)
    false_positives, negatives = confusion_matrix.sum(axis=0) - true_positives, confusion_matrix.sum() - positives
    with np.errstate(invalid="ignore"):
        return true_positives / positives, 1 - false_positives / negatives


def format_regression_report(predictions: Mapping[str, SubsetPredictions], target_names: Sequence[str]) -> str:
    """Return one table per target, with one row per subset."""
    tables = []
    for index, target_name in enumerate(target_names):
        rows = []
        for subset_name, subset in predictions.items():
            rmse, mae, r_squared = compute_regression_metrics(*subset.select_target(index))
            cells = _format_error(rmse), _format_error(mae), _format_optional(r_squared, ".4f")
            rows.append([subset_name, str(len(subset.y_true)), *cells])
        tables.append(_format_numeric_table([target_name, "rows", "RMSE", "MAE", "R²"], rows))
    return "\n\n".join(tables)


def format_classification_report(
    predictions: Mapping[str, SubsetPredictions], target_name: str, positive_label: Any
) -> str:
    """Return a summary with one row per subset, followed by each subset's confusion matrix.

    If `positive_label` is None, the summary's sensitivity and specificity are means over the classes.
    """
    labels = collect_labels(predictions)
    class_names = list(map(str, labels))
    selected_classes = [labels.index(positive_label)] if positive_label in labels else slice(None)
    summary_rows, class_tables = [], []
    for subset_name, subset in predictions.items():
        matrix = compute_confusion_matrix(subset, labels)
        accuracy = matrix.trace() / matrix.sum()
        class_rates = compute_class_rates(matrix)
        mean_rates = [pd.Series(rates[selected_classes]).mean() for rates in class_rates]
        balanced_accuracy = np.nanmean(class_rates[0]) if matrix.any(axis=1).sum() > 1 else np.nan
        cells = map(_format_percentage, [accuracy, *mean_rates, balanced_accuracy])
        summary_rows.append([subset_name, str(matrix.sum()), *cells])
        class_tables.append(_format_class_table(matrix, class_names, subset_name))
    header = [target_name, "rows", "accuracy", "sensitivity", "specificity", "balanced accuracy"]
    definition = (
        f"take {str(positive_label)!r} as positive" if positive_label in labels else "are means over the classes"
    )
    summary_lines = [
        _format_numeric_table(header, summary_rows),
        f"Sensitivity and specificity {definition}.",
        *_describe_constant_predictions(predictions),
    ]
    return "\n\n".join(["\n".join(summary_lines), *class_tables])


def _describe_constant_predictions(predictions: Mapping[str, SubsetPredictions]) -> list[str]:
    """Return a sentence for each class that is the only prediction in subsets with several true classes."""
    subset_names = defaultdict(list)
    for name, (y_true, y_pred, _) in predictions.items():
        if (y_pred == y_pred[0]).all() and (y_true != y_true[0]).any():
            subset_names[y_pred[0]].append(name)
    return [
        f"The model predicts only one class, {quote_text(label)}, for every row of: {', '.join(names)}."
        for label, names in subset_names.items()
    ]


def _format_class_table(confusion_matrix: Array, class_names: list[str], subset_name: str) -> str:
    if len(class_names) <= _MAX_CONFUSION_MATRIX_CLASSES:
        title, header, counts = "Confusion matrix", ["true \\ predicted", *class_names], confusion_matrix
    else:
        title, header, counts = "Per-class metrics", ["class"], confusion_matrix[:, :0]
    rows = [
        [name, *map(str, row_counts), *map(_format_percentage, rates)]
        for name, row_counts, *rates in zip(class_names, counts, *compute_class_rates(confusion_matrix), strict=True)
    ]
    return f"{title}, {subset_name} rows\n{_format_numeric_table([*header, 'sensitivity', 'specificity'], rows)}"


def _format_error(value: float) -> str:
    """Format with 4 significant digits, or as an integer in [1e3, 1e12) to avoid an exponent."""
    return f"{value:.0f}" if 1000 <= value < 1e12 else f"{value:#.4g}"


def _format_optional(value: float, format_spec: str) -> str:
    return "-" if np.isnan(value) else format(value, format_spec)


def _format_percentage(fraction: float) -> str:
    return _format_optional(fraction, ".1%")


def _format_numeric_table(header: list[str], rows: list[list[str]]) -> str:
    return format_table(rows, header, right_aligned=range(1, len(header)))
