"""The reference of inter prediction: an earlier picture that a later one is coded against.

It is that picture as its wavelet coefficients give it, before the synthesis network repairs it,
since encoder and decoder both have that to the bit. Its *planes* are (height, width, 3): luma and
two chromas, on the scale of 8-bit samples. One gain allows for a change of exposure.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesinr.codecs.photo.pooling import block_sums, stretched_blocks
from bayesinr.codecs.photo.pyramid import analyse

GAIN_UNIT = 1024  # The stored gain that stands for 1.
MOST_GAIN = 2**15  # A stored gain is clamped to this, either way.
# A block of this many pixels a side is unchanged if no sample has moved by this share of the
# quantiser's step. Both numbers are part of the format.
_BLOCK_SIDE = 8
_UNCHANGED_STEPS = np.float32(1 / 4)


@dataclass(frozen=True, eq=False)
class Reference:
    """An earlier picture, and the gain with which it predicts the later one."""

    planes: np.ndarray
    gain: int = GAIN_UNIT  # Its contrast is multiplied by this, over `GAIN_UNIT`.

    @cached_property
    def pyramid(self) -> list[list[np.ndarray]]:
        """The wavelet bands of the planes times the gain, from the finest level."""
        return analyse(self.planes * np.float32(self.gain / GAIN_UNIT))

    def restore_unchanged(self, planes: np.ndarray, step: float) -> None:
        """Overwrite the blocks of a later picture's `planes` that hardly differ, with this one's.

        The networks move every sample a little, and down a chain that would add up to a drift.
        `step` is the later picture's quantiser step.
        """
        is_still = (np.abs(planes - self.planes) < np.float32(step) * _UNCHANGED_STEPS).all(2)
        is_still_block = block_sums(~is_still, _BLOCK_SIDE) == 0
        is_restored = stretched_blocks(is_still_block, _BLOCK_SIDE, planes.shape)
        np.copyto(planes, self.planes, where=is_restored[..., None])

    def window(self, window: tuple[slice, slice]) -> "Reference":
        """Return the reference for some rows and columns of the picture."""
        return Reference(self.planes[window], self.gain)


def reference_of(planes: np.ndarray, gain: int, *, colour: bool) -> Reference:
    """Return `planes` as a reference, without their chroma if the later picture has no `colour`."""
    if not colour:
        planes = planes * np.array([1, 0, 0], np.float32)
    return Reference(planes, gain)
