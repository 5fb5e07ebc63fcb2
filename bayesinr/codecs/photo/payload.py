"""The fields of a `photo` payload."""

from collections.abc import Callable
from typing import Any, NamedTuple

from bayesinr.bitstream.container import Container
from bayesinr.bitstream.fields import Cursor, varint
from bayesinr.codecs.interface import Description, Referred, layer_bits
from bayesinr.errors import damaged

TRELLIS_STATES = (1, 8, 32, 256, 1024)
_BLOCK_BYTES = 2
_REFERS = 5  # In the trellis's place: a byte follows, with the trellis and what is referred to.
_STEP_BITS, _TRELLIS_BITS, _GAIN_BITS = 11, 3, 5
_HAS_MAP, _HAS_TEXTURE = 1 << 14, 1 << 15
MOST_GAIN = (1 << _GAIN_BITS) - 1


class PhotoPayload(NamedTuple):
    step_index: int
    states: int
    blocks: bytes  # The SIREN's weights.
    latents: bytes  # After the step map, and before the texture's ceilings.
    has_map: bool = False
    gains: tuple[int, ...] = ()  # Of the texture, if it has any.
    referred: Referred = Referred.NOTHING

    def pack(self) -> bytes:
        trellis = TRELLIS_STATES.index(self.states)
        word = (_REFERS if self.referred else trellis) << _STEP_BITS | self.step_index
        word |= _HAS_MAP * self.has_map | _HAS_TEXTURE * bool(self.gains)
        gains = sum(x << _GAIN_BITS * n for n, x in enumerate(self.gains)).to_bytes(2, "little")
        head = word.to_bytes(2, "little")
        head += bytes([self.referred << _TRELLIS_BITS | trellis]) * bool(self.referred)
        head += gains * bool(self.gains)
        return head + varint(len(self.blocks) // _BLOCK_BYTES) + self.blocks + self.latents

    @classmethod
    def unpack(cls, payload: bytes) -> "PhotoPayload":
        cursor = Cursor(payload)
        word = int.from_bytes(cursor.take(2), "little")
        trellis, step_index = divmod(word % (1 << _STEP_BITS + _TRELLIS_BITS), 1 << _STEP_BITS)
        referred = 0
        if trellis == _REFERS:
            referred, trellis = divmod(cursor.take(1)[0], 1 << _TRELLIS_BITS)
        if trellis >= len(TRELLIS_STATES) or referred >= len(Referred):
            raise damaged("it names an unknown trellis or reference")
        gains: tuple[int, ...] = ()
        if word & _HAS_TEXTURE:
            packed = int.from_bytes(cursor.take(2), "little")
            gains = tuple(packed >> _GAIN_BITS * n & MOST_GAIN for n in range(3))
        blocks, has_map = cursor.take(cursor.varint() * _BLOCK_BYTES), bool(word & _HAS_MAP)
        states, latents = TRELLIS_STATES[trellis], cursor.rest()
        return cls(step_index, states, blocks, latents, has_map, gains, Referred(referred))


def describe(container: Container, load: Callable[[], object]) -> Description:
    payload = PhotoPayload.unpack(container.payload)
    facts = {"step_index": payload.step_index, "trellis_states": payload.states}
    facts |= {"step_map": payload.has_map, "texture": bool(payload.gains)}
    if payload.has_map:
        from bayesinr.codecs.photo.side_information import code_map
        from bayesinr.codecs.photo.step_map import FLAT
        from bayesinr.entropy.range_coder import RangeCoder

        step_map = code_map(RangeCoder(payload.latents), container.size, FLAT)
        facts["coarsest_step_index"] = payload.step_index + step_map.coarsest_indices
    bits: dict[str, float] = {}
    if payload.blocks:
        from bayesinr.codecs.photo.architecture import siren_shape

        prior: Any = load()
        bits = layer_bits(
            siren_shape(prior.network), prior.tensors["kl_shares"], 8 * len(payload.blocks)
        )
    return Description(
        facts, {"weights": len(payload.blocks), "latents": len(payload.latents)}, bits
    )
