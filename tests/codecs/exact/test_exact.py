"""Each method codes one tile of any type, and the network agrees with its model in torch."""

import imagecodecs
import numpy as np
import pytest
import torch
from helpers import deep, photo
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays as any_arrays

from bayesinr.bitstream.bound import Bound
from bayesinr.codecs.exact import wavefront
from bayesinr.codecs.exact.byte_planes import pack_zstd
from bayesinr.codecs.exact.encode import ExactEncoder, as_deflate
from bayesinr.codecs.exact.layout import Stack
from bayesinr.codecs.exact.model import nats_of, outputs_of
from bayesinr.codecs.exact.network import unit_limits
from bayesinr.codecs.exact.two_colours import pack_two_colours
from bayesinr.codecs.exact.webp import pack_webp, suits_webp
from bayesinr.entropy.range_coder import RangeCoder

DTYPES = [np.dtype(x) for x in ["u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8"]]
LEARNED, FAST = ExactEncoder(), ExactEncoder(is_fast=True)
FIELD = deep(1, 96, 112).astype(float)[None]


def back_of(data, like):
    return LEARNED.decoder().decode(data, like.shape, like.dtype, "test")


def assert_within(back, samples, error):
    same = back.view(f"u{back.itemsize}") == samples.view(f"u{back.itemsize}")
    moved = zip(back[~same].tolist(), samples[~same].tolist(), strict=True)
    assert back.dtype == samples.dtype and all(error and abs(a - b) <= error for a, b in moved)


@st.composite
def tiles(draw):
    """Any bits at all, or a smooth field at some scale with a few of those in it."""
    dtype, rng = draw(st.sampled_from(DTYPES)), np.random.default_rng(draw(st.integers(0, 99)))
    shape = tuple(draw(st.sampled_from(x)) for x in ([1, 2, 5], [1, 9, 12], [1, 8, 21], [1, 3, 6]))
    odd = draw(any_arrays(dtype, draw(st.integers(1, 6))))
    if (kind := draw(st.integers(0, 3))) == 0:
        return rng.choice(odd, shape)
    if kind == 1:
        return (
            np.frombuffer(rng.bytes(np.prod(shape) * dtype.itemsize), dtype).reshape(shape).copy()
        )
    field = rng.standard_normal(shape).cumsum(2) * draw(st.sampled_from([1e-41, 0.01, 3, 40, 1e8]))
    with np.errstate(all="ignore"):
        samples = (
            field.round(draw(st.sampled_from([0, 2, 60]))) + draw(st.sampled_from([0, 100]))
        ).astype(dtype)
    return np.where(rng.random(shape) < 0.1 * (kind == 3), rng.choice(odd, shape), samples)


@pytest.mark.slow
@settings(max_examples=500)
@given(tiles(), st.sampled_from([0, 0, 1e-3, 0.3, 1, 4.5, 300, 1e30]), st.booleans(), st.booleans())
def test_every_method_keeps_its_bound(samples, error, uses_fixed_grid, is_fast):
    rows, bound = (
        samples.reshape(-1, *samples.shape[2:]),
        Bound(error, uses_fixed_grid=uses_fixed_grid),
    )
    two = pack_two_colours(rows)
    made = [as_deflate(rows), b"\7" + pack_zstd(rows, 3), two is not None and b"\6" + two]
    made += [suits_webp(rows) and b"\4" + pack_webp(rows)]
    for data in filter(None, made):
        assert_within(back_of(data, samples), samples, 0)
    data = (FAST if is_fast else LEARNED).as_predicted(samples, bound, 2)
    assert_within(back_of(data, samples), samples, error)


@pytest.mark.slow
@settings(max_examples=100)
@given(tiles(), st.sampled_from([0.01, 1, 4]), st.integers(0, 99))
def test_a_stable_bound_holds_however_often_a_tile_is_written(samples, error, seed):
    rng, held = np.random.default_rng(seed), np.zeros_like(samples)
    for column in rng.permutation(samples.shape[2]):
        held[:, :, column] = samples[:, :, column]
        held = back_of(FAST.encode(held, Bound(error, uses_fixed_grid=True)), held)
    assert_within(held, samples, error)


def size_of(samples, encoder=LEARNED, **options):
    return len(encoder.encode(samples, **options))


@pytest.mark.parametrize(
    "change",
    [
        lambda x: (x - 2000).astype("i2"),
        lambda x: (x * 16).astype("u2"),
        lambda x: (x - 2**30).astype("i4"),
        lambda x: x.astype("f4"),
        lambda x: (x / 10**4).astype("f4"),
        lambda x: x.astype("f4") * np.float32(0.01),
        lambda x: x / 65535,
    ],
)
def test_counts_cost_about_the_same_in_any_type_and_at_any_scale(change):
    assert size_of(change(FIELD // 16)) < 1.06 * size_of((FIELD // 16).astype("u2"))


@pytest.mark.parametrize("missing", [np.nan, -9999, np.finfo("f4").min])
def test_floats_that_cross_zero_beat_zstd_and_their_no_data_is_nearly_free(missing):
    noise = np.random.default_rng(0).standard_normal(FIELD.shape)
    samples = ((FIELD - FIELD.mean() + noise) / 700).astype("f4")
    shuffled = samples.reshape(-1, 1).view(np.uint8).T.tobytes()
    assert (whole := size_of(samples)) < 0.93 * len(imagecodecs.zstd_encode(shuffled, level=19))
    samples[:, :48] = missing
    assert size_of(samples) < 0.55 * whole


@pytest.mark.parametrize("encoder", [LEARNED, FAST])
def test_a_slice_is_predicted_from_the_one_before(encoder):
    noise = np.random.default_rng(0).integers(0, 2, (6, 96, 96, 1))
    film = (photo(96, 96)[None, ..., 1:2] // 2 + noise).astype("u1")
    assert size_of(film, encoder) < 0.75 * sum(size_of(x, encoder) for x in film)


def test_a_channel_is_predicted_from_its_own_moment_before():
    noise = np.random.default_rng(0).integers(0, 2, (4, 5, 64, 64, 1))
    channels = np.stack([photo(64, 64, 70 * n)[..., :1] // 2 for n in range(5)])
    film = (channels + noise).astype("u1").reshape(20, 64, 64, 1)
    predicted = [len(LEARNED.as_predicted(film, Bound(), x)) for x in (5, 1)]
    assert predicted[0] < 0.8 * predicted[1]


@pytest.mark.parametrize(("error", "most_bytes"), [(0, 111_800), (4, 28_260)])
def test_the_network_gets_no_worse(error, most_bytes):
    """The sizes when the prior was shipped. JPEG XL takes 121,680 bytes without loss."""
    codes = photo(300, 300, 0, 100)[None].astype(np.int32)
    layers = LEARNED.decoder().layers
    coder = RangeCoder()
    wavefront.code_planes(coder, codes, Stack(255, error, is_colour=True), layers)
    assert len(coder.written()) <= most_bytes


def test_keeping_a_photos_black_and_white_under_a_bound_costs_little():
    assert size_of(photo(300, 300, 0, 100), bound=Bound(4)) <= 1.03 * 28_260


def test_the_coder_spends_what_torch_says_until_it_learns_and_then_less(monkeypatch):
    codes, stack = photo(128, 128)[None].astype(np.int32), Stack(255, is_colour=True)
    layers = LEARNED.decoder().layers
    limits, nats = torch.from_numpy(unit_limits(64)), 0
    for network, inputs, statistics in wavefront.record_planes(codes, stack, layers):
        own = [torch.tensor(x[network]) for x in layers]
        nats += nats_of(
            outputs_of(torch.tensor(inputs), own, limits), torch.tensor(statistics)
        ).sum()

    def size():
        wavefront.code_planes(coder := RangeCoder(), codes.copy(), stack, layers)
        return len(coder.written())

    learning = size()
    monkeypatch.setattr(wavefront, "_PACE", wavefront._PACE._replace(rate=0.0, first_rate=0.0))
    assert size() == pytest.approx(float(nats) / np.log(256), rel=0.004)
    assert learning < 0.995 * size()


@pytest.mark.parametrize("error", [1, 4])
def test_padding_far_from_the_samples_does_not_cost_them_their_bound(error):
    samples = (FIELD // 64).astype("i2")
    padded = np.pad(samples, [(0, 0), (0, 0), (0, 60), (0, 0)], constant_values=-1500)
    assert size_of(padded, bound=Bound(error)) < 1.15 * size_of(samples, bound=Bound(error))
