"""The terms of the `photo` cost: what an index takes to code, and how far a mean is off."""

import math
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

from bayesinr.codecs.photo.layout import MEAN_DEGREES
from bayesinr.codecs.photo.model.context import scale_of
from bayesinr.entropy.symbols import tail_root
from bayesinr.runtime.devices import on_device

_SIGN_NATS = math.log(2)


@cache  # Never emptied, since a CUDA graph keeps the tensor's address.
def _edge_terms(device: torch.device) -> Tensor:
    """Return the slopes and the offsets, (2, 3), that take a size to its three edges."""
    return on_device([[0, 2, 2], [3, -1, 1]], device)


def size_nats(parameters: Tensor, size: Tensor, quantiser: Tensor) -> Tensor:
    """Return the nats of an index of this size, as `entropy.symbols` codes it but unrounded.

    `parameters` is (5, ...): the log scale, and for each quantiser the logits of a size of 0 and
    of a size of 1. `size` has the result's shape, and the others broadcast to it.
    """
    # Ones in the shapes let a first axis of several quantities broadcast against `size`.
    ones = (1,) * (size.dim() + 1 - parameters.dim())
    parameters = parameters.unflatten(0, (-1, *ones))
    logits = parameters[1::2].lerp(parameters[2::2], quantiser)
    zero_logit, one_logit = logits
    nonzero_nats, above_one_nats = F.softplus(logits)

    # Where the tail starts, and the two edges of this size's share of it.
    slopes, offsets = _edge_terms(size.device).unflatten(1, (-1, *(1,) * size.dim()))
    edges = torch.addcmul(offsets - quantiser, slopes, size.clamp(min=2))
    roots = tail_root(edges / scale_of(parameters[0]))
    # The log of the tail's mass past the start and past the far edge, over that past the near one.
    log_start, log_far = (roots[1] / roots[::2]).log() * 4
    share_within = -torch.expm1(log_far.clamp(max=-4e-7))
    # The log of this size's probability over that of any size above 1, and then of any above 0.
    log_odds = torch.where(size > 1, share_within.log() - log_start, one_logit)
    log_odds = torch.where(size > 0, log_odds - (above_one_nats + _SIGN_NATS), zero_logit)
    return nonzero_nats - log_odds


def index_nats(parameters: Tensor, offset: Tensor, quantiser: Tensor) -> Tensor:
    """Return the nats of the index that lies `offset` steps from the mean. See `size_nats`."""
    return size_nats(parameters, (offset.abs() + quantiser).mul(0.5).floor(), quantiser)


def misfit_nats(residual: Tensor, scale: Tensor) -> Tensor:
    """Return the negative log density of a residual under Student's t, without its constant."""
    spread = (residual / scale).square() / MEAN_DEGREES
    return scale.log() + (MEAN_DEGREES + 1) / 2 * spread.log1p()
