"""The encoder's side of the texture: where a picture has any, and how much of it was lost."""

import numpy as np

from bayesinr.codecs.photo.layout import TEXTURED_LEVELS
from bayesinr.codecs.photo.level import Level
from bayesinr.codecs.photo.payload import MOST_GAIN
from bayesinr.codecs.photo.pooling import block_means, box_sums
from bayesinr.codecs.photo.pyramid import analyse
from bayesinr.codecs.photo.side_information import MOST_CEILING
from bayesinr.codecs.photo.synthesis import Tile, Window, tile_windows
from bayesinr.codecs.photo.texture import GAIN_UNIT, Texture, deviations
from bayesinr.image.picture import Picture
from bayesinr.image.planes import planes_of
from bayesinr.inr.drawing import Siren
from bayesinr.runtime.threads import Threads

_PATCH = 4  # Pixels a side.
_CALM_SHARE = 0.15
_HEADROOM = 1.6  # A ceiling is about this many times the fine detail of a cell's calm patches.
_FAINTEST = 3.2  # In the luma plane. Less detail than this is a clean surface's noise.
_DRAWN_SHARE = 0.2  # A cell where this many pixels equal the next is drawn on flat colour.
_LOST_SHARE = 0.7  # Of what was lost, by RMS. All of it looks harsher than the original.
_MOST_TILES = 12


def ceilings_of(planes: np.ndarray, cell_bits: int) -> np.ndarray:
    """By each cell's calmer patches, which are blank in text and by an edge, but not in grass."""
    luma, side = planes[..., 0], (1 << cell_bits) // _PATCH
    detail = box_sums(np.pad(luma, 1, "edge")) * np.float32(-1 / 9) + luma
    patches = np.sqrt(block_means(np.square(detail, out=detail), _PATCH))
    whole = np.pad(patches, [(0, -length % side) for length in patches.shape], "symmetric")
    cells = whole.reshape(len(whole) // side, side, -1, side)
    calm = np.quantile(cells, _CALM_SHARE, (1, 3)) * _HEADROOM
    codes = np.rint(np.log2(np.maximum(calm, 1))).clip(1, MOST_CEILING)
    repeats = block_means(np.diff(luma, axis=1, append=np.float32(np.inf)) == 0, 1 << cell_bits)
    codes *= (calm > _FAINTEST) * (repeats < _DRAWN_SHARE)
    # A ceiling reaches into the next cell, which may be a cheek beside a striped shirt.
    wide = np.pad(codes, 1, "edge")
    calmest = np.min([wide[:-2, 1:-1], wide[2:, 1:-1], wide[1:-1, :-2], wide[1:-1, 2:]], 0)
    return np.minimum(codes, calmest.clip(min=1) + 1).astype(int)


def texture_gains(
    level: Level, siren: Siren, source: Picture, ceilings: np.ndarray, threads: Threads
) -> tuple[int, ...]:
    """So that noise restores a share of the energy that each level lost where there is texture."""

    def energies(window: Window) -> np.ndarray:
        tile, sums = Tile(level, window), np.zeros((2, TEXTURED_LEVELS))
        luma = planes_of(source.window(*(x.start for x in tile.pixels), *tile.size))[..., 0]
        pyramid = analyse(np.stack([luma, tile.drawn(siren)[0]], 2))
        is_textured, predicted = Texture((), ceilings).ceiling_at(tile) > 1, deviations(tile)
        for index, bands in enumerate(pyramid[:TEXTURED_LEVELS]):
            for number, band in enumerate(bands[1:]):
                own = tuple(slice(0, length << index, 1 << index) for length in band.shape[:2])
                wanted, drawn = np.square(band[is_textured[own]]).sum(0)
                expected = np.square(predicted[own][is_textured[own], 3 * index + number]).sum()
                sums[:, index] += wanted - drawn, expected
        return sums

    every = tile_windows(level)
    some = [every[n] for n in np.random.default_rng(0).permutation(len(every))[:_MOST_TILES]]
    lost, expected = np.sum(threads.map(energies, some), 0)
    gains = _LOST_SHARE * np.sqrt(np.nan_to_num(lost / (expected + 1e-6)).clip(0, 1.5))
    return tuple(min(round(GAIN_UNIT * x), MOST_GAIN) for x in gains)
