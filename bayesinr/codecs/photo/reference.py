"""A reference: an earlier picture, as both sides know it to the bit."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayesinr.codecs.photo.pyramid import analyse
from bayesinr.codecs.photo.skipping import block_sums, stretched_blocks

GAIN_UNIT, MOST_GAIN = 1024, 2**15
_FITTED_LEVELS = 1, 2, 3  # The finest is mostly noise, and the coarser ones mostly light.
_BLOCK, _UNCHANGED = 8, np.float32(1 / 4)  # In pixels, and in steps. They are part of the format.
_MOST_SAMPLES, _ROUNDS = 2**15, 8
_WORTHWHILE = 0.99  # Of the misfit with a gain of 1, below which another gain is sent.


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


class Match(NamedTuple):
    reference: Reference
    misfit: float  # A rough share of the picture's bits that it would still take.


def _details(pyramid: list[list[np.ndarray]]) -> np.ndarray:
    """Some of the luma's."""
    levels = [pyramid[n] for n in _FITTED_LEVELS if n < len(pyramid)] or pyramid
    values = np.concatenate([band[..., 0].ravel() for bands in levels for band in bands[1:]])
    return values[:: len(values) // _MOST_SAMPLES | 1].astype(float)


def matched(
    planes: np.ndarray, pyramid: list[list[np.ndarray]], step: float, *, colour: bool
) -> Match:
    """`planes` as a reference for the picture of `pyramid`, with the gain that suits it.

    Least squares would be drawn towards 0 by whatever has moved, so they are reweighted.
    """
    plain = reference_of(planes, GAIN_UNIT, colour=colour)
    own, known = _details(pyramid) / step, _details(plain.pyramid) / step

    def misfit(gain: float) -> float:
        return float(np.log1p(np.square(own - gain * known)).sum()) + 1e-9

    gain, weights = 1.0, np.ones_like(own)
    for _ in range(_ROUNDS):
        gain = (weights * own * known).sum() / ((weights * known * known).sum() + 1e-9)
        weights = 1 / (1 + np.square(own - gain * known))
    # A reference that fits only in part is better left as it is, for the model to choose from.
    if misfit(gain) >= _WORTHWHILE * misfit(1) or misfit(gain) > 0.9 * misfit(0):
        return Match(plain, misfit(1) / misfit(0))
    whole = int(np.clip(round(gain * GAIN_UNIT), -MOST_GAIN, MOST_GAIN))
    return Match(Reference(plain.planes, whole), misfit(gain) / misfit(0))


def reference_of(planes: np.ndarray, gain: int, *, colour: bool) -> Reference:
    """For a picture that is coded as grey, it has no chroma."""
    return Reference(planes if colour else planes * np.array([1, 0, 0], "f4"), gain)
