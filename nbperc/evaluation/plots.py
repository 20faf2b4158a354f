"""The figures of `nbperc fit --plots`."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from sklearn.metrics import auc, roc_curve

from nbperc.evaluation import metrics
from nbperc.evaluation.fitting import FitResult
from nbperc.kernels.arrays import Array
from nbperc.network.losses import LOSSES
from nbperc.utils.plotting import BLUE, GREEN, RED, Figure, create_figure, truncate_label

_SUBSET_COLOURS = {"training": BLUE, "validation": GREEN, "test": RED}
_SUBSET_LINE_STYLES = {"training": ":", "validation": "--", "test": "-"}
_MAX_EPOCHS_WITH_MARKERS = 49
_MAX_SCATTER_POINTS = 5000
_MAX_TARGETS = 6
_MAX_ROC_PANELS = 12
_MAX_ANNOTATED_CLASSES = 20  # A larger confusion matrix has no class names or counts.


def plot_training_history(result: FitResult) -> Figure:
    """Plot a network's loss, or a perceptron's mistakes, against the iteration."""
    figure, ((axes,),) = create_figure(1, 1, 6.4, 4.2)
    history = result.model.history_
    if "loss" in history:
        _plot_loss_curves(axes, result.model)
    else:
        marker = "." if len(history) <= _MAX_EPOCHS_WITH_MARKERS else ""
        axes.plot(history["iteration"], history["mistakes"], color=_SUBSET_COLOURS["training"], marker=marker)
        axes.set(ylabel="Mistakes per epoch", ylim=(0, None))
    axes.set(title="Training history", xlabel="Iteration")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return figure


def _plot_loss_curves(axes: Axes, model: Any) -> None:
    history = model.history_
    for name, column in ("training", "loss"), ("validation", "validation_loss"):
        if column in history:
            axes.plot(history["iteration"], history[column], color=_SUBSET_COLOURS[name], label=name.capitalize())
    if model.chosen_["early_stopping"] and "validation_loss" in history:
        best = history.loc[history["validation_loss"].idxmin()]
        label = f"Selected weights, iteration {best['iteration']:.0f}"
        axes.plot(best["iteration"], best["validation_loss"], "ko", fillstyle="none", markersize=9, label=label)
    loss_label = LOSSES[model.chosen_["loss"]].label
    axes.set_ylabel(loss_label[0].upper() + loss_label[1:])  # `str.capitalize` would turn "MSE" into "Mse".
    if history["loss"].max() > 100 * history["loss"].min() > 0:
        axes.set_yscale("log")
    else:
        axes.set_ylim(0, None)
    axes.legend(frameon=False)


def _group_by_target(result: FitResult) -> list[tuple[str, dict[str, tuple[Array, Array]]]]:
    """Return the label of each plotted target, with its (y_true, y_pred) by subset name."""
    return [
        (truncate_label(target, 32), {name: subset.select_target(index) for name, subset in result.predictions.items()})
        for index, target in enumerate(result.split.schema.targets[:_MAX_TARGETS])
    ]


def _add_truncation_title(figure: Figure, max_count: int, total_count: int, plural_noun: str) -> None:
    if total_count > max_count:
        figure.suptitle(f"The first {max_count} of {total_count} {plural_noun}")


def plot_predicted_vs_measured(result: FitResult) -> Figure:
    """Plot a grid of scatter plots, with one row per target and one column per subset."""
    targets, subset_count = _group_by_target(result), len(result.predictions)
    figure, panels = create_figure(len(targets), subset_count, 3.6 * subset_count, 3.7 * len(targets))
    for panel_row, (target, subsets) in zip(panels, targets, strict=True):
        limits = [min(map(np.min, subsets.values())), max(map(np.max, subsets.values()))]
        for axes, (name, (y_true, y_pred)) in zip(panel_row, subsets.items(), strict=True):
            sample = np.random.default_rng(0).permutation(len(y_true))[:_MAX_SCATTER_POINTS]
            axes.plot(limits, limits, color="0.4", linewidth=1, linestyle="--")
            axes.scatter(y_true[sample], y_pred[sample], s=10, color=_SUBSET_COLOURS[name], alpha=0.6, linewidths=0)
            rmse, _, r_squared = metrics.compute_regression_metrics(y_true, y_pred)
            title = f"{name.capitalize()}: RMSE {rmse:.4g}"
            if not np.isnan(r_squared):
                title += f", R² {r_squared:.3f}"
            if len(sample) < len(y_true):
                title += f"\n{len(sample):,} of {len(y_true):,} rows shown"
            axes.set_title(title, fontsize=10)
            axes.set(xlabel=f"Measured {target}", aspect="equal")
            axes.locator_params(nbins=5)
        panel_row[0].set_ylabel(f"Predicted {target}")
    _add_truncation_title(figure, _MAX_TARGETS, len(result.split.schema.targets), "targets")
    return figure


def plot_error_histogram(result: FitResult) -> Figure:
    """Plot a histogram of each target's residuals, stacked by subset."""
    targets = _group_by_target(result)
    figure, panels = create_figure(len(targets), 1, 6.4, max(4.2, 2.8 * len(targets)))
    for axes, (target, subsets) in zip(panels.flat, targets, strict=True):
        residuals = [y_true - y_pred for y_true, y_pred in subsets.values()]
        max_residual = max(np.abs(subset_residuals).max() for subset_residuals in residuals) or 1.0
        bin_edges = np.linspace(-max_residual, max_residual, 32)
        colours, labels = [_SUBSET_COLOURS[name] for name in subsets], [name.capitalize() for name in subsets]
        axes.hist(residuals, bin_edges, stacked=True, color=colours, label=labels, rwidth=0.9)
        axes.axvline(0, color="0.2", linewidth=1)
        axes.set(xlabel=f"Measured − predicted {target}", ylabel="Rows")
        axes.yaxis.set_major_locator(MaxNLocator(integer=True))
    panels[0, 0].set_title("Error histogram")
    panels[0, 0].legend(frameon=False)
    _add_truncation_title(figure, _MAX_TARGETS, len(result.split.schema.targets), "targets")
    return figure


def plot_roc_curves(result: FitResult) -> Figure:
    """Plot one-vs-rest ROC curves with one panel per class, or one panel if there is a positive class."""
    classes = result.model.classes_
    all_indices = [index for index, label in enumerate(classes) if label == result.positive_label] or range(
        len(classes)
    )
    class_indices = all_indices[:_MAX_ROC_PANELS]
    panel_count = len(class_indices)
    column_count = min(panel_count, 4 if panel_count > 6 else 3)
    row_count = math.ceil(panel_count / column_count)
    panel_inches = 4.8 if panel_count == 1 else 3.4
    figure, panels = create_figure(row_count, column_count, panel_inches * column_count, panel_inches * row_count)
    for axes, class_index in zip(panels.flat, class_indices, strict=False):
        axes.plot([0, 1], [0, 1], color="0.8", linewidth=1)
        for name, subset in result.predictions.items():
            is_positive = subset.y_true == classes[class_index]
            if subset.scores is not None and is_positive.any() and not is_positive.all():
                fpr, tpr, _ = roc_curve(is_positive, subset.get_class_scores(class_index))
                label = f"{name.capitalize()}, AUC {auc(fpr, tpr):.3f}"
                axes.plot(fpr, tpr, _SUBSET_LINE_STYLES[name], color=_SUBSET_COLOURS[name], label=label)
        title = f"ROC: {truncate_label(classes[class_index], 24)}"
        axes.set(title=title, xlabel="1 − specificity", ylabel="Sensitivity", aspect="equal")
        axes.legend(frameon=False, loc="lower right", fontsize=9)
    for axes in panels.flat[panel_count:]:
        axes.set_visible(False)
    _add_truncation_title(figure, _MAX_ROC_PANELS, len(all_indices), "classes")
    return figure


def plot_confusion_matrices(result: FitResult) -> Figure:
    """Plot each subset's confusion matrix, shaded by the fraction of the true class."""
    labels, subset_count = metrics.collect_labels(result.predictions), len(result.predictions)
    panel_inches = min(3.2 + 0.2 * len(labels), 7)
    figure, panels = create_figure(1, subset_count, panel_inches * subset_count, panel_inches)
    for axes, (name, subset) in zip(panels.flat, result.predictions.items(), strict=True):
        counts = metrics.compute_confusion_matrix(subset, labels)
        fractions = counts / counts.sum(axis=1, keepdims=True).clip(min=1)
        axes.imshow(fractions, cmap="Blues", vmin=0, vmax=1)
        accuracy = counts.trace() / counts.sum()
        axes.set(title=f"{name.capitalize()}: accuracy {accuracy:.1%}", xlabel="Predicted", ylabel="True")
        if len(labels) <= _MAX_ANNOTATED_CLASSES:
            _label_cells(axes, counts, fractions, [truncate_label(label, 16) for label in labels])
    return figure


def _label_cells(axes: Axes, counts: Array, fractions: Array, class_names: list[str]) -> None:
    should_rotate = sum(map(len, class_names)) > 24
    tick_style: dict = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if should_rotate else {}
    axes.set_xticks(range(len(class_names)), class_names, **tick_style)
    axes.set_yticks(range(len(class_names)), class_names)
    font_size = 10 if len(class_names) < 8 else 8
    for (row, column), count in np.ndenumerate(counts):
        colour = "white" if fractions[row, column] > 0.6 else "black" if count else "0.7"
        axes.text(column, row, str(count), ha="center", va="center", color=colour, size=font_size)


def get_plot_functions(is_classification: bool) -> dict[str, Callable[[FitResult], Figure]]:
    """Return the task's plot functions, keyed by output file name."""
    if is_classification:
        return {
            "training.png": plot_training_history,
            "roc.png": plot_roc_curves,
            "confusion.png": plot_confusion_matrices,
        }
    return {
        "training.png": plot_training_history,
        "predicted.png": plot_predicted_vs_measured,
        "errors.png": plot_error_histogram,
    }
