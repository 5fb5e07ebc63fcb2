"""One image's posterior over a SIREN that corrects it, and whether that repays its bytes."""

import math

import numpy as np

from bayesinr.devices import seeded
from bayesinr.entropy.blocks import BLOCK_BITS, INDEX_TYPE, Blocks, most_blocks
from bayesinr.priors.config import PosteriorSettings
from bayesinr.settings import Progress, within
from bayesinr.variational.budget import code_blocks, pace_at
from bayesinr.variational.fit import Points, Posteriors
from bayesinr.variational.shape import WeightPrior
from bayesinr.variational.siren import run_siren

_FREE_SHARE = 0.75


def _error(prior: WeightPrior, weights: np.ndarray, points: Points) -> float:
    shape, total = prior.shape, 0.0
    layers = shape.layers(points.targets.new_tensor(weights))
    for x, y in zip(points.inputs.split(2**13), points.targets.split(2**13, 1), strict=True):
        outputs = run_siren(x, layers, shape.w0, shape.dim_skip)
        total += float(Points(x, y, points.counts).error(outputs))
    return total


def fit_weights(
    prior: WeightPrior, points: Points, settings: PosteriorSettings, progress: Progress
) -> bytes:
    """The posterior's blocks, or none if the same bytes buy more in the latents.

    Latents are chosen at one nat of error for one nat of rate, so beta is 1 here too.
    """
    beta = points.targets.new_ones(1)
    posteriors = Posteriors(prior, points, settings, seeded(beta.device))
    steps = math.ceil(settings.steps * _FREE_SHARE)
    for step in range(steps):
        _, kl = posteriors.step(beta, pace_at(step / steps))
        progress(0.5 * step / steps)
    wanted = float(kl.sum().nan_to_num(0, 0)) / (settings.block_kl_bits * math.log(2))
    count = min(round(wanted), most_blocks(prior.shape.size))
    if not count:
        return b""
    blocks = Blocks(prior.kl_shares, np.array([count]))
    (indices,) = code_blocks(
        posteriors,
        blocks,
        beta,
        settle_steps=settings.steps - steps,
        refine_steps=min(settings.refine_steps, settings.steps // count),
        progress=within(progress, 0.5, 1),
    )
    (coded,) = prior.weights(blocks.whitened(indices))
    saved = _error(prior, prior.mu, points) - _error(prior, coded, points)
    pays = saved > count * BLOCK_BITS * math.log(2)
    return indices.astype(INDEX_TYPE).tobytes() if pays else b""
