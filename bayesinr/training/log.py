"""Collecting the figures of each step of `fit-prior`, for `--log`."""

import torch
from torch import Tensor

from bayesinr.curves import Point, rate_point

# To read a figure from a GPU makes the host wait for it, so this many steps are read at a time.
_MOST_WAITING_STEPS = 64


class FitLog:
    """The rows of a log, one for each step that a trainer has noted."""

    def __init__(self) -> None:
        """Start with no rows."""
        self._points: list[Point] = []
        self._waiting: list[tuple[str, Tensor]] = []  # Stages, with figures still on the device.

    def note(self, stage: str, figures: Tensor) -> None:
        """Add one step of the named stage, as the means over its pictures.

        `figures` has a row for each picture, and three columns: the nats of its rate, the nats of
        its error, and its mean square error in 8-bit levels.
        """
        rate_nats = figures[:, 0].mean()
        error_nats = figures[:, 1].mean()
        # The geometric mean of the squared errors gives the mean of the PSNRs.
        mean_square = figures[:, 2].clamp(min=1e-3).log().mean().exp()
        self._waiting.append((stage, torch.stack([rate_nats, error_nats, mean_square])))
        if len(self._waiting) >= _MOST_WAITING_STEPS:
            self.points()

    def extend(self, points: list[Point]) -> None:
        """Add the figures of some steps that are already on the host."""
        self.points().extend(points)

    def points(self) -> list[Point]:
        """Return the rows so far. It is the log's own list, and may be extended."""
        for stage, means in self._waiting:
            self._points.append(rate_point(stage, *means.tolist()))
        self._waiting.clear()
        return self._points
