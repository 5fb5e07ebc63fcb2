"""A long signal is fitted and coded in patches, and small work takes one thread."""

import math

import numpy as np
import pytest
import torch
from helpers import photo, psnr, python
from threadpoolctl import threadpool_limits

import bayesinr
from bayesinr import SirenPrior
from bayesinr.inr.coders.sample_format import Reading, Sample
from bayesinr.inr.fitting.gradient import threads_for
from bayesinr.inr.posterior import Posteriors

X = np.linspace(0, 1, 32)[:, None]


def patches(rng, count):
    """Return patches of waves, of which every second one is silent."""
    waves = np.sin(rng.uniform(3, 9, (count, 1, 1)) * X + rng.uniform(0, 7, (count, 1, 1)))
    waves[1::2] = 0
    return waves


@pytest.mark.slow
@pytest.mark.parametrize("activation", [None, torch.tanh])
def test_patches_share_one_budget_by_their_need(activation, monkeypatch):
    monkeypatch.setattr("bayesinr.signals._SETTLE_STEPS", 60)
    monkeypatch.setattr("bayesinr.signals._REFINE_STEPS", 15)
    rng = np.random.default_rng(0)
    prior = SirenPrior(8, 8, 1, 3, activation=activation)
    bayesinr.learn_prior(prior, [(X, patches(rng, 6)) for _ in range(3)], kl_bits=480, rounds=15)
    values = patches(rng, 6)
    posterior = bayesinr.fit_posterior(prior, X, values, kl_bits=480, steps=300)
    outputs, kls = posterior(torch.tensor(X), prior)
    assert outputs.shape == values.shape
    assert sum(kl.sum().item() for kl in kls) / math.log(2) == pytest.approx(480, abs=0.5)

    own_coordinates = np.stack([X] * 6)
    data = bayesinr.encode_posterior(prior, posterior, own_coordinates, values)
    assert len(data) == 480 // 8 + 3 + (1 + 6) + (5 if activation else 0)
    sizes = [len(message) for message in Sample.unpack(prior, data).messages]
    assert min(sizes[::2]) > max(sizes[1::2])
    network = bayesinr.decode_sample(prior, data)
    assert psnr(values, network(X), values.std()) > 12
    np.testing.assert_allclose(network(own_coordinates), network(X), atol=1e-5)
    with pytest.raises(bayesinr.ConfigError, match="6 patches"):
        network(own_coordinates[:5])
    with pytest.raises(bayesinr.ConfigError, match="one for each patch"):
        bayesinr.encode_posterior(prior, posterior, X, values[:5])

    # There are fewer bytes than patches here, so some patches stay at the prior's mean.
    tiny = bayesinr.encode_posterior(prior, posterior, X, values, kl_bits=16)
    assert sum(map(len, Sample.unpack(prior, tiny).messages)) == 2
    assert np.isfinite(bayesinr.decode_sample(prior, tiny)(X)).all()


@pytest.mark.parametrize(
    ("coordinates", "values"),
    [((4, 9, 1), (3, 9, 1)), ((4, 9, 1), (9, 1)), ((8, 1), (4, 9, 1)), ((9, 1), (2, 4, 9, 1))],
)
def test_patches_of_the_wrong_shape_are_refused(coordinates, values):
    with pytest.raises(bayesinr.ConfigError, match="shape"):
        bayesinr.fit_posterior(
            SirenPrior(8, 8, 1, 2), np.zeros(coordinates), np.zeros(values), kl_bits=8
        )


def test_a_sample_with_no_patches_is_damaged():
    prior = SirenPrior(8, 8, 1, 2)
    with pytest.raises(bayesinr.FormatError, match="damaged"):
        bayesinr.decode_sample(prior, Sample(Reading(0), None, True, []).pack(prior))


CALLER_WITH_TWO_THREADS = """
import torch
from bayesinr.inr.fitting.gradient import threads_for
from bayesinr.inr.network.shape import SirenShape
torch.set_num_threads(2)
before = torch.__config__.parallel_info()
with threads_for(SirenShape(32, 16, 4), 256):
    assert "_threads() : 2" not in torch.__config__.parallel_info().replace("interop_threads", "")
assert torch.__config__.parallel_info() == before
"""


@pytest.mark.slow
def test_a_callers_count_of_threads_is_set_aside_and_put_back():
    ran = python("-c", CALLER_WITH_TWO_THREADS)
    assert ran.returncode == 0, ran.stderr.decode()


def test_small_work_takes_one_thread_for_the_call_alone(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    thread_counts = set()
    step = Posteriors.step

    def counting_step(*arguments, **keywords):
        thread_counts.add(torch.get_num_threads())
        return step(*arguments, **keywords)

    monkeypatch.setattr(Posteriors, "step", counting_step)
    prior = SirenPrior(32, 16, 1, 4)
    torch.get_num_threads()  # Torch sets its count at its first use.
    with threadpool_limits(2, "openmp"):
        bayesinr.learn_prior(prior, [(X, X)] * 32, kl_bits=40, rounds=1, device="cpu")
        posterior = bayesinr.fit_posterior(prior, X, X, kl_bits=40, steps=2, device="cpu")
        bayesinr.encode_posterior(prior, posterior, X, X, device="cpu")
        bayesinr.compress(photo(8, 8), prior="siren", bytes=40, effort="fast", device="cpu")
        assert thread_counts == {1}
        assert torch.get_num_threads() == 2
        with threads_for(prior.shape, points=100_000):
            assert torch.get_num_threads() == 2
