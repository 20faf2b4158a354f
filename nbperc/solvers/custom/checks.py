"""Checks for errors in a custom solver that neither Python nor Numba reports, but that invalidate its results."""

import contextlib
import dis
import functools
import inspect
import random
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
from numba import types
from numba.core import analysis, ir, ir_utils
from numba.core.errors import TypingError
from numba.core.rewrites import Rewrite, register_rewrite

from nbperc.jit.struct_lowering import StructType
from nbperc.network.objective import Objective
from nbperc.solvers.base import Solver
from nbperc.solvers.custom.messages import get_definition_location, make_solver_error
from nbperc.solvers.population import PopulationSolver
from nbperc.solvers.python_solver import PythonSolver


def is_package_module(module_name: str) -> bool:
    return module_name.startswith("nbperc.")


def validate_solver_class(cls: type) -> None:
    """Raise CustomSolverError unless `cls` is a subclass of `Solver` that defines `step`, or `minimize`."""
    if not issubclass(cls, Solver):
        requirement = "inherit from Solver or PopulationSolver, or from PythonSolver"
    elif issubclass(cls, PythonSolver):
        if cls.minimize is not PythonSolver.minimize:
            return
        requirement = "define minimize(self, objective)"
    elif cls.step is Solver.step:
        requirement = "inherit from PythonSolver" if hasattr(cls, "minimize") else "define step(self, objective)"
    else:
        return
    try:
        location = inspect.getfile(cls), inspect.getsourcelines(cls)[1]
    except OSError, TypeError:  # A class defined in an interactive session has no source file.
        location = cls.__module__, 1
    raise make_solver_error(location, f"{cls.__name__} must {requirement}")


@functools.cache
def collect_user_functions(cls: type) -> list[FunctionType]:
    """Return the methods of `cls` defined outside nbperc, and the user functions that they reference, transitively."""
    functions: list[FunctionType] = []
    queue = [attribute for base in cls.__mro__ for attribute in vars(base).values()]
    class_modules = {base.__module__ for base in cls.__mro__}
    while queue:
        candidate = queue.pop(0)
        function = getattr(candidate, "__wrapped__", candidate) if callable(candidate) else None
        if not isinstance(function, FunctionType) or function in functions or is_package_module(function.__module__):
            continue
        if function.__module__ in class_modules or hasattr(candidate, "get_compiled") or hasattr(candidate, "py_func"):
            functions.append(function)
            queue += [value for value, _ in iter_global_references(function.__code__, function.__globals__)]
    return functions


@functools.cache
def reject_unseeded_random_calls(cls: type) -> None:
    """Raise CustomSolverError if the solver's code uses the global generator of `numpy.random` or `random`."""
    if PythonSolver in cls.__mro__:  # Its run seeds those generators.
        return
    for function in collect_user_functions(cls):
        for value, line_number in iter_global_references(function.__code__, function.__globals__):
            if isinstance(getattr(value, "__self__", None), np.random.RandomState | random.Random):
                message = "This call ignores the run's seed, so results would not be reproducible. Use objective.random"
                raise make_solver_error((function.__code__.co_filename, line_number), message)


@contextlib.contextmanager
def require_fitness_evaluation(solver: Solver, objective: Objective) -> Iterator[None]:
    """Raise CustomSolverError on exit if a population solver consumed passes without recording a best member.

    A solver that evaluates its members with `objective.loss` alone would otherwise return the initial weights.
    """
    search = objective.search
    weights_before = objective.weights.copy()
    rows_before = search.rows_charged
    yield
    is_unchanged = search.best_fitness == np.inf and np.array_equal(objective.weights, weights_before)
    if isinstance(solver, PopulationSolver) and search.rows_charged > rows_before and is_unchanged:
        message = "No member has a finite value from objective.fitness, the call that records the best weights"
        raise make_solver_error(get_definition_location(type(solver).step), message)


def iter_global_references(code: CodeType, namespace: dict[str, Any]) -> Iterator[tuple[Any, int]]:
    """Yield (value, line number) for each global and module attribute that `code` loads, such as `np.random`."""
    value = None
    for instruction in dis.get_instructions(code):
        if instruction.opname == "LOAD_GLOBAL":
            value = namespace.get(instruction.argval)
        elif instruction.opname == "LOAD_ATTR" and isinstance(value, ModuleType):
            value = getattr(value, instruction.argval, None)
        else:
            value = None
        if value is not None:
            yield value, (instruction.positions and instruction.positions.lineno) or code.co_firstlineno
        if isinstance(instruction.argval, CodeType):
            yield from iter_global_references(instruction.argval, namespace)


@register_rewrite("after-inference")
class _FieldAssignmentCheck(Rewrite):
    """A Numba pass that rejects assignments to struct fields whose effect differs from Python's. It changes no IR."""

    def match(self, function_ir: ir.FunctionIR, block: ir.Block, typemap: dict, calltypes: dict) -> bool:
        if is_package_module(function_ir.func_id.modname):
            return False
        for assignment in block.find_insts(ir.SetAttr):
            if not isinstance(struct_type := typemap[assignment.target.name], StructType):
                continue
            name = assignment.attr
            field_type = struct_type.fields[name]
            value_type = types.unliteral(typemap[assignment.value.name])
            if isinstance(value_type, types.Float) and isinstance(field_type, types.Integer):
                message = f"{name} was initialised as an integer; initialise it as a float, such as 0.0"
            elif not _is_assignable(field_type, value_type):
                message = f"{name} has type {field_type} and cannot be assigned {value_type}"
            elif isinstance(field_type, types.Array) and _has_live_alias(function_ir, block, assignment, typemap):
                message = f"Assigning to {name} overwrites it in place, but its old values are read later: .copy() them"
            else:
                continue
            raise TypingError(message, assignment.loc)
        return False


def _is_assignable(field_type: types.Type, value_type: types.Type) -> bool:
    if isinstance(field_type, types.Array):
        return isinstance(value_type, types.Array) and value_type.copy(readonly=False) == field_type
    if field_type == types.boolean:
        return isinstance(value_type, types.Boolean)
    return isinstance(value_type, types.Boolean | types.Integer | types.Float)


def _has_live_alias(function_ir: ir.FunctionIR, block: ir.Block, assignment: ir.SetAttr, typemap: dict) -> bool:
    """Return whether a variable that aliases the assigned array field is live after `assignment`."""
    definitions = ir_utils.build_definitions(function_ir.blocks)

    def resolve_definition(variable_name: str) -> Any:
        definition = definitions[variable_name][0] if len(definitions[variable_name]) == 1 else None
        return resolve_definition(definition.name) if isinstance(definition, ir.Var) else definition

    def is_field_alias(variable_name: str) -> bool:
        definition = resolve_definition(variable_name)
        operation = definition.op if isinstance(definition, ir.Expr) else None
        if operation == "inplace_binop":
            return is_field_alias(definition.lhs.name)
        return (
            operation == "getattr"
            and definition.attr == assignment.attr
            and typemap[definition.value.name] == typemap[assignment.target.name]
        )

    if is_field_alias(assignment.value.name):
        return False
    control_flow_graph = analysis.compute_cfg_from_blocks(function_ir.blocks)
    use_map, definition_map = analysis.compute_use_defs(function_ir.blocks)
    live_on_entry = analysis.compute_live_map(control_flow_graph, function_ir.blocks, use_map, definition_map)
    live_variables = set().union(*(live_on_entry[label] for label in block.terminator.get_targets()))
    for statement in reversed(block.body):
        if statement is assignment:
            break
        live_variables |= {variable.name for variable in statement.list_vars()}
        if isinstance(statement, ir.Assign):
            live_variables.discard(statement.target.name)
    return any(map(is_field_alias, live_variables))
