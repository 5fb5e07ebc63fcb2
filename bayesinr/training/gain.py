"""A prior's rate and PSNR on images that it was not fitted to, and its gain, from real files."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bayesinr.codecs.registry.kinds import EXACT_KIND
from bayesinr.errors import or_raise
from bayesinr.image.picture import Picture
from bayesinr.pipeline.decode import decode
from bayesinr.pipeline.encode import encode_together
from bayesinr.pipeline.request import Request
from bayesinr.priors.prior import Prior
from bayesinr.runtime.devices import Machine
from bayesinr.settings import Effort, Target
from bayesinr.training.pool import area_of

QUALITIES = (45, 60, 75)  # The saving is given at the middle one's PSNR.


@dataclass(frozen=True)
class Gain:
    images: int
    saved_share: float  # Of the bytes, at equal PSNR. Below 0 if the files grew.
    images_to_repay: int | None  # The prior's own size. `None` if nothing was gained.


class Measured(NamedTuple):
    images: int
    size: int  # Of all their files.
    bpp: float
    psnr: float  # The mean.


def measured(pictures: list[Picture], prior: Prior, target: Target, machine: Machine) -> Measured:
    is_exact = target.max_error is not None  # At `fast`, those use no prior.
    request = Request.for_measuring(prior, target, Effort.DEFAULT if is_exact else Effort.FAST)
    files = [or_raise(result).data for result in encode_together(pictures, request, machine)]
    pairs, size = zip(pictures, files, strict=True), sum(map(len, files))
    psnrs = (min(x.psnr(decode(data, prior).pixels), 60) for x, data in pairs)
    psnr = math.inf if is_exact else float(np.mean([*psnrs]))
    return Measured(len(files), size, 8 * size / sum(map(area_of, pictures)), psnr)


def curve(pictures: list[Picture], prior: Prior, machine: Machine) -> np.ndarray:
    """(2, qualities): the mean PSNR, and the log of all the files' bytes. Lossless is one point."""
    if prior.kind == EXACT_KIND:
        size = measured(pictures, prior, Target(max_error=0), machine).size
        return np.array([[0], [math.log(size)]])
    points = (measured(pictures, prior, Target(quality=x), machine) for x in QUALITIES)
    return np.array(sorted((x.psnr, math.log(x.size)) for x in points)).T


def gain(before: np.ndarray, after: np.ndarray, images: int, scale: float, size: int) -> Gain:
    """`scale` is the whole images' area over that of the parts measured. `size` is the prior's."""
    psnr, log_bytes = before[:, before.shape[1] // 2]
    saved_share = -math.expm1(np.interp(psnr, *after) - log_bytes)
    saved_bytes = saved_share * math.exp(log_bytes) * scale / images
    has_gained = saved_share >= 0.001 and saved_bytes >= 1
    return Gain(images, saved_share, math.ceil(size / saved_bytes) if has_gained else None)
