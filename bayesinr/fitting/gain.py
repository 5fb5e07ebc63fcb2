"""How much a tuned prior saves on images that it was not fitted to, from real files."""

import math
from dataclasses import dataclass

import numpy as np

from bayesinr.devices import Machine
from bayesinr.images.picture import Picture
from bayesinr.pipeline.decode import decode
from bayesinr.pipeline.encode import encode_together
from bayesinr.pipeline.request import Encoded, Request
from bayesinr.priors.prior import Prior
from bayesinr.settings import Effort, Target

QUALITIES = (45, 60, 75)  # The saving is given at the middle one's PSNR.


@dataclass(frozen=True)
class Gain:
    images: int
    saved_share: float  # Of the bytes, at equal PSNR. Below 0 if the files grew.
    images_to_repay: int | None  # The prior's own size. `None` if nothing was gained.


def curve(pictures: list[Picture], prior: Prior, machine: Machine) -> np.ndarray:
    """(2, qualities): the mean PSNR, and the log of all the files' bytes."""
    points = []
    for quality in QUALITIES:
        request = Request.for_measuring(prior, Target(quality=quality), Effort.FAST)
        results = encode_together(pictures, request, machine)
        files = [result.data for result in results if isinstance(result, Encoded)]
        psnrs = [
            min(picture.psnr(decode(data, prior).pixels), 60)
            for picture, data in zip(pictures, files, strict=True)
        ]
        points.append((np.mean(psnrs), math.log(sum(map(len, files)))))
    return np.array(sorted(points)).T


def gain(before: np.ndarray, after: np.ndarray, images: int, scale: float, size: int) -> Gain:
    """`scale` is the whole images' area over that of the parts measured. `size` is the prior's."""
    psnr, log_bytes = before[:, len(QUALITIES) // 2]
    saved_share = -math.expm1(np.interp(psnr, *after) - log_bytes)
    saved_bytes = saved_share * math.exp(log_bytes) * scale / images
    return Gain(
        images, saved_share, math.ceil(size / saved_bytes) if saved_share >= 0.001 else None
    )
