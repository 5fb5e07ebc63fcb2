"""The fields of a `siren` payload."""

from collections.abc import Callable
from typing import Any, NamedTuple

from bayesinr.bitstream.container import Container
from bayesinr.bitstream.fields import Cursor, varint
from bayesinr.codecs.description import Description, layer_bits
from bayesinr.errors import damaged

BLOCK_BYTES = 2
_STATE_BITS = (0, 12, 14, 16, 18)


class SirenPayload(NamedTuple):
    rate: int  # Which of the prior's rates.
    state_bits: int  # Of its trellis. 0 for blocks that are each one of 2**16 candidates.
    counts: bytes  # Of each tile's blocks. A lone tile has none: every block is its own.
    blocks: bytes

    def pack(self) -> bytes:
        counts = varint(len(self.counts)) + self.counts if self.counts else b""
        first = self.rate | _STATE_BITS.index(self.state_bits) << 4 | 128 * bool(counts)
        return bytes([first]) + counts + self.blocks

    @classmethod
    def unpack(cls, payload: bytes) -> "SirenPayload":
        cursor = Cursor(payload)
        (first,) = cursor.take(1)
        if (coder := first >> 4 & 7) >= len(_STATE_BITS):
            raise damaged("it names an unknown trellis")
        counts = cursor.take(cursor.varint()) if first & 128 else b""
        blocks = cursor.rest()
        if len(blocks) % BLOCK_BYTES:
            raise damaged("it ends inside a block")
        return cls(first & 15, _STATE_BITS[coder], counts, blocks)


def describe(container: Container, load: Callable[[], object]) -> Description:
    rate, state_bits, counts, blocks = SirenPayload.unpack(container.payload)
    sizes = {"weights": len(blocks), "block_counts": len(counts)}
    prior: Any = load()
    if rate >= len(shares := prior.tensors["kl_shares"]):
        raise damaged("it names a rate that its prior lacks")
    bits = layer_bits(prior.network.shape, shares[rate], 8 * len(blocks))
    return Description({"rate_index": rate, "trellis_state_bits": state_bits or None}, sizes, bits)
