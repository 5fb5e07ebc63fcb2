"""Refinement in torch, as a GPU runs it. `refine.py` explains the method and its terms.

A device refines several pictures of one shape at once. Every level of the wavelet pyramid costs it
as many operations, however small the level is. So the coarsest levels, as far as they hold little
of the rate, are coded once by the kernels and not refined.
"""

import math
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from bayesinr.codecs.driver import DEVICE_BYTES
from bayesinr.codecs.photo.architecture import PhotoNetwork, tiers
from bayesinr.codecs.photo.arithmetic import UNIT
from bayesinr.codecs.photo.canvas import Canvas
from bayesinr.codecs.photo.context_model import run_context_model
from bayesinr.codecs.photo.model.batch import Batch, CoarseLevels
from bayesinr.codecs.photo.model.context import Weights
from bayesinr.codecs.photo.model.cost import Pyramid, Refining
from bayesinr.codecs.photo.model.gradients import Figures, by_coefficients
from bayesinr.codecs.photo.pyramid import analyse, synthesise, update_lows
from bayesinr.codecs.photo.quantiser import TrellisSearch
from bayesinr.codecs.photo.refine import REACH, Refined, Refiner, pace_at, windows_of
from bayesinr.codecs.photo.refinement_budget import rough_rates
from bayesinr.codecs.photo.windows import LARGEST_SIDE, SIDE_UNIT
from bayesinr.codecs.photo.writer import LatentWriter
from bayesinr.curves import rate_point
from bayesinr.progress import Progress, within
from bayesinr.runtime.devices import batch_bytes, on_device
from bayesinr.runtime.graphs import Graphed
from bayesinr.runtime.threads import Threads
from bayesinr.step_size import ERROR_WEIGHT

_LEAST_DEVICE_LEVELS = 4  # With three, photos were 0.6% larger.
_MOST_COARSE_SHARE = 0.1  # Of a picture's rate, for the levels that a device does not refine.


def device_level_count(pyramid: list[list[np.ndarray]], canvas: Canvas) -> int:
    """Return how many of a picture's finest levels a device should refine."""
    rates = np.array([rough_rates(pyramid, canvas, level).sum() for level in range(len(pyramid))])
    rates_from_level = rates[::-1].cumsum()[::-1]
    count = np.count_nonzero(rates_from_level >= _MOST_COARSE_SHARE * rates.sum())
    return min(max(int(count), _LEAST_DEVICE_LEVELS), len(pyramid))


class _CoarseCoding(NamedTuple):
    """One picture's part of `CoarseLevels`, and the rate of those levels."""

    low: np.ndarray
    state: np.ndarray
    nats: float


class DeviceBatch(NamedTuple):
    """What stays the same on a device while some pictures are refined."""

    weights: Weights
    network: PhotoNetwork
    batch: Batch
    siren: list[Tensor]  # Each picture's own layers.
    planes: Tensor  # The originals.
    tangent: Callable[[Tensor], Tensor] | None = None  # It is set only for `--tune eye`.


def step_on_device(
    pictures: DeviceBatch, targets: Pyramid, pace: Tensor
) -> tuple[Pyramid, Figures]:
    """Return the targets after one step, and the figures before it.

    It never waits for the device, unless there is a `tangent`.
    """
    weights, network, batch, siren, planes, tangent = pictures
    quantiser = Refining(targets, batch)
    gradients, figures = by_coefficients(weights, network, quantiser, siren, planes, tangent)
    moved = []
    for level, (low, *details) in enumerate(targets):
        moved.append([low.clone()])
        for band, gradient in zip(details, gradients[level], strict=True):
            move = (gradient / (-2 * ERROR_WEIGHT)).nan_to_num().clamp(-REACH, REACH)
            moved[-1].append(band + pace * move * batch.local_steps(level, band))
    update_lows(moved)
    return moved, figures


class DeviceRefiner(Refiner):
    """Refines pictures on the machine's torch device."""

    def takes_tape(self, canvas: Canvas) -> bool:
        """Return `False`, since the model in torch makes its own passes."""
        return False

    def refine(self, pictures: list[Refined], steps: range, progress: Progress) -> None:
        """Move the pictures' targets, in place. Those of one shape go through together."""
        by_shape = defaultdict[tuple[int, ...], list[Refined]](list)
        for picture in pictures:
            by_shape[picture.planes.shape].append(picture)
        for number, alike in enumerate(by_shape.values()):
            share = within(progress, number / len(by_shape), (number + 1) / len(by_shape))
            self.machine.run_on_device(partial(self._windows_on_device, alike, steps, share))

    def _windows_on_device(
        self, pictures: list[Refined], steps: range, progress: Progress, device: torch.device
    ) -> None:
        """Refine pictures of one shape together, in windows that fit the device's free memory."""
        for windows, share in windows_of(pictures, _side_on(device, pictures), progress):
            self._on_device(windows, steps, device, share)

    def _coarse_coding(
        self, pyramid: list[list[np.ndarray]], canvas: Canvas, index: int
    ) -> _CoarseCoding:
        """Code a picture's pyramid with the kernels, from its coarsest level to level `index`."""
        search = TrellisSearch(
            pyramid, canvas, Threads(), states=self.states, error_weight=ERROR_WEIGHT
        )
        writer = LatentWriter(search)
        level = run_context_model(self.networks, canvas, writer, Threads(), index)
        channels = tiers(self.networks.network)[-1].channels
        return _CoarseCoding(
            low=level.whole_picture(),
            state=level.grid.view(level.state)[..., :channels] / UNIT,
            nats=math.log(256) * len(writer.coder.written()),
        )

    def _fine_levels(
        self, pictures: list[Refined], device: torch.device
    ) -> tuple[Pyramid, Batch, list[float]]:
        """Return the targets' levels that are refined, their batch, and the other levels' nats."""
        canvases = [picture.canvas for picture in pictures]
        pyramids = self.threads.map(lambda picture: analyse(picture.target), pictures)
        pairs = list(zip(pyramids, canvases, strict=True))
        count = max(self.threads.map(lambda pair: device_level_count(*pair), pairs))
        targets = [
            [on_device(band, device) for band in zip(*level, strict=True)]
            for level in zip(*(pyramid[:count] for pyramid in pyramids), strict=True)
        ]
        batch = Batch.of(canvases, device, level_count=count)
        if count == len(pyramids[0]):
            return targets, batch, [0.0] * len(pictures)
        codings = self.threads.map(lambda pair: self._coarse_coding(*pair, count), pairs)
        lows, states, nats = zip(*codings, strict=True)
        coarse = CoarseLevels(on_device(lows, device), on_device(states, device))
        return targets, batch._replace(coarse=coarse), list(nats)

    def _device_batch(
        self, pictures: list[Refined], batch: Batch, device: torch.device
    ) -> DeviceBatch:
        """Copy the networks and all that is fixed about the pictures to the device."""
        tangents = [self._tangent(picture) for picture in pictures] if self.for_eye else []

        def tangent(decoded: Tensor) -> Tensor:
            """Return each decoded picture's tangent, which is worked out on the host."""
            pairs = zip(tangents, decoded.contiguous().cpu().numpy(), strict=True)
            return on_device([tangent_at(planes) for tangent_at, planes in pairs], device)

        sirens = [[*picture.siren.layers, picture.siren.skip] for picture in pictures]
        layers = zip(*sirens, strict=True)  # Each is one layer of every picture's SIREN.
        tensors = self.networks.tensors
        return DeviceBatch(
            weights={name: on_device(tensor, device) for name, tensor in tensors.items()},
            network=self.networks.network,
            batch=batch,
            siren=[on_device(layer, device) for layer in layers],
            planes=on_device([picture.planes for picture in pictures], device),
            tangent=tangent if self.for_eye else None,
        )

    def _on_device(
        self, pictures: list[Refined], steps: range, device: torch.device, progress: Progress
    ) -> None:
        """Move the targets of some pictures of one size together, in torch."""
        pyramid, batch, coarse_nats = self._fine_levels(pictures, device)
        take_step: Callable[[Pyramid, Tensor], tuple[Pyramid, Figures]]
        take_step = partial(step_on_device, self._device_batch(pictures, batch, device))
        # A GPU records the step once and replays it, unless a tangent has to go through the host.
        if not self.for_eye:
            take_step = Graphed(take_step)
        figures = []
        for step in steps:
            pyramid, step_figures = take_step(pyramid, on_device(pace_at(step), device))
            figures.append(torch.stack(step_figures))
            progress((step + 1 - steps.start) / len(steps))
        finest = pyramid[0]
        targets = synthesise([[band.cpu().numpy() for band in finest]])
        logged = torch.stack(figures).permute(2, 0, 1).tolist()
        for number, picture in enumerate(pictures):
            picture.target[:] = targets[number]
            if picture.log is not None:
                for fine_nats, *errors in logged[number]:
                    nats = coarse_nats[number] + fine_nats
                    picture.log.append(rate_point("refinement", nats, *errors))


def _side_on(device: torch.device, pictures: list[Refined]) -> int:
    """Return the side of the largest windows that fit in a device's memory together."""
    pixels = batch_bytes(device) // (DEVICE_BYTES * len(pictures))
    if pixels >= pictures[0].planes[..., 0].size:
        return LARGEST_SIDE
    return min(max(math.isqrt(pixels) // SIDE_UNIT, 1) * SIDE_UNIT, LARGEST_SIDE)
