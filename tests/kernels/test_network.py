"""The network kernels agree with numpy and torch."""

import numpy as np
import pytest
import torch

from bayesinr.inr.network.forward import run_siren
from bayesinr.inr.network.inference import Siren
from bayesinr.inr.network.shape import SirenShape
from bayesinr.kernels.lanes import padded
from bayesinr.kernels.network import Dense, Network


@pytest.mark.parametrize(("sites", "channels", "hidden"), [(1, 4, 5), (77, 48, 96), (33, 70, 131)])
def test_the_integer_network_rounds_ties_to_even_and_clamps(sites, channels, hidden):
    rng = np.random.default_rng(0)
    source = np.zeros((sites, padded(channels)), np.int16)
    source[:, :channels] = x = rng.integers(-2047, 2048, (sites, channels))
    first, second = rng.integers(-3, 4, (hidden, channels)), rng.integers(-3, 4, (7, hidden))
    network = Network(channels, [Dense(first, 0.5, 1 / 8), Dense(second, 0, 1 / 4)], np.int16)
    between = np.rint(x @ first.T / 8 + 0.5).clip(0, 2047)
    assert (network(source)[:, :7] == np.rint(between @ second.T / 4).clip(-2047, 2047)).all()


@pytest.mark.parametrize(
    "shape", [SirenShape(32, 16, 4), SirenShape(59, 24, 3, 43), SirenShape(6, 5, 2, dim_out=1)]
)
@pytest.mark.parametrize("points", [1, 16, 100])
def test_the_siren_matches_torch(shape, points):
    rng = np.random.default_rng(0)
    weights = rng.normal(0, shape.scales).astype(np.float32)
    inputs = rng.normal(size=(shape.dim_emb, points)).astype(np.float32)
    layers = shape.layers(torch.from_numpy(weights))
    expected = run_siren(torch.from_numpy(inputs).T, layers, shape.w0, shape.dim_skip).T
    np.testing.assert_allclose(Siren.of(shape, weights)(inputs), expected, atol=2e-5)
