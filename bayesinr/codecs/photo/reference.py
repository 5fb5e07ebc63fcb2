"""A reference: an earlier picture, as both sides know it to the bit."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesinr.codecs.photo.pooling import block_sums, stretched_blocks
from bayesinr.codecs.photo.pyramid import analyse

GAIN_UNIT, MOST_GAIN = 1024, 2**15
_BLOCK, _UNCHANGED = 8, np.float32(1 / 4)  # In pixels, and in steps. They are part of the format.


@dataclass(frozen=True, eq=False)
class Reference:
    planes: np.ndarray  # (height, width, 3) in levels.
    gain: int = GAIN_UNIT  # Its contrast is multiplied by this, over `GAIN_UNIT`.

    @cached_property
    def pyramid(self) -> list[list[np.ndarray]]:
        """In levels, with the gain."""
        return analyse(self.planes * np.float32(self.gain / GAIN_UNIT))

    def restore_unchanged(self, planes: np.ndarray, step: float) -> None:
        """Put its own back into the blocks of a later picture's planes that hardly differ.

        The networks move every place a little, and down a chain that would add up to a drift.
        """
        moved = ~(np.abs(planes - self.planes) < np.float32(step) * _UNCHANGED).all(2)
        is_kept = stretched_blocks(block_sums(moved, _BLOCK) == 0, _BLOCK, planes.shape)
        np.copyto(planes, self.planes, where=is_kept[..., None])

    def window(self, window: tuple[slice, slice]) -> "Reference":
        return Reference(self.planes[window], self.gain)


def reference_of(planes: np.ndarray, gain: int, *, colour: bool) -> Reference:
    """For a picture that is coded as grey, it has no chroma."""
    return Reference(planes if colour else planes * np.array([1, 0, 0], "f4"), gain)
