"""Rounding float32 lanes to int16 activations in few instructions, for vector code.

Adding 1.5 * 2**23 to a small float32 leaves it no binary places, so the addition itself rounds it,
and a tie goes to the even number. The sum's bits, read as an int32, are then a constant plus that
whole number. Adding and clamping go on in integers, and the low 16 bits are the int16.

A value of 2**22 or more is not rounded rightly, but it keeps its sign and stays at least that
large. Any clamp to an int16 therefore gives the right result.
"""

from typing import Any

import numpy as np
from llvmlite import ir

from bayesinr.kernels.lanes import I16, I32, LANES, Array, Index, Lanes, current_builder

_SHIFT = 1.5 * 2**23
_SHIFT_BITS = int(np.float32(_SHIFT).view(np.int32))  # Its low 16 bits are zeros.
_INT32_VECTOR = ir.VectorType(I32, LANES)


class Rounded:
    """Sixteen whole numbers of the compiled code, on their way into an int16 array."""

    def __init__(self, bits: Any) -> None:
        """Wrap an LLVM vector of int32, each of which is `_SHIFT_BITS` plus its number."""
        self._bits = bits

    @classmethod
    def of(cls, lanes: Lanes) -> "Rounded":
        """Return the whole numbers nearest to some finite values."""
        return cls(current_builder().bitcast((lanes + _SHIFT).value, _INT32_VECTOR))

    def __add__(self, whole_numbers: Lanes) -> "Rounded":
        """Return the sums with some whole numbers, which must be smaller than 2**21."""
        builder = current_builder()
        return Rounded(builder.add(self._bits, builder.fptosi(whole_numbers.value, _INT32_VECTOR)))

    def store(self, array: Array, index: Index, low: int, high: int) -> None:
        """Store the numbers in an int16 array from `index`, each held between `low` and `high`."""
        builder = current_builder()
        bits = self._bits
        for is_within, bound in ((">", low), ("<", high)):
            bounds = ir.Constant(_INT32_VECTOR, [_SHIFT_BITS + bound] * LANES)
            bits = builder.select(builder.icmp_signed(is_within, bits, bounds), bits, bounds)
        array.write(index, builder.trunc(bits, ir.VectorType(I16, LANES)), LANES)
