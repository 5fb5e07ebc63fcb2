"""Adaptive binary contexts, through which the linear filter and two-colour pictures code bits.

A *context* is a pair of int32: the probability that its next bit is a 1, and the number of bits
that it has seen. It learns quickly at first, and then ever more slowly, down to a floor.
"""

import numpy as np

from bayesinr.entropy.range_coder import code_bit
from bayesinr.entropy.symbols import CERTAIN
from bayesinr.kernels.jit import part

PROBABILITY, COUNT = range(2)  # The entries of a context.
_FINE_BITS = 8  # A probability is held with this many more bits than it is used with.
_FINE_CERTAIN = CERTAIN << _FINE_BITS
_LEAST_PROBABILITY = 2  # It is out of `CERTAIN`, so no bit costs more than 15.


def new_contexts(*shape: int) -> np.ndarray:
    """Return an array of contexts, as (*shape, 2), that have even odds and have seen nothing."""
    return np.tile(np.array([_FINE_CERTAIN // 2, 0], np.int32), (*shape, 1))


@part
def adapt(context: np.ndarray, bit: bool, most_count: int) -> None:
    """Move a context's probability towards a bit, by about one part in its count.

    The count stops at `most_count`, so that the context can still follow a change.
    """
    context[COUNT] = min(context[COUNT] + 1, most_count)
    error = _FINE_CERTAIN * bit - context[PROBABILITY]
    context[PROBABILITY] += 2 * error // (2 * context[COUNT] + 1)


@part
def code_in_context(
    registers: np.ndarray, data: np.ndarray, context: np.ndarray, bit: bool, most_count: int
) -> bool:
    """Write or read a bit by a context's probability, adapt the context, and return the bit."""
    probability = max(context[PROBABILITY] >> _FINE_BITS, _LEAST_PROBABILITY)
    probability = min(probability, CERTAIN - _LEAST_PROBABILITY)
    bit = code_bit(registers, data, bit, probability)
    adapt(context, bit, most_count)
    return bit
