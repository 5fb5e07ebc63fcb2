"""The error that the decoder expects, and *texture*: noise of that size where detail was lost.

A small network, the *error head*, predicts the RMS error from the synthesis network's activations.
It runs at each *position* of a tile, which stands for 2x2 pixels.

The noise is luma alone, in each detail band of the three finest wavelet levels. Its size is the
predicted error times the file's *gain* for the level, held under the *ceiling* that the file gives
each cell of its step map. Errors and noise are on the scale of 8-bit samples.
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
from bayesinr.codecs.photo.pooling import stretched_blocks
from bayesinr.codecs.photo.pyramid import analyse, synthesise
from bayesinr.codecs.photo.step_map import stretched
from bayesinr.codecs.photo.synthesis import Tile
from bayesinr.entropy.blocks import scramble
from bayesinr.kernels.lanes import LANES

GAIN_UNIT = 16  # The stored gain that stands for 1.
_PERIOD = 256  # The noise repeats after this many pixels, which no eye notices.
_LOG_DEVIATION_RANGE = (-8, 3)  # The error head's outputs are clamped to this.
_CEILING_UNIT = 64  # Ceilings are interpolated as integers, in which this stands for 1.


def error_head_extras(canvas: Canvas) -> np.ndarray:
    """Return the error head's four further inputs: the step, and the step map's first weights."""
    coarseness = np.clip(canvas.step_index - MIDDLE_STEP, *STEP_FEATURE_RANGE) / 256
    weight_octaves = canvas.map.weights.ravel()[:3] / 8
    return np.array([coarseness, *weight_octaves], np.float32)


def predicted_deviations(tile: Tile) -> np.ndarray:
    """Return the RMS errors that are expected at a tile's positions, as (rows, columns, 10).

    The first nine are those of luma's three bands in each textured level. The last is a sample's.
    """
    level = tile.level
    extras = np.zeros((len(tile.positions), LANES), np.float32)
    extras[:, :ERROR_EXTRAS] = error_head_extras(level.canvas)
    outputs = level.networks.errors(tile.last_activations, tile.positions, extra=extras)
    log_deviations = outputs.reshape(*tile.grid, -1)[..., : 3 * TEXTURED_LEVELS + 1]
    local_steps = level.canvas.step * tile.ratios[::2, ::2]
    deviations = np.exp(np.nan_to_num(log_deviations).clip(*_LOG_DEVIATION_RANGE)) * local_steps
    # The network ran over a margin too, which is cut off.
    height, width = tile.size
    return deviations[tile.top // 2 :, tile.left // 2 :][: (height + 1) // 2, : (width + 1) // 2]


def at_pixels(values: np.ndarray, tile: Tile) -> np.ndarray:
    """Return the values at a tile's positions, repeated for each of its pixels."""
    return stretched_blocks(values, 2, tile.size)


class Texture(NamedTuple):
    """What a file says of the noise that a decoder may add."""

    gains: tuple[int, ...]  # For each textured level, over `GAIN_UNIT`.
    # There is a code for each cell. 0 allows no noise, and any other an RMS of 2**code.
    ceilings: np.ndarray

    def ceiling_at(self, tile: Tile) -> np.ndarray:
        """Return the most RMS that noise may have at a tile's positions, as (rows, columns)."""
        rows, columns = (np.arange(span.start // 2, (span.stop + 1) // 2) for span in tile.pixels)
        bits = tile.level.canvas.map.cell_bits - 1  # A cell is two to this many positions a side.
        cells = np.where(self.ceilings > 0, _CEILING_UNIT * 2**self.ceilings, 0).astype(np.int16)
        at_rows = stretched(cells, bits, rows)
        return stretched(at_rows.T, bits, columns).T / _CEILING_UNIT

    def noise(self, tile: Tile) -> np.ndarray:
        """Return the noise to add to a tile's luma, as (rows, columns) of pixels."""
        band_gains = np.repeat(self.gains, 3).astype(np.float32)
        band_sizes = predicted_deviations(tile)[..., :-1] * band_gains / GAIN_UNIT
        # A band of the finest level has a quarter as many samples as there are pixels, and so on.
        shares = np.repeat(0.25 ** np.arange(1, TEXTURED_LEVELS + 1, dtype=np.float32), 3)
        total_rms = np.sqrt((np.square(band_sizes) * shares).sum(2)) + 1e-6
        band_sizes *= np.minimum(self.ceiling_at(tile) / total_rms, 1)[..., None]
        rows, columns = (np.arange(span.start, span.stop) % _PERIOD for span in tile.pixels)
        return np.einsum(
            "yxb,yxb->yx", at_pixels(band_sizes, tile), _band_noises()[rows][:, columns]
        )


@cache
def _band_noises() -> np.ndarray:
    """Return (rows, columns, 9): for each textured band, the picture of noise in that band alone.

    The coefficients come from a fixed hash, and have a triangular distribution of variance 1.
    """
    # One transform makes all nine, as a batch with a picture for a level and a colour for a band.
    pyramid = analyse(np.zeros((TEXTURED_LEVELS, _PERIOD, _PERIOD, 3), np.float32))
    count = 0
    for level, bands in enumerate(pyramid[:TEXTURED_LEVELS]):
        for number, band in enumerate(bands[1:]):
            _, rows, columns, _ = band.shape
            words = scramble(count + np.arange(rows * columns)).reshape(rows, columns)
            two_uniforms = ((words >> 16) + (words & 0xFFFF)) / 2**16
            band[level, ..., number] = two_uniforms * 6**0.5 - 6**0.5
            count += words.size
    return np.concatenate(synthesise(pyramid), 2)
