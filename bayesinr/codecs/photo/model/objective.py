"""The terms of the `photo` cost."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from bayesinr.codecs.photo.layout import MEAN_DEGREES
from bayesinr.codecs.photo.model.context import scale_of
from bayesinr.entropy.symbols import tail_root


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
