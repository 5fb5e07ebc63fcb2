"""The fields of a photo payload, and what `info` says of them.

In order, a payload has:

1. A little-endian word of 16 bits: the step index, the number of the trellis, and two flags.
2. If it is predicted from an earlier picture, a byte with the trellis and which picture that is.
3. If it has texture, a word with three gains.
4. The count of the 16-bit blocks that code the SIREN's weights, and those blocks.
5. The range coder's stream, to its end.

This module imports no numpy, so that a file is described quickly.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from bayesinr.bitstream.container import Container
from bayesinr.bitstream.fields import Cursor, varint
from bayesinr.codecs.description import Description, Referred, layer_bits
from bayesinr.errors import damaged

TRELLIS_STATES = (1, 8, 32, 256, 1024)  # A payload stores an index into these.
_HAS_REFERENCE = 5  # In place of that index, this says that the further byte follows.
_STEP_BITS = 11
_TRELLIS_BITS = 3
_HAS_MAP = 1 << 14
_HAS_TEXTURE = 1 << 15
_GAIN_COUNT = 3
_GAIN_BITS = 5
MOST_GAIN = (1 << _GAIN_BITS) - 1
_BLOCK_BYTES = 2


class PhotoPayload(NamedTuple):
    """A payload's fields."""

    step_index: int  # The logarithm of the quantiser's step.
    states: int  # Of the quantiser's trellis.
    blocks: bytes  # The SIREN's weights. With none, they are the prior's mean.
    latents: bytes  # The range coder's stream: any step map, the coefficients, and any ceilings.
    has_map: bool = False  # Whether the step varies over the picture.
    gains: tuple[int, ...] = ()  # Of the noise that is added as texture, if there is any.
    referred: Referred = Referred.NOTHING  # The earlier picture that this one is predicted from.

    def pack(self) -> bytes:
        """Return the payload's bytes."""
        trellis = TRELLIS_STATES.index(self.states)
        trellis_field = _HAS_REFERENCE if self.referred else trellis
        word = (trellis_field << _STEP_BITS) | self.step_index
        if self.has_map:
            word |= _HAS_MAP
        if self.gains:
            word |= _HAS_TEXTURE
        header = word.to_bytes(2, "little")
        if self.referred:
            header += bytes([(self.referred << _TRELLIS_BITS) | trellis])
        if self.gains:
            gains = sum(gain << (_GAIN_BITS * level) for level, gain in enumerate(self.gains))
            header += gains.to_bytes(2, "little")
        return header + varint(len(self.blocks) // _BLOCK_BYTES) + self.blocks + self.latents

    @classmethod
    def unpack(cls, payload: bytes) -> "PhotoPayload":
        """Return the fields of a payload. It raises `FormatError` if they are short or unknown."""
        cursor = Cursor(payload)
        word = int.from_bytes(cursor.take(2), "little")
        step_index = word % (1 << _STEP_BITS)
        trellis = (word >> _STEP_BITS) % (1 << _TRELLIS_BITS)
        referred = 0
        if trellis == _HAS_REFERENCE:
            referred, trellis = divmod(cursor.take(1)[0], 1 << _TRELLIS_BITS)
        if trellis >= len(TRELLIS_STATES) or referred >= len(Referred):
            raise damaged("it names an unknown trellis or reference")
        gains: tuple[int, ...] = ()
        if word & _HAS_TEXTURE:
            packed = int.from_bytes(cursor.take(2), "little")
            gains = tuple(
                (packed >> (_GAIN_BITS * level)) & MOST_GAIN for level in range(_GAIN_COUNT)
            )
        blocks = cursor.take(cursor.varint() * _BLOCK_BYTES)
        return cls(
            step_index=step_index,
            states=TRELLIS_STATES[trellis],
            blocks=blocks,
            latents=cursor.rest(),
            has_map=bool(word & _HAS_MAP),
            gains=gains,
            referred=Referred(referred),
        )


def describe(container: Container, load: Callable[[], object]) -> Description:
    """Return a payload's settings and the sizes of its parts.

    `load` gives the prior. It is called only if there are weights, to share their bits by layer.
    """
    payload = PhotoPayload.unpack(container.payload)
    facts = {
        "step_index": payload.step_index,
        "trellis_states": payload.states,
        "step_map": payload.has_map,
        "texture": bool(payload.gains),
    }
    if payload.has_map:
        facts["coarsest_step_index"] = _coarsest_step_index(payload, container.size)
    sizes = {"weights": len(payload.blocks), "latents": len(payload.latents)}
    posterior_bits = _bits_by_layer(payload, load()) if payload.blocks else {}
    return Description(facts, sizes, posterior_bits)


def _coarsest_step_index(payload: PhotoPayload, size: tuple[int, int]) -> int:
    """Read the step map of a picture of this size, and return its coarsest cell's step index."""
    from bayesinr.codecs.photo.side_information import code_map
    from bayesinr.codecs.photo.step_map import FLAT
    from bayesinr.entropy.range_coder import RangeCoder

    step_map = code_map(RangeCoder(payload.latents), size, FLAT)
    return payload.step_index + step_map.coarsest_indices


def _bits_by_layer(payload: PhotoPayload, prior: Any) -> dict[str, float]:
    """Return each of the SIREN's layers' share of the bits that code its weights."""
    from bayesinr.codecs.photo.architecture import siren_shape

    return layer_bits(
        siren_shape(prior.network), prior.tensors["kl_shares"], 8 * len(payload.blocks)
    )
