"""Records that Python and compiled code share, and function pointers bound to them.

Compiled code sees a `Struct` as one pointer to 64-bit words. A `BoundFunction` pairs a compiled function with its
struct and erases the struct's type, so the training loop is compiled once for all solvers, and a solver once for all
networks. `struct_lowering.py` generates the code for both.
"""

import array
from struct import pack, pack_into, unpack_from
from typing import TYPE_CHECKING, Any, ClassVar, cast

import numpy as np
from numba.core.errors import TypingError
from numba.core.typing.templates import Signature
from numba.extending import overload_attribute, overload_method

from nbperc.jit.compiler import get_numba_type, make_overload
from nbperc.jit.processor import CACHE_LINE, get_address
from nbperc.jit.struct_lowering import BoundFunctionType, Constants, StructType, register_struct_type

_SCALAR_FORMATS = {bool: "q", int: "q", float: "d"}
_PADDING_FORMAT = f"{CACHE_LINE}x"  # Before and after each struct, to prevent false sharing.

type Names = tuple[str, ...]

_bound_function_cache: dict[tuple, tuple[BoundFunctionType, int, tuple]] = {}
_layout_cache: dict[tuple, _Layout] = {}


class BoundFunction:
    """`function(struct, *arguments)`, called as `bound(*arguments)`. Without a function or struct, it is null.

    The function is compiled for the current values of the fields in `constant_fields`, which must be integers, booleans
    or 1-D integer arrays, and must not change afterwards.
    """

    def __init__(
        self, signature: Signature, function: Any = None, struct: Struct | None = None, constant_fields: Names = ()
    ) -> None:
        struct_type = struct.get_specialised_type(constant_fields) if struct else None
        numba_types = struct_type, signature.return_type, *signature.args
        key = function, *map(id, numba_types)  # Numba's types hash slowly.
        if key not in _bound_function_cache:
            entry_point = _compile_entry_point(signature, function, struct_type)
            _bound_function_cache[key] = BoundFunctionType(signature), entry_point, numba_types
        self._numba_type_, entry_point, _ = _bound_function_cache[key]
        self.function, self.struct = function, struct
        self._words = entry_point, struct._address if struct else 0

    def __call__(self, *arguments: Any) -> Any:
        return self.function(self.struct, *arguments)

    def specialise(self, may_compile: bool) -> BoundFunction:
        """Return this function compiled for its struct's `shape_fields` if it is cached or `may_compile`, or itself."""
        function, struct, signature = self.function, self.struct, self._numba_type_.signature
        if function is None or struct is None or not struct.shape_fields:
            return self
        if may_compile or function.is_compiled((struct.get_specialised_type(struct.shape_fields), *signature.args)):
            return BoundFunction(signature, function, struct, struct.shape_fields)
        return self


def _compile_entry_point(signature: Signature, function: Any, struct_type: StructType | None) -> int:
    """Return the address of the function's machine code."""
    if function is None or struct_type is None:
        return 0
    result = function.get_compiled((struct_type, *signature.args))
    if result.signature.return_type != signature.return_type:
        raise TypingError(f"{function.__name__} must return {signature.return_type}")
    return result.library.get_pointer_to_function(result.fndesc.llvm_func_name)


class _ScalarField:
    """A descriptor that reads a scalar from a struct's buffer, several times as fast as `__getattr__`."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __get__(self, struct: Struct | None, cls: type) -> Any:
        if struct is None or self.name not in struct._layout.scalar_types:
            raise AttributeError(f"{cls.__name__} has no field {self.name!r}")
        field_format, offset = struct._layout.locations[self.name]
        return struct._layout.scalar_types[self.name](unpack_from(field_format, struct._buffer, offset)[0])


class _Layout:
    """A struct's Numba type, and the `struct` module's format and the byte offset of each field."""

    def __init__(self, cls: type[Struct], fields: dict[str, Any]) -> None:
        self.field_types = list(map(get_numba_type, fields.values()))
        self.numba_type = cls.Type(tuple(zip(fields, self.field_types, strict=True)))
        formats = {
            name: _SCALAR_FORMATS.get(type(value)) or "q" * len(_encode_reference(name, value)[1])
            for name, value in fields.items()
        }
        self.locations = {name: (formats[name], CACHE_LINE + 8 * self.numba_type.offsets[name]) for name in fields}
        self.scalar_types = {name: type(value) for name, value in fields.items() if type(value) in _SCALAR_FORMATS}
        for name in self.scalar_types:
            setattr(cls, name, _ScalarField(name))
        self.specialised_types: dict[Constants, StructType] = {}
        self.format = "".join([_PADDING_FORMAT, *formats.values(), _PADDING_FORMAT])


def _encode_reference(name: str, value: Any) -> tuple[Any, tuple[int, ...]]:
    """Return a cheaply hashable key for the type of a non-scalar field, and the words that represent its value."""
    if isinstance(value, np.ndarray) and value.flags.c_contiguous:
        return (value.dtype, value.ndim), (get_address(value), *value.shape)
    if isinstance(value, (BoundFunction, Struct)):
        return id(value._numba_type_), value._words
    raise TypeError(f"{name} must be a number or a C-contiguous array, not {type(value).__name__}")


class Struct:
    """A record of scalars, contiguous arrays, structs and bound functions. A field keeps its initial type.

    Assigning to an array field copies into that array, so two fields never alias by accident. A subclass's `@njit`
    methods and properties can be used in compiled code.
    """

    Type: ClassVar[type[StructType]]
    _numba_type_: StructType
    _address: int
    _words: tuple[int]
    _layout: _Layout
    _buffer: array.array
    shape_fields: Names = ()  # The fields for `BoundFunction.specialise`. Empty if that would not be faster.

    def __init_subclass__(cls) -> None:
        # Numba looks up methods by the class of the type, and its cache looks up that class by name.
        cls.Type = type("Type", (StructType,), {"__module__": cls.__module__, "__qualname__": f"{cls.__name__}.Type"})
        register_struct_type(cls.Type)
        for name, method in vars(cls).items():
            if hasattr(method, "get_compiled"):
                register_method = overload_method(cls.Type, name, jit_options=method.options)
                register_method(make_overload(method.__wrapped__))
            elif isinstance(method, property) and hasattr(getter := cast(Any, method.fget), "get_compiled"):
                register_attribute = overload_attribute(cls.Type, name, jit_options=getter.options)
                register_attribute(make_overload(getter.__wrapped__))

    def __init__(self, **fields: Any) -> None:
        key: list[Any] = [type(self), *fields]
        words: list[int | float] = []
        attributes = vars(self)
        for name, value in fields.items():
            if type(value) not in _SCALAR_FORMATS:
                if not isinstance(value, (np.generic, int, float)):
                    type_key, reference = _encode_reference(name, value)
                    key.append(type_key)
                    words += reference
                    attributes[name] = value
                    continue
                value = fields[name] = np.asarray(value).item()
            key.append(type(value))
            words.append(value)
        layout = _layout_cache.get(tuple(key)) or _layout_cache.setdefault(tuple(key), _Layout(type(self), fields))
        buffer = array.array("q", pack(layout.format, *words))
        address = buffer.buffer_info()[0] + CACHE_LINE
        attributes.update(
            _layout=layout, _numba_type_=layout.numba_type, _buffer=buffer, _address=address, _words=(address,)
        )

    def get_specialised_type(self, constant_fields: Names) -> StructType:
        """Return a type for the same memory, in which the current values of `constant_fields` are constants."""
        if not constant_fields:
            return self._numba_type_
        values = (getattr(self, name) for name in constant_fields)
        hashable_values = (tuple(value.tolist()) if isinstance(value, np.ndarray) else value for value in values)
        constants = tuple(zip(constant_fields, hashable_values, strict=True))
        known_types = self._layout.specialised_types
        if constants not in known_types:
            known_types[constants] = self.Type(tuple(self._numba_type_.fields.items()), constants)
        return known_types[constants]

    def replace(self, name: str, value: Any) -> None:
        """Rebind a field to another object of the same type. Compiled code must not be using the struct."""
        field_format, offset = self._layout.locations[name]
        if name in self._layout.scalar_types:
            pack_into(field_format, self._buffer, offset, self._layout.scalar_types[name](value))
            return
        if get_numba_type(value) is not self._numba_type_.fields[name]:
            raise TypeError(f"{name} must stay a {self._numba_type_.fields[name]}")
        pack_into(field_format, self._buffer, offset, *_encode_reference(name, value)[1])
        vars(self)[name] = value

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in self._layout.scalar_types and isinstance(current := getattr(self, name), np.ndarray):
            current[...] = value
        else:
            self.replace(name, value)

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._numba_type_.fields}

    def __setstate__(self, fields: dict[str, Any]) -> None:
        # Copy the arrays, because joblib may pass read-only memory maps.
        copies = {name: np.array(value) for name, value in fields.items() if isinstance(value, np.ndarray)}
        Struct.__init__(self, **fields | copies)
