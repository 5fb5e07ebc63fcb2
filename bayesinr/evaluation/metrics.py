"""Two measures of how like its original a decoded picture looks: MS-SSIM and SSIMULACRA2.

More is better in both. `decoded` is always an array of the same shape and type as the picture's.
"""

import io

import numpy as np
import torch
from PIL import Image
from pytorch_msssim import ms_ssim
from ssimulacra2 import compute_ssimulacra2

from bayesinr.image.picture import Picture

_SMALLEST_MS_SSIM_SIDE = 161  # For five scales under a window of 11.
_SMALLEST_SSIMULACRA2_SIDE = 8


def ms_ssim_of(picture: Picture, decoded: np.ndarray) -> float | None:
    """Return the MS-SSIM, which is at most 1, or `None` if the picture is too small for it."""
    if min(decoded.shape[:2]) < _SMALLEST_MS_SSIM_SIDE:
        return None
    return float(ms_ssim(_as_batch(picture), _as_batch(Picture(pixels=decoded, used=picture.used))))


def has_ssimulacra2(picture: Picture) -> bool:
    """Return whether the picture is large enough to be scored by SSIMULACRA2."""
    return min(picture.pixels.shape[:2]) >= _SMALLEST_SSIMULACRA2_SIDE


def ssimulacra2_of(picture: Picture, decoded: np.ndarray) -> float | None:
    """Return the SSIMULACRA2 score, which is at most 100, or `None` if the picture is too small.

    The samples of both are taken to be sRGB, and are rounded to 8 bits.
    """
    if not has_ssimulacra2(picture):
        return None
    original_file = _as_ppm(Picture(pixels=picture.pixels, used=picture.used))
    decoded_file = _as_ppm(Picture(pixels=decoded, used=picture.used))
    return float(compute_ssimulacra2(original_file, decoded_file))


def _as_batch(picture: Picture) -> torch.Tensor:
    """Return a picture's samples from 0 to 255, with the shape (1, channels, height, width)."""
    return torch.from_numpy(picture.levels()).permute(2, 0, 1)[None]


def _as_ppm(picture: Picture) -> io.BytesIO:
    """Return a picture as an 8-bit RGB file in memory."""
    levels = np.rint(picture.levels()).astype(np.uint8)
    rgb = np.broadcast_to(levels, (*levels.shape[:2], 3))
    file = io.BytesIO()
    Image.fromarray(rgb).save(file, "PPM")
    return file
