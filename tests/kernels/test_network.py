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


@pytest.mark.parametrize("count", [1, 7, 8, 41])
def test_a_block_adds_to_each_position_once_and_clamps_the_largest_sums(count):
    rng = np.random.default_rng(count)
    state = rng.integers(-2047, 2048, (2 * count + 1, 16)).astype(np.int16)
    places = np.arange(1, 2 * count, 2, dtype=np.int32)
    near = np.array([0, -1, 1])
    mix = rng.integers(1, 9, (16, 3)) / 4
    weight = rng.integers(-1, 2, (16, 16))
    weight[:2] = [[500], [-500]]
    state[:3] = 2047  # The first position's first two sums are then near 2**24.
    offset = rng.integers(-99, 100, 16)

    mixed = np.rint((state[places[:, None] + near] * mix.T).sum(1)).clip(-2047, 2047)
    expected = state.copy()
    expected[places] = (state[places] + mixed @ weight.T + offset).clip(-2047, 2047)
    network = Network(mix, [Dense(weight, offset=offset)], np.int16)
    network(state, places, near=near, add_to=state, at=places)
    np.testing.assert_array_equal(state, expected)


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
