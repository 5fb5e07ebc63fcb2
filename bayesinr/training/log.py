"""The figures of each step of `fit-prior`, for `--log`."""

import torch
from torch import Tensor

from bayesinr.curves import Point, rate_point

_WAITING = 64  # Steps whose figures stay on the device, so that few steps wait for it.


class FitLog:
    def __init__(self) -> None:
        self._points, self._waiting = list[Point](), list[tuple[str, Tensor]]()

    def note(self, stage: str, figures: Tensor) -> None:
        """A row for each picture: its rate's nats, its error's, and its mean square error."""
        means = [
            figures[:, 0].mean(),
            figures[:, 1].mean(),
            figures[:, 2].clamp(min=1e-3).log().mean().exp(),
        ]
        self._waiting.append((stage, torch.stack(means)))
        if len(self._waiting) >= _WAITING:
            self.points()

    def points(self) -> list[Point]:
        self._points += [rate_point(stage, *row.tolist()) for stage, row in self._waiting]
        self._waiting.clear()
        return self._points
