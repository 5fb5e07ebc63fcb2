"""The Bayesian SIREN has the KL and the moments that its definition gives."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch.distributions import Normal, kl_divergence

from bayesinr import SirenPosterior, SirenPrior, VarSirenLayer
from bayesinr.inr.network.embedding import fourier_embedding
from bayesinr.inr.network.forward import run_siren


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def test_kl_matches_torch_distributions():
    layer = VarSirenLayer(5, 7, -3.0, False, 30.0, 6.0, torch.sin)
    prior_mu, prior_std = torch.randn(6, 7) * 0.1, torch.rand(6, 7) + 0.05
    _, kl = layer(torch.randn(9, 5), prior_mu, prior_std)
    expected = kl_divergence(Normal(layer.mu, F.softplus(layer.std)), Normal(prior_mu, prior_std))
    torch.testing.assert_close(kl, expected)


@pytest.mark.parametrize("sampling", ["local", "weights"])
def test_outputs_have_the_moments_of_sampled_weights(sampling):
    layer = VarSirenLayer(
        4, 3, -1.0, activation=torch.nn.Identity(), batch_shape=(20000,), sampling=sampling
    )
    layer.mu.data[:] = mu = torch.randn(5, 3)
    x = torch.randn(2, 4)
    outputs, _ = layer(x, torch.zeros(5, 3), torch.ones(5, 3))
    weights = mu + F.softplus(torch.tensor(-1.0)) * torch.randn(20000, 5, 3)
    reference = x @ weights[:, :-1] + weights[:, -1:]
    torch.testing.assert_close(outputs.mean(0), reference.mean(0), atol=0.04, rtol=0)
    torch.testing.assert_close(outputs.std(0), reference.std(0), atol=0, rtol=0.04)


def test_a_bias_is_drawn_once_for_all_points():
    layer = VarSirenLayer(4, 3, 0.0, activation=torch.nn.Identity())
    outputs, _ = layer(torch.zeros(50, 4), torch.zeros(5, 3), torch.ones(5, 3))
    assert outputs.std(0).max() < 1e-5 < outputs.abs().min()


def test_frozen_weights_are_exact_add_no_kl_and_keep_gradients_finite():
    posterior, prior = SirenPosterior(3, 12, 8, 2, 3, -2.0), SirenPrior(12, 8, 2, 3)
    frozen = [torch.randn_like(mu) * 0.02 for mu in prior.prior_mu]
    coordinates = torch.rand(10, 3)
    outputs, kls = posterior(coordinates, prior, [torch.ones_like(x) for x in frozen], frozen)
    expected = run_siren(fourier_embedding(coordinates, 12, 1024), frozen, 30)
    torch.testing.assert_close(outputs, expected, atol=1e-4, rtol=0)
    assert all(kl.sum() == 0 for kl in kls)
    outputs.sum().backward()
    assert all(p.grad.isfinite().all() for p in posterior.parameters())


@pytest.mark.parametrize(("sizes", "weights"), [((32, 16, 3, 4), 1123), ((64, 48, 3, 6), 12675)])
def test_sizes_and_starting_values(sizes, weights):
    posterior, prior = SirenPosterior(2, *sizes, -10.0), SirenPrior(*sizes)
    assert sum(layer.mu.numel() for layer in posterior.net) == weights
    scales = [1 / sizes[0]] + [math.sqrt(6 / sizes[1]) / 30] * (sizes[3] - 1)
    for layer, std, scale in zip(posterior.net, prior.prior_std, scales, strict=True):
        assert 0.8 * scale < layer.mu.abs().max() <= 11 / 12 * scale
        torch.testing.assert_close(std, torch.full_like(layer.mu, scale / 2))


def test_the_relative_form_is_the_same_posterior():
    plain, relative = (VarSirenLayer(4, 3, -2.0, relative=x) for x in (False, True))
    prior_mu, prior_std, x = torch.randn(5, 3) / 50, torch.rand(5, 3) + 0.5, torch.randn(6, 4)
    relative.mu.data = (plain.mu.data - prior_mu) / prior_std
    relative.std.data = (F.softplus(plain.std.data) / prior_std).expm1().log()
    results = []
    for layer in (plain, relative):
        torch.manual_seed(1)
        results.append(layer(x, prior_mu, prior_std))
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)


def test_an_embedding_must_suit_the_coordinates():
    with pytest.raises(ValueError, match="multiple"):
        SirenPosterior(3, 32, 16, 3, 4, -10.0)
