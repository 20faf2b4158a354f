"""Loading a custom solver class from a Python file."""

import copyreg
import functools
import hashlib
import linecache
import sys
import types
from pathlib import Path

from nbperc.errors import format_unknown_name
from nbperc.solvers.base import Solver
from nbperc.solvers.custom.checks import validate_solver_class
from nbperc.solvers.custom.imports import ModuleSource, find_imported_modules, serve_modules
from nbperc.solvers.custom.messages import describe_error, find_error_location, make_solver_error


def load_custom_solver(path: Path, class_name: str) -> type[Solver]:
    """Execute the file at `path` and return its class `class_name`. Raise ValueError if that is not a valid solver."""
    if not path.is_file():
        raise ValueError(f"There is no file {str(path)!r} to load the custom solver {class_name!r} from.")
    file_name, source = str(path.resolve()), path.read_bytes()
    classes = _load_classes(file_name, source, find_imported_modules(file_name, source))
    if class_name not in classes:
        reason = format_unknown_name("class", class_name, classes) if classes else "The file defines no class."
        raise ValueError(f"{path}: {reason}")
    validate_solver_class(classes[class_name])
    return classes[class_name]


def get_loaded_imports(module: types.ModuleType) -> tuple[ModuleSource, ...] | None:
    """Return the user's modules as they were when `module` was loaded, or None if `import` loaded it."""
    return vars(module).get("__nbperc_imports__")


def _load_classes(file_name: str, source: bytes, imports: tuple[ModuleSource, ...]) -> dict[str, type]:
    # Error messages must quote the source that is running, even if the file has been edited or does not exist here.
    lines = [line.decode("utf-8-sig", "replace") + "\n" for line in source.splitlines()]
    linecache.cache[file_name] = len(source), None, lines, file_name
    return _execute_module(file_name, source, imports)


@functools.cache
def _execute_module(file_name: str, source: bytes, imports: tuple[ModuleSource, ...]) -> dict[str, type]:
    """Execute `source` as a new module, once per distinct content of it and its `imports`, and return its classes.

    This bypasses the bytecode cache, whose timestamp check can miss an edit within the same second.
    """
    digest = hashlib.sha256(repr((file_name, source, imports)).encode()).hexdigest()[:16]
    module_name = f"nbperc_custom_solver_{digest}"
    module = sys.modules[module_name] = types.ModuleType(module_name)
    vars(module).update(__file__=file_name, __nbperc_imports__=imports)
    directory = str(Path(file_name).parent)
    if directory not in sys.path:
        sys.path.append(directory)  # For sibling modules. Appended, so that they cannot shadow an installed package.
    try:
        with serve_modules(imports):
            exec(compile(source, file_name, "exec"), vars(module))
    except SyntaxError as error:
        raise make_solver_error((error.filename or file_name, error.lineno or 1), error.msg) from error
    except Exception as error:
        location = find_error_location(error, [file_name]) or (file_name, 1)
        raise make_solver_error(location, describe_error(error)) from error
    classes = {
        name: value
        for name, value in vars(module).items()
        if isinstance(value, type) and value.__module__ == module_name
    }
    for class_name, cls in classes.items():
        if issubclass(cls, Solver):  # The module exists in this process only, so a pickle must include the source.
            copyreg.pickle(cls, functools.partial(_reduce_solver, (file_name, source, class_name, imports)))
    return classes


def _reduce_solver(class_definition: tuple, solver: Solver) -> tuple:
    return _restore_solver, class_definition, vars(solver)


def _restore_solver(file_name: str, source: bytes, class_name: str, imports: tuple[ModuleSource, ...] = ()) -> Solver:
    return object.__new__(_load_classes(file_name, source, imports)[class_name])
