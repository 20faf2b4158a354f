"""Rows far outside the training range are reported by every estimator, in every layout, also after saving."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import nbperc
from nbperc.errors import ExtrapolationWarning

pytestmark = pytest.mark.filterwarnings("error::nbperc.errors.ExtrapolationWarning")

X = np.random.default_rng(0).uniform([100, -1, 5], [200, 1, 5], (101, 3))
LABELS = X[:, 0] > 150
MODELS = [
    nbperc.MLPRegressor((4,), solver="rprop", max_iter=3),
    nbperc.MLPClassifier((4,), solver="rprop", max_iter=3),
    nbperc.Perceptron(max_iter=2),
    nbperc.KernelPerceptron(max_iter=2),
]


@pytest.mark.parametrize("convert", [np.asarray, np.asfortranarray, np.float32, pd.DataFrame])
@pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)
def test_only_rows_far_outside_are_reported(model, convert, tmp_path):
    nbperc.save(clone(model).fit(X, LABELS), tmp_path / "model.npz")
    model, rows = nbperc.load(tmp_path / "model.npz"), X.copy()
    rows[:3] = [[230, 0, 5], [np.nan, 0, 5], [150, 0, 1e6]]  # Slightly outside, missing, and in a constant column.
    model.predict(convert(rows))
    rows[[7, 100], 0] = 0.15, 1e5
    with pytest.warns(ExtrapolationWarning, match="2 of 101 rows.*in column 0. In the first, at index 7") as caught:
        model.predict(convert(rows))
    assert len(caught) == 1


def test_concrete_in_other_units_is_reported_by_column_name():
    inputs, strength = nbperc.load_dataset("concrete")
    frame = pd.DataFrame(inputs, columns=["cement", "slag", "ash", "water", "plasticiser", "coarse", "fine", "age"])
    model = nbperc.MLPRegressor((4,), solver="lm", max_iter=3).fit(frame, strength)
    with pytest.warns(ExtrapolationWarning, match="'coarse'"):
        model.predict(frame[:1] * ([1.686] * 7 + [1]))  # Pounds per cubic yard.


def test_continued_training_extends_range():
    perceptron = nbperc.Perceptron().partial_fit(X, LABELS, [False, True]).partial_fit(X * [10, 1, 1], LABELS)
    network = clone(MODELS[0]).set_params(warm_start=True).fit(X, LABELS).fit(X * [10, 1, 1], LABELS)
    for model in perceptron, network:
        model.predict(np.r_[X, X * [10, 1, 1]])
        with pytest.warns(ExtrapolationWarning):
            model.predict(X * [100, 1, 1])
