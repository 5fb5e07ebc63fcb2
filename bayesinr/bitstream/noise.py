"""The section of a file whose samples have moved by at most some deviations of their noise.

No decoder needs it to restore the samples. It lets a reader say what the bound was, and check it
against the original. `docs/format.md` specifies it.
"""

import struct
from typing import NamedTuple

from bayesinr.bitstream.fields import Cursor, amount, varints
from bayesinr.errors import damaged
from bayesinr.sensor import Noise, NoiseBound

_GIVEN = struct.Struct("<3d")  # The user's own numbers are kept to their last bit.
_ESTIMATED = struct.Struct("<4f")


class NoiseRecord(NamedTuple):
    """The content of the section."""

    is_estimated: bool
    # There is a bound for each of the file's volumes, or one for all if the user gave the noise.
    bounds: tuple[NoiseBound, ...]

    @property
    def deviations(self) -> float:
        """Return the most deviations by which any sample has moved."""
        return self.bounds[0].deviations

    def bound_of(self, volume: int) -> NoiseBound:
        """Return the bound of the volume with this number."""
        return self.bounds[volume % len(self.bounds)]

    def pack(self) -> bytes:
        """Return the section's bytes."""
        fields = [amount(self.deviations), bytes([self.is_estimated])]
        if not self.is_estimated:
            noise = self.bounds[0].noise_of(0, 0)
            return b"".join([*fields, _GIVEN.pack(noise.gain, noise.offset, noise.read)])
        for bound in self.bounds:
            fields.append(varints(len(bound.models), bound.run, len(bound.models[0])))
            fields += [_ESTIMATED.pack(*noise) for turn in bound.models for noise in turn]
        return b"".join(fields)

    @classmethod
    def unpack(cls, content: bytes) -> "NoiseRecord":
        """Return the record in a section's bytes, or raise `FormatError` if there is none."""
        cursor = Cursor(content)
        deviations = cursor.amount()
        (is_estimated,) = cursor.take(1)
        if not deviations or is_estimated > 1:
            raise _impossible()
        if not is_estimated:
            noise = _read_noise(cursor, _GIVEN)
            if not cursor.is_done:
                raise _impossible()
            return cls(False, (NoiseBound(deviations, ((noise,),)),))
        bounds = [_read_volume(cursor, deviations)]
        while not cursor.is_done:
            bounds.append(_read_volume(cursor, deviations))
        return cls(True, tuple(bounds))


def _read_volume(cursor: Cursor, deviations: float) -> NoiseBound:
    """Read one volume's estimates, and return its bound."""
    turns = cursor.varint()
    run = cursor.varint()
    channels = cursor.varint()
    if 0 in (turns, run, channels):
        raise _impossible()
    models = tuple(
        tuple(_read_noise(cursor, _ESTIMATED) for _ in range(channels)) for _ in range(turns)
    )
    return NoiseBound(deviations, models, run)


def _read_noise(cursor: Cursor, layout: struct.Struct) -> Noise:
    """Read and return one channel's noise."""
    noise = Noise(*layout.unpack(cursor.take(layout.size)))
    if not noise.is_possible:
        raise _impossible()
    return noise


def _impossible() -> Exception:
    """Return the error for a section that no encoder wrote."""
    return damaged("its model of the noise is impossible")
