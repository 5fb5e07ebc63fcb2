"""The section that says how a source's headers scale its stored values.

A decoder gives the stored values, and needs none of this. The section lets it say what a conversion
leaves unapplied, without the library that reads those headers. `docs/format.md` specifies it.
"""

import math
import struct
from collections.abc import Sequence
from typing import NamedTuple

from bayesinr.errors import damaged
from bayesinr.sensor import Noise

_PAIR = struct.Struct("<2d")


class Rescaling(NamedTuple):
    """How the readers of a source turn a stored value into `gain * value + zero`."""

    gain: float = 1
    zero: float = 0

    def applied_to(self, noise: Noise) -> Noise:
        """Return the noise of the values that readers show, given that of the stored ones."""
        if self.gain < 0:  # The shown values fall with the light, which no model describes.
            return Noise(0, 0, -self.gain * noise.read, 0)
        return Noise(
            gain=self.gain * noise.gain,
            offset=self.gain * noise.offset + self.zero,
            read=self.gain * noise.read,
            ceiling=self.gain * noise.ceiling + self.zero,
        )


UNSCALED = Rescaling()


def pack_rescalings(rescalings: Sequence[Rescaling]) -> bytes:
    """Return the section for a rescaling of each volume. It is empty if none of them scales."""
    count = len(rescalings)
    while count and rescalings[count - 1] == UNSCALED:
        count -= 1
    return b"".join(_PAIR.pack(*rescaling) for rescaling in rescalings[:count])


def unpack_rescalings(content: bytes) -> tuple[Rescaling, ...]:
    """Return the rescalings of the first volumes, or raise `FormatError` if they are impossible."""
    if len(content) % _PAIR.size:
        raise damaged("its source's scale is impossible")
    rescalings = tuple(Rescaling(*pair) for pair in _PAIR.iter_unpack(content))
    if not all(gain and math.isfinite(gain + zero) for gain, zero in rescalings):
        raise damaged("its source's scale is impossible")
    return rescalings


def rescaling_of(volume: int, rescalings: Sequence[Rescaling]) -> Rescaling:
    """Return the rescaling of the volume of this number. Those past the last have none."""
    return rescalings[volume] if volume < len(rescalings) else UNSCALED
