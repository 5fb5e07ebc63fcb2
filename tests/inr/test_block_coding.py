import math

import numpy as np
import pytest
import torch
from helpers import CPU
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from torch.distributions import Normal

from bayesinr.codecs.siren.config import SirenNetwork
from bayesinr.codecs.siren.counts import pack_counts, unpack_counts
from bayesinr.codecs.siren.tiles import Tiling
from bayesinr.entropy.blocks import CANDIDATES, Blocks, most_blocks, sequence
from bayesinr.inr.coders.blocks import BlockCoder
from bayesinr.inr.coding import code_posteriors
from bayesinr.inr.fitting.points import Points
from bayesinr.inr.model import gaussian_kl
from bayesinr.inr.network.shape import SirenShape, WeightPrior
from bayesinr.inr.posterior import Posteriors
from bayesinr.priors.config import PosteriorSettings
from bayesinr.runtime.devices import seeded


def blocks_of(shares, counts):
    return Blocks(np.array(shares, np.int32), np.array(counts))


def test_the_sequence_is_gaussian_and_uncorrelated():
    values = sequence(0)
    assert stats.kstest(values, "norm").pvalue > 0.01
    assert max(abs(np.mean(values[:-lag] * values[lag:])) for lag in range(1, 40)) < 0.02


@given(st.lists(st.sampled_from([1, 7, 500, 2**20]), min_size=3, max_size=60), st.data())
def test_no_block_is_empty_and_every_slot_is_used_once(shares, data):
    count = data.draw(st.integers(1, most_blocks(len(shares))))
    blocks = blocks_of(shares, [count])
    assert blocks.block.max() == count - 1
    for number in range(count):
        slots = sorted(blocks.slot[blocks.block == number].tolist())
        assert slots and slots == list(range(len(slots)))


def test_blocks_have_equal_average_kl():
    shares = np.random.default_rng(0).integers(1, 100, 1000)
    sums = np.bincount(blocks_of(shares, [10]).block[0], shares)
    assert np.abs(sums - shares.sum() / 10).max() < 100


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
    bits = gaussian_kl(mean, std, torch.tensor(0.0), torch.tensor(1.0)).sum(1) / math.log(2)
    assert 4 < bits.min() <= bits.max() <= 6
    blocks = BlockCoder(blocks_of([1] * 4, [1] * trials), CPU)
    noise = generator if selection == "sample" else None
    chosen = blocks.choose(0, mean, std, noise)
    scores = ((blocks.whitened(chosen[:, None]) - mean) / std).numpy()
    p_values = [stats.kstest(column, "norm").pvalue for column in scores.T]
    p_values.append(stats.kstest((scores**2).sum(1), "chi2", (4,)).pvalue)
    assert (min(p_values) > 0.005) == (selection == "sample")


def small_fit(device, **changes):
    shape = SirenShape(8, 6, 3, 0, 30.0, 6.0)
    prior = WeightPrior(shape, 0 * shape.scales, 4 * shape.scales, np.ones(shape.size, np.int32))
    network = SirenNetwork(embedding=8, tile=16, overlap=0, top_frequency=4.0)
    inputs = torch.from_numpy(Tiling(16, 16, network).inputs()).to(device)
    targets = (inputs[:, :3] * 0.3).expand(3, -1, -1)
    points = Points(inputs, targets, torch.ones_like(targets))
    posteriors = Posteriors(prior, points, PosteriorSettings(**changes), seeded(device))
    return posteriors, Blocks(prior.kl_shares, np.array([4, 3, 2]))


def test_each_block_is_held_near_its_budget(monkeypatch):
    posteriors, blocks = small_fit(CPU)
    beta, seen, choose = torch.full((3,), 0.1), [], BlockCoder.choose

    def watch(candidates, number, mean, std, noise):
        kl = gaussian_kl(mean, std, torch.tensor(0.0), torch.tensor(1.0))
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
    # Only the finished indices come back. By then all steps and choices but the last are counted.
    assert len(done) == 2 + 15 + 3 and posteriors.coded_mask.device == meta


@pytest.mark.parametrize(
    "shape", [SirenShape(32, 16, 4), SirenShape(21, 19, 3, 5, 1.0, 6.0, 2), SirenShape(4, 3, 1)]
)
@pytest.mark.parametrize("shared_inputs", [True, False])
@pytest.mark.parametrize("engine", ["", "torch"])
def test_the_formula_gives_autograd_s_gradient(shape, shared_inputs, engine, monkeypatch):
    monkeypatch.setenv("BAYESINR_ENGINE", engine)
    generator = seeded(CPU)
    inputs, targets, counts = (
        torch.rand(3, 100, width, generator=generator)
        for width in (shape.dim_emb, shape.dim_out, shape.dim_out)
    )
    points = Points(inputs[0] if shared_inputs else inputs, targets, counts)
    posteriors = Posteriors(
        WeightPrior.unfitted(shape, 1, 0), points, PosteriorSettings(), generator
    )
    posteriors.parameters.normal_(generator=generator)
    posteriors.freeze(
        torch.rand(3, shape.size, generator=generator) < 0.2, posteriors.parameters[1]
    )
    monkeypatch.setattr(torch, "randn", lambda size, **_: torch.full(size, 0.7))
    given = torch.tensor(0.3), torch.arange(5, 75), 2.0
    for ours, theirs in zip(
        posteriors.by_formula(*given), posteriors.by_autograd(*given), strict=True
    ):
        torch.testing.assert_close(ours, theirs, rtol=1e-3, atol=1e-3 * float(theirs.abs().max()))


def test_a_new_prior_leaves_the_posteriors_as_they_are():
    posteriors, _ = small_fit(CPU)
    for _ in range(5):
        posteriors.step(torch.tensor(0.01))
    before, prior = posteriors.moments(), posteriors.prior
    posteriors.rebase(prior._replace(mu=prior.mu + 0.01, std=prior.std * 0.3))
    torch.testing.assert_close(posteriors.moments(), before)


@settings(max_examples=40)
@given(st.integers(1, 5), st.integers(1, 5), st.randoms())
def test_counts_round_trip(rows, columns, random):
    counts = np.array([random.choice([0, 1, 2, 37, 374]) for _ in range(rows * columns)])
    counts = counts.reshape(rows, columns)
    back = unpack_counts(pack_counts(counts, 374), counts.shape, 374, counts.sum())
    assert (back == counts).all()
