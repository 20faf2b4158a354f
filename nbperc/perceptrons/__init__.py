"""Single-layer learners, as scikit-learn classifiers. `nbperc.catalog` lists them in the order of `__all__`."""

from nbperc.perceptrons.averaged import AveragedPerceptron
from nbperc.perceptrons.base import BasePerceptron
from nbperc.perceptrons.confidence import AROW, SCW, ConfidenceWeighted
from nbperc.perceptrons.kernel import KernelPerceptron, KernelPocket
from nbperc.perceptrons.passive_aggressive import PassiveAggressive
from nbperc.perceptrons.pla import Perceptron
from nbperc.perceptrons.pocket import PocketPerceptron
from nbperc.perceptrons.voted import VotedPerceptron

__all__ = [  # noqa: RUF022
    "BasePerceptron",
    "Perceptron",
    "PocketPerceptron",
    "KernelPerceptron",
    "KernelPocket",
    "AveragedPerceptron",
    "VotedPerceptron",
    "PassiveAggressive",
    "ConfidenceWeighted",
    "AROW",
    "SCW",
]
