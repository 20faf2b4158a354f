import hashlib

import numpy as np
import pytest

import nbperc
from nbperc.cli import main
from nbperc.data.datasets import get_dataset
from nbperc.data.standard import STANDARD_NAMES, STANDARD_VERSION

# A published version must never change. To change a problem, add a version.
DIGESTS_BY_VERSION = {
    1: {
        "xor": "8984190de9b2",
        "encoder": "e41c0415983f",
        "parity-6": "5f2c3e6af711",
        "two-spirals": "80a0977d6b62",
        "monks-1": "b4aab685927c",
        "monks-2": "96844a74a367",
        "monks-3": "9e4da028e88d",
        "balance-scale": "b0366f7d17a7",
        "iris": "3adf970ec55d",
        "sonar": "9112a28c0461",
        "ionosphere": "273d46d4e633",
        "cancer": "bcb7dec91ad4",
        "twonorm-imbalanced": "11dce764474a",
        "waveform": "fde72beefc8c",
        "sine": "50fb77a1410b",
        "friedman-1": "4de0df1da736",
        "friedman-2": "a14ae8ee639b",
        "friedman-3": "c3a0d6c9c62f",
        "mackey-glass": "a08e7faeb9ee",
        "concrete": "aca41f256473",
    }
}


def hash_problem(name):
    """Hash the rows, the split and the network. Values are rounded, as the classic problems call `sin` and `cos`."""
    dataset = get_dataset(name)
    y = dataset.y if dataset.task == "regression" else np.unique(dataset.y, return_inverse=True)[1]
    values = np.nan_to_num(np.c_[dataset.X, y], nan=-1).round(8) + 0.0
    settings = values.shape, dataset.task, dataset.test_size, sorted(dataset.network.items()), dataset.times is None
    return hashlib.sha256(repr(settings).encode() + values.astype("<f8").tobytes()).hexdigest()[:12]


def test_contents_are_pinned():
    assert {name: hash_problem(name) for name in STANDARD_NAMES} == DIGESTS_BY_VERSION[STANDARD_VERSION]


def test_problems_span_tasks_sizes_and_depths():
    problems = [get_dataset(name) for name in STANDARD_NAMES]
    row_counts = [len(problem.X) for problem in problems]
    assert (min(row_counts), max(row_counts)) == (4, 5000)
    assert {problem.task for problem in problems} == {"classification", "regression"}
    assert {len(problem.network["hidden_layer_sizes"]) for problem in problems} == {1, 2, 3, 4}


@pytest.mark.parametrize("data", ["standard", ["standard-v1"]])
def test_compare_expands_the_suite(data):
    result = nbperc.compare("rprop", data, seeds=1, max_passes=30, n_jobs=1)
    assert list(result.runs["dataset"]) == list(STANDARD_NAMES)
    rows = {name: description["rows"] for name, description in result.study.datasets.items()}
    assert [rows[f"monks-{number}"]["train_rows"] for number in (1, 2, 3)] == [124, 169, 122]
    assert rows["mackey-glass"]["split_method"] == "time"


def test_command_expands_the_suite_beside_a_directory_of_that_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "standard").mkdir()
    (tmp_path / "study.toml").write_text('data = ["standard", "wine"]')
    calls = []
    monkeypatch.setattr("nbperc.cli.compare.run_comparison", lambda *arguments: calls.append(arguments))
    with pytest.raises(SystemExit, match="0"):
        main(["compare", str(tmp_path / "study.toml")])
    assert [dataset.name for dataset in calls[0][1]] == [*STANDARD_NAMES, "wine"]


def test_suite_is_refused_where_one_data_set_is_expected():
    with pytest.raises(ValueError, match=r"standard is a suite.* xor, "):
        nbperc.load_dataset("standard")
