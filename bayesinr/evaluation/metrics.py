"""MS-SSIM, SSIMULACRA2, and BD-rate (Bjøntegaard, 2001)."""

import io
import math
from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image
from pytorch_msssim import ms_ssim
from scipy.interpolate import PchipInterpolator
from ssimulacra2 import compute_ssimulacra2

from bayesinr.image.picture import Picture

Curve = Sequence[tuple[float, float]]  # Of bpp and a measure, such as PSNR.
EYE_SPAN = (50.0, 80.0)  # Of SSIMULACRA2: from medium to very high quality.
_SMALLEST_SIDE = 161  # For five scales under a window of 11.
_SMALLEST_SCORED_SIDE = 8


def ms_ssim_of(picture: Picture, decoded: np.ndarray) -> float | None:
    if min(decoded.shape[:2]) < _SMALLEST_SIDE:
        return None
    pair = (picture.levels(), Picture(pixels=decoded, used=picture.used).levels())
    return float(ms_ssim(*(torch.from_numpy(x).permute(2, 0, 1)[None] for x in pair)))


def is_scored(picture: Picture) -> bool:
    """Whether it is large enough for SSIMULACRA2."""
    return min(picture.pixels.shape[:2]) >= _SMALLEST_SCORED_SIDE


def ssimulacra2_of(picture: Picture, decoded: np.ndarray) -> float | None:
    """Of the samples as 8-bit sRGB."""

    def as_file(samples: np.ndarray) -> io.BytesIO:
        levels, file = Picture(pixels=samples, used=picture.used).levels(), io.BytesIO()
        rgb = np.broadcast_to(np.rint(levels).astype(np.uint8), (*levels.shape[:2], 3))
        Image.fromarray(rgb).save(file, "PPM")
        return file

    if not is_scored(picture):
        return None
    return float(compute_ssimulacra2(as_file(picture.pixels), as_file(decoded)))


def _rising(curve: Curve) -> tuple[list[float], list[float]]:
    """The PSNRs in order, and the log of each one's least rate."""
    rates = {psnr: math.log(bpp) for bpp, psnr in sorted(curve, reverse=True) if psnr < math.inf}
    return sorted(rates), [rates[psnr] for psnr in sorted(rates)]


def smoothed(curve: Curve) -> Curve:
    """The line that `bd_rate` takes through the points."""
    psnrs, rates = _rising(curve)
    if len(psnrs) < 2:
        return curve
    between = np.linspace(psnrs[0], psnrs[-1], 100)
    return list(zip(np.exp(PchipInterpolator(psnrs, rates)(between)), between, strict=True))


def shared_range(a: Curve, b: Curve, span: tuple[float, float]) -> tuple[float, float] | None:
    psnrs = [_rising(curve)[0] for curve in (a, b)]
    if min(map(len, psnrs)) < 2:
        return None
    low, high = max(span[0], *(x[0] for x in psnrs)), min(span[1], *(x[-1] for x in psnrs))
    return (low, high) if low < high else None


def bd_rate(curve: Curve, anchor: Curve, span: tuple[float, float]) -> float | None:
    """The mean change in size at equal PSNR, in percent, over what both cover of `span`."""
    if not (shared := shared_range(curve, anchor, span)):
        return None
    ours, theirs = (PchipInterpolator(*_rising(x)).integrate(*shared) for x in (curve, anchor))
    return 100 * math.expm1((ours - theirs) / (shared[1] - shared[0]))


def mean_bd_rate(
    curves: dict[str, Curve], anchors: dict[str, Curve], span: tuple[float, float]
) -> tuple[float, int] | None:
    """Image by image and then averaged, and how many images had one."""
    rates = [bd_rate(curve, anchors.get(image, []), span) for image, curve in curves.items()]
    known = [rate for rate in rates if rate is not None]
    return (sum(known) / len(known), len(known)) if known else None
