"""Fitting and coding the posteriors of SIRENs that correct pictures, where that repays the bytes.

Such a SIREN reads features of a picture that is already coded, and returns what to add to each
pixel. Its prior's mean is a trained network, which a file gets for nothing. A posterior improves on
that for one picture.

The error is in nats, at the rate of exchange that the rest of the picture was coded at. So beta is
1, and the posterior takes as many bytes as its KL comes to. Those are counted in 16-bit *blocks*.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from bayesinr.curves import Point
from bayesinr.entropy.blocks import BLOCK_BITS, most_blocks
from bayesinr.inr.coders.interface import Coder
from bayesinr.inr.coding import Coded, code_posteriors
from bayesinr.inr.fitting.history import History, curve_of
from bayesinr.inr.fitting.points import Points
from bayesinr.inr.network.forward import run_siren
from bayesinr.inr.network.shape import SirenShape, WeightPrior
from bayesinr.inr.posterior import UNCODED_SHARE, Posteriors, fit_at_beta
from bayesinr.priors.config import PosteriorSettings
from bayesinr.progress import Progress, within
from bayesinr.runtime.devices import seeded

_POINTS_AT_ONCE = 2**13  # This bounds the memory that measuring an error takes.


class PictureLog(NamedTuple):
    """Where the figures of one picture's steps go."""

    points: list[Point] | None  # They are added to this list, if there is one.
    to_mean_square: float  # Takes the error in nats to a sample's mean square error, in levels.


def fit_corrections(
    prior: WeightPrior,
    points: Points,
    settings: PosteriorSettings,
    *,
    coder_for: Callable[[np.ndarray], Coder],
    logs: list[PictureLog],
    progress: Progress,
    judged_on: Callable[[], Points] | None = None,
) -> list[Coded]:
    """Return each picture's coded posterior, which has no bytes if they would not repay themselves.

    `points` and `logs` have an entry for each picture. `coder_for` returns a coder for posteriors
    with these counts of blocks, which are in falling order. `judged_on` returns other points to
    measure the gain on, in place of those that were fitted to.
    """
    picture_count = len(logs)
    device = points.targets.device
    results = [Coded(b"", 0.0)] * picture_count
    beta = points.targets.new_ones(picture_count)
    posteriors = Posteriors(prior, points, settings, seeded(device))
    if any(log.points is not None for log in logs):
        owners = torch.arange(picture_count, device=device)
        posteriors.history = History(prior.shape, owners, picture_count)

    uncoded_steps = math.ceil(settings.steps * UNCODED_SHARE)
    nats = fit_at_beta(posteriors, beta, uncoded_steps, within(progress, 0, 0.5))
    _write_logs(posteriors, logs, "posterior")
    wanted_blocks = nats.cpu().numpy() / (settings.block_kl_bits * math.log(2))
    block_counts = np.rint(wanted_blocks).clip(max=most_blocks(prior.shape.size)).astype(int)
    coded_count = int(np.count_nonzero(block_counts))
    if not coded_count:
        return results

    order = np.argsort(-block_counts, kind="stable")
    order_on_device = torch.from_numpy(order).to(device)
    posteriors.reorder(order_on_device)
    posteriors.keep(coded_count)
    coded_weights = posteriors.coded_values  # Coding fills this in.
    coder = coder_for(block_counts[order[:coded_count]])
    coded = code_posteriors(
        posteriors,
        coder,
        beta[:coded_count],
        settle_steps=settings.steps - uncoded_steps,
        refine_steps=min(settings.refine_steps, settings.steps // int(coder.stages[0])),
        progress=within(progress, 0.5, 1),
    )
    _write_logs(posteriors, logs, "coding")

    if judged_on:
        points = judged_on()
    weights = posteriors.prior_mu.repeat(picture_count, 1)
    error_without = _errors(prior.shape, weights, points)
    weights[order_on_device[:coded_count]] = coded_weights
    saved_nats = error_without - _errors(prior.shape, weights, points)
    for picture, posterior in zip(order[:coded_count], coded, strict=True):
        if saved_nats[picture] > block_counts[picture] * BLOCK_BITS * math.log(2):
            results[picture] = posterior
    return results


def _write_logs(posteriors: Posteriors, logs: list[PictureLog], stage: str) -> None:
    """Add the steps since the last call to each picture's log, labelled as `stage`."""
    if not posteriors.history:
        return
    rows = posteriors.history.take()
    for picture, log in enumerate(logs):
        if log.points is not None:
            log.points.extend(curve_of(rows[:, picture], stage, log.to_mean_square))


def _errors(shape: SirenShape, weights: Tensor, points: Points) -> np.ndarray:
    """Return each picture's error in nats, if its SIREN has its row of the `weights`."""
    layers = shape.layers(weights)
    input_parts = points.inputs.split(_POINTS_AT_ONCE, -2)
    target_parts = points.targets.split(_POINTS_AT_ONCE, 1)
    errors = []
    for inputs, targets in zip(input_parts, target_parts, strict=True):
        outputs = run_siren(inputs, layers, shape.w0, shape.dim_skip)
        errors.append(Points(inputs, targets, points.error_weights).error(outputs))
    return torch.stack(errors).cpu().numpy().sum(0, float)
