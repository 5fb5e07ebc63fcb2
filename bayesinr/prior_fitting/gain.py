"""Measuring a prior by the real files that it makes, and its gain over another prior.

A picture's *rate curve* is an array of shape (2, points). Its first row has PSNRs in dB, rising,
and its second has the natural log of the file's bytes at each of them.

The gain is *paired*: each picture's file under the new prior is compared with the same picture's
under the old one. The logs of those ratios give a mean, and Student's interval around it.

An *exact* prior is for lossless files. A `jpeg` prior codes the DCT coefficients of a *frame*,
which is one JPEG picture. Neither loses anything, so their curves have one point, at `_MOST_PSNR`.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bayesinr.codecs.registry.encoders import coefficient_encoder
from bayesinr.codecs.registry.kinds import EXACT_KIND
from bayesinr.decode.picture import decode
from bayesinr.encode.pipeline import encode_together
from bayesinr.encode.request import Request
from bayesinr.errors import or_raise
from bayesinr.image.picture import Picture
from bayesinr.priors.prior import Prior
from bayesinr.runtime.devices import Machine
from bayesinr.runtime.threads import Threads
from bayesinr.settings import Effort, Target
from bayesinr.training.frames import Frame, frame_area
from bayesinr.training.pool import area_of

_QUALITIES = (45, 60, 75)  # The points of a lossy rate curve.
_MOST_PSNR = 60  # In dB, so that a picture that comes back exactly does not swamp the mean.
_LEAST_SAVED_SHARE = 0.001  # A smaller saving is not called a gain.
_LEAST_SPAN = 1.0  # In dB. The slope of a curve that rises by less is not to be trusted.
FEWEST_IMAGES = 3  # Fewer pictures than this tell nothing of their spread.
# A 95% interval reaches this many standard errors each way, by the degrees of freedom. A count that
# is not listed takes the next lower one, whose interval is up to 2% wider, or about 4% past 30.
_STUDENT_T = {
    2: 4.303,
    3: 3.182,
    4: 2.776,
    5: 2.571,
    6: 2.447,
    7: 2.365,
    8: 2.306,
    9: 2.262,
    10: 2.228,
    12: 2.179,
    15: 2.131,
    20: 2.086,
    30: 2.042,
}


class Measurement(NamedTuple):
    """The size and the quality of the files that a prior makes of some pictures."""

    images: int
    size: int  # The bytes of all the files.
    bpp: float  # The bits per pixel, over all the pictures.
    psnr: float  # The mean, in dB.


@dataclass(frozen=True)
class Gain:
    """What a new prior saves over an old one, on pictures that it was not fitted to.

    A saving is a share of the bytes at equal PSNR. It is below 0 if the files grew.
    """

    images: int
    saved_share: float  # By the geometric mean of the pictures' ratios of sizes.
    extremes: tuple[float, float]  # The least and the greatest saving of any one picture.
    interval: tuple[float, float] | None  # Of the mean, at 95%. `None` if the pictures are too few.
    # The savings on this many images equal the prior's size. It is `None` if no gain is shown.
    images_to_repay: int | None


def measure(pictures: list[Picture], prior: Prior, target: Target, machine: Machine) -> Measurement:
    """Compress the pictures to a target, and return the files' size and quality."""
    sizes, psnrs = _sizes_and_psnrs(pictures, prior, target, machine)
    size = sum(sizes)
    bpp = 8 * size / sum(map(area_of, pictures))
    return Measurement(len(sizes), size, bpp, float(np.mean(psnrs)))


def _sizes_and_psnrs(
    pictures: list[Picture], prior: Prior, target: Target, machine: Machine
) -> tuple[list[int], list[float]]:
    """Compress the pictures to a target, and return each file's bytes and its PSNR in dB."""
    is_exact = target.has_bound
    effort = Effort.DEFAULT if is_exact else Effort.FAST  # At `fast`, exact files use no prior.
    request = Request.for_measuring(prior, target, effort)
    files = [or_raise(outcome).data for outcome in encode_together(pictures, request, machine)]
    sizes = [len(data) for data in files]
    if is_exact:
        return sizes, [math.inf] * len(files)
    psnrs = [
        min(picture.psnr(decode(data, prior).pixels), _MOST_PSNR)
        for picture, data in zip(pictures, files, strict=True)
    ]
    return sizes, psnrs


def rate_curves(pictures: list[Picture], prior: Prior, machine: Machine) -> np.ndarray:
    """Return each picture's rate curve, as (pictures, 2, points). An exact prior has one point."""
    if prior.kind == EXACT_KIND:
        targets = [Target(max_error=0)]
    else:
        targets = [Target(quality=quality) for quality in _QUALITIES]
    points = []
    for target in targets:
        sizes, psnrs = _sizes_and_psnrs(pictures, prior, target, machine)
        points.append(np.column_stack([np.minimum(psnrs, _MOST_PSNR), np.log(sizes)]))
    curves = np.stack(points, axis=-1)
    return np.array([curve[:, np.argsort(curve[0], kind="stable")] for curve in curves])


def _payload_sizes(frames: list[Frame], prior: Prior) -> list[int]:
    """Return the bytes that each JPEG frame's coefficients take under a `jpeg` prior."""
    encoder = coefficient_encoder(prior)
    with Threads() as threads:
        return [len(encoder.encode(frame, threads)) for frame in frames]


def measure_frames(frames: list[Frame], prior: Prior) -> Measurement:
    """Compress some JPEG frames' coefficients, and return the payloads' size."""
    size = sum(_payload_sizes(frames, prior))
    return Measurement(len(frames), size, 8 * size / sum(map(frame_area, frames)), math.inf)


def frame_rate_curves(frames: list[Frame], prior: Prior) -> np.ndarray:
    """Return each JPEG frame's rate curve, which has one point, as (frames, 2, 1)."""
    return np.array([[[_MOST_PSNR], [math.log(size)]] for size in _payload_sizes(frames, prior)])


def gain_between(
    before: np.ndarray, after: np.ndarray, *, area_scale: float, prior_size: int
) -> Gain:
    """Return the gain from some pictures' rate curves to the same pictures' under a new prior.

    Each picture is compared at the PSNR of its old curve's middle point. The curves were measured
    on *windows*, which are crops of the images, and the whole images have `area_scale` times their
    area. `prior_size` is the new prior's size in bytes. A gain counts as *shown*, and has a number
    of images that repay the prior, only if its whole interval is above zero.
    """
    psnrs = before[:, 0, before.shape[2] // 2]
    log_bytes_before = np.array(list(map(_log_bytes_at, psnrs, before)))
    log_bytes_after = np.array(list(map(_log_bytes_at, psnrs, after)))
    log_ratios = log_bytes_after - log_bytes_before
    saved_share = _saving(log_ratios.mean())
    extremes = _saving(log_ratios.max()), _saving(log_ratios.min())
    interval = _interval_of_saving(log_ratios)

    saved_bytes_per_image = saved_share * np.exp(log_bytes_before).mean() * area_scale
    is_above_zero = interval is not None and interval[0] > 0
    images_to_repay = None
    if is_above_zero and saved_share >= _LEAST_SAVED_SHARE and saved_bytes_per_image >= 1:
        images_to_repay = math.ceil(prior_size / saved_bytes_per_image)
    return Gain(len(log_ratios), saved_share, extremes, interval, images_to_repay)


def _log_bytes_at(psnr: float, curve: np.ndarray) -> float:
    """Return the log of the bytes that a rate curve takes to reach a PSNR.

    A curve that stops short is extended at its mean slope, so that a prior earns nothing by
    lowering the quality. A curve that starts above the PSNR is charged for its first point.
    """
    psnrs, log_bytes = curve
    slope = np.ptp(log_bytes) / max(np.ptp(psnrs), _LEAST_SPAN)
    shortfall = max(psnr - psnrs[-1], 0)
    return float(np.interp(psnr, psnrs, log_bytes) + slope * shortfall)


def _interval_of_saving(log_ratios: np.ndarray) -> tuple[float, float] | None:
    """Return the 95% interval of the mean saving, or `None` if the pictures are too few for one."""
    count = len(log_ratios)
    if count < FEWEST_IMAGES:
        return None
    freedom = max(listed for listed in _STUDENT_T if listed <= count - 1)
    margin = _STUDENT_T[freedom] * log_ratios.std(ddof=1) / math.sqrt(count)
    return _saving(log_ratios.mean() + margin), _saving(log_ratios.mean() - margin)


def _saving(log_ratio: float) -> float:
    """Return the share of the bytes that is saved, given the log of the new size over the old."""
    return -math.expm1(log_ratio)
