"""A `bayes` payload: range-coded side information, then the bits of the SIREN and of the field."""

from typing import NamedTuple

import numpy as np

from bayesinr.bitstream.container import Container
from bayesinr.codecs.bayes.coarse import Coarse
from bayesinr.codecs.bayes.field import Field
from bayesinr.codecs.bayes.layout import NOISE_INDEX_BITS
from bayesinr.codecs.bayes.side import Side
from bayesinr.codecs.bayes.tiles import grid_of
from bayesinr.entropy.message import STATE_BITS
from bayesinr.entropy.range_coder import RangeCoder
from bayesinr.errors import damaged

SIREN_STATE_BITS = 16
_STATE_FIELD_BITS = 4


class Contents(NamedTuple):
    side: Side
    state_bits: int
    siren: np.ndarray  # A stream of whole bytes.
    field: np.ndarray

    def opening(self, prior: Field) -> np.ndarray:
        """All the bits before the field's."""
        coder = RangeCoder()
        coder.bits(self.side.noise_index, NOISE_INDEX_BITS)
        coder.bits(STATE_BITS.index(self.state_bits), _STATE_FIELD_BITS)
        coder.number(len(self.siren) // 8, 0)
        self.side.code(coder, prior)
        return np.append(coder.written_bits(), self.siren)

    def pack(self, prior: Field) -> bytes:
        return np.packbits(np.append(self.opening(prior), self.field)).tobytes()

    @classmethod
    def unpack(cls, container: Container, prior: Field) -> "Contents":
        coder, tile = RangeCoder(container.payload), prior.network.tile
        noise_index, length = coder.bits(0, NOISE_INDEX_BITS), coder.bits(0, _STATE_FIELD_BITS)
        if length >= len(STATE_BITS):
            raise damaged("it names an unknown trellis")
        siren_bits, grid = 8 * coder.number(0, 0), grid_of(container.size, tile)
        side = Side.blank(noise_index, grid, Coarse(grid, tile, 3 if container.has_colour else 1))
        side.code(coder, prior)
        rest = coder.bits_after()
        if siren_bits > len(rest):
            raise damaged("it ends too soon")
        return cls(side, STATE_BITS[length], rest[:siren_bits], rest[siren_bits:])
