"""Functions for vector code that give the same bits on every machine, as a library's would not."""

from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from operator import add

from llvmlite import ir

from bayesinr.kernels.lanes import I32, LANES, Lanes, current_builder

_SQUARINGS = 8
EXPONENTIAL_POWER = 2**_SQUARINGS


def total(terms: Iterable[Lanes]) -> Lanes:
    """Return the sum of the terms, added in order."""
    return reduce(add, terms)


def by_halves(values: Sequence[Lanes], combine: Callable[[Lanes, Lanes], Lanes] = add) -> Lanes:
    """Return the sum of a power of two of values, by adding the second half to the first again."""
    while len(values) > 1:
        half = len(values) // 2
        values = list(map(combine, values[:half], values[half:]))
    return values[0]


def transposed(rows: Sequence[Lanes]) -> list[Lanes]:
    """Return the columns of a square of sixteen rows."""
    result = list(rows)
    for _ in range(LANES.bit_length() - 1):
        pairs = [result[row].unzip(result[row + 1]) for row in range(0, LANES, 2)]
        result = [even for even, _ in pairs] + [odd for _, odd in pairs]
    return result


def exponential(x: Lanes) -> Lanes:
    """Return `(1 + x / 256) ** 256`, which is near `exp(x)` for x within 20 of 0."""
    power = x * (1 / EXPONENTIAL_POWER) + 1
    for _ in range(_SQUARINGS):
        power = power * power
    return power


def logarithm(x: Lanes) -> Lanes:
    """Return about `log2(x) / 2` for a positive x, by reading its bits as an integer."""
    builder = current_builder()
    bits = builder.bitcast(x.value, ir.VectorType(I32, LANES))
    return Lanes(builder.sitofp(bits, x.value.type)) * 2.0**-24 - 63.5


def shifted(lanes: Lanes, first: Lanes) -> Lanes:
    """Return the values moved up by one lane, with the first lane of `first` below them."""
    order = ir.Constant(ir.VectorType(I32, LANES), [LANES, *range(LANES - 1)])
    return Lanes(current_builder().shuffle_vector(lanes.value, first.value, order))
