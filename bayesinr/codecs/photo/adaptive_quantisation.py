"""Adaptive quantisation: choosing the step map that `--tune eye` and `--focus` ask for.

A *step map* gives each *cell*, a square of pixels, a quantiser step of its own. For the eye, a step
is coarser where an error is masked, and in a focus it is finer. For the eye, a cell also gets a
*ceiling* on the noise that a decoder may add as texture.

The map takes bytes too, so it gets the smallest cells that the file can afford. A cell's size is
given in *bits*: it is two to that many pixels a side. A *step index* is a step's logarithm.

A *focus* is a region that the user wants kept better. An *octave* is a doubling of the step, and a
*ratio* is a local step over the file's. A *forecast* is a quick estimate of a file's size and PSNR
at every step index.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from bayesinr.bitstream.lossy_tiles import Box
from bayesinr.codecs.job import Job
from bayesinr.codecs.photo.eye.grain import texture_ceilings
from bayesinr.codecs.photo.eye.masking import LEVEL_WEIGHTS, masking_octaves
from bayesinr.codecs.photo.focus import SQUARE_BITS, focus_octaves
from bayesinr.codecs.photo.pooling import block_maxima, stretched_blocks
from bayesinr.codecs.photo.side_information import code_ceilings, code_map
from bayesinr.codecs.photo.step_map import CELL_BITS, FLAT, StepMap, cells_of
from bayesinr.codecs.step_search import LAST_INDEX, Forecast
from bayesinr.entropy.range_coder import RangeCoder
from bayesinr.settings import Target
from bayesinr.step_size import INDICES_PER_OCTAVE

_FOCUS_BITS = 4  # The smallest cells for a focus.
_EYE_BITS = 5  # The smallest cells for the eye.
_MAP_SHARE = 0.03  # The share of a file that the map may take for the eye, and again for a focus.
# A map may always take this many bytes, unless they are more than this share of the file.
_SMALL_MAP_BYTES = 40
_MOST_MAP_SHARE = 0.2
_LEAST_FILE_BYTES = 100  # In a smaller file a map costs more than it gives, even within a focus.
_MOST_COARSER_OCTAVES = 3  # How far a file's own step may move to make up for its map.


class AdaptiveQuantisation(NamedTuple):
    """A picture's step map, and its texture's ceilings. The default changes nothing."""

    map: StepMap = FLAT
    ceilings: np.ndarray | None = None  # A code for each of the map's cells, if there is texture.

    def window(self, box: Box) -> "AdaptiveQuantisation":
        """Return the part for a tile, whose cells start again from its own corner."""
        if self.map.is_flat:
            return self
        bits = self.map.cell_bits
        rows, columns = box
        shape = cells_of(rows.stop - rows.start, columns.stop - columns.start, bits)
        corner = (rows.start >> bits, columns.start >> bits)
        step_map = StepMap(bits, _cells_from(self.map.cells, corner, shape), self.map.weights)
        if self.ceilings is None or step_map.is_flat:
            return AdaptiveQuantisation(step_map)
        return AdaptiveQuantisation(step_map, _cells_from(self.ceilings, corner, shape))


class AnalysedTile(NamedTuple):
    """One tile of a picture, or the whole of it, on the scale of 8-bit samples."""

    box: Box  # Its rows and columns in the picture.
    planes: np.ndarray  # Luma and two chromas, (height, width, 3).
    pyramid: list[list[np.ndarray]]  # Their wavelet bands.


# Gives all of a picture's tiles. A large picture's are made anew for each call, to save memory.
Tiles = Callable[[], Iterable[AnalysedTile]]


def choose_adaptive_quantisation(
    job: Job, tiles: Tiles, index: float, *, textured: bool
) -> tuple[AdaptiveQuantisation, float]:
    """Return the map that the job's target asks for, and the step index to use it with.

    With a byte budget, `index` is returned as it is. Otherwise it is moved to where the file is as
    large as it would be at `index` with no map. `textured` says whether the prior can add texture.
    """
    if job.payload_budget is not None:
        return _finest_affordable(job, tiles, job.payload_budget, textured), index
    unmapped = forecast_under(AdaptiveQuantisation(), _pyramids(tiles))
    log_bytes = float(np.interp(index, unmapped.indices, unmapped.log_bytes))
    adaptation = _finest_affordable(job, tiles, math.exp(log_bytes), textured)
    if adaptation.map.is_flat:
        return adaptation, index
    mapped = forecast_under(adaptation, _pyramids(tiles))
    same_size_index = np.interp(-log_bytes, -mapped.log_bytes, mapped.indices)
    coarsest_index = min(index + _MOST_COARSER_OCTAVES * INDICES_PER_OCTAVE, LAST_INDEX)
    return adaptation, round(min(same_size_index, coarsest_index))


def forecast_under(
    adaptation: AdaptiveQuantisation, pyramids: Iterable[tuple[Box, list[list[np.ndarray]]]]
) -> Forecast:
    """Return the rough size and PSNR by step index under a map, from the tiles' pyramids."""
    return Forecast(
        band if adaptation.map.is_flat else band / ratios
        for box, pyramid in pyramids
        for level, bands in enumerate(pyramid)
        for band, ratios in adaptation.window(box).map.with_ratios(level, bands)
    )


def _pyramids(tiles: Tiles) -> Iterator[tuple[Box, list[list[np.ndarray]]]]:
    """Return an iterator over each tile's box and pyramid."""
    return ((tile.box, tile.pyramid) for tile in tiles())


def _finest_affordable(
    job: Job, tiles: Tiles, file_bytes: float, textured: bool
) -> AdaptiveQuantisation:
    """Return the map with the smallest cells that a file of this size has room for, or none."""
    target = job.target
    size = job.container.size
    if file_bytes < _LEAST_FILE_BYTES:
        return AdaptiveQuantisation()
    focus = focus_octaves(job, lambda: _pyramids(tiles), file_bytes) if target.focus else None
    allowed_bytes = _allowed_bytes(target, file_bytes)
    for bits, eye_bits in _cell_sizes(target):
        shape = cells_of(*size, bits)
        octaves = np.zeros(shape)
        weights = np.zeros_like(LEVEL_WEIGHTS)
        ceilings = None
        if target.is_for_eye:
            cells_per_eye_cell = 1 << (eye_bits - bits)
            masking = _measure_cells(masking_octaves, tiles, size, eye_bits)
            octaves = stretched_blocks(masking, cells_per_eye_cell, shape).copy()
            octaves -= octaves.mean()
            weights = LEVEL_WEIGHTS
            if textured:
                codes = _measure_cells(texture_ceilings, tiles, size, eye_bits)
                ceilings = (
                    stretched_blocks(codes, cells_per_eye_cell, shape) if codes.any() else None
                )
        if focus is not None:
            octaves = _with_focus(octaves, block_maxima(focus, 1 << (bits - SQUARE_BITS)))
        adaptation = AdaptiveQuantisation(StepMap.of(bits, octaves, weights), ceilings)
        if adaptation.map.is_flat:
            break
        if _coded_bytes(adaptation, size) <= allowed_bytes:
            return adaptation
    return AdaptiveQuantisation()


def _allowed_bytes(target: Target, file_bytes: float) -> float:
    """Return how many bytes of a file of this size its map and its ceilings may take."""
    share = 2 * _MAP_SHARE if target.is_for_eye and target.focus else _MAP_SHARE
    return max(share * file_bytes, min(_SMALL_MAP_BYTES, _MOST_MAP_SHARE * file_bytes))


def _cell_sizes(target: Target) -> list[tuple[int, int]]:
    """Return the sizes to try, from the finest: the bits of the map's cells, and of the eye's.

    With both a focus and the eye, the eye's cells grow first.
    """
    eye_sizes = range(_EYE_BITS, CELL_BITS.stop)
    if not target.focus:
        return [(bits, bits) for bits in eye_sizes]
    largest = CELL_BITS[-1]
    sizes = [(bits, largest) for bits in range(_FOCUS_BITS, largest)]
    if target.is_for_eye:
        return [(_FOCUS_BITS, eye_bits) for eye_bits in eye_sizes[:3]] + sizes
    return sizes


def _with_focus(octaves: np.ndarray, focus: np.ndarray) -> np.ndarray:
    """Return how much coarser each cell is, once it is also finer by the octaves of its `focus`."""
    finer = focus - focus.min()
    # The file's own step is put between the two, since coefficients are rounded to a share of it.
    return octaves - finer + np.rint(finer.max()) / 4


def _measure_cells(
    measure: Callable[[np.ndarray, int], np.ndarray], tiles: Tiles, size: tuple[int, int], bits: int
) -> np.ndarray:
    """Return a value for each cell of a picture, by `measure(planes, bits)` of each tile."""
    cells = None
    for (rows, columns), planes, _ in tiles():
        tile_cells = measure(planes, bits)
        if cells is None:
            cells = np.zeros(cells_of(*size, bits), tile_cells.dtype)
        # A tile's corner may lie within a cell, so that its cells stop short of its far edges. The
        # last ones are repeated over the rest of the picture, until later tiles overwrite them.
        rest = cells[rows.start >> bits :, columns.start >> bits :]
        rest[:] = _cells_from(tile_cells, (0, 0), rest.shape)
    assert cells is not None
    return cells


def _cells_from(cells: np.ndarray, corner: tuple[int, int], shape: tuple[int, ...]) -> np.ndarray:
    """Return `shape` rows and columns of `cells` from `corner` on. The last ones repeat."""
    rows = np.minimum(corner[0] + np.arange(shape[0]), cells.shape[0] - 1)
    columns = np.minimum(corner[1] + np.arange(shape[1]), cells.shape[1] - 1)
    return cells[np.ix_(rows, columns)]


def _coded_bytes(adaptation: AdaptiveQuantisation, size: tuple[int, int]) -> int:
    """Return the bytes that the map and the ceilings of a picture of this size take in a file."""
    coder = RangeCoder()
    code_map(coder, size, adaptation.map)
    if adaptation.ceilings is not None:
        code_ceilings(coder, adaptation.map, adaptation.ceilings)
    return len(coder.written())
