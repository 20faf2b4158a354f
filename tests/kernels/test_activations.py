"""Accuracy of the SIMD `exp`, `log`, `logistic` and `tanh`, compared with NumPy and SciPy."""

import numba
import numpy as np
import pytest
from scipy.special import expit

from nbperc.jit.control_flow import emit_loop
from nbperc.jit.processor import get_lane_count
from nbperc.jit.simd import target, vectorised
from nbperc.kernels import activations

FUNCTION_NAMES = ["exp", "log", "logistic", "tanh"]
MAX_EXP_ARGUMENTS = {np.float64: 120, np.float32: 30}
parametrize_dtype = pytest.mark.parametrize("dtype", MAX_EXP_ARGUMENTS)


@vectorised
def _apply_functions(points, results, length):
    for i in emit_loop(0, length, target.lanes):
        for row, name in enumerate(FUNCTION_NAMES):
            results.store(length * row + i, getattr(activations, name)(points.load(i)))


@numba.njit
def _run_kernel(points, results):
    _apply_functions(points, results, len(points))


def evaluate_function(name, points, dtype):
    """Return `points` rounded to `dtype` and repeated to fill all registers, and the function's values at them."""
    points = np.resize(np.asarray(points, dtype), len(points) * get_lane_count(dtype))
    results = np.empty((len(FUNCTION_NAMES), len(points)), dtype)
    _run_kernel(points, results)
    return points.astype(np.float64), results[FUNCTION_NAMES.index(name)]


@parametrize_dtype
@pytest.mark.parametrize(("name", "reference"), [("exp", np.exp), ("logistic", expit)])
def test_relative_error_is_bounded_by_argument_rounding(name, reference, dtype):
    limit = MAX_EXP_ARGUMENTS[dtype]
    x, values = evaluate_function(name, np.linspace(-limit, limit, 20_001), dtype)
    assert np.all(abs(values / reference(x) - 1) <= (6 + abs(x)) * np.finfo(dtype).eps)


@parametrize_dtype
def test_tanh_has_small_relative_error_near_zero(dtype):
    magnitudes = np.r_[np.geomspace(1e-20, 1, 2000), np.linspace(0.01, 40, 8000)]
    x, values = evaluate_function("tanh", np.r_[magnitudes, -magnitudes], dtype)
    np.testing.assert_allclose(values, np.tanh(x), rtol=12 * np.finfo(dtype).eps)


@parametrize_dtype
def test_log_matches_numpy(dtype):
    x, values = evaluate_function("log", np.r_[1 + np.geomspace(1e-16, 1, 3000), np.geomspace(1, 1e30, 7000)], dtype)
    np.testing.assert_allclose(values, np.log(x), rtol=4 * np.finfo(dtype).eps)


@parametrize_dtype
@pytest.mark.parametrize(("name", "lower_bound"), [("logistic", 0), ("tanh", -1)])
def test_saturated_outputs_stay_within_bounds(name, lower_bound, dtype):
    magnitudes = np.r_[np.linspace(5, 200, 2000), 1e30, np.inf]
    x, values = evaluate_function(name, np.r_[magnitudes, -magnitudes], dtype)
    assert lower_bound <= values.min() and values.max() <= 1
    is_saturated = abs(x) > 50
    np.testing.assert_allclose(values[is_saturated], np.where(x > 0, 1, lower_bound)[is_saturated], rtol=0, atol=1e-12)


@parametrize_dtype
@pytest.mark.parametrize(
    ("name", "point", "expected"), [("exp", 0, 1), ("log", 1, 0), ("logistic", 0, 0.5), ("tanh", 0, 0)]
)
def test_special_values_are_exact_and_nan_stays_in_its_lane(name, point, expected, dtype):
    np.testing.assert_array_equal(evaluate_function(name, [point, np.nan], dtype)[1][:2], [expected, np.nan])
