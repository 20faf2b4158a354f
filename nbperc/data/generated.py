"""Synthetic problems, generated from their published definitions. Each `make_` function returns a fixed `(X, y)`."""

import itertools
import math
import zlib

import numpy as np

from nbperc.kernels.arrays import Array


def make_parity(bit_count: int) -> tuple[Array, Array]:
    """Return all bit patterns, labelled 1 if an odd number of bits is set. With two bits this is XOR."""
    X = np.array(list(itertools.product((0.0, 1.0), repeat=bit_count)))
    return X, X.sum(axis=1).astype(int) % 2


def make_encoder(input_count: int) -> tuple[Array, Array]:
    """Return one-hot inputs labelled with the active index, to be learnt through a narrow hidden layer."""
    return np.eye(input_count), np.arange(input_count)


def make_two_spirals() -> tuple[Array, Array]:
    """Return the 194 points of Lang and Witbrock (1988): two spirals of three turns each."""
    step = np.arange(97)
    angle = step * np.pi / 16
    radius = 6.5 * (104 - step) / 104
    spiral = np.c_[radius * np.sin(angle), radius * np.cos(angle)]
    return np.r_[spiral, -spiral], np.repeat([1, 0], 97)


def make_sine() -> tuple[Array, Array]:
    """Return one period of a sine, sampled at 41 points."""
    x = np.linspace(-1, 1, 41)
    return x[:, None], np.sin(np.pi * x)


def make_monks(problem_number: int) -> tuple[Array, Array]:
    """Return MONK's problem 1, 2 or 3 (Thrun et al. 1991): all 432 values of six attributes, one-hot encoded.

    Problem 3 has 5% label noise.
    """
    level_counts = 3, 3, 2, 3, 4, 2
    attributes = np.array(list(itertools.product(*(range(1, count + 1) for count in level_counts))))
    a1, a2, _, a4, a5, _ = attributes.T
    y = {
        1: (a1 == a2) | (a5 == 1),
        2: (attributes == 1).sum(axis=1) == 2,
        3: ((a5 == 3) & (a4 == 1)) | ((a5 != 4) & (a2 != 3)),
    }[problem_number]
    if problem_number == 3:
        y[_create_generator("monks-3").permutation(len(y))[: round(0.05 * len(y))]] ^= True
    one_hot = [np.eye(count)[levels - 1] for levels, count in zip(attributes.T, level_counts, strict=True)]
    return np.hstack(one_hot), y.astype(int)


def make_balance_scale() -> tuple[Array, Array]:
    """Return Siegler's (1976) balance scale: the weight and distance on each side, labelled with the larger torque."""
    X = np.array(list(itertools.product((1.0, 2.0, 3.0, 4.0, 5.0), repeat=4)))
    torque_sign = np.sign(X[:, 0] * X[:, 1] - X[:, 2] * X[:, 3]).astype(int)
    return X, np.array(["right", "balanced", "left"])[torque_sign + 1]


def make_waveform(row_count: int = 5000) -> tuple[Array, Array]:
    """Return the waveform problem of Breiman et al. (1984): noisy convex combinations of two of three triangles."""
    generator = _create_generator("waveform")
    triangles = np.maximum(6 - np.abs(np.arange(1, 22) - np.array([[11], [15], [7]])), 0)
    y = generator.randint(3, size=row_count, dtype=np.int64)
    first, second = triangles[np.array([[0, 0, 1], [1, 2, 2]])[:, y]]
    fraction = generator.uniform(size=(row_count, 1))
    return _round_values(fraction * first + (1 - fraction) * second + generator.normal(size=first.shape)), y


def make_imbalanced_twonorm(row_count: int = 2000) -> tuple[Array, Array]:
    """Return Breiman's (1996) two unit Gaussians in 20 dimensions, 4 apart, but with 5% of the rows in class 1."""
    y = (np.arange(row_count) % 20 == 0).astype(int)
    noise = _create_generator("twonorm").normal(size=(row_count, 20))
    return _round_values(noise + (2 * y[:, None] - 1) * 2 / np.sqrt(20)), y


def make_friedman(function_number: int, row_count: int) -> tuple[Array, Array]:
    """Return noisy samples of Friedman's (1991) function 1, 2 or 3.

    Function 1 has unit noise and five irrelevant inputs. Functions 2 and 3 are the impedance and the phase shift of a
    series RLC circuit, with a signal-to-noise ratio of 3.
    """
    generator = _create_generator(f"friedman-{function_number}")
    if function_number == 1:
        X = _round_values(generator.uniform(size=(row_count, 10)))
        y = 10 * np.sin(np.pi * X[:, 0] * X[:, 1]) + 20 * (X[:, 2] - 0.5) ** 2 + 10 * X[:, 3] + 5 * X[:, 4]
        noise_scale = 1.0
    else:
        X = _round_values(generator.uniform([0, 40 * np.pi, 0, 1], [100, 560 * np.pi, 1, 11], (row_count, 4)))
        resistance, frequency, inductance, capacitance = X.T
        reactance = frequency * inductance - 1 / (frequency * capacitance)
        y = np.hypot(resistance, reactance) if function_number == 2 else np.arctan2(reactance, resistance)
        noise_scale = 125.0 if function_number == 2 else 0.1
    return X, _round_values(y + noise_scale * generator.normal(size=row_count))


def integrate_mackey_glass(duration: int) -> Array:
    """Return x(0), ..., x(`duration`) for x' = 0.2·d/(1 + d¹⁰) − 0.1·x, with d = x(t − 17).

    The trapezoidal rule starts from x(0) = 1.2 and x(t < 0) = 0. The series is chaotic, so it is computed with
    correctly rounded operations only, which exclude `pow`.
    """
    steps_per_unit = 20
    step_size, delay_steps = 1 / steps_per_unit, 17 * steps_per_unit
    series, production = [1.2], []
    for step in range(duration * steps_per_unit):
        x = series[step]
        production.append(0.2 * x / (1 + math.prod([x] * 10)))
        index = step - delay_steps
        mean_production = (production[index] + production[index + 1]) / 2 if index >= 0 else 0.0
        series.append((x * (1 - 0.05 * step_size) + step_size * mean_production) / (1 + 0.05 * step_size))
    return np.array(series[::steps_per_unit])


def make_mackey_glass() -> tuple[Array, Array]:
    """Return x(t − 18), x(t − 12), x(t − 6) and x(t), with the target x(t + 6), for t from 118 to 1117 (Jang 1993)."""
    times = np.arange(118, 1118, dtype=np.int64)
    series = _round_values(integrate_mackey_glass(times[-1] + 6))
    return np.column_stack([series[times - lag] for lag in (18, 12, 6, 0)]), series[times + 6]


def _create_generator(name: str) -> np.random.RandomState:
    """Return a generator seeded by `name`. NumPy guarantees the stream of `RandomState`, but not of `Generator`."""
    return np.random.RandomState(zlib.crc32(name.encode()))


def _round_values(values: Array) -> Array:
    """Round to six decimals, which removes the differences between the platforms' mathematical libraries."""
    return values.round(6) + 0.0  # Adding zero replaces -0.0.
