"""Calls from Python to compiled code through Numba's C dispatcher, which types the arguments five times as fast."""

from collections.abc import Callable
from typing import Any

import numba
from numba import _dispatcher
from numba.core.typeconv.rules import default_type_manager


class ExactDispatcher(_dispatcher.Dispatcher):
    """Caches `find_entry_point(arguments)` by the arguments' exact types. Pass exactly `argument_count` of them."""

    def __init__(self, argument_count: int, find_entry_point: Callable[[tuple], Callable]) -> None:
        # No keywords, defaults, object-mode fallback or *args, and no conversions.
        super().__init__(default_type_manager.get_pointer(), argument_count, False, (), (), False, False, True)
        self._find_entry_point = find_entry_point
        # The C code owns neither the types nor the entry points.
        self._types: set[numba.types.Type] = set()
        self._entries: dict[tuple[int, ...], list[Callable]] = {}

    def typeof_pyval(self, value: Any) -> numba.types.Type:
        self._types.add(numba_type := numba.typeof(value))
        return numba_type

    def _compile_for_args(self, *arguments: Any) -> Callable:
        entry_point = self._find_entry_point(arguments)
        type_codes = tuple(self.typeof_pyval(argument)._code for argument in arguments)
        # Threads can arrive here together, and a second entry for the same types would make calls ambiguous.
        entry = [entry_point]
        if self._entries.setdefault(type_codes, entry) is entry:
            self._insert(list(type_codes), entry_point, False)
        return entry_point
