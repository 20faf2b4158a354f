"""Finding and hashing the code of custom solvers."""

import ast
import functools
import hashlib
import inspect
import linecache
import sys
import warnings
from collections.abc import Iterator
from types import FunctionType, ModuleType

import numpy as np

from nbperc.comparison.runner.external_estimator import ExternalEstimator
from nbperc.solvers.base import Solver
from nbperc.solvers.custom.checks import collect_user_functions, iter_global_references
from nbperc.solvers.custom.imports import ModuleSource, find_imported_modules, find_user_modules
from nbperc.solvers.custom.loading import get_loaded_imports
from nbperc.utils.learner import Learner


def find_custom_classes(learner: Learner) -> list[type]:
    """Return the classes of `learner` that the user defined: `Solver` subclasses, or an estimator and its bases."""
    if isinstance(learner, ExternalEstimator):
        estimators = [value for value in (learner.estimator, *learner.get_params().values()) if hasattr(value, "fit")]
        bases = dict.fromkeys(base for estimator in estimators for base in type(estimator).__mro__)
        user_modules = {"__main__", *(name for name, _, _ in find_user_modules(base.__module__ for base in bases))}
        return [base for base in bases if base.__module__ in user_modules]
    phases = learner.get_phases() if isinstance(learner, Solver) else []
    classes = [cls for phase in phases for cls in type(phase).__mro__ if issubclass(cls, Solver)]
    return [cls for cls in classes if not cls.__module__.startswith("nbperc.")]


def hash_custom_code(learner: Learner) -> str | None:
    """Return the SHA-256 of a custom learner's code without comments, docstrings and formatting, or None if built in.

    The hash covers the source file or, for a class defined in a script or notebook, its methods and the functions and
    constants that they use. It also covers the user's modules that this code imports, but not installed packages.
    """
    fragments = []
    hashed_files = set()
    imported_modules: set[ModuleSource] = set()
    for cls in find_custom_classes(learner):
        if module := _get_defining_module(cls):
            source_file = str(module.__file__)
            source = "".join(linecache.getlines(source_file))
            fragments.append(_normalise_source(source))
            hashed_files.add(source_file)
            if (imports := get_loaded_imports(module)) is None:
                imports = find_imported_modules(source_file, source.encode(), module.__package__ or "")
            imported_modules.update(imports)
        else:
            fragments += map(_describe_function, collect_user_functions(cls))
            imported_modules.update(find_user_modules(_iter_referenced_modules(cls)))
    fragments += [_normalise_source(source) for _, name, source in sorted(imported_modules) if name not in hashed_files]
    return _hash_fragments(fragments)


def hash_source_text(learner: Learner) -> str | None:
    """Return the hash that format version 1 stores. It covers comments but no imports, and must not change."""
    fragments = []
    for cls in find_custom_classes(learner):
        if module := _get_defining_module(cls):
            fragments += [line.rstrip() for line in linecache.getlines(str(module.__file__))]
        else:
            fragments += map(_describe_bytecode, filter(inspect.isfunction, vars(cls).values()))
    return _hash_fragments(fragments)


def _hash_fragments(fragments: list[str]) -> str | None:
    return hashlib.sha256("\0".join(fragments).encode()).hexdigest() if fragments else None


def _get_defining_module(cls: type) -> ModuleType | None:
    """Return the module whose file defines `cls`, or None if a script or a notebook does."""
    module = inspect.getmodule(cls)
    return module if getattr(module, "__file__", None) and cls.__module__ != "__main__" else None


@functools.lru_cache(maxsize=256)
def _normalise_source(source: str | bytes) -> str:
    """Return the code in a canonical format, without comments, docstrings and `pass`. Invalid code stays as it is."""
    try:
        with warnings.catch_warnings(action="ignore"):  # Executing the source has reported them.
            tree = ast.parse(source)
    except SyntaxError:
        return repr(source)
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant):
            node.kind = None  # The prefix of u"text".
        elif isinstance(statements := getattr(node, "body", None), list):
            statements[:] = filter(_has_effect, statements)
    return ast.unparse(tree)


def _has_effect(statement: ast.stmt) -> bool:
    is_constant = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
    return not is_constant and not isinstance(statement, ast.Pass)


def _describe_function(function: FunctionType) -> str:
    """Return the function's normalised source, or its bytecode if it has none, and its global scalars."""
    code = function.__code__
    scalars = [value for value, _ in iter_global_references(code, function.__globals__) if np.isscalar(value)]
    try:
        source = inspect.getsource(code)
    except OSError:
        return _describe_bytecode(function) + repr(scalars)
    return _normalise_source(f"if True:\n{source}" if source[0].isspace() else source) + repr(scalars)


def _describe_bytecode(function: FunctionType) -> str:
    code = inspect.unwrap(function).__code__
    return repr((code.co_code, code.co_names, [constant for constant in code.co_consts if np.isscalar(constant)]))


def _iter_referenced_modules(cls: type) -> Iterator[str]:
    """Yield the names of the modules that the methods of `cls` use. A script's other imports are not the solver's."""
    user_modules = None
    for function in collect_user_functions(cls):
        for value, _ in iter_global_references(function.__code__, function.__globals__):
            name = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None)
            if isinstance(name, str):
                yield name
        # A constant from `from module import NAME` has no `__module__`, so search the modules that the script imports.
        if user_modules is None:
            script = "".join(linecache.getlines(function.__code__.co_filename)).encode()
            user_modules = [name for name, _, _ in find_imported_modules(function.__code__.co_filename, script)]
        global_names = set(function.__code__.co_names) & function.__globals__.keys()
        for module in filter(None, map(sys.modules.get, user_modules)):
            for name in global_names & vars(module).keys():
                if vars(module)[name] is (value := function.__globals__[name]) and _is_constant(value):
                    yield module.__name__


def _is_constant(value: object) -> bool:
    return not callable(value) and not isinstance(value, ModuleType)
