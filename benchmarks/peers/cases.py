"""Benchmark cases, each a workload on a network shape, and the default cases of each table."""

import math
import re
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np

from .workloads import (
    EVOLUTION_WORKLOADS,
    LEARNING_RATE,
    LINE_SEARCH_WORKLOADS,
    METAHEURISTIC_WORKLOADS,
    PERCEPTRON_WORKLOADS,
    WORKLOAD_SPECS,
    Workload,
)

UPDATE_COST_IN_ROWS = 50  # Updating a swarm's weights costs about as much as evaluating it on this many rows.
MAX_RANDOM_SHAPE_COST = 5e7  # In multiplications per pass.


@dataclass(frozen=True)
class Shape:
    layer_sizes: tuple[int, ...]
    row_count: int

    @classmethod
    def from_text(cls, text: str) -> Self:
        """Parse `12-20-3:900`: the layer sizes from the inputs to the outputs, then the row count."""
        if not re.fullmatch(r"[1-9]\d*(-[1-9]\d*)+:[1-9]\d*", text):
            raise ValueError(f"shape must have the form SIZES:ROWS, such as 12-20-3:900; got {text!r}")
        layer_sizes, row_count = text.split(":")
        return cls(tuple(map(int, layer_sizes.split("-"))), int(row_count))

    def adapt_to_workload(self, workload: Workload) -> Shape:
        """Return this shape, or for a perceptron workload one with the same inputs and rows and a single unit."""
        return Shape((self.layer_sizes[0], 1), self.row_count) if workload in PERCEPTRON_WORKLOADS else self

    @property
    def weight_count(self) -> int:
        return sum((input_count + 1) * unit_count for input_count, unit_count in pairwise(self.layer_sizes))

    @property
    def unit_count(self) -> int:
        return sum(self.layer_sizes[1:])

    @property
    def pass_cost(self) -> int:
        """The multiplications in a forward pass and a weight update. A logistic function counts as 20."""
        return (self.row_count + UPDATE_COST_IN_ROWS) * (self.weight_count + 20 * self.unit_count)

    @property
    def curvature_cost(self) -> int:
        """The multiplications in JᵀJ."""
        return self.row_count * self.layer_sizes[-1] * self.weight_count**2


@dataclass(frozen=True)
class Case:
    workload: Workload
    shape: Shape
    dtype: str
    extra_learners: tuple[str, ...] = ()  # nbperc learners to time in addition to the workload's learner.

    @property
    def learners(self) -> list[str]:
        return [learner for learner in (WORKLOAD_SPECS[self.workload].learner, *self.extra_learners) if learner]

    @property
    def shape_title(self) -> str:
        sizes = self.shape.layer_sizes
        network = f"{sizes[0]} inputs" if self.workload in PERCEPTRON_WORKLOADS else "-".join(map(str, sizes))
        return f"{network}, {self.shape.row_count}"

    @property
    def title(self) -> str:
        return f"{WORKLOAD_SPECS[self.workload].title}: {self.shape_title}"

    def get_batch_learning_rate(self, linear_output: bool) -> float:
        """Return the learning rate. It is reduced for a linear output, which would diverge after a wide layer."""
        if linear_output and self.workload is Workload.BATCH:
            return LEARNING_RATE / self.shape.layer_sizes[-2]
        return LEARNING_RATE

    def get_fixed_iterations(self, seconds: float) -> int | None:
        """Return the iteration count for all libraries if an iteration's cost changes during training, or else None.

        The count depends only on the shape, so that runs with different peers are comparable. The constants are chosen
        so that the fastest peer takes roughly `seconds`.
        """
        shape, workload = self.shape, self.workload
        if workload is Workload.GENERATION or workload in EVOLUTION_WORKLOADS:
            iterations_per_second, max_iterations = 3.5e8 / shape.pass_cost, 300
        elif workload is Workload.LM:
            iterations_per_second, max_iterations = 2.8e10 / shape.curvature_cost, 200
        elif workload in LINE_SEARCH_WORKLOADS:
            # SciPy's BFGS update multiplies square matrices.
            update_cost = shape.weight_count**3 / 10 if workload is Workload.BFGS else 0
            iterations_per_second, max_iterations = 1e10 / (shape.pass_cost + update_cost), 500
        elif workload is Workload.AVERAGED:
            iterations_per_second, max_iterations = 1e7 / shape.row_count, 1000
        elif workload is Workload.KERNEL:
            return 20
        else:
            return None
        return min(max(round(iterations_per_second * seconds), 3), max_iterations)


STANDARD_SHAPES = {
    Workload.BATCH: "9-8-1:600 64-32-10:1797 16-64-64-26:20000",
    Workload.GENERATION: "9-8-1:600 64-32-10:1797",
    Workload.ONLINE: "9-8-1:600 64-32-10:1797",
    Workload.LM: "9-8-1:600 8-30-1:5000",
    Workload.PERCEPTRON: "9-1:600 50-1:100000",
}
CALL_SHAPES = {
    Workload.PREDICT: "9-8-1:1 64-32-10:1 9-8-1:1000000",
    Workload.PREDICT_RELU: "16-96-1:1 16-96-1:1000000",
    Workload.PREDICT_PERCEPTRON: "9-1:1 9-1:1000000",
    Workload.PARTIAL_FIT: "9-1:1 50-1:1000",
    Workload.FIT: "2-2-1:4 9-8-1:600",
    Workload.FIT_PERCEPTRON: "9-1:600",
    Workload.COMPARE: "9-8-1:600",
}
METAHEURISTIC_SHAPES = "9-9-1:600 64-27-10:600"  # 100 and 2,035 weights.
LEARNER_SHAPES = {
    workload: "9-8-1:600"
    for workload in Workload
    if workload not in (*CALL_SHAPES, *METAHEURISTIC_WORKLOADS, Workload.FITNESS)
}

# An LM iteration's cost is quadratic in the weight count, so on arbitrary shapes LM runs only on request.
EXTREME_SHAPES = dict.fromkeys(
    (Workload.BATCH, Workload.GENERATION, Workload.ONLINE),
    "2-2-1:4 1-1-1:1000000 1000-3-1:2000 3-512-1:1000 20-512-512-5:16 7-5-3-5-3-1:300",
)


def draw_shapes(count: int, seed: int) -> list[Shape]:
    """Draw shapes with log-uniform sizes, rejecting those whose cost exceeds MAX_RANDOM_SHAPE_COST."""
    rng = np.random.default_rng(seed)

    def draw_size(low: int, high: int) -> int:
        return int(math.exp(rng.uniform(math.log(low), math.log(high + 1))))

    shapes = []
    while len(shapes) < count:
        hidden_sizes = [draw_size(1, 512) for _ in range(rng.integers(1, 5))]
        shape = Shape((draw_size(1, 1000), *hidden_sizes, draw_size(1, 20)), draw_size(4, 1_000_000))
        if shape.pass_cost <= MAX_RANDOM_SHAPE_COST:
            shapes.append(shape)
    return shapes


def select_cases(
    default_shapes: dict[Workload, str],
    workloads: list[Workload],
    shapes: list[Shape],
    dtype: str,
    include_unmatched: bool = False,
) -> list[Case]:
    """Return the product of `workloads` and `shapes`. `default_shapes` supplies either list if it is empty."""
    cases = []
    for workload in workloads or default_shapes:
        spec = WORKLOAD_SPECS[workload]
        if include_unmatched or not spec.learner:
            extra_learners = spec.unmatched_learners
        elif workload is Workload.GENERATION:
            # PSO stops evaluating a particle once its error exceeds its personal best. The GA evaluates every row.
            extra_learners = (WORKLOAD_SPECS[Workload.GA].learner,)
        else:
            extra_learners = ()
        shape_texts = (LEARNER_SHAPES | CALL_SHAPES | default_shapes).get(workload, METAHEURISTIC_SHAPES)
        for shape in shapes or map(Shape.from_text, shape_texts.split()):
            cases.append(Case(workload, shape.adapt_to_workload(workload), dtype, extra_learners))
    return list(dict.fromkeys(cases))
