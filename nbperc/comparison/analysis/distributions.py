"""Ranks and tail probabilities. They are tested against `scipy.stats`, whose import takes longer than a report."""

import functools
import math

import numpy as np

from nbperc.kernels.arrays import Array

_MAX_FRACTION_TERMS = 10_000
_NORMAL_GRID_STEP = 0.125  # The trapezoidal rule converges exponentially for smooth, decaying integrands.
_NORMAL_GRID_LIMIT = 9.0


def compute_midranks(scores: Array) -> Array:
    """Return the ranks along the last axis, from 1. Equal scores share the mean of their ranks."""
    order = np.argsort(scores, axis=-1)
    sorted_scores = np.take_along_axis(scores, order, -1)
    is_first = np.ones(scores.shape, bool)
    is_first[..., 1:] = sorted_scores[..., 1:] != sorted_scores[..., :-1]
    starts = np.flatnonzero(is_first)
    tie_sizes = np.diff(starts, append=scores.size)
    sorted_ranks = np.repeat(starts % scores.shape[-1] + (tie_sizes + 1) / 2, tie_sizes)
    ranks = np.empty(scores.shape)
    np.put_along_axis(ranks, order, sorted_ranks.reshape(scores.shape), -1)
    return ranks


def compute_normal_tail(z: float) -> float:
    """Return P(Z > z) for a standard normal Z."""
    return math.erfc(z / math.sqrt(2)) / 2


def compute_t_p_value(t: float, degrees_of_freedom: float) -> float:
    """Return P(|T| > |t|) for Student's T, which is the incomplete beta function I(ν / (ν + t²); ν / 2, 1 / 2)."""
    ratio = t * t / degrees_of_freedom
    if not 0 < ratio < math.inf:
        return 0.0 if ratio == math.inf else 1.0
    a, b, x = degrees_of_freedom / 2, 0.5, 1 / (1 + ratio)
    log_beta = math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)
    factor = math.exp(b * math.log(ratio) - (a + b) * math.log1p(ratio) - log_beta)
    if x < (a + 1) / (a + b + 2):
        return factor / (a * _evaluate_beta_fraction(x, a, b))
    return 1 - factor / (b * _evaluate_beta_fraction(ratio * x, b, a))


def _evaluate_beta_fraction(x: float, a: float, b: float) -> float:
    """Return the incomplete beta function's continued fraction 1 + d₁ / (1 + d₂ / (1 + …)), by Lentz's method."""
    value, numerator_ratio, denominator_ratio = 1.0, 1.0, 0.0
    for index in range(1, _MAX_FRACTION_TERMS):
        m = index // 2
        term = (-(a + m) * (a + b + m) if index % 2 else m * (b - m)) * x / ((a + index - 1) * (a + index))
        numerator_ratio = 1 + term / numerator_ratio
        denominator_ratio = 1 / (1 + term * denominator_ratio)
        value *= numerator_ratio * denominator_ratio
        if abs(numerator_ratio * denominator_ratio - 1) < 1e-15:
            break
    return value


@functools.cache
def compute_range_quantile(probability: float, sample_size: int) -> float:
    """Return a quantile of the range of `sample_size` standard normal values: the studentised range for ν = ∞."""
    z = np.arange(-_NORMAL_GRID_LIMIT, _NORMAL_GRID_LIMIT, _NORMAL_GRID_STEP)
    weights = sample_size * _NORMAL_GRID_STEP * np.exp(-z * z / 2) / math.sqrt(2 * math.pi)
    compute_tails = np.vectorize(compute_normal_tail, otypes=[float])
    tails, low, high = compute_tails(z), 0.0, 2 * _NORMAL_GRID_LIMIT
    while high - low > 1e-10:
        width = (low + high) / 2
        # The minimum is z, and all other values are within `width` above it.
        is_too_low = (weights * (tails - compute_tails(z + width)) ** (sample_size - 1)).sum() < probability
        low, high = (width, high) if is_too_low else (low, width)
    return low
