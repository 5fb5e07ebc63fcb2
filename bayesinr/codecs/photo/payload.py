"""The fields of a `photo` payload."""

from collections.abc import Callable
from typing import NamedTuple

from bayesinr.codecs.interface import Description
from bayesinr.errors import damaged
from bayesinr.format.container import Container, Cursor, varint

TRELLIS_STATES = (1, 8, 32, 256, 1024)
_BLOCK_BYTES = 2
_STEP_BITS = 11


class PhotoPayload(NamedTuple):
    step_index: int
    states: int
    blocks: bytes  # The SIREN's weights.
    latents: bytes

    def pack(self) -> bytes:
        word = TRELLIS_STATES.index(self.states) << _STEP_BITS | self.step_index
        count = varint(len(self.blocks) // _BLOCK_BYTES)
        return word.to_bytes(2, "little") + count + self.blocks + self.latents

    @classmethod
    def unpack(cls, payload: bytes) -> "PhotoPayload":
        cursor = Cursor(payload)
        trellis, step_index = divmod(int.from_bytes(cursor.take(2), "little"), 1 << _STEP_BITS)
        if trellis >= len(TRELLIS_STATES):
            raise damaged("it names an unknown trellis")
        blocks = cursor.take(cursor.varint() * _BLOCK_BYTES)
        return cls(step_index, TRELLIS_STATES[trellis], blocks, cursor.rest())


def describe(container: Container, load: Callable[[], object]) -> Description:
    step_index, states, blocks, latents = PhotoPayload.unpack(container.payload)
    facts = {"step_index": step_index, "trellis_states": states}
    return Description(facts, {"weights": len(blocks), "latents": len(latents)})
