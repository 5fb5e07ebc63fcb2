"""The encoder's choice of a gain for inter prediction, and its estimate of how well that predicts.

A *reference* is an earlier picture that a later one is coded against. Its *gain* multiplies its
contrast, which allows for a change of exposure or for another spectral band's range.
"""

from typing import NamedTuple

import numpy as np

from bayesinr.codecs.photo.reference import GAIN_UNIT, MOST_GAIN, Reference, reference_of

# The gain is fitted on these wavelet levels. The finest is mostly noise, and the coarser ones are
# mostly lighting.
_FITTED_LEVELS = (1, 2, 3)
_MOST_SAMPLES = 2**15  # About this many coefficients are plenty for fitting one number.
_ROUNDS = 8  # Of reweighted least squares.
# A fitted gain is sent only if its misfit is below these shares of that with a gain of 1, and of
# that with no reference. A reference that fits only in part is better left as it is, for the
# context model to choose from.
_SHARE_OF_UNIT_GAIN = 0.99
_SHARE_OF_NO_REFERENCE = 0.9
_TINY = 1e-9  # It keeps a blank picture from dividing by zero.


class Match(NamedTuple):
    """A reference with the gain that suits a picture."""

    reference: Reference
    misfit: float  # Roughly the share of its bits that the picture would still take.


def match_reference(
    planes: np.ndarray, pyramid: list[list[np.ndarray]], step: float, *, colour: bool
) -> Match:
    """Return the earlier picture `planes` as a reference for the picture that has this `pyramid`.

    `planes` is (height, width, 3). It, the wavelet pyramid and the quantiser's `step` are on the
    scale of 8-bit samples. Plain least squares would be drawn towards a gain of 0 by whatever has
    moved, so the squares are reweighted.
    """
    unscaled = reference_of(planes, GAIN_UNIT, colour=colour)
    later = _luma_details(pyramid) / step
    earlier = _luma_details(unscaled.pyramid) / step

    def misfit(gain: float) -> float:
        """Return a number that grows as the bits for what this gain leaves unpredicted do."""
        return float(np.log1p(np.square(later - gain * earlier)).sum()) + _TINY

    gain = 1.0
    weights = np.ones_like(later)
    for _ in range(_ROUNDS):
        gain = (weights * later * earlier).sum() / ((weights * earlier * earlier).sum() + _TINY)
        weights = 1 / (1 + np.square(later - gain * earlier))

    fitted_misfit = misfit(gain)
    unscaled_misfit = misfit(1)
    misfit_alone = misfit(0)  # A gain of 0 leaves the picture with no reference.
    gains_little = fitted_misfit >= _SHARE_OF_UNIT_GAIN * unscaled_misfit
    fits_poorly = fitted_misfit > _SHARE_OF_NO_REFERENCE * misfit_alone
    if gains_little or fits_poorly:
        return Match(unscaled, unscaled_misfit / misfit_alone)
    stored_gain = int(np.clip(round(gain * GAIN_UNIT), -MOST_GAIN, MOST_GAIN))
    return Match(Reference(unscaled.planes, stored_gain), fitted_misfit / misfit_alone)


def _luma_details(pyramid: list[list[np.ndarray]]) -> np.ndarray:
    """Return an evenly spaced sample of luma's detail coefficients, as a flat float64 array."""
    levels = [pyramid[index] for index in _FITTED_LEVELS if index < len(pyramid)] or pyramid
    values = np.concatenate([band[..., 0].ravel() for bands in levels for band in bands[1:]])
    stride = (len(values) // _MOST_SAMPLES) | 1  # An even stride might keep to a few columns.
    return values[::stride].astype(float)
