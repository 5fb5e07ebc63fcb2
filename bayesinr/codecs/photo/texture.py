"""The error that the decoder expects, and a draw from it: noise where detail was lost.

The noise is luma alone, in each band of the three finest levels. Its size is the predicted error's,
times the file's gain for the level, under the ceiling that the file gives each cell.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from bayesinr.codecs.photo.canvas import Canvas
from bayesinr.codecs.photo.layout import (
    ERROR_EXTRAS,
    MIDDLE_STEP,
    STEP_FEATURE_RANGE,
    TEXTURED_LEVELS,
)
from bayesinr.codecs.photo.pyramid import analyse, synthesise
from bayesinr.codecs.photo.step_map import stretched
from bayesinr.codecs.photo.synthesis import Tile
from bayesinr.entropy.blocks import scramble
from bayesinr.kernels.lanes import LANES

GAIN_UNIT = 16
_PERIOD = 256  # The noise repeats after this many pixels, which no eye notices.
_LOG_DEVIATIONS = (-8, 3)


def ceiling_levels(codes: np.ndarray) -> np.ndarray:
    """The most RMS that noise may have in the luma plane."""
    return np.where(codes > 0, 2.0**codes, 0).astype(np.float32)


def error_head_extras(canvas: Canvas) -> np.ndarray:
    """What the head reads besides the synthesis network's last activations."""
    coarseness = np.clip(canvas.step_index - MIDDLE_STEP, *STEP_FEATURE_RANGE) / 256
    return np.array([coarseness, *canvas.map.weights.ravel()[:3] / 8], np.float32)


def deviations(tile: Tile) -> np.ndarray:
    """The predicted RMS errors at the tile's own places, in levels.

    Each textured level's three bands of luma come first, and last is that of a pixel's samples.
    """
    level, (height, width) = tile.level, tile.size
    extra = np.zeros((len(tile.places), LANES), np.float32)
    extra[:, :ERROR_EXTRAS] = error_head_extras(level.canvas)
    logs = level.networks.errors(tile.last_activations, tile.places, extra=extra).reshape(
        *tile.grid, -1
    )
    steps = level.canvas.step * tile.ratios[::2, ::2]
    every = (
        np.exp(np.nan_to_num(logs[..., : 3 * TEXTURED_LEVELS + 1]).clip(*_LOG_DEVIATIONS)) * steps
    )
    return every[tile.top // 2 :, tile.left // 2 :][: (height + 1) // 2, : (width + 1) // 2]


def at_pixels(places: np.ndarray, tile: Tile) -> np.ndarray:
    return places.repeat(2, 0).repeat(2, 1)[: tile.size[0], : tile.size[1]]


@cache
def _noises() -> np.ndarray:
    """(rows, columns, bands): the picture of each band alone, with coefficients of variance 1."""
    pyramid, count = analyse(np.zeros((TEXTURED_LEVELS, _PERIOD, _PERIOD, 3), np.float32)), 0
    for level, bands in enumerate(pyramid[:TEXTURED_LEVELS]):
        for number, band in enumerate(bands[1:]):
            words = scramble(count + np.arange(band[0, ..., 0].size)).reshape(band.shape[1:3])
            band[level, ..., number] = ((words >> 16) + (words & 0xFFFF)) / 2**16 * 6**0.5 - 6**0.5
            count += words.size
    return np.concatenate(synthesise(pyramid), 2)


class Texture(NamedTuple):
    gains: tuple[int, ...]  # By level, over `GAIN_UNIT`.
    ceilings: np.ndarray  # A code for each of the step map's cells.

    def ceiling_at(self, tile: Tile) -> np.ndarray:
        rows, columns = (np.arange(x.start // 2, (x.stop + 1) // 2) for x in tile.pixels)
        bits, fine = tile.level.canvas.map.cell_bits - 1, 64 * ceiling_levels(self.ceilings)
        return stretched(stretched(fine.astype(np.int16), bits, rows).T, bits, columns).T / 64

    def noise(self, tile: Tile) -> np.ndarray:
        """To add to the tile's luma, in levels."""
        sizes = deviations(tile)[..., :-1] * np.repeat(self.gains, 3).astype("f4") / GAIN_UNIT
        shares = np.repeat(0.25 ** np.arange(1, TEXTURED_LEVELS + 1, dtype=np.float32), 3)
        total = np.sqrt((np.square(sizes) * shares).sum(2)) + 1e-6
        sizes *= np.minimum(self.ceiling_at(tile) / total, 1)[..., None]
        rows, columns = (np.arange(x.start, x.stop) % _PERIOD for x in tile.pixels)
        return np.einsum("yxb,yxb->yx", at_pixels(sizes, tile), _noises()[rows][:, columns])
