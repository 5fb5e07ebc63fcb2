"""Each kind of edit to the model takes effect, or is refused in one clear error."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import photo
from torch import nn
from torch.distributions import Normal, kl_divergence

import bayesinr
from bayesinr import ConfigError, SirenPosterior, SirenPrior, VarSirenLayer
from bayesinr.inr import model, probe
from bayesinr.inr.network import embedding

SIZES = (8, 8, 1, 3)
X = np.linspace(0, 1, 33)[:, None]
Y = np.sin(4 * X + 1)


@pytest.fixture(autouse=True)
def _short_fits(monkeypatch):
    monkeypatch.setattr("bayesinr.signals._FIRST_ROUND_STEPS", 3)
    monkeypatch.setattr("bayesinr.signals._SETTLE_STEPS", 2)
    monkeypatch.setattr("bayesinr.signals._REFINE_STEPS", 1)
    monkeypatch.setattr("bayesinr.inr.coding._ANNEALING_ROUNDS", 0)


def learned(**options):
    prior = SirenPrior(*SIZES, **options)
    bayesinr.learn_prior(prior, [(X, Y), (X, -Y)], kl_bits=40, rounds=1)
    return prior


def fitted(prior):
    return bayesinr.fit_posterior(prior, X, Y, kl_bits=40, steps=5)


def coded(prior):
    return bayesinr.encode_posterior(prior, fitted(prior), X, Y)


def compressed():
    return bayesinr.compress(photo(8, 8), prior="siren", bytes=40, effort="fast")


def with_layers(layer_class):
    class WithLayers(SirenPosterior):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            for layer in self.net:
                layer.__class__ = layer_class

    return WithLayers


def test_the_kl_has_combiners_order_of_arguments():
    mu1, mu2, sigma1, sigma2 = torch.tensor([0.1, -0.4, 0.3, 0.7])
    expected = kl_divergence(Normal(mu1, sigma1), Normal(mu2, sigma2))
    torch.testing.assert_close(bayesinr.gaussian_analytical_kl(mu1, mu2, sigma1, sigma2), expected)


@pytest.mark.parametrize("smooth_std", [lambda std: F.softplus(std) / 6, torch.exp])
def test_an_edited_smooth_std_keeps_the_budget(smooth_std, monkeypatch):
    monkeypatch.setattr(model, "SmoothStd", smooth_std)
    std = torch.logspace(-6, 3, 10, requires_grad=True)
    again = smooth_std(model.raw_std_of(std))
    torch.testing.assert_close(again, std, rtol=1e-4, atol=0)
    torch.testing.assert_close(torch.autograd.grad(again.sum(), std)[0], torch.ones(10))
    prior = learned()
    _, kls = fitted(prior)(torch.tensor(X).float(), prior)
    assert sum(kl.sum().item() for kl in kls) / math.log(2) == pytest.approx(40, abs=0.1)


@pytest.mark.parametrize("smooth_std", [torch.sigmoid, lambda std: F.softplus(std) + 0.01])
def test_a_smooth_std_that_cannot_be_undone_is_refused(smooth_std, monkeypatch):
    monkeypatch.setattr(model, "SmoothStd", smooth_std)
    with pytest.raises(ConfigError, match=r"SmoothStd .* cannot give the deviation"):
        learned()


def test_a_layer_whose_kl_is_not_that_of_what_is_coded_is_refused():
    class OtherKl(VarSirenLayer):
        def forward(self, *arguments):
            outputs, kl = super().forward(*arguments)
            return outputs, 4 * kl

    with pytest.raises(ConfigError, match="KL must be the gaussian_analytical_kl"):
        learned(posterior_class=with_layers(OtherKl))


class WithLinear(SirenPosterior):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.linear = nn.Linear(1, 8)

    def convert_posenc(self, x):
        return self.linear(x).sin()


class WithKeywords(SirenPosterior):
    def forward(self, x, model_prior, **keywords):
        outputs, kls = super().forward(x, model_prior, **keywords)
        return -outputs, kls


class MaskingLayer(VarSirenLayer):
    def forward(self, x, mu_prior, std_prior, **keywords):
        outputs, kl = super().forward(x, mu_prior, std_prior, **keywords)
        return -outputs, kl if keywords["mask"] is None else kl * (1 - keywords["mask"])


@pytest.mark.parametrize(
    "edit",
    [
        {"activation": nn.PReLU()},
        {"posterior_class": WithLinear},
        {"posterior_class": WithKeywords},
        {"posterior_class": with_layers(MaskingLayer)},
    ],
)
def test_parameters_keywords_and_arithmetic_on_masks_work(edit):
    prior = learned(**edit)
    data = coded(prior)
    assert len(data) == 40 // 8 + 3 + 5
    assert np.isfinite(bayesinr.decode_sample(prior, data)(X)).all()


def zero_at(coordinate):
    class ZeroAt(SirenPosterior):
        def forward(self, x, *arguments):
            outputs, kls = super().forward(x, *arguments)
            return outputs * (x != coordinate), kls

    return ZeroAt


def test_an_edit_at_one_coordinate_is_found():
    prior = learned(posterior_class=zero_at(0))
    decoded = bayesinr.decode_sample(prior, coded(prior))(X)
    assert decoded[0] == 0 and decoded[1:].all()
    with pytest.raises(ConfigError, match="so few coordinates"):
        learned(posterior_class=zero_at(0.25))


def test_an_edited_embedding_is_marked_and_stops_compress(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(embedding, "features_of", lambda x: torch.cat([x.cos(), x.sin().sign()], -1))
        prior = learned()
        data = coded(prior)
        assert bayesinr.decode_sample(prior, data)(X).shape == Y.shape
        with pytest.raises(ConfigError, match=r"embedding\.py is not the SIREN"):
            compressed()
    with pytest.raises(bayesinr.FormatError, match="another edited model"):
        bayesinr.decode_sample(prior, data)


def test_an_edit_to_the_embedding_that_a_prior_replaces_is_refused(monkeypatch):
    monkeypatch.setattr(probe, "fourier_embedding", lambda *a: -embedding.fourier_embedding(*a))
    with pytest.raises(ConfigError, match="would never run"):
        learned()


def test_a_subclass_keeps_its_top_frequency():
    class Smooth(SirenPosterior):
        def __init__(self, *arguments):
            super().__init__(*arguments, top_frequency=7.0)

    assert fitted(SirenPrior(*SIZES, posterior_class=Smooth)).top_frequency == 7
    prior = learned(posterior_class=Smooth)
    assert prior.embedding.top_frequency == pytest.approx(7)
    with pytest.raises(ConfigError, match="top_frequency=7, but the prior's embedding has 3"):
        bayesinr.learn_prior(prior, [(X, Y)], kl_bits=40, top_frequency=3)


def test_a_default_w0_must_be_the_priors(monkeypatch):
    class Slow(SirenPosterior):
        def __init__(self, dim_in, dim_emb, dim_hid, dim_out, layers, std_init, w0=5.0, c=6.0):
            super().__init__(dim_in, dim_emb, dim_hid, dim_out, layers, std_init, w0, c)

    with pytest.raises(ConfigError, match=r"Slow has the default w0=5\.0, but the prior has w0=30"):
        learned(posterior_class=Slow)
    assert fitted(learned(posterior_class=Slow, w0=5)).net[0].activation.w0 == 5
    monkeypatch.setattr(SirenPrior.__init__, "__defaults__", (0.5, 20.0, 6.0))
    with pytest.raises(ConfigError, match="SirenPrior has the default w0=20"):
        compressed()


def test_an_edited_local_sampling_is_what_a_fit_runs(monkeypatch):
    sample_locally = VarSirenLayer._sample_locally
    gradient_calls = []

    def noisier(layer, inputs, mu, std):
        gradient_calls.append(mu.requires_grad)
        return sample_locally(layer, inputs, mu, 10 * std)

    monkeypatch.setattr(VarSirenLayer, "_sample_locally", noisier)
    assert fitted(learned()).net[0].sampling == "local"
    assert any(gradient_calls)
    gradient_calls.clear()
    compressed()
    assert any(gradient_calls)


def test_a_function_may_replace_a_module_as_a_priors_activation():
    prior = SirenPrior(*SIZES, activation=nn.ReLU())
    prior.activation = torch.tanh
    assert prior.new_posterior(1).net[0].activation is torch.tanh


class WithoutMasks(SirenPosterior):
    def forward(self, x, model_prior):
        return super().forward(x, model_prior)


class WithoutSizes(SirenPosterior):
    def __init__(self):
        super().__init__(1, *SIZES, -4)


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        ({"activation": nn.Tanh}, r"such as Tanh\(\)"),
        ({"activation": "tanh"}, "such as torch.tanh"),
        ({"posterior_class": nn.Linear}, "subclass of SirenPosterior"),
        ({"posterior_class": WithoutMasks}, "mask_list and yhat_list"),
        ({"posterior_class": WithoutSizes}, "first eight arguments"),
    ],
)
def test_a_wrong_edit_is_told_what_to_write(edit, words):
    with pytest.raises(ConfigError, match=words):
        learned(**edit)
