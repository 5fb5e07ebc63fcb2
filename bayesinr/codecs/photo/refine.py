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

A *coarse step* leaves out the finest level and synthesis, and so takes a third of the time. It
gains little as a first step. After a whole step it gains most of what a second one would, since
much of that gain comes from averaging out the first one's noise.

`--tune eye` lowers a perceptual distortion instead. Its *tangent* at a decoded picture is a
stand-in for the original, whose squared error has that distortion's gradient there.

This module refines on the CPU, with kernels and without torch. `device_refinement.py` is for a GPU.
"""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bayesinr.codecs.photo.canvas import Canvas
from bayesinr.codecs.photo.context_model import coded_levels
from bayesinr.codecs.photo.gradient.coefficients import CoefficientGradient
from bayesinr.codecs.photo.gradient.synthesis import error_gradient
from bayesinr.codecs.photo.gradient.tape import TapedLevel
from bayesinr.codecs.photo.layout import DETAIL_BANDS, LOW
from bayesinr.codecs.photo.networks import Networks
from bayesinr.codecs.photo.pyramid import analyse, corners, synthesise, update_lows
from bayesinr.codecs.photo.quantiser import TrellisSearch
from bayesinr.codecs.photo.rate_distortion import measure_rate_distortion
from bayesinr.codecs.photo.synthesis import reconstruct_planes
from bayesinr.codecs.photo.windows import LARGEST_SIDE, parts_of
from bayesinr.curves import Point, rate_point
from bayesinr.inr.network.inference import Siren
from bayesinr.kernels.lanes import aligned_zeros
from bayesinr.progress import Progress, within
from bayesinr.runtime.devices import Machine
from bayesinr.runtime.threads import Threads
from bayesinr.step_size import ERROR_WEIGHT

REACH = 0.4  # In steps: the most that one gradient may ask for.
_COARSE_PACE = 0.75  # A coarse step is this share of a whole one, since its gradient is rougher.
_LONE_PACE = 0.55  # A step that no other will correct must be shorter than a first one.


class Refined(NamedTuple):
    """A picture to refine, or a window on it. Both its arrays are planes."""

    target: np.ndarray  # What the quantiser is given. It is moved in place.
    planes: np.ndarray  # The original.
    canvas: Canvas
    siren: Siren
    log: list[Point] | None = None
    # The levels of a pass over the target, if one was taped. The first step uses them up.
    taped_levels: list[TapedLevel] | None = None


def unseen_gradient(
    search: TrellisSearch,
    wanted: np.ndarray | Callable[[np.ndarray], np.ndarray],
    networks: Networks,
    siren: Siren,
    levels: list[TapedLevel] | None = None,
) -> list[list[np.ndarray]]:
    """Return the gradient of all that the trellis misses, by each level's three detail bands.

    It is in nats for a local step, and the kernels compute it. `wanted` is the picture to come
    near, or a function that returns it for the picture that was decoded. Any `levels` are those of
    a pass of `search`, which is then not made again. That list is emptied.
    """
    if not levels:
        levels = list(coded_levels(networks, search.canvas, search, search.threads, TapedLevel))
    if callable(wanted):
        wanted = wanted(reconstruct_planes(levels[-1], siren, search.threads))
    grad_picture, grad_state = error_gradient(levels[-1], siren, wanted, search.threads)
    return _back_through(levels, search, grad_picture, grad_state)


def coarse_gradient(
    search: TrellisSearch, wanted_low: np.ndarray, networks: Networks
) -> list[list[np.ndarray]]:
    """Return what `unseen_gradient` does, but as if the picture were its finest level's low band.

    `wanted_low` is that band of the original. The finest level gets a gradient of zero. The picture
    must have at least two levels, and no step map.
    """
    all_levels = coded_levels(networks, search.canvas, search, search.threads, TapedLevel)
    levels = list(itertools.islice(all_levels, len(search.pyramid) - 1))
    error = levels[-1].whole_picture() - wanted_low / search.canvas.step
    grad_state = aligned_zeros(levels[-1].state.shape, np.float32)
    gradients = _back_through(levels, search, 2 * ERROR_WEIGHT * error, grad_state)
    return [[np.zeros((1, 1, 1), np.float32) for _ in DETAIL_BANDS], *gradients]


def _back_through(
    levels: list[TapedLevel],
    search: TrellisSearch,
    grad_picture: np.ndarray,
    grad_state: np.ndarray,
) -> list[list[np.ndarray]]:
    """Return the levels' gradients, from those of the last one's picture and state.

    `levels` runs from coarse to fine, and is emptied. The result runs from fine to coarse.
    """
    gradients: list[list[np.ndarray]] = []
    while levels:  # The gradient goes back from the finest level, and each is freed in turn.
        level = CoefficientGradient(levels.pop(), search, grad_state)
        gradients.append(level.coefficient_gradients(corners(grad_picture)))
        grad_picture = level.low_band_gradient()
        grad_state = level.parent_state_gradient()
    return gradients


def moves_of(gradient: np.ndarray) -> np.ndarray:
    """Return the targets' moves in local steps that make the trellis's gradient the true one."""
    return np.nan_to_num(gradient / (-2 * ERROR_WEIGHT)).clip(-REACH, REACH)


def pace_at(step: int) -> float:
    """Return the share of the moves that is taken. It falls, to average out rounding's noise."""
    return 0.7 / (1 + 0.4 * step)


@dataclass(frozen=True, kw_only=True)
class Refiner:
    """Refines pictures on the CPU, with the compiled kernels' gradient."""

    networks: Networks
    states: int  # The trellis must have as many as it will in coding, or some gain is lost.
    for_eye: bool  # Whether a better picture is one that looks better, and not a nearer one.
    machine: Machine
    threads: Threads
    # Only the kernels read these two.
    ends_coarsely: bool = False  # Whether the last step is a coarse one.
    move_noise: float = 0  # In steps: how much of each coefficient's whole move is taken off.

    def takes_tape(self, canvas: Canvas) -> bool:
        """Return whether the first step on such a picture can start from `Refined.taped_levels`."""
        return len(parts_of(canvas)) == 1

    def refine(self, pictures: list[Refined], steps: range, progress: Progress) -> None:
        """Move the pictures' targets in place, one window of one picture at a time."""
        for number, picture in enumerate(pictures):
            share = within(progress, number / len(pictures), (number + 1) / len(pictures))
            for (window,), window_share in windows_of([picture], LARGEST_SIDE, share):
                self._refine_window(window, steps, window_share)

    def _tangent(self, picture: Refined) -> Callable[[np.ndarray], np.ndarray]:
        """Return the function that gives the eye's tangent at a decoding of the picture."""
        from bayesinr.codecs.photo.eye.objective import EyeObjective  # It imports torch.

        return EyeObjective(picture.planes, picture.canvas, self.machine).tangent

    def _refine_window(self, picture: Refined, steps: range, progress: Progress) -> None:
        """Move the target of one window, or of a picture that is no larger than a window."""
        canvas = picture.canvas
        pyramid = analyse(picture.target)
        search = TrellisSearch(
            pyramid, canvas, self.threads, states=self.states, error_weight=ERROR_WEIGHT
        )
        wanted = self._tangent(picture) if self.for_eye else picture.planes
        original = analyse(picture.planes)
        for step in steps:
            if picture.log is not None:
                figures = measure_rate_distortion(
                    self.networks, search, picture.siren, picture.planes
                )
                picture.log.append(rate_point("refinement", *figures))
            if self.ends_coarsely and step == steps[-1] and len(pyramid) > 1:
                gradients = coarse_gradient(search, original[0][LOW], self.networks)
                pace = _COARSE_PACE * pace_at(step)
            else:
                gradients = unseen_gradient(
                    search, wanted, self.networks, picture.siren, picture.taped_levels
                )
                pace = _LONE_PACE if steps == range(1) else pace_at(step)
            _move(pyramid, gradients, canvas, pace)
            update_lows(pyramid)
            progress((step + 1 - steps.start) / len(steps))
        _shorten_moves(pyramid, original, self.move_noise * canvas.step)
        picture.target[:] = synthesise(pyramid)


def _move(
    pyramid: list[list[np.ndarray]], gradients: list[list[np.ndarray]], canvas: Canvas, pace: float
) -> None:
    """Move a target's detail bands in place, by the share `pace` of what the gradients ask for."""
    for level, (bands, grad_bands) in enumerate(zip(pyramid, gradients, strict=True)):
        details = canvas.map.with_ratios(level, bands)
        for (band, ratios), gradient in zip(details, grad_bands, strict=True):
            band += pace * canvas.step * moves_of(gradient) * ratios


def _shorten_moves(
    pyramid: list[list[np.ndarray]], original: list[list[np.ndarray]], noise: float
) -> None:
    """Bring each detail coefficient nearer to the original's by up to `noise`, in place."""
    for bands, original_bands in zip(pyramid, original, strict=True):
        for number in DETAIL_BANDS:
            bands[number] -= (bands[number] - original_bands[number]).clip(-noise, noise)


def windows_of(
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
                taped_levels=picture.taped_levels,
            )
            for picture, (window, canvas) in zip(pictures, part, strict=True)
        ]
        yield windows, within(progress, number / len(parts), (number + 1) / len(parts))
