"""Network construction and formatting that the experiments share."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nbperc import MLPRegressor

_BASE_PARAMS = {
    "loss": "squared_error",
    "alpha": 0.0,
    "init": "uniform",
    "scale": False,
    "tol": None,
    "early_stopping": False,
    "n_init": 1,
    "n_jobs": 1,
}


def create_network(
    hidden_sizes: tuple[int, ...], activation: str, output_activation: str, solver: Any, seed: int, **params: Any
) -> MLPRegressor:
    """Return a squared-error network without scaling, weight decay or early stopping. Encode class targets one-hot."""
    params = _BASE_PARAMS | params
    return MLPRegressor(
        hidden_sizes, activation, output_activation=output_activation, solver=solver, random_state=seed, **params
    )


def format_mean_and_std(values: ArrayLike, decimals: int) -> str:
    return f"{np.mean(values):.{decimals}f} ± {np.std(values, ddof=1):.{decimals}f}"
