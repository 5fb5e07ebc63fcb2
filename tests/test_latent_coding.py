import copy
import itertools
import math

import numpy as np
import pytest
import torch
from helpers import CPU, photo
from hypothesis import given, settings
from hypothesis import strategies as st

import bayesinr
from bayesinr.coding import symbols, trellis
from bayesinr.coding.latents import Reader, Writer, _code_slot
from bayesinr.coding.range_coder import RangeCoder
from bayesinr.coding.search import Search
from bayesinr.images.picture import Picture
from bayesinr.model import arithmetic, render, synthesis
from bayesinr.model.context import Block, Dense
from bayesinr.model.photo import ERROR_WEIGHT, canvas_for
from bayesinr.model.planes import planes_of
from bayesinr.model.walk import Decoded, walk
from bayesinr.model.wavelet import analyse, synthesise
from bayesinr.payloads import TRELLIS_STATES
from bayesinr.posterior.objective import index_nats
from bayesinr.prior.file import photo_networks


@pytest.fixture(autouse=True)
def _no_grad():
    with torch.no_grad():
        yield


@pytest.fixture
def networks():
    return photo_networks(bayesinr.load_prior("photo"), CPU)


def written(networks, pixels, index, states=32):
    planes = planes_of(Picture(pixels=pixels), CPU)[:, None]
    canvas = canvas_for(*pixels.shape[:2], True, [index], CPU)
    writer = Writer(analyse(planes), canvas, states=states, error_weight=ERROR_WEIGHT)
    return planes, canvas, writer, walk(networks.exact, canvas, writer)


@given(st.lists(st.tuples(st.booleans(), st.sampled_from([1, 2, 300, 32768, 65535])), max_size=300))
def test_the_range_coder_round_trips_in_about_the_entropy(questions):
    writer = RangeCoder()
    for yes, chance in questions:
        writer.answer(yes, chance)
    data = writer.written()
    reader = RangeCoder(data)
    assert [reader.answer(False, chance) for _, chance in questions] == [x for x, _ in questions]
    reader.expect_end()
    bits = sum(16 - math.log2(chance if yes else 65536 - chance) for yes, chance in questions)
    assert len(data) <= bits * 1.001 / 8 + 2


@settings(max_examples=30)
@given(st.integers(1, 40), st.integers(1, 40))
def test_the_pyramid_inverts(height, width):
    planes = torch.randn(3, 1, height, width, generator=torch.Generator().manual_seed(0))
    levels = analyse(planes)
    low = levels[-1].low
    for bands in reversed(levels):
        low = synthesise(bands._replace(low=low))
    torch.testing.assert_close(low, planes, atol=1e-4, rtol=0)


@pytest.mark.parametrize("states", TRELLIS_STATES)
def test_the_trellis_matches_brute_force(states):
    """Over every sequence of parities, which is every path. Each takes its best sizes."""
    rng, count = np.random.default_rng(states), 15
    residual = rng.uniform(-2.9, 2.9, (1, count)).astype(np.float32)
    logits = (8 * rng.integers(-12, 12, (1, 5, count)) + 4).astype(np.float32)
    logits[:, 0] = 0
    offsets, _, nats = trellis.search(residual, logits, np.arange(count), states, ERROR_WEIGHT)

    parities = torch.tensor(list(itertools.product(range(2), repeat=count)))
    state, total, left = torch.zeros(len(parities), dtype=torch.long), 0, set()
    for site, parity in enumerate(parities.T):
        offset = (2 * torch.stack([parity, parity + 2]) - state % 2).clamp(min=0).float()
        given_here = torch.from_numpy(logits[0, :, site, None] / 128)
        cost = index_nats(given_here, offset, (state % 2).float())
        total += (cost + ERROR_WEIGHT * (abs(residual[0, site]) - offset) ** 2).amin(0)
        left |= set(state.tolist())
        state = torch.from_numpy(trellis.transitions(states))[state, parity]
    found = nats + ERROR_WEIGHT * ((residual - offsets) ** 2).sum()
    assert len(left) == states and found == pytest.approx(float(total.min()), abs=0.01)


def test_extreme_indices_round_trip_under_any_parameters():
    rng, sites = np.random.default_rng(0), np.arange(1500)
    residual = (rng.normal(size=(2, 1500)) * 10 ** rng.uniform(-1, 8, 1500)).astype(np.float32)
    parameters = rng.integers(-2047, 2048, (2, 5, 1500)).astype(np.float32)
    offsets, quantisers, _ = trellis.search(residual, parameters, sites, 32, ERROR_WEIGHT)
    writer, back = RangeCoder(), np.zeros_like(offsets)
    _code_slot(writer, 32, parameters, sites, offsets.copy())
    assert (
        _code_slot(RangeCoder(writer.written()), 32, parameters, sites, back) == quantisers
    ).all()
    assert (back == offsets).all()


@pytest.mark.parametrize("module", [symbols, arithmetic])
def test_no_table_entry_is_near_a_tie(module):
    for name, table in module.unrounded_tables().items():
        assert (np.abs(table % 1 - 0.5) > 1e-12 * np.maximum(table, 1)).all(), name


def test_every_sum_of_the_integer_model_is_exact_in_float32(networks):
    wild = copy.deepcopy(networks.model.context)
    for number, parameter in enumerate(wild.parameters()):
        parameter.mul_(10.0 ** (number % 7 - 2))
    for model in (networks.exact, wild.make_exact()):
        layers = [
            torch.cat([m.weight, m.bias / 2047], 1) for m in model.modules() if type(m) is Dense
        ]
        layers += [
            torch.nn.functional.pad(m.cross, (0, 1)) for m in model.modules() if type(m) is Block
        ]
        for rows in layers:
            whole = (rows[:, :-1].double() * 2**16).long()
            assert (whole == rows[:, :-1].double() * 2**16).all()
            unit = torch.where(whole == 0, 2**40, whole & -whole).amin(1) / 2**16
            assert (rows.double().abs().sum(1) * 2047 / unit < 2**24).all()


@pytest.mark.parametrize("index", [700, 1100])
def test_the_file_matches_the_estimate_and_integers_cost_little(networks, index):
    planes, canvas, writer, walked = written(networks, photo(256, 256, 0, 100), index)
    data = writer.coder.written()
    assert len(data) * 8 * math.log(2) == pytest.approx(writer.nats, rel=0.01)
    reader = Reader(data, canvas, states=32)
    assert torch.equal(walk(networks.exact, canvas, reader).planes, walked.planes)

    planes, math_ = planes / canvas.step, arithmetic.FloatArithmetic()
    search = Search(analyse(planes), math_, states=32, error_weight=ERROR_WEIGHT)
    in_floats = walk(networks.model.context, canvas, search)
    exact, floating = (
        coder.nats + ERROR_WEIGHT * (result.planes - planes).square().sum()
        for coder, result in ((writer, walked), (search, in_floats))
    )
    assert exact - floating < 0.01 * search.nats


def test_stripes_change_no_pixel(networks, monkeypatch):
    picture = Picture(pixels=photo(391, 23))
    _, canvas, _, walked = written(networks, picture.pixels, 1100)
    drawn = []
    for stripe, piece in ((2**20, 2**20), (1, 1)):
        monkeypatch.setattr(render, "STRIPE_PIXELS", stripe)
        monkeypatch.setattr(synthesis, "_CPU_PIECE_PIXELS", piece)
        given_ = list(render.pieces(networks.model, walked, canvas))
        drawn.append(torch.cat([torch.cat(piece, 1) for piece in given_], 2))
    assert len(given_) > 50
    torch.testing.assert_close(*drawn, atol=1e-4, rtol=1e-4)


def test_compact_storage_changes_no_bit(networks, monkeypatch):
    files = []
    for roomy in (2**30, 0):
        monkeypatch.setattr("bayesinr.model.walk._ROOMY_SITES", roomy)
        _, _, writer, walked = written(networks, photo(400, 380, 0, 0), 900)
        files.append(writer.coder.written())
    assert walked.state[0].dtype == torch.int16 and files[0] == files[1]


def test_the_walk_and_the_synthesis_stay_on_the_device(networks):
    meta = torch.device("meta")

    class Zeros:
        def average(self):
            return torch.zeros(3, 1, 1, 1, device=meta)

        def code(self, slot, mean, parameters):
            return Decoded(mean, mean, mean)

        def corrected(self, level, bands):
            return bands

    exact, model = (copy.deepcopy(x).to(meta) for x in (networks.exact, networks.model))
    canvas = canvas_for(4, 3, True, [1000], meta)
    (piece,) = render.pieces(model, walk(exact, canvas, Zeros()), canvas)
    assert piece.features.shape == (1, 59, 4, 3) and piece.features.device == meta
