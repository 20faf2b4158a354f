"""The resolution of every "auto" parameter. docs/learners.md states the rule; `benchmarks.defaults` measures it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from nbperc.catalog import create_solver
from nbperc.estimators.config import DEFAULT_MAX_ITER, TrainingConfig, is_auto
from nbperc.network.losses import LOG_LOSS, LOSSES, SQUARED_ERROR
from nbperc.network.needs import Needs
from nbperc.solvers.levenberg_marquardt import LM
from nbperc.solvers.python_solver import PythonSolver

# Hidden widths: with solver="auto", in the weight decay search, and with a named solver.
WIDE_WIDTH, SEARCH_WIDTH, NARROW_WIDTH = 96, 32, 10
_WIDE_MAX_ITER, _LOW_NOISE_MAX_ITER = 150, 400
_LOW_NOISE_MAX_ALPHA = 0.1
_MIN_RELU_WIDTH = 32
_MIN_SEARCH_ROWS = 20
_MAX_LM_WEIGHTS = 250
_FLEXIBLE_MAX_ITER = 400
_PYTHON_MAX_ITER = 40_000  # Its iteration can be one evaluation. This equals the default budget of `pso`.
_LIMIT_NAMES = "max_iter", "max_passes", "max_time", "target_loss"


class TaskSummary(NamedTuple):
    """The properties of the training data on which the defaults depend."""

    row_count: int
    input_count: int
    output_count: int  # For a classifier, the number of classes.
    is_classification: bool
    has_validation_rows: bool = False
    is_warm_start: bool = False
    # The results of the trials, if any ran.
    alpha: float = 0.01
    prefers_lm: bool = False
    flexible_width: int = 0  # If positive, steep tanh units spread over the inputs' range suit the target better.
    decays_named_solver: bool = False  # Whether `alpha` also applies to a solver that the user named.
    iteration_limit: int | None = None  # Further iterations overfit.
    is_unpredictable: bool = False  # No trial predicted held-out rows better than a constant.


def resolve_config(parameters: Mapping[str, Any], task: TaskSummary) -> TrainingConfig:
    """Return the configuration with every "auto" parameter replaced by its default for the task."""

    def get_parameter(name: str, default: Any) -> Any:
        return default if is_auto(parameters[name]) else parameters[name]

    output_activation = get_parameter("output_activation", None)
    hidden_sizes, activation, alpha, max_iter = (NARROW_WIDTH,), "tanh", 0.0, DEFAULT_MAX_ITER
    init = "glorot"
    if not is_auto(parameters["solver"]):
        solver, alpha = parameters["solver"], task.alpha if task.decays_named_solver else 0.0
        max_iter = _PYTHON_MAX_ITER if isinstance(solver, PythonSolver) else max_iter
    elif "step" in (parameters["activation"], output_activation):
        solver = create_solver("pso")
    elif task.prefers_lm:
        solver = create_solver("bayesian-lm")
        hidden_sizes, max_iter = (_compute_lm_width(task),), _compute_lm_max_iter(task)
    elif task.flexible_width:
        solver = create_solver("lbfgs")
        hidden_sizes, init, alpha, max_iter = (task.flexible_width,), "nguyen-widrow", task.alpha, _FLEXIBLE_MAX_ITER
    else:
        solver = create_solver("lbfgs")
        hidden_sizes = get_parameter("hidden_layer_sizes", (WIDE_WIDTH,))
        alpha = task.alpha if parameters["target_loss"] is None else 0.0
        if min(hidden_sizes, default=0) >= _MIN_RELU_WIDTH:
            activation = "relu"
        if hidden_sizes == (WIDE_WIDTH,) and parameters["target_loss"] is None:
            is_low_noise = get_parameter("alpha", alpha) < _LOW_NOISE_MAX_ALPHA
            max_iter = _LOW_NOISE_MAX_ITER if is_low_noise else _WIDE_MAX_ITER

    prefers_squared_error = any(phase.squared_error_only or isinstance(phase, LM) for phase in solver.get_phases())
    has_probabilities = task.is_classification and output_activation in (None, "logistic", "softmax")
    loss = get_parameter("loss", (LOG_LOSS if has_probabilities and not prefers_squared_error else SQUARED_ERROR).name)
    class_count = task.output_count if task.is_classification else None
    return TrainingConfig(
        solver=solver,
        hidden_layer_sizes=get_parameter("hidden_layer_sizes", hidden_sizes),
        activation=get_parameter("activation", activation),
        output_activation=output_activation or LOSSES[loss].select_output_activation(class_count),
        loss=loss,
        alpha=get_parameter("alpha", alpha),
        early_stopping=get_parameter("early_stopping", task.has_validation_rows),
        max_iter=max_iter,
        iteration_limit=task.iteration_limit,
        init=get_parameter("init", init) if isinstance(parameters["init"], str) else init,
    )


def should_search_alpha(parameters: Mapping[str, Any], task: TaskSummary) -> bool:
    """Return whether `alpha` is automatic and there are enough rows to cross-validate it."""
    is_automatic = is_auto(parameters["solver"]) and is_auto(parameters["alpha"]) and parameters["target_loss"] is None
    is_differentiable = "step" not in (parameters["activation"], parameters["output_activation"])
    return is_automatic and is_differentiable and task.row_count >= _MIN_SEARCH_ROWS and not task.is_warm_start


def can_limit_iterations(parameters: Mapping[str, Any], task: TaskSummary, config: TrainingConfig) -> bool:
    """Return whether trials may set the number of iterations: neither the user nor the solver controls it."""
    is_user_controlled = (
        not is_auto(parameters["early_stopping"])
        or parameters["warm_start"]
        or not isinstance(parameters["init"], str)
        or (not is_auto(parameters["solver"]) and any(parameters[name] is not None for name in _LIMIT_NAMES))
    )
    if is_user_controlled or config.early_stopping or task.row_count < _MIN_SEARCH_ROWS:
        return False
    if isinstance(config.solver, PythonSolver):  # Trials would call `minimize` several times, from other threads.
        return False
    return not (config.solver.has_adaptive_objective or Needs.VALIDATION in config.solver.needs)


def can_use_lm(parameters: Mapping[str, Any], task: TaskSummary) -> bool:
    """Return whether a small network trained by Bayesian LM may replace the wide network."""
    is_automatic = all(is_auto(parameters[name]) for name in ("solver", "hidden_layer_sizes", "activation"))
    uses_squared_error = not task.is_classification and parameters["loss"] in ("auto", SQUARED_ERROR.name)
    return is_automatic and uses_squared_error and _compute_lm_width(task) >= 2


def _compute_lm_width(task: TaskSummary) -> int:
    return min(NARROW_WIDTH, _MAX_LM_WEIGHTS // (task.input_count + 1 + task.output_count))


def _compute_lm_max_iter(task: TaskSummary) -> int:
    """Give large problems fewer iterations, because each costs rows × weights²."""
    weight_count = _compute_lm_width(task) * (task.input_count + 1 + task.output_count)
    return min(200, max(40, 4 * 10**9 // (task.row_count * max(1, weight_count) ** 2)))
