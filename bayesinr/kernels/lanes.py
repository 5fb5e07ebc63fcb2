"""Vector code written as Python. It names no instruction, so LLVM picks the CPU's own.

A *lane* is one element of a vector, and a `Lanes` value has sixteen. The body of a `vector_kernel`
is *traced*: it runs once, as the kernel is compiled, and each operation on the classes here emits
the code that will do it. Three things follow from that:

- `for i in steps(...)` and `with when(...)` are the loop and the branch of the compiled code.
- Python's own `for` and `if` run while tracing, so they unroll and specialise.
- A value that one turn of a `steps` loop hands to the next must be kept in a `Variable`.

`padded` and `aligned_zeros` are ordinary functions, which make arrays that suit such code.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from functools import reduce
from importlib import import_module
from operator import mul
from typing import Any, cast

import numpy as np
from llvmlite import ir

LANES = 16  # As many float32 as the widest registers hold. LLVM splits them for narrower ones.
I16 = ir.IntType(16)
I32 = ir.IntType(32)
I64 = ir.IntType(64)
FLOAT = ir.FloatType()
_FLOAT_VECTOR = ir.VectorType(FLOAT, LANES)
_INT32_VECTOR = ir.VectorType(I32, LANES)
_CACHE_LINE_BYTES = 64
# While a function is traced, this holds numba's target context and LLVM's instruction builder.
_tracing: ContextVar[tuple[Any, Any]] = ContextVar("tracing")

# For a named tuple's field that is a numpy array to its maker, and an `Array` to vector code.
AnyArray = Any


def padded(count: int, multiple: int = LANES) -> int:
    """Return `count` rounded up to a multiple, by default of the number of lanes."""
    return -(-count // multiple) * multiple


def aligned_zeros(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """Return an array of zeros that starts on a cache line, so that no vector lies across two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + _CACHE_LINE_BYTES, np.uint8)
    start = -memory.ctypes.data % _CACHE_LINE_BYTES
    return memory[start : start + size].view(dtype).reshape(shape)


def _cgutils() -> Any:
    """Return numba's helpers for emitting code. Only tracing may import numba."""
    return import_module("numba.core.cgutils")


def current_builder() -> Any:
    """Return the LLVM builder that takes the instructions of the function being traced."""
    _, builder = _tracing.get()
    return builder


def cpu_features() -> list[str]:
    """Return the features of the CPU that is being compiled for, such as "+avx2"."""
    context, _ = _tracing.get()
    _triple, _name, features = context.codegen().magic_tuple()
    return str(features).split(",")


def broadcast(scalar: Any, count: int) -> Any:
    """Return an LLVM vector of `count` copies of an LLVM scalar."""
    builder = current_builder()
    empty = ir.Constant(ir.VectorType(scalar.type, count), ir.Undefined)
    in_first_lane = builder.insert_element(empty, scalar, I32(0))
    all_from_first = ir.Constant(ir.VectorType(I32, count), None)
    return builder.shuffle_vector(in_first_lane, empty, all_from_first)


def call_intrinsic(name: str, *vectors: Any, flags: Sequence[str] = ()) -> Any:
    """Return the result of one of LLVM's own functions, such as "sqrt", on LLVM float vectors."""
    builder = current_builder()
    vector_type = vectors[0].type
    signature = ir.FunctionType(vector_type, [vector_type] * len(vectors))
    full_name = f"llvm.{name}.v{vector_type.count}f32"
    function = _cgutils().get_or_insert_function(builder.module, signature, full_name)
    return builder.call(function, vectors, fastmath=flags)


def _operator(instruction: str) -> Callable[[Any, Any], Any]:
    """Return a method for a binary operator, which emits this LLVM instruction."""

    def method(self: Any, other: Any) -> Any:
        """Return the instruction's result, after converting `other` to the class of `self`."""
        cls = type(self)
        emit = getattr(current_builder(), instruction)
        return cls(emit(self.value, cls(other).value))

    return method


class Int:
    """A 64-bit integer of the compiled code. Its `//` rounds toward 0."""

    def __init__(self, value: Any) -> None:
        """Wrap a Python integer, an LLVM value, or the value of an `Int` or a `Variable`."""
        self.value: Any = I64(value) if isinstance(value, int) else getattr(value, "value", value)

    __add__ = __radd__ = _operator("add")
    __sub__ = _operator("sub")
    __mul__ = __rmul__ = _operator("mul")
    __floordiv__ = _operator("sdiv")
    __and__ = _operator("and_")
    __rshift__ = _operator("ashr")
    __lshift__ = _operator("shl")

    def __lt__(self, other: "Int | int") -> Any:
        """Return the comparison as a condition for `when`."""
        return current_builder().icmp_signed("<", self.value, Int(other).value)

    def __gt__(self, other: "Int | int") -> Any:
        """Return the comparison as a condition for `when`."""
        return Int(other) < self

    def at_most(self, other: "Int | int") -> "Int":
        """Return the smaller of the two."""
        return Int(current_builder().select(self < other, self.value, Int(other).value))


class Lanes:
    """Sixteen float32 of the compiled code. Each operator is one IEEE operation in each lane."""

    def __init__(self, value: Any) -> None:
        """Wrap an LLVM vector, the value of `Lanes` or a `Variable`, or a number for every lane."""
        if isinstance(value, int | float):
            value = ir.Constant(_FLOAT_VECTOR, [float(np.float32(value))] * LANES)
        self.value: Any = getattr(value, "value", value)

    __add__ = __radd__ = _operator("fadd")
    __sub__ = _operator("fsub")
    __mul__ = __rmul__ = _operator("fmul")
    __truediv__ = _operator("fdiv")

    @classmethod
    def counting(cls) -> "Lanes":
        """Return the numbers 0 to 15."""
        return cls(ir.Constant(_FLOAT_VECTOR, [float(lane) for lane in range(LANES)]))

    @classmethod
    def of(cls, number: Int) -> "Lanes":
        """Return an integer as a float32, in every lane."""
        return cls(broadcast(current_builder().sitofp(number.value, FLOAT), LANES))

    def __abs__(self) -> "Lanes":
        """Return each lane's magnitude."""
        return Lanes(call_intrinsic("fabs", self.value))

    def __lt__(self, other: "Lanes | float") -> "Mask":
        """Return which lanes are the smaller. A NaN compares as false."""
        return Mask(current_builder().fcmp_ordered("<", self.value, Lanes(other).value))

    def __gt__(self, other: "Lanes | float") -> "Mask":
        """Return which lanes are the larger. A NaN compares as false."""
        return Lanes(other) < self

    def times_plus(self, factor: "Lanes | float", term: "Lanes | float") -> "Lanes":
        """Return `self * factor + term`, with one rounding where the CPU can fuse the two.

        Machines therefore differ, so use it only for sums that are exact or need not agree.
        """
        return Lanes(call_intrinsic("fmuladd", self.value, Lanes(factor).value, Lanes(term).value))

    def unzip(self, following: "Lanes") -> tuple["Lanes", "Lanes"]:
        """Return the values at the even places of these thirty-two, and those at the odd ones."""
        builder = current_builder()
        even_places = ir.Constant(_INT32_VECTOR, list(range(0, 2 * LANES, 2)))
        odd_places = ir.Constant(_INT32_VECTOR, list(range(1, 2 * LANES, 2)))
        even = builder.shuffle_vector(self.value, following.value, even_places)
        odd = builder.shuffle_vector(self.value, following.value, odd_places)
        return Lanes(even), Lanes(odd)

    def clamp(self, low: "Lanes | float", high: "Lanes | float") -> "Lanes":
        """Return each lane held between `low` and `high`. A NaN becomes `low`."""
        raised = (self > low).choose(self, low)
        return (raised < high).choose(raised, high)

    def round(self) -> "Lanes":
        """Return the nearest whole numbers. A tie goes to the even one."""
        return Lanes(call_intrinsic("rint", self.value))

    def root(self) -> "Lanes":
        """Return the square roots, which every machine rounds alike."""
        return Lanes(call_intrinsic("sqrt", self.value))

    def inverse_root(self) -> "Lanes":
        """Return `1 / sqrt(self)` quickly. Its last bit may differ between machines."""
        root = call_intrinsic("sqrt", self.value, flags=["fast"])
        return Lanes(current_builder().fdiv(Lanes(1).value, root, flags=["fast"]))


class Mask:
    """The result of comparing `Lanes`: true or false for each lane."""

    def __init__(self, value: Any) -> None:
        """Wrap an LLVM vector of sixteen bits."""
        self.value = value

    def choose(self, yes: Lanes | float, no: Lanes | float) -> Lanes:
        """Return `yes` in the lanes that are true, and `no` in the others."""
        return Lanes(current_builder().select(self.value, Lanes(yes).value, Lanes(no).value))


def are_equal(first: Lanes, second: Lanes) -> Mask:
    """Return which lanes of the two are equal."""
    return Mask(current_builder().fcmp_ordered("==", first.value, second.value))


Index = Int | int | tuple[Int | int, ...]


class Array:
    """A C-contiguous array of the compiled code.

    `array[index]` is not one element, but the sixteen float32 or int16 that start there.
    """

    def __init__(self, data: Any, element: Any, shape: Sequence[Int]) -> None:
        """Wrap an LLVM pointer to elements of the LLVM type `element`."""
        self.data = data
        self.element = element
        self.shape = list(shape)
        self.is_integer = isinstance(element, ir.IntType)

    def pointer(self, index: Index, llvm_type: Any, count: int = 1) -> Any:
        """Return a pointer to the `count` elements from `index`, as one value of `llvm_type`.

        Under NUMBA_BOUNDSCHECK, the code checks that all those elements lie in the array.
        """
        context, builder = _tracing.get()
        positions = index if isinstance(index, tuple) else (index,)
        offset = Int(0)
        for axis, (position, length) in enumerate(zip(positions, self.shape, strict=True)):
            offset = offset * length + position
            if context.enable_boundscheck:
                reach = count - 1 if axis == len(positions) - 1 else 0
                for end in (Int(position), Int(position) + reach):
                    _cgutils().do_boundscheck(context, builder, end.value, length.value)
        return builder.bitcast(builder.gep(self.data, [offset.value]), llvm_type.as_pointer())

    def part(self, index: Int) -> "Array":
        """Return the view at one position of the first axis, as `array[index]` is in numpy."""
        zeros = [0] * (len(self.shape) - 1)
        start = self.pointer((index, *zeros), self.element)
        return Array(start, self.element, self.shape[1:])

    def after(self, *index: Int | int) -> "Array":
        """Return a view with the same shape and strides, whose first element is at `index`."""
        return Array(self.pointer(index, self.element), self.element, self.shape)

    def flat(self) -> "Array":
        """Return a view with one axis."""
        return Array(self.data, self.element, [reduce(mul, self.shape)])

    def transposed(self) -> "Array":
        """Return a view that takes its indices in reverse, and gives one element at a time."""
        return _Transposed(self.data, self.element, self.shape)

    def read(self, index: Index, llvm_type: Any, count: int = 1) -> Any:
        """Return the `count` elements from `index`, as one LLVM value of `llvm_type`."""
        return current_builder().load(self.pointer(index, llvm_type, count), align=1)

    def write(self, index: Index, value: Any, count: int = 1) -> None:
        """Store one LLVM value over the `count` elements from `index`."""
        current_builder().store(value, self.pointer(index, value.type, count), align=1)

    def integer(self, *index: Int | int) -> Int:
        """Return one element of an array of signed integers."""
        value = self.read(index, self.element)
        return Int(value if self.element == I64 else current_builder().sext(value, I64))

    def repeated(self, *index: Int | int) -> Lanes:
        """Return one element of a float32 array, in every lane."""
        return Lanes(broadcast(self.read(index, FLOAT), LANES))

    def mask(self, *index: Int | int) -> Mask:
        """Return the bits of one uint16 element as a mask. The lowest bit is the first lane's."""
        mask_type = ir.VectorType(ir.IntType(1), LANES)
        return Mask(current_builder().bitcast(self.read(index, I16), mask_type))

    def __getitem__(self, index: Index) -> Lanes:
        """Return the sixteen elements from `index`, converted to float32."""
        values = self.read(index, ir.VectorType(self.element, LANES), LANES)
        if self.is_integer:
            values = current_builder().sitofp(values, _FLOAT_VECTOR)
        return Lanes(values)

    def __setitem__(self, index: Index, lanes: Lanes | Mask) -> None:
        """Store sixteen elements from `index`, or a mask as the bits of one uint16.

        Values for an int16 array must be whole numbers in its range.
        """
        builder = current_builder()
        if isinstance(lanes, Mask):
            self.write(index, builder.bitcast(lanes.value, I16))
        elif self.is_integer:
            integers = builder.fptosi(lanes.value, _INT32_VECTOR)
            self.write(index, builder.trunc(integers, ir.VectorType(I16, LANES)), LANES)
        else:
            self.write(index, lanes.value, LANES)

    def store_int32(self, index: Index, lanes: Lanes) -> None:
        """Store sixteen elements of an int32 array from `index`, rounded toward 0."""
        self.write(index, current_builder().fptosi(lanes.value, _INT32_VECTOR), LANES)


class _Transposed(Array):
    """A view whose indices come in reverse order. Its `shape` is still the original's."""

    def pointer(self, index: Index, llvm_type: Any, count: int = 1) -> Any:
        """Return a pointer to one element, since its neighbours are not next to it in memory."""
        assert isinstance(index, tuple) and count == 1
        return super().pointer(index[::-1], llvm_type)


def scratch(rows: Int | int, columns: Int | int, element: Any = FLOAT) -> Array:
    """Return a (rows, columns) array on the kernel's stack. It is not cleared."""
    data = current_builder().alloca(element, (Int(rows) * columns).value)
    data.align = _CACHE_LINE_BYTES
    return Array(data, element, [Int(rows), Int(columns)])


class Variable:
    """An LLVM value that a loop or a branch can change. LLVM keeps it in a register."""

    def __init__(self, value: Any) -> None:
        """Start with this LLVM value, which also fixes the type."""
        self._slot = _cgutils().alloca_once(current_builder(), value.type)
        self.value = value

    @property
    def value(self) -> Any:
        """Return the LLVM value that it holds at this point of the code."""
        return current_builder().load(self._slot)

    @value.setter
    def value(self, value: Any) -> None:
        """Replace the value from this point of the code on."""
        current_builder().store(value, self._slot)


def steps(stop: Int | int, step: Int | int = 1, start: Int | int = 0) -> Iterator[Int]:
    """Emit a loop over `range(start, stop, step)`, and yield its index once, to trace the body."""
    loop = _cgutils().for_range_slice(
        current_builder(), Int(start).value, Int(stop).value, Int(step).value
    )
    with loop as (index, _):
        yield Int(index)


def when(condition: Any) -> AbstractContextManager[None]:
    """Return a context whose code runs only if a comparison of `Int` values holds."""
    return cast(AbstractContextManager[None], current_builder().if_then(condition))


def trace(
    function: Callable[..., None],
    context: Any,
    builder: Any,
    argument_types: Sequence[Any],
    values: Sequence[Any],
) -> None:
    """Emit a vector function's code, by calling it on numba's arguments as this module's classes.

    `context` is numba's target context, and `values` are the arguments' LLVM values.
    """
    from numba import types

    def wrap(numba_type: Any, value: Any) -> Any:
        """Return one argument as an `Array`, an `Int`, `Lanes`, or a tuple of those."""
        if isinstance(numba_type, types.BaseTuple):
            members = map(
                wrap, numba_type, _cgutils().unpack_tuple(builder, value, len(numba_type))
            )
            if isinstance(numba_type, types.BaseNamedTuple):
                return numba_type.instance_class(*members)
            return tuple(members)
        if isinstance(numba_type, types.Float):
            return Lanes(broadcast(context.cast(builder, value, numba_type, types.float32), LANES))
        if not isinstance(numba_type, types.Array):
            return Int(context.cast(builder, value, numba_type, types.int64))
        if numba_type.layout != "C":
            raise TypeError(f"{function.__name__} takes only C-contiguous arrays")
        array = context.make_array(numba_type)(context, builder, value)
        shape = [Int(length) for length in _cgutils().unpack_tuple(builder, array.shape)]
        return Array(array.data, context.get_data_type(numba_type.dtype), shape)

    token = _tracing.set((context, builder))
    try:
        function(*map(wrap, argument_types, values))
    finally:
        _tracing.reset(token)
