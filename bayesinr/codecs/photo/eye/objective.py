"""The distortion that `--tune eye` lowers, in forms that a fit by squared error can follow.

It is a blend of two terms. One is the squared error in *local steps*, the quantiser's steps under
the picture's step map. The other is a perceptual metric, which is scaled to pull equally hard.

Every picture here is luma and two chromas: (height, width, 3), on the scale of 8-bit samples.
"""

from typing import NamedTuple

import numpy as np
import torch

from bayesinr.codecs.photo.canvas import Canvas
from bayesinr.codecs.photo.eye.metric import PerceptualMetric
from bayesinr.codecs.photo.pyramid import analyse, synthesise
from bayesinr.codecs.photo.step_map import ratio_of
from bayesinr.runtime.devices import Machine

# The metric's share of the blend. With more, files gain little by it and lose by Butteraugli.
METRIC_SHARE = 0.5
_FINE_LEVELS = 2  # The wavelet levels in which `nearby` follows the slope.


class Slopes(NamedTuple):
    """The gradients of the two terms, with respect to a decoded picture."""

    of_error: np.ndarray  # Of half the squared error.
    of_metric: np.ndarray
    # The factor that makes the metric pull as hard along the error as the squared error does, so
    # that the file keeps its size. It is 0 if either does not rise with the error.
    metric_weight: float


class EyeObjective:
    """The distortion of decoded pictures against one original."""

    def __init__(self, planes: np.ndarray, canvas: Canvas, machine: Machine) -> None:
        """Prepare for the original `planes`. The metric runs on the machine's torch device."""
        self.planes = planes
        self.canvas = canvas
        self.machine = machine
        self.metric = machine.run_on_device(
            lambda device: PerceptualMetric(torch.from_numpy(planes).to(device))
        )

    def slopes(self, decoded: np.ndarray) -> Slopes:
        """Return the gradient of each term at a decoded picture, and the metric's weight there."""
        is_coded = np.arange(3) < self.canvas.colour_count
        error = decoded * is_coded - self.planes
        pyramid = analyse(error)
        for level, bands in enumerate(pyramid):
            for band, ratios in self.canvas.map.with_ratios(level, bands):
                band /= ratios**2
        of_error = synthesise(pyramid)
        of_metric = self._metric_gradient(decoded * is_coded) * is_coded
        error_pull = np.einsum("yxc,yxc->", of_error, error, dtype=float)
        metric_pull = np.einsum("yxc,yxc->", of_metric, error, dtype=float)
        weight = error_pull / metric_pull if min(error_pull, metric_pull) > 0 else 0
        return Slopes(of_error, of_metric, weight)

    def slope(self, decoded: np.ndarray) -> np.ndarray:
        """Return the blend's gradient, scaled so that plain squared error's would be the error."""
        gradient, of_metric, weight = self.slopes(decoded)
        if weight:
            gradient += METRIC_SHARE * (of_metric * np.float32(weight) - gradient)
        return gradient

    def rise(self, before: np.ndarray, after: np.ndarray, error_rise: float) -> float:
        """Return how much the blend rises from one decoded picture to another.

        `error_rise` is how much the squared error rises, and the result is in the same units.
        """
        weight = self.slopes(before).metric_weight
        if not weight:
            return error_rise
        metric_rise = self._metric_value(after) - self._metric_value(before)
        return error_rise + METRIC_SHARE * (2 * weight * metric_rise - error_rise)

    def tangent(self, decoded: np.ndarray) -> np.ndarray:
        """Return the picture whose squared distance, in local steps, has the blend's gradient."""
        ratios = ratio_of(self.canvas.map.shifts(-1, decoded.shape[:2]))[..., None]
        return decoded - self.slope(decoded) * ratios**2

    def nearby(self, decoded: np.ndarray) -> np.ndarray:
        """Return a picture to move toward in one long stride, where `tangent` would overshoot.

        Its fine detail goes down the slope, but no further than it is off. In the coarser levels it
        is the original.
        """
        moves = analyse(decoded - self.planes)
        slopes = analyse(self.slope(decoded))
        for level in range(min(_FINE_LEVELS, len(moves))):
            slope_bands = self.canvas.map.with_ratios(level, slopes[level])
            for move, (slope, ratios) in zip(moves[level][1:], slope_bands, strict=True):
                slope *= ratios**2
                move[:] = slope.clip(-np.abs(move), np.abs(move))
        return decoded - synthesise(moves)

    def _metric_value(self, decoded: np.ndarray) -> float:
        """Return the perceptual metric of a decoded picture."""
        return self.machine.run_on_device(
            lambda device: float(self.metric(torch.from_numpy(decoded).to(device)))
        )

    def _metric_gradient(self, decoded: np.ndarray) -> np.ndarray:
        """Return the perceptual metric's gradient at a decoded picture."""

        def gradient_on(device: torch.device) -> np.ndarray:
            """Return the gradient, as autograd finds it on this device."""
            with torch.enable_grad():
                picture = torch.from_numpy(decoded).to(device).requires_grad_()
                (gradient,) = torch.autograd.grad(self.metric(picture), picture)
            return gradient.cpu().numpy()

        return np.nan_to_num(self.machine.run_on_device(gradient_on))
