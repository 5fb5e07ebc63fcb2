"""A bound must not make a tile larger than it is without loss."""

import numpy as np
import pytest

import bayesinr
from bayesinr.bitstream.bound import Bound
from bayesinr.codecs.exact.encode import ExactEncoder
from bayesinr.codecs.exact.structure import bound_may_spoil
from bayesinr.sensor import Noise, NoiseBound

FAST = ExactEncoder(is_fast=True)
BOUNDS = [Bound(1), Bound(4), Bound(noise=NoiseBound(1.0, ((Noise(0, 0, 3),),)))]


def band(rows, columns, deviation=12, seed=0):
    """Return noisy waves of uint16."""
    y, x = np.indices((rows, columns))
    waves = 2000 + 300 * np.sin(x / 17) * np.cos(y / 23)
    return np.random.default_rng(seed).normal(waves, deviation).round().astype("u2")


def as_tile(samples):
    """Return a plane, or a plane with channels, as (slices, rows, columns, channels)."""
    return samples if samples.ndim == 4 else np.atleast_3d(samples)[None]


def structured_tiles(side):
    """Return tiles of this side, by name, that each have a structure for a bound to spoil."""
    random = np.random.default_rng(1)
    noisy = band(side, side)
    y, x = np.indices((side, side))
    colour = np.dstack([band(side, side, 40, seed) // 16 for seed in range(3)]).astype("u1")
    frames = np.stack([band(side, side, seed=seed) for seed in range(5)])[..., None]
    return {
        "repeated rows": noisy[y // 4, x],
        "repeated columns": noisy[y, x // 5],
        "enlarged by a fraction": noisy[y * 2 // 3, x * 2 // 3],
        "enlarged colour": colour[y // 3, x // 3],
        "enlarged floats": noisy[y // 3, x // 2].astype("f4") / 7,
        "grey as colour": np.dstack([colour[..., 0]] * 3),
        "each frame twice": frames[[0, 0, 1, 1]],
        "one frame": frames[[0] * 6],
        "cycle of frames": np.concatenate([frames] * 3),
        "pattern": noisy[y % 16, x % 16],
        "drawing": random.integers(0, 256, (9, 3), "u1")[(np.hypot(x, y) // 7 % 9).astype(int)],
        "slope": (2.3 * x + 1.7 * y).astype("u2"),
        "bowl": ((x * x + y * y) // 4).astype("u2"),
        "few photons": random.poisson(0.1, (side, side)).astype("u2"),
        "every third value": noisy // 8 * 3,
        "scattered values": random.geometric(1 / 15, 1000).cumsum().astype("u2")[noisy // 4],
    }


def assert_no_bound_grows(encoder, samples):
    """Assert that each bound gives at most the lossless size."""
    tile = as_tile(samples)
    lossless_bytes = len(encoder.encode(tile))
    assert max(len(encoder.encode(tile, bound)) for bound in BOUNDS) <= lossless_bytes


@pytest.mark.parametrize("name", structured_tiles(4))
def test_no_bound_grows_a_fast_tile(name):
    assert_no_bound_grows(FAST, structured_tiles(160)[name])


@pytest.mark.parametrize("name", structured_tiles(4))
def test_no_bound_grows_a_learned_tile(name):
    assert_no_bound_grows(ExactEncoder(), structured_tiles(64)[name])


@pytest.mark.slow
def test_no_bound_grows_a_long_still_film():
    film = np.stack([band(128, 128, 100)] * 32)[..., None]
    assert_no_bound_grows(ExactEncoder(), film)


@pytest.mark.parametrize("effort", ["fast", None])
def test_repeated_rows_still_gain_from_a_bound(effort):
    samples = band(32, 128).repeat(4, axis=0)
    options = {"effort": effort} if effort else {}
    bounded = bayesinr.compress(samples, max_error=2, **options)
    assert len(bounded) < 0.85 * len(bayesinr.compress(samples, lossless=True, **options))
    assert np.abs(bayesinr.decompress_array(bounded).astype(int) - samples).max() == 2


@pytest.mark.parametrize("deviation", [1, 3, 12, 300])
@pytest.mark.parametrize("error", [0, 1, 4])
def test_a_noisy_tile_is_coded_only_once(deviation, error):
    noisy = band(200, 200, deviation)
    padded = np.pad(noisy, 40)
    for samples in (noisy, padded, noisy * 16, noisy.astype("f4")):
        assert not bound_may_spoil(as_tile(samples), error, 1)
