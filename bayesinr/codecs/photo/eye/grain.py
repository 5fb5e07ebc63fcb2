"""The encoder's side of *texture*, which is noise that a decoder adds where fine detail was lost.

The decoder predicts the size of its own error, and the encoder sends two things to steer the noise.
A *ceiling* for each cell of the picture keeps it out of areas that were clean. A *gain* for each of
the finest wavelet levels scales the prediction to what was really lost.
"""

import numpy as np

from bayesinr.codecs.photo.layout import TEXTURED_LEVELS
from bayesinr.codecs.photo.level import Level
from bayesinr.codecs.photo.payload import MOST_GAIN
from bayesinr.codecs.photo.pooling import block_means, box_sums
from bayesinr.codecs.photo.pyramid import analyse
from bayesinr.codecs.photo.side_information import MOST_CEILING
from bayesinr.codecs.photo.synthesis import Tile, Window, tile_windows
from bayesinr.codecs.photo.texture import GAIN_UNIT, Texture, predicted_deviations
from bayesinr.image.picture import Picture
from bayesinr.image.planes import planes_of
from bayesinr.inr.network.inference import Siren
from bayesinr.runtime.threads import Threads

_PATCH_SIDE = 4  # Fine detail is measured in patches of this many pixels a side.
_CALM_QUANTILE = 0.15  # A cell is judged by this quantile of its patches' detail.
_HEADROOM = 1.6  # Its ceiling is about this many times that detail.
_FAINTEST = 3.2  # A lower ceiling would stand for no more than a clean surface's noise.
_GRAPHIC_SHARE = 0.2  # A cell where this share of the pixels equal the next is a flat graphic.
_RESTORED_SHARE = 0.7  # Of the RMS that was lost. All of it looks harsher than the original.
_MOST_LOST_RATIO = 1.5  # The lost energy counts as at most this many times the predicted one.
_MOST_TILES = 12  # Three gains need no more than a sample of a large picture.


def texture_ceilings(planes: np.ndarray, cell_bits: int) -> np.ndarray:
    """Return the ceiling's code for each cell of `2**cell_bits` pixels a side, as (rows, columns).

    A code is the base-2 logarithm of the most RMS that noise may have, or 0 for no noise. `planes`
    is the original, (height, width, 3) on the scale of 8-bit samples.
    """
    luma = planes[..., 0]
    ceilings = _calm_detail(luma, cell_bits) * _HEADROOM
    codes = np.rint(np.log2(np.maximum(ceilings, 1))).clip(1, MOST_CEILING)
    equals_next = np.diff(luma, axis=1, append=np.float32(np.inf)) == 0
    is_textured = (ceilings > _FAINTEST) & (
        block_means(equals_next, 1 << cell_bits) < _GRAPHIC_SHARE
    )
    codes *= is_textured
    # A ceiling reaches into the next cell, which may be a cheek beside a striped shirt.
    padded = np.pad(codes, 1, "edge")
    neighbours = [padded[:-2, 1:-1], padded[2:, 1:-1], padded[1:-1, :-2], padded[1:-1, 2:]]
    calmest_neighbour = np.min(neighbours, 0)
    return np.minimum(codes, calmest_neighbour.clip(min=1) + 1).astype(int)


def _calm_detail(luma: np.ndarray, cell_bits: int) -> np.ndarray:
    """Return the RMS of the fine detail in each cell's calmer patches.

    Those are blank in text and beside an edge, but not in grass.
    """
    detail = box_sums(np.pad(luma, 1, "edge")) * np.float32(-1 / 9) + luma
    patches = np.sqrt(block_means(np.square(detail, out=detail), _PATCH_SIDE))
    side = (1 << cell_bits) // _PATCH_SIDE  # Of a cell, in patches.
    padded = np.pad(patches, [(0, -length % side) for length in patches.shape], "symmetric")
    cells = padded.reshape(len(padded) // side, side, -1, side)
    return np.quantile(cells, _CALM_QUANTILE, (1, 3))


def texture_gains(
    level: Level, siren: Siren, source: Picture, ceilings: np.ndarray, threads: Threads
) -> tuple[int, ...]:
    """Return each textured level's gain, over `GAIN_UNIT`, that restores a share of what it lost.

    `level` and `siren` are the coded form of `source`. Only areas that may have noise count.
    """

    def tile_energies(window: Window) -> np.ndarray:
        """Return (2, levels): the energy that a tile's luma lost, and the predicted error's."""
        tile = Tile(level, window)
        rows, columns = tile.pixels
        original = planes_of(source.window(rows.start, columns.start, *tile.size))[..., 0]
        # One transform serves both, with the original and the reconstruction as its two colours.
        pyramid = analyse(np.stack([original, tile.reconstruct(siren)[0]], 2))
        is_textured = Texture((), ceilings).ceiling_at(tile) > 1
        deviations = predicted_deviations(tile)
        energies = np.zeros((2, TEXTURED_LEVELS))
        for index, bands in enumerate(pyramid[:TEXTURED_LEVELS]):
            for number, band in enumerate(bands[1:]):
                # Those two arrays are on the finest level's grid. This picks the band's samples.
                samples = tuple(slice(0, length << index, 1 << index) for length in band.shape[:2])
                counts = is_textured[samples]
                original_energy, decoded_energy = np.square(band[counts]).sum(0)
                energies[0, index] += original_energy - decoded_energy
                energies[1, index] += np.square(
                    deviations[samples][counts, 3 * index + number]
                ).sum()
        return energies

    windows = tile_windows(level)
    chosen = np.random.default_rng(0).permutation(len(windows))[:_MOST_TILES]
    lost, predicted = np.sum(threads.map(tile_energies, [windows[n] for n in chosen]), 0)
    lost_ratios = np.nan_to_num(lost / (predicted + 1e-6)).clip(0, _MOST_LOST_RATIO)
    gains = _RESTORED_SHARE * np.sqrt(lost_ratios)
    return tuple(min(round(GAIN_UNIT * gain), MOST_GAIN) for gain in gains)
