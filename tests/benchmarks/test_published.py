"""A fast subset of `python -m benchmarks.published`."""

import numpy as np
import pytest

from benchmarks.published import encoders, matlab, proben1, sonar
from benchmarks.published.__main__ import main
from nbperc import load_dataset, read_table
from tests.estimators.cases import compute_mse, make_regressor


def test_rprop_is_within_two_standard_deviations_of_proben1(reference_data):
    table = proben1.run_experiment(reference_data, run_count=10, problems=("cancer1", "card1", "glass1"))
    assert table["Within bound"].tolist() == ["yes"] * 3


def test_linear_network_reproduces_proben1_errors_on_cancer(reference_data):
    data = read_table(reference_data / "proben1/cancer1.dt", task="regression")
    splits = [(data.X[rows], data.y[rows]) for rows in data.parts]
    model = make_regressor(hidden_layer_sizes=(), solver="lm").fit(*splits[0])
    assert [100 * compute_mse(model, *split) for split in splits] == pytest.approx([4.25, 2.91, 3.52], abs=0.02)


def test_rprop_matches_published_epochs_on_small_encoder():
    solver = encoders.create_solver("RPROP", 2.0, np.nan, row_count=10)
    epochs = [encoders.count_epochs_to_solve(10, 5, solver, seed) or np.inf for seed in range(20)]
    assert np.median(epochs) == pytest.approx(19, abs=2 * 3)  # One run with saturated units would dominate the mean.


def test_backpropagation_matches_published_accuracy_on_sonar():
    training_accuracy, test_accuracy = sonar.measure_accuracy(hidden_size=12, learning_rate=2.0, run_count=1)
    assert training_accuracy.mean() == pytest.approx(99.8, abs=0.3)
    assert test_accuracy.mean() == pytest.approx(84.7, abs=5.7)


def test_iteration_counts_on_sine_increase_from_lm_to_rprop_to_adaptive_momentum():
    X, y = load_dataset("sine")
    lm, rprop, adaptive_momentum = (
        np.median([matlab.measure_cost_to_target(X, y, [1, 5, 1], 0.002, solver, seed)[1] for seed in range(9)])
        for solver in ("lm", "rprop", "momentum-adaptive")
    )
    assert lm < rprop < adaptive_momentum < np.inf


def test_missing_data_error_names_the_environment_variable(monkeypatch, tmp_path, capsys):
    monkeypatch.setenv("NBPERC_REFERENCE_DATA", str(tmp_path))
    with pytest.raises(SystemExit, match="2"):
        main([])
    assert "set NBPERC_REFERENCE_DATA" in capsys.readouterr().err
