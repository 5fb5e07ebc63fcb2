"""The SIREN and what it reads, in torch: the definition that `features.py` has as a kernel."""

from collections.abc import Sequence

import torch
from torch import Tensor

from bayesinr.codecs.bayes.layout import COLOURS, REACH, SHAPE_TAPS, SOFT_TAPS, SOFTNESS
from bayesinr.inr.layers import run_siren


def features_of(planes: Tensor) -> Tensor:
    """From `features.planes_at`, with `REACH` more on each side, to (features, rows, columns)."""
    rows, columns = (length - 2 * REACH for length in planes.shape[1:])

    def at(plane: int, down: int, right: int) -> Tensor:
        return planes[plane, REACH + down :, REACH + right :][:rows, :columns]

    centres = planes[:, REACH:-REACH, REACH:-REACH]
    gaps = torch.stack([at(*tap) - centres[tap[0]] for tap in SOFT_TAPS])
    shape = gaps[[SOFT_TAPS.index(tap) for tap in SHAPE_TAPS]]
    gain = (shape.square().mean(0, keepdim=True) + SOFTNESS).rsqrt()
    soft = gaps * (gaps.square() + SOFTNESS).rsqrt()
    return torch.cat([centres[COLOURS:], 4 * gain.sqrt() - 1.5, shape * gain / 2, soft])


def picture_of(planes: Tensor, layers: Sequence[Tensor], w0: float) -> Tensor:
    """(3, rows, columns), in the noise's deviations: the field plus the SIREN's correction."""
    features = features_of(planes)
    added = run_siren(features.flatten(1).T, list(layers), w0, len(SOFT_TAPS))
    return planes[:COLOURS, REACH:-REACH, REACH:-REACH] + added.T.unflatten(1, features.shape[1:])
