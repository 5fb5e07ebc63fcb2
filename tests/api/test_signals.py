"""The method's public parts work on signals that are not images."""

import copy
import math

import numpy as np
import pytest
import torch
from helpers import photo, psnr, quick

import bayesinr
from bayesinr import SirenPosterior, SirenPrior


def sines(rng, points=256):
    x = np.linspace(0, 1, points)[:, None]
    waves = rng.normal(size=8) * np.sin(2 * np.pi * (rng.uniform(1, 16, 8) * x + rng.random(8)))
    return x, waves.sum(1, keepdims=True)


def snr(values, restored):
    return psnr(values, restored, np.std(np.asarray(values)))


def kl_bits(posterior, prior, coordinates):
    return sum(float(x.detach().sum()) for x in posterior(coordinates, prior)[1]) / math.log(2)


@pytest.mark.slow
def test_a_sum_of_sines_from_prior_to_bytes_and_back():
    rng, prior = np.random.default_rng(0), SirenPrior(32, 16, 1, 4)
    bayesinr.learn_prior(prior, [sines(rng) for _ in range(64)], kl_bits=400)
    x, y = (torch.tensor(part, dtype=torch.float32) for part in sines(rng))
    posterior = bayesinr.fit_posterior(prior, x, y, kl_bits=400)
    assert isinstance(posterior, SirenPosterior)
    assert kl_bits(posterior, prior, x) == pytest.approx(400, abs=0.5)
    before = copy.deepcopy(posterior.state_dict())
    data = bayesinr.encode_posterior(prior, posterior, x, y)
    torch.testing.assert_close(posterior.state_dict(), before)

    receiver = SirenPrior(32, 16, 1, 4)
    receiver.load_state_dict(prior.state_dict())
    assert len(data) == 53 and snr(y, bayesinr.decode_sample(receiver, data)(x)) >= 15
    receiver.load_state_dict(SirenPrior(32, 16, 1, 4).state_dict())  # As release 1 saved one.
    other = SirenPrior(32, 16, 1, 4, w0=10)
    other.load_state_dict(prior.state_dict())
    rounded = copy.deepcopy(prior).float()
    for wrong in (
        (receiver, data),
        (other, data),
        (rounded, data),
        (prior, data[:-1]),
        (prior, b""),
    ):
        with pytest.raises(bayesinr.FormatError, match="another prior"):
            bayesinr.decode_sample(*wrong)


@pytest.mark.slow
@pytest.mark.parametrize(("dimensions", "unit"), [(3, 1e4), (5, 1e-4), (9, 1)])
def test_any_dimensions_lengths_and_units(dimensions, unit):
    rng, prior = np.random.default_rng(0), SirenPrior(16, 8, 2, 3)

    def signal(points):
        x = rng.random((points, dimensions))
        y = (x - 0.5) @ rng.normal(size=(dimensions, 2))
        return 1e6 + x / unit, (y + 50) * unit

    bayesinr.learn_prior(prior, (signal(100 + n) for n in range(16)), kl_bits=160, rounds=40)
    x, y = signal(200)
    posterior = bayesinr.fit_posterior(prior, x, y, kl_bits=160, steps=400)
    restored = bayesinr.decode_sample(prior, bayesinr.encode_posterior(prior, posterior, x, y))(x)
    assert restored.shape == y.shape and snr(y, restored) > 3


@pytest.mark.parametrize("unit", [1e-8, 1e12])
def test_values_beyond_a_fits_precision_are_refused(unit):
    x = np.linspace(0, 1, 64)
    with pytest.raises(bayesinr.ConfigError, match="scale them"):
        bayesinr.learn_prior(SirenPrior(16, 8, 1, 3), [(x, unit * np.sin(9 * x))], kl_bits=80)


@pytest.mark.slow
def test_a_posterior_that_was_fitted_by_hand_becomes_bytes():
    torch.manual_seed(0)
    prior, x = SirenPrior(8, 8, 1, 2, 4.0), torch.linspace(-0.7, 0.7, 64)[:, None]
    posterior, y = SirenPosterior(1, 8, 8, 1, 2, -5, top_frequency=4), 0.2 * (4 * x).sin()
    optimiser = torch.optim.Adam(posterior.parameters(), 0.003)
    for _ in range(200):
        outputs, kls = posterior(x, prior)
        ((outputs - y).square().sum() + 1e-3 * sum(kl.sum() for kl in kls)).backward()
        optimiser.step(), optimiser.zero_grad()
    data = bayesinr.encode_posterior(prior, posterior, x, y)
    assert len(data) == pytest.approx(7 + kl_bits(posterior, prior, x) / 8, abs=0.51)
    samples = [snr(y, posterior(x, prior)[0].detach()) for _ in range(50)]
    assert snr(y, bayesinr.decode_sample(prior, data)(x)) > np.median(samples) > 3


@pytest.mark.parametrize(
    ("x", "y", "bits", "words"),
    [
        (np.zeros((5, 1)), np.zeros((4, 1)), 80, "shape"),
        (np.zeros((5, 1)), np.zeros((5, 2)), 80, "shape"),
        (np.zeros((0, 1)), np.zeros((0, 1)), 80, "a row for each point"),
        (np.zeros((5, 1)), np.full((5, 1), np.nan), 80, "NaN"),
        (np.zeros((5, 1)), np.zeros((5, 1)), 0, "kl_bits"),
        (np.zeros((5, 1)), np.zeros((5, 1)), 1e9, "kl_bits"),
    ],
)
def test_bad_signals_are_named(x, y, bits, words):
    prior = SirenPrior(8, 8, 1, 2)
    with pytest.raises(bayesinr.ConfigError, match=words):
        bayesinr.learn_prior(prior, [(x, y)], kl_bits=bits)
    with pytest.raises(bayesinr.ConfigError, match=words):
        bayesinr.fit_posterior(prior, x, y, kl_bits=bits)


def test_a_siren_prior_goes_to_modules_and_back(tmp_path):
    shipped, modules = bayesinr.load_prior("siren"), bayesinr.siren_priors("siren")
    saved = bayesinr.save_prior(modules, tmp_path / "p.safetensors", overlap=1)
    assert len(modules) == 3 and saved.network == shipped.network
    np.testing.assert_equal(saved.tensors, shipped.tensors)
    fresh = bayesinr.save_prior(SirenPrior(32, 16, 3, 4), tmp_path / "q.safetensors")
    assert bayesinr.decompress(quick(photo(), prior=fresh, bytes=99), prior=fresh).size == (64, 48)
    with pytest.raises(bayesinr.OutputError, match="exists"):
        bayesinr.save_prior(modules, tmp_path / "p.safetensors")
    with pytest.raises(bayesinr.ConfigError, match="dim_out=3"):
        bayesinr.save_prior(SirenPrior(32, 16, 1, 4), tmp_path / "r.safetensors")
    with pytest.raises(bayesinr.PriorError, match="siren"):
        bayesinr.siren_priors("photo")


def test_a_prior_learned_on_pixels_has_the_codec_s_embedding():
    from bayesinr.codecs.siren.config import SirenNetwork
    from bayesinr.codecs.siren.tiles import Tiling

    prior, places = SirenPrior(32, 16, 3, 4), np.indices((32, 32)).reshape(2, -1).T
    signals = [(places, photo(32, 32).reshape(-1, 3) / 256)]
    bayesinr.learn_prior(prior, signals, kl_bits=200, rounds=1, top_frequency=12)
    codecs = Tiling(32, 32, SirenNetwork(overlap=0)).inputs()
    np.testing.assert_allclose(prior.embedding(torch.tensor(places)), codecs, atol=1e-5)
