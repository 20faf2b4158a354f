"""Reference implementations in float64 NumPy, to verify that every library computes the same training steps."""

import math
import time
from collections.abc import Iterator
from itertools import islice

import numpy as np

from . import update_rules, workloads
from .problem import CHECKED_ROW_COUNT, Problem, TrainingResult, compute_activations, join_layers, split_layers
from .workloads import Workload

MAX_REFERENCE_SECONDS = 0.15
MAX_ONLINE_ROWS = 5000  # With more rows, one online epoch in Python takes longer than the benchmark itself.

# Rounding errors decide which later LM trials are accepted and which signs RPROP sees, so two correct implementations
# eventually diverge. Only this many steps are compared.
MAX_COMPARED_STEPS = {"float64": 15, "float32": 3}

# Relative to the decrease of the loss. FANN stores its learning rate as float32 even in its float64 build.
TOLERANCES = {"float64": 1e-5, "float32": 1e-2}

# A few generations may not improve on the initial weights, so these workloads are not required to reduce the loss.
POPULATION_WORKLOADS = (
    Workload.GENERATION,
    Workload.FITNESS,
    *workloads.EVOLUTION_WORKLOADS,
    *workloads.METAHEURISTIC_WORKLOADS,
)


class WrongResultError(Exception):
    """A library's result disagrees with the reference."""


class Reference:
    """The expected loss after each iteration, for as many iterations as can be computed in MAX_REFERENCE_SECONDS."""

    def __init__(self, problem: Problem, linear_output: bool) -> None:
        self.problem = problem
        self.linear_output = linear_output
        initial_weights = problem.weights.astype(np.float64)
        self.losses = [self.compute_mse(initial_weights)]
        deadline = time.perf_counter() + MAX_REFERENCE_SECONDS
        for weights in self._iterate_weights(initial_weights):
            self.losses.append(self.compute_mse(weights))
            if time.perf_counter() > deadline:
                break

    @property
    def iterations(self) -> int:
        """The number of iterations computed. It is zero if the libraries have no update rule in common."""
        return len(self.losses) - 1

    def check_result(self, result: TrainingResult) -> None:
        """Raise WrongResultError if the predictions, the reported loss or the weights of `result` are incorrect."""
        problem = self.problem
        tolerance = TOLERANCES[problem.case.dtype]
        if result.predictions is not None:
            self._check_predictions(result.predictions, tolerance)
        if result.weights is None:
            return
        loss, initial_loss = self.compute_mse(result.weights), self.losses[0]
        if not math.isfinite(loss):
            raise WrongResultError(f"the loss is {loss}")
        # The lower bound applies to an exact fit, whose loss consists of rounding errors.
        max_difference = tolerance * max(loss, tolerance * initial_loss)
        if result.reported_mse is not None and not abs(result.reported_mse - loss) <= max_difference:
            raise WrongResultError(f"the reported loss is {result.reported_mse:.9g}, but the weights give {loss:.9g}")
        if result.matches_reference and result.iterations <= self.iterations:
            expected = self.losses[result.iterations]
            if abs(loss - expected) > tolerance * abs(initial_loss - expected):
                raise WrongResultError(f"loss {loss:.9g} after {result.iterations} iterations; expected {expected:.9g}")
            return
        # The loss may increase if the reference's does, as can happen with online updates on nearly constant targets.
        must_decrease = problem.case.workload not in POPULATION_WORKLOADS and max(self.losses) == initial_loss
        if must_decrease and loss >= initial_loss:
            raise WrongResultError(f"the loss did not decrease in {result.iterations} iterations")

    def compute_mse(self, weights: np.ndarray) -> float:
        layers = split_layers(weights.astype(np.float64), self.problem.layer_sizes)
        outputs = compute_activations(layers, self.problem.inputs, self.linear_output)[-1]
        return float(np.mean((outputs - self.problem.targets.T) ** 2))

    def _check_predictions(self, predictions: np.ndarray, tolerance: float) -> None:
        problem = self.problem
        layers = split_layers(problem.weights, problem.layer_sizes)
        relu = problem.case.workload is Workload.PREDICT_RELU
        expected = compute_activations(layers, problem.inputs[:CHECKED_ROW_COUNT], self.linear_output, relu)[-1].T
        if not np.allclose(predictions.ravel(), expected.ravel(), rtol=0, atol=tolerance):
            raise WrongResultError(f"the predictions differ from the reference by more than {tolerance}")

    def _iterate_weights(self, weights: np.ndarray) -> Iterator[np.ndarray]:
        """Yield the weights after each iteration of the workload's update rule."""
        case = self.problem.case
        match case.workload:
            case Workload.BATCH:
                return self._iterate_batch_descent(weights)
            case Workload.ONLINE if case.shape.row_count <= MAX_ONLINE_ROWS:
                return self._iterate_online_descent(weights)
            case Workload.FIT:  # One iteration is an entire call of `fit`.
                epochs = workloads.SHORT_FIT_EPOCHS
                return islice(self._iterate_batch_descent(weights), epochs - 1, epochs)
            case Workload.LM:
                return islice(self._iterate_levenberg_marquardt(weights), MAX_COMPARED_STEPS[case.dtype])
            case Workload.RPROP | Workload.ADAM:
                return islice(self._iterate_adaptive_descent(weights), MAX_COMPARED_STEPS[case.dtype])
        return iter(())

    def _backpropagate_deltas(
        self, weights: np.ndarray, rows: slice, output_index: int | None = None
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        """Return each layer's (deltas, inputs) for half the squared error or, given `output_index`, for that output."""
        layers = split_layers(weights, self.problem.layer_sizes)
        *activations, outputs = compute_activations(layers, self.problem.inputs[rows], self.linear_output)
        if output_index is None:
            deltas = outputs - self.problem.targets[rows].T
        else:
            deltas = np.zeros_like(outputs)
            deltas[output_index] = 1
        if not self.linear_output:
            deltas = deltas * outputs * (1 - outputs)
        pairs = [(deltas, activations[-1])]
        for depth in range(len(layers) - 1, 0, -1):
            deltas = layers[depth][0].T @ deltas * activations[depth] * (1 - activations[depth])
            pairs.insert(0, (deltas, activations[depth - 1]))
        return pairs

    def _sum_gradients(self, weights: np.ndarray, rows: slice) -> np.ndarray:
        pairs = self._backpropagate_deltas(weights, rows)
        return join_layers((deltas @ inputs.T, deltas.sum(1)) for deltas, inputs in pairs)

    def _compute_jacobian(self, weights: np.ndarray, output_index: int) -> np.ndarray:
        blocks = []
        for deltas, inputs in self._backpropagate_deltas(weights, slice(None), output_index):
            blocks += [(deltas[:, None] * inputs).reshape(-1, deltas.shape[1]), deltas]
        return np.vstack(blocks).T

    def _iterate_batch_descent(self, weights: np.ndarray) -> Iterator[np.ndarray]:
        learning_rate = self.problem.case.get_batch_learning_rate(self.linear_output) / len(self.problem.inputs)
        while True:
            weights = weights - learning_rate * self._sum_gradients(weights, slice(None))
            yield weights

    def _iterate_online_descent(self, weights: np.ndarray) -> Iterator[np.ndarray]:
        step = np.zeros_like(weights)
        while True:
            for row in range(len(self.problem.inputs)):
                gradient = self._sum_gradients(weights, slice(row, row + 1))
                step = workloads.ONLINE_MOMENTUM * step - workloads.LEARNING_RATE * gradient
                weights = weights + step
            yield weights

    def _iterate_adaptive_descent(self, weights: np.ndarray) -> Iterator[np.ndarray]:
        workload, row_count = self.problem.case.workload, len(self.problem.inputs)
        batch_size = workloads.ADAM_BATCH_SIZE if workload is Workload.ADAM else row_count
        state = update_rules.create_state(np, workload, weights)
        while True:
            for start in range(0, row_count, batch_size):
                stop = min(start + batch_size, row_count)
                gradient = self._sum_gradients(weights, slice(start, stop)) / (stop - start)
                update, state = update_rules.UPDATE_FUNCTIONS[workload](np, gradient, *state)
                weights = weights + update
            yield weights

    def _iterate_levenberg_marquardt(self, weights: np.ndarray) -> Iterator[np.ndarray]:
        damping, identity = workloads.INITIAL_DAMPING, np.eye(len(weights))
        while True:
            jacobians = (self._compute_jacobian(weights, index) for index in range(self.problem.layer_sizes[-1]))
            curvature = sum(jacobian.T @ jacobian for jacobian in jacobians)
            gradient, loss = self._sum_gradients(weights, slice(None)), self.compute_mse(weights)
            while True:
                trial_weights = weights - np.linalg.solve(curvature + damping * identity, gradient)
                if self.compute_mse(trial_weights) < loss:
                    break
                damping *= workloads.DAMPING_FACTOR
                if damping > workloads.MAX_DAMPING:
                    return
            weights = trial_weights
            damping = max(damping / workloads.DAMPING_FACTOR, workloads.MIN_DAMPING)
            yield weights
