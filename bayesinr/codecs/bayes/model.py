"""The SIREN's inputs and its correction of the linear field, in torch.

The SIREN is a small network that reads the field around each pixel, and adds a correction there.
This is the plain definition, which autograd can differentiate and a GPU can run. `features.py`
computes the same inputs with a kernel, and `taps.py` lists them. A *tap* is a (plane, down, right)
at which a plane is read. Planes are in units of the noise's standard deviation.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from bayesinr.codecs.bayes.taps import (
    COLOUR_PLANES,
    NORMALISED_TAPS,
    REACH,
    SOFT_SIGN_TAPS,
    SOFTNESS,
)
from bayesinr.inr.network.forward import run_siren


def features_of(planes: Tensor) -> Tensor:
    """Return the SIREN's inputs at every pixel, as (features, rows, columns).

    `planes` is the stack from `features.input_planes`, with a margin of `REACH` on every side.
    """
    centres = planes[:, REACH:-REACH, REACH:-REACH]
    _, rows, columns = centres.shape

    def difference_at(plane: int, down: int, right: int) -> Tensor:
        """Return a plane at this offset from each pixel, less the plane at the pixel."""
        shifted = planes[plane, REACH + down :, REACH + right :][:rows, :columns]
        return shifted - centres[plane]

    differences = torch.stack([difference_at(*tap) for tap in SOFT_SIGN_TAPS])
    pattern = differences[[SOFT_SIGN_TAPS.index(tap) for tap in NORMALISED_TAPS]]
    gain = (pattern.square().mean(0, keepdim=True) + SOFTNESS).rsqrt()
    soft_signs = differences * (differences.square() + SOFTNESS).rsqrt()
    context = centres[COLOUR_PLANES:]
    return torch.cat([context, 4 * gain.sqrt() - 1.5, pattern * gain / 2, soft_signs])


def reconstruct(planes: Tensor, layers: Sequence[Tensor], w0: float) -> Tensor:
    """Return the field plus the SIREN's correction, as (3, rows, columns).

    `planes` is as in `features_of`. `layers` has the SIREN's matrices, and `w0` is its frequency.
    """
    features = features_of(planes)
    correction = run_siren(features.flatten(1).T, list(layers), w0, len(SOFT_SIGN_TAPS))
    field = planes[:COLOUR_PLANES, REACH:-REACH, REACH:-REACH]
    return field + correction.T.unflatten(1, features.shape[1:])
