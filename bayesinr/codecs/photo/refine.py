"""Refining the latents, by moving the picture that the trellis aims at.

The trellis sees only a coefficient's own rate, and its distance from the aim. The gradient through
the decoder adds what the coefficient does to the rate of later ones, and to the networks that
repair the picture. The aim moves until the trellis's gradient is, on average, the true one.
"""

import itertools

import numpy as np

from bayesinr.codecs.photo.canvas import Canvas
from bayesinr.codecs.photo.latents import Search
from bayesinr.codecs.photo.networks import Networks
from bayesinr.codecs.photo.pyramid import analyse, corners, synthesise
from bayesinr.codecs.photo.gradient.picture import error_gradient
from bayesinr.codecs.photo.gradient.coefficients import CoefficientGradient
from bayesinr.codecs.photo.walk import levels
from bayesinr.kernels.threads import Threads
from bayesinr.settings import ERROR_WEIGHT, Progress, within
from bayesinr.variational.drawing import Siren

# The gradient takes about 350 bytes a pixel, so a large picture is refined in parts. Smaller parts
# give larger files: their coarse coefficients are not those of the whole.
_WINDOW = 1536
_STATES = 32
_REACH = 0.4  # In steps: the most that one gradient may ask for.


def unseen_gradient(
    search: Search, planes: np.ndarray, networks: Networks, siren: Siren
) -> list[list[np.ndarray]]:
    """By each level's three detail bands, in nats a step: that of all that the trellis misses."""
    walked = list(levels(networks, search.canvas, search, search.threads, taped=True))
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
    steps: range,
    threads: Threads,
    progress: Progress,
) -> None:
    """Move `aim`, in place, for a better `planes`. Both are (height, width, 3) in levels."""
    starts = list(itertools.product(*(range(0, side, _WINDOW) for side in planes.shape[:2])))
    for number, (top, left) in enumerate(starts):
        window = slice(top, top + _WINDOW), slice(left, left + _WINDOW)
        pyramid, (height, width, _) = analyse(aim[window]), aim[window].shape
        part = canvas._replace(height=height, width=width)
        search = Search(pyramid, part, threads, states=_STATES, error_weight=ERROR_WEIGHT)
        share = within(progress, number / len(starts), (number + 1) / len(starts))
        for step in steps:
            # Each gradient holds one search's rounding noise, which a falling pace averages out.
            pace = 0.7 / (1 + 0.4 * step) * canvas.step
            gradients = unseen_gradient(search, planes[window], networks, siren)
            for bands, by_bands in zip(pyramid, gradients, strict=True):
                for band, gradient in zip(bands[1:], by_bands, strict=True):
                    band -= pace * np.nan_to_num(gradient / (2 * ERROR_WEIGHT)).clip(
                        -_REACH, _REACH
                    )
            share((step + 1 - steps.start) / len(steps))
        aim[window] = synthesise(pyramid)
