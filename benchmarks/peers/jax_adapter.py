"""JAX, with an entire training run compiled as one loop.

The iteration count is a run-time argument of `fori_loop`, which lowers to the same XLA loop as `scan` but needs no
recompilation when the count changes. SSE stands for the sum of squared errors.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
lazy import jax
lazy import jax.numpy as jnp

from . import update_rules, workloads
from .problem import Array, Layers, Problem, TrainFunction, TrainingResult, Variants, join_layers, split_layers
from .workloads import ADAM_BATCH_SIZE, POPULATION_SIZE, Workload

# XLA compiles a loop into a single kernel only if the loop accesses few bytes. Raising that threshold saves a dispatch
# per operation, but disables multithreading and the optimised matrix products. It can only be set per process.
SINGLE_KERNEL_ENVIRONMENT = {
    "XLA_FLAGS": f"--xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold={1 << 30}"
}

LAYOUTS = {"rows first": False, "rows last": True}  # The value of `rows_last` for each variant name.


def configure_jax(problem: Problem) -> None:
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_enable_x64", problem.case.dtype == "float64")


def convert_data(problem: Problem, rows_last: bool) -> tuple[Array, Array]:
    """Return the inputs and the targets as JAX arrays, transposed if `rows_last` is set."""
    inputs, targets = (jnp.asarray(array.T if rows_last else array) for array in (problem.inputs, problem.targets))
    return inputs, targets


def compute_outputs(layers: Layers, inputs: Array, rows_last: bool, linear_output: bool = False) -> Array:
    values = inputs
    for depth, (matrix, biases) in enumerate(layers, 1):
        values = matrix @ values + biases if rows_last else values @ matrix.T + biases[:, 0]
        if depth < len(layers) or not linear_output:
            values = jax.nn.sigmoid(values)
    return values


def compute_sse(layers: Layers, inputs: Array, targets: Array, rows_last: bool, linear_output: bool = False) -> Array:
    return ((compute_outputs(layers, inputs, rows_last, linear_output) - targets) ** 2).sum()


def compute_sse_and_gradient(
    problem: Problem, rows_last: bool, weights: Array, inputs: Array, targets: Array
) -> tuple[Array, Array]:
    """Return the SSE, and the flat gradient of half the SSE."""
    layers = split_layers(weights, problem.layer_sizes)
    sse, gradients = jax.value_and_grad(compute_sse)(layers, inputs, targets, rows_last, problem.linear_output)
    return sse, jnp.concatenate([gradient.ravel() for gradient in jax.tree.leaves(gradients)]) / 2


def wrap_descent_loop(run_loop: Callable[..., Layers], problem: Problem, rows_last: bool) -> TrainFunction:
    """Compile `run_loop(epochs, layers, inputs, targets)`, which returns the trained layers, as a train function."""
    compiled_loop = jax.jit(run_loop)
    arguments = jax.device_put(split_layers(problem.weights, problem.layer_sizes)), *convert_data(problem, rows_last)
    return lambda epochs: TrainingResult(epochs, join_layers(jax.device_get(compiled_loop(epochs, *arguments))))


def wrap_target_loop(run_loop: Callable[..., tuple[Array, ...]], problem: Problem, rows_last: bool) -> TrainFunction:
    """Wrap a compiled loop that stops at the target SSE and returns its iteration count and the weights."""
    data = convert_data(problem, rows_last)

    def run_iterations(max_iterations: int) -> TrainingResult:
        iterations, weights = run_loop(max_iterations, problem.weights, problem.target_sse, *data)
        return TrainingResult(int(iterations), np.asarray(weights))

    return run_iterations


def make_batch_trainer(problem: Problem, rows_last: bool) -> TrainFunction:
    learning_rate = workloads.LEARNING_RATE / (2 * len(problem.inputs))

    def run_loop(epochs: int, layers: Layers, inputs: Array, targets: Array) -> Layers:
        def run_epoch(_: int, layers: Layers) -> Layers:
            gradients = jax.grad(compute_sse)(layers, inputs, targets, rows_last)
            return jax.tree.map(lambda weights, gradient: weights - learning_rate * gradient, layers, gradients)

        return jax.lax.fori_loop(0, epochs, run_epoch, layers)

    return wrap_descent_loop(run_loop, problem, rows_last)


def make_online_trainer(problem: Problem) -> TrainFunction:
    def compute_scaled_loss(layers: Layers, row: tuple[Array, Array]) -> Array:
        return workloads.LEARNING_RATE / 2 * compute_sse(layers, *row, rows_last=False)

    def train_on_row(state: tuple[Layers, Layers], row: tuple[Array, Array]) -> tuple[tuple[Layers, Layers], None]:
        layers, steps = state
        gradients = jax.grad(compute_scaled_loss)(layers, row)
        steps = jax.tree.map(lambda step, gradient: workloads.ONLINE_MOMENTUM * step - gradient, steps, gradients)
        return (jax.tree.map(jnp.add, layers, steps), steps), None

    def run_loop(epochs: int, layers: Layers, inputs: Array, targets: Array) -> Layers:
        def run_epoch(_: int, state: tuple[Layers, Layers]) -> tuple[Layers, Layers]:
            return jax.lax.scan(train_on_row, state, (inputs, targets))[0]

        return jax.lax.fori_loop(0, epochs, run_epoch, (layers, jax.tree.map(jnp.zeros_like, layers)))[0]

    return wrap_descent_loop(run_loop, problem, rows_last=False)


def make_rprop_trainer(problem: Problem, rows_last: bool) -> TrainFunction:
    evaluate_weights = partial(compute_sse_and_gradient, problem, rows_last)

    @jax.jit
    def run_loop(max_epochs: int, weights: Array, target_sse: float, *data: Array) -> tuple[Array, ...]:
        def should_continue(state: tuple) -> Array:
            epoch, _, sse, _, _ = state
            return (epoch < max_epochs) & (sse > target_sse)

        def run_epoch(state: tuple) -> tuple:
            epoch, weights, _, gradient, optimiser_state = state
            update, optimiser_state = update_rules.compute_rprop_update(jnp, gradient, *optimiser_state)
            weights = weights + update
            return epoch + 1, weights, *evaluate_weights(weights, *data), optimiser_state

        optimiser_state = update_rules.create_state(jnp, Workload.RPROP, weights)
        state = 0, weights, *evaluate_weights(weights, *data), optimiser_state
        return jax.lax.while_loop(should_continue, run_epoch, state)[:2]

    return wrap_target_loop(run_loop, problem, rows_last)


def make_adam_trainer(problem: Problem, rows_last: bool) -> TrainFunction:
    row_axis = 1 if rows_last else 0

    def train_on_batch(state: tuple, batch: list[Array]) -> tuple[tuple, None]:
        weights, optimiser_state = state
        _, gradient = compute_sse_and_gradient(problem, rows_last, weights, *batch)
        mean_gradient = gradient / batch[0].shape[row_axis]
        update, optimiser_state = update_rules.compute_adam_update(jnp, mean_gradient, *optimiser_state)
        return (weights + update, optimiser_state), None

    @jax.jit
    def run_loop(epochs: int, weights: Array, batch_stacks: list[list[Array]]) -> Array:
        def run_epoch(_: int, state: tuple) -> tuple:
            for batches in batch_stacks:
                state, _ = jax.lax.scan(train_on_batch, state, batches)
            return state

        state = weights, update_rules.create_state(jnp, Workload.ADAM, weights)
        return jax.lax.fori_loop(0, epochs, run_epoch, state)[0]

    def stack_batches(array: np.ndarray) -> Array:
        batches = array.reshape(-1, min(len(array), ADAM_BATCH_SIZE), array.shape[1])
        return jnp.asarray(batches.mT if rows_last else batches)

    # `scan` needs batches of equal size, so a final partial batch gets a separate stack.
    full_batch_rows = len(problem.inputs) // ADAM_BATCH_SIZE * ADAM_BATCH_SIZE
    batch_stacks = [
        [stack_batches(problem.inputs[rows]), stack_batches(problem.targets[rows])]
        for rows in (slice(full_batch_rows), slice(full_batch_rows, None))
        if len(problem.inputs[rows])
    ]
    return lambda epochs: TrainingResult(epochs, np.asarray(run_loop(epochs, problem.weights, batch_stacks)))


def get_fitness_methods(problem: Problem) -> list[tuple[str, str]]:
    """Return the (method, layout) pairs for `compute_fitness` whose temporary arrays are within the size limit."""
    methods = [("map", layout) for layout in LAYOUTS]
    if problem.can_vectorise_members(POPULATION_SIZE):
        methods += [*(("vmap", layout) for layout in LAYOUTS), ("stacked matmul", "rows last")]
    return methods


def compute_fitness(
    problem: Problem, method: str, rows_last: bool, population: Array, inputs: Array, targets: Array
) -> Array:
    """Return the SSE of each member of `population`."""
    layers = split_layers(population, problem.layer_sizes)
    compute_member_sse = partial(compute_sse, inputs=inputs, targets=targets, rows_last=rows_last)
    if method == "vmap":
        return jax.vmap(compute_member_sse)(layers)
    if method == "map":
        return jax.lax.map(compute_member_sse, layers)
    # All members have the same inputs, so one matrix product computes the first layer.
    (matrices, biases), *upper_layers = layers
    stacked_layer = matrices.reshape(-1, problem.layer_sizes[0]), biases.reshape(-1, 1)
    hidden = compute_outputs([stacked_layer], inputs, rows_last=True)
    hidden = hidden.reshape(POPULATION_SIZE, problem.layer_sizes[1], -1)
    return ((compute_outputs(upper_layers, hidden, rows_last=True) - targets) ** 2).sum((1, 2))


def make_pso_trainer(problem: Problem, method: str, rows_last: bool) -> TrainFunction:
    @jax.jit
    def run_loop(generations: int, key: Array, positions: Array, inputs: Array, targets: Array) -> tuple[Array, Array]:
        def run_generation(index: int, state: tuple[Array, ...]) -> tuple[Array, ...]:
            positions, velocities, best_positions, best_fitness = state
            fitness = compute_fitness(problem, method, rows_last, positions, inputs, targets)
            best_positions = jnp.where((fitness < best_fitness)[:, None], positions, best_positions)
            best_fitness = jnp.minimum(fitness, best_fitness)
            # float32 random numbers cost half as much as float64 ones, and are precise enough for PSO.
            r1, r2 = jax.random.uniform(jax.random.fold_in(key, index), (2, *positions.shape), jnp.float32)
            attraction = r1 * (best_positions - positions) + r2 * (best_positions[best_fitness.argmin()] - positions)
            velocities = workloads.PSO_INERTIA * velocities + workloads.PSO_ACCELERATION * attraction
            velocities = velocities.clip(-workloads.PSO_MAX_VELOCITY, workloads.PSO_MAX_VELOCITY)
            return positions + velocities, velocities, best_positions, best_fitness

        state = positions, jnp.zeros_like(positions), positions, jnp.full(POPULATION_SIZE, jnp.inf, positions.dtype)
        *_, best_positions, best_fitness = jax.lax.fori_loop(0, generations, run_generation, state)
        return best_positions[best_fitness.argmin()], best_fitness.min()

    initial_positions = jnp.asarray(problem.make_initial_population())
    arguments = jax.random.key(0, impl="rbg"), initial_positions, *convert_data(problem, rows_last)

    def run_generations(generations: int) -> TrainingResult:
        weights, sse = run_loop(generations, *arguments)
        return TrainingResult(generations, np.asarray(weights), float(sse) / problem.targets.size)

    return run_generations


def make_lm_trainer(problem: Problem) -> TrainFunction:
    def compute_errors(weights: Array, inputs: Array, targets: Array) -> Array:
        outputs = compute_outputs(split_layers(weights, problem.layer_sizes), inputs, False, problem.linear_output)
        return (outputs - targets).ravel()

    def compute_row_jacobian(weights: Array, row: Array) -> Array:
        # Differentiating with respect to the layers and concatenating afterwards avoids a padded copy of J per layer.
        layers = split_layers(weights, problem.layer_sizes)
        blocks = jax.jacrev(compute_outputs)(layers, row, False, problem.linear_output)
        return jnp.hstack([block.reshape(problem.layer_sizes[-1], -1) for block in jax.tree.leaves(blocks)])

    @jax.jit
    def run_loop(iterations: int, weights: Array, target_sse: float, inputs: Array, targets: Array) -> tuple:
        # The state is (accepted_count, weights, errors, damping).
        def repeat_until_accepted(required_count: Array, body: Callable[[tuple], tuple], state: tuple) -> tuple:
            def should_continue(state: tuple) -> Array:
                accepted_count, _, errors, damping = state
                is_unfinished = accepted_count < required_count
                return is_unfinished & (damping <= workloads.MAX_DAMPING) & (errors @ errors > target_sse)

            return jax.lax.while_loop(should_continue, body, state)

        def run_iteration(state: tuple) -> tuple:
            accepted_count, weights, errors, _ = state
            jacobian = jax.vmap(compute_row_jacobian, (None, 0))(weights, inputs).reshape(-1, len(weights))
            curvature, gradient = jacobian.T @ jacobian, errors @ jacobian

            def try_step(state: tuple) -> tuple:
                damping = state[-1]
                factor = jax.scipy.linalg.cho_factor(curvature + damping * jnp.eye(len(weights), dtype=weights.dtype))
                trial_weights = weights - jax.scipy.linalg.cho_solve(factor, gradient)
                trial_errors = compute_errors(trial_weights, inputs, targets)

                def accept_step() -> tuple:
                    reduced_damping = (damping / workloads.DAMPING_FACTOR).clip(workloads.MIN_DAMPING)
                    return accepted_count + 1, trial_weights, trial_errors, reduced_damping

                def reject_step() -> tuple:
                    return accepted_count, weights, errors, damping * workloads.DAMPING_FACTOR

                return jax.lax.cond(trial_errors @ trial_errors < errors @ errors, accept_step, reject_step)

            return repeat_until_accepted(accepted_count + 1, try_step, state)

        errors = compute_errors(weights, inputs, targets)
        state = 0, weights, errors, jnp.asarray(workloads.INITIAL_DAMPING, weights.dtype)
        return repeat_until_accepted(iterations, run_iteration, state)[:2]

    return wrap_target_loop(run_loop, problem, rows_last=False)


GRADIENT_TRAINER_FACTORIES = {
    Workload.BATCH: make_batch_trainer,
    Workload.RPROP: make_rprop_trainer,
    Workload.ADAM: make_adam_trainer,
}


def create_variants(problem: Problem) -> Variants:
    configure_jax(problem)
    match problem.case.workload:
        case Workload.ONLINE:
            return {"scan": make_online_trainer(problem)}
        case Workload.LM:
            return {"while_loop": make_lm_trainer(problem)}
        case Workload.GENERATION:
            return {
                f"{method}, {layout}": make_pso_trainer(problem, method, LAYOUTS[layout])
                for method, layout in get_fitness_methods(problem)
            }
    make_trainer = GRADIENT_TRAINER_FACTORIES[problem.case.workload]
    return {layout: make_trainer(problem, rows_last) for layout, rows_last in LAYOUTS.items()}
