"""All that the networks are told about some pictures of one size, as tensors on the device."""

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
    """One level's inputs. Each broadcasts to (pictures, rows, columns, channels) of its grid."""

    ratios: Tensor  # The three colours' local steps, as multiples of the file's step.
    to_colour: Tensor  # The factor that takes the low band to about -1 to 1.
    coarseness: Tensor  # The local step index, centred and scaled.
    step_map: Tensor  # The local step's octaves, and three differences of the levels' weights.


class CoarseLevels(NamedTuple):
    """What the coarse levels hand down, where they have been coded on the host."""

    low: Tensor  # The picture that they decode to, (pictures, rows, columns, 3) in steps.
    state: Tensor  # The last one's state, (pictures, rows, columns, channels) of half that size.


class Batch(NamedTuple):
    """Pictures of one size. All have colour or none has, and the same holds for a reference."""

    height: int
    width: int
    colour: bool
    steps: Tensor  # The quantiser's, (pictures, 1, 1, 1), in levels of a sample.
    levels: list[LevelInputs]  # The finest comes first.
    reference: list[list[Tensor]] | None = None  # The references' pyramid, in levels of a sample.
    coarse: CoarseLevels | None = None  # If it is set, `levels` has only the finer ones.

    @classmethod
    def of(
        cls,
        canvases: list[Canvas],
        device: torch.device,
        *,
        mapped: bool = False,
        level_count: int | None = None,
    ) -> "Batch":
        """Return the batch of these canvases.

        `mapped` gives the inputs a whole grid even if no step varies, so that their shapes stay
        the same from one batch to the next. `level_count` keeps only that many of the finest
        levels, and the caller must then set `coarse`.
        """
        height, width, colour = canvases[0][:3]
        sizes = level_sizes(height, width)
        mapped = mapped or any(x.map.cells.any() for x in canvases)
        levels = []
        for index, grid in enumerate(sizes[1:][:level_count]):
            inputs = [_level_inputs(x, index, grid if mapped else (1, 1), sizes) for x in canvases]
            levels.append(LevelInputs(*(on_device(x, device) for x in zip(*inputs, strict=True))))
        steps = on_device([x.step for x in canvases], device).view(-1, 1, 1, 1)
        pyramids = [x.reference.pyramid[:level_count] for x in canvases if x.reference]
        reference = [
            [on_device(band, device) for band in zip(*level, strict=True)]
            for level in zip(*pyramids, strict=True)
        ]
        return cls(height, width, colour, steps, levels, reference or None)

    @property
    def colours(self) -> int:
        return 3 if self.colour else 1

    def local_steps(self, level: int, band: Tensor) -> Tensor:
        """Return the step of each of a band's coefficients, in levels of a sample."""
        return self.steps * self.levels[level].ratios[:, : band.shape[1], : band.shape[2]]


def _level_inputs(
    canvas: Canvas, index: int, grid: tuple[int, int], sizes: list[tuple[int, int]]
) -> tuple[np.ndarray, ...]:
    """Return one picture's part of each of the `LevelInputs` of level `index`."""
    shifts = canvas.map.shifts(index, grid)[..., None]
    luma, chroma, _ = canvas.map.colour_shifts(index)
    coarser_luma, coarser_chroma, _ = canvas.map.colour_shifts(index + 1)
    step_index = canvas.step_index + INDICES_PER_SHIFT * (shifts + luma)
    differences = [luma - coarser_luma, chroma - coarser_chroma, chroma - luma]
    return (
        canvas.map.ratios(index, grid),
        np.full((1, 1, 1), canvas.step / (128 * low_gain(sizes[: index + 1]))),
        (step_index - MIDDLE_STEP).clip(*STEP_FEATURE_RANGE) / 256,
        np.dstack([shifts, np.broadcast_to(differences, (*grid, 3))]) / SHIFTS_PER_OCTAVE,
    )
