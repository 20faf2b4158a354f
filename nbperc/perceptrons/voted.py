"""The voted perceptron (Freund and Schapire, 1999).

Each weight vector is its predecessor plus a multiple of one row. The model therefore stores each misclassified row
once, and a (row index, factor, step) triple per mistake. Sparse rows stay sparse, and predicting a row costs one dot
product per stored row.
"""

from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn.utils.extmath import safe_sparse_dot

from nbperc.jit.compiler import njit
from nbperc.jit.inlining import njit_inline
from nbperc.kernels.arrays import Array
from nbperc.parallel.thread_pool import check_interrupt
from nbperc.perceptrons.affine import compute_affine
from nbperc.perceptrons.base import OnlinePerceptron
from nbperc.perceptrons.loop import UpdateRule
from nbperc.perceptrons.pla import MistakeDrivenPerceptron, PerceptronRule
from nbperc.perceptrons.rows import Matrix, Rows, get_row_view
from nbperc.utils import memory

_LOG_CAPACITY = 2**16
_PEAK_BYTES_PER_MISTAKE = 120  # Reached while the log is sorted by unit.
# Limits on one chunk of rows during prediction.
_MAX_CHUNK_PRODUCTS = 2**22
_MAX_CHUNK_VOTES = 2**29
_MIN_CHUNK_ROWS, _MAX_CHUNK_ROWS = 8, 256
_MEMORY_HINT = "AveragedPerceptron (averaged) gives similar predictions from one vector, and would fit."


class VotedRule(UpdateRule):
    """The perceptron rule with a log of (unit, row, step) for each mistake."""

    def __init__(self, base_rule: PerceptronRule, previous_mistake_count: int) -> None:
        log_buffer = np.empty((max(_LOG_CAPACITY, len(base_rule.weights)), 3), np.int64)
        super().__init__(
            base_rule.weights,
            base_rule=base_rule,
            log_buffer=log_buffer,
            free_log_slots=len(log_buffer),
            stops_without_updates=False,
        )
        vars(self).update(log_chunks=[], mistake_count=previous_mistake_count)  # Python attributes, not struct fields.

    @njit_inline
    def process_row(self, rows: Rows, unit: int, row: int, y: float, step: int) -> tuple[bool, bool]:
        is_mistake, _ = self.base_rule.process_row(rows, unit, row, y, step)
        if is_mistake:
            slot = len(self.log_buffer) - self.free_log_slots
            self.log_buffer[slot, 0], self.log_buffer[slot, 1], self.log_buffer[slot, 2] = unit, row, step
            self.free_log_slots -= 1
        return is_mistake, is_mistake

    def flush_log(self) -> None:
        records = self.log_buffer[: len(self.log_buffer) - self.free_log_slots]
        vars(self)["mistake_count"] += len(records)
        if not memory.has_memory_for(byte_count := _PEAK_BYTES_PER_MISTAKE * self.mistake_count):
            raise memory.make_memory_error(f"Storing {self.mistake_count:,} voted vectors", byte_count, _MEMORY_HINT)
        self.log_chunks.append(records.copy())
        self.free_log_slots = len(self.log_buffer)


@njit
def _count_votes(
    products: Array, row_indices: Array, factors: Array, steps: Array, step_count: int, scores: Array, votes: Array
) -> None:
    """Set votes[i] = Σₖ cₖ·sign(vₖ·xᵢ) for one unit, where cₖ is the number of steps that vector vₖ survived.

    `scores` holds v₀·xᵢ on entry, and is updated for each mistake. `products` has shape (stored rows, rows to predict).
    """
    for i in range(len(scores)):
        votes[i] = np.sign(scores[i]) * (steps[0] if len(steps) else step_count)
    for k in range(len(steps)):
        survival_count = float((steps[k + 1] if k + 1 < len(steps) else step_count) - steps[k])
        factor, row_products = factors[k], get_row_view(products, row_indices[k])
        for i in range(len(scores)):
            scores[i] = score = scores[i] + factor * row_products[i]
            votes[i] += (survival_count if score > 0 else 0.0) - (survival_count if score < 0 else 0.0)


class VotedPerceptron(MistakeDrivenPerceptron, OnlinePerceptron):
    """Voted perceptron: predicts by a vote of all intermediate weight vectors, weighted by their survival times.

    With vₖ the perceptron's weights after k mistakes, which survived for cₖ steps (Freund and Schapire, 1999)::

        f(x) = Σₖ cₖ·sign(vₖ·x) / Σₖ cₖ

    The score lies in [−1, 1]. The model is not linear, so it has no `coef_`; `voters` returns the vectors.

    Examples
    --------
    >>> VotedPerceptron(max_iter=2, shuffle=False, scale=False).fit([[-1], [3]], [0, 1]).voters()[2]
    array([0, 4])
    """

    name = "voted"
    default_epochs = 20
    _attribute_docs: ClassVar[dict] = {}
    tuning: ClassVar[dict] = {"max_iter": [1, 2, 5, 10, 20, 50, 100, 200]}

    def _create_rule(self, config: Self, weights: Array, rows: Rows, class_indices: Array, reset: bool) -> UpdateRule:
        if reset:
            self._initial_weights = self._strip_padding(weights).copy()
            # The scaled rows that were misclassified: [matrix] if dense, or [data, indices, indptr] if sparse.
            self._stored_row_arrays: list[Array] = []
            # One array per unit, with one element per mistake: the index of the stored row, η·y, and the step.
            self._mistake_row_indices = [np.empty(0, np.int64)] * self._unit_count
            self._mistake_factors = [np.empty(0)] * self._unit_count
            self._mistake_steps = [np.empty(0, np.int64)] * self._unit_count
        return VotedRule(PerceptronRule(weights, config.learning_rate, self._get_tie_tolerance()), self.n_updates_)

    def _store_model(self, rule: Any, X: Matrix, X_scaled: Matrix, class_indices: Array) -> None:
        self._weights = self._strip_padding(rule.weights)
        rule.flush_log()
        units, rows, steps = np.concatenate(rule.log_chunks).T
        rule.log_chunks.clear()
        is_misclassified = np.bincount(rows, minlength=len(class_indices)) > 0
        offset = self._append_stored_rows(X_scaled[np.flatnonzero(is_misclassified)].astype(np.float64, copy=False))
        stored_indices = offset + np.cumsum(is_misclassified) - 1
        factors = np.where(class_indices[rows] == units, 1.0, -1.0) * rule.base_rule.learning_rate
        unit_boundaries = np.bincount(units, minlength=self._unit_count).cumsum()[:-1]
        records_by_unit = np.split(np.argsort(units, kind="stable"), unit_boundaries)

        def append_by_unit(arrays: list[Array], values: Array) -> list[Array]:
            pairs = zip(arrays, records_by_unit, strict=True)
            return [np.concatenate([array, values[records]]) for array, records in pairs]

        self._mistake_row_indices = append_by_unit(self._mistake_row_indices, stored_indices[rows])
        self._mistake_factors = append_by_unit(self._mistake_factors, factors)
        self._mistake_steps = append_by_unit(self._mistake_steps, steps)

    def _append_stored_rows(self, rows: Matrix) -> int:
        """Append `rows` to the stored rows, and return the index of the first of them."""
        previous_rows = self._get_stored_rows() if self._stored_row_arrays else rows[:0]
        if sparse.issparse(previous_rows) or sparse.issparse(rows):
            rows = sparse.vstack([sparse.csr_array(previous_rows), sparse.csr_array(rows)], format="csr")
            self._stored_row_arrays = [rows.data, rows.indices, rows.indptr]
        else:
            self._stored_row_arrays = [np.concatenate([previous_rows, rows]) if len(previous_rows) else rows]
        return previous_rows.shape[0]

    def _get_stored_rows(self) -> Matrix:
        if len(self._stored_row_arrays) == 1:
            return self._stored_row_arrays[0]
        return sparse.csr_array(tuple(self._stored_row_arrays), shape=(self._count_vectors(), self.n_features_in_))

    def _compute_weight_deltas(self) -> tuple[Matrix, Array]:
        """Return the change in (coef, intercept), for unscaled inputs, from adding each stored row to the weights."""
        rows = self._get_stored_rows()
        if self._scaling is None:
            return rows, np.ones(rows.shape[0])
        rows = rows @ sparse.diags_array(self._scaling.gain) if sparse.issparse(rows) else rows * self._scaling.gain
        return rows, 1 - rows @ self._scaling.centre

    def _compute_products(self, X: Matrix) -> Array | None:
        """Return the dot product of each stored row with each scaled row of `X`, including the bias input."""
        if sparse.issparse(X):
            coef_deltas, intercept_deltas = self._compute_weight_deltas()
            products = safe_sparse_dot(coef_deltas, X.T, dense_output=True) + intercept_deltas[:, None]
        else:
            X_scaled = X if self._scaling is None else self._scaling.apply(X)
            stored_rows = self._get_stored_rows()
            if sparse.issparse(stored_rows):
                products = stored_rows @ X_scaled.T + 1
            else:
                products = compute_affine(X_scaled, stored_rows, np.ones(len(stored_rows)))
        return None if products is None else np.ascontiguousarray(products)

    def _compute_scores(self, X: Matrix) -> Array | None:
        if (initial_scores := compute_affine(X, *self._unscale_weights(self._initial_weights))) is None:
            return None
        chunk_rows = min(_MAX_CHUNK_PRODUCTS // (self._count_vectors() + 1), _MAX_CHUNK_VOTES // (self.n_updates_ + 1))
        chunk_rows = min(max(chunk_rows, _MIN_CHUNK_ROWS), _MAX_CHUNK_ROWS)
        scores = initial_scores.copy()
        votes = np.empty_like(scores)
        mistakes_by_unit = list(zip(self._mistake_row_indices, self._mistake_factors, self._mistake_steps, strict=True))
        for start in range(0, X.shape[0], chunk_rows):
            check_interrupt()
            chunk = slice(start, start + chunk_rows)
            if (products := self._compute_products(X[chunk])) is None:
                return None
            for unit, mistakes in enumerate(mistakes_by_unit):
                _count_votes(products, *mistakes, self._step_count, scores[unit, chunk], votes[unit, chunk])
        return votes / max(self._step_count, 1)

    def _count_vectors(self) -> int:
        arrays = self._stored_row_arrays
        return len(arrays[0]) if len(arrays) == 1 else len(arrays[2]) - 1

    def voters(self, unit: int = 0) -> tuple[Array, Array, Array]:
        """Return the weight vectors of one unit in training order, starting with the initial weights.

        Parameters
        ----------
        unit : int, default 0
            The index of a class in `classes_`. A binary problem has only unit 0.

        Returns
        -------
        coefs : ndarray of shape (n_vectors, n_features)
            The coefficients, for unscaled inputs.
        intercepts : ndarray of shape (n_vectors,)
            The intercepts, for unscaled inputs.
        counts : ndarray of shape (n_vectors,)
            The number of steps that each vector survived, which is the weight of its vote.

        Raises
        ------
        MemoryError
            If the dense `coefs` would exceed the available memory.
        """
        row_indices, factors = self._mistake_row_indices[unit], self._mistake_factors[unit]
        if not memory.has_memory_for(byte_count := 24 * len(row_indices) * self.n_features_in_):
            raise memory.make_memory_error(f"An array of {len(row_indices):,} voted vectors", byte_count, _MEMORY_HINT)
        coef, intercept = self._unscale_weights(self._initial_weights)
        coef_deltas, intercept_deltas = self._compute_weight_deltas()
        coef_deltas = coef_deltas[row_indices].toarray() if sparse.issparse(coef_deltas) else coef_deltas[row_indices]
        coefs = np.vstack([coef[unit], coef_deltas * factors[:, None]]).cumsum(axis=0)
        intercepts = np.r_[intercept[unit], intercept_deltas[row_indices] * factors].cumsum()
        counts = np.diff(self._mistake_steps[unit], prepend=0, append=self._step_count)
        return coefs, intercepts, counts
