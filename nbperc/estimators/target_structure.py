"""Evidence of a learnable target that short cross-validated trials miss, as in parity or a high-frequency signal."""

from typing import NamedTuple

import numpy as np
lazy from scipy.spatial.distance import cdist

from nbperc.kernels.arrays import Array
from nbperc.network.problem import Examples
from nbperc.preprocessing.grouping import find_duplicate_groups
from nbperc.preprocessing.splitting import Splitter, sample_rows

# With more inputs, the nearest neighbour is barely closer than any other row.
_MAX_INPUT_COUNT = 20
_MAX_NEIGHBOUR_ROWS, _BLOCK_ROWS = 600, 64
_MIN_CORRELATION, _MIN_INTERPOLATION_CORRELATION = 0.3, 0.5
_SUGGESTIVE_Z_SCORE, _CONCLUSIVE_Z_SCORE = 2.5, 3.5


class NeighbourCorrelation(NamedTuple):
    """Moran's I on the nearest-neighbour graph: positive for a smooth function, negative for parity, 0 for noise."""

    coefficient: float = 0.0
    z_score: float = 0.0

    @property
    def is_suggestive(self) -> bool:
        return abs(self.coefficient) > _MIN_CORRELATION and abs(self.z_score) > _SUGGESTIVE_Z_SCORE

    def supports_interpolation(self, is_classification: bool) -> bool:
        """Return whether to fit the training rows although cross-validation found little to predict.

        Holding out a quarter of a sparse pattern, such as the two spirals, destroys it. A regression needs more
        evidence: copying the neighbour's target has 2·(1 − coefficient) times the MSE of a constant.
        """
        is_conclusive = self.is_suggestive and abs(self.z_score) > _CONCLUSIVE_Z_SCORE
        return is_conclusive and (is_classification or self.coefficient > _MIN_INTERPOLATION_CORRELATION)


def is_truth_table(examples: Examples) -> bool:
    """Return whether the rows map every combination of two-valued inputs to one set of two-valued targets."""
    inputs, targets = examples.inputs, examples.targets
    first_inputs = inputs[:_BLOCK_ROWS]
    if not _is_two_valued(first_inputs) or len(inputs) < 2 ** int(np.count_nonzero(np.ptp(first_inputs, axis=0))):
        return False
    if not (_is_two_valued(inputs := np.asarray(inputs)) and _is_two_valued(targets)):
        return False
    bit_count = int(np.count_nonzero(np.ptp(inputs, axis=0)))
    if not bit_count or len(inputs) < 2**bit_count:
        return False
    codes = find_duplicate_groups(inputs)
    first_rows = np.unique(codes, return_index=True)[1]
    return len(first_rows) == 2**bit_count and np.array_equal(targets, targets[first_rows[codes]])


def _is_two_valued(table: Array) -> bool:
    return bool(((table == table.min(axis=0)) | (table == table.max(axis=0))).all())


def sample_independent_rows(examples: Examples, splitter: Splitter, seed: int) -> Examples:
    """Return a sample with at most one row per group, because replicates are correlated even on pure noise."""
    rows = sample_rows(len(examples), seed)
    if splitter.groups is not None:
        rows = rows[np.sort(np.unique(splitter.groups[rows], return_index=True)[1])]
    rows = rows[:_MAX_NEIGHBOUR_ROWS]
    return Examples(np.asarray(examples.inputs[rows], np.float64), examples.targets[rows])


def compute_neighbour_correlation(inputs: Array, residuals: Array) -> NeighbourCorrelation:
    """Return the correlation of each row's residuals with those of the row that has the nearest inputs."""
    if inputs.shape[1] > _MAX_INPUT_COUNT:
        return NeighbourCorrelation()
    rows = np.arange(len(inputs))
    neighbours = np.empty_like(rows)
    for start in range(0, len(inputs), _BLOCK_ROWS):
        distances = cdist(inputs[start : start + _BLOCK_ROWS], inputs, "sqeuclidean")
        np.fill_diagonal(distances[:, start:], np.inf)
        neighbours[start : start + _BLOCK_ROWS] = distances.argmin(axis=1)
    residuals = residuals - residuals.mean(axis=0)
    products = np.sum(residuals * residuals[neighbours], axis=1)
    # Mutual neighbours contribute the same product twice.
    standard_error = np.sqrt(np.sum(products**2 * (1 + (neighbours[neighbours] == rows))))
    if not standard_error > 0:
        return NeighbourCorrelation()
    return NeighbourCorrelation(float(products.sum() / np.sum(residuals**2)), float(products.sum() / standard_error))
