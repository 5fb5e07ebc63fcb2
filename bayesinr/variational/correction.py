"""One image's posterior over a SIREN that corrects it, and whether that repays its bytes."""

import math
from collections.abc import Callable

from torch import Tensor

from bayesinr.devices import seeded
from bayesinr.entropy.blocks import BLOCK_BITS, most_blocks
from bayesinr.priors.config import PosteriorSettings
from bayesinr.settings import Progress, within
from bayesinr.variational.budget import Coded, code_posteriors, pace_at
from bayesinr.variational.coders import Coder
from bayesinr.variational.fit import Points, Posteriors
from bayesinr.variational.layers import run_siren
from bayesinr.variational.shape import WeightPrior

_FREE_SHARE = 0.75


def _error(prior: WeightPrior, weights: Tensor, points: Points) -> float:
    shape, total = prior.shape, 0.0
    layers = shape.layers(weights)
    for x, y in zip(points.inputs.split(2**13), points.targets.split(2**13, 1), strict=True):
        outputs = run_siren(x, layers, shape.w0, shape.dim_skip)
        total += float(Points(x, y, points.counts).error(outputs))
    return total


def fit_weights(
    prior: WeightPrior,
    points: Points,
    settings: PosteriorSettings,
    coder_for: Callable[[int], Coder],
    progress: Progress,
    judged_on: Callable[[], Points] | None = None,
) -> Coded:
    """No bytes, if they buy more in what the SIREN reads. `coder_for` takes a count of blocks.

    That is chosen at one nat of error for one nat of rate, so beta is 1 here too.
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
        return Coded(b"", 0.0)
    coder = coder_for(count)
    (coded,) = code_posteriors(
        posteriors,
        coder,
        beta,
        settle_steps=settings.steps - steps,
        refine_steps=min(settings.refine_steps, settings.steps // int(coder.stages[0])),
        progress=within(progress, 0.5, 1),
    )
    points = judged_on() if judged_on else points
    saved = _error(prior, posteriors.mu, points) - _error(prior, posteriors.coded_values[0], points)
    return coded if saved > count * BLOCK_BITS * math.log(2) else Coded(b"", 0.0)
