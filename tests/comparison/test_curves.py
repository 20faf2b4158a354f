"""Downsampled curves, compared with the full training histories."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nbperc.comparison import curves
from nbperc.comparison.analysis.step_functions import StepFunctions

GRID_LOSSES = [0.9, 0.25, 0.1, 0.037, 0.01, 0.0011, 3e-5, 1e-9]


@given(st.integers(0, 999), st.integers(1, 3000), st.floats(1e-4, 0.05))
def test_downsampled_curve_matches_full_history_on_grid(seed, point_count, decay_rate):
    rng = np.random.default_rng(seed)
    passes = np.append(0, np.cumsum(rng.integers(1, 9, point_count - 1))).astype(float)
    losses = np.exp(np.cumsum(rng.normal(-decay_rate, 2 * decay_rate, point_count)))
    curve = curves.downsample_history(np.column_stack([passes, passes, passes / 1000, losses]), 1.0)
    assert len(curve) < 600
    functions = StepFunctions.from_points([curve])
    for goal in GRID_LOSSES:
        assert functions.compute_costs_to_reach(goal) == passes[losses <= goal].min(initial=np.inf)
    for budget in 1, 7, 30, 100, 2000, 1e9:
        expected = losses[passes <= budget].min()
        assert functions.compute_quantiles([budget], [0.5], np.inf).item() == pytest.approx(expected, rel=1e-5)


@given(st.integers(0, 999), st.integers(1, 500), st.sampled_from([1e-9, 0.37, 4e7]), st.integers(1, 3))
def test_curve_has_the_first_point_under_each_grid_loss(seed, point_count, loss_scale, cost_factor):
    rng = np.random.default_rng(seed)
    passes = np.cumsum(rng.random(point_count))
    losses = loss_scale * np.exp(np.cumsum(rng.normal(-0.05, 0.1, point_count)))
    curve = curves.downsample_history(np.column_stack([passes] * 3 + [losses]), loss_scale, float(cost_factor))
    assert (np.diff(curve[:, 0]) > 0).all()
    assert curve[-1] == pytest.approx([cost_factor * passes[-1]] * 2 + [losses.min()], rel=1e-3)
    assert curve[:, 1].tolist() == [float(f"{seconds:.4g}") for seconds in curve[:, 1]]
    for goal in np.unique(curves.round_up_loss(losses, loss_scale)):
        expected = cost_factor * passes[losses <= goal].min()
        [cost] = StepFunctions.from_points([curve]).compute_costs_to_reach(curves.round_to_stored_precision(goal))
        assert cost <= expected * (1 + 1e-8)


def test_series_keeps_its_first_and_last_finite_points():
    points = np.column_stack([np.arange(10_000.0), np.linspace(-1, 0, 10_000)])
    points[[0, 500, -1], 1] = np.nan, np.inf, np.nan
    series = curves.downsample_series(points)
    assert len(series) < 100 and series[[0, -1], 0].tolist() == [1, 9998]
    assert series[:, 1] == pytest.approx(points[series[:, 0].astype(int), 1], rel=1e-5)
    assert curves.downsample_series(points[:1]).shape == (0, 2)
