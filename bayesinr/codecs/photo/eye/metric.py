"""How unlike two pictures look, as a function with a gradient.

The terms, their weights and the XYB colour space are those of SSIMULACRA2 (Jon Sneyers, Cloudinary,
2022), without the terms that weigh next to nothing.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from bayesinr.image.planes import MID_GREY, OPPONENT

X, Y, B = range(3)
STRUCTURE, ADDED, LOST = range(3)
# By scale and colour: a kind of fault, the norm of its map, and its weight.
_TERMS = {
    (0, Y): [(STRUCTURE, 4, 7.47), (LOST, 4, 17.4)],
    (1, X): [(STRUCTURE, 4, 1.10)],
    (1, Y): [(STRUCTURE, 4, 6.68), (LOST, 4, 1.03)],
    (2, X): [(STRUCTURE, 4, 1.84), (ADDED, 4, 11.4)],
    (2, Y): [(STRUCTURE, 1, 225.0), (STRUCTURE, 4, 19.2)],
    (3, X): [(STRUCTURE, 4, 1.88), (ADDED, 4, 10.9)],
    (3, Y): [(STRUCTURE, 1, 176.0), (STRUCTURE, 4, 24.4)],
    (3, B): [(STRUCTURE, 4, 8.83), (ADDED, 4, 23.2)],
    (4, Y): [(STRUCTURE, 4, 34.8), (ADDED, 4, 44.8)],
    (4, B): [(STRUCTURE, 1, 95.1), (ADDED, 4, 171.0)],
}
_SCALES = 5
_CONES = ((0.30, 0.622, 0.078), (0.23, 0.692, 0.078), (0.2434, 0.2048, 0.5518))
_CONE_BIAS = 0.003793
_XYB = ((7.0, -7.0, 0.0), (0.5, 0.5, 0.0), (-0.5, -0.5, 1.0))
_FLAT_VARIANCE = 0.0009
_BLUR_DEVIATION, _BLUR_RADIUS = 1.5, 4


def _mixed(matrix: tuple[tuple[float, ...], ...], planes: Tensor) -> Tensor:
    return torch.tensordot(planes.new_tensor(matrix), planes, 1)


def _blurred(planes: Tensor) -> Tensor:
    places = torch.arange(-_BLUR_RADIUS, _BLUR_RADIUS + 1).to(planes)
    taps = (-0.5 * (places / _BLUR_DEVIATION).square()).softmax(0).expand(len(planes), 1, -1)
    wide = F.pad(planes[None], (_BLUR_RADIUS,) * 4, mode="replicate")
    across = F.conv2d(wide, taps[:, :, None], groups=len(planes))
    return F.conv2d(across, taps[..., None], groups=len(planes))[0]


def _views(planes: Tensor) -> list[Tensor]:
    """(height, width, 3) in levels, as XYB at each scale."""
    rgb = (_mixed(tuple(zip(*OPPONENT, strict=True)), planes.permute(2, 0, 1)) + MID_GREY) / 255
    rgb = rgb.clamp(0, 1)
    light = torch.where(rgb > 0.04045, ((rgb + 0.055) / 1.055) ** 2.4, rgb / 12.92)
    cones, views = _mixed(_CONES, light) + _CONE_BIAS, []
    for _ in range(_SCALES):
        views.append(_mixed(_XYB, (cones.log() / 3).exp()))
        cones = F.avg_pool2d(cones, 2, ceil_mode=True)
    return views


class _Seen(NamedTuple):
    samples: Tensor
    mean: Tensor
    variance: Tensor


class PerceptualMetric:
    def __init__(self, original: Tensor) -> None:
        views, self.seen = _views(original), {}
        for scale, colour in _TERMS:
            samples = views[scale][colour]
            mean, square = _blurred(torch.stack([samples, samples.square()]))
            self.seen[scale, colour] = _Seen(samples, mean, square - mean.square())

    def __call__(self, planes: Tensor) -> Tensor:
        """0 for the original, about 2 for a fine copy and about 6 for a poor one."""
        views, total = _views(planes), planes.new_zeros(())
        for (scale, colour), terms in _TERMS.items():
            (samples, mean, variance), own = self.seen[scale, colour], views[scale][colour]
            error = own - samples
            shift, square, product = _blurred(torch.stack([error, error.square(), error * samples]))
            spread, shared = square - shift.square(), product - shift * mean
            structure = spread / (2 * (variance + shared) + spread + _FLAT_VARIANCE)
            edges = (1 + (own - mean - shift).abs()) / (1 + (samples - mean).abs()) - 1
            faults = structure + shift.square(), edges.relu(), (-edges).relu()
            for kind, norm, weight in terms:
                fault = faults[kind]
                size = (
                    fault.mean() if norm == 1 else (fault.square().square().mean() + 1e-24) ** 0.25
                )
                total = total + weight * size
        return total
