"""Edge cases from bug reports on similar libraries, tested on every solver that they could affect."""

import tracemalloc

import numpy as np
import pytest

from nbperc import MLPClassifier, MLPRegressor
from nbperc.catalog import SOLVERS, create_solver
from nbperc.errors import DivergenceError, UnfitLearnerError
from tests.network.reference import ReferenceNetwork
from tests.solvers.cases import POPULATION_SPECS, SOLVER_SPECS, build_regressor, fit_regressor, get_model_weights

XOR = ReferenceNetwork(np.array([[0.0, 0], [0, 1], [1, 0], [1, 1]]), np.array([[0.0], [1], [1], [0]]), (4,), "tanh")
LARGE_VALUES = np.linspace(0, 1e6, 50)[:, None]
parametrize_solvers = pytest.mark.parametrize("spec", SOLVER_SPECS)


@pytest.mark.parametrize("early_stopping", [False, True])
@pytest.mark.parametrize("name", ["gd", "momentum", "bp", "quickprop"])
def test_divergence_is_raised_immediately_and_names_learning_rate(name, early_stopping):
    network = ReferenceNetwork(LARGE_VALUES, LARGE_VALUES, activation="identity")
    with pytest.raises(DivergenceError, match=r"diverged.*learning_rate") as error:
        fit_regressor(f"{name}:learning_rate=10", network, early_stopping=early_stopping)
    assert error.value.iterations <= 2


@parametrize_solvers
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_large_unscaled_data_gives_finite_model_or_divergence_error(spec, dtype):
    options = {"learning_rate": 10} if "learning_rate" in create_solver(spec).options else {}
    network = ReferenceNetwork(LARGE_VALUES, LARGE_VALUES, activation="relu")
    try:
        model = fit_regressor(create_solver(spec).set_params(**options), network, max_iter=60, dtype=dtype)
    except DivergenceError:
        assert spec.startswith(("gd", "sgd", "momentum:", "bp", "quickprop")) or spec == "momentum"
    else:
        assert np.isfinite(get_model_weights(model)).all() and model.loss_ <= 1e6 * model.history_.loss[0]


@parametrize_solvers
def test_early_stopping_with_two_rows_gives_finite_model(spec):
    model = fit_regressor(spec, XOR.select_rows([0, 1]), scale=True, early_stopping=True, max_iter=20)
    assert np.isfinite([model.loss_, model.validation_loss_, *model.predict(XOR.X).ravel()]).all()


@parametrize_solvers
def test_warm_start_accepts_batch_with_missing_classes(spec):
    X, y = np.eye(4).repeat(3, axis=0), np.repeat(list("abcd"), 3)
    model = MLPClassifier((4,), solver=spec, max_iter=3, warm_start=True, random_state=0).fit(X, y)
    model.fit(X[-3:], y[-3:])
    assert model.classes_.tolist() == list("abcd")
    assert np.isfinite(model.predict_proba(X)).all() and model.predict_proba(X).shape == (12, 4)


@parametrize_solvers
def test_two_warm_started_fits_equal_one_fit_even_after_a_stall(spec):
    resumed = fit_regressor(spec, XOR, max_iter=50, warm_start=True).fit(XOR.X, XOR.Y)
    uninterrupted = fit_regressor(spec, XOR, max_iter=100)
    np.testing.assert_array_equal(get_model_weights(resumed), get_model_weights(uninterrupted))
    np.testing.assert_array_equal(resumed.history_.loss, uninterrupted.history_.loss)


@pytest.mark.parametrize("spec", POPULATION_SPECS)
def test_population_solver_returns_weights_with_lowest_loss(spec):
    for seed in range(20):
        model = fit_regressor(create_solver(spec).set_params(population=5), XOR, XOR, max_iter=3, random_state=seed)
        assert model.loss_ == pytest.approx(XOR.compute_reported_loss(get_model_weights(model)))
        assert model.loss_ == model.history_.loss.min() or spec == "pso-topology"


@pytest.mark.parametrize(
    "spec",
    [
        "pso:inertia=1.2,cognitive=2.5,social=2.5",
        "pso:inertia=1.2,cognitive=2.5,social=2.5,max_velocity=none",
        *(f"pso:inertia=9,max_velocity=none,bound=5,boundary={boundary}" for boundary in ("reflect", "redraw", "wrap")),
        "de:mutation=1e200",
        "ga:blend=1e200,mutation_scale=1e200",
        *("cmaes:sigma=1e300", "cmaes:variant=separable,sigma=1e300", "crfmnes:sigma=1e300"),
        *("gwo:amplitude=1e200", "woa:amplitude=1e200,spiral=1e9", "cso:social=1e200", "annealing:step_size=1e308"),
    ],
)
def test_diverging_population_keeps_best_finite_member(spec):
    network = ReferenceNetwork(XOR.X, XOR.Y, activation="relu")
    model = fit_regressor(create_solver(spec).set_params(population=8), network, max_iter=2000)
    assert np.isfinite(get_model_weights(model)).all() and model.history_.loss[1:].is_monotonic_decreasing
    assert model.loss_ == pytest.approx(network.compute_reported_loss(get_model_weights(model)), abs=1e-12)


@pytest.mark.parametrize(
    ("name", "expected_passes"), [("pso", 50), ("de", 50), ("cmaes", 50), ("random-search", 50), ("ga", 10 + 4 * 9)]
)
def test_population_pass_count_is_the_same_after_refit(name, expected_passes):
    model = build_regressor(f"{name}:population=10", XOR, max_iter=5)
    assert [model.fit(XOR.X, XOR.Y).n_passes_ for _ in range(2)] == [expected_passes, expected_passes]


@pytest.mark.parametrize("name", ["lm", "bayesian-lm"])
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_singular_matrix_increases_damping(name, dtype):
    network = ReferenceNetwork(XOR.X[:, [0, 1, 1]], XOR.Y, (20,), "tanh")
    model = fit_regressor(f"{name}:damping=1e-20", network, max_iter=200, dtype=dtype)
    assert model.loss_ < (1e-10 if name == "lm" else 0.51) and model.stop_reason_ in ("stalled", "max_iter")


@pytest.mark.parametrize("spec", ["lm", "bayesian-lm", "bfgs", "cmaes", "pso-lm", "ga:refine=bfgs"])
def test_oversized_square_matrix_raises_memory_error_before_allocation(spec):
    X, model = np.ones((300_000, 2)), MLPRegressor((3700, 3700), solver=spec)
    tracemalloc.start()
    try:
        with pytest.raises(MemoryError, match=r"needs [\d,.]+ GB"):
            model.fit(X, np.arange(300_000.0))
        assert tracemalloc.get_traced_memory()[1] < 8 * 3700**2
    finally:
        tracemalloc.stop()


@parametrize_solvers
@pytest.mark.parametrize("constant", [5, 0.1])
def test_constant_columns_give_finite_bounded_predictions(spec, constant):
    X = np.c_[np.tile(XOR.X, (3, 1)), np.full(12, constant)]
    Y = np.c_[np.tile(XOR.Y, (3, 1)), np.full(12, constant)]
    model = build_regressor(spec, XOR, scale=True, max_iter=20).fit(X, Y)
    shifted_predictions = model.predict(np.c_[X[:, :2], np.full(12, 6)])
    np.testing.assert_allclose(shifted_predictions, model.predict(X))
    np.testing.assert_allclose(shifted_predictions[:, 1], constant)
    assert abs(shifted_predictions[:, 0]).max() < 3
    np.testing.assert_allclose(model.fit(X, Y[:, 1]).predict(X), constant)


@pytest.mark.parametrize("name", SOLVERS)
def test_step_activation_is_trained_or_rejected_with_reason(name):
    network = ReferenceNetwork(XOR.X, XOR.Y, (4,), "step", "step")
    if SOLVERS[name].family == "population" and name not in ("pso-lm", "pso-topology"):
        assert fit_regressor(name, network, max_iter=1000, target_loss=0).loss_ == 0
    else:
        with pytest.raises(UnfitLearnerError, match="step units have no gradient"):
            fit_regressor(name, network)
