"""Vector code on whole numbers, for entropy coders. It is traced, as `lanes` explains.

Every operation is one of LLVM's generic ones and is exact, so all CPUs get the same results.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir

from bayesinr.kernels.lanes import (
    FLOAT,
    I16,
    I32,
    I64,
    LANES,
    Array,
    Int,
    Lanes,
    Mask,
    broadcast,
    call_intrinsic,
    current_builder,
)

_I8 = ir.IntType(8)
_VECTOR = ir.VectorType(I32, LANES)
_FLOAT_VECTOR = ir.VectorType(FLOAT, LANES)
_FLOAT_BIAS = 127
_MANTISSA_BITS = 23
# `expand` and `compress_reversed` move half a vector of uint16 at a time. That is sixteen bytes,
# which most CPUs shuffle in one step.
_HALF = LANES // 2
_BYTES = ir.VectorType(_I8, 2 * _HALF)


def _operator(instruction: str) -> Callable[["Words", Any], "Words"]:
    """Return a method for a binary operator, which emits this LLVM instruction."""

    def method(self: "Words", other: Any) -> "Words":
        """Return the instruction's result, after converting `other` to `Words`."""
        return Words(getattr(current_builder(), instruction)(self.value, Words(other).value))

    return method


class Words:
    """Sixteen uint32 of the compiled code. They wrap, and may be shifted by 0 to 31 bits."""

    def __init__(self, value: Any) -> None:
        """Wrap an LLVM vector, the value of `Words` or a `Variable`, or a number for every lane."""
        if isinstance(value, int):
            value = ir.Constant(_VECTOR, [value] * LANES)
        elif isinstance(value, Int):
            value = broadcast(current_builder().trunc(value.value, I32), LANES)
        # `Words` and a `Variable` keep their LLVM vector in `value`. A bare vector lacks that.
        self.value: Any = getattr(value, "value", value)

    __add__ = _operator("add")
    __sub__ = _operator("sub")
    __mul__ = _operator("mul")
    __and__ = _operator("and_")
    __or__ = _operator("or_")
    __lshift__ = _operator("shl")
    __rshift__ = _operator("lshr")

    @classmethod
    def read(cls, array: Array, index: Int | int) -> "Words":
        """Return the sixteen elements from `index` of a flat array of 32-bit integers."""
        return cls(array.read(index, _VECTOR, LANES))

    @classmethod
    def of(cls, numbers: Sequence[Any]) -> "Words":
        """Return sixteen LLVM int32, one in each lane."""
        builder = current_builder()
        vector = ir.Constant(_VECTOR, ir.Undefined)
        for lane, number in enumerate(numbers):
            vector = builder.insert_element(vector, number, I32(lane))
        return cls(vector)

    @classmethod
    def truncated(cls, lanes: Lanes) -> "Words":
        """Return floats from 0 to below 2**31, rounded toward 0."""
        return cls(current_builder().fptosi(lanes.value, _VECTOR))

    @classmethod
    def logarithm(cls, lanes: Lanes, bits: int) -> "Words":
        """Return the exponents of positive floats, with the first `bits` of their mantissas after.

        That is about `2**bits * log2(lanes)`. It wraps for a number below 1.
        """
        float_bits = cls(current_builder().bitcast(lanes.value, _VECTOR))
        return (float_bits >> (_MANTISSA_BITS - bits)) - (_FLOAT_BIAS << bits)

    def write(self, array: Array, index: Int | int) -> None:
        """Store them from `index` of a flat array of 32-bit integers."""
        array.write(index, self.value, LANES)

    def as_floats(self) -> Lanes:
        """Return the nearest floats to numbers that are below 2**31."""
        return Lanes(current_builder().sitofp(self.value, _FLOAT_VECTOR))

    def divided_by(self, divisors: "Words") -> "Words":
        """Return the whole quotients, which must be below 2**17. No CPU divides whole vectors."""
        # The estimate is rounded three times: as the dividend becomes a float, in the division and
        # in the product. Each moves it by at most one part in 2**24, so the factor here keeps it
        # below the true quotient. Below 2**17, all four effects come to less than 1. So once it is
        # truncated, the estimate is right or is 1 too small, and the remainder tells which.
        dividends = Lanes(current_builder().uitofp(self.value, _FLOAT_VECTOR))
        estimates = Words.truncated(dividends * (Lanes(1 - 2**-21) / divisors.as_floats()))
        remainders = self - estimates * divisors
        return where(remainders < divisors, estimates, estimates + 1)

    def __lt__(self, other: "Words | Int | int") -> Mask:
        """Return which lanes are the smaller."""
        return Mask(current_builder().icmp_unsigned("<", self.value, Words(other).value))

    def __gt__(self, other: "Words | Int | int") -> Mask:
        """Return which lanes are the larger."""
        return Words(other) < self

    def at_most(self, other: "Words | Int | int") -> "Words":
        """Return the smaller of the two in each lane."""
        return where(self < other, self, other)

    def at_least(self, other: "Words | Int | int") -> "Words":
        """Return the larger of the two in each lane."""
        return where(self > other, self, other)

    def low_bits(self, count: "Words | int") -> "Words":
        """Return the lowest `count` bits of each lane."""
        return self & ((Words(1) << count) - 1)


def where(mask: Mask, yes: Words | Int | int, no: Words | Int | int) -> Words:
    """Return `yes` in the lanes that are true, and `no` in the others."""
    return Words(current_builder().select(mask.value, Words(yes).value, Words(no).value))


def store_integer(array: Array, index: Int | int, number: Int) -> None:
    """Store one element of a flat array of integers."""
    array.write(index, current_builder().trunc(number.value, array.element))


def first_lanes(count: Int) -> Mask:
    """Return a mask that is true in the first `count` lanes. `count` must not be negative."""
    return Words(ir.Constant(_VECTOR, list(range(LANES)))) < count


def count_true(mask: Mask) -> Int:
    """Return how many of a mask's lanes are true."""
    builder = current_builder()
    bits = builder.bitcast(mask.value, ir.IntType(mask.value.type.count))
    return Int(builder.ctpop(builder.zext(bits, I64)))


def count_at_most(array: Array, index: Int, count: int, limit: Any) -> Int:
    """Return how many of the `count` uint16 from `index` are at most the LLVM uint16 `limit`."""
    elements = array.read(index, ir.VectorType(I16, count), count)
    return count_true(
        Mask(current_builder().icmp_unsigned("<=", elements, broadcast(limit, count)))
    )


def expand(array: Array, index: Int, mask: Mask) -> Words:
    """Return the uint16 from `index` on, one in each true lane in turn. The others are arbitrary.

    A decoder hands its stream's next words to the states that need one in this way. It reads up to
    sixteen elements, however few lanes are true.
    """
    builder = current_builder()
    halves = []
    for half_mask in _halves(mask.value):
        packed = array.read(index, _BYTES, _HALF)
        halves.append(_shuffled(packed, "expand", _expanding_orders(), half_mask))
        index += count_true(Mask(half_mask))
    joined = builder.shuffle_vector(halves[0], halves[1], _places(range(LANES)))
    return Words(builder.zext(joined, _VECTOR))


def compress_reversed(array: Array, index: Int, words: Words, mask: Mask) -> None:
    """Store the low 16 bits of the true lanes from `index` on, with the last such lane first.

    An encoder writes its stream backwards in this way, for `expand` to read once it is reversed. It
    overwrites up to sixteen elements, however few lanes are true.
    """
    builder = current_builder()
    narrow = builder.trunc(words.value, ir.VectorType(I16, LANES))
    for half, half_mask in reversed(list(zip(_halves(narrow), _halves(mask.value), strict=True))):
        unpacked = builder.bitcast(half, _BYTES)
        array.write(index, _shuffled(unpacked, "compress", _compressing_orders(), half_mask), _HALF)
        index += count_true(Mask(half_mask))


def _places(numbers: range) -> Any:
    """Return the LLVM constant that makes a shuffle take the elements at these places."""
    return ir.Constant(ir.VectorType(I32, len(numbers)), list(numbers))


def _halves(vector: Any) -> list[Any]:
    """Return the first and the second half of an LLVM vector of sixteen elements."""
    shuffle = current_builder().shuffle_vector
    return [shuffle(vector, vector, _places(range(start, start + _HALF))) for start in (0, _HALF)]


def _true_lanes() -> np.ndarray:
    """Return which of eight lanes are true, for each byte as a mask."""
    return np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1, bitorder="little")


def _expanding_orders() -> np.ndarray:
    """Return, for each mask of eight lanes, how many true lanes come before each lane."""
    return _true_lanes().cumsum(1) - _true_lanes()


def _compressing_orders() -> np.ndarray:
    """Return, for each mask of eight lanes, its true lanes from the last, and then the others."""
    false_then_true = np.argsort(_true_lanes(), axis=1, kind="stable")
    return false_then_true[:, ::-1]


def _shuffled(vector: Any, name: str, orders: np.ndarray, half_mask: Any) -> Any:
    """Return sixteen bytes as eight uint16, in the order that a table has for a mask.

    `orders` is (256 masks, 8), and has which uint16 of `vector` each lane of the result takes. It
    becomes a constant of the compiled code, stored once under this `name`. LLVM recognises the loop
    below as a shuffle of bytes, where the CPU has one.
    """
    builder = current_builder()
    name = f"orders.{name}"
    if name not in builder.module.globals:
        byte_orders = 2 * orders[:, :, None].astype(int) + [0, 1]  # Each uint16 is two bytes.
        content = bytearray(byte_orders.astype(np.uint8).tobytes())
        table = ir.GlobalVariable(builder.module, ir.ArrayType(_I8, len(content)), name)
        table.initializer = ir.Constant(table.value_type, content)
        table.global_constant = True
        table.linkage = "internal"
    rows = builder.bitcast(builder.module.globals[name], _BYTES.as_pointer())
    row = builder.zext(builder.bitcast(half_mask, _I8), I64)
    order = builder.load(builder.gep(rows, [row]), align=1)
    result = ir.Constant(_BYTES, ir.Undefined)
    for place in map(I32, range(_BYTES.count)):
        byte = builder.extract_element(vector, builder.extract_element(order, place))
        result = builder.insert_element(result, byte, place)
    # The fence emits nothing. Without it, LLVM merges two such patterns and recognises neither.
    fenced = call_intrinsic("arithmetic.fence", builder.bitcast(result, ir.VectorType(FLOAT, 4)))
    return builder.bitcast(fenced, ir.VectorType(I16, _HALF))
