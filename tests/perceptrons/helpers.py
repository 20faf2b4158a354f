"""Synthetic data sets and model factories for the perceptron tests."""

import numpy as np

from nbperc import catalog
from nbperc.kernels.random import Random
from nbperc.perceptrons.loop import draw_row_order

LEARNER_NAMES = catalog.expand("perceptron")
ALL_SPECS = [spec for name in LEARNER_NAMES for spec in catalog.variants(name)]
LINEAR_SPECS = [spec for spec in ALL_SPECS if "kernel" not in spec]
LINEAR_SPECS += [f"{name}:covariance=diagonal" for name in ("cw", "arow", "scw")]
ONLINE_SPECS = [spec for spec in [*LINEAR_SPECS, "kernel-perceptron:gamma=0.1"] if "pocket" not in spec]
XOR = np.array([[0.0, 0], [0, 1], [1, 0], [1, 1]]), np.array([0, 1, 1, 0])


def make_model(spec, **parameters):
    """Return an unfitted perceptron, with `random_state=0` by default."""
    return catalog.create_learner(spec).set_params(**{"random_state": 0} | parameters)


def make_raw_model(spec, **parameters):
    """Return an unfitted perceptron that by default neither shuffles nor scales, like the reference implementations."""
    return make_model(spec, **{"shuffle": False, "scale": False} | parameters)


def make_noisy_data(row_count=80, column_count=19, class_count=2, seed=0, label_noise=0.2):
    """Return (X, y) labelled by a random linear model, with a fraction `label_noise` of the labels drawn uniformly."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(row_count, column_count))
    y = (X @ rng.normal(size=(column_count, class_count))).argmax(axis=1)
    y = np.where(rng.random(row_count) < label_noise, rng.integers(class_count, size=row_count), y)
    y[:class_count] = range(class_count)
    return X, y


def make_sparse_data(seed=0, class_count=2):
    """Return (X, y), where the dense array X is mostly zeros and has an all-zero row and column."""
    X, y = make_noisy_data(row_count=50, seed=seed, class_count=class_count)
    X[np.random.default_rng(seed).random(X.shape) < 0.6] = X[7] = X[:, 3] = 0
    return X, y


def make_separable_data(row_count=80, column_count=19, seed=0, margin=0.2):
    """Return (X, y, w), where the unit vector w, with its bias last, separates the classes by at least `margin`."""
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(row_count, column_count)), np.arange(row_count) % 2
    w = np.r_[rng.normal(size=column_count), 0.3]
    w /= np.linalg.norm(w)
    scores = append_bias_column(X) @ w
    X += np.outer(to_signs(y) * (margin + np.abs(scores)) - scores, w[:-1]) / np.sum(w[:-1] ** 2)
    return X, y, w


def append_bias_column(X):
    return np.c_[X, np.ones(len(X))]


def to_signs(y):
    """Map the labels 0 and 1 to −1 and +1."""
    return 2.0 * y - 1


def get_weights(model):
    return np.c_[model.coef_, model.intercept_]


def rebuild_row_order(model, row_count):
    """Return the row indices that a fitted model processed, concatenated over its epochs."""
    row_indices, random, epoch_orders = np.arange(row_count), Random(model.random_state), []
    for _ in range(model.n_iter_):
        if model.shuffle:
            draw_row_order(row_indices, model.random_order.value, random)
        epoch_orders.append(row_indices.copy())
    return np.concatenate(epoch_orders)
