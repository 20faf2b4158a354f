"""The pocket algorithm (Gallant, 1990), as a wrapper for the linear or the kernel perceptron rule.

As in the paper, the pocket is a copy of the best weights so far, and a run is a sequence of correctly classified rows.
"""

from typing import Any, ClassVar, Literal, Self

import numpy as np

from nbperc.jit.compiler import njit
from nbperc.jit.inlining import njit_inline
from nbperc.kernels.arrays import Array, copy_array
from nbperc.perceptrons.base import BasePerceptron
from nbperc.perceptrons.loop import PREFETCH_DISTANCE, RowOrder, UpdateRule, get_label_sign
from nbperc.perceptrons.pla import MistakeDrivenPerceptron, PerceptronRule
from nbperc.perceptrons.rows import Rows, get_row_view
from nbperc.utils import memory
from nbperc.utils.options import option

_VARIANT_CODES = {"ratchet": 0, "run-length": 1, "textbook": 2}
_RATCHET, _RUN_LENGTH, _TEXTBOOK = _VARIANT_CODES.values()


class PocketRule(UpdateRule):
    """Trains with `base_rule` and keeps each unit's best weights in `pocket_weights`.

    `is_evaluated[unit]` is true if the unit's running weights were considered for the pocket since their last update.
    """

    def __init__(self, base_rule: UpdateRule, class_indices: Array, variant: str) -> None:
        unit_count, row_count = len(base_rule.weights), len(class_indices)
        evaluation_cost = row_count * base_rule.row_cost
        super().__init__(
            base_rule.weights,
            base_rule.row_cost,
            base_rule.update_cost,
            max_row_cost=base_rule.max_row_cost + evaluation_cost,
            evaluation_cost=evaluation_cost,
            stops_without_updates=False,  # An epoch sampled with replacement can omit a misclassified row.
            base_rule=base_rule,
            variant=_VARIANT_CODES[variant],
            class_indices=class_indices,
            evaluation_order=np.tile(np.r_[:row_count, np.zeros(PREFETCH_DISTANCE, int)], (unit_count, 1)),
            run_lengths=np.zeros(unit_count, np.int64),
            is_evaluated=np.zeros(unit_count, np.bool_),
            pocket_weights=base_rule.weights.copy(),
            pocket_run_lengths=np.zeros(unit_count, np.int64),
            pocket_error_counts=np.full(unit_count, row_count),
        )

    @njit_inline
    def process_row(self, rows: Any, unit: int, row: int, y: float, step: int) -> tuple[bool, bool]:
        is_mistake, _ = self.base_rule.process_row(rows, unit, row, y, step)
        self.run_lengths[unit] = run_length = 0 if is_mistake else self.run_lengths[unit] + 1
        if is_mistake:
            self.is_evaluated[unit] = False
            self.extra_cost += self.base_rule.extra_cost
            self.base_rule.extra_cost = 0.0
        is_longest_run = run_length > self.pocket_run_lengths[unit]

        if self.variant == _RUN_LENGTH:
            if is_longest_run:
                if not self.is_evaluated[unit]:
                    copy_array(self.pocket_weights[unit], self.weights[unit])
                self.pocket_run_lengths[unit] = run_length
                self.is_evaluated[unit] = True
            if run_length == rows.row_count:  # The data may be separated, so test for zero errors.
                self.update_pocket(rows, unit, 1)
        elif not self.is_evaluated[unit] and (is_longest_run or self.variant == _TEXTBOOK):
            self.is_evaluated[unit] = True
            self.update_pocket(rows, unit, self.pocket_error_counts[unit])
        return is_mistake, is_mistake

    @njit
    def update_pocket(self, rows: Any, unit: int, error_limit: int) -> None:
        """Copy the running weights to the pocket if they misclassify fewer than `error_limit` training rows.

        Counting stops at `error_limit`. Misclassified rows move to the front of `evaluation_order`, so that the next
        count stops earlier.
        """
        self.base_rule.apply_pending_updates(rows)
        self.extra_cost += self.evaluation_cost
        order, error_count = get_row_view(self.evaluation_order, unit), 0
        for i in range(rows.row_count):
            rows.prefetch_entries(order[np.uint64(i + PREFETCH_DISTANCE)])
            row = order[np.uint64(i)]
            margin = get_label_sign(self.class_indices, unit, row) * self.base_rule.compute_score(rows, unit, row)
            if not margin > self.base_rule.tie_tolerance:
                order[np.uint64(i)], order[np.uint64(error_count)] = order[np.uint64(error_count)], row
                error_count += 1
                if error_count >= error_limit:
                    return
        copy_array(self.pocket_weights[unit], self.weights[unit])
        self.pocket_run_lengths[unit] = self.run_lengths[unit]
        self.pocket_error_counts[unit] = error_count
        self.is_converged[unit] = error_count == 0

    def get_prediction_weights(self, step_count: int) -> Array:
        return self.pocket_weights


class PocketMixin(BasePerceptron):
    """The options of the learners that use `PocketRule`. With `shuffle=True` they sample rows with replacement."""

    random_order = RowOrder.WITH_REPLACEMENT

    variant: Literal["ratchet", "run-length", "textbook"] = option(
        "ratchet",
        "condition for replacing the pocket weights: a longer run of correct rows and fewer training errors (ratchet), "
        "a longer run (run-length), or fewer errors, counted after every update (textbook)",
    )


class PocketPerceptron(PocketMixin, MistakeDrivenPerceptron):
    """Pocket algorithm: trains a perceptron and returns the best weights that it reached.

    The weights w follow the perceptron rule. A run is a sequence of consecutive rows that w classifies correctly, and
    errors are counted on the whole training set. w replaces the pocket weights p if (Gallant, 1990)::

        ratchet      run(w) > run(p) and errors(w) < errors(p)
        run-length   run(w) > run(p)
        textbook     errors(w) < errors(p)

    Examples
    --------
    >>> xor = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    >>> PocketPerceptron(random_state=0).fit(*xor).score(*xor)
    0.75
    """

    name = "pocket"
    default_epochs = 100
    default_max_steps = 500_000
    tuning: ClassVar[dict] = {"variant": list(_VARIANT_CODES)}

    def _create_rule(self, config: Self, weights: Array, rows: Rows, class_indices: Array, reset: bool) -> UpdateRule:
        if not memory.has_memory_for(byte_count := 8 * self._unit_count * rows.row_count):
            description = f"{self.name} with {self._unit_count:,} classes"
            raise memory.make_memory_error(description, byte_count, "AveragedPerceptron (averaged) would fit.")
        base_rule = PerceptronRule(weights, config.learning_rate, self._get_tie_tolerance())
        rule = PocketRule(base_rule, class_indices, config.variant)
        if weights.any() and config.variant != "run-length":  # Nonzero initial weights are the first candidate.
            for unit in range(self._unit_count):
                rule.update_pocket(rows, unit, rows.row_count)
            rule.extra_cost = 0.0
        return rule
