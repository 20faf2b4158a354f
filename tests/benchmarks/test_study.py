"""The study benchmark gives JAX the same work as nbperc, and detects a peer that does less."""

from contextlib import closing

import numpy as np
import pytest

from benchmarks.peers import study_workers
from benchmarks.peers.problem import split_layers
from benchmarks.peers.reference import WrongResultError
from benchmarks.peers.study import check_losses, print_summary
from benchmarks.peers.study_jax import Variant
from benchmarks.peers.study_problem import SEED_COUNT, make_study_problem
from benchmarks.peers.worker import Worker
from nbperc import MLPRegressor, compare


@pytest.fixture(scope="module")
def jax_worker():
    pytest.importorskip("jax")
    with closing(Worker("jax", 2)) as worker:
        yield worker


def run_jax_study(worker, problem, variant, iterations):
    worker.call_method(study_workers.compile_jax_studies, problem, [variant], 2)
    return worker.call_method(study_workers.time_jax_study, variant, iterations)[1]


def fit_seed(problem, seed):
    """Return nbperc's loss on the split and from the initial weights that the peers get for `seed`."""
    layers = split_layers(problem.draw_initial_weights()[seed], problem.layer_sizes)
    model = MLPRegressor(
        problem.layer_sizes[1:-1],
        problem.activation,
        output_activation="logistic" if problem.is_classification else "identity",
        solver=problem.learner_spec,
        init=([matrix.T for matrix, _ in layers], [biases[:, 0] for _, biases in layers]),
        alpha=0.0,
        scale=False,
        tol=None,
        max_passes=problem.passes,
    )
    split = seed % len(problem.inputs)
    return model.fit(problem.inputs[split], problem.targets[split]).loss_ * problem.loss_factors[split]


@pytest.mark.parametrize(
    ("dataset_name", "learner", "variant"),
    [
        ("iris", "gd", Variant("elementwise", -1)),
        ("sine", "gd", Variant("rows last")),
        ("iris", "bp", Variant("rows first")),
        ("xor", "bp", Variant("elementwise", -1)),
    ],
)
def test_jax_descent_equals_nbperc_from_the_same_weights(jax_worker, dataset_name, learner, variant):
    problem = make_study_problem(dataset_name, learner, 120)
    losses = run_jax_study(jax_worker, problem, variant, problem.iterations)
    seeds = [0, SEED_COUNT - 1]
    np.testing.assert_allclose(losses[seeds], [fit_seed(problem, seed) for seed in seeds], rtol=1e-8)


def test_loss_check_accepts_jax_pso_and_rejects_a_third_of_the_generations(jax_worker):
    problem = make_study_problem("iris", "pso", 1200)
    _, losses = study_workers.time_nbperc_study(None, problem, 1)
    variant = Variant("rows last")
    check_losses(losses, run_jax_study(jax_worker, problem, variant, problem.iterations))
    with pytest.raises(WrongResultError, match="median training loss"):
        check_losses(losses, jax_worker.call_method(study_workers.time_jax_study, variant, problem.iterations // 3)[1])


def test_loss_check_rejects_nan():
    with pytest.raises(WrongResultError):
        check_losses(np.ones(SEED_COUNT), np.full(SEED_COUNT, np.nan))


@pytest.mark.parametrize("dataset_name", ["xor", "cancer", "iris", "concrete"])
def test_peers_get_as_many_rows_as_compare(dataset_name):
    problem = make_study_problem(dataset_name, "gd")
    run = compare("gd", dataset_name, seeds=1, max_iter=1, n_jobs=1).runs.iloc[0]
    row_counts = problem.inputs.shape[1], problem.test_inputs.shape[1]
    assert row_counts == pytest.approx((run["train_rows"], run["test_rows"]), abs=1)


def test_summary_reports_geometric_mean_and_worst_case(capsys):
    print_summary("JAX", {"xor, gd": 2.0, "iris, bp": 8.0})
    assert "geometric mean 4.00×; worst case 2.00× (xor, gd)" in capsys.readouterr().out
