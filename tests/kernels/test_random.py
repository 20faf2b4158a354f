"""The random number generator: agreement with SplitMix64, and the distributions of its draws."""

import collections
import pickle

import numpy as np
import pytest
from scipy import stats

from nbperc.kernels.random import Random

SIGNIFICANCE_LEVEL = 0.001


def draw_uniform(random, shape):
    values = np.empty(shape)
    random.fill_uniform(values)
    return values


def generate_splitmix64(state):
    while True:
        z = state = (state + 0x9E3779B97F4A7C15) % 2**64
        z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
        yield z ^ z >> 31


@pytest.mark.parametrize("seed", range(4))
def test_scalar_and_block_draws_match_splitmix64(seed):
    random = Random(seed)
    expected = generate_splitmix64(random.seed)
    actual = [random.uniform(), *draw_uniform(random, 37), random.uniform(), *draw_uniform(random, (3, 5)).ravel()]
    assert actual == [(next(expected) >> 11) / 2**53 for _ in actual]


def test_seeds_and_streams_are_disjoint_and_uncorrelated():
    draws = np.array([draw_uniform(Random(seed, stream), 5000) for seed in range(4) for stream in range(4)])
    assert len(np.unique(draws)) == draws.size
    assert abs(np.corrcoef(draws) - np.eye(16)).max() < 0.06
    assert stats.kstest(draws.ravel(), "uniform").pvalue > SIGNIFICANCE_LEVEL


def test_unpickled_generator_continues_the_sequence():
    random = Random(1)
    random.normal()
    unpickled = pickle.loads(pickle.dumps(random))
    np.testing.assert_array_equal(draw_uniform(unpickled, 9), draw_uniform(random, 9))


def test_normal_draws_are_standard_normal_and_uncorrelated():
    random, block = Random(2), np.full(50_001, np.nan)
    random.fill_normal(block)
    assert stats.kstest(block, "norm").pvalue > SIGNIFICANCE_LEVEL
    assert abs(np.corrcoef(block[1::2], block[:-1:2])[0, 1]) < 0.02
    assert stats.kstest([random.normal() for _ in range(5000)], "norm").pvalue > SIGNIFICANCE_LEVEL


@pytest.mark.parametrize("length", [1, 31, 32, 33, 3200, 3215])
def test_normal_blocks_match_box_muller_transform(length):
    values = np.full(length + 1, np.nan)
    Random(5).fill_normal(values[:-1])
    assert np.isfinite(values[:-1]).all() and np.isnan(values[-1])
    u, v = draw_uniform(Random(5), (length // 32, 2, 16)).transpose(1, 0, 2)
    points = np.sqrt(-2 * np.log1p(-u)) * np.exp(2j * np.pi * (v - 0.5))
    expected = np.stack([points.real, points.imag], axis=1).ravel()
    np.testing.assert_allclose(values[: len(expected)], expected, rtol=0, atol=1e-12)


def test_integers_are_uniformly_distributed():
    random = Random(3)
    counts = np.bincount([random.integer(7) for _ in range(7000)])
    assert len(counts) == 7 and stats.chisquare(counts).pvalue > SIGNIFICANCE_LEVEL


def test_shuffle_is_uniform_over_permutations():
    random, counts = Random(4), collections.Counter()
    for _ in range(6000):
        order = np.arange(4)
        random.shuffle(order)
        counts[tuple(order)] += 1
    assert len(counts) == 24 and stats.chisquare(list(counts.values())).pvalue > SIGNIFICANCE_LEVEL
