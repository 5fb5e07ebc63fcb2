"""The step map that `--tune eye` and `--focus` ask for, as finely as the file can afford it."""

from typing import NamedTuple

import numpy as np

from bayesinr.codecs.job import Job
from bayesinr.codecs.photo.eye.grain import ceilings_of
from bayesinr.codecs.photo.eye.masking import LEVEL_WEIGHTS, block_means, masking_octaves
from bayesinr.codecs.photo.side import code_ceilings, code_map
from bayesinr.codecs.photo.step_map import CELL_BITS, FLAT, StepMap
from bayesinr.codecs.step_search import Forecast
from bayesinr.entropy.range_coder import RangeCoder
from bayesinr.images.focus import importance_of
from bayesinr.settings import INDICES_PER_OCTAVE

_FOCUS_OCTAVES = np.arange(2, 4.1, 0.25)  # How much finer a focus's step may be than the rest's.
_FOCUS_DB = 6.5  # The gain that the forecast must promise. Real files get a little less.
_FADE = (1, 0.75, 0.35)  # Of a focus, from its own cells outward.
_FIRST_CELL_BITS = {True: 5, False: 4}  # By whether it is for the eye.
_SIDE_SHARE, _MOST_SIDE_SHARE = (
    0.03,
    0.2,
)  # Of the file: what is usual, and what a small one allows.
_SMALL_SIDE_BYTES = 40


class Attention(NamedTuple):
    map: StepMap = FLAT
    ceilings: np.ndarray | None = None  # Of the texture.


def _faded(cells: np.ndarray) -> np.ndarray:
    """So that no edge shows where a focus ends."""
    reach = len(_FADE) - 1
    for _ in range(2):
        wide, count = np.pad(cells, ((reach, reach), (0, 0))), len(cells)
        shifted = [_FADE[abs(n - reach)] * wide[n : n + count] for n in range(2 * reach + 1)]
        cells = np.max(shifted, 0).T
    return cells


def _focus_octaves(pyramid: list[list[np.ndarray]], importance: np.ndarray, size: float) -> float:
    """The least that gives the focus its gain, in a file of this size. A smooth one needs more."""
    inside, outside = [], []
    for bands in pyramid:
        importance = block_means(importance, 2)
        for band in bands[1:]:
            is_inside = importance[: len(band), : band.shape[1]] > 0.4
            inside.append(band[is_inside])
            outside.append(band[~is_inside])
    own, rest = Forecast(inside), Forecast(outside)

    def psnr(octaves: float) -> float:
        others = np.interp(own.indices + INDICES_PER_OCTAVE * octaves, rest.indices, rest.log_bytes)
        return float(np.interp(-np.log(size), -np.logaddexp(own.log_bytes, others), own.psnr))

    return next((x for x in _FOCUS_OCTAVES if psnr(x) >= psnr(0) + _FOCUS_DB), _FOCUS_OCTAVES[-1])


def _bytes_of(attention: Attention, size: tuple[int, int]) -> int:
    code_map(coder := RangeCoder(), size, attention.map)
    if attention.ceilings is not None:
        code_ceilings(coder, attention.map, attention.ceilings)
    return len(coder.written())


def attention_of(
    job: Job,
    planes: np.ndarray,
    pyramid: list[list[np.ndarray]],
    file_bytes: float,
    *,
    textured: bool,
) -> Attention:
    """`planes` and `pyramid` are the job's picture, whose file will take about `file_bytes`."""
    target, size = job.target, job.container.size
    importance = importance_of(target.focus, *size) if target.focus else None
    strength = 0 if importance is None else _focus_octaves(pyramid, importance, file_bytes)
    room = max(_SIDE_SHARE * file_bytes, min(_SMALL_SIDE_BYTES, _MOST_SIDE_SHARE * file_bytes))
    for bits in range(_FIRST_CELL_BITS[target.is_for_eye], CELL_BITS.stop):
        octaves = masking_octaves(planes, bits) if target.is_for_eye else np.zeros((1, 1))
        octaves -= octaves.mean()
        if importance is not None:
            cells = block_means(importance, 1 << bits)
            focus = _faded(cells * (importance.max() / max(cells.max(), 1e-6)))
            finer = strength * (focus - focus.min())
            # The file's own step lies between, since the coefficients' grid is a share of it.
            octaves = octaves - finer + np.rint(finer.max()) / 4
        step_map = StepMap.of(bits, octaves, LEVEL_WEIGHTS * target.is_for_eye)
        ceilings = ceilings_of(planes, bits) if textured and target.is_for_eye else np.zeros(1)
        attention = Attention(step_map, ceilings if ceilings.any() else None)
        if step_map.is_flat:
            break
        if _bytes_of(attention, size) <= room:
            return attention
    return Attention()
