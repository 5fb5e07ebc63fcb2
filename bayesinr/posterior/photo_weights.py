"""One image's posterior over the `photo` prior's SIREN, and whether it repays its bytes."""

import math
from collections.abc import Iterable

import numpy as np
import torch

from bayesinr.coding.blocks import BLOCK_BITS, INDEX_TYPE, Blocks, most_blocks
from bayesinr.devices import seeded
from bayesinr.model.flat import WeightPrior
from bayesinr.model.photo import ERROR_WEIGHT
from bayesinr.model.synthesis import SirenInput
from bayesinr.model.walk import Canvas
from bayesinr.posterior.budget import code_blocks, pace_at
from bayesinr.posterior.fit import Points, Posteriors
from bayesinr.prior.config import PosteriorSettings
from bayesinr.settings import Progress, within

SMALLEST_AREA = 128 * 128  # In a smaller picture no posterior repays its bytes.
_MOST_POINTS = 2**19
_FREE_SHARE = 0.75


def points_of(given: Iterable[SirenInput], planes: torch.Tensor, canvas: Canvas) -> Points:
    """What the SIREN should add to reach `planes`, (3, height, width) in levels. Errors in nats."""
    area, generator = canvas.height * canvas.width, seeded(planes.device)
    inputs, targets, top = [], [], 0
    for base, features in given:
        wanted = planes[:, top : top + base.shape[2]] / canvas.step - base[0]
        top += base.shape[2]
        pair = [x.flatten(1).T for x in (features[0], wanted)]
        if area > _MOST_POINTS:
            order = torch.randperm(len(pair[0]), generator=generator, device=planes.device)
            pair = [x[order[: math.ceil(len(order) * _MOST_POINTS / area)]] for x in pair]
        inputs.append(pair[0])
        targets.append(pair[1])
    weight = ERROR_WEIGHT * area / sum(map(len, inputs))
    counts = planes.new_tensor([[[1, canvas.colour, canvas.colour]]]) * weight
    return Points(torch.cat(inputs), torch.cat(targets)[None], counts)


def _error(prior: WeightPrior, weights: torch.Tensor, points: Points) -> float:
    parts = zip(points.inputs.split(2**14), points.targets.split(2**14, 1), strict=True)
    errors = [Points(x, y, points.counts).error(prior.shape.run(x, weights)) for x, y in parts]
    return float(torch.stack(errors).double().sum())


def fit_weights(
    prior: WeightPrior, points: Points, settings: PosteriorSettings, progress: Progress
) -> bytes:
    """The posterior's blocks, or none if the same bytes buy more in the latents.

    Latents are chosen at one nat of error for one nat of rate, so beta is 1 here too.
    """
    beta = prior.mu.new_ones(1)
    posteriors = Posteriors(prior, points, settings, seeded(beta.device))
    steps = math.ceil(settings.steps * _FREE_SHARE)
    for step in range(steps):
        _, kl = posteriors.step(beta, pace_at(step / steps))
        progress(0.5 * step / steps)
    wanted = float(kl.sum().nan_to_num(0, 0)) / (settings.block_kl_bits * math.log(2))
    count = min(round(wanted), most_blocks(prior.shape.size))
    if not count:
        return b""
    blocks = Blocks(prior, np.array([count]))
    (indices,) = code_blocks(
        posteriors,
        blocks,
        beta,
        settle_steps=settings.steps - steps,
        refine_steps=min(settings.refine_steps, settings.steps // count),
        progress=within(progress, 0.5, 1),
    )
    saved = _error(prior, prior.mu, points) - _error(prior, blocks.weights(indices)[0], points)
    pays = saved > count * BLOCK_BITS * math.log(2)
    return indices.astype(INDEX_TYPE).tobytes() if pays else b""
