"""A study in JAX: one compiled loop, with `vmap` over the seeds, and the seeds sharded over the cores."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
lazy import jax
lazy import jax.numpy as jnp

from . import workloads
from .problem import Array, Layers, split_layers
from .study_problem import SEED_COUNT, StudyProblem, count_weights

type StudyFunction = Callable[[int], np.ndarray]  # Runs so many iterations, and returns each seed's training loss.


_MAX_SMALL_NETWORK_WEIGHTS = 100  # Above this, matrix products are several times as fast as fused elementwise code.


class Variant(NamedTuple):
    """`layout` is "rows first" or "rows last" for matrix products, or "elementwise" for broadcasting and summing."""

    layout: str
    seed_axis: int = 0  # -1 puts the seeds in the vector lanes.
    maps_members: bool = False  # Whether PSO evaluates its members in a loop, which needs less cache than `vmap`.

    def __str__(self) -> str:
        return self.layout + ", seeds last" * (self.seed_axis != 0) + ", map" * self.maps_members


def list_variants(problem: StudyProblem, is_single_kernel: bool) -> list[Variant]:
    """Return the variants to try in a process with or without `SINGLE_KERNEL_ENVIRONMENT`."""
    is_small = count_weights(problem.layer_sizes) <= _MAX_SMALL_NETWORK_WEIGHTS
    if is_single_kernel:
        return [Variant("rows last"), Variant("elementwise"), Variant("elementwise", -1)] if is_small else []
    alternative = Variant("rows last", maps_members=True) if problem.learner == "pso" else Variant("rows first")
    return [Variant("rows last"), alternative, *[Variant("elementwise", -1)] * is_small]


def compute_sse(problem: StudyProblem, layout: str, layers: Layers, inputs: Array, targets: Array) -> Array:
    """Return the sum of squared errors. `inputs` and `targets` are transposed unless `layout` is "rows first"."""
    values = inputs
    for depth, (matrix, biases) in enumerate(layers, 1):
        if layout == "rows first":
            values = values @ matrix.T + biases[:, 0]
        else:
            values = (matrix @ values if layout == "rows last" else (matrix[:, :, None] * values).sum(1)) + biases
        if depth < len(layers) and problem.activation == "tanh":
            values = jnp.tanh(values)
        elif depth < len(layers) or problem.is_classification:
            values = jax.nn.sigmoid(values)
    return ((values - targets) ** 2).sum()


def train_gd(problem: StudyProblem, layout: str, epochs: int, weights: Array, data: tuple, _key: Array) -> Layers:
    learning_rate = workloads.LEARNING_RATE / (2 * problem.inputs.shape[1])

    def run_epoch(_: int, layers: Layers) -> Layers:
        gradients = jax.grad(functools.partial(compute_sse, problem, layout))(layers, *data)
        return jax.tree.map(lambda weights, gradient: weights - learning_rate * gradient, layers, gradients)

    return jax.lax.fori_loop(0, epochs, run_epoch, split_layers(weights, problem.layer_sizes))


def train_bp(problem: StudyProblem, layout: str, epochs: int, weights: Array, data: tuple, _key: Array) -> Layers:
    rows = [array[:, None] if layout == "rows first" else array.T[:, :, None] for array in data]

    def train_on_row(state: tuple[Layers, Layers], row: list[Array]) -> tuple[tuple[Layers, Layers], None]:
        layers, steps = state
        gradients = jax.grad(lambda layers: workloads.LEARNING_RATE / 2 * compute_sse(problem, layout, layers, *row))
        steps = jax.tree.map(lambda step, term: workloads.ONLINE_MOMENTUM * step - term, steps, gradients(layers))
        return (jax.tree.map(jnp.add, layers, steps), steps), None

    layers = split_layers(weights, problem.layer_sizes)
    state = layers, jax.tree.map(jnp.zeros_like, layers)
    return jax.lax.fori_loop(0, epochs, lambda _, state: jax.lax.scan(train_on_row, state, rows)[0], state)[0]


def train_pso(
    problem: StudyProblem, layout: str, generations: int, x: Array, data: tuple, key: Array, maps_members: bool = False
) -> Layers:
    def compute_fitness(member: Array) -> Array:
        return compute_sse(problem, layout, split_layers(member, problem.layer_sizes), *data)

    def run_generation(index: int, state: tuple[Array, ...]) -> tuple[Array, ...]:
        x, v, p, best_fitness = state
        fitness = jax.lax.map(compute_fitness, x) if maps_members else jax.vmap(compute_fitness)(x)
        p, best_fitness = jnp.where((fitness < best_fitness)[:, None], x, p), jnp.minimum(fitness, best_fitness)
        r1, r2 = jax.random.uniform(jax.random.fold_in(key, index), (2, *x.shape), jnp.float32)
        attraction = r1 * (p - x) + r2 * (p[best_fitness.argmin()] - x)
        v = workloads.PSO_INERTIA * v + workloads.PSO_ACCELERATION * attraction
        v = v.clip(-workloads.PSO_MAX_VELOCITY, workloads.PSO_MAX_VELOCITY)
        return x + v, v, p, best_fitness

    state = x, jnp.zeros_like(x), x, jnp.full_like(x[:, 0], jnp.inf)
    *_, p, best_fitness = jax.lax.fori_loop(0, generations, run_generation, state)
    return split_layers(p[best_fitness.argmin()], problem.layer_sizes)


TRAIN_FUNCTIONS: dict[str, Callable[..., Layers]] = {"gd": train_gd, "bp": train_bp, "pso": train_pso}


@functools.cache
def configure_jax(core_count: int) -> None:
    """Create one device for each core. This must precede any computation."""
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_num_cpu_devices", core_count)


def compile_study(problem: StudyProblem, variant: Variant) -> StudyFunction:
    """Return the compiled study. Splitting, scaling, initialisation and the transfer of the data are not timed."""
    layout, seed_axis, maps_members = variant
    train = functools.partial(train_pso, maps_members=True) if maps_members else TRAIN_FUNCTIONS[problem.learner]

    def run_seed(iterations: int, key: Array, weights: Array, arrays: list[Array]) -> Array:
        layers = train(problem, layout, iterations, weights, tuple(arrays[:2]), key)
        return jnp.stack([compute_sse(problem, layout, layers, *data) for data in (arrays[:2], arrays[2:])])

    shard_count = max(count for count in range(1, jax.device_count() + 1) if SEED_COUNT % count == 0)
    mesh = jax.sharding.Mesh(jax.devices()[:shard_count], "seeds")

    def get_partition(array: np.ndarray, axis: int | None) -> jax.P:
        return jax.P() if axis is None else jax.P(*[None] * (axis % array.ndim), "seeds")

    def shard_array(array: np.ndarray, axis: int | None) -> Array:
        array = array[0] if axis is None else np.moveaxis(array, 0, axis)
        return jax.device_put(array, jax.NamedSharding(mesh, get_partition(array, axis)))

    data_axis = seed_axis if len(problem.inputs) > 1 else None
    arrays = [problem.inputs, problem.targets, problem.test_inputs, problem.test_targets]
    arguments = (
        jax.device_put(
            jax.random.split(jax.random.key(0, impl="rbg"), SEED_COUNT), jax.NamedSharding(mesh, jax.P("seeds"))
        ),
        shard_array(problem.draw_initial_weights(), seed_axis),
        [shard_array(array if layout == "rows first" else array.mT, data_axis) for array in arrays],
    )
    run_seeds = jax.shard_map(
        jax.vmap(run_seed, (None, 0, seed_axis, data_axis)),
        mesh=mesh,
        in_specs=(jax.P(), *jax.tree.map(lambda array: array.sharding.spec, arguments)),
        out_specs=jax.P("seeds"),
        check_vma=False,
    )
    compiled = jax.jit(run_seeds).lower(1, *arguments).compile()
    loss_factors = problem.loss_factors / problem.targets[0].size
    return lambda iterations: np.asarray(compiled(iterations, *arguments))[:, 0] * loss_factors
