"""The fields of each kind of prior's payload. A block is two bytes: a candidate's index."""

from typing import NamedTuple

from bayesinr.container import Cursor, varint
from bayesinr.errors import damaged

BLOCK_BYTES = 2
TRELLIS_STATES = (1, 8, 32, 256, 1024)
_STEP_BITS = 11


class PhotoPayload(NamedTuple):
    step_index: int
    states: int
    blocks: bytes  # The SIREN's weights.
    latents: bytes

    def pack(self) -> bytes:
        word = TRELLIS_STATES.index(self.states) << _STEP_BITS | self.step_index
        count = varint(len(self.blocks) // BLOCK_BYTES)
        return word.to_bytes(2, "little") + count + self.blocks + self.latents

    @classmethod
    def unpack(cls, payload: bytes) -> "PhotoPayload":
        cursor = Cursor(payload)
        trellis, step_index = divmod(int.from_bytes(cursor.take(2), "little"), 1 << _STEP_BITS)
        if trellis >= len(TRELLIS_STATES):
            raise damaged("it names an unknown trellis")
        blocks = cursor.take(cursor.varint() * BLOCK_BYTES)
        return cls(step_index, TRELLIS_STATES[trellis], blocks, cursor.rest())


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
