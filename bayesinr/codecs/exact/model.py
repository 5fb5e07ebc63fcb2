"""The `exact` network and its mixture in torch, which fits a prior on any device.

This is the readable definition of what `network` and `mixture` compute as they code. `layout` says
what each of the outputs and of a sample's statistics is.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from bayesinr.codecs.exact.layout import (
    AT_CANDIDATES,
    AT_LOG_SCALES,
    AT_MEANS,
    AT_SHARED_MEAN,
    BASE,
    COMPONENTS,
    OUTPUT_LIMIT,
    SIZE,
    SPREAD,
    TOP,
    VALUE,
)

_LEAST_MASS = 1e-9  # It keeps the cost finite for a value that has no mass.


def outputs_of(inputs: Tensor, layers: Sequence[Tensor], limits: Tensor) -> Tensor:
    """Return the network's outputs, as (samples, OUTPUTS), for inputs of (samples, INPUTS).

    Each layer is (inputs, outputs), and `limits` are from `network.unit_limits`.
    """
    units = inputs
    for layer in layers[:-1]:
        least, greatest = limits[:, : layer.shape[1]]
        units = (units @ layer).clamp(least, greatest)
    return (units @ layers[-1]).clamp(-OUTPUT_LIMIT, OUTPUT_LIMIT)


def nats_of(outputs: Tensor, statistics: Tensor) -> Tensor:
    """Return each sample's code length in nats. Both arguments have a row for each sample.

    The distribution is a mixture of discretised logistics, and of point masses at the candidates.
    """
    outputs = outputs.T.contiguous()
    statistics = statistics.T.contiguous()
    value = statistics[VALUE]
    spread = statistics[SPREAD]
    weights = outputs[:COMPONENTS].softmax(0)
    from_shared_mean = value - statistics[BASE] - statistics[SIZE] * outputs[AT_SHARED_MEAN]
    distance = from_shared_mean - spread * outputs[AT_MEANS:AT_SHARED_MEAN]
    inverse_scale = (-outputs[AT_LOG_SCALES:AT_MEANS]).exp() / spread

    # A logistic's mass is the difference of two sigmoids. This product equals that, without its
    # cancellation. The least and the greatest value take all the mass that is beyond them.
    has_upper_edge = value < statistics[TOP]
    has_lower_edge = value > 0
    below_upper = torch.where(has_upper_edge, torch.sigmoid((distance + 0.5) * inverse_scale), 1)
    above_lower = torch.where(has_lower_edge, torch.sigmoid((0.5 - distance) * inverse_scale), 1)
    width = torch.where(has_lower_edge & has_upper_edge, -torch.expm1(-inverse_scale), 1)
    logistic_masses = below_upper * above_lower * width

    point_masses = (statistics[AT_CANDIDATES:] == value).to(logistic_masses)
    masses = torch.cat([logistic_masses, point_masses])
    return -((weights * masses).sum(0) + _LEAST_MASS).log()
