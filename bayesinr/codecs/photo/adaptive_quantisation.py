"""The step map that `--tune eye` and `--focus` ask for, as finely as the file can afford it."""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from bayesinr.bitstream.lossy_tiles import Box
from bayesinr.codecs.job import Job
from bayesinr.codecs.photo.eye.grain import ceilings_of
from bayesinr.codecs.photo.eye.masking import LEVEL_WEIGHTS, masking_octaves
from bayesinr.codecs.photo.pooling import block_means
from bayesinr.codecs.photo.side_information import code_ceilings, code_map
from bayesinr.codecs.photo.step_map import CELL_BITS, FLAT, StepMap, cells_of
from bayesinr.codecs.step_search import LAST_INDEX, Forecast
from bayesinr.entropy.range_coder import RangeCoder
from bayesinr.image.focus import importance_of, islands_of
from bayesinr.settings import INDICES_PER_OCTAVE, Target

_LEAST_OCTAVES, _MOST_OCTAVES = 2.0, 4.0  # How much finer a focus's step may be than the rest's.
_FOCUS_DB = 7.25  # The gain that the forecast must promise. Real files get a little less.
_MOST_ISLANDS = 8  # Parts of a focus that get a strength of their own.
_FADE_BITS, _FADE = 3, (1, 0.8, 0.6, 0.4, 0.2)  # Of a focus, from its own squares of 8 outward.
_FOCUS_BITS, _EYE_BITS = 4, 5  # The smallest cells.
_SIDE_SHARE, _MOST_SIDE_SHARE = (
    0.03,
    0.2,
)  # Of the file: what is usual, and what a small one allows.
_SMALL_SIDE_BYTES = 40
_LEAST_BYTES = 100  # In a smaller file a map costs more than it gives, even within a focus.


class AdaptiveQuantisation(NamedTuple):
    map: StepMap = FLAT
    ceilings: np.ndarray | None = None  # Of the texture.

    def window(self, box: Box) -> "AdaptiveQuantisation":
        bits, (rows, columns) = self.map.cell_bits, box
        if self.map.is_flat:
            return self
        shape = cells_of(rows.stop - rows.start, columns.stop - columns.start, bits)
        own = np.ix_(
            *(
                np.minimum((x.start >> bits) + np.arange(count), length - 1)
                for x, count, length in zip(box, shape, self.map.cells.shape, strict=True)
            )
        )
        step_map = StepMap(bits, self.map.cells[own], self.map.weights)
        return AdaptiveQuantisation(
            step_map, None if self.ceilings is None or step_map.is_flat else self.ceilings[own]
        )


class AnalysedTile(NamedTuple):
    """A picture, or one of its tiles."""

    box: Box
    planes: np.ndarray
    pyramid: list[list[np.ndarray]]


Pieces = Callable[[], Iterable[AnalysedTile]]  # A large picture's are made anew each time.


def forecast_under(
    attention: AdaptiveQuantisation, pyramids: Iterable[tuple[Box, list[list[np.ndarray]]]]
) -> Forecast:
    return Forecast(
        band if attention.map.is_flat else band / ratios
        for box, pyramid in pyramids
        for level, bands in enumerate(pyramid)
        for band, ratios in attention.window(box).map.with_ratios(level, bands)
    )


def _block_maxima(plane: np.ndarray, side: int) -> np.ndarray:
    for _ in range(2):
        plane = np.maximum.reduceat(plane, np.arange(0, len(plane), side)).T
    return plane


def _cell_sizes(target: Target) -> list[tuple[int, int]]:
    """The bits of the map's cells and of the eye's, from the finest. The eye's give way first."""
    for_eye, last = range(_EYE_BITS, CELL_BITS.stop), CELL_BITS[-1]
    if not target.focus:
        return [(bits, bits) for bits in for_eye]
    first = [(_FOCUS_BITS, bits) for bits in for_eye[:3] if target.is_for_eye]
    return first + [(bits, last) for bits in range(_FOCUS_BITS, last)]


def _faded(cells: np.ndarray) -> np.ndarray:
    """So that no edge shows where a focus ends."""
    reach = len(_FADE) - 1
    for _ in range(2):
        wide, count = np.pad(cells, ((reach, reach), (0, 0))), len(cells)
        shifted = [_FADE[abs(n - reach)] * wide[n : n + count] for n in range(2 * reach + 1)]
        cells = np.max(shifted, 0).T
    return cells


def _forecast(pieces: Pieces, importance: np.ndarray, inside: bool) -> Forecast:
    """Of the coefficients inside a focus, or of the others."""

    def chosen(piece: AnalysedTile) -> Iterable[np.ndarray]:
        own = importance[piece.box]
        for bands in piece.pyramid:
            own = block_means(own, 2)
            for band in bands[1:]:
                yield band[(own[: len(band), : band.shape[1]] > 0.4) == inside]

    return Forecast(x for piece in pieces() for x in chosen(piece))


def _by_cell(
    measure: Callable[[np.ndarray, int], np.ndarray],
    pieces: Pieces,
    size: tuple[int, int],
    bits: int,
) -> np.ndarray:
    cells = None
    for box, planes, _ in pieces():
        own = measure(planes, bits)
        cells = np.zeros(cells_of(*size, bits), own.dtype) if cells is None else cells
        # A tile's corner may lie within a cell, which then stands for the rest of the picture too.
        rest = cells[box[0].start >> bits :, box[1].start >> bits :]
        rest[:] = own[
            np.ix_(
                *(
                    np.minimum(np.arange(a), b - 1)
                    for a, b in zip(rest.shape, own.shape, strict=True)
                )
            )
        ]
    assert cells is not None
    return cells


def _strengths(each: list[Forecast], rest: Forecast, file_bytes: float) -> np.ndarray:
    """The fewest octaves that give each region its gain. A smooth or a small one needs more."""
    # The rest's step, as far as the finest region's can follow.
    indices = np.union1d(rest.indices, rest.indices + INDICES_PER_OCTAVE * _MOST_OCTAVES)

    def psnrs(octaves: np.ndarray) -> np.ndarray:
        own = [indices - INDICES_PER_OCTAVE * x for x in (*octaves, 0)]
        parts = list(zip(own, [*each, rest], strict=True))
        log_bytes = np.logaddexp.reduce([np.interp(at, x.indices, x.log_bytes) for at, x in parts])
        index = np.interp(-np.log(file_bytes), -log_bytes, indices)
        found = zip(index - INDICES_PER_OCTAVE * octaves, each, strict=True)
        return np.array([np.interp(at, x.indices, x.psnr) for at, x in found])

    octaves = np.full(len(each), _LEAST_OCTAVES)
    wanted = psnrs(0 * octaves) + _FOCUS_DB
    while (is_short := (psnrs(octaves) < wanted) & (octaves < _MOST_OCTAVES)).any():
        octaves += is_short / 4
    return octaves


def _focus_of(job: Job, pieces: Pieces, file_bytes: float) -> np.ndarray:
    """How many octaves finer each small square's step is."""
    importance = importance_of(job.target.focus, *job.container.size)
    squares = _block_maxima(importance, 1 << _FADE_BITS)
    own_square = np.ix_(*(np.arange(length) >> _FADE_BITS for length in importance.shape))
    each, cells = [], []
    for island in islands_of(squares > 0, _MOST_ISLANDS):
        inside = island[own_square]
        importance[inside] /= squares[island].max()  # A grey one has that share of its strength.
        each.append(_forecast(pieces, importance * inside, True))
        cells.append(_faded(squares * island))
    rest = _forecast(pieces, importance, False)
    return np.max([*map(np.multiply, _strengths(each, rest, file_bytes), cells)], 0)


def _bytes_of(attention: AdaptiveQuantisation, size: tuple[int, int]) -> int:
    code_map(coder := RangeCoder(), size, attention.map)
    if attention.ceilings is not None:
        code_ceilings(coder, attention.map, attention.ceilings)
    return len(coder.written())


def choose_adaptive_quantisation(
    job: Job, pieces: Pieces, index: float, *, textured: bool
) -> tuple[AdaptiveQuantisation, float]:
    """Also the step index at which a quality's file is as large as at `index` with no map."""

    def forecast(attention: AdaptiveQuantisation) -> Forecast:
        return forecast_under(attention, ((x.box, x.pyramid) for x in pieces()))

    if job.payload_budget is not None:
        return _affordable(job, pieces, job.payload_budget, textured), index
    plain = forecast(AdaptiveQuantisation())
    log_bytes = float(np.interp(index, plain.indices, plain.log_bytes))
    if (attention := _affordable(job, pieces, math.exp(log_bytes), textured)).map.is_flat:
        return attention, index
    mapped = forecast(attention)
    same = np.interp(-log_bytes, -mapped.log_bytes, mapped.indices)
    return attention, round(min(same, index + 3 * INDICES_PER_OCTAVE, LAST_INDEX))


def _affordable(
    job: Job, pieces: Pieces, file_bytes: float, textured: bool
) -> AdaptiveQuantisation:
    target, size = job.target, job.container.size
    if file_bytes < _LEAST_BYTES:
        return AdaptiveQuantisation()
    focus = _focus_of(job, pieces, file_bytes) if target.focus else None
    share = _SIDE_SHARE * (target.is_for_eye + bool(target.focus))
    room = max(share * file_bytes, min(_SMALL_SIDE_BYTES, _MOST_SIDE_SHARE * file_bytes))
    for bits, eye_bits in _cell_sizes(target):
        shape, ceilings = cells_of(*size, bits), np.zeros(1, int)
        octaves = np.zeros(shape)
        if target.is_for_eye:
            own = np.ix_(*(np.arange(count) >> eye_bits - bits for count in shape))
            octaves = _by_cell(masking_octaves, pieces, size, eye_bits)[own]
            octaves -= octaves.mean()
            ceilings = _by_cell(ceilings_of, pieces, size, eye_bits)[own] if textured else ceilings
        if focus is not None:
            cells = _block_maxima(focus, 1 << bits - _FADE_BITS)
            finer = cells - cells.min()
            # The file's own step lies between, since the coefficients' grid is a share of it.
            octaves = octaves - finer + np.rint(finer.max()) / 4
        step_map = StepMap.of(bits, octaves, LEVEL_WEIGHTS * target.is_for_eye)
        attention = AdaptiveQuantisation(step_map, ceilings if ceilings.any() else None)
        if step_map.is_flat:
            break
        if _bytes_of(attention, size) <= room:
            return attention
    return AdaptiveQuantisation()
