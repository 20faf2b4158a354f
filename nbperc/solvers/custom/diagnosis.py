"""Mapping an exception raised while a custom solver trains to the source line that caused it."""

import contextlib
import copy
import difflib
import dis
import inspect
import re
import sys
import time
import traceback
import warnings
from collections.abc import Callable, Iterator
from types import FunctionType

from nbperc.errors import UnfitLearnerError
from nbperc.network.objective import Objective
from nbperc.parallel.thread_pool import check_interrupt
from nbperc.solvers.base import Solver, State
from nbperc.solvers.custom import checks
from nbperc.solvers.custom.messages import (
    COMPILE_ERRORS,
    CustomSolverError,
    SourceLocation,
    describe_error,
    find_error_location,
    get_definition_location,
    make_solver_error,
)
from nbperc.solvers.python_solver import PythonSolver

_REPLAY_TIMEOUT_SECONDS = 3.0
_MISSING_FIELD_PATTERN = re.compile(r"attribute '(\w+)' of type State_|setattr: \(State_\w+\)\.(\w+)")
_INVALID_FIELD_PATTERN = re.compile(r"start may set .*; (\w+) is a")  # Raised by `Solver.collect_state`.


@contextlib.contextmanager
def locate_solver_errors(solver: Solver, get_state: Callable[[], State | None], objective: Objective) -> Iterator[None]:
    """Validate a custom solver, and convert exceptions in the block to a CustomSolverError with a source location.

    `get_state` returns the solver's state, or None until `start` has succeeded. Built-in solvers are not checked.
    """
    cls: type = type(solver)
    if checks.is_package_module(cls.__module__):
        yield
        return
    checks.validate_solver_class(cls)
    checks.reject_unseeded_random_calls(cls)
    try:
        with checks.require_fitness_evaluation(solver, objective):
            yield
    except MemoryError, CustomSolverError, UnfitLearnerError:
        raise
    except Exception as error:
        if isinstance(solver, PythonSolver):
            location = _find_user_location(cls, error) or get_definition_location(type(solver).minimize)
            raise make_solver_error(location, _describe_cause(error)) from error
        if (state := get_state()) is None:
            location = _find_user_location(cls, error) or _find_start_location(cls, error)
            raise make_solver_error(location, _describe_cause(error)) from error
        raise _diagnose_step_error(cls, state, objective, error) from error


def _find_user_location(cls: type, error: Exception) -> SourceLocation | None:
    file_names = {function.__code__.co_filename for function in checks.collect_user_functions(cls)}
    return find_error_location(error, file_names)


def _find_start_location(cls: type[Solver], error: Exception) -> SourceLocation:
    """Return the last assignment in `start` to the field that `error` names, or else the first line of `start`.

    Fields are validated after `start` has returned, so the traceback does not include that line.
    """
    code = cls.start.__code__
    line_number = None
    if match := _INVALID_FIELD_PATTERN.match(str(error)):
        for instruction in dis.get_instructions(code):
            if instruction.opname == "STORE_ATTR" and instruction.argval == match[1] and instruction.positions:
                line_number = instruction.positions.lineno
    return code.co_filename, line_number or code.co_firstlineno


def _diagnose_step_error(cls: type[Solver], state: State, objective: Objective, error: Exception) -> CustomSolverError:
    """Return the error to report for a failure in compiling or running `step`.

    Compiled code has no line numbers and Numba's messages are hard to read, so `step` is replayed in the interpreter.
    If that reproduces the failure, the interpreter's exception is reported.
    """
    step = cls.step
    location = _find_user_location(cls, error)
    if match := _MISSING_FIELD_PATTERN.search(str(error)):
        message = _describe_missing_field(match[1] or match[2], cls, state)
        return make_solver_error(location or get_definition_location(step), message)
    # An error from the field assignment check in checks.py already has an exact location and message.
    if "(step: nopython rewrites)" not in str(error):
        is_compile_error = isinstance(error, COMPILE_ERRORS)
        interpreted_step = _make_interpreted_step(cls, step)
        timeout_seconds = 0.0 if is_compile_error else _REPLAY_TIMEOUT_SECONDS
        replay_error = _replay_steps(interpreted_step, state, objective, timeout_seconds)
        if replay_error and (replay_location := _find_user_location(cls, replay_error)):
            is_reproduced = (
                location in (None, replay_location) if is_compile_error else type(replay_error) is type(error)
            )
            if is_reproduced:
                return make_solver_error(replay_location, _describe_cause(replay_error))
    return make_solver_error(location or get_definition_location(step), describe_error(error))


def _make_interpreted_step(cls: type, step: Callable) -> Callable:
    """Return an uncompiled copy of `step` whose globals refer to uncompiled copies of the user's functions."""
    user_functions = checks.collect_user_functions(cls)
    namespaces = {id(function.__globals__): dict(function.__globals__) for function in user_functions}
    interpreted_functions = {
        function: FunctionType(
            function.__code__, namespaces[id(function.__globals__)], None, function.__defaults__, function.__closure__
        )
        for function in user_functions
    }
    for namespace in namespaces.values():
        for name, value in namespace.items():
            if callable(value) and (wrapped := getattr(value, "__wrapped__", None)) in user_functions:
                namespace[name] = interpreted_functions[wrapped]
    return interpreted_functions.get(inspect.unwrap(step), inspect.unwrap(step))


def _replay_steps(step: Callable, state: State, objective: Objective, timeout_seconds: float) -> Exception | None:
    """Call `step` on a copy of `state`, at least once, until it raises or the timeout expires. Return the exception.

    One call is not always enough, because an error can depend on a rare random draw.
    """
    objective.row_budget = sys.maxsize
    objective.poller.set_callback(check_interrupt)  # `max_time` does not apply to the replay.
    state = copy.deepcopy(state)
    deadline = time.monotonic() + timeout_seconds
    try:
        with warnings.catch_warnings(action="ignore"):
            step(state, objective)
            while time.monotonic() < deadline:
                step(state, objective)
    except Exception as error:
        return error
    return None


def _describe_cause(error: Exception) -> str:
    """Describe `error`. If an nbperc function failed to compile for its argument types, describe that call instead."""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        # The names of this frame and of its variables are those in jit/compiler.py.
        if frame.f_code.co_name != "get_compiled":
            continue
        function, argument_types = frame.f_locals["function"], frame.f_locals["signature"]
        if checks.is_package_module(function.__module__):
            parameter_names = list(inspect.signature(function).parameters)
            if parameter_names[:1] == ["self"]:
                parameter_names, argument_types = parameter_names[1:], argument_types[1:]
            expected, actual = ", ".join(parameter_names), ", ".join(map(str, argument_types))
            return f"{function.__name__}({expected}) cannot be called with ({actual})"
    return describe_error(error)


def _describe_missing_field(name: str, cls: type[Solver], state: State) -> str:
    if callable(getattr(cls, name, None)):
        return f"step cannot call the method {name}. Make it a module-level function decorated with @njit"
    if name in cls.options:
        return f"step can read numeric options only. In start, convert {name} to a number or a bool"
    if hasattr(cls, name):
        return f"step cannot read {name}, because it has no type annotation. Declare it as `{name}: float = ...`"
    close_matches = difflib.get_close_matches(name, list(state.__getstate__()), n=1)
    suggestion = f" (did you mean {close_matches[0]}?)" if close_matches else ""
    return f"self.{name} is not an option, and start did not set it{suggestion}"
