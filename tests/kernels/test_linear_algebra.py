"""SIMD reductions, Gram products and the Cholesky factorisation, compared with NumPy."""

import numpy as np
import pytest

from nbperc.kernels import arrays, cholesky, gram


def make_positive_definite_matrix(size):
    """Return a matrix, and a copy with NaN above the diagonal, where the values must not affect the result."""
    factor = np.random.default_rng(size).normal(size=(size, size))
    matrix = factor @ factor.T + np.eye(size)
    return matrix, np.where(np.tri(size), matrix, np.nan)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-13), ("float32", 1e-4)])
def test_reductions_do_not_read_out_of_bounds(dtype, tolerance):
    for length in range(50):
        a, b = np.random.default_rng(length).normal(size=(2, 80)).astype(dtype)
        a[length:] = b[length:] = np.nan
        a, b = a[:length], b[:length]
        assert arrays.dot(a, b) == pytest.approx(a @ b, abs=tolerance)
        assert arrays.sum_weighted_squares(a, b) == pytest.approx(a @ b**2, abs=tolerance)


def check_cholesky(size):
    unscaled, lower = make_positive_definite_matrix(size)
    matrix = 3 * unscaled + 0.5 * np.eye(size)
    workspace = cholesky.allocate_workspace(size)
    workspace[:] = np.nan  # A failed factorisation can leave NaN in the workspace.
    assert cholesky.factorise_matrix(lower, 3.0, 0.5, workspace)

    vector = np.cos(np.arange(size))
    cholesky.solve_system(workspace, vector)
    np.testing.assert_allclose(matrix @ vector, np.cos(np.arange(size)), atol=1e-11)
    assert cholesky.compute_inverse_trace(workspace, size) == pytest.approx(np.trace(np.linalg.inv(matrix)), rel=1e-12)

    upper = np.zeros((size, size))
    cholesky.unpack_factor(workspace, upper)
    np.testing.assert_allclose(upper.T, np.linalg.cholesky(matrix), atol=1e-11)
    check_gram_product(size)


def check_gram_product(size):
    """Build 2·L⊙R + 3·R + I in the workspace's layout, and check it through quadratic forms in its inverse."""
    factors = np.zeros((30, cholesky.get_padded_size(size)))
    factors[:, :size] = F = np.random.default_rng(size).normal(size=(30, size))
    left, right, selected = np.array([0, 2, 3]), np.array([9, 4]), np.arange(3, 30)
    products, right_sums, workspace = np.full((3, cholesky.get_workspace_size(size)), np.nan)
    gram.clear_matrix(products, size)
    gram.clear_matrix(right_sums, size)
    gram.add_product(products, right_sums, size, factors, left, right, True)
    gram.combine_matrices(workspace, size, 2.0, products, 3.0, right_sums)
    assert cholesky.factorise_in_place(workspace, size, 1.0)
    matrix = (2 * F[left].T @ F[left] + 3) * (F[right].T @ F[right]) + np.eye(size)
    expected = np.trace(F[selected] @ np.linalg.solve(matrix, F[selected].T))
    assert cholesky.sum_quadratic_forms(workspace, size, factors, selected) == pytest.approx(expected, rel=1e-10)


def test_cholesky_matches_numpy_across_sizes():
    for size in [*range(1, 51), 95, 96, 97, 203]:
        check_cholesky(size)


@pytest.mark.parametrize("invalid_pivot", [0.0, -1.0, np.nan, np.inf])
def test_cholesky_rejects_invalid_pivot_at_any_index(invalid_pivot):
    for index in range(29):
        matrix = np.eye(29)
        matrix[index, index] = invalid_pivot
        assert not cholesky.factorise_matrix(matrix, 1.0, 0.0, cholesky.allocate_workspace(29))


def test_cholesky_solve_is_backward_stable_for_nearly_singular_matrix():
    factor = np.random.default_rng(0).normal(size=(61, 20))
    matrix, vector = factor @ factor.T + 1e-11 * np.eye(61), np.ones(61)
    workspace = cholesky.allocate_workspace(61)
    assert cholesky.factorise_matrix(matrix, 1.0, 0.0, workspace)
    cholesky.solve_system(workspace, vector)
    assert abs(matrix @ vector - 1).max() < 1e-15 * np.linalg.norm(matrix) * np.linalg.norm(vector)
