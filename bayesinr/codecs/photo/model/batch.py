"""All that the networks are told about some pictures of one size, already on the device."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from bayesinr.codecs.photo.canvas import Canvas
from bayesinr.codecs.photo.layout import MIDDLE_STEP, STEP_FEATURE_RANGE
from bayesinr.codecs.photo.pyramid import level_sizes, low_gain
from bayesinr.codecs.photo.step_map import INDICES_PER_SHIFT, SHIFTS_PER_OCTAVE
from bayesinr.runtime.devices import on_device


class LevelInputs(NamedTuple):
    """Each broadcasts to (pictures, rows, columns, channels) of the level's grid."""

    ratios: Tensor  # The three colours' local steps, in the file's.
    to_colour: Tensor  # From the low band to about -1 to 1.
    coarseness: Tensor
    step_map: Tensor  # The local step's octaves, and three differences of the levels' weights.


class Batch(NamedTuple):
    height: int
    width: int
    colour: bool
    steps: Tensor  # (pictures, 1, 1, 1), in levels.
    levels: list[LevelInputs]  # From the finest.
    reference: list[list[Tensor]] | None = None  # Its pyramid, in levels. All have one, or none.

    @classmethod
    def of(cls, canvases: list[Canvas], device: torch.device) -> "Batch":
        height, width, colour = canvases[0][:3]
        sizes, is_mapped = level_sizes(height, width), any(x.map.cells.any() for x in canvases)
        levels = []
        for index, grid in enumerate(sizes[1:]):
            each = (_inputs(x, index, grid if is_mapped else (1, 1), sizes) for x in canvases)
            levels.append(LevelInputs(*(on_device(x, device) for x in zip(*each, strict=True))))
        steps = on_device([x.step for x in canvases], device).view(-1, 1, 1, 1)
        pyramids = [x.reference.pyramid for x in canvases if x.reference]
        reference = [
            [on_device(band, device) for band in zip(*level, strict=True)]
            for level in zip(*pyramids, strict=True)
        ]
        return cls(height, width, colour, steps, levels, reference or None)

    @property
    def colours(self) -> int:
        return 3 if self.colour else 1


def _inputs(
    canvas: Canvas, index: int, grid: tuple[int, int], sizes: list[tuple[int, int]]
) -> tuple[np.ndarray, ...]:
    shifts = canvas.map.shifts(index, grid)[..., None]
    (luma, chroma, _), above = (canvas.map.colour_shifts(index + n) for n in (0, 1))
    step_index = canvas.step_index + INDICES_PER_SHIFT * (shifts + luma)
    weights = np.broadcast_to([luma - above[0], chroma - above[1], chroma - luma], (*grid, 3))
    return (
        canvas.map.ratios(index, grid),
        np.full((1, 1, 1), canvas.step / (128 * low_gain(sizes[: index + 1]))),
        (step_index - MIDDLE_STEP).clip(*STEP_FEATURE_RANGE) / 256,
        np.dstack([shifts, weights]) / SHIFTS_PER_OCTAVE,
    )
