"""The note on predefined test rows that equal a training row."""

import numpy as np
import pytest

from nbperc.comparison.runner.splits import DatasetSplits
from nbperc.data.datasets import Dataset, Fold


@pytest.mark.parametrize(("test_start", "expected"), [(40, []), (39, ["1 of the 11"]), (37, ["3 of the 13"])])
def test_note_counts_test_rows_that_equal_a_training_row(test_start, expected):
    X = np.random.default_rng(0).normal(size=(50, 3))
    y = X.sum(axis=1)
    fold = Fold(X_train=X[:40], y_train=y[:40], X_test=X[test_start:], y_test=y[test_start:])
    notes = DatasetSplits(Dataset(name="sums", folds=[fold], task="regression")).describe_test_copies()
    assert [note.partition(" test rows")[0] for note in notes] == expected
