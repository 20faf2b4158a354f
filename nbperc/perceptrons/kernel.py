"""The kernel perceptron (Aizerman, Braverman and Rozonoer, 1964), and its combination with the pocket algorithm."""

from typing import Any, ClassVar, Literal, Self

import numpy as np

from nbperc.jit.compiler import njit
from nbperc.jit.inlining import njit_inline
from nbperc.jit.views import make_view
from nbperc.kernels.arrays import Array, add_scaled, dot, fill_array
from nbperc.perceptrons.base import BasePerceptron, OnlinePerceptron
from nbperc.perceptrons.gram import TILE_ROWS, Kernel, KernelRows, evaluate_expansion
from nbperc.perceptrons.loop import UpdateRule
from nbperc.perceptrons.pocket import PocketMixin, PocketRule
from nbperc.perceptrons.rows import Matrix, get_row_view
from nbperc.utils import memory
from nbperc.utils.options import option

_PEAK_SCORE_COPIES = 6  # Arrays of shape (units, rows): scores, dual weights, a pocket and its evaluation order.


class KernelRule(UpdateRule):
    """The perceptron rule in dual form.

    `weights[unit]` holds αᵢ·yᵢ for each row i, followed by the bias. `kernel_sums[unit, row]` is the row's score
    without the bias and the pending updates.

    Rows of the Gram matrix are cached without eviction, which would not help because every epoch visits all rows.
    Once the cache is full, updates for uncached rows are queued, and a tile of them is applied in one pass.
    """

    cached_count: int
    pending_count: int

    def __init__(
        self,
        rows: KernelRows,
        kernel: Kernel,
        kernel_sums: Array,
        biases: Array,
        cache_capacity: int,
        tie_tolerance: float,
    ) -> None:
        unit_count, row_count = len(biases), rows.row_count
        lookup_cost = 1 / rows.entries_per_row  # Reading one value, relative to a dot product with a row.
        padding = np.zeros((unit_count, rows.padded_row_count - row_count))
        super().__init__(
            np.c_[np.zeros((unit_count, row_count)), biases],
            row_cost=lookup_cost,
            update_cost=row_count * lookup_cost,
            max_row_cost=lookup_cost + row_count * (lookup_cost + 1),
            kernel_sums=np.ascontiguousarray(np.c_[kernel_sums, padding]),
            cache=np.empty((cache_capacity, rows.padded_row_count)),
            tie_tolerance=tie_tolerance,
            cached_count=0,
            cache_slots=np.full(row_count, -1),  # Each row's index in `cache`, or −1.
            pending_rows=KernelRows(np.zeros((TILE_ROWS, rows.matrix.shape[1])), kernel),
            pending_signs=np.zeros((unit_count, TILE_ROWS)),
            pending_count=0,
        )

    @njit_inline
    def compute_score(self, rows: KernelRows, unit: int, row: int) -> float:
        score = self.kernel_sums[unit, np.uint64(row)] + self.weights[unit, rows.row_count]
        if self.pending_count:
            kernel_values = make_view(self.pending_rows.block_buffer, 0, (TILE_ROWS,))
            self.pending_rows.evaluate_kernel(get_row_view(rows.matrix, row), 0, kernel_values)
            score += dot(make_view(self.pending_signs, unit * TILE_ROWS, (self.pending_count,)), kernel_values)
        return score

    @njit_inline
    def process_row(self, rows: KernelRows, unit: int, row: int, y: float, step: int) -> tuple[bool, bool]:
        if y * self.compute_score(rows, unit, row) > self.tie_tolerance:
            return False, False
        self.weights[unit, row] += y
        self.weights[unit, rows.row_count] += y
        self.add_kernel_row(rows, unit, row, y)
        return True, True

    @njit
    def add_kernel_row(self, rows: KernelRows, unit: int, row: int, y: float) -> None:
        """Add y·K(x, ·) to `kernel_sums[unit]`, or queue the update if the row cannot be cached."""
        if self.cache_slots[row] < 0:
            self.extra_cost += rows.row_count
            if self.cached_count == len(self.cache):
                self.pending_rows.set_row(self.pending_count, get_row_view(rows.matrix, row))
                self.pending_signs[unit, self.pending_count] = y
                self.pending_count += 1
                if self.pending_count == TILE_ROWS:
                    self.apply_pending_updates(rows)
                return
            rows.evaluate_kernel(get_row_view(rows.matrix, row), 0, get_row_view(self.cache, self.cached_count))
            self.cache_slots[row] = self.cached_count
            self.cached_count += 1
        add_scaled(get_row_view(self.kernel_sums, unit), y, get_row_view(self.cache, self.cache_slots[row]))

    @njit
    def apply_pending_updates(self, rows: KernelRows) -> None:
        """Add the queued updates to `kernel_sums`, and clear the queue."""
        if self.pending_count:
            points = make_view(self.pending_rows.matrix, 0, (self.pending_count, rows.matrix.shape[1]))
            rows.accumulate_expansion(points, self.pending_signs, self.kernel_sums)
            fill_array(make_view(self.pending_signs, 0, (self.pending_signs.size,)), 0.0)
            self.pending_count = 0


class KernelMachine(BasePerceptron):
    """Base class of the perceptrons in dual form: f(x) = Σᵢ dual_coef_[i]·K(xᵢ, x) + intercept_, on scaled inputs."""

    supports_sparse = False
    default_epochs = 100
    default_max_steps = 200_000
    tuning: ClassVar[dict] = {"gamma": (1e-3, 10.0)}
    _attribute_docs: ClassVar[dict] = {
        "support_, support_vectors_": "The indices of the training rows with a nonzero coefficient, and those rows.",
        "dual_coef_, intercept_": "Of shapes (units, support vectors) and (units,). `gamma_` is the resolved γ.",
    }

    kernel: Literal["rbf", "poly", "linear", "gaussian", "polynomial"] = option(
        "rbf", "K(x, z): exp(−γ‖x − z‖²) (rbf or gaussian), (γ·x·z + coef0)^degree (poly or polynomial) or x·z (linear)"
    )
    gamma: float | Literal["scale", "auto"] = option(
        "scale", "kernel coefficient γ; scale is 1 / (n_features × X.var()), and auto is 1 / n_features", above=0
    )
    degree: int = option(3, "degree of the polynomial kernel", least=1, most=100)
    coef0: float = option(1.0, "constant term of the polynomial kernel, which is indefinite if it is negative", least=0)
    cache_size: float = option(200.0, "size of the cache of Gram matrix rows, in megabytes", above=0)

    def _create_kernel(self, X_scaled: Array) -> Kernel:
        if self.kernel == "linear":
            return Kernel()
        variance = float(X_scaled.var()) if self.gamma == "scale" else 1.0
        gamma = 1 / (X_scaled.shape[1] * (variance or 1.0)) if isinstance(self.gamma, str) else self.gamma
        return Kernel(self.kernel in ("rbf", "gaussian"), gamma, self.coef0, self.degree)

    def _prepare_training(
        self, config: Self, X_scaled: Matrix, class_indices: Array, reset: bool
    ) -> tuple[UpdateRule, KernelRows]:
        X_scaled = np.asarray(X_scaled, np.float64)
        row_count = len(X_scaled)
        gram_row_bytes = 8 * (row_count + TILE_ROWS)
        cache_capacity = int(min(config.cache_size * 2**20 / gram_row_bytes, row_count))
        min_bytes = 2 * X_scaled.nbytes + _PEAK_SCORE_COPIES * self._unit_count * gram_row_bytes
        if not memory.has_memory_for(byte_count := min_bytes + cache_capacity * gram_row_bytes):
            if memory.has_memory_for(min_bytes):
                hint = "A smaller cache_size would fit."
            else:
                hint = "A linear perceptron needs less memory."
            raise memory.make_memory_error(f"{self.name} on {row_count:,} rows", byte_count, hint)
        if reset:
            self._kernel = config._create_kernel(X_scaled)
            self.gamma_ = self._kernel.gamma
            self._rows_seen = 0
            self._support_rows, self.support_ = X_scaled[:0], np.empty(0, np.int64)
            self.dual_coef_, self.intercept_ = np.empty((self._unit_count, 0)), np.zeros(self._unit_count)
            kernel_sums = np.zeros((self._unit_count, row_count))
        else:
            kernel_sums = evaluate_expansion(self._kernel, self._support_rows, self.dual_coef_, X_scaled)
            self.n_passes_ += len(self._support_rows) / self._unit_count
        rows = KernelRows(X_scaled, self._kernel)
        rule = KernelRule(rows, self._kernel, kernel_sums, self.intercept_, cache_capacity, self._get_tie_tolerance())
        return rule, rows

    def _store_model(self, rule: Any, X: Matrix, X_scaled: Matrix, class_indices: Array) -> None:
        kernel_rule = rule.base_rule if isinstance(rule, PocketRule) else rule
        self._check_overflow(kernel_rule.kernel_sums[:, : len(X_scaled)], "Lower degree or gamma, or use scale=True.")
        weights = rule.get_prediction_weights(self._step_count)
        support = np.flatnonzero(weights[:, :-1].any(axis=0))
        self._support_rows = np.concatenate([self._support_rows, X_scaled[support]])
        self.support_ = np.concatenate([self.support_, self._rows_seen + support])
        self.dual_coef_, self.intercept_ = np.c_[self.dual_coef_, weights[:, support]], weights[:, -1].copy()
        self._rows_seen += len(X_scaled)

    def _compute_scores(self, X: Matrix) -> Array | None:
        if not np.isfinite(X).all():
            return None
        X_scaled = np.ascontiguousarray(X, np.float64) if self._scaling is None else self._scaling.apply(X)
        kernel_sums = evaluate_expansion(self._kernel, self._support_rows, self.dual_coef_, X_scaled)
        scores = kernel_sums + self.intercept_[:, None]
        return scores if np.isfinite(scores).all() else None

    def _count_vectors(self) -> int:
        return len(self._support_rows)

    @property
    def support_vectors_(self) -> Array:
        """The training rows at the indices `support_`, unscaled and with missing values imputed."""
        scaling = self._scaling
        return self._support_rows.copy() if scaling is None else self._support_rows * scaling.spread + scaling.centre


class KernelPerceptron(KernelMachine, OnlinePerceptron):
    """Kernel perceptron: the perceptron in a kernel's feature space, for nonlinear decision boundaries.

    The score is f(x) = Σᵢ αᵢ·yᵢ·K(xᵢ, x) + b. For a row j with yⱼ·f(xⱼ) ≤ 0 (Aizerman, Braverman and Rozonoer, 1964)::

        αⱼ ← αⱼ + 1
        b  ← b + yⱼ

    Examples
    --------
    >>> xor = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    >>> KernelPerceptron().fit(*xor).predict(xor[0])
    array([0, 1, 1, 0])
    """

    name = "kernel-perceptron"


class KernelPocket(PocketMixin, KernelMachine):
    """Kernel pocket algorithm, for classes that are not separable in the kernel's feature space.

    It trains (α, b) as `KernelPerceptron` does, and selects the best of them as `PocketPerceptron` does.

    Examples
    --------
    >>> KernelPocket(random_state=0).fit([[0], [1], [1], [1], [2]], [0, 1, 1, 0, 0]).predict([[0], [1], [2]])
    array([0, 1, 0])
    """

    name = "kernel-pocket"
    default_max_steps = 5000  # With more steps, a Gaussian kernel overfits noisy labels.
    tuning: ClassVar[dict] = KernelMachine.tuning | {"max_iter": [2, 5, 10, 20, 50, 100]}

    def _prepare_training(
        self, config: Self, X_scaled: Matrix, class_indices: Array, reset: bool
    ) -> tuple[UpdateRule, KernelRows]:
        base_rule, rows = super()._prepare_training(config, X_scaled, class_indices, reset)
        return PocketRule(base_rule, class_indices, config.variant), rows
