"""Cutting a frame into strips, which are coded apart, and so side by side.

A strip has all the components of some *units*. A unit is usually one row of MCUs, which are the
groups of 8×8 blocks that cover the same pixels in every component.
"""

from collections.abc import Sequence

from bayesinr.bitstream.coefficients import Component, block_count, cut_units, unit_count
from bayesinr.kernels.lanes import LANES

_STRIP_BLOCKS = 2**16  # A strip has about so many blocks. Each new one costs about 200 bytes.


def usual_strip_units(components: Sequence[Component]) -> int:
    """Return the height in units that an encoder gives its strips.

    Sixteen rows of blocks are coded side by side, so it is rounded up to a multiple of that.
    """
    strip_count = -(-block_count(components) // _STRIP_BLOCKS)
    return LANES * -(-unit_count(components) // (strip_count * LANES))


def strips_of(components: Sequence[Component], strip_units: int) -> list[list[Component]]:
    """Return each strip's components, which are views of the frame's."""
    return [
        cut_units(components, start, start + strip_units)
        for start in range(0, unit_count(components), strip_units)
    ]
