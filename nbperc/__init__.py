"""Train and compare perceptrons and small neural networks.

Start with `MLPClassifier` or `MLPRegressor`, which are scikit-learn estimators, or with `compare`. `load_dataset` and
`read_table` load data, `nbperc.solvers` holds the network optimisers, and `save` and `load` store and restore a model.
"""

# The imports are lazy because scikit-learn alone takes over a second to import.
lazy from nbperc import fmri as fmri
lazy from nbperc import solvers as solvers
lazy from nbperc.comparison.compare import compare
lazy from nbperc.comparison.result import load_result
lazy from nbperc.data.datasets import Dataset, Fold, load_dataset
lazy from nbperc.errors import DivergenceError
lazy from nbperc.estimators.mlp import MLPClassifier, MLPRegressor
lazy from nbperc.perceptrons import (
    AROW,
    SCW,
    AveragedPerceptron,
    ConfidenceWeighted,
    KernelPerceptron,
    KernelPocket,
    PassiveAggressive,
    Perceptron,
    PocketPerceptron,
    VotedPerceptron,
)
lazy from nbperc.storage import load, save
lazy from nbperc.tables import read_table

__version__ = "0.1.0"

__all__ = [
    "AROW",
    "SCW",
    "AveragedPerceptron",
    "ConfidenceWeighted",
    "Dataset",
    "DivergenceError",
    "Fold",
    "KernelPerceptron",
    "KernelPocket",
    "MLPClassifier",
    "MLPRegressor",
    "PassiveAggressive",
    "Perceptron",
    "PocketPerceptron",
    "VotedPerceptron",
    "compare",
    "load",
    "load_dataset",
    "load_result",
    "read_table",
    "save",
]
