"""PyTorch's kernels and optimisers, without `nn.Module` or autograd, whose overhead would dominate at these sizes."""

from collections.abc import Callable

lazy import torch

from . import eager_training, update_rules
from .eager_network import ArrayBackend
from .problem import Array, Problem, Variants
from .workloads import ADAM_EPSILON, ADAM_LEARNING_RATE, Workload


def create_optimiser(workload: Workload, weights: Array) -> Callable[[Array], None]:
    """Return a function that applies a gradient. All weights are in one tensor, so that a step is a single call."""
    if workload is Workload.ADAM:
        step = torch.optim.Adam([weights], ADAM_LEARNING_RATE, eps=ADAM_EPSILON, fused=True).step
    else:
        step = torch.optim.Rprop([weights], update_rules.RPROP_INITIAL_STEP).step

    def apply_gradient(gradient: Array) -> None:
        weights.grad = gradient
        step()

    return apply_gradient


def solve_cholesky(matrix: Array, vector: Array) -> Array | None:
    factor, error_code = torch.linalg.cholesky_ex(matrix)
    return None if error_code else torch.cholesky_solve(vector[:, None], factor)[:, 0]


def create_backend() -> ArrayBackend:
    sigmoid_backward = torch.ops.aten.sigmoid_backward.grad_input
    return ArrayBackend(
        module=torch,
        from_numpy=lambda array: torch.from_numpy(array).clone(),  # The copy has PyTorch's preferred alignment.
        apply_affine=torch.addmm,
        apply_logistic=torch.sigmoid_,
        apply_logistic_derivative=lambda deltas, activations: sigmoid_backward(deltas, activations, grad_input=deltas),
        fill_uniform=torch.Tensor.uniform_,
        cholesky_solvers={"cholesky": solve_cholesky},
        create_optimiser=create_optimiser,
    )


def create_variants(problem: Problem) -> Variants:
    torch.manual_seed(0)
    with torch.inference_mode():
        variants = eager_training.create_variants(create_backend(), problem)
        return {name: torch.inference_mode()(train) for name, train in variants.items()}
