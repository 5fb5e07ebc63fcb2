"""The cost that `--tune eye` lowers, in forms that a fit by squared error can follow."""

import numpy as np
import torch

from bayesinr.codecs.photo.canvas import Canvas
from bayesinr.codecs.photo.eye.metric import PerceptualMetric
from bayesinr.codecs.photo.pyramid import analyse, synthesise
from bayesinr.codecs.photo.step_map import ratio_of
from bayesinr.runtime.devices import Machine

# The rest is squared error under the step map. With more, files gain little by this measure
# and lose by Butteraugli.
MEASURE_SHARE = 0.5
_FINE_LEVELS = 2


class EyeObjective:
    def __init__(self, planes: np.ndarray, canvas: Canvas, machine: Machine) -> None:
        """`planes` is the original, (height, width, 3) in levels."""
        self.planes, self.canvas, self.machine = planes, canvas, machine
        with machine.torch() as device:
            self.measure = PerceptualMetric(torch.from_numpy(planes).to(device))

    def _by_measure(self, drawn: np.ndarray) -> np.ndarray:
        with self.machine.torch() as device, torch.enable_grad():
            given = torch.from_numpy(drawn).to(device).requires_grad_()
            (gradient,) = torch.autograd.grad(self.measure(given), given)
            return np.nan_to_num(gradient.cpu().numpy())

    def slopes(self, drawn: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
        """Of half the squared error and of the measure, and the measure's weight.

        That makes it pull as hard in all as the squared error does, so that the size stays.
        """
        colours = np.arange(3) < (3 if self.canvas.colour else 1)
        error = drawn * colours - self.planes
        pyramid = analyse(error)
        for level, bands in enumerate(pyramid):
            for band, ratios in self.canvas.map.with_ratios(level, bands):
                band /= ratios**2
        by_error, by_measure = synthesise(pyramid), self._by_measure(drawn * colours) * colours
        own, other = (np.einsum("yxc,yxc->", x, error, dtype=float) for x in (by_error, by_measure))
        return by_error, by_measure, own / other if min(own, other) > 0 else 0

    def slope(self, drawn: np.ndarray) -> np.ndarray:
        """The cost's gradient, in units in which that of plain squared error is the error."""
        by_error, by_measure, weight = self.slopes(drawn)
        if weight:
            by_error += MEASURE_SHARE * (by_measure * np.float32(weight) - by_error)
        return by_error

    def rise(self, before: np.ndarray, after: np.ndarray, by_error: float) -> float:
        """Of the cost, given that of the squared error, and in its units."""
        weight = self.slopes(before)[2]
        with self.machine.torch() as device:
            old, new = (
                float(self.measure(torch.from_numpy(x).to(device))) for x in (before, after)
            )
        return (
            by_error + MEASURE_SHARE * (2 * weight * (new - old) - by_error) if weight else by_error
        )

    def tangent(self, drawn: np.ndarray) -> np.ndarray:
        """The picture whose squared distance, in local steps, has the same slope here."""
        ratios = ratio_of(self.canvas.map.shifts(-1, drawn.shape[:2]))[..., None]
        return drawn - self.slope(drawn) * ratios**2

    def nearby(self, drawn: np.ndarray) -> np.ndarray:
        """A picture to move toward in one long stride, which `tangent` would overshoot.

        Fine detail goes down the slope, but no further than it is off. The rest is the original.
        """
        moves, slopes = analyse(drawn - self.planes), analyse(self.slope(drawn))
        for level in range(min(_FINE_LEVELS, len(moves))):
            own = self.canvas.map.with_ratios(level, slopes[level])
            for move, (slope, ratios) in zip(moves[level][1:], own, strict=True):
                slope *= ratios**2
                move[:] = slope.clip(-np.abs(move), np.abs(move))
        return drawn - synthesise(moves)
