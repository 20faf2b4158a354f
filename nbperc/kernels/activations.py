"""SIMD activation functions and their derivatives, with vector `exp` and `log`, which Numba has only for scalars."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from nbperc.jit.simd import Vector, constant, target, where


class _FloatConstants(NamedTuple):
    """The constants of `exp` and `log` for one floating-point format."""

    fraction_bits: int
    exponent_bias: int
    # The argument of exp is clamped to ± this value. It is far beyond the point where an activation saturates, and
    # small enough that no product of derivatives is subnormal.
    max_exp_argument: float
    # Padé approximant for |r| ≤ ln(2)/2: exp(r) = (even(r²) + r·odd(r²)) / (even(r²) − r·odd(r²)).
    even_coefficients: Sequence[float]
    odd_coefficients: Sequence[float]
    log_term_count: int


_CONSTANTS_BY_BITS = {
    64: _FloatConstants(52, 1023, 120.0, (30.0, 3360.0, 30240.0), (1.0, 420.0, 15120.0), 10),
    32: _FloatConstants(23, 127, 30.0, (12.0, 120.0), (1.0, 60.0), 5),
}


def _evaluate_polynomial(coefficients: Sequence[float], x: Vector) -> Vector:
    """Apply Horner's method. `coefficients` are in order of decreasing degree."""
    return functools.reduce(
        lambda total, coefficient: total * x + coefficient, coefficients[1:], constant(coefficients[0])
    )


def _decompose_exp(x: Vector, sign: int = 1) -> tuple[Vector, Vector, Vector, Vector]:
    """Return (s, q, r, p) such that exp(sign·x) = s·(q + r·p)/(q − r·p), where s is a power of two.

    The quotient is not evaluated, so that `logistic` and `tanh` need only one division each.
    """
    constants = _CONSTANTS_BY_BITS[target.bits]
    limit = constants.max_exp_argument
    x = where(x > limit, limit, x)  # Comparisons with NaN are false, so this form of clamping propagates NaN.
    x = where(x < -limit, -limit, x)
    # Adding this constant rounds to an integer, and leaves the biased exponent of s in the lowest bits.
    rounding_offset = 1.5 * 2**constants.fraction_bits + constants.exponent_bias
    rounded = x * (sign / math.log(2)) + rounding_offset
    r = (rounded - rounding_offset) * -math.log(2) + (x if sign > 0 else -x)
    r_squared = r * r
    s = rounded.apply_bitwise("shl", constants.fraction_bits)
    q = _evaluate_polynomial(constants.even_coefficients, r_squared)
    p = _evaluate_polynomial(constants.odd_coefficients, r_squared)
    return s, q, r, p


def exp(x: Vector) -> Vector:
    s, q, r, p = _decompose_exp(x)
    return s * (q + r * p) / (q - r * p)


def log(x: Vector) -> Vector:
    """Return the natural logarithm of `x`, which must be at least 1, or NaN."""
    constants = _CONSTANTS_BY_BITS[target.bits]
    fraction_bits, bias = constants.fraction_bits, constants.exponent_bias
    exponent_bits = (x * math.sqrt(2)).apply_bitwise("lshr", fraction_bits)
    power = exponent_bits.apply_bitwise("shl", fraction_bits)
    # Convert the exponent to a float: insert it into the fraction of 2**fraction_bits, and subtract that number.
    exponent = exponent_bits.apply_bitwise("or_", (bias + fraction_bits) << fraction_bits) - (2**fraction_bits + bias)
    s = (x - power) / (x + power)  # ln(x / power) = 2·atanh(s)
    series = _evaluate_polynomial([2 / (2 * k + 1) for k in reversed(range(constants.log_term_count))], s * s)
    return exponent * math.log(2) + s * series


def logistic(z: Vector) -> Vector:
    s, q, r, p = _decompose_exp(z, -1)
    exp_denominator = q - r * p
    return exp_denominator / (s * (q + r * p) + exp_denominator)


def tanh(z: Vector) -> Vector:
    s, q, r, p = _decompose_exp(z + z)
    odd_term = r * p
    return ((s - 1) * q + (s + 1) * odd_term) / ((s + 1) * q + (s - 1) * odd_term)


class Activation(NamedTuple):
    """An elementwise activation a = f(z). `derivative` takes the output a, not the net input z."""

    function: Callable[[Vector], Vector]
    derivative: Callable[[Vector], Vector]


LOGISTIC, TANH, RELU, SOFTSIGN, STEP, IDENTITY, SOFTMAX = range(7)
ACTIVATION_CODES = {
    "logistic": LOGISTIC,
    "tanh": TANH,
    "relu": RELU,
    "softsign": SOFTSIGN,
    "step": STEP,
    "identity": IDENTITY,
    "softmax": SOFTMAX,
}

# The identity is omitted because it needs no instructions, and softmax because it is not elementwise.
ELEMENTWISE_ACTIVATIONS = {
    LOGISTIC: Activation(logistic, lambda a: a - a * a),
    TANH: Activation(tanh, lambda a: 1 - a * a),
    RELU: Activation(lambda z: where(z < 0, 0, z), lambda a: where(a > 0, 1, 0)),
    SOFTSIGN: Activation(lambda z: z / (1 + abs(z)), lambda a: (1 - abs(a)) * (1 - abs(a))),
    STEP: Activation(lambda z: where(z > 0, 1, 0), lambda a: constant(0)),
}
