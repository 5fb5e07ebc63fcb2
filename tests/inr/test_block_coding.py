"""Relative entropy coding picks a sample of the posterior, one block at a time."""

import math

import pytest
import torch
from fits import blocks_of, small_fit
from helpers import CPU
from scipy import stats
from torch.distributions import Normal

from bayesinr.entropy.blocks import CANDIDATES
from bayesinr.inr.coders.blocks import BlockCoder
from bayesinr.inr.coding import code_posteriors
from bayesinr.inr.model import gaussian_analytical_kl
from bayesinr.runtime.devices import seeded


def test_the_choice_has_the_largest_density_ratio():
    blocks, generator = BlockCoder(blocks_of([1] * 12, [2]), CPU), seeded(CPU)
    mean, std = (
        torch.randn(1, 12, generator=generator),
        torch.rand(1, 12, generator=generator) + 0.2,
    )
    member = blocks.group[0] == 1
    candidates = blocks.sequence[torch.arange(CANDIDATES)[:, None] + blocks.slot[0, member]]
    q, p = Normal(mean[0, member], std[0, member]), Normal(0, 1)
    best = (q.log_prob(candidates) - p.log_prob(candidates)).sum(1).argmax()
    assert blocks.choose(1, mean, std, None) == best


@pytest.mark.parametrize("selection", ["sample", "max"])
def test_coded_samples_follow_the_posterior_only_with_noise(selection):
    trials, generator = 600, seeded(CPU)
    # Each trial has its own posterior: those of one would all draw on the same few candidates.
    mean = 1.8 * torch.nn.functional.normalize(torch.randn(trials, 4, generator=generator))
    std = torch.tensor([0.4, 0.5, 0.3, 0.9]).expand(trials, 4)
    bits = gaussian_analytical_kl(mean, torch.tensor(0.0), std, torch.tensor(1.0)).sum(
        1
    ) / math.log(2)
    assert 4 < bits.min() <= bits.max() <= 6
    blocks = BlockCoder(blocks_of([1] * 4, [1] * trials), CPU)
    noise = generator if selection == "sample" else None
    chosen = blocks.choose(0, mean, std, noise)
    scores = ((blocks.whitened(chosen[:, None]) - mean) / std).numpy()
    p_values = [stats.kstest(column, "norm").pvalue for column in scores.T]
    p_values.append(stats.kstest((scores**2).sum(1), "chi2", (4,)).pvalue)
    assert (min(p_values) > 0.005) == (selection == "sample")


def test_each_block_is_held_near_its_budget(monkeypatch):
    posteriors, blocks = small_fit(CPU)
    beta, seen, choose = torch.full((3,), 0.1), [], BlockCoder.choose

    def watch(candidates, number, mean, std, noise):
        kl = gaussian_analytical_kl(mean, torch.tensor(0.0), std, torch.tensor(1.0))
        seen.extend((kl * (candidates.group[: len(kl)] == number)).sum(1) / math.log(2))
        return choose(candidates, number, mean, std, noise)

    monkeypatch.setattr(BlockCoder, "choose", watch)
    coded = code_posteriors(
        posteriors,
        BlockCoder(blocks, CPU),
        beta,
        settle_steps=500,
        refine_steps=20,
        progress=lambda _: None,
    )
    assert [len(x.data) for x in coded] == [8, 6, 4]
    assert sum(x.kl_bits for x in coded) == pytest.approx(float(sum(seen)), rel=1e-3)
    assert min(seen) > 13 and max(seen) < 19


@pytest.mark.parametrize("refine_steps", [0, 3])
def test_progress_rises_to_one_and_only_at_the_end(refine_steps):
    posteriors, blocks = small_fit(CPU)
    mean, std = posteriors.whitened()
    posteriors.set_tempered(mean + 3, std, 1)  # So far over its budget, it has to be annealed.
    done = []
    code_posteriors(
        posteriors,
        BlockCoder(blocks, CPU),
        torch.full((3,), 0.1),
        settle_steps=2,
        refine_steps=refine_steps,
        progress=done.append,
    )
    assert done == sorted(done)
    assert done[-2] < done[-1] == 1


@pytest.mark.parametrize("sampling", ["local", "weights"])
@pytest.mark.parametrize("selection", ["max", "sample"])
def test_fitting_and_scoring_stay_on_the_device(sampling, selection, monkeypatch):
    """A `meta` tensor has no values. To read one, or to mix it with a CPU tensor, raises."""
    meta, done = torch.device("meta"), []
    posteriors, blocks = small_fit(meta, sampling=sampling, selection=selection)
    beta, overruns = torch.ones(3, device=meta), iter([True])
    # Before a stage, and not within a step, the host asks whether to anneal. Once it is told to.
    monkeypatch.setattr(torch.Tensor, "any", lambda _: next(overruns, False))
    with pytest.raises(NotImplementedError, match="Cannot copy out of meta"):
        code_posteriors(
            posteriors,
            BlockCoder(blocks, meta),
            beta,
            settle_steps=2,
            refine_steps=1,
            progress=done.append,
        )
    # Only the finished indices come back. By then every step and each of four stages is counted.
    assert len(done) == 2 + 15 + 3 + 4 and posteriors.coded_mask.device == meta
