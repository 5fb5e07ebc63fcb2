"""The `photo` cost as a differentiable function, for training and for refining latents.

The real trellis search runs in the forward pass, so the model sees what a decoder will see. No
gradient passes through the choice of indices.
"""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from bayesinr.coding.search import Search
from bayesinr.coding.symbols import tail_root
from bayesinr.model.arithmetic import FloatArithmetic
from bayesinr.model.photo import ERROR_WEIGHT, PhotoModel, finish
from bayesinr.model.synthesis import siren_inputs
from bayesinr.model.walk import Canvas, Decoded, Slot, walk
from bayesinr.model.wavelet import Bands

_DEGREES = 7  # Of the Student's t that the means are fitted by. Its tail matches `tail_root`.


class Costs(NamedTuple):
    """Each is (batch,), in nats."""

    rate: Tensor
    error: Tensor
    mean: Tensor  # Stands in for what the means save, which the indices hide from the gradient.
    correction: Tensor  # The error of the coarser levels after their correction.
    aim: Tensor  # Zero. Its gradient by the pyramid is that of the error which the trellis sees.


def index_nats(parameters: Tensor, offset: Tensor, quantiser: Tensor) -> Tensor:
    """The cost of `coding.symbols`, without its rounding. `parameters` is (5, n)."""
    log_scale, zero_0, zero_1, one_0, one_1 = parameters
    size = (offset.abs() + quantiser).mul(0.5).floor()
    zero, one = zero_0.lerp(zero_1, quantiser), one_0.lerp(one_1, quantiser)
    scale = FloatArithmetic().scale(log_scale)
    inner = 2 * size.clamp(min=2) - 1 - quantiser
    start, near, far = (tail_root(edge / scale) for edge in (3 - quantiser, inner, inner + 2))
    within = -torch.expm1(4 * (near / far).log().clamp(max=-1e-7))
    tail = 4 * (near / start).log() - within.log()
    is_zero, is_one = (size == 0).float(), (size == 1).float()
    rest = F.softplus(one) - is_one * one + math.log(2) + (size > 1) * tail
    return F.softplus(zero) - is_zero * zero + (1 - is_zero) * rest


class _Recorded(Search):
    """Keeps what the costs need. Gradients reach the pyramid as if it had not been quantised."""

    def __init__(self, pyramid: list[Bands], states: int) -> None:
        super().__init__(pyramid, FloatArithmetic(), states=states, error_weight=ERROR_WEIGHT)
        self.rows: list[tuple[Tensor, ...]] = []
        self.correction = pyramid[0].low.new_zeros(pyramid[0].low.shape[1])
        self.aim = pyramid[0].low.new_zeros(())
        self.through = pyramid[0].across.requires_grad

    def code(self, slot: Slot, mean: Tensor, parameters: Tensor) -> Decoded:
        chosen, wanted = super().code(slot, mean, parameters), self.wanted(slot)
        place = 2 * torch.arange(slot.span.start, slot.span.stop, device=mean.device) + slot.phase
        image = (place * slot.lattice.batch // slot.lattice.places).clamp(
            max=slot.lattice.batch - 1
        )
        row = (wanted.detach() - mean, *chosen[1:], slot.valid, image)
        flat = (x.expand_as(mean).flatten() for x in row)
        self.rows.append((parameters.transpose(0, 1).flatten(1), *flat))
        if not self.through:
            return chosen
        probe = wanted - wanted.detach()
        self.aim = self.aim + (probe * (chosen.value - wanted.detach())).sum()
        return Decoded(chosen.value + probe, chosen.offset + probe, chosen.quantiser)

    def corrected(self, level: int, bands: Bands) -> Bands:
        if self.through:
            return bands
        for band, wanted in zip(bands, self.pyramid[level], strict=True):
            self.correction = self.correction + (band - wanted).square().sum((0, 2, 3))
        return Bands(*(band.detach() for band in bands))


def costs(
    model: PhotoModel,
    canvas: Canvas,
    planes: Tensor,
    pyramid: list[Bands],
    *,
    states: int,
    weights: list[Tensor] | None = None,
) -> Costs:
    """Quantise `pyramid`, and compare the result with `planes`, (3, batch, height, width).

    `weights` are the SIREN's, if not the model's own.
    """
    search = _Recorded(pyramid, states)
    walked = walk(model.context, canvas, search)
    state = walked.lattice.join(walked.state)
    rough = walked.planes.transpose(0, 1)
    given = siren_inputs(model.synthesis(state, rough), rough, canvas.step, range(canvas.height))
    weights = weights or model.siren_weights()
    picture = torch.cat([finish(piece, weights) for piece in given], 2)
    error = (picture - planes.transpose(0, 1)).square().sum((1, 2, 3))

    parameters, residual, offset, quantiser, valid, image = (
        torch.cat(column, -1) for column in zip(*search.rows, strict=True)
    )
    scale = search.math.scale(parameters[0].detach() if search.through else parameters[0])
    misfit = scale.log() + (_DEGREES + 1) / 2 * ((residual / scale).square() / _DEGREES).log1p()
    rate, mean = (
        torch.zeros_like(error).scatter_add(0, image, nats * valid)
        for nats in (index_nats(parameters, offset, quantiser), misfit)
    )
    return Costs(
        rate,
        ERROR_WEIGHT * error,
        mean,
        ERROR_WEIGHT * search.correction,
        2 * ERROR_WEIGHT * search.aim,
    )
