"""Refining the quantised wavelet coefficients, by changing the picture that the quantiser is given.

That picture is the *target*, and starts as the original. The quantiser is a trellis search, which
sees only a coefficient's own rate, and its distance from the target. The gradient through the
decoder adds what the coefficient does to the rate of later ones, and to the networks that repair
the picture, of which the *SIREN* is the last. The target moves until the trellis's gradient is, on
average, the true one.

*Planes* are luma and two chromas: (height, width, 3), on the scale of 8-bit samples. A *canvas* has
a picture's size, its quantiser step, any reference picture, and the step map that varies the step.
A *local step* is the step at one place. A cost is in nats: the rate, plus `ERROR_WEIGHT` times the
squared error in steps.

`--tune eye` lowers a perceptual distortion instead. Its *tangent* at a decoded picture is a
stand-in for the original, whose squared error has that distortion's gradient there.

Every level of the wavelet pyramid costs a GPU as many operations, however small it is. So there the
coarsest levels, as far as they hold little of the rate, are coded once by the kernels and not
refined.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from bayesinr.codecs.driver import DEVICE_BYTES
from bayesinr.codecs.photo.architecture import PhotoNetwork, tiers
from bayesinr.codecs.photo.arithmetic import UNIT
from bayesinr.codecs.photo.canvas import Canvas
from bayesinr.codecs.photo.context_model import coded_levels, run_context_model
from bayesinr.codecs.photo.eye.objective import EyeObjective
from bayesinr.codecs.photo.gradient.coefficients import CoefficientGradient
from bayesinr.codecs.photo.gradient.synthesis import error_gradient
from bayesinr.codecs.photo.gradient.tape import TapedLevel
from bayesinr.codecs.photo.layout import DETAIL_BANDS
from bayesinr.codecs.photo.model.batch import Batch, CoarseLevels
from bayesinr.codecs.photo.model.context import Weights
from bayesinr.codecs.photo.model.cost import Pyramid, Refining
from bayesinr.codecs.photo.model.gradients import Figures, by_coefficients
from bayesinr.codecs.photo.networks import Networks
from bayesinr.codecs.photo.pyramid import analyse, corners, synthesise, update_lows
from bayesinr.codecs.photo.quantiser import TrellisSearch
from bayesinr.codecs.photo.rate_distortion import measure_rate_distortion, squared_error
from bayesinr.codecs.photo.synthesis import reconstruct_planes
from bayesinr.codecs.photo.writer import LatentWriter
from bayesinr.curves import Point, rate_point
from bayesinr.image.picture import Picture
from bayesinr.image.planes import planes_of
from bayesinr.inr.network.inference import Siren
from bayesinr.progress import Progress, within
from bayesinr.runtime.devices import Machine, batch_bytes, on_device
from bayesinr.runtime.graphs import Graphed
from bayesinr.runtime.threads import Threads
from bayesinr.step_size import ERROR_WEIGHT

# The kernels' gradient takes about 250 bytes a pixel, so a large picture is refined in parts.
# Smaller parts give larger files: their coarse coefficients are not those of the whole.
_WINDOW = 1536  # The side of a part, in pixels.
_LEAST_WINDOW = 256  # A device with little memory takes parts with a multiple of this side.
_REACH = 0.4  # In steps: the most that one gradient may ask for.
_LEAST_DEVICE_LEVELS = 4  # With three, photos were 0.6% larger.
_MOST_COARSE_SHARE = 0.1  # Of a picture's rate, for the levels that a device does not refine.


class Refined(NamedTuple):
    """A picture to refine, or a window on it. Both its arrays are planes."""

    target: np.ndarray  # What the quantiser is given. It is moved in place.
    planes: np.ndarray  # The original.
    canvas: Canvas
    siren: Siren
    log: list[Point] | None = None


def _spans(length: int, most: int) -> list[slice]:
    """Cut a side into the fewest spans of about equal length that are not much over `most`.

    Each starts at a multiple of a power of two, so its fine coefficients are the whole picture's.
    """
    count = -(-length // most)
    unit = min(most, _LEAST_WINDOW) // 2
    starts = (-(-n * length // (count * unit)) * unit for n in range(count))
    return [slice(*ends) for ends in itertools.pairwise((*starts, length))]


def parts_of(canvas: Canvas, side: int = _WINDOW) -> list[tuple[tuple[slice, slice], Canvas]]:
    """Return windows that cover a picture, each with a canvas of its own."""
    parts = []
    for rows, columns in itertools.product(_spans(canvas.height, side), _spans(canvas.width, side)):
        part = canvas._replace(
            height=rows.stop - rows.start,
            width=columns.stop - columns.start,
            map=canvas.map.window(rows.start, columns.start),
        )
        is_whole = (part.height, part.width) == (canvas.height, canvas.width)
        if canvas.reference and not is_whole:
            part = part._replace(reference=canvas.reference.window((rows, columns)))
        parts.append(((rows, columns), part))
    return parts


def unseen_gradient(
    search: TrellisSearch,
    wanted: np.ndarray | Callable[[np.ndarray], np.ndarray],
    networks: Networks,
    siren: Siren,
) -> list[list[np.ndarray]]:
    """Return the gradient of all that the trellis misses, by each level's three detail bands.

    It is in nats for a local step, and the kernels compute it. `wanted` is the picture to come
    near, or a function that returns it for the picture that was decoded.
    """
    levels = list(coded_levels(networks, search.canvas, search, search.threads, TapedLevel))
    if callable(wanted):
        wanted = wanted(reconstruct_planes(levels[-1], siren, search.threads))
    grad_picture, grad_state = error_gradient(levels[-1], siren, wanted, search.threads)
    gradients: list[list[np.ndarray]] = []
    while levels:  # The gradient goes back from the finest level, and each is freed in turn.
        level = CoefficientGradient(levels.pop(), search, grad_state)
        gradients.append(level.coefficient_gradients(corners(grad_picture)))
        grad_picture = level.low_band_gradient()
        grad_state = level.parent_state_gradient()
    return gradients


def moves_of(gradient: np.ndarray) -> np.ndarray:
    """Return the targets' moves in local steps that make the trellis's gradient the true one."""
    return np.nan_to_num(gradient / (-2 * ERROR_WEIGHT)).clip(-_REACH, _REACH)


def _pace(step: int) -> float:
    """Return the share of the moves that is taken. It falls, to average out rounding's noise."""
    return 0.7 / (1 + 0.4 * step)


def device_level_count(pyramid: list[list[np.ndarray]], canvas: Canvas) -> int:
    """Return how many of a picture's finest levels a device should refine.

    A coefficient's rate is taken as the logarithm of its size in steps, less any reference's.
    """
    rates = np.zeros(len(pyramid))
    for level, bands in enumerate(pyramid):
        for number in DETAIL_BANDS:
            predicted = canvas.reference.pyramid[level][number] if canvas.reference else 0
            sizes = np.abs(bands[number] - predicted) / canvas.step
            rates[level] += np.log(sizes[sizes > 1]).sum()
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
            move = (gradient / (-2 * ERROR_WEIGHT)).nan_to_num().clamp(-_REACH, _REACH)
            moved[-1].append(band + pace * move * batch.local_steps(level, band))
    update_lows(moved)
    return moved, figures


@dataclass(frozen=True, kw_only=True)
class Refiner:
    """Refines pictures by the kernels or on a device, whichever the machine has."""

    networks: Networks
    states: int  # The trellis must have as many as it will in coding, or some gain is lost.
    for_eye: bool  # Whether a better picture is one that looks better, and not a nearer one.
    machine: Machine
    threads: Threads

    def refine(self, pictures: list[Refined], steps: range, progress: Progress) -> None:
        """Move the pictures' targets, in place. A device takes those of one shape together."""
        by_shape = defaultdict[tuple[int, ...], list[Refined]](list)
        for picture in pictures:
            by_shape[picture.planes.shape].append(picture)
        for number, alike in enumerate(by_shape.values()):
            share = within(progress, number / len(by_shape), (number + 1) / len(by_shape))
            if self.machine.uses_torch():
                self.machine.run_on_device(partial(self._windows_on_device, alike, steps, share))
            else:
                self._windows_by_kernels(alike, steps, share)

    def _windows_by_kernels(
        self, pictures: list[Refined], steps: range, progress: Progress
    ) -> None:
        """Refine pictures of one shape, one window of one picture at a time."""
        for windows, share in _windows(pictures, _WINDOW, progress):
            for window in windows:
                self._by_kernels(window, steps, share)

    def _windows_on_device(
        self, pictures: list[Refined], steps: range, progress: Progress, device: torch.device
    ) -> None:
        """Refine pictures of one shape together, in windows that fit the device's free memory."""
        for windows, share in _windows(pictures, _side_on(device, pictures), progress):
            self._on_device(windows, steps, device, share)

    def _tangent(self, picture: Refined) -> Callable[[np.ndarray], np.ndarray]:
        """Return the function that gives the eye's tangent at a decoding of the picture."""
        return EyeObjective(picture.planes, picture.canvas, self.machine).tangent

    def _by_kernels(self, picture: Refined, steps: range, progress: Progress) -> None:
        """Move one picture's target on the CPU, with the compiled kernels' gradient."""
        canvas = picture.canvas
        pyramid = analyse(picture.target)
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
            for level, (bands, grad_bands) in enumerate(zip(pyramid, gradients, strict=True)):
                details = canvas.map.with_ratios(level, bands)
                for (band, ratios), gradient in zip(details, grad_bands, strict=True):
                    band += _pace(step) * canvas.step * moves_of(gradient) * ratios
            update_lows(pyramid)
            progress((step + 1 - steps.start) / len(steps))
        picture.target[:] = synthesise(pyramid)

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
            pyramid, step_figures = take_step(pyramid, on_device(_pace(step), device))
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
        return _WINDOW
    return min(max(math.isqrt(pixels) // _LEAST_WINDOW, 1) * _LEAST_WINDOW, _WINDOW)


def _windows(
    pictures: list[Refined], side: int, progress: Progress
) -> Iterator[tuple[list[Refined], Progress]]:
    """Yield the same window of every picture, with its share of the progress, for each window.

    Only the first window is logged.
    """
    parts_by_picture = [parts_of(picture.canvas, side) for picture in pictures]
    parts = list(zip(*parts_by_picture, strict=True))
    for number, part in enumerate(parts):
        windows = [
            Refined(
                target=picture.target[window],
                planes=picture.planes[window],
                canvas=canvas,
                siren=picture.siren,
                log=picture.log if number == 0 else None,
            )
            for picture, (window, canvas) in zip(pictures, part, strict=True)
        ]
        yield windows, within(progress, number / len(parts), (number + 1) / len(parts))


def distortion_rise(
    source: Picture, before: np.ndarray, after: np.ndarray, canvas: Canvas, eye: Machine | None
) -> float:
    """Return how many more nats the distortion costs for the samples `after` than for `before`.

    The distortion is the squared error, or with a machine in `eye`, what `--tune eye` lowers.
    """
    rise = 0.0
    for window, part in parts_of(canvas):
        planes, old, new = (
            planes_of(Picture(pixels=samples[window], used=source.used, has_curve=source.has_curve))
            for samples in (source.pixels, before, after)
        )
        squares = squared_error(new - planes, part) - squared_error(old - planes, part)
        rise += EyeObjective(planes, part, eye).rise(old, new, squares) if eye else squares
    return ERROR_WEIGHT * rise / canvas.step**2
