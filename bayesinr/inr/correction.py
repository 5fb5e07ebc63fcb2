"""Posteriors over a SIREN that corrects a picture, and whether each repays its bytes."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from bayesinr.curves import Point
from bayesinr.entropy.blocks import BLOCK_BITS, most_blocks
from bayesinr.inr.budget import Coded, code_posteriors, pace_at
from bayesinr.inr.coders import Coder
from bayesinr.inr.fit import Points, Posteriors
from bayesinr.inr.history import History, curve_of
from bayesinr.inr.layers import run_siren
from bayesinr.inr.shape import WeightPrior
from bayesinr.priors.config import PosteriorSettings
from bayesinr.progress import Progress, within
from bayesinr.runtime.devices import seeded

_FREE_SHARE = 0.75


class Logged(NamedTuple):
    """Where a picture's steps go, if anywhere."""

    points: list[Point] | None
    to_mean_square: float  # From its error in nats to that of a sample, in levels.


def _errors(prior: WeightPrior, weights: Tensor, points: Points) -> np.ndarray:
    shape, layers = prior.shape, prior.shape.layers(weights)
    parts = zip(points.inputs.split(2**13, -2), points.targets.split(2**13, 1), strict=True)
    each = (
        Points(x, y, points.counts).error(run_siren(x, layers, shape.w0, shape.dim_skip))
        for x, y in parts
    )
    return torch.stack([*each]).cpu().numpy().sum(0, float)


def fit_corrections(
    prior: WeightPrior,
    points: Points,
    settings: PosteriorSettings,
    coder_for: Callable[[np.ndarray], Coder],
    logs: list[Logged],
    progress: Progress,
    judged_on: Callable[[], Points] | None = None,
) -> list[Coded]:
    """One for each picture, with no bytes if they buy more in what the SIREN reads.

    That is chosen at one nat of error for one nat of rate, so beta is 1 here too. `coder_for` takes
    falling counts of blocks.
    """
    beta, coded = points.targets.new_ones(len(logs)), [Coded(b"", 0.0)] * len(logs)
    posteriors = Posteriors(prior, points, settings, seeded(beta.device))
    if any(log.points is not None for log in logs):
        owners = torch.arange(len(logs), device=beta.device)
        posteriors.history = History(prior.shape, owners, len(logs))

    def write_logs(stage: str) -> None:
        for number, sums in enumerate(
            posteriors.history.take().swapaxes(0, 1) if posteriors.history else ()
        ):
            if (own := logs[number].points) is not None:
                own += curve_of(sums, stage, logs[number].to_mean_square)

    steps = math.ceil(settings.steps * _FREE_SHARE)
    for step in range(steps):
        _, kl = posteriors.step(beta[:, None], pace_at(step / steps))
        progress(0.5 * step / steps)
    write_logs("posterior")
    wanted = kl.sum(1).nan_to_num(0, 0).cpu().numpy() / (settings.block_kl_bits * math.log(2))
    counts = np.rint(wanted).clip(max=most_blocks(prior.shape.size)).astype(int)
    order, sent = np.argsort(-counts, kind="stable"), np.count_nonzero(counts)
    if not sent:
        return coded
    posteriors.reorder(index := torch.from_numpy(order).to(beta.device))
    posteriors.keep(int(sent))
    values, coder = posteriors.coded_values, coder_for(counts[order[:sent]])
    made = code_posteriors(
        posteriors,
        coder,
        beta[:sent],
        settle_steps=settings.steps - steps,
        refine_steps=min(settings.refine_steps, settings.steps // int(coder.stages[0])),
        progress=within(progress, 0.5, 1),
    )
    write_logs("coding")
    points, weights = judged_on() if judged_on else points, posteriors.mu.repeat(len(logs), 1)
    before, weights[index[:sent]] = _errors(prior, weights, points), values
    saved = before - _errors(prior, weights, points)
    for number, own in zip(order, made, strict=False):
        if saved[number] > counts[number] * BLOCK_BITS * math.log(2):
            coded[number] = own
    return coded
