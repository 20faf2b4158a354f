"""The checks of `nbperc check`: determinism, honest counting of passes, and centre bias."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from nbperc.kernels.arrays import Array
from nbperc.network.architecture import Architecture
from nbperc.network.initialisation import Initialiser
from nbperc.network.problem import Examples, Problem
from nbperc.solvers.base import Solver
from nbperc.solvers.custom import CustomSolverError
from nbperc.solvers.custom.checks import collect_user_functions, is_package_module, reject_unseeded_random_calls
from nbperc.training.audit import ITERATIONS_PER_PASS, audit_run
from nbperc.training.stopping import TrainingLimits
from nbperc.training.trainer import Trainer

_INIT_RANGE = 0.5
_NETWORK = Architecture((3, 4, 1), "tanh", "identity")
_LINEAR_MODEL = Architecture((19, 1), "identity", "identity")
_ROW_COUNT = 96
# These reach the rows without the kernels that `audit_run` instruments, and charge nothing.
_UNAUDITED_NAMES = {"compute_worker_gradient", "compute_worker_validation_value", "sum_on_worker", "sum_range"}

_BIAS_SEED_COUNT = 9
_SOLVED_SQUARED_DISTANCE = 1e-9  # Below this, rounding and tolerances decide the distance.
# (shift of each weight, ratio of errors that counts as bias). A solver with fixed bounds or a fixed initial region
# gets a shift that keeps the weights within ±1, and a higher ratio, as the centre of any region is easier to find.
_FREE_TEST, _FIXED_REGION_TEST = (5.0, 3.0), (1 - _INIT_RANGE, 100.0)
_REGION_PROBE_SHIFT, _MAX_REGION_BOUND = 1e8, 1e3


class CheckResult(NamedTuple):
    name: str
    status: Literal["passed", "failed", "not tested"]
    explanation: str


def check_solver(solver: Solver, max_passes: int) -> Iterator[CheckResult]:
    """Yield the result of each check. Raise ValueError if the solver cannot train a small network.

    `max_passes` is the budget of each run.
    """
    try:
        for phase in solver.get_phases():
            cls: type = type(phase)
            reject_unseeded_random_calls(cls)
    except CustomSolverError as error:
        yield CheckResult("determinism", "failed", f"{error}.")
        for name in "counting", "centre bias":
            yield CheckResult(name, "not tested", "nbperc does not run a solver with that call.")
        return
    problem = _create_network_problem()
    yield _check_determinism(solver, problem, max_passes)
    yield _check_counting(solver, problem, max_passes)
    yield _check_centre_bias(solver, max_passes)


def _check_determinism(solver: Solver, problem: Problem, max_passes: int) -> CheckResult:
    """Repeat each seed after runs with other seeds, which also reveals state that outlives a run."""
    seeds = 0, 1, 2
    trainers = [Trainer(problem, seed) for seed in seeds * 2]
    for trainer in trainers:
        trainer.run(problem, solver, TrainingLimits(ITERATIONS_PER_PASS * max_passes, max_passes), 1)
    if not any(trainer.iteration for trainer in trainers):
        raise ValueError(
            f"{solver.name} completed no iteration within {max_passes:,} passes (stop reason "
            f"{trainers[0].stop_reason.to_string()}), so it cannot be checked. A larger --max-passes may help."
        )
    for seed, first, second in zip(seeds, trainers, trainers[len(seeds) :], strict=False):
        histories = [np.delete(trainer.get_history_table(), 2, axis=1) for trainer in (first, second)]  # No seconds.
        has_same_weights = first.weights.tobytes() == second.weights.tobytes()
        if not np.array_equal(histories[0], histories[1], equal_nan=True) or not has_same_weights:
            explanation = (
                f"Two runs with seed {seed} differ: they ended with the losses {first.loss:.6g} and {second.loss:.6g}. "
                "Draw from objective.random, or pass objective.seed to a library, and keep no state between runs."
            )
            return CheckResult("determinism", "failed", explanation)
    return CheckResult("determinism", "passed", f"Each of {len(seeds)} seeds gave the same weights and history twice.")


def _check_counting(solver: Solver, problem: Problem, max_passes: int) -> CheckResult:
    advice = "Evaluate only through the documented methods of objective, and do not modify its counters."
    total_passes = 0.0
    for phase in solver.get_phases():
        audit = audit_run(phase, problem, 0, max_passes)
        total_passes += audit.evaluated_passes
        if audit.has_changed_budget:
            fault = "changed the budget of its run"
        elif audit.evaluated_passes > audit.charged_passes:
            fault = f"evaluated {audit.evaluated_passes:,.6g} passes, but was charged {audit.charged_passes:,.6g}"
        elif names := _find_unaudited_names(type(phase)):
            fault = f"calls {names[0]}, which charges no passes"
        else:
            continue
        return CheckResult("counting", "failed", f"{phase.name} {fault}. {advice}")
    if not total_passes:
        return CheckResult("counting", "not tested", "The solver called none of the kernels that count passes.")
    return CheckResult("counting", "passed", f"All {total_passes:,.6g} passes that the kernels counted were charged.")


def _find_unaudited_names(cls: type) -> list[str]:
    functions = [] if is_package_module(cls.__module__) else collect_user_functions(cls)
    names = {name for function in functions for name in function.__code__.co_names}
    return [] if "charge_rows" in names else sorted(names & _UNAUDITED_NAMES)


def _check_centre_bias(solver: Solver, max_passes: int) -> CheckResult:
    """Compare paired runs on a quadratic whose minimum, initial weights and draws are all shifted by one vector.

    The results of a translation-equivariant solver are equal. Those of a biased one are better without the shift.
    """
    if reason := solver.get_incompatibility(_LINEAR_MODEL):
        return CheckResult("centre bias", "not tested", f"The test's network has no hidden layer: {reason}.")
    has_fixed_region = _has_fixed_region(solver, max_passes)
    distance, max_ratio = _FIXED_REGION_TEST if has_fixed_region else _FREE_TEST
    # All weights move equally, because a solver may scale its steps by the range of the initial weights.
    shift = np.full(_LINEAR_MODEL.size, distance)
    try:
        # A biased solver may solve both problems with the whole budget, so a tenth of it is also tested.
        errors = [
            [_measure_errors(solver, centre, passes) for centre in (0 * shift, shift)]
            for passes in (max_passes, max(1, max_passes // 10))
        ]
    except MemoryError:
        raise
    except Exception as error:
        reason = f"The solver failed on a network without a hidden layer: {type(error).__name__}: {error}"
        return CheckResult("centre bias", "not tested", reason)
    ratios = [shifted / centred for centred, shifted in errors if np.isfinite([centred, shifted]).all()]
    if not ratios:
        return CheckResult("centre bias", "not tested", "The solver evaluated no finite point in some runs.")
    condition = f"Moving the minimum and the initial weights by {distance:g} from the origin"
    if biased := [np.median(values) for values in ratios if values.min() > 1 and np.median(values) >= max_ratio]:
        explanation = (
            f"{condition} raised the error with all {_BIAS_SEED_COUNT} seeds, by a median factor of {max(biased):.3g}. "
            "The update depends on where the origin is, which acts as hidden weight decay."
        )
        return CheckResult("centre bias", "failed", explanation)
    explanation = f"{condition} changed the error by a median factor of {np.median(ratios[0]):.3g}."
    if has_fixed_region:
        explanation += f" The solver keeps to a fixed region, so only a factor of {max_ratio:g} would count as bias."
    return CheckResult("centre bias", "passed", explanation)


def _has_fixed_region(solver: Solver, max_passes: int) -> bool:
    """Return whether a solver that starts very far from the origin refuses to, or evaluates weights near it."""
    centre = np.full(_LINEAR_MODEL.size, _REGION_PROBE_SHIFT)
    try:
        audit = audit_run(solver, _create_quadratic_problem(centre), 0, max_passes // 3 + 1, centre)
    except Exception:
        return True
    return audit.min_coordinate < _MAX_REGION_BOUND


def _measure_errors(solver: Solver, minimum: Array, max_passes: int) -> Array:
    """Return, for each seed, the least squared distance of an evaluated point from the minimum."""
    problem = _create_quadratic_problem(minimum)
    audits = [audit_run(solver, problem, seed, max_passes, minimum) for seed in range(_BIAS_SEED_COUNT)]
    return np.maximum([audit.min_squared_distance for audit in audits], _SOLVED_SQUARED_DISTANCE)


def _create_quadratic_problem(minimum: Array) -> Problem:
    """Return a linear regression that the weights `minimum` fit exactly."""
    X = np.random.default_rng(0).normal(size=(_ROW_COUNT, _LINEAR_MODEL.sizes[0]))
    return _create_problem(_LINEAR_MODEL, X, X @ minimum[:-1] + minimum[-1])


def _create_network_problem() -> Problem:
    X = np.random.default_rng(0).normal(size=(_ROW_COUNT, _NETWORK.sizes[0]))
    return _create_problem(_NETWORK, X, np.sin(X[:, 0]) + X[:, 1] * X[:, 2])


def _create_problem(architecture: Architecture, X: Array, y: Array) -> Problem:
    split_index = 2 * len(X) // 3
    training, validation = map(Examples, np.split(X, [split_index]), np.split(y[:, None], [split_index]), strict=True)
    initialiser = Initialiser(architecture, "uniform", _INIT_RANGE, training.inputs)
    return Problem(architecture, training, validation, initialiser, 0.0, np.ones(1))
