"""Error messages for custom solvers: the source location, and the cause without Numba's internal names."""

import inspect
import linecache
import re
import traceback
from collections.abc import Callable, Collection
from pathlib import Path

from numba.core.errors import NumbaError, UnsupportedBytecodeError

type SourceLocation = tuple[str, int]  # (file name, line number)

COMPILE_ERRORS = NumbaError, UnsupportedBytecodeError

_ANSI_COLOUR_PATTERN = re.compile(r"\x1b\[[0-9;]*m")
_NUMBA_LOCATION_PATTERN = re.compile(r'File "(.*?)", line (\d+)|(?:at|from) (\S.*?) \((\d+)\)$', re.MULTILINE)
# The expression by which a custom solver refers to each struct class.
_STRUCT_EXPRESSIONS = {"State": "self", "Objective": "objective", "Random": "objective.random"}
# Pattern → replacement, applied in order to Numba's error message.
_MESSAGE_SUBSTITUTIONS = {
    r"(State|Objective|Random)_[0-9a-f]{12}": lambda match: _STRUCT_EXPRESSIONS[match[1]],
    r"No implementation of function Function\(<(?:built-in )?function (\S+?)[ >].*>>> \w+": r"There is no compiled \1",
    r"Literal\[\w+\]\((.*?)\)": r"\1",
    r"Untyped global name '(\w+)'.*'function'.*": r"Decorate the function \1 with @njit from nbperc.solvers",
    r"step must return none": "step must not return a value",
    r"(, defined at|\. Raised from) .*": "",
}


class CustomSolverError(ValueError):
    """An error in a custom solver's code."""


def make_solver_error(location: SourceLocation, message: str) -> CustomSolverError:
    """Return an error whose single-line message holds the location, `message` and the source line."""
    file_name, line_number = location
    source_line = linecache.getline(file_name, line_number).strip()
    suffix = f", in `{source_line}`" if source_line else ""
    return CustomSolverError(f"{file_name}, line {line_number}: {message.rstrip('.')}{suffix}")


def get_definition_location(function: Callable) -> SourceLocation:
    code = inspect.unwrap(function).__code__
    return code.co_filename, code.co_firstlineno


def find_error_location(error: BaseException, file_names: Collection[str]) -> SourceLocation | None:
    """Return the innermost location of `error` that is in one of `file_names`, or None if there is none."""
    locations = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)][::-1]
    if isinstance(error, COMPILE_ERRORS):  # The code never ran, so its locations are in the message only.
        matches = _NUMBA_LOCATION_PATTERN.finditer(_ANSI_COLOUR_PATTERN.sub("", str(error)))
        locations = [(match[1] or match[3], int(match[2] or match[4])) for match in matches] + locations
    file_names_by_path = {Path(file_name).resolve(): file_name for file_name in file_names}
    for file_name, line_number in locations:
        if (path := Path(file_name).resolve()) in file_names_by_path:
            return file_names_by_path[path], line_number
    return None


def describe_error(error: BaseException) -> str:
    """Return the error's type and message, or a one-line summary if it is a Numba compilation error."""
    if str(error).startswith("Signature mismatch"):
        return "step takes two arguments, self and objective"
    if not isinstance(error, COMPILE_ERRORS):
        return f"{type(error).__name__}: {error}"
    message = _ANSI_COLOUR_PATTERN.sub("", str(error))
    # Numba wraps an error once for each calling function. The last section is the original error.
    message = re.split(r"Failed in nopython mode pipeline \(.*\)", message)[-1]
    lines = [line.strip() for line in message.splitlines() if line.strip()]
    summary = " ".join(lines[:2]) if lines[0].endswith(":") else lines[0]
    for pattern, replacement in _MESSAGE_SUBSTITUTIONS.items():
        summary = re.sub(pattern, replacement, summary)  # type: ignore[call-overload]
    return f"Numba cannot compile this. {summary}"
