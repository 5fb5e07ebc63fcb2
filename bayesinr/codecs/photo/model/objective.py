"""The terms of the `photo` cost: what an index takes to code, and how far a mean is off."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from bayesinr.codecs.photo.layout import MEAN_DEGREES
from bayesinr.codecs.photo.model.context import scale_of
from bayesinr.entropy.symbols import tail_root


def size_nats(parameters: Tensor, size: Tensor, quantiser: Tensor) -> Tensor:
    """Return the nats of an index of this size, as `entropy.symbols` codes it but unrounded.

    `parameters` is (5, ...): the log scale, and for each quantiser the logits of a size of 0 and
    of a size of 1. `size` has the result's shape, and the others broadcast to it.
    """
    log_scale, zero_0, zero_1, one_0, one_1 = parameters
    zero_logit = zero_0.lerp(zero_1, quantiser)
    one_logit = one_0.lerp(one_1, quantiser)
    # Where the tail starts, and the two edges of this size's share of it.
    near_edge = torch.add(-1 - quantiser, size.clamp(min=2), alpha=2)
    edges = torch.stack([(3 - quantiser).expand_as(near_edge), near_edge, near_edge + 2])
    start, near, far = tail_root(edges / scale_of(log_scale))
    within = -torch.expm1(4 * (near / far).log().clamp(max=-1e-7))
    tail_nats = 4 * (near / start).log() - within.log()
    sign_nats = math.log(2)
    nonzero_nats = F.softplus(one_logit) + sign_nats + torch.where(size > 1, tail_nats, -one_logit)
    return F.softplus(zero_logit) + torch.where(size > 0, nonzero_nats, -zero_logit)


def index_nats(parameters: Tensor, offset: Tensor, quantiser: Tensor) -> Tensor:
    """Return the nats of the index that lies `offset` steps from the mean. See `size_nats`."""
    return size_nats(parameters, (offset.abs() + quantiser).mul(0.5).floor(), quantiser)


def misfit_nats(residual: Tensor, scale: Tensor) -> Tensor:
    """Return the negative log density of a residual under Student's t, without its constant."""
    spread = (residual / scale).square() / MEAN_DEGREES
    return scale.log() + (MEAN_DEGREES + 1) / 2 * spread.log1p()
