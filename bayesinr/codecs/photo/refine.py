"""Refining the latents, by moving the quantiser's target away from the picture.

The trellis sees only a coefficient's own rate, and its distance from the target. The gradient
through the decoder adds what the coefficient does to the rate of later ones, and to the networks
that repair the picture. The target moves until the trellis's gradient is, on average, the true one.
"""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from bayesinr.codecs.driver import DEVICE_BYTES
from bayesinr.codecs.photo.canvas import Canvas
from bayesinr.codecs.photo.context_model import coded_levels
from bayesinr.codecs.photo.eye.objective import EyeObjective
from bayesinr.codecs.photo.gradient.coefficients import CoefficientGradient
from bayesinr.codecs.photo.gradient.synthesis import error_gradient
from bayesinr.codecs.photo.gradient.tape import TapedLevel
from bayesinr.codecs.photo.model.batch import Batch
from bayesinr.codecs.photo.model.cost import Pyramid, Refining
from bayesinr.codecs.photo.model.gradients import Figures, by_coefficients
from bayesinr.codecs.photo.networks import Networks
from bayesinr.codecs.photo.pyramid import analyse, corners, synthesise, update_lows
from bayesinr.codecs.photo.quantiser import TrellisSearch
from bayesinr.codecs.photo.rate_distortion import measure_rate_distortion, squared_error
from bayesinr.codecs.photo.synthesis import reconstruct_planes
from bayesinr.curves import Point, rate_point
from bayesinr.image.picture import Picture
from bayesinr.image.planes import planes_of
from bayesinr.inr.drawing import Siren
from bayesinr.runtime.devices import Machine, batch_bytes, on_device
from bayesinr.runtime.threads import Threads
from bayesinr.settings import ERROR_WEIGHT, Progress, within

# The kernels' gradient takes about 250 bytes a pixel, so a large picture is refined in parts.
# Smaller parts give larger files: their coarse coefficients are not those of the whole.
_WINDOW, _LEAST_WINDOW = 1536, 256
_REACH = 0.4  # In steps: the most that one gradient may ask for.


class Refined(NamedTuple):
    """A picture, or a window on it. Its arrays are (height, width, 3) in levels."""

    target: np.ndarray  # The quantiser's. It is moved in place.
    planes: np.ndarray  # The original.
    canvas: Canvas
    siren: Siren
    log: list[Point] | None = None


def _spans(length: int, most: int) -> list[slice]:
    """The fewest, and about equal. Each starts where the finer levels' coefficients do."""
    count, unit = -(-length // most), min(most, _LEAST_WINDOW) // 2
    starts = (-(-n * length // (count * unit)) * unit for n in range(count))
    return [slice(*ends) for ends in itertools.pairwise((*starts, length))]


def parts_of(canvas: Canvas, side: int = _WINDOW) -> list[tuple[tuple[slice, slice], Canvas]]:
    """Windows on a picture, each with a canvas of its own."""
    parts = []
    for window in itertools.product(_spans(canvas.height, side), _spans(canvas.width, side)):
        (height, width), corner = (x.stop - x.start for x in window), (x.start for x in window)
        own = canvas._replace(height=height, width=width, map=canvas.map.window(*corner))
        if canvas.reference and own[:2] != canvas[:2]:
            own = own._replace(reference=canvas.reference.window(window))
        parts.append((window, own))
    return parts


def unseen_gradient(
    search: TrellisSearch,
    wanted: np.ndarray | Callable[[np.ndarray], np.ndarray],
    networks: Networks,
    siren: Siren,
) -> list[list[np.ndarray]]:
    """By each level's three detail bands, in nats a step: that of all that the trellis misses.

    `wanted` is the picture to come near, or gives it for the one that was decoded.
    """
    walked = list(coded_levels(networks, search.canvas, search, search.threads, TapedLevel))
    planes = (
        wanted(reconstruct_planes(walked[-1], siren, search.threads))
        if callable(wanted)
        else wanted
    )
    by_picture, by_state = error_gradient(walked[-1], siren, planes, search.threads)
    gradients: list[list[np.ndarray]] = []
    while walked:
        level = CoefficientGradient(walked.pop(), search, by_state)
        gradients.append(level.coefficient_gradients(corners(by_picture)))
        by_picture, by_state = level.low_band_gradient(), level.parent_state_gradient()
    return gradients


def moves_of(gradient: np.ndarray) -> np.ndarray:
    """Of the targets, in local steps: those that would make the trellis's gradient the true one."""
    return np.nan_to_num(gradient / (-2 * ERROR_WEIGHT)).clip(-_REACH, _REACH)


def _pace(step: int) -> float:
    """Each gradient holds one search's rounding noise, which a falling pace averages out."""
    return 0.7 / (1 + 0.4 * step)


def step_on_device(
    weights: dict[str, Tensor],
    networks: Networks,
    quantiser: Refining,
    siren: list[Tensor],
    planes: Tensor,
    step: int,
    tangent: Callable[[Tensor], Tensor] | None = None,
) -> Figures:
    """Move the quantiser's pyramid, in place. Only a `tangent` would wait for the host."""
    gradients, figures = by_coefficients(
        weights, networks.network, quantiser, siren, planes, tangent
    )
    batch = quantiser.batch
    for bands, by_bands, level in zip(quantiser.pyramid, gradients, batch.levels, strict=True):
        for band, gradient in zip(bands[1:], by_bands, strict=True):
            move = (gradient / (2 * ERROR_WEIGHT)).nan_to_num().clamp(-_REACH, _REACH)
            band -= (
                _pace(step) * batch.steps * move * level.ratios[:, : band.shape[1], : band.shape[2]]
            )
    update_lows(quantiser.pyramid)
    return figures


@dataclass(frozen=True, kw_only=True)
class Refiner:
    networks: Networks
    states: int  # Of the trellis that will code the target: some gain is lost on any other.
    for_eye: bool  # Whether a better picture is one that looks better, and not a nearer one.
    machine: Machine
    threads: Threads

    def refine(self, pictures: list[Refined], steps: range, progress: Progress) -> None:
        """The pictures are of one size. Of one that is refined in parts, the first is logged."""
        side, uses_torch = _WINDOW, self.machine.uses_torch()
        if uses_torch:
            pixels = batch_bytes(self.machine.torch_device()) // (DEVICE_BYTES * len(pictures))
            if pixels < pictures[0].planes[..., 0].size:
                side = min(max(math.isqrt(pixels) // _LEAST_WINDOW, 1) * _LEAST_WINDOW, side)
        parts = [*zip(*(parts_of(x.canvas, side) for x in pictures), strict=True)]
        for number, windows in enumerate(parts):
            own = [
                Refined(
                    x.target[window], x.planes[window], canvas, x.siren, None if number else x.log
                )
                for x, (window, canvas) in zip(pictures, windows, strict=True)
            ]
            share = within(progress, number / len(parts), (number + 1) / len(parts))
            if uses_torch:
                with self.machine.torch() as device:
                    self._on_device(own, steps, device, share)
            else:
                for picture in own:
                    self._by_kernels(picture, steps, share)

    def _tangent(self, picture: Refined) -> Callable[[np.ndarray], np.ndarray]:
        return EyeObjective(picture.planes, picture.canvas, self.machine).tangent

    def _by_kernels(self, picture: Refined, steps: range, progress: Progress) -> None:
        pyramid, canvas = analyse(picture.target), picture.canvas
        search = TrellisSearch(
            pyramid, canvas, self.threads, states=self.states, error_weight=ERROR_WEIGHT
        )
        wanted = self._tangent(picture) if self.for_eye else picture.planes
        for step in steps:
            if picture.log is not None:
                figures = measure_rate_distortion(
                    self.networks, search, picture.siren, picture.planes
                )
                picture.log.append(rate_point("refinement", *figures))
            gradients = unseen_gradient(search, wanted, self.networks, picture.siren)
            for level, (bands, by_bands) in enumerate(zip(pyramid, gradients, strict=True)):
                own = canvas.map.with_ratios(level, bands)
                for (band, ratios), gradient in zip(own, by_bands, strict=True):
                    band += _pace(step) * canvas.step * moves_of(gradient) * ratios
            update_lows(pyramid)
            progress((step + 1 - steps.start) / len(steps))
        picture.target[:] = synthesise(pyramid)

    def _on_device(
        self, pictures: list[Refined], steps: range, device: torch.device, progress: Progress
    ) -> None:
        batch, figures = Batch.of([x.canvas for x in pictures], device), []
        weights = {name: on_device(x, device) for name, x in self.networks.tensors.items()}
        layers = zip(*([*x.siren.layers, x.siren.skip] for x in pictures), strict=True)
        siren = [on_device(x, device) for x in layers]
        planes = on_device([x.planes for x in pictures], device)
        pyramid: Pyramid = analyse(on_device([x.target for x in pictures], device))
        tangents = [*map(self._tangent, pictures if self.for_eye else ())]

        def tangent(drawn: Tensor) -> Tensor:
            each = zip(tangents, drawn.contiguous().cpu().numpy(), strict=True)
            return on_device([own(x) for own, x in each], device)

        for step in steps:
            quantiser, own = Refining(pyramid, batch), tangent if tangents else None
            figures.append(
                step_on_device(weights, self.networks, quantiser, siren, planes, step, own)
            )
            progress((step + 1 - steps.start) / len(steps))
        targets = synthesise([[x.cpu().numpy() for x in bands] for bands in pyramid])
        rows = torch.stack([torch.stack(x) for x in figures]).permute(2, 0, 1).tolist()
        for picture, target, own_rows in zip(pictures, targets, rows, strict=True):
            picture.target[:] = target
            if picture.log is not None:
                picture.log.extend(rate_point("refinement", *row) for row in own_rows)


def distortion_rise(
    source: Picture, before: np.ndarray, after: np.ndarray, canvas: Canvas, eye: Machine | None
) -> float:
    """In nats: how much more the distortion that refinement lowers is for the second samples."""
    rise = 0.0
    for window, part in parts_of(canvas):
        planes, old, new = (
            planes_of(Picture(pixels=x[window], used=source.used, has_curve=source.has_curve))
            for x in (source.pixels, before, after)
        )
        squares = squared_error(new - planes, part) - squared_error(old - planes, part)
        rise += EyeObjective(planes, part, eye).rise(old, new, squares) if eye else squares
    return ERROR_WEIGHT * rise / canvas.step**2
