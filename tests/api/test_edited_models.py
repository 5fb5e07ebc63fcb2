"""An edit to the model is honoured through torch, or else refused. It is never ignored."""

import math
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from helpers import ROOT, photo, psnr, save, save_several

import bayesinr
from bayesinr import Sine, SirenPosterior, SirenPrior, SmoothStd, VarSirenLayer
from bayesinr.inr import model
from bayesinr.inr.posterior import Posteriors
from bayesinr.inr.signal_model import SignalModel
from bayesinr.priors.config import PosteriorSettings
from bayesinr.runtime.devices import seeded

SIZES = (8, 8, 1, 3)
X = torch.linspace(-0.7, 0.7, 48)[:, None]
BOTH_DEFINITIONS = r"inr/model\.py is not the SIREN .*inr/network/inference\.py"


@pytest.fixture(autouse=True)
def _short_fits(monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr("bayesinr.signals._FIRST_ROUND_STEPS", 60)
    monkeypatch.setattr("bayesinr.signals._SETTLE_STEPS", 30)
    monkeypatch.setattr("bayesinr.signals._REFINE_STEPS", 10)


def wave(phase):
    return X, (4 * X + phase).sin()


def snr(values, restored):
    return psnr(values, restored, float(values.std()))


class WithRamp(SirenPosterior):
    """Its `forward` reads the coordinates, and suits only one network at a time."""

    def forward(self, x, model_prior, mask_list=None, yhat_list=None, training=True):
        outputs, kls = super().forward(x, model_prior, mask_list, yhat_list)
        return 3 * x[:, :1] - outputs, kls


class Polynomial(SirenPosterior):
    def convert_posenc(self, x):
        return torch.cos(x.acos() @ torch.arange(1.0, 9.0)[None])


class Branching(SirenPosterior):
    """Torch cannot vectorise its `forward`."""

    def forward(self, *arguments):
        outputs, kls = super().forward(*arguments)
        return -outputs if outputs.isfinite().all() else outputs, kls


class WrittenOutLayer(VarSirenLayer):
    """It knows nothing of batches, of relative parameters or of a generator."""

    def forward(self, x, mu_prior, std_prior, mask=None, yhat=None):
        std = SmoothStd(self.std)
        weights = self.mu + std * torch.randn_like(std)
        kl = model.gaussian_analytical_kl(self.mu, mu_prior, std, std_prior)
        if mask is not None:
            weights = torch.where(mask.bool(), yhat, weights)
        return -self.activation(torch.mm(x, weights[:-1]) + weights[-1]), kl


class WithWrittenOutLayer(SirenPosterior):
    def __init__(self, dim_in, dim_emb, dim_hid, dim_out, num_layers, std_init, w0=30.0, c=6.0):
        super().__init__(dim_in, dim_emb, dim_hid, dim_out, num_layers, std_init, w0, c)
        self.net[1] = WrittenOutLayer(dim_hid, dim_hid, std_init)


def round_trip(prior):
    """Return a wave's coded sample under a prior that is learned here, once both sides agree."""
    bayesinr.learn_prior(prior, [wave(phase) for phase in range(6)], kl_bits=120, rounds=12)
    x, y = wave(0.5)
    posterior = bayesinr.fit_posterior(prior, x, y, kl_bits=120, steps=200)
    outputs, kls = posterior(x, prior)
    assert sum(kl.sum().item() for kl in kls) / math.log(2) == pytest.approx(120, abs=0.5)
    assert snr(y, outputs.detach()) > 3
    data = bayesinr.encode_posterior(prior, posterior, x, y)
    assert len(data) == 120 // 8 + 3 + 5
    assert snr(y, bayesinr.decode_sample(prior, data)(x)) > 12
    return data


@pytest.mark.slow
@pytest.mark.parametrize(
    "edit",
    [
        {"activation": torch.tanh},
        {"posterior_class": WithRamp},
        {"posterior_class": Polynomial},
        {"posterior_class": Branching},
        {"posterior_class": WithWrittenOutLayer},
    ],
    ids=lambda edit: next(iter(edit.values())).__name__,
)
def test_a_priors_model_goes_from_signals_to_bytes_and_back(edit, tmp_path):
    prior = SirenPrior(*SIZES, **edit)
    data = round_trip(prior)
    receiver = SirenPrior(*SIZES, **edit)
    receiver.load_state_dict(prior.state_dict())
    decoded = bayesinr.decode_sample(prior, data)(X)
    assert np.array_equal(bayesinr.decode_sample(receiver, data)(X.numpy()), decoded)
    for other in (SirenPrior(*SIZES), SirenPrior(*SIZES, activation=torch.relu)):
        other.load_state_dict(prior.state_dict())
        with pytest.raises(bayesinr.FormatError, match="coded for another edited model"):
            bayesinr.decode_sample(other, data)


@pytest.mark.slow
def test_a_set_attribute_is_coded_as_the_posterior_computes_it(monkeypatch):
    prior = SirenPrior(*SIZES, init_std_scale=20)
    posterior = SirenPosterior(1, *SIZES, -4, top_frequency=4)
    posterior.net[0].activation = torch.tanh
    frozen = []
    monkeypatch.setattr(Posteriors, "keep", lambda self, _: frozen.append(self.coded_values))
    data = bayesinr.encode_posterior(prior, posterior, *wave(0), kl_bits=200)
    weights = prior.shape.layers(frozen[0][0])
    expected, _ = posterior(X, prior, [torch.ones_like(layer) for layer in weights], weights)
    decoded = bayesinr.decode_sample(prior, data, model=posterior)(X)
    torch.testing.assert_close(decoded, expected.detach(), atol=1e-3, rtol=0)
    with pytest.raises(bayesinr.FormatError, match="model="):
        bayesinr.decode_sample(prior, data)


def test_a_plain_posterior_or_sample_does_not_pass_for_an_edited_one():
    posterior = SirenPosterior(1, *SIZES, -4)
    edited_prior = SirenPrior(*SIZES, activation=torch.tanh)
    with pytest.raises(bayesinr.ConfigError, match=r"plain SIREN, but .* activation tanh"):
        bayesinr.encode_posterior(edited_prior, posterior, *wave(0))
    data = bayesinr.encode_posterior(SirenPrior(*SIZES), posterior, *wave(0), kl_bits=40)
    with pytest.raises(bayesinr.FormatError, match=r"plain SIREN, and not .* activation tanh"):
        bayesinr.decode_sample(edited_prior, data)


class Renamed(SirenPosterior):
    def forward(self, coordinates, prior, *frozen):
        return super().forward(coordinates, prior, *frozen)


@pytest.mark.parametrize(
    ("edit", "is_plain"),
    [
        (lambda posterior: None, True),
        (lambda posterior: setattr(posterior, "__class__", Renamed), True),
        (lambda posterior: setattr(posterior, "top_frequency", 65535.1), True),
        (lambda posterior: setattr(posterior.net[0], "activation", lambda x: (30 * x).sin()), True),
        (lambda posterior: setattr(posterior.net[1].activation, "w0", 30.01), False),
        (lambda posterior: setattr(posterior.net[2], "activation", torch.nn.Hardtanh()), False),
        (lambda posterior: posterior.net[0].register_forward_pre_hook(halve_inputs), False),
    ],
)
def test_a_model_is_judged_by_what_it_computes(edit, is_plain):
    posterior = SirenPosterior(1, *SIZES, -4)
    edit(posterior)
    with torch.no_grad():
        probed = SignalModel(SirenPrior(*SIZES), posterior, 1)
    assert probed.is_plain == probed.runner.matches_formula == is_plain


def halve_inputs(_, arguments):
    return arguments[0] / 2, *arguments[1:]


def test_an_edit_to_the_noise_is_fitted_through_torch_and_keeps_the_format(monkeypatch):
    monkeypatch.setattr(VarSirenLayer, "_noise_like", lambda _, like: torch.randn_like(like).sign())
    monkeypatch.delattr(Posteriors, "by_formula")
    prior = SirenPrior(*SIZES)
    posterior = bayesinr.fit_posterior(prior, *wave(0), kl_bits=80, steps=5)
    assert len(bayesinr.encode_posterior(prior, posterior, *wave(0))) == 80 // 8 + 7
    data = bayesinr.compress(photo(8, 8), prior="siren", bytes=40, effort="fast")
    assert bayesinr.decompress(data).size == (8, 8)


@pytest.mark.parametrize("device", ["meta", "cuda"])
def test_an_edited_model_is_fitted_on_a_device(device):
    """A `meta` tensor has no values. To read one, or to mix it with a CPU tensor, raises."""
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    prior = SirenPrior(*SIZES, activation=torch.nn.PReLU(), posterior_class=WithRamp)
    bayesinr.learn_prior(prior, [wave(0), wave(1)], kl_bits=80, rounds=1, device="cpu")
    with torch.no_grad():
        edited = SignalModel(prior, prior.new_posterior(1), 1)
    device = torch.device(device)
    points = edited.points_of([wave(0), wave(1)], device)
    posteriors = Posteriors(
        prior.flat(), points, PosteriorSettings(), seeded(device), runner=edited.runner
    )
    error, kl = posteriors.step(torch.ones((), device=device))
    assert error.shape == (2,)
    assert kl.device.type == device.type


def test_a_model_that_cannot_be_honoured_is_refused():
    class WithoutMasks(SirenPosterior):
        def forward(self, x, model_prior, *_):
            return super().forward(x, model_prior)

    class PriorWithForward(SirenPrior):
        def forward(self, x):
            return x

    with pytest.raises(bayesinr.ConfigError, match="pass mask_list and yhat_list"):
        bayesinr.encode_posterior(SirenPrior(*SIZES), WithoutMasks(1, *SIZES, -4), *wave(0))
    with pytest.raises(bayesinr.ConfigError, match="posterior_class"):
        bayesinr.learn_prior(PriorWithForward(*SIZES), [wave(0)], kl_bits=80)
    with pytest.raises(bayesinr.ConfigError, match="float32"):
        prior = SirenPrior(*SIZES, activation=torch.tanh)
        bayesinr.learn_prior(prior, [(X.double() + 1e6, X)], kl_bits=80)


@pytest.mark.parametrize(
    ("edit", "name"),
    [({"activation": torch.tanh}, "tanh"), ({"posterior_class": WithRamp}, "Ramp")],
)
def test_save_prior_refuses_an_edited_model(edit, name, tmp_path):
    path = tmp_path / "prior.safetensors"
    with pytest.raises(bayesinr.ConfigError, match=rf"{name} is not the SIREN .*inference\.py"):
        bayesinr.save_prior(SirenPrior(32, 16, 3, 4, **edit), path)
    assert not path.exists()
    assert bayesinr.save_prior(SirenPrior(32, 16, 3, 4, activation=Sine(30)), path).kind == "siren"


@pytest.fixture
def _tanh_for_sine(monkeypatch):
    monkeypatch.setattr(Sine, "forward", lambda self, x: torch.tanh(self.w0 * x))


@pytest.mark.slow
@pytest.mark.usefixtures("_tanh_for_sine")
def test_the_public_functions_follow_an_edited_class():
    round_trip(SirenPrior(*SIZES))


@pytest.mark.usefixtures("_tanh_for_sine")
@pytest.mark.parametrize("kind", ["siren", "photo", "bayes"])
def test_an_image_format_refuses_an_edited_class(kind, cli, tmp_path):
    with pytest.raises(bayesinr.ConfigError, match=BOTH_DEFINITIONS):
        bayesinr.compress(photo(64, 64), prior=kind, bytes=300)
    save_several("photos", 2, 24, 24)
    ran = cli("fit-prior", "photos", "--config", kind, "--minutes", 0.001)
    assert ran.status != 0
    assert ran.err.count("inr/model.py") == 1
    assert not list(tmp_path.glob("*.safetensors"))


@pytest.mark.slow
def test_an_edited_source_file_stops_compress(tmp_path):
    copy = tmp_path / "bayesinr"
    shutil.copytree(ROOT / "bayesinr", copy, ignore=shutil.ignore_patterns("web"))
    source = copy / "inr" / "model.py"
    source.write_text(source.read_text("utf-8").replace("torch.sin(", "torch.tanh("), "utf-8")
    save(tmp_path / "image.png", photo(8, 8))
    script = "import bayesinr; bayesinr.compress('image.png', prior='siren', bytes=40)"
    ran = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    assert b"inr/model.py is not the SIREN" in ran.stderr.splitlines()[-1]
