"""Refining the latents, by moving the picture that the trellis aims at.

The trellis sees only a coefficient's own rate, and its distance from the aim. The gradient through
the decoder adds what the coefficient does to the rate of later ones, and to the networks that
repair the picture. The aim moves until the trellis's gradient is, on average, the true one.
"""

import itertools
from collections.abc import Callable

import numpy as np

from bayesinr.codecs.photo.canvas import Canvas
from bayesinr.codecs.photo.eye.aim import Aim
from bayesinr.codecs.photo.gradient.coefficients import CoefficientGradient
from bayesinr.codecs.photo.gradient.picture import error_gradient
from bayesinr.codecs.photo.latents import Search
from bayesinr.codecs.photo.networks import Networks
from bayesinr.codecs.photo.pyramid import analyse, corners, synthesise
from bayesinr.codecs.photo.synthesis import draw_planes
from bayesinr.codecs.photo.walk import levels
from bayesinr.devices import Machine
from bayesinr.images.picture import Picture
from bayesinr.images.planes import planes_of
from bayesinr.kernels.threads import Threads
from bayesinr.settings import ERROR_WEIGHT, Progress, within
from bayesinr.variational.drawing import Siren

# The gradient takes about 350 bytes a pixel, so a large picture is refined in parts. Smaller parts
# give larger files: their coarse coefficients are not those of the whole.
_WINDOW = 1536
_REACH = 0.4  # In steps: the most that one gradient may ask for.


def parts_of(canvas: Canvas) -> list[tuple[tuple[slice, slice], Canvas]]:
    """Windows on a picture, each with a canvas of its own."""
    parts = []
    for top, left in itertools.product(*(range(0, side, _WINDOW) for side in canvas[:2])):
        height, width = min(canvas.height - top, _WINDOW), min(canvas.width - left, _WINDOW)
        own = canvas._replace(height=height, width=width, map=canvas.map.window(top, left))
        parts.append(((slice(top, top + height), slice(left, left + width)), own))
    return parts


def unseen_gradient(
    search: Search,
    wanted: np.ndarray | Callable[[np.ndarray], np.ndarray],
    networks: Networks,
    siren: Siren,
) -> list[list[np.ndarray]]:
    """By each level's three detail bands, in nats a step: that of all that the trellis misses.

    `wanted` is the picture to come near, or gives it for the one that was decoded.
    """
    walked = list(levels(networks, search.canvas, search, search.threads, taped=True))
    planes = wanted(draw_planes(walked[-1], siren)) if callable(wanted) else wanted
    by_picture, by_state = error_gradient(walked[-1], siren, planes)
    gradients: list[list[np.ndarray]] = []
    while walked:
        level = CoefficientGradient(walked.pop(), search, by_state)
        gradients.append(level.by_coefficients(corners(by_picture)))
        by_picture, by_state = level.by_low(), level.by_parent_state()
    return gradients


def refine(
    aim: np.ndarray,
    planes: np.ndarray,
    networks: Networks,
    siren: Siren,
    canvas: Canvas,
    states: int,
    steps: range,
    threads: Threads,
    progress: Progress,
    eye: Machine | None = None,
) -> None:
    """Move `aim`, in place, for a better `planes`. Both are (height, width, 3) in levels.

    Better means nearer, or with a machine for the `eye`'s measure, better to look at. `states` is
    that of the trellis that will code the aim: some of the gain is lost on any other.
    """
    parts = parts_of(canvas)
    for number, (window, part) in enumerate(parts):
        pyramid = analyse(aim[window])
        search = Search(pyramid, part, threads, states=states, error_weight=ERROR_WEIGHT)
        wanted = Aim(planes[window], part, eye).tangent if eye else planes[window]
        share = within(progress, number / len(parts), (number + 1) / len(parts))
        for step in steps:
            # Each gradient holds one search's rounding noise, which a falling pace averages out.
            pace = 0.7 / (1 + 0.4 * step) * canvas.step
            gradients = unseen_gradient(search, wanted, networks, siren)
            for level, (bands, by_bands) in enumerate(zip(pyramid, gradients, strict=True)):
                own = part.map.with_ratios(level, bands)
                for (band, ratios), gradient in zip(own, by_bands, strict=True):
                    move = np.nan_to_num(gradient / (2 * ERROR_WEIGHT)).clip(-_REACH, _REACH)
                    band -= pace * move * ratios
            share((step + 1 - steps.start) / len(steps))
        aim[window] = synthesise(pyramid)


def distortion_rise(
    source: Picture, before: np.ndarray, after: np.ndarray, canvas: Canvas, eye: Machine | None
) -> float:
    """In nats: how much more the distortion that `refine` lowers is for the second samples."""
    rise = 0.0
    for window, part in parts_of(canvas):
        planes, old, new = (
            planes_of(Picture(pixels=x[window], used=source.used))
            for x in (source.pixels, before, after)
        )
        squares = _squared_error(new - planes, part) - _squared_error(old - planes, part)
        rise += Aim(planes, part, eye).rise(old, new, squares) if eye else squares
    return ERROR_WEIGHT * rise / canvas.step**2


def _squared_error(error: np.ndarray, canvas: Canvas) -> float:
    """With each coefficient's counted in its own step, as a share of the picture's."""
    if canvas.map.is_flat:
        return float(np.square(error).sum(dtype=float))
    levels = (canvas.map.with_ratios(level, bands) for level, bands in enumerate(analyse(error)))
    return sum(
        float(np.square(band / ratios).sum(dtype=float)) for x in levels for band, ratios in x
    )
