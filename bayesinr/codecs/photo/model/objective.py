"""The `photo` cost as a differentiable function. No gradient passes through a choice of index."""

import math
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from bayesinr.codecs.photo.arithmetic import UNIT
from bayesinr.codecs.photo.canvas import Canvas
from bayesinr.codecs.photo.config import PhotoNetwork
from bayesinr.codecs.photo.latents import AVERAGE_STEP
from bayesinr.codecs.photo.layout import MEAN_DEGREES
from bayesinr.codecs.photo.model.context import Decoded, Slot, Weights, scale_of, walk
from bayesinr.codecs.photo.model.synthesis import picture_of
from bayesinr.codecs.photo.pyramid import analyse
from bayesinr.entropy import trellis
from bayesinr.entropy.symbols import COLOUR_STRIDE, PARAMETERS, tail_root
from bayesinr.settings import ERROR_WEIGHT

STATES = 32


class Costs(NamedTuple):
    """Each is (batch,), in nats."""

    rate: Tensor
    error: Tensor
    mean: Tensor  # Stands in for what the means save, which the indices hide from the gradient.
    correction: Tensor  # The error of the coarser levels after their correction.


def index_nats(parameters: Tensor, offset: Tensor, quantiser: Tensor) -> Tensor:
    """The cost of `entropy.symbols`, without its rounding. `parameters` is (5, n)."""
    log_scale, zero_0, zero_1, one_0, one_1 = parameters
    size = (offset.abs() + quantiser).mul(0.5).floor()
    zero, one = zero_0.lerp(zero_1, quantiser), one_0.lerp(one_1, quantiser)
    scale = scale_of(log_scale)
    inner = 2 * size.clamp(min=2) - 1 - quantiser
    start, near, far = (tail_root(edge / scale) for edge in (3 - quantiser, inner, inner + 2))
    within = -torch.expm1(4 * (near / far).log().clamp(max=-1e-7))
    tail = 4 * (near / start).log() - within.log()
    is_zero, is_one = (size == 0).float(), (size == 1).float()
    rest = F.softplus(one) - is_one * one + math.log(2) + (size > 1) * tail
    return F.softplus(zero) - is_zero * zero + (1 - is_zero) * rest


def misfit_nats(residual: Tensor, scale: Tensor) -> Tensor:
    return (
        scale.log() + (MEAN_DEGREES + 1) / 2 * ((residual / scale).square() / MEAN_DEGREES).log1p()
    )


class _Search:
    """Answers with the trellis's choices, and keeps what the costs need."""

    def __init__(self, pyramid: list[list[Tensor]]) -> None:
        self.pyramid, self.correction = pyramid, torch.zeros_like(pyramid[-1][0][:, 0, 0, 0])
        self.rows: list[tuple[Tensor, ...]] = []

    def average(self) -> Tensor:
        return (self.pyramid[-1][0] / AVERAGE_STEP).round() * AVERAGE_STEP

    def code(self, slot: Slot, mean: Tensor, parameters: Tensor) -> Decoded:
        lattice = slot.lattice
        wanted = lattice.split(self.pyramid[slot.level][slot.band][..., slot.colours])[slot.phase]
        residual, sites = wanted - mean, np.flatnonzero(slot.valid.cpu().numpy())
        head = F.pad(parameters.detach() * UNIT, (0, 0, 0, COLOUR_STRIDE - PARAMETERS)).round_()
        residuals, heads = (
            np.ascontiguousarray(x.cpu().numpy().T[sites])
            for x in (residual.detach(), head.short().flatten(0, 1))
        )
        chosen = np.zeros((2, len(sites), len(mean)), np.float32)
        trellis.search(residuals, heads, STATES, ERROR_WEIGHT, *chosen)
        spread = np.zeros((2, *mean.shape), np.float32)
        spread[..., sites] = chosen.swapaxes(1, 2)
        offset, quantiser = torch.from_numpy(spread).to(mean.device)

        place = 2 * torch.arange(lattice.sites, device=mean.device) + slot.phase
        row = residual, offset, quantiser, slot.valid, place * lattice.batch // lattice.places
        flat = (x.expand_as(mean).flatten() for x in row)
        self.rows.append((parameters.transpose(0, 1).flatten(1), *flat))
        return Decoded((mean.detach() + offset) * slot.valid, offset, quantiser)

    def corrected(self, level: int, bands: list[Tensor]) -> list[Tensor]:
        for band, wanted in zip(bands, self.pyramid[level], strict=True):
            self.correction = self.correction + (band - wanted).square().sum((1, 2, 3))
        return [band.detach() for band in bands]


def costs(
    weights: Weights, network: PhotoNetwork, canvases: list[Canvas], planes: np.ndarray
) -> Costs:
    """Of coding `planes`, (batch, height, width, 3) in levels."""
    like, steps = weights["context.levels"], np.array([x.step for x in canvases], np.float32)
    planes = planes / steps.reshape(-1, 1, 1, 1)
    search = _Search([[like.new_tensor(x) for x in bands] for bands in analyse(planes)])
    picture = picture_of(weights, network, *walk(weights, canvases, search), like.new_tensor(steps))
    error = (picture - like.new_tensor(planes)).square().sum((1, 2, 3))

    parameters, residual, offset, quantiser, valid, image = (
        torch.cat(column, -1) for column in zip(*search.rows, strict=True)
    )
    misfit = misfit_nats(residual, scale_of(parameters[0]))
    rate, mean = (
        torch.zeros_like(error).scatter_add(0, image, nats * valid)
        for nats in (index_nats(parameters, offset, quantiser), misfit)
    )
    return Costs(rate, ERROR_WEIGHT * error, mean, ERROR_WEIGHT * search.correction)
