"""Plot the decision boundary of each default perceptron on separable, noisy and XOR-like data."""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sklearn.base import BaseEstimator

from nbperc import catalog

TRAINING_ROW_COUNT = 120
TEST_ROW_COUNT = 5000
AXIS_LIMITS = -2.6, 2.6
POINT_COLOURS = "#0072b2", "#d55e00"
REGION_COLOURS = "#d9eaf5", "#fae5d5"
MARKERS = "o", "^"
LABEL_BOX = {"facecolor": "white", "edgecolor": "none", "pad": 1.5}


def make_datasets(row_count: int, seed: int) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    rng = np.random.default_rng(seed)
    X = rng.uniform(-2, 2, (row_count, 2))
    y = X @ [0.8, 0.6] > 0.3
    xor_centres = rng.choice([-1.1, 1.1], (row_count, 2))
    return {
        "separable": (X + np.outer(y - 0.5, [0.4, 0.3]), y),
        "15% of labels flipped": (X, y ^ (rng.random(row_count) < 0.15)),
        "XOR-like": (xor_centres + rng.normal(0, 0.42, (row_count, 2)), xor_centres.prod(axis=1) > 0),
    }


def plot_boundary(axes: Axes, model: BaseEstimator, X: np.ndarray, y: np.ndarray) -> None:
    coordinates = np.linspace(*AXIS_LIMITS, 200)
    grid = np.meshgrid(coordinates, coordinates)
    scores = model.decision_function(np.c_[grid[0].ravel(), grid[1].ravel()]).reshape(grid[0].shape)
    axes.contourf(*grid, scores, levels=[-np.inf, 0, np.inf], colors=REGION_COLOURS)
    axes.contour(*grid, scores, levels=[0], colors="#333333", linewidths=0.9)
    for label in 0, 1:
        axes.scatter(*X[y == label].T, s=7, color=POINT_COLOURS[label], marker=MARKERS[label], linewidths=0)
    axes.set(xticks=[], yticks=[], xlim=AXIS_LIMITS, ylim=AXIS_LIMITS, aspect="equal")


def plot_all_learners() -> Figure:
    """Return a figure with a panel for each learner and data set, labelled with the test accuracy."""
    figure = Figure(figsize=(8, 10.4), layout="constrained")
    training_sets, test_sets = make_datasets(TRAINING_ROW_COUNT, seed=0), make_datasets(TEST_ROW_COUNT, seed=1)
    classes = catalog.get_perceptron_classes()
    all_names = list(classes)
    for subfigure, names in zip(figure.subfigures(2, 1), (all_names[:5], all_names[5:]), strict=True):
        for column, name in zip(subfigure.subplots(len(training_sets), len(names)).T, names, strict=True):
            column[0].set_title(name, fontsize=11, fontweight="bold")
            for axes, (title, (X, y)) in zip(column, training_sets.items(), strict=True):
                model = classes[name](random_state=0).fit(X, y)
                plot_boundary(axes, model, X, y)
                accuracy = model.score(*test_sets[title])
                axes.text(2.45, -2.45, f"{accuracy:.0%}", ha="right", va="bottom", size=9, bbox=LABEL_BOX)
                if name == names[0]:
                    axes.set_ylabel(title, fontsize=9)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.perceptrons.picture", description=__doc__)
    parser.add_argument("out", type=Path, help="output path, such as docs/perceptrons.png")
    output_path = parser.parse_args().out
    plot_all_learners().savefig(output_path, dpi=110)


if __name__ == "__main__":
    main()
