"""The `exact` network in torch: the readable definition, and what fits a prior on any device."""

from collections.abc import Sequence

import torch
from torch import Tensor

from bayesinr.codecs.exact.layout import (
    AT_CANDIDATES,
    AT_LOG_SCALES,
    AT_MEANS,
    AT_SHARED_MEAN,
    BASE,
    OUTPUT_LIMIT,
    SIZE,
    SPREAD,
    TOP,
    VALUE,
)

_LEAST_MASS = 1e-9


def outputs_of(inputs: Tensor, layers: Sequence[Tensor], limits: Tensor) -> Tensor:
    """(sites, OUTPUTS), from (sites, inputs). `limits` are `unit_limits`."""
    units = inputs
    for layer in layers[:-1]:
        units = (units @ layer).clamp(*limits[:, : layer.shape[1]])
    return (units @ layers[-1]).clamp(-OUTPUT_LIMIT, OUTPUT_LIMIT)


def nats_of(outputs: Tensor, facts: Tensor) -> Tensor:
    """Each site's code length, under discretised logistics and point masses at its candidates."""
    outputs, facts = outputs.T.contiguous(), facts.T.contiguous()
    value, spread, weights = facts[VALUE], facts[SPREAD], outputs[:AT_LOG_SCALES].softmax(0)
    gap = value - facts[BASE] - facts[SIZE] * outputs[AT_SHARED_MEAN]
    gap = gap - spread * outputs[AT_MEANS:AT_SHARED_MEAN]
    inverse = (-outputs[AT_LOG_SCALES:AT_MEANS]).exp() / spread
    # The first and the last value take all that is beyond them. This product is the difference of
    # two sigmoids, without its cancellation.
    below = torch.where(value < facts[TOP], torch.sigmoid((gap + 0.5) * inverse), 1)
    above = torch.where(value > 0, torch.sigmoid((0.5 - gap) * inverse), 1)
    smooth = (
        below * above * torch.where((value > 0) & (value < facts[TOP]), -torch.expm1(-inverse), 1)
    )
    masses = torch.cat([smooth, (facts[AT_CANDIDATES:] == value).to(smooth)])
    return -((weights * masses).sum(0) + _LEAST_MASS).log()
