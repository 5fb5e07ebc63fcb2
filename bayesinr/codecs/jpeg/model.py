"""The network and its distribution in torch, for fitting a prior. The kernels make its inputs.

A *group* is one position of one network, and has its own weights. Inputs and outcomes come in
batches of shape (groups, samples, numbers). `layout` lists an outcome's numbers.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from bayesinr.codecs.jpeg.arithmetic import EXPONENTIAL_POWER
from bayesinr.codecs.jpeg.distribution import LEAST_MASS
from bayesinr.codecs.jpeg.layout import (
    ACTIVATION_LIMIT,
    ACTIVATION_UNIT,
    AT_GATES,
    HAS_FLAG,
    HAS_VALUE,
    OUTPUT_LIMIT,
    STEEPEST,
    TAIL_REACH,
    TAIL_SHAPES,
    TERMS,
    VALUE,
)


def outputs_of(inputs: Tensor, layers: Sequence[Tensor]) -> Tensor:
    """Return the outputs as (groups, OUTPUTS, samples), for the kernels' int16 inputs.

    A layer is (groups, inputs + 1, units). Unlike the kernels, this does not round hidden units.
    """
    values = inputs.float() / ACTIVATION_UNIT
    for layer in layers[:-1]:
        matrix, bias = layer.split([layer.shape[1] - 1, 1], 1)
        sums = torch.bmm(values, matrix).add_(bias)
        values = torch.nn.functional.hardtanh(sums, 0, ACTIVATION_LIMIT / ACTIVATION_UNIT)
    matrix, bias = layers[-1].mT.split([layers[-1].shape[1] - 1, 1], -1)
    values = torch.bmm(matrix, values.mT).add_(bias)
    return torch.nn.functional.hardtanh(values, -OUTPUT_LIMIT, OUTPUT_LIMIT)


def nats_of(outputs: Tensor, outcomes: Tensor) -> Tensor:
    """Return the code length of each sample's flag and value, as (groups, samples)."""
    columns = outcomes.mT.contiguous().float()
    terms = columns[:, :TERMS]
    value, has_value, has_flag = (columns[:, row] for row in (VALUE, HAS_VALUE, HAS_FLAG))
    logarithms, gates = outputs.split([AT_GATES, outputs.shape[1] - AT_GATES], 1)
    # The kernels' exponential is a power, and this is its logarithm.
    logarithms = EXPONENTIAL_POWER * torch.log1p(logarithms / EXPONENTIAL_POWER)
    log_scale, log_ratio, log_heavy_odds, log_zero_factor, log_more_odds = logarithms.unbind(1)
    mean = terms[:, 0] + (gates * terms).sum(1)

    # The value's bin is mirrored to lie above the mean, where small masses are precise.
    distance = (value - mean).abs()
    edges = torch.stack([distance - 0.5, distance + 0.5, 0.5 - mean, 0.5 + mean])
    light = _tail(edges * torch.exp(-log_scale), *TAIL_SHAPES[0])
    heavy = _tail(edges * torch.exp(-log_scale - log_ratio), *TAIL_SHAPES[1])
    near, far, positive, negative = torch.lerp(light, heavy, torch.sigmoid(log_heavy_odds))
    zero_factor = log_zero_factor.exp()
    other_mass = positive + negative
    all_mass = (1 - other_mass).clamp(min=0) * zero_factor + other_mass
    mass = (near - far) * torch.where(value == 0, zero_factor, 1)
    # What is left for the far tails falls as their Exp-Golomb code's probability does.
    floor = LEAST_MASS / (1 + distance).square()
    value_nats = torch.log(all_mass) - torch.log(mass.clamp(min=0) + floor)

    # The flag costs -log(sigmoid(x)), where x is the log odds of what it said.
    flag_nats = torch.nn.functional.softplus(log_more_odds * (1 - 2 * has_value))
    return has_value * value_nats + has_flag * flag_nats


def _tail(scales: Tensor, linear: float, cubic: float) -> Tensor:
    """Return the mass of one of the two distributions that is more than so many scales up."""
    scales = torch.nn.functional.hardtanh(scales, -TAIL_REACH, TAIL_REACH)
    if not cubic:
        return torch.sigmoid(scales * -linear)
    log_odds = scales * (-linear - cubic * scales.square())
    return torch.sigmoid(torch.nn.functional.hardtanh(log_odds, -STEEPEST, STEEPEST))
