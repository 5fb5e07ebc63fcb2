"""The fields of a `siren` payload."""

from typing import NamedTuple

from bayesinr.codecs.interface import Description
from bayesinr.errors import damaged
from bayesinr.format.container import Cursor, varint

BLOCK_BYTES = 2


class SirenPayload(NamedTuple):
    rate: int  # Which of the prior's rates.
    counts: bytes  # Of each tile's blocks. A lone tile has none: every block is its own.
    blocks: bytes

    def pack(self) -> bytes:
        counts = varint(len(self.counts)) + self.counts if self.counts else b""
        return bytes([self.rate | 128 * bool(counts)]) + counts + self.blocks

    @classmethod
    def unpack(cls, payload: bytes) -> "SirenPayload":
        cursor = Cursor(payload)
        has_counts, rate = divmod(cursor.take(1)[0], 128)
        counts = cursor.take(cursor.varint()) if has_counts else b""
        blocks = cursor.rest()
        if len(blocks) % BLOCK_BYTES:
            raise damaged("it ends inside a block")
        return cls(rate, counts, blocks)


def describe(payload: bytes) -> Description:
    rate, counts, blocks = SirenPayload.unpack(payload)
    return Description({"rate_index": rate}, {"weights": len(blocks), "block_counts": len(counts)})
