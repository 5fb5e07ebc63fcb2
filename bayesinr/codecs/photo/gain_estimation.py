"""Fitting a reference's gain."""

from typing import NamedTuple

import numpy as np

from bayesinr.codecs.photo.reference import GAIN_UNIT, MOST_GAIN, Reference, reference_of

_FITTED_LEVELS = 1, 2, 3  # The finest is mostly noise, and the coarser ones mostly light.


_MOST_SAMPLES, _ROUNDS = 2**15, 8


_WORTHWHILE = 0.99  # Of the misfit with a gain of 1, below which another gain is sent.


class Match(NamedTuple):
    reference: Reference
    misfit: float  # A rough share of the picture's bits that it would still take.


def _details(pyramid: list[list[np.ndarray]]) -> np.ndarray:
    """Some of the luma's."""
    levels = [pyramid[n] for n in _FITTED_LEVELS if n < len(pyramid)] or pyramid
    values = np.concatenate([band[..., 0].ravel() for bands in levels for band in bands[1:]])
    return values[:: len(values) // _MOST_SAMPLES | 1].astype(float)


def match_reference(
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
