"""Data and estimator factories for the tests, and a reference forward pass in NumPy."""

import numpy as np
from scipy.special import expit, softmax

from nbperc import MLPClassifier, MLPRegressor

ACTIVATIONS = {
    "logistic": expit,
    "tanh": np.tanh,
    "relu": lambda net_input: np.maximum(net_input, 0),
    "softsign": lambda net_input: net_input / (1 + np.abs(net_input)),
    "identity": lambda net_input: net_input,
    "step": lambda net_input: (net_input > 0).astype(float),
    "softmax": lambda net_input: softmax(net_input, axis=1),
}
# Every parameter that could be "auto" is fixed, so that these tests do not depend on the defaults.
_FIXED_PARAMETERS = {
    "hidden_layer_sizes": (5,),
    "activation": "tanh",
    "solver": "rprop",
    "alpha": 0.0,
    "early_stopping": False,
    "n_init": 1,
    "max_iter": 30,
    "tol": None,
    "random_state": 0,
}


def make_regressor(**overrides):
    return MLPRegressor(**_FIXED_PARAMETERS | overrides)


def make_classifier(**overrides):
    return MLPClassifier(**_FIXED_PARAMETERS | overrides)


def make_regression_data(rows=80, targets=1, noise=0.1, seed=0):
    """Return three inputs and any number of targets, each with its own offset and scale."""
    random = np.random.default_rng(seed)
    latent = random.normal(size=(rows, 3))
    signal = np.sin(latent @ random.normal(size=(3, targets))) + noise * random.normal(size=(rows, targets))
    y = signal * 40 * 10.0 ** np.arange(targets) + 500
    return latent * [1, 300, 0.02] + [5, -2000, 1], y[:, 0] if targets == 1 else y


def make_classification_data(rows=90, classes=3, seed=0):
    """Return the regression data, with the target binned into classes of equal size."""
    X, y = make_regression_data(rows, seed=seed)
    return X, y.argsort().argsort() * classes // rows


def compute_reference_outputs(model, X):
    names = [model.chosen_["activation"]] * (len(model.coefs_) - 1) + [model.chosen_["output_activation"]]
    for name, coefs, intercepts in zip(names, model.coefs_, model.intercepts_, strict=True):
        X = ACTIVATIONS[name](X @ coefs + intercepts)
    return X


def get_weights(model):
    return np.concatenate([array.ravel() for array in [*model.coefs_, *model.intercepts_]])


def compute_mse(model, X, y):
    return np.mean((model.predict(X) - y) ** 2)


def assert_same_fit(first, second):
    np.testing.assert_array_equal(get_weights(first), get_weights(second))
    np.testing.assert_array_equal(first.history_["loss"], second.history_["loss"])
