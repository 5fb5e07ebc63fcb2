import itertools
import math

import numpy as np
import pytest
import torch
from helpers import photo
from hypothesis import given, settings
from hypothesis import strategies as st

import bayesinr
from bayesinr.codecs.photo import arithmetic, synthesis
from bayesinr.codecs.photo.canvas import Canvas
from bayesinr.codecs.photo.context_model import run_context_model
from bayesinr.codecs.photo.model.objective import index_nats
from bayesinr.codecs.photo.networks import networks_of
from bayesinr.codecs.photo.payload import TRELLIS_STATES
from bayesinr.codecs.photo.pyramid import analyse, synthesise
from bayesinr.codecs.photo.quantiser import TrellisSearch
from bayesinr.codecs.photo.refine import parts_of
from bayesinr.entropy import symbols, trellis
from bayesinr.entropy.indices import code_indices
from bayesinr.entropy.range_coder import RangeCoder
from bayesinr.image.picture import Picture
from bayesinr.image.planes import planes_of
from bayesinr.runtime.threads import Threads
from bayesinr.step_size import ERROR_WEIGHT


def searched(residual, parameters, states):
    offsets, quantisers = np.zeros((2, *residual.shape), np.float32)
    trellis.search(residual, parameters, states, ERROR_WEIGHT, offsets, quantisers)
    return offsets, quantisers


@given(st.lists(st.tuples(st.booleans(), st.sampled_from([1, 2, 300, 32768, 65535])), max_size=300))
def test_the_range_coder_round_trips_in_about_the_entropy(flags):
    writer = RangeCoder()
    for yes, probability in flags:
        writer.code_bit(yes, probability)
    data = writer.written()
    reader = RangeCoder(data)
    assert [reader.code_bit(False, probability) for _, probability in flags] == [
        x for x, _ in flags
    ]
    reader.expect_end()
    bits = sum(
        16 - math.log2(probability if yes else 65536 - probability) for yes, probability in flags
    )
    assert len(data) <= bits * 1.001 / 8 + 2


@settings(max_examples=30)
@given(st.integers(1, 40), st.integers(1, 40))
def test_the_pyramid_inverts(height, width):
    planes = np.random.default_rng(0).normal(size=(height, width, 3)).astype(np.float32)
    np.testing.assert_allclose(synthesise(analyse(planes)), planes, atol=1e-4)


@pytest.mark.parametrize("states", TRELLIS_STATES)
def test_the_trellis_matches_brute_force(states):
    """Over every sequence of parities, which is every path. Each takes its best sizes."""
    rng, count = np.random.default_rng(states), 15
    residual = rng.uniform(-2.9, 2.9, (count, 1)).astype(np.float32)
    logits = (8 * rng.integers(-12, 12, (count, 5)) + 4).astype(np.int16)
    logits[:, 0] = 0
    offsets, quantisers = searched(residual, logits, states)
    chosen = (torch.from_numpy(x.T) for x in (logits / np.float32(128), offsets, quantisers))
    nats = float(index_nats(*chosen).sum())

    parities = torch.tensor(list(itertools.product(range(2), repeat=count)))
    state, total, left = torch.zeros(len(parities), dtype=torch.long), 0, set()
    for site, parity in enumerate(parities.T):
        offset = (2 * torch.stack([parity, parity + 2]) - state % 2).clamp(min=0).float()
        given_here = torch.from_numpy(logits[site, :, None] / np.float32(128))
        cost = index_nats(given_here, offset, (state % 2).float())
        total += (cost + ERROR_WEIGHT * (abs(residual[site, 0]) - offset) ** 2).amin(0)
        left |= set(state.tolist())
        state = torch.from_numpy(trellis.transitions(states))[state, parity]
    found = nats + ERROR_WEIGHT * ((residual - offsets) ** 2).sum()
    assert len(left) == states and found == pytest.approx(float(total.min()), abs=0.01)


def test_extreme_indices_round_trip_under_any_parameters():
    rng = np.random.default_rng(0)
    residual = (rng.normal(size=(1500, 2)) * 10 ** rng.uniform(-1, 8, (1500, 1))).astype(np.float32)
    parameters = rng.integers(-2047, 2048, (1500, 16)).astype(np.int16)
    chosen, writer = np.stack(searched(residual, parameters, 32)), RangeCoder()
    code_indices(writer, 32, parameters, *chosen.copy())
    code_indices(RangeCoder(writer.written()), 32, parameters, *(back := np.zeros_like(chosen)))
    assert (back == chosen).all()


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


@given(st.integers(1, 20000), st.sampled_from([256, 512, 1536]))
def test_a_picture_is_refined_in_the_fewest_parts_and_none_is_a_sliver(width, side):
    spans = [window[1] for window, _ in parts_of(Canvas(9, width, True, 1000), side)]
    assert [x.start for x in spans] == [0, *(x.stop for x in spans[:-1])]
    assert spans[-1].stop == width and len(spans) == -(-width // side)
    sizes = [x.stop - x.start for x in spans]
    assert 0 < min(sizes) <= max(sizes) <= min(side, min(sizes) + 256)
