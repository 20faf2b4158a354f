"""`openml:ID`, with `fetch_openml` replaced by a mock."""

from http.client import IncompleteRead
from unittest.mock import create_autospec
from urllib.error import URLError

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import datasets
from sklearn.utils import Bunch

import nbperc
from nbperc.cli import main
from nbperc.data.datasets import get_dataset


@pytest.fixture(autouse=True)
def fetch_openml(monkeypatch):
    mock = create_autospec(datasets.fetch_openml)
    monkeypatch.setattr(datasets, "fetch_openml", mock)
    return mock


def create_bunch(data, target):
    return Bunch(data=data, target=target, details={"name": "example", "version": "2"})


def test_categories_text_and_missing_values(fetch_openml):
    frame = pd.DataFrame(
        {
            "size": pd.array([1, None, 3, 4], "Int64"),
            "colour": pd.Categorical(["red", "blue", None, "red"], ["red", "blue"]),
            "comment": list("abcd"),
        }
    )
    fetch_openml.return_value = create_bunch(frame, pd.Series(pd.Categorical(["1", "2", "1", None])))
    dataset = get_dataset("openml:61")
    assert fetch_openml.call_args.kwargs["data_id"] == 61
    np.testing.assert_array_equal(dataset.X, [[1, 1, 0], [np.nan, 0, 1], [3, np.nan, np.nan]])
    assert (dataset.task, list(dataset.y)) == ("classification", ["1", "2", "1"])
    assert all(text in " ".join(dataset.notes) for text in ("example, version 2", "comment", "1 row "))


def test_sparse_inputs_and_several_numeric_targets(fetch_openml):
    fetch_openml.return_value = create_bunch(sparse.csr_array(np.eye(3)), np.arange(6).reshape(3, 2))
    dataset = get_dataset("openml:7")
    assert (dataset.task, dataset.y.shape) == ("regression", (3, 2))
    np.testing.assert_array_equal(dataset.X, np.eye(3))


def test_comparison_gives_the_results_of_the_same_rows(fetch_openml):
    X, y = nbperc.load_dataset("iris")
    fetch_openml.return_value = create_bunch(pd.DataFrame(X), pd.Series(y.astype(str), dtype="category"))
    runs = nbperc.compare("rprop", ["openml:61", "iris"], seeds=1, max_iter=5, hidden_layer_sizes=(4,), n_jobs=1).runs
    assert list(runs["dataset"]) == ["openml:61", "iris"]
    assert runs["test_mse"].nunique() == 1


@pytest.mark.parametrize("command", ["compare", "fit"])
@pytest.mark.parametrize(
    "error", [URLError("Name or service not known"), TimeoutError("timed out"), IncompleteRead(b"")]
)
def test_network_error_is_one_line(fetch_openml, capsys, tmp_path, monkeypatch, command, error):
    monkeypatch.chdir(tmp_path)
    fetch_openml.side_effect = error
    with pytest.raises(SystemExit, match="2"):
        main([command, "lm", "--data", "openml:61"])
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("nbperc: Cannot download openml:61 from openml.org")


def test_cache_error_is_not_reported_as_a_network_error(fetch_openml):
    fetch_openml.side_effect = PermissionError(13, "Permission denied", "scikit_learn_data")
    with pytest.raises(PermissionError):
        nbperc.load_dataset("openml:61")


@pytest.mark.parametrize("name", ["openml:", "openml:iris", "openml:0", "openml:-1"])
def test_invalid_id_is_refused_without_a_request(fetch_openml, name):
    with pytest.raises(ValueError, match="positive integer ID"):
        nbperc.load_dataset(name)
    fetch_openml.assert_not_called()


@pytest.mark.parametrize(
    ("outcome", "message"),
    [
        (ValueError("Dataset with data_id 9 not found."), "Cannot load openml:9: .* not found"),
        (create_bunch(pd.DataFrame({"x": [1, 2]}), None), "no default target"),
        (create_bunch(pd.DataFrame({"x": ["a", "b"]}), pd.Series([1, 2])), "no numeric or categorical input"),
    ],
)
def test_unusable_data_set(fetch_openml, outcome, message):
    fetch_openml.side_effect = [outcome]
    with pytest.raises(ValueError, match=message):
        nbperc.load_dataset("openml:9")
