"""The parts of a `bayes` payload, and how they are packed into its bytes.

A payload starts with range-coded fields: the noise index, the length of the trellis's state, the
size of the SIREN's message, and the side information, which chooses the prior of the field's
weights. Then come the SIREN's message and the field's, with no padding between them. A *message* is
the string of bits that names one sample from a posterior, as a path through a trellis.
"""

from typing import NamedTuple

import numpy as np

from bayesinr.bitstream.container import Container
from bayesinr.codecs.bayes.coarse_field import CoarseField
from bayesinr.codecs.bayes.field_prior import FieldPrior
from bayesinr.codecs.bayes.noise import NOISE_INDEX_BITS
from bayesinr.codecs.bayes.side_information import SideInformation
from bayesinr.codecs.bayes.tiles import grid_of
from bayesinr.entropy.message import STATE_BITS
from bayesinr.entropy.range_coder import RangeCoder
from bayesinr.errors import damaged

SIREN_STATE_BITS = 16  # The format fixes the length of the state of the SIREN's trellis.
_STATE_CHOICE_BITS = 4  # The field's is one of `STATE_BITS`, and its index there has this width.


def no_bits() -> np.ndarray:
    """Return an empty message. As the SIREN's, it leaves every weight at its prior's mean."""
    return np.zeros(0, np.uint8)


class Contents(NamedTuple):
    """Everything that a payload holds. Its bits are uint8 arrays, with one bit in each element."""

    side: SideInformation
    state_bits: int  # The length of the state of the field's trellis.
    siren_bits: np.ndarray  # They make a whole number of bytes.
    field_bits: np.ndarray  # They run to the end of the payload.

    def bits_before_field(self, prior: FieldPrior) -> np.ndarray:
        """Return all the payload's bits that come before the field's. This runs the range coder."""
        coder = RangeCoder()
        coder.bits(self.side.noise_index, NOISE_INDEX_BITS)
        coder.bits(STATE_BITS.index(self.state_bits), _STATE_CHOICE_BITS)
        coder.number(len(self.siren_bits) // 8, 0)
        self.side.code(coder, prior)
        return np.append(coder.written_bits(), self.siren_bits)

    def pack(self, prior: FieldPrior) -> bytes:
        """Return the payload. The field's bits must bring it to a whole number of bytes."""
        return np.packbits(np.append(self.bits_before_field(prior), self.field_bits)).tobytes()

    @classmethod
    def unpack(cls, container: Container, prior: FieldPrior) -> "Contents":
        """Return the contents of a file's payload, or raise the error of a damaged file."""
        # A range coder that is reading ignores the value that it is passed, so that is 0 here.
        coder = RangeCoder(container.payload)
        noise_index = coder.bits(0, NOISE_INDEX_BITS)
        state_choice = coder.bits(0, _STATE_CHOICE_BITS)
        if state_choice >= len(STATE_BITS):
            raise damaged("it names an unknown trellis")
        siren_length = 8 * coder.number(0, 0)

        tile = prior.network.tile
        grid = grid_of(container.size, tile)
        coarse = CoarseField(grid, tile, planes=3 if container.has_colour else 1)
        side = SideInformation.blank(noise_index, grid, coarse)
        side.code(coder, prior)

        messages = coder.bits_after()
        if siren_length > len(messages):
            raise damaged("it ends too soon")
        return cls(side, STATE_BITS[state_choice], messages[:siren_length], messages[siren_length:])
