"""Refining the latents, by moving the picture that the trellis aims at.

The trellis sees only each coefficient's own cost. The gradient through the decoder adds what a
coefficient does to the cost of later ones, and to the networks that repair the picture.
"""

from torch import Tensor

from bayesinr.model.photo import PhotoModel
from bayesinr.model.walk import Canvas
from bayesinr.settings import Progress


def refined(
    model: PhotoModel, planes: Tensor, canvas: Canvas, steps: int, progress: Progress
) -> Tensor:
    raise NotImplementedError
