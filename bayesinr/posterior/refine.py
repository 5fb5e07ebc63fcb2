"""Refining the latents, by moving the picture that the trellis aims at.

The trellis sees only a coefficient's own rate, and its distance from the aim. The gradient through
the decoder adds what the coefficient does to the rate of later ones, and to the networks that
repair the picture. The aim moves until the trellis's gradient is, on average, the true one.
"""

import itertools
from dataclasses import replace

import torch
from torch import Tensor

from bayesinr.model.photo import ERROR_WEIGHT, PhotoModel
from bayesinr.model.walk import Canvas
from bayesinr.model.wavelet import Bands, analyse, synthesise
from bayesinr.posterior.objective import costs
from bayesinr.settings import Progress, within

# The gradient takes about 4 kB a pixel, so a large picture is refined in parts. Smaller parts give
# larger files: their coarse coefficients are not those of the whole.
_WINDOW = 768
_STATES = 32
_REACH = 0.4  # In steps: the most that one gradient may ask for.


def refine(
    aim: Tensor,
    planes: Tensor,
    model: PhotoModel,
    weights: list[Tensor],
    canvas: Canvas,
    steps: range,
    progress: Progress,
) -> None:
    """Move `aim`, in place, for a better `planes`. Both are (3, batch, height, width) in levels."""
    corners = list(itertools.product(*(range(0, side, _WINDOW) for side in planes.shape[2:])))
    step = canvas.step.view(-1, 1, 1)
    for number, (top, left) in enumerate(corners):
        window = ..., slice(top, top + _WINDOW), slice(left, left + _WINDOW)
        start, wanted = aim[window] / step, planes[window] / step
        part = replace(canvas, height=wanted.shape[2], width=wanted.shape[3])
        share = within(progress, number / len(corners), (number + 1) / len(corners))
        aim[window] = _refined(start, wanted, model, weights, part, steps, share) * step


def _refined(
    start: Tensor,
    wanted: Tensor,
    model: PhotoModel,
    weights: list[Tensor],
    canvas: Canvas,
    steps: range,
    progress: Progress,
) -> Tensor:
    pyramid = [Bands(x.low, *(band.clone() for band in x[1:])) for x in analyse(start)]
    bands = [band.requires_grad_() for level in pyramid for band in level[1:]]
    for step in steps:
        with torch.enable_grad():
            cost = costs(model, canvas, wanted, pyramid, states=_STATES, weights=weights)
            unseen = (cost.rate + cost.error + cost.mean).sum() - cost.aim
            gradients = torch.autograd.grad(unseen, bands, materialize_grads=True)
        # Each gradient holds one search's rounding noise, which a falling pace averages out.
        pace = 0.7 / (1 + 0.4 * step)
        for band, gradient in zip(bands, gradients, strict=True):
            band.sub_((gradient / (2 * ERROR_WEIGHT)).clamp_(-_REACH, _REACH), alpha=pace)
        progress((step + 1 - steps.start) / len(steps))
    low = pyramid[-1].low
    for level in reversed(pyramid):
        low = synthesise(level._replace(low=low))
    return low
