"""Functions for vector code that give the same bits on every machine, as a library's would not."""

from collections.abc import Iterable
from functools import reduce
from operator import add

from llvmlite import ir

from bayesinr.kernels.lanes import I32, LANES, Lanes, current_builder

_SQUARINGS = 8
EXPONENTIAL_POWER = 2**_SQUARINGS


def total(terms: Iterable[Lanes]) -> Lanes:
    """Return the sum of the terms, added in order."""
    return reduce(add, terms)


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
