"""How much finer the quantiser's step should be in the regions that `--focus` marks.

The marked pixels are grouped into *islands*, which are connected regions. Each gets the smallest
*strength*, in octaves of the step, at which its PSNR is forecast to gain enough in a file of the
same size. The result is given for *squares* of 8x8 pixels.
"""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from bayesinr.bitstream.lossy_tiles import Box
from bayesinr.codecs.job import Job
from bayesinr.codecs.photo.pooling import block_maxima, block_means
from bayesinr.codecs.step_search import Forecast
from bayesinr.image.focus import importance_of, islands_of
from bayesinr.step_size import INDICES_PER_OCTAVE

SQUARE_BITS = 3  # A square is two to this many pixels a side.
# An island's strength lies in this range.
_LEAST_OCTAVES = 2.0
_MOST_OCTAVES = 4.0
_OCTAVE_STEP = 1 / 4  # It is searched as finely as a step map can store it.
_GAIN_DB = 7.25  # What the forecast must promise an island. Real files get a little less.
_MOST_ISLANDS = 8  # Any further ones share the strength of the last.
# The share of a strength, by the distance from its island in squares.
_FADE = (1, 0.8, 0.6, 0.4, 0.2)
_INSIDE = 0.4  # A coefficient is in a region if its pixels' mean importance is above this.

# Gives the box and the wavelet pyramid of each tile of the picture, anew for each call.
Pyramids = Callable[[], Iterable[tuple[Box, list[list[np.ndarray]]]]]


def focus_octaves(job: Job, pyramids: Pyramids, file_bytes: float) -> np.ndarray:
    """Return how many octaves finer each square's step should be, in a file of about this size."""
    importance = importance_of(job.target.focus, *job.container.size)
    squares = block_maxima(importance, 1 << SQUARE_BITS)
    square_of_pixel = np.ix_(*(np.arange(length) >> SQUARE_BITS for length in importance.shape))
    island_forecasts = []
    island_shares = []
    for island in islands_of(squares > 0, _MOST_ISLANDS):
        is_inside = island[square_of_pixel]
        # An island that a mask paints grey is forecast as a white one, and gets a share of that.
        importance[is_inside] /= squares[island].max()
        island_forecasts.append(_forecast(pyramids, importance * is_inside, inside=True))
        island_shares.append(_faded(squares * island))
    background = _forecast(pyramids, importance, inside=False)
    strengths = _strengths(island_forecasts, background, file_bytes)
    pairs = zip(strengths, island_shares, strict=True)
    return np.max([strength * shares for strength, shares in pairs], 0)


def _forecast(pyramids: Pyramids, importance: np.ndarray, *, inside: bool) -> Forecast:
    """Return the size and PSNR by step, for the coefficients inside a region or for those outside.

    `importance` is (height, width), from 0 to 1, and marks the region.
    """

    def chosen_coefficients() -> Iterator[np.ndarray]:
        """Yield those coefficients of each detail band of each tile."""
        for box, pyramid in pyramids():
            level_importance = importance[box]
            for bands in pyramid:
                level_importance = block_means(level_importance, 2)
                for band in bands[1:]:
                    is_inside = level_importance[: len(band), : band.shape[1]] > _INSIDE
                    yield band[is_inside == inside]

    return Forecast(chosen_coefficients())


def _faded(squares: np.ndarray) -> np.ndarray:
    """Return the squares' values spread outward and fading, so that no edge shows."""
    reach = len(_FADE) - 1
    for _ in range(2):  # Each round spreads them down the columns, and transposes.
        row_count = len(squares)
        padded = np.pad(squares, ((reach, reach), (0, 0)))
        shifted = [
            _FADE[abs(start - reach)] * padded[start : start + row_count]
            for start in range(2 * reach + 1)
        ]
        squares = np.max(shifted, 0).T
    return squares


def _strengths(islands: list[Forecast], background: Forecast, file_bytes: float) -> np.ndarray:
    """Return the fewest octaves that give each island its gain. A smooth one needs more."""
    # The background's step indices, carried on as far as the strongest island's can follow.
    indices = np.union1d(
        background.indices, background.indices + INDICES_PER_OCTAVE * _MOST_OCTAVES
    )

    def island_psnrs(octaves: np.ndarray) -> np.ndarray:
        """Return each island's PSNR in a file of `file_bytes`, if it is so many `octaves` finer."""
        log_sizes = [
            np.interp(indices - INDICES_PER_OCTAVE * strength, region.indices, region.log_bytes)
            for strength, region in zip((*octaves, 0), (*islands, background), strict=True)
        ]
        log_file_sizes = np.logaddexp.reduce(log_sizes)
        # Sizes fall as the index rises, and `np.interp` needs them to rise.
        background_index = np.interp(-np.log(file_bytes), -log_file_sizes, indices)
        island_indices = background_index - INDICES_PER_OCTAVE * octaves
        pairs = zip(island_indices, islands, strict=True)
        return np.array([np.interp(index, island.indices, island.psnr) for index, island in pairs])

    wanted_psnrs = island_psnrs(np.zeros(len(islands))) + _GAIN_DB
    octaves = np.full(len(islands), _LEAST_OCTAVES)
    while True:
        needs_more = (island_psnrs(octaves) < wanted_psnrs) & (octaves < _MOST_OCTAVES)
        if not needs_more.any():
            return octaves
        octaves[needs_more] += _OCTAVE_STEP
