"""Forward and backward passes for NumPy and PyTorch: one array operation at a time, in place and without autograd."""

from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import NamedTuple

import numpy as np

from .problem import Array, Layers, Problem, split_layers
from .workloads import POPULATION_SIZE, Workload


@dataclass(frozen=True)
class ArrayBackend:
    """The operations whose API differs between NumPy and PyTorch."""

    module: ModuleType
    from_numpy: Callable[[np.ndarray], Array]
    apply_affine: Callable[..., object]  # Takes (biases, matrix, inputs, out=).
    apply_logistic: Callable[[Array], object]
    apply_logistic_derivative: Callable[[Array, Array], object]  # Takes (deltas, activations); may overwrite both.
    fill_uniform: Callable[[Array], object]
    cholesky_solvers: dict[str, Callable[[Array, Array], Array | None]]  # Each returns None if factorisation fails.
    create_optimiser: Callable[[Workload, Array], Callable[[Array], None]]  # The result applies a gradient in place.


class BlockBuffers(NamedTuple):
    activations: list[Array]
    deltas: list[Array]
    jacobian: Array | None  # Shape (weights, rows). Allocated only for LM.


class RowBlock:
    """A range of rows and its buffers. Arrays have shape (units, rows), with the memory layout given by `order`."""

    def __init__(
        self, backend: ArrayBackend, problem: Problem, rows: slice, order: str, previous_block: RowBlock | None
    ) -> None:
        self.backend = backend
        self.linear_output = problem.linear_output
        self.inputs = backend.from_numpy(np.array(problem.inputs[rows].T, order=order))
        self.targets = backend.from_numpy(np.array(problem.targets[rows].T, order=order))
        self.row_count = self.inputs.shape[1]

        def allocate_buffer(height: int) -> Array:
            return backend.from_numpy(np.empty((height, self.row_count), problem.case.dtype, order))

        # Blocks of equal size share their buffers, which therefore stay in the CPU cache.
        if previous_block is not None and previous_block.row_count == self.row_count:
            self.buffers: BlockBuffers = previous_block.buffers
        else:
            self.buffers = BlockBuffers(
                activations=[allocate_buffer(size) for size in problem.layer_sizes[1:]],
                deltas=[allocate_buffer(size) for size in problem.layer_sizes[1:]],
                jacobian=allocate_buffer(len(problem.weights)) if problem.case.workload is Workload.LM else None,
            )
        self.activations = [self.inputs, *self.buffers.activations]
        self.deltas = self.buffers.deltas
        self.ones = backend.from_numpy(np.ones(self.row_count, problem.case.dtype))

    def compute_outputs(self, layers: Layers) -> Array:
        for depth, (matrix, biases) in enumerate(layers, 1):
            self.backend.apply_affine(biases, matrix, self.activations[depth - 1], out=self.activations[depth])
            if depth < len(layers) or not self.linear_output:
                self.backend.apply_logistic(self.activations[depth])
        return self.activations[-1]

    def backpropagate_deltas(self, layers: Layers, depth: int) -> None:
        """Compute the deltas of layer `depth - 1` from those of layer `depth`."""
        xp, matrix = self.backend.module, layers[depth][0]
        # BLAS is slow for a matrix product whose inner dimension is 1.
        multiply = xp.multiply if len(matrix) == 1 else xp.matmul
        multiply(matrix.T, self.deltas[depth], out=self.deltas[depth - 1])
        self.backend.apply_logistic_derivative(self.deltas[depth - 1], self.activations[depth])


def split_into_blocks(backend: ArrayBackend, problem: Problem, block_size: int, order: str) -> list[RowBlock]:
    blocks: list[RowBlock] = []
    for start in range(0, len(problem.inputs), block_size):
        previous_block = blocks[-1] if blocks else None
        blocks.append(RowBlock(backend, problem, slice(start, start + block_size), order, previous_block))
    return blocks


class GradientEvaluator:
    """Computes the gradient of half the sum of squared errors (SSE) at `weights`, which callers update in place."""

    def __init__(self, backend: ArrayBackend, problem: Problem, block_size: int, order: str) -> None:
        self.backend = backend
        self.problem = problem
        self.blocks = split_into_blocks(backend, problem, block_size, order)
        self.weights = backend.from_numpy(problem.weights.copy())
        self.layers = split_layers(self.weights, problem.layer_sizes)
        self.gradient_matrix = backend.from_numpy(np.empty((len(self.blocks), len(self.weights)), problem.case.dtype))
        self.block_gradients = list(self.gradient_matrix)  # Views of its rows.
        self.layer_gradients = [
            [(matrix, biases[:, 0]) for matrix, biases in split_layers(gradient, problem.layer_sizes)]
            for gradient in self.block_gradients
        ]

    def reset_weights(self) -> Array:
        self.weights[:] = self.backend.from_numpy(self.problem.weights)
        return self.weights

    def evaluate_block(self, index: int, compute_sse: bool = False) -> float:
        """Fill `block_gradients[index]`. Return the block's SSE, or 0.0 unless `compute_sse` is set."""
        xp, block, layers = self.backend.module, self.blocks[index], self.layers
        outputs = block.compute_outputs(layers)
        errors = xp.subtract(outputs, block.targets, out=block.deltas[-1])
        sse = float((errors * errors).sum()) if compute_sse else 0.0
        if not block.linear_output:
            self.backend.apply_logistic_derivative(errors, outputs)
        for depth in reversed(range(len(layers))):
            matrix_gradient, bias_gradient = self.layer_gradients[index][depth]
            xp.matmul(block.deltas[depth], block.activations[depth].T, out=matrix_gradient)
            xp.matmul(block.deltas[depth], block.ones, out=bias_gradient)
            if depth:
                block.backpropagate_deltas(layers, depth)
        return sse

    def evaluate_all_blocks(self, compute_sse: bool = False) -> tuple[float, Array]:
        """Return the SSE, as in `evaluate_block`, and the gradient over all rows."""
        if len(self.blocks) == 1:
            return self.evaluate_block(0, compute_sse), self.block_gradients[0]
        sse = sum(self.evaluate_block(index, compute_sse) for index in range(len(self.blocks)))
        return sse, self.gradient_matrix.sum(0)


def make_fitness_function(backend: ArrayBackend, problem: Problem, group_size: int) -> Callable[[Array, Array], None]:
    """Return a function that writes each population member's SSE, evaluating `group_size` members at a time."""
    xp, row_count = backend.module, len(problem.inputs)
    inputs, targets = (backend.from_numpy(array.T.copy()) for array in (problem.inputs, problem.targets))
    activations = [
        backend.from_numpy(np.empty((group_size, size, row_count), problem.case.dtype))
        for size in problem.layer_sizes[1:]
    ]
    first_layer_view = activations[0].reshape(-1, row_count)
    errors = activations[-1].reshape(group_size, 1, -1)

    def evaluate_population(population: Array, fitness: Array) -> None:
        layers = split_layers(population, problem.layer_sizes)
        for start in range(0, POPULATION_SIZE, group_size):
            group = slice(start, start + group_size)
            for depth, (matrices, biases) in enumerate(layers):
                if depth == 0:  # All members have the same inputs, so one matrix product computes the first layer.
                    stacked_matrices = matrices[group].reshape(-1, len(inputs))
                    backend.apply_affine(biases[group].reshape(-1, 1), stacked_matrices, inputs, out=first_layer_view)
                else:
                    xp.matmul(matrices[group], activations[depth - 1], out=activations[depth])
                    activations[depth] += biases[group]
                backend.apply_logistic(activations[depth])
            activations[-1] -= targets
            fitness[group] = xp.matmul(errors, errors.mT).reshape(-1)

    return evaluate_population


def compute_normal_equations(
    xp: ModuleType, blocks: list[RowBlock], layers: Layers, reuse_activations: bool
) -> tuple[Array, Array]:
    """Return JᵀJ and Jᵀe. Set `reuse_activations` if the blocks already contain the activations for `layers`."""
    curvature = gradient = 0
    for block in blocks:
        jacobian = block.buffers.jacobian
        for output in range(len(block.targets)):
            outputs = block.activations[-1] if reuse_activations and output == 0 else block.compute_outputs(layers)
            block.deltas[-1][:] = 0
            block.deltas[-1][output] = 1 if block.linear_output else outputs[output] * (1 - outputs[output])
            end = len(jacobian)
            for depth in reversed(range(len(layers))):
                deltas, inputs = block.deltas[depth], block.activations[depth]
                bias_start = end - len(deltas)
                start = bias_start - len(deltas) * len(inputs)
                jacobian[bias_start:end] = deltas
                matrix_view = jacobian[start:bias_start].reshape(len(deltas), len(inputs), -1)
                xp.multiply(deltas[:, None], inputs, out=matrix_view)
                end = start
                if depth:
                    block.backpropagate_deltas(layers, depth)
            curvature += jacobian @ jacobian.T  # NumPy detects the transpose and calls syrk.
            gradient += jacobian @ (outputs[output] - block.targets[output])
    return curvature, gradient
