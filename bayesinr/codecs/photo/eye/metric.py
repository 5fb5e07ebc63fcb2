"""How unlike two pictures look, as a function in torch that has a gradient.

Both pictures are taken to the XYB colour space, at five scales, each half the size of the last.
Three maps of *faults* compare them: how their local structure differs, as in SSIM; the edges that
the copy has added, such as ringing; and the edges that it has lost, as by blur. The metric is a
weighted sum of those maps' norms.

The terms, their weights and the colour space are those of SSIMULACRA2 (Jon Sneyers, Cloudinary,
2022), without the terms that weigh next to nothing.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from bayesinr.image.planes import MID_GREY, OPPONENT

X, Y, B = range(3)
STRUCTURE, ADDED, LOST = range(3)
# For a scale and a colour, each term is a kind of fault, the norm of its map, and its weight.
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
_RGB_FROM_PLANES = tuple(zip(*OPPONENT, strict=True))  # That matrix is orthonormal.
_CONES_FROM_LIGHT = ((0.30, 0.622, 0.078), (0.23, 0.692, 0.078), (0.2434, 0.2048, 0.5518))
_CONE_BIAS = 0.003793  # It keeps the slope of the cube root finite in the dark.
_XYB_FROM_ROOTS = ((7.0, -7.0, 0.0), (0.5, 0.5, 0.0), (-0.5, -0.5, 1.0))
_FLAT_VARIANCE = 0.0009  # SSIM's constant, which bounds the fault in a flat area.
_BLUR_DEVIATION = 1.5  # Of the Gaussian window that local means are taken in, in samples.
_BLUR_RADIUS = 4


class _Original(NamedTuple):
    """One colour of the original at one scale, and its local statistics, each (rows, columns)."""

    samples: Tensor
    mean: Tensor
    variance: Tensor


class PerceptualMetric:
    """Compares copies with one original.

    A picture is luma and two chromas: (height, width, 3), on the scale of 8-bit samples.
    """

    def __init__(self, original: Tensor) -> None:
        """Work out all that depends on the original alone."""
        scales = _xyb_scales(original)
        self._originals = {}
        for scale, colour in _TERMS:
            samples = scales[scale][colour]
            mean, mean_square = _blurred(torch.stack([samples, samples.square()]))
            self._originals[scale, colour] = _Original(samples, mean, mean_square - mean.square())

    def __call__(self, planes: Tensor) -> Tensor:
        """Return a scalar: 0 for the original, about 2 for a fine copy and 6 for a poor one."""
        scales = _xyb_scales(planes)
        total = planes.new_zeros(())
        for (scale, colour), terms in _TERMS.items():
            faults = _fault_maps(self._originals[scale, colour], scales[scale][colour])
            for kind, norm, weight in terms:
                total = total + weight * _norm(faults[kind], norm)
        return total


def _fault_maps(original: _Original, copy: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the maps of `STRUCTURE`, `ADDED` and `LOST` for one colour of a copy at one scale."""
    error = copy - original.samples
    # The copy's statistics are taken through its error, which loses less to rounding.
    mean_error, mean_square, mean_product = _blurred(
        torch.stack([error, error.square(), error * original.samples])
    )
    error_variance = mean_square - mean_error.square()
    covariance = mean_product - mean_error * original.mean
    structure = error_variance / (
        2 * (original.variance + covariance) + error_variance + _FLAT_VARIANCE
    )
    copy_edges = 1 + (copy - original.mean - mean_error).abs()
    original_edges = 1 + (original.samples - original.mean).abs()
    edge_growth = copy_edges / original_edges - 1
    return structure + mean_error.square(), edge_growth.relu(), (-edge_growth).relu()


def _norm(fault: Tensor, order: int) -> Tensor:
    """Return a map's mean for the order 1, or else its 4-norm, with a finite slope at zero."""
    if order == 1:
        return fault.mean()
    return (fault.square().square().mean() + 1e-24) ** 0.25


def _xyb_scales(planes: Tensor) -> list[Tensor]:
    """Return a picture in XYB at each scale, from its full size, as (3, rows, columns)."""
    rgb = (_mixed(_RGB_FROM_PLANES, planes.permute(2, 0, 1)) + MID_GREY) / 255
    rgb = rgb.clamp(0, 1)
    light = torch.where(rgb > 0.04045, ((rgb + 0.055) / 1.055) ** 2.4, rgb / 12.92)  # From sRGB.
    cones = _mixed(_CONES_FROM_LIGHT, light) + _CONE_BIAS
    scales = []
    for _ in range(_SCALES):
        cube_roots = (cones.log() / 3).exp()
        scales.append(_mixed(_XYB_FROM_ROOTS, cube_roots))
        cones = F.avg_pool2d(cones, 2, ceil_mode=True)
    return scales


def _mixed(matrix: tuple[tuple[float, ...], ...], planes: Tensor) -> Tensor:
    """Return (3, rows, columns) planes with a 3x3 matrix applied to each pixel's colours."""
    return torch.tensordot(planes.new_tensor(matrix), planes, 1)


def _blurred(planes: Tensor) -> Tensor:
    """Return each of some (count, rows, columns) planes under the Gaussian window. Edges repeat."""
    count = len(planes)
    distances = torch.arange(-_BLUR_RADIUS, _BLUR_RADIUS + 1).to(planes)
    taps = (-0.5 * (distances / _BLUR_DEVIATION).square()).softmax(0).expand(count, 1, -1)
    padded = F.pad(planes[None], (_BLUR_RADIUS,) * 4, mode="replicate")
    along_rows = F.conv2d(padded, taps[:, :, None], groups=count)
    return F.conv2d(along_rows, taps[..., None], groups=count)[0]
