"""The data that a batch of SIRENs is fitted to.

Each SIREN in a batch is called a *tile*. A *point* is one row of inputs, such as a pixel's embedded
coordinates, with the outputs that are wanted for it.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from bayesinr.inr.correction.pixels import Pixels


class Points(NamedTuple):
    """What each SIREN should give. Its error sums `error_weights * (outputs - targets)**2`."""

    inputs: Tensor  # (tiles, points, inputs), or (points, inputs) if all tiles share them.
    targets: Tensor  # (tiles, points, outputs)
    error_weights: Tensor  # (tiles, points, outputs), or (tiles, 1, outputs) for all points.

    @classmethod
    def on(cls, device: torch.device, *parts: np.ndarray | Tensor) -> "Points":
        """Return the inputs, targets and error weights as contiguous float32 on `device`."""
        tensors = (torch.as_tensor(part, dtype=torch.float32, device=device) for part in parts)
        return cls(*(tensor.contiguous() for tensor in tensors))

    @classmethod
    def of(cls, device: torch.device, pictures: list[Pixels], weight: float = 1.0) -> "Points":
        """Return a tile for each picture, with as many points as the smallest picture has.

        `weight` scales every picture's error.
        """
        count = min(len(pixels.inputs) for pixels in pictures)
        inputs = _stacked([pixels.inputs[:count] for pixels in pictures])
        targets = _stacked([pixels.targets[:count] for pixels in pictures])
        nats = [pixels.nats * (weight * len(pixels.inputs) / count) for pixels in pictures]
        return cls.on(device, inputs, targets, np.stack(nats))

    def of_tiles(self, tiles: Tensor | slice) -> "Points":
        """Return these tiles, in this order. A slice gives views."""
        inputs = self.inputs if self.inputs.dim() == 2 else self.inputs[tiles]
        return Points(inputs, self.targets[tiles], self.error_weights[tiles])

    def at(self, index: Tensor) -> "Points":
        """Return the points with these numbers, of every tile. A lone row stands for any point."""
        parts = (part if part.shape[-2] == 1 else part.index_select(-2, index) for part in self)
        return Points(*parts)

    def error(self, outputs: Tensor) -> Tensor:
        """Return each tile's error, for `outputs` of the shape of `targets`."""
        return (self.error_weights * (outputs - self.targets).square()).sum((1, 2))


def _stacked(arrays: list[np.ndarray]) -> np.ndarray:
    """Return the arrays along a new first axis. A lone one, which may be large, is not copied."""
    return arrays[0][None] if len(arrays) == 1 else np.stack(arrays)
