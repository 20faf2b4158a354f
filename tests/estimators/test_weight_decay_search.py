import numpy as np
import pytest
from sklearn.datasets import make_friedman1
from sklearn.linear_model import LinearRegression

from nbperc import MLPClassifier, MLPRegressor, load_dataset
from nbperc.estimators.weight_decay_search import WeightDecaySearch


def make_linear_data(noise, rows=150, seed=0):
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, 6))
    return X, X[:, 0] - X[:, 1] + noise * random.normal(size=rows)


def compute_rmse(model, X, y):
    return np.sqrt(np.mean((model.predict(X) - y) ** 2))


@pytest.mark.parametrize("name", ["xor", "parity-4", "encoder"])
@pytest.mark.parametrize("seed", range(3))
def test_truth_table_is_fitted(name, seed):
    X, y = load_dataset(name)
    assert MLPClassifier(random_state=seed).fit(X, y).score(X, y) == 1


def test_alpha_increases_with_noise():
    alphas = [
        MLPRegressor(activation="relu", random_state=0).fit(*make_linear_data(n)).chosen_["alpha"] for n in (0, 0.2, 3)
    ]
    assert alphas[0] < alphas[1] < alphas[2]


def test_noise_is_not_overfitted():
    training, test = make_linear_data(2), make_linear_data(2, 2000, seed=1)
    assert compute_rmse(MLPRegressor(random_state=0).fit(*training), *test) < 1.1 * compute_rmse(
        LinearRegression().fit(*training), *test
    )


def test_noise_free_smooth_target_selects_bayesian_lm():
    training, test = make_friedman1(400, 5, random_state=0), make_friedman1(1000, 5, random_state=1)
    model, wide = (MLPRegressor(activation=name, random_state=0).fit(*training) for name in ("auto", "relu"))
    assert (model.chosen_["solver"], model.chosen_["activation"]) == ("bayesian-lm", "tanh")
    assert compute_rmse(model, *test) < 0.5 * compute_rmse(wide, *test)


@pytest.mark.parametrize("data", [make_linear_data(1), make_friedman1(200, 5, random_state=0)])
def test_chosen_parameters_reproduce_fit_without_search(data):
    chosen = MLPRegressor(random_state=0).fit(*data)
    repeated = MLPRegressor(**chosen.chosen_, random_state=0).fit(*data)
    assert np.array_equal(repeated.predict(data[0]), chosen.predict(data[0]))
    assert chosen.n_passes_ == pytest.approx(repeated.n_passes_ + chosen.history_["passes"][0])
    assert chosen.history_["passes"][0] > 100


def test_search_is_independent_of_thread_count():
    X, y = load_dataset("sonar")
    serial, parallel = (MLPClassifier(random_state=0, n_jobs=jobs).fit(X, y) for jobs in (1, 2))
    assert np.array_equal(serial.coefs_[0], parallel.coefs_[0])
    assert serial.n_passes_ == parallel.n_passes_


@pytest.mark.parametrize("budget", [40, 1000, 20_000])
def test_search_cost_is_within_half_of_budget(budget):
    model = MLPRegressor(max_passes=budget, random_state=0).fit(*make_friedman1(200, 5, random_state=0))
    assert model.history_["passes"][0] <= budget / 2
    assert model.n_passes_ <= budget


def test_warm_start_does_not_repeat_search():
    X, y = make_linear_data(1)
    single_fit = MLPRegressor(max_iter=20, random_state=0).fit(X, y)
    resumed_fit = MLPRegressor(max_iter=10, warm_start=True, random_state=0).fit(X, y).fit(X, y)
    assert np.array_equal(resumed_fit.coefs_[0], single_fit.coefs_[0])
    assert resumed_fit.n_passes_ == single_fit.n_passes_


@pytest.mark.parametrize(
    ("parameters", "expected"),
    [
        ({"solver": "rprop"}, {"hidden_layer_sizes": (10,), "activation": "tanh", "alpha": 0}),
        ({"alpha": 0.5}, {"solver": "lbfgs", "hidden_layer_sizes": (96,), "activation": "relu", "alpha": 0.5}),
        ({"target_loss": 0.1, "hidden_layer_sizes": (5,)}, {"solver": "lbfgs", "activation": "tanh", "alpha": 0}),
        ({"activation": "step"}, {"solver": "pso", "alpha": 0}),
    ],
)
def test_explicit_parameters_skip_search(parameters, expected, monkeypatch):
    monkeypatch.delattr(WeightDecaySearch, "run_search")
    assert MLPRegressor(**parameters, max_iter=2).fit(*make_linear_data(1)).chosen_.items() >= expected.items()


@pytest.mark.parametrize("seed", range(3))
def test_purely_nonlinear_target_is_fitted(seed):
    X = np.random.default_rng(seed).integers(0, 2, (40, 3))
    y = X.sum(axis=1) % 2
    assert MLPClassifier(random_state=seed).fit(X, y).score(X, y) == 1


def test_small_budget_uses_fallback_alpha():
    X, y = make_friedman1(1500, noise=1, random_state=0)
    assert MLPRegressor(max_passes=1000, random_state=0).fit(X[:500], y[:500]).score(X[500:], y[500:]) > 0.85


def test_labels_with_non_numpy_dtype():
    class LabelsWithForeignDtype(list):
        dtype = "Int64"

    X, y = load_dataset("xor")
    assert MLPClassifier(random_state=0).fit(X, LabelsWithForeignDtype(y)).classes_.tolist() == [0, 1]
