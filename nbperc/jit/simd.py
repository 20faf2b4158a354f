"""An embedded language for SIMD code.

A `@vectorised` function runs once, at compile time, on symbolic arguments, and each operation on them emits generic
LLVM vector instructions. Python's loops and lists therefore unroll into registers, and `control_flow.py` provides the
run-time loops and branches. An array argument arrives as a `Memory`, an integer as an `Index`, a float as a `Vector`
with its value in every lane, and a struct as a `Record`.
"""

import functools
import inspect
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.extending import _Intrinsic

from nbperc.jit.index import Index as Index
from nbperc.jit.index import get_constant, to_ir_integer
from nbperc.jit.index import target as target
from nbperc.jit.struct_lowering import StructType, load_field

_INT32 = ir.IntType(32)


def _map_registers(operation: Callable[..., ir.Value], *operands: Vector | float) -> Vector:
    """Apply an instruction to corresponding registers of the operands. A single register is broadcast."""
    groups = [(operand if isinstance(operand, Vector) else constant(operand)).registers for operand in operands]
    return Vector(operation(*(group[i % len(group)] for group in groups)) for i in range(max(map(len, groups))))


def _make_arithmetic_operator(instruction: str, reflected: bool = False) -> Callable[[Vector, Vector | float], Vector]:
    def emit_instruction(left: ir.Value, right: ir.Value) -> ir.Value:
        builder = target.builder
        is_left_product, is_right_product = (getattr(value, "opname", None) == "fmul" for value in (left, right))
        if instruction not in ("fadd", "fsub") or not (is_left_product or is_right_product):
            return getattr(builder, instruction)(left, right)
        # Fusing here, not in LLVM, makes the rounding independent of inlining and unrolling.
        apply_sign = builder.fneg if instruction == "fsub" else lambda value: value
        if is_right_product:
            operands = apply_sign(right.operands[0]), right.operands[1], left
        else:
            operands = *left.operands, apply_sign(right)
        return _call_intrinsic(f"llvm.fmuladd.v{left.type.count}f{target.bits}", left.type, *operands)

    return lambda self, other: _map_registers(emit_instruction, *((other, self) if reflected else (self, other)))


def _make_comparison_operator(symbol: str) -> Callable[[Vector, Vector | float], Vector]:
    return lambda self, other: _map_registers(functools.partial(target.builder.fcmp_ordered, symbol), self, other)


class Vector:
    """One or more vector registers. Applying a formula to several at once hides instruction latency.

    Adding a product is one fused multiply-add, if the processor has it. Of two products, the right one is fused.
    """

    def __init__(self, registers: Iterable[ir.Value]) -> None:
        self.registers = list(registers)

    __add__ = __radd__ = _make_arithmetic_operator("fadd")
    __mul__ = __rmul__ = _make_arithmetic_operator("fmul")
    __sub__, __rsub__ = _make_arithmetic_operator("fsub"), _make_arithmetic_operator("fsub", reflected=True)
    __truediv__, __rtruediv__ = _make_arithmetic_operator("fdiv"), _make_arithmetic_operator("fdiv", reflected=True)
    __lt__, __gt__ = _make_comparison_operator("<"), _make_comparison_operator(">")

    def __neg__(self) -> Vector:
        return _map_registers(target.builder.fneg, self)

    def __abs__(self) -> Vector:
        return self.apply_bitwise("and_", 2 ** (target.bits - 1) - 1)

    def apply_bitwise(self, instruction: str, operand: int) -> Vector:
        """Apply an integer instruction, such as a shift, to the bit pattern of each lane."""
        builder, integer_type = target.builder, ir.VectorType(ir.IntType(target.bits), target.lanes)
        emit_instruction, operands = getattr(builder, instruction), integer_type([operand] * target.lanes)
        results = (emit_instruction(builder.bitcast(register, integer_type), operands) for register in self.registers)
        return Vector(builder.bitcast(result, target.vector) for result in results)

    def sum_lanes(self) -> ir.Value:
        """Return the sum of all lanes as a float64 scalar."""
        total = _reduce_lanes(functools.reduce(target.builder.fadd, self.registers), 1)
        return _convert_precision(target.builder.extract_element(total, _INT32(0)), ir.DoubleType())

    def broadcast_sum(self) -> Vector:
        """Return the sum of all lanes in every lane."""
        return _broadcast_scalar(self.sum_lanes())


def constant(value: float, registers: int = 1) -> Vector:
    return Vector([target.vector([float(value)] * target.lanes)] * registers)


def where(condition: Vector | Index, if_true: Vector | float, if_false: Vector | float) -> Vector:
    mask = Vector([condition.value]) if isinstance(condition, Index) else condition
    return _map_registers(target.builder.select, mask, if_true, if_false)


def sqrt(x: Vector) -> Vector:
    name = f"llvm.sqrt.v{target.lanes}f{target.bits}"
    return Vector(_call_intrinsic(name, target.vector, register) for register in x.registers)


def mask_first_lanes(count: Index, registers: int = 1) -> Vector:
    """Return a mask that is true in the first `count` lanes."""
    indices = (target.vector([float(i * target.lanes + j) for j in range(target.lanes)]) for i in range(registers))
    return Vector(indices) < _broadcast_scalar(target.builder.sitofp(count.value, target.vector.element))


def _shuffle_lanes(first: ir.Value, second: ir.Value, indices: Iterable[int]) -> ir.Value:
    indices = list(indices)
    return target.builder.shuffle_vector(first, second, ir.VectorType(_INT32, len(indices))(indices))


def _broadcast_scalar(scalar: ir.Value) -> Vector:
    scalar = _convert_precision(scalar, target.vector.element)
    register = target.builder.insert_element(target.vector(ir.Undefined), scalar, _INT32(0))
    return Vector([_shuffle_lanes(register, register, [0] * target.lanes)])


def _convert_precision(value: ir.Value, result_type: ir.Type) -> ir.Value:
    if value.type == result_type:
        return value
    is_widening = getattr(result_type, "element", result_type) == ir.DoubleType()
    return (target.builder.fpext if is_widening else target.builder.fptrunc)(value, result_type)


def _reduce_lanes(register: ir.Value, lane_count: int) -> ir.Value:
    """Add the upper half of a register to the lower half until `lane_count` lanes remain."""
    while (count := register.type.count) > lane_count:
        halves = range(count // 2), range(count // 2, count)
        register = target.builder.fadd(*(_shuffle_lanes(register, register, half) for half in halves))
    return register


def _interleave_lanes(first: ir.Value, second: ir.Value, group_size: int) -> tuple[ir.Value, ir.Value]:
    """Return the even-numbered groups of lanes, alternating between the two registers, and the odd-numbered ones."""
    starts = [base + offset for offset in range(0, target.lanes, 2 * group_size) for base in (0, target.lanes)]
    even = [start + i for start in starts for i in range(group_size)]
    return _shuffle_lanes(first, second, even), _shuffle_lanes(first, second, (i + group_size for i in even))


def sum_registers(vectors: Sequence[Vector]) -> Vector:
    """Return the lane sums of up to four registers in one four-lane vector, faster than four separate reductions."""

    def merge_pair(first: ir.Value, second: ir.Value, group_size: int) -> ir.Value:
        if group_size == target.lanes:
            return _shuffle_lanes(first, second, range(2 * group_size))
        return target.builder.fadd(*_interleave_lanes(first, second, group_size))

    a, b, c, d = (vector.registers[0] for vector in [*vectors, *[constant(0)] * (4 - len(vectors))])
    return Vector([_reduce_lanes(merge_pair(merge_pair(a, b, 1), merge_pair(c, d, 1), 2), 4)])


def transpose_registers(rows: Sequence[Vector]) -> list[Vector]:
    """Transpose a square matrix that has one register per row."""
    registers = [row.registers[0] for row in rows]
    for stride in (2**power for power in range(target.lanes.bit_length() - 1)):
        for i in range(target.lanes):
            if not i & stride:
                registers[i], registers[i + stride] = _interleave_lanes(registers[i], registers[i + stride], stride)
    return [Vector([register]) for register in registers]


def _call_intrinsic(name: str, result_type: ir.Type, *arguments: ir.Value) -> ir.Value:
    function_type = ir.FunctionType(result_type, [argument.type for argument in arguments])
    return target.builder.call(cgutils.get_or_insert_function(target.builder.module, function_type, name), arguments)


class Memory:
    """A contiguous array, addressed by flat index. `load_index` takes the elements in `known_values` from there."""

    def __init__(self, data: ir.Value, shape: Iterable[Index | int]) -> None:
        self._data, self._element_type = data, data.type.pointee
        self.shape = [size if isinstance(size, Index) else Index(size) for size in shape]
        self.itemsize = target.context.get_abi_sizeof(self._element_type)
        # The limit for bounds checks. That of a view also covers the array that contains it.
        self._capacity = self.count_elements() if target.context.enable_boundscheck else Index(0)
        self.known_values: dict[int | None, Index] = {}

    @classmethod
    def allocate_local(cls, length: int) -> Memory:
        """Return an uninitialised array on the stack. LLVM keeps it in registers if all its indices are constants."""
        array = cgutils.alloca_once(target.builder, ir.ArrayType(target.vector, -(-length // target.lanes)))
        return cls(target.builder.bitcast(array, target.vector.element.as_pointer()), [length])

    def view(self, offset: Index | int, *shape: Index | int) -> Memory:
        """Return the array of this shape that starts at `offset`."""
        view = Memory(target.builder.gep(self._data, [to_ir_integer(offset)]), shape)
        if target.context.enable_boundscheck:
            view._capacity = (Index(0) > offset).select(0, view._capacity.min(self._capacity - offset))
        return view

    @classmethod
    def from_address(cls, address: Index, length: Index, dtype: types.Float | None = None) -> Memory:
        """Return the array at `address`. By default it has the target's precision."""
        pointer_type = target.context.get_value_type(dtype or target.float_type).as_pointer()
        return cls(target.builder.inttoptr(address.value, pointer_type), [length])

    def select_if(self, condition: Index, otherwise: Memory) -> Memory:
        """Return this array if `condition` holds, or else `otherwise`, which has the same number of dimensions."""
        if (is_true := get_constant(condition)) is not None:
            return self if is_true else otherwise
        data = target.builder.select(condition.value, self._data, otherwise._data)
        selected = Memory(data, map(condition.select, self.shape, otherwise.shape, strict=True))
        selected._capacity = condition.select(self._capacity, otherwise._capacity)
        return selected

    def count_elements(self) -> Index:
        return functools.reduce(operator.mul, self.shape)

    def _get_pointer(self, index: Index | int, count: int) -> ir.Value:
        """Return a pointer to `count` elements, checked if bounds checks are on."""
        if target.context.enable_boundscheck:
            is_outside = (Index(0) > index) | (self._capacity < index + count)
            with cgutils.if_unlikely(target.builder, is_outside.value):
                target.context.call_conv.return_user_exc(target.builder, IndexError, ("index is out of bounds",))
        pointer = target.builder.gep(self._data, [to_ir_integer(index)], inbounds=True)
        return target.builder.bitcast(pointer, ir.VectorType(self._element_type, count).as_pointer())

    def _get_unchecked_pointer(self, index: Index, pointee_type: ir.Type) -> ir.Value:
        return target.builder.bitcast(target.builder.gep(self._data, [index.value]), pointee_type.as_pointer())

    def _get_scalar_pointer(self, index: Index | int) -> ir.Value:
        return target.builder.bitcast(self._get_pointer(index, 1), self._data.type)

    def _load_elements(self, index: Index | int, count: int) -> ir.Value:
        return target.builder.load(self._get_pointer(index, count), align=4)

    def load(self, index: Index | int, registers: int = 1) -> Vector:
        """Load whole registers, converted to the target's precision."""
        loaded = (self._load_elements(index + i * target.lanes, target.lanes) for i in range(registers))
        return Vector(_convert_precision(register, target.vector) for register in loaded)

    def load_first(self, index: Index, count: Index, registers: int = 1) -> Vector:
        """Load up to `count` elements and pad with zeros. The masked load never reads past the array."""
        stored_type, loaded = ir.VectorType(self._element_type, target.lanes), []
        name = f"llvm.masked.load.v{target.lanes}{self._element_type.intrinsic_name}.p0"
        for i, mask in enumerate(mask_first_lanes(count, registers).registers):
            pointer = self._get_unchecked_pointer(index + i * target.lanes, stored_type)
            register = _call_intrinsic(name, stored_type, pointer, _INT32(4), mask, stored_type(None))
            loaded.append(_convert_precision(register, target.vector))
        return Vector(loaded)

    def load_like(self, index: Index | int, template: Vector) -> Vector:
        """Load as many elements as `template` has lanes, which after `sum_registers` is not a whole register."""
        width = template.registers[0].type.count
        return Vector(self._load_elements(index + i * width, width) for i in range(len(template.registers)))

    def load_index(self, index: Index | int) -> Index:
        """Load one element of an integer array."""
        return self.known_values.get(get_constant(index)) or Index(target.builder.load(self._get_scalar_pointer(index)))

    def load_broadcast(self, index: Index | int) -> Vector:
        """Load one element into every lane."""
        return _broadcast_scalar(target.builder.load(self._get_scalar_pointer(index)))

    def store_first_lane(self, index: Index | int, vector: Vector) -> None:
        """Store one element, in the array's precision."""
        scalar = target.builder.extract_element(vector.registers[0], _INT32(0))
        target.builder.store(_convert_precision(scalar, self._element_type), self._get_scalar_pointer(index))

    def prefetch(self, index: Index) -> None:
        """Prefetch an element's cache line. The index may be out of bounds."""
        for_reading, max_locality, data_cache = map(_INT32, (0, 3, 1))
        pointer = self._get_unchecked_pointer(index, cgutils.int8_t)
        _call_intrinsic("llvm.prefetch.p0", ir.VoidType(), pointer, for_reading, max_locality, data_cache)

    def store(self, index: Index | int, vector: Vector) -> None:
        """Store whole registers, in the array's precision."""
        for i, register in enumerate(vector.registers):
            pointer = self._get_pointer(index + i * target.lanes, register.type.count)
            target.builder.store(_convert_precision(register, pointer.type.pointee), pointer, align=4)

    def add(self, index: Index | int, vector: Vector, count: int) -> None:
        """Add the vector's first `count` lanes to the array, in the array's precision."""
        register, pointer = vector.registers[0], self._get_pointer(index, count)
        lanes = _shuffle_lanes(register, register, range(count))
        increment = _convert_precision(lanes, ir.VectorType(self._element_type, count))
        target.builder.store(target.builder.fadd(target.builder.load(pointer, align=4), increment), pointer, align=4)


class Record:
    """The fields of a struct. Those that its type declares constant are not loaded."""

    def __init__(self, struct_type: StructType, pointer: ir.Value) -> None:
        self._type, self._pointer = struct_type, pointer

    def __getattr__(self, name: str) -> Any:
        value = self._type.constants.get(name)
        if isinstance(value, int):
            return Index(value)
        field_type = self._type.fields[name]
        field: Any = _wrap_value(
            field_type, load_field(target.context, target.builder, self._type, self._pointer, name)
        )
        if value is not None:
            field.shape, field.known_values = [Index(len(value))], dict(enumerate(map(Index, value)))
        return field


def _wrap_value(value_type: types.Type, value: ir.Value) -> Memory | Record | Vector | Index:
    if isinstance(value_type, types.Array):
        array = target.context.make_array(value_type)(target.context, target.builder, value)
        return Memory(array.data, map(Index, cgutils.unpack_tuple(target.builder, array.shape)))
    if isinstance(value_type, StructType):
        return Record(value_type, value)
    if isinstance(value_type, types.Float):
        return _broadcast_scalar(value)
    if isinstance(value_type, types.Boolean):
        return Index(value)
    return Index(target.context.cast(target.builder, value, value_type, types.int64))


class _VectorisedFunction(_Intrinsic):
    """A Numba intrinsic that other `@vectorised` code can call too, which emits its body there."""

    emit: Callable

    def __call__(self, *arguments: Any) -> Any:
        return self.emit(*arguments)


def vectorised(function: Callable) -> Callable:
    """Make a function of this language callable from `@njit` code. It computes in the precision of its first array.

    If the function is annotated to return a `Vector` or a pair of them, its caller receives the sums of their lanes.
    """
    return_types: dict[Any, Any] = {Vector: types.float64, tuple[Vector, Vector]: types.UniTuple(types.float64, 2)}
    return_type = return_types.get(inspect.get_annotations(function).get("return"), types.none)

    def emit_code(context: Any, builder: ir.IRBuilder, signature: Any, arguments: list) -> ir.Value:
        argument_types = signature.args[0]
        target.reset(context, builder, next(type_.dtype for type_ in argument_types if isinstance(type_, types.Array)))
        result = function(*map(_wrap_value, argument_types, cgutils.unpack_tuple(builder, arguments[0]), strict=True))
        if isinstance(return_type, types.UniTuple):
            return context.make_tuple(builder, return_type, [vector.sum_lanes() for vector in result])
        return context.get_dummy_value() if return_type == types.none else result.sum_lanes()

    def infer_signature(context: Any, *argument_types: types.Type) -> tuple | None:
        if any(isinstance(type_, types.Array) and type_.layout != "C" for type_ in argument_types):
            return None
        return return_type(types.StarArgTuple.from_types(argument_types)), emit_code

    infer_signature.__name__ = function.__name__
    intrinsic = _VectorisedFunction(function.__name__, infer_signature)
    intrinsic.emit = function
    intrinsic._register()
    return intrinsic
