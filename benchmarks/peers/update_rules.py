"""RPROP and Adam as pure functions of an array module `xp`. Each returns the weight update and the new state."""

from types import ModuleType

from .problem import Array
from .workloads import ADAM_EPSILON, ADAM_LEARNING_RATE, Workload

RPROP_INITIAL_STEP = 0.1
RPROP_MIN_STEP = 1e-6
RPROP_MAX_STEP = 50.0
RPROP_INCREASE = 1.2
RPROP_DECREASE = 0.5

ADAM_BETA_1 = 0.9
ADAM_BETA_2 = 0.999


def compute_rprop_update(xp: ModuleType, gradient: Array, step_sizes: Array, last_signs: Array) -> tuple[Array, tuple]:
    """Compute a step of iRPROP−, the variant that PyTorch implements."""
    signs = xp.sign(gradient)
    sign_product = signs * last_signs
    increased = xp.minimum(step_sizes * RPROP_INCREASE, RPROP_MAX_STEP)
    decreased = xp.maximum(step_sizes * RPROP_DECREASE, RPROP_MIN_STEP)
    step_sizes = xp.where(sign_product > 0, increased, xp.where(sign_product < 0, decreased, step_sizes))
    signs = xp.where(sign_product < 0, 0, signs)
    return -signs * step_sizes, (step_sizes, signs)


def compute_adam_update(xp: ModuleType, gradient: Array, m: Array, v: Array, t: int) -> tuple[Array, tuple]:
    """Compute a step of Adam. `m` and `v` are the first and second moment estimates, and `t` is the step count."""
    m = ADAM_BETA_1 * m + (1 - ADAM_BETA_1) * gradient
    v = ADAM_BETA_2 * v + (1 - ADAM_BETA_2) * gradient**2
    t += 1
    denominator = xp.sqrt(v / (1 - ADAM_BETA_2**t)) + ADAM_EPSILON
    return -ADAM_LEARNING_RATE / (1 - ADAM_BETA_1**t) * m / denominator, (m, v, t)


UPDATE_FUNCTIONS = {Workload.RPROP: compute_rprop_update, Workload.ADAM: compute_adam_update}


def create_state(xp: ModuleType, workload: Workload, weights: Array) -> tuple:
    zeros = xp.zeros_like(weights)
    return (zeros + RPROP_INITIAL_STEP, zeros) if workload is Workload.RPROP else (zeros, zeros, 0)
