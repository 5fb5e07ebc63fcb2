"""Holding a posterior's KL at the bits that it has, and coding it stage by stage."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from bayesinr.entropy.blocks import BLOCK_BITS
from bayesinr.inr.coders import Coder
from bayesinr.inr.fit import Posteriors
from bayesinr.progress import Progress

_GAIN = 0.03  # The most that a group's log beta moves in a step.
_LEEWAY = 5.0  # And in all.
_FREE_GAIN = 0.025  # The same, for a whole posterior.
_OVERRUN, _SPARE_NATS = 1.2, 3.0  # A posterior whose KL is past its bits by both is annealed,
_ANNEALING_ROUNDS, _ANNEALING_STEPS = 12, 15  # for this long at most, before each stage.
LATE_PACE = 0.7  # Of the learning rate, once the posterior is roughly in place.


class Coded(NamedTuple):
    """A posterior's bytes, and its KL."""

    data: bytes
    kl_bits: float  # Of each weight's posterior as it stood when the weight was coded.


def pace_at(done: float) -> float:
    """Return the share of the learning rate to use when this share of a free fit is done."""
    return min(1.0, LATE_PACE + 2 * (1 - done))


def steered(ratio: Tensor) -> Tensor:
    """Return the change to a log beta, given the KL over its target."""
    return _FREE_GAIN * (3 * ratio.log()).clamp(-1, 1)


def fit_to_kl(
    posteriors: Posteriors, beta: float, nats: float, steps: int, progress: Progress
) -> float:
    """Fit one posterior, leave its KL at exactly `nats`, and return the beta that led there."""
    log_beta = posteriors.mu.new_tensor(math.log(beta))
    for step in range(steps):
        _, kl = posteriors.step(log_beta.exp(), min(1.0, 0.1 + 3 * (1 - step / steps)))
        if step > steps // 12:
            log_beta += steered(kl.sum() / nats)
        progress(step / steps)
    mean, std = posteriors.whitened()
    low, high = 0.0, 4.0
    for _ in range(24):  # Along the line from the prior through the posterior.
        share = (low + high) / 2
        posteriors.assume(
            posteriors.mu + posteriors.std * mean * share, posteriors.std * std**share
        )
        if float(posteriors.kl().sum()) < nats:
            low = share
        else:
            high = share
    return float(log_beta.exp())


def code_posteriors(
    posteriors: Posteriors,
    coder: Coder,
    beta: Tensor,
    *,
    settle_steps: int,
    refine_steps: int,
    progress: Progress,
) -> list[Coded]:
    """Code each tile's posterior in stages, and return the bytes. `beta` is (tiles,).

    The posteriors first take `settle_steps` steps to fit each group's KL to its bits. After each
    stage, the weights that are left take `refine_steps` steps to make up for its choice.
    """
    stages, settings = coder.stages, posteriors.settings
    budget_nats = coder.group_bits * (settings.block_kl_bits / BLOCK_BITS * math.log(2))
    adjustment = torch.zeros_like(budget_nats)  # To each group's log beta.
    nats = torch.zeros_like(beta)
    noise = posteriors.generator if settings.selection == "sample" else None
    work = settle_steps * len(stages) + (refine_steps + 1) * int(stages.sum())
    done = 0

    def fit(steps: int) -> None:
        """Take steps, and steer each group's beta so that its KL meets its budget."""
        nonlocal done
        tiles = len(posteriors)
        group, live = coder.group[:tiles], adjustment[:tiles]
        for _ in range(steps):
            _, kl = posteriors.step((beta[:tiles, None] * live.exp()).gather(1, group), LATE_PACE)
            excess = torch.zeros_like(live).scatter_add_(1, group, kl) / budget_nats[:tiles] - 1
            live.add_((4 * excess).clamp_(-1, 1), alpha=_GAIN).clamp_(-_LEEWAY, _LEEWAY)
            done += tiles
            progress(min(done / work, 1))

    def anneal() -> None:
        """Shrink posteriors that are far over their budget toward the prior, and fit again."""
        nonlocal done
        for _ in range(_ANNEALING_ROUNDS):
            tiles = len(posteriors)
            group = coder.group[:tiles]
            kl = posteriors.kl()
            if posteriors.coded_mask is not None:
                kl = kl * ~posteriors.coded_mask
            group_nats = torch.zeros_like(budget_nats[:tiles]).scatter_add_(1, group, kl)
            allowed = (budget_nats[:tiles] * (group_nats > 0)).sum(1, keepdim=True)
            is_over = group_nats.sum(1, keepdim=True) > _OVERRUN * allowed + _SPARE_NATS
            if not is_over.any():
                return
            ratio = torch.where(is_over, group_nats / budget_nats[:tiles], 1).clamp(1, 2)
            posteriors.temper(ratio.rsqrt().gather(1, group))
            adjustment[:tiles] += ratio.log()
            fit(_ANNEALING_STEPS)
            done -= tiles * _ANNEALING_STEPS

    fit(settle_steps)
    for number in range(int(stages[0])):
        anneal()
        mean, std = posteriors.whitened()
        mask, values = coder.code_stage(number, mean, std, noise)
        nats[: len(mean)] += (posteriors.kl() * mask).sum(1)
        posteriors.freeze(mask, values)
        done += len(mean)
        unfinished = int((stages > number + 1).sum())
        if unfinished:
            posteriors.keep(unfinished)
            fit(refine_steps)
    return [*map(Coded, coder.written(), (nats / math.log(2)).tolist())]
