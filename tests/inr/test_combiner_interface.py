"""Scripts and checkpoints that were written for COMBINER's classes work with ours."""

import inspect
import math

import pytest
import torch
from torch import nn

from bayesinr import Sine, SirenPosterior, SirenPrior, SmoothStd, VarSirenLayer

SHAPES = [(9, 5), (6, 5), (6, 3)]


def positional_names(function):
    parameters = inspect.signature(function).parameters.values()
    return " ".join(each.name for each in parameters if each.kind == each.POSITIONAL_OR_KEYWORD)


@pytest.mark.parametrize(
    ("function", "names"),
    [
        (Sine, "w0"),
        (VarSirenLayer, "dim_in dim_out std_init is_first w0 c activation"),
        (VarSirenLayer.forward, "self x mu_prior std_prior mask yhat"),
        (SirenPosterior, "dim_in dim_emb dim_hid dim_out num_layers std_init w0 c"),
        (SirenPosterior.forward, "self x model_prior mask_list yhat_list training"),
        (SirenPosterior.convert_posenc, "self x"),
        (SirenPrior, "dim_emb dim_hid dim_out num_layers init_std_scale w0 c"),
    ],
)
def test_the_arguments_have_the_published_names(function, names):
    assert positional_names(function) == names


def test_the_layers_and_the_state_have_the_published_form():
    posterior = SirenPosterior(2, 8, 5, 3, 3, -4.0, w0=20.0)
    assert isinstance(posterior.net, nn.Sequential)
    assert [type(layer.activation) for layer in posterior.net] == [Sine, Sine, nn.Identity]
    assert posterior.net[0].activation.w0 == 20
    assert Sine().w0 == 1
    for module, key, names in (
        (posterior, "net.{number}.{name}", ("mu", "std")),
        (SirenPrior(8, 5, 3, 3), "{name}.{number}", ("prior_mu", "prior_std")),
    ):
        assert {name: tensor.shape for name, tensor in module.state_dict().items()} == {
            key.format(number=number, name=name): shape
            for number, shape in enumerate(SHAPES)
            for name in names
        }


def test_a_checkpoint_gives_the_published_sample_under_one_seed():
    torch.manual_seed(0)
    state = {}
    for number, shape in enumerate(SHAPES):
        state[f"net.{number}.mu"] = torch.randn(shape) / 30
        state[f"net.{number}.std"] = torch.randn(shape) - 6
    posterior = SirenPosterior(2, 8, 5, 3, 3, -10.0)
    posterior.load_state_dict(state)
    coordinates = 2 * torch.rand(7, 2) - 1
    angles = math.pi * torch.stack([axis * rate for axis in coordinates.T for rate in (1, 1024)], 1)
    features = torch.cat([angles.cos(), angles.sin()], 1)
    torch.testing.assert_close(posterior.convert_posenc(coordinates), features, atol=1e-3, rtol=0)

    torch.manual_seed(1)
    expected = posterior.convert_posenc(coordinates)
    for number in range(3):
        mu = state[f"net.{number}.mu"]
        std = state[f"net.{number}.std"].exp().log1p()
        torch.testing.assert_close(SmoothStd(posterior.net[number].std), std)
        spread = (expected.square() @ std[:-1].square()).sqrt()
        sums = expected @ mu[:-1] + spread * torch.randn(spread.shape)
        sums += mu[-1] + std[-1] * torch.randn(mu.shape[1])
        expected = (30 * sums).sin() if number < 2 else sums
    torch.manual_seed(1)
    outputs, kls = posterior(x=coordinates, model_prior=SirenPrior(8, 5, 3, 3), training=False)
    torch.testing.assert_close(outputs, expected)
    assert [kl.shape for kl in kls] == SHAPES
