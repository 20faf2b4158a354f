"""A pseudorandom number generator for compiled code: SplitMix64 (Steele, Lea and Flood, 2014).

Its state is a seed and a counter, so it can be stored with a model, and a block of draws can be vectorised.
"""

import math

import numpy as np
from numba import types

from nbperc.jit.compiler import njit
from nbperc.jit.control_flow import emit_loop
from nbperc.jit.simd import Index, Memory, constant, sqrt, target, vectorised
from nbperc.jit.struct import Struct
from nbperc.jit.views import make_view
from nbperc.kernels.activations import log
from nbperc.kernels.arrays import Array

_INCREMENT = np.uint64(0x9E3779B97F4A7C15)
_FIRST_MULTIPLIER = np.uint64(0xBF58476D1CE4E5B9)
_SECOND_MULTIPLIER = np.uint64(0x94D049BB133111EB)
_HIGH_53_BITS_MASK = np.uint64(2**64 - 2**11)
_NORMAL_BLOCK_PAIRS = 16  # A multiple of the lane count at every vector width.
_TAYLOR_TERM_COUNT = 11  # Gives sin and cos to float64 precision on [−π/2, π/2].


@njit
def _advance_state(state: int, draw_count: int) -> int:
    return int(np.int64(np.uint64(state) + np.uint64(draw_count) * _INCREMENT))


@njit
def _hash_state(state: int) -> np.uint64:
    bits = np.uint64(state)
    bits = (bits ^ (bits >> np.uint64(30))) * _FIRST_MULTIPLIER
    bits = (bits ^ (bits >> np.uint64(27))) * _SECOND_MULTIPLIER
    return bits ^ (bits >> np.uint64(31))


@njit
def _to_uniform(state: int) -> float:
    return np.int64(_hash_state(state) >> np.uint64(11)) * 2.0**-53


@vectorised
def _apply_box_muller(values: Memory, stop: Index) -> None:
    """Convert `values[:stop]` from uniform to standard normal. Each block holds the radii's draws, then the angles'."""
    registers = min(2, _NORMAL_BLOCK_PAIRS // target.lanes)
    for block_start in emit_loop(0, stop, 2 * _NORMAL_BLOCK_PAIRS):
        for i in emit_loop(block_start, block_start + _NORMAL_BLOCK_PAIRS, registers * target.lanes):
            radius = sqrt(2 * log(1 / (1 - values.load(i, registers))))
            half_angle = (values.load(i + _NORMAL_BLOCK_PAIRS, registers) - 0.5) * math.pi
            square = half_angle * half_angle
            sinc = cosine = constant(0)
            for k in reversed(range(_TAYLOR_TERM_COUNT)):
                sinc = sinc * square + (-1) ** k / math.factorial(2 * k + 1)
                cosine = cosine * square + (-1) ** k / math.factorial(2 * k)
            sine = sinc * half_angle
            values.store(i, radius * (cosine * cosine - sine * sine))
            values.store(i + _NORMAL_BLOCK_PAIRS, radius * (2 * sine * cosine))


class Random(Struct):
    """A stream of random numbers. Draw n depends only on `seed`, `stream` and n, never on the number of threads.

    Attributes
    ----------
    position : int
        The number of uniform draws made so far.
    """

    def __init__(self, seed: int, stream: int = 0) -> None:
        initial_state = np.random.SeedSequence(seed, spawn_key=(stream,)).generate_state(1, np.uint64)
        super().__init__(seed=initial_state.view(np.int64)[0], position=0)

    @njit
    def uniform(self) -> float:
        """Return a uniform number in [0, 1)."""
        self.position += 1
        return _to_uniform(_advance_state(self.seed, self.position))

    @njit
    def fill_uniform(self, array: Array) -> None:
        """Fill a contiguous `array` with the numbers that `uniform` would return, several times faster."""
        self.peek_uniform(array, types.int64(0))
        self.position += array.size

    @njit
    def peek_uniform(self, array: Array, offset: int) -> None:
        """Fill `array` as `fill_uniform` would after `offset` more draws. `position` stays, so threads may call it."""
        values = make_view(array, 0, (array.size,))
        state = _advance_state(self.seed, self.position + offset)
        for i in range(len(values)):
            state = _advance_state(state, 1)
            # Equal to _to_uniform(state), in a form that LLVM can vectorise with AVX2.
            values[i] = (_hash_state(state) & _HIGH_53_BITS_MASK) * 2.0**-64

    @njit
    def integer(self, count: int) -> int:
        """Return a uniform integer in [0, count)."""
        return int(self.uniform() * count)

    @njit
    def normal(self) -> float:
        """Return a standard normal number."""
        return self._draw_normal_pair()[0]

    @njit
    def fill_normal(self, array: Array) -> None:
        """Fill a contiguous `array` with standard normal numbers, several times faster than `normal`."""
        values = make_view(array, 0, (array.size,))
        tail_start = len(values) - len(values) % (2 * _NORMAL_BLOCK_PAIRS)
        self.fill_uniform(make_view(values, 0, (tail_start,)))
        _apply_box_muller(values, tail_start)
        for i in range(tail_start, len(values), 2):
            values[min(i + 1, len(values) - 1)], values[i] = self._draw_normal_pair()

    @njit
    def _draw_normal_pair(self) -> tuple[float, float]:
        """Return two independent standard normal numbers, by Marsaglia's polar method."""
        while True:
            x, y = 2 * self.uniform() - 1, 2 * self.uniform() - 1
            squared_radius = x * x + y * y
            if 0 < squared_radius < 1:
                factor = math.sqrt(-2 * math.log(squared_radius) / squared_radius)
                return x * factor, y * factor

    @njit
    def shuffle(self, values: Array) -> None:
        """Permute the 1-D array `values` in place, by the Fisher–Yates algorithm."""
        state = _advance_state(self.seed, self.position)
        for i in range(1, len(values)):
            state = _advance_state(state, 1)
            j = np.uint64(int(_to_uniform(state) * (i + 1)))
            values[i], values[j] = values[j], values[i]
        self.position += max(0, len(values) - 1)


@njit
def draw_index_excluding(random: Random, count: int, i: int, j: int, k: int) -> int:
    """Return a uniform random index in range(count) other than i, j and k."""
    while True:
        index = random.integer(count)
        if index != i and index != j and index != k:
            return index
