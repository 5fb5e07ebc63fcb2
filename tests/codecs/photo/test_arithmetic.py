"""The `photo` codec's transforms and integer networks give the same result everywhere."""

import numpy as np
import pytest
from helpers import photo
from hypothesis import given, settings
from hypothesis import strategies as st

import bayesinr
from bayesinr.codecs.photo import arithmetic, synthesis
from bayesinr.codecs.photo.canvas import Canvas
from bayesinr.codecs.photo.context_model import run_context_model
from bayesinr.codecs.photo.networks import networks_of
from bayesinr.codecs.photo.pyramid import analyse, synthesise
from bayesinr.codecs.photo.quantiser import TrellisSearch
from bayesinr.entropy import symbols
from bayesinr.image.picture import Picture
from bayesinr.image.planes import planes_of
from bayesinr.runtime.threads import Threads
from bayesinr.step_size import ERROR_WEIGHT


@settings(max_examples=30)
@given(st.integers(1, 40), st.integers(1, 40))
def test_the_pyramid_inverts(height, width):
    planes = np.random.default_rng(0).normal(size=(height, width, 3)).astype(np.float32)
    np.testing.assert_allclose(synthesise(analyse(planes)), planes, atol=1e-4)


@pytest.mark.parametrize("module", [symbols, arithmetic])
def test_no_table_entry_is_near_a_tie(module):
    for name, table in module.unrounded_tables().items():
        assert (np.abs(table % 1 - 0.5) > 1e-12 * np.maximum(table, 1)).all(), name


@pytest.mark.parametrize("size", [1e-3, 1, 30, 1e4])
def test_every_sum_of_the_integer_model_is_below_two_to_the_24(size):
    rng = np.random.default_rng(0)
    layer = arithmetic.quantise_rows(*np.split(size * rng.normal(size=(50, 97)) ** 3, [96], 1))
    bias = layer.bias / np.where(layer.scale, layer.scale, 1)
    assert (layer.weight % 1 == 0).all() and (bias % 1 == 0).all()
    assert np.abs(layer.weight).max() <= 2047
    assert (np.abs(layer.weight).sum(1) * 2047 + np.abs(bias) < 2**24).all()


def test_tiles_change_no_pixel(monkeypatch):
    networks, canvas = networks_of(bayesinr.load_prior()), Canvas(91, 57, True, 1100)
    pyramid = analyse(planes_of(Picture(pixels=photo(91, 57))))
    search = TrellisSearch(pyramid, canvas, Threads(), states=32, error_weight=ERROR_WEIGHT)
    level, drawn = run_context_model(networks, canvas, search, Threads()), np.zeros((2, 59, 91, 57))
    for features, side in zip(drawn, (1000, 5), strict=True):
        monkeypatch.setattr(synthesis, "TILE_POSITIONS", side)
        for tile in (synthesis.Tile(level, window) for window in synthesis.tile_windows(level)):
            for rows, base, _, own in tile.strips():
                own = own.reshape(-1, *base.shape[1:])[..., : tile.size[1]]
                features[:, *tile.pixels][:, rows] = own
    assert len(synthesis.tile_windows(level)) > 50
    np.testing.assert_allclose(*drawn, atol=1e-4, rtol=1e-4)
