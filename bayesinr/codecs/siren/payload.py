"""The fields of a `siren` payload. The `info` command imports this module, so it needs no numpy.

A payload names one of its prior's *rates*, which are sets of means and deviations for the weights.
It then holds the coded weights of every tile's SIREN, row by row. A tile's length is counted in
*blocks* of two bytes. `docs/format.md` specifies the layout.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from bayesinr.bitstream.container import Container
from bayesinr.bitstream.fields import Cursor, varint
from bayesinr.codecs.description import Description, layer_bits
from bayesinr.errors import damaged

BLOCK_BYTES = 2
_STATE_BITS_BY_CODER = (0, 12, 14, 16, 18)

# The first byte holds the rate in its low four bits, then the coder in three, and then a flag.
_RATE_MASK = 0b1111
_CODER_SHIFT = 4
_CODER_MASK = 0b111
_HAS_COUNTS = 0b1000_0000


class SirenPayload(NamedTuple):
    """A payload's fields."""

    rate: int  # The number of the prior's rate.
    state_bits: int  # The length of the trellis's state, or 0 if each block names one candidate.
    counts: bytes  # Each tile's count of blocks, coded. It is empty if there is only one tile.
    blocks: bytes  # All the tiles' blocks, end to end.

    def pack(self) -> bytes:
        """Return the payload's bytes."""
        coder = _STATE_BITS_BY_CODER.index(self.state_bits)
        first_byte = self.rate | coder << _CODER_SHIFT
        if not self.counts:
            return bytes([first_byte]) + self.blocks
        framed_counts = varint(len(self.counts)) + self.counts
        return bytes([first_byte | _HAS_COUNTS]) + framed_counts + self.blocks

    @classmethod
    def unpack(cls, payload: bytes) -> "SirenPayload":
        """Return the fields of a payload's bytes, or raise a `FormatError`."""
        cursor = Cursor(payload)
        (first_byte,) = cursor.take(1)
        coder = (first_byte >> _CODER_SHIFT) & _CODER_MASK
        if coder >= len(_STATE_BITS_BY_CODER):
            raise damaged("it names an unknown trellis")
        counts = cursor.take(cursor.varint()) if first_byte & _HAS_COUNTS else b""
        blocks = cursor.rest()
        if len(blocks) % BLOCK_BYTES:
            raise damaged("it ends inside a block")
        return cls(first_byte & _RATE_MASK, _STATE_BITS_BY_CODER[coder], counts, blocks)

    def check_rate(self, prior: Any) -> None:
        """Raise a `FormatError` if the prior has no rate of this payload's number."""
        if self.rate >= len(prior.tensors["kl_shares"]):
            raise damaged("it names a rate that its prior lacks")


def describe(container: Container, load_prior: Callable[[], Any]) -> Description:
    """Return a payload's settings, the bytes of its parts, and the bits of each layer's weights."""
    payload = SirenPayload.unpack(container.payload)
    prior = load_prior()
    payload.check_rate(prior)
    kl_shares = prior.tensors["kl_shares"][payload.rate]
    return Description(
        facts={"rate_index": payload.rate, "trellis_state_bits": payload.state_bits or None},
        sizes={"weights": len(payload.blocks), "block_counts": len(payload.counts)},
        posterior_bits=layer_bits(prior.network.shape, kl_shares, 8 * len(payload.blocks)),
    )
