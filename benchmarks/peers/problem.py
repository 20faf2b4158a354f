"""The data and initial weights that every library receives, and the types that the adapters return."""

import timeit
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from .cases import Case
from .workloads import PERCEPTRON_WORKLOADS, POPULATION_SIZE, Workload

type Array = Any  # A NumPy, JAX or PyTorch array.
type Layers = list[tuple[Array, Array]]  # For each layer, weights of shape (units, inputs) and biases of (units, 1).

# A larger temporary array exceeds every CPU cache, so a variant that needs one cannot be the fastest.
MAX_TEMPORARY_BYTES = 128 << 20

CHECKED_ROW_COUNT = 1000

_LINEAR_OUTPUT_WORKLOADS = Workload.LM, Workload.PREDICT, Workload.PREDICT_RELU, Workload.FIT


@dataclass
class Problem:
    case: Case
    inputs: np.ndarray  # Shape (rows, inputs).
    targets: np.ndarray  # Shape (rows, outputs).
    weights: np.ndarray  # The initial weights, flat, in the layout of `split_layers`.
    linear_output: bool
    target_mse: float | None = None  # The time-to-target benchmark sets this and `weights` before each run.

    @property
    def layer_sizes(self) -> tuple[int, ...]:
        return self.case.shape.layer_sizes

    @property
    def labels(self) -> np.ndarray:
        return self.targets[:, 0].astype(int)

    @property
    def flat_targets(self) -> np.ndarray:
        """The targets as scikit-learn expects them: one-dimensional if there is a single output."""
        return self.targets[:, 0] if self.layer_sizes[-1] == 1 else self.targets

    @property
    def target_sse(self) -> float:
        """The sum of squared errors at which to stop. Without a target it is negative, and so never reached."""
        return -1.0 if self.target_mse is None else self.target_mse * self.targets.size

    def make_initial_population(self) -> np.ndarray:
        rng = np.random.default_rng(1)
        population = rng.uniform(-1, 1, (POPULATION_SIZE, len(self.weights))).astype(self.case.dtype)
        population[0] = self.weights
        return population

    def can_vectorise_members(self, member_count: int) -> bool:
        """Return whether the activations of `member_count` population members fit in MAX_TEMPORARY_BYTES."""
        shape = self.case.shape
        byte_count = member_count * shape.unit_count * shape.row_count * self.inputs.itemsize
        return member_count == 1 or byte_count <= MAX_TEMPORARY_BYTES


@dataclass(frozen=True)
class TrainingResult:
    iterations: int
    weights: np.ndarray | None = None  # Flat. None for a perceptron.
    reported_mse: float | None = None
    work_units: float | None = None  # Gradients or passes, if the time is divided by those instead of the iterations.
    matches_reference: bool = True  # Whether the update rule is identical to the reference implementation's.
    predictions: np.ndarray | None = None  # For the first CHECKED_ROW_COUNT rows.
    training_seconds: float = 0.0  # nbperc's `seconds_`, which excludes set-up.


type TrainFunction = Callable[[int], TrainingResult]  # Runs that many iterations, always from the initial weights.
type Variants = dict[str, TrainFunction]  # One library's implementations of a workload. The fastest is reported.


def make_repeating_trainer(function: Callable[[], TrainingResult]) -> TrainFunction:
    """Return a train function in which one iteration is one call of `function`."""

    def repeat_calls(call_count: int) -> TrainingResult:
        for _ in range(call_count):
            result = function()
        return replace(result, iterations=call_count, work_units=None)

    return repeat_calls


def select_fastest(functions: Iterable[Callable], argument: Array) -> Callable:
    """Return the function with the lowest minimum time, which excludes any compilation in the first call."""
    return min(functions, key=lambda function: min(timeit.repeat(lambda: function(argument), number=1, repeat=20)))


def split_layers(weights: Array, layer_sizes: tuple[int, ...]) -> Layers:
    """View the last axis of `weights` as layers. Leading axes, such as a population's, are preserved."""
    layers = []
    start = 0
    leading_shape = weights.shape[:-1]
    for input_count, unit_count in pairwise(layer_sizes):
        bias_start = start + unit_count * input_count
        matrix = weights[..., start:bias_start].reshape(*leading_shape, unit_count, input_count)
        biases = weights[..., bias_start : bias_start + unit_count].reshape(*leading_shape, unit_count, 1)
        layers.append((matrix, biases))
        start = bias_start + unit_count
    return layers


def join_layers(layers: Iterable[tuple[Array, Array]]) -> np.ndarray:
    return np.concatenate([np.ravel(array) for layer in layers for array in layer])


def to_sklearn_layout(problem: Problem) -> tuple[list[np.ndarray], list[np.ndarray]]:
    layers = split_layers(problem.weights, problem.layer_sizes)
    return [matrix.T.copy() for matrix, _ in layers], [biases.flatten() for _, biases in layers]


def from_sklearn_layout(model: Any) -> np.ndarray:
    return join_layers(zip([matrix.T for matrix in model.coefs_], model.intercepts_, strict=True))


def compute_activations(
    layers: Layers, inputs: np.ndarray, linear_output: bool, relu: bool = False
) -> list[np.ndarray]:
    """Return the inputs and every layer's activations, each with shape (units, rows)."""
    activations = [inputs.T]
    for depth, (matrix, biases) in enumerate(layers, 1):
        values = matrix @ activations[-1] + biases
        if depth < len(layers) or not linear_output:
            values = np.maximum(values, 0) if relu else 0.5 + 0.5 * np.tanh(0.5 * values)
        activations.append(values)
    return activations


def draw_weights(rng: np.random.Generator, layer_sizes: tuple[int, ...], gain: float) -> np.ndarray:
    return np.concatenate(
        [
            rng.uniform(-gain, gain, (input_count + 1) * unit_count) / np.sqrt(input_count)
            for input_count, unit_count in pairwise(layer_sizes)
        ]
    )


def make_problem(case: Case) -> Problem:
    """Label random inputs with a teacher network, and add noise so that no learner converges while it is timed."""
    layer_sizes = case.shape.layer_sizes
    rng = np.random.default_rng(0)
    inputs = rng.standard_normal((case.shape.row_count, layer_sizes[0]))
    teacher = split_layers(draw_weights(rng, layer_sizes, gain=4.0), layer_sizes)
    targets = compute_activations(teacher, inputs, linear_output=False)[-1].T
    if case.workload in PERCEPTRON_WORKLOADS:
        is_flipped = rng.random(targets.shape) < 0.1
        targets = (targets > np.median(targets)) ^ is_flipped
    else:
        targets = np.clip(targets + rng.normal(0, 0.02, targets.shape), 0.01, 0.99)
    weights = draw_weights(rng, layer_sizes, gain=1.0)
    arrays = (np.ascontiguousarray(array, case.dtype) for array in (inputs, targets, weights))
    return Problem(case, *arrays, linear_output=case.workload in _LINEAR_OUTPUT_WORKLOADS)
