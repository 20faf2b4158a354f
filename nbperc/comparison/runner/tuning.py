"""Hyperparameter tuning: every learner gets the same number of trials, sampled from its declared search space.

Each split is tuned separately. One seed's training rows are another's test rows, so sharing the best options between
splits would leak test rows into their selection.
"""

import math
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from nbperc.comparison.study import to_json_value
from nbperc.utils.learner import Learner


def get_search_space(learner: Learner, fixed_names: Collection[str]) -> dict[str, Any]:
    """Return `learner.tuning` without the fixed options. Raise ValueError if it is invalid."""
    search_space = {name: domain for name, domain in learner.tuning.items() if name not in fixed_names}
    for name, domain in search_space.items():
        if name not in learner.options:
            raise ValueError(f"{learner.name}'s tuning contains {name!r}, which is not one of its options.")
        if not _is_valid_domain(domain):
            raise ValueError(
                f"{learner.name}'s tuning of {name} must be a list of choices, or (low, high) with 0 < low ≤ high; "
                f"got {domain!r}."
            )
    return search_space


def _is_valid_domain(domain: Any) -> bool:
    if isinstance(domain, list):
        return bool(domain)
    is_numeric = isinstance(domain, tuple) and all(isinstance(bound, int | float) for bound in domain)
    return is_numeric and len(domain) == 2 and 0 < domain[0] <= domain[1] < math.inf


def sample_candidates(
    learner: Learner, search_space: Mapping[str, Any], trial_count: int, seed: int, fold_index: int
) -> list[dict[str, Any]]:
    """Return the option overrides of each trial: none for the first, and a Latin hypercube sample for the others."""
    rng = np.random.default_rng([seed, fold_index])
    sample_count = trial_count - 1
    samples = {}
    for name, domain in search_space.items():
        quantiles = (rng.permutation(sample_count) + rng.random(sample_count)) / max(sample_count, 1)
        is_integer = float not in learner.options[name].alternatives
        samples[name] = [_map_quantile(quantile, domain, is_integer) for quantile in quantiles]
    candidates = [{name: values[index] for name, values in samples.items()} for index in range(sample_count)]
    return [{}, *map(to_json_value, candidates)]


def _map_quantile(quantile: float, domain: Any, is_integer: bool) -> Any:
    """Map `quantile` in [0, 1) uniformly to a list of choices, or log-uniformly to a range (low, high)."""
    if isinstance(domain, list):
        return domain[int(quantile * len(domain))]
    low, high = domain
    value = low * (high / low) ** quantile
    return round(value) if is_integer else min(max(float(f"{value:.3g}"), low), high)
