"""Measuring a prior by the real files that it makes, and its gain over another prior.

A *rate curve* is an array of shape (2, points). Its first row has mean PSNRs in dB, rising, and its
second has the natural log of the bytes of all the files at each of them.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bayesinr.codecs.registry.kinds import EXACT_KIND
from bayesinr.decode.picture import decode
from bayesinr.encode.pipeline import encode_together
from bayesinr.encode.request import Request
from bayesinr.errors import or_raise
from bayesinr.image.picture import Picture
from bayesinr.priors.prior import Prior
from bayesinr.runtime.devices import Machine
from bayesinr.settings import Effort, Target
from bayesinr.training.pool import area_of

_QUALITIES = (45, 60, 75)  # The points of a lossy rate curve.
_MOST_PSNR = 60  # In dB, so that a picture that comes back exactly does not swamp the mean.
_LEAST_SAVED_SHARE = 0.001  # A smaller saving is not called a gain.


class Measurement(NamedTuple):
    """The size and the quality of the files that a prior makes of some pictures."""

    images: int
    size: int  # The bytes of all the files.
    bpp: float
    psnr: float  # The mean, in dB.


@dataclass(frozen=True)
class Gain:
    """What a new prior saves over an old one, on pictures that it was not fitted to."""

    images: int
    saved_share: float  # The share of the bytes, at equal PSNR. It is below 0 if the files grew.
    images_to_repay: int | None  # So many save the prior's own size. `None` if nothing is gained.


def measure(pictures: list[Picture], prior: Prior, target: Target, machine: Machine) -> Measurement:
    """Compress the pictures to a target, and return the files' size and quality."""
    is_exact = target.max_error is not None
    effort = Effort.DEFAULT if is_exact else Effort.FAST  # At `fast`, exact files use no prior.
    request = Request.for_measuring(prior, target, effort)
    files = [or_raise(outcome).data for outcome in encode_together(pictures, request, machine)]
    size = sum(map(len, files))
    bpp = 8 * size / sum(map(area_of, pictures))
    if is_exact:
        return Measurement(len(files), size, bpp, math.inf)
    psnrs = [
        min(picture.psnr(decode(data, prior).pixels), _MOST_PSNR)
        for picture, data in zip(pictures, files, strict=True)
    ]
    return Measurement(len(files), size, bpp, float(np.mean(psnrs)))


def rate_curve(pictures: list[Picture], prior: Prior, machine: Machine) -> np.ndarray:
    """Return a prior's rate curve on the pictures. An exact prior has one point, at a PSNR of 0."""
    if prior.kind == EXACT_KIND:
        size = measure(pictures, prior, Target(max_error=0), machine).size
        return np.array([[0], [math.log(size)]])
    points = []
    for quality in _QUALITIES:
        measured = measure(pictures, prior, Target(quality=quality), machine)
        points.append((measured.psnr, math.log(measured.size)))
    return np.array(sorted(points)).T


def gain_between(
    before: np.ndarray, after: np.ndarray, *, images: int, area_scale: float, prior_size: int
) -> Gain:
    """Return the gain from one rate curve to another, at the PSNR of the first one's middle point.

    The curves were measured on windows of this many `images`, and the whole images have
    `area_scale` times the windows' area. `prior_size` is the new prior's size in bytes.
    """
    psnr, log_bytes_before = before[:, before.shape[1] // 2]
    log_bytes_after = np.interp(psnr, after[0], after[1])
    saved_share = -math.expm1(log_bytes_after - log_bytes_before)
    saved_bytes_per_image = saved_share * math.exp(log_bytes_before) * area_scale / images
    if saved_share >= _LEAST_SAVED_SHARE and saved_bytes_per_image >= 1:
        return Gain(images, saved_share, math.ceil(prior_size / saved_bytes_per_image))
    return Gain(images, saved_share, images_to_repay=None)
