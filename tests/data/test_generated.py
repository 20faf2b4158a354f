"""The generated problems against their published facts and independent implementations."""

import itertools

import numpy as np
import pytest
from scipy import integrate, special, stats
from sklearn import datasets

from nbperc import load_dataset
from nbperc.data import generated


def decode_monks_attributes(X):
    return np.array([block.argmax(axis=1) + 1 for block in np.split(X, [3, 6, 8, 11, 15], axis=1)]).T


@pytest.mark.parametrize(("name", "positive_count"), [("monks-1", 216), ("monks-2", 142)])
def test_monks_class_counts(name, positive_count):
    X, y = load_dataset(name)
    assert np.unique(X, axis=0).shape == (432, 17)
    assert (X.sum(axis=1) == 6).all()
    assert y.sum() == positive_count


def test_monks_3_is_its_rule_with_five_percent_noise():
    X, y = load_dataset("monks-3")
    expected = [(a5 == 3 and a4 == 1) or (a5 != 4 and a2 != 3) for _, a2, _, a4, a5, _ in decode_monks_attributes(X)]
    assert sum(expected) == 228
    assert (y != expected).sum() == 22


def test_balance_scale_class_counts():
    X, y = load_dataset("balance-scale")
    assert dict(zip(*np.unique(y, return_counts=True), strict=True)) == {"balanced": 49, "left": 288, "right": 288}
    assert y[(X == [5, 1, 2, 2]).all(axis=1)] == ["left"]


def test_waveform_has_the_published_bayes_accuracy():
    X, y = load_dataset("waveform")
    triangles = [np.interp(range(1, 22), [peak - 6, peak, peak + 6], [0, 6, 0]) for peak in (11, 15, 7)]
    fractions = np.linspace(0.01, 0.99, 50)[:, None]
    log_likelihoods = [
        special.logsumexp(-((X[:, None] - fractions * first - (1 - fractions) * second) ** 2).sum(axis=2) / 2, axis=1)
        for first, second in itertools.combinations(triangles, 2)
    ]
    assert X.shape == (5000, 21)
    assert np.mean(np.argmax(log_likelihoods, axis=0) == y) == pytest.approx(0.86, abs=0.015)


def test_twonorm_has_the_published_overlap():
    X, y = generated.make_imbalanced_twonorm(40_000)
    assert y.mean() == 0.05
    assert np.mean((X.sum(axis=1) > 0) != y) == pytest.approx(stats.norm.cdf(-2), abs=0.002)


class FixedInputs(np.random.RandomState):
    """Makes scikit-learn's generators evaluate their function at given points of the unit cube."""

    def __init__(self, points):
        super().__init__(0)
        self.points = points

    def uniform(self, size):
        return self.points.copy()


@pytest.mark.parametrize(("number", "noise_scale"), [(1, 1), (2, 125), (3, 0.1)])
def test_friedman_equals_scikit_learn_plus_noise(number, noise_scale):
    X, y = generated.make_friedman(number, 20_000)
    points = X if number == 1 else (X - [0, 40 * np.pi, 0, 1]) / [100, 520 * np.pi, 1, 10]
    expected_X, signal = getattr(datasets, f"make_friedman{number}")(len(X), random_state=FixedInputs(points))
    np.testing.assert_allclose(X, expected_X)
    assert stats.kstest(points.ravel(), "uniform").pvalue > 0.001
    assert stats.kstest((y - signal) / noise_scale, "norm").pvalue > 0.001
    if number > 1:
        assert signal.std() / noise_scale == pytest.approx(3, abs=0.25)


def test_mackey_glass_equals_the_method_of_steps():
    def compute_slope(time, x, get_delayed):
        delayed = get_delayed(time)
        return 0.2 * delayed / (1 + delayed**10) - 0.1 * x

    expected, solution = [1.2], np.zeros_like
    for _ in range(12):
        interval = integrate.solve_ivp(
            compute_slope, (0, 17), expected[-1:], args=(solution,), rtol=1e-10, atol=1e-12, dense_output=True
        )
        solution = interval.sol
        expected += list(solution(range(1, 18))[0])
    np.testing.assert_allclose(generated.integrate_mackey_glass(12 * 17), expected, atol=1e-3)


def test_mackey_glass_rows_are_lagged_samples_of_the_attractor():
    X, y = load_dataset("mackey-glass")
    np.testing.assert_array_equal(np.c_[X[:-6, 1:], y[:-6]], X[6:])
    assert (y.min(), y.max(), y.std()) == pytest.approx((0.42, 1.32, 0.226), abs=0.01)
