"""Plain LLVM vector code, written as Python. No instruction is named: LLVM picks the CPU's own.

The body of a `vector_kernel` runs once, as it is compiled, and each operation on the classes here
emits its code. So `for i in steps(...)` and `with when(...)` happen at run time, while Python's own
`for` and `if` unroll and specialise. A value that a loop carries on lives in a `Held`.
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

LANES = 16
I16, I32, I64, FLOAT = ir.IntType(16), ir.IntType(32), ir.IntType(64), ir.FloatType()
_VECTOR, _WHOLES = ir.VectorType(FLOAT, LANES), ir.VectorType(I32, LANES)
_LINE_BYTES = 64
_tracing: ContextVar[tuple[Any, Any]] = ContextVar("tracing")


def padded(count: int, multiple: int = LANES) -> int:
    return -(-count // multiple) * multiple


def aligned_zeros(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """Starting on a cache line, so that no vector lies across two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + _LINE_BYTES, np.uint8)
    start = -memory.ctypes.data % _LINE_BYTES
    return memory[start : start + size].view(dtype).reshape(shape)


def _cgutils() -> Any:
    """Only compiling imports numba."""
    return import_module("numba.core.cgutils")


def emitter() -> Any:
    return _tracing.get()[1]


def cpu_features() -> list[str]:
    return str(_tracing.get()[0].codegen().magic_tuple()[2]).split(",")


def spread(scalar: Any, count: int) -> Any:
    empty = ir.Constant(ir.VectorType(scalar.type, count), ir.Undefined)
    first = emitter().insert_element(empty, scalar, I32(0))
    return emitter().shuffle_vector(first, empty, ir.Constant(ir.VectorType(I32, count), None))


def maths(name: str, *vectors: Any, flags: Sequence[str] = ()) -> Any:
    """One of LLVM's own functions of float vectors."""
    kind = vectors[0].type
    signature = ir.FunctionType(kind, [kind] * len(vectors))
    function = _cgutils().get_or_insert_function(
        emitter().module, signature, f"llvm.{name}.v{kind.count}f32"
    )
    return emitter().call(function, vectors, fastmath=flags)


def _operator(instruction: str) -> Callable[[Any, Any], Any]:
    return lambda a, b: type(a)(getattr(emitter(), instruction)(a.value, type(a)(b).value))


class Int:
    def __init__(self, value: Any) -> None:
        self.value: Any = I64(value) if isinstance(value, int) else getattr(value, "value", value)

    __add__ = __radd__ = _operator("add")
    __mul__ = __rmul__ = _operator("mul")
    __sub__, __floordiv__ = _operator("sub"), _operator("sdiv")
    __and__, __rshift__, __lshift__ = _operator("and_"), _operator("ashr"), _operator("shl")

    def __lt__(self, other: "Int | int") -> Any:
        return emitter().icmp_signed("<", self.value, Int(other).value)

    def __gt__(self, other: "Int | int") -> Any:
        return Int(other) < self

    def at_most(self, other: "Int | int") -> "Int":
        return Int(emitter().select(self < other, self.value, Int(other).value))


class Lanes:
    """Sixteen float32. A number stands for sixteen of itself."""

    def __init__(self, value: Any) -> None:
        if isinstance(value, int | float):
            value = ir.Constant(_VECTOR, [float(np.float32(value))] * LANES)
        self.value: Any = getattr(value, "value", value)

    __add__ = __radd__ = _operator("fadd")
    __mul__ = __rmul__ = _operator("fmul")
    __sub__, __truediv__ = _operator("fsub"), _operator("fdiv")

    @classmethod
    def counting(cls) -> "Lanes":
        """From 0."""
        return cls(ir.Constant(_VECTOR, [*map(float, range(LANES))]))

    @classmethod
    def of(cls, number: Int) -> "Lanes":
        return cls(spread(emitter().sitofp(number.value, FLOAT), LANES))

    def __abs__(self) -> "Lanes":
        return Lanes(maths("fabs", self.value))

    def __lt__(self, other: "Lanes | float") -> "Mask":
        return Mask(emitter().fcmp_ordered("<", self.value, Lanes(other).value))

    def __gt__(self, other: "Lanes | float") -> "Mask":
        return Lanes(other) < self

    def times_plus(self, factor: "Lanes | float", term: "Lanes | float") -> "Lanes":
        """Fused where the CPU can, so only for sums that are exact or need not be."""
        return Lanes(maths("fmuladd", self.value, Lanes(factor).value, Lanes(term).value))

    def unzip(self, following: "Lanes") -> tuple["Lanes", "Lanes"]:
        """The even and the odd ones of these thirty-two."""
        picks = (ir.Constant(_WHOLES, [*range(n, 2 * LANES, 2)]) for n in (0, 1))
        even, odd = (Lanes(emitter().shuffle_vector(self.value, following.value, x)) for x in picks)
        return even, odd

    def clamp(self, low: "Lanes | float", high: "Lanes | float") -> "Lanes":
        raised = (self > low).choose(self, low)
        return (raised < high).choose(raised, high)

    def round(self) -> "Lanes":
        """A tie goes to the even number."""
        return Lanes(maths("rint", self.value))

    def root(self) -> "Lanes":
        return Lanes(maths("sqrt", self.value))

    def inverse_root(self) -> "Lanes":
        """To about the last bit, which may differ between machines."""
        root = maths("sqrt", self.value, flags=["fast"])
        return Lanes(emitter().fdiv(Lanes(1).value, root, flags=["fast"]))


class Mask:
    """A truth for each lane."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def choose(self, yes: Lanes | float, no: Lanes | float) -> Lanes:
        return Lanes(emitter().select(self.value, Lanes(yes).value, Lanes(no).value))


Index = Int | int | tuple[Int | int, ...]


class Array:
    """C-contiguous. `array[index]` is the sixteen float32 or int16 that start there, as `Lanes`."""

    def __init__(self, data: Any, element: Any, shape: Sequence[Int]) -> None:
        self.data, self.element, self.shape = data, element, list(shape)
        self.is_whole = isinstance(element, ir.IntType)

    def pointer(self, index: Index, kind: Any, count: int = 1) -> Any:
        """To `count` elements, as one value of another type."""
        context, builder = _tracing.get()
        places, offset = index if isinstance(index, tuple) else (index,), Int(0)
        for axis, (place, length) in enumerate(zip(places, self.shape, strict=True)):
            offset = offset * length + place
            if context.enable_boundscheck:
                for end in (0, count - 1 if axis == len(places) - 1 else 0):
                    _cgutils().do_boundscheck(
                        context, builder, (Int(place) + end).value, length.value
                    )
        return builder.bitcast(builder.gep(self.data, [offset.value]), kind.as_pointer())

    def part(self, index: Int) -> "Array":
        """One place along the first axis."""
        start = self.pointer((index, *[0] * (len(self.shape) - 1)), self.element)
        return Array(start, self.element, self.shape[1:])

    def after(self, *index: Int | int) -> "Array":
        """With the same pitches, from this element on."""
        return Array(self.pointer(index, self.element), self.element, self.shape)

    def flat(self) -> "Array":
        return Array(self.data, self.element, [reduce(mul, self.shape)])

    def transposed(self) -> "Array":
        """For reading one element at a time."""
        return _Transposed(self.data, self.element, self.shape)

    def read(self, index: Index, kind: Any, count: int = 1) -> Any:
        return emitter().load(self.pointer(index, kind, count), align=1)

    def write(self, index: Index, value: Any, count: int = 1) -> None:
        emitter().store(value, self.pointer(index, value.type, count), align=1)

    def integer(self, *index: Int | int) -> Int:
        value = self.read(index, self.element)
        return Int(value if self.element == I64 else emitter().sext(value, I64))

    def repeated(self, *index: Int | int) -> Lanes:
        """One float32, in every lane."""
        return Lanes(spread(self.read(index, FLOAT), LANES))

    def __getitem__(self, index: Index) -> Lanes:
        values = self.read(index, ir.VectorType(self.element, LANES), LANES)
        return Lanes(emitter().sitofp(values, _VECTOR) if self.is_whole else values)

    def __setitem__(self, index: Index, lanes: Lanes | Mask) -> None:
        """A mask takes one uint16. Other values for int16 must be whole, and in range."""
        if isinstance(lanes, Mask):
            self.write(index, emitter().bitcast(lanes.value, I16))
        elif self.is_whole:
            wholes = emitter().fptosi(lanes.value, _WHOLES)
            self.write(index, emitter().trunc(wholes, ir.VectorType(I16, LANES)), LANES)
        else:
            self.write(index, lanes.value, LANES)

    def put_wholes(self, index: Index, lanes: Lanes) -> None:
        """As int32, rounded toward 0."""
        self.write(index, emitter().fptosi(lanes.value, _WHOLES), LANES)

    def mask(self, *index: Int | int) -> Mask:
        return Mask(emitter().bitcast(self.read(index, I16), ir.VectorType(ir.IntType(1), LANES)))


class _Transposed(Array):
    def pointer(self, index: Index, kind: Any, count: int = 1) -> Any:
        assert isinstance(index, tuple) and count == 1
        return super().pointer(index[::-1], kind)


def scratch(rows: Int | int, columns: Int | int, element: Any = FLOAT) -> Array:
    """On the stack, and not cleared."""
    data = emitter().alloca(element, (Int(rows) * columns).value)
    data.align = _LINE_BYTES
    return Array(data, element, [Int(rows), Int(columns)])


class Held:
    """A variable, which LLVM keeps in a register."""

    def __init__(self, value: Any) -> None:
        self._slot = _cgutils().alloca_once(emitter(), value.type)
        self.value = value

    @property
    def value(self) -> Any:
        return emitter().load(self._slot)

    @value.setter
    def value(self, value: Any) -> None:
        emitter().store(value, self._slot)


def steps(stop: Int | int, step: int = 1, start: Int | int = 0) -> Iterator[Int]:
    ends = Int(start).value, Int(stop).value, I64(step)
    with _cgutils().for_range_slice(emitter(), *ends) as (index, _):
        yield Int(index)


def when(condition: Any) -> AbstractContextManager[None]:
    return cast(AbstractContextManager[None], emitter().if_then(condition))


def trace(
    function: Callable[..., None],
    context: Any,
    builder: Any,
    kinds: Sequence[Any],
    values: Sequence[Any],
) -> None:
    """Emit the function's code for numba's arguments."""
    from numba import types

    def argument(kind: Any, value: Any) -> Array | Int | Lanes:
        if isinstance(kind, types.Float):
            return Lanes(spread(context.cast(builder, value, kind, types.float32), LANES))
        if not isinstance(kind, types.Array):
            return Int(context.cast(builder, value, kind, types.int64))
        if kind.layout != "C":
            raise TypeError(f"{function.__name__} takes only C-contiguous arrays")
        array = context.make_array(kind)(context, builder, value)
        shape = map(Int, _cgutils().unpack_tuple(builder, array.shape))
        return Array(array.data, context.get_data_type(kind.dtype), list(shape))

    token = _tracing.set((context, builder))
    try:
        function(*map(argument, kinds, values))
    finally:
        _tracing.reset(token)
