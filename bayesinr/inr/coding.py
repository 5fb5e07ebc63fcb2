"""Coding a fitted posterior as bytes, by relative entropy coding, in stages (Guo et al., 2023).

Both sides can draw the same candidate weights from the prior. The encoder sends which candidate the
posterior favours, and that takes about as many bits as the posterior's KL. No search can cover all
the weights at once, so they are cut into *groups*, each with a fixed number of bits. A `Coder`
makes those groups, and codes one of them in each *stage*.

A fit minimises `error + beta * KL`, so a larger *beta* gives a smaller KL. Each group has a beta of
its own, which is steered so that its KL matches its bits. After a stage, the coded weights are
*frozen*, and the rest are fitted again to make up for the choice. That is the paper's progressive
refinement.

Many posteriors are coded side by side, and each is called a *tile*. A value is *whitened* if it is
measured from the prior's mean, in the prior's standard deviations.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from bayesinr.entropy.blocks import BLOCK_BITS
from bayesinr.inr.coders.interface import Coder
from bayesinr.inr.posterior import LATE_PACE, Posteriors
from bayesinr.progress import Progress

_STEERING_GAIN = 0.03  # The most that the log of a group's beta moves in one step.
_STEERING_RANGE = 5.0  # The most that it moves in all.
_FULL_GAIN_EXCESS = 0.25  # It moves by the most when the KL misses its budget by this share.
# A posterior is annealed if its KL is over this many times its budget, by this many nats more.
_OVERRUN_FACTOR = 1.2
_OVERRUN_NATS = 3.0
# Before each stage it is annealed at most this many times, with this many steps after each.
_ANNEALING_ROUNDS = 12
_ANNEALING_STEPS = 15


class Coded(NamedTuple):
    """A posterior's bytes, and its KL."""

    data: bytes
    kl_bits: float  # Each weight counts with the KL that it had when it was coded.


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
    stage, the weights that are left take `refine_steps` steps. A tile leaves the batch when it has
    no stages left. It leaves from the end, so the tiles must be in descending order of
    `coder.stages`. Every tile must have a stage, and every group more than 0 bits.
    """
    stage_counts = coder.stages
    tile_count = len(stage_counts)
    total_stages = int(stage_counts.sum())
    refinements = total_stages - tile_count  # None follows a tile's last stage.
    work = settle_steps * tile_count + total_stages + refine_steps * refinements
    fit = _GroupFit(posteriors, coder, beta, work, progress)
    generator = posteriors.generator if posteriors.settings.selection == "sample" else None
    coded_nats = torch.zeros_like(beta)

    fit.take_steps(settle_steps)
    for stage in range(int(stage_counts[0])):
        fit.anneal()
        mean, std = posteriors.whitened()
        mask, chosen = coder.code_stage(stage, mean, std, generator)
        coded_nats[: len(posteriors)] += (posteriors.kl() * mask).sum(1)
        posteriors.freeze(mask, chosen)
        fit.count_work(len(posteriors))
        unfinished_count = int((stage_counts > stage + 1).sum())
        if unfinished_count:
            posteriors.keep(unfinished_count)
            fit.take_steps(refine_steps)

    coded_bits = (coded_nats / math.log(2)).tolist()
    return [Coded(data, bits) for data, bits in zip(coder.written(), coded_bits, strict=True)]


class _GroupFit:
    """Goes on with the fit of some posteriors, and holds each group's KL at its budget."""

    def __init__(
        self, posteriors: Posteriors, coder: Coder, beta: Tensor, work: int, progress: Progress
    ) -> None:
        """Start every group at its tile's `beta`. `work` counts all the tiles' steps and stages."""
        # The settings give the bits of KL to aim at for each *block*, which is `BLOCK_BITS` bits of
        # the file. A group of any size gets its KL in that proportion.
        nats_per_bit = posteriors.settings.block_kl_bits / BLOCK_BITS * math.log(2)
        self._posteriors = posteriors
        self._group = coder.group  # (tiles, weights)
        self._budget_nats = coder.group_bits * nats_per_bit  # (tiles, groups)
        self._beta = beta
        self._log_factor = torch.zeros_like(self._budget_nats)  # On the beta of the group's tile.
        self._work = work
        self._progress = progress
        self._work_done = 0

    def count_work(self, amount: int) -> None:
        """Add to the steps and stages that are done, summed over the tiles, and report progress."""
        self._work_done += amount
        self._progress(self._work_done / self._work)

    def take_steps(self, steps: int, *, are_planned: bool = True) -> None:
        """Take steps, and after each steer every group's beta toward its budget.

        The posteriors are roughly in place, so they learn at `LATE_PACE` times the usual rate.
        Steps that were not planned do not advance the progress.
        """
        tile_count = len(self._posteriors)
        group = self._group[:tile_count]
        log_factor = self._log_factor[:tile_count]
        for _ in range(steps):
            group_beta = self._beta[:tile_count, None] * log_factor.exp()
            _, kl = self._posteriors.step(group_beta.gather(1, group), LATE_PACE)
            group_nats = torch.zeros_like(log_factor).scatter_add_(1, group, kl)
            excess = group_nats / self._budget_nats[:tile_count] - 1
            log_factor.add_((excess / _FULL_GAIN_EXCESS).clamp_(-1, 1), alpha=_STEERING_GAIN)
            log_factor.clamp_(-_STEERING_RANGE, _STEERING_RANGE)
            self.count_work(tile_count if are_planned else 0)

    def anneal(self) -> None:
        """Shrink the posteriors that are far over their budget toward the prior, and fit again.

        No candidate would be near such a posterior, and steering alone is too slow to mend it.
        """
        posteriors = self._posteriors
        tile_count = len(posteriors)
        group = self._group[:tile_count]
        budget_nats = self._budget_nats[:tile_count]
        for _ in range(_ANNEALING_ROUNDS):
            kl = posteriors.kl()
            if posteriors.coded_mask is not None:
                kl = kl * ~posteriors.coded_mask
            group_nats = torch.zeros_like(budget_nats).scatter_add_(1, group, kl)
            uncoded_budget = (budget_nats * (group_nats > 0)).sum(1, keepdim=True)
            most_nats = _OVERRUN_FACTOR * uncoded_budget + _OVERRUN_NATS
            is_over = group_nats.sum(1, keepdim=True) > most_nats
            if not is_over.any():
                return
            # Tempering moves each weight along the line to the prior, and keeps a share of its
            # distance. Near the prior, the KL grows with the square of that distance.
            overrun = torch.where(is_over, group_nats / budget_nats, 1).clamp(1, 2)
            mean, std = posteriors.whitened()
            posteriors.set_tempered(mean, std, overrun.rsqrt().gather(1, group))
            self._log_factor[:tile_count] += overrun.log()
            self.take_steps(_ANNEALING_STEPS, are_planned=False)
